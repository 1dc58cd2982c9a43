"""GAP8 assembly with named values, which are scheduled and given registers here.

A routine is text, with one instruction to a line or between semicolons. Besides instructions:

- `loop COUNT` and `end` enclose a hardware loop, two deep at most. COUNT is a number or a value.
- The operand `=NUMBER` is a register that holds that constant, loaded outside all loops.
- The operand `%[name]` is the C variable `name` in memory, for `lw`.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Item, Loop

_NAME = re.compile(r"(?<![\w\[])(?!zero\b)(?:[a-z_]\w*|=-?\w+)")
_LOAD, _STORE = re.compile(r"(p\.)?l[whb]u?(\.indexed)?"), re.compile(r"(p\.)?s[whb]")
_POST_INCREMENT = re.compile(r"p\.[ls][whb]u?")
_ACCUMULATING = ("p.mac", "p.addnr", "pv.sdot", "pv.shuffle2")
_LOOKAHEAD = 8


@dataclass(eq=False)
class _Instruction:
    mnemonic: str
    template: str = ""
    """The operands, with a {} for each of `values`."""
    values: Sequence[int] = ()
    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)

    def can_precede(self, earlier: "_Instruction") -> bool:
        """Return whether this may be moved before `earlier`."""
        pair = (self.mnemonic, earlier.mnemonic)
        store_count = sum(bool(_STORE.fullmatch(mnemonic)) for mnemonic in pair)
        return not (
            {"loop", "end"} & set(pair)
            or (store_count and store_count + any(map(_LOAD.fullmatch, pair)) == 2)
            or self.writes & (earlier.reads | earlier.writes)
            or self.reads & earlier.writes
        )

    def stalls_after(self, previous: "_Instruction") -> bool:
        """Return whether this waits for the result of `previous`."""
        is_slow = previous.mnemonic == "mul" or _LOAD.fullmatch(previous.mnemonic)
        return bool(is_slow) and previous.values[0] in self.reads


def format_routine(text: str, arguments: Sequence[str]) -> str:
    """Return a C statement that runs the routine `text`. `arguments` are the C variables that it
    reads as values of the same name; it does not change them."""
    lines = [line for part in re.split("[;\n]", text) if (line := part.strip())]
    instructions = _schedule_instructions(list(_parse_lines(_load_constants(lines), arguments)))
    registers = _allocate_registers(instructions, len(arguments))
    stack: list[list[Item]] = [[]]
    for instruction in instructions:
        operands = instruction.template.format(*(registers[x] for x in instruction.values))
        if instruction.mnemonic == "loop":
            stack.append([operands])
        elif instruction.mnemonic == "end":
            counter, *body = stack.pop()
            level = int(any(isinstance(item, Loop) for item in body))
            stack[-1].append(Loop(level, None, str(counter), body))
        else:
            stack[-1].append(f"{instruction.mnemonic} {operands}")
    on_stack = list(dict.fromkeys(re.findall(r"%\[(\w+)]", text)))
    pinned = {name: registers[index] for index, name in enumerate(arguments)}
    return "{\n" + assembly.format_statement(stack[0], pinned, on_stack) + "\n}"


def _load_constants(lines: Sequence[str]) -> list[str]:
    """Insert an `li` for each constant in `lines`, before its first use or the loops around it."""
    result, loaded, depth, insertion_index = list[str](), set[str](), 0, 0
    for line in (re.sub(r"^loop (?=\d)", "loop =", line) for line in lines):
        insertion_index = insertion_index if depth else len(result)
        for constant in re.findall(r"=-?\w+", line):
            if constant not in loaded:
                loaded.add(constant)
                result.insert(insertion_index, f"li {constant}, {constant[1:]}")
        depth += line.startswith("loop ") - (line == "end")
        result.append(line)
    return result


def _parse_lines(lines: Sequence[str], arguments: Sequence[str]) -> Iterator[_Instruction]:
    """Yield `lines` with numbered values. Assigning makes a new one, unless a loop carries it."""
    numbers = itertools.count()
    current = {name: next(numbers) for name in arguments}
    loops: list[tuple[int, set[int]]] = []  # Each one's first value, and the older ones it reads.
    for line in lines:
        mnemonic, _, operands = line.partition(" ")
        names = _NAME.findall(operands)
        has_result = mnemonic not in ("loop", "end") and not _STORE.fullmatch(mnemonic)
        is_assignment = has_result and not mnemonic.startswith(_ACCUMULATING)
        sources = [current[name] for name in names[is_assignment:]]
        for first_value, carried in loops:
            carried.update(value for value in sources if value < first_value)
        if is_assignment and not any(current.get(names[0]) in carried for _, carried in loops):
            current[names[0]] = next(numbers)
        values = [current[name] for name in names[:is_assignment]] + sources
        writes = set(values[:has_result] + values[-1:] * bool(_POST_INCREMENT.fullmatch(mnemonic)))
        if mnemonic == "loop":
            loops.append((next(numbers), set()))
        reads = loops.pop()[1] if mnemonic == "end" else set(sources)
        yield _Instruction(mnemonic, _NAME.sub("{}", operands), values, reads, writes)


def _schedule_instructions(pending: list[_Instruction]) -> list[_Instruction]:
    """Return `pending` in order, but with a later instruction in place of each stall."""
    result = [pending.pop(0)]
    while pending:
        candidates = (
            index
            for index, instruction in enumerate(pending[:_LOOKAHEAD])
            if not instruction.stalls_after(result[-1])
            and all(map(instruction.can_precede, pending[:index]))
        )
        result.append(pending.pop(next(candidates, 0)))
    return result


def _allocate_registers(
    instructions: Sequence[_Instruction], argument_count: int
) -> dict[int, str]:
    """Return the register of each value in `instructions`, by linear scan."""
    last_uses = {value: x for x in instructions for value in x.reads | x.writes}
    registers, free = dict(enumerate(REGISTERS[:argument_count])), list(REGISTERS[argument_count:])
    for instruction in instructions:
        sources = instruction.reads - instruction.writes
        free += [registers[x] for x in sorted(sources) if last_uses[x] is instruction]
        for value in instruction.writes - registers.keys():
            assert free, f"a routine may have at most {len(REGISTERS)} live values"
            registers[value] = free.pop(0)
        free += [registers[x] for x in sorted(instruction.writes) if last_uses[x] is instruction]
    return registers
