"""Elementwise functions, comparisons and reductions, against ONNX Runtime."""

import numpy as np
import pytest

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    assert_reference_accurate,
    build_combined_model,
)

FLOAT = 1


def add_image(m, channels=6):
    return m.add_input(1, channels, 5, 7)


def add_positive(m, offset=1.3):
    return m.Add(add_image(m), np.array(offset))


def create_comparison_case(operator):
    return lambda m: m.Cast(getattr(m, operator)(add_image(m), add_image(m)), to=FLOAT)


def create_logic_case(operator):
    def build(m):
        masks = (m.Greater(add_image(m), np.array(0.2)) for _ in range(2))
        return m.Cast(getattr(m, operator)(*masks), to=FLOAT)

    return build


def build_peak_mask(m):
    x = add_image(m)
    return m.Where(m.Equal(m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), x), x, np.array(0.0))


def build_smooth_l1(m):
    x = m.add_conv(add_image(m), 6, 4)
    near = m.Mul(m.Pow(x, np.array(2.0)), np.array(0.5))
    return m.Where(m.Less(m.Abs(x), np.array(1.0)), near, m.Sub(m.Abs(x), np.array(0.5)))


def build_guarded_inverse(m):
    x = m.Relu(m.add_conv(add_image(m), 6, 4))
    return m.Where(m.Greater(x, np.array(0.5)), m.Reciprocal(x), np.array(2.0))


def add_heatmaps(m):
    """Return 3 probability maps of 20x24, each with a peak over a long tail."""
    logits = m.Mul(m.Pow(m.add_input(1, 3, 480), np.array(9.0)), np.array(0.15))
    return m.Softmax(logits)


def build_marginal_soft_argmax(m):
    maps = m.Reshape(add_heatmaps(m), [1, 3, 20, 24])
    columns = m.Mul(m.ReduceSum(maps, [2], keepdims=0), np.arange(24.0))
    return m.ReduceSum(columns, [2])


