"""Scenes: directories of frames, each with its proposals, decisions and split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from midge.camera.listing import IMAGE_SUFFIXES, scan_directory
from midge.core.boxes import compute_iou
from midge.core.cache import compute_digest
from midge.core.errors import MidgeError, log_warning
from midge.core.files import read_text, write_file
from midge.core.outputs import lock_output_files
from midge.core.progress import track_progress
from midge.datasets.samples import SPLITS
from midge.datasets.yolo_paths import normalize_unicode
from midge.labelling.journal import Journal
from midge.labelling.records import Box, Decision, Proposal

State = Literal["open", "passed", "failed", "discarded"]
STATES: tuple[State, ...] = ("open", "passed", "failed", "discarded")
SAME_BOX_IOU = 0.8


@dataclass
class Frame:
    """An image file, its `content` digest, and its latest records."""

    path: Path
    content: str
    proposal: Proposal | None = None
    decision: Decision | None = None

    @property
    def key(self) -> tuple[str, str]:
        """The key of this frame's records in `Journal.read_latest`."""
        return normalize_unicode(self.path.name), self.content

    @property
    def proposed_boxes(self) -> tuple[Box, ...]:
        return self.proposal.boxes if self.proposal else ()

    @property
    def boxes(self) -> tuple[Box, ...]:
        """The passed boxes if the frame has passed, and otherwise the proposed ones."""
        return (
            self.decision.boxes if self.decision and self.state == "passed" else self.proposed_boxes
        )

    @property
    def state(self) -> State:
        """The review state. A failed frame reopens when different boxes are proposed."""
        match self.decision:
            case Decision(verdict="pass"):
                return "passed"
            case Decision(verdict="discard"):
                return "discarded"
            case Decision(verdict="fail", boxes=boxes) if _is_same_boxes(
                boxes, self.proposed_boxes
            ):
                return "failed"
        return "open"


class Scene:
    """One directory of frames, and the files that store its records."""

    def __init__(self, name: str, contents: Mapping[Path, str]) -> None:
        """Load the scene `name`. `contents` maps each image path to its content digest."""
        self.name, self.directory = name, next(iter(contents)).parent
        self._proposals = Journal(self.directory / "proposals.jsonl", Proposal.from_dict)
        self._decisions = Journal(self.directory / "decisions.jsonl", Decision.from_dict)
        self._split_file = self.directory / "split.txt"
        self.frames = [Frame(path, content) for path, content in contents.items()]
        proposals = self._proposals.read_latest()
        for frame in self.frames:
            frame.proposal = proposals.get(frame.key)
        self._read_decisions()

    def _read_decisions(self) -> None:
        self._decisions_stamp = self._decisions.get_stamp()
        decisions = self._decisions.read_latest()
        for frame in self.frames:
            frame.decision = decisions.pop(frame.key, None)
        self.orphaned_paths = [self.directory / name for name, _ in sorted(decisions)]
        """The frames that were changed or removed after their decision."""

    def reserve_proposals(self) -> AbstractContextManager[None]:
        """Raise MidgeError if another command is labelling this scene; exclude it otherwise."""
        return lock_output_files([self._proposals.path], overwrite=True)

    def add_proposals(self, proposals: Sequence[tuple[Frame, Proposal]]) -> None:
        """Store `proposals`, and attach each to its frame."""
        with self._proposals.lock_file():
            self._proposals.append_records(proposal for _, proposal in proposals)
        for frame, proposal in proposals:
            frame.proposal = proposal

    @contextmanager
    def lock_decisions(self) -> Iterator[None]:
        """Exclude other writers during the block, and load what they wrote before it."""
        with self._decisions.lock_file():
            if self._decisions.get_stamp() != self._decisions_stamp:
                self._read_decisions()
            yield

    def add_decisions(self, decisions: Sequence[tuple[Frame, Decision]]) -> None:
        """Store `decisions`, and attach each to its frame. Requires `lock_decisions`."""
        self._decisions.append_records(decision for _, decision in decisions)
        self._decisions_stamp = self._decisions.get_stamp()
        for frame, decision in decisions:
            frame.decision = decision

    def compute_certainties(self) -> list[float]:
        """Return each frame's certainty, halved per adjacent frame with a different box count."""
        counts = [len(frame.proposed_boxes) for frame in self.frames]
        return [
            (frame.proposal.certainty if frame.proposal else 0)
            / 2 ** sum(count != counts[index] for count in counts[max(index - 1, 0) : index + 2])
            for index, frame in enumerate(self.frames)
        ]

    def get_progress(self) -> dict[str, int]:
        """Return the frame counts: in total, with a box, and in each review state."""
        states = Counter(frame.state for frame in self.frames)
        totals = {"frames": len(self.frames), "with_box": sum(bool(f.boxes) for f in self.frames)}
        return totals | {state: states[state] for state in STATES}

    def read_split(self) -> str | None:
        """Return the split in the scene's split.txt, or None if it has none yet."""
        if not self._split_file.exists():
            return None
        if (split := read_text(self._split_file).strip().lower()) not in SPLITS:
            raise MidgeError(f"{self._split_file}: expected train, val or test, got {split!r:.60}")
        return split

    def write_split(self, split: str) -> None:
        """Store `split`. Raises MidgeError if another command has stored a different one."""
        with lock_output_files([self._split_file], overwrite=True):
            if (existing := self.read_split()) not in (None, split):
                raise MidgeError(
                    f"{self._split_file} was set to {existing} by another command: run this again"
                )
            write_file(self._split_file, f"{split}\n")


