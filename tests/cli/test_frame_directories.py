"""What `flow` and `detect` replace in their output directories."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.video import VideoWriter
from midge.core.manifest import MANIFEST_NAME
from midge.core.outputs import lock_output_directory

pytestmark = pytest.mark.parametrize(
    ("command", "frame_directory", "extra_count"),
    [("flow v.mp4 --size 96x64 --draw d", Path("d"), 1), ("detect v.mp4 --out d", Path("d/v"), 0)],
    ids=["flow", "detect"],
)


@pytest.fixture
def draw(midge, command, extra_count):
    """Return a function that runs the command on a video that gives `drawing_count` drawings."""

    def run_command(drawing_count, is_truncated=False):
        video = VideoWriter(Path("v.mp4"), 10)
        for _ in range(drawing_count + extra_count):
            video.write(np.full((96, 128, 3), 20 * drawing_count, np.uint8))
        video.close()
        if is_truncated:
            with Path("v.mp4").open("ab") as file:
                file.write(b"\0\0\1\0mdat" + bytes(8))
        return midge(*command.split(), "--overwrite")

    return run_command


def read_drawings(directory):
    return {int(path.stem): path.read_bytes() for path in directory.glob("*.jpg")}


def save_user_images(directory, indices):
    directory.mkdir(parents=True, exist_ok=True)
    for index in indices:
        Image.new("RGB", (64, 48), (200, 30, index)).save(directory / f"{index:06}.jpg")
    return {index: read_drawings(directory)[index] for index in indices}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_overwrite_removes_stale_drawings_and_keeps_user_images(
    draw, frame_directory, has_manifest
):
    assert draw(5)[0] == 0
    if not has_manifest:
        Path("d", MANIFEST_NAME).unlink()
    expected = save_user_images(frame_directory, [4, 5, 6])
    assert draw(2)[0] == 0
    actual = read_drawings(frame_directory)
    assert sorted(actual) == [0, 1, 4, 5, 6] and expected.items() <= actual.items()


def test_overwrite_rejects_name_collision_with_user_image(draw, frame_directory):
    expected = save_user_images(frame_directory, range(1, 10))
    status, _, stderr = draw(2)
    assert status == 2 and "000001.jpg is a file that midge did not write" in stderr
    assert read_drawings(frame_directory) == expected


def test_truncated_video_keeps_previous_drawings(draw, frame_directory):
    assert draw(4)[0] == 0
    expected = read_drawings(frame_directory)
    status, _, stderr = draw(2, is_truncated=True)
    assert status == 2 and "cut off" in stderr and read_drawings(frame_directory) == expected


def test_locked_directory_is_rejected(draw, frame_directory):
    with lock_output_directory(Path("d")):
        status, _, stderr = draw(2)
    assert status == 2 and "in use" in stderr and not frame_directory.exists()
