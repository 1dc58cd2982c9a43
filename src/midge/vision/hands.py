"""Detect palms, other gestures, or the classes of a user's model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from midge.camera.lens import HIMAX
from midge.camera.letterbox import Letterbox
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import read_onnx
from midge.compiler.network import Network, Target
from midge.compiler.samples import Calibration
from midge.core.arrays import Array, Floats, Gray
from midge.core.errors import MidgeError, validate_choice
from midge.vision.frame_pipeline import FramePipeline
from midge.vision.percepts import BOX, MAX_CLASS_COUNT, SUBPIXELS
from midge.vision.pretrained import model_path

FRAME_SIZE = (HIMAX.width, HIMAX.height)
DEFAULT_THRESHOLD = 0.5
"""For a model that declares no threshold."""
PALM = "palm"
"""The class of a single-class model that declares no names."""
ALL_CLASSES = "all"


@dataclass(frozen=True)
class Hands:
    """The objects detected in one image, with the emulated cycles if the target counts them."""

    boxes: Floats
    """x0, y0, x1, y1 in the image's pixels, by descending score."""
    scores: Floats
    cycles: int | None = None
    classes: tuple[str, ...] = ()
    """The class name of each box."""


class HandDetector:
    """A detector that runs on `target`.

    `model` is an ONNX file, a training run's directory or a pretrained model's name. `threshold` is
    the minimum score, and defaults to the model's. `calibration` has the samples for quantising a
    model that stores no ranges. `classes` has the names to report, or is "all". The default is
    `palm` if the model has that class, and otherwise all.
    """

    def __init__(
        self,
        model: str | Path = "hand",
        target: Target = "host",
        threshold: float | None = None,
        calibration: Calibration | None = None,
        classes: str | Sequence[str] | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise MidgeError(f"threshold must be in [0, 1], got {threshold}")
        self.network = Network(model_path(model), calibration, extension=FramePipeline(FRAME_SIZE))
        self.target = target
        if len(self.network.inputs) > 1:
            raise MidgeError(f"{model} is not a detector, but a flow network")
        metadata = Metadata.from_model(self.network.model)
        self.threshold = metadata.threshold or DEFAULT_THRESHOLD if threshold is None else threshold
        class_count = self.network.graph.layers[-1].inputs[0].channels
        self.class_names = metadata.classes or _create_default_names(class_count)
        """All classes of the model, by index."""
        if len(self.class_names) != class_count or len(set(self.class_names)) != class_count:
            raise MidgeError(
                f"{model} has {class_count} score channels, so its metadata needs as many distinct "
                f"class names, got {self.class_names!r:.200}"
            )
        self.reported_classes = _select_classes(self.class_names, classes)
        """The names of the classes that `detect` reports, by index."""

    def compute_percept(self, frame: Gray) -> tuple[Array, int | None]:
        """Return the drone's BOX records for a camera `frame`, unthresholded, and the cycles."""
        result = self.network.run_quantized([frame], self.target)
        return result.outputs[0].reshape(-1).view(BOX), result.cycles

    def detect(self, picture: Gray) -> Hands:
        """Return the objects in `picture`, a gray uint8 image, letterboxed to `FRAME_SIZE`."""
        if picture.ndim != 2 or picture.dtype != np.uint8 or not picture.size:
            raise MidgeError(
                f"the image must be gray uint8, got {picture.dtype} of shape {picture.shape}"
            )
        letterbox = Letterbox.from_image(picture, FRAME_SIZE)
        percept, cycles = self.compute_percept(letterbox.fit_image(picture))
        hands = decode_hands(percept, self.threshold, self.reported_classes)
        boxes = letterbox.to_source(hands.boxes)
        has_area = np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        classes = tuple(compress(hands.classes, has_area))
        return Hands(boxes[has_area], hands.scores[has_area], cycles, classes)


def decode_hands(
    percept: Array, threshold: float, class_names: Mapping[int, str] | None = None
) -> Hands:
    """Return the boxes in `percept` that score at least `threshold`, in camera frame pixels.

    `class_names` has the classes to keep, by index. The default is class 0, as a palm.
    """
    class_names = {0: PALM} if class_names is None else class_names
    is_kept = (percept["score"] > 0) & (percept["score"] / 255 >= threshold)
    detections = percept[is_kept & np.isin(percept["class_index"], list(class_names))]
    classes = tuple(class_names[index] for index in detections["class_index"].tolist())
    return Hands(detections["corners"] / SUBPIXELS, detections["score"] / 255, None, classes)


def read_class_names(model: Path) -> tuple[str, ...]:
    """Return the class names of the detector in the ONNX file `model`, without compiling it."""
    stored = read_onnx(model)
    channels = stored.graph.output[0].type.tensor_type.shape.dim[1:2]
    class_count = channels[0].dim_value if channels else 1
    return Metadata.from_model(stored).classes or _create_default_names(class_count)


def _create_default_names(class_count: int) -> tuple[str, ...]:
    return tuple(map(str, range(min(class_count, MAX_CLASS_COUNT)))) if class_count > 1 else (PALM,)


def _select_classes(names: Sequence[str], selection: str | Sequence[str] | None) -> dict[int, str]:
    """Return the class `names` in `selection`, by index."""
    if selection is None:
        selection = [PALM] if PALM in names else names
    elif isinstance(selection, str):
        selection = names if selection == ALL_CLASSES else [selection]
    if not selection:
        raise MidgeError(f"classes is empty; the model's classes are: {', '.join(names)}")
    return {names.index(validate_choice(name, names, "the class")): name for name in selection}
