"""The pilot's computing time on the STM32, emulated over simulated flights."""

from functools import cache
from pathlib import Path

import numpy as np
import page
from cortex_m4 import CLOCK_HZ, CortexM4, build_executable
from flights import FIRST_SEED

from midge.behaviours.avoid.plan import AvoidPlan
from midge.behaviours.follow.plan import FollowPlan
from midge.firmware.export import STM32_OPTIMIZATION
from midge.firmware.messages import Message
from midge.firmware.sources import read_c_files
from midge.pilot.binding import Pilot
from midge.pilot.loader import load_behaviour
from midge.pilot.native import create_struct, ffi
from midge.pilot.sources import add_behaviour_sources, read_pilot_sources
from midge.sim.flight import fly

MESSAGE_KIND = 1
"""The harness does not check it."""
CASES = (
    ("follow", FollowPlan(seconds=20)),
    ("follow", FollowPlan(scenario="two-people", seconds=20)),
    ("avoid", AvoidPlan()),
    ("avoid", AvoidPlan(scenario="corridor", seconds=60)),
    ("avoid", AvoidPlan(scenario="dead-end", seconds=60)),
)


@cache
def build_pilot(name):
    """Return the Cortex-M4 executable of the pilot with the shipped behaviour `name`."""
    behaviour = load_behaviour(name)
    harness = Path(__file__).with_suffix(".c")
    files = read_c_files(".") | read_pilot_sources() | {harness.name: harness.read_bytes()}
    entry_points = ("initialize", "take_off", "land", "receive_message", "run_step")
    # Without fused operations the setpoints can be compared with the host's.
    options = [STM32_OPTIMIZATION, "-ffp-contract=off", f"-DCONTROLLER={behaviour.controller}"]
    return build_executable(add_behaviour_sources(files, behaviour), entry_points, options)


class MirroredPilot(Pilot):
    """A host pilot that repeats each call on an emulated Cortex-M4.

    The emulated pilot runs open loop: the drone does not respond to its setpoints, which its wind
    observer reads as wind. While following, that feedback multiplies the last-bit differences
    between the two maths libraries by e every 2.6 s, so the setpoints of a long flight drift apart.
    """

    def __init__(self, config):
        super().__init__(config)
        self.core = CortexM4(build_pilot(config.behaviour.name))
        self.period_cycles, self.velocity_errors_mps, self._pending_cycles = [], [], 0
        settings = bytes(ffi.buffer(ffi.addressof(self._pilot, "config")))
        start, end = (ffi.offsetof("pilot_config", name) for name in ("camera", "parameters"))
        end += ffi.sizeof(config.settings.parameters)
        self.core.write_variable("settings", settings[start:end])
        self.core.call_function("initialize")

    def see(self, payload, sequence, exposure_ms, now_ms):
        super().see(payload, sequence, exposure_ms, now_ms)
        wire = Message(MESSAGE_KIND, sequence, exposure_ms, payload.tobytes()).encode_bytes()
        self.core.write_variable("wire", wire)
        self._call_function("receive_message", len(wire), sequence, exposure_ms, now_ms)

    def take_off(self):
        self._call_function("take_off")
        return super().take_off()

    def land(self):
        self._call_function("land")
        super().land()

    def step(self, state, now_ms):
        expected = super().step(state, now_ms)
        self.core.write_variable("state", ffi.buffer(ffi.addressof(state)))
        self._call_function("run_step", now_ms)
        self.period_cycles.append(self._pending_cycles)
        self._pending_cycles = 0
        actual = create_struct("pilot_setpoint")
        buffer = ffi.buffer(ffi.addressof(actual))
        buffer[:] = self.core.read_variable("setpoint", len(buffer))
        error_mps = np.subtract(list(actual.velocity_mps), list(expected.velocity_mps))
        self.velocity_errors_mps.append(np.abs(error_mps).max())
        return expected

    def _call_function(self, name, *arguments):
        self._pending_cycles += self.core.call_function(name, *arguments)


def measure_step_times():
    """Yield the table of computing times per 10 ms period. docs/benchmarks.md has its name."""
    yield (
        "Behaviour | Scenario | Turns | Mean, ms | 99th percentile | Longest | Stack, bytes"
        " | Setpoints as the host's, %"
    )
    for behaviour, plan in CASES:
        mission_rng, flight_rng = np.random.default_rng(FIRST_SEED).spawn(2)
        mission = plan.create_mission(mission_rng)
        pilot = MirroredPilot(mission.config)
        # With a frame callback the camera runs on during the landing, as it does on the drone.
        fly(mission, flight_rng, pilot, lambda frame: None)
        durations_ms = 1000 * np.array(pilot.period_cycles) / CLOCK_HZ
        yield (
            behaviour,
            f"`{plan.scenario}`",
            f"{len(durations_ms):,}",
            *(
                f"{x:.2f}"
                for x in (durations_ms.mean(), np.percentile(durations_ms, 99), durations_ms.max())
            ),
            f"{pilot.core.max_stack_bytes:,}",
            f"{100 * np.mean(np.array(pilot.velocity_errors_mps) < 1e-3):.1f}",
        )


if __name__ == "__main__":
    page.main(measure_step_times)
