"""Step 5: a proof by cases that no state of a box meets a condition, where intervals cannot tell.

Intervals take each comparison alone, so they miss that `s < 9` and `s > 9` exclude each other. Here a case is the box
and some limits on weighted sums of the factors' positions (see `axis.py`). The proof is a tree in preorder:

    ["split", weights, cut]    two cases follow: the weighted sum is at most `cut`, and it is above `cut`
    ["false"]                  within the case's limits, the condition is false
    ["farkas", multipliers]    this weighted sum of the case's limits holds nowhere in the box (Farkas' lemma)

A split leaves no state out, whatever its numbers. All arithmetic is exact.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from ..arrays import Ints, Mask, Tick
from ..language.integers import IntegerTerm
from ..language.terms import COMPARISONS
from ..reading import list_of, require

Weights = dict[int, int]  # each factor's weight in a sum, by column, without zeros
Direction = frozenset[tuple[int, int]]  # (column, weight) pairs, divided by the weights' greatest common divisor
Top = tuple[Fraction | int, bool]  # an upper end, and whether it may be reached
Truth = bool | None  # None if it is not decided

MOST_STEPS = 20_000  # the most steps in one cell's proof


class Sum(NamedTuple):
    """A weighted sum of the factors' positions, plus an unknown number from `low` to `high`."""

    weights: Weights
    low: int = 0
    high: int = 0

    def times(self, multiple: int) -> "Sum":
        weights = {column: w * multiple for column, w in self.weights.items() if multiple}
        return Sum(weights, *sorted((self.low * multiple, self.high * multiple)))

    def less(self, other: "Sum") -> "Sum":
        return _total([self, other.times(-1)])


class SumLimit(NamedTuple):
    """The constraint `excess <= 0`, or `excess < 0` if `strict`. `excess.low` always equals `excess.high`."""

    excess: Sum
    strict: bool


def require_empty(root: IntegerTerm, real: Mask, lo: Ints, hi: Ints, steps: Any, tick: Tick) -> None:
    """Check the proof `steps` that the condition `root` holds nowhere in the box of codes from `lo` to `hi`.

    `real` says which factors are real.
    """
    require(list_of(steps, list), "the cases of an outside cell are not a list of steps")
    require(len(steps) <= MOST_STEPS, f"an outside cell has over {MOST_STEPS:,} steps")
    box = box_ends(real.tolist(), lo.tolist(), hi.tolist())
    limits: list[SumLimit] = []
    waiting: list[tuple[int, list[SumLimit]]] = [(0, [])]  # open cases: (limits kept from its parent, its own limit)
    for step in steps:
        tick()
        require(waiting, "an outside cell has more cases than its splits make")
        kept, own = waiting.pop()
        limits[kept:] = own
        if step == ["false"]:
            ruled_out = SumCase(box, limits).truth(root) is False
            require(ruled_out, "a cell is marked outside, but a case of it is not ruled out")
        elif len(step) == 2 and step[0] == "farkas":
            _require_contradiction(box, limits, step[1])
        else:
            require(len(step) == 3 and step[0] == "split", "an outside cell has an unknown step")
            below, above = sides_of_split(step[1], step[2], real)
            waiting += [(len(limits), [above]), (len(limits), [below])]
    require(not waiting, "a case of an outside cell is missing")


