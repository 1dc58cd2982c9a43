"""The summary of a dataset. Its field names are the keys that `midge data --json` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from midge.curation.scenes import Splits
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import Sample, list_target_names


@dataclass(frozen=True)
class Counts:
    """The numbers of images, scenes and boxes in one split."""

    pictures: int
    scenes: int
    palms: int
    """The number of boxes of all target classes."""
    other_boxes: int
    backgrounds: int
    """The number of images without a box."""
    classes: dict[str, int]
    """The number of boxes of each target class."""

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> "Counts":
        """Count the images, scenes and boxes of `samples`."""
        labels = [label for sample in samples for label in sample.labels]
        class_counts = Counter(label.target_name for label in labels if label.target_name)
        return cls(
            pictures=len(samples),
            scenes=len({sample.group for sample in samples}),
            palms=class_counts.total(),
            other_boxes=len(labels) - class_counts.total(),
            backgrounds=sum(not sample.labels for sample in samples),
            classes={name: class_counts[name] for name in list_target_names(samples)},
        )


@dataclass(frozen=True)
class Report:
    """The counts of each split, and the errors and notes of a `midge data` command."""

    splits: dict[str, Counts]
    errors: list[str]
    notes: list[str]
    palm_heights_px: list[float] | None = None
    """The 5th, 50th and 95th percentiles, with each image scaled to fit the camera's frame."""

    @classmethod
    def from_splits(cls, splits: Splits, diagnostics: Diagnostics) -> "Report":
        """Summarise `splits`, with the errors and notes of `diagnostics`."""
        counts = {split: Counts.from_samples(samples) for split, samples in splits.items()}
        for split in ("train", "val"):
            if split not in counts or not counts[split].palms:
                diagnostics.add_note("splits without target boxes, which training needs", split)
        return cls(counts, diagnostics.errors, diagnostics.notes)
