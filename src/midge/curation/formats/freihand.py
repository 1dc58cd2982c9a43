"""FreiHAND: 21 keypoints of a right hand, in metres in the camera's frame, and the intrinsics."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from midge.camera.images import list_files
from midge.core.arrays import Floats
from midge.core.errors import MidgeError
from midge.curation.formats.source import Source, read_json, translate_field_errors
from midge.datasets.samples import Label, Sample

SPLITS = {"training": "train", "evaluation": "test"}
BACKGROUND_COUNT = 4
"""The training images are all poses on a green screen, then all again on each other background."""
BOX_MARGIN_M = 0.008
"""The distance from a keypoint, which lies inside a finger, to the edge of the box."""
WRIST, INDEX_KNUCKLE, MIDDLE_TIP, LITTLE_KNUCKLE = 0, 5, 12, 17
UP, TOWARD_CAMERA = np.array([0, -1, 0]), np.array([0, 0, -1])


def read_samples(source: Source) -> Iterator[tuple[str, Sample]]:
    """Yield the split and the sample of each FreiHAND image in `source`."""
    files = [
        file for file in source.list_annotation_files(".json") if file.name.endswith("_xyz.json")
    ]
    parts = {
        file: name for file in files if (name := file.name.removesuffix("_xyz.json")) in SPLITS
    }
    if not parts:
        raise MidgeError(f"{source.path}: no training_xyz.json, so this is not FreiHAND")
    for part in SPLITS.keys() - parts.values():
        for root in {source.image_directory or file.parent for file in parts}:
            if (root / part / "rgb").is_dir():
                source.diagnostics.add_note(
                    f"images left out for lack of {part}_xyz.json", root / part
                )
    for file, part in parts.items():
        keypoints_m = _read_array(file, (21, 3))
        intrinsics = _read_array(file.with_name(f"{part}_K.json"), (3, 3))
        if len(intrinsics) != len(keypoints_m):
            raise MidgeError(f"{file}: {len(keypoints_m)} hands, but {len(intrinsics)} cameras")
        directory = (source.image_directory or file.parent) / part / "rgb"
        if not (image_paths := list_files(directory)):
            raise MidgeError(f"{directory}: no images")
        image_count = len(keypoints_m) * (BACKGROUND_COUNT if part == "training" else 1)
        if len(image_paths) < image_count:
            missing = f"{directory} has {len(image_paths):,} of {image_count:,}"
            source.diagnostics.add_note(
                "annotations left out because their image is missing", missing
            )
        for image_path in image_paths:
            with source.diagnostics.collect_errors():
                if not image_path.stem.isdecimal() or int(image_path.stem) >= image_count:
                    raise MidgeError(f"{image_path}: {file.name} has no hand for this name")
                index = int(image_path.stem) % len(keypoints_m)
                if not (keypoints_m[index, :, 2] > 0).all():
                    raise MidgeError(f"{file}, hand {index}: not in front of the camera")
                label = _create_label_px(
                    keypoints_m[index], intrinsics[index], source.is_paper_preset
                )
                labels = source.normalize_labels(
                    image_path, (0, 0), [label], f"{file}, hand {index}"
                )
                yield SPLITS[part], Sample(image_path, labels, f"freihand-{part}-{index}")


def _read_array(file: Path, shape: tuple[int, int]) -> Floats:
    with translate_field_errors(file, f"a list of {shape[0]}x{shape[1]} numbers"):
        values = np.array(read_json(file), float)
        if values.shape[1:] != shape:
            raise ValueError(f"its shape is {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError(f"entry {np.argwhere(~np.isfinite(values))[0, 0]} is not finite")
        return values


def _create_label_px(keypoints_m: Floats, intrinsics: Floats, is_paper_preset: bool) -> Label:
    projected = keypoints_m @ intrinsics.T
    points_px = projected[:, :2] / projected[:, 2:]
    low, high = points_px.min(axis=0), points_px.max(axis=0)
    if is_paper_preset:
        margin_px, pose = ((high - low).max() - (high - low)) / 2, "palm"
    else:
        margin_px = BOX_MARGIN_M * intrinsics.diagonal()[:2] / keypoints_m[:, 2].mean()
        pose = _classify_pose(keypoints_m)
    x0, y0, x1, y1 = np.r_[low - margin_px, high + margin_px]
    return Label((x0, y0, x1, y1), pose == "palm", pose)


def _classify_pose(keypoints_m: Floats) -> str:
    """Return "fist", "palm" (straight fingers, pointing up, facing the camera) or "other"."""
    fingers = keypoints_m[INDEX_KNUCKLE:].reshape(4, 4, 3)
    lengths_m = np.linalg.norm(np.diff(fingers, axis=1), axis=2).sum(axis=1)
    spans_m = np.linalg.norm(fingers[:, -1] - fingers[:, 0], axis=1)
    from_wrist = keypoints_m - keypoints_m[WRIST]
    knuckles_m, tips_m = np.linalg.norm(fingers[:, [0, -1]] - keypoints_m[WRIST], axis=2).T
    if (tips_m < 1.1 * knuckles_m).all():
        return "fist"
    is_straight = (spans_m > 0.9 * lengths_m).all() and (
        tips_m > knuckles_m + 0.7 * lengths_m
    ).all()
    palm_normal = np.cross(from_wrist[INDEX_KNUCKLE], from_wrist[LITTLE_KNUCKLE])
    is_raised = _is_within_angle(from_wrist[MIDDLE_TIP], UP, 60) and _is_within_angle(
        palm_normal, TOWARD_CAMERA, 60
    )
    return "palm" if is_straight and is_raised else "other"


def _is_within_angle(vector: Floats, direction: Floats, max_angle_deg: float) -> bool:
    return bool(vector @ direction > np.cos(np.radians(max_angle_deg)) * np.linalg.norm(vector))
