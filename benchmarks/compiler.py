"""The compiler: emulated cycles beside the published ones, and host times beside ONNX Runtime."""

import logging
import os
import tempfile
import time
import timeit
from functools import cache
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import page
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.nets.catalogue import ARCHITECTURES
from midge.training.architectures import resolve_model

# Published, on silicon. NanoFlowNet's is derived from its frame rates.
AUTOTILER_MAC_PER_CYCLE = {
    "se-yolo": 4.1,
    "yolf": 3.5,
    "dwsconv": 3.0,
    "lightconv": 3.1,
    "nanoflownet": 1.6,
    "mobilenet-0.25": 5.3,
    "mobilenet-0.5": 6.7,
}
EXCLUDED_ARCHITECTURES = ("annotator", "nanoflownet-colour", "nanoflownet-stdc")


class SingleSampleReader(CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def measure_min_ms(function):
    return 1000 * min(timeit.repeat(function, number=20, repeat=30)) / 20


def measure_onnx_runtime_ms(path, feed, directory):
    """Time `path` in ONNX Runtime's fastest x86 form: QDQ, uint8 by int8, a scale per channel."""
    quantized_path = directory / "int8.onnx"
    quantize_static(
        path,
        quantized_path,
        SingleSampleReader(feed),
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(quantized_path, options)
    return measure_min_ms(lambda: session.run(None, feed))


def measure_network(name, path, directory):
    started = time.perf_counter()
    network = Network(path, NoiseSamples())
    program = network.program
    compile_s = time.perf_counter() - started
    sample = next(NoiseSamples()([network.inputs[0].shape]))
    quantized = network.quantize_sample(sample)
    cycles, macs = network.run_emulator(quantized).cycles, network.graph.macs
    emulation_s = timeit.timeit(lambda: network.run_emulator(quantized), number=1)
    vendor = AUTOTILER_MAC_PER_CYCLE.get(name)
    comparison = (vendor, f"{macs / cycles / vendor:.1f}x") if vendor else ("", "")
    host_ms = measure_min_ms(lambda: network.run(sample))
    onnx_runtime_ms = ""
    if not any(node.domain == "midge" for node in network.model.graph.node):
        feed = {network.inputs[0].name: sample[0]}
        onnx_runtime_ms = f"{measure_onnx_runtime_ms(path, feed, directory):.2f}"
    speed = (f"{macs / 1e6:.1f}", f"{cycles:,}", f"{cycles / 175e3:.1f}", f"{macs / cycles:.1f}")
    times = (
        f"{host_ms:.2f}",
        onnx_runtime_ms,
        f"{compile_s:.1f}",
        f"{cycles / emulation_s / 1e6:.0f}",
    )
    return {
        "gap8": (f"`{name}`", *speed, *comparison, len(program.l3) // 1000),
        "host": (f"`{name}`", *times),
    }


@cache
def measure_networks():
    logging.disable(logging.WARNING)
    paths = {
        name: resolve_model(name) for name in ARCHITECTURES if name not in EXCLUDED_ARCHITECTURES
    }
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MIDGE_CACHE"] = directory
        return [measure_network(name, path, Path(directory)) for name, path in paths.items()]


def gap8():
    yield "Network | MMAC | Cycles | ms | MAC/cycle | AutoTiler | Ratio | L3 kB"
    yield from (rows["gap8"] for rows in measure_networks())


def host():
    yield "Network | midge ms | ONNX Runtime int8 ms | Compile s | Emulated M cycles/s"
    yield from (rows["host"] for rows in measure_networks())


if __name__ == "__main__":
    page.main(gap8, host)
