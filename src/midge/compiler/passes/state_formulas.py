"""Join the elementwise layers that lead to a recurrent state into one Formula."""

from collections.abc import Mapping

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.expression import Expression, Term
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.formula import Formula, Operand
from midge.compiler.ops.gather import PADDING, Gather
from midge.compiler.ops.sixteen_bits import Gather16, Tensor16
from midge.compiler.ops.tracing import get_layer_index
from midge.compiler.ops.unary import Unary
from midge.compiler.passes.copies import MAX_SOURCE_COUNT
from midge.compiler.passes.recurrent_cells import is_gate
from midge.core.arrays import Ints

_MAX_DEPTH = 10


def build_state_layers(
    graph: Graph, producers: Mapping[Tensor, Layer], wide: Mapping[Tensor, Tensor], state: Tensor
) -> list[Layer]:
    """Return the layers that compute `wide[state]`. They read other states' `wide` tensors too."""
    for max_depth in range(_MAX_DEPTH, 0, -1):
        inliner = _Inliner(graph, producers, wide, state)
        expression = inliner.expand_tensor(state, get_element_indices(state), max_depth)
        if len(inliner.inputs) <= MAX_SOURCE_COUNT:
            break
    parameters = "StateUpdate", expression, inliner.operands
    return [
        *inliner.layers,
        Formula(producers[state].name, inliner.inputs, wide[state], *parameters),
    ]


def _is_steep(layer: Layer) -> bool:
    """Return whether `layer` is a function too steep for an interpolated table."""
    if not isinstance(layer, Unary):
        return False
    near, far = (np.abs(layer.function(np.array([-x, x]))).max() for x in (1.0, 100.0))
    return not near / 10 <= far <= 200 * near


class _Inliner:
    def __init__(
        self,
        graph: Graph,
        producers: Mapping[Tensor, Layer],
        wide: Mapping[Tensor, Tensor],
        state: Tensor,
    ) -> None:
        self._graph, self._producers, self._wide, self._state = graph, producers, wide, state
        self._expressions: dict[tuple[Tensor, bytes], Expression] = {}
        self.layers: list[Layer] = []
        self.inputs: list[Tensor] = []
        self.operands: list[Operand] = []

    def expand_tensor(self, tensor: Tensor, index: Ints, depth: int) -> Expression:
        """Return the expression for the elements `index` of `tensor`, up to `depth` layers deep."""
        key = tensor, index.astype(np.int32).tobytes()
        if key not in self._expressions:
            self._expressions[key] = self._expand_producer(tensor, index, depth)
        return self._expressions[key]

    def _expand_producer(self, tensor: Tensor, index: Ints, depth: int) -> Expression:
        layer = self._producers.get(tensor)
        if tensor is not self._state:
            if tensor in self._wide:
                return self._add_operand(self._wide[tensor], index)
            if tensor.name in self._graph.declared_tensors or self._is_fused(tensor):
                return self._add_operand(tensor, index)
        if isinstance(layer, Gather) and (layer.index != PADDING).all():
            return self.expand_tensor(layer.inputs[0], layer.index.ravel()[index], depth)
        if not (depth and isinstance(layer, Binary | Unary)) or _is_steep(layer):
            return self._add_operand(tensor, index)
        arguments = [
            self.expand_tensor(x, get_layer_index(x, index, tensor), depth - 1)
            for x in layer.inputs
        ]
        return Term(layer.operator if isinstance(layer, Binary) else layer.function, arguments)

    def _is_fused(self, tensor: Tensor) -> bool:
        """Return whether `tensor` is a convolution's activation, and more precise than its sums.

        A gate is not: its distance from 1 sets how long the state lasts.
        """
        layer = self._producers.get(tensor)
        return (
            isinstance(layer, Unary)
            and isinstance(self._producers.get(layer.inputs[0]), Filters)
            and not is_gate(self._producers, tensor)
        )

    def _add_operand(self, tensor: Tensor, index: Ints) -> int:
        y, x, c = map(int, np.unravel_index(index.flat[0], tensor.shape))
        height, width, channels = index.shape
        block = get_element_indices(tensor)[y : y + height, x : x + width, c : c + channels]
        sizes = zip(block.shape, index.shape, tensor.shape, strict=True)
        if not (all(a == b or whole == 1 for a, b, whole in sizes) and (block == index).all()):
            name, is_wide = f"{tensor.name} (for {self._state.name})", isinstance(tensor, Tensor16)
            output = (Tensor16 if is_wide else Tensor)(name, self._state.shape)
            self.layers.append((Gather16 if is_wide else Gather)(name, [tensor], output, index))
            tensor, y, x, c = output, 0, 0, 0
        self.inputs += [tensor] * (tensor not in self.inputs)
        self.operands.append(Operand(self.inputs.index(tensor), (y, x, c)))
        return len(self.operands) - 1
