"""Run a user's controller so that its failure lands the drone, and does not end this process."""

import signal
import subprocess
import sys
import weakref
from abc import ABC, abstractmethod
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from midge.core.errors import MidgeError
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Phase
from midge.pilot.loader import describe_user_error
from midge.pilot.native import CData, constants, ffi
from midge.pilot.python_controller import Controller
from midge.pilot.worker import MAX_CALL_CPU_S, SHARED_BYTES

_START_TIMEOUT_S, _CALL_TIMEOUT_S = 60.0, 5.0


class HostedController(ABC):
    """A `pilot_controller` whose functions are callbacks into Python."""

    def __init__(self, pilot: CData, config: PilotConfig) -> None:
        self._pilot, self._config = pilot, config
        self.error: BaseException | None = None
        """The first exception of a call."""
        self.struct = ffi.new("pilot_controller *")
        self._callbacks: list[CData] = []
        for name, field in ffi.typeof("pilot_controller").fields:
            if field.type.kind == "function" and self._is_implemented(name):
                self._callbacks.append(self._create_callback(name, field.type))
                setattr(self.struct, name, self._callbacks[-1])

    def describe_error(self) -> str | None:
        """Return the cause and the location of `error`, if there is one."""
        return (
            describe_user_error(self.error, self._config.behaviour.directory)
            if self.error
            else None
        )

    def _create_callback(self, name: str, function_type: CData) -> CData:
        reference, has_result = weakref.ref(self), function_type.result.kind != "void"

        def forward_call(*arguments: CData) -> int | None:
            host, result = reference(), 0
            assert host
            try:
                result = host._call_function(name, *arguments[1:])
            except BaseException as error:  # cffi would print it and go on.
                host.error, host._pilot.controller_failed = host.error or error, True
            return result if has_result else None

        return ffi.callback(function_type, forward_call)

    def _is_implemented(self, name: str) -> bool:
        return True

    @abstractmethod
    def _call_function(self, name: str, *arguments: CData) -> int:
        """Call the controller's function `name`, with the C `arguments` after the first."""


class WorkerController(HostedController):
    """A C controller in a process of its own, where a crash or an endless loop is contained."""

    def __init__(self, pilot: CData, config: PilotConfig, library_path: Path, index: int) -> None:
        super().__init__(pilot, config)
        self._connection, worker_end = Pipe()
        descriptor = worker_end.fileno()
        command = [sys.executable, "-P", "-m", "midge.pilot.worker", str(library_path), str(index)]
        with worker_end:
            # Its own session keeps Ctrl-C from it, and its output must not mix with --json's.
            self._process = subprocess.Popen(
                [*command, str(descriptor)], stdout=2, pass_fds=[descriptor], start_new_session=True
            )
        weakref.finalize(self, _stop_worker, self._process, self._connection)
        state_bytes, _ = self._receive_reply("start-up", _START_TIMEOUT_S)
        if not 0 <= state_bytes <= constants.PILOT_MAX_CONTROLLER_BYTES:
            cause = (
                "has no update function"
                if state_bytes < 0
                else (
                    f"has {state_bytes:,} bytes of state, but the STM32 has room for "
                    f"{constants.PILOT_MAX_CONTROLLER_BYTES:,}"
                )
            )
            raise MidgeError(f"the controller in {config.behaviour.directory} {cause}")

    def _call_function(self, name: str, *arguments: CData) -> int:
        argument = ffi.buffer(arguments[-1]) if name != "reset" else bytearray()
        self._connection.send((name, ffi.buffer(self._pilot, SHARED_BYTES)[:], bytes(argument)))
        result, data = self._receive_reply(name, _CALL_TIMEOUT_S)
        if name not in ("is_usable", "observe"):  # Their percept is read-only.
            argument[:] = data
        return result

    def _receive_reply(self, name: str, timeout_s: float) -> tuple[int, bytes]:
        try:
            if self._connection.poll(timeout_s):
                return self._connection.recv()
            cause = f"did not return in {timeout_s:g} s"
        except (EOFError, ConnectionError):
            status = self._process.wait()
            if status == -signal.SIGVTALRM:
                cause = f"computed for over {MAX_CALL_CPU_S:g} s"
            else:
                cause = f"crashed: {signal.strsignal(-status)}" if status < 0 else "called exit"
        raise MidgeError(f"the controller's {name} {cause}")


