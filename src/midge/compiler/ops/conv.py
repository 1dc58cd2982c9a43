"""Standard convolution, and the operators that are lowered to it."""

from dataclasses import dataclass, replace

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    as_along,
    as_image,
    get_element_indices,
    register_importer,
)
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ir.tensor import Margins, Tensor
from midge.compiler.ir.window import Window, to_pair
from midge.compiler.ops import conv_blocks, conv_host, conv_stationary
from midge.compiler.ops.concat import concatenate_tensors
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.gather import PADDING
from midge.core import toolchain
from midge.core.arrays import Array, Floats, Ints

MAX_GROUP_LAYERS = 4
"""More groups than this share layers, with zeros between their weights."""
_PATCH_ELEMENTS = 1 << 23


@dataclass(eq=False)
class Conv(Filters):
    """A convolution in which every output channel reads every input channel."""

    produces_packed = produces_planar = True

    def _compute_sums(self, patches: Array, weights: Array) -> Array:
        # The product copies its patches, so a large image goes a few rows at a time.
        row_tiles = np.array_split(patches, min(len(patches), 1 + patches.size // _PATCH_ELEMENTS))
        return np.vstack(
            [np.tensordot(row_tile, weights, ((2, 3, 4), (1, 2, 3))) for row_tile in row_tiles]
        )

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        if machine == "gap8":
            packed = self._pack_weight_words(1)
            modules = conv_blocks, conv_stationary
            return [kernel for module in modules for kernel in module.build_kernels(self, *packed)]
        value_bytes = 1 if toolchain.has_host_byte_dot_product() else 2
        return [conv_host.build_kernel(self, *self._pack_weight_words(value_bytes), value_bytes)]

    def _pack_weight_words(self, value_bytes: int) -> tuple[Ints, int]:
        """Return words by output channel, window row, tap and channel word, and the tap stride.

        In a packed input, a row of the window is one run of values, and each word of it is a tap.
        """
        source, dilation = self.inputs[0], self.window.dilation[1]
        levels, in_word = self.levels.astype(f"i{value_bytes}"), 4 // value_bytes
        output_count, rows, taps, channels = levels.shape
        if source.pixel_bytes % 4:
            run = np.zeros((output_count, rows, (taps - 1) * dilation + 1, channels), levels.dtype)
            run[:, :, ::dilation] = levels
            flat = run.reshape(output_count, rows, -1)
            flat = np.pad(flat, ((0, 0), (0, 0), (0, -flat.shape[2] % in_word)))
            return flat.view(np.int32)[..., None], 4
        levels = np.pad(levels, ((0, 0), (0, 0), (0, 0), (0, -channels % in_word)))
        return np.ascontiguousarray(levels).view(
            np.int32
        ), dilation * source.pixel_bytes * value_bytes


def add_convolution(
    builder: Builder,
    source: Tensor,
    window: Window,
    weights: Floats,
    bias: Floats,
    scales: Floats | None = None,
) -> Tensor:
    """Add the layers that convolve `source`, and return the result.

    `weights`, `bias` and `scales` are as in Filters. If `weights` has fewer input channels than
    `source`, the convolution is grouped.
    """
    output_count, *_, group_inputs = weights.shape
    group_count = source.channels // group_inputs
    shape = (*window.get_output_size(source), output_count)
    if group_count == 1:
        return builder.add_layer(Conv, [source], shape, window, weights, bias, scales)
    if group_inputs == 1:
        repeated = builder.gather_elements(
            source, get_element_indices(source).repeat(output_count // group_count, axis=2)
        )
        return builder.add_layer(Depthwise, [repeated], shape, window, weights, bias, scales)
    layer_count = max(n for n in range(1, MAX_GROUP_LAYERS + 1) if group_count % n == 0)
    groups_per_layer = group_count // layer_count
    group_mask = np.eye(groups_per_layer, dtype=np.float32)[
        np.arange(output_count) // (output_count // group_count) % groups_per_layer
    ]
    expanded = (weights[:, :, :, None] * group_mask[:, None, None, :, None]).reshape(
        *weights.shape[:3], -1
    )
    results = []
    for index, channels in zip(
        np.split(get_element_indices(source), layer_count, 2),
        np.split(np.arange(output_count), layer_count),
        strict=True,
    ):
        part_scales = None if scales is None else scales[channels]
        results.append(
            add_convolution(
                builder,
                builder.gather_elements(source, index),
                window,
                expanded[channels],
                bias[channels],
                part_scales,
            )
        )
    return concatenate_tensors(builder, results)


def get_weight_scales(
    builder: Builder, node: Node, shape: tuple[int, ...], axis: int
) -> Floats | None:
    """Return the scales of the weights of `node` along the output `axis`, or None if not given."""
    scales = builder.weight_scales.get(node.proto.input[1])
    if scales is None or scales.size != (scales.shape[axis] if scales.ndim else 1):
        return None
    return np.broadcast_to(scales.ravel(), shape[axis]).astype(np.float64)


def _get_2d_weights(node: Node) -> Floats:
    weights = node.get_constant(1).astype(np.float32)
    return weights[:, :, None] if weights.ndim == 3 else weights


@register_importer("Conv")
def _import_conv(builder: Builder, node: Node) -> Value:
    view = node.get_view()
    window = Window.from_node(node, node.get_constant(1).shape[2:], view.shape[2:])
    weights = _get_2d_weights(node)
    if view.shape[1] != weights.shape[1] * node.attributes.get("group", 1):
        node.raise_unsupported(
            f"weights of shape {weights.shape} do not match an input of shape {view.shape}"
        )
    view, border = _strip_padding(view)
    window = replace(window, padding=Margins(*np.add(window.padding, border).tolist()))
    bias = node.get_constant(2, np.zeros(len(weights), np.float32))
    scales = get_weight_scales(builder, node, weights.shape, 0)
    source = builder.materialize_image(node, view)
    return as_image(
        add_convolution(builder, source, window, weights.transpose(0, 2, 3, 1), bias, scales),
        view.ndim,
    )


def _strip_padding(view: View) -> tuple[View, Margins]:
    """Return `view` without the zero border that a Pad added, and the border's size."""
    is_data = view.index != PADDING
    if view.ndim != 4 or is_data.all() or not is_data.any():
        return view, Margins()
    rows, columns = (np.flatnonzero(is_data.any(axis=axes)) for axes in ((0, 1, 3), (0, 1, 2)))
    index = view.index[:, :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    after = np.subtract(view.shape[2:], (rows[-1], columns[-1])) - 1
    return View(view.tensor, index), Margins(rows[0], columns[0], *after)


@register_importer("ConvTranspose")
def _import_conv_transpose(builder: Builder, node: Node) -> Value:
    """Lower to a convolution with channels for each phase of the stride, then a pixel shuffle."""
    view, group_count = node.get_view(), node.attributes.get("group", 1)
    window = Window.from_node(node, node.get_constant(1).shape[2:], view.shape[2:])
    source, weights = builder.materialize_image(node, view), _get_2d_weights(node)
    stride, taps = np.array(window.stride), -(-np.array(window.span) // window.stride)
    node.check_size((*weights.shape[:2], *taps * stride))
    expanded = np.zeros((*weights.shape[:2], *taps * stride), np.float32)
    expanded[:, :, : window.span[0] : window.dilation[0], : window.span[1] : window.dilation[1]] = (
        weights
    )
    # Group, input, output, tap row, phase row, tap column, phase column.
    expanded = expanded.reshape(
        group_count, -1, weights.shape[1], taps[0], stride[0], taps[1], stride[1]
    )
    filters = expanded[:, :, :, ::-1, :, ::-1].transpose(0, 4, 6, 2, 3, 5, 1)
    bias = node.get_constant(2, np.zeros(group_count * weights.shape[1], np.float32))
    bias = np.broadcast_to(bias.reshape(group_count, 1, 1, -1), filters.shape[:4])
    scales = get_weight_scales(builder, node, weights.shape, 1)
    scales = None if scales is None else np.broadcast_to(scales, filters.shape[:4]).ravel()

    full = (
        (np.array(source.shape[:2]) - 1) * stride
        + window.span
        + to_pair(node.attributes.get("output_padding", []), 0)
    )
    before, size = np.array(window.padding[:2]), full - window.padding[:2] - window.padding[2:]
    mode = node.attributes.get("auto_pad", "NOTSET")
    if "output_shape" in node.attributes or mode.startswith("SAME"):
        output_shape = node.attributes.get("output_shape")
        size = (
            np.array(to_pair(output_shape[2 - view.ndim :]))
            if output_shape
            else stride * source.shape[:2]
        )
        excess = np.maximum(full - size, 0)
        before = excess // 2 if mode == "SAME_UPPER" else excess - excess // 2
    after = np.maximum(-(-(before + size) // stride) - source.shape[:2], 0)
    phases = Window(to_pair(taps), padding=Margins(*(taps - 1).tolist(), *after.tolist()))
    output = add_convolution(
        builder, source, phases, filters.reshape(-1, *filters.shape[4:]), bias.ravel(), scales
    )
    index = (
        get_element_indices(output)
        .reshape(*output.shape[:2], *filters.shape[:4])
        .transpose(2, 5, 0, 3, 1, 4)
    )
    index = index.reshape(1, -1, *stride * output.shape[:2])
    index = index[:, :, before[0] : before[0] + size[0], before[1] : before[1] + size[1]]
    return View(output, index if view.ndim == 4 else index[:, :, 0])


def add_fully_connected(
    builder: Builder, view: View, matrix: Floats, bias: Floats, scales: Floats | None
) -> View:
    """Add view @ matrix.T + bias over the last axis. `scales` are those of quantized weights."""
    source, flat = view.tensor, view.index.ravel()
    if len(flat) == view.shape[-1] and np.array_equal(np.sort(flat), np.arange(source.size)):
        # A flattened image stays where it is; the weights are reordered to suit.
        weights = matrix[:, np.argsort(flat)].reshape(-1, *source.shape)
    else:
        source, weights = builder.materialize_along(view, -1), matrix[:, None, None]
    output = add_convolution(
        builder,
        source,
        Window(to_pair(weights.shape[1:3])),
        weights.astype(np.float32),
        bias,
        scales,
    )
    return as_along(output, view.shape, -1)
