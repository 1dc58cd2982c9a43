"""Build the GAP8's flash images, beside the STM32 app's sources."""

from dataclasses import dataclass
from pathlib import Path

from midge.compiler.accuracy.verification import AccuracyReport
from midge.core.files import write_files
from midge.firmware.apps import Apps
from midge.firmware.export import open_apps_directory, verify_apps, write_stm32_app
from midge.firmware.image import build_gap8_image

IMAGE_NAME, JTAG_IMAGE_NAME = "gap8.img", "gap8-jtag.img"


@dataclass(frozen=True)
class BuildReport:
    """The network's measured accuracy and emulated cycles, and all the L2 that the app uses."""

    accuracy: AccuracyReport
    cycles: int
    l2_bytes: int


def build_apps(
    apps: Apps, out: Path, overwrite: bool = False, min_snr_db: float | None = None
) -> BuildReport:
    """Write the GAP8's two images and the STM32 app's sources to the directory `out`.

    Raises MidgeError if an output is under `min_snr_db`, by default the behaviour's limit, or if
    the app does not fit L2.
    """
    with open_apps_directory(out, overwrite) as output:
        accuracy, image = verify_apps(apps, min_snr_db), build_gap8_image(apps)
        images = {IMAGE_NAME: image.encode_bytes(), JTAG_IMAGE_NAME: image.encode_bytes(0)}
        write_files(output.path, images)
        write_stm32_app(apps, output.path / "stm32")
    return BuildReport(accuracy, apps.network.cycles, image.l2_bytes)
