"""Chooses where to split a case (a box, and limits on weighted sums of factors) in which a condition is undecided.

The kernel's `SumCase` evaluates the condition. This module follows that evaluation down to the first comparison,
table, choice or product that it could not decide, and proposes the split that would decide it.
"""

from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

from stache_verify.kernel.arrays import Mask
from stache_verify.kernel.covers.sums import Sum, SumCase, SumLimit, Weights, lowest_terms
from stache_verify.kernel.language.integers import IntegerTerm
from stache_verify.kernel.language.terms import COMPARISONS

Point = list[Fraction]  # each factor's position: its steps from the first value, which may be fractional

_FEW_VALUES = 16  # a product is split by the values of its narrower operand, if that has at most this many


class SumSplit(NamedTuple):
    """A split into the case in which the weighted sum is at most `cut`, and the case in which it is more."""

    weights: Weights
    cut: int


def value_at(number: Sum, point: Point) -> Fraction:
    return sum((weight * point[column] for column, weight in number.weights.items()), Fraction(number.low))


def holds_at(limit: SumLimit, point: Point) -> bool:
    excess = value_at(limit.excess, point)
    return excess < 0 if limit.strict else excess <= 0


def is_whole(reals: Mask, number: Sum) -> bool:
    return not any(reals[column] for column in number.weights)


class SplitAdvice:
    def __init__(self, case: SumCase, reals: Mask) -> None:
        self._case, self._reals = case, reals

    def for_condition(self, node: IntegerTerm) -> SumSplit | None:
        """A split that helps to decide the condition. None if it is decided, or if no split of a sum would help."""
        if self._case.truth(node) is not None:
            return None
        if node.operation not in COMPARISONS:
            comparisons_first = sorted(node.operands, key=lambda operand: operand.operation not in COMPARISONS)
            return _first(map(self.for_condition, comparisons_first))
        left, right = map(self._case.number, node.operands)
        if (gap := left.less(right)).low < gap.high:
            return _first(map(self._for_number, node.operands))
        sides = {"at_most": [gap], "less": [gap.times(-1)], "equal": [gap, gap.times(-1)]}
        return _first(map(self._at_zero, sides[node.operation]))

    def _for_number(self, node: IntegerTerm) -> SumSplit | None:
        """A split that brings the node closer to being exactly a linear sum of factors, with no interval around it."""
        case = self._case
        if (number := case.number(node)).low == number.high:
            return None
        if node.operation == "table":
            return SumSplit({node.value[0]: 1}, sum(case.ends(Sum({node.value[0]: 1}))) // 2)
        if node.operation == "if":
            test, yes, no = node.operands
            taken = case.truth(test)
            return self.for_condition(test) if taken is None else self._for_number(yes if taken else no)
        if (inner := _first(map(self._for_number, node.operands))) is not None or node.operation == "sum":
            return inner
        parts = [case.number(operand) for operand in node.operands]
        if node.operation == "product":
            return _first(map(self._halving, sorted(parts, key=self._width)))
        if node.operation == "abs":
            return self._at_zero(parts[0])
        pairs = combinations(parts, 2)
        return _first(self._at_zero(a.less(b)) for a, b in pairs if not case.is_below_zero(b.less(a)))

    def _at_zero(self, gap: Sum) -> SumSplit | None:
        """The split between `gap <= 0` and `gap > 0`, if the gap is exact and the case has both."""
        if gap.low < gap.high or self._case.compare("at_most", gap) is not None:
            return None
        if not is_whole(self._reals, gap):
            return SumSplit(gap.weights, -gap.low)
        direction, unit = lowest_terms(gap.weights)  # in lowest terms, each side of a split rounds inward
        return SumSplit(dict(sorted(direction)), -gap.low // unit)

    def _halving(self, number: Sum) -> SumSplit | None:
        if not 0 < self._width(number) < _FEW_VALUES or not is_whole(self._reals, number):
            return None
        middle = sum(self._case.ends(number)) // 2
        return self._at_zero(number.less(Sum({}, middle, middle)))

    def _width(self, number: Sum) -> int:
        low, high = self._case.ends(number)
        return high - low


def _first(splits: Iterable[SumSplit | None]) -> SumSplit | None:
    return next(filter(None, splits), None)
