"""Steps: in each, the cores compute one tile while the DMA stores the last and loads the next.

A barrier ends the step. A transfer that would conflict with the tile gets a step without one.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from midge.compiler.cluster.allocation import has_overlap
from midge.compiler.ir.layer import Kernel
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.source import Call
from midge.gap8 import chip

IDLE_KERNEL, FILL_KERNEL, COPY_KERNEL = "do_nothing", "fill_buffer", "copy_buffer"
BUILT_IN_KERNELS = IDLE_KERNEL, FILL_KERNEL, COPY_KERNEL
"""They are in c/cluster_kernels.h."""
STEP_CYCLES = 170
"""The barrier, the transfers' commands and a kernel's set-up."""
MAX_DMA_BYTES = 32 * 1024
"""The length field has 16 bits, but the vendor's driver never sends more in one command."""
_MIN_SPLIT_BYTES = 6000
_MAX_LOOKBACK, _MAX_EARLY_TRANSFERS = 4, 4


@dataclass(eq=False)
class Data:
    """Constant bytes, which are resident in L2 or fetched there from L3."""

    content: bytes

    @property
    def key(self) -> Hashable:
        """Data with equal keys is stored once."""
        return self.content

    @property
    def byte_count(self) -> int:
        """Its size in memory, in whole words."""
        return round_up(len(self.content))

    @property
    def is_splittable(self) -> bool:
        """Whether the DMA may load it from two parts of L2, so that it fills the gaps there."""
        return len(self.content) >= _MIN_SPLIT_BYTES


Block = Tensor | Data


@dataclass(frozen=True)
class MemoryRange:
    """A range of bytes within a block."""

    block: Block | None
    """None for L1."""
    bytes: range


@dataclass(frozen=True)
class Transfer:
    """A DMA transfer between L1 and L2."""

    source: MemoryRange
    target: MemoryRange
    pixel_bytes: tuple[int, int] | None = None
    """For the store of a slice of channels: the pixel strides in L1 and in L2."""
    first_channel: int = 0


@dataclass
class Tile:
    """One kernel call, with the memory that it uses."""

    call: Call
    cycles: float
    kernel: Kernel | None = None
    """None for a built-in one."""
    pointers: list[tuple[MemoryRange, int]] = field(default_factory=list)
    """What the kernel gets as out, table, weights, scratch and its inputs: offsets from ranges."""
    reads: list[MemoryRange] = field(default_factory=list)
    writes: list[MemoryRange] = field(default_factory=list)


@dataclass
class Step:
    """The work between two barriers: at most one tile, and the concurrent transfers."""

    layer: int
    """The layer that its time counts towards."""
    tile: Tile | None = None
    transfers: list[Transfer] = field(default_factory=list)

    @property
    def reads(self) -> list[MemoryRange]:
        return [t.source for t in self.transfers] + (self.tile.reads if self.tile else [])

    @property
    def writes(self) -> list[MemoryRange]:
        return [t.target for t in self.transfers] + (self.tile.writes if self.tile else [])

    @property
    def barrier_count(self) -> int:
        """The barrier that ends it, and those within its kernel."""
        return 1 + (self.tile.kernel.barrier_count if self.tile and self.tile.kernel else 0)

    @property
    def transfer_cycles(self) -> float:
        return sum(len(t.source.bytes) for t in self.transfers) / chip.DMA_BYTES_PER_CYCLE

    @property
    def idle_dma_cycles(self) -> float:
        return (self.tile.cycles if self.tile else 0) - self.transfer_cycles

    @property
    def cycles(self) -> float:
        return max(self.transfer_cycles, self.tile.cycles if self.tile else 0) + STEP_CYCLES

    def has_conflict(self, other: "Step") -> bool:
        """Return whether this step and `other` have a data hazard, so cannot run concurrently."""
        overwrites = _has_intersection(self.writes, other.reads + other.writes)
        return overwrites or _has_intersection(self.reads, other.writes)


class StepList:
    """Steps under construction. Each tile's stores wait for the step of a later tile."""

    def __init__(self) -> None:
        self.steps, self._stores = [Step(0)], list[Transfer]()

    def append_tile(
        self, tile: Tile, loads: Sequence[Transfer] = (), stores: Sequence[Transfer] = ()
    ) -> None:
        """Add `tile`, with its `loads` as early and its `stores` as late as is safe."""
        layer, steps = tile.call.layer, self.steps
        storing, loading = Step(layer, None, self._stores), Step(layer)
        for load in loads:
            single = Step(layer, None, [load])
            earlier = [] if single.has_conflict(storing) else steps[: -_MAX_LOOKBACK - 1 : -1]
            free_count = next((i for i, x in enumerate(earlier) if single.has_conflict(x)), None)
            hosts = earlier[:free_count]
            hosts = [step for step in hosts if len(step.transfers) < _MAX_EARLY_TRANSFERS] or hosts[
                :1
            ]
            # The latest step that hides the load, else the one that hides most of it.
            needed_cycles = 2 * single.transfer_cycles
            host = max(hosts, key=lambda x: min(x.idle_dma_cycles, needed_cycles), default=loading)
            host.transfers.append(load)
        computing = Step(layer, tile)
        if loading.has_conflict(storing):
            steps += [storing, loading]
        elif computing.has_conflict(storing):
            steps.append(Step(layer, None, self._stores + loading.transfers))
        else:
            steps += [loading] * bool(loading.transfers)
            if not stores and tile.cycles < 2 * storing.transfer_cycles:
                stores = self._stores  # A longer step will hide them.
            else:
                computing.transfers = self._stores
        steps.append(computing)
        self._stores = list(stores)

    def finish_steps(self) -> list[Step]:
        """Return all steps, with one more for the last stores."""
        return [*self.steps, Step(self.steps[-1].layer, None, self._stores)]


def estimate_l3_cycles(byte_count: int) -> float:
    """Return the cycles to read or write `byte_count` bytes of L3."""
    burst_count = -(-byte_count // chip.L3_BURST_BYTES)
    return byte_count * chip.L3_CYCLES_PER_BYTE + burst_count * chip.L3_CYCLES_PER_BURST


def _has_intersection(first: Iterable[MemoryRange], second: Sequence[MemoryRange]) -> bool:
    return any(a.block is b.block and has_overlap(a.bytes, b.bytes) for a in first for b in second)
