import itertools
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from decks import create_panning_frames, encode_stream, poll_in_background, serve_scripted_deck
from midge.camera.flow_files import read_flow
from midge.camera.images import list_files, read_image
from midge.camera.live import LiveFrame
from midge.core.boxes import compute_iou
from midge.labelling.scene import open_scenes
from midge.link.recording import record
from midge.link.virtual.stream_server import StreamServer


def serve_frames(frames):
    return poll_in_background(StreamServer(itertools.cycle(frames).__next__, ("127.0.0.1", 0)))


def read_index(directory):
    return [json.loads(line) for line in Path(directory, "frames.jsonl").read_text().splitlines()]


def test_record_saves_every_complete_frame_losslessly_in_order(midge):
    frames = create_panning_frames(13, 324, 244)
    with serve_scripted_deck(encode_stream(*frames)[3000:]) as address:
        status, stdout, _ = midge(
            "record", "--stream", address, "--frames", 11, "--out", "s", "--json"
        )
    assert (status, json.loads(stdout)["frames"]) == (0, 11)
    files, (header, *lines) = list_files(Path("s")), read_index("s")
    assert np.array_equal([read_image(file) for file in files], frames[1:12])
    assert header["format"] == 1 and [line["file"] for line in lines] == [f.name for f in files]
    assert all(a["arrived_s"] <= b["arrived_s"] for a, b in itertools.pairwise(lines))
    assert [frame.path.name for frame in open_scenes(Path("s"))[0].frames] == [
        f.name for f in files
    ]


def test_record_replaces_recording_only_with_overwrite_after_first_frame(midge):
    frames = create_panning_frames(4)

    def run_record(data, *options):
        with serve_scripted_deck(data) as address:
            return midge("record", "--stream", address, "--out", "s", "--no-view", *options)

    status, stdout, stderr = run_record(encode_stream(*frames[:3]), "--timeout", 1)
    assert status == 2 and "Saved 3 frames" in stdout and "no frame for 1 s" in stderr
    Path("s/mine.txt").write_text("notes")
    assert "already holds" in run_record(encode_stream(frames[3]))[2]
    assert (
        run_record(b"", "--overwrite", "--timeout", 0.1)[0] == 2 and len(list_files(Path("s"))) == 3
    )
    assert run_record(encode_stream(frames[3]), "--overwrite", "--frames", 1, "--bayer")[0] == 0
    (file,) = list_files(Path("s"))
    assert np.array_equal(np.asarray(Image.open(file))[::2, ::2, 0], frames[3][::2, ::2])
    assert Path("s/mine.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_record_after_signal_keeps_complete_frames_and_timestamps(tmp_path, signal_number):
    frame = create_panning_frames(1)[0]
    with serve_frames([frame]) as server:
        arguments = "record", "--stream", server.address, "--out", tmp_path
        # A background job's children would ignore SIGINT.
        script = "import signal as s, midge.cli as m; s.signal(2, s.default_int_handler); m.main()"
        with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
            while len(list(tmp_path.glob("*.png"))) < 3 and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal_number)
    assert process.returncode == (0 if signal_number == signal.SIGINT else -signal_number)
    files, indexed_names = list_files(tmp_path), {line.get("file") for line in read_index(tmp_path)}
    assert len(files) >= 3 and {file.name for file in files} <= indexed_names
    assert all(np.array_equal(read_image(file), frame) for file in files)


def test_detect_finds_palm_in_stock_stream(midge, palm_frame):
    frame, box = palm_frame
    with serve_frames([cv2.resize(frame, (324, 244))]) as server:
        arguments = "--stream", server.address, "--frames", 2, "--out", "d", "--overwrite"
        midge("detect", *arguments)
        status, stdout, stderr = midge("detect", *arguments, "--json")
    first, second = map(json.loads, stdout.splitlines())
    assert status == 0 and "Live view: http://127.0.0.1:" in stderr and list_files(Path("d"))
    assert 0 < first["frame"] < second["frame"] and first["age_ms"] >= 25
    assert compute_iou(np.array([first["hands"][0]["box"]]), 2 * box[None]) > 0.7


def test_flow_measures_shift_in_webcam_frames(midge, monkeypatch):
    class StubWebcam:
        """Alternates two frames 3 px apart, so any pair has a flow of 3 px or 0."""

        def __init__(self, index):
            self.frames = itertools.cycle(create_panning_frames(2, 96, 64, step_px=3))
            self.isOpened, self.release = lambda: index == 1, lambda: None

        def read(self):
            time.sleep(0.02)
            return True, np.dstack([next(self.frames)] * 3)

    monkeypatch.setattr(cv2, "VideoCapture", StubWebcam)
    assert "webcam 0: there is none" in midge("flow", "--webcam", 0, "--size", "96x64")[2]
    assert midge("flow", "--webcam", 1, "--frames", 20, "--out", "f", "--size", "96x64")[0] == 0
    shifts_px = [round(abs(np.median(read_flow(file)[..., 0]))) for file in Path("f").glob("*.flo")]
    assert len(shifts_px) == 20 and set(shifts_px) - {0} == {3}


def test_record_reports_refused_connection(midge):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, _, stderr = midge("record", "--stream", address, "--out", "s", "--timeout", 0.5)
    assert status == 2 and "refused" in stderr.splitlines()[-1] and not Path("s").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect", "exactly one source"),
        ("flow a.png --webcam 0", "exactly one source"),
        ("detect a.png --bayer", "require --stream"),
        ("detect a.png --frames 2", "--frames requires"),
        ("record --stream 127.0.0.1:x --out s", "HOST:PORT"),
        ("record --stream 127.0.0.1:1 --out s --timeout nan", "timeout"),
        ("record --stream 127.0.0.1:1 --out s --frames 0", "--frames"),
    ],
)
def test_live_commands_reject_invalid_options(midge, arguments, message):
    status, stdout, stderr = midge(*arguments.split())
    assert (status, stdout) == (2, "") and message in stderr


def test_record_overwrite_deletes_only_frames_that_midge_wrote(midge):
    shutil.copytree(Path(__file__).parents[1] / "stored_formats/v1/camera_recording", "s")
    old_frames, user_file = list(Path("s").glob("*.png")), Path("s/20200101-000000-0000000.png")
    shutil.copy(old_frames[0], user_file)
    with serve_scripted_deck(encode_stream(*create_panning_frames(1))) as address:
        options = "--out", "s", "--overwrite", "--frames", 1, "--no-view"
        assert midge("record", "--stream", address, *options)[0] == 0
    expected = {user_file, Path("s", read_index("s")[1]["file"])}
    assert set(Path("s").rglob("*.png")) == expected


def test_record_rejects_directory_of_running_recording(midge):
    frame = LiveFrame(create_panning_frames(1)[0], 0, time.monotonic(), 0)
    with closing(record([frame, frame], Path("s"))) as recording:
        path, _ = next(recording)
        status, _, stderr = midge("record", "--stream", "127.0.0.1:9", "--out", "s", "--overwrite")
    assert status == 2 and "in use" in stderr and path.exists()
