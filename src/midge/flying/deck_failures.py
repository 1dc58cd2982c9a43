"""The cause and the remedy of each state in which the GAP8 sends no percepts."""

from collections.abc import Mapping

from midge.firmware.messages import DeckStage, DeckStatus
from midge.link.console import ConsoleMonitor

STATE_VARIABLE, STAGE_VARIABLE = "midge.deck", "midge.stage"
FLASH_GAP8 = "midge flash BEHAVIOUR --uri URI"
BUILD_STM32 = "midge build BEHAVIOUR --out DIR, then follow DIR/stm32/README.md"
REPORT_BUG = "send the report of midge doctor with a bug report"
_FLASH_BOTH = f"flash both chips from one behaviour and one midge: {FLASH_GAP8}, and {BUILD_STM32}"
_RESTART = f"restart the drone on a full battery; if it recurs, {REPORT_BUG}"
_RESEAT = "switch the drone off, and reseat the camera's ribbon cable in its connector"
_FAILURES = {
    DeckStatus.CLOCK_FAILED: ("the GAP8 could not set its voltage or a clock", _RESTART),
    DeckStatus.NETWORK_FAILED: (
        "the GAP8's cluster, its memory or the network's weights failed",
        f"flash the deck again with {FLASH_GAP8}; if it recurs, {REPORT_BUG}",
    ),
    DeckStatus.NO_SENSOR: ("the camera's sensor does not answer on I2C", _RESEAT),
    DeckStatus.NO_FRAMES: (
        "the sensor answers, but a capture never ends",
        f"{_RESEAT}; if it recurs on a full battery, {REPORT_BUG}",
    ),
    DeckStatus.WRONG_FRAME_PERIOD: ("the sensor's frame period is not as set", _RESTART),
    DeckStatus.SETTINGS_REJECTED: (
        "the sensor's settings do not read back",
        f"{_RESEAT}; if it recurs, {REPORT_BUG}",
    ),
    DeckStatus.UART_FAILED: ("the GAP8 could not open its UART", _RESTART),
    DeckStatus.SELF_TEST_FAILED: (
        "the network's self-test failed: its output differs from the reference",
        f"the image may be corrupt, so run {FLASH_GAP8} again, on a full battery; if it recurs, "
        f"{REPORT_BUG}",
    ),
    DeckStatus.WRONG_BEHAVIOUR: (
        "the GAP8's app has another behaviour, or another version of it, than the STM32's",
        _FLASH_BOTH,
    ),
    DeckStatus.WRONG_VERSION: (
        "the GAP8's app has another protocol version than the STM32's",
        _FLASH_BOTH,
    ),
}


def get_deck_stage(health: Mapping[str, float]) -> DeckStage | None:
    """Return the GAP8's last stage in the log variables `health`, or None if it reported none."""
    return next((stage for stage in DeckStage if stage == health.get(STAGE_VARIABLE)), None)


def explain_deck_failure(
    health: Mapping[str, float], console: ConsoleMonitor
) -> tuple[str, str] | None:
    """Return the cause and the remedy of the GAP8's state, or None if it is running.

    `health` holds the STM32 app's log variables. `console` identifies the ESP32's firmware.
    """
    state, stage = DeckStatus(int(health[STATE_VARIABLE])), get_deck_stage(health)
    if state is DeckStatus.RUNNING:
        return None
    stage_name = "unknown" if stage is None else stage.name.lower().replace("_", "-")
    if state in _FAILURES:
        cause, remedy = _FAILURES[state]
    elif state is DeckStatus.STARTING or stage is not None:
        cause, remedy = f"the GAP8's app hangs in the stage {stage_name}", _RESTART
    else:
        cause = "the GAP8 sends nothing"
        remedy = console.diagnose_deck(
            f"the GAP8 lacks midge's app: flash it with {FLASH_GAP8}, or add --stream if it runs "
            "a WiFi streamer"
        )
    return f"{cause} ({STATE_VARIABLE} = {state.value})", remedy
