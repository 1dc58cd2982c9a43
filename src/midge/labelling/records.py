"""The stored records of a frame. Their field names are the keys in the journal files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from midge.datasets.samples import PALM

Box: TypeAlias = tuple[float, float, float, float] | tuple[float, float, float, float, str]
"""x0, y0, x1, y1 normalized to the upright frame's size, then the class unless it is `palm`."""
Verdict: TypeAlias = Literal["pass", "fail", "discard", "open"]
MAX_BOXES, MAX_NAME_LENGTH = 32, 100


def create_box(corners: Sequence[float], class_name: str) -> Box:
    """Return the box of `corners` (x0, y0, x1, y1) and `class_name`."""
    x0, y0, x1, y1 = corners
    return (x0, y0, x1, y1) if class_name == PALM else (x0, y0, x1, y1, class_name)


def get_class_name(box: Box) -> str:
    """Return the class of `box`."""
    return box[4] if len(box) == 5 else PALM


def is_class_name(name: object) -> bool:
    """Return whether `name` is one line of text, without surrounding spaces."""
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    return is_text and 0 < len(str(name)) <= MAX_NAME_LENGTH


@dataclass(frozen=True)
class Proposal:
    """A model's candidate boxes and scores for one frame."""

    frame: str
    """The frame's file name."""
    content: str
    """A digest of the file, so that a new recording under the same name inherits no boxes."""
    model: str
    threshold: float
    candidates: tuple[Box, ...]
    scores: tuple[float, ...]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the proposal in `stored`. Raises ValueError, TypeError or KeyError if invalid."""
        candidates, scores = _parse_boxes(stored["candidates"]), tuple(map(float, stored["scores"]))
        threshold = float(stored["threshold"])
        if len(candidates) != len(scores) or not all(0 <= x <= 1 for x in (threshold, *scores)):
            raise ValueError("expected a threshold and one score per candidate, all in [0, 1]")
        frame, content, model = (str(stored[key]) for key in ("frame", "content", "model"))
        return cls(frame, content, model, threshold, candidates, scores)

    @property
    def boxes(self) -> tuple[Box, ...]:
        """The candidates whose score reaches the threshold."""
        pairs = zip(self.candidates, self.scores, strict=True)
        return tuple(box for box, score in pairs if score >= self.threshold)

    @property
    def certainty(self) -> float:
        """The smallest distance of a score from the threshold, normalized to [0, 1]."""
        below = [1 - x / self.threshold for x in self.scores if x < self.threshold]
        above = [1 - (1 - x) / (1.001 - self.threshold) for x in self.scores if x >= self.threshold]
        return min(below + above, default=1.0)


@dataclass(frozen=True)
class Decision:
    """The user's verdict on one frame, and any unconfirmed edits."""

    frame: str
    content: str
    verdict: Verdict
    """`open` reverts an earlier decision."""
    boxes: tuple[Box, ...]
    """The boxes that the verdict applies to."""
    edited_boxes: tuple[Box, ...] | None = None
    """The user's boxes, if they were edited and have not been passed."""
    marked: bool | None = None
    """The frame's fail mark on a sheet, if it was toggled and the sheet has not been passed."""

    @property
    def has_draft(self) -> bool:
        return self.edited_boxes is not None or self.marked is not None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the decision in `stored`. Raises ValueError, TypeError or KeyError if invalid."""
        if (verdict := stored["verdict"]) not in ("pass", "fail", "discard", "open"):
            raise ValueError(f"verdict must be pass, fail, discard or open, got {verdict!r:.60}")
        if not isinstance(marked := stored.get("marked"), bool | None):
            raise ValueError(f"marked must be true or false, got {marked!r}")
        edited = stored.get("edited_boxes")
        frame, content, boxes = str(stored["frame"]), str(stored["content"]), stored["boxes"]
        edited_boxes = None if edited is None else _parse_boxes(edited)
        return cls(frame, content, verdict, _parse_boxes(boxes), edited_boxes, marked)


def _parse_boxes(stored: Any) -> tuple[Box, ...]:
    if not isinstance(stored, list | tuple) or len(stored) > MAX_BOXES:
        raise ValueError(f"expected a list of at most {MAX_BOXES} boxes")
    boxes = []
    for values in stored:
        *corners, name = values if len(values) == 5 else (*values, PALM)
        if not is_class_name(name):
            raise ValueError(f"expected a class name after the corners, got {name!r:.60}")
        x0, y0, x1, y1 = (round(float(value), 5) for value in corners)
        if not (0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1):
            raise ValueError(f"expected a nonempty box x0, y0, x1, y1 in [0, 1], got {corners}")
        boxes.append(create_box((x0, y0, x1, y1), name))
    return tuple(boxes)
