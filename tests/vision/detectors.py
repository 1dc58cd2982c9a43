"""A one-layer detector of three classes, and a frame that it fires on."""

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from midge.compiler.frontend.metadata import Metadata

NAMES = ("palm", "fist", "like")


def write_detector(path, class_names=NAMES):
    """Write a detector whose class c fires on cells with a bright row 3 c + 1."""
    weights = np.zeros((3, 1, 10, 10), np.float32)
    weights[[0, 1, 2], 0, [1, 4, 7]] = 1
    constants = {
        "weights": weights,
        "bias": np.full(3, -7, np.float32),
        "box_weights": np.random.default_rng(0).uniform(0, 0.4, (4, 1, 10, 10)).astype(np.float32),
        "box_bias": np.full(4, 8, np.float32),
    }
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        detector (float[1,1,122,162] frame) => (float[1,3,15,20] score, float[1,4,15,20] sides) {
            logits = Conv<strides=[8,8]>(frame, weights, bias)
            score = Sigmoid(logits)
            sides = Conv<strides=[8,8]>(frame, box_weights, box_bias)
        }""")
    model.graph.initializer.extend(from_array(x, name) for name, x in constants.items())
    ranges = {"frame": (0, 1), "logits": (-7, 3), "score": (0, 1), "sides": (0, 40)}
    Metadata(ranges, 0.5, classes=class_names).write_to(model)
    onnx.save(model, path)
    return path


def create_frame():
    """Return a frame with a palm, a fist and a like, in ascending score."""
    pixels = np.zeros((122, 162), np.uint8)
    for index, level in enumerate((215, 235, 255)):
        pixels[40 + 3 * index + 1, 16 + 56 * index : 26 + 56 * index] = level
    return pixels
