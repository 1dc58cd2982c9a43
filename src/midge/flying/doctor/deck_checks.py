"""The checks of the AI-deck: its app, UART, camera, network and lens."""

from dataclasses import replace

import numpy as np

from midge.camera.lens import HIMAX
from midge.core.errors import MidgeError
from midge.firmware.apps import get_optics, move_to_middle_window
from midge.firmware.messages import DeckStatus, SelfTest
from midge.flying.deck_failures import FLASH_GAP8, REPORT_BUG, explain_deck_failure
from midge.flying.doctor.observations import Observations
from midge.flying.doctor.verdict import Expectations, Result, Verdict
from midge.gap8.chip import CLUSTER_HZ
from midge.pilot.config import create_config
from midge.pilot.loader import list_builtin_names, load_behaviour

_CAMERA_STATES = {
    DeckStatus.NO_SENSOR,
    DeckStatus.NO_FRAMES,
    DeckStatus.WRONG_FRAME_PERIOD,
    DeckStatus.SETTINGS_REJECTED,
}
_NETWORK_STATES = {DeckStatus.NETWORK_FAILED, DeckStatus.SELF_TEST_FAILED}
_MAX_LOST_FRACTION = 0.05
_MIN_RATE_FRACTION = 0.7
_MAX_CYCLE_ERROR = 0.2
_MIN_MEAN_LEVEL, _MAX_MEAN_LEVEL, _MIN_CONTRAST = 25, 220, 4
"""Gray levels. The sensor's automatic exposure aims at a mean of 100."""
_MAX_FOCAL_ERROR, _MAX_CENTRE_ERROR_PX = 0.25, 25
_CALIBRATE = "midge record on a checkerboard, then midge calibrate"
_NOT_EXAMINED = Verdict(Result.SKIP, "it needs both of midge's apps, and no --stream")
_NOT_RUNNING = Verdict(Result.SKIP, "the GAP8's app is not running")


