"""Write ONNX nodes, for the readers that translate other operators into ONNX's float ones."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class NodeWriter:
    """The nodes and the initializers written so far."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.node_name = ""
        """The name that the next nodes get, and the prefix of their outputs' names."""

    def add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append an `operator` node, and return its output's name, which `output` may give.

        Each of `inputs` is a value's name, or else a constant. Python floats become float32.
        """
        output = output or f"{self.node_name}/{operator}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], self.node_name, **attributes))
        return output

    def add_constant(self, value: Any) -> str:
        """Append `value` as an initializer, and return its name."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"{self.node_name}/constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name
