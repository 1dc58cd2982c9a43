"""Labelled images, the names of splits and classes, and grouping by person or scene."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midge.core.arrays import Floats
from midge.core.errors import MidgeError

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = (
    {"train", "training", "trainval"},
    {"val", "valid", "validation"},
    {"test", "testing"},
)
PALM = "palm"
"""The class of a raised open palm, and of any target that has no name."""
GESTURE_NAMES = (PALM, "fist", "like", "dislike", "peace", "one")
PALM_NAMES = frozenset(["palm", "palms", "openpalm", "openhand", "stop"])
NEGATIVE_POSES = frozenset(["", "fingers0", "fist", "no_gesture"])
"""Fists, lowered hands, and other classes with no declared pose. A detection of one is false."""
NON_TARGET_NAMES = frozenset(["other", "otherhand", "nogesture", "nottarget"])
"""Classes that collect everything else, and that no detector learns."""


@dataclass(frozen=True)
class Label:
    """One annotated box. If a detector lacks its class, it is a negative or else ignored."""

    box: tuple[float, float, float, float]
    """x0, y0, x1, y1 normalized to the width and height of the upright image."""
    is_palm: bool
    """Whether a detector of the single class `palm` has to find it."""
    pose: str = ""
    class_name: str = ""
    """The class that a detector can learn from it, if that is not `palm`."""

    @property
    def target_name(self) -> str:
        """The class that a detector can learn from this box; empty if there is none."""
        return self.class_name or (PALM if self.is_palm else "")

    @property
    def is_negative(self) -> bool:
        return not self.is_palm and self.pose in NEGATIVE_POSES

    def get_class_index(self, class_names: Sequence[str]) -> int | None:
        """Return the index of this box's class in a detector's `class_names`, or None."""
        for name in (self.class_name, PALM if self.is_palm else self.pose):
            if name in class_names and (self.is_palm or name != PALM):
                return class_names.index(name)
        return None


@dataclass(frozen=True)
class Sample:
    """An image file and its labels."""

    path: Path
    labels: tuple[Label, ...]
    group: str = ""
    """The person or scene; empty if unknown."""


def parse_split_name(name: str) -> str | None:
    """Return the split that all of `name` denotes, such as Validation or train2017, or None."""
    word = name.lower().rstrip("0123456789")
    return next((split for split, s in zip(SPLITS, _SPLIT_NAMES, strict=True) if word in s), None)


def is_hand_name(name: str) -> bool:
    """Return whether the class `name` means an open palm or a hand."""
    return _normalize_name(name) in PALM_NAMES | {"hand", "hands"}


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


@dataclass(frozen=True)
class TargetClasses:
    """The classes of a dataset that a detector learns."""

    names: dict[str, str]
    """The detector's name for each of the dataset's. Synonyms of `palm` are merged."""
    palm_names: frozenset[str]
    """The dataset's classes that a detector of the single class `palm` has to find."""

    def list_inferred_names(self) -> list[str]:
        """Return the classes that count as the single target under another name than `palm`."""
        is_single = len(set(self.names.values())) == 1
        return sorted(x for x in self.palm_names - {PALM} if is_single or self.names[x] == PALM)

    def create_label(self, box: tuple[float, float, float, float], name: str, pose: str) -> Label:
        """Return the label of `box`, which has the dataset's class `name` and `pose`."""
        target_name = self.names.get(name, "")
        if _normalize_name(name) == "other" and len(set(self.names.values())) > 1:
            pose = pose or "other"  # It may resemble any of the classes, so it is ignored.
        return Label(box, name in self.palm_names, pose, "" if target_name == PALM else target_name)


def select_targets(
    names: Iterable[str], selected_names: Sequence[str], source: Path
) -> TargetClasses:
    """Return the target classes among the class `names` of the dataset at `source`.

    If the user has `selected_names`, they form the only class.
    """
    normalized_names = {name: _normalize_name(name) for name in names}
    if unknown := [name for name in selected_names if name not in normalized_names]:
        class_list = ", ".join(normalized_names)
        raise MidgeError(
            f"{source} has no class {unknown[0]!r}; its classes are: {class_list:.400}"
        )
    targets = list(selected_names) or [
        name for name, normalized in normalized_names.items() if normalized not in NON_TARGET_NAMES
    ]
    palms = (
        list(selected_names)
        or [name for name in targets if normalized_names[name] in PALM_NAMES]
        or list(filter(is_hand_name, targets))
        or [name for name in targets if len(targets) == 1 and normalized_names[name] != "fist"]
    )
    # Beside classes that are no gestures, a `stop` may be a traffic sign and a `hand` any hand.
    has_hand_context = len(targets) == len(palms) or any(
        normalized_names[name] in {*GESTURE_NAMES, *PALM_NAMES} - {"stop"} for name in targets
    )
    is_palm_name = has_hand_context and any(map(is_hand_name, palms))
    merged_name = PALM if is_palm_name else "+".join(sorted(palms))
    return TargetClasses(
        {name: merged_name if name in palms else name for name in targets}, frozenset(palms)
    )


def list_target_names(samples: Iterable[Sample]) -> list[str]:
    """Return the classes that `samples` have boxes of: `palm` first, then alphabetically."""
    names = {label.target_name for sample in samples for label in sample.labels} - {""}
    return sorted(names, key=lambda name: (name != PALM, name))


def get_boxes_px(labels: Sequence[Label], shape: Sequence[int]) -> Floats:
    """Return the Nx4 boxes of `labels`, in pixels of an image of `shape` (height, width, ...)."""
    height, width = shape[:2]
    return np.array([label.box for label in labels]).reshape(-1, 4) * (width, height, width, height)


def get_group_keys(samples: Sequence[Sample]) -> list[str]:
    """Return the group of each of `samples`, or its file name if its directory has one group."""
    groups: dict[Path, set[str]] = defaultdict(set)
    for sample in samples:
        groups[sample.path.parent].add(sample.group)
    return [s.group if len(groups[s.path.parent]) > 1 else s.path.name for s in samples]


def split_holdout(samples: Sequence[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Return the kept and the held-out `samples`, with no group in both.

    A group is held out with probability `fraction`, by a hash of its key.
    """
    parts: tuple[list[Sample], list[Sample]] = ([], [])
    for sample, key in zip(samples, get_group_keys(samples), strict=True):
        parts[zlib.crc32(key.encode(errors="replace")) < fraction * 2**32].append(sample)
    return parts
