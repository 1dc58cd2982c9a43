"""Import arithmetic on integers, such as the row and column of an ArgMax's index."""

from dataclasses import replace

import numpy as np
from onnx import helper

from midge.compiler.frontend.builder import Builder, Importer, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.frontend.value_types import create_encoding
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ops.logic import LOGIC_OPERATORS
from midge.compiler.ops.quantized import reinterpret_integers
from midge.compiler.ops.unary import add_unary_function
from midge.core.arrays import Array, Floats

_CLOSED = ("Abs", "Add", "Max", "Min", "Mul", "Neg", "Sign", "Sub")
_BITWISE = ("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor")
_TABULATED = (*_CLOSED, *_BITWISE, "Cast", "Div", "Mod", "Pow")
_EXACT_AS_REALS = (*_CLOSED, "ReduceL1", "ReduceMin", "ReduceSum", "ReduceSumSquare")
"""These give the same values on integers as on floats, in a type too wide to overflow."""


def add_if_tabulated(builder: Builder, node: Node) -> View | None:
    """Add `node` as a function of one element, if its other inputs are scalar constants."""
    views = [value for value in node.inputs if isinstance(value, View)]
    view, encoding = views[0], views[0].encoding
    constants = [value for value in node.inputs if isinstance(value, np.ndarray)]
    if node.operator == "Gather":
        is_function = (
            view is node.inputs[1]
            and bool(encoding and encoding.tensor_range)
            and [x.ndim for x in constants] == [1]
        )
    else:
        is_function = node.operator in _TABULATED and all(
            x.size == 1 and x.ndim <= view.ndim for x in constants
        )
    if not (is_function and len(views) == 1 and encoding):
        return None

    def evaluate_node(integers: Array) -> Array:
        inputs = (integers.ravel() if isinstance(x, View) else x for x in node.inputs)
        return node.evaluate_reference(*inputs)[0].reshape(integers.shape)

    def apply_operator(real: Floats) -> Floats:
        return evaluate_node(encoding.encode_values(real)).astype(real.dtype)

    is_bounded = encoding.tensor_range is not None
    integers = np.arange(encoding.minimum, encoding.maximum + 1) if is_bounded else np.ones(1)
    results = evaluate_node(integers.astype(encoding.dtype))
    result = add_unary_function(builder, view, apply_operator)
    if results.dtype.kind == "f":
        return result
    if not is_bounded:
        return replace(result, encoding=_create_full_encoding(results.dtype.name))
    result_encoding = IntegerEncoding(results.dtype.name, int(results.min()), int(results.max()))
    builder.declare_encoding(result.tensor, result_encoding)
    return replace(result, encoding=result_encoding)


def add_if_exact_as_reals(builder: Builder, node: Node, importer: Importer) -> View | None:
    """Add `node` through its float `importer`, if that gives the same values as on integers."""
    operands = node.inputs[node.operator == "Where" :]
    encoding = next((x.encoding for x in operands if isinstance(x, View) and x.encoding), None)
    byte_count = np.dtype(encoding.dtype).itemsize if encoding else 1
    is_selection = node.operator in (*LOGIC_OPERATORS, "Max", "Min", "Not")
    # A 16-bit value has the range of its whole type, in which small integers are not exact.
    is_exact = (
        byte_count != 2 if is_selection else byte_count > 2 and node.operator in _EXACT_AS_REALS
    )
    if not is_exact:
        return None
    node.inputs = [
        replace(reinterpret_integers(builder, x, 1.0, 0), encoding=None)
        if isinstance(x, View)
        else x
        for x in node.inputs
    ]
    result = importer(builder, node)
    assert isinstance(result, View)
    if not encoding or node.operator not in (*_EXACT_AS_REALS, "Where"):
        return result
    return replace(result, encoding=_create_full_encoding(encoding.dtype))


def _create_full_encoding(dtype: str) -> IntegerEncoding | None:
    return create_encoding(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@register_importer(*_BITWISE)
def _import_bitwise(builder: Builder, node: Node) -> Value:
    node.raise_unsupported("needs one integer input and scalar constants")