def box_ends(real: list[bool], lo: list[int], hi: list[int]) -> dict[Direction, Top]:
    """The upper end of each factor's position, and of its negative. On a real axis an odd code is an open interval."""
    ends: dict[Direction, Top] = {}
    for column, is_real in enumerate(real):
        for sign, code in ((1, hi[column]), (-1, -lo[column])):
            top = ((code + 1) // 2, code % 2 == 0) if is_real else (code, True)
            ends[frozenset([(column, sign)])] = top
    return ends


def sides_of_split(listed: Any, cut: Any, real: Mask) -> tuple[SumLimit, SumLimit]:
    """The two limits of a split. A sum of grid positions is whole, so if it exceeds the cut, it is cut + 1 or more."""
    whole = list_of(listed, int) and len(listed) == len(real) and type(cut) is int
    require(whole and any(listed), "a split of a sum needs whole weights, not all 0, and a cut")
    weights = {column: weight for column, weight in enumerate(listed) if weight}
    strict = any(real[column] for column in weights)
    start = cut if strict else cut + 1
    above = Sum(weights, -start, -start).times(-1)
    return SumLimit(Sum(weights, -cut, -cut), False), SumLimit(above, strict)


def _require_contradiction(box: dict[Direction, Top], limits: list[SumLimit], listed: Any) -> None:
    """Require that the limits, added up with the multipliers `listed`, give a limit that holds nowhere in the box."""
    whole = list_of(listed, int) and len(listed) == len(limits) and min(listed, default=0) >= 0
    require(whole, "a case needs a whole multiplier, from 0 up, for each split above it")
    used = [(limit, multiple) for limit, multiple in zip(limits, listed, strict=True) if multiple]
    total = _total(limit.excess.times(multiple) for limit, multiple in used)
    strict = any(limit.strict for limit, _ in used)
    never = SumCase(box, []).is_below_zero(total.times(-1), strictly=not strict)
    require(never, "a cell is marked outside, but its multipliers show no contradiction")


def _total(parts: Iterable[Sum]) -> Sum:
    weights: Weights = {}
    low = high = 0
    for part in parts:
        for column, weight in part.weights.items():
            weights[column] = weights.get(column, 0) + weight
        low, high = low + part.low, high + part.high
    return Sum({column: weight for column, weight in weights.items() if weight}, low, high)


def lowest_terms(weights: Weights) -> tuple[Direction, int]:
    unit = math.gcd(*weights.values())
    return frozenset((column, weight // unit) for column, weight in weights.items()), unit


class SumCase:
    """Evaluates a condition within a box and some limits.

    A limit bounds its own sum and the multiples of that sum. Any other sum is bounded factor by factor, from the box.
    """

    def __init__(self, box: dict[Direction, Top], limits: list[SumLimit]) -> None:
        self.tops = dict(box)
        for excess, strict in limits:
            direction, unit = lowest_terms(excess.weights)
            top = Fraction(-excess.low, unit), not strict
            self.tops[direction] = min(top, self.tops.get(direction, top))

    def top(self, number: Sum) -> Top:
        ends = [
            (abs(weight), *self.tops[frozenset([(column, 1 if weight > 0 else -1)])])
            for column, weight in number.weights.items()
        ]
        top: Top = sum(size * end for size, end, _ in ends), all(reached for *_, reached in ends)
        direction, unit = lowest_terms(number.weights)
        if direction in self.tops:
            end, reached = self.tops[direction]
            top = min(top, (unit * end, reached))
        return top[0] + number.high, top[1]

    def is_below_zero(self, number: Sum, strictly: bool = False) -> bool:
        """Whether the number is at most 0 throughout the case or, if `strictly`, below 0."""
        return self.top(number) <= (0, not strictly)

    def ends(self, number: Sum) -> tuple[int, int]:
        return math.floor(-self.top(number.times(-1))[0]), math.ceil(self.top(number)[0])

    def truth(self, node: IntegerTerm) -> Truth:
        if node.operation == "constant":
            return bool(node.value)
        if node.operation in COMPARISONS:
            left, right = map(self.number, node.operands)
            return self.compare(node.operation, left.less(right))
        found = {self.truth(operand) for operand in node.operands}
        if node.operation == "not":
            return None if None in found else False in found
        deciding = node.operation == "or"
        return deciding if deciding in found else None if None in found else not deciding

    def compare(self, relation: str, gap: Sum) -> Truth:
        """Whether the gap is "less" than 0, "at_most" 0 or "equal" to it."""
        below, turned = self.is_below_zero, gap.times(-1)
        if relation == "equal":
            holds, fails = below(gap) and below(turned), below(gap, True) or below(turned, True)
        else:
            holds, fails = below(gap, relation == "less"), below(turned, relation == "at_most")
        return False if fails else True if holds else None

    def number(self, node: IntegerTerm) -> Sum:
        """The node as a sum: exact where the case makes it linear, and otherwise a constant range."""
        if node.operation == "constant":
            return Sum({}, node.value, node.value)
        if node.operation in ("code", "real"):
            return Sum({node.value: 1})
        if node.operation == "table":
            first, last = self.ends(Sum({node.value[0]: 1}))
            entries = node.value[1][first : max(last + 1, 0)] or (0,)  # the slice is empty if the case is
            return Sum({}, min(entries), max(entries))
        if node.operation == "if":
            return self.choice(self.truth(node.operands[0]), *map(self.number, node.operands[1:]))
        parts = [self.number(operand) for operand in node.operands]
        if node.operation == "abs":
            return self.greater(parts[0], parts[0].times(-1))
        if node.operation == "min":
            return reduce(self.greater, (part.times(-1) for part in parts)).times(-1)
        if node.operation == "sum":
            return _total(parts)
        return reduce({"max": self.greater, "product": self.product}[node.operation], parts)

    def choice(self, test: Truth, yes: Sum, no: Sum) -> Sum:
        if test is not None:
            return yes if test else no
        ends = [*self.ends(yes), *self.ends(no)]
        return Sum({}, min(ends), max(ends))

    def greater(self, a: Sum, b: Sum) -> Sum:
        for one, other in ((a, b), (b, a)):
            if self.is_below_zero(other.less(one)):
                return one
        return Sum({}, *map(max, self.ends(a), self.ends(b)))

    def product(self, a: Sum, b: Sum) -> Sum:
        for (low, high), other in ((self.ends(a), b), (self.ends(b), a)):
            if low == high:
                return other.times(low)
        corners = [x * y for x in self.ends(a) for y in self.ends(b)]
        return Sum({}, min(corners), max(corners))
