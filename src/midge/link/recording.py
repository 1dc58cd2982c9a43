"""Record a stream as a scene: a directory of PNG files with an index of their times."""

import itertools
import json
import re
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from midge.camera.images import write_image
from midge.camera.live import LiveFrame
from midge.camera.recording_index import CENTRED_KEY, INDEX_NAME
from midge.core.outputs import OutputDirectory, open_output_directory

FORMAT_VERSION = 1
PATTERNS = ("????????-??????-???????.png", INDEX_NAME)
_HEADER_START = b'{"format": 1, "started": '
_FILE_FIELD = re.compile(rb'"file": "([0-9-]+\.png)"')


def record(
    frames: Iterable[LiveFrame], folder: Path, overwrite: bool = False
) -> Generator[tuple[Path, LiveFrame], None, None]:
    """Save `frames` in the directory `folder`, and yield each one with its path once saved.

    `overwrite` allows a previous recording to be replaced. Nothing is written or replaced before
    the first frame arrives.
    """
    get_legacy_names = cache(partial(_read_indexed_names, folder / INDEX_NAME))
    with open_output_directory(
        folder, overwrite, PATTERNS, is_legacy=lambda path: path.name in get_legacy_names()
    ) as output:
        frames = iter(frames)
        if (first := next(frames, None)) is None:
            return
        started = datetime.now(UTC) - timedelta(seconds=time.monotonic() - first.arrived_s)
        with closing(RecordingWriter(output, started)) as writer:
            for frame in itertools.chain([first], frames):
                yield folder / writer.write_frame(frame, first.arrived_s), frame


class RecordingWriter:
    """A recording in `output` that began at `started`. Each frame is published as it is written.

    `open_names` are other staged files, which the caller is still appending to.
    """

    def __init__(
        self, output: OutputDirectory, started: datetime, open_names: Iterable[str] = ()
    ) -> None:
        self._output, self._started, self._frame_count = output, started, 0
        self._open_names = [INDEX_NAME, *open_names]
        self._index_file = output.get_path(INDEX_NAME).open("w", buffering=1)
        header = {"format": FORMAT_VERSION, "started": started.isoformat()}
        print(json.dumps(header), file=self._index_file)

    def write_frame(self, frame: LiveFrame, origin_s: float = 0) -> str:
        """Save `frame` with its times relative to `origin_s`, and return its file's name."""
        # The start time makes the name unique, so no other recording's labels match it.
        name = f"{self._started:%Y%m%d-%H%M%S}-{self._frame_count:07}.png"
        entry = {
            "file": name,
            "arrived_s": round(frame.arrived_s - origin_s, 4),
            "exposed_s": round(frame.exposed_s - origin_s, 4),
            "defect": frame.defect,
            **({CENTRED_KEY: True} if frame.is_centred else {}),
        }
        # The entry is written first, so that every saved image has a timestamp.
        print(json.dumps(entry), file=self._index_file)
        write_image(self._output.get_path(name), frame.image)
        self._output.publish(self._open_names)
        self._frame_count += 1
        return name

    def close(self) -> None:
        """Close the index."""
        self._index_file.close()


def _read_indexed_names(index_path: Path) -> set[str]:
    """Return the names of `index_path` and the frames that it lists, if midge wrote it."""
    index = index_path.read_bytes() if index_path.is_file() else b""
    if not index.startswith(_HEADER_START):
        return set()
    return {INDEX_NAME, *(name.decode() for name in _FILE_FIELD.findall(index))}
