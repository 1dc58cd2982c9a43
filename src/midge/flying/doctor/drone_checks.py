"""The checks of the Crazyflie itself: its firmware, decks, state, link and step time."""

from midge.firmware.apps import compute_behaviour_id
from midge.flying.deck_failures import BUILD_STM32, REPORT_BUG, get_deck_stage
from midge.flying.doctor.observations import Observations
from midge.flying.doctor.verdict import Expectations, Result, Verdict
from midge.flying.telemetry import STOPPED, TELEMETRY_TIMEOUT_S, Supervisor
from midge.link.console import ESP32_FIRMWARE_REMEDY
from midge.link.crtp import PROTOCOL_VERSION
from midge.pilot.binding import STEP_MS
from midge.pilot.enums import Failure

_MIN_DELIVERED_FRACTION = 0.8
_MAX_LATE_STEP_FRACTION = 0.05
_STM32_ONLY = f"update only the STM32, since a full release replaces the ESP32's: {BUILD_STM32}"
_RADIO_REMEDY = (
    "move the Crazyradio nearer and away from USB 3 ports, use 2M, and choose a channel clear of "
    "WiFi, such as 90, in Bitcraze's client"
)
_PILOT_FAILURES = {
    Failure.NO_ESTIMATE: ("the estimate is not valid", "restart the drone on a level floor"),
    Failure.RUNAWAY: (
        "the estimate moves",
        "stand the drone still on a lit floor with some texture, and restart it there",
    ),
    Failure.LOW_BATTERY: ("the battery is too low to take off", "charge it"),
}


def check_firmware(observations: Observations, expectations: Expectations) -> Verdict:
    """Check the version of the STM32's firmware, and its own test at power-on."""
    version = observations.crtp_version
    detail = f"{observations.device_type}, {observations.firmware_version}, CRTP {version}"
    if observations.firmware_error:
        return Verdict(Result.FAIL, f"{detail}: {observations.firmware_error}", _STM32_ONLY)
    if not observations.has_passed_boot_test:
        return Verdict(
            Result.FAIL,
            f"{detail}: its test at power-on failed",
            "the report's console text names the part; reseat the decks, and restart the drone",
        )
    if version < PROTOCOL_VERSION:
        return Verdict(
            Result.WARN, f"{detail}: midge is tested with CRTP {PROTOCOL_VERSION}", _STM32_ONLY
        )
    return Verdict(Result.OK, detail)


def check_stm32_app(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the STM32 has the app that this midge would build."""
    if not observations.has_app:
        return Verdict(
            Result.WARN,
            "stock firmware: it flies only by --stream, and a lost radio stops the motors",
            f"to fly on board, run {BUILD_STM32}",
        )
    behaviour, actual_id = expectations.behaviour, observations.behaviour_id
    name = "the shipped behaviours" if behaviour.is_builtin else behaviour.name
    if isinstance(behaviour.controller, str) and actual_id == compute_behaviour_id(behaviour):
        return Verdict(Result.OK, f"this midge's, for {name} (id {actual_id:#010x})")
    return Verdict(
        Result.FAIL,
        f"it is not this midge's app for {name}",
        f"run {BUILD_STM32}; or, if it has another behaviour, name that with --behaviour",
    )


def check_decks(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the firmware has detected both decks."""
    if not observations.missing_decks:
        return Verdict(Result.OK, "the Flow deck and the AI-deck")
    return Verdict(
        Result.FAIL,
        f"the drone does not find {' or '.join(observations.missing_decks)}",
        "switch it off, and remount the decks on clean pins with their arrows forward",
    )


def check_esp32(observations: Observations, expectations: Expectations) -> Verdict:
    """Check which firmware the AI-deck's ESP32 has. Only the original starts a GAP8 app."""
    console, is_working = observations.console, observations.frame is not None
    is_working |= get_deck_stage(observations.health) is not None or bool(observations.deck_state)
    if console.has_original_esp32:
        return Verdict(Result.OK, "Bitcraze's original firmware")
    if is_working:
        suffix = ", presumably NanoCockpit's" if console.has_incompatible_esp32 else ""
        return Verdict(Result.OK, f"not identified{suffix}; the GAP8's app has started")
    if console.has_incompatible_esp32:
        return Verdict(
            Result.WARN if observations.deck_state is None else Result.FAIL,
            "it printed nothing at power-on, so it is presumably NanoCockpit's, which neither "
            "starts nor flashes a GAP8 app",
            f"unless you use NanoCockpit's stream, {ESP32_FIRMWARE_REMEDY}",
        )
    return Verdict(
        Result.SKIP,
        "only the first client after power-on gets the console text that identifies it",
        "restart the drone, and run midge doctor before any other client",
    )


def check_state(observations: Observations, expectations: Expectations) -> Verdict:
    """Check the supervisor, the estimate and the battery, as before a take-off."""
    if not observations.window:
        return Verdict(Result.SKIP, "no telemetry")
    supervisor = Supervisor(int(observations.health["supervisor.info"]))
    battery = f"{observations.health['pm.vbat']:.2f} V"
    if supervisor & STOPPED:
        return Verdict(Result.FAIL, f"{battery}: the drone is locked or crashed", "restart it")
    if Supervisor.TUMBLED in supervisor:
        return Verdict(Result.FAIL, f"{battery}: the drone is not upright", "stand it level")
    if failure := _PILOT_FAILURES.get(observations.pilot_failure):
        return Verdict(Result.FAIL, f"{battery}: {failure[0]}", failure[1])
    return Verdict(Result.OK, f"{battery}, upright, and the estimate is at rest")


def check_radio(observations: Observations, expectations: Expectations) -> Verdict:
    """Check the loss and the longest gap of the telemetry that a flight needs."""
    if observations.link_error:
        return Verdict(Result.FAIL, observations.link_error, _RADIO_REMEDY)
    if not (window := observations.window):
        return Verdict(Result.SKIP, "no telemetry")
    fraction = min(window.estimate_count * STEP_MS / window.duration_ms, 1)
    detail = f"{fraction:.0%} of the estimates arrived, with gaps of up to {window.max_gap_ms} ms"
    if fraction < _MIN_DELIVERED_FRACTION or window.max_gap_ms > 1000 * TELEMETRY_TIMEOUT_S:
        return Verdict(Result.FAIL, detail, _RADIO_REMEDY)
    return Verdict(Result.OK, detail)


def check_step_time(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the STM32 app's steps end within their period."""
    if not (window := observations.window) or "lateSteps" not in window.counts:
        return Verdict(Result.SKIP, "it needs this midge's STM32 app")
    late_count, step_count = window.counts["lateSteps"], window.duration_ms // STEP_MS
    detail = (
        f"{late_count} of {step_count} steps took {STEP_MS} ms or more; the longest since "
        f"power-on took {observations.health['midge.stepMs']:.0f} ms"
    )
    if late_count > _MAX_LATE_STEP_FRACTION * step_count:
        return Verdict(
            Result.FAIL,
            detail,
            "remove other decks and apps, and shorten your controller's calls; if it is a shipped "
            f"one, {REPORT_BUG}",
        )
    return Verdict(Result.OK, detail)
