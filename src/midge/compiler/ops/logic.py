"""The importers of comparisons, logical operators and Where. A boolean is the real value 0 or 1."""

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ops.arithmetic import get_operands
from midge.compiler.ops.elementwise import add_expression
from midge.compiler.ops.expression import Term

_EXPRESSIONS = {
    "And": Term("Min", [0, 1]),
    "Equal": Term("Equal", [0, 1]),
    "Greater": Term("Greater", [0, 1]),
    "GreaterOrEqual": Term("GreaterOrEqual", [0, 1]),
    "Less": Term("Greater", [1, 0]),
    "LessOrEqual": Term("GreaterOrEqual", [1, 0]),
    "Or": Term("Max", [0, 1]),
    "Where": Term("Where", [0, 1, 2]),
    "Xor": Term("Sub", [Term("Max", [0, 1]), Term("Min", [0, 1])]),
}
LOGIC_OPERATORS = tuple(_EXPRESSIONS)


@register_importer(*LOGIC_OPERATORS)
def _import_logic(builder: Builder, node: Node) -> Value:
    return add_expression(builder, node, _EXPRESSIONS[node.operator], get_operands(node))
