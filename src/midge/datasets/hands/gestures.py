"""The training role of a label, by its class and, for a hand, its gesture and size."""

from dataclasses import dataclass

from midge.datasets.labelled_frame import NEGATIVE, NEUTRAL, POSITIVE
from midge.datasets.samples import GESTURE_NAMES, PALM, Label

POSE_CLASSES = {
    **dict.fromkeys(["four", "fingers4", "stop"], PALM),
    **dict.fromkeys(["fingers2", "peace_inverted"], "peace"),
    "fingers0": "fist",
    "fingers1": "one",
}
"""Poses that are a variant of a gesture, such as a palm with the thumb folded in."""
CLOSED_POSES = frozenset(["call", "dislike", "like", "mute"])
"""Gestures that resemble a fist. They are negatives for a detector of palms alone."""
DISTINCT_POSES = frozenset(["call", "fingers3", "ok", "rock", "three", "three2"])
"""Gestures that differ from all of GESTURE_NAMES. They are negatives for a gesture detector."""
MIN_FINGERS_VISIBLE_PX = 18
"""Under this height, single fingers are not reliably resolved."""
MIN_GESTURE_HEIGHT_PX = 10
"""Under this height, the only gesture to detect is the palm."""


@dataclass(frozen=True)
class RoleAssigner:
    """A function from a label and its height in pixels to its role for `class_names`."""

    class_names: tuple[str, ...] = (PALM,)

    def __call__(self, label: Label, height_px: float) -> int:
        names, index = self.class_names, label.get_class_index(self.class_names)
        if index is None and POSE_CLASSES.get(label.pose) in names:
            index = names.index(POSE_CLASSES[label.pose])
        if index is not None:
            is_tiny = height_px < MIN_GESTURE_HEIGHT_PX
            if is_tiny and PALM in names and names[index] in GESTURE_NAMES[1:]:
                return NEGATIVE if names[index] == "fist" else NEUTRAL
            return POSITIVE + index
        if label.is_negative:
            return NEGATIVE
        is_resolved = height_px >= MIN_FINGERS_VISIBLE_PX
        if names != (PALM,):
            return NEGATIVE if is_resolved and label.pose in DISTINCT_POSES else NEUTRAL
        if label.pose in CLOSED_POSES:
            return NEGATIVE if is_resolved else NEUTRAL
        return NEUTRAL if is_resolved else POSITIVE
