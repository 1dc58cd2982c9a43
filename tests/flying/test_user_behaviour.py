"""`midge fly` with a user's behaviour, and with apps that were exported for another."""

import subprocess
import sys

import numpy as np
import pytest

from lockstep import assert_landed
from midge import create_behaviour
from midge.firmware.apps import Apps
from midge.flying import preflight
from midge.sim.serve import TICK_MS

pytestmark = pytest.mark.slow


def write_behaviour(directory, old_text="", new_text=""):
    """Write the behaviour of `midge new`, with `old_text` of its controller replaced."""
    create_behaviour(directory)
    path = directory / "controller.c"
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text, 1))
    return directory


@pytest.mark.parametrize("firmware", ["stock", "onboard"])
def test_fly_tracks_lamp_with_new_behaviour(firmware, create_rig, midge, tmp_path):
    directory, errors_m = write_behaviour(tmp_path / "lamp"), []
    rig = create_rig(directory, firmware)

    def record_error():
        errors_m.append(
            rig.served.simulation.world_state.truth["lamp_m"][1] - rig.positions_m[-1][1]
        )

    rig.schedule_after_take_off(3, lambda: rig.tick_callbacks.append(record_error))
    status, summary, _ = rig.fly(midge, directory, "--seconds", 7, "--gain", 3)
    assert (status, summary["mode"], summary["landed"]) == (0, firmware, True)
    assert_landed(rig)
    assert np.abs(errors_m[: 4000 // TICK_MS]).mean() < 0.3
    assert np.ptp(rig.positions_m, axis=0)[1] > 0.4
    assert firmware == "stock" or rig.served.drone.parameters["midge.gain"] == 3


def test_fly_lands_when_controller_crashes(create_rig, midge, tmp_path):
    anchor = "    if (!state->has_lamp) return PILOT_HOLDING;"
    crash = "static int call_count; if (++call_count == 50) *(volatile int *)8 = 1;\n"
    directory = write_behaviour(tmp_path / "lamp", anchor, crash + anchor)
    rig = create_rig(directory, "stock")
    status, summary, stderr = rig.fly(midge, directory)
    assert (status, summary["trouble"], summary["landed"]) == (1, "controller_failed", True)
    assert "crashed: Segmentation fault" in stderr and "Landing: controller failed" in stderr
    assert_landed(rig)


def test_fly_refuses_stm32_app_of_other_controller(create_rig, midge, tmp_path):
    rig = create_rig(write_behaviour(tmp_path / "lamp"), "app")
    edited = write_behaviour(tmp_path / "edited/lamp", "0.05f", "0.06f")
    for behaviour in (edited, "follow"):
        status, _, stderr = rig.fly(midge, behaviour)
        assert status == 2 and "has another behaviour" in stderr
        assert "stm32/README.md" in stderr and rig.served.took_off_s == np.inf


def test_fly_refuses_gap8_app_of_other_behaviour(create_rig, midge, tmp_path, monkeypatch):
    """The two behaviours differ only in their id."""
    behaviour = write_behaviour(tmp_path / "lamp")
    other = write_behaviour(tmp_path / "edited/lamp", "0.05f", "0.06f")
    stm32_files = Apps.of(behaviour).generate_stm32_files()
    monkeypatch.setattr(Apps, "generate_stm32_files", lambda _: stm32_files)
    monkeypatch.setattr(preflight, "PREFLIGHT_TIMEOUT_S", 1.5)
    rig = create_rig(other, "onboard")
    status, _, stderr = rig.fly(midge, behaviour)
    assert status == 2 and "(midge.deck = 11). Remedy: flash both chips" in stderr
    drone = rig.served.drone
    drone.parameters["midge.tethered"], drone.parameters["midge.fly"] = 0, 1
    rig.run_without_client(0.5)
    assert [drone.variables[f"midge.{name}"] for name in ("deck", "percepts", "fly")] == [11, 0, 0]
    assert rig.served.took_off_s == np.inf


def test_fly_imports_nothing_virtual(tmp_path):
    """The command runs in its own process, until its connection to a closed port times out."""
    script = (
        "import atexit, sys; from midge.cli import main; import midge.flying.flight as flight;"
        "connect = flight.connected; flight.connected = lambda uri: connect(uri, 0.2);"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    addresses = "--uri", "udp://127.0.0.1:9", "--stream", "127.0.0.1:9"
    command = [sys.executable, "-c", script, "fly", "follow", *addresses]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    modules = result.stdout.split()
    assert result.returncode == 2 and "127.0.0.1:9" in result.stderr and "cflib.crtp" in modules
    assert not [name for name in modules if name.startswith(("midge.sim", "midge.link.virtual"))]
