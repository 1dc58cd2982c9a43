"""Assembly of a clothed figure from a rig body, garments and a head."""

from dataclasses import replace
from functools import cache

import numpy as np

from midge.scene.appearance import Appearance, find_regions
from midge.scene.arm import create_bare_arm, measure_arm
from midge.scene.body import load_rig
from midge.scene.clothes import STANCE_SHEAR, create_clothes
from midge.scene.head import create_head
from midge.scene.lofting import Part, create_loft, merge_parts, mirror_part
from midge.scene.mesh import PLAIN, Material, create_mesh
from midge.scene.raster import compute_vertex_normals
from midge.scene.rotations import normalize_vector

_LIMB_PADDING_M, _TRUNK_PADDING_M = 0.016, 0.028
_MAX_WRIST_STUB_M = 0.05


def create_figure(body: int, appearance: Appearance) -> Part:
    """Return the rig's `body` in the rest pose, with clothes, a face and hair.

    The rig's vertices come first, in their order. Only the hands have faces; the other vertices
    are padded to about the clothes' size and serve as collision hulls.
    """
    hands = _create_hands_and_hulls(body)
    albedo = np.full_like(hands.mesh.albedo, appearance.skin)
    albedo[: len(appearance.vertex_albedo)] = appearance.vertex_albedo
    hands = replace(hands, mesh=replace(hands.mesh, albedo=albedo))
    arm = create_bare_arm(measure_arm(body), appearance.sleeve_gap_m, appearance.skin)
    rng = np.random.default_rng(appearance.style_seed)
    clothes, head = create_clothes(body, appearance, rng), create_head(body, appearance, rng)
    return merge_parts([hands, arm, mirror_part(arm), *clothes, *head])


@cache
def _create_hands_and_hulls(body: int) -> Part:
    rig, regions = load_rig(), find_regions(body)
    rest_m, joints_m = rig.vertices_m[body], rig.joints_m[body]
    # The slivers that run from the wrist to the elbow are left out: they would pierce the sleeve.
    is_near = regions.hands | (regions.wrist_distances_m < _MAX_WRIST_STUB_M)
    faces = rig.faces[is_near[rig.faces].all(axis=1)]
    padding_m = np.where(regions.arms, _LIMB_PADDING_M, _TRUNK_PADDING_M) * ~regions.head
    padding_m[faces] = 0
    vertices_m = rest_m + padding_m[:, None] * compute_vertex_normals(rest_m, rig.faces)
    below_hips_m = (joints_m[rig.index["upperleg01.L"], 2] - rest_m[:, 2]).clip(0)
    vertices_m[:, 1] -= STANCE_SHEAR * below_hips_m * np.sign(rest_m[:, 1]) * ~regions.arms

    # A cone into each forearm closes the hand's open end, which a bent wrist would expose.
    arm = measure_arm(body)
    apex_m = arm.joints_m[2] + 0.06 * normalize_vector(arm.joints_m[1] - arm.joints_m[2])
    edges = {(a, b) for a, b in faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()}
    cones = [
        (b, a, len(rest_m) + (rest_m[a, 1] < 0)) for a, b in sorted(edges) if (b, a) not in edges
    ]
    apex = create_loft(apex_m.reshape(1, 1, 3), {"lowerarm02.L": 1.0}, 1.0)
    uv = np.zeros((len(rest_m), 2))
    mesh = create_mesh(vertices_m, uv, np.vstack([faces, cones]), Material(PLAIN, 1, 1))
    hands = Part(mesh, rig.skin_weights)
    return merge_parts([hands, apex, mirror_part(apex)])
