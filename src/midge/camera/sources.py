"""Frames from image files, directories and videos."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from midge.camera.images import read_image
from midge.camera.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Listing, scan_directory
from midge.camera.live import LiveFrame
from midge.camera.video import read_declared_frame_count, read_video
from midge.core.arrays import Gray
from midge.core.errors import MidgeError, log_warning

Sources = Sequence[str | Path]
OnError = Callable[[MidgeError], object] | None


@dataclass(frozen=True)
class Frame:
    """A gray frame and its origin."""

    path: Path
    name: Path
    """The path relative to the source directory, or else the file's name."""
    index: int | None
    """The index in a video or a stream, or None for an image file."""
    pixels: Gray
    live: LiveFrame | None = None


def iter_frames(sources: Sources, on_error: OnError = None, every: int = 1) -> Iterator[Frame]:
    """Yield one in `every` images of each directory, and frames of each video, in `sources`.

    An unreadable file raises MidgeError. With `on_error`, that function gets the error instead,
    and the remaining files are still read.
    """
    for source in map(Path, sources):
        listing = _scan_source(source)
        for message in listing.errors:
            _handle_error(MidgeError(message), on_error)
        for message in listing.get_warnings():
            log_warning(message)
        if not listing.files and not listing.errors:
            _handle_error(MidgeError(f"{source}: no images or videos in this directory"), on_error)
        for file_index, path in enumerate(listing.files):
            name = Path(path.name) if path == source else path.relative_to(source)
            try:
                if _is_video(path):
                    for index, pixels in enumerate(read_video(path, every)):
                        yield Frame(path, name, index * every, pixels)
                elif file_index % every == 0:
                    yield Frame(path, name, None, read_image(path))
            except MidgeError as error:
                _handle_error(error, on_error)


def list_source_files(sources: Sources) -> Iterator[Path]:
    """Yield each file that `iter_frames(sources)` reads."""
    for source in sources:
        yield from _scan_source(Path(source)).files


def _scan_source(source: Path) -> Listing:
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    return scan_directory(source, suffixes) if source.is_dir() else Listing([source])


def estimate_frame_count(sources: Sources) -> int:
    """Return the number of images in `sources`, plus the frame counts that its videos declare."""
    frame_count = 0
    for path in list_source_files(sources):
        with suppress(MidgeError):
            frame_count += read_declared_frame_count(path) if _is_video(path) else 1
    return frame_count


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _handle_error(error: MidgeError, on_error: OnError) -> None:
    if on_error is None:
        raise error
    on_error(error)
