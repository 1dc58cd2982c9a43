"""midge's STM32 app: the pilot runs on the drone, with percepts from the GAP8 or from this PC."""

import queue
from collections.abc import Iterator, Sequence
from typing import Any

from midge.core.errors import MidgeError
from midge.firmware.apps import compute_behaviour_id, list_class_parameters, validate_exportable
from midge.firmware.messages import Message, StatusMessage
from midge.flying.app_channel import AppChannel, get_behaviour_id
from midge.flying.backend import Backend
from midge.flying.deck_failures import BUILD_STM32, FLASH_GAP8
from midge.flying.plan import FlightPlan
from midge.flying.telemetry import HEALTH_MS
from midge.pilot.binding import Pilot, Setpoint, State
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Phase

APP_FAILURES = {100: "not_armed", 101: "link_lost", 102: "overruled"}
"""The app's failure codes, which extend the pilot's."""
_OPTICS = {
    "focal": "focal_px",
    "centreX": "centre_x_px",
    "centreY": "centre_y_px",
    "k1": "k1",
    "k2": "k2",
}
_LOG_VARIABLE_NAMES = (
    "fly phase trouble ready hand delayMs deckMs stepMs percepts damaged missed deck stage"
)
_UINT8_TYPE_CODE = 8
_PARAMETER_TIMEOUT_S = 10.0


class AppBackend(Backend):
    """A drone with the STM32 app. Raises MidgeError unless it has the plan's behaviour."""

    variables = tuple(f"midge.{name}" for name in _LOG_VARIABLE_NAMES.split())
    link_timeout_s = 12.0
    link_loss_outcome = "the drone lands by itself"

    def __init__(self, crazyflie: Any, plan: FlightPlan) -> None:
        validate_exportable(plan.behaviour)
        self._behaviour_id = compute_behaviour_id(plan.behaviour)
        if get_behaviour_id(crazyflie) != self._behaviour_id:
            raise MidgeError(
                "the drone's STM32 app has another behaviour, or another version of "
                f"{plan.behaviour.name} or of midge: run {BUILD_STM32}"
            )
        super().__init__(crazyflie, plan)
        self._channel = AppChannel(crazyflie)
        self._acknowledgements: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._pending_write_count = self._settled_ms = 0
        self._is_take_off_requested = self._is_landing_requested = False
        for group in ("midge", "midgePc"):
            crazyflie.param.add_update_callback(
                group, cb=lambda name, _: self._acknowledgements.put(name)
            )
        self._write_parameter("midge.echo", True)

    @property
    def deck_status(self) -> StatusMessage | None:
        """The GAP8's newest status, if its behaviour id is the plan's."""
        status = self._channel.deck_status
        return status if status and status.behaviour_id == self._behaviour_id else None

    @property
    def mode(self) -> str:
        return "app" if self._plan.stream else "onboard"

    def configure_pilot(self, config: PilotConfig) -> str:
        plan, settings, kind = self._plan, config.settings, self._plan.behaviour.perception.kind
        if plan.stream:
            self._write_parameter("midgePc.threshold", settings.score_threshold)
            for name, field in _OPTICS.items():
                self._write_parameter(f"midgePc.{name}", getattr(settings.camera, field))
        elif not (status := self.deck_status) or status.percept_kind != kind:
            raise MidgeError(
                f"the GAP8's app has another behaviour than {plan.behaviour.name}: run {FLASH_GAP8}"
            )
        else:
            settings.score_threshold = status.optics.threshold
            for field in _OPTICS.values():
                setattr(settings.camera, field, getattr(status.optics, field))
            class_names = list_class_parameters(plan.behaviour)
            config.parameters.update(zip(class_names, status.class_indices, strict=False))
        for entry in plan.behaviour.parameter_list:
            name = f"midge.{entry.firmware_name}"
            has_stream_default = plan.stream and entry.name in plan.behaviour.stream_parameters
            if not (entry.name in plan.parameters or has_stream_default or entry.class_name):
                config.parameters[entry.name] = entry.type(self._read_exported_value(name))
            self._write_parameter(name, config.parameters[entry.name])
        for name, value in {
            "midgePc.kind": kind if plan.stream else 0,
            "midge.height": settings.hover_height_m,
            "midge.tethered": True,
        }.items():
            self._write_parameter(name, value)
        network_host = "this PC" if plan.stream else "the GAP8"
        return (
            f"The pilot runs on the drone and the network on {network_host}; a lost link lands it"
        )

    def exchange_percepts(self, percept: Message | None) -> Iterator[Message]:
        is_sent = self._channel.send_message(percept)
        if is_sent and self._is_landing_requested and self.telemetry.health["midge.fly"]:
            # cflib does not repeat a write that a UDP link has lost, and blocks later ones.
            self._crazyflie.param.set_value_raw("midge.fly", _UINT8_TYPE_CODE, 0)
        if percept:
            yield percept
        for message in self._channel.read_messages():
            if not self._plan.stream and message.kind == self._plan.behaviour.perception.kind:
                yield message

    def send_setpoint(self, setpoint: Setpoint, state: State) -> None:
        """Do nothing: the drone's pilot computes its own setpoints."""

    def handle_telemetry_timeout(self, failsafe_mps: Sequence[float]) -> None:
        """Do nothing: the drone's pilot does not depend on telemetry."""

    def is_ready(self) -> bool:
        return self._is_settled() and bool(self.telemetry.health["midge.ready"])

    def set_flying(self, flying: bool) -> None:
        self._is_take_off_requested |= flying
        self._is_landing_requested = not flying
        if self._crazyflie.link:  # cflib discards its parameter table when a driver fails.
            self._write_parameter("midge.fly", flying)

    def get_progress(self, pilot: Pilot) -> tuple[Phase, int]:
        health = self.telemetry.health
        phase, failure_code = Phase(int(health["midge.phase"])), int(health["midge.trouble"])
        if phase is not Phase.GROUNDED:
            self._is_take_off_requested = False
        elif self._is_take_off_requested and (health["midge.fly"] or not self._is_settled()):
            return Phase.TAKING_OFF, 0
        return phase, failure_code

    def _is_settled(self) -> bool:
        """Return whether `health` was logged after the drone acknowledged every parameter."""
        while not self._acknowledgements.empty():
            self._acknowledgements.get()
            self._pending_write_count -= 1
            self._settled_ms = self.telemetry.now_ms + 2 * HEALTH_MS
        return self._pending_write_count <= 0 and self.telemetry.now_ms >= self._settled_ms

    def _read_exported_value(self, name: str) -> float:
        """Return the default of the parameter `name`; its value may be an earlier flight's."""
        replies: queue.SimpleQueue[float] = queue.SimpleQueue()
        self._crazyflie.param.get_default_value(name, lambda _, value: replies.put(value))
        try:
            return replies.get(timeout=_PARAMETER_TIMEOUT_S)
        except queue.Empty:
            raise MidgeError(
                f"the drone did not report {name} in {_PARAMETER_TIMEOUT_S:g} s"
            ) from None

    def _write_parameter(self, name: str, value: float) -> None:
        self._is_settled()
        self._pending_write_count = max(self._pending_write_count, 0) + 1
        self._crazyflie.param.set_value(name, value)
