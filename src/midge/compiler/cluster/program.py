"""Plan a graph for the cluster within the chip's memories, and compile it to an object."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from midge.compiler.cluster.chain import Chain
from midge.compiler.cluster.code import format_header, format_source
from midge.compiler.cluster.l2_plan import L2Plan, concatenate_data
from midge.compiler.cluster.l2_planner import L2Planner
from midge.compiler.cluster.l3_plan import BATCH_LENGTH, COPY_BYTES, build_l3_image
from midge.compiler.cluster.partition import partition_graph
from midge.compiler.cluster.schedule import schedule_steps
from midge.compiler.cluster.script import KERNELS_OFFSET, MAX_STEP_BYTES, Script
from midge.compiler.cluster.steps import BUILT_IN_KERNELS, Step
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.source import KernelRegistry
from midge.core import toolchain
from midge.core.errors import MidgeError
from midge.gap8 import chip
from midge.gap8.elf import count_memory_bytes

L1_BYTES = 56_000
"""The network's L1 budget. The rest is for the vendor's runtime and its default stacks."""
RUNTIME_BYTES = 96 * 1024
"""L2 for the vendor's runtime, the radio's queues and the app's own code."""
IMAGE_BYTES = 384 * 1024
"""Code and constants must end below Bitcraze's bootloader."""
MAX_INPUT_BUFFER_BYTES = 324 * 244
"""The app double-buffers the input, up to the size of a full camera image."""
_OVERREAD_BYTES = 4
"""A kernel may read this far past a buffer, and multiplies those bytes by zero."""
_BATCH_BYTES = BATCH_LENGTH * COPY_BYTES
_RUNTIME_CODE_BYTES, _LAYER_TABLE_BYTES = 2500, 52
_LAYER_CODE_BYTES, _MAX_ESTIMATED_CODE_BYTES = 900, 160_000
_MAX_SPILL_CANDIDATES = 3
_WRITE_SLACKS = (3, 1, 0)
_L2_FRACTIONS = (1.0, 0.8, 0.4)


@dataclass(frozen=True)
class Program:
    """A network compiled for the cluster, with its memory use in bytes."""

    files: dict[str, str | bytes]
    """The C source, and what it includes."""
    object_file: bytes
    l3: bytes
    spill_bytes: int
    """The working memory in L3."""
    l1_bytes: int
    arena_bytes: int
    l2_budget: dict[str, int]
    step_layers: list[int]
    """For each step, the layer that its time counts towards."""
    layer_memory: list[dict[str, int]]

    @property
    def l2_bytes(self) -> int:
        labels = ("inputs and outputs", "code", "constants", "working memory")
        return sum(self.l2_budget[label] for label in labels)


def build_program(graph: Graph, name: str = "network") -> Program:
    """Compile `graph` with the symbol prefix `name`, which must be a C identifier.

    Raises MidgeError, with a breakdown of the memory, if it does not fit.
    """
    ports = [graph_value.tensor for graph_value in graph.inputs + graph.outputs]
    budget = {
        "runtime and app": RUNTIME_BYTES,
        "inputs and outputs": sum(round_up(tensor.stored_bytes) for tensor in ports),
        "next frame": min(sum(t.tensor.stored_bytes for t in graph.inputs), MAX_INPUT_BUFFER_BYTES),
        **graph.reserved_bytes,
    }
    _validate_sizes(graph, budget)
    code_bytes = min(_LAYER_CODE_BYTES * len(graph.layers), _MAX_ESTIMATED_CODE_BYTES)
    # The partition only estimates what L2 holds. If that was too much, it gets less.
    for fraction in _L2_FRACTIONS:
        l2_bytes = chip.L2_BYTES - sum(budget.values()) - code_bytes
        builder = _ProgramBuilder(graph, name, int(fraction * l2_bytes))
        try:
            return builder.build_program(budget)
        except _L2OverflowError as error:
            code_bytes, last_error = builder.estimate_code_bytes(), error
    raise last_error


class _L2OverflowError(MidgeError):
    """The steps of a partition have no plan of L2."""


