"""The C pilot, compiled for this machine. Its structs are those of signals.h, through cffi."""

from collections.abc import Callable
from typing import TypeAlias

from midge.core.arrays import Array
from midge.core.errors import MidgeError, log_warning
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Failure, Phase
from midge.pilot.hosting import HostedController, PythonController, WorkerController
from midge.pilot.native import CData, constants, create_struct, ffi
from midge.pilot.parameters import pack_parameters
from midge.pilot.sources import build_library, list_c_controllers, load_pilot_library

STEP_MS: int = constants.PILOT_STEP_MS
GRAVITY_MPS2 = 9.81
State: TypeAlias = CData
Setpoint: TypeAlias = CData
Status: TypeAlias = CData
_CLOCK_PERIOD_MS = 2**32


def create_state(**fields: object) -> State:
    """Return a `pilot_state` with `fields`, where a vector is a list. The rest are zeros."""
    return create_struct("pilot_state", fields)


class Pilot:
    """The calls of pilot.h. A controller that fails is logged once, and the pilot then lands."""

    def __init__(self, config: PilotConfig) -> None:
        """Raises MidgeError if the behaviour's controller does not build, or fails as it starts."""
        behaviour = config.behaviour
        self.config, self._pilot = config, ffi.new("pilot *")
        self._library = load_pilot_library(behaviour)
        self._host: HostedController | None = None
        self.log_message: Callable[[str], None] = log_warning
        """Gets the cause when the controller fails. It is called within `step`."""
        self._is_failure_logged = False
        settings = create_struct("pilot_config", config.settings)
        settings.controller = self._load_controller()
        parameters = pack_parameters(behaviour.parameter_list, config.parameters)
        ffi.memmove(settings.parameters, parameters, len(parameters))
        self._library.pilot_init(self._pilot, ffi.addressof(settings))
        if self._host and (cause := self._host.describe_error()):
            raise MidgeError(cause)

    @property
    def status(self) -> Status:
        return self._library.pilot_report(self._pilot)

    @property
    def phase(self) -> Phase:
        return Phase(self._pilot.phase)

    def step(self, state: State, now_ms: int) -> Setpoint:
        """Return the setpoint for the estimate `state`. Call it every STEP_MS, also at rest."""
        now_ms %= _CLOCK_PERIOD_MS
        setpoint = self._library.pilot_step(self._pilot, ffi.addressof(state), now_ms)
        if self._pilot.controller_failed and not self._is_failure_logged:
            self._log_controller_failure()
        return setpoint

    def see(self, payload: Array, sequence: int, exposure_ms: int, now_ms: int) -> None:
        """Take the percept `payload` of the frame that was exposed at `exposure_ms`."""
        percept = ffi.new("pilot_percept *", [sequence % 2**32, exposure_ms % _CLOCK_PERIOD_MS])
        data = payload.tobytes()
        ffi.buffer(percept.payload.bytes)[: len(data)] = data
        self._library.pilot_see(self._pilot, percept, now_ms % _CLOCK_PERIOD_MS)

    def check(self) -> Failure:
        """Return why the pilot would not take off."""
        return Failure(self._library.pilot_check(self._pilot))

    def take_off(self) -> Failure:
        """Take off, or return why not."""
        return Failure(self._library.pilot_take_off(self._pilot))

    def land(self) -> None:
        """Start a landing, unless the drone is down or landing already."""
        self._library.pilot_land(self._pilot)

    def _load_controller(self) -> CData:
        """Return the `pilot_controller`. Only midge's own C runs in this process."""
        behaviour = self.config.behaviour
        controller = behaviour.get_preset(self.config.law).controller
        if not isinstance(controller, str):
            self._host = PythonController(self._pilot, self.config, self._library, controller)
            return self._host.struct
        index = list_c_controllers(behaviour).index(controller)
        if behaviour.is_builtin:
            return self._library.host_controllers[index]
        self._host = WorkerController(self._pilot, self.config, build_library(behaviour), index)
        return self._host.struct

    def _log_controller_failure(self) -> None:
        self._is_failure_logged = True
        if self._host and isinstance(self._host.error, KeyboardInterrupt):
            raise self._host.error
        cause = self._host and self._host.describe_error()
        self.log_message(cause or "the controller returned a NaN, an infinity or an invalid phase")
