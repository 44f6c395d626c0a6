"""The tree that an expression becomes. All its numbers are integers: the parser has cleared the denominators."""

from dataclasses import dataclass
from typing import Any, Literal

Operation = Literal[
    "constant",  # value: an integer or a truth value
    "code",  # value: a column
    "real",  # value: the column of a real factor; the number of steps from its low end, not always whole
    "table",  # value: (column, an integer per code)
    "output",  # value: the index of a score or control. Only while a comparison is being read
    "form",  # value: a Form (see forms.py); a number with its sign
    "sum", "product", "abs", "min", "max", "if",
    "less", "at_most", "equal",
    "and", "or", "not",
]  # fmt: skip

COMPARISONS = ("less", "at_most", "equal")


@dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    operands: tuple["Node", ...]
    value: Any
    magnitude: int  # no value of this node or below it is larger
    columns: frozenset[int]
    count: int  # nodes in the tree


def leaf(operation: Operation, value: Any, magnitude: int, column: int | None = None) -> Node:
    return Node(operation, (), value, magnitude, frozenset(() if column is None else (column,)), 1)


def constant(value: int) -> Node:
    return leaf("constant", value, abs(value))


def apply(operation: Operation, *operands: Node) -> Node:
    if operation in ("and", "or") and not operands:
        return constant(operation == "and")
    if operation in ("and", "or", "sum", "product", "min", "max") and len(operands) == 1:
        return operands[0]
    magnitude = max(operand.magnitude for operand in operands)
    if operation == "sum":
        magnitude = sum(operand.magnitude for operand in operands)
    elif operation == "product":
        left, right = operands
        magnitude = max(magnitude, left.magnitude * right.magnitude)
    columns = frozenset().union(*(operand.columns for operand in operands))
    return Node(operation, operands, None, magnitude, columns, 1 + sum(operand.count for operand in operands))


def times(node: Node, multiple: int) -> Node:
    if node.operation == "constant":
        return constant(node.value * multiple)
    return node if multiple == 1 else apply("product", constant(multiple), node)


def conjuncts(node: Node) -> list[Node]:
    """The conditions that `and` joins, however it is nested."""
    found, pending = [], [node]
    while pending:
        node = pending.pop()
        if node.operation == "and":
            pending += reversed(node.operands)
        else:
            found.append(node)
    return found


def comparisons(node: Node, wanted: bool = True) -> list[tuple[Node, bool]]:
    """Every comparison in the tree, with the truth value by which it helps the whole to be `wanted`.

    One that chooses between two numbers can help either way, and is listed with both.
    """
    if node.operation in ("and", "or", "not"):
        wanted = wanted != (node.operation == "not")
        return [found for operand in node.operands for found in comparisons(operand, wanted)]
    inner = {found: None for operand in node.operands for found, _ in comparisons(operand)}
    both = [(found, truth) for found in inner for truth in (True, False)]
    return [(node, wanted), *both] if node.operation in COMPARISONS else both
