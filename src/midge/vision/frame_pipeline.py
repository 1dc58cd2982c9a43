"""Compile a detector or a flow network to run from a camera frame to a percept."""

from dataclasses import dataclass

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Range
from midge.compiler.ops.flow_tensors import FRAME_QUANTIZATION
from midge.core.cache import compute_source_digest
from midge.vision.detection_graph import extend_detector
from midge.vision.flow_graph import extend_flow_network, is_flow_network


@dataclass(frozen=True)
class FramePipeline:
    """A `GraphExtension` that chooses the postprocessing from the shape of the model's input."""

    frame_size: tuple[int, int]
    """The camera frame's width and height in pixels."""

    needs_quantized_graph = False

    @property
    def key(self) -> str:
        return f"{self!r} {compute_source_digest('vision')}"

    def get_input_range(self, graph: Graph) -> Range:
        """Return the values that black and white pixels have at the model's input."""
        return FRAME_QUANTIZATION.range if is_flow_network(graph.inputs[0].shape) else (0.0, 1.0)

    def apply(self, graph: Graph) -> None:
        """Replace the ports of `graph` with a camera frame and a percept."""
        extend = extend_flow_network if is_flow_network(graph.inputs[0].shape) else extend_detector
        extend(graph, self.frame_size)
