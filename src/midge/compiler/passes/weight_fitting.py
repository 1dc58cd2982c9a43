"""Choose each convolution's integer weights and biases so that it matches the float network.

Layers are fitted in order, each on the integer outputs of those before it. So a layer also corrects
their errors, as far as a linear function can. Weights are rounded one input at a time, and the rest
compensate for each error, as in GPTQ (Frantar et al., 2022).
"""

from collections.abc import Sequence

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.wide import LowByte
from midge.compiler.passes.channel_classes import has_float_weights
from midge.core.arrays import Array, Floats, Ints
from midge.core.progress import track_progress

Outputs = dict[Tensor, list[Floats]]
"""By tensor: its real values on each sample."""

_MAX_PATCHES, _MAX_PATCH_VALUES = 8192, 1 << 22
_MAX_BLOCK_LENGTH = 512
"""Longer filters are fitted in blocks, so that the work is proportional to the weights."""
_MIN_RIDGE = 0.5
"""In squared input levels. It keeps weights from changing for inputs that hardly vary."""
_RESIDUAL_RIDGE = 0.03
"""Times the error's power over the sample count. It restrains corrections of earlier layers."""
_MIN_PATCHES_FOR_BIAS = 4


def fit_weights(
    graph: Graph, samples: Sequence[Sequence[Floats]], outputs: Sequence[Tensor]
) -> tuple[Outputs, Outputs]:
    """Fit the convolutions of the quantized `graph` on `samples`, which have their channels last.

    Return the float network's values of `outputs`, and the integer network's.
    """
    real = {x.tensor: [sample[i] for sample in samples] for i, x in enumerate(graph.inputs)}
    levels = {tensor: list(map(tensor.quantization.quantize, x)) for tensor, x in real.items()}
    consumers = graph.get_consumers()
    for layer in track_progress(graph.layers, "Fitting weights", len(graph.layers)):
        if isinstance(layer, LowByte):
            layer.quantize_parameters(graph.ranges)
        elif isinstance(layer, Filters) and has_float_weights(layer):
            _fit_layer(layer, real[layer.inputs[0]], levels[layer.inputs[0]])
        indices = range(len(samples))
        real[layer.output] = [
            layer.evaluate_float(*(real[x][i] for x in layer.inputs)) for i in indices
        ]
        levels[layer.output] = [
            layer.evaluate_quantized(*(levels[x][i] for x in layer.inputs)) for i in indices
        ]
        for tensor in set(layer.inputs).difference(outputs):
            if consumers[tensor][-1] is layer:
                del real[tensor], levels[tensor]
    return {x: real[x] for x in outputs}, {x: list(map(x.dequantize, levels[x])) for x in outputs}


