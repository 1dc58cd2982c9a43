"""A builder for small ONNX models, and the check that every operator must pass."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples


class ModelBuilder:
    """`m.Relu(x)` adds a node. Arrays among its inputs become initializers."""

    def __init__(self, seed=0, opset=18):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.inputs, self.initializers, self.shapes = [], [], [], []

    def add_input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        self.shapes.append([size if isinstance(size, int) else 1 for size in shape])
        return name

    def generate_weights(self, *shape):
        spread = np.sqrt(2 / max(1, np.prod(shape[1:])))
        return self.rng.normal(0, min(spread, 0.5), shape).astype(np.float32)

    def add_conv(self, x, inputs, outputs, kernel=(3, 3), group=1, **attributes):
        weights = self.generate_weights(outputs, inputs // group, *kernel)
        return self.Conv(x, weights, self.generate_weights(outputs), group=group, **attributes)

    def add_batch_norm(self, x, channels):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        return self.BatchNormalization(
            x, scale, self.generate_weights(channels), self.generate_weights(channels), variance
        )

    def add_qdq(self, x, scale, zero_point):
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    def __getattr__(self, operator):
        def add_node(*inputs, outputs=1, name=None, **attributes):
            names = [f"{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(
                    operator, [self._get_value_name(x) for x in inputs], names, name, **attributes
                )
            )
            return names if outputs > 1 else names[0]

        return add_node

    def _get_value_name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def build_model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        infos = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
        ]
        graph = helper.make_graph(self.nodes, "test", self.inputs, infos, self.initializers)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9
        )

    def generate_samples(self, count=6):
        return [
            self.rng.uniform(-1, 1.5, (count, *shape)).astype(np.float32) for shape in self.shapes
        ]


def create_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def compute_float_outputs(model, sample):
    session = create_session(model)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), sample, strict=True)})


def compute_snr_db(expected_output, actual):
    return 10 * np.log10(
        (np.square(expected_output).sum() + 1e-9)
        / (np.square(expected_output - actual).sum() + 1e-12)
    )


def assert_network_correct(model, stacks, min_db=28, is_calibrated=True):
    """Assert that all targets match ONNX Runtime, and agree on every layer for extreme inputs."""
    network = Network(model, ArraySamples(stacks) if is_calibrated else None)
    sample = [stack[0] for stack in stacks]
    quantized = network.quantize_sample(sample)
    extreme = [
        np.iinfo(x.dtype).max * np.random.default_rng(1).integers(0, 2, x.shape, x.dtype)
        for x in quantized
    ]
    for inputs in (quantized, extreme):
        expected = network.compute_checksums(inputs, "reference")
        assert network.compute_checksums(inputs, "host") == expected
        assert network.compute_checksums(inputs, "gap8") == expected
    results = [network.run(sample, target).outputs for target in ("reference", "host", "gap8")]
    for expected_output, reference, host, gap8 in zip(
        compute_float_outputs(model, sample), *results, strict=True
    ):
        assert reference.shape == expected_output.shape
        assert np.array_equal(reference, host) and np.array_equal(reference, gap8)
        assert compute_snr_db(expected_output, reference) > min_db
    return network


def assert_reference_accurate(model, stacks, min_db, test_stacks=None):
    """Assert that the reference target matches ONNX Runtime, on `stacks` or on `test_stacks`."""
    network = Network(model, ArraySamples(stacks))
    samples = list(zip(*(test_stacks or stacks), strict=True))
    expected = [compute_float_outputs(model, sample) for sample in samples]
    actual = [network.run_sample(sample, "reference").outputs for sample in samples]
    for index in range(len(network.outputs)):
        first, second = (np.array([x[index] for x in side], float) for side in (expected, actual))
        assert first.shape == second.shape
        assert compute_snr_db(first, second) > min_db, network.outputs[index].name
    return network


def build_combined_model(builds, opset=18):
    """Return one model with the outputs of all `builds`, and its samples. It is compiled once."""
    m = ModelBuilder(opset=opset)
    return m.build_model([build(m) for build in builds]), m.generate_samples(2)
