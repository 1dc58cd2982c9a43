"""The server-side state of the review page. Requests name frames by id, never by path."""

import io
import threading
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from midge.camera.images import read_image
from midge.camera.scaling import downscale_image
from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.labelling.class_list import list_review_classes
from midge.labelling.hints import suggest_collect_command
from midge.labelling.records import MAX_BOXES, Decision
from midge.labelling.scene import Frame, Scene, compute_content_digest, open_scenes

MAX_SIDE_PX = 1280


class StaleFrameError(MidgeError):
    """A request for a frame whose file or decision has changed since the page loaded it."""


class UnknownFrameError(StaleFrameError):
    """A request for a frame id that is not in the directory."""


class Review:
    """Thread-safe access to the frames and decisions below one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._lock = directory.resolve(), threading.Lock()
        self._load_scenes()
        if not any(frame.proposal or frame.decision for _, frame in self._by_id.values()):
            raise MidgeError(f"{directory}: nothing to review yet; run midge label on it first")

    def list_frames(self) -> dict[str, Any]:
        """Return all frames for the page, reloaded from the disk to include new proposals."""
        with self._lock:
            self._load_scenes()
            frames = [
                _serialize_frame(scene, frame) | {"certainty": round(certainty, 4)}
                for scene in self.scenes
                for frame, certainty in zip(scene.frames, scene.compute_certainties(), strict=True)
            ]
            classes = list_review_classes(self.directory, self.scenes)
        return {
            "directory": str(self.directory),
            "classes": classes,
            "max_box_count": MAX_BOXES,
            "frames": frames,
        }

    def encode_image(self, frame_id: str) -> bytes:
        """Return the frame `frame_id` as a PNG, upright and grayscale like the network's input."""
        _, frame = self._get_frame(frame_id)
        if not frame.path.exists() or compute_content_digest(frame.path) != frame.content:
            raise StaleFrameError(f"{frame.path} has been changed or removed")
        png = io.BytesIO()
        pixels = downscale_image(read_image(frame.path), MAX_SIDE_PX)
        Image.fromarray(pixels).save(png, "PNG", compress_level=1)
        return png.getvalue()

    def save_decisions(self, updates: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Store `updates`, and return their frames.

        An update has the fields of a Decision, the frame's `id`, and the `revision` of the
        decision that it replaces. If one is stale, StaleFrameError is raised and none is stored.
        """
        with self._lock, ExitStack() as stack:
            changes: dict[Scene, list[tuple[Frame, Decision]]] = defaultdict(list)
            revisions = {}
            for update in updates:
                scene, frame = self._get_frame(update["id"])
                identity = {"frame": frame.path.name, "content": frame.content}
                changes[scene].append((frame, Decision.from_dict(update | identity)))
                revisions[frame.path] = update.get("revision")
            # A fixed order, so that two servers cannot deadlock.
            for scene in sorted(changes, key=lambda scene: scene.directory):
                stack.enter_context(scene.lock_decisions())
                for frame, decision in changes[scene]:
                    # An identical decision is a retry of a request whose response was lost.
                    if decision != frame.decision and revisions[frame.path] != _compute_revision(
                        frame
                    ):
                        raise StaleFrameError(f"{frame.path} was reviewed in another tab")
            for scene, decisions in changes.items():
                scene.add_decisions(decisions)
            return [_serialize_frame(*self._get_frame(update["id"])) for update in updates]

    def suggest_command(self) -> str:
        """Return the shell command for the next step. Raises MidgeError if it would fail."""
        with self._lock:
            self._load_scenes()
            return suggest_collect_command(self.directory, self.scenes)

    def _get_frame(self, frame_id: str) -> tuple[Scene, Frame]:
        if frame_id not in self._by_id:
            raise UnknownFrameError(f"no frame has the id {frame_id!r}")
        return self._by_id[frame_id]

    def _load_scenes(self) -> None:
        self.scenes = open_scenes(self.directory)
        self._by_id = {
            _compute_frame_id(frame): (scene, frame)
            for scene in self.scenes
            for frame in scene.frames
        }


def _compute_frame_id(frame: Frame) -> str:
    return compute_digest(bytes(frame.path), frame.content)[:16]


def _compute_revision(frame: Frame) -> str | None:
    return compute_digest(repr(frame.decision))[:16] if frame.decision else None


def _serialize_frame(scene: Scene, frame: Frame) -> dict[str, Any]:
    proposal = frame.proposal
    candidates = zip(proposal.candidates, proposal.scores, strict=True) if proposal else ()
    return {
        "id": _compute_frame_id(frame),
        "scene": scene.name,
        "name": frame.path.name,
        "state": frame.state,
        "labelled": proposal is not None,
        "boxes": frame.boxes,
        "proposed": frame.proposed_boxes,
        "candidates": [{"box": box, "score": score} for box, score in candidates],
        "decision": asdict(frame.decision or Decision(frame.path.name, frame.content, "open", ())),
        "revision": _compute_revision(frame),
    }
