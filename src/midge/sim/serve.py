"""Serve the simulator through a Crazyflie's two protocols: CRTP and the camera stream."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from midge.camera.lens import HIMAX, HIMAX_TOP
from midge.core.arrays import Gray
from midge.core.errors import MidgeError, validate_choice
from midge.firmware.apps import Apps
from midge.flying.interrupts import OperatorRequests, handle_signals
from midge.link.address import LOOPBACK
from midge.link.virtual.crtp_server import CrtpServer
from midge.link.virtual.drone import VirtualCrazyflie
from midge.link.virtual.nanocockpit_server import NanoCockpitServer
from midge.link.virtual.stream_server import StreamServer
from midge.link.virtual.streamer import STOCK, Timing
from midge.link.virtual.supervisor import State
from midge.pilot.binding import STEP_MS
from midge.pilot.loader import translate_user_errors
from midge.sim.airframe import Airframe
from midge.sim.chips.clock import EventClock
from midge.sim.chips.deck import DECK_FAULTS, VirtualDeck
from midge.sim.chips.emulated_gap8 import EmulatedGap8
from midge.sim.chips.gap8 import VirtualGap8
from midge.sim.chips.stm32 import VirtualStm32
from midge.sim.plan import create_plan
from midge.sim.simulation import Simulation

_DECK_TYPES = {"onboard": VirtualGap8, "image": EmulatedGap8}
FIRMWARES = ("stock", "app", *_DECK_TYPES)
_NANOCOCKPIT_LENS = replace(
    HIMAX_TOP,
    width=160,
    height=160,
    centre_px=(HIMAX_TOP.centre_px[0] - 1, HIMAX_TOP.centre_px[1] - 1),
)
_STREAMER_LENSES = {
    "2026.10": HIMAX,
    "2025.02": HIMAX_TOP,
    "nanocockpit": _NANOCOCKPIT_LENS,
    "nanocockpit-udp": _NANOCOCKPIT_LENS,
}
STREAMERS = tuple(_STREAMER_LENSES)
TICK_MS = 5
FAULT_AFTER_S = 6.0
_MAX_LAG_S = 0.1
_MAX_LANDING_MPS = 2.5
"""A fall of 0.3 m. cflib's MotionCommander stops the motors about 0.1 m above the floor."""
Event = dict[str, object]


