"""Sampling of a person's skin tone, hair and clothing parameters."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from midge.core.arrays import Array, Floats
from midge.scene.body import compute_subtree_weights, load_rig


@dataclass(frozen=True)
class Appearance:
    """The parameters of one person. `skin`, `hair`, `shirt` and `trousers` are albedos."""

    skin: float
    hair: float
    shirt: float
    trousers: float
    vertex_albedo: Floats
    """The skin's albedo at each rig vertex. Hands are lighter than the rest."""
    sleeve_gap_m: float
    """The length of bare arm above the wrist."""
    is_feminine: bool
    has_beard: bool
    style_seed: int
    """The seed of all further choices, such as the garments' cut and the hairstyle."""

    @property
    def neck_radius_m(self) -> float:
        return 0.046 if self.is_feminine else 0.055


@dataclass(frozen=True)
class BodyRegions:
    """Masks over the rig's vertices, and each vertex's distance to the nearer wrist."""

    hands: Array
    arms: Array
    head: Array
    wrist_distances_m: Floats


@cache
def find_regions(body: int) -> BodyRegions:
    """Return the regions of the rig's `body`. The arms include the hands."""

    def select_vertices(*bones: str) -> Array:
        return np.sum([compute_subtree_weights(bone) for bone in bones], axis=0) > 0.5

    rig = load_rig()
    wrists_m = rig.joints_m[body, [rig.index["wrist.L"], rig.index["wrist.R"]]]
    return BodyRegions(
        select_vertices("wrist.L", "wrist.R"),
        select_vertices("upperarm01.L", "upperarm01.R"),
        select_vertices("neck01"),
        np.linalg.norm(rig.vertices_m[body, :, None] - wrists_m, axis=2).min(axis=1),
    )


def sample_appearance(body: int, rng: np.random.Generator, texture_count: int) -> Appearance:
    """Return a random appearance for the rig's `body`.

    The order and the number of draws from `rng`, unused ones included, are fixed: they decide
    what every seed generates afterwards. Draw anything new from `style_seed`.
    """
    rig, regions = load_rig(), find_regions(body)
    vertices_m, joints_m = rig.vertices_m[body], rig.joints_m[body]
    sleeve_gap_m = rng.choice([rng.uniform(0.01, 0.1), rng.uniform(0.15, 0.45)])
    waist_m = joints_m[rig.index["spine05"], 2] + rng.uniform(-0.08, 0.08)
    trousers = ~regions.arms & (vertices_m[:, 2] < waist_m)
    bare_arms = regions.arms & (regions.wrist_distances_m < sleeve_gap_m)
    shirt = ~(regions.hands | regions.head | trousers | bare_arms)

    skin = rng.uniform(0.25, 0.8)
    vertex_albedo = skin * rng.normal(1, 0.03, len(vertices_m))
    vertex_albedo[regions.hands] *= rng.uniform(1, (0.9 / skin) ** 0.4)
    garment_albedos = []
    for garment in (shirt, trousers):
        garment_albedos.append(rng.uniform(0.06, 0.9))
        rng.standard_normal(garment.sum())
        rng.random()
        rng.standard_normal(garment.sum())
        if rng.random() < 0.7:
            rng.integers(texture_count)

    forward_m, _, up_m = (vertices_m - joints_m[rig.index["eye.L"]]).T
    hairline_m = (-rng.uniform(0.02, 0.2), rng.uniform(0.04, 0.07))
    hair = up_m > np.interp(forward_m, (-0.09, -0.02), hairline_m)
    if has_beard := rng.random() < 0.2:
        hair |= (forward_m > -0.06) & (up_m < -0.06) & (up_m > -0.13)
    hair_lightness = rng.random()
    rng.standard_normal((hair & regions.head).sum())
    style_seed = int(rng.random(3)[0] * 2**53)
    return Appearance(
        skin=skin,
        hair=0.04 + 0.5 * skin * hair_lightness**2,
        shirt=garment_albedos[0],
        trousers=0.06 + 0.7 * garment_albedos[1] ** 2,
        vertex_albedo=vertex_albedo,
        sleeve_gap_m=sleeve_gap_m,
        is_feminine=body % 2 == 1,  # As scripts/bake_bodies.py alternates them.
        has_beard=has_beard,
        style_seed=style_seed,
    )
