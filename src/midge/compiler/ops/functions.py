"""The importers of ONNX's functions of one element."""

import math
from collections.abc import Callable

import numpy as np

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ir.layer import Function
from midge.compiler.ops.unary import add_unary_function
from midge.core.arrays import Floats

_ERF_POINTS = np.linspace(-4, 4, 4097)
_ERF_VALUES = np.array([math.erf(x) for x in _ERF_POINTS])
_TINY = 1e-30


def compute_sigmoid(x: Floats) -> Floats:
    """Return the logistic function of `x`."""
    return 0.5 + 0.5 * np.tanh(x / 2)


def compute_log(x: Floats) -> Floats:
    """Return the logarithm of `x`, which is first raised to a tiny positive value."""
    return np.log(np.maximum(x, _TINY))


def compute_sqrt(x: Floats) -> Floats:
    """Return the square root of `x`, or zero where it is negative."""
    return np.sqrt(np.maximum(x, 0))


def create_leaky_relu(slope: float) -> Function:
    """Return the leaky ReLU with the negative `slope`."""
    return lambda x: np.where(x < 0, slope * x, x)


def _compute_erf(x: Floats) -> Floats:
    return np.interp(x, _ERF_POINTS, _ERF_VALUES)


def _compute_softplus(x: Floats) -> Floats:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _create_clip(node: Node) -> Function:
    low, high = (np.asarray(node.get_constant(i, d)).item() for i, d in ((1, -np.inf), (2, np.inf)))
    return lambda x: np.clip(x, low, high)


def _create_elu(alpha: float, gain: float = 1, width: float = 1) -> Function:
    return lambda x: gain * np.where(x < 0, alpha * np.expm1(np.minimum(x, 0) / width), x)


def _create_gelu(node: Node) -> Function:
    if node.attributes.get("approximate") == "tanh":
        return lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    return lambda x: x / 2 * (1 + _compute_erf(x / math.sqrt(2)))


def _create_hard_sigmoid(node: Node) -> Function:
    alpha, beta = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return lambda x: np.clip(alpha * x + beta, 0, 1)


def _create_shrink(node: Node) -> Function:
    bias, threshold = node.attributes.get("bias", 0.0), node.attributes.get("lambd", 0.5)
    return lambda x: np.where(np.abs(x) > threshold, x - np.sign(x) * bias, 0)


def _get_alpha(node: Node, default: float = 1.0) -> float:
    return float(node.attributes.get("alpha", default))


# A table's inputs extend a little past the calibrated range, so each function is continued beyond
# its domain with its value at the boundary.
_PLAIN_FUNCTIONS: dict[str, Function] = {
    "Abs": np.abs,
    "Acos": lambda x: np.arccos(np.clip(x, -1, 1)),
    "Acosh": lambda x: np.arccosh(np.maximum(x, 1)),
    "Asin": lambda x: np.arcsin(np.clip(x, -1, 1)),
    "Asinh": np.arcsinh,
    "Atanh": lambda x: np.arctanh(np.clip(x, -1, 1)),
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": lambda x: np.cosh(np.clip(x, -80, 80)),
    "Erf": _compute_erf,
    "Exp": lambda x: np.exp(np.minimum(x, 80)),
    "Floor": np.floor,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "IsInf": np.zeros_like,
    "IsNaN": np.zeros_like,
    "Log": compute_log,
    "Mish": lambda x: x * np.tanh(_compute_softplus(x)),
    "Neg": np.negative,
    "Not": lambda x: np.where(x > 0.5, 0.0, 1.0),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": compute_sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": lambda x: np.sinh(np.clip(x, -80, 80)),
    "Softplus": _compute_softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": compute_sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_PARAMETRIC_FUNCTIONS: dict[str, Callable[[Node], Function]] = {
    "Celu": lambda node: _create_elu(_get_alpha(node), width=_get_alpha(node)),
    "Clip": _create_clip,
    "Elu": lambda node: _create_elu(_get_alpha(node)),
    "Gelu": _create_gelu,
    "HardSigmoid": _create_hard_sigmoid,
    "LeakyRelu": lambda node: create_leaky_relu(_get_alpha(node, 0.01)),
    "Selu": lambda node: _create_elu(
        _get_alpha(node, 1.6732632), node.attributes.get("gamma", 1.050701)
    ),
    "Shrink": _create_shrink,
    "Swish": lambda node: lambda x: x * compute_sigmoid(_get_alpha(node) * x),
    "ThresholdedRelu": lambda node: lambda x: np.where(x > _get_alpha(node), x, 0),
}


def create_function(node: Node) -> Function:
    """Return the function of one element that `node` applies."""
    return _PLAIN_FUNCTIONS.get(node.operator) or _PARAMETRIC_FUNCTIONS[node.operator](node)


@register_importer(*_PLAIN_FUNCTIONS, *_PARAMETRIC_FUNCTIONS)
def _import_function(builder: Builder, node: Node) -> Value:
    return add_unary_function(builder, node.get_view(), create_function(node))
