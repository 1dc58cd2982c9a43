"""Time midge's commands and their Python functions on synthetic inputs."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import page
import typer

import midge
from midge.camera.video import VideoWriter
from midge.cli import create_app
from midge.labelling.records import Decision
from midge.labelling.scene import open_scenes
from midge.link.wire import RAW, encode_packets

STREAM_SIZE, VGA_SIZE, UHD_SIZE = (324, 244), (640, 480), (3840, 2160)
VIDEO_FRAME_COUNT, UHD_FRAME_COUNT, RECORDED_FRAME_COUNT = 18_000, 30, 1000
IMAGE_COUNT, FLOW_PAIR_COUNT, BOARD_VIEW_COUNT = 10_000, 20, 20

# A process inherits its parent's peak memory, so a small launcher starts each command.
_LAUNCHER = """
import resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_s, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure_command(command_line, cache="cache"):
    """Run midge with `command_line` and the cache directory `cache`, and return its `Cost`."""
    # Bytecode caching is enabled, as after an installation by pip.
    variables = os.environ | {"MIDGE_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "midge", *command_line.split()]
    output = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command], env=variables)
    return Cost(*map(float, output.split()))


def format_row(command, source, warm, cold=None):
    metrics = f"{warm.wall_s:.2f}", f"{warm.cpu_s:.2f}", f"{warm.peak_mib:.0f}"
    return f"`{command}`", source, f"{cold.wall_s:.1f}" if cold else "", *metrics


def commands():
    yield "Command | Input | Empty cache, s | Warm, s | Warm CPU time, s | Warm peak memory, MiB"
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        create_inputs()
        measure_command("--help")
        help_costs = [
            measure_command(f"{name} --help")
            for name in iter_command_names(typer.main.get_command(create_app([])))
        ]
        yield format_row("--help", f"The slowest of {len(help_costs)}", max(help_costs))
        for name, arguments, source, cache in (
            ("detect", "a.jpg", "A 640x480 photograph", "cache"),
            ("flow", "a.jpg b.jpg --out ab.flo --overwrite", "Two of them", "flow"),
            ("run", "hand --input x.npy --out y.npy --overwrite", "`hand`, one sample", "run"),
            ("compile", "hand --out net --overwrite", "`hand`", "gap8"),
            ("sim follow", "--seconds 1", "A whole flight, following for 1 s", "sim"),
        ):
            cold, warm = (measure_command(f"{name} {arguments}", cache) for _ in range(2))
            yield format_row(name, source, warm, cold)
        yield format_row("profile", "`hand`", measure_command("profile hand", "gap8"))
        measure_command("export follow --out first", "sim")
        yield format_row("export", "`follow`", measure_command("export follow --out apps", "sim"))
        video = f"10 minutes of 324x244 video, {VIDEO_FRAME_COUNT:,} frames"
        for name, arguments, source, cache in (
            ("detect", "hands/images", f"{IMAGE_COUNT:,} photographs", "cache"),
            ("detect", "long.mp4", video, "cache"),
            ("detect", "uhd.mp4", f"{UHD_FRAME_COUNT} frames of 4K video", "cache"),
            ("flow", "long.mp4", "The 10-minute video", "flow"),
            ("flow", "uhd.mp4", "The 4K video", "flow"),
            ("eval", "hands", f"{IMAGE_COUNT:,} labelled photographs", "cache"),
            ("eval", "pairs", f"{FLOW_PAIR_COUNT} flow pairs of 640x480", "flow"),
            ("calibrate", "long.mp4", "The 10-minute video", "cache"),
            ("data convert", "coco hands --out set", f"{IMAGE_COUNT:,} photographs", "cache"),
            ("label", "frames", "The same, in 100 scenes", "cache"),
        ):
            yield format_row(name, source, measure_command(f"{name} {arguments}", cache))
        accept_all_frames(Path("frames"))
        yield format_row(
            "data collect", "The same", measure_command("data collect frames --out passed")
        )
        with serve_endless_stream() as address:
            recording = measure_command(
                f"record --stream {address} --frames {RECORDED_FRAME_COUNT} --out scene"
            )
        yield format_row(
            "record", f"{RECORDED_FRAME_COUNT:,} frames of 324x244, as fast as they come", recording
        )


def functions():
    yield "From Python, warm, ms a call | 324x244 | 640x480 | 4K"
    detector, estimator = midge.HandDetector(), midge.FlowEstimator()
    images = [create_test_image(size) for size in (STREAM_SIZE, VGA_SIZE, UHD_SIZE)]
    pairs = [(image[..., 0].copy(), np.roll(image[..., 0], 3, axis=1)) for image in images]
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.jpg") for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            midge.write_image(path, image)
        yield (
            "`read_image`, a colour JPEG",
            *(measure_call_ms(midge.read_image, path) for path in paths),
        )
    yield "`HandDetector.detect`", *(measure_call_ms(detector.detect, pair[0]) for pair in pairs)
    yield (
        "`FlowEstimator.estimate`",
        *(measure_call_ms(estimator.estimate, *pair) for pair in pairs),
    )


