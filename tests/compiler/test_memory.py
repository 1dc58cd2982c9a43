import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.models import ModelBuilder, assert_network_correct
from midge.compiler.cluster import script
from midge.compiler.cluster.allocation import (
    LiveBuffer,
    assign_offsets,
    find_earliest_ranges,
    has_overlap,
)
from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.core.errors import MidgeError
from midge.gap8 import chip


@pytest.mark.slow
def test_program_with_large_weights_streams_from_l3():
    m = ModelBuilder()
    x = m.add_input(1, 96, 5, 5)
    for _ in range(7):
        x = m.Relu(m.add_conv(x, 96, 96, pads=[1] * 4))
    program = assert_network_correct(m.build_model(x), m.generate_samples(2), min_db=20).program
    assert len(program.l3) > 250_000
    assert sum(program.l2_budget.values()) <= chip.L2_BYTES


@pytest.mark.slow
def test_layer_larger_than_l2_is_refetched_for_each_row_tile():
    m = ModelBuilder()
    model = m.build_model(m.add_conv(m.add_input(1, 700, 9, 10), 700, 640, (1, 1)))
    assert (
        assert_network_correct(model, m.generate_samples(2)).program.layer_memory[0]["weight_bytes"]
        > 440_000
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.add_conv(m.add_input(1, 256, 3, 120), 256, 2),
        lambda m: m.Gemm(m.add_input(1, 60_000), m.generate_weights(9, 60_000), transB=1),
        lambda m: m.Transpose(m.add_input(1, 8, 100, 90), perm=[0, 1, 3, 2]),
    ],
    ids=["rows", "weights", "transpose"],
)
def test_operand_larger_than_l1_is_accessed_in_l2(build):
    m = ModelBuilder()
    assert_network_correct(m.build_model(build(m)), m.generate_samples(2), min_db=20)


@pytest.mark.slow
def test_l2_plan_overlaps_output_with_consumed_input():
    m = ModelBuilder()
    x = m.Relu(m.add_conv(m.add_input(1, 1, 96, 96), 1, 24))
    x = m.Relu(m.add_conv(x, 24, 28, (1, 1)))
    network = assert_network_correct(m.build_model(m.GlobalAveragePool(x)), m.generate_samples(2))
    assert network.program.arena_bytes < 94 * 94 * (24 + 28) * 0.6


@pytest.mark.slow
def test_chain_of_convolution_and_pool_never_stores_tensor_between_them():
    m = ModelBuilder()
    x = m.Relu(m.add_conv(m.add_input(1, 1, 110, 110), 1, 40))
    x = m.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])
    program = assert_network_correct(m.build_model(x), m.generate_samples(2)).program
    assert program.arena_bytes < 20_000 and not program.l3


def test_tiling_with_unaligned_rows_is_correct():
    m = ModelBuilder()
    x = m.Resize(m.add_input(1, 1, 151, 203), "", "", [1, 1, 199, 231], mode="linear")
    network = assert_network_correct(m.build_model(m.Tanh(x)), m.generate_samples(2))
    assert network.program.layer_memory[-1]["tiles"] > 1


@pytest.mark.slow
def test_program_with_weights_larger_than_l3_raises():
    m = ModelBuilder()
    model = m.build_model(m.Gemm(m.add_input(1, 3000), m.generate_weights(3000, 3000)))
    with pytest.raises(MidgeError, match="weights take 9,000,000 bytes"):
        _ = Network(model, NoiseSamples()).program


def test_program_with_output_larger_than_l2_raises_before_planning():
    m = ModelBuilder()
    model = m.build_model(m.add_conv(m.add_input(1, 1, 300, 300), 1, 8))
    with pytest.raises(MidgeError, match="inputs and outputs 800,432"):
        _ = Network(model, NoiseSamples()).program


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=4)))
def test_assign_offsets_separates_simultaneously_live_buffers(live_ranges):
    blocks = {
        key: [
            LiveBuffer(range(8 * i, 8 * i + 8), range(a, a + n)) for i, (a, n) in enumerate(buffers)
        ]
        for key, buffers in enumerate(live_ranges)
    }
    starts, size = assign_offsets(blocks)
    placed = [buffer.shift_offset(starts[key]) for key in blocks for buffer in blocks[key]]
    conflicts = np.array(
        [
            [
                has_overlap(a.bytes, b.bytes) and has_overlap(a.live_range, b.live_range)
                for a in placed
            ]
            for b in placed
        ]
    )
    assert conflicts.sum() == len(placed)
    assert all(buffer.bytes.stop <= size for buffer in placed)


def test_assign_offsets_starts_smaller_output_just_below_its_input():
    source = [LiveBuffer(range(8 * i, 8 * i + 8), range(i + 2)) for i in range(10)]
    target = [LiveBuffer(range(8 * i, 8 * i + 8), range(2 * i + 1, 12)) for i in range(5)]
    assert assign_offsets({"input": source, "output": target}) == ({"input": 8, "output": 0}, 88)


@pytest.mark.parametrize(
    ("may_split", "expected"),
    [(False, (5, [range(70, 100)])), (True, (0, [range(20), range(90, 100)]))],
)
def test_find_earliest_ranges_fills_two_gaps_only_if_allowed(may_split, expected):
    conflicts = [LiveBuffer(range(20, 88), range(5))]
    assert find_earliest_ranges(30, conflicts, range(100), range(9), True, may_split) == expected


def test_long_dma_transfers_are_split_without_changing_results(monkeypatch):
    assert script.MAX_DMA_BYTES == 32 * 1024
    monkeypatch.setattr(script, "MAX_DMA_BYTES", 1024)
    lengths, encode_transfer = [], script._encode_transfer

    def record_transfer(*arguments):
        items = encode_transfer(*arguments)
        lengths.extend(item & 0xFFFF for item in items[::3])
        return items

    monkeypatch.setattr(script, "_encode_transfer", record_transfer)
    m = ModelBuilder()
    assert_network_correct(
        m.build_model(m.GlobalAveragePool(m.add_input(1, 16, 25, 26))), m.generate_samples(2)
    )
    assert max(lengths) == 1024