def _fit_layer(layer: Filters, real: Sequence[Floats], levels: Sequence[Ints]) -> None:
    """Fit `layer` so that its sums on the inputs `levels` match the float sums on `real`."""
    source = layer.inputs[0].quantization
    # Inputs are (group, patch, input), and weights (group, input, output), both in levels.
    expected = _sample_patches(layer, real, 0) / np.float32(source.scale)
    actual = _sample_patches(layer, levels, source.zero_point) - np.float32(source.zero_point)
    group_count, patch_count, length = actual.shape
    by_input = layer.get_exact_levels().transpose(0, 3, 1, 2)
    weights = by_input.reshape(group_count, -1, length).swapaxes(1, 2).astype(np.float32)
    means = actual.mean(axis=1, keepdims=True)
    residuals, offsets = _separate_offsets((expected - actual) @ weights, len(real))
    actual -= means

    # With few patches for each weight, a free fit would only reproduce the samples' noise.
    variances = np.square(actual).mean(axis=1)
    ridges = _MIN_RIDGE + (length / patch_count) ** 2 * variances.mean(axis=1)
    update_ridges = _RESIDUAL_RIDGE * np.square(residuals).mean(axis=(1, 2)) / len(real)
    rounded = np.empty_like(weights)
    for block in np.array_split(np.arange(length), -(-length // _MAX_BLOCK_LENGTH)):
        # The inputs that vary most are rounded first, when most others can still compensate.
        block = block[variances[:, block].sum(axis=0).argsort(kind="stable")]
        inputs, identity = actual[:, :, block], np.eye(len(block))
        transposed = inputs.swapaxes(1, 2)
        covariance = transposed @ inputs / patch_count + ridges[:, None, None] * identity
        update = np.linalg.solve(
            covariance + update_ridges[:, None, None] * identity,
            transposed @ residuals / patch_count,
        )
        rounded[:, block] = _round_with_feedback(weights[:, block] + update, covariance)
        if length > _MAX_BLOCK_LENGTH:
            residuals -= inputs @ (rounded[:, block] - weights[:, block])

    corrections = offsets - means @ (rounded - weights)
    corrections *= patch_count / (patch_count + _MIN_PATCHES_FOR_BIAS)
    fitted = rounded.swapaxes(1, 2).reshape(by_input.shape).transpose(0, 2, 3, 1)
    layer.replace_levels(fitted, corrections.ravel())


def _separate_offsets(residuals: Floats, sample_count: int) -> tuple[Floats, Floats]:
    """Return `residuals` without their means, and the part of each mean that is not chance.

    The errors within a sample are correlated, so no sample counts for more than the median one.
    """
    by_sample = residuals.reshape(len(residuals), sample_count, -1, residuals.shape[2])
    powers = np.square(by_sample).mean(axis=(2, 3), keepdims=True) + 1e-9
    by_sample = by_sample * np.sqrt(np.minimum(1, np.median(powers, 1, keepdims=True) / powers))
    sample_means = by_sample.mean(axis=2)
    means = sample_means.mean(axis=1, keepdims=True)
    chance = 2 * sample_means.var(axis=1, keepdims=True) / sample_count
    offsets = means * np.maximum(1 - chance / (np.square(means) + 1e-9), 0)
    return by_sample.reshape(residuals.shape) - means, offsets


def _sample_patches(layer: Filters, images: Sequence[Array], fill: int) -> Floats:
    """Return some of the windows of `images`, padded with `fill`. The choice is repeatable."""
    height, width, _ = layer.output.shape
    patch_size = layer.inputs[0].channels * int(np.prod(layer.window.size))
    max_count = min(_MAX_PATCHES, _MAX_PATCH_VALUES // max(patch_size, layer.output.channels))
    count = int(np.clip(max_count // len(images), 1, height * width))
    rng, patches = np.random.default_rng(0), []
    for image in images:
        rows, columns = np.divmod(np.sort(rng.choice(height * width, count, replace=False)), width)
        patches.append(layer.window.extract_patches(image, fill)[rows, columns])
    by_channel = np.concatenate(patches).transpose(0, 3, 1, 2)
    group_count = layer.output.channels if isinstance(layer, Depthwise) else 1
    grouped = by_channel.reshape(len(by_channel), group_count, -1).swapaxes(0, 1)
    return np.ascontiguousarray(grouped, np.float32)


def _round_with_feedback(weights: Floats, covariance: Floats) -> Floats:
    """Round `weights` from the last input to the first, for the least error under `covariance`."""
    factor = np.linalg.cholesky(covariance)
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).swapaxes(1, 2)
    feedback = np.ascontiguousarray(feedback, np.float32)
    rounded, errors = np.zeros((2, *weights.shape), np.float32)
    for index in reversed(range(weights.shape[1])):
        carried = feedback[:, index, None, index + 1 :] @ errors[:, index + 1 :]
        rounded[:, index] = np.clip(np.rint(weights[:, index] + carried[:, 0]), -127, 127)
        errors[:, index] = weights[:, index] - rounded[:, index]
    return rounded
