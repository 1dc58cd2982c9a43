"""The files that `midge export` writes compute the setpoints that `midge sim` recorded."""

import json
from pathlib import Path

import pytest
from cffi import FFI

from midge.firmware.sources import build_host_library
from midge.pilot.enums import Phase
from midge.pilot.native import ffi, to_lists
from midge.sim.chips.host_app import add_stub_headers

ACCESSOR = b"void *start_pilot(void) { apply_parameters(); return &autopilot; }\n"


def load_exported_pilot(directory):
    """Compile the STM32 app in `directory`. Return its library, and the pilot that it starts."""
    files = {path.name: path.read_bytes() for path in sorted(directory.glob("*.[ch]"))}
    files["midge.c"] += ACCESSOR
    path, accessor_ffi = str(build_host_library(add_stub_headers("stm32", files))), FFI()
    accessor_ffi.cdef("void *start_pilot(void);")
    return ffi.dlopen(path), ffi.cast("pilot *", accessor_ffi.dlopen(path).start_pilot())


def replay_calls(directory, calls):
    """Return the setpoint and the phase of the exported pilot at each step of `calls`."""
    (library, pilot), setpoints, phases = load_exported_pilot(directory), [], []
    for call in calls:
        match call:
            case ["step", now_ms, state, _]:
                setpoint = library.pilot_step(pilot, ffi.new("pilot_state *", state), now_ms)
                setpoints.append(to_lists(setpoint))
                phases.append(pilot.phase)
            case ["see", now_ms, sequence, exposure_ms, payload]:
                percept = [sequence, exposure_ms, {"bytes": bytes.fromhex(payload)}]
                library.pilot_see(pilot, ffi.new("pilot_percept *", percept), now_ms)
            case [name]:
                getattr(library, f"pilot_{name}")(pilot)
    return setpoints, phases


@pytest.mark.slow
def test_exported_user_controller_gives_simulated_setpoints(midge):
    assert midge("new", "lamp")[0] == 0
    options = "--seconds", 2, "--no-video", "--out", "flight"
    assert midge("sim", "lamp", "--gain", 3.3, *options)[0] == 0
    calls = [json.loads(line) for line in Path("flight/seed-0.jsonl").read_text().splitlines()[1:]]
    expected = [call[3] for call in calls if call[0] == "step"]

    assert midge("export", "lamp", "--gain", 3.3, "--out", "apps")[0] == 0
    actual, phases = replay_calls(Path("apps/stm32/src"), calls)
    assert actual == expected and phases.count(Phase.FOLLOWING) > 100

    assert midge("export", "lamp", "--out", "default_apps")[0] == 0
    assert replay_calls(Path("default_apps/stm32/src"), calls)[0] != expected
