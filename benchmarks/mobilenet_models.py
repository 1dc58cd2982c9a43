"""TensorFlow's MobileNetV1 and V2 as ONNX, with random weights: RGB, ReLU6 and 1,001 classes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

V1_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
V1_BLOCKS += [(1024, 2), (1024, 1)]
V2_STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
V2_STAGES += [(6, 160, 3, 2), (6, 320, 1, 1)]
"""Expansion, output channels, repeats and stride."""


class Stack:
    """Nodes in sequence. `name` is the latest output, which has `channels` channels."""

    def __init__(self, image_channels=3):
        self.rng, self.nodes, self.constants = np.random.default_rng(0), [], []
        self.name, self.channels, self.image_channels = "image", image_channels, image_channels

    def add_node(self, operator, *operands, **attributes):
        names = [x if isinstance(x, str) else self.add_constant(x) for x in operands]
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, [self.name, *names], [output], output, **attributes)
        )
        self.name = output

    def add_constant(self, values, dtype=np.float32):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_conv(self, channels, size=1, stride=1, is_depthwise=False, is_linear=False):
        shape = (channels, 1 if is_depthwise else self.channels, size, size)
        weights = self.rng.normal(0, np.sqrt((2 - is_linear) / np.prod(shape[1:])), shape)
        attributes = {"strides": [stride] * 2, "group": channels if is_depthwise else 1}
        bias = self.rng.normal(0, 0.1, channels)
        self.add_node("Conv", weights, bias, auto_pad="SAME_UPPER", **attributes)
        self.channels = channels
        if not is_linear:
            self.add_node("Clip", 0, 6)

    def build_model(self, size_px, output_shape):
        shape = (1, self.image_channels, size_px, size_px)
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)
        output = helper.make_tensor_value_info(self.name, TensorProto.FLOAT, output_shape)
        graph = helper.make_graph(self.nodes, "network", [image], [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def round_channels(count):
    """Round `count` to a multiple of 8, and down by no more than a tenth, as V2 does."""
    rounded = max(8, int(count + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * count)


def add_v1_features(stack, width):
    stack.add_conv(int(32 * width), 3, 2)
    for channels, stride in V1_BLOCKS:
        stack.add_conv(stack.channels, 3, stride, is_depthwise=True)
        stack.add_conv(int(channels * width))


def add_v2_features(stack, width):
    stack.add_conv(round_channels(32 * width), 3, 2)
    for expansion, channels, repeats, stride in V2_STAGES:
        for index in range(repeats):
            residual = stack.name
            if expansion > 1:
                stack.add_conv(expansion * stack.channels)
            stack.add_conv(stack.channels, 3, 1 if index else stride, is_depthwise=True)
            stack.add_conv(round_channels(channels * width), is_linear=True)
            if index:
                stack.add_node("Add", residual)
    stack.add_conv(round_channels(1280 * max(width, 1)))


def build_mobilenet(version, width, size_px):
    """Return the model of `version` 1 or 2 with the multiplier `width`, for a square image."""
    stack = Stack()
    (add_v1_features if version == 1 else add_v2_features)(stack, width)
    stack.add_node("GlobalAveragePool")
    stack.add_conv(1001, is_linear=True)
    stack.add_node("Flatten")
    return stack.build_model(size_px, (1, 1001))