class _Attempt(NamedTuple):
    spilled: frozenset[Tensor]
    planner: L2Planner
    plan: L2Plan | None


class _ProgramBuilder:
    """The steps of `graph`, partitioned for `l2_bytes` of tensors and weights."""

    def __init__(self, graph: Graph, name: str, l2_bytes: int) -> None:
        self._graph, self._name = graph, name
        self._ports = [graph_value.tensor for graph_value in graph.inputs + graph.outputs]
        header_bytes = KERNELS_OFFSET + 4 * (len(graph.layers) + len(BUILT_IN_KERNELS))
        l1 = range(header_bytes, L1_BYTES - _OVERREAD_BYTES)
        partition = partition_graph(graph, len(l1), l2_bytes)
        self._chains, self._spilled = partition.chains, partition.spilled
        self._kernels = KernelRegistry(BUILT_IN_KERNELS)
        self._steps = schedule_steps(graph, self._chains, l1, self._kernels)
        self._script = Script(self._steps)
        used = (
            x.bytes.stop for step in self._steps for x in step.reads + step.writes if not x.block
        )
        self._l1_bytes = round_up(max(l1.start, *used)) + _OVERREAD_BYTES

    def build_program(self, fixed_budget: dict[str, int]) -> Program:
        """Return the program that fits L2 beside `fixed_budget`, or raise _L2OverflowError."""
        # The code's size is known once it is compiled, and hardly depends on the plan of L2.
        budget = fixed_budget | {"code": self.estimate_code_bytes()}
        while True:
            plan = self._plan_l2(budget)
            self._script.encode_records(plan, self._kernels)
            l3, constants = build_l3_image(plan), concatenate_data(plan.resident)
            if len(l3.content) + l3.spill_bytes > chip.L3_BYTES:
                raise MidgeError(_format_l3_overflow(len(l3.content), l3.spill_bytes))
            arena_bytes = plan.arena_bytes + (_BATCH_BYTES if plan.copies else _OVERREAD_BYTES)
            name, sizes = self._name, (self._l1_bytes, arena_bytes, len(l3.content), l3.spill_bytes)
            files: dict[str, str | bytes] = {
                f"{name}.h": format_header(self._graph, name, *sizes),
                f"{name}.c": format_source(
                    name, self._kernels, self._chains, self._get_settings(plan)
                ),
                "constants.bin": constants,
            }
            object_file = toolchain.compile_sources(
                files, [*toolchain.GAP8, "-c", "-fno-jump-tables"]
            )
            code_bytes = count_memory_bytes(object_file) - len(constants)
            actual = {
                "code": code_bytes,
                "constants": len(constants),
                "working memory": arena_bytes,
            }
            image_fits = RUNTIME_BYTES + code_bytes + len(constants) <= IMAGE_BYTES
            if image_fits and sum((budget | actual).values()) <= chip.L2_BYTES:
                return Program(
                    files,
                    object_file,
                    l3.content,
                    l3.spill_bytes,
                    self._l1_bytes,
                    arena_bytes,
                    budget | actual,
                    [step.layer for step in self._steps for _ in range(step.barrier_count)],
                    _get_layer_memory(self._chains, self._steps),
                )
            budget["code"] = max(code_bytes, budget["code"]) + 256

    def _plan_l2(self, budget: dict[str, int]) -> L2Plan:
        """Return the plan of L2 beside `budget`, spilling more tensors until there is one."""
        available_bytes = chip.L2_BYTES - sum(budget.values()) - _BATCH_BYTES
        max_resident_bytes = IMAGE_BYTES - RUNTIME_BYTES - budget["code"]

        def try_spilling(tensors: frozenset[Tensor]) -> _Attempt:
            for slack in _WRITE_SLACKS if tensors else [0]:
                planner = L2Planner(self._steps, self._ports, tensors, slack)
                if plan := planner.create_plan(available_bytes, max_resident_bytes):
                    break
            return _Attempt(tensors, planner, plan)

        best = try_spilling(self._spilled)
        while not best.plan:
            # L3 is copied in whole words.
            tensors = [x for x in best.planner.find_crowding_tensors() if x.row_bytes % 4 == 0]
            if not tensors:
                sizes = {
                    "live tensors": best.planner.tensor_bytes,
                    "largest tile": best.planner.max_tile_bytes,
                }
                raise _L2OverflowError(_format_l2_overflow(budget | sizes))
            tensors.sort(key=lambda tensor: -tensor.stored_bytes)
            attempts = [try_spilling(best.spilled | {x}) for x in tensors[:_MAX_SPILL_CANDIDATES]]
            best = min(attempts, key=lambda x: x.plan.cycles if x.plan else math.inf)
        self._spilled = best.spilled
        return best.plan

    def _get_settings(self, plan: L2Plan) -> dict[str, int]:
        """Return the constants that c/runtime.h and c/cluster.h need for `plan`."""
        tiles = (step.tile for step in self._steps if step.tile)
        first_load = zip(("COMMAND", "L1", "L2"), self._script.encode_first_load(plan), strict=True)
        return {
            "PORTS": len(self._ports),
            "STEP_BYTES": MAX_STEP_BYTES,
            "OPERANDS_ARE_IN_L1": not any(
                x.block for tile in tiles for x in tile.reads + tile.writes
            ),
            "HAS_STRIDES": any(x.pixel_bytes for step in self._steps for x in step.transfers),
            "COPIES": len(plan.copies),
            "FIRST_COPY_COUNT": plan.count_required_copies(0),
            "BATCH_LENGTH": BATCH_LENGTH,
            "BATCH_OFFSET": plan.arena_bytes,
            **{f"FIRST_LOAD_{field}": value for field, value in first_load},
        }

    def estimate_code_bytes(self) -> int:
        """Return the size of the code, before it is compiled."""
        tiles = (step.tile for step in self._steps if step.tile)
        sizes = {tile.call.kernel: tile.kernel.code_bytes for tile in tiles if tile.kernel}
        return (
            _RUNTIME_CODE_BYTES + sum(sizes.values()) + _LAYER_TABLE_BYTES * len(self._graph.layers)
        )


