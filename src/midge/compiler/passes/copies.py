"""Trace elements back through the layers that only copy them, and copy 16-bit elements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.gather import PADDING, Gather
from midge.compiler.ops.sixteen_bits import Gather16, Tensor16
from midge.core.arrays import Ints

MAX_SOURCE_COUNT = 8


@dataclass(frozen=True)
class Selection:
    """Elements of `sources`. `index` has positions in the concatenation of those, flattened."""

    sources: list[Tensor]
    index: Ints


def trace_copies(
    producers: Mapping[Tensor, Layer],
    tensor: Tensor,
    is_identity: Callable[[Layer], bool] = lambda _: False,
) -> Selection:
    """Return the elements that Gather, Concat and `is_identity` layers copied into `tensor`."""
    sources, index = list[Tensor](), np.zeros(tensor.size, np.int64)
    pending: list[tuple[Tensor, Ints, Ints]] = [
        (tensor, np.arange(tensor.size), np.arange(tensor.size))
    ]
    while pending:
        source, elements, positions = pending.pop()
        layer = producers.get(source)
        if isinstance(layer, Gather) and (layer.index != PADDING).all():
            pending.append((layer.inputs[0], layer.index.ravel()[elements], positions))
        elif isinstance(layer, Concat):
            pixels, channels = np.divmod(elements, source.channels)
            for part in layer.inputs:
                if (is_inside := (channels >= 0) & (channels < part.channels)).any():
                    inside = (pixels * part.channels + channels)[is_inside]
                    pending.append((part, inside, positions[is_inside]))
                channels = channels - part.channels
        elif layer and is_identity(layer):
            pending.append((layer.inputs[0], elements, positions))
        else:
            sources += [source] * (source not in sources)
            index[positions] = elements + sum(x.size for x in sources[: sources.index(source)])
    return Selection(sources, index.reshape(tensor.shape))


def widen_output(graph: Graph, output: GraphValue, selection: Selection) -> None:
    """Make `output` of `graph` the 16-bit elements `selection`."""
    (source, *others), index = selection.sources, selection.index
    if others or graph.is_output(source) or not np.array_equal(index, get_element_indices(source)):
        source = Tensor16(f"{output.name} (16-bit port)", output.tensor.shape)
        graph.layers.append(Gather16(output.name, selection.sources, source, index))
    output.tensor = source
