"""Options and helpers shared by the commands that read a live camera."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from midge.cli.output import print_error
from midge.core.errors import MidgeError

if TYPE_CHECKING:
    from midge.camera.live import Camera, LiveFrame
    from midge.core.arrays import Gray

    ShowImage = Callable[[Callable[[], Gray]], None]

TIMEOUT_S = 10.0
STREAM_HELP = "The AI-deck's WiFi stream, as HOST:PORT."
StreamAddress = Annotated[str | None, Option(help=STREAM_HELP)]
Webcam = Annotated[int | None, Option(min=0, max=99, help="A webcam's index; the first is 0.")]
FrameCount = Annotated[
    int | None,
    Option(min=1, max=10**9, help="Stop after this many live frames. Default: at Ctrl-C."),
]
Bayer = Annotated[bool, Option("--bayer", help="The deck has the colour sensor.")]
UpsideDown = Annotated[bool, Option("--upside-down", help="Rotate the stream by 180 degrees.")]
Timeout = Annotated[float, Option(help="Fail after this many seconds without a stream frame.")]
View = Annotated[bool, Option(help="Show a live camera on a page, served on loopback.")]


def select_camera(
    files: list[Path] | None,
    stream: str | None,
    webcam: int | None,
    frames: int | None,
    bayer: bool,
    upside_down: bool,
    timeout_s: float,
) -> "Camera | None":
    """Validate the options. Return the camera for `stream` or `webcam`, or None for `files`."""
    from midge.camera.webcam import iter_webcam_frames
    from midge.link.stream import Stream

    if bool(files) + (stream is not None) + (webcam is not None) != 1:
        raise MidgeError("specify exactly one source: files, --stream HOST:PORT or --webcam N")
    if stream is not None:
        return Stream(stream, bayer, upside_down, timeout_s, warn=print_error).sound_frames
    if bayer or upside_down:
        raise MidgeError("--bayer and --upside-down require --stream")
    if files and frames:
        raise MidgeError("--frames requires --stream or --webcam")
    return None if webcam is None else partial(iter_webcam_frames, webcam)


@contextmanager
def serve_view(is_enabled: bool) -> Iterator["ShowImage"]:
    """Yield a function that publishes an image to the live view, or a no-op unless `is_enabled`."""
    if not is_enabled:
        yield lambda draw: None
        return
    from midge.link.view import LiveView

    with LiveView() as view:
        print(f"Live view: {view.url}", file=sys.stderr, flush=True)
        yield view.show_image


@contextmanager
def open_viewer(is_enabled: bool) -> Iterator["ShowImage"]:
    """Like `serve_view`, but suppress KeyboardInterrupt: Ctrl-C is a live command's normal end."""
    with suppress(KeyboardInterrupt), serve_view(is_enabled) as show_image:
        yield show_image


@contextmanager
def open_feed(
    camera: "Camera", frame_count: int | None, view: bool
) -> Iterator[tuple[Iterator["LiveFrame"], "ShowImage"]]:
    """Yield up to `frame_count` of `camera`'s newest frames, and `open_viewer(view)`'s function."""
    from midge.camera.live import Feed

    with open_viewer(view) as show_image, Feed(camera) as feed:
        yield islice(feed, frame_count), show_image
