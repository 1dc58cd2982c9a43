"""Seeded chains of operators along any axis of tensors of any rank."""

import os

import numpy as np
import pytest

from compiler.models import ModelBuilder, assert_network_correct

SEEDS = range(*map(int, os.environ.get("MIDGE_GRAPH_SEEDS", "0,16").split(",")))
KINDS = "transpose reshape slice concat arithmetic arithmetic mean softmax matmul pad"


def add_random_operator(m, x, shape):
    rng, rank = m.rng, len(shape)
    axis = int(rng.integers(rank))
    kind = rng.choice(KINDS.split())

    def replace_side(side):
        return [*shape[:axis], int(side), *shape[axis + 1 :]]

    if kind == "transpose":
        order = rng.permutation(rank).tolist()
        return m.Transpose(x, perm=order), [shape[i] for i in order]
    if kind == "reshape":
        left, sides = int(np.prod(shape)), []
        for _ in range(rng.integers(5)):
            sides.append(int(rng.choice([n for n in range(1, 12) if left % n == 0])))
            left //= sides[-1]
        return m.Reshape(x, [*sides, -1]), [*sides, left]
    if kind == "slice":
        first, step = rng.integers(shape[axis]), rng.integers(1, 3)
        side = len(range(first, min(shape[axis], 999), step))
        return m.Relu(m.Slice(x, [first], [999], [axis], [step])), replace_side(side)
    if kind == "concat":
        parts = m.Tanh(x), m.add_input(*replace_side(3)), x
        return m.Concat(*parts, axis=axis), replace_side(2 * shape[axis] + 3)
    if kind == "mean":
        return m.ReduceMean(x, [axis]), replace_side(1)
    if kind == "softmax":
        return m.Softmax(x, axis=axis), shape
    if kind == "matmul":
        return m.MatMul(x, m.generate_weights(shape[-1], 5)), [*shape[:-1], 5]
    if kind == "pad":
        mode = rng.choice(["constant", "edge"])
        return m.Pad(x, [1, 2], "", [axis], mode=mode), replace_side(shape[axis] + 3)
    other = [side if rng.random() < 0.6 else 1 for side in shape[axis:]]
    operands = [x, m.add_input(*other) if rng.random() < 0.5 else m.generate_weights(*other)]
    return getattr(m, rng.choice(["Add", "Sub", "Mul"]))(*operands[:: rng.choice([1, -1])]), shape


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_chain_matches_on_all_targets(seed):
    m = ModelBuilder(seed)
    shape = m.rng.integers(1, 9, m.rng.integers(1, 5)).tolist()
    x = m.add_input(*shape)
    for _ in range(m.rng.integers(2, 7)):
        x, shape = add_random_operator(m, x, shape)
    assert_network_correct(m.build_model(x), m.generate_samples(3), min_db=15)
