import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.video import VideoWriter
from midge.core.boxes import compute_iou


def parse_records(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


@pytest.mark.slow
def test_detect_returns_same_palm_on_every_target(midge, palm_frame):
    frame, box = palm_frame
    Image.fromarray(frame).save("a.png")
    host, reference, gap8 = (
        json.loads(midge("detect", "a.png", "--target", target, "--json")[1])
        for target in ("host", "reference", "gap8")
    )
    assert host["hands"] == reference["hands"] == gap8["hands"]
    assert compute_iou(np.array([host["hands"][0]["box"]]), box[None]) > 0.7
    assert gap8["cycles"] <= 1_500_000 and "cycles" not in host


def test_detect_returns_boxes_in_upright_source_pixels(midge, palm_frame):
    frame, box = palm_frame
    large = Image.fromarray(frame).resize((810, 610)).crop((100, 0, 700, 610)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    large.rotate(90, expand=True).save("phone é.jpg", exif=exif)
    actual = json.loads(midge("detect", "phone é.jpg", "--json")[1])["hands"][0]["box"]
    assert compute_iou(np.array([actual]), 5 * box[None] - (100, 0, 100, 0)) > 0.7


def test_detect_reports_each_invalid_file_and_continues(midge, palm_frame):
    Path("in/sub").mkdir(parents=True)
    for name in ("in/a.png", "in/a.jpg", "in/sub/z.JPG"):
        Image.fromarray(palm_frame[0]).save(name)
    Path("in/cut.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:2000])
    for name, text in {
        "empty.png": "",
        "text.jpg": "hello",
        "text.mp4": "hello",
        "notes.txt": "",
        "._a.jpg": "",
    }.items():
        Path("in", name).write_text(text)
    status, stdout, stderr = midge("detect", "gone.png", "in", "--json", "--out", "drawn")
    assert status == 2
    assert [record["source"] for record in parse_records(stdout)] == [
        "in/a.jpg",
        "in/a.png",
        "in/sub/z.JPG",
    ]
    causes = ["no such file", "truncated", "empty", "not an image", "not a video"]
    assert all(cause in line for cause, line in zip(causes, stderr.splitlines(), strict=True))
    assert len(list(Path("drawn").rglob("*.jpg"))) == 3
    assert "already holds" in midge("detect", "in/a.png", "--out", "drawn")[2]


def test_detect_overwrite_never_replaces_source(midge, palm_frame):
    Path("in").mkdir()
    for name in ("in/a.bmp", "in/a.jpg"):
        Image.fromarray(palm_frame[0]).save(name)
    original = Path("in/a.jpg").read_bytes()
    status, _, stderr = midge("detect", "in", "--out", "in", "--overwrite")
    assert status == 2 and "would replace" in stderr and Path("in/a.jpg").read_bytes() == original


def test_detect_with_progress_bar_keeps_results_on_stdout(midge, monkeypatch):
    Image.new("L", (8, 8)).save("a.png")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, stdout, stderr = midge("detect", "a.png", "a.png")
    assert stdout == "a.png: no palm\n" * 2 and "Detecting" in stderr


def test_detect_video_prints_line_per_frame(midge, palm_frame):
    video = VideoWriter(Path("v.mp4"), 10)
    for frame in (palm_frame[0], np.full_like(palm_frame[0], 90)):
        video.write(np.dstack([frame] * 3))
    video.close()
    actual = parse_records(midge("detect", "v.mp4", "--json")[1])
    assert [(record["frame"], len(record["hands"])) for record in actual] == [(0, 1), (1, 0)]


def test_detect_overwrite_removes_stale_copies_and_keeps_sources(midge):
    for frame_count in (5, 2):
        video = VideoWriter(Path("v.mp4"), 10)
        for _ in range(frame_count):
            video.write(np.zeros((48, 64, 3), np.uint8))
        video.close()
        sources = ["v.mp4", "drawn/v/000003.jpg"] if frame_count == 2 else ["v.mp4"]
        assert midge("detect", *sources, "--out", "drawn", "--overwrite")[0] == 0
    assert sorted(int(path.stem) for path in Path("drawn/v").iterdir()) == [0, 1, 3]


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_detect_accepts_extreme_image_sizes(midge, size):
    Image.new("L", size, 90).save("a.png")
    assert midge("detect", "a.png")[:2] == (0, "a.png: no palm\n")


@pytest.mark.parametrize(
    "option", [("--threshold", "nan"), ("--model", "hnad"), ("--target", "gpu")]
)
def test_detect_invalid_option_exits_2(midge, option):
    status, stdout, stderr = midge("detect", "a.png", *option)
    assert (status, stdout) == (2, "") and option[1] in stderr


@pytest.mark.slow
def test_detect_runs_without_torch_and_train_names_extra(tmp_path, palm_frame):
    Image.fromarray(palm_frame[0]).save(tmp_path / "a.png")
    script = "import sys; sys.modules['torch'] = None; from midge.cli import main; main()"

    def run_without_torch(*arguments):
        return subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    assert "palm 0." in run_without_torch("detect", "a.png").stdout
    assert "pip install '.[train]'" in run_without_torch("train", "--data", ".").stderr
