"""Choose the layers that normalize groups of elements, and recognise decomposed normalizations."""

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    choose_pixel_grid,
    get_element_indices,
    has_padding,
)
from midge.compiler.frontend.node import View
from midge.compiler.ir.layer import Function
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.moments import MAX_RUN_LENGTH, RECORD_WORDS, Moments, count_strips
from midge.compiler.ops.normalize import GroupNormalize, PixelNormalize
from midge.compiler.ops.tracing import (
    find_coefficient,
    get_layer_index,
    has_channel_groups,
    resolve_gathers,
    trace_functions,
)
from midge.core.arrays import Ints

_MAX_PIXEL_GROUP_SIZE = 2048
_MAX_GROUP_SIZE = 2**23


def add_normalization(
    builder: Builder, groups: View, is_centered: bool, gain_function: Function
) -> View:
    """Normalize each row of the matrix `groups`, as Normalize describes, and return the result."""
    groups, (group_count, group_size) = resolve_gathers(builder, groups), groups.shape
    if group_size > _MAX_GROUP_SIZE:
        raise ValueError(f"a group may have at most {_MAX_GROUP_SIZE:,} elements")
    source, index, is_short = groups.tensor, groups.index, group_size <= _MAX_PIXEL_GROUP_SIZE
    run_length = source.channels // group_count
    by_pixel = is_short and group_size == source.channels and has_channel_groups(groups, group_size)
    by_channel = (
        run_length * group_count == source.channels
        and run_length * source.width <= MAX_RUN_LENGTH
        and has_channel_groups(groups, run_length)
    )
    if not (by_pixel or by_channel):
        by_pixel = is_short
        rows = index if by_pixel else index.T
        pixel_grid = choose_pixel_grid(rows.shape[:1])
        source = builder.gather_elements(source, rows.reshape(*pixel_grid, -1))
        index = get_element_indices(source).reshape(rows.shape)
        index = index if by_pixel else index.T
    parameters = is_centered, gain_function
    if by_pixel:
        return View(builder.add_layer(PixelNormalize, [source], source.shape, *parameters), index)
    byte_count = 4 * RECORD_WORDS * group_count * count_strips(group_count)
    moments = builder.add_layer(Moments, [source], (1, 1, byte_count), group_count)
    builder.declare_range(moments, (0.0, 255.0))
    inputs = [source, moments]
    return View(
        builder.add_layer(GroupNormalize, inputs, source.shape, *parameters, group_count), index
    )


def add_if_normalization(builder: Builder, operator: str, first: View, second: View) -> View | None:
    """Add `first` `operator` `second` as a normalization and return the result, if it is one.

    One operand must be a function of the sums of the other's squares, in groups that hold it.
    """
    orders = {"Div": [(first, second)], "Mul": [(first, second), (second, first)]}
    for values, factors in orders.get(operator, []):
        for sums, function in trace_functions(builder, factors):
            if sums.tensor in builder.sums:
                exponent = -1 if operator == "Div" else 1
                if result := _add_if_squares(builder, values, sums, function, exponent):
                    return result
    return None


def _add_if_squares(
    builder: Builder, values: View, sums: View, function: Function, exponent: int
) -> View | None:
    """Add `values` * `function`(`sums`) ** `exponent` if `sums` are those of their squares."""
    terms, weight = builder.sums[sums.tensor]
    values = resolve_gathers(builder, values)
    for groups, term_function in trace_functions(builder, terms):
        if not (coefficient := find_coefficient(term_function, 2)):
            continue
        members = values
        uncentered = _remove_centering(builder, values, groups)
        if uncentered:
            members, groups = uncentered
        positions = _find_positions(members, sums.index, groups)
        gain_function = _create_gain_function(
            function, coefficient * weight * groups.shape[1], exponent
        )
        if positions is not None and (gain_function(np.geomspace(1e-9, 1e9, 37)) >= 0).all():
            result = add_normalization(builder, groups, bool(uncentered), gain_function)
            return View(result.tensor, result.index.ravel()[positions])
    return None


def _create_gain_function(function: Function, factor: float, exponent: int) -> Function:
    return lambda mean_square: function(factor * mean_square) ** exponent


def _remove_centering(builder: Builder, values: View, groups: View) -> tuple[View, View] | None:
    """Return both views before the mean of each row of `groups` was subtracted, if it was.

    The two subtractions may be separate nodes.
    """
    differences = [_find_minuends(builder, view) for view in (values, groups)]
    if not (differences[0] and differences[1]):
        return None
    (members, first_groups), (groups, second_groups) = differences[0], differences[1]
    views = groups, first_groups, second_groups
    partitions = [np.unique(np.sort(view.index), axis=0) for view in views]
    is_same = all(np.array_equal(partition, partitions[0]) for partition in partitions)
    return (members, groups) if is_same and len({x.tensor for x in views}) == 1 else None


def _find_minuends(builder: Builder, view: View) -> tuple[View, View] | None:
    """Return x and its groups if `view` is x minus the mean of its group."""
    layer = builder.producers.get(view.tensor)
    if not (isinstance(layer, Binary) and layer.operator == "Sub") or has_padding(view):
        return None
    minuends, subtrahends = (
        resolve_gathers(builder, View(tensor, get_layer_index(tensor, view.index, layer.output)))
        for tensor in layer.inputs
    )
    for means, function in trace_functions(builder, subtrahends):
        if means.tensor in builder.sums:
            terms, weight = builder.sums[means.tensor]
            groups, gain = resolve_gathers(builder, terms), find_coefficient(function, 1) or 0
            is_mean = np.isclose(gain * weight * groups.shape[1], 1)
            if is_mean and _find_positions(minuends, means.index, groups) is not None:
                return minuends, groups
    return None


def _find_positions(members: View, rows: Ints, groups: View) -> Ints | None:
    """Return the flat position of each of `members` in the matrix `groups`, if it is in `rows`."""
    if members.tensor is not groups.tensor or has_padding(members) or has_padding(groups):
        return None
    positions = np.full(groups.tensor.size, -1, np.int32)
    positions[groups.index.ravel()] = np.arange(groups.index.size)
    positions, rows = np.broadcast_arrays(positions[members.index], rows)
    return positions if np.array_equal(positions // groups.shape[1], rows) else None
