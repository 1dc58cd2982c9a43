"""Small bare-metal assembly programs for the emulator and the core's RTL."""

from collections.abc import Sequence

import numpy as np

from midge.core import toolchain
from midge.core.arrays import Ints
from midge.gap8 import chip, isa
from midge.gap8.elf import Executable
from midge.gap8.emulator import emulate

L1 = range(chip.L1_BASE, chip.L1_BASE + chip.L1_BYTES)
SCRATCH = chip.L1_BASE + chip.L1_BYTES - 1024
"""The end of L1, which does not overlap the results at its start."""

_SYMBOLS = {
    "L1": chip.L1_BASE,
    "SCRATCH": SCRATCH,
    "BARRIER": 0x20421C,
    "DMA": 0x204400,
    "TIMER": 0x10200408,
    "EXIT": 0x1A1040A0,
}
_LINKER_SCRIPT = f"""
    ENTRY(_start)
    PHDRS {{ code PT_LOAD; constants PT_LOAD; data PT_LOAD; }}
    SECTIONS {{
        .text {chip.L2_BASE} : {{ *(.text) . = ALIGN(16); }} :code
        .rodata : {{ *(.rodata) . = ALIGN(4); }} :constants
        .data : {{ *(.data) . = ALIGN(4); }} :data
    }}"""


def link_source(source: str) -> Executable:
    """Assemble `source` and link it at the start of L2, with no start-up code."""
    symbols = [f".set {name}, {value}" for name, value in _SYMBOLS.items()]
    text = "\n".join([*isa.generate_assembler_macros(), *symbols, ".globl _start", source, ""])
    files = {"program.S": text, "link.ld": _LINKER_SCRIPT}
    return Executable(toolchain.compile_sources(files, [*toolchain.GAP8, "-Wl,-T,link.ld"]))


def build_program(
    body: str, cores: Sequence[int] = (0,), constants: Sequence[int] = ()
) -> Executable:
    """Build a program that runs `body` on `cores`. The first core to finish ends the program.

    In `body`, `emit register` appends to the results, which sp points into. The label `constants`
    holds read-only words, and `variables` 256 writable bytes of L2.
    """
    return link_source(f"""
        .macro emit register; sw \\register, 0(sp); addi sp, sp, 4; .endm
        .org 0x80
        _start: csrr t0, mhartid; srli t0, t0, 5; beqz t0, cluster
        li t0, 0x10200000; li t1, {chip.L2_BASE}
        {"; ".join(f"sw t1, {0x40 + 4 * core}(t0)" for core in cores)}
        li t1, {sum(1 << core for core in cores)}; sw t1, 8(t0); wfi
        cluster: li sp, L1 + 4; li gp, TIMER
        {body}
        li t0, L1; sw sp, 0(t0)
        li t0, EXIT; li t1, 1 << 31; sw t1, 0(t0); wfi
        .section .rodata; constants: .word {", ".join(map(str, [*constants, 0]))}
        .data; variables: .zero 256""")


def parse_results(l1: bytes) -> Ints:
    """Return the words that a program passed to `emit`, given its final `l1` content."""
    words = np.frombuffer(l1, np.uint32).astype(np.int64)
    return words[1 : (words[0] - chip.L1_BASE) // 4]


def run_on_emulator(executable: Executable) -> Ints:
    """Return the words that `executable` emits on the emulator."""
    return parse_results(emulate(executable, [L1], max_cycles=5_000_000).read(L1.start, len(L1)))


def add_timing(snippet: str, setup: str = "", word_in_line: int = 0) -> str:
    """Return code that emits the cycles of the second run of `snippet`, when the cache is warm.

    a0 points to scratch memory. `snippet` must preserve s9 to s11, sp and gp.
    """
    return f"""
        li s9, 2
        99: li a0, SCRATCH; {setup}
        .balign 16; .rept {4 + (word_in_line - 1) % 4}; nop; .endr
        lw s10, 0(gp)
        {snippet}
        lw s11, 0(gp)
        addi s9, s9, -1; beqz s9, 98f; j 99b
        98: sub s11, s11, s10; addi s11, s11, -1; emit s11
    """
