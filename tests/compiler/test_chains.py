"""Depth-first schedules. The memories are shrunk, so that small networks need every mechanism."""

import os

import pytest

from compiler.models import ModelBuilder, assert_network_correct
from midge.compiler.cluster import program
from midge.compiler.cluster.chain import partition_rows, split_channels
from midge.compiler.passes.pipeline import build_quantized_graph
from midge.compiler.samples import ArraySamples
from midge.gap8 import chip

SEEDS = [*range(*map(int, os.environ.get("MIDGE_GRAPH_SEEDS", "0,3").split(","))), 30, 35]
"""In 30 a block writes a planar row's padding channel. In 35 all cores wait for a copy from L3."""


@pytest.fixture
def shrink_memories(monkeypatch):
    def set_sizes(l1_bytes, l2_bytes):
        monkeypatch.setattr(program, "L1_BYTES", l1_bytes)
        monkeypatch.setattr(program, "RUNTIME_BYTES", chip.L2_BYTES - l2_bytes)
        monkeypatch.setattr(program, "IMAGE_BYTES", chip.L2_BYTES)

    return set_sizes


def add_depthwise(m, x, channels, size=3, stride=1, padding="SAME_UPPER"):
    options = {"group": channels, "strides": [stride] * 2, "auto_pad": padding}
    return m.add_conv(x, channels, channels, (size, size), **options)


def add_bottleneck(m, x, inputs, hidden, outputs, activation="Relu", **window):
    activate = getattr(m, activation)
    x = activate(
        add_depthwise(m, activate(m.add_conv(x, inputs, hidden, (1, 1))), hidden, **window)
    )
    return m.add_conv(x, hidden, outputs, (1, 1))


def test_split_channels_puts_narrow_slice_first():
    assert split_channels(52, 20) == [range(12), range(12, 32), range(32, 52)]
    assert split_channels(52, 0) == [range(52)]


@pytest.mark.parametrize(
    ("are_outermost", "expected"),
    [(False, [range(4), range(4, 7), range(7, 8)]), (True, [range(4), range(2, 7), range(5, 8)])],
)
def test_partition_rows_gives_each_band_its_halo(are_outermost, expected):
    m = ModelBuilder()
    model = m.build_model(add_depthwise(m, m.add_conv(m.add_input(1, 4, 8, 8), 4, 8, (1, 1)), 8))
    layers = build_quantized_graph(model, ArraySamples(m.generate_samples(1))).layers
    bands = partition_rows(layers, 3, 8, are_outermost)
    assert bands.flat_row_tiles == [expected, [range(3), range(3, 6), range(6, 8)]]


@pytest.mark.slow
def test_bottleneck_keeps_expanded_tensors_out_of_l2():
    m = ModelBuilder()
    x = m.add_input(1, 16, 80, 40)
    model = m.build_model(add_bottleneck(m, x, 16, 192, 16))
    network = assert_network_correct(model, m.generate_samples(1), min_db=20)
    assert network.graph.layers[0].output.size > chip.L2_BYTES
    assert network.program.arena_bytes < 1000 and not network.program.l3


@pytest.mark.slow
def test_skip_connection_larger_than_l2_is_spilled(shrink_memories):
    shrink_memories(12_000, 50_000)
    m = ModelBuilder()
    skip = m.Relu(m.add_conv(m.add_input(1, 1, 48, 48), 1, 24, pads=[1] * 4))
    coarse = m.MaxPool(skip, kernel_shape=[2, 2], strides=[2, 2])
    fine = m.Resize(m.add_conv(coarse, 24, 24, (1, 1)), "", "", [1, 24, 48, 48], mode="nearest")
    model = m.build_model(m.add_conv(m.Add(skip, fine), 24, 1))
    network = assert_network_correct(model, m.generate_samples(1), min_db=20)
    assert network.program.spill_bytes >= 48 * 48 * 24
    assert (
        f"NETWORK_SPILL_BYTES {network.program.spill_bytes} " in network.program.files["network.h"]
    )


@pytest.mark.slow
def test_rows_wider_than_l1_run_in_slices_of_channels(shrink_memories):
    shrink_memories(9_000, 60_000)
    m = ModelBuilder()
    model = m.build_model(add_bottleneck(m, m.add_input(1, 8, 24, 24), 8, 172, 8))
    files = assert_network_correct(model, m.generate_samples(1), min_db=20).program.files
    assert (
        "HAS_STRIDES = 1" in files["network.c"] and "OPERANDS_ARE_IN_L1 = 1" in files["network.c"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_bottlenecks_match_on_all_targets(seed, shrink_memories):
    m = ModelBuilder(seed)
    rng = m.rng
    shrink_memories(int(rng.integers(6_000, 24_000)), int(rng.integers(70_000, 110_000)))
    channels = int(rng.choice([3, 8, 10, 16]))
    x = m.add_input(1, channels, *rng.integers(9, 30, 2).tolist())
    for _ in range(2):
        window = {"size": int(rng.choice([2, 3, 3, 3, 5])), "stride": int(rng.choice([1, 1, 2]))}
        window["padding"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))
        hidden = int(rng.integers(4, 40) * 4 - rng.choice([0, 0, 0, 1]))
        outputs = int(rng.choice([channels, 12, 20]))
        y = add_bottleneck(
            m, x, channels, hidden, outputs, rng.choice(["Relu", "HardSwish"]), **window
        )
        x = m.Add(x, y) if outputs == channels and window["stride"] == 1 else y
        channels = outputs
    assert_network_correct(m.build_model(x), m.generate_samples(1), min_db=15)
