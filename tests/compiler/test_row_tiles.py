"""A row tile must depend only on the input rows that its layer declares, which are all it loads."""

import numpy as np
import pytest

from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.pyramid import UpsampleFlow2x


@pytest.mark.parametrize("row_tile", [range(2), range(2, 4), range(3, 5), range(6, 8)])
@pytest.mark.parametrize(
    ("layer_class", "shapes"), [(UpsampleFlow2x, [(4, 3, 4)]), (Concat, [(4, 2, 1), (8, 6, 3)])]
)
def test_layer_row_tile_reads_only_declared_rows(layer_class, shapes, row_tile):
    layer = layer_class("layer", [Tensor("x", shape) for shape in shapes], Tensor("y", (8, 6, 4)))
    layer.quantize_parameters({})
    rng = np.random.default_rng(0)
    inputs = [rng.integers(120, 136, shape, np.uint8) for shape in shapes]
    loaded = [np.zeros_like(array) for array in inputs]
    for index, array in enumerate(inputs):
        rows = layer.get_input_rows(index, row_tile)
        loaded[index][rows] = array[rows]
    assert np.array_equal(
        layer.evaluate_quantized(*loaded)[row_tile], layer.evaluate_quantized(*inputs)[row_tile]
    )
