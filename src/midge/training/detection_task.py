"""The training and validation steps of a detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import read_onnx
from midge.core.arrays import Floats, Gray, Ints
from midge.core.errors import MidgeError
from midge.datasets.samples import PALM, Sample
from midge.evaluation.classes import compute_class_metrics
from midge.evaluation.detection import ImageResult, select_threshold
from midge.evaluation.hands import detect_samples
from midge.nets.catalogue import ARCHITECTURES
from midge.nets.cell_detector import CellDetector
from midge.nets.cells import decode_best_boxes
from midge.training.detection_data import DetectionData
from midge.training.recipes import read_architecture
from midge.training.replay import ReplayBuffer
from midge.training.settings import Settings
from midge.training.task import Batch, Task
from midge.training.warm_start import load_exported_weights
from midge.vision.hands import DEFAULT_THRESHOLD, FRAME_SIZE, HandDetector

MAX_FALSE_ALARM_RATE = 0.01
"""The fraction of background validation images that may have a detection at the threshold."""
MIN_THRESHOLD = 0.3


def get_min_threshold(validation: Sequence[Sample], start_from: str | None) -> float:
    """Return the lower bound of the threshold, given the `validation` samples.

    Too few background groups cannot justify a low threshold. The bound is then the threshold of the
    model `start_from`, or the default.
    """
    background_groups = {sample.group for sample in validation if not sample.labels}
    if len(background_groups) >= 1 / MAX_FALSE_ALARM_RATE:
        return MIN_THRESHOLD
    declared = Metadata.from_model(read_onnx(Path(start_from))).threshold if start_from else None
    return declared or DEFAULT_THRESHOLD


class DetectionTask(Task):
    """A task whose batches are camera-sized frames and label rows.

    Frames for a smaller network are resized as the compiled code resizes them.
    """

    def __init__(self, settings: Settings) -> None:
        data = DetectionData(settings, FRAME_SIZE)
        class_count = len(data.class_names)
        is_baseline = ARCHITECTURES[settings.architecture].module == "yolo"
        if is_baseline and (class_count > 1 or settings.teacher):
            raise MidgeError(f"{settings.architecture} takes one class and no --teacher")
        super().__init__(settings, **({} if is_baseline else {"class_count": class_count}))
        self._data, self.class_names = data, data.class_names
        self.sample_count = data.training_count
        # In a list, the teacher is no submodule, so checkpoints and the optimiser omit it.
        self._teachers = [self._load_teacher(Path(settings.teacher))] if settings.teacher else []
        self._replay_buffer = ReplayBuffer(settings.batch_size)
        self._box_scale = np.tile(np.divide(self.network.frame_size, FRAME_SIZE), 2)
        self._min_threshold = get_min_threshold(self._data.validation_samples, settings.start_from)
        self._results: list[ImageResult] = []

    def create_batch(self, step: int, rank: int = 0) -> Batch:
        """Return the batch for `step` on the device `rank`."""
        rng = np.random.default_rng([self.settings.seed, step, rank])
        frames, labels = self._data.sample_batch(rng, step // self.steps_per_epoch)
        return torch.from_numpy(frames), torch.from_numpy(labels)

    def prepare_input(self, frames: Tensor) -> Tensor:
        """Return the 8-bit `frames` in [0, 1], at the network's size."""
        inputs = frames[..., None].permute(0, 3, 1, 2) / 255
        if self.network.frame_size == FRAME_SIZE:
            return inputs
        return interpolate(inputs, self.network.frame_size[::-1], mode="bilinear")

    def complete_metadata(self, metadata: Metadata, model: Path) -> Metadata:
        """Return `metadata` with the classes, and the int8 `model`'s validation threshold."""
        # `model` has no names yet, so its classes are selected by number.
        is_palm_first = len(self.class_names) > 1 and self.class_names[0] == PALM
        detector = HandDetector(model, threshold=0, classes="0" if is_palm_first else None)
        results = detect_samples(detector, self._data.validation_samples, "Threshold")
        threshold = select_threshold(results, MAX_FALSE_ALARM_RATE, self._min_threshold)
        return replace(metadata, threshold=threshold, classes=self.class_names)

    def on_fit_start(self) -> None:
        self._teachers = [teacher.to(self.device) for teacher in self._teachers]

    def val_dataloader(self) -> range:
        return range(0, len(self._data.validation_samples), self.settings.batch_size)

    def training_step(self, batch: Batch) -> Tensor:
        frames, labels = batch
        if self.settings.reuse > 1:
            self._replay_buffer.add_frames(frames, labels)
            frames, labels = self._replay_buffer.sample_batch()
        if self.network.frame_size != FRAME_SIZE:
            labels = labels * labels.new_tensor([*self._box_scale, 1])
        inputs = self.prepare_input(frames)
        with torch.no_grad():
            outputs = [teacher.forward_raw(inputs) for teacher in self._teachers]
        options = {"teacher_outputs": outputs[0]} if outputs else {}
        raw = self.network.forward_raw(inputs)
        with torch.autocast(self.device.type, enabled=False):
            losses = self.network.compute_losses(raw, labels, **options)
        self.log_losses({f"{name}_loss": loss for name, loss in losses.items()})
        return torch.stack([getattr(self.settings, name) * x for name, x in losses.items()]).sum()

    def validation_step(self, first_index: int) -> None:
        samples = self._data.validation_samples[
            first_index : first_index + self.settings.batch_size
        ]
        frames, letterboxes = zip(
            *(self._data.get_validation_frame(first_index + i) for i in range(len(samples))),
            strict=True,
        )
        detections = zip(*self._detect_best_boxes(np.array(frames)), strict=True)
        for sample, letterbox, (box, score, index) in zip(
            samples, letterboxes, detections, strict=True
        ):
            shape, source_box = letterbox.source_size[::-1], letterbox.to_source(box[None])
            names = (self.class_names[index],)
            self._results.append(ImageResult(shape, sample.labels, source_box, score[None], names))

    def on_validation_epoch_end(self) -> None:
        threshold = select_threshold(self._results, MAX_FALSE_ALARM_RATE, self._min_threshold)
        metrics = compute_class_metrics(self._results, self.class_names, threshold)
        self._results.clear()
        self.log_dict(
            {"fitness": metrics.fitness or 0, "hit_rate": metrics.hit_rate or 0}, prog_bar=True
        )
        self.log_dict({"map50": metrics.map50 or 0, "threshold": threshold})

    def _load_teacher(self, model: Path) -> CellDetector:
        """Return the network of `model`, in evaluation mode. It must have this task's classes."""
        architecture = ARCHITECTURES[read_architecture(model)]
        names = Metadata.from_model(read_onnx(model)).classes or (PALM,)
        if architecture.module not in ("hand", "annotator") or names != self.class_names:
            raise MidgeError(
                f"{model}: --teacher must be a hand or annotator model with the classes "
                f"{', '.join(self.class_names):.400}"
            )
        teacher = architecture.build_network(class_count=len(names))
        assert isinstance(teacher, CellDetector)
        load_exported_weights(teacher, model, torch.from_numpy(self.create_calibration_inputs()))
        return teacher.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _detect_best_boxes(self, frames: Gray) -> tuple[Floats, Floats, Ints]:
        with torch.autocast(self.device.type, enabled=False):
            maps = self.network(self.prepare_input(torch.from_numpy(frames).to(self.device)))
        boxes, scores, classes = decode_best_boxes(maps, self.network.frame_size)
        return boxes.cpu().numpy() / self._box_scale, scores.cpu().numpy(), classes.cpu().numpy()
