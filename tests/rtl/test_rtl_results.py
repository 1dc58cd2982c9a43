"""The same machine code must leave the same words in memory on the emulator and on the RTL."""

import itertools

import numpy as np
import pytest

from gap8.instructions import ENCODINGS, get_immediates, get_template
from gap8.programs import build_program, run_on_emulator
from midge.compiler.cluster.assembly import Access, Loop, lower_to_instructions
from midge.gap8 import chip, isa
from rtl.simulator import run_on_rtl

pytestmark = pytest.mark.rtl

EDGE_VALUES = [
    *(0, 1, 2, 31, 32, 33, 0x7F, 0x80, 0xFF, 0x100, 0x7FFF, 0x8000, 0xFFFF),
    *(0x7FFF_FFFF, 0x8000_0000, 0x8000_0001, 0xFFFF_FFFE, 0xFFFF_FFFF),
    *(0x7F7F_7F7F, 0x8080_8080, 0x807F_FF00, 0x0001_0203, 0x0704_0605),
]
_rng = np.random.default_rng(0)
RANDOM_WORDS = _rng.integers(1 << 32, size=1024).tolist()
_SHIFTED_WORDS = (_rng.integers(-(1 << 31), 1 << 31, 1024) >> _rng.integers(32, size=1024)).tolist()
PAIRS = [
    *itertools.product(EDGE_VALUES, EDGE_VALUES),
    *zip(RANDOM_WORDS[:256], RANDOM_WORDS[256:512], strict=True),
    *zip(_SHIFTED_WORDS[:512], _SHIFTED_WORDS[512:], strict=True),
]


def format_instruction(encoding: isa.Encoding, value: int | str = 0, rd: str = "a0") -> str:
    return get_template(encoding).format(rd=rd, rs1="a1", rs2="a2", value=value)


def generate_arithmetic_cases(encoding):
    """Yield every operand pair, distributed over the immediates. rd starts with a random value."""
    values = get_immediates(encoding)
    cases = list(zip(PAIRS, itertools.cycle(values)))
    # Each immediate is combined with all edge values, or with two if there are many immediates.
    edges = EDGE_VALUES if len(values) <= 32 else (0xFFFF_FFFF, 0x8000_0001)
    cases += [((a, b), value) for value in values for a, b in itertools.pairwise([*edges, 0])]
    for ((a, b), value), old_rd in zip(cases, itertools.cycle(RANDOM_WORDS)):
        instruction = format_instruction(encoding, value)
        yield f"li a0, {old_rd}; li a1, {a}; li a2, {b}; {instruction}; emit a0"
    for rd, value in itertools.product(("zero", "a1", "a2"), (values[0], values[-1])):
        instruction = format_instruction(encoding, value, rd)
        yield f"li a1, {RANDOM_WORDS[0]}; li a2, {RANDOM_WORDS[1]}; {instruction}; emit {rd}"


def generate_access_cases(encoding):
    """Yield accesses at every alignment in L1 and L2, emitting the base and adjacent words too."""
    bases = ("SCRATCH", "variables")
    cases = itertools.product(get_immediates(encoding), range(4), bases)
    for (value, alignment, base), word in zip(cases, itertools.cycle(RANDOM_WORDS)):
        offset = 0 if encoding.form in "LS" else value
        yield (
            f"la a3, {base}; li t0, {word}; sw t0, 0(a3); not t0, t0; sw t0, 4(a3); "
            f"li a0, 1; li a1, {alignment - offset}; add a1, a1, a3; li a2, {word * 7 % 2**32}; "
            f"{format_instruction(encoding, value)}; emit a0; emit a1; "
            "lw t0, 0(a3); emit t0; lw t0, 4(a3); emit t0"
        )


def generate_indexed_load_cases(encoding):
    for index, offset in zip([*EDGE_VALUES, *RANDOM_WORDS[:100]], itertools.count()):
        yield (
            f"la a1, constants + {offset}; li a2, {index}; sub a1, a1, a2; "
            f"{format_instruction(encoding)}; emit a0; emit a1"
        )


def generate_branch_cases(encoding):
    branch = format_instruction(encoding, 8)
    for a, b in PAIRS:
        yield f"li a0, 0; li a1, {a}; li a2, {b}; {branch}; li a0, 1; emit a0"
    # One of the three pairs takes the branch, whatever its condition.
    for distance, (a, b) in itertools.product((8, 64, 2048, 4088), ((0, 0), (0, 1), (1, 0))):
        yield f"li a1, {a}; li a2, {b}; {_format_round_trip(encoding, distance)}"


def generate_jump_cases(encoding):
    for distance in (8, 64, 2048, 4096, 70_000):
        yield _format_round_trip(encoding, distance)


def _format_round_trip(encoding, distance):
    """Jump forward over counting instructions, then back. Emit the count and the link register."""
    increments = f".rept {distance // 4 - 1}; addi a3, a3, 1; .endr"
    forward, back = (format_instruction(encoding, offset) for offset in (distance, -distance))
    return (
        f"li a0, 0; li a3, 0; {forward}; {increments}; emit a0; emit a3; "
        f"j 2f; 1: j 3f; {increments}; 2: {back}; li a3, -1; 3: emit a0; emit a3"
    )


