"""The STM32 app without a flight: its parameters, its receiver and its build."""

import math
from dataclasses import replace

import pytest

from midge import create_behaviour
from midge.behaviours.follow.hand_size import MAX_DIAGONAL_M, MIN_DIAGONAL_M
from midge.camera.lens import HIMAX
from midge.core import toolchain
from midge.firmware.apps import Apps
from midge.firmware.sources import read_c_files
from midge.pilot.sources import C_OPTIONS
from midge.sim.chips.clock import EventClock
from midge.sim.chips.gap8 import VirtualGap8, generate_host_files
from midge.sim.chips.host_app import add_stub_headers
from midge.sim.chips.stm32 import VirtualStm32

EXTRA_PARAMETERS = """class Parameters:
    is_mirrored: bool = False
    strip_count: int = midge.parameter(9, limits=(-3, 12), firmware_name="nineteen_characters")
    range_m: float = midge.parameter(-1.0, limits=(0, 2))
"""


def create_inspected_stm32(apps):
    """Return an STM32 that logs each parameter as the controller gets it, as midge.pINDEX."""
    behaviour, files = apps.config.behaviour, apps.generate_stm32_files()
    parameters = f"(({behaviour.name}_parameters *)autopilot.config.parameters)"
    types = {float: "PARAM_FLOAT", int: "PARAM_INT32", bool: "PARAM_UINT8"}
    rows = "".join(
        f"LOG_ADD({types[entry.type]}, p{index}, &{parameters}->{entry.name})\n"
        for index, entry in enumerate(behaviour.parameter_list)
    )
    source = files["midge.c"].replace(b"LOG_GROUP_STOP", f"{rows}LOG_GROUP_STOP".encode())
    stm32 = VirtualStm32(files | {"midge.c": source}, lambda: 0.0)
    stm32.drone.parameters["midgePc.kind"] = behaviour.perception.kind
    return stm32


def apply_parameter(stm32, name, index, value):
    stm32.drone.parameters[f"midge.{name}"] = value
    stm32.step()
    return stm32.drone.variables[f"midge.p{index}"]


@pytest.mark.slow
def test_hand_size_of_zero_reaches_pilot_and_others_are_clamped():
    stm32 = create_inspected_stm32(Apps.of("follow", hand_diagonal_m=0))
    assert stm32.drone.parameters["midge.handSize"] == stm32.drone.variables["midge.p0"] == 0
    sizes_m = (0.2, 0.2), (0, 0), (0.01, MIN_DIAGONAL_M), (9, MAX_DIAGONAL_M), (math.nan, 0)
    for size_m, expected_m in sizes_m:
        assert apply_parameter(stm32, "handSize", 0, size_m) == pytest.approx(expected_m)


@pytest.mark.slow
def test_user_parameters_are_firmware_parameters_within_their_limits(tmp_path):
    create_behaviour(tmp_path / "lamp")
    path = tmp_path / "lamp/behaviour.py"
    path.write_text(path.read_text().replace("class Parameters:\n", EXTRA_PARAMETERS))
    stm32 = create_inspected_stm32(Apps.of(tmp_path / "lamp", gain=3.5))
    cases = [
        ("is_mirrored", "uint8", 0, {1: 1, 7: 1, 0: 0}),
        ("nineteen_characters", "int32", 9, {-2: -2, -9: -3, 2**30: 12}),
        ("range_m", "float32", -1, {1.5: 1.5, -1: -1, -2: 0}),
        ("gain", "float32", 3.5, {0: 0, 9: 5, math.inf: 5, math.nan: 2}),
        ("max_speed_mps", "float32", 0.6, {0.01: 0.1, 3: 2, 0: 0.6}),
    ]
    for index, (name, value_type, initial, expected_values) in enumerate(cases):
        entry = stm32.drone.parameters.entries[f"midge.{name}"]
        assert (entry.value_type, entry.initial) == (value_type, pytest.approx(initial))
        for value, expected in expected_values.items():
            assert apply_parameter(stm32, name, index, value) == pytest.approx(expected)


@pytest.mark.slow
def test_class_index_comes_from_gap8_unless_percepts_come_by_radio():
    apps = Apps.of("follow")
    stm32, clock = create_inspected_stm32(apps), EventClock()
    index = [entry.name for entry in apps.config.behaviour.parameter_list].index("target_class")
    apps.config.parameters["target_class"] = 2
    VirtualGap8(apps, clock, lambda: None, stm32.receive_byte).advance_to(300_000)
    assert apply_parameter(stm32, "target", index, 5) == 5
    stm32.drone.parameters["midgePc.kind"] = 0
    assert apply_parameter(stm32, "target", index, 5) == 2


@pytest.mark.slow
def test_stm32_sources_do_not_depend_on_shipped_behaviour_model_or_lens():
    retrained = Apps.of("follow", lens=replace(HIMAX, centre_px=(70, 66)))
    retrained.config.settings.score_threshold = 0.123
    retrained.config.parameters["target_class"] = 2
    assert retrained.generate_stm32_files() == Apps.of("avoid").generate_stm32_files()


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["follow", "avoid"])
@pytest.mark.parametrize("chip", ["gap8", "stm32"])
def test_app_compiles_without_warnings(chip, behaviour):
    apps = Apps.of(behaviour)
    files = generate_host_files(apps) if chip == "gap8" else apps.generate_stm32_files()
    headers = {name: text for name, text in files.items() if name.endswith(".h")}
    sources = read_c_files(".") | read_c_files(chip) | read_c_files(f"{chip}/pmsis")
    files = add_stub_headers(chip, headers | sources)
    warnings = "-Wall", "-Wextra", "-Werror"
    assert toolchain.compile_sources(files, [*toolchain.HOST_LIBRARY, *C_OPTIONS, *warnings])
