"""Brackets the number of valid states in which two policies differ, with cells that are cut into slabs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.brackets.census import MARKED, Census
from stache_verify.engines.brackets.survey import CellSurvey
from stache_verify.engines.cover.thresholds import Thresholds
from stache_verify.engines.goals.difference import Difference, Pair, SameAction, Tally, difference
from stache_verify.engines.goals.moves import MovesSeen
from stache_verify.kernel.arrays import Ints, Mask, States
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.language.conditions import Condition
from stache_verify.runtime.budget import STOPS
from stache_verify.space.cells import Cells
from stache_verify.space.listing import states_in

_GAP = 0.01  # the bracket is narrow enough once its width is this share of its upper end
_TIME_SHARE = 0.5
_EFFORT = 4  # without a time limit, this many times the survey's `default_cells` are examined


class _Changing(Census):
    def __init__(self, goal: SameAction) -> None:
        super().__init__(goal.frame.space, goal.frame.whole, goal.condition, goal.wirings(), goal.oracles[0])
        self.goal, self.thresholds = goal, Thresholds(goal)

    def sides(self, cells: Cells) -> list[Threats]:
        return [self.goal.pinning]

    def kinds(self, side: int, leaders: Sequence[Ints]) -> Ints:
        return self.goal.differ(leaders).astype(np.int64)

    def marks(self, states: States) -> Mask:
        return np.asarray(np.not_equal(*self.goal.ask(states).T))


def tightened_difference(subject: Subject, scope: Condition, seen: MovesSeen) -> tuple[Difference, list[Entry] | None]:
    """The result of `difference`, with tighter counts from slabs if they help; and the slabs' tree if so, else None."""
    brackets = []

    def in_bulk(goal: SameAction) -> None:
        with subject.budget.sharing(_TIME_SHARE):
            brackets.append(_bracket(goal))

    found = difference(subject, scope, seen, in_bulk)
    for counts, most, cells in brackets:
        least, most = counts.total(), most if found.size is None else min(most, found.size)
        if least and found.witness is not None and most - least < found.at_most - found.tally.total:
            reason = None if least == most else found.reason
            return replace(found, tally=replace(found.tally, counts=counts), at_most=most, reason=reason), cells
    return found, None


def _bracket(goal: SameAction) -> tuple[Counter[Pair], int, list[Entry]]:
    survey, budget = CellSurvey(_Changing(goal)), goal.budget
    cells = _EFFORT * survey.default_cells if budget.seconds_left == np.inf else np.inf

    def rounds() -> Iterator[Ints]:
        while survey.examined < cells:
            least, most = survey.leaves.least[:, MARKED], survey.leaves.most[:, MARKED]
            if least.sum() >= (1 - _GAP) * most.sum():
                return
            budget.stage("bracketing the changes")
            yield survey.worst(most - least)

    try:
        survey.grow(rounds())
    except STOPS as stop:
        budget.stopped_by(stop)
    leaves, tally = survey.leaves, Tally()
    with budget.overtime():
        for _, states in states_in(goal.frame, leaves.cells[leaves.queried], goal.scope, budget.tick):
            tally.add(states, goal.ask(states))
    slabs = (leaves.kinds == MARKED) & (leaves.sure & ~leaves.queried)[:, None]
    for lists, amount in zip(leaves.lists[slabs], leaves.amounts[slabs], strict=True):
        tally.counts[goal.pair(["bounded", 0, *lists])] += amount
    return +tally.counts, leaves.bracket(MARKED)[1], survey.entries()[0]