def _stop_worker(process: "subprocess.Popen[bytes]", connection: "Connection[Any, Any]") -> None:
    connection.close()
    process.kill()
    process.wait()


class PythonController(HostedController):
    """A subclass of `Controller`, in this process, so that a debugger works."""

    def __init__(
        self, pilot: CData, config: PilotConfig, library: CData, controller_type: type[Controller]
    ) -> None:
        super().__init__(pilot, config)
        self._library, self._controller_type = library, controller_type
        self._parameters = config.behaviour.parameters(**config.parameters)
        self._controller: Controller | None = None

    def _is_implemented(self, name: str) -> bool:
        return name != "is_usable"

    def _call_function(self, name: str, *arguments: CData) -> int:
        controller = self._controller = self._controller or self._controller_type()
        context, argument = self._convert_context(arguments[0]), arguments[-1]
        if name == "reset":
            controller.reset(context)
        elif name == "observe":
            payload = self._config.behaviour.perception.decode_payload(
                ffi.buffer(argument.payload.bytes)[:]
            )
            percept = SimpleNamespace(
                sequence=argument.sequence, exposure_ms=argument.exposure_ms, payload=payload
            )
            result = controller.observe(context, percept)
            return result is None or bool(result)
        elif name == "get_status":
            self._write_status(dict(controller.get_status(context)), argument)
        else:
            desired = _to_namespace(argument[0])
            phase = getattr(controller, name)(context, desired)
            _write_setpoint(desired, argument)
            if name == "update" and not isinstance(phase, Phase):
                raise MidgeError(f"update must return a midge.Phase, not {phase!r}")
            return int(phase or 0)
        return 0

    def _convert_context(self, context: CData) -> SimpleNamespace:
        def get_state_at(time_ms: int) -> Any:
            return _to_namespace(self._library.pilot_state_at(self._pilot, int(time_ms) % 2**32))

        converted = _to_namespace(context[0])
        converted.parameters, converted.config = self._parameters, _to_namespace(context.config[0])
        converted.get_state_at = get_state_at
        return converted

    def _write_status(self, values: dict[str, Any], status: CData) -> None:
        status.has_target = bool(values.get("has_target", False))
        status.confidence = float(values.get("confidence", 0))
        for name, indices in self._config.behaviour.log_slices.items():
            value = np.broadcast_to(values.pop(name, np.nan), indices.stop - indices.start)
            status.values[indices] = value.astype(float).tolist()
        if unknown := sorted(values.keys() - {"has_target", "confidence"}):
            raise MidgeError(f"get_status returned {unknown[0]!r}, which is not in log_columns")


def _to_namespace(struct: CData) -> Any:
    """Return a copy of `struct` without its pointers, with arrays as NumPy's."""
    values: dict[str, Any] = {}
    for name, field in ffi.typeof(struct).fields:
        value = getattr(struct, name)
        if field.type.kind == "struct":
            values[name] = _to_namespace(value)
        elif field.type.kind != "pointer":
            values[name] = np.array(list(value)) if field.type.kind == "array" else value
    return SimpleNamespace(**values)


def _write_setpoint(desired: SimpleNamespace, setpoint: CData) -> None:
    field_types = {name: field.type for name, field in ffi.typeof(setpoint[0]).fields}
    for name, value in vars(desired).items():
        if name not in field_types:
            raise MidgeError(f"a setpoint has no field {name}; it has {', '.join(field_types)}")
        shape = 3 if field_types[name].kind == "array" else ()
        setattr(setpoint, name, np.broadcast_to(value, shape).tolist())
