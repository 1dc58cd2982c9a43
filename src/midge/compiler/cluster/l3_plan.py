"""The contents of L3: the list of copies, the streamed constants, then the spilled tensors."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.cluster.allocation import LiveBuffer, assign_offsets, compute_live_ranges
from midge.compiler.cluster.l2_plan import L2Plan, concatenate_data, get_offsets
from midge.compiler.cluster.steps import Block
from midge.compiler.ir.tensor import Tensor, round_up

COPY_BYTES = 16
BATCH_LENGTH = 16
"""The fabric controller reads this many entries of the list at a time."""


@dataclass(frozen=True)
class L3Image:
    """The constant `content` of L3, and the size of the working memory after it."""

    content: bytes
    spill_bytes: int


def build_l3_image(plan: L2Plan) -> L3Image:
    """Return what L3 holds for the copies of `plan`, with the list that c/cluster.h reads."""
    data_offsets, data_bytes = get_offsets(plan.streamed)
    blocks = ((copy.memory.block, index) for index, copy in enumerate(plan.copies))
    live_ranges = compute_live_ranges((x, index) for x, index in blocks if isinstance(x, Tensor))
    starts, spill_bytes = assign_offsets(
        {x: [LiveBuffer(range(round_up(x.stored_bytes)), span)] for x, span in live_ranges.items()}
    )
    offsets: dict[Block | None, int] = {x: data_bytes + start for x, start in starts.items()}
    offsets.update(data_offsets.items())
    entries = [
        (
            copy.after,
            COPY_BYTES * len(plan.copies) + offsets[copy.memory.block] + copy.memory.bytes.start,
            copy.arena_offset,
            len(copy.memory.bytes) * (-1 if copy.is_write else 1),
        )
        for copy in plan.copies
    ]
    return L3Image(
        np.array(entries, "<i4").tobytes() + concatenate_data(plan.streamed), spill_bytes
    )
