"""Models and names that cannot give a correct result are refused with their true cause."""

import numpy as np
import onnx
import pytest

from compiler.models import ModelBuilder
from midge.compiler.cluster.names import validate_name
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples, NoiseSamples
from midge.core.errors import MidgeError

SCALE, ZERO_POINT = np.float32(2), np.uint8(128)


@pytest.mark.parametrize("opset", [7, 10, 18])
@pytest.mark.parametrize("domain", ["", "vendor"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_import_names_unknown_operator_at_any_opset(opset, domain, is_constant):
    m = ModelBuilder(opset=opset)
    x = m.add_input(1, 4)
    y = m.Requantize(m.generate_weights(1, 4) if is_constant else x, name="shift", domain=domain)
    with pytest.raises(MidgeError, match=r"'shift' \(Requantize\): this operator is not supported"):
        Network(m.build_model(m.Add(x, y)), NoiseSamples())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.Slice(x, [9], [9], [1]), "no elements"),
        (lambda m, x: m.Pad(x, [0, -4, 0, 0]), "no elements"),
        (lambda m, x: m.Split(x, [0, 4], axis=1, outputs=2), "no elements"),
        (lambda m, x: m.Add(*[m.QuantizeLinear(x, SCALE)] * 2), "computes with uint8 values"),
        (lambda m, x: m.Cast(x, to=22), "an integer of 8 bits or more"),
        (lambda m, x: m.QuantizeLinear(x, -SCALE, ZERO_POINT), "needs a positive scale"),
        (lambda m, x: m.QuantizeLinear(x, [1.0, 2.0, 3.0, 4.0]), "one scale for the whole tensor"),
        (lambda m, x: m.QLinearConv(x, SCALE), "missing or damaged"),
    ],
)
def test_import_refuses_empty_output_and_invalid_quantization(build, message):
    m = ModelBuilder()
    with pytest.raises(MidgeError, match=message):
        Network(m.build_model(build(m, m.add_input(1, 4))), NoiseSamples())


def test_import_refuses_float8_input_with_float8_samples():
    m = ModelBuilder(opset=21)
    model = m.build_model(m.DequantizeLinear(m.add_input(4), SCALE))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT8E5M2
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E5M2)
    with pytest.raises(MidgeError, match="must be floating point"):
        Network(model, ArraySamples([np.ones(4, dtype)]))


@pytest.mark.parametrize(
    "name",
    ["pmsis", "stdint", "math", "task", "pi_cluster", "int", "sem", "eye_pmsis", "3d", "a-b"],
)
def test_validate_name_rejects_unsafe_name(name):
    with pytest.raises(MidgeError, match=f"--name '{name}'"):
        validate_name(name)
