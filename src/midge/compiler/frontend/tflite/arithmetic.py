"""Translations of TensorFlow Lite's elementwise operators and reductions."""

from functools import reduce

import numpy as np
import tflite
from onnx import helper

from midge.compiler.frontend.tflite.flatbuffer import get_enum_name
from midge.compiler.frontend.tflite.translator import Translator, register_translation

_SAME_OPERATORS = {
    **{
        kind: kind.title().replace("_", "")
        for kind in (
            *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG", "LOG_SOFTMAX"),
            *("NEG", "POW", "RELU", "SIGN", "SIN", "SQRT", "TANH", "ADD", "DIV", "MUL", "SUB"),
        )
    },
    **{kind: kind.title() for kind in ("EQUAL", "GREATER", "LESS")},
    **{f"LOGICAL_{kind}": kind.title() for kind in ("AND", "NOT", "OR")},
    "DENSIFY": "Identity",
    "DEQUANTIZE": "Identity",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "PRELU": "PRelu",
    "QUANTIZE": "Identity",
    "ROUND": "Round",
    "SELECT_V2": "Where",
}
"""ONNX's operator with the same inputs. The tensors' own types do any conversion."""
_CLIP_LIMITS = {"RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}


def add_fused_activation(translator: Translator, name: str) -> str:
    """Add the current operator's fused activation of the value `name`, and return the result."""
    number = translator.get_option("FusedActivationFunction")
    activation = get_enum_name(tflite.ActivationFunctionType, number)
    if activation in _CLIP_LIMITS:
        return translator.add_node("Clip", name, *_CLIP_LIMITS[activation])
    if activation in ("RELU", "TANH"):
        return translator.add_node(_SAME_OPERATORS[activation], name)
    if activation != "NONE":
        translator.raise_unsupported(f"the fused activation {activation} is not supported")
    return name


@register_translation(*_SAME_OPERATORS)
def _translate_same(translator: Translator) -> str:
    operator, inputs = _SAME_OPERATORS[translator.operator.kind], translator.get_inputs()
    if operator == "Identity":
        return inputs[0]
    return add_fused_activation(translator, translator.add_node(operator, *inputs))


@register_translation(*_CLIP_LIMITS)
def _translate_clip(translator: Translator) -> str:
    limits = _CLIP_LIMITS[translator.operator.kind]
    return translator.add_node("Clip", translator.get_input(), *limits)


@register_translation("LEAKY_RELU")
def _translate_leaky_relu(translator: Translator) -> str:
    alpha = translator.get_option("Alpha", 0.0)
    return translator.add_node("LeakyRelu", translator.get_input(), alpha=alpha)


@register_translation("GELU")
def _translate_gelu(translator: Translator) -> str:
    form = "tanh" if translator.get_option("Approximate") else "none"
    return translator.add_node("Gelu", translator.get_input(), approximate=form)


@register_translation("RSQRT")
def _translate_reciprocal_root(translator: Translator) -> str:
    return translator.add_node("Reciprocal", translator.add_node("Sqrt", translator.get_input()))


@register_translation("SQUARE", "SQUARED_DIFFERENCE")
def _translate_square(translator: Translator) -> str:
    inputs = translator.get_inputs()
    base = translator.add_node("Sub", *inputs) if len(inputs) > 1 else inputs[0]
    return translator.add_node("Mul", base, base)


@register_translation("ADD_N")
def _translate_sum(translator: Translator) -> str:
    return reduce(lambda x, y: translator.add_node("Add", x, y), translator.get_inputs())


@register_translation("CAST")
def _translate_cast(translator: Translator) -> str:
    """Cast the stored values: the runtime ignores a quantised input's scale."""
    output = translator.operator.outputs[0]
    if output.scales is not None:
        translator.raise_unsupported("its output must not be quantised; use QUANTIZE")
    dtype = np.dtype("int64" if output.dtype == "int32" else output.dtype)
    source = translator.stored_names.get(translator.get_tensor()) or translator.get_input()
    return translator.add_node("Cast", source, to=helper.np_dtype_to_tensor_dtype(dtype))


@register_translation("SOFTMAX")
def _translate_softmax(translator: Translator) -> str:
    logits, beta = translator.get_input(), translator.get_option("Beta", 0.0)
    return translator.add_node(
        "Softmax", logits if beta == 1 else translator.add_node("Mul", logits, beta)
    )


@register_translation("L2_NORMALIZATION")
def _translate_l2_normalization(translator: Translator) -> str:
    return translator.add_node("LpNormalization", translator.get_input(), axis=-1, p=2)


@register_translation(*_REDUCTIONS)
def _translate_reduction(translator: Translator) -> str:
    axes = np.unique(translator.get_constant(1) % max(len(translator.get_tensor().shape), 1))
    return translator.add_node(
        _REDUCTIONS[translator.operator.kind],
        translator.get_input(),
        axes,
        keepdims=int(translator.get_option("KeepDims")),
        noop_with_empty_axes=1,
    )


@register_translation("ARG_MAX", "ARG_MIN")
def _translate_arg_extreme(translator: Translator) -> str:
    operator = "ArgMax" if translator.operator.kind == "ARG_MAX" else "ArgMin"
    axis = translator.get_constant(1).item()
    return translator.add_node(operator, translator.get_input(), axis=axis, keepdims=0)
