"""`midge review`: serve the review page."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from midge.cli import options
from midge.cli.label import print_progress
from midge.cli.output import print_json
from midge.core.errors import MidgeError, escape_control_characters


def run_command(
    frames: options.Frames,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, help="On 127.0.0.1. Default: a free port, reused after a restart."
        ),
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, if there is a display.")] = True,
    json: options.Json = False,
) -> None:
    """Pass, fail or correct proposed boxes in your browser. Each decision is saved immediately.

    Example: midge review frames
    """
    from midge.labelling.server import ReviewServer

    server = ReviewServer(frames, port)
    if json:
        print_json({"url": server.url})
    else:
        print(f"Review at {server.url}\nStop with Ctrl-C.", flush=True)
        if browser and os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            typer.launch(server.url)
    server.serve()
    if not json:
        print()
        hint = ""
        with suppress(MidgeError):  # No dataset can be collected yet.
            hint = f"Next: {server.review.suggest_command()}"
        print_progress(server.review.scenes)
        if hint:
            print(f"\n{escape_control_characters(hint)}")