def open_scenes(directory: Path, on_error: Callable[[str], None] = log_warning) -> list[Scene]:
    """Return a scene for each directory with images in or below `directory`.

    `on_error` is called with a message for each image or subdirectory that cannot be read.
    """
    if not directory.is_dir():
        raise MidgeError(f"{directory}: not a directory")
    root, listing = directory.resolve(), scan_directory(directory, IMAGE_SUFFIXES)
    relative_paths = {parent.relative_to(directory) for parent in {x.parent for x in listing.files}}
    directories = {directory / x for path in relative_paths for x in (path, *path.parents)}
    for link in filter(Path.is_symlink, [*sorted(directories), *listing.files]):
        if not link.resolve().is_relative_to(root):
            raise MidgeError(f"{link} is a symlink to a target outside {directory}: use a copy")
    scenes: dict[Path, dict[Path, str]] = defaultdict(dict)
    for path in track_progress(sorted(listing.files, key=lambda x: x.parent), "Reading frames"):
        try:
            content = compute_content_digest(path)
        except OSError as error:
            listing.errors.append(f"{path}: {error.strerror}")
        else:
            scenes[path.parent][path] = content
    if not scenes:
        causes = listing.errors or ["no images; a scene is a directory of images, not a video"]
        raise MidgeError(f"{directory}: {causes[0]}")
    for message in listing.errors:
        on_error(message)
    for message in listing.get_warnings():
        log_warning(message)
    return [
        Scene(root.name if path == directory else path.relative_to(directory).as_posix(), contents)
        for path, contents in scenes.items()
    ]


def compute_content_digest(path: Path) -> str:
    """Return the digest that identifies the content of the file at `path` in the journals."""
    status = path.stat()
    return _hash_file(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(2**17)
def _hash_file(path: Path, *stamp: int) -> str:
    """Return the digest of `path`, cached by `stamp` so that a page reload reads no frame again."""
    return compute_digest(path.read_bytes())[:16]


def _is_same_boxes(first: Sequence[Box], second: Sequence[Box]) -> bool:
    if not first or len(first) != len(second):
        return len(first) == len(second)
    overlaps = compute_iou(*(np.array([box[:4] for box in boxes]) for boxes in (first, second)))
    is_same_class = np.array([[a[4:] == b[4:] for b in second] for a in first])
    return bool(((overlaps * is_same_class).max(axis=1) >= SAME_BOX_IOU).all())
