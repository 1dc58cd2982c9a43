"""Extend a detector's graph to run from a camera frame to a percept."""

import numpy as np

from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Function
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.resize import Resize, compute_source_coordinates
from midge.compiler.ops.unary import Unary, compose_functions
from midge.core.errors import MidgeError
from midge.vision.nms import NonMaxSuppression
from midge.vision.percepts import BOX, MAX_BOXES, MAX_CLASS_COUNT

MAX_FRAME_SIDE = 400


def extend_detector(graph: Graph, frame_size: tuple[int, int]) -> None:
    """Make `graph` run from a camera frame of `frame_size` (width, height) to a percept of boxes.

    The model must take one gray image, from 0 to 1, and give pairs of score and distance maps.
    """
    shapes = [graph_value.shape for graph_value in graph.outputs]
    is_gray = len(graph.inputs) == 1 and graph.inputs[0].shape[:-2] == (1, 1)
    pairs = zip(shapes[::2], shapes[1::2], strict=False)
    if (
        not is_gray
        or len(shapes) % 2
        or any(a[:-2] != (1, *shapes[0][1:2]) or b != (1, 4, *a[2:]) for a, b in pairs)
    ):
        raise MidgeError(
            "not a detector: that takes 1x1xHxW and gives pairs of 1xCxhxw scores and "
            "1x4xhxw distances"
        )
    if (class_count := shapes[0][1]) > MAX_CLASS_COUNT:
        raise MidgeError(f"a detector has at most {MAX_CLASS_COUNT} classes, got {class_count}")
    if max(frame_size) > MAX_FRAME_SIDE:
        raise MidgeError(f"a camera frame may be at most {MAX_FRAME_SIDE} pixels each way")
    image = graph.inputs[0].tensor
    network_size = (image.width, image.height)
    if frame_size != network_size:
        frame = Tensor("camera frame", (frame_size[1], frame_size[0], 1))
        sides = zip(frame.shape[:2], image.shape[:2], strict=True)
        coordinates = [compute_source_coordinates("half_pixel", n, m, m / n) for n, m in sides]
        graph.layers.insert(0, Resize("resize", [frame], image, *coordinates))
        graph.inputs = [GraphValue(graph.inputs[0].name, (1, 1, *frame.shape[:2]), frame)]
    graph.ranges[graph.inputs[0].tensor.name] = (0.0, 1.0)

    maps, producers = [graph_value.tensor for graph_value in graph.outputs], graph.get_producers()
    functions: list[Function] = [np.positive] * len(maps)
    for input_index in range(1, len(maps), 2):  # Distances are stored before their last functions.
        while isinstance(layer := producers.get(maps[input_index]), Unary):
            maps[input_index], functions[input_index] = (
                layer.inputs[0],
                compose_functions(layer.function, functions[input_index]),
            )
    percept = Tensor("percept", (1, 1, MAX_BOXES * BOX.itemsize))
    graph.layers.append(
        NonMaxSuppression("percept", maps, percept, functions, network_size, frame_size)
    )
    graph.outputs = [GraphValue("percept", (1, percept.channels), percept)]
    graph.ranges[percept.name] = (0.0, 255.0)
    graph.remove_dead_layers()
