"""`midge label`: propose a model's boxes for the open and the failed frames."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np

from midge.camera.images import read_image
from midge.core.cache import compute_digest
from midge.core.locks import lock_directory
from midge.core.progress import track_progress
from midge.datasets.diagnostics import Diagnostics
from midge.labelling.class_list import read_class_list, validate_class_names, write_class_list
from midge.labelling.records import Proposal, create_box
from midge.labelling.scene import Frame, Scene, open_scenes
from midge.vision.hands import ALL_CLASSES, HandDetector
from midge.vision.pretrained import model_path

MIN_CANDIDATE_SCORE = 0.1
"""Candidates below the threshold are stored too: they measure certainty, and can be accepted."""
FRAMES_PER_WRITE = 200


@dataclass(frozen=True)
class LabelResult:
    """The scenes after labelling, the number of new proposals, and the unreadable files' errors."""

    scenes: list[Scene]
    proposal_count: int
    errors: list[str]


def label(
    frames: Path,
    model: str | Path = "hand",
    threshold: float | None = None,
    classes: str | Sequence[str] | None = None,
) -> LabelResult:
    """Append the proposals of `model` to each scene below the directory `frames`.

    `threshold` defaults to the model's. Frames that have a proposal of the same model and threshold
    are skipped, so an interrupted run resumes. `classes` has the names to label, which `model` need
    not have, or is "all". They are stored with `frames`, as the default for later calls.
    """
    diagnostics, proposal_count = Diagnostics(), 0
    scenes = open_scenes(frames, diagnostics.errors.append)
    with lock_directory(frames):
        proposer = _Proposer(model, threshold, classes or read_class_list(frames) or None)
        write_class_list(frames, proposer.class_names)
        queue = [
            (scene, frame)
            for scene in scenes
            for frame in filter(proposer.needs_proposal, scene.frames)
        ]
        for scene, pairs in itertools.groupby(track_progress(queue, "Labelling"), itemgetter(0)):
            proposals = proposer.generate_proposals((frame for _, frame in pairs), diagnostics)
            with scene.reserve_proposals():
                while batch := list(itertools.islice(proposals, FRAMES_PER_WRITE)):
                    scene.add_proposals(batch)
                    proposal_count += len(batch)
    return LabelResult(scenes, proposal_count, diagnostics.errors)


class _Proposer:
    def __init__(
        self, model: str | Path, threshold: float | None, classes: str | Sequence[str] | None
    ) -> None:
        self._detector = detector = HandDetector(model, threshold=threshold)
        default_classes = detector.reported_classes
        if isinstance(classes, str):
            classes = detector.class_names if classes == ALL_CLASSES else [classes]
        self.class_names = validate_class_names(classes or [*default_classes.values()], "classes")
        detector.reported_classes = {
            i: name for i, name in enumerate(detector.class_names) if name in self.class_names
        }
        is_default = detector.reported_classes == default_classes
        selection = () if is_default else (repr(detector.reported_classes),)
        self._model_digest = compute_digest(model_path(model).read_bytes(), *selection)[:16]
        self._threshold = self._detector.threshold
        self._detector.threshold = min(MIN_CANDIDATE_SCORE, self._threshold)

    def needs_proposal(self, frame: Frame) -> bool:
        previous_settings = frame.proposal and (frame.proposal.model, frame.proposal.threshold)
        return frame.state in ("open", "failed") and previous_settings != (
            self._model_digest,
            self._threshold,
        )

    def generate_proposals(
        self, frames: Iterable[Frame], diagnostics: Diagnostics
    ) -> Iterator[tuple[Frame, Proposal]]:
        for frame in frames:
            with diagnostics.collect_errors():
                yield frame, self._create_proposal(frame)

    def _create_proposal(self, frame: Frame) -> Proposal:
        image = read_image(frame.path)
        hands = self._detector.detect(image)
        boxes = (hands.boxes.astype(float) / np.tile(image.shape[::-1], 2)).round(5)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        candidates = tuple(
            map(create_box, boxes[has_area].tolist(), itertools.compress(hands.classes, has_area))
        )
        scores = tuple(hands.scores[has_area].astype(float).round(5).tolist())
        return Proposal(
            frame.path.name, frame.content, self._model_digest, self._threshold, candidates, scores
        )
