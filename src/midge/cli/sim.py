from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from midge.cli import behaviour_options, flight_options, options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters


def run_command(
    behaviour: flight_options.Behaviour,
    preset: Annotated[
        str, Option(help="A controller with its network and rate. paper is the published system.")
    ] = "midge",
    scenario: Annotated[str | None, Option(help="Default: the behaviour's first.")] = None,
    seconds: Annotated[
        float | None, Option(help="The duration, without take-off and landing.")
    ] = None,
    seed: Annotated[
        int, Option(min=0, help="Sets the scene, the drone's errors and the noise.")
    ] = 0,
    runs: Annotated[int, Option(min=1, max=10_000, help="Flights, with seeds counting up.")] = 1,
    law: Annotated[str | None, Option(help="The preset whose controller flies instead.")] = None,
    model: flight_options.Model = None,
    rate: Annotated[
        str | None,
        Option(help="Replaces the preset's rate and delay: onboard, wifi, nanocockpit or paper."),
    ] = None,
    wind: Annotated[
        float, Option(help="The mean speed in m/s of a gusty wind. The seed sets its direction.")
    ] = 0,
    fault: Annotated[
        str | None, Option(help="A fault to inject, such as silence, torn, battery or runaway.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A directory for each flight's log, recording, report and video.")
    ] = None,
    video: Annotated[bool | None, Option(help="Default: with --out, for the first flight.")] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    **behaviour_values: Any,
) -> None:
    """Fly a behaviour in the simulator. midge sim serve serves a simulated drone instead.

    midge sim BEHAVIOUR --help adds that behaviour's own options.

    Example: midge sim follow --seed 3 --out runs/flight
    """
    from midge.sim.campaign import fly_campaign
    from midge.sim.plan import create_plan

    plan = create_plan(
        behaviour,
        preset,
        scenario=scenario,
        seconds=seconds,
        seed=seed,
        law=law,
        model=model,
        rate=rate,
        wind_mps=wind,
        fault=fault,
        **behaviour_values,
    )
    summary = fly_campaign(plan, runs, out, video, overwrite)
    if json:
        print_json(summary)
        return
    print(f"Simulated flights: {summary['runs']}, with a collision: {summary['collisions']}")
    lines = []
    for key, label in (("touched", "Touched"), ("troubles", "Ended or refused by the pilot")):
        if counts := [f"{name.replace('_', ' ')} {n}" for name, n in summary[key].items()]:
            lines.append(f"{label}: {', '.join(counts)}")
    rate_hz, latency_ms = summary["rate_hz"], summary["latency_ms"]
    lines += plan.format_summary(summary)
    lines.append(f"{rate_hz:g} frames a second, {latency_ms:.1f} ms from exposure to pilot")
    print(*map(escape_control_characters, lines + [f"Wrote {out}"] * bool(out)), sep="\n")


def create_command(arguments: Sequence[str]) -> behaviour_options.Command:
    """Return the command, with the options of the behaviour that `arguments` name."""
    if not (behaviour := behaviour_options.find_behaviour(run_command, arguments)):
        return behaviour_options.add_options(run_command, [])
    from midge.pilot.parameters import list_parameters
    from midge.sim.plan import load_plan_type

    plan_type = load_plan_type(behaviour)
    help_text = (
        f"{behaviour.description}\n\nScenarios: {', '.join(plan_type.list_scenarios(behaviour))}. "
        f"Presets: {', '.join(behaviour.all_presets)}. Default seconds: {plan_type.seconds:g}.\n\n"
        f"Example: midge sim {behaviour.reference} --seed 3 --out runs/flight"
    )
    parameters = behaviour.parameter_list + list_parameters(plan_type, only_declared=True)
    return behaviour_options.add_options(run_command, parameters, help_text)
