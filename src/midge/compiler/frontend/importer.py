"""Import an ONNX model as a float graph, with constant folding."""

import importlib
import math
import pkgutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.shape_inference import InferenceError

from midge.compiler import ops
from midge.compiler.frontend.builder import IMPORTERS, Builder, as_along, choose_pixel_grid
from midge.compiler.frontend.integers import import_integer_node
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.frontend.onnx_file import get_model_inputs, get_opset, upgrade_opset
from midge.compiler.frontend.qoperators import expand_quantized_operators
from midge.compiler.frontend.value_types import (
    create_encoding,
    find_input_encoding,
    find_port_axis,
)
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.graph import Graph, GraphValue
from midge.core.errors import MidgeError

for _module in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_module.name}")

MAX_PORTS = 28
_SUGGESTED_REPLACEMENTS = {
    "LRN": "BatchNormalization",
    "NonMaxSuppression NonZero TopK": "your own code for this, after the network",
    "Loop Scan If": "an export by tracing, with any state as an extra input and output",
    "DynamicQuantizeLinear": "QuantizeLinear",
    "Upsample": "Resize",
}
_NEVER_FOLDED = ("Loop", "Scan", "If", "Bernoulli", "Multinomial", "Random", "Sequence")
_IMPORT_ERRORS = (ValueError, TypeError, LookupError, RuntimeError, ArithmeticError, InferenceError)
_QUANTIZERS = ("DequantizeLinear", "QuantizeLinear")
"""Their importers also fold constants, and record the scales of weights."""


@np.errstate(all="ignore")
def import_model(model: onnx.ModelProto, shapes: Sequence[Sequence[int]] = ()) -> Graph:
    """Return the float graph of `model`.

    `shapes` give the input dimensions that it leaves dynamic. A dynamic batch size becomes 1.
    """
    model = expand_quantized_operators(model)
    _validate_operators(model)
    model = upgrade_opset(model)
    opset, builder = get_opset(model), Builder()
    try:
        values: dict[str, Value] = {
            t.name: numpy_helper.to_array(t) for t in model.graph.initializer
        }
    except (ValueError, TypeError, KeyError) as error:
        raise MidgeError(f"the model's weights are damaged: {error}") from None
    inputs = get_model_inputs(model)
    if not inputs or len(inputs) + len(model.graph.output) > MAX_PORTS:
        raise MidgeError(
            f"a model needs an input, and at most {MAX_PORTS} inputs and outputs in all"
        )
    for input_index, info in enumerate(inputs):
        given = shapes[input_index] if input_index < len(shapes) else None
        encoding = find_input_encoding(info, model.graph)
        values[info.name] = _import_input(builder, info, given, encoding)
    nodes = _find_live_nodes(model.graph)
    read_counts = Counter(name for proto in nodes for name in proto.input)
    read_counts.update(info.name for info in model.graph.output)
    for proto in nodes:
        if missing := [name for name in proto.input if name and name not in values]:
            raise MidgeError(
                f"node {proto.name!r} reads {missing[0]!r}, which no earlier node produces"
            )
        node = Node(proto, opset, [values.get(name) for name in proto.input])
        builder.layer_name, builder.tensor_name = node.name, proto.output[0]
        values.update(zip(proto.output, _import_node(builder, node), strict=False))
        read_counts.subtract(proto.input)
        for name in proto.input:
            if not read_counts[name]:  # A view takes four bytes an element.
                values.pop(name, None)
    for info in model.graph.output:
        value = values.get(info.name)
        if not isinstance(value, View):
            raise MidgeError(
                f"output {info.name!r} is not computed from the inputs, or holds indices"
            )
        if not value.index.size:
            raise MidgeError(f"output {info.name!r} has shape {value.shape}, with no elements")
        builder.layer_name = builder.tensor_name = info.name
        axis = find_port_axis(info, value.shape)
        encoding = value.encoding or create_encoding(info.type.tensor_type.elem_type)
        tensor = builder.materialize_along(value, axis)
        builder.graph.outputs.append(GraphValue(info.name, value.shape, tensor, axis, encoding))
    builder.graph.remove_dead_layers()
    return builder.graph


