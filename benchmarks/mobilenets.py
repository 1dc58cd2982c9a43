"""The vendor's whole table of MobileNets: emulated frame rates beside its published ones."""

import os
import statistics
import tempfile
import time

import numpy as np
import page
from mobilenet_models import build_mobilenet

from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.gap8.chip import CLUSTER_HZ

# By version, width and input size. From GreenWaves-Technologies/mobilenet 7efe5c3, on silicon.
AUTOTILER_FPS = {
    (1, 1.0): {224: 2.1, 192: 3.1, 160: 4.4, 128: 7.2},
    (1, 0.75): {224: 4.0, 192: 5.3, 160: 8.5, 128: 12.9},
    (1, 0.5): {224: 8.2, 192: 11.5, 160: 16.1, 128: 23.8},
    (1, 0.25): {224: 25.2, 192: 34.1, 160: 47.4, 128: 66.3},
    (2, 1.4): {224: 1.4},
    (2, 1.0): {224: 3.4, 192: 4.7, 160: 6.9, 128: 10.3, 96: 16.3},
    (2, 0.75): {224: 4.6, 192: 6.1, 160: 9.3, 128: 12.9, 96: 21.5},
    (2, 0.5): {224: 8.9, 192: 11.7, 160: 15.5, 128: 22.5, 96: 32.8},
}


def measure_mobilenet(version, width, size_px, vendor_fps):
    """Return the ratio to `vendor_fps`, and the table's row. All targets must agree."""
    model, started_s = build_mobilenet(version, width, size_px), time.process_time()
    network = Network(model, NoiseSamples())
    program = network.program
    planning_s = time.process_time() - started_s
    inputs = network.quantize_first_sample(NoiseSamples())
    gap8, *others = (network.run_quantized(inputs, x) for x in ("gap8", "host", "reference"))
    assert all(np.array_equal(gap8.outputs[0], other.outputs[0]) for other in others)
    fps, macs = CLUSTER_HZ / gap8.cycles, network.graph.macs
    speed = (f"{gap8.cycles / 1e6:.2f}", f"{macs / gap8.cycles:.1f}", f"{fps:.1f}", vendor_fps)
    return fps / vendor_fps, (
        f"V{version} {width} {size_px}",
        *speed,
        f"{fps / vendor_fps:.2f}",
        program.spill_bytes // 1000,
        f"{planning_s:.0f}",
    )


def measure_speeds():
    yield "Network | M cycles | MAC/cycle | Frames/s | AutoTiler | Ratio | Spilled kB | Planning s"
    ratios = []
    with tempfile.TemporaryDirectory() as os.environ["MIDGE_CACHE"]:
        for (version, width), rates in AUTOTILER_FPS.items():
            for size_px, vendor_fps in rates.items():
                ratio, row = measure_mobilenet(version, width, size_px, vendor_fps)
                ratios.append(ratio)
                yield row
    yield "Geometric mean", *[""] * 4, f"{statistics.geometric_mean(ratios):.2f}", "", ""


if __name__ == "__main__":
    page.main(measure_speeds)
