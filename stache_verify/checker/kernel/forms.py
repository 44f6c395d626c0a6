"""Step 3: a comparison of scores or controls becomes a condition on the signs of linear forms.

For example max(a, b) < c is a - c < 0 and b - c < 0. Forms are numbered from 1 as they first
appear in the result, from left to right.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from .parser import COMPARISONS, OUTPUTS, Node, apply, constant, times
from .reading import require

# Each term's multiple. A term is an output's index, a node that speaks of the state, or None for 1.
Sum = dict[Any, int]


class Form(NamedTuple):
    """In lowest terms, with a positive first weight: equal forms have one number."""

    weights: tuple[tuple[int, int], ...]  # (output, multiple)
    slopes: frozenset[tuple[str, int, int, int]]  # a factor's leaf, column and size; its multiple
    others: frozenset[tuple[Node | None, int]]

    def rest(self) -> Node:
        """All but the weights and the slopes."""
        parts = (times(node or constant(1), multiple) for node, multiple in self.others)
        return apply("sum", constant(0), *parts)

    def offset(self) -> Node:
        """All but the weights."""
        parts = (
            times(Node(leaf, (), None, frozenset([column]), size), multiple)
            for leaf, column, size, multiple in self.slopes
        )
        return apply("sum", self.rest(), *parts)


class Choice(NamedTuple):
    """The "max" or the "min" of some parts; or, for "if", the one that `test` picks."""

    operation: str
    parts: list[Any]
    test: Node | None = None


def linearised(node: Node, width: int) -> Node:
    """Of a condition whose first `width` columns are the state's."""
    if OUTPUTS not in node.columns:
        return node
    if node.operation not in COMPARISONS:
        return apply(node.operation, *(linearised(part, width) for part in node.operands))
    left, right = (_expanded(side, width) for side in node.operands)
    gap = _added(left, _scaled(right, -1))
    if node.operation == "equal":
        return apply("and", _negative(gap, "at_most"), _negative(_scaled(gap, -1), "at_most"))
    return _negative(gap, node.operation)


def forms_in(node: Node) -> list[Form]:
    if node.operation == "form":
        return [node.value]
    inner = (forms_in(part) for part in node.operands if OUTPUTS in part.columns)
    return list(dict.fromkeys(form for forms in inner for form in forms))


def with_values(node: Node, value_of: Callable[[Form], Node]) -> Node:
    if node.operation == "form":
        return value_of(node.value)
    if OUTPUTS not in node.columns:
        return node
    return apply(node.operation, *(with_values(part, value_of) for part in node.operands))


def relaxed(node: Node, wanted: bool = True) -> Node:
    """A condition without outputs that has the `wanted` value wherever this one can."""
    if OUTPUTS not in node.columns:
        return node
    if node.operation in COMPARISONS:
        return constant(wanted)
    inner = wanted != (node.operation == "not")
    return apply(node.operation, *(relaxed(part, inner) for part in node.operands))


def _expanded(node: Node, width: int) -> Sum | Choice:
    operation, of_state = node.operation, all(0 <= column < width for column in node.columns)
    if operation in ("constant", "output"):
        return {None: node.value} if operation == "constant" else {node.value: 1}
    if of_state and operation in ("code", "real"):
        return {(operation, node.column, node.magnitude): 1}
    if of_state and operation not in ("sum", "product"):
        return {node: 1}
    require(node.operands, "an action is a number beside a score")
    parts = [_expanded(part, width) for part in node.operands[operation == "if" :]]
    if operation == "sum":
        return reduce(_added, parts)
    if operation == "product":
        for one, other in (parts, parts[::-1]):
            if isinstance(one, dict) and one.keys() == {None}:
                return _scaled(other, one[None])
        require(of_state, "a score or control does not enter linearly")
        return {node: 1}
    if operation == "abs":
        return Choice("max", [parts[0], _scaled(parts[0], -1)])
    test = linearised(node.operands[0], width) if operation == "if" else None
    return Choice(operation, parts, test)


def _scaled(x: Sum | Choice, multiple: int) -> Sum | Choice:
    if isinstance(x, dict):
        return {term: own * multiple for term, own in x.items()}
    mirrored = {"max": "min", "min": "max", "if": "if"}[x.operation]
    parts = [_scaled(part, multiple) for part in x.parts]
    return Choice(mirrored if multiple < 0 else x.operation, parts, x.test)


def _added(a: Sum | Choice, b: Sum | Choice) -> Sum | Choice:
    if isinstance(a, Choice):
        return a._replace(parts=[_added(part, b) for part in a.parts])
    if isinstance(b, Choice):
        return b._replace(parts=[_added(a, part) for part in b.parts])
    return {term: a.get(term, 0) + b.get(term, 0) for term in a | b}


def _negative(x: Sum | Choice, relation: str) -> Node:
    """That x is "less" than zero, or "at_most" zero."""
    if isinstance(x, Choice):
        parts = [_negative(part, relation) for part in x.parts]
        if x.test is None:
            return apply("and" if x.operation == "max" else "or", *parts)
        otherwise = apply("and", apply("not", x.test), parts[1])
        return apply("or", apply("and", x.test, parts[0]), otherwise)
    outputs = sorted(term for term in x if type(term) is int and x[term])
    unit = (math.gcd(*x.values()) or 1) * (-1 if outputs and x[outputs[0]] < 0 else 1)
    terms: list[tuple[Any, int]] = [
        (term, multiple // unit) for term, multiple in x.items() if multiple
    ]
    form = Form(
        tuple((output, x[output] // unit) for output in outputs),
        frozenset((t[0], t[1], t[2], multiple) for t, multiple in terms if type(t) is tuple),
        frozenset(pair for pair in terms if type(pair[0]) not in (int, tuple)),
    )
    side = Node("form", (), form, frozenset([OUTPUTS]), 1) if outputs else form.offset()
    return apply(relation, side, constant(0)) if unit > 0 else apply(relation, constant(0), side)
