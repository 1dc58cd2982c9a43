"""MobileNetV3-Small, an MCUNet, YOLOv8n and a U-Net as ONNX, with random weights."""

import numpy as np
from mobilenet_models import Stack, round_channels
from onnx import helper

V3_BLOCKS = [(3, 16, 16, 2), (3, 72, 24, 2), (3, 88, 24, 1), (5, 96, 40, 2)]
V3_BLOCKS += [*[(5, 240, 40, 1)] * 2, (5, 120, 48, 1), (5, 144, 48, 1), (5, 288, 96, 2)]
V3_BLOCKS += [(5, 576, 96, 1)] * 2
"""Window, expanded channels, output channels and stride: table 2 of Howard et al., 2019."""
MCUNET_BLOCKS = [(3, 16, 8, 1), (3, 48, 16, 2), *[(3, 48, 16, 1)] * 2, (7, 48, 24, 2)]
MCUNET_BLOCKS += [(3, 144, 24, 1), (5, 120, 24, 1), (7, 144, 40, 2), (7, 240, 40, 1)]
MCUNET_BLOCKS += [(3, 240, 48, 1), (3, 192, 48, 1), (5, 240, 96, 2), (3, 480, 96, 1)]
MCUNET_BLOCKS += [(3, 384, 96, 1), (7, 288, 160, 1)]
"""The same, from the shapes in mit-han-lab/tinyengine 47bb283, assets/vww.tflite."""
CLASS_COUNT, BIN_COUNT = 80, 16


