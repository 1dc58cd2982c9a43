"""The implementation of `midge detect`: read frames, and write annotated copies."""

import glob
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from midge.camera.images import write_image
from midge.camera.sources import Frame, OnError, Sources, iter_frames, list_source_files
from midge.core.errors import MidgeError
from midge.core.outputs import Inputs, OutputDirectory
from midge.vision.drawing import draw_hands
from midge.vision.frame_directories import open_frame_directory
from midge.vision.hands import HandDetector, Hands


def detect_files(
    detector: HandDetector,
    sources: Sources,
    out: Path | None = None,
    overwrite: bool = False,
    on_error: OnError = None,
) -> Iterator[tuple[Frame, Hands]]:
    """Yield each frame of `sources` (images, directories, videos) with `detector`'s result.

    Annotated copies go to the directory `out`; `overwrite` allows previous ones to be replaced. An
    unreadable file raises MidgeError, unless `on_error` is given: it then receives the error, and
    the remaining files are processed.
    """
    with _open_writer(out, overwrite, list_source_files(sources)) as writer:

        def handle_error(error: MidgeError) -> None:
            if on_error is None:
                raise error
            if writer:
                writer.discard_video(error)
            on_error(error)

        yield from _detect_frames(detector, iter_frames(sources, handle_error), writer)


def detect_live_frames(
    detector: HandDetector, frames: Iterable[Frame], out: Path | None, overwrite: bool
) -> Iterator[tuple[Frame, Hands]]:
    """Yield each of `frames` with `detector`'s result. `out` is as in `detect_files`."""
    with _open_writer(out, overwrite) as writer:
        yield from _detect_frames(detector, frames, writer)


class AnnotatedImageWriter:
    """A writer of annotated copies to `output`, in the directory layout of their sources.

    The previous copies of an image or a video are replaced once the new ones are complete.
    """

    def __init__(self, output: OutputDirectory) -> None:
        self._output = output
        self._stems: dict[Path, str] = {}
        self._used_stems: set[str] = set()
        self._current_source: Path | None = None

    def write_frame(self, frame: Frame, hands: Hands) -> None:
        """Write a copy of `frame` with the boxes of `hands`."""
        stem = self._get_stem(frame)
        if frame.path != self._current_source:
            self._output.publish()  # The previous video is complete.
            self._current_source = frame.path
            if frame.index is not None:
                self._output.patterns.append(f"{glob.escape(stem)}/[0-9]*.jpg")
        name = f"{stem}.jpg" if frame.index is None else f"{stem}/{frame.index:06}.jpg"
        write_image(self._output.get_path(name), draw_hands(frame.pixels, hands))
        if frame.live or (frame.index is None and not self._output.was_empty):
            self._output.publish()
        else:
            self._output.publish_provisionally()

    def discard_video(self, error: MidgeError) -> None:
        """Keep the previous copies of the current video if `error` interrupted it."""
        if str(error).startswith(f"{self._current_source}:"):
            self._output.discard_staged_files()

    def _get_stem(self, frame: Frame) -> str:
        """Return a unique stem for `frame`'s source: a.png and a.jpg become a and a-2."""
        if frame.path not in self._stems:
            base = str(frame.name.with_suffix(""))
            stems = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
            self._stems[frame.path] = next(stem for stem in stems if stem not in self._used_stems)
            self._used_stems.add(self._stems[frame.path])
        return self._stems[frame.path]


@contextmanager
def _open_writer(
    directory: Path | None, overwrite: bool, inputs: Inputs = ()
) -> Iterator[AnnotatedImageWriter | None]:
    if directory is None:
        yield None
        return
    with open_frame_directory(directory, overwrite, inputs) as output:
        yield AnnotatedImageWriter(output)


def _detect_frames(
    detector: HandDetector, frames: Iterable[Frame], writer: AnnotatedImageWriter | None
) -> Iterator[tuple[Frame, Hands]]:
    for frame in frames:
        hands = detector.detect(frame.pixels)
        if writer:
            writer.write_frame(frame, hands)
        yield frame, hands
