"""An ONNX node with its input values, as an operator's importer receives it."""

import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import helper, numpy_helper

from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.tensor import Tensor
from midge.core.arrays import Array, Ints
from midge.core.errors import MidgeError

MAX_ELEMENTS = 1 << 24
_MAX_RANK = 64


@dataclass(frozen=True)
class View:
    """A computed ONNX value. `index` has its shape, and holds row-major indices into `tensor`."""

    tensor: Tensor
    index: Ints
    encoding: IntegerEncoding | None = None
    """Set if the ONNX value holds integers. `tensor` then holds the values that they stand for."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim


Value = View | Array
"""An array is a constant."""


@dataclass
class Node:
    """An ONNX node at `opset`, with a value for each input, or None if it is omitted."""

    proto: onnx.NodeProto
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        values = {a.name: helper.get_attribute_value(a) for a in self.proto.attribute}
        if None in values.values():
            self.raise_unsupported("one of its attributes is damaged")
        self.attributes = {
            k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()
        }

    @property
    def name(self) -> str:
        return self.proto.name or self.proto.output[0]

    @property
    def operator(self) -> str:
        return self.proto.op_type

    def raise_unsupported(self, reason: str) -> NoReturn:
        """Raise a MidgeError that names this node, its operator and `reason`."""
        raise MidgeError(f"node {self.name!r} ({self.operator}): {reason}")

    def check_size(self, shape: tuple[int, ...]) -> None:
        """Raise MidgeError if an array of `shape` would have more than MAX_ELEMENTS elements."""
        if math.prod(map(int, shape)) > MAX_ELEMENTS:
            self.raise_unsupported(f"it is over the limit of {MAX_ELEMENTS:,} elements")

    def get_view(self, input_index: int = 0) -> View:
        """Return input `input_index`, which must be a computed value."""
        value = self.inputs[input_index]
        if not isinstance(value, View):
            self.raise_unsupported(
                f"input {input_index + 1} must be computed from the model's input"
            )
        return value

    def get_constant(self, input_index: int, default: Any = None) -> Any:
        """Return the constant input `input_index`, or `default` if it is omitted."""
        value = self.inputs[input_index] if input_index < len(self.inputs) else None
        if isinstance(value, View):
            self.raise_unsupported(
                f"input {input_index + 1} must be a constant; store it in the model"
            )
        return default if value is None else value

    def evaluate_reference(self, *inputs: Array | None) -> list[Array]:
        """Return the node's outputs for `inputs`, from ONNX's reference implementation."""
        from onnx.reference import ReferenceEvaluator

        pairs = zip(self.proto.input, inputs, strict=True)
        feeds = {name: array for name, array in pairs if array is not None}
        make_info = helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            [self.proto], "node", [*map(make_info, feeds)], [*map(make_info, self.proto.output)]
        )
        largest_input = max((array.size for array in feeds.values()), default=0)
        for shape in _infer_output_shapes(graph, feeds, self.opset):
            if math.prod(shape) > largest_input:
                self.check_size(shape)
        results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)
        return [np.asarray(result) for result in results]


def _infer_output_shapes(
    graph: onnx.GraphProto, feeds: dict[str, Array], opset: int
) -> list[tuple[int, ...]]:
    """Return the output shapes of `graph` without evaluating it. An unknown size is 0."""
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    for info, (name, array) in zip(model.graph.input, feeds.items(), strict=True):
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        info.type.CopyFrom(helper.make_tensor_type_proto(element_type, array.shape))
        if array.size <= _MAX_RANK:  # It may be a shape.
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    return [tuple(axis.dim_value for axis in x.type.tensor_type.shape.dim) for x in outputs]
