import numpy as np
import pytest

from gap8.programs import L1, add_timing, build_program, run_on_emulator
from midge.gap8 import chip
from midge.gap8.emulator import EmulationError, emulate

L1_BUFFER, L2_BUFFER = chip.L1_BASE + 0x1000, chip.L2_BASE + 0x1_0000
PLANNED_RANGES = [L1, range(L2_BUFFER, L2_BUFFER + 0x8000)]
TO_L1, TO_L2 = 3 << 16, 2 << 16
WORDS = np.random.default_rng(0).integers(1 << 32, size=64, dtype=np.uint32)
WAIT = "7: lw t0, 4(a5); bnez t0, 7b"


def format_operands(command: int, l1: int, l2: int | str) -> str:
    return f"li a5, DMA; li a2, {command}; li a3, {l1}; la a4, {l2}"


START = "lw t0, 0(a5); sw a2, 0(a5); sw a3, 0(a5); sw a4, 0(a5)"


def format_transfer(command: int, l1: int, l2: int | str) -> str:
    return f"{format_operands(command, l1, l2)}; {START}\n"


def measure_cycles(snippet: str, setup: str) -> int:
    result = emulate(build_program(add_timing(snippet, setup)), PLANNED_RANGES)
    return int.from_bytes(result.read(chip.L1_BASE + 4, 4), "little")


@pytest.mark.parametrize("direction", [TO_L1, TO_L2], ids=["in", "out"])
@pytest.mark.parametrize(("byte_count", "expected"), [(4, 84), (1024, 148), (16384, 2068)])
def test_dma_takes_20_cycles_plus_one_per_8_bytes_with_minimum_of_84(
    direction, byte_count, expected
):
    actual = measure_cycles(
        f"{START}; {WAIT}", format_operands(direction | byte_count, L1_BUFFER, L2_BUFFER)
    )
    assert (
        0 <= actual - expected <= 10
    )  # Writing the command, and one iteration of the polling loop.


def test_dma_overlaps_directions_and_queues_within_one():
    first = format_transfer(TO_L1 | 8000, L1_BUFFER, L2_BUFFER)
    opposite_cycles, same_direction_cycles = (
        measure_cycles(
            first + format_transfer(direction | 8000, L1_BUFFER + 8000, L2_BUFFER + 8000) + WAIT, ""
        )
        for direction in (TO_L2, TO_L1)
    )
    assert 1020 < opposite_cycles < 1060
    assert 2020 < same_direction_cycles < 2060


def test_dma_data_arrives_only_after_wait():
    read_last_word = "lw t1, 252(a3); emit t1"
    body = f"""
        {format_operands(TO_L1 | 256, L1_BUFFER, "constants")}; sw zero, 252(a3)
        {START}; {read_last_word}; {WAIT}; {read_last_word}"""
    assert run_on_emulator(build_program(body, constants=WORDS)).tolist() == [0, WORDS[-1]]


def test_dma_copies_exact_bytes_for_unaligned_transfer():
    copy_to_l1 = format_transfer(TO_L1 | 101, L1_BUFFER + 3, "constants + 2") + WAIT
    copy_to_l2 = format_transfer(TO_L2 | 101, L1_BUFFER + 3, "variables + 1") + WAIT
    executable = build_program(f"{copy_to_l1}; {copy_to_l2}", constants=WORDS)
    variables = emulate(executable, PLANNED_RANGES).read(executable.segments[-1].address, 103)
    assert variables == b"\0" + WORDS.tobytes()[2:103] + b"\0"


def test_dma_two_dimensional_store_leaves_gaps_between_lines():
    load = format_transfer(TO_L1 | 24, L1_BUFFER, "constants") + WAIT
    store = format_transfer(TO_L2 | 1 << 18 | 24, L1_BUFFER, "variables")
    body = f"{load}; {store} li t1, {20 << 16 | 8}; sw t1, 0(a5); {WAIT}"
    executable = build_program(body, constants=WORDS)
    variables = emulate(executable, PLANNED_RANGES).read(executable.segments[-1].address, 60)
    lines = np.frombuffer(variables, np.uint32).reshape(3, 5)
    assert lines[:, :2].ravel().tolist() == WORDS[:6].tolist() and not lines[:, 2:].any()


def test_dma_full_queue_stalls_core_without_losing_transfers():
    body = f"""
        {format_operands(TO_L1 | 256, L1_BUFFER, "constants")}
        li t1, 30; 1: {START}; addi a3, a3, 256; addi t1, t1, -1; bnez t1, 1b; {WAIT}"""
    result = emulate(build_program(body, constants=WORDS), PLANNED_RANGES)
    assert result.read(L1_BUFFER, 30 * 256) == 30 * WORDS.tobytes()


@pytest.mark.parametrize(
    ("command", "l1", "l2"),
    [
        pytest.param(TO_L1 | 16, L1_BUFFER, L2_BUFFER + 0x8000 - 15, id="past the plan"),
        pytest.param(TO_L2 | 16, L1_BUFFER, L2_BUFFER - 1, id="before the plan"),
        pytest.param(TO_L1 | 16, L1.stop - 15, L2_BUFFER, id="past L1"),
        pytest.param(TO_L2 | 4, L1_BUFFER, "constants", id="onto constants"),
        pytest.param(TO_L1 | 16, L2_BUFFER, L1_BUFFER, id="addresses swapped"),
        pytest.param(TO_L1, L1_BUFFER, L2_BUFFER, id="empty"),
    ],
)
def test_dma_rejects_invalid_transfer(command, l1, l2):
    with pytest.raises(EmulationError, match="core 0 started a transfer that is malformed or"):
        emulate(build_program(format_transfer(command, l1, l2)), PLANNED_RANGES)
