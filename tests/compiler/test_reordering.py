import numpy as np
import pytest

from compiler.models import ModelBuilder
from midge.compiler.passes import pipeline
from midge.compiler.samples import NoiseSamples


def run_gated_pool(gate_function, is_shared):
    """Return the kinds of the last two layers of a gated max pool, and its integer output."""
    m = ModelBuilder()
    x = m.add_input(1, 8, 6, 10)
    gated = m.Mul(x, getattr(m, gate_function)(m.GlobalMaxPool(m.Abs(x))))
    outputs = [m.MaxPool(gated, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)]
    model = m.build_model(outputs + [gated] * is_shared)
    graph = pipeline.build_quantized_graph(model, NoiseSamples())
    levels = np.random.default_rng(0).integers(0, 256, (6, 10, 8), np.uint8)
    output = dict(graph.trace_reference([levels]))[graph.outputs[0].tensor]
    return [layer.kind for layer in graph.layers[-2:]], output


@pytest.mark.parametrize(
    ("gate_function", "is_shared", "expected"),
    [
        ("Sigmoid", False, ["MaxPool", "Mul"]),
        ("Sigmoid", True, ["Mul", "MaxPool"]),
        ("Neg", False, ["Mul", "MaxPool"]),
    ],
)
def test_pool_before_gates_keeps_output_bytes(gate_function, is_shared, expected, monkeypatch):
    kinds, output = run_gated_pool(gate_function, is_shared)
    monkeypatch.setattr(pipeline, "pool_before_gates", lambda _: None)
    assert kinds == expected
    assert np.array_equal(output, run_gated_pool(gate_function, is_shared)[1])
