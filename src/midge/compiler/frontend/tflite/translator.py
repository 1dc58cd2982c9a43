"""The state of a translation, to which each operator's function adds its ONNX nodes.

An ONNX value holds a tensor's real values in the file's own axis order. The transposes around a
convolution make no layer, because the importer only rearranges indices for them.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from midge.compiler.frontend.node_writer import NodeWriter
from midge.compiler.frontend.tflite.flatbuffer import Operator, Subgraph, Tensor, validate_dtype
from midge.core.arrays import Array
from midge.core.errors import MidgeError

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]

Translation = Callable[["Translator"], str | list[str]]
TRANSLATIONS: dict[str, Translation] = {}
_Decorated = TypeVar("_Decorated", bound=Translation)


def register_translation(*kinds: str) -> Callable[[_Decorated], _Decorated]:
    """Return a decorator that registers a function as the translation of the operators `kinds`."""

    def add_translation(translation: _Decorated) -> _Decorated:
        TRANSLATIONS.update(dict.fromkeys(kinds, translation))
        return translation

    return add_translation


class Translator(NodeWriter):
    """The nodes written so far, and the `operator` of `graph` that is being translated."""

    operator: Operator

    def __init__(self, graph: Subgraph) -> None:
        super().__init__()
        self.graph = graph
        self.real_names: dict[Tensor, str] = {}
        self.stored_names: dict[Tensor, str] = {}
        """Of the values in the tensors' own types, which are integers in a quantised one."""

    def raise_unsupported(self, reason: str) -> NoReturn:
        """Raise a MidgeError that names the current operator and `reason`."""
        raise MidgeError(f"operator {self.node_name!r} ({self.operator.kind}): {reason}")

    def get_option(self, name: str, default: Any = 0) -> Any:
        """Return the option `name` of the current operator, or `default` if it has none."""
        return self.operator.options.get(name, default)

    def has_input(self, input_index: int) -> bool:
        """Return whether the current operator has its optional input `input_index`."""
        return any(self.operator.inputs[input_index : input_index + 1])

    def get_tensor(self, input_index: int = 0) -> Tensor:
        """Return the tensor of input `input_index` of the current operator."""
        if not (tensor := self.operator.inputs[input_index]):
            self.raise_unsupported(f"input {input_index + 1} is missing")
        return tensor

    def get_constant(self, input_index: int) -> Array:
        """Return the integers of input `input_index`, which must be stored in the file."""
        values = self.get_tensor(input_index).values
        if values is None:
            self.raise_unsupported(f"input {input_index + 1} must be a constant")
        return values.astype(np.int64)

    def get_input(self, input_index: int = 0) -> str:
        """Return the name of the real values of input `input_index`."""
        tensor = self.get_tensor(input_index)
        if tensor not in self.real_names:
            self.real_names[tensor] = self.add_stored_tensor(tensor)
        return self.real_names[tensor]

    def get_inputs(self) -> list[str]:
        """Return the names of the real values of all inputs."""
        return [self.get_input(index) for index in range(len(self.operator.inputs))]

    def add_stored_tensor(self, tensor: Tensor) -> str:
        """Add the constant `tensor`, and return the name of its real values."""
        validate_dtype(tensor)
        if tensor.values is None:
            self.raise_unsupported(
                f"reads {tensor.name!r}, which is neither stored nor computed before it"
            )
        if tensor.scales is not None:
            parameters = tensor.scales, tensor.zero_points
            return self.add_node("DequantizeLinear", tensor.values, *parameters, axis=tensor.axis)
        # Shapes are int32 in the file, and int64 in ONNX.
        dtype = {"f": np.float32, "b": np.bool_}.get(tensor.values.dtype.kind, np.int64)
        return self.add_constant(tensor.values.astype(dtype))

    def define_stored(self, tensor: Tensor, name: str) -> None:
        """Record `name` as the values of `tensor` in its own type."""
        self.stored_names[tensor] = self.real_names[tensor] = name
        if tensor.scales is not None:
            parameters = _get_parameters(tensor)
            self.real_names[tensor] = self.add_node("DequantizeLinear", name, *parameters)

    def define_real(self, tensor: Tensor, name: str) -> None:
        """Record `name` as the real values of `tensor`, before any rounding to its integers."""
        validate_dtype(tensor)
        if tensor.scales is not None:
            name = self.add_node("QuantizeLinear", name, *_get_parameters(tensor))
        self.define_stored(tensor, name)

    def add_transpose(self, name: str, permutation: list[int]) -> str:
        """Add a Transpose of the value `name` by `permutation`, and return the result."""
        return self.add_node("Transpose", name, perm=permutation)

    def add_image_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an NCHW `operator` on the first input and on `inputs`, and return its NHWC result."""
        image = self.add_transpose(self.get_input(), TO_NCHW)
        return self.add_transpose(self.add_node(operator, image, *inputs, **attributes), TO_NHWC)


def _get_parameters(tensor: Tensor) -> list[Array]:
    assert tensor.scales is not None
    if tensor.dtype == "int4":
        raise MidgeError(f"tensor {tensor.name!r} is int4, which only constants may be")
    zero_points = np.array(tensor.zero_points.tolist(), tensor.dtype)
    return [tensor.scales.squeeze(), zero_points.squeeze()]