def _validate_sizes(graph: Graph, budget: dict[str, int]) -> None:
    """Raise MidgeError at once if no plan can fit `graph` beside the L2 `budget`."""
    weight_count = sum(layer.weight_count for layer in graph.layers)
    largest_bytes = max(layer.output.stored_bytes for layer in graph.layers)
    if sum(budget.values()) > chip.L2_BYTES:
        raise MidgeError(_format_l2_overflow(budget))
    if weight_count + largest_bytes > chip.L3_BYTES:
        raise MidgeError(_format_l3_overflow(weight_count, largest_bytes))


def _get_layer_memory(chains: Sequence[Chain], steps: Sequence[Step]) -> list[dict[str, int]]:
    calls = (step.tile.call for step in steps if step.tile)
    tile_counts = Counter(x.layer for x in calls if x.kernel not in BUILT_IN_KERNELS)
    return [
        {
            "l1_bytes": sum(size * count for size, count in chain.slots.values())
            + sum(tensor.stored_bytes for tensor in chain.resident),
            "weight_bytes": kernel.weights.size + len(kernel.table),
            "output_bytes": chain.bands.layers[position].output.stored_bytes,
            "tiles": tile_counts[chain.start + position],
        }
        for chain in chains
        for position, kernel in enumerate(chain.kernels)
    ]


def _format_l3_overflow(weight_bytes: int, tensor_bytes: int) -> str:
    return (
        f"the network does not fit: its weights take {weight_bytes:,} bytes and its largest "
        f"tensors {tensor_bytes:,}, and L3 has {chip.L3_BYTES:,}"
    )


def _format_l2_overflow(sizes: dict[str, int]) -> str:
    breakdown = ", ".join(f"{label} {byte_count:,}" for label, byte_count in sizes.items())
    return (
        f"the network does not fit the GAP8's {chip.L2_BYTES:,} bytes of L2: it needs at least "
        f"{sum(sizes.values()):,} ({breakdown}); use a smaller input, or fewer channels where the "
        "resolution is high"
    )
