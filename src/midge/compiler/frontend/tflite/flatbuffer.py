"""Parse the main subgraph of a TensorFlow Lite file into plain objects, within size limits."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from midge.compiler.frontend.node import MAX_ELEMENTS
from midge.compiler.frontend.onnx_file import MAX_MODEL_BYTES, MAX_NODES
from midge.core.arrays import Array, Floats, Ints
from midge.core.errors import MidgeError

_MAX_RANK, _MAX_OPERANDS, _MAX_TENSORS = 8, 1024, 5 * MAX_NODES
_OMITTED = -1
_DTYPES = (
    *("bool", "float16", "float32", "float64"),
    *("int4", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"),
)


def get_enum_name(enum: type, number: int) -> str:
    """Return the name of `number` in the schema's `enum`, which may be older than a file's."""
    names = (name for name, value in vars(enum).items() if value == number and name[0] != "_")
    return next(names, f"{enum.__name__} {number}")


@dataclass(eq=False)
class Tensor:
    """A tensor of the file. A quantised one has `scales`, with one or more along `axis`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    dynamic_axes: list[int]
    scales: Floats | None
    zero_points: Ints
    axis: int
    values: Array | None
    """Set if it is a constant."""


@dataclass
class Operator:
    """An operator, such as CONV_2D. An omitted input is None."""

    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    """By the name of the schema's accessor, such as StrideW. An absent vector is missing."""
    custom_options: bytes


@dataclass
class Subgraph:
    """The inputs, the outputs and the operators in execution order."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def parse_subgraph(data: bytes) -> Subgraph:
    """Return the first subgraph of the flatbuffer `data`.

    Damage raises what the schema's accessors do: struct.error, TypeError, ValueError and the like.
    """
    model = tflite.Model.GetRootAs(data, 0)
    if not model.SubgraphsLength():
        raise ValueError("it has no subgraph")
    graph = model.Subgraphs(0)
    if graph.OperatorsLength() > MAX_NODES or graph.TensorsLength() > _MAX_TENSORS:
        raise MidgeError(f"over the limit of {MAX_NODES:,} operators or {_MAX_TENSORS:,} tensors")
    tensors, constant_bytes = {}, 0
    for index in range(graph.TensorsLength()):
        table = graph.Tensors(index)
        tensors[index] = tensor = _parse_tensor(table, index)
        stored = _get_buffer(model, table.Buffer(), data)
        if not len(stored) and math.prod(abs(size) or 1 for size in tensor.shape) > MAX_ELEMENTS:
            raise MidgeError(
                f"tensor {tensor.name!r} is over the limit of {MAX_ELEMENTS:,} elements"
            )
        if len(stored) or 0 in tensor.shape:
            constant_bytes += 4 * math.prod(tensor.shape)
            if constant_bytes > MAX_MODEL_BYTES:
                raise MidgeError(f"over the limit of {MAX_MODEL_BYTES >> 20} MiB for a model")
            tensor.values = _parse_values(tensor, stored, table.Sparsity())
    operators = [
        _parse_operator(model, graph.Operators(index), tensors)
        for index in range(graph.OperatorsLength())
    ]
    inputs, outputs = (
        [tensors[index] for index in _get_integers(vector, _MAX_OPERANDS)]
        for vector in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
    )
    return Subgraph(inputs, outputs, operators)


def _get_integers(vector: Ints | int, max_count: int) -> list[int]:
    """Return the elements of `vector`. The schema's accessors give 0 for an absent one."""
    if isinstance(vector, int):
        return []
    if len(vector) > max_count:
        raise ValueError(f"a list has {len(vector):,} entries, over the limit of {max_count:,}")
    return vector.tolist()


def _parse_tensor(table: Any, index: int) -> Tensor:
    name = (table.Name() or b"").decode(errors="replace") or f"tensor_{index}"
    dtype = get_enum_name(tflite.TensorType, table.Type()).lower()
    shape = tuple(_get_integers(table.ShapeAsNumpy(), _MAX_RANK))
    signature = _get_integers(table.ShapeSignatureAsNumpy(), _MAX_RANK)
    dynamic_axes = [axis for axis, size in enumerate(signature) if size < 0]
    tensor = Tensor(name, dtype, shape, dynamic_axes, None, np.zeros(1, np.int64), 0, None)
    quantization = table.Quantization()
    if quantization and quantization.DetailsType():
        raise MidgeError(f"tensor {name!r} has custom or blockwise quantisation; use int8")
    if quantization and quantization.ScaleLength() and "int" in dtype:
        scales = quantization.ScaleAsNumpy()
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise ValueError(f"tensor {name!r} has a scale that is negative or not finite")
        # Old converters write one zero scale for a tensor that is not quantised.
        tensor.scales = scales if scales.any() else None
        tensor.zero_points = np.broadcast_to(quantization.ZeroPointAsNumpy(), scales.shape)
        # They also give a depthwise convolution's bias the axis of its weights.
        tensor.axis = quantization.QuantizedDimension() if len(shape) > 1 else 0
    return tensor


