"""Build a world from rooms, primitives, images, meshes and people, with scripted motion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from midge.camera.images import read_image
from midge.core.arrays import Floats, Gray, Ints
from midge.core.errors import MidgeError
from midge.scene.mesh import PLAIN, Material, Mesh, create_box, merge_meshes
from midge.scene.obj_file import read_obj
from midge.scene.primitives import create_cylinder, create_panel, create_sphere
from midge.scene.render import Lighting
from midge.scene.room import generate_room
from midge.scene.rotations import from_euler
from midge.scene.textures import build_atlas, create_image_texture, generate_texture
from midge.sim.randomization import sample_bystander
from midge.sim.world import Collider, World, WorldState, create_enclosure

Position: TypeAlias = Sequence[float] | Floats | Callable[[float], Sequence[float] | Floats]
"""x, y and z in metres, or a function of the time in seconds that returns them."""
Texture: TypeAlias = bool | str | Path | Gray
"""True for a random pattern, False for none, or an image."""
_RANDOM_TEXTURE_COUNT = 12
_PANEL_HALF_THICKNESS_M = 0.005


@dataclass(frozen=True)
class _Object:
    name: str
    mesh: Mesh
    hull_points_m: Floats
    position_m: Position
    yaw_rad: float | Callable[[float], float]
    is_logged: bool

    def compute_pose(self, time_s: float) -> Floats:
        """Return the rotation beside the translation, 3 by 4."""
        position_m = np.array(
            self.position_m(time_s) if callable(self.position_m) else self.position_m, float
        )
        yaw_rad = self.yaw_rad(time_s) if callable(self.yaw_rad) else self.yaw_rad
        if np.shape(position_m) != (3,) or not np.isfinite([*position_m, yaw_rad]).all():
            raise MidgeError(f"{self.name}: invalid position_m {position_m} or yaw_rad {yaw_rad}")
        return np.column_stack([from_euler(0, 0, yaw_rad), position_m])


class Scene:
    """A world under construction. The floor is at z = 0, and the drone starts on it."""

    def __init__(self, rng: np.random.Generator, directory: Path = Path()) -> None:
        """Random textures come from `rng`. Relative paths of files start from `directory`."""
        self.start_m: Sequence[float] = (0, 0)
        self.heading_rad = 0.0
        self.brightness = 1.5
        self.lighting = Lighting(0.6, np.array([[0.0, 0, 2.3]]), np.array([0.4]))
        self._rng, self._directory = rng, directory
        self._textures = [generate_texture(rng) for _ in range(_RANDOM_TEXTURE_COUNT)]
        self._objects: list[_Object] = []
        self._meshes: list[Mesh] = []
        self._solids: list[Collider] = []

    def add_room(
        self, size_m: Sequence[float] = (6, 6, 2.6), albedo: float = 0.6, texture: Texture = True
    ) -> None:
        """Add an empty room of `size_m`, centred on the origin."""
        high_m = np.multiply(size_m, (0.5, 0.5, 1))
        materials = [self._create_material(albedo, texture) for _ in range(6)]
        self._meshes.append(create_box(high_m - size_m, high_m, materials, inside=True))
        self._solids += create_enclosure(np.array(size_m, float))

    def add_furnished_room(self) -> None:
        """Add a random room of 6 to 8 m each way, with furniture along its walls, and its lamps."""
        room = generate_room(self._rng, _RANDOM_TEXTURE_COUNT)
        self._meshes.append(room.mesh)
        self._solids += [
            Collider.create_box("furniture", *corners_m) for corners_m in room.furniture_m
        ]
        self._solids += create_enclosure(room.size_m)
        self.lighting = room.lighting

    def add_box(
        self,
        size_m: Sequence[float],
        position_m: Position,
        albedo: float = 0.6,
        texture: Texture = True,
        **placement: Any,
    ) -> None:
        """Add a box of `size_m` whose centre is at `position_m`."""
        half_m, material = np.divide(size_m, 2), self._create_material(albedo, texture)
        self._add_object(
            "box", create_box(-half_m, half_m, [material] * 6), position_m, **placement
        )

    def add_cylinder(
        self,
        radius_m: float,
        height_m: float,
        position_m: Position,
        albedo: float = 0.6,
        texture: Texture = True,
        **placement: Any,
    ) -> None:
        """Add an upright cylinder whose base is at `position_m`."""
        mesh = create_cylinder(radius_m, height_m, self._create_material(albedo, texture))
        self._add_object("cylinder", mesh, position_m, **placement)

    def add_sphere(
        self,
        radius_m: float,
        position_m: Position,
        albedo: float = 0.6,
        texture: Texture = False,
        **placement: Any,
    ) -> None:
        """Add a sphere whose centre is at `position_m`. An `albedo` far over 1 makes it a lamp."""
        mesh = create_sphere(radius_m, self._create_material(albedo, texture))
        self._add_object("sphere", mesh, position_m, **placement)

    def add_image(
        self, image: str | Path | Gray, width_m: float, position_m: Position, **placement: Any
    ) -> None:
        """Add `image` on an upright panel that faces -x, with its centre at `position_m`."""
        pixels = self._load_image(image)
        height_m = width_m * pixels.shape[0] / pixels.shape[1]
        mesh = create_panel(width_m, height_m, self._create_material(0.9, pixels))
        self._add_object("image", mesh, position_m, **placement)

    def add_mesh(
        self,
        path: str | Path,
        position_m: Position,
        scale: float = 1.0,
        up: str = "z",
        albedo: float = 0.6,
        texture: Texture = False,
        **placement: Any,
    ) -> None:
        """Add the OBJ file `path`, whose `up` axis is "y" or "z", at `position_m`."""
        mesh = read_obj(self._directory / path, self._create_material(albedo, texture), scale, up)
        self._add_object("mesh", mesh, position_m, **placement)

    def add_person(self, position_m: Position, **placement: Any) -> None:
        """Add a random person who faces -x, with their feet at `position_m`."""
        mesh = sample_bystander(self._rng, _RANDOM_TEXTURE_COUNT).create_posed_mesh(
            np.zeros(3), np.pi, {}
        )
        self._add_object("person", mesh, position_m, **placement)

    def build_world(self) -> World:
        """Return the world that the simulator flies in."""
        if not (self._objects or self._meshes):
            raise MidgeError("the scene is empty: add a room or an object")
        return _SceneWorld(
            merge_meshes([*(x.mesh for x in self._objects), *self._meshes]),
            build_atlas(self._textures),
            self.lighting,
            [*(Collider(x.name, x.hull_points_m) for x in self._objects), *self._solids],
            np.array([*self.start_m[:2], 0.0]),
            self.heading_rad,
            self.brightness,
            list(self._objects),
        )

    def _add_object(
        self,
        kind: str,
        mesh: Mesh,
        position_m: Position,
        yaw_rad: float | Callable[[float], float] = 0.0,
        name: str | None = None,
    ) -> None:
        """`name` appears in collisions, and makes the object's position the log column NAME_m."""
        points_m = mesh.vertices_m
        if np.linalg.matrix_rank(points_m - points_m[0]) < 3:  # A flat hull has no volume.
            offsets_m = _PANEL_HALF_THICKNESS_M * np.vstack([np.eye(3), -np.eye(3)])
            points_m = (points_m[:, None] + offsets_m).reshape(-1, 3)
        entry = _Object(name or kind, mesh, points_m, position_m, yaw_rad, bool(name))
        entry.compute_pose(0)
        self._objects.append(entry)

    def _create_material(self, albedo: float, texture: Texture) -> Material:
        if isinstance(texture, bool):
            index = int(self._rng.integers(_RANDOM_TEXTURE_COUNT)) if texture else PLAIN
            return Material(index, albedo, 1.0)
        self._textures.append(create_image_texture(self._load_image(texture)))
        return Material(len(self._textures) - 1, albedo, 1.0)

    def _load_image(self, image: str | Path | Gray) -> Gray:
        return read_image(self._directory / image) if isinstance(image, str | Path) else image


@dataclass
class _SceneWorld(World):
    """Each object's vertices and solid are in its own frame, and come first."""

    objects: Sequence[_Object] = ()

    def list_object_faces(self) -> list[tuple[str, Ints]]:
        stops = np.cumsum([len(x.mesh.faces) for x in self.objects])
        pairs = zip(self.objects, stops, strict=True)
        return [(x.name, np.arange(stop - len(x.mesh.faces), stop)) for x, stop in pairs]

    def get_state(self, time_s: float) -> WorldState:
        poses = np.array([x.compute_pose(time_s) for x in self.objects]).reshape(-1, 3, 4)
        pairs = list(zip(self.objects, poses, strict=True))

        def build_mesh() -> Mesh:
            moved_m = [x.mesh.vertices_m @ pose[:, :3].T + pose[:, 3] for x, pose in pairs]
            static_m = self.mesh.vertices_m[sum(map(len, moved_m)) :]
            return replace(self.mesh, vertices_m=np.vstack([*moved_m, static_m]))

        truth = {f"{x.name}_m": pose[:, 3] for x, pose in pairs if x.is_logged}
        return WorldState(build_mesh, poses, truth)
