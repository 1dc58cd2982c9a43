"""Unit tests of rounding, fusion and calibration. None of them compiles C."""

import numpy as np
import pytest

from compiler.models import ModelBuilder
from midge.compiler.frontend.importer import import_model
from midge.compiler.ir.epilogue import Epilogue
from midge.compiler.ir.tensor import QuantizationParams
from midge.compiler.passes.calibration import calibrate_ranges
from midge.compiler.passes.fusion import fuse_layers
from midge.compiler.passes.pipeline import build_quantized_graph
from midge.compiler.samples import ArraySamples


def test_epilogue_rounds_to_nearest_and_adds_zero_point():
    epilogue, shift = Epilogue(QuantizationParams(1.0, 10)), 4
    sixteenths = np.array([-9, -8, 7, 8, 23, 24])
    actual = epilogue.requantize_sums(sixteenths + epilogue.get_rounding_bias(shift), shift)
    assert actual.tolist() == [9, 10, 10, 11, 11, 12]


def test_weight_rounding_errors_cancel_over_each_window():
    m = ModelBuilder()
    model = m.build_model(m.add_conv(m.add_input(1, 8, 5, 5), 8, 8))
    (conv,) = build_quantized_graph(model, ArraySamples(m.generate_samples())).layers
    gain = conv.inputs[0].quantization.scale / conv.output.quantization.scale * 2**conv.shift
    errors = conv.levels - conv.weights * gain / conv.multipliers.reshape(-1, 1, 1, 1)
    assert np.abs(errors.sum(axis=(1, 2))).max() < 0.501


def test_fuse_layers_keeps_output_that_an_activation_also_reads():
    m = ModelBuilder()
    x = m.add_conv(m.add_input(1, 4, 5, 5), 4, 4)
    graph = import_model(m.build_model([x, m.Relu(x)]))
    fuse_layers(graph)
    assert [layer.output for layer in graph.layers] == [x.tensor for x in graph.outputs]


def test_clipped_calibration_keeps_extremes_of_outputs():
    m = ModelBuilder()
    graph = import_model(m.build_model(m.Neg(m.add_input(1, 32, 64, 64))))
    stack = m.rng.laplace(size=(4, 1, 32, 64, 64)).astype(np.float32)
    stack[0, 0, 0, 0, 0] = 40
    ranges = calibrate_ranges(graph, ArraySamples([stack]), "clipped")
    assert ranges["x0"][1] < 40
    assert ranges["Neg0_0"] == pytest.approx((-40, -stack.min()))
