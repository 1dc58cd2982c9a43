from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from midge.cli import options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters


def run_command(
    sources: Annotated[
        list[Path],
        Argument(help="Images, directories or videos of a checkerboard, from one camera."),
    ],
    out: Annotated[Path, Option(help="The lens file to write.")] = Path("lens.json"),
    board: Annotated[
        str, Option(help="The board's inner corners: one fewer than its squares on each axis.")
    ] = "9x6",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Calibrate a camera's lens from images of a checkerboard.

    Example: midge calibrate scenes/board --board 9x6 --out lens.json
    """
    from dataclasses import asdict

    from midge.camera.checkerboard import calibrate_files

    fit = calibrate_files(sources, options.parse_size(board), out, overwrite)
    lens = fit.lens
    if json:
        print_json({"out": str(out), "views": fit.views, "rms_px": fit.rms_px} | asdict(lens))
    else:
        print(
            escape_control_characters(f"Wrote {out}: {fit.views} views fit to {fit.rms_px:.2f} px")
        )
        focal, centre = (f"{x:.1f}, {y:.1f}" for x, y in (lens.focal_px, lens.centre_px))
        print(f"At {lens.width}x{lens.height}: focal length {focal} px; centre {centre}")
