import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import midge as api
from midge.core.flow_fields import warp_image
from midge.sim.environment import COLLISION_REWARD, ENVIRONMENT_ID

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def create_camera(fill_scene, directory="."):
    rng = np.random.default_rng(0)
    fill_scene(scene := api.Scene(rng, directory))
    return api.GroundTruthCamera(scene.build_world(), rng)


def test_depth_and_boxes_match_the_geometry(tmp_path):
    (tmp_path / "part.obj").write_text(TETRAHEDRON)

    def fill_scene(scene):
        scene.add_room(size_m=(6, 9, 5))
        scene.add_box((1, 0.4, 0.8), (2.5, 0, 1), name="crate")
        scene.add_mesh("part.obj", (2, 0.8, 0.5), scale=0.5)
        scene.add_cylinder(0.1, 1, (-2, 0, 0), name="behind")

    camera = create_camera(fill_scene, tmp_path)
    _, truth = camera.capture((0, 0, 0.98))
    (name, (x0, y0, x1, y1)), (mesh_name, mesh_box) = truth.boxes
    assert (name, mesh_name) == ("crate", "mesh") and mesh_box[2] < x0
    assert [x1 - x0, y1 - y0] == pytest.approx(np.multiply(camera.lens.focal_px, (0.2, 0.4)), abs=2)
    assert truth.depth_m[round(y0 / 2 + y1 / 2), [81, 110]] == pytest.approx([2, 3], abs=0.05)


def test_flow_warps_one_frame_onto_the_other_with_object_motion():
    def fill_scene(scene):
        scene.add_room()
        scene.add_box((0.5, 1, 1), lambda time_s: (1.5, 0.1 * time_s, 1), name="crate")

    camera = create_camera(fill_scene)
    first, first_truth = camera.capture((0, 0, 1))
    second, second_truth = camera.capture((0.05, 0, 1.03), yaw_rad=-0.02, time_s=1)
    flow_px = camera.compute_flow(first_truth, second_truth)
    _, still_truth = camera.capture((0, 0, 1), time_s=1)
    object_flow_px = camera.compute_flow(first_truth, still_truth)
    assert object_flow_px[60, 81] == pytest.approx((-0.1 / 1.25 * 91, 0), abs=0.4)
    assert object_flow_px[60, 5] == pytest.approx((0, 0), abs=1e-3)
    warped_error, plain_error = (
        np.median(np.abs(np.float32(image) - first)[40:80, 60:100])
        for image in (warp_image(second, flow_px), second)
    )
    assert warped_error < 0.5 * plain_error


def test_image_panel_is_upright_and_unmirrored():
    image = np.zeros((40, 60), np.uint8)
    image[:20, :30] = 255
    frame, truth = create_camera(lambda scene: scene.add_image(image, 1.2, (1, 0, 1))).capture(
        (0, 0, 1)
    )
    x0, y0, x1, y1 = truth.boxes[0][1].astype(int)
    quadrants = frame[y0:y1, x0:x1][np.ix_([15, -15], [15, -15])]
    assert (quadrants > 128).tolist() == [[True, False], [False, False]]


def add_wall(scene, rng):
    scene.add_room()
    scene.add_image(np.zeros((10, 10), np.uint8), 2, (1, 0, 1), name="poster")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_environment_passes_the_gymnasium_checker():
    options = {"scene": add_wall, "ground_truth": True, "render_mode": "rgb_array"}
    check_env(gymnasium.make(ENVIRONMENT_ID, **options).unwrapped)


def test_environment_rewards_distance_and_terminates_at_a_contact():
    environment = gymnasium.make(ENVIRONMENT_ID, scene=add_wall, step_ms=200)
    observation, info = environment.reset(seed=0)
    assert observation["estimate"][:3] == pytest.approx(info["position_m"], abs=0.1)
    rewards, is_terminated = [], False
    while not is_terminated:
        _, reward, is_terminated, is_truncated, info = environment.step(np.array([0.5, 0, 0, 0]))
        rewards.append(reward)
        assert not is_truncated
    assert (info["touched"], rewards.pop()) == ("poster", COLLISION_REWARD)
    assert sum(rewards) == pytest.approx(0.88, abs=0.12)
