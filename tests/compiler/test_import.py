import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    compute_float_outputs,
    compute_snr_db,
)
from midge.compiler.frontend.onnx_file import read_onnx
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples, NoiseSamples
from midge.core.errors import MidgeError


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 10, 3, 2, 1), nn.BatchNorm2d(10), nn.Hardswish())
        self.left = nn.Sequential(nn.ZeroPad2d((0, 2, 1, 1)), nn.Conv2d(5, 7, 3), nn.PReLU(7))
        self.right = nn.Sequential(
            nn.Conv2d(5, 5, 3, 1, 1, groups=5), nn.SiLU(), nn.AvgPool2d(3, 1, 1)
        )
        self.up = nn.Sequential(
            nn.ConvTranspose2d(12, 4, 2, 2), nn.ReLU6(), nn.Upsample(scale_factor=2)
        )
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(12 * 16, 5), nn.Softmax(1))

    def forward(self, x):
        left, right = self.stem(x).chunk(2, 1)
        x = torch.cat([self.left(left), self.right(right)], 1)
        x = x * x.mean((2, 3), keepdim=True).sigmoid()
        small = nn.functional.interpolate(x, size=(4, 4), mode="bilinear")
        return self.up(x), self.head(small.reshape(x.size(0), -1))


def export_model(path, **options):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Assorted().eval(), (torch.zeros(2, 3, 17, 21),), path, input_names=["x"], **options
        )
    return read_onnx(path), [np.random.default_rng(0).normal(size=(8, 1, 3, 17, 21)).astype("f4")]


@pytest.mark.slow
@pytest.mark.parametrize("opset", [11, 17])
def test_import_accepts_torchscript_export(opset, tmp_path):
    assert_network_correct(
        *export_model(
            tmp_path / "n.onnx", dynamo=False, opset_version=opset, dynamic_axes={"x": {0: "n"}}
        ),
        25,
    )


@pytest.mark.slow
def test_import_accepts_dynamo_export_with_external_weights(tmp_path):
    batch = ({0: torch.export.Dim("n")},)
    model, stacks = export_model(tmp_path / "n.onnx", external_data=True, dynamic_shapes=batch)
    assert_network_correct(model, stacks, 25)
    (tmp_path / "n.onnx.data").unlink()
    with pytest.raises(MidgeError, match="external weights"):
        read_onnx(tmp_path / "n.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
def test_import_accepts_onnx_runtime_qdq_model(per_channel, tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    _, stacks = export_model(
        tmp_path / "n.onnx", dynamo=False, opset_version=17, dynamic_axes={"x": {0: "n"}}
    )
    feeds = ({"x": sample} for sample in stacks[0])
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    quantize_static(tmp_path / "n.onnx", tmp_path / "q.onnx", reader, per_channel=per_channel)
    assert_network_correct(read_onnx(tmp_path / "q.onnx"), stacks, 25)


def test_read_onnx_rejects_external_weights_outside_directory(tmp_path):
    m = ModelBuilder()
    model = m.build_model(m.Gemm(m.add_input(1, 4), m.generate_weights(4, 4)))
    (tmp_path / "secret").write_bytes(bytes(64))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/n.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(MidgeError, match="external weights"):
        read_onnx(tmp_path / "in/n.onnx")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.Relu(m.add_input(1, 1, "h", "w")), "no fixed size"),
        (lambda m: m.Conv(m.add_input(1, 2, 5, 5), m.add_input(3, 2, 3, 3)), "must be a constant"),
        (lambda m: m.add_conv(m.add_input(1, 2, 5, 5), 3, 4), "do not match"),
        (lambda m: m.add_conv(m.add_input(1, 2, 2, 2), 2, 4), "has shape"),
        (lambda m: m.add_conv(m.add_input(4, 2, 5, 5), 2, 4), "one sample"),
        (lambda m: m.add_conv(m.add_input(1, 2, 5, 5, 5), 2, 4, (3, 3, 3)), "three dimensions"),
        (lambda m: m.Reshape(m.add_input(1, 6), [4, 4]), "are inconsistent"),
        (lambda m: m.Mod(m.add_input(1, 6), m.add_input(1, 6), fmod=1), "scalar constant"),
        (
            lambda m: m.Resize(m.add_input(1, 1, 4, 4), "", "", [1, 1, 8, 8], mode="cubic"),
            "bilinear",
        ),
        (lambda m: m.MaxPool(m.add_input(1, 1, 4, 4), kernel_shape=[2, 2], outputs=2), "indices"),
        (lambda m: m.Expand(m.add_input(1, 6), [10**6, 10**6, 6]), "over the limit"),
        (lambda m: m.Add(m.add_input(1, 1), m.ConstantOfShape([10**6, 10**6])), "over the limit"),
        (lambda m: m.Gather(m.add_input(1, 10**5), np.zeros(10**5, int)), "over the limit"),
        (lambda m: m.Add(m.add_input(1, 1), m.Range(0.0, 1e12, 1.0)), "over the limit"),
        (lambda m: m.Tile(m.add_input(1, 6), [10**6, 10**6]), "over the limit"),
        (lambda m: m.Concat(*[m.add_input(1, 10**5)] * 200, axis=1), "over the limit"),
        (lambda m: m.add_conv(m.add_input(1, 1, 4, 4), 1, 1, pads=[10**5] * 4), "over the limit"),
        (lambda m: m.Relu(m.add_input(1, 3, 50_000, 50_000)), "16,777,216"),
        (lambda m: m.Gemm(m.add_input(1, 2), np.full((2, 2), np.nan)), "not finite"),
    ],
)
def test_import_of_invalid_model_raises_with_cause(build, message):
    m = ModelBuilder()
    with pytest.raises(MidgeError, match=message):
        Network(m.build_model(build(m)), NoiseSamples())


def test_split_sliced_gives_each_slice_its_own_range():
    m = ModelBuilder()
    x = m.Gemm(m.add_input(1, 40), m.generate_weights(40, 2) * (0.01, 10))
    network = assert_network_correct(
        m.build_model(m.Split(x, [1, 1], axis=1, outputs=2)), [m.generate_samples()[0][1:]], 20
    )
    assert network.outputs[0].scale < network.outputs[1].scale / 100


def test_calibration_on_dark_pixels_keeps_all_levels():
    m = ModelBuilder()
    model = m.build_model(m.Identity(m.add_input(1, 1, 16, 16)))
    dark = m.rng.integers(0, 60, (4, 1, 16, 16)) / np.float32(255)
    ramp = np.arange(256, dtype=np.float32).reshape(1, 1, 16, 16) / 255
    assert np.allclose(Network(model, ArraySamples([dark])).run([ramp]).outputs[0], ramp, atol=1e-6)


def test_clipped_calibration_on_long_tails_lowers_scale():
    m = ModelBuilder()
    model = m.build_model(
        m.GlobalAveragePool(m.add_conv(m.add_input(1, 32, 64, 64), 32, 32, (1, 1)))
    )
    stack = m.rng.laplace(size=(4, 1, 32, 64, 64)).astype(np.float32)
    stack[0, 0, 0, 0, 0] = 40
    expected = compute_float_outputs(model, [stack[1]])[0]
    minmax, clipped = (
        Network(model, ArraySamples([stack]), method) for method in ("minmax", "clipped")
    )
    assert clipped.inputs[0].scale < minmax.inputs[0].scale
    assert compute_snr_db(expected, clipped.run([stack[1]]).outputs[0]) > 30
