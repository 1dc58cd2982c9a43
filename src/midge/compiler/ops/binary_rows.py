"""GAP8 kernels for Add, Sub and Mul by a gate, which process one word of channels at a time."""

from collections.abc import Mapping, Sequence
from functools import partial

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Kernel, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.repetition import get_factors

_FULL, _OTHER, _TO, _TABLE, _BIAS, _A, _B, _COUNT = REGISTERS[:8]
_LEVELS, _OTHERS, _BIASES = (REGISTERS[start : start + 4] for start in (8, 12, 16))
_CALL_CYCLES = 25

_BODY = """
/* Cores take neighbouring words of channels, which lie in different banks. */
for (unsigned job = core; job < SEGMENTS * WORDS(CHANNELS); job += CORES)
for (unsigned y = row, count = BY_ROW ? 1 : row_count; y < row + row_count; y += count) {
    unsigned c = job % WORDS(CHANNELS) * 4, rows = count;
    unsigned x = MIN(job / WORDS(CHANNELS) * COLUMNS, WIDTH - COLUMNS);
    const uint8_t *first = REPEATED_AT(in0, IN0, y, x) + c;
    const uint8_t *second = REPEATED_AT(in1, IN1, y, x) + c;
    uint8_t *to = AT(out, OUT, y, x) + c;
@ROWS@
}
"""


def supports_sum(layer: Layer, inputs: Sequence[Tensor]) -> bool:
    """Return whether `layer` is a sum of `inputs`, of which one at most has its pixels repeated."""
    output, (other, full) = layer.output, sorted(inputs, key=lambda tensor: tensor.size)
    factor = get_factors(other, output)[1]
    is_regular = factor <= 2 and output.width % factor == 0 and other.channels == output.channels
    return layer.kind != "Mul" and full.shape == output.shape and is_regular


def build_kernels(layer: Activated, terms: Mapping[str, int]) -> list[Kernel]:
    """Return the kernel for `layer` with Binary's constants `terms`; none for other broadcasts."""
    output, order = layer.output, -1 if layer.inputs[0].size < layer.inputs[1].size else 1
    full, other = layer.inputs[::order]
    (factor_y, pixel_count), is_gate = get_factors(other, output), terms["IS_PRODUCT"]
    if is_gate and [x.shape for x in layer.inputs] == [output.shape, (1, 1, output.channels)]:
        (setup, body), factor_y, pixel_count = _emit_gate(layer, terms), 1, 1
    elif supports_sum(layer, layer.inputs):
        setup, body = [], _emit_sum(layer, terms["SHIFT"], full, pixel_count)
    else:
        return []
    a, b = (terms["A"], terms["B"])[::order]
    values = {_BIAS: terms["BIAS"], _A: a, _B: b}
    setup = [*(f"li {register}, {value % 2**32}" for register, value in values.items()), *setup]
    body_cycles = 1.1 * assembly.estimate_cycles(assembly.lower_to_instructions(body))
    call_cycles, step_count = len(setup) + _CALL_CYCLES, output.width // pixel_count

    def estimate_cycles(row_count: int, segment_count: int) -> float:
        row_cycles = -(-step_count // segment_count) * body_cycles + 5
        job_cycles = row_count * row_cycles + call_cycles * (row_count if factor_y > 1 else 1)
        return -(-segment_count * output.pixel_bytes // 32) * job_cycles

    segment_count = min((1, 2, 4, 8), key=partial(estimate_cycles, min(output.height, 4)))
    advance = {_FULL: pixel_count * full.pixel_bytes, _TO: pixel_count * output.pixel_bytes}
    segment_steps = -(-step_count // segment_count)
    row = Loop(0, segment_steps, _LEVELS[0], body, advance | {_OTHER: other.pixel_bytes})
    row_advance = {_FULL: full.row_bytes, _OTHER: other.row_bytes, _TO: output.row_bytes}
    registers = dict(zip(("first", "second")[::order], (_FULL, _OTHER), strict=True))
    code = assembly.format_statement(
        [*setup, Loop(1, None, _COUNT, [row], row_advance)],
        registers | {"to": _TO, "table": _TABLE, "rows": _COUNT},
        [],
    )
    constants = {"SEGMENTS": segment_count, "COLUMNS": segment_steps * pixel_count}
    return [
        Kernel(
            _BODY.replace("@ROWS@", code),
            lambda row_count, _: estimate_cycles(row_count, segment_count),
            constants | {"BY_ROW": factor_y > 1},
            layer.epilogue.table,
        )
    ]


def _emit_loads(registers: Sequence[str], pointer: str, offset: int = 0) -> list[Item]:
    return [Access("p.lbu", name, pointer, offset + c) for c, name in enumerate(registers)]


def _emit_gate(layer: Activated, terms: Mapping[str, int]) -> tuple[list[Item], list[Item]]:
    """Return the items that turn the gate into multipliers and biases, and those for a pixel."""
    setup = [*_emit_loads(_OTHERS, _OTHER), f"li {_LEVELS[0]}, {terms['FACTOR']}"]
    setup += [f"mul {other}, {other}, {_LEVELS[0]}" for other in _OTHERS]
    setup += [f"add {other}, {other}, {_B}" for other in _OTHERS]
    setup += [f"mul {bias}, {other}, {_A}" for bias, other in zip(_BIASES, _OTHERS, strict=True)]
    setup += [f"sub {bias}, {_BIAS}, {bias}" for bias in _BIASES]
    outputs = list(map(Output, _LEVELS, _OTHERS, _BIASES, range(4)))
    scaling = assembly.emit_requantize(outputs, layer.epilogue, terms["SHIFT"], _TO, _TABLE)
    return setup, _emit_loads(_LEVELS, _FULL) + scaling


def _emit_sum(layer: Activated, shift: int, full: Tensor, pixel_count: int) -> list[Item]:
    """Return the items that add one pixel of the other input to `pixel_count` of `full`."""
    items, pairs = _emit_loads(_OTHERS, _OTHER), list(zip(_LEVELS, _OTHERS, strict=True))
    for pixel in range(pixel_count):
        items += _emit_loads(_LEVELS, _FULL, pixel * full.pixel_bytes)
        items += [f"mul {level}, {level}, {_A}" for level in _LEVELS]
        items += [f"p.mac {level}, {other}, {_B}" for level, other in pairs]
        items += [f"p.addn {level}, {level}, {_BIAS}, {shift}" for level in _LEVELS]
        stores = [(x, pixel * layer.output.pixel_bytes + c) for c, x in enumerate(_LEVELS)]
        items += assembly.emit_store(stores, layer.epilogue, _TO, _TABLE)
    return items