FUNCTION_DOMAINS = {
    "Acos Asin Atanh": (0.6, 0.0),
    "Acosh": (1.0, 2.1),
    "Log Reciprocal Sqrt": (1.0, 1.2),
    "Asinh Atan Celu Cos Cosh Elu Erf Gelu Mish Selu Sin Softplus Softsign": (2.0, 0.0),
    "Tan": (0.8, 0.0),
}
SMOOTH_CASES = {
    "div": lambda m: m.Div(add_image(m), add_positive(m)),
    "div by pixel": lambda m: m.Div(add_image(m), m.Exp(add_image(m, 1))),
    "div constant map": lambda m: m.Div(m.generate_weights(6, 5, 7), add_positive(m)),
    "angle": lambda m: m.Atan(m.Div(add_image(m), m.Mul(add_positive(m, 1.05), np.array(-1.0)))),
    "pow": lambda m: m.Pow(add_positive(m, 1.6), m.Mul(add_image(m), np.array(2.0))),
    "pow of constant": lambda m: m.Pow(np.array(2.0), add_image(m)),
    "max of three": lambda m: m.Max(add_image(m), m.generate_weights(6, 1, 1), add_image(m, 1)),
    "min vectors": lambda m: m.Sigmoid(m.Min(m.add_input(1, 37), m.add_input(1, 37))),
    "sum": lambda m: m.Sum(m.generate_weights(7), add_image(m), add_image(m)),
    "mean": lambda m: m.Mean(add_image(m), add_image(m), add_image(m)),
    "where constant": lambda m: m.Where(np.arange(7) % 3 == 0, add_image(m), add_image(m)),
    "smooth l1": build_smooth_l1,
    "guarded inverse": build_guarded_inverse,
    "pad past the data": lambda m: m.Pad(m.add_input(1, 3), [0, -4, 0, 2], np.array(2.0)),
    "einsum with constant": lambda m: m.Einsum(
        m.generate_weights(7, 2, 3), add_image(m), equation="wkj,bchw->kbc"
    ),
    "einsum of two": lambda m: m.Einsum(add_image(m), add_image(m, 4), equation="bchw,bdhw->hdc"),
    "einsum of one": lambda m: m.Einsum(add_image(m), equation="bchw->wc"),
    "log softmax": lambda m: m.LogSoftmax(m.Mul(m.add_input(3, 21), np.array(4.0))),
    "sum of pixels": lambda m: m.ReduceSum(add_image(m), [2, 3]),
    "sum of channels": lambda m: m.ReduceSum(add_image(m), [1], keepdims=0),
    "sum of columns": lambda m: m.ReduceSum(add_image(m), [-1]),
    "l1": lambda m: m.ReduceL1(add_image(m), [1, 2]),
    "l2 of channels": lambda m: m.ReduceL2(add_image(m, 7), [1]),
    "l2 of rows": lambda m: m.ReduceL2(add_image(m), [2]),
    "l2 of all": lambda m: m.ReduceL2(add_image(m), keepdims=0),
    "sum square": lambda m: m.ReduceSumSquare(add_image(m), [1]),
    "log sum": lambda m: m.ReduceLogSum(add_positive(m), [3]),
    "log sum exp": lambda m: m.ReduceLogSumExp(m.Mul(add_image(m), np.array(5.0)), [1]),
    "min of rows": lambda m: m.ReduceMin(add_image(m), [2]),
    "product": lambda m: m.ReduceProd(add_positive(m, 2.0), [2]),
    "soft argmax": lambda m: m.ReduceSum(m.Mul(add_heatmaps(m), np.linspace(-1, 3, 480)), [2]),
    "soft argmax by matmul": lambda m: m.MatMul(add_heatmaps(m), m.rng.uniform(0, 9, (480, 2))),
    "soft argmax by marginal": build_marginal_soft_argmax,
}
STEP_CASES = {
    **{x: create_comparison_case(x) for x in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    **{x: create_logic_case(x) for x in ("And", "Or", "Xor")},
    "peak mask": build_peak_mask,
    "sign of conv": lambda m: m.Sign(m.add_conv(add_image(m), 6, 8)),
    "floor": lambda m: m.Floor(m.Mul(add_image(m), np.array(9.0))),
    "mod": lambda m: m.Mod(add_positive(m), np.array(1.5), fmod=1),
    "integer quotient": lambda m: m.Cast(
        m.Div(m.Cast(m.Mul(add_image(m), np.array(50.0)), to=7), np.array(7)), to=FLOAT
    ),
    "truncation": lambda m: m.Cast(m.Cast(m.Mul(add_image(m), np.array(5.0)), to=7), to=FLOAT),
}


@pytest.mark.parametrize("operators", FUNCTION_DOMAINS)
def test_function_matches_onnx_runtime(operators):
    m, (gain, offset) = ModelBuilder(opset=20), FUNCTION_DOMAINS[operators]
    x = m.Add(m.Mul(add_image(m), np.array(gain)), np.array(offset))
    outputs = [getattr(m, operator)(x) for operator in operators.split()]
    assert_reference_accurate(m.build_model(outputs), m.generate_samples(), 30)


@pytest.mark.parametrize("case", SMOOTH_CASES)
def test_smooth_operator_matches_onnx_runtime(case):
    m = ModelBuilder()
    assert_reference_accurate(m.build_model(SMOOTH_CASES[case](m)), m.generate_samples(), 30)


@pytest.mark.parametrize("case", STEP_CASES)
def test_step_function_differs_only_near_its_steps(case):
    m = ModelBuilder()
    assert_reference_accurate(m.build_model(STEP_CASES[case](m)), m.generate_samples(), 14)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        ["div by pixel", "pow", "min vectors", "where constant", "Less", "And"],
        ["log softmax", "l2 of channels", "sum square", "soft argmax by matmul", "sign of conv"],
    ],
    ids=["formulas", "reductions"],
)
def test_kernels_are_bit_exact_on_all_targets(cases):
    model, stacks = build_combined_model([(SMOOTH_CASES | STEP_CASES)[case] for case in cases])
    assert_network_correct(model, stacks, 10)
