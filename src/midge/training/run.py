"""`midge train`: from data to a calibrated model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import replace_input_shape
from midge.compiler.passes.calibration import calibrate_ranges
from midge.compiler.samples import ArraySamples
from midge.core.errors import MidgeError
from midge.core.files import write_atomically
from midge.core.outputs import lock_output_directory
from midge.nets.catalogue import ARCHITECTURES
from midge.training.curves import CURVES_FILE, RESULTS_FILE
from midge.training.detection_task import DetectionTask
from midge.training.export import round_weights_to_bfloat16, to_onnx
from midge.training.fit import BEST_CHECKPOINT, LAST_CHECKPOINT, fit_task, select_final_checkpoint
from midge.training.flow_task import FlowTask
from midge.training.settings import SETTINGS_FILE, Settings
from midge.training.task import Task

MODEL_FILE = "model.onnx"


def create_task(settings: Settings) -> Task:
    """Return the detection or flow task for `settings`, with its data prepared."""
    if settings.backbone and settings.architecture != "annotator":
        raise MidgeError(f"--backbone applies only to annotator, not to {settings.architecture}")
    is_detector = ARCHITECTURES[settings.architecture].is_detector
    return DetectionTask(settings) if is_detector else FlowTask(settings)


@contextmanager
def _reserve_run_directory(folder: Path, settings: Settings) -> Iterator[None]:
    """Save `settings` in a new `run_directory`, or check that they match the stored ones.

    They are saved before the block, so that a run killed while it prepares its data can resume. If
    the block raises MidgeError, a new run's settings are removed.
    """
    is_new = not (folder / SETTINGS_FILE).exists()
    if is_new:
        for name in (MODEL_FILE, BEST_CHECKPOINT, LAST_CHECKPOINT, RESULTS_FILE, CURVES_FILE):
            if (folder / name).exists():
                raise MidgeError(
                    f"{folder / name} is not from a run of midge: choose another directory"
                )
        settings.save(folder)
    elif Settings.load(folder) != settings:
        raise MidgeError(f"{folder} holds a run with other settings: choose another directory")
    try:
        yield
    except MidgeError:
        if is_new:
            (folder / SETTINGS_FILE).unlink()
        raise


def train(settings: Settings, folder: Path) -> Path:
    """Start or resume a run with `settings` in the directory `folder`; return its model's path."""
    with lock_output_directory(folder):
        with _reserve_run_directory(folder, settings):
            task = create_task(settings)
        fit_task(task, folder)
        return _export_model(task, folder)


def _export_model(task: Task, folder: Path) -> Path:
    checkpoint = torch.load(select_final_checkpoint(folder), "cpu", weights_only=True)
    task.load_state_dict(checkpoint["state_dict"])
    inputs = task.create_calibration_inputs()
    model = to_onnx(task.network.cpu(), inputs.shape[1])
    round_weights_to_bfloat16(model)
    graph = import_model(replace_input_shape(model, (1, *inputs.shape[1:])))
    ranges = calibrate_ranges(graph, ArraySamples([inputs]), "clipped")
    metadata = Metadata(ranges, architecture=task.settings.architecture)
    with write_atomically(folder / MODEL_FILE) as temporary_path:
        metadata.write_to(model)
        temporary_path.write_bytes(model.SerializeToString())
        task.complete_metadata(metadata, temporary_path).write_to(model)
        temporary_path.write_bytes(model.SerializeToString())
    return folder / MODEL_FILE
