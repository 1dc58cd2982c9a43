"""Translations of TensorFlow Lite's operators with weights or windows."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from midge.compiler.frontend.tflite.arithmetic import add_fused_activation
from midge.compiler.frontend.tflite.translator import (
    TO_NCHW,
    TO_NHWC,
    Translator,
    register_translation,
)

_FROM_DEPTHWISE = [3, 0, 1, 2]


def _get_pair(translator: Translator, pattern: str) -> list[int]:
    return [translator.get_option(pattern.format(axis), 1) for axis in "HW"]


def _get_window(translator: Translator) -> dict[str, Any]:
    is_same = translator.get_option("Padding") == tflite.Padding.SAME
    padding = "SAME_UPPER" if is_same else "VALID"
    return {"strides": _get_pair(translator, "Stride{}"), "auto_pad": padding}


def _get_weights(translator: Translator, data_index: int) -> str:
    """Return the name of the real weights, which are input 2."""
    weights = translator.get_tensor(1)
    is_hybrid = translator.get_tensor(data_index).dtype == "float32" and weights.dtype == "uint8"
    if is_hybrid and weights.values is not None:  # Old converters label these int8 values uint8.
        signed = replace(weights, values=weights.values.view(np.int8), zero_points=np.zeros(1, int))
        return translator.add_stored_tensor(signed)
    return translator.get_input(1)


def _get_bias(translator: Translator, data_index: int, bias_index: int) -> list[str]:
    """Return the name of the real bias, if any. An integer one has the scale of the products."""
    if not translator.has_input(bias_index):
        return []
    data, weights, bias = map(translator.get_tensor, (data_index, 1, bias_index))
    if data.scales is None or weights.scales is None or "int" not in bias.dtype:
        return [translator.get_input(bias_index)]
    scaled = replace(
        bias, scales=data.scales * weights.scales, zero_points=np.zeros(1, int), axis=0
    )
    return [translator.add_stored_tensor(scaled)]


@register_translation("CONV_2D", "DEPTHWISE_CONV_2D")
def _translate_convolution(translator: Translator) -> str:
    is_depthwise = translator.operator.kind == "DEPTHWISE_CONV_2D"
    group_inputs = 1 if is_depthwise else max(translator.get_tensor(1).shape[3], 1)
    order = _FROM_DEPTHWISE if is_depthwise else TO_NCHW
    result = translator.add_image_node(
        "Conv",
        translator.add_transpose(_get_weights(translator, 0), order),
        *_get_bias(translator, 0, 2),
        group=translator.get_tensor().shape[3] // group_inputs,
        dilations=_get_pair(translator, "Dilation{}Factor"),
        **_get_window(translator),
    )
    return add_fused_activation(translator, result)


@register_translation("TRANSPOSE_CONV")
def _translate_transposed_convolution(translator: Translator) -> str:
    """Compute the whole result, and crop it to the output shape, which is input 1."""
    strides, kernel = (
        np.array(_get_pair(translator, "Stride{}")),
        translator.get_tensor(1).shape[1:3],
    )
    extra = np.maximum(strides - kernel, 0)
    if (stored_shape := translator.get_tensor(0).values) is not None:
        full_size = (np.array(translator.get_tensor(2).shape[1:3]) - 1) * strides + kernel
        extra = np.maximum(stored_shape[1:3] - full_size, 0)
    full = translator.add_node(
        "ConvTranspose",
        translator.add_transpose(translator.get_input(2), TO_NCHW),
        translator.add_transpose(_get_weights(translator, 2), _FROM_DEPTHWISE),
        *_get_bias(translator, 2, 3),
        strides=strides.tolist(),
        output_padding=extra.tolist(),
    )
    full, shape = translator.add_transpose(full, TO_NHWC), translator.get_input(0)
    starts: Any = [0] * 4
    if translator.get_option("Padding") == tflite.Padding.SAME:
        excess = translator.add_node("Sub", translator.add_node("Shape", full), shape)
        starts = translator.add_node("Div", excess, 2)
    cropped = translator.add_node("Slice", full, starts, translator.add_node("Add", starts, shape))
    # The Reshape only checks that the result was large enough.
    return add_fused_activation(translator, translator.add_node("Reshape", cropped, shape))


@register_translation("Convolution2DTransposeBias")
def _translate_mediapipe_transposed_convolution(translator: Translator) -> str:
    """MediaPipe's options are a C struct, in which the padding 1 is SAME."""
    padding, stride_x, stride_y = struct.unpack_from("<3i", translator.operator.custom_options)
    return translator.add_image_node(
        "ConvTranspose",
        translator.add_transpose(translator.get_input(1), _FROM_DEPTHWISE),
        translator.get_input(2),
        strides=[stride_y, stride_x],
        auto_pad="SAME_UPPER" if padding == 1 else "VALID",
    )


@register_translation("FULLY_CONNECTED")
def _translate_fully_connected(translator: Translator) -> str:
    if translator.get_option("WeightsFormat"):
        translator.raise_unsupported("shuffled weights are not supported")
    _, input_count = translator.get_tensor(1).shape
    rows = translator.add_node("Reshape", translator.get_input(), [-1, input_count])
    operands = rows, _get_weights(translator, 0), *_get_bias(translator, 0, 2)
    result = translator.add_node("Gemm", *operands, transB=1)
    if translator.get_option("KeepNumDims"):
        leading = translator.add_node("Shape", translator.get_input(), end=-1)
        shape = translator.add_node("Concat", leading, [-1], axis=0)
        result = translator.add_node("Reshape", result, shape)
    return add_fused_activation(translator, result)


@register_translation("BATCH_MATMUL")
def _translate_batch_product(translator: Translator) -> str:
    operands = translator.get_inputs()
    for index, option in enumerate(("AdjX", "AdjY")):
        if translator.get_option(option):
            *batch_axes, row_axis, column_axis = range(len(translator.get_tensor(index).shape))
            order = [*batch_axes, column_axis, row_axis]
            operands[index] = translator.add_transpose(operands[index], order)
    return translator.add_node("MatMul", *operands)


@register_translation("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _translate_pool(translator: Translator) -> str:
    operator = "MaxPool" if translator.operator.kind == "MAX_POOL_2D" else "AveragePool"
    size = [translator.get_option(name) for name in ("FilterHeight", "FilterWidth")]
    result = translator.add_image_node(operator, kernel_shape=size, **_get_window(translator))
    return add_fused_activation(translator, result)


@register_translation("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _translate_resize(translator: Translator) -> str:
    is_linear = translator.operator.kind == "RESIZE_BILINEAR"
    transform, rounding = "asymmetric", "floor"
    if translator.get_option("AlignCorners"):
        if translator.get_option("HalfPixelCenters"):
            translator.raise_unsupported("cannot have both align_corners and half_pixel_centers")
        transform, rounding = "align_corners", "round_prefer_ceil"
    elif translator.get_option("HalfPixelCenters"):
        transform, rounding = "half_pixel", "round_prefer_ceil"
    return translator.add_image_node(
        "Resize",
        *("", "", translator.get_input(1)),
        axes=[2, 3],
        mode="linear" if is_linear else "nearest",
        coordinate_transformation_mode=transform,
        nearest_mode=rounding,
    )
