"""`midge data merge` and `midge data split`: create a dataset from YOLO datasets."""

from collections.abc import Callable, Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.curation.report import Report
from midge.curation.scenes import (
    Splits,
    assign_scene,
    get_split_fractions,
    limit_background_fraction,
    split_by_scene,
)
from midge.curation.writer import open_dataset_output, write_splits
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.yolo import open_dataset_or_directory, read_split_entry


def merge(
    sets: Sequence[Path],
    out: Path,
    background: float | None = None,
    scene: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Merge the datasets `sets` into the directory `out`. Every image stays in its split.

    `background` is the maximum fraction of images without a box. `scene` is a regular expression
    that matches the scene in a file name. `overwrite` allows replacing a dataset that midge wrote.
    """
    return _write_combined(sets, out, background, scene, overwrite, lambda splits: splits)


def split(
    sets: Sequence[Path],
    out: Path,
    val: float = 0.1,
    test: float = 0.1,
    background: float | None = None,
    scene: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Report:
    """Pool the datasets `sets`, reassign whole scenes to splits, and write them to `out`.

    `val` and `test` are fractions of the images, and `seed` selects the assignment. The other
    parameters are those of `merge`.
    """
    fractions = get_split_fractions(val, test)

    def reassign_splits(splits: Splits) -> Splits:
        samples = [sample for part in splits.values() for sample in part]
        if len(scenes := {sample.group for sample in samples}) == 1 and len(fractions) > 1:
            raise MidgeError(f"cannot split without a leak: all images are of scene {scenes.pop()}")
        return split_by_scene(samples, fractions, seed)

    return _write_combined(sets, out, background, scene, overwrite, reassign_splits)


def _write_combined(
    sets: Sequence[Path],
    out: Path,
    background: float | None,
    scene: str | None,
    overwrite: bool,
    assign_splits: Callable[[Splits], Splits],
) -> Report:
    with open_dataset_output(out, overwrite) as output:
        diagnostics = Diagnostics()
        splits = read_datasets(sets, scene, diagnostics)
        splits = limit_background_fraction(assign_splits(splits), background, diagnostics)
        return write_splits(splits, output, diagnostics)


def read_datasets(sets: Sequence[Path], scene: str | None, diagnostics: Diagnostics) -> Splits:
    """Return the samples of `sets`, each with its scene.

    A directory that names no splits counts as training images.
    """
    splits: Splits = {}
    seen = set()
    diagnostics.input_paths += sets
    for dataset in (open_dataset_or_directory(path, "train") for path in sets):
        for reason in dataset.missing_splits.values():
            diagnostics.add_note("missing splits skipped", reason)
        dataset.report_assumptions(diagnostics)
        for name, entries in dataset.splits.items():
            for entry in entries:
                if (name, entry.resolve()) in seen:
                    continue
                seen.add((name, entry.resolve()))
                directory = entry if entry.is_dir() else None
                splits.setdefault(name, []).extend(
                    assign_scene(sample, directory, scene, diagnostics)
                    for sample in read_split_entry(entry, dataset.classes, diagnostics)
                )
    return splits
