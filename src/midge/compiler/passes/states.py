"""Give recurrent states 16 bits, and pair the ports that carry one from a call to the next.

In 8 bits, a state would ignore the small steps by which a slow gate changes it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.formula import Formula, Operand
from midge.compiler.ops.gather import Gather
from midge.compiler.ops.sixteen_bits import Gather16, Tensor16
from midge.compiler.passes.copies import MAX_SOURCE_COUNT, Selection, trace_copies, widen_output
from midge.compiler.passes.recurrent_cells import find_cell_states
from midge.compiler.passes.state_formulas import build_state_layers


@dataclass(frozen=True)
class StatePorts:
    """An input, the output that is its next value, and the 16-bit tensors of their range."""

    input: GraphValue
    output: GraphValue
    tensors: list[Tensor]


def widen_states(graph: Graph) -> list[StatePorts]:
    """Compute the recurrent states of the float `graph` in 16 bits, and return their ports."""
    producers, cells = graph.get_producers(), find_cell_states(graph)
    if not (graph.states or cells):
        return []
    origins = cells | {
        state: trace_copies(producers, initial).sources[0]
        for state, initial in graph.states.items()
        if state in producers
    }
    _bypass_concats(graph, origins)
    pairs = _pair_ports(graph, origins)
    paired = {state_input.tensor for state_input, _, _ in pairs}
    states = [x for x in origins if x in graph.states or origins[x] in paired]
    wide: dict[Tensor, Tensor] = {
        x: Tensor16(f"{x.name} (16 bits)", x.shape) for x in (*paired, *states)
    }
    layers: list[Layer] = []
    for graph_value in graph.inputs:
        if (tensor := graph_value.tensor) in paired:
            layers.append(_create_narrowing(graph_value.name, wide[tensor], tensor))
            graph_value.tensor = wide[tensor]
    for layer in graph.layers:
        tensor = layer.output
        if isinstance(layer, Gather) and layer.inputs[0] in paired and layer.index.min() >= 0:
            # Each part of a port gets its own 8-bit range: an LSTM's two states differ widely.
            wide[tensor] = Tensor16(f"{tensor.name} (16 bits)", tensor.shape)
            layers.append(Gather16(layer.name, [wide[layer.inputs[0]]], wide[tensor], layer.index))
            layer = _create_narrowing(layer.name, wide[tensor], tensor)
        elif tensor in wide:
            layers += build_state_layers(graph, producers, wide, tensor)
            layer = _create_narrowing(layer.name, wide[tensor], tensor)
        layers.append(layer)
    graph.layers = layers
    ports: dict[Tensor, StatePorts] = {}
    for state_input, output, selection in pairs:
        widen_output(
            graph, output, Selection([wide[x] for x in selection.sources], selection.index)
        )
        origin = origins[selection.sources[0]]
        tensors = [wide[origin], *(wide[x] for x in states if origins[x] is origin)]
        ports[origin] = StatePorts(state_input, output, tensors)
    graph.remove_dead_layers()
    _remove_unread_precision(graph)
    return list(ports.values())


def _pair_ports(
    graph: Graph, origins: Mapping[Tensor, Tensor]
) -> list[tuple[GraphValue, GraphValue, Selection]]:
    """Return each output that holds a later value of an input, with that input and its states."""
    producers, pairs = graph.get_producers(), []
    for output in graph.outputs:
        selection = trace_copies(producers, output.tensor)
        sources = selection.sources
        pairs += [
            (x, output, selection)
            for x in graph.inputs
            if all(origins.get(source) is x.tensor for source in sources)
            and x.tensor.size == output.tensor.size
            and len(sources) <= MAX_SOURCE_COUNT
            and not (x.encoding or output.encoding)
        ]
    # A sequence's outputs may have the state's size too. The final state is computed last.
    order = {tensor: position for position, tensor in enumerate(producers)}
    return sorted(pairs, key=lambda pair: sum(order[x] for x in pair[2].sources))


def _bypass_concats(graph: Graph, states: Mapping[Tensor, Tensor]) -> None:
    """Make each Gather of one step's state read that state, and not the whole sequence."""
    producers = graph.get_producers()
    for layer in graph.layers:
        if isinstance(layer, Gather):
            selection = trace_copies(producers, layer.output)
            if len(selection.sources) == 1 and selection.sources[0] in states:
                layer.inputs, layer.index = selection.sources, selection.index


def _create_narrowing(name: str, source: Tensor, output: Tensor) -> Formula:
    return Formula(name, [source], output, "To8Bits", 0, [Operand(0)])


def _remove_unread_precision(graph: Graph) -> None:
    """Compute a state directly in 8 bits if nothing reads its 16-bit tensor but the conversion."""
    producers, consumers = graph.get_producers(), graph.get_consumers()
    for layer in [x for x in graph.layers if x.kind == "To8Bits"]:
        source = layer.inputs[0]
        is_computed = isinstance(producers.get(source), Formula)
        if is_computed and len(consumers[source]) == 1 and not graph.is_output(source):
            producers[source].output = layer.output
            graph.layers.remove(layer)
