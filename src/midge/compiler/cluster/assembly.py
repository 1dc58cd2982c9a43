"""Inner loops for the GAP8, written as instructions with plain offsets and nested loops.

Lowering turns every access into a post-increment one that steps to the next, so that no
instruction is spent on addresses, and the loops into hardware loops.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from midge.compiler.ir.epilogue import Epilogue

_UNALLOCATED = ("gp", "tp")
"""Clang never uses them, and to the vendor's runtimes they are ordinary. c/cluster.h saves them."""
REGISTERS = (
    *(f"a{i}" for i in range(8)),
    *(f"t{i}" for i in range(7)),
    *(f"s{i}" for i in range(12)),
    *_UNALLOCATED,
    "ra",
)
"""All but zero and sp."""
MAX_INCREMENT = 2047
_CACHE_BUDGET_BYTES = 2400
CYCLES_PER_COLD_INSTRUCTION = 5


@dataclass(frozen=True)
class Access:
    """A load or store of `register` through `pointer`. Without a mnemonic, it only moves that."""

    mnemonic: str
    register: str
    pointer: str
    offset: int
    """In bytes from the pointer's value on entry, in the first iteration of every outer loop."""


@dataclass(frozen=True)
class Loop:
    """A hardware loop of `count` iterations over `body`."""

    level: int
    """0 is the inner of the two hardware loops."""
    count: int | None
    """None if `counter` holds it already; that is only for the outermost loop."""
    counter: str
    body: Sequence["Item"]
    advance: Mapping[str, int] = field(default_factory=dict)
    """How far each pointer's offsets move from one pass to the next."""


Item = str | Access | Loop


def lower_to_instructions(items: Sequence[Item]) -> list[str]:
    """Return the assembly lines for `items`."""
    return _lower_items(items, dict.fromkeys(REGISTERS, 0), {})


def can_fit_cache(lines: Sequence[str]) -> bool:
    """Return whether `lines` fit the instruction cache, with margin for C code and evictions."""
    return 4 * len(lines) <= _CACHE_BUDGET_BYTES


def estimate_cycles(lines: Sequence[str]) -> int:
    """Return the cycles of `lines` on one core, with stalls after loads and multiplications.

    A loop without a constant count is counted once.
    """
    total, iteration_counts, pending_register = 0, [1] * len(lines), ""
    for index, line in enumerate(lines):
        mnemonic, *operands = line.replace(",", " ").split()
        if mnemonic == "lp.setup" and lines[index - 1].startswith(f"li {operands[1]},"):
            for inner in range(index + 1, index + 1 + int(operands[2])):
                iteration_counts[inner] *= int(lines[index - 1].split()[-1])
        reads = (
            operands if mnemonic.startswith(("p.s", "pv.s", "p.addnr", "p.mac")) else operands[1:]
        )
        total += iteration_counts[index] * (1 + (pending_register in reads))
        pending_register = operands[0] if mnemonic.startswith(("p.l", "lw", "mul")) else ""
    return total


class Output(NamedTuple):
    """An accumulator to requantize and store. All fields but `offset` are registers."""

    total: str
    scale: str
    bias: str
    offset: int


def emit_requantize(
    outputs: Sequence[Output], epilogue: Epilogue, shift: int | None, out: str, table: str
) -> list[Item]:
    """Return items that scale, clip and store `outputs` through the pointer `out`.

    If `shift` is None, each output's scale is a shift and not a multiplier.
    """
    items: list[Item] = []
    if shift is None:
        items += [f"p.addnr {total}, {bias}, {scale}" for total, scale, bias, _ in outputs]
    else:
        if dropped_bits := epilogue.dropped_bits:
            items += [f"slli {total}, {total}, {32 - dropped_bits}" for total, *_ in outputs]
        multiply, shift = "mulh" if dropped_bits else "mul", shift - dropped_bits
        items += [f"{multiply} {total}, {total}, {scale}" for total, scale, _, _ in outputs]
        items += [f"p.addn {total}, {total}, {bias}, {shift}" for total, _, bias, _ in outputs]
    return items + emit_store(
        [(output.total, output.offset) for output in outputs], epilogue, out, table
    )


