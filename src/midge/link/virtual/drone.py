"""The STM32's side of CRTP: packets and variables in, packets and setpoints out."""

import errno
import struct
import time
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from midge.link import crtp
from midge.link.crtp import Port
from midge.link.virtual.commander import Commander, Priority
from midge.link.virtual.memories import Memories
from midge.link.virtual.parameters import Parameters
from midge.link.virtual.setpoints import AttitudeDecoder, Setpoint, decode_generic_setpoint
from midge.link.virtual.stock_tables import DUPLICATED_VARIABLES, PARAMETERS, VARIABLES
from midge.link.virtual.supervisor import State, Supervisor
from midge.link.virtual.table import Entry
from midge.link.virtual.trajectories import create_kinematic_state
from midge.link.virtual.variables import Variables

_APP_CHANNEL, _APP_QUEUE_PACKETS = 2, 10
_ARM, _RECOVER, _STOP, _KEEP_ALIVE = range(1, 5)
_ALL_FLAGS, _RESPONSE_BIT = 12, 0x80
_STATE_MESSAGES = {
    State.LOCKED: "locked until restarted",
    State.CRASHED: "crashed; request recovery",
}


class VirtualCrazyflie:
    """A Crazyflie 2.x with the Flow deck and the AI-deck. A restart needs a new instance.

    The caller writes `variables`, calls `step` at 100 Hz or more, and applies the setpoint that it
    returns. An on-board app uses `parameters`, `commander`, `supervisor`, `app_receive_queue` and
    `send_app`.
    """

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        variables: Mapping[str, Entry] | None = None,
        parameters: Mapping[str, Entry] | None = None,
        auto_arms: bool = True,
    ) -> None:
        """Add `variables` and `parameters` to the stock tables. `clock` returns seconds.

        `auto_arms` models a brushed Crazyflie; the others need an arming request.
        """
        started_s = clock()
        self.uptime_s = lambda: clock() - started_s
        self.transmit_queue: deque[bytes] = deque(maxlen=200)
        """Unsolicited packets for the client."""
        self.app_receive_queue: deque[bytes] = deque()
        self.variables = Variables({**VARIABLES, **(variables or {})})
        self.parameters = Parameters(
            {**PARAMETERS, **(parameters or {})}, self.transmit_queue.append
        )
        self._memories, self.supervisor = Memories(), Supervisor(auto_arms)
        self.commander = Commander(self.uptime_s, self._memories.trajectory)
        self._attitude_decoder = AttitudeDecoder()

    def step(self) -> Setpoint | None:
        """Update the firmware's state. Return the controller's setpoint, or None for motors off."""
        now_s, commander, supervisor = self.uptime_s(), self.commander, self.supervisor
        if supervisor.can_fly:
            commander.set_setpoint(commander.planner.compute_setpoint(now_s), Priority.HIGH_LEVEL)
        else:
            commander.planner.stop()
        supervisor.stop_requested |= bool(self.parameters["stabilizer.stop"])
        previous_state = supervisor.state
        acceleration_g = [self.variables[f"acc.{axis}"] for axis in "xyz"]
        setpoint = supervisor.filter_setpoint(
            commander.setpoint, now_s - commander.updated_s, acceleration_g, now_s
        )
        if supervisor.state is not previous_state and supervisor.state in _STATE_MESSAGES:
            self.print_console(_STATE_MESSAGES[supervisor.state])
        self._update_variables(setpoint)
        self.transmit_queue.extend(self.variables.iter_due_packets(now_s))
        return setpoint if setpoint.motors_on else None

    def receive_packet(self, datagram: bytes) -> bytes | None:
        """Handle the packet in `datagram`, and return its response, if any."""
        if not 0 < len(datagram) <= 1 + crtp.MAX_DATA_BYTES:
            return None
        port, channel, data = crtp.decode_packet(datagram)
        try:
            response = self._dispatch_request(port, channel, data)
        except (struct.error, IndexError, ValueError):
            # The firmware would fail an assertion, or read past the packet's end.
            self.print_console(f"ignored a malformed packet on port {port}, channel {channel}")
            return None
        return None if response is None else crtp.encode_packet(port, channel, response)

    def send_app(self, data: bytes) -> None:
        """Queue `data` for the client on the app channel."""
        self.transmit_queue.append(crtp.encode_packet(Port.PLATFORM, _APP_CHANNEL, data))

    def print_console(self, line: str) -> None:
        """Print `line` on the client's console."""
        text, size = f"{line}\n".encode("ascii", "replace"), crtp.MAX_DATA_BYTES
        for offset in range(0, len(text), size):
            self.transmit_queue.append(
                crtp.encode_packet(Port.CONSOLE, 0, text[offset : offset + size])
            )

    def _dispatch_request(self, port: int, channel: int, data: bytes) -> bytes | None:
        match port, channel:
            case Port.LINK, 0 | 3:  # An echo, and the empty packet with which cflib scans.
                return data
            case Port.LINK, 1:
                return b"Bitcraze Crazyflie".ljust(crtp.MAX_DATA_BYTES, b"\0")
            case Port.PLATFORM, _:
                return self._handle_platform_request(channel, data)
            case Port.MEMORY, _:
                return self._memories.handle_request(channel, data)
            case Port.LOG, _:
                return self.variables.handle_request(channel, data, self.uptime_s())
            case Port.PARAMETERS, _:
                return self.parameters.handle_request(channel, data)
            case Port.ATTITUDE, 0:
                self.commander.set_setpoint(
                    self._attitude_decoder.decode_setpoint(data), Priority.CRTP
                )
            case Port.SETPOINT, 0:
                self.commander.set_setpoint(decode_generic_setpoint(data), Priority.CRTP)
            case Port.SETPOINT, 1 if data[0] == 0:
                self.commander.relax_priority()
            case Port.HIGH_LEVEL, _:
                return data.ljust(3, b"\0")[:3] + bytes([self._handle_high_level_request(data)])
            case Port.SUPERVISOR, 0 if 0 < data[0] <= _ALL_FLAGS:
                if data[0] == _ALL_FLAGS:
                    return struct.pack("<BH", _RESPONSE_BIT | data[0], self._get_status_bits())
                flag = self._get_status_bits() >> (data[0] - 1) & 1
                return bytes([_RESPONSE_BIT | data[0], flag])
            case Port.SUPERVISOR, 1:
                result = self._handle_supervisor_request(data)
                return result and bytes([_RESPONSE_BIT | data[0]]) + result
            case Port.LOCALISATION, 1 if data[0] in (_STOP, _KEEP_ALIVE):
                self._handle_supervisor_request(data)
        return None

    def _handle_platform_request(self, channel: int, data: bytes) -> bytes | None:
        if channel == 0:
            if data[0] not in (_ARM, _RECOVER):
                return data
            return data[:1] + (self._handle_supervisor_request(data) or b"")
        if channel == 1:
            version_fields = [
                struct.pack("<i", crtp.PROTOCOL_VERSION),
                b"midge",
                b"Virtual Crazyflie",
            ]
            return data[:1] + version_fields[data[0]]
        if channel == _APP_CHANNEL and len(self.app_receive_queue) < _APP_QUEUE_PACKETS:
            self.app_receive_queue.append(data)
        return None

    def _handle_supervisor_request(self, data: bytes) -> bytes | None:
        supervisor = self.supervisor
        if data[0] == _ARM:
            return bytes([supervisor.request_arming(bool(data[1])), supervisor.is_armed])
        if data[0] == _RECOVER:
            return bytes([supervisor.request_recovery(), not supervisor.is_crashed])
        if data[0] == _STOP:
            supervisor.stop_requested = True
        if data[0] == _KEEP_ALIVE:
            supervisor.last_keep_alive_s = self.uptime_s()
        return None

    def _handle_high_level_request(self, request: bytes) -> int:
        x, y, z, vx, vy, vz, yaw_deg = (
            self.variables[f"stateEstimate.{name}"]
            for name in ("x", "y", "z", "vx", "vy", "vz", "yaw")
        )
        estimate = create_kinematic_state(
            np.array([x, y, z, np.radians(yaw_deg)]), np.array([vx, vy, vz, 0])
        )
        planner, can_fly = self.commander.planner, self.supervisor.can_fly
        status = planner.execute_command(request, estimate, self.uptime_s(), can_fly)
        if status == errno.ENOEXEC:
            self.print_console(f"high-level command {request[0]} is not supported")
        return status

    def _get_status_bits(self) -> int:
        planner = self.commander.planner
        flags = [*self.supervisor.flags, planner.is_active, planner.is_finished(self.uptime_s())]
        return sum(flag << bit for bit, flag in enumerate(flags))

    def _update_variables(self, setpoint: Setpoint) -> None:
        variables, supervisor = self.variables, self.supervisor
        variables["supervisor.info"] = self._get_status_bits()
        variables["sys.canfly"] = supervisor.can_fly
        variables["sys.isFlying"] = supervisor.is_flying
        variables["sys.isTumbled"] = supervisor.is_tumbled
        for name, source in DUPLICATED_VARIABLES.items():
            variables[name] = variables[source]
        x_m, y_m = setpoint.xy if setpoint.xy_mode == "position_m" else (0.0, 0.0)
        z_m = setpoint.z if setpoint.z_mode == "position_m" else 0.0
        variables.update({"ctrltarget.x": x_m, "ctrltarget.y": y_m, "ctrltarget.z": z_m})
