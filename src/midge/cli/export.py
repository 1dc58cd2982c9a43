from pathlib import Path
from typing import Annotated, Any

from typer import Option

from midge.cli import compiler_options, flight_options, options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters


def run_command(
    behaviour: flight_options.Behaviour,
    out: Annotated[Path, Option(help="The directory to write.")],
    model: flight_options.Model = None,
    lens: flight_options.LensFile = None,
    min_snr_db: flight_options.MinSnrDb = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    **parameters: Any,
) -> None:
    """Write the sources of both on-board apps, the GAP8's for the vendor's SDK.

    midge export BEHAVIOUR --help adds that behaviour's own options.

    Example: midge export follow --hand-size 0.24 --out build/follow
    """
    from midge.firmware.export import export_apps
    from midge.gap8.chip import CLUSTER_HZ

    apps = flight_options.load_apps(behaviour, model, lens, **parameters)
    report = export_apps(apps, out, overwrite, min_snr_db)
    cycles, camera_hz = apps.network.cycles, apps.timing.camera_hz
    if json:
        accuracy = compiler_options.format_accuracy_json(report)
        print_json({"out": str(out), "cycles": cycles, "camera_hz": camera_hz, **accuracy})
        return
    compiler_options.print_accuracy(report)
    print(escape_control_characters(f"Wrote {out / 'gap8'} and {out / 'stm32'}"))
    inference_ms = 1000 * cycles / CLUSTER_HZ
    print(
        f"A frame comes every {1000 / camera_hz:.1f} ms and takes {inference_ms:.1f} ms, emulated"
    )
    print("docs/on-board.md says how to build them. Neither has run on hardware.")