def check_gap8_app(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the GAP8's app has started, and matches the STM32's."""
    if (state := observations.deck_state) is None:
        return _NOT_EXAMINED
    if state not in _CAMERA_STATES | _NETWORK_STATES and (failure := _get_failure(observations)):
        return failure
    if not (status := observations.deck_status):
        return Verdict(Result.FAIL, "its status does not reach this midge", f"run {FLASH_GAP8}")
    expected = expectations.behaviour
    candidates = map(load_behaviour, list_builtin_names()) if expected.is_builtin else [expected]
    names = (entry.name for entry in candidates if entry.perception.kind == status.percept_kind)
    name = next(names, "another behaviour")
    if not expectations.is_any_builtin and name != expected.name:
        return Verdict(Result.FAIL, f"it has {name}, not {expected.name}", f"run {FLASH_GAP8}")
    return Verdict(Result.OK, f"{name}, protocol {status.protocol_version}")


def check_uart(observations: Observations, expectations: Expectations) -> Verdict:
    """Check the rate, the loss and the delay of the percepts that reach the STM32."""
    window, status = observations.window, observations.deck_status
    if observations.deck_state is None:
        return _NOT_EXAMINED
    if observations.deck_state is not DeckStatus.RUNNING or not (window and status):
        return _NOT_RUNNING
    count, lost_count = window.counts["percepts"], window.counts["missed"]
    rate_hz = 1000 * count / max(window.counted_ms, 1)
    detail = (
        f"{rate_hz:.0f} percepts a second, {observations.health['midge.delayMs']:.0f} ms old; "
        f"{lost_count} lost, {window.counts['damaged']} corrupted"
    )
    if not count or lost_count > _MAX_LOST_FRACTION * (count + lost_count):
        return Verdict(Result.FAIL, detail, "reseat the AI-deck, and remove any deck on UART1")
    period_us = max(status.expected_frame_period_us, 1e6 * status.emulated_cycles / CLUSTER_HZ)
    if rate_hz * period_us < _MIN_RATE_FRACTION * 1e6:
        return Verdict(
            Result.WARN, f"{detail}; expected {1e6 / period_us:.0f} a second", REPORT_BUG
        )
    return Verdict(Result.OK, detail)


def check_camera(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that frames come, and that one of them shows something."""
    status, state = observations.deck_status, observations.deck_state
    if state in _CAMERA_STATES and (failure := _get_failure(observations)):
        if status and state is DeckStatus.WRONG_FRAME_PERIOD:
            periods = f"{status.frame_period_us} us, not {status.expected_frame_period_us} us"
            return replace(failure, detail=f"{failure.detail}: {periods}")
        return failure
    if observations.frame_error:
        source = "--stream and the deck's WiFi" if observations.is_streamed else "the radio"
        return Verdict(Result.FAIL, observations.frame_error, f"check {source}, and try again")
    if not (frame := observations.frame):
        if state is None:
            return Verdict(Result.SKIP, "it needs both of midge's apps, or --stream HOST:PORT")
        return _NOT_RUNNING
    (height, width), mean_level = frame.gray.shape, frame.gray.mean()
    if status and not observations.is_streamed:
        timing = (
            f"a frame every {status.frame_period_us / 1000:.1f} ms "
            f"(set to {status.expected_frame_period_us / 1000:.1f}), "
            f"exposed for {status.exposure_us / 1000:.1f} ms"
        )
    else:
        timing = f"{observations.stream_rate_hz or 0:.0f} frames a second by the stream"
    detail = f"{width}x{height}, {timing}, mean level {mean_level:.0f}"
    if mean_level < _MIN_MEAN_LEVEL:
        return Verdict(Result.WARN, f"{detail}: too dark", "uncover the lens, and add light")
    if mean_level > _MAX_MEAN_LEVEL:
        return Verdict(Result.WARN, f"{detail}: overexposed", "turn it away from lamps and windows")
    if frame.gray.std() < _MIN_CONTRAST:
        return Verdict(Result.WARN, f"{detail}: blank", "uncover the lens, and face it to the room")
    if status and (restart_count := status.camera_restart_count):
        return Verdict(
            Result.WARN,
            f"{detail}; restarts after a failure: {restart_count}",
            "reseat the camera's ribbon cable, and use a full battery",
        )
    return Verdict(Result.OK, detail)


def check_self_test(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the network gave the reference output for a known input."""
    if observations.deck_state is None:
        return _NOT_EXAMINED
    if observations.deck_state in _NETWORK_STATES and (failure := _get_failure(observations)):
        return failure
    if not (status := observations.deck_status) or status.self_test != SelfTest.PASSED:
        return _NOT_RUNNING
    return Verdict(Result.OK, "the network's output equals the reference, bit for bit")


def check_cycles(observations: Observations, expectations: Expectations) -> Verdict:
    """Compare the cycles of one inference on the drone with the emulator's."""
    if observations.deck_state is None:
        return _NOT_EXAMINED
    if not (status := observations.deck_status) or not status.measured_cycles:
        return _NOT_RUNNING
    error = status.measured_cycles / max(status.emulated_cycles, 1) - 1
    detail = (
        f"{status.measured_cycles:,} measured, {status.emulated_cycles:,} emulated ({error:+.1%})"
    )
    if abs(error) > _MAX_CYCLE_ERROR:
        return Verdict(Result.WARN, detail, f"the simulated delays are wrong; {REPORT_BUG}")
    return Verdict(Result.OK, detail)


def check_lens(observations: Observations, expectations: Expectations) -> Verdict:
    """Check that the lens is calibrated, plausible, and the one that the user names."""
    if observations.is_streamed:
        return _check_stream_lens(observations, expectations)
    if observations.deck_state is None or not observations.deck_status:
        return _NOT_EXAMINED if observations.deck_state is None else _NOT_RUNNING
    optics, flash = observations.deck_status.optics, f"{FLASH_GAP8} --lens FILE"
    centre_px = optics.centre_x_px, optics.centre_y_px
    detail = f"focal length {optics.focal_px:.1f} px, centre {centre_px[0]:.1f}, {centre_px[1]:.1f}"
    lens = move_to_middle_window(expectations.lens or HIMAX)
    expected = get_optics(create_config(expectations.behaviour, lens=lens))
    is_same = np.allclose(optics, expected._replace(threshold=optics.threshold), atol=1e-3)
    if expectations.lens and not is_same:
        return Verdict(Result.FAIL, f"{detail}: not the one in --lens", f"run {flash}")
    if not expectations.lens and is_same:
        return Verdict(
            Result.WARN,
            f"{detail}: nominal, and a real centre can be 15 px away",
            f"before you fly avoid, run {_CALIBRATE}, then {flash}",
        )
    centre_error_px = np.linalg.norm(np.subtract(centre_px, HIMAX.centre_px))
    focal_error = abs(optics.focal_px / HIMAX.focal_px[0] - 1)
    if focal_error > _MAX_FOCAL_ERROR or centre_error_px > _MAX_CENTRE_ERROR_PX:
        return Verdict(
            Result.WARN, f"{detail}: far from the AI-deck's", f"run {_CALIBRATE}, then {flash}"
        )
    return Verdict(Result.OK, f"{detail}: calibrated")


def _check_stream_lens(observations: Observations, expectations: Expectations) -> Verdict:
    remedy = f"run {_CALIBRATE}, and give --lens to midge fly"
    if not expectations.lens:
        return Verdict(
            Result.WARN, "no --lens, and a real centre can be 15 px from nominal", remedy
        )
    if not observations.frame:
        return Verdict(Result.SKIP, "it needs a frame")
    height, width = observations.frame.gray.shape
    try:
        expectations.lens.resized(width, height)
    except MidgeError as error:
        return Verdict(Result.FAIL, str(error), remedy)
    return Verdict(Result.OK, "--lens fits the stream's frames")


def _get_failure(observations: Observations) -> Verdict | None:
    failure = explain_deck_failure(observations.health, observations.console)
    return Verdict(Result.FAIL, *failure) if failure else None
