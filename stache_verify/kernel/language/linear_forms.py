"""Comparisons in which a policy's scores or controls enter linearly.

Such a comparison becomes a condition on the signs of linear forms: `abs`, `min`, `max` and if-else are written out as
and, or and not. For example, max(a, b) < c becomes a - c < 0 and b - c < 0. So all that an expression needs to know of
the outputs is the sign of each form, and a bound on the network can settle that.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from . import limits
from .integers import IntegerOperation, IntegerTerm, apply, constant, leaf, times
from .terms import COMPARISONS

OUTPUTS = -1  # a marker in `IntegerTerm.columns`: the term depends on scores or controls

# A term of a sum: ("output", its index), ("code" or "real", (a column, its size)), ("one", 0), or ("other", a node).
Summand = tuple[str, Any]
Sum = dict[Summand, int]  # each term's coefficient
_ONE: Summand = ("one", 0)


class NotLinear(Exception):
    """A comparison cannot be written with linear forms. The message says what is wrong, and what to do."""


@dataclass(frozen=True)
class LinearForm:
    """A sum with whole coefficients, some of whose terms are outputs.

    It is normalised, so that equal forms compare equal: in lowest terms, with the first output's coefficient positive.
    """

    terms: frozenset[tuple[Summand, int]]

    @cached_property
    def weights(self) -> dict[int, int]:
        return dict(sorted((index, multiple) for (kind, index), multiple in self.terms if kind == "output"))

    @cached_property
    def slopes(self) -> dict[int, int]:
        """By column, the coefficient of each factor's position."""
        return dict(sorted((which[0], multiple) for (kind, which), multiple in self.terms if kind in ("code", "real")))

    @cached_property
    def rest(self) -> IntegerTerm:
        """What is neither an output nor a factor's position: the constant, and nonlinear terms of the state."""
        return _node({term: multiple for term, multiple in self.terms if term[0] in ("one", "other")})

    @cached_property
    def offset(self) -> IntegerTerm:
        """The part that depends only on the state."""
        return _node({term: multiple for term, multiple in self.terms if term[0] != "output"})


class _Branch(NamedTuple):
    """The "max" or "min" of `pieces`; or, for "if", the first piece where `test` holds and the second elsewhere."""

    operation: str
    pieces: list["_Piece"]
    test: IntegerTerm | None = None


_Piece = Sum | _Branch


def compare(operation: IntegerOperation, left: IntegerTerm, right: IntegerTerm, factors: int) -> IntegerTerm:
    """The comparison of two numerical terms, written with forms if it has outputs. The state has `factors` columns."""
    if OUTPUTS not in left.columns | right.columns:
        return apply(operation, left, right)
    difference = _plus(_pieces(left, factors), _scaled(_pieces(right, factors), -1))
    if operation == "equal":
        return apply("and", _below(difference, "at_most"), _below(_scaled(difference, -1), "at_most"))
    return _below(difference, operation)


def forms_in(node: IntegerTerm) -> list[LinearForm]:
    """The forms in a condition, each once, from left to right. A certificate numbers them in this order."""
    if node.operation == "form":
        return [node.value]
    parts = (forms_in(operand) for operand in node.operands if OUTPUTS in operand.columns)
    return list(dict.fromkeys(form for part in parts for form in part))


def relaxed(node: IntegerTerm, wanted: bool = True) -> IntegerTerm:
    """Replace each comparison of outputs by True or False, whichever helps the whole condition to equal `wanted`."""
    if OUTPUTS not in node.columns:
        return node
    if node.operation in COMPARISONS:
        return constant(wanted)
    return apply(node.operation, *(relaxed(part, wanted != (node.operation == "not")) for part in node.operands))


def _pieces(node: IntegerTerm, factors: int) -> _Piece:
    operation, of_state = node.operation, all(0 <= column < factors for column in node.columns)
    if operation == "constant":
        return {_ONE: node.value}
    if operation == "output":
        return {(operation, node.value): 1}
    if operation in ("code", "real") and of_state:
        return {(operation, (node.value, node.magnitude)): 1}
    if of_state and operation not in ("sum", "product"):
        return {("other", node): 1}
    if not node.operands:
        raise NotLinear("an action is a number beside a score. Compare it on its own, as in action == 1 and ...")
    if operation == "if":
        return _Branch("if", [_pieces(part, factors) for part in node.operands[1:]], node.operands[0])
    parts = [_pieces(operand, factors) for operand in node.operands]
    if operation == "sum":
        total = parts[0]
        for part in parts[1:]:
            total = _plus(total, part)
        return total
    if operation == "product":
        for fixed, other in (parts, parts[::-1]):
            if isinstance(fixed, dict) and fixed.keys() <= {_ONE}:
                return _scaled(other, fixed.get(_ONE, 0))
        if of_state:
            return {("other", node): 1}
        raise NotLinear(
            "scores and controls must enter linearly, so only a number may multiply one. For a sign, write the cases "
            "out: (x > 0 and torque < 0) or (x < 0 and torque > 0)."
        )
    return _Branch("max", [parts[0], _scaled(parts[0], -1)]) if operation == "abs" else _Branch(operation, parts)


def _scaled(piece: _Piece, multiple: int) -> _Piece:
    if isinstance(piece, dict):
        return {term: multiple * own for term, own in piece.items()}
    turned = {"max": "min", "min": "max"}.get(piece.operation, "if") if multiple < 0 else piece.operation
    return _Branch(turned, [_scaled(part, multiple) for part in piece.pieces], piece.test)


def _plus(a: _Piece, b: _Piece) -> _Piece:
    if _count(a) * _count(b) > limits.LINEAR_CASES:
        raise NotLinear(
            f"written out, a comparison has more than the limit of {limits.LINEAR_CASES:,} linear cases. "
            "Add up fewer terms with abs, min, max or if around a score or control."
        )
    if isinstance(a, _Branch):
        return a._replace(pieces=[_plus(part, b) for part in a.pieces])
    if isinstance(b, _Branch):
        return b._replace(pieces=[_plus(a, part) for part in b.pieces])
    return {term: a.get(term, 0) + b.get(term, 0) for term in a | b}


def _count(piece: _Piece) -> int:
    return 1 if isinstance(piece, dict) else sum(map(_count, piece.pieces))


def _below(piece: _Piece, operation: IntegerOperation) -> IntegerTerm:
    """The condition that the piece is "less" than zero, or "at_most" zero."""
    if isinstance(piece, _Branch):
        parts = [_below(part, operation) for part in piece.pieces]
        if piece.test is None:
            return apply("and" if piece.operation == "max" else "or", *parts)
        return apply("or", apply("and", piece.test, parts[0]), apply("and", apply("not", piece.test), parts[1]))
    terms = {term: multiple for term, multiple in piece.items() if multiple}
    outputs = [term for term in terms if term[0] == "output"]
    if not outputs:
        return apply(operation, _node(terms), constant(0))
    unit = math.gcd(*terms.values()) * (1 if terms[min(outputs)] > 0 else -1)
    form = leaf("form", LinearForm(frozenset((term, multiple // unit) for term, multiple in terms.items())), 1, OUTPUTS)
    return apply(operation, form, constant(0)) if unit > 0 else apply(operation, constant(0), form)


def _node(terms: Sum) -> IntegerTerm:
    parts = [constant(terms.get(_ONE, 0))]
    for (kind, which), multiple in terms.items():
        if kind == "other":
            parts.append(times(which, multiple))
        elif kind != "one":
            column, size = which
            parts.append(times(leaf("real" if kind == "real" else "code", column, size, column), multiple))
    return apply("sum", *parts)
