"""Single-core timing rules: assembly snippets and their expected cycles."""

from typing import NamedTuple


class Rule(NamedTuple):
    cycles: int
    snippet: str
    setup: str = ""


_TARGET_IN_MEMORY = "la t0, 1f; sw t0, 0(a0)"

RULES = {
    "nothing": Rule(0, ""),
    "dependent arithmetic": Rule(3, "add t0, t1, t2; p.addn t0, t0, t0, 3; p.clipu t0, t0, 8"),
    "dependent dot products": Rule(3, "pv.dotusp.b t0, t1, t2; pv.sdotusp.b t0, t0, t2; mv t1, t0"),
    "mac and use": Rule(2, "p.mac t0, t1, t2; mv t1, t0"),
    "store and load": Rule(2, "sw t0, 0(a0); lw t1, 0(a0)"),
    "load and use": Rule(3, "lw t0, 0(a0); add t1, t1, t0"),
    "load and use of x31": Rule(3, "lw t6, 0(a0); add t1, t6, t1"),
    "load and later use": Rule(3, "lw t0, 0(a0); nop; add t1, t1, t0"),
    "load to zero": Rule(2, "lw zero, 0(a0); add t1, t1, zero"),
    "load and store of it": Rule(3, "lw t0, 0(a0); sw t0, 4(a0)"),
    "load and accumulate": Rule(3, "lw t0, 0(a0); pv.sdotusp.b t0, t1, t2"),
    "load and overwrite": Rule(3, "lw t0, 0(a0); li t0, 1"),
    "load and load again": Rule(2, "lw t0, 0(a0); lw t0, 4(a0)"),
    "load and branch": Rule(3, "lw t0, 0(a0); bne t0, t0, 1f; 1:"),
    "indexed load and use": Rule(3, "p.lbu.indexed t0, a0, zero; mv t1, t0"),
    "post-increments": Rule(3, "p.lw t0, 4, a0; p.lw t1, 4, a0; p.sw t2, 4, a0"),
    "mul and use": Rule(3, "mul t0, t1, t2; mv t1, t0"),
    "mul and later use": Rule(3, "mul t0, t1, t2; nop; mv t1, t0"),
    "misaligned load": Rule(2, "lw t0, 1(a0)"),
    "misaligned load and use": Rule(4, "lw t0, 2(a0); mv t1, t0"),
    "misaligned store": Rule(2, "sh t0, 3(a0)"),
    "misaligned post-increments": Rule(4, "p.lw t0, 4, a0; p.sw t1, 4, a0", "addi a0, a0, 1"),
    "odd half within a word": Rule(1, "lh t0, 1(a0)"),
    "event load": Rule(4, "p.elw t0, 0, gp"),
    "jump": Rule(2, "j 1f; nop; 1:"),
    "far jump": Rule(2, "j 1f; .rept 20; nop; .endr; 1:"),
    "register jump": Rule(2, "jr t0; nop; 1:", "la t0, 1f"),
    "register jump after arithmetic": Rule(4, "mv t1, t0; jr t1; nop; 1:", "la t0, 1f"),
    "register jump later after arithmetic": Rule(4, "mv t1, t0; nop; jr t1; nop; 1:", "la t0, 1f"),
    "register jump after a load": Rule(5, "lw t1, 0(a0); jr t1; nop; 1:", _TARGET_IN_MEMORY),
    "register jump later after a load": Rule(
        5, "lw t1, 0(a0); nop; jr t1; nop; 1:", _TARGET_IN_MEMORY
    ),
    "branch not taken": Rule(1, "bnez zero, 1f; 1:"),
    "taken branch": Rule(3, "beqz zero, 1f; nop; 1:"),
    "software loop": Rule(38, "1: addi t0, t0, -1; bnez t0, 1b", "li t0, 10"),
    **{
        f"hardware loop of {length}": Rule(
            1 + 10 * length, f"lp.setup 0, t0, {length}" + "; nop" * length, "li t0, 10"
        )
        for length in (3, 4, 5, 6, 24)
    },
    "hardware loop run once": Rule(4, "lp.setup 0, t0, 3; nop; nop; nop", "li t0, 1"),
    "nested hardware loops": Rule(
        1 + 4 * (1 + 10 * 3 + 2),
        "lp.setup 1, t1, 6; lp.setup 0, t0, 3; nop; nop; nop; nop; nop",
        "li t0, 10; li t1, 4",
    ),
    "load and use across a back edge": Rule(
        1 + 10 * 3 + 9, "lp.setup 0, t0, 3; mv t2, t1; nop; lw t1, 0(a0)", "li t0, 10"
    ),
    **{name: Rule(5, f"{name} t0, t1, t2") for name in ("mulh", "mulhsu", "mulhu")},
    **{
        f"{name} by {divisor}": Rule(35, f"{name} t0, t2, t1", f"li t1, {divisor}; li t2, -9")
        for name in ("div", "divu", "rem", "remu")
        for divisor in (0, 1, -1, 1000)
    },
}
