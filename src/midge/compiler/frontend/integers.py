"""Import the operators that read integers: those of a QuantizeLinear, or of an integer input.

A view with an encoding holds the real values that its integers stand for. An operator that only
selects among them gives the same result on either.
"""

from dataclasses import replace

import numpy as np

from midge.compiler.frontend.builder import Builder, Importer
from midge.compiler.frontend.integer_arithmetic import add_if_exact_as_reals, add_if_tabulated
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.frontend.value_types import create_encoding
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ops.quantized import add_quantization, reinterpret_integers
from midge.compiler.ops.rearrange import get_cast_type, import_rearrangement

_SELECTIONS = ("Concat", "GlobalMaxPool", "Identity", "MaxPool", "Pad", "ReduceMax", "Resize")
_ORDER_READERS = ("ArgMax", "ArgMin", "DequantizeLinear", "Shape", "Size")
"""These need no conversion: they use only the order or the shape, or the encoding itself."""


def import_integer_node(builder: Builder, node: Node, importer: Importer) -> Value | list[Value]:
    """Return the outputs of `node`, which has an input with an encoding, through its `importer`."""
    if node.operator in _ORDER_READERS:
        return importer(builder, node)
    if node.operator in ("Cast", "CastLike"):
        source = node.get_view().encoding
        return _import_cast(builder, node, source) if source else importer(builder, node)
    if result := add_if_tabulated(builder, node) or add_if_exact_as_reals(builder, node, importer):
        return result
    if len({x.encoding for x in node.inputs if isinstance(x, View)}) > 1:
        node.inputs = [
            reinterpret_integers(builder, x, 1.0, 0) if isinstance(x, View) else x
            for x in node.inputs
        ]
    encodings = [x.encoding for x in node.inputs if isinstance(x, View) and x.encoding]
    encoding = replace(
        encodings[0],
        minimum=min(x.minimum for x in encodings),
        maximum=max(x.maximum for x in encodings),
    )
    if node.operator in ("Clip", "Relu"):
        low = node.get_constant(1, 0 if node.operator == "Relu" else encoding.minimum)
        high = node.get_constant(2, encoding.maximum)
        low, high = np.clip([np.squeeze(low), np.squeeze(high)], encoding.minimum, encoding.maximum)
        clipped = replace(encoding, minimum=int(min(low, high)), maximum=int(high))
        return add_quantization(builder, node.get_view(), clipped)
    if node.operator not in _SELECTIONS and importer is not import_rearrangement:
        node.raise_unsupported(
            f"computes with {encoding.dtype} values; insert a DequantizeLinear or a Cast to float "
            "before it"
        )
    if node.operator == "Concat":
        node.inputs = [
            encoding.decode_integers(x) if isinstance(x, np.ndarray) else x for x in node.inputs
        ]
    elif node.operator == "Pad":
        fill = encoding.decode_integers(np.asarray(node.get_constant(2, 0)))
        node.inputs = [*node.inputs[:2], fill, *node.inputs[3:]]
    results = importer(builder, node)
    return [
        add_quantization(builder, x, encoding) if isinstance(x, View) else x
        for x in (results if isinstance(results, list) else [results])
    ]


def _import_cast(builder: Builder, node: Node, encoding: IntegerEncoding) -> View:
    view, target = node.get_view(), create_encoding(get_cast_type(node))
    if not target:
        return replace(reinterpret_integers(builder, view, 1.0, 0), encoding=None)
    if encoding.minimum < target.minimum or target.maximum < encoding.maximum:
        if node.operator == "Cast" and (result := add_if_tabulated(builder, node)):
            return result
        node.raise_unsupported(
            f"values from {encoding.minimum} to {encoding.maximum} may overflow {target.dtype}; "
            "use a DequantizeLinear and a QuantizeLinear"
        )
    return replace(view, encoding=replace(encoding, dtype=target.dtype))
