import shlex
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from midge.cli import flight_options, live, options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters

if TYPE_CHECKING:
    from midge.flying.flight import Summary


def run_command(
    behaviour: flight_options.Behaviour,
    uri: flight_options.Uri,
    stream: Annotated[
        str | None, Option(help=f"{live.STREAM_HELP} Without it, midge's apps fly on board.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Check the drone and show its percepts, but never arm it.")
    ] = False,
    seconds: Annotated[
        float | None, Option(help="Land after this long. Default: at Ctrl-C, or a low battery.")
    ] = None,
    height: Annotated[float | None, Option(help="The take-off height in metres.")] = None,
    lens: flight_options.LensFile = None,
    model: flight_options.Model = None,
    mediapipe: Annotated[bool, Option("--mediapipe", help="Find hands with MediaPipe.")] = False,
    bayer: live.Bayer = False,
    upside_down: live.UpsideDown = False,
    view: live.View = True,
    record: Annotated[
        bool, Option(help="Save the stream's frames and the estimates, as a flight recording.")
    ] = True,
    out: Annotated[
        Path | None, Option(help="The directory for the logs. Default: runs/flight-N.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    **parameters: Any,
) -> None:
    """Fly a Crazyflie. Ctrl-C lands; a second stops the motors. Exits 1 if the flight fails.

    midge fly BEHAVIOUR --help adds that behaviour's own options. With midge's app on the drone,
    their defaults are the exported values.

    Example: midge fly follow --uri radio://0/80/2M/E7E7E7E7E7 --stream 192.168.4.1:5000
    """
    from midge.core.outputs import reserve_run_directory
    from midge.flying.flight import fly
    from midge.flying.flight_log import RECORDING
    from midge.flying.plan import FlightPlan

    plan = FlightPlan(
        behaviour,
        uri,
        stream,
        model=model,
        mediapipe=mediapipe,
        lens=lens,
        bayer=bayer,
        upside_down=upside_down,
        height_m=height,
        seconds=seconds,
        stays_grounded=check,
        **parameters,
    )
    with (
        nullcontext(out) if out else reserve_run_directory("flight") as out,
        live.serve_view(view) as show_image,
    ):
        summary = fly(
            plan,
            out,
            overwrite,
            lambda line: print(escape_control_characters(line), file=sys.stderr),
            show_image=show_image,
            saves_frames=record,
        )
    if json:
        print_json(asdict(summary) | {"out": str(out)})
    else:
        print(_format_outcome(summary, check))
        if (out / RECORDING).exists():
            words = ["midge", "replay", str(out / RECORDING), "--out", "report.png"]
            words += [] if plan.behaviour.is_builtin else ["--behaviour", behaviour]
            print(escape_control_characters(f"To plot it: {shlex.join(words)}"))
    raise Exit(int(summary.trouble is not None))


def _format_outcome(summary: "Summary", is_check: bool) -> str:
    failure = summary.trouble and summary.trouble.replace("_", " ")
    if is_check and failure:
        return f"Check failed: {failure}"
    if is_check:
        return "Check passed: fit to fly" if summary.fit_to_fly else "Check interrupted"
    outcome = f"Flew for {summary.flight_s:.1f} s" if summary.took_off else "Did not fly"
    return f"{outcome}; it ended by: {failure}" if failure else outcome
