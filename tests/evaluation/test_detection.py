import json

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from midge.datasets.samples import Label
from midge.evaluation.detection import ImageResult, compute_metrics, select_threshold
from shared import DATA, needs_data

LEFT, RIGHT = (10, 10, 30, 50), (60, 10, 80, 50)


def create_result(labels, *detections):
    labels = [Label(tuple(np.divide(box, 100)), pose == "palm", pose) for box, pose in labels]
    boxes, scores = (np.array([pair[i] for pair in detections], float) for i in range(2))
    return ImageResult((100, 100), labels, boxes.reshape(-1, 4), scores)


def test_metrics_at_half_recall_match_coco():
    metrics = compute_metrics(
        [create_result([(LEFT, "palm")], (LEFT, 0.9)), create_result([(LEFT, "palm")])], 0.5
    )
    assert (metrics.precision, metrics.recall, metrics.hit_rate) == (1, 0.5, 0.5)
    assert (metrics.map50, metrics.map50_95, metrics.fitness) == pytest.approx([51 / 101] * 3)


def test_map_counts_loose_box_at_half_of_iou_thresholds():
    metrics = compute_metrics([create_result([(LEFT, "palm")], ((10, 10, 30, 39), 0.9))], 0.5)
    assert (metrics.map50, metrics.map50_95, metrics.fitness) == pytest.approx((1, 0.5, 0.55))


def test_hit_rate_counts_only_top_scoring_box():
    metrics = compute_metrics(
        [create_result([(LEFT, "palm")], (RIGHT, 0.9), (LEFT, 0.8), (LEFT, 0.7))], 0.5
    )
    assert (metrics.hit_rate, metrics.recall, metrics.precision) == (0, 1, 1 / 3)


@pytest.mark.parametrize(
    ("pose", "precision", "negative_rate"), [("peace", 1, None), ("fist", 0.5, 1)]
)
def test_precision_counts_fists_and_ignores_other_gestures(pose, precision, negative_rate):
    metrics = compute_metrics(
        [create_result([(LEFT, "palm"), (RIGHT, pose)], (RIGHT, 0.9), (LEFT, 0.8))], 0.5
    )
    assert (
        metrics.precision == metrics.map50 == precision and metrics.unwanted_rate == negative_rate
    )


@pytest.mark.parametrize("seed", range(8))
def test_map_on_crowded_images_with_tied_scores_matches_coco(seed):
    rng, results, annotations, detections = np.random.default_rng(seed), [], [], []

    def create_coco_record(box, **extra_fields):
        sides = (box[2:] - box[:2]).tolist()
        geometry = {"bbox": [*box[:2].tolist(), *sides], "area": sides[0] * sides[1]}
        return {"image_id": len(results), "category_id": 1} | geometry | extra_fields

    for _ in range(40):
        palms, boxes = (rng.normal(LEFT, 2, (rng.integers(n), 4)) for n in (4, 5))
        scores = np.sort(rng.integers(1, 20, len(boxes)))[::-1] / 20
        annotations += [
            create_coco_record(box, id=len(annotations) + n + 1, iscrowd=0)
            for n, box in enumerate(palms)
        ]
        detections += [
            create_coco_record(box, score=score) for box, score in zip(boxes, scores, strict=True)
        ]
        results.append(
            create_result([(box, "palm") for box in palms], *zip(boxes, scores, strict=True))
        )
    images = [{"id": image} for image in range(len(results))]
    ground_truth = COCO({"images": images, "annotations": annotations, "categories": [{"id": 1}]})
    scorer = COCOeval_faster(ground_truth, ground_truth.loadRes(detections), "bbox")
    scorer.run()
    metrics = compute_metrics(iter(results), 0.5)
    assert (metrics.map50_95, metrics.map50) == pytest.approx(scorer.stats[:2], abs=1e-9)


def test_select_threshold_meets_false_alarm_rate():
    backgrounds = [create_result([], (LEFT, score)) for score in np.linspace(0, 0.8, 200)]
    assert (
        0.03
        < compute_metrics(backgrounds, select_threshold(backgrounds, 0.05, 0.3)).false_alarms
        <= 0.05
    )


@pytest.mark.slow
@needs_data
def test_pretrained_detector_reaches_hit_rates_on_real_images(midge):
    stdout = midge("eval", DATA / "hands", "--json")[1]
    sets = {row["set"]: row for row in map(json.loads, stdout.splitlines())}
    assert sets["hagrid_near"]["hit_rate"] >= 0.95 and sets["hagrid_far"]["hit_rate"] >= 0.8
    assert sets["eduart"]["hit_rate"] >= 0.85 and sets["rooms"]["false_alarms"] <= 0.01
