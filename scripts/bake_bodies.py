"""Bake src/midge/scene/bodies.npz from Anny's rigged bodies (Apache-2.0, CC0 assets).

    pip install anny==0.6.2 fast-simplification
    python scripts/bake_bodies.py

All bodies share one mesh topology, decimated everywhere but on the hands. They stand at the
origin in metres, facing +x with z up. Even indices are male and odd ones female. Only the hands
are rendered: the rest gives the joints and collision hulls of midge.scene.figure.
"""

from pathlib import Path

import anny
import fast_simplification
import numpy as np
import torch
from numpy.typing import NDArray

Floats, Ints = NDArray[np.floating], NDArray[np.integer]

BODY_COUNT = 12
TRIANGLE_COUNT = 6000
BONES_PER_VERTEX = 4
OUTPUT_PATH = Path(__file__).parents[1] / "src/midge/scene/bodies.npz"
MIDGE_FROM_ANNY = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def decimate_mesh(
    vertices: Floats, faces: Ints, heads: Floats, names: list[str]
) -> tuple[Ints, Ints]:
    """Return the indices of the `vertices` to keep, and the faces over them."""
    # Decimation keeps large features, so magnify the hands and shrink the head first.
    magnified = vertices.astype(np.float64)
    for bone, radius_m, gain in (
        ("finger3-1.L", 0.14, 3),
        ("finger3-1.R", 0.14, 3),
        ("head", 0.16, -0.3),
    ):
        offset = vertices - heads[names.index(bone)]
        distance = np.linalg.norm(offset, axis=1, keepdims=True)
        magnified += gain * offset * np.minimum(1, radius_m / distance) ** 4
    points, faces = fast_simplification.simplify(magnified, faces, target_count=TRIANGLE_COUNT)
    nearest = torch.cdist(torch.from_numpy(points), torch.from_numpy(magnified)).argmin(dim=1)
    return nearest.numpy(), faces


def smooth_surface(vertices: Floats, faces: Ints, step_count: int = 220) -> Floats:
    """Return `vertices` after `step_count` Laplacian smoothing steps, which remove anatomy."""
    start, end = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    count = np.bincount(start)[:, None]
    for _ in range(step_count):
        total = np.stack([np.bincount(start, vertices[end, axis]) for axis in range(3)], axis=1)
        vertices = (vertices + total / count) / 2
    return vertices


def main() -> None:
    """Generate BODY_COUNT bodies and write them to OUTPUT_PATH."""
    model = anny.Anny().to(dtype=torch.float32)
    names, faces = model.bone_labels, model.faces.numpy()
    weights, bones = model.vertex_bone_weights.numpy(), model.vertex_bone_indices.numpy()
    trunk_bones = [
        i for i, name in enumerate(names) if name.startswith(("root", "spine", "pelvis"))
    ]
    trunk = (weights * np.isin(bones, trunk_bones)).sum(axis=1, keepdims=True)

    rng = np.random.default_rng(0)
    all_vertices, all_joints = [], []
    for body in range(BODY_COUNT):
        shape = {label: rng.uniform(0.25, 0.75) for label in model.phenotype_labels}
        shape.update(gender=body % 2, age=rng.uniform(0.6, 0.95), height=rng.uniform(0.3, 0.5))
        rest = model(phenotype_kwargs=shape)
        vertices = rest["rest_vertices"][0].numpy() @ MIDGE_FROM_ANNY.T
        joints = rest["rest_bone_heads"][0].numpy() @ MIDGE_FROM_ANNY.T
        vertices += trunk * (smooth_surface(vertices, faces) - vertices)
        floor = (0, 0, vertices[:, 2].min())
        all_vertices.append(vertices - floor)
        all_joints.append(joints - floor)

    vertex_indices, faces = decimate_mesh(all_vertices[0], faces, all_joints[0], names)
    top_slots = np.argsort(-weights[vertex_indices], axis=1)[:, :BONES_PER_VERTEX]
    weights = np.take_along_axis(weights[vertex_indices], top_slots, axis=1)
    np.savez_compressed(
        OUTPUT_PATH,
        vertices_m=np.array(all_vertices, np.float32)[:, vertex_indices],
        joints_m=np.array(all_joints, np.float32),
        faces=faces.astype(np.int32),
        bones=np.take_along_axis(bones[vertex_indices], top_slots, axis=1).astype(np.int32),
        weights=(weights / weights.sum(axis=1, keepdims=True)).astype(np.float32),
        names=np.array(names),
        parents=np.array(model.bone_parents, np.int32),
    )


if __name__ == "__main__":
    main()
