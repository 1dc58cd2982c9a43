"""The baked bodies (see scripts/bake_bodies.py) and linear blend skinning."""

import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from midge.core.arrays import Array, Floats, Ints
from midge.core.jit import jit_compile


@dataclass(frozen=True)
class SkinWeights:
    """The bones that move each vertex and their weights. Both have shape (vertex, slot)."""

    bones: Ints
    weights: Floats


@dataclass(frozen=True)
class Rig:
    """Bodies that share a mesh topology and a skeleton. They stand at the origin and face +x."""

    vertices_m: Floats
    """Shape (body, vertex, axis)."""
    joints_m: Floats
    """Shape (body, bone, axis): each bone's pivot."""
    faces: Ints
    skin_weights: SkinWeights
    index: dict[str, int]
    """Each bone's index, by name."""
    subtrees: Array
    """subtrees[a, b] is true if bone b is bone a or a descendant of it."""

    def get_subtree(self, bone: str) -> Array:
        """Return the mask of `bone` and its descendants."""
        return self.subtrees[self.index[bone]]


@cache
def load_rig() -> Rig:
    """Load the bodies from bodies.npz."""
    with np.load(Path(__file__).with_name("bodies.npz")) as file:
        subtrees = np.eye(len(file["parents"]), dtype=bool)
        for bone, parent in list(enumerate(file["parents"]))[:0:-1]:
            subtrees[parent] |= subtrees[bone]
        return Rig(
            file["vertices_m"].astype(np.float64),
            file["joints_m"].astype(np.float64),
            file["faces"].astype(np.int64),
            SkinWeights(file["bones"], file["weights"]),
            {str(name): bone for bone, name in enumerate(file["names"])},
            subtrees,
        )


@cache
def compute_subtree_weights(bone: str) -> Floats:
    """Return each rig vertex's total skin weight on `bone` and its descendants."""
    skin = load_rig().skin_weights
    return (skin.weights * load_rig().get_subtree(bone)[skin.bones]).sum(axis=1)


class Posture:
    """A rigid transform for each bone of one skinned mesh, set from the root outward."""

    def __init__(self, joints_m: Floats, skin_weights: SkinWeights) -> None:
        self._joints_m, self._skin_weights = joints_m, skin_weights
        self.motions = np.tile(np.eye(3, 4), (len(joints_m), 1, 1))
        """Each bone's 3x4 transform [rotation | translation] from the rest pose."""

    def get_joint_m(self, bone: str) -> Floats:
        """Return the posed position of `bone`'s pivot."""
        index = load_rig().index[bone]
        return self.motions[index, :, :3] @ self._joints_m[index] + self.motions[index, :, 3]

    def get_rotation(self, bone: str) -> Floats:
        """Return `bone`'s rotation from the rest pose."""
        return self.motions[load_rig().index[bone], :, :3]

    def set_rotation(self, bone: str, rotation: Floats) -> None:
        """Set `bone`'s `rotation` from the rest pose, about its pivot. Descendants follow."""
        shift_m = self.get_joint_m(bone) - rotation @ self._joints_m[load_rig().index[bone]]
        self.motions[load_rig().get_subtree(bone)] = np.column_stack([rotation, shift_m])

    def transform_root(self, rotation: Floats, offset_m: Floats) -> "Posture":
        """Return a copy with `rotation` about the root's pivot, then translation by `offset_m`."""
        posture, root_m = copy.copy(self), self.get_joint_m("root")
        posture.motions = rotation @ self.motions
        posture.motions[:, :, 3] += offset_m + root_m - rotation @ root_m
        return posture

    def skin_vertices(self, vertices_m: Floats) -> Floats:
        """Return the posed positions of the mesh's rest-pose `vertices_m`."""
        bones, weights = self._skin_weights.bones, self._skin_weights.weights
        if len(vertices_m) != len(bones):
            raise ValueError(f"expected {len(bones)} vertices, got {len(vertices_m)}")
        return _apply_skinning(vertices_m, bones, weights, self.motions)


@jit_compile(fastmath=True)
def _apply_skinning(vertices: Floats, bones: Ints, weights: Floats, motions: Floats) -> Floats:
    posed = np.zeros_like(vertices)
    for vertex in range(len(vertices)):
        x, y, z = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
        for slot in range(bones.shape[1]):
            bone, weight = np.uint32(bones[vertex, slot]), weights[vertex, slot]
            if weight == 0:
                continue
            for axis in range(3):
                moved = motions[bone, axis, 3] + motions[bone, axis, 0] * x
                moved += motions[bone, axis, 1] * y + motions[bone, axis, 2] * z
                posed[vertex, axis] += weight * moved
    return posed
