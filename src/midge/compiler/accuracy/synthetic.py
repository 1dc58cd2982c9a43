"""Inputs on which to measure a model that has its own ranges, when the user gives none."""

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.core.arrays import Floats

SAMPLE_COUNT = 8
_DISC_COUNT, _MAX_SHIFT_PX = 150, 2


def generate_inputs(graph: Graph) -> list[Floats]:
    """Return a stack for each input of the quantised `graph`, within that input's range."""
    rng, stacks = np.random.default_rng(0), []
    for graph_value in graph.inputs:
        shape, axis = graph_value.shape, graph_value.port.channel_axis
        if len(shape) == 4 and shape[0] == 1 and graph_value.tensor.channels <= 6:
            images = [_draw_discs(rng, graph_value.tensor.shape) for _ in range(SAMPLE_COUNT)]
            fractions = np.stack([np.moveaxis(image, 2, axis - 1) for image in images])
        else:
            fractions = rng.random((SAMPLE_COUNT, *shape))
        levels = np.rint(255 * fractions).reshape(SAMPLE_COUNT, *shape)
        stacks.append(graph_value.tensor.quantization.dequantize(levels).astype(np.float32))
    return stacks


def _draw_discs(rng: np.random.Generator, shape: tuple[int, int, int]) -> Floats:
    """Return a dead-leaves image from 0 to 1, which has natural image statistics.

    An input of two images gets a shifted copy as its second.
    """
    height, width, channel_count = shape
    y, x = np.ogrid[:height, :width]
    image = np.full((height, width), 0.5)
    for radius in np.geomspace(0.5, 0.02, _DISC_COUNT) * max(height, width):
        center_y, center_x = rng.random(2) * (height, width)
        image[np.hypot(y - center_y, x - center_x) < radius] = rng.beta(3, 3)
    for axis in range(2):
        image = (2 * image + np.roll(image, 1, axis) + np.roll(image, -1, axis)) / 4
    shifted = np.roll(image, rng.integers(1, _MAX_SHIFT_PX + 1, 2), (0, 1))
    images = [image] if channel_count % 2 else [image, shifted]
    return np.dstack(images).repeat(channel_count // len(images), axis=2)
