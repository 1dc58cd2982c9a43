"""Build a network as a shared library for the host."""

import numpy as np

from midge.compiler import source
from midge.compiler.cluster.allocation import LiveBuffer, assign_offsets, compute_live_ranges
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.source import ARENA, CONSTANTS, FIRST_PORT, encode_reference
from midge.core import toolchain

_CACHE_LINE_BYTES = 64


def build_library(graph: Graph) -> bytes:
    """Return a shared library for `graph` that exports `arena_bytes` and `run` (c/host.h).

    Each port buffer needs 64 readable bytes after its end.
    """
    ports = {t.tensor: FIRST_PORT + i for i, t in enumerate(graph.inputs + graph.outputs)}
    uses = (
        (t, index)
        for index, layer in enumerate(graph.layers)
        for t in (*layer.inputs, layer.output)
    )
    live_ranges = compute_live_ranges(use for use in uses if use[0] not in ports)
    starts, scratch_offset = assign_offsets(
        {
            t: [LiveBuffer(range(round_up(t.stored_bytes, _CACHE_LINE_BYTES)), live_range)]
            for t, live_range in live_ranges.items()
        }
    )

    def get_origin(tensor: Tensor) -> int:
        if tensor in ports:
            return encode_reference(ports[tensor], 0)
        return encode_reference(ARENA, starts[tensor] + tensor.origin)

    functions, constants = source.KernelRegistry(), bytearray()
    layer_kernels = [(layer, layer.build_kernels("host")[0]) for layer in graph.layers]
    script, scratch_bytes = bytearray(), 0
    for index, (layer, kernel) in enumerate(layer_kernels):
        items = [get_origin(layer.output)]
        for data in (kernel.table, kernel.weights.tobytes()):
            items.append(encode_reference(CONSTANTS, len(constants)))
            constants += data.ljust(round_up(len(data), _CACHE_LINE_BYTES), b"\0")
        items += [encode_reference(ARENA, scratch_offset), *map(get_origin, layer.inputs)]
        name, is_last = functions.register_kernel(layer, kernel), layer is graph.layers[-1]
        call = source.Call(name, index, range(layer.row_count), range(1), True)
        script += source.encode_step_header(functions, call, len(items), is_last=is_last)
        script += np.array(items, np.intp).tobytes()
        scratch_bytes = max(scratch_bytes, kernel.scratch_bytes)

    text = "\n".join(
        [
            f"enum {{ PORTS = {len(ports)}, SCRIPT_OFFSET = {len(constants)} }};",
            "enum { OPERANDS_ARE_IN_L1 = 0 };",
            *map(source.read_c_file, ("kernel.h", "host_vectors.h", "runtime.h")),
            f"const uint64_t arena_bytes = {scratch_offset + scratch_bytes + _CACHE_LINE_BYTES};",
            functions.text,
            source.format_tables(functions, [(*pair, 0) for pair in layer_kernels]),
            source.read_c_file("host.h"),
        ]
    )
    return toolchain.compile_sources(
        {"network.c": text, "constants.bin": bytes(constants + script)}, toolchain.HOST_LIBRARY
    )
