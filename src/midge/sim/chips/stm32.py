"""The STM32 app's own C, on a virtual Crazyflie."""

import itertools
from collections.abc import Callable

import numpy as np

from midge.core.arrays import Array
from midge.link.virtual.drone import VirtualCrazyflie
from midge.link.virtual.setpoints import Setpoint
from midge.link.virtual.table import Entry, ValueType
from midge.pilot.native import CData
from midge.pilot.sources import Files
from midge.sim.chips.host_app import HostApp

_VALUE_TYPES: dict[str, ValueType] = {
    "PARAM_UINT8": "uint8",
    "PARAM_UINT16": "uint16",
    "PARAM_UINT32": "uint32",
    "PARAM_INT32": "int32",
    "PARAM_FLOAT": "float32",
}
_TX_QUEUE_PACKETS = 200


class VirtualStm32:
    """The STM32 app of the sources `files`, where `get_time_s` is the firmware's clock.

    `drone` has the app's parameters and log variables. Call `step` at 100 Hz.
    """

    def __init__(self, files: Files, get_time_s: Callable[[], float]) -> None:
        self.is_connected: Callable[[], bool] = lambda: True
        self.send_to_deck: Callable[[bytes], None] = lambda data: None
        """Called with the bytes that the app sends on the UART."""
        self.leds: dict[int, bool] = {}
        self.baud = self.task_priority = 0
        self._app = HostApp("stm32", files)
        library = self._app.library
        variables, self._variable_views = self._read_table("variables", "midge")
        parameters, self._parameter_views = self._read_table(
            "parameters", "midge", "midgeDeck", "midgePc"
        )
        self.drone = VirtualCrazyflie(get_time_s, variables, parameters)
        self._app_setpoint, self._app_setpoint_bytes = Setpoint(), b""
        self._flight_modes = [library.modeVelocity] * 3 + [library.modeAbs]
        self._on_byte: CData
        self._register_stubs()
        self._app.call_function("midge_start")

    def receive_byte(self, byte: int) -> None:
        """Run the UART's interrupt handler for `byte`."""
        self._on_byte(byte, self._app.ffi.NULL)

    def step(self) -> None:
        """Run one step of the app with the drone's parameters, and publish its log variables."""
        parameters, variables = self.drone.parameters, self.drone.variables
        for name, view in self._parameter_views.items():
            view[0] = parameters[name]
        self._app.call_function("midge_step")
        parameters.update({name: view.item() for name, view in self._parameter_views.items()})
        variables.update({name: view.item() for name, view in self._variable_views.items()})

    def _read_table(self, table: str, *groups: str) -> tuple[dict[str, Entry], dict[str, Array]]:
        """Return the entries of `groups`, and a view of each one's memory in the app."""
        ffi, library = self._app.ffi, self._app.library
        value_types = {getattr(library, name): value for name, value in _VALUE_TYPES.items()}
        entries, views = {}, {}
        for group in groups:
            rows = map(getattr(library, f"{table}_{group}").__getitem__, itertools.count())
            for row in itertools.takewhile(lambda row: row.name, rows):
                name = f"{group}.{ffi.string(row.name).decode()}"
                value_type = value_types[row.type & ~library.PARAM_RONLY]
                memory = ffi.buffer(row.address, np.dtype(value_type).itemsize)
                views[name] = np.frombuffer(memory, value_type)
                is_read_only = bool(row.type & library.PARAM_RONLY)
                entries[name] = Entry(value_type, views[name].item(), is_read_only)
        return entries, views

    def _register_stubs(self) -> None:
        drone, supervisor, variables = self.drone, self.drone.supervisor, self.drone.variables
        self._app.register_callbacks(
            {
                "xTaskGetTickCount": lambda: round(1000 * drone.uptime_s()) % 2**32,
                "vTaskPrioritySet": lambda _, priority: setattr(self, "task_priority", priority),
                "commanderSetSetpoint": self._set_setpoint,
                "commanderGetSetpoint": self._get_setpoint,
                "commanderRelaxPriority": drone.commander.relax_priority,
                "supervisorCanFly": lambda: bool(supervisor.can_fly),
                "supervisorCanArm": lambda: bool(supervisor.flags[0]),
                "supervisorRequestArming": lambda value: bool(supervisor.request_arming(value)),
                "crtpIsConnected": lambda: bool(self.is_connected()),
                "crtpGetFreeTxQueuePackets": lambda: _TX_QUEUE_PACKETS - len(drone.transmit_queue),
                "appchannelReceiveDataPacket": self._receive_packet,
                "appchannelSendDataPacket": self._send_packet,
                "uart1Init": lambda baud: setattr(self, "baud", baud),
                "uart1SendData": self._send_uart,
                "uart1SetRxCallback": lambda handler: setattr(self, "_on_byte", handler),
                "ledSet": self.leds.__setitem__,
                "logGetVarId": self._get_variable_id,
                "logGetFloat": lambda index: variables[variables.names[index]],
            }
        )

    def _get_variable_id(self, group: CData, name: CData) -> int:
        full_name = b".".join(map(self._app.ffi.string, (group, name))).decode()
        return self.drone.variables.names.index(full_name)

    def _set_setpoint(self, struct: CData, priority: int) -> None:
        mode, velocity, setpoint = struct.mode, struct.velocity, Setpoint()
        if (modes := [mode.x, mode.y, mode.z, mode.yaw]) == self._flight_modes:
            xy_mps = velocity.x, velocity.y
            yaw_deg = struct.attitude.yaw
            setpoint = Setpoint(
                "velocity_mps", xy_mps, "velocity_mps", velocity.z, "angle_deg", yaw_deg
            )
        elif any(modes):
            raise NotImplementedError(f"the setpoint modes {modes} are not simulated")
        self._app_setpoint, self._app_setpoint_bytes = setpoint, self._app.ffi.buffer(struct)[:]
        self.drone.commander.set_setpoint(setpoint, priority)

    def _get_setpoint(self, struct: CData, state: CData) -> None:
        """Write the app's setpoint, or zeros for any other: the app only tests for equality."""
        memory = self._app.ffi.buffer(struct)
        is_from_app = self.drone.commander.setpoint is self._app_setpoint
        memory[:] = self._app_setpoint_bytes if is_from_app else bytes(len(memory))

    def _receive_packet(self, buffer: CData, max_bytes: int, timeout_ms: int) -> int:
        packet = (
            self.drone.app_receive_queue.popleft()[:max_bytes]
            if self.drone.app_receive_queue
            else b""
        )
        self._app.ffi.memmove(buffer, packet, len(packet))
        return len(packet)

    def _send_uart(self, byte_count: int, data: CData) -> None:
        self.send_to_deck(self._app.ffi.buffer(data, byte_count)[:])

    def _send_packet(self, data: CData, byte_count: int) -> int:
        self.drone.send_app(self._app.ffi.buffer(data, byte_count)[:])
        return 1
