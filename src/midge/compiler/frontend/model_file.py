"""Read a model file of either format."""

from pathlib import Path

import onnx

from midge.compiler.frontend.onnx_file import read_onnx
from midge.core.files import validate_readable_file

TFLITE_IDENTIFIER = b"TFL3"
"""Bytes 4 to 7 of a TensorFlow Lite file."""


def read_model(path: Path) -> onnx.ModelProto:
    """Return the ONNX model at `path`, or the TensorFlow Lite model there translated to ONNX."""
    with validate_readable_file(path).open("rb") as file:
        is_tflite = file.read(8)[4:] == TFLITE_IDENTIFIER
    if not (is_tflite or path.suffix.lower() == ".tflite"):
        return read_onnx(path)
    from midge.compiler.frontend.tflite.reader import read_tflite  # The schema is slow to import.

    return read_tflite(path)
