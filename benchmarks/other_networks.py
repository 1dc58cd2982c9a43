"""Architectures that the scheduler was not tuned on: emulated cycles, spills and compile time."""

import os
import tempfile

import numpy as np
import page
from other_models import build_mcunet, build_mobilenet_v3, build_unet, build_yolov8n

from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples

NETWORKS = [
    ("MobileNetV3-Small", build_mobilenet_v3, 128),
    ("MobileNetV3-Small", build_mobilenet_v3, 224),
    ("MCUNet", build_mcunet, 80),
    ("YOLOv8n", build_yolov8n, 128),
    ("U-Net", build_unet, 128),
]


def measure_network(model):
    """Return the cells of the table for `model`. All targets must agree."""
    started_s = sum(os.times()[:4])
    network = Network(model, NoiseSamples())
    program = network.program
    compile_s = sum(os.times()[:4]) - started_s
    inputs = network.quantize_first_sample(NoiseSamples())
    gap8, *others = (network.run_quantized(inputs, x) for x in ("gap8", "host", "reference"))
    assert all(np.array_equal(gap8.outputs[0], other.outputs[0]) for other in others)
    macs = network.graph.macs
    speed = f"{macs / 1e6:.1f}", f"{gap8.cycles:,}", f"{macs / gap8.cycles:.1f}"
    return *speed, program.spill_bytes // 1000, f"{compile_s:.0f}"


def measure_speeds():
    yield "Network | Input px | MMAC | Cycles | MAC/cycle | Spilled kB | Compile s"
    with tempfile.TemporaryDirectory() as os.environ["MIDGE_CACHE"]:
        for name, build_model, size_px in NETWORKS:
            yield name, size_px, *measure_network(build_model(size_px))


if __name__ == "__main__":
    page.main(measure_speeds)
