"""GRU, LSTM and RNN, unrolled into fully connected layers and elementwise arithmetic.

passes/states.py then joins each step's arithmetic into one layer, and gives the states 16 bits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    as_along,
    get_element_indices,
    register_importer,
)
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Function
from midge.compiler.ops.arithmetic import add_binary_operation
from midge.compiler.ops.concat import concatenate_tensors
from midge.compiler.ops.conv import add_fully_connected
from midge.compiler.ops.functions import compute_sigmoid, create_leaky_relu
from midge.compiler.ops.unary import add_unary_function
from midge.core.arrays import Floats

MAX_STEPS = 128
"""In both directions together. Each step has its own layers."""
_ACTIVATIONS: dict[str, Function] = {
    "relu": create_leaky_relu(0),
    "sigmoid": compute_sigmoid,
    "tanh": np.tanh,
}
_DEFAULT_ACTIVATIONS = {
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "RNN": ["Tanh"],
}


@dataclass(frozen=True)
class _Cell:
    """One direction of `node`. States and gates are matrices of batch size by hidden size."""

    builder: Builder
    node: Node
    weights: Floats
    """Those of the hidden state, with the gates in ONNX's order."""
    bias: Floats
    peepholes: Floats | None
    activations: list[Function]

    def add_gru_step(self, inputs: View, hidden: View) -> list[View]:
        size = hidden.shape[1]
        gate_count = 3 if self.node.attributes.get("linear_before_reset") else 2
        from_input = _split_gates(inputs, size)
        from_state = self._project_state(hidden, slice(gate_count * size))
        update, reset = (self._activate_sum(0, from_input[i], from_state[i]) for i in range(2))
        if gate_count == 3:
            recurrent = self._combine_values("Mul", reset, from_state[2])
        else:
            gated = self._combine_values("Mul", reset, hidden)
            (recurrent,) = self._project_state(gated, slice(2 * size, None))
        candidate = self._activate_sum(1, from_input[2], recurrent)
        kept = self._combine_values("Mul", update, self._combine_values("Sub", hidden, candidate))
        return [self._combine_values("Add", kept, candidate)]

    def add_lstm_step(self, inputs: View, hidden: View, cell: View) -> list[View]:
        from_input = _split_gates(inputs, hidden.shape[1])
        from_state = self._project_state(hidden, slice(None))

        def add_gate(gate: int, observed: View) -> View:
            total = from_state[gate]
            if self.peepholes is not None:
                weights = np.split(self.peepholes, 3)[gate]
                total = self._combine_values(
                    "Add", total, self._combine_values("Mul", observed, weights)
                )
            return self._activate_sum(0, from_input[gate], total)

        candidate = self._activate_sum(1, from_input[3], from_state[3])
        written = self._combine_values("Mul", add_gate(0, cell), candidate)
        cell = self._combine_values(
            "Add", self._combine_values("Mul", add_gate(2, cell), cell), written
        )
        if limit := self.node.attributes.get("cell_clip"):  # TensorFlow Lite's; ONNX has none.
            cell = add_unary_function(self.builder, cell, lambda x: np.clip(x, -limit, limit))
        squashed = add_unary_function(self.builder, cell, self.activations[2])
        return [self._combine_values("Mul", add_gate(1, cell), squashed), cell]

    def add_rnn_step(self, inputs: View, hidden: View) -> list[View]:
        return [self._activate_sum(0, inputs, *self._project_state(hidden, slice(None)))]

    def _project_state(self, state: View, rows: slice) -> list[View]:
        sums = add_fully_connected(self.builder, state, self.weights[rows], self.bias[rows], None)
        return _split_gates(sums, state.shape[1])

    def _combine_values(self, operator: str, first: View, second: Value) -> View:
        return add_binary_operation(self.builder, self.node, operator, first, second)

    def _activate_sum(self, activation_index: int, first: View, second: View) -> View:
        function, limit = (
            self.activations[activation_index],
            self.node.attributes.get("clip", np.inf),
        )
        total = self._combine_values("Add", first, second)
        return add_unary_function(
            self.builder, total, lambda x: function(np.clip(x, -limit, limit))
        )


