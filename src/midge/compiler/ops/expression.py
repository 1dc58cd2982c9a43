"""Elementwise expressions, and their evaluation in floating point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midge.compiler.ir.layer import Function
from midge.core.arrays import Array, Floats


def select_values(threshold: float, conditions: Array, first: Array, second: Array) -> Array:
    """Return `first` where `conditions` exceed `threshold`, and `second` elsewhere."""
    return np.where(conditions > threshold, first, second)


OPERATIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
    "Where": partial(select_values, 0.5),
}


@dataclass(frozen=True, eq=False)
class Term:
    """A node of an expression: one of OPERATIONS, or a function, applied to `arguments`."""

    operator: str | Function
    arguments: Sequence["Expression"]


Expression = Term | int
"""An integer is the index of an operand."""


def evaluate_expression(expression: Expression, operands: Sequence[Floats]) -> Floats:
    """Return `expression` in floating point, for the arrays `operands`."""
    results: dict[Expression, Floats] = dict(enumerate(operands))

    def evaluate_node(node: Expression) -> Floats:
        if node not in results and isinstance(node, Term):
            operator = node.operator
            function = OPERATIONS[operator] if isinstance(operator, str) else operator
            results[node] = np.asarray(function(*map(evaluate_node, node.arguments)), np.float32)
        return results[node]

    with np.errstate(all="ignore"):
        return evaluate_node(expression)
