"""Translations of TensorFlow Lite's operators that only move elements or read shapes."""

import numpy as np
import tflite

from midge.compiler.frontend.tflite.arithmetic import add_fused_activation
from midge.compiler.frontend.tflite.translator import Translator, register_translation
from midge.core.arrays import Ints

_END = 2**62
"""A slice's bound beyond any axis."""
_SAME_OPERATORS = {"BROADCAST_TO": "Expand", "SHAPE": "Shape", "TILE": "Tile"}


@register_translation(*_SAME_OPERATORS)
def _translate_same(translator: Translator) -> str:
    return translator.add_node(_SAME_OPERATORS[translator.operator.kind], *translator.get_inputs())


@register_translation("FILL")
def _translate_fill(translator: Translator) -> str:
    return translator.add_node("Expand", translator.get_input(1), translator.get_input(0))


@register_translation("RESHAPE")
def _translate_reshape(translator: Translator) -> str:
    if translator.has_input(1) and len(translator.get_tensor(1).shape) == 1:
        shape = translator.get_input(1)
    else:
        shape = translator.get_option(
            "NewShape", np.array(translator.operator.outputs[0].shape, int)
        )
    return translator.add_node("Reshape", translator.get_input(), shape)


@register_translation("SQUEEZE")
def _translate_squeeze(translator: Translator) -> str:
    axes = translator.get_option("SqueezeDims", [])
    return translator.add_node("Squeeze", translator.get_input(), *[axes] * bool(len(axes)))


@register_translation("EXPAND_DIMS")
def _translate_expand_dimensions(translator: Translator) -> str:
    axes = translator.get_constant(1).ravel()
    return translator.add_node("Unsqueeze", translator.get_input(), axes)


@register_translation("TRANSPOSE")
def _translate_transpose(translator: Translator) -> str:
    order = translator.get_constant(1)
    return translator.add_transpose(translator.get_input(), (order % len(order)).tolist())


