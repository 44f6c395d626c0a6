"""The meaning of an `always` property over valid states or the reals, for the engine and the checker alike.

The cover is of the states that the policy sees. One is in T if, for some action, a true state within reach of it
would be bad.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.space.arrays import BATCH, Floats, Ints, Mask, Ranks, States, distinct
from stache_verify.space.cells import Cells, Frame, volume
from stache_verify.space.expression import Expression
from stache_verify.space.intervals import Verdicts
from stache_verify.space.noise import Noise

_VOLUME_ROUNDS = 16
_VOLUME_BOXES = 200_000


class Rule:
    """No valid state is `bad` with an action that the policy takes within reach of it."""

    def __init__(self, subject: Subject, prop: Property, bad: Expression, noise: Noise) -> None:
        self.subject, self.prop, self.noise, self.space = subject, prop, noise, noise.space
        self.frame = Frame(self.space)
        self.real = self.space.has_reals
        self.bad = self.space.valid & bad
        self._actions = subject.oracle.action_count or 1
        self.possible = self.space.valid & bad.for_some_action(self._actions)
        self.equations = (self.space.valid if noise.total else self.possible).equations
        self._given = [self.bad.given(action) for action in range(self._actions)] if bad.uses_action else None

    @staticmethod
    def of(subject: Subject, prop: Property) -> tuple["Rule", "Rule"]:
        """The property's own rule, and the one that holds exactly if the property is vacuous."""
        space = subject.space.over_reals() if prop.over == "reals" else subject.space
        premise, noise = prop.premise(space, subject.action), prop.noise_in(space)
        broken = premise & ~prop.condition(space, subject.action)
        heard = noise if premise.uses_action or prop.over == "reals" else Noise.within(space, 0)
        return Rule(subject, prop, broken, noise), Rule(subject, prop, premise, heard)

    def given(self, action: int) -> Expression:
        return self.bad if self._given is None else self._given[action]

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        """Of T. Under noise it may count in more states than T has, never fewer."""
        if not self.noise.total:
            return self.possible.over(lo, hi)
        valid, near = self.space.valid.over(lo, hi), self.possible.over(*self.noise.widen(lo, hi))
        must, may, advice = valid.must & near.must, valid.may & near.may, np.maximum(valid.split, near.split)
        if self.noise.total < sum(self.noise.reach):  # `widen` spends it all on every factor, and a ball is far smaller
            least, most = self.noise.gaps(lo, hi, *self._hull)
            within = most.sum(axis=1) <= self.noise.total
            must, may = must & within, may & (least.sum(axis=1) <= self.noise.total)
            advice = np.maximum(advice, np.log2(most - least + 1.0) * ~within[:, None])
        return Verdicts(must, may, np.where(hi > lo, advice, 0))

    @cached_property
    def _hull(self) -> tuple[Ints, Ints]:
        """A box around the true states that could be bad: by bisection, each end passes slabs that have none."""
        last, own = self.space.sizes - 1, np.eye(len(self.space), dtype=bool)
        lo, hi = np.zeros(own.shape, np.int64), np.broadcast_to(last, own.shape)  # row i is for factor i
        start, end = np.zeros_like(last), last
        for bit in reversed(range(int(last.max()).bit_length())):
            later, sooner = np.minimum(start + 2**bit, last), np.maximum(end - 2**bit, 0)
            start = np.where(self.possible.over(lo, np.where(own, np.maximum(later - 1, 0), hi)).may, start, later)
            end = np.where(self.possible.over(np.where(own, np.minimum(sooner + 1, last), lo), hi).may, end, sooner)
        return start, np.maximum(start, end)

    def holds(self, states: States) -> Mask:
        return self.over(states, states).may if self.noise.total else self.possible.holds(states)

    def forbidden(self, lo: Ints, hi: Ints) -> tuple[Mask, Floats]:
        """The (n, actions) that may be bad somewhere in each box, and the splits that would tell more."""
        wide = self.noise.widen(lo, hi)
        found = [condition.over(*wide) for condition in self._given or [self.bad]]
        may = np.broadcast_to(np.column_stack([verdicts.may for verdicts in found]), (len(lo), self._actions))
        return may.copy(), np.where(hi > lo, np.max([verdicts.split for verdicts in found], axis=0), 0)

    def suspects(self, seen: States, actions: Ints) -> Iterator[tuple[int, States]]:
        """By action, the seen grid states that may make a true state bad. Without noise, just those that do."""
        for action in distinct(actions).tolist():
            states, bad = seen[actions == action], self.given(action)
            states = states[bad.over(*self.noise.widen(states, states)).may if self.noise.total else bad.holds(states)]
            if len(states):
                yield action, states

    def victims(self, action: int, seen: Ranks, tick: Callable[[], None]) -> Ranks:
        """The true states that are bad because the policy takes this action in one of the seen ones."""
        near, bad = self.noise.spread(seen, tick), self.given(action)
        parts = (near[start : start + BATCH] for start in range(0, len(near), BATCH))
        return np.concatenate([near[:0], *(part[bad.holds(self.space.unrank(part))] for part in parts)])

    def count_victims(self, suspects: dict[int, list[Ranks]], tick: Callable[[], None]) -> int:
        found = [self.victims(action, np.concatenate(parts), tick) for action, parts in suspects.items()]
        return len(distinct(np.concatenate(found))) if found else 0

    def broken_by(self, true: Sequence[Fraction], seen: Sequence[Fraction], action: int) -> bool:
        """Exactly, for readings in the factors' own units: both are valid, within reach, and the true one is bad."""
        tolerance = {self.space.column(name): amount for name, amount in self.prop.tolerance.items()}
        used = 0
        for i, (factor, a, b) in enumerate(zip(self.space.factors, true, seen, strict=True)):
            if self.space.reals[i]:
                in_range = all(factor.low <= value <= factor.number(factor.size - 1) for value in (a, b))
                if not in_range or abs(a - b) > (tolerance[i] if self.noise.reach[i] else 0):
                    return False
                continue
            used += (steps := int(factor.distance(factor.nearest(a), factor.nearest(b))))
            if steps > self.noise.reach[i] or used > self.noise.total:
                return False
        rows = np.array([list(true), list(seen)], object)
        return bool(self.space.valid.holds_between(rows).all() and self.given(action).holds_between(rows[:1])[0])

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
