import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from midge.cli import flight_options, live, options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters

if TYPE_CHECKING:
    from midge.flying.doctor.report import Diagnosis


def run_command(
    uri: flight_options.Uri,
    stream: Annotated[
        str | None, Option(help=f"{live.STREAM_HELP} Without it, midge's GAP8 app is checked.")
    ] = None,
    behaviour: Annotated[
        str | None, Option(help="The behaviour that the drone should have. Default: a shipped one.")
    ] = None,
    lens: Annotated[Path | None, Option(help="The lens file that the drone should have.")] = None,
    out: Annotated[
        Path | None, Option(help="The directory for the report. Default: runs/doctor-N.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Check a drone on the ground, and name the remedy for each failure. Exits 1 if one fails.

    It never arms the drone. Run it first after power-on, so that it gets the console's text.

    Example: midge doctor --uri radio://0/80/2M/E7E7E7E7E7
    """
    from midge.core.outputs import reserve_run_directory
    from midge.flying.doctor.report import FRAME_NAME, REPORT_NAME, diagnose_drone

    if sys.stderr.isatty():
        print("Checking the drone; leave it standing still", file=sys.stderr)
    with nullcontext(out) if out else reserve_run_directory("doctor") as out:
        diagnosis = diagnose_drone(uri, out, overwrite, behaviour, lens, stream)
    if json:
        print_json(diagnosis.format_summary() | {"report": str(out / REPORT_NAME)})
    else:
        lines = _format_checks(diagnosis, uri)
        if diagnosis.observations.frame:
            lines.append(f"What the camera sees: {out / FRAME_NAME}")
        lines.append(f"To attach to a bug report: {out / REPORT_NAME}")
        print(*map(escape_control_characters, lines), sep="\n")
    raise Exit(int(not diagnosis.has_passed))


def _format_checks(diagnosis: "Diagnosis", uri: str) -> list[str]:
    from midge.flying.doctor.verdict import Result

    lines = []
    for name, verdict in diagnosis.checks.items():
        lines.append(f"{verdict.result.upper():<4}  {name:<9}  {verdict.detail}")
        if verdict.remedy:
            lines.append(f"{'':<17}Remedy: {verdict.remedy.replace(' URI', f' {uri}')}")
    results = [verdict.result for verdict in diagnosis.checks.values()]
    counts = (
        results.count(result) for result in (Result.OK, Result.WARN, Result.FAIL, Result.SKIP)
    )
    return [*lines, "Passed: {}, warnings: {}, failed: {}, skipped: {}".format(*counts)]
