import io
import os
import shutil
import struct

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from midge.camera import video
from midge.camera.containers import has_invalid_chunk
from midge.camera.sources import estimate_frame_count, iter_frames
from midge.camera.video import VideoWriter, read_video
from midge.core.errors import MidgeError

FRAMES = np.random.default_rng(0).integers(0, 256, (20, 48, 64, 3), np.uint8)
PLAY_TO_END = """async () => {
    const video = document.querySelector("video");
    const ended = new Promise((resolve, reject) => {
        video.onended = resolve;
        video.onerror = () => reject(video.error.message);
    });
    await Promise.all([video.play(), ended]);
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(video, -8, -8);
    const colour = [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    return [video.videoWidth, video.videoHeight, video.duration, colour];
}"""


def write_with_opencv(path, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, (64, 48))
    for frame in FRAMES:
        writer.write(frame)
    writer.release()
    return path


def write_video(path, frames):
    writer = VideoWriter(path, 10)
    for frame in frames:
        writer.write(frame)
    writer.close()
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".avi", ".mkv"])
def test_read_video_rejects_truncation_but_accepts_trailing_bytes(tmp_path, suffix):
    data = (path := write_with_opencv(tmp_path / f"a{suffix}")).read_bytes()
    path.write_bytes(data + b"a camera maker's trailer")
    assert len(list(read_video(path))) == len(FRAMES)
    path.write_bytes(data[: len(data) * 19 // 20])
    with pytest.raises(MidgeError, match="cut off"):
        list(read_video(path))


def test_read_video_accepts_clip_trimmed_by_edit_list(tmp_path):
    data = bytearray((path := write_with_opencv(tmp_path / "a.mp4")).read_bytes())
    struct.pack_into(">I", data, data.index(b"elst") + 12, 500)  # The duration to show, in ms.
    path.write_bytes(data)
    assert (estimate_frame_count([path]), len(list(read_video(path)))) == (20, 5)


def test_read_video_applies_rotation_metadata(tmp_path):
    data = bytearray((path := write_with_opencv(tmp_path / "a.mp4")).read_bytes())
    expected = np.rot90(next(read_video(path)), -1)
    # The track's display matrix, in 16.16 fixed point, for a clockwise quarter turn.
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -(1 << 16), 0)
    path.write_bytes(data)
    assert np.array_equal(next(read_video(path)), expected)


def test_read_video_reports_undecodable_middle_frame(tmp_path):
    data = bytearray((path := write_with_opencv(tmp_path / "a.avi", "MJPG")).read_bytes())
    start = data.index(b"\xff\xd8", len(data) // 2)
    data[start : start + 1000] = bytes(1000)
    path.write_bytes(data)
    with pytest.raises(MidgeError, match="damaged after"):
        list(read_video(path))


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".webm", "VP80"), (".mkv", "mp4v"), (".avi", "XVID")]
)
def test_read_video_reports_frames_that_opencv_skips(tmp_path, suffix, codec):
    data = bytearray((path := write_with_opencv(tmp_path / f"a{suffix}", codec)).read_bytes())
    assert not has_invalid_chunk(io.BytesIO(data + b"a camera maker's trailer"))
    start, byte_count = len(data) // 2, len(data) // 8
    data[start : start + byte_count] = bytes(byte_count)
    path.write_bytes(data)
    with pytest.raises(MidgeError, match="is damaged"):
        list(read_video(path))


def test_read_video_rejects_frames_over_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAME_PIXELS", 100)
    with pytest.raises(MidgeError, match="over the limit"):
        next(read_video(write_with_opencv(tmp_path / "a.mp4")))


@pytest.mark.parametrize("name", ["é 100%d.MP4", os.fsdecode(b"caf\xe9.mp4")])
def test_video_round_trip_accepts_any_file_name(tmp_path, name):
    write_video(tmp_path / name, FRAMES[:7])
    assert [frame.index for frame in iter_frames([tmp_path], every=3)] == [0, 3, 6]


@pytest.mark.slow
def test_video_writer_output_with_odd_sides_plays_in_chromium(tmp_path):
    frames = [np.full((47, 63, 3), colour, np.uint8) for colour in (0, 255, (200, 120, 40))]
    data = write_video(tmp_path / "a.mp4", frames).read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # Playback can start during the download.
    assert data[data.index(b"avcC") + 5] == 100  # H.264's High profile, which is 8-bit 4:2:0.
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (tmp_path / "index.html").write_text('<video src="a.mp4" muted></video>')
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--allow-file-access-from-files"]
        page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page()
        page.goto((tmp_path / "index.html").as_uri())
        width, height, duration_s, colour = page.evaluate(PLAY_TO_END)
    assert (width, height, duration_s) == (64, 48, pytest.approx(0.3))
    assert colour == pytest.approx([200, 120, 40], abs=12)


def test_video_writer_on_full_disk_names_the_file_and_leaves_none(tmp_path, full_disk):
    with full_disk(2000), pytest.raises(MidgeError, match=r"a\.mp4: FFmpeg could not encode"):
        write_video(tmp_path / "a.mp4", np.tile(FRAMES, (20, 1, 1, 1)))
    assert not any(tmp_path.iterdir())


def test_video_writer_rejects_frame_of_another_size(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", 10)
    writer.write(FRAMES[0])
    with pytest.raises(ValueError, match=r"shape \(48, 64, 3\)"):
        writer.write(FRAMES[0, :24])
    writer.close()
    assert len(list(read_video(tmp_path / "a.mp4"))) == 1
