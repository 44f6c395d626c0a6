"""Where a goal's comparisons of one factor change their truth. Splitting there beats halving towards it."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from stache_verify.engines.cover.goal import Goal
from stache_verify.space.arrays import Floats, Ints
from stache_verify.space.cells import Cells
from stache_verify.space.expression import Expression
from stache_verify.space.listing import TooHard, at_most, decided_boxes
from stache_verify.space.syntax import Node, comparisons

_COMPARISONS = 64
_CUTS_EACH = 8
_EFFORT = 16  # rounds of splitting: enough to reach single codes of a real factor


class Thresholds:
    def __init__(self, goal: Goal) -> None:
        single = [node for node in dict.fromkeys(comparisons(goal.condition.root)) if len(node.columns) == 1]
        found = set()
        for node in single[:_COMPARISONS]:
            (column,) = node.columns
            reach = goal.noise.reach[column] if goal.noise else 0
            found |= {(column, cut + shift) for cut in _cuts(goal, node, column) for shift in (-reach, reach)}
        self._columns, self._cuts = np.array([(0, -1), *sorted(found)]).T

    def inside(self, cells: Cells, advice: Floats) -> tuple[Ints, Ints]:
        """For each cell a (column, cut) inside it, of a factor that leaves it undecided; column -1 if there is none."""
        lo, hi = cells.lo[:, self._columns], cells.hi[:, self._columns]
        usable = (lo <= self._cuts) & (self._cuts < hi) & (advice[:, self._columns] > 0)
        first = usable.argmax(axis=1)
        return np.where(usable.any(axis=1), self._columns[first], -1), self._cuts[first]


def _cuts(goal: Goal, comparison: Node, column: int) -> set[int]:
    line = goal.frame.whole[np.array([0])]
    line.hi[0, np.arange(line.hi.shape[1]) != column] = 0
    cuts: set[int] = set()
    between: set[int] = set()  # around a limit that lies between two points of a real factor
    with suppress(TooHard):
        condition = replace(goal.condition, root=comparison)
        for _, boxes, sure in decided_boxes(goal.frame, line, condition, at_most(_EFFORT), few=1):
            if sure:  # where two boxes meet, their ends cancel
                cuts ^= set((boxes.lo[:, column] - 1).tolist()) ^ set(boxes.hi[:, column].tolist())
            else:
                between |= {*(boxes.lo[:, column] - 1).tolist(), *boxes.hi[:, column].tolist()}
        return cuts | between if len(cuts | between) <= _CUTS_EACH else set()
    return set()


def equated(condition: Expression) -> dict[tuple[int, int], Fraction]:
    """By (column, code): the values between two points of a real factor that a condition's equations single out."""
    found = {}
    for node in comparisons(condition.root):
        if node.operation == "equal" and len(node.columns) == 1:
            (column,), (left, right) = node.columns, node.operands
            with suppress(ArithmeticError):
                at_low, one_step_on = (_value(left, steps) - _value(right, steps) for steps in (0, 1))
                steps, factor = Fraction(at_low, at_low - one_step_on), condition.factors[column]
                if steps.denominator > 1:
                    found[column, factor.axis.code(steps)] = factor.low + steps * factor.step
    return found


def _value(node: Node, steps: int) -> int:
    """Of sums and products of one real factor. Raises ArithmeticError for anything else."""
    if node.operation in ("constant", "real"):
        return steps if node.operation == "real" else int(node.value)
    if node.operation not in ("sum", "product"):
        raise ArithmeticError
    values = [_value(operand, steps) for operand in node.operands]
    return sum(values) if node.operation == "sum" else math.prod(values)