@register_translation("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _translate_block_shuffle(translator: Translator) -> str:
    operator = translator.operator.kind.title().replace("_", "")
    return translator.add_image_node(operator, blocksize=translator.get_option("BlockSize"))


@register_translation("CONCATENATION")
def _translate_concatenation(translator: Translator) -> str:
    axis = translator.get_option("Axis")
    result = translator.add_node("Concat", *translator.get_inputs(), axis=axis)
    return add_fused_activation(translator, result)


@register_translation("PACK")
def _translate_pack(translator: Translator) -> str:
    axis = translator.get_option("Axis")
    parts = [translator.add_node("Unsqueeze", name, [axis]) for name in translator.get_inputs()]
    return translator.add_node("Concat", *parts, axis=axis)


@register_translation("UNPACK")
def _translate_unpack(translator: Translator) -> list[str]:
    source, axis = translator.get_input(), translator.get_option("Axis")
    indices = range(len(translator.operator.outputs))
    return [translator.add_node("Gather", source, index, axis=axis) for index in indices]


@register_translation("GATHER")
def _translate_gather(translator: Translator) -> str:
    if translator.get_option("BatchDims"):
        translator.raise_unsupported("batch_dims is not supported")
    return translator.add_node(
        "Gather", *translator.get_inputs(), axis=translator.get_option("Axis")
    )


@register_translation("SPLIT", "SPLIT_V")
def _translate_split(translator: Translator) -> list[str]:
    output_count = len(translator.operator.outputs)
    if translator.operator.kind == "SPLIT":
        source, axis = translator.get_input(1), translator.get_constant(0).item()
        name = translator.add_node("Split", source, axis=axis, num_outputs=output_count)
    else:
        sizes, axis = translator.get_constant(1), translator.get_constant(2).item()
        sizes[sizes < 0] = translator.get_tensor().shape[axis] - sizes[sizes >= 0].sum()
        name = translator.add_node("Split", translator.get_input(), sizes, axis=axis)
    names = [f"{name}:{index}" for index in range(output_count)]
    translator.nodes[-1].output[:] = names
    return names


@register_translation("SLICE")
def _translate_slice(translator: Translator) -> str:
    starts, sizes = translator.get_constant(1), translator.get_constant(2)
    ends = np.where(sizes < 0, _END, starts + sizes)
    return translator.add_node("Slice", translator.get_input(), starts, ends)


@register_translation("REVERSE_V2")
def _translate_reverse(translator: Translator) -> str:
    axes = translator.get_constant(1).ravel()
    starts, ends = np.full_like(axes, -1), np.full_like(axes, -_END)
    return translator.add_node("Slice", translator.get_input(), starts, ends, axes, starts)


@register_translation("STRIDED_SLICE")
def _translate_strided_slice(translator: Translator) -> str:
    """Translate a Python subscript. A bit of each mask says what kind of entry each one is."""
    starts, ends, steps = (translator.get_constant(index) for index in (1, 2, 3))
    has_no_start, has_no_end, is_ellipsis, is_new, is_index = (
        (translator.get_option(f"{name}Mask") >> np.arange(len(starts)) & 1).astype(bool)
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    is_new &= ~is_ellipsis
    is_sliced = ~is_ellipsis & ~is_new
    is_index &= is_sliced
    ends += starts * translator.get_option("Offset")
    starts = np.where(has_no_start, -np.sign(steps) * _END, starts)
    ends = np.where(has_no_end, np.sign(steps) * _END, ends)
    starts = np.where(is_index & has_no_start, 0, starts)
    ends = np.where(is_index, np.where(starts == -1, _END, starts + 1), ends)
    steps[is_index] = 1
    skipped_counts = is_ellipsis * (len(translator.get_tensor().shape) - is_sliced.sum())
    input_axes = np.cumsum(skipped_counts + is_sliced) - 1
    output_axes = np.cumsum(skipped_counts + (~is_ellipsis & ~is_index)) - 1
    result = translator.get_input()
    if is_sliced.any():
        bounds = (x[is_sliced] for x in (starts, ends, input_axes, steps))
        result = translator.add_node("Slice", result, *bounds)
    if is_index.any():
        result = translator.add_node("Squeeze", result, input_axes[is_index])
    return translator.add_node("Unsqueeze", result, output_axes[is_new]) if is_new.any() else result


@register_translation("MIRROR_PAD", "PAD", "PADV2")
def _translate_pad(translator: Translator) -> str:
    source, widths = translator.get_input(), translator.get_constant(1).T.ravel()
    if translator.operator.kind == "MIRROR_PAD":
        # ONNX has no symmetric mode, but the importer takes all of NumPy's.
        is_reflected = translator.get_option("Mode") == tflite.MirrorPadMode.REFLECT
        return translator.add_node(
            "Pad", source, widths, mode="reflect" if is_reflected else "symmetric"
        )
    if _is_pool_padding(translator, widths):
        return translator.add_node("Pad", source, widths, mode="edge")
    fill = [translator.get_input(2)] if translator.has_input(2) else []
    return translator.add_node("Pad", source, widths, *fill)


def _is_pool_padding(translator: Translator, widths: Ints) -> bool:
    """Return whether this pads max pools with the lowest value, as converters from PyTorch do.

    No tensor can hold minus infinity, and repeating the edge gives the same maxima.
    """
    fill = translator.get_tensor(2).values if translator.has_input(2) else None
    if fill is None or fill.item() > (
        np.iinfo(fill.dtype).min if fill.dtype.kind in "iu" else -1e30
    ):
        return False
    output, graph = translator.operator.outputs[0], translator.graph
    return output not in graph.outputs and all(
        (reader.kind, reader.options.get("Padding")) == ("MAX_POOL_2D", tflite.Padding.VALID)
        and (
            widths.reshape(2, 4)
            < [1, reader.options["FilterHeight"], reader.options["FilterWidth"], 1]
        ).all()
        for reader in graph.operators
        if output in reader.inputs
    )
