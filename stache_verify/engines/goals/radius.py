"""The radius and all minimal counterfactuals, by the CEGAR loop.

The ball is closed in bands of distance, nearest first, so that a run cut short has proved a lower bound. A queried band
is one distance wide, or else holds no more states than were queried before it. So at most about twice the final ball is
queried.
"""

import math
from functools import cached_property

import numpy as np

from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.attack.nearest import near_change
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.branch.tree import OUTSIDE
from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.engines.cover.loop import Cegar
from stache_verify.engines.exhaustive.outlook import Outlook
from stache_verify.engines.exhaustive.question import Nearest, Question
from stache_verify.kernel.arrays import Ints, States
from stache_verify.runtime.budget import STOPS
from stache_verify.space.cells import Cells
from stache_verify.space.listing import states_in

_FIRST_BAND = 64  # a band may always hold this many states, however few were queried before it
_CHEAP_BAND = 50  # a band that bounds closed in fewer cells than this counts as cheap
_FEW_FACTORS = 8  # with more, the cost of a band rises so steeply that the steps must be shorter


class _NoChange(CoverGoal):
    certified_in_part = True

    def __init__(self, question: Question) -> None:
        valid = question.frame.space.valid
        super().__init__(question.frame, [question.oracle], valid, valid)
        self.question = question
        self.margin: Margin | None = None  # set when the first band is bounded rather than queried
        self.nearest: tuple[int | None, list[tuple[States, Ints]]] = (None, [])
        self.asked = 0

    @cached_property
    def bad(self) -> Threats:
        return self.question.threats()

    def threats(self, cells: Cells) -> Threats:
        return self.bad

    def ask(self, states: States) -> Ints:
        return self.question.ask(states)[:, None]

    def judge(self, states: States, outcomes: Ints) -> None:
        self.asked += len(states)
        changed = self.question.changes(outcomes[:, 0])
        distance = self.frame.distance(states[changed])
        if len(distance) and (least := int(distance.min())) <= self.limit:
            earlier = self.nearest[1] if least == self.nearest[0] else []
            found = states[changed][distance == least], outcomes[changed, 0][distance == least]
            self.nearest, self.limit = (least, [*earlier, found]), least

    def probe(self, states: States) -> None:
        """Seek a nearer counterfactual, starting from the worst of the states at which bounds failed."""
        states = states[self.frame.space.is_valid(states) & (self.frame.distance(states) <= self.limit)]
        if self.margin is not None and len(states):
            lead = self.margin.at(states)
            if lead.min() < 0:
                self.descend(states[lead.argmin()])

    def counterexamples(self) -> States:
        return np.concatenate([super().counterexamples(), *(states for states, _ in self.nearest[1])])

    def descend(self, start: States | None) -> None:
        """Tighten the limit with the nearest counterfactual that gradients can find."""
        nearer = self.limit - (self.nearest[0] is not None)
        if self.margin is not None and nearer >= 1:
            state = near_change(self.margin, self.frame, nearer, start)
            if state is not None:
                self.judge(state[None], self.ask(state[None]))


def nearest_by_smt(question: Question, within: int | None = None) -> Nearest:
    """The nearest counterfactuals, with the cover that proves them nearest. It looks no farther than `within`."""
    goal, budget = _NoChange(question), question.oracle.budget
    goal.limit = goal.limit if within is None else min(goal.limit, within)
    loop = Cegar(goal, budget)
    bands = _Bands(goal, loop)
    node, rest, near, reason = 0, question.frame.whole, 0, None
    with loop.refiner.meter.by_states(math.inf) as pace:
        outlook = Outlook(question, pace, goal.limit)
        try:
            while near <= goal.limit:
                at_most = "" if goal.nearest[0] is None else f", at most {goal.limit}"
                budget.stage(f"radius: at least {max(near, 1)}{at_most}")
                far, bounded = bands.next(near)
                if loop.refiner.method.only_queries is not None:
                    outlook.before_band(near, far)
                band = (node, rest)
                if far < question.frame.diameter:
                    band, beyond = loop.tree.split_one(node, rest, len(question.seed), far)
                loop.close(*band, bounded)
                if far == question.frame.diameter:
                    node, near = -1, far + 1
                else:
                    (node, rest), near = beyond, far + 1
        except STOPS as stop:
            reason = budget.stopped_by(stop)
            if outlook.best is not None and goal.nearest[0] is None:
                goal.judge(outlook.best[0], outlook.best[1][:, None])
    if node >= 0:
        loop.tree.close(node, OUTSIDE)  # beyond the radius, or beyond what a partial answer claims
    distance, found = goal.nearest
    at_least = near if distance is None else min(near, distance)
    states, actions = Nearest.in_rank_order(question, found)
    return Nearest(at_least, distance, states, actions, loop.tree.entries(), reason, loop.refiner.method.only_queries)


class _Bands:
    """Chooses how far the next band reaches, and whether bounds close it."""

    def __init__(self, goal: _NoChange, loop: Cegar) -> None:
        self.goal, self.frame, self.refiner, self.tick = goal, goal.frame, loop.refiner, loop.budget.tick
        self.width, self.cells_before = 1, 0

    def next(self, near: int) -> tuple[int, bool]:
        if self.goal.margin is None:
            far = self._queried_end(near)
            if not self.refiner.method.bounds_band(
                near, self.goal.asked, lambda most: self._count(near, far, most) > most
            ):
                return far, False
            self.goal.margin = Margin.against(self.refiner.bounders[0].wiring, self.goal.bad)
            self.goal.descend(None)
        return self._bounded_end(near), True

    def _queried_end(self, near: int) -> int:
        allowed = max(_FIRST_BAND, self.goal.asked)
        self.width = min(2 * self.width, self.goal.limit + 1 - near)
        while self.width > 1 and self._count(near, near + self.width - 1, allowed) > allowed:
            self.width //= 2
        return near + self.width - 1

    def _bounded_end(self, near: int) -> int:
        """The last distance of the next bounded band. Bands repeat earlier work, so a long one follows a cheap one."""
        cells, self.cells_before = self.refiner.cells_bounded - self.cells_before, self.refiner.cells_bounded
        growth = 2 if cells < _CHEAP_BAND else 0.5 if cells < 10 * _CHEAP_BAND else 0.25
        free = int(np.count_nonzero(np.subtract(*self.frame.whole.box)))
        far = near + int(near * growth * min(1, _FEW_FACTORS / max(free, 1)))
        return max(near, self.goal.limit) if 8 * far >= 7 * self.goal.limit else far

    def _count(self, near: int, far: int, cap: int) -> int:
        """The number of valid states in a band, or else any number that is on the same side of `cap`."""
        band = self.frame.whole.between(near, far)
        total = int(self.frame.counts(band).sum())
        if total <= cap or self.frame.space.valid.trivial:
            return total
        total = 0
        for _, states in states_in(self.frame, band, self.goal.scope, self.tick):
            if (total := total + len(states)) > cap:
                break
        return total
