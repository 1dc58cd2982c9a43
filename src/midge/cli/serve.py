import sys
from typing import Annotated, Literal

from typer import Option

from midge.cli import flight_options, options
from midge.cli.output import print_json

Port = Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")]


def run_command(
    behaviour: flight_options.Behaviour = "follow",
    firmware: Annotated[
        Literal["stock", "app", "onboard", "image"],
        Option(
            help="app adds midge's STM32 app; onboard its GAP8 app too, in place of the stream; "
            "image emulates the GAP8's flash image instead, slower than real time."
        ),
    ] = "stock",
    streamer: Annotated[
        Literal["2026.10", "2025.02", "nanocockpit", "nanocockpit-udp"],
        Option(help="A release of Bitcraze's wifi-img-streamer, or NanoCockpit's streamer."),
    ] = "2026.10",
    scenario: Annotated[str | None, Option(help="As in midge sim.")] = None,
    seed: Annotated[int, Option(min=0, help="Sets the scene, the errors and the noise.")] = 0,
    fault: Annotated[
        Literal["freeze", "radio", "dead-sensor", "hung-capture", "failed-self-test"] | None,
        Option(
            help="freeze and radio hang the camera or lose the radio 6 s after take-off. The "
            "others are faults of the deck from power-on, for midge doctor to find."
        ),
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. Anyone who reaches it can fly the drone.")
    ] = "127.0.0.1",
    port: Port = 19850,
    stream_port: Port = 5000,
    json: options.Json = False,
) -> None:
    """Serve a simulated Crazyflie, for midge fly or your own cflib script. Ctrl-C ends it.

    Example: midge sim serve follow --firmware app
    """
    from midge.sim.serve import ServedDrone, serve

    def print_event(event: dict[str, object]) -> None:
        if json:
            print_json(event)
        else:
            print(", ".join(f"{key}: {value}" for key, value in event.items()), flush=True)

    print("Preparing the scene", file=sys.stderr)
    ports = port, stream_port
    serve(
        ServedDrone(behaviour, firmware, scenario, seed, fault, host, ports, streamer), print_event
    )