def _import_input(
    builder: Builder,
    info: onnx.ValueInfoProto,
    given: Sequence[int] | None,
    encoding: IntegerEncoding | None,
) -> View:
    tensor_type = info.type.tensor_type
    declared = [dimension.dim_value for dimension in tensor_type.shape.dim] or [0] * len(
        given or ()
    )
    known = [1, *(given or [0] * len(declared))[1 - len(declared) :]][: len(declared)]
    shape = tuple(max(size, 0) or default for size, default in zip(declared, known, strict=False))
    if not shape or 0 in shape or len(shape) < len(declared):
        raise MidgeError(
            f"input {info.name!r} has no fixed size; export the model with one, or give --shape"
        )
    axis = find_port_axis(info, shape)
    others = shape[:axis] + shape[axis + 1 :]
    builder.layer_name = builder.tensor_name = info.name
    has_rows = len(shape) == 3 or axis == len(shape) - 1 == 3
    pixel_grid = (math.prod(others[:-1]), others[-1]) if has_rows else choose_pixel_grid(others)
    tensor = builder.create_tensor((*pixel_grid, shape[axis]))
    builder.graph.inputs.append(GraphValue(info.name, shape, tensor, axis, encoding))
    if encoding:
        builder.declare_encoding(tensor, encoding)
    return replace(as_along(tensor, shape, axis), encoding=encoding)


def _find_live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    needed, nodes = {info.name for info in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _get_qualified_operator(proto: onnx.NodeProto) -> str:
    return proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"


def _raise_unsupported(node: Node) -> NoReturn:
    replacement = next(
        (v for k, v in _SUGGESTED_REPLACEMENTS.items() if node.operator in k.split()), None
    )
    others = "one of these: " + ", ".join(sorted(x for x in IMPORTERS if x.count(".") < 2))
    node.raise_unsupported(f"this operator is not supported; use {replacement or others}")


def _validate_operators(model: onnx.ModelProto) -> None:
    """Raise for an operator that neither ONNX nor midge defines.

    ONNX's version converter and its constant evaluation would fail on it with another cause.
    """
    for proto in _find_live_nodes(model.graph):
        operator = _get_qualified_operator(proto)
        if operator not in IMPORTERS and not onnx.defs.has(operator):
            _raise_unsupported(Node(proto, get_opset(model), []))


def _import_node(builder: Builder, node: Node) -> list[Value]:
    operator = _get_qualified_operator(node.proto)
    data = node.inputs[:1] if node.operator == "CastLike" else node.inputs
    constant = not any(isinstance(value, View) for value in data)
    foldable = onnx.defs.has(operator) and constant and not node.operator.startswith(_NEVER_FOLDED)
    if not (foldable or operator in IMPORTERS):
        _raise_unsupported(node)
    try:
        if foldable and operator not in _QUANTIZERS:
            return _fold_constants(builder, node)
        if any(isinstance(value, View) and value.encoding for value in data):
            results = import_integer_node(builder, node, IMPORTERS[operator])
        else:
            results = IMPORTERS[operator](builder, node)
    except _IMPORT_ERRORS as error:
        node.raise_unsupported(f"its inputs and attributes are inconsistent: {error}")
    return list(results) if isinstance(results, list) else [results]


def _fold_constants(builder: Builder, node: Node) -> list[Value]:
    inputs = [
        np.zeros((), np.float32) if isinstance(value, View) else value for value in node.inputs
    ]
    scales = builder.weight_scales.get(next(iter(node.proto.input), ""))
    if scales is not None and node.operator in ("Cast", "Identity", "Transpose"):
        is_moved = node.operator == "Transpose" and scales.ndim
        moved = scales.transpose(node.attributes.get("perm")) if is_moved else scales
        builder.weight_scales[node.proto.output[0]] = moved
    return list(node.evaluate_reference(*inputs))
