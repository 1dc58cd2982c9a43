"""Metrics of a detector with any classes: for each class, their means, and a confusion matrix."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from midge.core.boxes import compute_iou
from midge.datasets.samples import Label, get_boxes_px
from midge.evaluation.detection import MATCH_IOU, DetectionMetrics, ImageResult, compute_metrics

_MEAN_KEYS = ("precision", "recall", "map50", "map50_95", "fitness", "hit_rate", "unwanted_rate")


def compute_class_metrics(
    results: Sequence[ImageResult], class_names: Sequence[str], threshold: float
) -> DetectionMetrics:
    """Return the metrics of `results`, whose detections are of `class_names`, at `threshold`.

    With several classes, each metric is the mean over the classes that have a value. False alarms
    count a detection of any class.
    """
    indices = [[label.get_class_index(class_names) for label in x.labels] for x in results]
    pairs = list(zip(results, indices, strict=True))
    marked = [(_mark_outranked(x, labels, class_names), labels) for x, labels in pairs]
    by_class = {
        name: compute_metrics((_select_class(*pair, index, name) for pair in marked), threshold)
        for index, name in enumerate(class_names)
    }
    confusion = np.zeros((len(class_names) + 1,) * 2, int)
    for result, label_indices in pairs:
        for row, column in _match_classes(result, label_indices, class_names, threshold):
            confusion[row, column] += 1
    if len(class_names) == 1:
        return replace(
            by_class[class_names[0]],
            precision_curve=None,
            classes=by_class,
            confusion=confusion.tolist(),
        )
    values = {
        key: [getattr(x, key) for x in by_class.values() if getattr(x, key) is not None]
        for key in _MEAN_KEYS
    }
    alarms = [bool((x.scores >= threshold).any()) for x in results if not x.labels]
    return DetectionMetrics(
        frames=len(results),
        palm_frames=sum(any(index is not None for index in labels) for labels in indices),
        false_alarms=fmean(alarms) if alarms else None,
        classes=by_class,
        confusion=confusion.tolist(),
        **{key: fmean(value) if value else None for key, value in values.items()},  # type: ignore[arg-type]
    )


def _mark_outranked(
    result: ImageResult, label_indices: Sequence[int | None], class_names: Sequence[str]
) -> ImageResult:
    """Return `result`, outranked if its best detection matches no label of the same class."""
    if not result.classes or not result.labels:
        return result
    overlaps = compute_iou(result.boxes[:1], get_boxes_px(result.labels, result.shape))[0]
    is_same_class = np.array([x == class_names.index(result.classes[0]) for x in label_indices])
    return replace(result, is_outranked=not (is_same_class & (overlaps >= MATCH_IOU)).any())


def _select_class(
    result: ImageResult, label_indices: Sequence[int | None], index: int, name: str
) -> ImageResult:
    """Return `result` for the class `name` alone. Labels of the other classes become negatives."""
    labels = [
        replace(label, is_palm=False)
        if label_index is None
        else Label(label.box, label_index == index)
        for label, label_index in zip(result.labels, label_indices, strict=True)
    ]
    is_kept = np.array([x == name for x in result.classes], bool)
    return replace(
        result, labels=labels, boxes=result.boxes[is_kept], scores=result.scores[is_kept]
    )


def _match_classes(
    result: ImageResult,
    label_indices: Sequence[int | None],
    class_names: Sequence[str],
    threshold: float,
) -> list[tuple[int, int]]:
    """Return the true and the detected class index of each box of `result`; -1 means none.

    Detections are matched to labels of any class, by descending score. Those on an ignored label
    are omitted.
    """
    is_detected = result.scores >= threshold
    overlaps = compute_iou(result.boxes[is_detected], get_boxes_px(result.labels, result.shape))
    unmatched, pairs = set(range(len(result.labels))), []
    for row, name in zip(overlaps, result.classes, strict=False):
        match = max(unmatched, key=row.__getitem__, default=None)
        if match is None or row[match] < MATCH_IOU:
            pairs.append((-1, class_names.index(name)))
            continue
        unmatched.remove(match)
        if (true_index := label_indices[match]) is not None:
            pairs.append((true_index, class_names.index(name)))
        elif result.labels[match].is_negative:
            pairs.append((-1, class_names.index(name)))
    return pairs + [(x, -1) for i in unmatched if (x := label_indices[i]) is not None]
