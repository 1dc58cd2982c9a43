from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from midge.cli import flight_options, options
from midge.cli.output import print_error, print_json
from midge.core.errors import MidgeError


def run_command(
    target: Annotated[
        str, Argument(help="follow, avoid, a behaviour's directory, or an image's .img file.")
    ],
    uri: flight_options.Uri,
    model: flight_options.Model = None,
    lens: flight_options.LensFile = None,
    min_snr_db: flight_options.MinSnrDb = None,
    timeout: Annotated[
        float, Option(min=0.1, max=3600, help="Fail after this many seconds without progress.")
    ] = 60,
    json: options.Json = False,
) -> None:
    """Build a behaviour's app, or take an image, and flash the AI-deck's GAP8 over the radio.

    Example: midge flash follow --uri radio://0/80/2M/E7E7E7E7E7
    """
    from midge.firmware.flashing import flash_apps, flash_gap8, validate_radio_uri
    from midge.pilot.loader import list_builtin_names

    path = Path(target)
    is_file = path.is_file() or (path.suffix == ".img" and not path.is_dir())
    if target in list_builtin_names() or not is_file:
        validate_radio_uri(uri)
        apps = flight_options.load_apps(target, model, lens)
        byte_count = flash_apps(apps, uri, timeout, print_error, min_snr_db)
    elif (model, lens, min_snr_db) != (None, None, None):
        raise MidgeError(f"{path} is already built: --model, --lens and --min-snr-db do not apply")
    else:
        byte_count = flash_gap8(path, uri, timeout, print_error)
    if json:
        print_json({"bytes": byte_count})
    else:
        print(f"Flashed {byte_count:,} bytes")
