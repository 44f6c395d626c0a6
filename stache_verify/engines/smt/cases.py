"""Evaluates a condition within a case: a box, and some linear limits on the factors' positions.

Unlike interval arithmetic, a case keeps the limit on a whole weighted sum, so it can decide comparisons of that sum.
Where it cannot decide, it names a split that would help. The kernel checks the resulting proof with its own evaluation
(`kernel/covers/sums.py`), so this one must decide no more than that does.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.language.integers import IntegerTerm
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.space.space import Space

Weights = tuple[tuple[int, int], ...]  # (column, weight), sorted and without zeros
Point = list[Fraction]  # a position for each factor
_Top = tuple[Fraction | int, bool]  # the upper bound on a sum, and whether the bound is inclusive

_FEW_VALUES = 16  # a product is split into the values of its narrower side, if it has no more


class SolverLimit(NamedTuple):
    """The weighted sum is at most `most`, or if `strict` below it."""

    weights: Weights
    most: int
    strict: bool = False

    def holds_at(self, point: Point) -> bool:
        total = value_at(self.weights, point)
        return total < self.most if self.strict else total <= self.most


class Number(NamedTuple):
    """A weighted sum plus something from `low` to `high`. If those differ, `split` would bring them closer."""

    weights: Weights = ()
    low: int = 0
    high: int = 0
    split: SolverLimit | None = None

    def times(self, multiple: int) -> "Number":
        low, high = sorted((self.low * multiple, self.high * multiple))
        return Number(scaled(self.weights, multiple), low, high, self.split)

    def minus(self, other: "Number") -> "Number":
        return _added([self, other.times(-1)])


class Truth(NamedTuple):
    value: bool | None
    split: SolverLimit | None = None  # if undecided, a split that helps to decide it, if any


def value_at(weights: Weights, point: Point) -> Fraction:
    return sum((weight * point[column] for column, weight in weights), Fraction(0))


def scaled(weights: Weights, multiple: int) -> Weights:
    return tuple((column, weight * multiple) for column, weight in weights if multiple)


def _added(parts: list[Number]) -> Number:
    weights: dict[int, int] = {}
    for part in parts:
        for column, weight in part.weights:
            weights[column] = weights.get(column, 0) + weight
    kept = tuple(sorted(pair for pair in weights.items() if pair[1]))
    return Number(kept, sum(part.low for part in parts), sum(part.high for part in parts), _any_split(parts))


def _any_split(parts: Iterable[Number | Truth]) -> SolverLimit | None:
    return next((part.split for part in parts if part.split), None)


def _lowest_terms(weights: Weights) -> tuple[Weights, int]:
    unit = math.gcd(*(weight for _, weight in weights))
    return tuple((column, weight // unit) for column, weight in weights), unit


def limits_of_box(space: Space, lo: Ints, hi: Ints) -> list[SolverLimit]:
    limits = []
    for column, (factor, first, last) in enumerate(zip(space.factors, lo.tolist(), hi.tolist(), strict=True)):
        low, high, low_open, high_open = factor.axis.span(first, last)
        limits += [SolverLimit(((column, -1),), -low, low_open), SolverLimit(((column, 1),), high, high_open)]
    return limits


def is_whole(space: Space, weights: Weights) -> bool:
    return not any(space.reals[column] for column, _ in weights)


def opposite(space: Space, limit: SolverLimit) -> SolverLimit:
    """The other side of a split."""
    whole = is_whole(space, limit.weights)
    return SolverLimit(scaled(limit.weights, -1), -limit.most - whole, not whole)


class SolverCase:
    def __init__(self, space: Space, limits: Iterable[SolverLimit]) -> None:
        """The limits must include a box, and have a solution in real numbers."""
        self.space = space
        self._tops: dict[Weights, _Top] = {}
        for weights, most, strict in limits:
            direction, unit = _lowest_terms(weights)
            top = most if unit == 1 else Fraction(most, unit), not strict
            self._tops[direction] = min(top, self._tops.get(direction, top))

    def truth(self, node: IntegerTerm) -> Truth:
        if node.operation == "constant":
            return Truth(bool(node.value))
        if node.operation in COMPARISONS:
            left, right = map(self._number, node.operands)
            return self._compared(node.operation, left.minus(right))
        if node.operation == "not":
            value, split = self.truth(node.operands[0])
            return Truth(None if value is None else not value, split)
        deciding, undecided = node.operation == "or", []
        for operand in sorted(node.operands, key=lambda operand: operand.operation not in COMPARISONS):
            if (found := self.truth(operand)).value is deciding:
                return found
            if found.value is None:
                undecided.append(found)
        return Truth(None, _any_split(undecided)) if undecided else Truth(not deciding)

    def ends(self, number: Number) -> tuple[int, int]:
        return math.floor(-self._top(number.times(-1))[0]), math.ceil(self._top(number)[0])

    def _top(self, number: Number) -> _Top:
        total: Fraction | int = 0
        reached = True
        for column, weight in number.weights:
            end, closed = self._tops[((column, 1 if weight > 0 else -1),)]
            total, reached = total + abs(weight) * end, reached and closed
        direction, unit = _lowest_terms(number.weights)
        if known := self._tops.get(direction):
            total, reached = min((total, reached), (unit * known[0], known[1]))
        return total + number.high, reached

    def _at_most_zero(self, gap: Number) -> Truth:
        if self._top(gap) <= (0, True):
            return Truth(True)
        if self._top(gap.times(-1)) <= (0, False):
            return Truth(False)
        if gap.low < gap.high:
            return Truth(None, gap.split)
        if not is_whole(self.space, gap.weights):
            return Truth(None, SolverLimit(gap.weights, -gap.low))
        direction, unit = _lowest_terms(gap.weights)  # in lowest terms, each side of a split rounds inward
        return Truth(None, SolverLimit(direction, -gap.low // unit))

    def _compared(self, relation: str, gap: Number) -> Truth:
        down, up = self._at_most_zero(gap), self._at_most_zero(gap.times(-1))
        if relation == "at_most":
            return down
        if relation == "less":
            return Truth(None if up.value is None else not up.value, up.split)
        if down.value is False or up.value is False:
            return Truth(False)
        return Truth(True) if down.value and up.value else Truth(None, down.split or up.split)

    def _number(self, node: IntegerTerm) -> Number:
        if node.operation == "constant":
            return Number((), node.value, node.value)
        if node.operation in ("code", "real"):
            return Number(((node.value, 1),))
        if node.operation == "table":
            return self._entry(*node.value)
        if node.operation == "if":
            (test, split), yes, no = self.truth(node.operands[0]), *map(self._number, node.operands[1:])
            if test is not None:
                return yes if test else no
            ends = [*self.ends(yes), *self.ends(no)]
            return Number((), min(ends), max(ends), split)
        parts = [self._number(operand) for operand in node.operands]
        if node.operation == "sum":
            return _added(parts)
        if node.operation == "min":
            return reduce(self._greater, (part.times(-1) for part in parts)).times(-1)
        if node.operation == "abs":
            parts.append(parts[0].times(-1))
        return reduce(self._product if node.operation == "product" else self._greater, parts)

    def _entry(self, column: int, table: tuple[int, ...]) -> Number:
        first, last = self.ends(Number(((column, 1),)))
        entries = table[first : last + 1]
        split = SolverLimit(((column, 1),), (first + last) // 2) if min(entries) < max(entries) else None
        return Number((), min(entries), max(entries), split)

    def _greater(self, a: Number, b: Number) -> Number:
        first, second = self._at_most_zero(b.minus(a)), self._at_most_zero(a.minus(b))
        if first.value or second.value:
            return a if first.value else b
        (a_low, a_high), (b_low, b_high) = self.ends(a), self.ends(b)
        return Number((), max(a_low, b_low), max(a_high, b_high), first.split)

    def _product(self, a: Number, b: Number) -> Number:
        sides = [(self.ends(a), a, b), (self.ends(b), b, a)]
        (low, high), narrow, other = min(sides, key=lambda side: side[0][1] - side[0][0])
        if low == high:
            return other.times(low)
        split, middle = None, (low + high) // 2
        if 0 < high - low < _FEW_VALUES and is_whole(self.space, narrow.weights):
            split = self._at_most_zero(narrow.minus(Number((), middle, middle))).split
        corners = [x * y for x in (low, high) for y in self.ends(other)]
        return Number((), min(corners), max(corners), split)
