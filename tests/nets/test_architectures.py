"""Each paper's network has its published size, and reaches its target speed on the emulator."""

import cv2
import numpy as np
import pytest

from compiler.models import compute_float_outputs, compute_snr_db
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.onnx_file import read_onnx
from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.nets.catalogue import ARCHITECTURES
from midge.training.export import export_untrained
from midge.vision.frame_pipeline import FramePipeline
from midge.vision.pretrained import model_path

# Parameter count, MACs, their relative tolerance, and twice the vendor's MAC/cycle.
PUBLISHED = {
    "se-yolo": (1_304_000, 135.9e6, 0.1, 8.2),
    "yolf": (526_000, 51.9e6, 0.1, 7.0),
    "dwsconv": (414_000, 29.2e6, 0.1, 6.2),
    "lightconv": (412_000, 31.5e6, 0.1, 6.2),
    "nanoflownet": (170_881, 36_333_888, 0, 8.0),
    "nanoflownet-s": (46_749, 10_158_112, 0, 3.2),
    "flownet2-xs": (1_978_250, None, 0, 8.0),
    "mobilenet-0.25": (470_000, 14e6, 0.04, 10.6),
    "mobilenet-0.5": (1_330_000, 49e6, 0.01, 13.4),
}


# These have the operators of yolf, dwsconv and nanoflownet; benchmarks/compiler.py has their speed.
VARIANTS = ("se-yolo", "lightconv", "nanoflownet-s")


@pytest.mark.parametrize("name", PUBLISHED)
def test_architecture_has_published_parameter_count(name):
    parameter_count, _, tolerance, _ = PUBLISHED[name]
    actual_count = sum(p.numel() for p in ARCHITECTURES[name].build_network().parameters())
    assert actual_count == pytest.approx(parameter_count, rel=tolerance, abs=0)


@pytest.mark.parametrize("name", VARIANTS)
def test_pretrained_variant_has_published_mac_count(name):
    _, macs, tolerance, _ = PUBLISHED[name]
    assert import_model(read_onnx(model_path(name))).macs == pytest.approx(macs, rel=tolerance)


@pytest.mark.parametrize("name", [name for name in PUBLISHED if name not in VARIANTS])
@pytest.mark.slow
def test_architecture_has_published_mac_count_and_reaches_target_speed(name):
    _, macs, tolerance, mac_per_cycle = PUBLISHED[name]
    model = export_untrained(ARCHITECTURES[name])
    network = Network(model, NoiseSamples())
    assert macs is None or network.graph.macs == pytest.approx(macs, rel=tolerance, abs=0)
    sample = next(NoiseSamples()([network.inputs[0].shape]))
    quantized = network.quantize_sample(sample)
    expected = network.compute_checksums(quantized, "reference")
    assert (
        network.compute_checksums(quantized, "host")
        == network.compute_checksums(quantized, "gap8")
        == expected
    )
    assert network.graph.macs / network.cycles >= mac_per_cycle
    for exact, actual in zip(
        compute_float_outputs(model, sample), network.run(sample).outputs, strict=True
    ):
        assert compute_snr_db(exact, actual) > 15


@pytest.mark.parametrize("frame_size", [(162, 122), (324, 244)])
@pytest.mark.slow
def test_detector_percept_is_identical_on_all_targets_for_each_frame_size(frame_size, palm_frame):
    network = Network(model_path("yolf"), extension=FramePipeline(frame_size))
    frame = cv2.resize(palm_frame[0], frame_size)
    reference, host, gap8 = (
        network.run_quantized([frame], t).outputs[0] for t in ("reference", "host", "gap8")
    )
    assert reference.any() and np.array_equal(reference, host) and np.array_equal(reference, gap8)
