import inspect
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest

import midge as api
from midge.cli import export, fly, sim
from midge.flying.plan import FlightPlan
from midge.pilot.behaviour import RESERVED_NAMES
from midge.pilot.config import create_config
from midge.pilot.recording import RecordingPilot


@pytest.mark.slow
def test_new_behaviour_flies_in_worker_processes_and_follows_its_lamp(midge):
    assert midge("new", "3 lamps")[0] == 0
    status, stdout, _ = midge("sim", "--gain", 3, "3 lamps", "--seconds", 4, "--runs", 2, "--json")
    summary = json.loads(stdout)
    assert (status, summary["collisions"], summary["troubles"]) == (0, 0, {})
    assert summary["error_m"] < 0.3 and all(flight["landed"] for flight in summary["flights"])


def test_new_keeps_existing_files(midge):
    Path("perch").mkdir()
    Path("perch/controller.c").write_text("mine")
    status, _, stderr = midge("new", "perch")
    assert status == 2 and "controller.c exists" in stderr
    assert [path.read_text() for path in Path("perch").iterdir()] == ["mine"]


@pytest.mark.parametrize("command", ["sim", "fly", "export"])
def test_parameters_become_options(midge, create_lamp, command):
    stdout = " ".join(midge(command, create_lamp(), "--help")[1].split())
    assert "--max-speed-mps" in stdout and "The highest speed. Default: 0.6." in stdout


@pytest.mark.parametrize("value", ["5.1", "-1", "nan"])
def test_parameter_outside_limits_is_refused(midge, create_lamp, value):
    status, _, stderr = midge("export", "--gain", value, create_lamp(), "--out", "apps")
    assert status == 2 and "--gain must be from 0 to 5" in stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import midge", "import midge(", r"behaviour.py:\d+: SyntaxError"),
        ("import midge", "import midge, missing", r"behaviour.py:\d+: ModuleNotFoundError"),
        ("BEHAVIOUR =", "OTHER =", "does not define BEHAVIOUR"),
        ('name="lamp",\n', 'name="my lamp",\n', "'my lamp' must be a C identifier"),
        ("gain: float", "seed: float", "parameter name seed is taken"),
        ("gain: float", "gain: str", "gain must be a float, an int or a bool"),
        ("gain: float", "a_name_of_twenty_chars: float", "firmware_name of at most 19"),
        ("output_count=9", "output_count=71", "from 1 to 70"),
        ("output_count=9", "output_count=8", "output_count=8, but .* {'brightness': 9}"),
        ("(0, 41, 162, 40)", "(1, 41, 162, 40)", "inside the 162x122 frame"),
        ('{"offset": 1}', '{"phase": 1}', "phase is taken"),
        ('model="model.onnx"', 'model="other.onnx"', "other.onnx: no such file"),
        ("scene.add_room(albedo=0.2)", "1 / 0", r"behaviour.py:\d+: ZeroDivisionError"),
        ("float mean = 0", "float mean = zero", r"controller.c:\d+:\d+: error: .*'zero'"),
        (
            "const pilot_controller lamp_",
            "const pilot_controller my_",
            "undefined .*lamp_controller",
        ),
        ("bool has_lamp;", "bool has_lamp; char map[20000];", "20,0.. bytes of state"),
        (".update = update, ", "", "has no update function"),
    ],
)
def test_faulty_behaviour_exits_2_with_the_cause(midge, create_lamp, old, new, expected):
    status, _, stderr = midge("sim", create_lamp((old, new)), "--seconds", 0.1)
    assert status == 2 and re.search(expected, stderr) and stderr.count("\n") == 1


def test_source_named_like_a_pilot_file_is_refused(midge, create_lamp):
    (create_lamp() / "wind.c").touch()
    status, _, stderr = midge("export", "lamp", "--out", "apps")
    assert status == 2 and "wind.c: midge or the behaviour has another file" in stderr


def test_edited_declaration_is_loaded_again(create_lamp):
    path = create_lamp() / "behaviour.py"
    assert api.load_behaviour(path.parent).hover_height_m == 1
    path.write_text(path.read_text().replace("hover_height_m=1.0", "hover_height_m=1.5"))
    assert api.load_behaviour(path.parent).hover_height_m == 1.5


def test_recording_never_loads_a_behaviour_that_the_user_did_not_name(midge, create_lamp):
    directory = create_lamp()
    RecordingPilot(create_config(api.load_behaviour(directory)), Path("f.jsonl")).close()
    (directory / "behaviour.py").write_text("open('executed', 'w')")
    for is_builtin in ("false", "true"):
        Path("f.jsonl").write_text(Path("f.jsonl").read_text().replace("false", is_builtin))
        status, _, stderr = midge("replay", "f.jsonl")
        assert status == 2 and "--behaviour" in stderr and not Path("executed").exists()
    assert "'lamp', not 'follow'" in midge("replay", "f.jsonl", "--behaviour", "follow")[2]


def test_reserved_names_cover_every_common_option_and_keyword():
    functions = sim.run_command, fly.run_command, export.run_command, FlightPlan, api.Apps.of
    names = {
        name
        for function in functions
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind is not argument.VAR_KEYWORD
    }
    assert names | {field.name for field in fields(api.Plan)} <= RESERVED_NAMES
