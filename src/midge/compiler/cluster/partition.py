"""Partition a graph into chains, and choose the memory of the tensors between them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from midge.compiler.cluster.chain import Chain
from midge.compiler.cluster.chain_options import ChainOptions
from midge.compiler.cluster.kernel_choice import Candidates
from midge.compiler.cluster.steps import estimate_l3_cycles
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor, round_up
from midge.core.progress import track_progress

_MAX_CHAIN_LENGTH = 4
_MIN_FUSED_BYTES = 16_000
"""A smaller tensor stays whole in L1 just as well."""
_SCRIPT_BYTES = 6000
"""The L2 for pages of the script, and for gaps between buffers."""
_OVERFLOW_CYCLES_PER_BYTE = 1000
"""The penalty for tensors that L2 cannot hold, so that the least bad plan is still found."""


@dataclass(frozen=True)
class Partition:
    """The chains that run a graph, in order."""

    chains: tuple[Chain, ...] = ()
    spilled: frozenset[Tensor] = frozenset()
    """The tensors that are stored in L3."""
    cycles: float = 0.0


class _Boundary(NamedTuple):
    """The memory of the last output before a chain. Other tensors are in L2."""

    resident: Tensor | None = None
    spilled: Tensor | None = None


def partition_graph(graph: Graph, l1_bytes: int, l2_bytes: int) -> Partition:
    """Return the partition of `graph` with the fewest estimated cycles.

    `l1_bytes` and `l2_bytes` are what is free for tensors and weights. This is dynamic programming
    over where each chain ends, and whether its output is in L1, L2 or L3.
    """
    planner = _Planner(graph, l1_bytes, l2_bytes)
    best: list[dict[_Boundary, Partition]] = [{_Boundary(): Partition()}]
    for stop in track_progress(range(1, len(graph.layers) + 1), "Planning layers"):
        best.append({})
        for start in planner.enumerate_starts(stop):
            for before, after, chain in planner.enumerate_chains(start, stop, list(best[start])):
                earlier, incumbent = best[start][before], best[stop].get(after)
                if not incumbent or earlier.cycles + chain.cycles < incumbent.cycles:
                    spilled = earlier.spilled | ({after.spilled} if after.spilled else set())
                    cycles = earlier.cycles + chain.cycles
                    best[stop][after] = Partition((*earlier.chains, chain), spilled, cycles)
    return best[-1][_Boundary()]


class _Planner:
    def __init__(self, graph: Graph, l1_bytes: int, l2_bytes: int) -> None:
        self._layers, self._l1_bytes, self._l2_bytes = graph.layers, l1_bytes, l2_bytes
        self._consumers = graph.get_consumers()
        self._ports = {graph_value.tensor for graph_value in graph.inputs + graph.outputs}
        self._last_uses = {
            x: index for index, layer in enumerate(graph.layers) for x in layer.inputs
        }
        self._get_skipping = cache(self._find_skipping)
        self._get_candidates = cache(lambda index, planar: Candidates(graph.layers[index], planar))

    def enumerate_starts(self, stop: int) -> Iterator[int]:
        """Yield the index of the first layer of each chain that can end before layer `stop`."""
        yield stop - 1
        for start in range(stop - 2, max(stop - _MAX_CHAIN_LENGTH, 0) - 1, -1):
            producer, consumer = self._layers[start : start + 2]
            tensor = producer.output
            if (
                self._consumers[tensor] != [consumer]
                or tensor in self._ports
                or tensor.row_bytes % 4
                or producer.row_count != tensor.height
            ):
                return
            if tensor.stored_bytes >= _MIN_FUSED_BYTES or self._is_planar(start):
                yield start

    def enumerate_chains(
        self, start: int, stop: int, boundaries: list[_Boundary]
    ) -> Iterator[tuple[_Boundary, _Boundary, Chain]]:
        """Yield the best chain of layers `start` to `stop`, for each memory of its two ends."""
        candidates = [
            self._get_candidates(index, index > start and self._is_planar(index - 1))
            for index in range(start, stop)
        ]
        layers = self._layers[start:stop]
        options = ChainOptions(start, layers, candidates)
        sizes = [x.stored_bytes for x in (*layers[0].inputs, layers[-1].output)]
        is_l2_scarce = sum(sizes) + sum(x.weight_count for x in layers) > 0.7 * self._l2_bytes

        @cache
        def get_chains(resident: frozenset[Tensor]) -> list[Chain]:
            l1_bytes = self._l1_bytes - sum(round_up(tensor.stored_bytes) for tensor in resident)
            if l1_bytes <= 0:
                return []
            chains = list(options.enumerate_chains(resident, l1_bytes, is_l2_scarce))
            if not chains and not resident and stop == start + 1:
                return [options.create_l2_chain(l1_bytes)]
            return sorted(chains, key=lambda chain: chain.cycles)

        for before, after in itertools.product(boundaries, self._enumerate_boundaries(stop)):
            best = None
            for chain in get_chains(frozenset(filter(None, (before.resident, after.resident)))):
                if best and best.cycles <= chain.cycles:
                    break
                charged = self._add_l3_cycles(chain, before.spilled, after.spilled)
                best = charged if not best or charged.cycles < best.cycles else best
            if best:
                yield before, after, best

    def _find_skipping(self, start: int, stop: int) -> set[Tensor]:
        """Return the tensors that stay in L2 from before layer `start` until `stop` or later."""
        tensors = {layer.output for layer in self._layers[:start]} - self._ports
        skipping = (tensor for tensor in tensors if self._last_uses[tensor] >= stop)
        return {tensor for tensor in skipping if tensor.stored_bytes <= self._l2_bytes / 3}

    def _is_planar(self, index: int) -> bool:
        producer, consumer = self._layers[index : index + 2]
        return producer.produces_planar and consumer.accepts_planar

    def _enumerate_boundaries(self, stop: int) -> Iterator[_Boundary]:
        yield _Boundary()
        tensor = self._layers[stop - 1].output
        if tensor not in self._ports and tensor in self._layers[stop].inputs:
            yield _Boundary(resident=tensor)
            if tensor.stored_bytes > self._l2_bytes / 3 and tensor.row_bytes % 4 == 0:
                yield _Boundary(spilled=tensor)

    def _count_live_bytes(self, chain: Chain, source: Tensor | None, target: Tensor | None) -> int:
        """Return the L2 that the tensors of `chain` take, if `source` and `target` are in L3."""
        layers, band_count = chain.bands.layers, chain.bands.band_count
        output, stop = layers[-1].output, chain.start + len(layers)
        elsewhere = {source, *self._ports, *chain.resident, *(x.output for x in layers[:-1])}
        inputs = {tensor for layer in layers for tensor in layer.inputs} - elsewhere
        input_bytes = sum(tensor.stored_bytes for tensor in inputs)
        input_bytes += sum(x.stored_bytes for x in self._get_skipping(chain.start, stop) - inputs)
        output_bytes = 0 if output in elsewhere else output.stored_bytes
        if chain.slice_channels and not chain.bands.are_outermost:
            return input_bytes + output_bytes
        if target:
            return input_bytes + min(output_bytes, 2 * output_bytes // band_count)
        # The output overwrites the rows of the input that were consumed.
        consumed_bytes = sum(x.stored_bytes for x in inputs if self._last_uses[x] < stop)
        reused_bytes = min(consumed_bytes, output_bytes) * (band_count - 1) // band_count
        return input_bytes + output_bytes - reused_bytes

    def _add_l3_cycles(self, chain: Chain, source: Tensor | None, target: Tensor | None) -> Chain:
        """Return `chain` with the cost of L3, where its input `source` and output `target` are."""
        bands, live_bytes = chain.bands, self._count_live_bytes(chain, source, target)
        # What comes from L3 is double-buffered in L2.
        slots = chain.slots.items()
        staged_bytes = sum(
            2 * size for (_, name), (size, _) in slots if name in ("weights", source)
        )
        spare_bytes = self._l2_bytes - _SCRIPT_BYTES - staged_bytes - live_bytes
        l3_bytes = target.stored_bytes if target else 0
        if source:
            l3_bytes += source.stored_bytes * (
                bands.count_slices(chain.slice_channels) if bands.reloads_input else 1
            )
        reloaded = [
            (layer.weight_count, len(bands.flat_row_tiles[position]))
            for position, layer in enumerate(bands.layers)
            if (bands.are_outermost or not chain.slice_channels)
            and chain.slots.get((position, "weights"), (0, 0))[0] < layer.weight_count
        ]
        refetches_weights = sum(size for size, _ in reloaded) > spare_bytes
        l3_bytes += refetches_weights * sum(size * (count - 1) for size, count in reloaded)
        # Weights that are fetched once cost every option the same, but leave less of the bus.
        weight_cycles = estimate_l3_cycles(sum(layer.weight_count for layer in bands.layers))
        l3_cycles = estimate_l3_cycles(l3_bytes)
        stall_cycles = 1.1 * l3_cycles - max(chain.cycles - weight_cycles, 0)
        cycles = chain.cycles + max(stall_cycles, 0) + 0.04 * l3_cycles
        if target and chain.slice_channels:  # Its last rows are complete only at the chain's end.
            part_count = bands.band_count if bands.are_outermost else 1
            cycles += estimate_l3_cycles(target.stored_bytes // part_count)
        upcoming = self._layers[chain.start + len(bands.layers) :][:2]
        if any(x.macs == x.weight_count > self._l2_bytes for x in upcoming):
            # A fully connected layer waits for every weight that L2 could not take in advance.
            cycles += estimate_l3_cycles(live_bytes + (staged_bytes + l3_bytes) // 2)
        cycles += bool(live_bytes) * max(-spare_bytes, 0) * _OVERFLOW_CYCLES_PER_BYTE
        return replace(chain, cycles=cycles, refetches_weights=refetches_weights)
