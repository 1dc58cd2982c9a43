"""Write the two apps, each with its list of files in the form that Bitcraze's template takes."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from midge.compiler.accuracy.verification import AccuracyReport, verify_network
from midge.compiler.export import export_network
from midge.compiler.samples import NoiseSamples
from midge.core.files import write_files
from midge.core.outputs import OutputDirectory, open_output_directory
from midge.firmware.apps import Apps
from midge.firmware.legacy_export import is_legacy_file
from midge.pilot.sources import Files

STM32_OPTIMIZATION = "-O2"
"""The firmware's own -Os leaves the pilot's vector arithmetic as calls. Flash is plentiful."""
_STM32_TEMPLATE = Path(__file__).with_name("stm32_template")


def export_apps(
    apps: Apps, out: Path, overwrite: bool = False, min_snr_db: float | None = None
) -> AccuracyReport:
    """Write both apps' sources to the directory `out`, and return the network's measured accuracy.

    Raises MidgeError if an output is under `min_snr_db`, by default the behaviour's limit, or if
    the network does not fit L2.
    """
    report = verify_apps(apps, min_snr_db)
    with open_apps_directory(out, overwrite) as output:
        _write_gap8_app(apps, output.path / "gap8/midge")
        write_stm32_app(apps, output.path / "stm32")
    return report


def verify_apps(apps: Apps, min_snr_db: float | None) -> AccuracyReport:
    """Return the network's accuracy. Raises MidgeError under `min_snr_db` or its default."""
    limit_db = apps.config.behaviour.perception.min_snr_db if min_snr_db is None else min_snr_db
    # The calibration's images are plain frames; the behaviour declares how they are normalised.
    return replace(verify_network(apps.network, limit_db), normalization=None)


def open_apps_directory(out: Path, overwrite: bool) -> AbstractContextManager[OutputDirectory]:
    """Open `out` for an export or a build. With `overwrite`, either replaces the other."""
    patterns = ["gap8/**/*", "gap8*.img", "stm32/**/*"]
    return open_output_directory(out, overwrite, patterns, is_legacy=partial(is_legacy_file, out))


def _write_gap8_app(apps: Apps, directory: Path) -> None:
    network, files = apps.network, apps.generate_gap8_files()
    export_network(network, network.quantize_first_sample(NoiseSamples()), directory / "network")
    write_files(
        directory,
        files | {"midge.mk": _encode_lines(_generate_makefile_lines(files, network.program.l3))},
    )


def write_stm32_app(apps: Apps, directory: Path) -> None:
    """Write a complete out-of-tree app for crazyflie-firmware to `directory`."""
    files = apps.generate_stm32_files()
    kbuild = [
        f"ccflags-y += {STM32_OPTIMIZATION} -Wno-error",
        *(f"obj-y += {stem}.o" for stem in _list_source_stems(files)),
    ]
    write_files(directory / "src", files | {"Kbuild": _encode_lines(kbuild)})
    write_files(directory, {path.name: path.read_bytes() for path in _STM32_TEMPLATE.iterdir()})


def _generate_makefile_lines(files: Files, streamed_weights: bytes) -> list[str]:
    lines = [
        "# Include this in an AI-deck example's Makefile, before pmsis_rules.mk.",
        "APP = midge_app",
        "PMSIS_OS = freertos",
        "io = disable",
        *(
            f"APP_SRCS += midge/{stem}.c"
            for stem in [*_list_source_stems(files), "network/network_pmsis"]
        ),
        "APP_INC += midge midge/network",
        "APP_CFLAGS += -O2",
        "APP_LDFLAGS += midge/network/network.o",
    ]
    if streamed_weights:
        lines.append("READFS_FILES += $(abspath midge/network/network_l3.bin)")
        lines.append("APP_CFLAGS += -DFS_PARTITIONTABLE_OFFSET=0x40000")
    return lines


def _list_source_stems(files: Files) -> list[str]:
    return sorted(name.removesuffix(".c") for name in files if name.endswith(".c"))


def _encode_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
