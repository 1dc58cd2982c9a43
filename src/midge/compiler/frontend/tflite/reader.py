"""Read a TensorFlow Lite file as an ONNX model with the same inputs, outputs and quantisation."""

import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from midge.compiler.frontend.model_file import TFLITE_IDENTIFIER
from midge.compiler.frontend.onnx_file import validate_model_bytes
from midge.compiler.frontend.tflite import arithmetic, layers, movement, recurrence  # noqa: F401
from midge.compiler.frontend.tflite.flatbuffer import (
    Operator,
    Subgraph,
    Tensor,
    parse_subgraph,
    validate_dtype,
)
from midge.compiler.frontend.tflite.translator import TRANSLATIONS, Translator
from midge.compiler.frontend.value_types import CHANNEL_DENOTATION
from midge.core.errors import MidgeError

_OPSET = 21
_DAMAGE_ERRORS = (struct.error, AttributeError, LookupError, OverflowError, TypeError, ValueError)
_REMEDIES = {
    "TFLite_Detection_PostProcess NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 TOPK_V2": (
        "convert the model without its postprocessing"
    ),
    "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE SVDF VAR_HANDLE WHILE": (
        "unroll its loops, and make any state an extra input and output"
    ),
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": (
        "convert it again with a fixed input size, which gives dilated convolutions"
    ),
    "edgetpu-custom-op ethos-u": "use the model from before the accelerator's compiler",
}


def read_tflite(path: Path) -> onnx.ModelProto:
    """Return the model at `path`, translated. Raises MidgeError if it is damaged or unsupported."""
    validate_model_bytes(path, path.stat().st_size)
    data = path.read_bytes()
    if data[4:8] != TFLITE_IDENTIFIER:
        raise MidgeError(f"{path}: not a TensorFlow Lite model: it lacks the identifier TFL3")
    try:
        return _translate_subgraph(parse_subgraph(data))
    except MidgeError as error:
        raise MidgeError(f"{path}: {error}") from None
    except _DAMAGE_ERRORS as error:
        raise MidgeError(
            f"{path}: the TensorFlow Lite model is truncated or damaged ({error})"
        ) from None


def _translate_subgraph(graph: Subgraph) -> onnx.ModelProto:
    _validate_operators(graph)
    if not (graph.inputs and graph.outputs):
        raise ValueError("it has no inputs or no outputs")
    translator, ports = Translator(graph), list[onnx.ValueInfoProto]()
    for tensor in graph.inputs:
        ports.append(_create_port(graph, tensor, ports))
        translator.node_name = ports[-1].name
        translator.define_stored(tensor, ports[-1].name)
    for operator in graph.operators:
        _translate_operator(translator, operator)
    for tensor in graph.outputs:
        if tensor not in translator.stored_names:
            raise MidgeError(f"output {tensor.name!r} is not computed from the inputs")
        ports.append(_create_port(graph, tensor, ports))
        translator.node_name = ports[-1].name
        name = translator.stored_names[tensor]
        if tensor.dtype == "int32":  # Indices are int64 in ONNX.
            name = translator.add_node("Cast", name, to=onnx.TensorProto.INT32)
        translator.add_node("Identity", name, output=ports[-1].name)
    inputs, outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
    return helper.make_model(
        helper.make_graph(translator.nodes, "tflite", inputs, outputs, translator.initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )


def _validate_operators(graph: Subgraph) -> None:
    if kinds := sorted({operator.kind for operator in graph.operators} - set(TRANSLATIONS)):
        remedies = (text for names, text in _REMEDIES.items() if set(names.split()) & set(kinds))
        remedy = next(remedies, f"the supported ones are {', '.join(sorted(TRANSLATIONS))}")
        raise MidgeError(f"unsupported operators: {', '.join(map(repr, kinds))}; {remedy}")


def _translate_operator(translator: Translator, operator: Operator) -> None:
    # The converter joins the names of the operations that it fuses.
    translator.operator, translator.node_name = operator, operator.outputs[0].name.split(";")[0]
    results = TRANSLATIONS[operator.kind](translator)
    names = [results] if isinstance(results, str) else results
    for tensor, name in zip(operator.outputs, names, strict=True):
        translator.define_real(tensor, name)


def _create_port(
    graph: Subgraph, tensor: Tensor, others: list[onnx.ValueInfoProto]
) -> onnx.ValueInfoProto:
    validate_dtype(tensor)
    name = tensor.name
    while name in [other.name for other in others]:
        name += "_"
    # The converter stores 1 for a size that it leaves open.
    shape = [
        None if size == 1 and axis and axis in tensor.dynamic_axes else size
        for axis, size in enumerate(tensor.shape)
    ]
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    info = helper.make_tensor_value_info(name, element_type, shape)
    if shape and not _is_transposed(graph, tensor):
        info.type.tensor_type.shape.dim[-1].denotation = CHANNEL_DENOTATION
    return info


def _is_transposed(graph: Subgraph, port: Tensor) -> bool:
    """Return whether a TRANSPOSE adjoins `port`, as in a model that was converted from PyTorch."""
    aliases = {port}
    for operator in graph.operators:
        if operator.kind in ("DEQUANTIZE", "QUANTIZE") and port in _get_operands(operator):
            aliases |= _get_operands(operator)
    return any(x.kind == "TRANSPOSE" and aliases & _get_operands(x) for x in graph.operators)


def _get_operands(operator: Operator) -> set[Tensor]:
    return {tensor for tensor in (*operator.inputs, *operator.outputs) if tensor}