def emit_store(
    levels: Sequence[tuple[str, int]], epilogue: Epilogue, out: str, table: str
) -> list[Item]:
    """Return items that clip `levels` (register, offset), apply `table` and store to `out`."""
    items: list[Item] = [
        f"p.clipu {level}, {level}, {epilogue.quantization.bits}" for level, _ in levels
    ]
    if epilogue.table:
        items += [f"p.lbu.indexed {level}, {table}, {level}" for level, _ in levels]
    pending = {offset: level for level, offset in levels}
    for offset in sorted(pending):
        if all(offset + lane in pending for lane in range(4)):  # One store takes four neighbours.
            first, second, third, fourth = (pending.pop(offset + lane) for lane in range(4))
            items += [
                f"pv.packlo.b {first}, {second}, {first}",
                f"pv.packhi.b {first}, {fourth}, {third}",
            ]
            items.append(Access("p.sw", first, out, offset))
    return items + [Access("p.sb", level, out, offset) for offset, level in pending.items()]


def _emit_add(register: str, addend: int) -> list[str]:
    """Return the lines that add the constant `addend` to `register`, with no other register."""
    lines = []
    while step := _clamp_increment(addend):
        lines.append(f"addi {register}, {register}, {step}")
        addend -= step
    return lines


def format_statement(
    items: Sequence[Item], registers: Mapping[str, str], on_stack: Sequence[str]
) -> str:
    """Return a C statement that runs `items` and may clobber every register.

    `registers` maps C variables to their initial registers. The variables `on_stack` stay in
    memory, where instructions address them as %[name].
    """
    pinned = [
        f'register uintptr_t {r}_ __asm__("{r}") = (uintptr_t){v};' for v, r in registers.items()
    ]
    operands = [f'"+r"({register}_)' for register in registers.values()]
    operands += [f'[{name}] "+m"({name})' for name in on_stack]
    clobbers = [
        f'"{r}"' for r in (*REGISTERS, "memory") if r not in (*registers.values(), *_UNALLOCATED)
    ]
    lines = [f'    "{line}\\n"' for line in lower_to_instructions(items)]
    ending = [f"    : {', '.join(operands)}", "    :", f"    : {', '.join(clobbers)});"]
    return "\n".join([*pinned, "__asm__ volatile(", *lines, *ending])


def _iter_accesses(items: Sequence[Item]) -> Iterator[Access]:
    for item in items:
        if isinstance(item, Access):
            yield item
        elif isinstance(item, Loop):
            yield from _iter_accesses(item.body)


def _get_first_offsets(items: Sequence[Item]) -> dict[str, int]:
    return {access.pointer: access.offset for access in reversed(list(_iter_accesses(items)))}


def _lower_items(
    items: Sequence[Item], offsets: dict[str, int], ends: Mapping[str, int]
) -> list[str]:
    """Return the lines for `items`. `offsets` tracks the pointers, which end at `ends`."""
    upcoming, next_offsets = dict(ends), []
    for item in reversed(items):
        if isinstance(item, Access):
            next_offsets.append(upcoming.get(item.pointer, item.offset))
            upcoming[item.pointer] = item.offset
        elif isinstance(item, Loop):
            upcoming.update(_get_first_offsets(item.body))
    lines: list[str] = []

    def move_pointers(targets: Mapping[str, int]) -> None:
        for pointer, target in targets.items():
            lines.extend(_emit_add(pointer, target - offsets[pointer]))
            offsets[pointer] = target

    for item in items:
        if isinstance(item, str):
            lines.append(item)
        elif isinstance(item, Access):
            move_pointers({item.pointer: item.offset})
            step = _clamp_increment(next_offsets.pop() - item.offset)
            if item.mnemonic:
                lines.append(f"{item.mnemonic} {item.register}, {step}, {item.pointer}")
                offsets[item.pointer] += step
        else:
            starts = _get_first_offsets(item.body)
            move_pointers(starts)
            after_one = {p: start + item.advance.get(p, 0) for p, start in starts.items()}
            body = _lower_items(item.body, offsets, after_one)
            if item.count != 1:
                lines += [f"li {item.counter}, {item.count}"] if item.count else []
                body += ["nop"] * _count_loop_padding(body)
                lines.append(f"lp.setup {item.level}, {item.counter}, {len(body)}")
            lines += body
            offsets.update(
                {p: s + item.advance.get(p, 0) * (item.count or 1) for p, s in starts.items()}
            )
    move_pointers(ends)
    return lines


def _count_loop_padding(body: Sequence[str]) -> int:
    """Return the nops that `body` needs: a loop has 3 instructions, and 2 after an inner loop."""
    setups = [(index, line) for index, line in enumerate(body) if line.startswith("lp.setup")]
    min_length = setups[-1][0] + int(setups[-1][1].split()[-1]) + 3 if setups else 3
    return max(0, min_length - len(body))


def _clamp_increment(step: int) -> int:
    return max(-MAX_INCREMENT - 1, min(MAX_INCREMENT, step))
