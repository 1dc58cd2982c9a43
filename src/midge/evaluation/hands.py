"""Evaluate a `HandDetector` on labelled images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from midge.camera.images import read_image
from midge.compiler.network import Target
from midge.core.arrays import Array, Gray
from midge.core.errors import MidgeError
from midge.core.progress import track_progress
from midge.datasets.samples import Sample
from midge.datasets.yolo import read_evaluation_sets
from midge.evaluation.classes import compute_class_metrics
from midge.evaluation.detection import DetectionMetrics, ImageResult
from midge.vision.hands import HandDetector
from midge.vision.percepts import BOX


def evaluate_hands(
    data: str | Path,
    model: str | Path = "hand",
    split: str | None = None,
    target: Target = "host",
    threshold: float | None = None,
    unquantised: bool = False,
    classes: str | Sequence[str] | None = None,
) -> tuple[dict[str, DetectionMetrics], float]:
    """Return the metrics of `model` for each subset of `split`, and the threshold used.

    `data` is a YOLO dataset or one image directory. `split` defaults to test, or else val, and
    `threshold` to the model's. `unquantised` evaluates the float model. `classes` is as for
    `HandDetector`, but defaults to those of the model that the dataset has boxes of.
    """
    sets = read_evaluation_sets(Path(data), split)
    if not any(sample.labels for samples in sets.values() for sample in samples) and len(sets) > 1:
        raise MidgeError(
            f"{data}: no labels found; the labels of images/a.jpg belong in labels/a.txt"
        )
    detector = (FloatDetector if unquantised else HandDetector)(
        model, target, threshold, classes=classes
    )
    if classes is None:
        labels = (label for samples in sets.values() for x in samples for label in x.labels)
        indices = {x.get_class_index(detector.class_names) for x in labels if x.target_name}
        labelled = {i: name for i, name in enumerate(detector.class_names) if i in indices}
        detector.reported_classes = labelled or detector.reported_classes
    threshold, detector.threshold = detector.threshold, 0
    class_names = list(detector.reported_classes.values())
    return {
        name: compute_class_metrics(
            list(detect_samples(detector, samples, name)), class_names, threshold
        )
        for name, samples in sets.items()
    }, threshold


def detect_samples(
    detector: HandDetector, samples: Sequence[Sample], progress_label: str
) -> Iterator[ImageResult]:
    """Yield the result of `detector` on each of `samples`, under a `progress_label` bar."""
    for sample in track_progress(samples, progress_label):
        image = read_image(sample.path)
        hands = detector.detect(image)
        yield ImageResult(image.shape, sample.labels, hands.boxes, hands.scores, hands.classes)


class FloatDetector(HandDetector):
    """A detector that runs without quantisation, except of the output maps for the percept."""

    def compute_percept(self, frame: Gray) -> tuple[Array, int | None]:
        """Return the box records for `frame`, and None for the cycle count."""
        graph = self.network.graph
        values = dict(graph.trace_float([frame.astype(np.float32) / 255]))
        boxes = graph.layers[-1]
        quantized = boxes.evaluate_quantized(
            *(tensor.quantization.quantize(values[tensor]) for tensor in boxes.inputs)
        )
        return quantized.reshape(-1).view(BOX), None
