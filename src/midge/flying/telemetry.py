"""The drone's estimate, health and clock, from its log blocks."""

import math
import queue
import time
from collections import deque
from collections.abc import Iterator, Sequence
from enum import IntFlag
from typing import Any

from midge.core.errors import MidgeError
from midge.link.uplink import has_backlog
from midge.pilot.binding import GRAVITY_MPS2, STEP_MS, State, create_state

HEALTH_MS = 100
TELEMETRY_TIMEOUT_S = 0.5
"""The timeout of the telemetry. The firmware has levelled out by then, so the flight ends."""
_RESUBSCRIBE_PERIOD_S = 0.25
# One packet holds 26 bytes, so values of small magnitude are sent in half precision.
_ESTIMATE = {
    **dict.fromkeys(("x", "y", "z"), "float"),
    **dict.fromkeys(("vx", "vy", "vz", "roll", "pitch"), "FP16"),
    "yaw": "float",
}
_ACCELEROMETER = dict.fromkeys(("acc.x", "acc.y", "acc.z"), "FP16")
"""In g, in the body's frame."""
_TIMESTAMP_RANGE_MS = 1 << 24


class Supervisor(IntFlag):
    """The bits of `supervisor.info`."""

    CAN_ARM = 1
    CAN_FLY = 8
    FLYING = 16
    TUMBLED = 32
    LOCKED = 64
    CRASHED = 128


STOPPED = Supervisor.LOCKED | Supervisor.CRASHED


class Telemetry:
    """The log blocks of `crazyflie`. cflib's thread queues packets for `read_estimates`."""

    def __init__(self, crazyflie: Any, variables: Sequence[str], period_ms: int = STEP_MS) -> None:
        """Subscribe to an estimate every `period_ms`.

        `health` holds the battery, the supervisor and the log `variables`.
        """
        self.health: dict[str, float] = {}
        self.now_ms = 0
        """On the drone's clock, at the newest estimate."""
        self.health_ms = 0
        """The value of `now_ms` when `health` was read."""
        self.has_restarted = False
        """Whether the drone's clock has gone backwards."""
        self._crazyflie = crazyflie
        self._estimate_received_s = self._health_received_s = self._subscribed_s = time.monotonic()
        self._accelerometer_received_s = self._estimate_received_s
        self._clock_offsets_ms: deque[float] = deque(maxlen=25)
        self._queue: queue.SimpleQueue[tuple[float, int, dict[str, float]]] = queue.SimpleQueue()
        health = dict.fromkeys(("pm.vbat", "supervisor.info", *variables))
        estimate = {f"stateEstimate.{name}": type_name for name, type_name in _ESTIMATE.items()}
        self._specific_force_mps2 = [0.0] * 3
        self._blocks = [
            self._create_log_block(HEALTH_MS, health),
            self._create_log_block(period_ms, _ACCELEROMETER),
            self._create_log_block(period_ms, estimate),
        ]

    @property
    def supervisor(self) -> Supervisor:
        return Supervisor(int(self.health["supervisor.info"]))

    @property
    def estimate_age_s(self) -> float:
        return time.monotonic() - self._estimate_received_s

    def to_drone_time_ms(self, time_s: float) -> int:
        """Return the past `time.monotonic` value `time_s` on the drone's clock.

        The offset is that of the least delayed recent packet.
        """
        return min(round(1000 * time_s + max(self._clock_offsets_ms)), self.now_ms)

    def read_estimates(self) -> Iterator[State]:
        """Yield the estimates that arrived since the last call. `now_ms` follows each one."""
        while not self._queue.empty():
            arrived_s, timestamp_ms, values = self._queue.get()
            if "pm.vbat" in values:
                self.health, self._health_received_s = values, arrived_s
                self.health_ms = self.now_ms
            elif "acc.x" in values:
                force_mps2 = (GRAVITY_MPS2 * values[name] for name in _ACCELEROMETER)
                self._specific_force_mps2 = list(force_mps2)
                self._accelerometer_received_s = arrived_s
            elif self.health:
                elapsed_ms = (timestamp_ms - self.now_ms) % _TIMESTAMP_RANGE_MS
                self.has_restarted |= self.now_ms > 0 and elapsed_ms > _TIMESTAMP_RANGE_MS // 2
                self.now_ms += elapsed_ms
                self._estimate_received_s = arrived_s
                self._clock_offsets_ms.append(self.now_ms - 1000 * arrived_s)
                yield self._create_state([values[f"stateEstimate.{name}"] for name in _ESTIMATE])

    def renew_subscriptions(self) -> None:
        """Create the log blocks again while one is silent. Call it after `read_estimates`.

        The firmware deletes all blocks after 1 s without a radio packet, and does not report it.
        """
        now_s = time.monotonic()
        received_s = min(
            self._estimate_received_s, self._health_received_s, self._accelerometer_received_s
        )
        is_silent = now_s - received_s > TELEMETRY_TIMEOUT_S
        is_due = now_s - self._subscribed_s > _RESUBSCRIBE_PERIOD_S
        if is_silent and is_due and not has_backlog(self._crazyflie):
            self._subscribed_s = now_s
            for block in self._blocks:
                # cflib starts a block when its creation is confirmed, unless it counts as added.
                block.delete()
                block.create()

    def _create_state(self, values: list[float]) -> State:
        roll, nose_up, yaw = map(math.radians, values[6:])
        return create_state(
            position_m=values[:3],
            velocity_mps=values[3:6],
            roll_rad=roll,
            pitch_rad=-nose_up,
            yaw_rad=yaw,
            battery_v=self.health["pm.vbat"],
            specific_force_mps2=self._specific_force_mps2,
        )

    def _create_log_block(self, period_ms: int, types: dict[str, Any]) -> Any:
        from cflib.crazyflie.log import LogConfig

        block = LogConfig(f"every {period_ms} ms", period_ms)
        for name, type_name in types.items():
            if not self._crazyflie.log.toc.get_element_by_complete_name(name):
                raise MidgeError(f"the drone's firmware does not log {name}: update it")
            block.add_variable(name, type_name)
        block.data_received_cb.add_callback(
            lambda timestamp_ms, values, _: self._queue.put(
                (time.monotonic(), timestamp_ms, values)
            )
        )
        self._crazyflie.log.add_config(block)
        block.start()
        return block
