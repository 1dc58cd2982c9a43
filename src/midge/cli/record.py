from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from midge.cli import live, options
from midge.cli.output import print_error, print_json
from midge.core.errors import MidgeError, escape_control_characters

if TYPE_CHECKING:
    from midge.camera.live import LiveFrame


def run_command(
    out: Annotated[Path, Option(help="The directory for this scene.")],
    stream: live.StreamAddress = None,
    uri: Annotated[
        str | None,
        Option(help="A drone with midge's apps, on the ground. It sends a frame in about 2 s."),
    ] = None,
    frames: live.FrameCount = None,
    bayer: live.Bayer = False,
    upside_down: live.UpsideDown = False,
    timeout: live.Timeout = live.TIMEOUT_S,
    view: live.View = True,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Save every complete frame of the drone's camera as a PNG, with its timestamp.

    Example: midge record --stream 192.168.4.1:5000 --frames 300 --out scenes/kitchen

    Example: midge record --uri radio://0/80/2M/E7E7E7E7E7 --frames 20 --out scenes/board
    """
    from contextlib import closing
    from itertools import islice

    from midge.link.recording import record

    source, saved_count = _open_source(stream, uri, bayer, upside_down, timeout), 0
    try:
        with (
            live.open_viewer(view) as show_image,
            closing(source),
            closing(record(islice(source, frames), out, overwrite)) as recording,
        ):
            for _, frame in recording:
                saved_count += 1
                show_image(frame.image.copy)
    finally:
        if saved_count and json:
            print_json({"frames": saved_count, "out": str(out)})
        elif saved_count:
            print(escape_control_characters(f"Saved {saved_count} frames in {out}"))


def _open_source(
    stream: str | None, uri: str | None, bayer: bool, upside_down: bool, timeout_s: float
) -> Generator["LiveFrame", None, None]:
    from midge.link.stream import Stream

    if stream is not None and uri is None:
        return Stream(stream, bayer, upside_down, timeout_s, warn=print_error).frames()
    if stream is not None or uri is None:
        raise MidgeError("specify exactly one source: --stream HOST:PORT or --uri URI")
    if bayer or upside_down:
        raise MidgeError("--bayer and --upside-down require --stream")
    from midge.flying.frame_transfer import fetch_frames

    return fetch_frames(uri, timeout_s)
