"""The index file of a camera recording, as far as calibration needs it."""

from pathlib import Path

INDEX_NAME = "frames.jsonl"
CENTRED_KEY = "is_centred"


def is_centred_recording(directory: Path) -> bool:
    """Return whether `directory` is a recording that is known to show the sensor's middle rows."""
    path = directory / INDEX_NAME
    return path.is_file() and f'"{CENTRED_KEY}": true'.encode() in path.read_bytes()
