import numpy as np

from midge import FlowEstimator, HandDetector
from midge.evaluation.flow import FloatEstimator
from midge.evaluation.hands import FloatDetector


def test_float_estimator_is_close_to_the_quantized_one_but_not_equal(palm_frame):
    pair = palm_frame[0], np.roll(palm_frame[0], 2, axis=1)
    exact, quantized = (x().estimate(*pair).vectors_px for x in (FloatEstimator, FlowEstimator))
    assert 0 < np.abs(exact - quantized).mean() < 0.2


def test_float_detector_is_close_to_the_quantized_one_but_not_equal(palm_frame):
    exact, quantized = (x().detect(palm_frame[0]).boxes[0] for x in (FloatDetector, HandDetector))
    assert 0 < np.abs(exact - quantized).max() < 2
