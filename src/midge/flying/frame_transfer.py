"""Fetch camera frames from the GAP8's app through the UART and the radio, on the ground."""

import itertools
import time
from collections.abc import Generator, Iterator

import numpy as np

from midge.camera.live import LiveFrame
from midge.core.errors import MidgeError
from midge.firmware.messages import FRAME_HOLD_MS, FRAME_SHAPE, FrameRequest, FrameRow
from midge.flying.bench import Bench, connect_to_bench
from midge.flying.deck_failures import BUILD_STM32, STATE_VARIABLE, explain_deck_failure
from midge.flying.telemetry import HEALTH_MS

DEFAULT_TIMEOUT_S = 10.0
_MAX_REQUEST_ROWS = 16
"""96 packets, which the STM32's queue holds however slow the radio is."""
_RETRY_DELAY_S = 0.4 * FRAME_HOLD_MS / 1000
"""Two retries reach the GAP8 before it releases the frame."""
_FIRST_ROW_DELAY_S = 0.035
"""From the exposure to the first row's arrival: the readout, the UART and the STM32's step."""


def fetch_frames(
    uri: str, timeout_s: float = DEFAULT_TIMEOUT_S
) -> Generator[LiveFrame, None, None]:
    """Yield 162x122 frames from the on-board app of the drone at `uri`, one in about 2 s.

    They are the network's input, with the camera settings that fly. Raises MidgeError if the drone
    is flying or lacks midge's apps, or after `timeout_s` without progress.
    """
    if not timeout_s > 0:
        raise MidgeError(f"the timeout must be above 0 s, got {timeout_s}")
    with connect_to_bench(uri) as crazyflie:
        bench = Bench(crazyflie, HEALTH_MS)
        bench.ensure_grounded()
        if STATE_VARIABLE not in bench.telemetry.health:
            raise MidgeError(
                f"{uri}: the drone lacks this midge's STM32 app: run {BUILD_STM32}; or record the "
                "WiFi stream with --stream"
            )
        bench.wait_for_deck()
        _raise_deck_failure(bench)
        for number in itertools.count():
            yield fetch_frame(bench, number, timeout_s)


def fetch_frame(bench: Bench, number: int, timeout_s: float = DEFAULT_TIMEOUT_S) -> LiveFrame:
    """Return a new frame from `bench`. `number` must differ from the previous call's.

    Lost rows are requested again. Raises MidgeError after `timeout_s` without progress.
    """
    rows: dict[int, bytes] = {}
    exposed_us, exposed_s, max_row_count, progress_s = None, 0.0, 0, time.monotonic()
    while missing := [index for index in range(FRAME_SHAPE[0]) if index not in rows]:
        if time.monotonic() - progress_s > timeout_s:
            _raise_deck_failure(bench)
            raise MidgeError(
                f"the frame transfer stalled for {timeout_s:g} s at {max_row_count} of "
                f"{FRAME_SHAPE[0]} rows: move the drone nearer to the Crazyradio, and use 2M"
            )
        run_length = sum(index == missing[0] + offset for offset, index in enumerate(missing))
        request = FrameRequest(number % 2**16, missing[0], min(run_length, _MAX_REQUEST_ROWS))
        for row in _request_rows(bench, request):
            if row.exposed_us != exposed_us:  # The GAP8 has captured another frame.
                rows, exposed_us = {}, row.exposed_us
                exposed_s = time.monotonic() - _FIRST_ROW_DELAY_S
            rows[row.row] = row.pixels
        if len(rows) > max_row_count:
            max_row_count, progress_s = len(rows), time.monotonic()
    image = np.array([np.frombuffer(rows[index], np.uint8) for index in range(FRAME_SHAPE[0])])
    return LiveFrame(image, number, time.monotonic(), exposed_s, is_onboard=True)


def _request_rows(bench: Bench, request: FrameRequest) -> Iterator[FrameRow]:
    """Send `request`, and yield rows of its frame until its last one or a pause."""
    bench.channel.send_message(request.to_message())
    received_s, is_complete = time.monotonic(), False
    while not is_complete and time.monotonic() - received_s < _RETRY_DELAY_S:
        for row in map(FrameRow.from_message, bench.poll_messages()):
            if row and row.frame_id == request.frame_id:
                received_s = time.monotonic()
                is_complete |= row.row == request.first_row + request.row_count - 1
                yield row


def _raise_deck_failure(bench: Bench) -> None:
    if failure := explain_deck_failure(bench.telemetry.health, bench.crazyflie.console_monitor):
        raise MidgeError("no frame: {}. Remedy: {}".format(*failure))