class BranchingStack(Stack):
    """A stack that can continue from an earlier tensor, and whose padding is PyTorch's."""

    def get_tensor(self):
        return self.name, self.channels

    def select_tensor(self, tensor):
        self.name, self.channels = tensor

    def add_layer(self, channels, size=1, stride=1, activation=None, is_depthwise=False):
        self.add_conv(channels, size, stride, is_depthwise, is_linear=True)
        attributes = self.nodes[-1].attribute
        attributes.remove(next(x for x in attributes if x.name == "auto_pad"))
        attributes.append(helper.make_attribute("pads", [size // 2] * 4))
        if activation == "SiLU":
            linear = self.name
            self.add_node("Sigmoid")
            self.add_node("Mul", linear)
        elif activation:
            self.add_node(activation, *[0, 6] * (activation == "Clip"))
        return self.get_tensor()

    def add_concat(self, tensors, axis=1):
        (self.name, *names), counts = zip(*tensors, strict=True)
        self.add_node("Concat", *names, axis=axis)
        self.channels = sum(counts) if axis == 1 else counts[0]

    def add_reshape(self, *shape):
        self.add_node("Reshape", self.add_constant(shape, np.int64))

    def add_slice(self, tensor, start, stop):
        self.name, self.channels = tensor[0], stop - start
        self.add_node("Slice", *(self.add_constant([x], np.int64) for x in (start, stop, 1)))
        return self.get_tensor()

    def add_bottleneck(self, size, expanded, channels, stride, activation, has_gate=False):
        source = self.get_tensor()
        if expanded != self.channels:
            self.add_layer(expanded, activation=activation)
        features, _ = self.add_layer(expanded, size, stride, activation, is_depthwise=True)
        if has_gate:
            self.add_node("GlobalAveragePool")
            self.add_layer(round_channels(expanded / 4), activation="Relu")
            self.add_layer(expanded, activation="HardSigmoid")
            self.add_node("Mul", features)
        self.add_layer(channels)
        if stride == 1 and source[1] == channels:
            self.add_node("Add", source[0])

    def add_c2f(self, channels, repeat_count=1, has_residual=False):
        whole, half = self.add_layer(channels, activation="SiLU"), channels // 2
        parts = [self.add_slice(whole, 0, half), self.add_slice(whole, half, channels)]
        for _ in range(repeat_count):
            self.add_layer(half, 3, activation="SiLU")
            self.add_layer(half, 3, activation="SiLU")
            if has_residual:
                self.add_node("Add", parts[-1][0])
            parts.append(self.get_tensor())
        self.add_concat(parts)
        return self.add_layer(channels, activation="SiLU")


def build_mobilenet_v3(size_px):
    """Return MobileNetV3-Small with 1,000 classes, for a square image of `size_px`."""
    stack = BranchingStack()
    stack.add_layer(16, 3, 2, "HardSwish")
    for index, block in enumerate(V3_BLOCKS):
        stack.add_bottleneck(*block, "Relu" if index < 3 else "HardSwish", index not in (1, 2))
    stack.add_layer(576, activation="HardSwish")
    stack.add_node("GlobalAveragePool")
    stack.add_layer(1024, activation="HardSwish")
    stack.add_layer(1000)
    stack.add_node("Flatten")
    return stack.build_model(size_px, (1, 1000))


def build_mcunet(size_px):
    """Return TinyEngine's person detector, for a square image of `size_px`."""
    stack = BranchingStack()
    stack.add_layer(16, 3, 2, "Clip")
    for block in MCUNET_BLOCKS:
        stack.add_bottleneck(*block, "Clip")
    stack.add_node("GlobalAveragePool")
    stack.add_layer(2)
    stack.add_node("Flatten")
    return stack.build_model(size_px, (1, 2))


def add_yolo_features(stack):
    """Add YOLOv8n's backbone and neck to `stack`. Return the tensors at strides 8, 16 and 32."""
    stack.add_layer(16, 3, 2, "SiLU")
    stages = []
    for channels, repeat_count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        stack.add_layer(channels, 3, 2, "SiLU")
        stages.append(stack.add_c2f(channels, repeat_count, has_residual=True))
    pooled = [stack.add_layer(128, activation="SiLU")]
    for _ in range(3):
        stack.add_node("MaxPool", kernel_shape=[5, 5], pads=[2] * 4)
        pooled.append(stack.get_tensor())
    stack.add_concat(pooled)
    top_down = [stack.add_layer(256, activation="SiLU")]
    for stage in stages[2:0:-1]:
        stack.add_node("Resize", "", [1, 1, 2, 2], mode="nearest")
        stack.add_concat([stack.get_tensor(), stage])
        top_down.append(stack.add_c2f(stage[1]))
    features = [top_down.pop()]
    for stage in reversed(top_down):
        stack.add_concat([stack.add_layer(stack.channels, 3, 2, "SiLU"), stage])
        features.append(stack.add_c2f(stage[1]))
    return features


def add_box_decoding(stack, logits, size_px):
    """Add the centres and sizes in pixels that the bins `logits` encode, as YOLOv8 exports them."""
    cells = [(x, y, n) for n in (8, 16, 32) for y, x in np.ndindex(size_px // n, size_px // n)]
    anchors, strides = np.transpose(cells)[None, :2] + 0.5, np.transpose(cells)[2:]
    stack.select_tensor(logits)
    stack.add_reshape(1, 4, BIN_COUNT, -1)
    stack.add_node("Transpose", perm=[0, 2, 1, 3])
    stack.add_node("Softmax", axis=1)
    stack.add_node("Conv", np.arange(BIN_COUNT).reshape(1, -1, 1, 1))
    stack.add_reshape(1, 4, -1)
    distances, corners, halves = stack.get_tensor(), [], []
    for start, sign in ((0, -1), (2, 1)):
        stack.add_slice(distances, start, start + 2)
        stack.add_node("Mul", sign)
        stack.add_node("Add", anchors)
        corners.append(stack.name)
    for operator, factor in (("Add", 0.5), ("Sub", 1)):
        stack.name = corners[1]
        stack.add_node(operator, corners[0])
        stack.add_node("Mul", factor)
        halves.append(stack.get_tensor())
    stack.add_concat(halves)
    stack.add_node("Mul", strides)


def build_yolov8n(size_px):
    """Return YOLOv8n with its head and 80 classes, for a square image of `size_px`."""
    stack, levels = BranchingStack(), []
    for features in add_yolo_features(stack):
        branches = []
        for channels in (4 * BIN_COUNT, CLASS_COUNT):
            stack.select_tensor(features)
            stack.add_layer(channels, 3, activation="SiLU")
            stack.add_layer(channels, 3, activation="SiLU")
            branches.append(stack.add_layer(channels))
        stack.add_concat(branches)
        stack.add_reshape(1, stack.channels, -1)
        levels.append(stack.get_tensor())
    stack.add_concat(levels, axis=2)
    logits = stack.get_tensor()
    add_box_decoding(stack, stack.add_slice(logits, 0, 4 * BIN_COUNT), size_px)
    boxes = stack.get_tensor()
    stack.add_slice(logits, 4 * BIN_COUNT, logits[1])
    stack.add_node("Sigmoid")
    stack.add_concat([boxes, stack.get_tensor()])
    anchor_count = sum((size_px // stride) ** 2 for stride in (8, 16, 32))
    return stack.build_model(size_px, (1, stack.channels, anchor_count))


def build_unet(size_px):
    """Return a U-Net of 16 to 128 channels, from a grey square image of `size_px` to one mask."""
    stack, skipped = BranchingStack(image_channels=1), []
    for channels in (16, 32, 64, 128):
        if skipped:
            stack.add_node("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
        stack.add_layer(channels, 3, activation="Relu")
        skipped.append(stack.add_layer(channels, 3, activation="Relu"))
    for name, channels in skipped[-2::-1]:
        weights = stack.rng.normal(0, stack.channels**-0.5, (stack.channels, channels, 2, 2))
        stack.add_node("ConvTranspose", weights, strides=[2, 2])
        stack.add_concat([(name, channels), (stack.name, channels)])
        stack.add_layer(channels, 3, activation="Relu")
        stack.add_layer(channels, 3, activation="Relu")
    stack.add_layer(1, activation="Sigmoid")
    return stack.build_model(size_px, (1, 1, size_px, size_px))
