"""Choose the layers that sum groups of elements."""

import numpy as np

from midge.compiler.frontend.builder import Builder, get_element_indices, get_pixel_grid
from midge.compiler.frontend.node import View
from midge.compiler.ir.window import Window
from midge.compiler.ops.conv import add_convolution
from midge.compiler.ops.expectation import add_if_expectation
from midge.compiler.ops.moments import MAX_RUN_LENGTH, Norm
from midge.compiler.ops.reduce import add_reduction
from midge.compiler.ops.tracing import find_coefficient, has_channel_groups, trace_functions
from midge.compiler.ops.unary import Unary, add_unary_function
from midge.core.arrays import Ints

_MAX_GATHERED_NORM_LENGTH = 64
"""In a longer sum, the rounding errors of the squares average out."""


def add_sum(builder: Builder, terms: View, axis_count: int, weight: float) -> View:
    """Add `weight` times the sum over the first `axis_count` axes of `terms`, and return it."""
    shape = terms.shape[axis_count:]
    groups = View(terms.tensor, terms.index.reshape(-1, int(np.prod(shape))).T)
    result = (
        add_if_expectation(builder, groups, np.array(weight))
        or _add_if_squares(builder, groups, weight)
        or _add_if_channels(builder, groups, weight)
    )
    if not result:
        result = _record_sums(builder, add_mean_or_max(builder, terms, axis_count, False), groups)
        if not np.isclose(gain := weight * groups.shape[1], 1):
            result = add_unary_function(builder, result, lambda mean: gain * mean)
    return View(result.tensor, result.index.reshape(shape))


def add_mean_or_max(builder: Builder, terms: View, axis_count: int, is_max: bool) -> View:
    """Add the maximum (`is_max`) or the mean over the first `axis_count` axes of `terms`."""
    source, index = terms.tensor, terms.index
    pixel_grid = get_pixel_grid(source, index.reshape(*index.shape[:axis_count], -1))
    gathered = builder.gather_elements(source, index.reshape(*pixel_grid, -1))
    output = add_reduction(builder, gathered, is_max)
    return View(output, get_element_indices(output).reshape(index.shape[axis_count:]))


def _add_if_squares(builder: Builder, groups: View, weight: float) -> View | None:
    """Add a sum of squares as the square of a norm. A following square root then cancels."""
    length = groups.shape[1]
    for roots, function in trace_functions(builder, groups):
        if not (coefficient := find_coefficient(function, 2)) or length > MAX_RUN_LENGTH:
            continue
        if (pixels := _find_pixels(roots)) is not None:
            source = roots.tensor
        elif length <= _MAX_GATHERED_NORM_LENGTH:
            source, pixels = builder.materialize_along(roots, 1), np.arange(len(roots.index))
        else:
            continue
        norms, gain = (
            builder.add_layer(Norm, [source], (*source.shape[:2], 1)),
            coefficient * weight,
        )
        sums = builder.add_layer(Unary, [norms], norms.shape, lambda x, gain=gain: gain * x * x)
        return _record_sums(builder, View(sums, pixels), groups, weight)
    return None


def _add_if_channels(builder: Builder, groups: View, weight: float) -> View | None:
    if (pixels := _find_pixels(groups)) is None:
        return None
    weights, bias = np.full((1, 1, 1, groups.shape[1]), weight, np.float32), np.zeros(1, np.float32)
    sums = add_convolution(builder, groups.tensor, Window(), weights, bias)
    return _record_sums(builder, View(sums, pixels), groups, weight)


def _find_pixels(groups: View) -> Ints | None:
    """Return the pixel whose channels make each row of `groups`, if there is one for each."""
    channel_count = groups.tensor.channels
    is_by_pixel = groups.shape[1] == channel_count and has_channel_groups(groups, channel_count)
    return groups.index[:, 0] // channel_count if is_by_pixel else None


def _record_sums(builder: Builder, sums: View, groups: View, weight: float | None = None) -> View:
    """Record that `sums` are `weight` times those of `groups`, by default their means."""
    terms = View(groups.tensor, groups.index[np.argsort(sums.index, axis=None)])
    builder.sums[sums.tensor] = terms, 1 / groups.shape[1] if weight is None else weight
    return sums
