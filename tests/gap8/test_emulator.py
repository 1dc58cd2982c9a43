import pytest

from gap8.programs import L1, build_program, link_source, run_on_emulator
from midge.gap8 import chip
from midge.gap8.emulator import EmulationError, emulate

PLANNED_RANGES = [range(chip.L1_BASE, chip.L1_BASE + 64)]
ACCESS = "made an access outside the planned memory, at"
JUMP = "jumped outside the code, to"
ERRORS = {
    "illegal instruction": ("ecall", "executed an illegal instruction at 0x1c0000"),
    "load past the plan": ("li a0, L1; lb t0, 64(a0)", f"{ACCESS} 0x10000040"),
    "store straddling its end": ("li a0, L1; sw t0, 61(a0)", f"{ACCESS} 0x1000003d"),
    "unplanned L2": ("li a0, 0x1C040000; lw t0, 0(a0)", f"{ACCESS} 0x1c040000"),
    "null load": ("lw t0, 0(zero)", f"{ACCESS} 0x0 "),
    "null store": ("sw t0, 8(zero)", f"{ACCESS} 0x8 "),
    "store to constants": ("la a0, constants; lw t0, 0(a0); sw t0, 0(a0)", f"{ACCESS} 0x1c"),
    "store to code": ("la a0, _start; sb t0, 0(a0)", f"{ACCESS} 0x1c000080"),
    "jump to L1": ("li a0, L1; jr a0", f"{JUMP} 0x10000000"),
    "jump to data": ("la a0, variables; jr a0", f"{JUMP} 0x1c"),
    "jump to null": ("jr zero", f"{JUMP} 0x0 "),
    "jump near null": ("jr 2(zero)", f"{JUMP} 0x2 "),
    "jump into a word": (".balign 16; j . + 6", f"{JUMP} 0x1c0000.6"),
    "branch into a word": (".balign 16; beqz zero, . + 6", f"{JUMP} 0x1c0000.6"),
    "sleep": ("wfi", "and all other cores are asleep"),
    "barrier alone": ("li a0, BARRIER; p.elw zero, 0, a0", "and all other cores are asleep"),
    "endless loop": ("j .", "had not finished at the cycle limit.*cycle 1000\\)"),
}


@pytest.mark.parametrize("name", ERRORS)
def test_emulate_error_names_fault_and_address(name):
    body, message = ERRORS[name]
    with pytest.raises(EmulationError, match=f"^core 0 {message}"):
        emulate(build_program(body), PLANNED_RANGES, max_cycles=1000)


def test_emulate_error_names_faulting_core():
    body = "csrr t0, mhartid; li t1, 5; 1: bne t0, t1, 1b; ecall"
    with pytest.raises(EmulationError, match=r"^core 5 executed"):
        emulate(build_program(body, range(chip.CORES)), PLANNED_RANGES, max_cycles=1000)


def test_emulate_rejects_core_started_without_boot_address():
    with pytest.raises(EmulationError, match=f"^core 2 {JUMP} 0x0 "):
        emulate(link_source("_start: li t0, 0x10200008; li t1, 4; sw t1, 0(t0); wfi"), [])


def test_emulate_returns_console_and_exit_status():
    source = """
        _start: li t0, 0x1A110000; li t1, 'o'; sw t1, 0(t0); li t1, 'k'; sw t1, 0(t0)
        li t0, EXIT; li t1, 0x80000003; sw t1, 0(t0)"""
    result = emulate(link_source(source), [])
    assert (result.console, result.exit_status) == ("ok", 3)


def test_emulate_fills_uninitialised_memory_with_reproducible_noise():
    executable = build_program("")
    first, second = (emulate(executable, [L1]).read(L1.start + 4, 4096) for _ in range(2))
    assert first == second
    assert len(set(first)) == 256


def test_executable_patch_replaces_initial_data():
    executable = build_program("la a0, variables; lw t0, 4(a0); emit t0")
    patched = executable.patch_bytes(executable.segments[-1].address + 5, b"\x12\x34")
    assert run_on_emulator(patched).tolist() == [0x341200]
