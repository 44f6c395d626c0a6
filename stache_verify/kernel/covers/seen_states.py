"""Step 9: the states that a cover of an `always` property must examine.

The cover divides the states that the policy sees, not the true ones. A seen state is in its scope if it is valid and,
for some answer of the policy, a true state within the sensors' reach of it would be bad. An answer is an action, with
the scores or controls. Over the reals, a seen state may lie past the domain's edge.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from .. import extras
from ..arrays import Ints, Mask, Ranks, States, Tick, batches, distinct
from ..language.conditions import Condition
from ..language.integers import IntegerTerm
from ..language.intervals import Verdicts
from ..language.outputs import Outputs
from ..language.values import answered
from ..sensors import Sensors
from .bad_states import BadStates


def premise_noise(premise: Condition, noise: Sensors, over: str) -> Sensors:
    """The sensor error that bears on whether a property's `when` holds anywhere."""
    return noise if premise.uses_action or over == "reals" else Sensors.within(noise.space, 0)


class SeenStates(BadStates):
    """The seen states to examine, as a `listing.Scope`. `bad` is about a true state and the answer in the seen one."""

    def __init__(self, bad: Condition, noise: Sensors) -> None:
        super().__init__(noise.space, bad)
        self.noise, self.reach = noise, noise.reach
        self.groups: list[extras.sight.Group] = []  # optional tables with which `holds` rules out more states
        self._for_some_outputs = {action: own.for_some_outputs() for action, own in self.by_action.items()}

    def given(self, action: int, outputs: Sequence[float] = ()) -> Condition:
        """The true states that are bad with this answer. Without the outputs, those that some outputs could make so."""
        if outputs and self.bad.forms:
            return self.bad.given(action, outputs)
        return self._for_some_outputs[int(self.bad.case_of(np.array([action]))[0])]

    def near(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        return super().near(*self.noise.widen(lo, hi))

    def true_boxes(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        first, last = self.near(lo, hi)
        if not self.noise.total or not any(form.offset.columns for form in self.bad.forms):
            return first, last
        return first.clip(*self.hull), last.clip(*self.hull)

    @cached_property
    def hull(self) -> tuple[Ints, Ints]:
        """A box around the true states that could be bad."""
        return extras.listing.box_around(self.space, self.possible)

    def narrowed(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        return (self.space.valid if self.noise.total else self.possible).narrowed(lo, hi)

    def necessary(self, lo: Ints, hi: Ints) -> tuple[IntegerTerm, Ints, Ints]:
        return self.possible.root, *(self.near(lo, hi) if self.noise.total else (lo, hi))

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        if not self.noise.total:
            return self.possible.over(lo, hi)
        valid, near = self.space.valid.over(lo, hi), self.possible.over(*self.near(lo, hi))
        must, may, advice = valid.must & near.must, valid.may & near.may, np.maximum(valid.split, near.split)
        if self.noise.is_ball:  # `near` lets every factor be off by its full reach at once, which is far too loose
            least, most = self.noise.gaps(lo, hi, *self.hull)
            within = most.sum(axis=1) <= self.noise.total
            must, may = must & within, may & (least.sum(axis=1) <= self.noise.total)
            advice = np.maximum(advice, np.log2(most - least + 1.0) * ~within[:, None])
        return Verdicts(must, may, np.where(hi > lo, advice, 0))

    def holds(self, states: States) -> Mask:
        if not self.noise.total:
            return self.possible.holds(states)
        kept = self._within_total(states) if self.groups or self.noise.is_ball else np.ones(len(states), bool)
        states = states[kept]
        kept[kept] = self.space.valid.holds(states) & self.possible.may_hold(*self.near(states, states))
        return kept

    def _within_total(self, states: States) -> Mask:
        """Whether each seen state may lie within the distance `noise.total` of a true state that could be bad.

        A lower bound on that distance is summed over `groups` (see `sight.py`). A factor in no group adds at least its
        distance from the box `hull`.
        """
        used = sum(group.distances(states) for group in self.groups)
        if self.noise.is_ball:
            grouped = [column for group in self.groups for column in group.columns]
            used += np.delete(self.noise.gaps(states, states, *self.hull)[0], grouped, axis=1).sum(axis=1)
        return np.asarray(used <= self.noise.total)

    def suspects(self, seen: States, actions: Ints) -> Iterator[tuple[int, States]]:
        """Pairs (action, seen grid states in which it may make a true state bad). Without noise, it surely does."""
        cases = self.bad.case_of(actions)
        for action in distinct(cases).tolist():
            states, bad = seen[cases == action], self.given(action)
            states = states[bad.may_hold(*self.near(states, states)) if self.noise.total else bad.holds(states)]
            if len(states):
                yield action, states

    def victims(self, action: int, seen: Ranks, tick: Tick) -> Ranks:
        """The true states that are bad because the policy takes this action in one of the seen ones."""
        near, bad = self.noise.spread(seen, tick), self.given(action)
        return np.concatenate([near[:0], *(part[bad.holds(self.space.unrank(part))] for part in batches(near))])

    def broken(self, seen: States, actions: Ints, outputs: Outputs, tick: Tick) -> Iterator[tuple[States, States]]:
        """If `bad` compares scores or controls: batches of (bad true grid states, the seen states that cause that)."""
        rows = np.flatnonzero(answered(self.bad, *self.near(seen, seen), actions, outputs)[1])
        for places, true in self.noise.around(seen[rows], tick):
            own = rows[places]
            if (bad := self.bad.holds(true, actions[own], outputs[own])).any():
                yield true[bad], seen[own[bad]]

    def may_be_misread(
        self, true: Sequence[Fraction], seen: Sequence[Fraction], tolerance: Mapping[int, Fraction]
    ) -> bool:
        """Whether two readings, in the factors' own units, are both valid and within reach of each other. Exact."""
        used = 0
        for column, (factor, a, b) in enumerate(zip(self.space.factors, true, seen, strict=True)):
            if factor.real:
                first, last = factor.ends
                near = a is b or (first <= b <= last and abs(a - b) <= tolerance.get(column, 0))
                if not (near and first <= a <= last):
                    return False
                continue
            codes = np.array([factor.nearest(a), factor.nearest(b)])
            used += (steps := int(self.space.distances(codes[0], codes[1], column)))
            if steps > self.noise.reach[column] or used > self.noise.total:
                return False
        return bool(self.space.valid.holds_between(np.array([list(true), list(seen)], object)).all())
