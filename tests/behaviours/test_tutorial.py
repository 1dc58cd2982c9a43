"""Runs the code blocks of docs/behaviours.md and docs/scenes.md as they are written."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.slow


def read_code_blocks(page, start="", end="\0"):
    text = (DOCS / page).read_text().split(end)[0]
    return re.findall(r"```(\w+)\n(.*?)```", text[text.index(start) :], re.DOTALL)


def test_tutorial_goes_from_onnx_file_to_flight_and_export(midge):
    for language, code in read_code_blocks("behaviours.md", "## Tutorial", "## The declaration"):
        if language != "sh":
            Path(code.split()[1]).write_text(code)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            if program == "python":
                runpy.run_path(arguments[0])
            else:
                status, _, stderr = midge(*arguments)
                assert status == 0, stderr

    summary = json.loads(Path("runs/beacon/summary.json").read_text())
    assert summary["final_error_rad"] < 0.2  # The lamp has moved by 0.85 rad.
    assert (summary["collisions"], summary["troubles"], summary["plan"]["gain"]) == (0, {}, 2.5)
    exported_source = Path("build/beacon/stm32/src/controller.c").read_text()
    assert exported_source == Path("beacon/controller.c").read_text()

    (_, class_code), *_ = read_code_blocks("behaviours.md", "## A controller in Python")
    declaration = Path("beacon/behaviour.py")
    text = declaration.read_text().replace('"beacon_controller"', "Beacon")
    declaration.write_text(text.replace("BEHAVIOUR =", f"{class_code}\nBEHAVIOUR ="))
    status, stdout, _ = midge("replay", "runs/beacon", "--behaviour", "beacon", "--json")
    assert (status, json.loads(stdout)["differing"]) == (0, 0)


def test_scene_page_examples_run():
    variables = {}
    for _, code in read_code_blocks("scenes.md"):
        exec(code, variables)
    assert [name for name, _ in variables["truth"].boxes] == ["crate", "walker"]
    assert variables["flow_px"].shape == (122, 162, 2) and not variables["terminated"]
