"""Turn a flow network's graph into one step of a stream of camera frames.

A step takes the new frame and the cached data of an earlier one. It gives a percept, the network's
outputs, and the data to cache for the new frame: its centre crop, and that crop's pyramid if the
network builds one. Each frame is therefore preprocessed once.
"""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.flow_tensors import FRAME_QUANTIZATION
from midge.compiler.ops.gather import Gather
from midge.compiler.ops.pyramid import Downsample2x
from midge.compiler.ops.solve import SolverCoefficients
from midge.core.arrays import Floats, Ints
from midge.core.errors import MidgeError
from midge.vision.flow_percept import FlowPercept
from midge.vision.percepts import FLOW, FLOW_CELLS, FLOW_FRAME_SIZE, RING_FRAMES

_MAX_KEPT_FEATURE_BYTES = 32_000
_PAIR = """
FOR_PIXELS(y, x)
    for (int c = 0; c < IN0_CHANNELS; c++) {
        AT(out, OUT, y, x)[c] = AT(in0, IN0, y, x)[c];
        AT(out, OUT, y, x)[IN0_CHANNELS + c] = AT(in1, IN1, y, x)[c];
    }
"""


@dataclass(eq=False)
class Pair(Layer):
    """Two frames as the channels of one image."""

    keeps_quantization = accepts_packed = produces_packed = True

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return np.dstack(inputs)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return np.dstack(inputs)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        return [Kernel(_PAIR, estimate_per_pixel_cost(self.output, 2 * self.output.channels))]


def is_flow_network(input_shape: tuple[int, ...]) -> bool:
    """Return whether `input_shape` holds two gray or colour frames as channels."""
    return input_shape[:-2] in ((1, 2), (1, 6))


def extend_flow_network(graph: Graph, frame_size: tuple[int, int]) -> None:
    """Make `graph` one step of a stream of frames of `frame_size` (width, height).

    The step has a percept only if the network's input size is FLOW_FRAME_SIZE.
    """
    pair, maps = graph.inputs[0].tensor, [graph_value.tensor for graph_value in graph.outputs]
    channels = [graph_value.shape[1:-2] for graph_value in graph.outputs]
    if len(graph.inputs) > 1 or channels[0] not in ((2,), (4,)) or channels[1:] not in ([], [(1,)]):
        raise MidgeError(
            "not a flow network: that gives u and v as 1x2xhxw, and perhaps a 1x1xhxw confidence"
        )
    left, top = (frame_size[0] - pair.width) // 2, (frame_size[1] - pair.height) // 2
    if min(left, top) < 0:
        raise MidgeError(f"a frame must be at least the network's {pair.width}x{pair.height}")
    frame = Tensor("camera frame", (frame_size[1], frame_size[0], pair.channels // 2))
    shape = (pair.height, pair.width, frame.channels)
    earlier, later = _find_pyramids(graph, pair) or [
        [Tensor(n, shape)] for n in ("earlier", "later")
    ]
    cached = {*earlier, later[0]}
    graph.layers = [layer for layer in graph.layers if layer.output not in cached]
    if graph.get_consumers()[pair]:
        graph.layers.insert(0, Pair("pair", [earlier[0], later[0]], pair))
    crop_index = get_element_indices(frame)[top : top + pair.height, left : left + pair.width]
    graph.layers.insert(0, Gather("middle", [frame], later[0], crop_index))

    graph.inputs = [_create_graph_value("frame", frame)]
    graph.inputs += [
        _create_graph_value(f"earlier_{level}", tensor) for level, tensor in enumerate(earlier)
    ]
    graph.outputs += [
        _create_graph_value(f"kept_{level}", tensor) for level, tensor in enumerate(later)
    ]
    graph.ranges |= {
        graph_value.tensor.name: FRAME_QUANTIZATION.range for graph_value in graph.inputs
    }
    _copy_solver_features(graph)
    graph.reserved_bytes["next frame"] = frame.size
    sizes = {(tensor.width, tensor.height) for tensor in maps}
    if (pair.width, pair.height) == FLOW_FRAME_SIZE and sizes == {FLOW_CELLS}:
        percept = Tensor("percept", (1, 1, FLOW.itemsize))
        graph.layers.append(FlowPercept("percept", maps, percept))
        graph.outputs.insert(0, GraphValue("percept", (1, percept.channels), percept))
        graph.ranges[percept.name] = (0.0, 255.0)
        # Two of the ring's frames are ports.
        graph.reserved_bytes["ring of frames"] = (RING_FRAMES - 2) * sum(x.size for x in earlier)


def _copy_solver_features(graph: Graph) -> None:
    """Copy the few features of each large cost volume that its solver needs, to free the rest.

    That costs some cycles, but beside the ring of frames it leaves room in L2 for all the weights.
    """
    producers = graph.get_producers()
    for solver in [layer for layer in graph.layers if isinstance(layer, SolverCoefficients)]:
        features = solver.inputs[1]
        if features.size > _MAX_KEPT_FEATURE_BYTES:
            index = get_element_indices(features)[..., solver.first_feature - 1 :][..., :8]
            solver.inputs[1] = Tensor(f"{features.name} (copy)", index.shape)
            copy = Gather(solver.inputs[1].name, [features], solver.inputs[1], index)
            graph.layers.insert(graph.layers.index(producers[features]) + 1, copy)
            solver.first_feature = 1


def _find_pyramids(graph: Graph, pair: Tensor) -> list[list[Tensor]] | None:
    """Return each frame's pyramid, if the network splits `pair` and downsamples both alike."""
    consumers, pyramids = graph.get_consumers(), []
    for channels in np.split(get_element_indices(pair), 2, axis=2):
        gathers = (layer for layer in consumers[pair] if isinstance(layer, Gather))
        levels = [layer.output for layer in gathers if np.array_equal(layer.index, channels)][:1]
        for level in levels:
            levels += [
                layer.output for layer in consumers[level] if isinstance(layer, Downsample2x)
            ][:1]
        pyramids.append(levels)
    return pyramids if len(pyramids[0]) == len(pyramids[1]) > 0 else None


def _create_graph_value(name: str, tensor: Tensor) -> GraphValue:
    return GraphValue(name, (1, tensor.channels, tensor.height, tensor.width), tensor)
