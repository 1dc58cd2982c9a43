import numpy as np
import pytest
from PIL import Image

from midge import MidgeError, create_plan, load_behaviour
from midge.pilot.config import create_config
from midge.pilot.enums import Phase
from midge.scene.render import Pose
from midge.sim.camera import MOUNT_HEIGHT_M, Camera
from pilot.harness import LENS, Harness
from vision.detectors import write_detector


def create_follow_config(model, **parameters):
    return create_config(load_behaviour("follow"), lens=LENS, parameters=parameters, model=model)


def test_class_parameter_resolves_name_against_model(tmp_path):
    model = write_detector(tmp_path / "m.onnx", ("ball", "cone", "palm"))
    assert create_follow_config(model).parameters["target_class"] == 2
    assert create_follow_config(model, target_class="cone").parameters["target_class"] == 1
    with pytest.raises(MidgeError, match="--class 'cup' is not one of: ball, cone, palm"):
        create_follow_config(model, target_class="cup")


@pytest.mark.parametrize(("x_m", "expected_sign"), [(1.8, -1), (2.4, 1)])
def test_large_object_is_followed_at_diagonal_plus_clearance(tmp_path, x_m, expected_sign):
    model = write_detector(tmp_path / "m.onnx", ("palm", "person", "ball"))
    harness = Harness(
        config=create_follow_config(model, target_class="person", object_diagonal_m=1.8)
    )
    palm = harness.project_box((0.6, 0.2, 1.25), score=1)
    person = harness.project_box((x_m, 0, 1.25), scale=1.8 / 0.25, class_index=1)
    assert harness.run_steps(1, palm, person) == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((x_m, 0, 1.25), abs=0.05)
    assert np.sign(harness.velocity_mps[0]) == expected_sign


@pytest.mark.slow
def test_image_world_shows_image_upright_at_its_real_size(tmp_path):
    image = np.zeros((80, 60), np.uint8)
    image[:40, :30] = 255
    Image.fromarray(image).save(path := tmp_path / "a.png")
    rng, at_rest = np.random.default_rng(0), np.zeros(3)
    world = create_plan("follow", image=str(path), object_diagonal_m=0.5).create_world(rng)
    drone = Pose(world.get_state(8).truth["palm_m"] - (0.6, 0, MOUNT_HEIGHT_M), np.eye(3))
    frame = Camera(world, rng).capture(8, drone, at_rest, at_rest)
    quadrants = [frame[y : y + 10, x : x + 8].mean() for y in (42, 70) for x in (66, 88)]
    assert quadrants[0] > 3 * max(quadrants[1:])
    assert np.ptp(world.colliders[0].points_m, axis=0)[1:] == pytest.approx((0.3, 0.4))


def test_sim_image_without_object_size_exits_2(midge):
    status, _, stderr = midge("sim", "follow", "--class", "palm", "--image", "a.png")
    assert status == 2 and "--object-size" in stderr