def _split_gates(sums: View, size: int) -> list[View]:
    return [View(sums.tensor, x) for x in np.split(sums.index, sums.shape[1] // size, axis=1)]


def _get_activations(node: Node, direction_count: int) -> list[Function]:
    defaults = _DEFAULT_ACTIVATIONS[node.operator] * direction_count
    given = [name.decode(errors="replace") for name in node.attributes.get("activations", [])]
    if unknown := [name for name in given if name.lower() not in _ACTIVATIONS]:
        node.raise_unsupported(f"has the activation {unknown[0]}; use Relu, Sigmoid or Tanh")
    return [_ACTIVATIONS[name.lower()] for name in (given or defaults)[: len(defaults)]]


def _add_initial_state(
    builder: Builder, node: Node, input_index: int, direction: int, shape: tuple[int, int]
) -> View:
    value = next(iter(node.inputs[input_index:]), None)
    axis = node.attributes.get("layout", 0)
    if isinstance(value, View):
        value = View(value.tensor, np.asarray(value.index.take(direction, axis)))
    else:
        value = np.zeros(shape) if value is None else value.take(direction, axis)
    if value.shape != shape:
        node.raise_unsupported(f"its initial state has shape {value.shape}, not {shape}")
    return as_along(builder.materialize_along(value, 1), shape, 1)


def _stack_states(builder: Builder, states: list[View]) -> View:
    """Return the matrices `states` along a new first axis."""
    pixel_grid = states[0].tensor.shape[:2]
    output = concatenate_tensors(
        builder, [builder.materialize_along(state, 1, pixel_grid) for state in states]
    )
    index = get_element_indices(output).reshape(states[0].shape[0], len(states), -1)
    return View(output, index.swapaxes(0, 1))


@register_importer(*_DEFAULT_ACTIVATIONS)
def _import_recurrence(builder: Builder, node: Node) -> list[Value]:
    view, is_batch_first = node.get_view(), node.attributes.get("layout", 0)
    sequence = View(view.tensor, view.index.swapaxes(0, 1) if is_batch_first else view.index)
    input_weights, state_weights = node.get_constant(1), node.get_constant(2)
    step_count, batch_size, _ = sequence.shape
    direction_count, gate_size, size = state_weights.shape
    if not 0 < step_count * direction_count <= MAX_STEPS:
        node.raise_unsupported(
            f"has {step_count * direction_count} steps, and the limit is {MAX_STEPS}; run fewer "
            "steps a call, with the state as an input and an output"
        )
    if np.any(node.get_constant(4, step_count) != step_count):
        node.raise_unsupported("its sequence_lens must all be the length of its input")
    if node.attributes.get("input_forget"):
        node.raise_unsupported("input_forget is not supported; give the forget gate its weights")
    biases = node.get_constant(3, np.zeros((direction_count, 2 * gate_size))).astype(np.float32)
    activations, peepholes = _get_activations(node, direction_count), node.get_constant(7)
    histories, finals = [], []
    for direction, (input_bias, state_bias) in enumerate(biases.reshape(direction_count, 2, -1)):
        cell = _Cell(
            builder,
            node,
            state_weights[direction],
            state_bias,
            None if peepholes is None else peepholes[direction],
            activations[direction * len(activations) // direction_count :],
        )
        add_step: Callable[..., list[View]] = getattr(cell, f"add_{node.operator.lower()}_step")
        inputs = add_fully_connected(builder, sequence, input_weights[direction], input_bias, None)
        initial = states = [
            _add_initial_state(builder, node, input_index, direction, (batch_size, size))
            for input_index in ((5, 6) if node.operator == "LSTM" else (5,))
        ]
        order = -1 if direction or node.attributes.get("direction") == "reverse" else 1
        history = []
        for index in inputs.index[::order]:
            states = add_step(View(inputs.tensor, index), *states)
            builder.graph.states |= {
                state.tensor: start.tensor for state, start in zip(states, initial, strict=True)
            }
            history.append(states[0])
        histories.append(history[::order])
        finals.append(states)
    outputs = _stack_states(builder, [x for step in zip(*histories, strict=True) for x in step])
    index = outputs.index.reshape(step_count, direction_count, batch_size, size)
    results = [View(outputs.tensor, index)]
    results += [_stack_states(builder, list(states)) for states in zip(*finals, strict=True)]
    return [
        View(x.tensor, np.moveaxis(x.index, -2, 0) if is_batch_first else x.index) for x in results
    ]
