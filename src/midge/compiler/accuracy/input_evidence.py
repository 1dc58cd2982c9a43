"""Check the normalisation of calibration images against what a model records of its inputs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from midge.compiler.extension import GraphExtension
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.normalization import IMAGENET_OPTIONS, Normalization
from midge.compiler.frontend.onnx_file import get_model_inputs
from midge.compiler.ir.graph import Graph
from midge.compiler.ops.filters import Filters
from midge.compiler.passes.states import widen_states
from midge.compiler.samples import ImageSamples
from midge.core.errors import MidgeError, log_warning

_MAX_CONTRAST_RATIO = 3
"""Between the calibration images and the training data. ImageNet's normalisation makes it 4.4."""
_STATISTICS_IMAGE_COUNT = 16


def resolve_normalization(
    images: ImageSamples,
    model: onnx.ModelProto,
    shapes: Sequence[Sequence[int]],
    extension: GraphExtension | None,
) -> ImageSamples:
    """Return `images` with the normalisation that `model` declares, unless the user gave one.

    Raises MidgeError if the default is left and the model's statistics contradict it.
    An `extension` determines the range itself. Inputs that are recurrent states get no images.
    """
    if len(get_model_inputs(model)) > 1:
        graph = import_model(model, shapes)
        positions = tuple(graph.inputs.index(state.input) for state in widen_states(graph))
        images = replace(images, state_inputs=positions)
    if images.normalization.source != "assumed":
        return images
    graph = import_model(model, shapes)
    ranges = Metadata.from_model(model).get_ranges(graph) | graph.ranges
    declared = (
        extension.get_input_range(graph) if extension else ranges.get(graph.inputs[0].tensor.name)
    )
    if declared:
        normalization = Normalization(declared, source="declared by the model")
        return replace(images, normalization=normalization)
    ratio = _measure_contrast_ratio(images, model, graph)
    if ratio and not 1 / _MAX_CONTRAST_RATIO < ratio < _MAX_CONTRAST_RATIO:
        raise MidgeError(
            f"with the default normalisation, {images.normalization}, the calibration images have "
            f"{ratio:.2g} times the contrast that the model's first BatchNormalization was trained "
            f"on; give the training's --mean and --std (ImageNet: {IMAGENET_OPTIONS}) or "
            "--pixel-range, or --mean 0 --std 1 if the default is right"
        )
    if not ratio and graph.inputs[0].tensor.channels == 3:
        log_warning(
            "assuming that the model takes RGB from 0 to 1; if its training normalised the "
            f"images, give --mean and --std (ImageNet: {IMAGENET_OPTIONS})"
        )
    return images


def validate_extension_range(graph: Graph, extension: GraphExtension) -> None:
    """Raise MidgeError if `graph` was calibrated on values that `extension` cannot produce."""
    low, high = graph.inputs[0].tensor.quantization.range
    black, white = extension.get_input_range(graph)
    tolerance = 0.1 * (white - black)
    if low < black - tolerance or high > white + tolerance:
        raise MidgeError(
            f"the compiled preprocessing gives the model values from {black:.3g} to {white:.3g}, "
            f"but its input range is {low:.3g} to {high:.3g}; put the normalisation into the "
            "model, and calibrate on plain images"
        )


def _measure_contrast_ratio(
    images: ImageSamples, model: onnx.ModelProto, graph: Graph
) -> float | None:
    """Return the standard deviation at the first BatchNormalization over the one that it stores.

    The result is None if there is none, or if its variances are not statistics of real images.
    """
    node = next((x for x in model.graph.node if x.op_type == "BatchNormalization"), None)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    if node is None or node.input[4] not in constants:
        return None
    outputs = (layer.output for layer in graph.layers if isinstance(layer, Filters))
    tensor = next((x for x in outputs if x.name.rstrip("'") == node.input[0]), None)
    variances = numpy_helper.to_array(constants[node.input[4]])
    if tensor is None or tensor.channels != len(variances):
        return None
    step = -(-len(images.paths) // _STATISTICS_IMAGE_COUNT)
    samples = replace(images, paths=images.paths[::step])([x.shape for x in graph.inputs])
    traces = (graph.trace_float(graph.convert_sample(sample)) for sample in samples)
    values = [next(itertools.dropwhile(lambda x: x[0] is not tensor, trace))[1] for trace in traces]
    observed = np.var(values, axis=(0, 1, 2))
    is_active = (variances > 1e-6 * variances.max()) & (observed > 0)
    if is_active.sum() < 4:
        return None
    stored_logs = np.log(variances[is_active])
    log_ratios = np.log(observed[is_active]) - stored_logs
    # Trained filters differ widely in variance, and do so alike on any natural images.
    if not log_ratios.std() < 0.6 * stored_logs.std():
        return None
    return float(np.exp(np.median(log_ratios) / 2))
