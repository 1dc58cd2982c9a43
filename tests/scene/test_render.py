import numpy as np
import pytest

from midge.camera.lens import HIMAX
from midge.scene.mesh import PLAIN, Material, create_box, merge_meshes
from midge.scene.person import Gesture, Person, Reach, get_hand_vertices
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.rotations import from_euler
from midge.scene.textures import SIZE, build_atlas

AMBIENT_LIGHT = Lighting(1.0, np.zeros((0, 3)), np.zeros(0))
CHECKERBOARD_ATLAS = build_atlas(
    [(np.indices((SIZE, SIZE)).sum(axis=0) % 2 * 2).astype(np.float32)]
)


def create_block(low, high, texture=PLAIN, inside=False):
    return create_box(
        np.array(low, float), np.array(high, float), [Material(texture, 1, 0.5)] * 6, inside
    )


def test_render_nearer_block_matches_lens_projection():
    camera, near = Pose(np.zeros(3), np.eye(3)), create_block((1, 0.3, 0.2), (1.01, 0.7, 0.5))
    view = Renderer(HIMAX).render(
        merge_meshes([near, create_block((3, -9, -9), (4, 9, 9))]),
        CHECKERBOARD_ATLAS,
        AMBIENT_LIGHT,
        camera,
    )
    rows, columns = np.nonzero(view.depth_m < 2)
    corners = HIMAX.project(camera.to_optical(near.vertices_m))
    actual = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert actual == pytest.approx([*corners.min(axis=0), *corners.max(axis=0)], abs=1)
    assert view.depth_m[-1, -1] == pytest.approx(3)


def test_render_room_from_any_attitude_has_no_cracks():
    room, renderer = create_block((-2, -2, 0), (2, 2, 2.5), inside=True), Renderer(HIMAX)
    for angles in np.random.default_rng(0).uniform(-3, 3, (10, 3)):
        camera = Pose(np.array([1.0, -1, 0.02]), from_euler(*angles))
        assert renderer.render(room, CHECKERBOARD_ATLAS, AMBIENT_LIGHT, camera).coverage.min() == 1


def test_render_subpixel_texture_is_averaged():
    camera, renderer = Pose(np.zeros(3), from_euler(0.3, 0.2, 0.1)), Renderer(HIMAX)
    plain, checked = (
        renderer.render(
            create_block((2, -9, -9), (3, 9, 9), t), CHECKERBOARD_ATLAS, AMBIENT_LIGHT, camera
        )
        for t in (PLAIN, 0)
    )
    assert np.allclose(checked.radiance, plain.radiance, atol=1e-3)


@pytest.mark.parametrize("side", ["L", "R"])
def test_person_hand_reaches_target_and_fist_is_shorter(side):
    lengths_m = []
    for gesture in (Gesture.sample_open_palm, Gesture.sample_fist):
        rng = np.random.default_rng(1)
        person = Person(rng, dict.fromkeys("LR", gesture(np.random.default_rng(0))), 1)
        goal_m = person.get_shoulder_m(side) + np.array([0.35, 0, 0.1])
        reach = Reach(goal_m, np.array([0.0, 0, 1]), np.array([1.0, 0, 0]))
        hand_m = person.create_posed_mesh(np.zeros(3), 0, {side: reach}).vertices_m[
            get_hand_vertices(side)
        ]
        assert np.linalg.norm(hand_m.mean(axis=0) - goal_m) < 0.05
        lengths_m.append(np.ptp(hand_m[:, 2]))
    assert 0.16 < lengths_m[0] < 0.23 and lengths_m[1] < 0.7 * lengths_m[0]