def validate_dtype(tensor: Tensor) -> None:
    """Raise MidgeError unless `tensor` holds real numbers of a supported type."""
    if tensor.dtype not in _DTYPES:
        raise MidgeError(f"tensor {tensor.name!r} has the unsupported type {tensor.dtype}")


def _get_buffer(model: Any, index: int, data: bytes) -> Ints:
    if not index:
        return np.zeros(0, np.uint8)
    if index >= model.BuffersLength():
        raise ValueError(f"a tensor reads buffer {index}, which does not exist")
    buffer = model.Buffers(index)
    if buffer.Offset() > 1:  # The data follows the flatbuffer.
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else np.zeros(0, np.uint8)


def _parse_values(tensor: Tensor, stored: Ints, sparsity: Any) -> Array | None:
    if tensor.dtype not in _DTYPES:
        return None  # An operator that reads it is refused.
    if tensor.dtype == "int4":  # Two in a byte, the low half first.
        pairs = np.column_stack([stored << 4, stored]).view(np.int8) >> 4
        values = pairs.ravel()[: math.prod(tensor.shape)]
    else:
        values = stored.view(tensor.dtype)
    return (
        _densify_values(values, tensor.shape, sparsity)
        if sparsity
        else values.reshape(tensor.shape)
    )


def _densify_values(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Return the array of `shape` whose stored `values` have the format `sparsity`.

    Each level of the format is an axis, or a block within one, and is dense or compressed.
    """
    order = _get_integers(sparsity.TraversalOrderAsNumpy(), 2 * _MAX_RANK)
    axes = [*range(len(shape)), *_get_integers(sparsity.BlockMapAsNumpy(), _MAX_RANK)]
    positions, coordinates = np.zeros(1, np.int64), np.zeros((len(shape), 1), np.int64)
    for level, dimension in enumerate(order):
        metadata = sparsity.DimMetadata(level)
        size = metadata.DenseSize()
        if is_dense := metadata.Format() == tflite.DimensionType.DENSE:
            starts, counts = positions * size, np.full(len(positions), size)
        else:
            segments = _parse_indices(metadata.ArraySegmentsType(), metadata.ArraySegments())
            starts, counts = segments[positions], np.diff(segments)[positions]
        if counts.sum() > math.prod(shape):
            raise ValueError("a sparse tensor has more values than its shape")
        steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        positions, coordinates = np.repeat(starts, counts) + steps, coordinates.repeat(counts, 1)
        if not is_dense:
            steps = _parse_indices(metadata.ArrayIndicesType(), metadata.ArrayIndices())[positions]
        coordinates[axes[dimension]] = coordinates[axes[dimension]] * size + steps
    dense = np.zeros(shape, values.dtype)
    dense[tuple(coordinates)] = values
    return dense


def _parse_indices(vector_type: int, table: Any) -> Ints:
    vector = getattr(tflite, get_enum_name(tflite.SparseIndexVector, vector_type))()
    vector.Init(table.Bytes, table.Pos)
    return vector.ValuesAsNumpy().astype(np.int64)


def _parse_operator(model: Any, table: Any, tensors: dict[int, Tensor]) -> Operator:
    if table.OpcodeIndex() >= model.OperatorCodesLength():
        raise ValueError(f"an operator has the code {table.OpcodeIndex()}, which does not exist")
    code = model.OperatorCodes(table.OpcodeIndex())
    kind = get_enum_name(tflite.BuiltinOperator, code.BuiltinCode())
    if kind == "CUSTOM":
        kind = (code.CustomCode() or b"CUSTOM").decode(errors="replace")
    input_indices = _get_integers(table.InputsAsNumpy(), _MAX_OPERANDS)
    return Operator(
        kind,
        [None if index == _OMITTED else tensors[index] for index in input_indices],
        [tensors[index] for index in _get_integers(table.OutputsAsNumpy(), _MAX_OPERANDS)],
        _parse_options(table),
        table.CustomOptionsAsNumpy().tobytes() if table.CustomOptionsLength() else b"",
    )


def _parse_options(operator: Any) -> dict[str, Any]:
    class_name = get_enum_name(tflite.BuiltinOptions, operator.BuiltinOptionsType())
    table, options_class = operator.BuiltinOptions(), getattr(tflite, class_name, None)
    if table is None or options_class is None:
        return {}
    options = options_class()
    options.Init(table.Bytes, table.Pos)
    fields = {}
    for name, accessor in vars(options_class).items():
        if inspect.isfunction(accessor) and accessor.__code__.co_argcount == 1:
            value = accessor(options)
            if not name.endswith("AsNumpy"):
                fields[name] = value
            elif not isinstance(value, int):
                fields[name.removesuffix("AsNumpy")] = value.astype(np.int64)
    return fields
