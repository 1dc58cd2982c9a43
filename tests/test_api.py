import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import midge as api
from midge.camera.video import VideoWriter

ROOT = Path(__file__).parents[1]


def test_public_names_exist_and_are_documented():
    manual = (ROOT / "docs/python.md").read_text()
    for name in api.__all__:
        assert getattr(api, name).__name__ == name and re.search(f"`{name}\\b", manual)
    assert "HandDetector" in dir(api) and not hasattr(api, "HandDetecter")


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Return a function that runs an example in `tmp_path`, and gives the numbers of each line."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        lines = capsys.readouterr().out.replace(",", "").splitlines()
        return [[float(x) for x in re.findall(r"(?<!\w)-?\d+\.?\d*", line)] for line in lines]

    return run_example


def test_find_palms(example, palm_frame):
    api.write_image("a.png", palm_frame[0])
    ((*box, score),) = example("find_palms.py", "a.png")
    assert box == pytest.approx(palm_frame[1], abs=6) and score > 0.5


def test_camera_pan(example, palm_frame):
    video = VideoWriter(Path("v.mp4"), 10)
    for shift_px in (0, 2, 4):
        video.write(np.dstack([np.roll(palm_frame[0], shift_px, axis=1)] * 3))
    video.close()
    assert example("camera_pan.py", "v.mp4") == [pytest.approx([2, 0], abs=0.3)] * 2


def test_compile_network(example, frames):
    text = """<ir_version: 8, opset_import: ["": 18]>
    net (float[1, 1, 16, 16] x) => (float[1, 1, 16, 16] y) { y = Sigmoid(x) }"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    (cycles, _), layer = example("compile_network.py", "net.onnx", frames)
    assert cycles > 0 and 0 < layer[-1] <= 100 and Path("build/network/network.o").is_file()


@pytest.mark.slow
def test_compare_rates(example):
    (on_board_ms, on_board_m), (wifi_ms, wifi_m) = example("compare_rates.py")
    assert on_board_ms < wifi_ms and max(on_board_m, wifi_m) < 0.5