def measure_call_ms(function, *arguments):
    times_s = []
    for _ in range(15):
        start_s = time.perf_counter()
        function(*arguments)
        times_s.append(time.perf_counter() - start_s)
    return f"{1000 * np.median(times_s):.1f}"


def iter_command_names(group):
    for name, command in group.commands.items():
        subcommands = iter_command_names(command) if hasattr(command, "commands") else [""]
        yield from (f"{name} {subcommand}" for subcommand in subcommands)


def create_test_image(size):
    """Return an RGB image of `size` with a photograph's low-frequency shapes and noise."""
    rng = np.random.default_rng(0)
    shapes = cv2.resize(rng.integers(20, 220, (30, 40, 3), np.uint8), size)
    return shapes + rng.integers(0, 12, (*size[::-1], 1), np.uint8)


def render_board(seed):
    """Return a pinhole camera's view of a 10x7 checkerboard, at a random pose from `seed`."""
    rng = np.random.default_rng(seed)
    squares = np.kron(np.indices((7, 10)).sum(axis=0) % 2, np.full((20, 20), 180)) + 20
    rotation = cv2.Rodrigues(rng.uniform(-0.5, 0.5, 3))[0]
    translation = rng.uniform((-80, -50, 280), (80, 50, 320)) - rotation @ (100, 70, 0)
    camera_matrix = np.array([[185, 0, 162], [0, 185, 122], [0, 0, 1]])
    warp = camera_matrix @ np.column_stack([rotation[:, :2], translation])
    view = cv2.warpPerspective(squares.astype(np.uint8), warp, STREAM_SIZE, borderValue=200)
    return np.dstack([view] * 3)


def create_inputs():
    image, uhd = create_test_image(VGA_SIZE), create_test_image(UHD_SIZE)
    midge.write_image("a.jpg", image)
    midge.write_image("b.jpg", np.roll(image, 3, axis=1))
    midge.write_flow("true.flo", np.full((*VGA_SIZE[::-1], 2), (3, 0), np.float32))
    Path("a.txt").write_text("0 0.5 0.5 0.2 0.3\n")
    shape = midge.Network(midge.model_path("hand")).inputs[0].shape
    np.save("x.npy", np.random.default_rng(0).random(shape, np.float32))
    for index in range(IMAGE_COUNT):
        create_hard_link(f"hands/images/{index}.jpg", "a.jpg")
        create_hard_link(f"hands/labels/{index}.txt", "a.txt")
        create_hard_link(f"frames/{index % 100}/{index}.jpg", "a.jpg")
    palm = {"category_id": 1, "bbox": [256, 168, 128, 144]}
    coco = {
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(IMAGE_COUNT)],
        "annotations": [{"image_id": index, **palm} for index in range(IMAGE_COUNT)],
        "categories": [{"id": 1, "name": "palm"}],
    }
    Path("hands/train.json").write_text(json.dumps(coco))
    for index in range(FLOW_PAIR_COUNT):
        create_hard_link(f"pairs/{index}/frame1.png", "a.jpg")
        create_hard_link(f"pairs/{index}/frame2.png", "b.jpg")
        create_hard_link(f"pairs/{index}/flow.flo", "true.flo")
    frames_per_view = VIDEO_FRAME_COUNT // BOARD_VIEW_COUNT
    views = map(render_board, range(BOARD_VIEW_COUNT))
    write_video("long.mp4", (view for view in views for _ in range(frames_per_view)))
    write_video("uhd.mp4", (np.roll(uhd, 8 * index, axis=1) for index in range(UHD_FRAME_COUNT)))


def accept_all_frames(directory):
    for scene in open_scenes(directory):
        box = (0.4, 0.35, 0.6, 0.65)
        scene.add_decisions(
            [(f, Decision(f.path.name, f.content, "pass", (box,))) for f in scene.frames]
        )


def create_hard_link(name, original):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).hardlink_to(original)


def write_video(name, frames):
    video = VideoWriter(Path(name), 30)
    for frame in frames:
        video.write(frame)
    video.close()


@contextmanager
def serve_endless_stream():
    """Yield the address of a loopback deck that sends as fast as its one client reads."""
    planes = create_test_image(STREAM_SIZE).transpose(2, 0, 1)
    data = b"".join(
        packet for plane in planes for packet in encode_packets(*STREAM_SIZE, RAW, plane.tobytes())
    )

    def serve_client():
        with suppress(OSError), listener.accept()[0] as client:
            while True:
                client.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_client, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


if __name__ == "__main__":
    page.main(commands, functions)
