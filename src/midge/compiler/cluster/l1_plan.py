"""Allocate a chain's buffers in L1."""

import itertools
from collections.abc import Sequence

from midge.compiler.cluster.allocation import find_free_range, has_overlap
from midge.compiler.cluster.chain import Chain, Operand
from midge.compiler.cluster.steps import STEP_CYCLES, Step


def allocate_slots(
    chain: Chain, l1: range, resident: Sequence[range], previous: Step
) -> dict[Operand, list[range]]:
    """Return the bytes of `l1` for each slot of `chain`, beside the `resident` ranges.

    The slots that are needed first lie outside what the step `previous` uses, where possible.
    """
    busy = [memory.bytes for memory in previous.reads + previous.writes if memory.block is None]
    written = previous.tile.writes if previous.tile else []
    storing = [memory.bytes for memory in written if memory.block is None]
    requests = []
    for operand, (size, count) in chain.slots.items():
        position, name = operand
        is_loaded = name not in (chain.bands.layers[position].output, "scratch")
        for slot_index in range(count):
            priority = 2 * slot_index + (not is_loaded) + 4 * position
            avoided = [busy, storing, storing, [], storing, []][min(priority, 5)]
            requests.append((priority, operand, size, avoided))
    requests.sort(key=lambda request: (request[0], -request[2]))

    best: tuple[float, dict[Operand, list[range]]] = (float("inf"), {})
    for avoids_conflicts, from_top, order in itertools.product(
        (True, False), (False, True), (1, -1)
    ):
        occupied, cost, ranges = list(resident), 0, dict[tuple[int, Operand], range]()
        for priority, operand, size, avoided in requests[::order]:
            excluded = occupied + avoided if avoids_conflicts else occupied
            memory = find_free_range(size, excluded, l1, from_top)
            memory = memory or find_free_range(size, occupied, l1, from_top)
            if memory is None:
                break
            occupied.append(memory)
            ranges[priority, operand] = memory
            cost += any(has_overlap(memory, other) for other in avoided) * (size + 8 * STEP_CYCLES)
        else:
            slots = {
                operand: [ranges[u, o] for u, o, _, _ in requests if o == operand]
                for operand in chain.slots
            }
            best = min(best, (cost, slots), key=lambda option: option[0])
    return best[1]
