import numpy as np
import pytest

from midge.camera.lens import Lens
from midge.scene import person_textures
from midge.scene.appearance import sample_appearance
from midge.scene.body import load_rig
from midge.scene.figure import create_figure
from midge.scene.person import Gesture, Person, get_hand_vertices
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.textures import build_atlas

GESTURES = dict.fromkeys("LR", Gesture((0.1,) * 5, 0.7))


@pytest.mark.parametrize(
    ("seed", "expected_draw", "expected_albedo"),
    [(0, 0.9140982, 0.7164897), (2, 0.1597118, 0.6623646), (7, 0.6704282, 0.5080258)],
)
def test_person_seed_keeps_random_stream_and_hand_albedo(seed, expected_draw, expected_albedo):
    rng = np.random.default_rng(seed)
    albedo = Person(rng, GESTURES, 12).rest_mesh.albedo[get_hand_vertices("R")].mean()
    assert (rng.random(), albedo) == pytest.approx((expected_draw, expected_albedo), abs=1e-6)


@pytest.mark.parametrize("body", range(12))
def test_figure_keeps_rig_hands_and_is_well_formed(body):
    hand, rig, rng = get_hand_vertices("L"), load_rig(), np.random.default_rng(body)
    for _ in range(8):
        figure = create_figure(body, sample_appearance(body, rng, 1))
        mesh, weights = figure.mesh, figure.skin_weights.weights
        assert np.array_equal(mesh.vertices_m[hand], rig.vertices_m[body, hand])
        assert np.isfinite(mesh.vertices_m).all() and np.isfinite(mesh.uv).all()
        assert mesh.albedo.min() > 0 and len(mesh.faces) <= len(rig.faces)
        assert weights.min() >= 0 and np.allclose(weights.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("texture_count", [0, 3])
def test_face_shows_eye_whites_and_irises_with_any_atlas(texture_count):
    atlas = build_atlas([np.ones((128, 128), np.float32)] * texture_count)
    appearance = sample_appearance(0, np.random.default_rng(0), 1)
    eye_m = load_rig().joints_m[0, load_rig().index["eye.L"]]
    view = Renderer(Lens.create_pinhole(30, 8, 1000)).render(
        create_figure(0, appearance).mesh,
        atlas,
        Lighting(1.0, np.zeros((0, 3)), np.zeros(0)),
        Pose(eye_m + np.array([1, 0, 0]), np.diag([-1.0, -1, 1])),
    )
    assert view.radiance.max() > 0.5 and view.radiance[:, 12:18].min() < 0.15


def test_face_texture_indices_are_distinct_and_follow_hair():
    indices = {
        person_textures.get_face_texture(style, variant, skin_albedo)
        for style in person_textures.FACE_STYLES
        for variant in range(person_textures.FACE_VARIANT_COUNT)
        for skin_albedo in (0.25, 0.5, 0.8)
    }
    assert indices == set(range(-len(build_atlas([])), person_textures.HAIR))
