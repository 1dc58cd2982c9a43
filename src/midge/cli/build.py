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
    """Build the GAP8's flash image, with no SDK, and write the STM32 app's sources.

    midge build BEHAVIOUR --help adds that behaviour's own options.

    Example: midge build follow --out build/follow
    """
    from midge.firmware.build import IMAGE_NAME, JTAG_IMAGE_NAME, build_apps
    from midge.gap8.chip import CLUSTER_HZ, L2_BYTES

    apps = flight_options.load_apps(behaviour, model, lens, **parameters)
    report, camera_hz = build_apps(apps, out, overwrite, min_snr_db), apps.timing.camera_hz
    if json:
        sizes = {"cycles": report.cycles, "l2_bytes": report.l2_bytes, "camera_hz": camera_hz}
        accuracy = compiler_options.format_accuracy_json(report.accuracy)
        print_json({"out": str(out), **sizes, **accuracy})
        return
    compiler_options.print_accuracy(report.accuracy)
    paths = f"{out / IMAGE_NAME}, {out / JTAG_IMAGE_NAME} and {out / 'stm32'}"
    print(escape_control_characters(f"Wrote {paths}"))
    print(
        f"A frame comes every {1000 / camera_hz:.1f} ms and takes "
        f"{1000 * report.cycles / CLUSTER_HZ:.1f} ms, emulated. "
        f"The app uses {report.l2_bytes:,} of {L2_BYTES:,} bytes of L2"
    )
    print("stm32/README.md says how to build that app. Neither has run on hardware.")
