"""The codes at which a condition's comparisons of one factor change truth. One split there saves many halvings."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.language.integers import IntegerTerm, apply
from stache_verify.kernel.language.sides import sides_of
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.space.cells import Cells
from stache_verify.space.listing import TooHard, at_most, decided_boxes

_COMPARISONS = 64  # the most comparisons, other than plain limits like `x < 3`, whose thresholds are searched for
_CUTS_EACH = 8
_EFFORT = 16  # rounds of splitting: enough to reach single codes of a real factor


class Thresholds:
    def __init__(self, goal: CoverGoal) -> None:
        single = [pair for pair in dict.fromkeys(comparisons(goal.condition.root)) if len(pair[0].columns) == 1]
        limits = (node if wanted else apply("not", node) for node, wanted in single)
        found, searched = defaultdict[int, set[int]](set), 0
        for limit in (limit for limit in limits if not _spares_hull(goal, limit)):
            (column,) = limit.columns
            if (side := sides_of(limit).by_column.get(column)) is not None:
                before, after = {side.first - 1, side.sure_first - 1}, {side.sure_last, side.last}
            elif (searched := searched + 1) <= _COMPARISONS:
                before, after = _cuts(goal, limit, column)
            else:
                continue
            reach = goal.noise.reach[column] if goal.noise else 0  # sensor error moves each threshold outward
            cuts = {cut - reach for cut in before} | {cut + reach for cut in after}
            found[column] |= {cut for cut in cuts if 0 <= cut < goal.frame.space.sizes[column]}
        self._cuts = {column: np.array(sorted(cuts), np.int64) for column, cuts in sorted(found.items(), reverse=True)}

    def inside(self, cells: Cells, advice: Floats) -> tuple[Ints, Ints]:
        """For each cell, a threshold (column, cut) inside it, of a factor with positive advice; column -1 if none.

        Of the first such factor's thresholds inside the cell, the middle one is taken.
        """
        columns, found = np.full((2, len(cells)), -1)
        for column, cuts in self._cuts.items():
            start, end = np.searchsorted(cuts, (cells.lo[:, column], cells.hi[:, column]))
            usable = (start < end) & (advice[:, column] > 0)
            columns[usable], found[usable] = column, cuts[(start + end - 1)[usable] // 2]
        return columns, found


def _spares_hull(goal: CoverGoal, limit: IntegerTerm) -> bool:
    """Whether the comparison holds throughout the goal's `hull`, the box that the CEGAR loop cuts out first."""
    (column,), (lo, hi) = limit.columns, goal.hull
    side = sides_of(limit).by_column.get(column)
    return side is not None and side.first <= lo[column] and hi[column] <= side.last


def _cuts(goal: CoverGoal, comparison: IntegerTerm, column: int) -> tuple[set[int], set[int]]:
    """The cuts before and after each range of codes in which the comparison holds."""
    line = goal.frame.whole[np.array([0])]
    others = np.arange(line.hi.shape[1]) != column
    line.hi[0, others] = line.lo[0, others]
    # Keyed by whether the comparison surely holds. It is unsure at a threshold between two points of a real factor.
    starts: dict[bool, set[int]] = {True: set(), False: set()}
    ends: dict[bool, set[int]] = {True: set(), False: set()}
    with suppress(TooHard):
        condition = replace(goal.condition, root=comparison)
        for _, boxes, sure in decided_boxes(goal.frame, line, condition, at_most(_EFFORT), few=1):
            starts[sure].update((boxes.lo[:, column] - 1).tolist())
            ends[sure].update(boxes.hi[:, column].tolist())
        # No cut is needed between two adjacent ranges in which the comparison surely holds.
        before, after = starts[True] - ends[True] | starts[False], ends[True] - starts[True] | ends[False]
        if len(before | after) <= _CUTS_EACH:
            return before, after
    return set(), set()


def equated(condition: Condition) -> dict[tuple[int, int], Fraction]:
    """The exact values that equations such as `3 * x == 1` give real factors between grid points, by (column, code)."""
    found = {}
    for node, _ in comparisons(condition.root):
        if node.operation == "equal" and len(node.columns) == 1:
            (column,), (left, right) = node.columns, node.operands
            with suppress(ArithmeticError):
                at_low, one_step_on = (_value(left, steps) - _value(right, steps) for steps in (0, 1))
                steps, factor = Fraction(at_low, at_low - one_step_on), condition.factors[column]
                if steps.denominator > 1:
                    found[column, factor.axis.code(steps)] = factor.low + steps * factor.step
    return found


def _value(node: IntegerTerm, steps: int) -> int:
    """The value of a polynomial in one real factor, `steps` above its low end. Raises ArithmeticError otherwise."""
    if node.operation in ("constant", "real"):
        return steps if node.operation == "real" else int(node.value)
    if node.operation not in ("sum", "product"):
        raise ArithmeticError
    values = [_value(operand, steps) for operand in node.operands]
    return sum(values) if node.operation == "sum" else math.prod(values)


def comparisons(node: IntegerTerm, wanted: bool = True) -> list[tuple[IntegerTerm, bool]]:
    """Every comparison in the tree, with the truth value by which it helps the whole to be `wanted`.

    The test of an `if` between two numbers can help either way, and is listed with both truth values.
    """
    if node.operation in ("and", "or", "not"):
        wanted = wanted != (node.operation == "not")
        return [found for operand in node.operands for found in comparisons(operand, wanted)]
    inner = {found: None for operand in node.operands for found, _ in comparisons(operand)}
    both = [(found, truth) for found in inner for truth in (True, False)]
    return [(node, wanted), *both] if node.operation in COMPARISONS else both
