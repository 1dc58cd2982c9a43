"""Detection metrics: precision, recall, COCO's mAP, hit rate and false-alarm rate."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from midge.core.arrays import Array, Floats
from midge.core.boxes import compute_iou
from midge.datasets.samples import Label, get_boxes_px

MATCH_IOU = 0.5
MAP_IOUS = np.linspace(MATCH_IOU, 0.95, 10)
OVERLAP_IOU = 0.3


@dataclass(frozen=True)
class ImageResult:
    """One image's labels and detections. Boxes are in its pixels, by descending score."""

    shape: tuple[int, ...]
    labels: Sequence[Label]
    boxes: Floats
    scores: Floats
    classes: Sequence[str] = ()
    """The class name of each box."""
    is_outranked: bool = False
    """Whether a false detection of another class scores highest, which makes the frame a miss."""

    @property
    def positive_boxes(self) -> Floats:
        """The boxes of the target class."""
        return get_boxes_px([label for label in self.labels if label.is_palm], self.shape)

    @property
    def negative_boxes(self) -> Floats:
        """The boxes of objects that must not be detected."""
        return get_boxes_px([label for label in self.labels if label.is_negative], self.shape)

    @property
    def neutral_boxes(self) -> Floats:
        """The boxes on which a detection is ignored."""
        return get_boxes_px(
            [x for x in self.labels if not (x.is_palm or x.is_negative)], self.shape
        )


@dataclass(frozen=True)
class DetectionMetrics:
    """Two counts, then fractions in [0, 1], which are None if the set has no case to measure.

    The field names are the keys of `midge eval --json`.
    """

    frames: int
    palm_frames: int
    precision: float | None
    recall: float | None
    map50: float | None
    map50_95: float | None
    fitness: float | None
    hit_rate: float | None
    false_alarms: float | None
    unwanted_rate: float | None
    precision_curve: list[float] | None = None
    """The interpolated precision at the recalls 0, 0.01 and so on to 1, at an IoU of 0.5."""
    classes: "dict[str, DetectionMetrics] | None" = None
    """The metrics of each class. With several classes, the other fields are their means."""
    confusion: list[list[int]] | None = None
    """Box counts by true class and detected class. The last row and column mean none."""


def compute_metrics(results: Iterable[ImageResult], threshold: float) -> DetectionMetrics:
    """Return the metrics of `results`. All but mAP and fitness omit scores under `threshold`."""
    hits, alarms, negative_hits = (list[bool]() for _ in range(3))
    frame_count, positive_count, scores, match_bytes = 0, 0, array("d"), bytearray()
    for result in results:
        boxes, positives = result.boxes[result.scores >= threshold], result.positive_boxes
        frame_count, positive_count = frame_count + 1, positive_count + len(positives)
        overlaps = compute_iou(result.boxes, positives)
        is_on_positive = np.asarray((overlaps >= MATCH_IOU).any(axis=1))
        if len(positives):
            hits.append(len(boxes) > 0 and bool(is_on_positive[0]) and not result.is_outranked)
        if not result.labels:
            alarms.append(len(boxes) > 0)
        negative_hits += _find_overlapping(result.negative_boxes, boxes).tolist()
        is_scored = is_on_positive | ~_find_overlapping(result.boxes, result.neutral_boxes)
        scores.extend(result.scores[is_scored])
        match_bytes += _match_detections(overlaps[is_scored]).tobytes()
    matches = np.frombuffer(match_bytes, bool).reshape(-1, len(MAP_IOUS))
    is_correct = matches[np.greater_equal(scores, threshold), 0].tolist()
    ranked_matches = matches[np.negative(scores).argsort(kind="stable")]
    curves = [_compute_precision_curve(column, positive_count) for column in ranked_matches.T]
    ap_by_iou = [float(curve.mean()) for curve in curves]
    return DetectionMetrics(
        frames=frame_count,
        palm_frames=len(hits),
        precision=_compute_rate(is_correct) if positive_count else None,
        recall=sum(is_correct) / positive_count if positive_count else None,
        map50=ap_by_iou[0] if positive_count else None,
        map50_95=fmean(ap_by_iou) if positive_count else None,
        fitness=0.1 * ap_by_iou[0] + 0.9 * fmean(ap_by_iou) if positive_count else None,
        hit_rate=_compute_rate(hits),
        false_alarms=_compute_rate(alarms),
        unwanted_rate=_compute_rate(negative_hits),
        precision_curve=curves[0].round(4).tolist() if positive_count else None,
    )


def select_threshold(
    results: Iterable[ImageResult], max_false_alarm_rate: float, min_threshold: float
) -> float:
    """Return the lowest threshold at which the background images meet `max_false_alarm_rate`.

    It is a multiple of 0.01, at most 0.9 and at least `min_threshold`.
    """
    max_scores = [result.scores.max(initial=0) for result in results if not result.labels]
    quantile = (
        np.quantile(max_scores, 1 - max_false_alarm_rate, method="higher") if max_scores else 0
    )
    return max(min_threshold, min(0.9, float(np.floor(quantile * 100) + 1) / 100))


def _match_detections(overlaps: Floats) -> Array:
    """Return whether each detection matches a label, at each of MAP_IOUS.

    Matching is greedy, in the row order of the IoU matrix `overlaps`.
    """
    matches = np.zeros((len(overlaps), len(MAP_IOUS)), bool)
    is_unmatched = np.ones((len(MAP_IOUS), overlaps.shape[1]), bool)
    for box in np.flatnonzero((overlaps >= MATCH_IOU).any(axis=1)):
        candidates = overlaps[box] * is_unmatched
        matches[box] = candidates.max(axis=1) >= MAP_IOUS
        is_unmatched[matches[box], candidates[matches[box]].argmax(axis=1)] = False
    return matches


def _compute_precision_curve(ranked_matches: Array, positive_count: int) -> Floats:
    """Return COCO's interpolated precision at 101 recalls. Its mean is the average precision."""
    true_positives = ranked_matches.cumsum()
    precisions = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0)
    indices = np.searchsorted(true_positives / max(positive_count, 1), np.linspace(0, 1, 101))
    return np.maximum.accumulate(precisions[::-1])[::-1][indices]


def _find_overlapping(boxes: Floats, others: Floats) -> Array:
    return np.asarray((compute_iou(boxes, others) >= OVERLAP_IOU).any(axis=1))


def _compute_rate(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
