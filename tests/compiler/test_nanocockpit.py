"""NanoCockpit's network interface, built for the host over a stub of PMSIS."""

import ctypes
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from compiler.models import ModelBuilder, compute_float_outputs, compute_snr_db
from midge.compiler.network import Network
from midge.compiler.samples import ImageSamples, Normalization
from midge.core import toolchain

PMSIS_STUB = """
#pragma once
#include <stdint.h>
#include <stdlib.h>
typedef int pi_task_t;
typedef struct pi_device pi_device_t;
struct pi_cluster_task {
    void (*entry)(void *), *argument, *stacks;
    int stack_size, slave_stack_size;
};
#define pi_l1_malloc(cluster, bytes) malloc(bytes)
#define pi_l1_free(cluster, memory, bytes) free(memory)
#define pi_task_push(task) ++*(task)
#define pi_cl_team_fork(core_count, entry, argument) entry(argument)
#define pi_cluster_task(task, function, job) ((task)->entry = function, (task)->argument = job)
#define pi_cluster_send_task_to_cl_async(cluster, task, done) \
    ((task)->entry((task)->argument), ++*(done))
"""
APP = """
#include "network.h"
static void (*run_ports)(uint8_t **);
void midge_network_prepare(const midge_network_job *job) {}
void midge_network_run_core(void *job) { run_ports(((midge_network_job *)job)->ports); }
void ram_free(void *address, size_t size) {}
void midge_require(int condition, const char *failure) { if (!condition) abort(); }
int run_network(uint8_t *pixels, float *values, void (*callback)(uint8_t **)) {
    static uint8_t buffer[NETWORK_L2_BUFFER_SIZE] __attribute__((aligned(4)));
    pi_task_t input_done = 0, network_done = 0;
    run_ports = callback;
    __builtin_memcpy(buffer, pixels, NETWORK_INPUT_SIZE);
    network_init();
    network_run_async(buffer, buffer, buffer, sizeof buffer, 0, NULL, &input_done, &network_done);
    network_dequantize_output(buffer, values);
    network_terminate();
    return input_done == 1 && network_done == 1 ? NETWORK_OUTPUT_COUNT : -1;
}
"""


def save_model(channel_count):
    m = ModelBuilder()
    x = m.Relu(m.add_conv(m.add_input(1, channel_count, 6, 7), channel_count, 8))
    model = m.build_model([m.GlobalAveragePool(m.add_conv(x, 8, 3)), m.add_conv(x, 8, 5)])
    onnx.save(model, "net.onnx")
    images = m.rng.integers(0, 256, (4, 6, 7), np.uint8)
    Path("frames").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"frames/{index}.png")
    np.save("x.npy", images[:, None].repeat(channel_count, axis=1).astype(np.float32))
    return model, images


@pytest.mark.slow
def test_interface_takes_pixels_and_gives_float_outputs(midge):
    model, images = save_model(1)
    # This range is reversed and excludes 0, so the input's bytes differ from the pixels.
    options = ("--calibrate", "frames", "--pixel-range", 2, 1, "--nanocockpit", "--out", "app")
    assert midge("compile", "net.onnx", *options)[0] == 0
    makefile = Path("app/network.mk").read_text()
    assert all(
        Path("app", name).exists() for name in re.findall(r"\w+\.(?:c|o|hex|bin)\b", makefile)
    )
    files = {
        path.name: path.read_text() for path in [*Path("app").glob("*.h"), Path("app/network.c")]
    }
    files |= {"pmsis.h": PMSIS_STUB, "app.c": APP}
    Path("app.so").write_bytes(toolchain.compile_sources(files, [*toolchain.HOST_LIBRARY, "-w"]))
    samples = ImageSamples(sorted(Path("frames").iterdir()), Normalization((2, 1), source="given"))
    network = Network(model, samples)

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.POINTER(ctypes.c_uint8)))
    def run_ports(pointers):
        ports = network.inputs + network.outputs
        buffers = [
            port.unpack_pixels(np.ctypeslib.as_array(pointers[index], [port.byte_count]))
            for index, port in enumerate(ports)
        ]
        outputs = network.run_quantized(buffers[:1], "reference").outputs
        for buffer, output in zip(buffers[1:], outputs, strict=True):
            buffer[...] = output

    expected = compute_float_outputs(model, [2 - images[:1, None].astype(np.float32) / 255])
    expected = np.concatenate([np.moveaxis(output, 1, -1).ravel() for output in expected])
    actual = np.zeros_like(expected)
    run_network = ctypes.CDLL(Path("app.so").absolute()).run_network
    assert run_network(images[0].ctypes, actual.ctypes, run_ports) == len(expected)
    assert compute_snr_db(expected, actual) > 25


@pytest.mark.parametrize(
    ("channel_count", "calibration", "expected"),
    [(3, "frames", "one gray image, got inputs of 1x3x6x7"), (1, "x.npy", "directory of images")],
)
def test_interface_refuses_input_that_is_not_a_gray_image(
    channel_count, calibration, expected, midge
):
    save_model(channel_count)
    options = ("--calibrate", calibration, "--nanocockpit", "--out", "app")
    status, _, stderr = midge("compile", "net.onnx", *options)
    assert status == 2 and expected in stderr and not Path("app").exists()
