"""A network as a list of layers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.ports import Port
from midge.compiler.ir.tensor import Range, Tensor
from midge.core.arrays import Array, Floats, Ints


@dataclass
class GraphValue:
    """A model input or output, and the tensor that holds it with its channels last."""

    name: str
    shape: tuple[int, ...]
    tensor: Tensor
    marked_axis: int | None = None
    encoding: IntegerEncoding | None = None
    """Both are as in Port."""

    @property
    def port(self) -> Port:
        tensor, params = self.tensor, self.tensor.quantization
        layout = tensor.pixel_bytes, tensor.element_params, self.marked_axis, self.encoding
        return Port(self.name, self.shape, params.scale, params.zero_point, *layout, params.bits)


@dataclass
class Graph:
    """Layers in execution order, with the calibrated range of each tensor."""

    inputs: list[GraphValue] = field(default_factory=list)
    outputs: list[GraphValue] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    """In the order in which they run."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """By tensor name: the real values that it must be able to hold."""
    unscaled_ranges: dict[str, Range] = field(default_factory=dict)
    """By tensor name: the calibrated range in the model's units, if `ranges` no longer has it."""
    declared_tensors: set[str] = field(default_factory=set)
    """The names of the tensors whose ranges the model declares."""
    has_wide_integers: bool = False
    """Whether the model quantises some tensor to more levels than midge gives it."""
    states: dict[Tensor, Tensor] = field(default_factory=dict)
    """The state after each step of a recurrent operator, and its initial state."""
    reserved_bytes: dict[str, int] = field(default_factory=dict)
    """By purpose: L2 that an app needs around the network."""

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def is_fully_quantized(self) -> bool:
        """Whether the model itself rounds every layer's output to the levels that it has here."""
        rounding = [layer.output.name for layer in self.layers if not layer.keeps_quantization]
        is_declared = bool(rounding) and self.declared_tensors.issuperset(rounding)
        return is_declared and not self.has_wide_integers

    def get_producers(self) -> dict[Tensor, Layer]:
        """Return the layer that writes each tensor."""
        return {layer.output: layer for layer in self.layers}

    def get_consumers(self) -> dict[Tensor, list[Layer]]:
        """Return the layers that read each tensor, in execution order."""
        consumers = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                consumers[tensor].append(layer)
        return consumers

    def is_output(self, tensor: Tensor) -> bool:
        """Return whether `tensor` is an output of the graph."""
        return any(graph_value.tensor is tensor for graph_value in self.outputs)

    def replace_uses(self, old: Tensor, new: Tensor) -> None:
        """Make every layer and output that reads `old` read `new`."""
        for layer in self.layers:
            layer.inputs = [new if tensor is old else tensor for tensor in layer.inputs]
        for graph_value in self.outputs:
            graph_value.tensor = new if graph_value.tensor is old else graph_value.tensor

    def remove_dead_layers(self) -> None:
        """Remove the layers that no output depends on."""
        needed, kept = {graph_value.tensor for graph_value in self.outputs}, []
        for layer in reversed(self.layers):
            if layer.output in needed:
                needed.update(layer.inputs)
                kept.append(layer)
        self.layers = kept[::-1]

    def convert_sample(self, sample: Sequence[Array]) -> list[Floats]:
        """Return the inputs of `trace_float` for `sample`, in the model's types and layout."""
        return [x.port.convert_array(array) for x, array in zip(self.inputs, sample, strict=True)]

    def trace_float(self, inputs: Sequence[Floats]) -> Iterator[tuple[Tensor, Floats]]:
        """Yield the `inputs` (height by width by channels), then each layer's float output."""
        return self.trace_layers(inputs, lambda layer: layer.evaluate_float)

    def trace_reference(self, inputs: Sequence[Ints]) -> Iterator[tuple[Tensor, Ints]]:
        """Yield the quantized `inputs`, then each layer's integer output."""
        return self.trace_layers(inputs, lambda layer: layer.evaluate_quantized)

    def trace_layers(
        self, inputs: Sequence[Array], method: Callable[[Layer], Callable[..., Array]]
    ) -> Iterator[tuple[Tensor, Array]]:
        """Yield the `inputs`, then each layer's output as computed by `method(layer)`."""
        values = {
            graph_value.tensor: array.reshape(graph_value.tensor.shape)
            for graph_value, array in zip(self.inputs, inputs, strict=True)
        }
        yield from list(values.items())
        consumers = self.get_consumers()
        for layer in self.layers:
            values[layer.output] = method(layer)(*(values[tensor] for tensor in layer.inputs))
            yield layer.output, values[layer.output]
            for tensor in set(layer.inputs):
                if consumers[tensor][-1] is layer:
                    del values[tensor]
