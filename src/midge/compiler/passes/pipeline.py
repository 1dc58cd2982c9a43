"""The pass pipeline, from an ONNX model to the quantized graph that every target runs."""

from collections.abc import Sequence

import numpy as np
import onnx

from midge.compiler.extension import GraphExtension
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.ir.graph import Graph
from midge.compiler.passes.calibration import Method, Samples, calibrate_ranges
from midge.compiler.passes.channel_groups import split_channel_groups
from midge.compiler.passes.exact_scaling import use_exact_multipliers
from midge.compiler.passes.fusion import fuse_layers
from midge.compiler.passes.layout import assign_layouts
from midge.compiler.passes.long_indices import widen_long_indices
from midge.compiler.passes.output_units import assign_element_params, separate_output_units
from midge.compiler.passes.quantization import quantize_graph
from midge.compiler.passes.range_inference import infer_missing_ranges
from midge.compiler.passes.refinement import refine_graph
from midge.compiler.passes.reordering import fold_upsampling, pool_before_gates
from midge.compiler.passes.splitting import split_sliced
from midge.compiler.passes.state_calibration import add_closed_loop_samples, assign_state_ranges
from midge.compiler.passes.states import widen_states
from midge.compiler.passes.statistics import SampleStatistics
from midge.compiler.samples import NoiseSamples
from midge.core.arrays import Ints


def build_quantized_graph(
    model: onnx.ModelProto,
    samples: Samples | None = None,
    method: Method = "minmax",
    shapes: Sequence[Sequence[int]] = (),
    extension: GraphExtension | None = None,
) -> Graph:
    """Return the quantized graph of `model` for the input `shapes`.

    Ranges come from the model's QDQ nodes, else from `samples` by `method`, else from its metadata.
    `extension` adds its pre- and postprocessing.
    """
    graph = import_model(model, shapes)
    states = widen_states(graph)
    samples = samples and add_closed_loop_samples(graph, states, samples)
    statistics, model_inputs = SampleStatistics(graph), list(graph.inputs)
    measured = (
        calibrate_ranges(graph, samples, method, statistics)
        if samples
        else Metadata.from_model(model).get_ranges(graph)
    )
    graph.ranges = measured | graph.ranges
    infer_missing_ranges(graph)
    assign_state_ranges(graph, states)
    has_model_ports = not extension or extension.needs_quantized_graph
    model_layers = set(graph.layers)
    if extension and not has_model_ports:
        extension.apply(graph)
    extension_layers = [layer for layer in graph.layers if layer not in model_layers]
    fuse_layers(graph)
    if samples and has_model_ports and split_channel_groups(graph):
        graph.ranges = calibrate_ranges(graph, samples, method) | graph.ranges
    split_sliced(graph)
    fuse_layers(graph)
    pool_before_gates(graph)
    widen_long_indices(graph)
    if has_model_ports:
        separate_output_units(graph)
    quantize_graph(graph)
    if samples and not (isinstance(samples, NoiseSamples) or states or graph.is_fully_quantized):
        refine_graph(graph, statistics, model_inputs, extension_layers)
    use_exact_multipliers(graph)
    fold_upsampling(graph)
    assign_layouts(graph)
    assign_element_params(graph)
    if extension and has_model_ports:
        extension.apply(graph)
    return graph


def compute_checksum(quantized: Ints) -> int:
    """Return the checksum of a layer's output `quantized`, like add_checksum in c/runtime.h."""
    quantized = np.ascontiguousarray(quantized).view(np.uint8)
    weights = np.arange(1, 2 * quantized.size, 2, dtype=np.uint32)
    return int(((quantized.ravel().astype(np.uint32) + 1) * weights).sum(dtype=np.uint32))
