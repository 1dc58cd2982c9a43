"""Walled floors with obstacles, for flights that avoid them."""

from dataclasses import dataclass, replace

import numpy as np

from midge.core.arrays import Floats
from midge.scene.mesh import PLAIN, Material, Mesh, create_box, merge_meshes
from midge.scene.obstacles import KINDS, generate_obstacle, transform_mesh
from midge.scene.render import Lighting
from midge.scene.textures import build_atlas, generate_texture
from midge.sim.randomization import (
    BLANK_PROBABILITY,
    BYSTANDER_PROBABILITY,
    DIM_PROBABILITY,
    sample_brightness,
    sample_bystander,
)
from midge.sim.world import Collider, World, create_enclosure

HEIGHT_M = 2.8
TILE_M = 0.5
MIN_GAP_M = 0.5
"""Between two obstacles."""
START_CLEARANCE_M = 0.6
_TEXTURE_COUNT = 16
_WALL_THICKNESS_M = 0.1


@dataclass(frozen=True)
class Layout:
    """The parameters from which an Arena is sampled."""

    size_m: tuple[float, float]
    obstacle_count_range: tuple[int, int]
    """Inclusive."""
    start_m: tuple[float, float] = (0, 0)
    max_wall_distance_m: float | None = None
    """If given, obstacles stand only this near the walls."""
    as_published: bool = False
    """Whether it is well lit, with no blank wall and no bystander, as in the paper."""
    partitions_m: tuple[tuple[float, float, float, float], ...] = ()
    """Inner walls, each as x0, y0, x1, y1."""
    heading_rad: float | None = None
    """By default, random."""


LAYOUTS = {
    "cluttered": Layout((8, 8), (15, 20)),
    "open": Layout((8, 8), (12, 16), max_wall_distance_m=0.8, as_published=True),
    "corridor": Layout((10, 1.6), (0, 0), heading_rad=0),
    "dead-end": Layout(
        (8, 6),
        (0, 0),
        start_m=(-1, 0),
        partitions_m=((-1.5, 0.7, 2.5, 0.7), (-1.5, -0.7, 2.5, -0.7), (2.5, -0.7, 2.5, 0.7)),
        heading_rad=0,
    ),
}


class Arena(World):
    """A walled floor with the obstacles of `layout`, drawn with `rng`."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self.size_m = size_m = np.array([*layout.size_m, HEIGHT_M])
        high_m, start_m = size_m * (0.5, 0.5, 1), np.array([*layout.start_m, 0.0])
        textures = build_atlas([generate_texture(rng) for _ in range(_TEXTURE_COUNT)])
        is_randomized = not layout.as_published
        # The floor is always textured, and the ceiling never.
        blank_probabilities = [BLANK_PROBABILITY * is_randomized] * 4 + [0, 1]
        sides = [_sample_material(probability, rng) for probability in blank_probabilities]
        named_meshes = [("wall", _create_partition(ends_m, rng)) for ends_m in layout.partitions_m]
        min_count, max_count = layout.obstacle_count_range
        obstacle_count = int(rng.integers(min_count, max_count + 1))
        unplaced = [
            (kind, generate_obstacle(kind, rng, _TEXTURE_COUNT))
            for kind in _sample_kinds(obstacle_count, rng)
        ]
        if obstacle_count and is_randomized and rng.random() < BYSTANDER_PROBABILITY:
            bystander = sample_bystander(rng, _TEXTURE_COUNT)
            unplaced.append(("person", bystander.create_posed_mesh(np.zeros(3), 0, {})))
        named_meshes += _place_obstacles(unplaced, layout, rng)
        self.obstacles = [Collider(name, mesh.vertices_m) for name, mesh in named_meshes]
        lamps_m = rng.uniform((-0.4, -0.4, 0.75), (0.4, 0.4, 0.95), (3, 3)) * size_m
        room = create_box(high_m - size_m, high_m, sides, inside=True)
        is_dim = is_randomized and rng.random() < DIM_PROBABILITY
        super().__init__(
            merge_meshes([*(mesh for _, mesh in named_meshes), room]),
            textures,
            Lighting(rng.uniform(0.4, 0.8), lamps_m, rng.uniform(0.1, 0.5, 3)),
            self.obstacles + create_enclosure(size_m),
            start_m,
            rng.uniform(-np.pi, np.pi) if layout.heading_rad is None else layout.heading_rad,
            sample_brightness(is_dim, rng),
        )

    def compute_coverage(self, path_m: Floats) -> float:
        """Return the fraction of the floor tiles with a free centre that `path_m` enters."""
        edges = [np.arange(-side / 2, side / 2 + TILE_M / 2, TILE_M) for side in self.size_m[:2]]
        is_visited = np.histogram2d(path_m[:, 0], path_m[:, 1], edges)[0] > 0
        centres_m = np.stack(np.meshgrid(*(e[:-1] + TILE_M / 2 for e in edges), indexing="ij"), -1)
        is_free = np.ones_like(is_visited)
        for collider in self.obstacles:
            is_free &= ~collider.contains_points(centres_m)
        return float(is_visited[is_free].mean())


def _sample_material(blank_probability: float, rng: np.random.Generator) -> Material:
    material = Material(int(rng.integers(_TEXTURE_COUNT)), *rng.uniform((0.3, 0.6), (0.9, 2)))
    return replace(material, texture=PLAIN) if rng.random() < blank_probability else material


def _create_partition(ends_m: tuple[float, ...], rng: np.random.Generator) -> Mesh:
    low_m = np.r_[np.subtract(ends_m[:2], _WALL_THICKNESS_M / 2), 0]
    high_m = np.r_[np.add(ends_m[2:], _WALL_THICKNESS_M / 2), HEIGHT_M]
    return create_box(low_m, high_m, [_sample_material(BLANK_PROBABILITY, rng)] * 6)


def _sample_kinds(obstacle_count: int, rng: np.random.Generator) -> list[str]:
    return np.resize(rng.permutation(KINDS), obstacle_count).tolist()


def _place_obstacles(
    named_meshes: list[tuple[str, Mesh]], layout: Layout, rng: np.random.Generator
) -> list[tuple[str, Mesh]]:
    """Return `named_meshes` at random poses, MIN_GAP_M apart, by rejection sampling."""
    discs, placed = [(np.array(layout.start_m), START_CLEARANCE_M - MIN_GAP_M)], []
    for name, mesh in named_meshes:
        radius_m = np.hypot(*mesh.vertices_m[:, :2].T).max()
        max_offset_m = np.divide(layout.size_m, 2) - radius_m
        while True:
            position_m = rng.uniform(-max_offset_m, max_offset_m)
            wall_gap_m = (max_offset_m - np.abs(position_m)).min()
            is_on_rim = wall_gap_m < (layout.max_wall_distance_m or np.inf) - radius_m
            gaps_m = (np.hypot(*(position_m - centre_m)) - other_m for centre_m, other_m in discs)
            if is_on_rim and min(gaps_m) - radius_m > MIN_GAP_M:
                break
        discs.append((position_m, radius_m))
        placed.append((name, transform_mesh(mesh, position_m, rng.uniform(0, 2 * np.pi))))
    return placed
