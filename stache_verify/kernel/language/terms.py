"""The tree that an expression becomes. It is kept as one list of terms, each after its operands.

A term's place is its index there. Nothing is simplified and constants stay exact, so any arithmetic can evaluate it.
"""

from typing import Any, Literal, NamedTuple

Operation = Literal[
    "constant",  # value: a Fraction
    "variable",  # value: its column
    "pi",
    "add", "subtract", "multiply", "divide", "negate",
    "power",  # value: the exponent, a whole number of at least 2
    "sin", "cos", "tanh", "exp", "log", "atan", "sqrt", "abs", "min", "max",
    "atan2",  # operands: y, then x
    "clip",  # operands: the value, the least and the most; it is min(max(value, least), most)
    "if",  # operands: the condition, the number where it holds, and the number where it does not
    "less", "at_most", "equal", "and", "or", "not",  # the conditions
    # Only in conditions on states:
    "output",  # value: the index of a score or control
    "label",  # value: its text
    "same_label",
]  # fmt: skip

COMPARISONS = ("less", "at_most", "equal")
CONDITIONS = (*COMPARISONS, "and", "or", "not")


class Term(NamedTuple):
    operation: Operation
    operands: tuple[int, ...] = ()  # places in the list; three for "clip" and "if", else at most two
    value: Any = None
