"""Trace a view back through the layers that computed it, to recognise decomposed operators."""

from collections.abc import Iterator

import numpy as np

from midge.compiler.frontend.builder import Builder, has_padding
from midge.compiler.frontend.node import View
from midge.compiler.ir.layer import Function
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.gather import PADDING, Gather
from midge.compiler.ops.unary import Unary, compose_functions
from midge.core.arrays import Ints

_PROBE = np.outer([-1, 1], np.geomspace(1e-4, 1e5, 61)).ravel()


def resolve_gathers(builder: Builder, view: View) -> View:
    """Return `view` as a view of the tensor from which any Gather layers copied its elements."""
    while isinstance(layer := builder.producers.get(view.tensor), Gather):
        index = np.append(layer.index, layer.index.dtype.type(PADDING))[view.index]
        view = View(layer.inputs[0], index)
    return view


def trace_functions(builder: Builder, view: View) -> Iterator[tuple[View, Function]]:
    """Yield each view of which `view` is a function of one element, nearest first, with it."""
    function: Function = np.positive
    while not has_padding(view := resolve_gathers(builder, view)):
        yield view, function
        if not isinstance(layer := builder.producers.get(view.tensor), Unary):
            return
        view = View(layer.inputs[0], view.index)
        function = compose_functions(layer.function, function)


@np.errstate(all="ignore")
def find_coefficient(function: Function, exponent: int) -> float | None:
    """Return c if `function` is c * x**`exponent`, or else None."""
    ratios = function(_PROBE) / _PROBE**exponent
    return float(ratios[0]) if np.allclose(ratios, ratios[0], 1e-5, 0) else None


def get_layer_index(tensor: Tensor, index: Ints, output: Tensor) -> Ints:
    """Return the elements of a layer's broadcast input `tensor` that give `index` of `output`."""
    coordinates = np.unravel_index(index, output.shape)
    return np.asarray(np.ravel_multi_index(coordinates, tensor.shape, mode="clip"))


def has_channel_groups(groups: View, group_size: int) -> bool:
    """Return whether the rows of `groups` partition its tensor into runs of `group_size` channels.

    The runs of one row may be in several pixels, but are then the same channels in each.
    """
    index, tensor = groups.index, groups.tensor
    if index.size != tensor.size or not group_size or tensor.channels % group_size:
        return False
    is_single_run = index.shape[1] == group_size
    labels = (index if is_single_run else index % tensor.channels) // group_size
    is_permutation = np.array_equal(np.sort(index, axis=None), np.arange(tensor.size))
    return is_permutation and bool((labels == labels[:, :1]).all())
