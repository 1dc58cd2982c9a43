"""Layer, group, instance, RMS and L2 normalization, as single nodes and decomposed."""

import numpy as np
import pytest

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    assert_reference_accurate,
    build_combined_model,
)

EPSILON = np.array(1e-5)


def add_image(m, channels=12, height=5, width=7):
    return m.add_input(1, channels, height, width)


def generate_affine(m, *shape):
    return m.rng.uniform(-2, 2, shape), m.generate_weights(*shape)


def add_affine(m, x, *shape):
    gain, offset = generate_affine(m, *shape)
    return m.Add(m.Mul(x, gain), offset)


def build_decomposed_layer_norm(m):
    """As in ConvNeXt, which subtracts the mean twice."""
    x = add_image(m)
    mean = m.ReduceMean(x, [1])
    variance = m.ReduceMean(m.Pow(m.Sub(x, mean), np.array(2.0)), [1])
    return add_affine(m, m.Div(m.Sub(x, mean), m.Sqrt(m.Add(variance, EPSILON))), 12, 1, 1)


def build_standardization(m):
    x = add_image(m, 3)
    deviation = m.Sub(x, m.ReduceMean(x, [1, 2, 3]))
    variance = m.Div(m.ReduceSum(m.Mul(deviation, deviation), [1, 2, 3]), np.array(104.0))
    return m.Mul(m.Reciprocal(m.Add(m.Sqrt(variance), EPSILON)), deviation)


def build_exported_group_norm(m):
    groups = m.Reshape(add_image(m), [0, 3, -1])
    normalized = m.InstanceNormalization(groups, np.ones(3), np.zeros(3))
    return m.Relu(add_affine(m, m.Reshape(normalized, [1, 12, 5, 7]), 12, 1, 1))


def build_l2_normalization(m):
    x = m.add_input(1, 33)
    return m.Div(x, m.Expand(m.Clip(m.ReduceL2(x, [1]), np.array(1e-12)), [1, 33]))


def build_large_group_norm(m):
    x = add_image(m, 4, 130, 132)  # It needs several row tiles, and 64-bit sums of squares.
    return m.GroupNormalization(x, *generate_affine(m, 4), num_groups=1)


CASES = {
    "tokens": (
        lambda m: m.LayerNormalization(m.add_input(1, 9, 18), *generate_affine(m, 18)),
        None,
    ),
    "rms": (lambda m: m.RMSNormalization(m.add_input(1, 40), m.generate_weights(40)), "RMSNorm"),
    "decomposed": (build_decomposed_layer_norm, "LayerNorm"),
    "standardization": (build_standardization, "GroupNorm"),
    "exported group": (build_exported_group_norm, "GroupNorm"),
    "l2": (build_l2_normalization, "RMSNorm"),
    "lp": (lambda m: m.LpNormalization(add_image(m), axis=1), "RMSNorm"),
    "l1": (lambda m: m.LpNormalization(add_image(m), axis=1, p=1), None),
    "instance": (
        lambda m: m.InstanceNormalization(add_image(m, 7), *generate_affine(m, 7)),
        "InstanceNorm",
    ),
    "batch of groups": (
        lambda m: m.GroupNormalization(m.add_input(2, 6, 9), *generate_affine(m, 6), num_groups=2),
        None,
    ),
    "last two axes": (
        lambda m: m.LayerNormalization(add_image(m), *generate_affine(m, 5, 7), axis=-2),
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_normalization_matches_onnx_runtime_in_one_layer(case):
    m, (build, kind) = ModelBuilder(opset=23), CASES[case]
    network = assert_reference_accurate(m.build_model(build(m)), m.generate_samples(), 33)
    kinds = [x.kind for x in network.graph.layers if x.kind not in ("Gather", "Moments")]
    assert kind is None or kinds == [kind]


def test_normalization_follows_contrast_that_calibration_did_not_show():
    m = ModelBuilder()
    model, (stack,) = m.build_model(build_decomposed_layer_norm(m)), m.generate_samples()
    assert_reference_accurate(model, [stack], 22, [stack / 6 + 0.5])


@pytest.mark.parametrize("is_mean_matched", [False, True])
def test_division_by_another_groups_norm_is_not_fused(is_mean_matched):
    m = ModelBuilder()
    x = m.add_input(1, 6, 6)
    deviation = m.Sub(x, m.ReduceMean(x, [2 if is_mean_matched else 1]))
    norms = m.ReduceL2(deviation, [2], keepdims=int(not is_mean_matched))
    assert_reference_accurate(m.build_model(m.Div(deviation, norms)), m.generate_samples(), 30)


@pytest.mark.slow
def test_normalization_kernels_are_bit_exact_on_all_targets():
    builds = [CASES[case][0] for case in ("tokens", "l2", "exported group", "instance")]
    assert_network_correct(*build_combined_model([*builds, build_large_group_norm], opset=23), 33)
