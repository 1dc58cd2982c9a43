"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from midge.core.errors import MidgeError

Json = Annotated[bool, Option("--json", help="Print only JSON, one object a line.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace results that are already there.")]
Target = Annotated[
    Literal["host", "gap8", "reference"],
    Option(help="The host library, the emulated GAP8 or the NumPy reference. All give the same."),
]
Model = Annotated[
    str, Argument(help="An .onnx or .tflite file, a training run's directory or a model's name.")
]
NamedModel = Annotated[
    str, Option(help="An ONNX file, a training run's directory or a model's name.")
]
Frames = Annotated[
    Path, Argument(help="A directory of frames, or one with a subdirectory for each scene.")
]
Threshold = Annotated[
    float | None, Option(help="The lowest score to report. Default: the model's own.")
]
Calibrate = Annotated[
    list[Path] | None,
    Option(help="A directory of images, or stacked inputs as .npy (one per input) or .npz."),
]
Method = Annotated[
    Literal["minmax", "clipped"],
    Option(help="Calibrate to the extremes, or clip the tails where that lowers the error."),
]
PixelRange = Annotated[
    tuple[float, float],
    Option(help="The model's input values for black and white in images."),
]
Shape = Annotated[
    list[str] | None,
    Option(help="An input's shape, such as 1x1x96x160, if the model leaves it open."),
]
FrameSize = Annotated[
    str | None,
    Option("--frame", help="Run a detector or flow network from a frame of this WxH to a percept."),
]


Classes = Annotated[
    str | None,
    Option(help="all, or names such as palm,fist. Default: palm if the model has it, else all."),
]


def parse_classes(text: str | None) -> str | list[str] | None:
    """Return the `classes` argument of `HandDetector` for the option's `text`."""
    return text if text == "all" else split_names(text)


def split_names(text: str | None) -> list[str] | None:
    """Return the comma-separated names in `text`, if it is given."""
    return None if text is None else [name.strip() for name in text.split(",")]


def parse_sizes(text: str) -> tuple[int, ...]:
    """Return the numbers of `text`, a shape such as 1x1x96x160."""
    if not re.fullmatch(r"[1-9]\d{0,7}(x[1-9]\d{0,7})+", text):
        raise MidgeError(f"{text!r} is not a size such as 162x122")
    return tuple(map(int, text.split("x")))


def parse_size(text: str) -> tuple[int, int]:
    """Return the width and the height in `text`, such as 162x122."""
    width, height, *more = parse_sizes(text)
    if more:
        raise MidgeError(f"{text}: expected a width and a height, such as 162x122")
    return width, height


def parse_input_sizes(
    shapes: list[str] | None, frame: str | None
) -> tuple[list[tuple[int, ...]], tuple[int, int] | None]:
    """Return the values of the options --shape (`shapes`) and --frame (`frame`)."""
    return [parse_sizes(text) for text in shapes or []], parse_size(frame) if frame else None
