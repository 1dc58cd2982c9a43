import numpy as np
import pytest

from gap8.programs import L1, add_timing, build_program, run_on_emulator
from gap8.timing_rules import RULES
from midge.gap8 import chip
from midge.gap8.emulator import emulate

ALL_CORES = range(chip.CORES)
BARRIER = "li t6, BARRIER; p.elw zero, 0, t6"


@pytest.fixture(scope="module")
def rule_cycles():
    body = "".join(add_timing(rule.snippet, rule.setup) for rule in RULES.values())
    return dict(zip(RULES, run_on_emulator(build_program(body)), strict=True))


@pytest.mark.parametrize("name", RULES)
def test_single_core_cycles_match_timing_rule(name, rule_cycles):
    assert rule_cycles[name] == RULES[name].cycles


def measure_barrier_interval(setup: str, snippet: str) -> int:
    """Return the cycles of the second run of `snippet` on all cores. a1 holds the core's index."""
    body = f"""
        li s9, 2; csrr a1, mhartid
        9: {setup}; {BARRIER}; {snippet}; p.elw zero, 0, t6
        addi s9, s9, -1; bnez s9, 9b"""
    barrier_cycles = emulate(build_program(body, ALL_CORES), [L1]).barrier_cycles
    return barrier_cycles[3] - barrier_cycles[2]


@pytest.mark.parametrize(
    ("stride_bytes", "cycles"),
    [(4, 1000), (32, 4000), (64, 8000), (0, 8000)],
    ids=["eight banks", "two banks", "one bank", "one word"],
)
def test_l1_bank_serves_one_core_per_cycle(stride_bytes, cycles):
    setup = f"li a0, L1; li t0, {stride_bytes}; p.mac a0, t0, a1; li t0, 250"
    actual = measure_barrier_interval(setup, "lp.setup 0, t0, 4" + "; lw t1, 0(a0)" * 4)
    assert actual == cycles + 12  # The loop's set-up and the barrier.


def test_barrier_loop_takes_15_cycles():
    body = (
        f"li t0, 9; li t6, BARRIER; 1: p.elw zero, 0, t6; addi t0, t0, -1; bnez t0, 1b; {BARRIER}"
    )
    barrier_cycles = emulate(build_program(body, ALL_CORES), [L1]).barrier_cycles
    assert np.diff(barrier_cycles)[1:-1].tolist() == [15] * 7


def test_barrier_waits_for_slowest_core():
    body = f"""
        csrr a1, mhartid; slli t0, a1, 6; addi t0, t0, 1
        lp.setup 0, t0, 3; nop; nop; nop
        li a0, SCRATCH; add t0, a0, a1; sb a1, 0(t0)
        {BARRIER}
        beqz a1, 1f; wfi
        1: lw t0, 0(a0); emit t0; lw t0, 4(a0); emit t0"""
    assert run_on_emulator(build_program(body, ALL_CORES)).tolist() == [0x03020100, 0x07060504]


def test_l2_access_takes_nine_cycles():
    accesses = ("lw t0, 0(a0)", "sb t0, 0(a0)", "lw t0, 2(a0)")
    body = "".join(add_timing(access, "la a0, variables") for access in accesses)
    assert run_on_emulator(build_program(body)).tolist() == [9, 9, 18]


def measure_cycles_per_instruction(code_bytes: int, pass_count: int) -> np.ndarray:
    """Return the cycles per instruction in each pass of a loop of `code_bytes`."""
    body = f"""
        li s9, {pass_count}; .balign 16
        1: lw s10, 0(gp); .rept {code_bytes // 4}; nop; .endr; lw s11, 0(gp)
        sub s11, s11, s10; emit s11; addi s9, s9, -1; beqz s9, 2f; j 1b; 2:"""
    return (run_on_emulator(build_program(body)) - 1) / (code_bytes // 4)


def test_cache_misses_once_per_line_for_small_loop():
    passes = measure_cycles_per_instruction(2048, 20)
    assert passes[0] == 1 + 12 / 4
    assert passes[-1] == 1


def test_cache_keeps_missing_for_8_kb_loop():
    assert measure_cycles_per_instruction(8192, 20)[5:].mean() == pytest.approx(3.6, abs=0.25)


def test_cache_refills_are_shared_by_cores():
    body = f"{BARRIER}; .rept 1024; nop; .endr; p.elw zero, 0, t6"
    first, second = emulate(build_program(body, ALL_CORES), [L1]).barrier_cycles
    assert second - first == pytest.approx(1024 + 256 * 12, abs=24)
