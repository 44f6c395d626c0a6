"""A condition as whole-number arithmetic on a state's codes. `lowering.py` makes it from the parser's terms."""

from dataclasses import dataclass
from typing import Any, Literal

IntegerOperation = Literal[
    "constant",  # value: an integer or a truth value
    "code",  # value: the column of a grid factor or of a head. It stands for the code in that column
    "real",  # value: the column of a real factor. It stands for the steps above the factor's low end, whole or not
    "table",  # value: (column, an integer per code)
    "output",  # value: the index of a score or control. It occurs only until its comparison becomes a "form"
    "form",  # value: a LinearForm. It stands for a number that has the form's sign
    "sum", "product", "abs", "min", "max", "if",
    "less", "at_most", "equal",
    "and", "or", "not",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class IntegerTerm:
    operation: IntegerOperation
    operands: tuple["IntegerTerm", ...]
    value: Any
    magnitude: int  # a bound on the absolute value of this term, and of every term inside it
    columns: frozenset[int]  # the columns that it depends on
    count: int  # the number of terms in it, if shared ones are written out each time


def leaf(operation: IntegerOperation, value: Any, magnitude: int, column: int | None = None) -> IntegerTerm:
    return IntegerTerm(operation, (), value, magnitude, frozenset(() if column is None else (column,)), 1)


def constant(value: int) -> IntegerTerm:
    return leaf("constant", value, abs(value))


def apply(operation: IntegerOperation, *operands: IntegerTerm) -> IntegerTerm:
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
    return IntegerTerm(operation, operands, None, magnitude, columns, 1 + sum(operand.count for operand in operands))


def times(node: IntegerTerm, multiple: int) -> IntegerTerm:
    if multiple == 1:  # tested first, so that a constant True or False is not turned into an integer
        return node
    return (
        constant(node.value * multiple) if node.operation == "constant" else apply("product", constant(multiple), node)
    )


def conjuncts(node: IntegerTerm) -> list[IntegerTerm]:
    """The conditions that `and` joins, however it is nested."""
    found, pending = [], [node]
    while pending:
        node = pending.pop()
        if node.operation == "and":
            pending += reversed(node.operands)
        else:
            found.append(node)
    return found
