import json
from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

from midge.datasets.samples import Label
from midge.evaluation.classes import compute_class_metrics
from midge.evaluation.detection import ImageResult
from vision.detectors import create_frame, write_detector

NAMES = ("ball", "cone")
LEFT, RIGHT = (10, 10, 30, 50), (60, 10, 80, 50)


def create_result(labels, *detections):
    labels = [Label(tuple(np.divide(box, 100)), False, class_name=name) for box, name in labels]
    boxes, scores, names = ([detection[i] for detection in detections] for i in range(3))
    return ImageResult((100, 100), labels, np.reshape(boxes, (-1, 4)), np.array(scores), names)


def test_class_metrics_count_wrong_best_box_as_miss():
    results = [
        create_result([(LEFT, "ball")], (LEFT, 0.9, "ball")),
        create_result([(LEFT, "ball")], (RIGHT, 0.9, "cone"), (LEFT, 0.8, "ball")),
        create_result([(LEFT, "cone")], (LEFT, 0.9, "ball")),
        create_result([(LEFT, "cone")], (LEFT, 0.2, "cone")),
        create_result([], (LEFT, 0.6, "cone")),
        create_result([]),
    ]
    metrics = compute_class_metrics(results, NAMES, 0.5)
    assert [x.hit_rate for x in metrics.classes.values()] == [0.5, 0]
    assert (metrics.hit_rate, metrics.false_alarms, metrics.palm_frames) == (0.25, 0.5, 4)
    assert metrics.confusion == [[2, 0, 0], [1, 0, 1], [0, 2, 0]]


def test_class_map_matches_coco_on_random_detections():
    rng, results, annotations, detections = np.random.default_rng(0), [], [], []
    for image_id in range(60):
        true_index, index = rng.integers(2, size=2).tolist()
        box, score = np.add(LEFT, rng.normal(0, 3, 4)), rng.random()
        results.append(create_result([(LEFT, NAMES[true_index])], (box, score, NAMES[index])))
        truth = {"id": image_id + 1, "bbox": [10, 10, 20, 40], "area": 800, "iscrowd": 0}
        annotations.append(truth | {"image_id": image_id, "category_id": true_index})
        bbox = [*box[:2], *(box[2:] - box[:2])]
        detections.append(
            {"image_id": image_id, "category_id": index, "bbox": bbox, "score": score}
        )
    images, categories = ([{"id": i} for i in range(count)] for count in (60, 2))
    coco = COCO({"images": images, "categories": categories, "annotations": annotations})
    evaluator = COCOeval_faster(coco, coco.loadRes(detections), "bbox")
    evaluator.run()
    metrics = compute_class_metrics(results, NAMES, 0.5)
    assert (metrics.map50_95, metrics.map50) == pytest.approx(evaluator.stats[:2])


def test_eval_scores_classes_of_dataset_and_writes_plot(midge):
    Path("d").mkdir()
    Image.fromarray(create_frame()).save("d/a.png")
    Path("d/a.txt").write_text("0 .82 .37 .13 .18\n1 .2 .8 .1 .1")
    Path("d/classes.txt").write_text("like\npalm\n")
    command = ("eval", "d", "--model", write_detector(Path("m.onnx")))
    record = json.loads(midge(*command, "--json", "--out", "plots")[1])
    assert {name: x["recall"] for name, x in record["classes"].items()} == {"palm": 0, "like": 1}
    assert record["confusion"] == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    assert Path("plots/detection.png").stat().st_size > 10_000
    assert "  fist" in midge(*command, "--classes", "all")[1]
