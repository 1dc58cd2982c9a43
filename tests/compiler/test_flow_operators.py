"""The custom flow operators agree on every target, and between training and int8."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn

from compiler.models import ModelBuilder
from midge.compiler.network import Network
from midge.compiler.ops.flow_tensors import pack_flow, unpack_flow
from midge.compiler.samples import ArraySamples, NoiseSamples
from midge.core import toolchain
from midge.core.errors import MidgeError
from midge.nets.flow_operators import (
    compute_cost_volume,
    downsample_2x,
    solve_flow,
    upsample_flow_2x,
)
from midge.training.export import to_onnx
from midge.vision.flow import FlowEstimator, FlowPerceiver, create_camera_network
from midge.vision.percepts import FLOW, decode_flow_vectors

RNG = np.random.default_rng(0)


class TwoLevelNetwork(nn.Module):
    """Two levels, whose controls are a random mix of their features."""

    frame_size, output_names = (48, 32), ("flow",)

    def __init__(self, radius, gain):
        super().__init__()
        torch.manual_seed(radius)
        self.radius = radius
        self.mix = nn.Conv2d((2 * radius + 1) ** 2 + 17, 8, 1)
        self.mix.weight.data *= gain

    def forward(self, frames):
        first, second = frames[:, :1], frames[:, 1:]
        features = compute_cost_volume(
            downsample_2x(first), downsample_2x(second), None, self.radius, 1, 4
        )
        flow = upsample_flow_2x(solve_flow(self.mix(features), features, None, 1, 2))
        features = compute_cost_volume(first, second, flow, self.radius, 0, 4)
        return solve_flow(self.mix(features), features, flow, 0, 3)


def compile_module(network, frames):
    return Network(to_onnx(network, 2), ArraySamples([frames]))


@pytest.mark.slow
def test_flow_operators_in_training_match_int8(palm_frame):
    frames = np.float32([[palm_frame[0][40:72, 50:98], palm_frame[0][41:73, 49:97]]]) / 128 - 1
    network = TwoLevelNetwork(1, 1)
    output = compile_module(network, frames).run([frames]).outputs[0]
    errors_px = (
        output[:, 1::2] + output[:, ::2] / 256 - network(torch.tensor(frames)).detach().numpy()
    )
    assert np.abs(errors_px).mean() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("radius", [1, 4])
def test_flow_operators_on_extreme_inputs_agree_on_all_targets(radius):
    network = compile_module(
        TwoLevelNetwork(radius, 30), RNG.uniform(-1, 1, (1, 2, 32, 48)).astype(np.float32)
    )
    stripes = np.repeat(255 * (np.arange(48 * 32) // 2 % 2), 2).reshape(-1, 2)
    for pair in (255 * RNG.integers(0, 2, (48 * 32, 2)), stripes, 0 * stripes + (0, 255)):
        sums = [
            network.compute_checksums([pair.astype(np.uint8)], t)
            for t in ("reference", "host", "gap8")
        ]
        assert sums[0] == sums[1] == sums[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "radius", "width", "has_other_reader"),
    [("native", 2, 32, False), ("baseline", 3, 22, False), ("native", 1, 6, True)],
)
def test_cost_volume_matches_reference_for_any_flow(
    processor, radius, width, has_other_reader, monkeypatch
):
    """A pool cannot read a packed frame, so with one the frame's pixels are words."""
    monkeypatch.setattr(toolchain, "HOST_LIBRARY", [*toolchain.HOST_LIBRARY, f"-mcpu={processor}"])
    m = ModelBuilder()
    frames = [m.add_input(1, 1, 14, width), m.add_input(1, 1, 14, width)]
    outputs = [m.Match(*frames, m.add_input(1, 4, 7, width // 2), radius=radius, level=1, stride=2)]
    m.nodes[-1].domain = "midge"
    outputs += [m.MaxPool(frames[1], kernel_shape=[2, 2])] if has_other_reader else []
    model = m.build_model(outputs)
    model.opset_import.append(helper.make_opsetid("midge", 1))
    network = Network(model, NoiseSamples())
    for max_px in (0.1, 2, 30, 127):
        flow = pack_flow(RNG.integers(-256 * max_px, 256 * max_px, (7, width // 2, 2)))
        inputs = [*RNG.integers(0, 256, (2, 14, width), np.uint8), flow]
        sums = [network.compute_checksums(inputs, t) for t in ("reference", "host", "gap8")]
        assert sums[0] == sums[1] == sums[2]


def test_pack_flow_round_trips_sixteen_bits():
    flow = np.array([[[-20000, 1], [255, 32000]]])
    assert np.array_equal(unpack_flow(pack_flow(flow)), flow)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["flow", "nanoflownet"])
def test_flow_stream_percept_matches_dense_flow(model, palm_frame):
    first, second = palm_frame[0], np.roll(palm_frame[0], (1, -2), (0, 1))
    network = create_camera_network(model)
    perceiver = FlowPerceiver(network)
    assert [perceiver.compute_percept(first, time_ms) for time_ms in (0, 33, 67, 100)] == [None] * 4
    percept = perceiver.compute_percept(second, 133)
    assert percept["gap_ms"] == 133 and perceiver.compute_percept(second, 167)["gap_ms"] == 134

    dense = FlowEstimator(model).estimate(first[5:117, 1:161], second[5:117, 1:161]).vectors_px
    starts_px, vectors_px, confidences = decode_flow_vectors(percept[0])
    x, y = starts_px.astype(int).T
    assert np.median(np.abs(vectors_px - dense[y, x])) < 0.1 and confidences.mean() > 0.5
    assert np.median(vectors_px, 0) == pytest.approx((-2, 1), abs=0.5)
    assert percept["means"][0] / 256 == pytest.approx([np.hypot(*dense.T).mean()] * 2, rel=0.3)

    noise = [RNG.integers(0, 256, port.byte_count, np.uint8) for port in network.inputs]
    sums = [network.compute_checksums(noise, target) for target in ("reference", "host", "gap8")]
    assert sums[0] == sums[1] == sums[2]


@pytest.mark.slow
def test_shipped_flow_network_fits_frame_time_and_l2():
    network = create_camera_network()
    assert network.cycles <= 2_300_000 and not network.program.l3 and FLOW.itemsize + 12 < 300
    assert network.program.l2_budget["ring of frames"] > 3 * 160 * 112
    assert [layer.kind for layer in network.graph.layers].count("Halve") == 3


def test_create_camera_network_rejects_detector():
    with pytest.raises(MidgeError, match="not a flow network"):
        create_camera_network("hand")
