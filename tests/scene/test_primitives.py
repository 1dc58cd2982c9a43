import numpy as np
import pytest

from midge.camera.lens import Lens
from midge.core.errors import MidgeError
from midge.scene.mesh import Material
from midge.scene.primitives import create_cylinder, create_panel, create_sphere
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.rotations import from_euler
from midge.scene.textures import SIZE, build_atlas, create_image_texture

MATERIAL = Material(0, 1, 0.3)


@pytest.mark.parametrize(
    ("mesh", "expected_m3", "expected_bounds_m"),
    [
        (create_cylinder(0.5, 2, MATERIAL), np.pi / 2, [[-0.5, -0.5, 0], [0.5, 0.5, 2]]),
        (create_sphere(0.5, MATERIAL), np.pi / 6, [[-0.5] * 3, [0.5] * 3]),
    ],
)
def test_solid_is_closed_and_faces_outward(mesh, expected_m3, expected_bounds_m):
    # The signed volume is independent of the origin only if the surface is closed.
    for origin_m in (0, 5):
        volume_m3 = np.linalg.det(mesh.vertices_m[mesh.faces] - origin_m).sum() / 6
        assert volume_m3 == pytest.approx(expected_m3, rel=0.04)
    assert np.allclose([mesh.vertices_m.min(0), mesh.vertices_m.max(0)], expected_bounds_m)


@pytest.mark.parametrize("is_front", [True, False])
def test_panel_shows_image_once_and_upright(is_front):
    levels = np.array([[40, 100], [160, 250]], np.uint8)
    atlas = build_atlas([create_image_texture(levels.repeat(30, axis=0).repeat(200, axis=1))])
    attitude = from_euler(0, 0, 0 if is_front else np.pi)
    view = Renderer(Lens.create_pinhole(80, 40, 400)).render(
        create_panel(2, 1, MATERIAL),
        atlas,
        Lighting(1.0, np.zeros((0, 3)), np.zeros(0)),
        Pose(-10 * attitude[:, 0], attitude),
    )
    expected = levels if is_front else levels[:, ::-1]
    assert view.radiance[10::20, 20::40] * 255 == pytest.approx(expected, abs=2)


def test_image_texture_averages_reduced_axis_when_other_is_enlarged():
    texture = create_image_texture(np.tile(np.array([0, 0, 255], np.uint8), (5, SIZE)))
    assert texture.shape == (SIZE, SIZE) and np.allclose(texture, 1 / 3)


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4)), np.zeros((4, 4, 3), np.uint8), np.zeros((0, 4), np.uint8)]
)
def test_image_texture_rejects_other_than_gray_uint8(image):
    with pytest.raises(MidgeError, match="gray uint8"):
        create_image_texture(image)


@pytest.mark.parametrize("height_m", [0, -1, np.nan, np.inf])
def test_primitive_rejects_invalid_length(height_m):
    with pytest.raises(MidgeError, match="height_m must be in"):
        create_cylinder(1, height_m, MATERIAL)