class ServedDrone:
    """A simulated drone with its servers, on a clock that only `tick` advances."""

    def __init__(
        self,
        behaviour: str | Path = "follow",
        firmware: str = "stock",
        scenario: str | None = None,
        seed: int = 0,
        fault: str | None = None,
        host: str = LOOPBACK,
        ports: tuple[int, int] = (0, 0),
        streamer: str = STREAMERS[0],
    ) -> None:
        """Serve a drone with `firmware` in a `scenario` of `behaviour`, a name or a directory.

        `ports` on `host` are the radio's and the stream's; 0 selects a free one. `fault` starts
        FAULT_AFTER_S after take-off, or at power-on if it is one of DECK_FAULTS. `streamer` is one
        of STREAMERS, and sets the stream's protocol, window and timing.
        """
        self._streamer = validate_choice(streamer, STREAMERS, "the streamer")
        validate_choice(firmware, FIRMWARES, "the firmware")
        self.fault = fault and validate_choice(
            fault, ("freeze", "radio", *DECK_FAULTS), "the fault"
        )
        if fault in DECK_FAULTS and firmware not in _DECK_TYPES:
            raise MidgeError(f"the fault {fault} requires --firmware onboard or image")
        world_rng, drone_rng = np.random.default_rng(seed).spawn(2)
        plan = create_plan(behaviour, scenario=scenario)
        with translate_user_errors(plan.declaration.directory):
            world = plan.create_served_world(world_rng, firmware == "stock")
        lens = HIMAX if firmware in _DECK_TYPES else _STREAMER_LENSES[streamer]
        self.simulation = Simulation(world, drone_rng, lens=lens)
        self.simulation.max_landing_mps = _MAX_LANDING_MPS
        self.airframe, self._clock = Airframe(self.simulation), EventClock()
        self.took_off_s, self.distance_m, self.is_frozen = math.inf, 0.0, False
        # The first step and the first frame compile their code.
        self.simulation.vehicle.advance_to(0)
        self.simulation.capture()

        self.stm32: VirtualStm32 | None = None
        self.gap8: VirtualDeck | None = None
        if firmware != "stock":
            apps = Apps.of(behaviour)
            self.stm32 = stm32 = VirtualStm32(apps.generate_stm32_files(), self.get_time_s)
            stm32.is_connected = lambda: self.radio.is_connected()
            if firmware in _DECK_TYPES:
                self.gap8 = _DECK_TYPES[firmware](
                    apps, self._clock, self._capture_frame, lambda byte: stm32.receive_byte(byte)
                )
                stm32.send_to_deck = self.gap8.receive_bytes
                if fault in DECK_FAULTS:
                    self.gap8.inject_fault(fault)
        self.drone = self.stm32.drone if self.stm32 else VirtualCrazyflie(self.get_time_s)
        self.drone.parameters.on_write = self._handle_parameter_write
        self.stream: StreamServer | None = None
        with ExitStack() as stack:
            try:
                self.radio = stack.enter_context(closing(CrtpServer(self.drone, (host, ports[0]))))
                if not self.gap8:
                    stream = self._create_stream_server((host, ports[1]), seed)
                    self.stream = stack.enter_context(closing(stream))
            except (OSError, UnicodeError) as error:
                addresses = f"{host}, ports {ports[0]} and {ports[1]}"
                raise MidgeError(f"cannot serve on {addresses}: {error}") from None
            self.close = stack.pop_all().close

    def get_time_s(self) -> float:
        """Return the simulated time."""
        return self._clock.now_us / 1e6

    @property
    def state(self) -> Event:
        """The true state of the motors, the supervisor and any collision."""
        vehicle = self.simulation.vehicle
        return {
            "motors": "on" if vehicle.command["motors_on"] else "off",
            "locked": self.drone.supervisor.state is State.LOCKED,
            "touched": self.simulation.touched,
        }

    def tick(self) -> None:
        """Advance the simulation by TICK_MS, and serve both protocols."""
        now_ms, simulation = self._clock.now_us // 1000 + TICK_MS, self.simulation
        (self.gap8 or self._clock).advance_to(1000 * now_ms)
        simulation.advance_to(now_ms)
        if self.get_time_s() >= self.took_off_s + FAULT_AFTER_S:
            self.is_frozen |= self.fault == "freeze"
            self.radio.in_range &= self.fault != "radio"
        self.radio.poll()
        if now_ms % STEP_MS == 0:
            self._step_firmware()
            self.radio.poll()
        if self.stream:
            self.stream.frozen = self.is_frozen
            self.stream.poll()

    def add_lag(self, lag_s: float) -> None:
        """Record that the clock lost `lag_s` of real time, so that frames do not appear to age."""
        if isinstance(self.stream, NanoCockpitServer):
            self.stream.clock_lag_s += lag_s

    def _create_stream_server(self, address: tuple[str, int], seed: int) -> StreamServer:
        arguments = self._capture_stream_image, address, self.get_time_s
        if self._streamer.startswith("nanocockpit"):
            return NanoCockpitServer(*arguments, uses_udp=self._streamer.endswith("udp"), seed=seed)
        timing = Timing() if self._streamer == "2025.02" else STOCK
        server = StreamServer(*arguments, timing, seed=seed)
        server.on_crtp_packet = partial(
            self.radio.handle_packet, send_to_client=server.send_crtp_packet
        )
        return server

    def _step_firmware(self) -> None:
        simulation = self.simulation
        self.drone.variables.update(self.airframe.compute_log_variables())
        if self.stm32:
            self.stm32.step()
        # The simulator has no bounces, so a contact ends the flight.
        self.drone.supervisor.stop_requested |= simulation.touched is not None
        setpoint = self.drone.step()
        self.airframe.apply_setpoint(setpoint)
        self.distance_m += math.hypot(*simulation.vehicle.body["velocity_mps"][:2]) * STEP_MS / 1000
        if setpoint and self.took_off_s == math.inf:
            self.took_off_s = self.get_time_s()
            simulation.world.handle_take_off(self.took_off_s)

    def _handle_parameter_write(self, name: str, value: float) -> None:
        if name == "kalman.resetEstimation" and value:
            self.airframe.reset_estimate()

    def _capture_frame(self) -> Gray | None:
        self.simulation.advance_to(round(self._clock.now_us / 1000))
        return None if self.is_frozen else self.simulation.capture()

    def _capture_stream_image(self) -> Gray:
        """Return an image of the stream's size. The stock stream's has the detail of 162x122."""
        frame = self.simulation.capture()
        assert frame is not None
        if isinstance(self.stream, NanoCockpitServer):
            return frame
        if self._streamer == "2025.02":
            timing = Timing()
            self.drone.print_console(
                f"CPX: GAP8: capture={1000 * timing.capture_s:.0f}ms, encoding=0 ms "
                f"({4 * frame.size} bytes), transfer={1000 * timing.transfer_s:.0f} ms"
            )
        return frame.repeat(2, axis=0).repeat(2, axis=1)


def serve(
    drone: ServedDrone,
    on_event: Callable[[Event], None],
    requests: OperatorRequests | None = None,
) -> None:
    """Run `drone` in real time, or slower if the machine lags, until Ctrl-C or `requests.land`.

    `on_event` receives the addresses, each change of `drone.state`, and a final summary.
    """
    requests, reported_state, next_tick_s = (
        requests or OperatorRequests(),
        drone.state,
        time.monotonic(),
    )
    with closing(drone), handle_signals(requests):
        on_event({"uri": drone.radio.uri, "stream": drone.stream and drone.stream.address})
        while not requests.land:
            next_tick_s += TICK_MS / 1000
            if (lag_s := time.monotonic() - _MAX_LAG_S - next_tick_s) > 0:
                next_tick_s += lag_s
                drone.add_lag(lag_s)
            time.sleep(max(next_tick_s - time.monotonic(), 0))
            drone.tick()
            if reported_state != (reported_state := drone.state):
                on_event({"time_s": round(drone.get_time_s(), 2), **reported_state})
        on_event({"touched": drone.simulation.touched, "distance_m": round(drone.distance_m, 2)})
