"""Flash the GAP8 over the radio, with the timeout that cflib lacks."""

import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path

from midge.core.errors import MidgeError
from midge.firmware.apps import Apps
from midge.firmware.build import IMAGE_NAME, build_apps
from midge.link.console import INCOMPATIBLE_ESP32_FIRMWARE, ConsoleMonitor
from midge.link.radio import connected, load_drivers

DEFAULT_TIMEOUT_S = 60.0
"""cflib restarts the drone twice, and reports no progress meanwhile."""
_TARGET = "bcAI:gap8"
_CONNECT_TIMEOUT_S = 20.0
_DECK_BOOT_TIMEOUT_S = 2.0
_BOOTLOADER_CAUSE = (
    "the GAP8's bootloader does not answer: restart the drone on a full battery, with firmware "
    "from 2023 or later; if it stops again, flash aideck-gap8-bootloader by JTAG (a NanoCockpit "
    "app overwrites it)"
)


def validate_radio_uri(uri: str) -> None:
    """Raise MidgeError unless the deck can be flashed over `uri`."""
    if not uri.startswith("radio://"):
        raise MidgeError(f"{uri}: the deck is flashed over a radio:// address")


def flash_apps(
    apps: Apps,
    uri: str,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    on_progress: Callable[[str], None] = lambda line: None,
    min_snr_db: float | None = None,
) -> int:
    """Build the GAP8's image of `apps` as `build_apps` does, and flash it as `flash_gap8` does."""
    with tempfile.TemporaryDirectory() as directory:
        build_apps(apps, Path(directory), min_snr_db=min_snr_db)
        return flash_gap8(Path(directory, IMAGE_NAME), uri, timeout_s, on_progress)


def flash_gap8(
    image: Path,
    uri: str,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    on_progress: Callable[[str], None] = lambda line: None,
) -> int:
    """Flash the file `image` to the drone at `uri`, and return its size in bytes.

    `on_progress` receives each change of progress. Raises MidgeError after `timeout_s` without one.
    """
    byte_count = len(image.read_bytes())
    if image.suffix != ".img" or not byte_count or byte_count % 4:
        raise MidgeError(f"{image}: not a GAP8 flash image, which is an .img of whole words")
    validate_radio_uri(uri)
    load_drivers()
    console = _read_console(uri, min(timeout_s, _CONNECT_TIMEOUT_S))
    if console.has_incompatible_esp32:
        # The STM32 would fail an assertion 5 s into the transfer.
        raise MidgeError(f"not flashing {image}. {INCOMPATIBLE_ESP32_FIRMWARE}")
    events: queue.SimpleQueue[tuple[str, int] | Exception | None] = queue.SimpleQueue()
    last_progress, has_reached_deck, was_written = "the start", False, False
    with redirect_stdout(sys.stderr):
        threading.Thread(
            target=_run_cflib_flasher, args=[image, uri, events.put], daemon=True
        ).start()
        try:
            while isinstance(event := events.get(timeout=timeout_s), tuple):
                if last_progress != (last_progress := f"{event[1]}% ({event[0]})"):
                    on_progress(last_progress)
                has_reached_deck |= _TARGET in event[0]
                was_written |= event[0].startswith(f"Deck {_TARGET} updated")
        except queue.Empty:
            event = TimeoutError(f"no progress for {timeout_s:g} s")
    # Without the deck, cflib ends without an error.
    if was_written and not event:
        return byte_count
    if was_written:
        remedy = "The image is written; restart the drone"
    elif has_reached_deck:
        remedy = console.diagnose_deck(_BOOTLOADER_CAUSE)
    elif event:
        remedy = "Check the Crazyradio, that the drone is on, and its address"
    else:
        remedy = "Check that the deck is mounted, and that the drone's firmware has its driver"
    cause = event or "no AI-deck took the image"
    raise MidgeError(f"flashing {byte_count:,} bytes stopped at {last_progress}: {cause}. {remedy}")


def _read_console(uri: str, timeout_s: float) -> ConsoleMonitor:
    """Return the monitor of a short connection, or an empty one if the firmware does not answer."""
    with suppress(MidgeError), connected(uri, timeout_s) as crazyflie:
        console: ConsoleMonitor = crazyflie.console_monitor
        if int(crazyflie.param.values.get("deck", {}).get("bcAI", 0)):
            deadline_s = time.monotonic() + _DECK_BOOT_TIMEOUT_S
            while console.has_incompatible_esp32 and time.monotonic() < deadline_s:
                time.sleep(0.05)
            return console
    return ConsoleMonitor()


def _run_cflib_flasher(
    image: Path, uri: str, on_event: Callable[[tuple[str, int] | Exception | None], None]
) -> None:
    from cflib.bootloader import Bootloader, Target

    try:
        bootloader = Bootloader(uri)
        try:
            bootloader.flash_full(
                filename=str(image),
                targets=[Target("deck", _TARGET, "fw", [], [])],
                progress_cb=lambda message, percent: on_event((message, int(percent))),
            )
        finally:
            bootloader.close()
    except Exception as error:  # cflib raises plain Exceptions.
        on_event(error)
    else:
        on_event(None)
