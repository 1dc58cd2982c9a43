import json

import numpy as np
import pytest
from PIL import Image

from midge import HandDetector, MidgeError
from vision.detectors import create_frame, write_detector


@pytest.fixture
def model(tmp_path):
    return write_detector(tmp_path / "model.onnx")


@pytest.mark.slow
def test_nms_with_classes_is_bit_exact_on_every_target(model):
    rng, classes = np.random.default_rng(0), set()
    detectors = [HandDetector(model, target) for target in ("reference", "host", "gap8")]
    for low in range(0, 250, 25):
        pixels = rng.integers(low, 256, (122, 162), np.uint8)
        reference, host, gap8 = (detector.compute_percept(pixels)[0] for detector in detectors)
        assert reference.tobytes() == host.tobytes() == gap8.tobytes()
        classes |= set(reference["class_index"].tolist())
    assert classes == {0, 1, 2}


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ((), ["palm"]),
        (("--classes", "all"), ["like", "fist", "palm"]),
        (("--classes", "fist"), ["fist"]),
        (("--classes", "fist, like"), ["like", "fist"]),
    ],
)
def test_detect_reports_selected_classes_best_first(midge, model, option, expected):
    Image.fromarray(create_frame()).save("a.png")
    record = json.loads(midge("detect", "a.png", "--model", model, "--json", *option)[1])
    assert [entry["class"] for entry in record["objects"]] == expected
    assert len(record["hands"]) == expected.count("palm")


def test_detector_without_palm_class_reports_all(tmp_path):
    detector = HandDetector(write_detector(tmp_path / "unnamed.onnx", ()), "reference")
    assert detector.detect(create_frame()).classes == ("2", "1", "0")


def test_detector_unknown_class_lists_choices(model):
    with pytest.raises(MidgeError, match="'ball' is not one of: palm, fist, like"):
        HandDetector(model, classes=["ball"])


def test_detector_name_count_mismatch_raises(tmp_path):
    with pytest.raises(MidgeError, match="has 3 score channels"):
        HandDetector(write_detector(tmp_path / "short.onnx", ("palm",)))
