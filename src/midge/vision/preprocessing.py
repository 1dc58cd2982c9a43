"""Extend an ONNX model so that it takes a camera frame: crop, resize and normalise."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from midge.camera.lens import HIMAX
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.normalization import Normalization
from midge.compiler.frontend.onnx_file import get_model_inputs, upgrade_opset
from midge.compiler.ir.ports import get_channel_axis
from midge.core.errors import MidgeError

FRAME_NAME = "camera frame"
FRAME_RANGE = (0.0, 1.0)


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a frame, with values in FRAME_RANGE, to a model's input."""

    crop: tuple[int, int, int, int]
    """Left, top, width and height in pixels."""
    normalization: Normalization

    @classmethod
    def create(
        cls,
        crop: tuple[int, int, int, int] | None,
        pixel_range: tuple[float, float],
        mean: Sequence[float],
        std: Sequence[float],
    ) -> "Preprocessing":
        """Validate a user's values. A `crop` of None is the whole frame."""
        left, top, width, height = crop = crop or (0, 0, HIMAX.width, HIMAX.height)
        is_inside = (
            0 <= left < left + width <= HIMAX.width and 0 <= top < top + height <= HIMAX.height
        )
        if not (is_inside and all(isinstance(value, int) for value in crop)):
            raise MidgeError(
                "crop must be left, top, width and height in whole pixels, inside the "
                f"{HIMAX.width}x{HIMAX.height} frame; got {crop}"
            )
        black, white = pixel_range
        mean, std = (np.ravel(values).tolist() for values in (mean, std))
        return cls(
            (left, top, width, height), Normalization.from_options((black, white), mean, std)
        )

    def extend_model(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Return a copy of `model` whose input is the frame. Its stored ranges stay valid.

        By default, black and white are the ends of the range that a quantised input declares.
        """
        model = copy.deepcopy(upgrade_opset(model))
        name, shape = _get_image_input(model)
        is_channels_last = get_channel_axis(shape) == 3
        channel_count, height, width = (shape[3], *shape[1:3]) if is_channels_last else shape[1:]
        imported, normalization = import_model(model), self.normalization
        declared = imported.ranges.get(imported.inputs[0].tensor.name)
        if declared and normalization.source == "assumed":
            normalization = Normalization(declared)
        chain = _NodeChain()
        self._add_geometry(chain, width, height)
        ranges = dict.fromkeys(chain.value_names, FRAME_RANGE)
        _add_normalization(chain, normalization, channel_count)
        if is_channels_last:
            chain.add_node("Transpose", perm=[0, 2, 3, 1])
        if encoding := imported.inputs[0].encoding:
            zero_point = np.array(encoding.zero_point, encoding.dtype)
            chain.add_node("QuantizeLinear", encoding.scale, zero_point)
        chain.add_node("Identity")
        chain.nodes[-1].output[0] = name
        graph, nodes = model.graph, [*chain.nodes, *model.graph.node]
        graph.ClearField("node")
        graph.node.extend(nodes)
        graph.initializer.extend(chain.constants)
        frame_shape = (1, 1, HIMAX.height, HIMAX.width)
        get_model_inputs(model)[0].CopyFrom(
            helper.make_tensor_value_info(FRAME_NAME, onnx.TensorProto.FLOAT, frame_shape)
        )
        metadata = Metadata.from_model(model)
        ranges = dict.fromkeys(chain.value_names, normalization.value_range) | ranges
        replace(metadata, ranges=metadata.ranges | ranges).write_to(model)
        return model

    def _add_geometry(self, chain: "_NodeChain", width: int, height: int) -> None:
        left, top, crop_width, crop_height = self.crop
        chain.add_node("Slice", [top, left], [top + crop_height, left + crop_width], [2, 3])
        # Bilinear resizing by more than 2 would alias, so whole factors are left to averaging.
        factors = [max(crop_height // height, 1), max(crop_width // width, 1)]
        if (size := [factors[0] * height, factors[1] * width]) != [crop_height, crop_width]:
            unused = np.zeros(0, np.float32)
            chain.add_node("Resize", unused, unused, [1, 1, *size], mode="linear")
        if max(factors) > 1:
            chain.add_node("AveragePool", kernel_shape=factors, strides=factors)


def _add_normalization(
    chain: "_NodeChain", normalization: Normalization, channel_count: int
) -> None:
    levels = np.repeat([[0], [255]], channel_count, axis=1)
    black, white = normalization.normalize_pixels(levels, channel_count == 3)
    if channel_count == 3:
        chain.add_node("Conv", (white - black).reshape(3, 1, 1, 1), black)
        return
    chain.add_node("Mul", white - black)
    chain.add_node("Add", black)


class _NodeChain:
    """ONNX nodes that each read the previous one's output, starting from the frame."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.value_names = [FRAME_NAME]

    def add_node(self, operator: str, *constants: object, **attributes: object) -> None:
        name = f"{FRAME_NAME}/{operator}"
        tensors = [
            numpy_helper.from_array(np.asarray(value), f"{name}/{index}")
            for index, value in enumerate(constants)
        ]
        inputs = [self.value_names[-1], *(tensor.name for tensor in tensors)]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        self.constants += tensors
        self.value_names.append(name)


def _get_image_input(model: onnx.ModelProto) -> tuple[str, tuple[int, ...]]:
    """Return the name and the shape of `model`'s only input. An open batch size becomes 1."""
    inputs = get_model_inputs(model)
    shapes = [tuple(x.dim_value for x in info.type.tensor_type.shape.dim) for info in inputs]
    if len(inputs) == 1 and len(shapes[0]) == 4:
        shape = (shapes[0][0] or 1, *shapes[0][1:])
        if shape[0] == 1 and min(shape) > 0 and shape[get_channel_axis(shape)] in (1, 3):
            return inputs[0].name, shape
    raise MidgeError(
        "the model must have one input, an image of a fixed size with 1 or 3 channels, such as "
        f"1x1x96x160; its inputs have the shapes {shapes}, where 0 is an open size"
    )
