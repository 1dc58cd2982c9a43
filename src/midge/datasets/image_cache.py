"""Decoded images in one memory-mapped file, so that training neither decodes nor holds them."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from midge.camera.images import read_image
from midge.camera.scaling import downscale_image
from midge.core.arrays import Floats, Gray
from midge.core.cache import (
    compute_digest,
    evict_cache_files,
    get_cache_directory,
    get_file_stamps,
    mark_used,
)
from midge.core.files import write_atomically
from midge.core.progress import track_progress

MAX_SIDE_PX = 400
MAX_CACHE_BYTES, MIN_AGE_S = 8 * 2**30, 7 * 24 * 3600
"""Above this size, the files that no run has opened for this time are evicted."""

Entries = Iterable[tuple[Gray, Sequence[float]]]


class ImageCache:
    """A sequence of 8-bit images with metadata rows, from one `build_entries` call per `key`."""

    def __init__(self, key: str, build_entries: Callable[[], Entries]) -> None:
        self.key = key
        self._path = get_cache_directory() / "pictures" / f"{key}.bytes"
        self._index_path = self._path.with_suffix(".npz")
        index = self._read_index()
        self._index = self._write_entries(build_entries()) if index is None else index
        self._bytes: Gray | None = None

    @classmethod
    def from_files(cls, paths: Sequence[Path], colour: bool = False) -> "ImageCache":
        """Return the cache of the images at `paths`. With `colour`, channels are interleaved."""

        def build_entries() -> Entries:
            for path in track_progress(paths, "Reading images"):
                image = downscale_image(read_image(path, colour), MAX_SIDE_PX)
                yield image.reshape(len(image), -1), ()

        return cls(compute_digest(*get_file_stamps(paths)) + "-colour" * colour, build_entries)

    def __getstate__(self) -> dict[str, object]:
        """Return the state without the memory map, since pickling that copies every image."""
        return vars(self) | {"_bytes": None}

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Gray:
        if self._bytes is None:
            self._bytes = np.asarray(np.memmap(self._path, np.uint8, "r"))
        start, height, width = map(int, self._index[index, :3])
        return self._bytes[start : start + height * width].reshape(height, width)

    def get_planes(self, index: int) -> Gray:
        """Return entry `index`, an image stacked above its alpha channel, as two planes."""
        stacked = self[index]
        return stacked.reshape(2, -1, stacked.shape[1])

    def get_metadata(self, index: int) -> Floats:
        """Return the metadata row of entry `index`."""
        return self._index[index, 3:]

    def _read_index(self) -> Floats | None:
        """Return the stored index, or None if either file is missing or corrupt."""
        corruption_errors = (OSError, ValueError, KeyError, EOFError, BadZipFile)
        with suppress(*corruption_errors), np.load(self._index_path) as stored:
            if stored["checksum"] == _compute_checksum(self._path):
                mark_used(self._path, self._index_path)
                return stored["rows"]
        return None

    def _write_entries(self, entries: Entries) -> Floats:
        evict_cache_files(self._path.parent, MAX_CACHE_BYTES, MIN_AGE_S)
        rows = []
        with write_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
            for image, metadata in entries:
                rows.append([file.tell(), *image.shape, *metadata])
                file.write(image.tobytes())
        index = np.array(rows, np.float64)
        with write_atomically(self._index_path) as temporary_path:
            np.savez(temporary_path, rows=index, checksum=_compute_checksum(self._path))
        return index


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
