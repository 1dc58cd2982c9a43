"""`midge data collect`: write the frames that passed review as a dataset."""

from collections.abc import Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.curation.report import Report
from midge.curation.scenes import (
    Splits,
    get_split_fractions,
    limit_background_fraction,
    split_by_scene,
)
from midge.curation.writer import open_dataset_output, write_splits
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import PALM, Label, Sample
from midge.labelling.records import Box, get_class_name
from midge.labelling.scene import Scene, open_scenes

DEFAULT_FRACTION = 0.1


def collect(
    frames: Path,
    out: Path,
    val: float = DEFAULT_FRACTION,
    test: float = DEFAULT_FRACTION,
    background: float | None = None,
    overwrite: bool = False,
) -> Report:
    """Write the passed frames below the directory `frames` as a dataset in `out`.

    A scene's split is stored the first time, so that no later round tests on training data. The
    other parameters are those of `midge.curation.combine.split`.
    """
    if out.resolve().is_relative_to(frames.resolve()):
        raise MidgeError(f"--out {out} must be outside {frames}, or it would be read as scenes")
    with open_dataset_output(out, overwrite) as output:
        diagnostics = Diagnostics()
        scenes = open_scenes(frames, diagnostics.errors.append)
        splits = assign_splits(frames, scenes, val, test)
        assignments = {sample.group: split for split, part in splits.items() for sample in part}
        for scene in scenes:
            if scene.name in assignments and not scene.read_split():
                scene.write_split(assignments[scene.name])
            if assignments.get(scene.name) in ("val", "test"):
                diagnostics.add_note(f"{assignments[scene.name]} scenes", scene.name)
            _report_omissions(scene, diagnostics)
        return write_splits(
            limit_background_fraction(splits, background, diagnostics), output, diagnostics
        )


def assign_splits(
    directory: Path,
    scenes: Sequence[Scene],
    val: float = DEFAULT_FRACTION,
    test: float = DEFAULT_FRACTION,
) -> Splits:
    """Return the passed frames by split. Raises MidgeError if train or val would have no box."""
    fractions = get_split_fractions(val, test)
    samples = [
        Sample(frame.path, tuple(map(_create_label, frame.boxes)), scene.name)
        for scene in scenes
        for frame in scene.frames
        if frame.state == "passed"
    ]
    if not any(sample.labels for sample in samples):
        raise MidgeError(
            f"{directory}: no box has passed review; run midge label, then midge review"
        )
    fixed_splits = {scene.name: split for scene in scenes if (split := scene.read_split())}
    splits = split_by_scene(samples, fractions, fixed_splits=fixed_splits)
    for split in ("train", "val"):
        if split in fractions and not any(sample.labels for sample in splits.get(split, [])):
            raise MidgeError(
                f"{directory}: no scene with boxes is left for the {split} split; review some "
                "frames of another scene, or give --val 0 if you will merge these with another "
                "dataset"
            )
    return splits


def _create_label(box: Box) -> Label:
    name = get_class_name(box)
    return Label(box[:4], name == PALM, class_name="" if name == PALM else name)


def _report_omissions(scene: Scene, diagnostics: Diagnostics) -> None:
    for frame in scene.frames:
        if frame.state != "passed":
            state = "not reviewed" if frame.state == "open" else frame.state
            diagnostics.add_note(f"frames left out as {state}", frame.path)
        if frame.decision and frame.decision.has_draft:
            diagnostics.add_note(
                "edits and marks left out, because no decision confirms them", frame.path
            )
    for path in scene.orphaned_paths:
        diagnostics.add_note("decisions left out because their frame was changed or removed", path)
