"""Grouping of images into scenes, and splits that keep each scene whole."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import SPLITS, Sample, parse_split_name

Splits: TypeAlias = dict[str, list[Sample]]
LARGE_SCENE_FRACTION = 0.05
"""Scenes with more than this fraction of the images are assigned first, largest first."""
NO_SCENE = "images without a scene, each counted as one (for video frames, see --scene)"


def assign_scene(
    sample: Sample, directory: Path | None, pattern: str | None, diagnostics: Diagnostics
) -> Sample:
    """Return `sample` with its scene as its `group`.

    The scene is the first of: the match of `pattern` in the file name, the existing group, the
    subdirectory below `directory`, the original's name for a Roboflow copy, and a digest of the
    file.
    """
    if pattern:
        return replace(sample, group=_match_scene(pattern, sample.path))
    if sample.group:
        return sample
    relative_parts = sample.path.parent.relative_to(directory).parts if directory else ()
    subdirectory = "/".join(
        p for p in relative_parts if p.lower() != "images" and not find_split_name(p)
    )
    original, is_roboflow_copy, _ = sample.path.name.partition(".rf.")
    if subdirectory or is_roboflow_copy:
        return replace(sample, group=subdirectory or original)
    diagnostics.add_note(NO_SCENE, sample.path)
    return replace(sample, group=compute_digest(sample.path.read_bytes())[:16])


def find_split_name(name: str) -> str | None:
    """Return the split that a word of `name` denotes, as in instances_train2017, or None."""
    named_splits = set(map(parse_split_name, re.findall("[a-z]+", name.lower())))
    return next((split for split in SPLITS if split in named_splits), None)


def get_split_fractions(val: float, test: float) -> dict[str, float]:
    """Return the nonzero fraction of each split. The remainder of `val` and `test` is train's."""
    if not (val >= 0 and test >= 0 and val + test < 1):
        raise MidgeError(
            f"--val and --test must be non-negative and sum to less than 1, got {val} and {test}"
        )
    fractions = zip(SPLITS, (1 - val - test, val, test), strict=True)
    return {split: fraction for split, fraction in fractions if fraction}


def split_by_scene(
    samples: Sequence[Sample],
    fractions: Mapping[str, float],
    seed: int = 0,
    fixed_splits: Mapping[str, str] | None = None,
) -> Splits:
    """Split `samples` by whole scenes, approximating `fractions`. `seed` orders the scenes.

    `fixed_splits` maps scenes to splits that they must keep. Scenes with targets are assigned
    separately from the others, so that every split gets some.
    """
    scene_sizes = Counter(sample.group for sample in samples)
    target_scenes = {s.group for s in samples if any(label.target_name for label in s.labels)}
    assignments: dict[str, str] = {}
    for scenes in (target_scenes, scene_sizes.keys() - target_scenes):
        assignments |= _assign_splits(
            {scene: scene_sizes[scene] for scene in scenes}, fractions, seed, fixed_splits or {}
        )
    parts = {split: [s for s in samples if assignments[s.group] == split] for split in SPLITS}
    return {split: part for split, part in parts.items() if part}


def limit_background_fraction(
    splits: Splits, fraction: float | None, diagnostics: Diagnostics
) -> Splits:
    """Drop evenly spaced images without a box, until they are at most `fraction` of each split."""
    if fraction is None or fraction == 1:
        return splits
    if not 0 <= fraction < 1:
        raise MidgeError(f"--background must be in [0, 1], got {fraction}")
    limited = {}
    for split, samples in splits.items():
        empty = [index for index, sample in enumerate(samples) if not sample.labels]
        max_count = int((len(samples) - len(empty)) * fraction / (1 - fraction) + 1e-9)
        kept_count = min(len(empty), max_count)
        kept = {empty[step * len(empty) // kept_count] for step in range(kept_count)}
        dropped = set(empty) - kept
        for index in sorted(dropped):
            diagnostics.add_note("backgrounds dropped to satisfy --background", samples[index].path)
        limited[split] = [sample for index, sample in enumerate(samples) if index not in dropped]
    return limited


def find_leaks(keys: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Return the splits of each key that occurs in several. `keys` holds the keys of each split."""
    assignments: dict[str, list[str]] = {}
    for split, split_keys in keys.items():
        for key in dict.fromkeys(split_keys):
            assignments.setdefault(key, []).append(split)
    return {key: splits for key, splits in assignments.items() if len(splits) > 1}


def _assign_splits(
    scene_sizes: Mapping[str, int],
    fractions: Mapping[str, float],
    seed: int,
    fixed_splits: Mapping[str, str],
) -> dict[str, str]:
    """Return the split of each scene. Greedily, a scene goes to the split with the largest deficit.

    Once the remaining scenes are no more than the empty splits, they go to those.
    """
    total_count = sum(scene_sizes.values())
    assignments = {scene: fixed_splits[scene] for scene in scene_sizes if scene in fixed_splits}
    image_counts: Counter[str] = Counter()
    for scene, split in assignments.items():
        image_counts[split] += scene_sizes[scene]
    unassigned = sorted(
        scene_sizes.keys() - assignments.keys(),
        key=lambda scene: (
            -max(scene_sizes[scene], LARGE_SCENE_FRACTION * total_count),
            compute_digest(f"{seed} {scene!a}"),
        ),
    )
    for assigned_count, scene in enumerate(unassigned):
        empty = [split for split in fractions if not image_counts[split]]
        if len(unassigned) - assigned_count <= len(empty):
            assignments[scene] = empty[0]
        else:
            assignments[scene] = max(
                fractions, key=lambda split: fractions[split] * total_count - image_counts[split]
            )
        image_counts[assignments[scene]] += scene_sizes[scene]
    return assignments


def _match_scene(pattern: str, image_path: Path) -> str:
    try:
        match = re.search(pattern, image_path.name)
    except re.error as error:
        raise MidgeError(f"--scene {pattern}: not a regular expression: {error}") from None
    if not (scene := match and match[1 if match.re.groups else 0]):
        raise MidgeError(f"--scene {pattern} matches no scene in the name of {image_path}")
    return scene
