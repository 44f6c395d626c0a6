"""The meaning of an `always` property over valid states or the reals, as the search uses it.

The cover is of the states that the policy sees. One is in T if, for some answer, a true state within reach of it
would be bad. Over the reals, a seen state may lie past the domain's edge.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.cover.sight import Group
from stache_verify.space.actions import Answer
from stache_verify.space.arrays import BATCH, Floats, Ints, Mask, Ranks, States, distinct
from stache_verify.space.cells import Cells, Frame, volume
from stache_verify.space.expression import Expression
from stache_verify.space.factor import Factor
from stache_verify.space.intervals import Verdicts
from stache_verify.space.listing import TooHard, at_most, box_around, states_in
from stache_verify.space.noise import Noise
from stache_verify.space.space import Space

_VOLUME_ROUNDS = 16
_VOLUME_BOXES = 200_000


class Rule:
    """No valid state is `bad` with an answer that the policy gives within reach of it."""

    def __init__(self, subject: Subject, prop: Property, bad: Expression, noise: Noise) -> None:
        self.subject, self.prop, self.noise, self.space = subject, prop, noise, noise.space
        self.frame = Frame(self.space)
        self._ranges = _ranges(subject.space, self.space)
        self.bad = self.space.valid & bad
        self.possible = self.space.valid & bad.for_some_answer()
        self.equations = (self.space.valid if noise.total else self.possible).equations
        self.groups: list[Group] = []  # with these, `holds` counts in only what can be seen
        self._given = {action: self.bad.given(action).for_some_outputs() for action in self.bad.cases}

    @staticmethod
    def of(subject: Subject, prop: Property) -> tuple["Rule", "Rule"]:
        """The property's own rule, and the one that holds exactly if the property is vacuous."""
        space = prop.space_of(subject.space)
        premise, noise = prop.premise(space, subject.returns), prop.noise_in(space)
        premise &= _within_ranges(premise.for_some_answer(), subject.space, space)
        broken = premise & ~prop.condition(space, subject.returns)
        heard = noise if premise.uses_action or prop.over == "reals" else Noise.within(space, 0)
        return Rule(subject, prop, broken, noise), Rule(subject, prop, premise, heard)

    def given(self, action: int, outputs: Sequence[float] = ()) -> Expression:
        """The true states that are bad with this answer. Without the outputs, those that some outputs could make so."""
        if outputs and self.bad.forms:
            return self.bad.given(action, outputs)
        return self._given[int(self.bad.case_of(np.array([action]))[0])]

    def near(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Boxes that hold every true state within reach of these seen ones."""
        lo, hi = self.noise.widen(lo, hi)
        return lo.clip(*self._ranges), hi.clip(*self._ranges)

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        """Of T. Under noise it may count in more states than T has, never fewer."""
        if not self.noise.total:
            return self.possible.over(lo, hi)
        valid, near = self.space.valid.over(lo, hi), self.possible.over(*self.near(lo, hi))
        must, may, advice = valid.must & near.must, valid.may & near.may, np.maximum(valid.split, near.split)
        if self.noise.total < sum(self.noise.reach):  # `widen` spends it all on every factor, and a ball is far smaller
            least, most = self.noise.gaps(lo, hi, *self.hull)
            within = most.sum(axis=1) <= self.noise.total
            must, may = must & within, may & (least.sum(axis=1) <= self.noise.total)
            advice = np.maximum(advice, np.log2(most - least + 1.0) * ~within[:, None])
        elif self.space.has_reals:
            advice = np.maximum(valid.split, near.split * ~self._seen_throughout(self.possible, lo, hi)[:, None])
        return Verdicts(must, may, np.where(hi > lo, advice, 0))

    def _seen_throughout(self, condition: Expression, lo: Ints, hi: Ints) -> Mask:
        """The boxes in which no split can rule the condition out: it may hold within reach of all of a box at once."""
        reach = np.array(self.noise.reach) * self.space.reals
        first = np.where(reach > 0, (hi - reach).clip(*self._ranges), lo)
        last = np.where(reach > 0, (lo + reach).clip(*self._ranges), hi)
        found = condition.over(np.minimum(first, last), last)
        settled = (found.split[:, reach == 0] <= 0).all(axis=1)  # the factors that are read truly gain nothing either
        return np.asarray((first <= last).all(axis=1) & found.may & settled)

    @cached_property
    def hull(self) -> tuple[Ints, Ints]:
        """A box around the true states that could be bad."""
        return box_around(self.space, self.possible)

    def holds(self, states: States) -> Mask:
        if not self.noise.total:
            return self.possible.holds(states)
        kept = self._may_be_seen(states) if self.groups else np.ones(len(states), bool)
        states = states[kept]
        if self.noise.total < sum(self.noise.reach):
            kept[kept] = self.over(states, states).may
        else:
            kept[kept] = self.space.is_valid(states) & self.possible.may_hold(*self.near(states, states))
        return kept

    def _may_be_seen(self, states: States) -> Mask:
        """A factor in no group is misread by its distance from the hull at least."""
        used = sum(group.distances(states) for group in self.groups)
        if self.noise.total < sum(self.noise.reach):
            grouped = [column for group in self.groups for column in group.columns]
            used += np.delete(self.noise.gaps(states, states, *self.hull)[0], grouped, axis=1).sum(axis=1)
        return np.asarray(used <= self.noise.total)

    def within_reach(self, condition: Expression, lo: Ints, hi: Ints) -> tuple[Mask, Floats]:
        """Whether a condition may hold within reach of each box, and the splits that would tell more."""
        _, may, split = condition.over(*self.near(lo, hi))
        if self.noise.total and self.space.has_reals and split.any():
            split = split * ~self._seen_throughout(condition, lo, hi)[:, None]
        return may, split

    def broken(self, seen: States, actions: Ints) -> Iterator[tuple[States, States]]:
        """For a rule that compares outputs: batches of true grid states that are bad because of these seen ones."""
        outputs = self.subject.oracle.enclose(seen)
        rows = np.flatnonzero(self.bad.answered(*self.near(seen, seen), actions, outputs)[1])
        for places, true in self.noise.around(seen[rows]) if len(rows) else ():
            self.subject.budget.tick()
            own = rows[places]
            if (bad := self.bad.holds(true, actions[own], outputs[own])).any():
                yield true[bad], seen[own[bad]]

    def suspects(self, seen: States, actions: Ints) -> Iterator[tuple[int, States]]:
        """By action, the seen grid states that may make a true state bad. Without noise, just those that do."""
        cases = self.bad.case_of(actions)
        for action in distinct(cases).tolist():
            states, bad = seen[cases == action], self.given(action)
            states = states[bad.may_hold(*self.near(states, states)) if self.noise.total else bad.holds(states)]
            if len(states):
                yield action, states

    def true_states(self, answer: Answer, seen: States) -> Iterator[States]:
        """Some states within reach that seem bad with this answer, found with little effort."""
        bad = self.given(*answer)
        if bad.holds(seen[None])[0]:
            yield seen
        lo, hi = self.near(seen[None], seen[None])
        cell = Cells(np.append(lo, 0)[None], np.append(hi, self.noise.total)[None])
        with suppress(TooHard):
            for _, states in states_in(Frame(self.space, seen), cell, bad, at_most(100, self.subject.budget.tick)):
                states = states[self.noise.reaches(states, seen)]
                yield from states[:: max(1, len(states) // 2)]

    def victims(self, action: int, seen: Ranks, tick: Callable[[], None]) -> Ranks:
        """The true states that are bad because the policy takes this action in one of the seen ones."""
        near, bad = self.noise.spread(seen, tick), self.given(action)
        parts = (near[start : start + BATCH] for start in range(0, len(near), BATCH))
        return np.concatenate([near[:0], *(part[bad.holds(self.space.unrank(part))] for part in parts)])

    def broken_by(self, true: Sequence[Fraction], seen: Sequence[Fraction], answer: Answer) -> bool:
        """Exactly, for readings in the factors' own units: both are valid, within reach, and the true one is bad."""
        tolerance = self.prop.tolerance_in(self.space)
        used = 0
        for i, (factor, a, b) in enumerate(zip(self.space.factors, true, seen, strict=True)):
            if self.space.reals[i]:
                on_axis = factor.low <= a <= factor.number(factor.size - 1)
                if not on_axis or abs(a - b) > tolerance.get(i, 0):
                    return False
                continue
            used += (steps := int(factor.distance(factor.nearest(a), factor.nearest(b))))
            if steps > self.noise.reach[i] or used > self.noise.total:
                return False
        rows = np.array([list(true), list(seen)], object)
        return bool(self.space.valid.holds_between(rows).all() and self.given(*answer).holds_between(rows[:1])[0])

    def share(self, closed: Cells, left_open: Cells) -> float:
        """A lower bound, to six places, on the share of T's volume that lies in the closed cells."""
        inside, outside = self._volume(closed)[0], self._volume(left_open)[1]
        return min(math.floor(Fraction(10**6 * inside, inside + outside or 1)), 10**6 - 1) / 10**6

    def _volume(self, cells: Cells) -> tuple[int, int]:
        """Of T within the cells, from below and from above."""
        sure = 0
        for _ in range(_VOLUME_ROUNDS):
            must, may, advice = self.over(*cells.box)
            sure += volume(self.space, *cells[must].box)
            cells, advice = cells[may & ~must], advice[may & ~must]
            wide = advice.max(axis=1, initial=0) > 0
            if not wide.any() or len(cells) > _VOLUME_BOXES:
                break
            rows, columns = np.flatnonzero(wide), advice[wide].argmax(axis=1)
            halves = cells[wide].split(columns, (cells.lo[rows, columns] + cells.hi[rows, columns]) // 2)
            cells = Cells.join([cells[~wide], halves])
        return sure, sure + volume(self.space, *cells.box)


def _ranges(grid: Space, space: Space) -> tuple[Ints, Ints]:
    """The codes in `space` that hold the ends of the grid's ranges. A real axis may pass them."""
    lo, hi = np.zeros(len(space), np.int64), space.sizes - 1
    for i in np.flatnonzero(space.reals).tolist():
        factor = space.factors[i]
        lo[i], hi[i] = (factor.axis.code((end - factor.low) / factor.step) for end in _ends(grid.factors[i]))
    return lo, hi


def _within_ranges(premise: Expression, grid: Space, space: Space) -> Expression:
    """That a true state lies within the grid's ranges, exactly. Limits that `premise` implies are left out."""
    reals, (first, last) = np.flatnonzero(space.reals), _ranges(grid, space)
    own = reals[:, None] == np.arange(len(space))  # a row for each real factor
    lo, hi = np.zeros(own.shape, np.int64), np.tile(space.sizes - 1, (len(reals), 1))
    at_an_end = premise.may_hold(lo, np.where(own, first, hi)) | premise.may_hold(np.where(own, last, lo), hi)
    found = Expression.always(space.factors)
    for i in reals[at_an_end].tolist():
        found &= Expression.between(space.factors, i, *_ends(grid.factors[i]))
    return found


def _ends(factor: Factor) -> tuple[Fraction, Fraction]:
    return factor.number(0), factor.number(factor.size - 1)
