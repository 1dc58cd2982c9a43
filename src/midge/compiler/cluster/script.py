"""The script: the steps as the records of c/runtime.h. It is constant data, like the weights."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from midge.compiler import source
from midge.compiler.cluster.chain import split_range
from midge.compiler.cluster.l2_plan import L2Plan
from midge.compiler.cluster.steps import (
    IDLE_KERNEL,
    MAX_DMA_BYTES,
    Data,
    MemoryRange,
    Step,
    Transfer,
)
from midge.compiler.source import STEP_HEADER, KernelRegistry

MAX_STEP_BYTES = STEP_HEADER.size + 4 * (32 + 3 * 16)
# The layout of l1_header in c/cluster.h.
_STEPS_OFFSET = 4 * (2 + 32)
KERNELS_OFFSET = _STEPS_OFFSET + 2 * MAX_STEP_BYTES
_PAGE_STEP_COUNT = 24
_DELAY_CYCLES_PER_CODE_BYTE = 0.6
_MIN_DELAYED_CYCLES = 150
_RECENT_STEP_COUNT = 16
_SETTLING_BYTES_PER_CALL = 400
_DMA_TO_L1, _DMA_INCREMENT, _DMA_TWO_D = 1 << 16, 1 << 17, 1 << 18


class _Page(Data):
    """Consecutive records. Their size is known before the addresses in them are."""

    @property
    def key(self) -> Hashable:
        return self

    @property
    def is_splittable(self) -> bool:
        return False


class Script:
    """The records of `steps`. Constructing it gives each step a load of the next step's record."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps, self._loads = steps, list[Transfer]()
        sizes = [_count_record_bytes(step) + 12 * (step is not steps[-1]) for step in steps]
        for indices in split_range(range(len(steps)), _PAGE_STEP_COUNT):
            ends = list(itertools.accumulate((sizes[index] for index in indices), initial=0))
            page = _Page(bytes(ends[-1]))
            for index, (start, stop) in zip(indices, itertools.pairwise(ends), strict=True):
                slot = _STEPS_OFFSET + index % 2 * MAX_STEP_BYTES
                target = MemoryRange(None, range(slot, slot + stop - start))
                self._loads.append(Transfer(MemoryRange(page, range(start, stop)), target))
        for step, load in zip(steps, self._loads[1:], strict=False):
            step.transfers.insert(0, load)

    def encode_first_load(self, plan: L2Plan) -> list[int]:
        """Return the three items of the transfer that loads the first record, with `plan`."""
        return _encode_transfer(self._loads[0], plan, 0)

    def encode_records(self, plan: L2Plan, kernels: KernelRegistry) -> None:
        """Write the records into their pages, with the addresses of `plan`."""
        for index, (step, load) in enumerate(zip(self._steps, self._loads, strict=True)):
            tile = step.tile
            items = [plan.get_reference(*x, index) for x in (tile.pointers if tile else ())]
            reference_count, strides = len(items), 0
            # The runtime takes the last transfer for the two-dimensional one.
            for transfer in sorted(step.transfers, key=lambda x: bool(x.pixel_bytes)):
                items += _encode_transfer(transfer, plan, index)
                if transfer.pixel_bytes:
                    strides = transfer.pixel_bytes[0] | transfer.pixel_bytes[1] << 16
            is_split, delay_cycles = self._choose_head_start(index)
            header = source.encode_step_header(
                kernels,
                tile.call if tile else source.Call(IDLE_KERNEL, 0, range(0), range(1)),
                reference_count,
                is_last=step is self._steps[-1],
                transfer_count=(len(items) - reference_count) // 3,
                is_split=is_split,
                delay_cycles=delay_cycles,
                copy_count=plan.count_required_copies(index),
                strides=strides,
            )
            page, span = load.source.block, load.source.bytes
            assert isinstance(page, Data)
            record = header + np.array(items, np.int64).astype("<u4").tobytes()
            page.content = (
                page.content[: span.start]
                + record.ljust(len(span), b"\0")
                + page.content[span.stop :]
            )

    def _choose_head_start(self, index: int) -> tuple[bool, int]:
        """Return whether step `index` splits its call around the DMA's start, or else its delay."""
        step, recent = self._steps[index], self._steps[max(index - _RECENT_STEP_COUNT, 0) : index]
        tile, transfer_cycles = step.tile, step.transfer_cycles
        if not (tile and tile.kernel) or transfer_cycles < _MIN_DELAYED_CYCLES:
            return False, 0
        call_count = sum(x.tile.call.kernel == tile.call.kernel for x in recent if x.tile)
        # Replacement is random, so a large kernel evicts its own lines for several calls.
        is_cold = call_count * _SETTLING_BYTES_PER_CALL < tile.kernel.code_bytes
        min_cycles = max(3 * transfer_cycles, 1.5 * tile.kernel.estimate_cycles(1, 1))
        if is_cold and "TAKE_RANGE" in tile.kernel.body and tile.cycles > min_cycles:
            return True, 0
        return False, 0 if call_count else int(_DELAY_CYCLES_PER_CODE_BYTE * tile.kernel.code_bytes)


def _count_record_bytes(step: Step) -> int:
    command_count = sum(-(-len(x.source.bytes) // MAX_DMA_BYTES) for x in step.transfers)
    sources = (transfer.source.block for transfer in step.transfers)
    command_count += sum(isinstance(block, Data) and block.is_splittable for block in sources)
    return STEP_HEADER.size + 4 * len(step.tile.pointers if step.tile else ()) + 12 * command_count


def _encode_transfer(transfer: Transfer, plan: L2Plan, step: int) -> list[int]:
    is_load = transfer.target.block is None
    l1_side, l2_side = (transfer.source, transfer.target)[:: -1 if is_load else 1]
    mode = _DMA_INCREMENT | _DMA_TO_L1 * is_load | _DMA_TWO_D * bool(transfer.pixel_bytes)
    items = []
    ends = itertools.pairwise([0, *plan.get_split_offsets(l2_side, step), len(l1_side.bytes)])
    for part in (x for a, b in ends for x in split_range(l1_side.bytes[a:b], MAX_DMA_BYTES)):
        offset = part.start - l1_side.bytes.start + transfer.first_channel
        reference = plan.get_reference(l2_side, offset, step)
        items += [len(part) | mode, part.start, reference]
    return items