def generate_register_jump_cases(encoding):
    for value, odd, rd in itertools.product(get_immediates(encoding), (0, 1), ("a0", "a1", "zero")):
        yield (
            f"la a1, 1f; li t0, {value - odd}; sub a1, a1, t0; li a3, 0; "
            f"{format_instruction(encoding, value, rd)}; li a3, 1; 1: emit {rd}; emit a3"
        )


def generate_hardware_loop_cases(encoding):
    for loop, count, length in itertools.product((0, 1), (1, 2, 3, 17), (3, 4, 5, 6, 31, 1023)):
        yield (
            f"li a0, 0; li a1, {count}; {encoding.name} {loop}, a1, {length}; "
            f"addi a0, a0, 1000; .rept {length - 1}; addi a0, a0, 1; .endr; emit a0; emit a1"
        )


def generate_event_load_cases(encoding):
    """Yield timer reads between two plain loads, as the emulator has p.elw for registers only."""
    for value in get_immediates(encoding):
        yield (
            f"li a1, TIMER - {value}; "
            f"lw t0, 0(gp); {format_instruction(encoding, value)}; lw t1, 0(gp); "
            "sltu t0, t0, a0; emit t0; sltu t1, a0, t1; emit t1; emit a1"
        )


CASES_BY_FORM = {
    **dict.fromkeys("raoihuncx", generate_arithmetic_cases),
    **dict.fromkeys("lsLS", generate_access_cases),
    "b": generate_branch_cases,
    "j": generate_jump_cases,
    "p": generate_hardware_loop_cases,
}
CASES_BY_NAME = {
    "jalr": generate_register_jump_cases,
    "p.lbu.indexed": generate_indexed_load_cases,
    "p.elw": generate_event_load_cases,
}
TESTED_SEPARATELY = ("csrr mhartid", "csrw mtvec", "wfi")


def assert_same_results(executable, cases):
    emulator, rtl = run_on_emulator(executable), run_on_rtl(executable)
    sources = [case for case in cases for _ in range(case.count("emit "))]
    results = zip(sources, emulator.tolist(), rtl.tolist(), strict=True)
    assert [(case, actual, expected) for case, actual, expected in results if actual != expected][
        :3
    ] == []


@pytest.mark.parametrize(
    "encoding",
    [encoding for encoding in ENCODINGS if encoding.name not in TESTED_SEPARATELY],
    ids=lambda encoding: encoding.name,
)
def test_instruction_results_match_rtl(encoding):
    """A new instruction gets the cases of its form, and fails here if that has none."""
    cases = list((CASES_BY_NAME.get(encoding.name) or CASES_BY_FORM[encoding.form])(encoding))
    executable = build_program("\n".join(cases), constants=RANDOM_WORDS)
    words = np.frombuffer(executable.segments[0].data, np.uint32)
    assert np.count_nonzero(words & encoding.mask == encoding.match) >= len(cases)
    assert_same_results(executable, cases)


@pytest.mark.parametrize("core", range(chip.CORES))
def test_csrr_returns_core_index(core):
    executable = build_program("csrr a0, mhartid; emit a0", cores=[core])
    assert run_on_emulator(executable).tolist() == run_on_rtl(executable, core).tolist() == [core]


def test_wfi_stops_execution():
    # Core 0 goes to sleep between two stores. The emulator needs core 1 to end the program.
    body = """
        li a0, L1; addi sp, a0, 8; csrr t0, mhartid; bnez t0, 1f
        sw sp, 0(a0); li t0, 1; sw t0, 4(a0); wfi; sw zero, 4(a0); wfi
        1: li t0, 1000; 2: addi t0, t0, -1; bnez t0, 2b"""
    executable = build_program(body, cores=[0, 1])
    assert run_on_emulator(executable).tolist() == run_on_rtl(executable).tolist() == [1]


@pytest.mark.parametrize("padding", range(4), ids="word {} of a line".format)
def test_compiler_nested_loops_match_rtl(padding):
    """The cases include the shortest bodies, whose ends are as close as the compiler allows."""
    load, other_load = Access("p.lw", "t0", "a1", 0), Access("p.lw", "t1", "a1", 9)
    multiply = "pv.sdotusp.b a0, t0, t1"
    bodies = ([load], [load, multiply], [multiply, other_load, load], [load, other_load, multiply])
    tails = ([], [Access("p.sw", "a0", "a2", 0)], ["add a0, a0, t0"] * 3)
    cases = []
    for body, tail, outer, inner in itertools.product(bodies, tails, (1, 2, 5), (1, 2, 7)):
        inner_loop = Loop(0, inner, "t2", body, {"a1": 5})
        lines = lower_to_instructions(
            [Loop(1, outer, "t3", [inner_loop, *tail], {"a1": 64, "a2": 4})]
        )
        cases.append(
            f"li a0, 0; li t0, 1; li t1, 3; la a1, constants; li a2, SCRATCH; sw a0, 4(a2); "
            f".balign 16; {'nop; ' * padding}{'; '.join(lines)}; "
            "emit a0; emit a1; emit a2; emit t0; li a2, SCRATCH; lw t0, 4(a2); emit t0"
        )
    assert_same_results(build_program("\n".join(cases), constants=RANDOM_WORDS), cases)
