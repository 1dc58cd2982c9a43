"""The hook through which a caller compiles its pre- and postprocessing into a network."""

from typing import Protocol

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Range


class GraphExtension(Protocol):
    """Layers around a model, whose ports replace the model's.

    The first input is an image, whose bytes the extension maps to the model's input.
    """

    @property
    def needs_quantized_graph(self) -> bool:
        """Whether `apply` comes after quantization and layout, and adds only integer layers."""

    @property
    def key(self) -> str:
        """Text for cache keys that changes with the extension's settings and with its source."""

    def get_input_range(self, graph: Graph) -> Range:
        """Return the lowest and highest value that the extension gives the model of `graph`."""

    def apply(self, graph: Graph) -> None:
        """Add layers to the calibrated `graph`, and replace its inputs and outputs."""
