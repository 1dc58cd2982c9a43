"""Export a PyTorch network to ONNX."""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from torch import nn

from midge.nets.blocks import initialise_kaiming
from midge.nets.catalogue import Architecture

OPSET = 18


def to_onnx(network: nn.Module, channels: int = 1) -> onnx.ModelProto:
    """Return `network` as an ONNX model, with an input of `channels` at its `frame_size`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    untyped_network: Any = network
    width, height = untyped_network.frame_size
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(1, channels, height, width),),
            input_names=["frame"],
            output_names=untyped_network.output_names,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, which contain local paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    del graph.value_info[:]
    return model


def round_weights_to_bfloat16(model: onnx.ModelProto) -> None:
    """Round `model`'s convolution weights in place, so that the file compresses to half its size.

    bfloat16 is still finer than the int8 that the weights are compiled to.
    """
    for initializer in model.graph.initializer:
        if len(initializer.dims) == 4 and initializer.data_type == onnx.TensorProto.FLOAT:
            rounded = torch.tensor(to_array(initializer)).bfloat16().float()
            initializer.CopyFrom(from_array(rounded.numpy(), initializer.name))


def export_untrained(architecture: Architecture) -> onnx.ModelProto:
    """Return `architecture` as an ONNX model with seeded random weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = architecture.build_network()
        initialise_kaiming(network)
    return to_onnx(network, architecture.channels)
