"""Find the states of recurrent cells that were exported as plain arithmetic, such as GRUCell."""

from collections.abc import Mapping

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.gather import Gather
from midge.compiler.ops.unary import Unary, compose_functions

_MAX_IMAGE_CHANNELS = 4
_LOGITS = np.array([-100.0, 0.0, 100.0])


def find_cell_states(graph: Graph) -> dict[Tensor, Tensor]:
    """Return the tensors of `graph` that look like a cell's new state, each with its input port.

    A new state is a sum, one of whose terms is the old state times a sigmoid gate.
    """
    candidates = [
        x.tensor
        for x in graph.inputs[1:]
        if not x.encoding and (len(x.shape) != 4 or x.tensor.channels > _MAX_IMAGE_CHANNELS)
    ]
    if not candidates:
        return {}
    producers, consumers = graph.get_producers(), graph.get_consumers()
    origins, gated, states = {x: {x} for x in candidates}, set[Tensor](), dict[Tensor, Tensor]()
    for layer in graph.layers:
        output, inputs = layer.output, layer.inputs
        if not isinstance(layer, Binary | Gather) or output.name in graph.declared_tensors:
            continue
        if not (origin := {x for tensor in inputs for x in origins.get(tensor, ())}):
            continue
        if layer.kind == "Mul":
            if not any(is_gate(producers, tensor) for tensor in inputs):
                continue
            gated.add(output)
        elif not gated.isdisjoint(inputs):
            is_partial = [x.kind for x in consumers[output]] in (["Add"], ["Sub"])
            if isinstance(layer, Gather) or (is_partial and not graph.is_output(output)):
                gated.add(output)
            elif len(origin) == 1:
                (states[output],) = origin
        origins[output] = origin
    return states | _find_hidden_states(graph, states, candidates)


@np.errstate(all="ignore")
def is_gate(producers: Mapping[Tensor, Layer], tensor: Tensor) -> bool:
    """Return whether `tensor` is a function that rises from 0 to 1, or falls from 1 to 0."""
    function: Function = np.positive
    while isinstance(layer := producers.get(tensor), Unary | Gather):
        if isinstance(layer, Unary):
            function = compose_functions(layer.function, function)
            if np.allclose(np.sort(function(_LOGITS)), [0, 0.5, 1]):
                return True
        tensor = layer.inputs[0]
    return False


def _find_hidden_states(
    graph: Graph, cells: Mapping[Tensor, Tensor], candidates: list[Tensor]
) -> dict[Tensor, Tensor]:
    """Return each LSTM's gate * tanh(cell). Its port is the like input nearest to the cell's."""
    producers, consumers = graph.get_producers(), graph.get_consumers()
    free, ports, states = [x for x in candidates if x not in cells.values()], {}, {}
    for cell, cell_port in cells.items():
        readers = [y for x in consumers[cell] if isinstance(x, Unary) for y in consumers[x.output]]
        for layer in readers:
            if layer.kind != "Mul" or not any(is_gate(producers, x) for x in layer.inputs):
                continue
            alike = [x for x in free if x.shape == cell_port.shape]
            if cell_port not in ports and alike:
                position = candidates.index(cell_port)
                distances = [abs(candidates.index(x) - position) for x in alike]
                ports[cell_port] = alike[int(np.argmin(distances))]
                free.remove(ports[cell_port])
            elif cell_port.size >= 2 * cell.size:  # One port may hold both states.
                ports.setdefault(cell_port, cell_port)
            if cell_port in ports:
                states[layer.output] = ports[cell_port]
    return states
