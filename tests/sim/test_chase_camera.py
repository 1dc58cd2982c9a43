import numpy as np
import pytest

from midge.camera.lens import Lens
from midge.scene.mesh import PLAIN, Material, create_box, merge_meshes
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.rotations import from_euler
from midge.sim.chase_camera import ChaseCamera

LENS = Lens.create_pinhole(162, 122, 113)
MATERIALS = [Material(PLAIN, 1, 1)] * 6


def create_cube(centre_m):
    return create_box(centre_m - 0.04, centre_m + 0.04, MATERIALS)


def find_visible_meshes(meshes, camera):
    """Return whether each of `meshes` shows in the image of `camera`."""
    lighting, atlas = Lighting(1.0, np.zeros((1, 3)), np.zeros(1)), np.zeros((1, 1), np.float32)
    faces = Renderer(LENS).render(merge_meshes(meshes), atlas, lighting, camera).face
    stops = np.cumsum([len(mesh.faces) for mesh in meshes])
    return np.isin(range(len(meshes)), np.searchsorted(stops, faces[faces >= 0], "right"))


@pytest.mark.parametrize("yaw_rad", np.linspace(-3, 3, 5))
def test_view_at_any_heading_shows_drone_and_what_it_faces(yaw_rad):
    drone = Pose(np.array([1, 2, 0.6]), from_euler(0, 0, yaw_rad))
    target = create_cube(drone.position_m + 2 * drone.world_from_body[:, 0])
    camera = ChaseCamera().update_pose(0, drone, target)
    assert find_visible_meshes([create_cube(drone.position_m), target], camera).all()


def test_view_of_drone_turning_between_walls_is_never_blocked():
    walls = merge_meshes(
        [
            create_box(np.array([-4, y_m, 0]), np.array([4, y_m + 0.1, 2.8]), MATERIALS)
            for y_m in (-0.5, 0.7)
        ]
    )
    chase_camera, position_m = ChaseCamera(), np.array([0, 0, 0.6])
    for time_s in np.arange(0, 7, 0.2):
        camera = chase_camera.update_pose(time_s, Pose(position_m, from_euler(0, 0, time_s)), walls)
        assert find_visible_meshes([create_cube(position_m), walls], camera)[0], time_s


def test_view_past_end_of_wall_shows_what_drone_faces():
    wall = create_box(np.array([-0.4, -0.7, 0]), np.array([4, -0.6, 2.8]), MATERIALS)
    drone, target = Pose(np.array([0, 0, 0.6]), np.eye(3)), create_cube(np.array([2, 0, 0.6]))
    camera = ChaseCamera().update_pose(0, drone, merge_meshes([wall, target]))
    assert find_visible_meshes([create_cube(drone.position_m), target, wall], camera)[:2].all()


def test_object_ahead_of_drone_does_not_change_view():
    person = create_box(np.array([0.6, -0.6, 0]), np.array([0.9, -0.1, 1.8]), MATERIALS)
    drone, distant = Pose(np.array([0, 0, 1.2]), np.eye(3)), create_cube(np.full(3, 9.0))
    actual, expected = (ChaseCamera().update_pose(0, drone, mesh) for mesh in (person, distant))
    assert actual.position_m == pytest.approx(expected.position_m)
