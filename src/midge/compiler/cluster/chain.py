"""Chains: consecutive layers that run band by band, with the tensors between them only in L1.

The loops of a chain are, from the outside in: slices of channels, bands of rows, its layers, and
each layer's tiles within the band. The first two can be exchanged. A single layer is a chain too.
"""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from midge.compiler.ir.layer import Kernel, Layer
from midge.compiler.ir.tensor import Tensor

Operand = tuple[int, Tensor | str]
"""A layer's position in its chain, and one of its tensors or "table", "weights" or "scratch"."""


@dataclass(frozen=True)
class Bands:
    """A partition of the rows of consecutive layers, in which each gives the next what it needs."""

    layers: Sequence[Layer]
    row_tiles: list[list[list[range]]]
    """By layer and band. A layer has no tile in a band that needs no new rows of it."""
    are_outermost: bool
    """Whether each band runs all slices. The rows that two bands share are then computed twice."""

    def get_window_rows(self, position: int, is_planar: bool) -> list[range]:
        """Return for each band the rows of the output of layer `position` that must be in L1."""
        producer, consumer = self.layers[position : position + 2]
        windows = []
        for written, read in zip(*self.row_tiles[position : position + 2], strict=True):
            spans = [get_tensor_rows(consumer, producer.output, rows) for rows in read]
            spans += (
                written
                if is_planar
                else [get_tensor_rows(producer, producer.output, rows) for rows in written]
            )
            windows.append(_get_hull(spans))
        return windows

    @property
    def band_count(self) -> int:
        return len(self.row_tiles[0])

    def count_slices(self, slice_channels: int) -> int:
        """Return the number of slices of `slice_channels` in the last output, or 1 for 0."""
        return -(-self.layers[-1].output.channels // slice_channels) if slice_channels else 1

    @property
    def reloads_input(self) -> bool:
        """Whether each slice loads the first layer's input again."""
        return len(self.flat_row_tiles[0]) > (self.band_count if self.are_outermost else 1)

    @cached_property
    def flat_row_tiles(self) -> list[list[range]]:
        return [list(itertools.chain(*bands)) for bands in self.row_tiles]


@dataclass(frozen=True)
class Member:
    """The choices for one layer of a chain."""

    kernel_index: int
    """Into the layer's candidate kernels."""
    tile_group_count: int


@dataclass(frozen=True)
class Chain:
    """A way to run the layers from `start` on, with its buffers in L1 and its estimated cycles."""

    start: int
    bands: Bands
    members: Sequence[Member]
    slice_channels: int
    """The channels that the outputs have in L1 at a time, or 0 for all."""
    windows: Sequence[Tensor]
    """The layout in L1 of each layer's output."""
    slots: Mapping[Operand, tuple[int, int]]
    """Buffer size in bytes, and count. An operand without slots is resident, or accessed in L2."""
    resident: frozenset[Tensor]
    """The tensors that stay whole in L1: the previous chain's output, and this chain's."""
    cycles: float
    refetches_weights: bool = False
    """Whether weights that L1 cannot hold come from L3 again for each row tile."""

    @cached_property
    def layers(self) -> list[Layer]:
        """Copies of the layers, whose tensors have their layouts in L1."""
        originals = self.bands.layers
        layouts = {x.output: window for x, window in zip(originals, self.windows, strict=True)}
        return [replace_tensors(layer, layouts) for layer in originals]

    @cached_property
    def kernels(self) -> list[Kernel]:
        pairs = zip(self.layers, self.members, strict=True)
        return [layer.build_kernels("gap8")[member.kernel_index] for layer, member in pairs]


def partition_rows(
    layers: Sequence[Layer], band_height: int, max_first_height: int, are_outermost: bool
) -> Bands | None:
    """Return the bands in which the last of `layers` computes `band_height` rows at a time.

    The first layer's tiles have at most `max_first_height` rows. `are_outermost` is as in Bands.
    The result is None if a layer goes back to rows that it has left.
    """
    tiles = split_range(range(layers[-1].row_count), band_height)
    row_tiles = [tiles]
    for consumer, producer in itertools.pairwise(reversed(layers)):
        needs = [rows and get_tensor_rows(consumer, producer.output, rows) for rows in tiles]
        starts = [rows.start for rows in needs if rows]
        if starts != sorted(starts):
            return None
        stops = [min(rows.stop, producer.row_count) if rows else 0 for rows in needs[:-1]]
        ends = itertools.accumulate([0, *stops, producer.row_count], max)
        tiles = [
            range(max(min(done, rows.start), 0) if are_outermost else done, stop)
            for rows, (done, stop) in zip(needs, itertools.pairwise(ends), strict=True)
        ]
        row_tiles.insert(0, tiles)
    heights = [max_first_height, *(layer.row_count for layer in layers[1:])]
    split = [
        [split_range(x, n) for x in tiles] for tiles, n in zip(row_tiles, heights, strict=True)
    ]
    return Bands(layers, split, are_outermost)


def split_range(whole: range, length: int) -> list[range]:
    """Return `whole` in parts of `length`, of which the last may be shorter."""
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def split_channels(channel_count: int, slice_channels: int) -> list[range]:
    """Return the slices of `channel_count` channels. Only the first may be narrower than the rest.

    A slice is always stored at its full width, and the next one overwrites the excess.
    """
    stops = range(channel_count, 0, -(slice_channels or channel_count))[::-1]
    return [range(a, b) for a, b in itertools.pairwise([0, *stops])]


def get_tensor_rows(layer: Layer, tensor: Tensor, row_tile: range) -> range:
    """Return the rows of `tensor`, margins included, that `row_tile` of `layer` reads or writes."""
    if tensor is not layer.output:
        indices = [index for index, source in enumerate(layer.inputs) if source is tensor]
        return _get_hull([layer.get_input_rows(index, row_tile) for index in indices])
    rows = layer.get_output_rows(row_tile) or range(1)
    return range(
        tensor.stored_rows.start if rows.start == 0 else rows.start,
        tensor.stored_rows.stop if rows.stop == tensor.height else rows.stop,
    )


def get_byte_range(layer: Layer, tensor: Tensor, row_tile: range) -> range:
    """Return the bytes of the storage of `tensor` that `row_tile` of `layer` reads or writes."""
    rows = get_tensor_rows(layer, tensor, row_tile)
    start = tensor.get_row_offset(rows.start)
    # Loads keep their alignment.
    return range(start if tensor is layer.output else start & ~3, tensor.get_row_offset(rows.stop))


def replace_tensors(layer: Layer, replacements: Mapping[Tensor, Tensor]) -> Layer:
    """Return a shallow copy of `layer` with `replacements` for some of its tensors."""
    result = copy.copy(layer)
    result.inputs = [replacements.get(tensor, tensor) for tensor in layer.inputs]
    result.output = replacements.get(layer.output, layer.output)
    return result


def create_window(tensor: Tensor, slice_channels: int, ring_rows: int = 0) -> Tensor:
    """Return `tensor` with the layout that `slice_channels` and `ring_rows` describe."""
    if not (slice_channels or ring_rows):
        return tensor
    return replace(tensor, slice_channels=slice_channels, ring_rows=ring_rows)


def _get_hull(spans: Sequence[range]) -> range:
    return range(min((x.start for x in spans), default=0), max((x.stop for x in spans), default=0))
