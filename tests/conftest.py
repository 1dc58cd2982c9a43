import os
import resource
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("midge", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("midge")


@pytest.fixture(scope="session", autouse=True)
def _isolated_cache(request, tmp_path_factory):
    """Use one new cache for all workers. The RTL tests keep the user's, for Verilator's build."""
    if request.config.option.markexpr == "rtl":
        return
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    directory.mkdir(exist_ok=True)
    os.environ["MIDGE_CACHE"] = str(directory)
    for area in ("numba", "pilot", "firmware"):  # Slow to build, and no test patches their code.
        with suppress(FileExistsError):
            (directory / area).symlink_to(request.config.cache.mkdir(area))


@pytest.fixture
def midge(monkeypatch, capsys, tmp_path):
    """Return a function that runs a command in `tmp_path`, and gives status, stdout and stderr."""
    from midge.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["midge", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def full_disk():
    """Within `with full_disk(max_bytes)`, no file of this process grows beyond that size."""

    @contextmanager
    def limit_file_size(max_bytes):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return limit_file_size


@pytest.fixture
def frames(tmp_path, palm_frame):
    """Three scenes, each of two frames without a palm and then four with one."""
    from PIL import Image

    for number, scene in enumerate(("hall", "kitchen", "lab")):
        (tmp_path / "frames" / scene).mkdir(parents=True)
        for index in range(6):
            plain = np.full_like(palm_frame[0], 90 + 10 * number + index)
            pixels = plain if index < 2 else np.roll(palm_frame[0], (number, index), (0, 1))
            Image.fromarray(pixels).save(tmp_path / "frames" / scene / f"{index:06}.png")
    return tmp_path / "frames"


@pytest.fixture(scope="session")
def palm_frame():
    """A simulated camera frame from 0.5 m before a palm, and the palm's box in it."""
    from midge.camera.lens import HIMAX
    from midge.camera.sensor import Sensor
    from midge.scene.mesh import merge_meshes
    from midge.scene.person import Gesture, Person, Reach, get_hand_vertices
    from midge.scene.render import Pose, Renderer
    from midge.scene.room import generate_room
    from midge.scene.textures import build_atlas, generate_texture

    rng = np.random.default_rng(5)
    textures, room = build_atlas([generate_texture(rng) for _ in range(4)]), generate_room(rng, 4)
    person = Person(rng, {"L": Gesture.sample_relaxed(rng), "R": Gesture((0.1,) * 5, 0.7)}, 4)
    reach = Reach(np.array([0.65, 0.3, 1.4]), np.array([0.0, 0, 1]), np.array([-1.0, 0, 0]))
    body = person.create_posed_mesh(np.array([1.0, 0, 0]), np.pi, {"R": reach})
    camera = Pose(np.array([0.15, 0.2, 1.35]), np.eye(3))
    view = Renderer(HIMAX).render(merge_meshes([body, room.mesh]), textures, room.lighting, camera)
    pixels = HIMAX.project(camera.to_optical(body.vertices_m[get_hand_vertices("R")]))
    return Sensor(HIMAX, rng).capture(view.radiance), np.r_[pixels.min(0), pixels.max(0)]
