"""Seeded graphs, some large enough to be tiled through L1 and to stream from L3."""

import os

import numpy as np
import pytest

from compiler.models import ModelBuilder, assert_network_correct

SEEDS = range(*map(int, os.environ.get("MIDGE_GRAPH_SEEDS", "0,24").split(",")))


def add_random_operator(m, values):
    """Add one operator. A value is a name with its channels, height and width."""
    rng = m.rng
    x, c, h, w = values[-1] if rng.random() < 0.8 else values[rng.integers(len(values))]
    same_size = [v for v in values if v[2:] == (h, w)]
    kind = rng.choice(
        ["conv"] * 4 + ["depthwise"] * 2 + ["pool", "join", "join", "resize", "gate", "slice"]
    )
    max_channels = int(np.clip(60_000 // (h * w), 1, 300))
    if kind in ("conv", "depthwise", "pool"):
        kernel, strides = rng.choice([1, 2, 3, 3, 3, 5], 2), rng.choice([1, 1, 1, 2, 3], 2)
        dilations = rng.choice([1, 1, 1, 2], 2) if kind != "pool" else np.ones(2, int)
        kernel = np.where((kernel - 1) * dilations < (h, w), kernel, 1)
        pads = rng.integers(0, np.tile(kernel, 2))
        if rng.random() < 0.5:
            strides, pads = (
                np.ones(2, int),
                np.r_[
                    (kernel - 1) * dilations // 2,
                    kernel * dilations - dilations - (kernel - 1) * dilations // 2,
                ],
            )
        h, w = (
            (np.add((h, w), pads[:2] + pads[2:]) - (kernel - 1) * dilations - 1) // strides + 1
        ).tolist()
        window = {"strides": strides.tolist(), "pads": pads.tolist()}
        if kind == "pool":
            pool = m.MaxPool if rng.random() < 0.5 else m.AveragePool
            return pool(x, kernel_shape=kernel.tolist(), **window), c, h, w
        outputs = c if kind == "depthwise" else int(rng.integers(1, max_channels + 1))
        y = m.add_conv(
            x,
            c,
            outputs,
            kernel,
            c if kind == "depthwise" else 1,
            dilations=dilations.tolist(),
            **window,
        )
        y = m.add_batch_norm(y, outputs) if rng.random() < 0.3 else y
        activation = rng.choice(["Relu", "Relu", "LeakyRelu", "Tanh", "HardSwish", "Identity"])
        return getattr(m, activation)(y), outputs, h, w
    if kind == "join":
        other = same_size[rng.integers(len(same_size))]
        if other[1] in (1, c) and other[0] != x:
            return getattr(m, rng.choice(["Add", "Sub", "Mul"]))(x, other[0]), c, h, w
        if c + other[1] <= max_channels:
            return m.Concat(x, other[0], axis=1), c + other[1], h, w
    if kind == "resize" and c * 3 <= max_channels:
        h, w = (int(n * rng.uniform(0.6, 1.7)) + 1 for n in (h, w))
        return m.Resize(x, "", "", [1, c, h, w], mode=rng.choice(["nearest", "linear"])), c, h, w
    if kind == "slice" and c > 1:
        first = int(rng.integers(c - 1))
        return m.Slice(x, [first], [c], [1]), c - first, h, w
    return m.Mul(x, m.Sigmoid(m.add_conv(m.GlobalAveragePool(x), c, c, (1, 1)))), c, h, w


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_matches_on_all_targets(seed):
    m = ModelBuilder(seed)
    shape = (int(m.rng.choice([1, 2, 3, 5, 8])), *m.rng.integers(4, (30, 90)[seed % 2], 2).tolist())
    values = [(m.add_input(1, *shape), *shape)]
    for _ in range(m.rng.integers(3, 10)):
        values.append(add_random_operator(m, values))
    outputs = {values[-1][0], values[m.rng.integers(1, len(values))][0]}
    assert_network_correct(m.build_model(sorted(outputs)), m.generate_samples(3), min_db=15)
