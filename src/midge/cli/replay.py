from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from midge.cli import options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters


def run_command(
    recording: Annotated[
        Path, Argument(help="A flight's .jsonl file, or the directory that fly or sim wrote.")
    ],
    out: Annotated[Path | None, Option(help="A report to draw: .png, .pdf or .svg.")] = None,
    behaviour: Annotated[
        str | None, Option(help="The directory of the behaviour, unless it is follow or avoid.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Run a recorded flight through the pilot again. Exits 1 if a setpoint differs.

    Example: midge replay runs/flight-1 --out report.png
    """
    from midge.sim.replay import replay

    result = replay(recording, out, overwrite, behaviour)
    if json:
        print_json(asdict(result))
    elif result.differing:
        print(
            f"{result.differing} of {result.steps} setpoints differ, from "
            f"{result.first_differing_s:.2f} s on, by up to {result.largest_difference:.3f}"
        )
    else:
        print(f"All {result.steps} setpoints are as recorded")
    if out and not json:
        print(escape_control_characters(f"Wrote {out}"))
    raise Exit(int(result.differing > 0))
