"""Step 9: the meaning of `always` over valid states or the reals.

A cover is of the states that the policy sees. One is in T if it is valid and, for some action, a
true state within reach of it would be bad. A Rule is both that scope and the cover's goal.
"""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from .cells import Cells
from .conditions import Condition
from .factors import Factor
from .intervals import Verdicts
from .noise import Noise
from .parser import apply
from .reading import Array, require
from .sets import distinct
from .space import batches
from .world import World


def _range_codes(factor: Factor) -> list[int]:
    """The codes that hold the least and the greatest true value."""
    if not factor.real:
        return [0, factor.size - 1]
    positions = ((limit - factor.low) / factor.step for limit in factor.limits)
    return [math.floor(position) + math.ceil(position) for position in positions]


class Rule:
    """No true state is `bad` with an action that the policy takes within reach of it."""

    def __init__(self, world: World, bad: Condition, noise: Noise) -> None:
        self.world, self.noise, self.space = world, noise, noise.space
        true = self.space.true_states()
        self._ranges = np.array([_range_codes(factor) for factor in self.space.factors]).T
        count = (world.action_count or 1) if bad.uses_action else 1
        each = [bad.given(action) for action in range(count)]
        self._given = [true & condition for condition in each]
        self.possible = true & bad.like(apply("or", *(condition.root for condition in each)))
        self._suspects: dict[int, list[Array]] = defaultdict(list)

    def given(self, action: int) -> Condition:
        """The true states in which this action is bad."""
        return self._given[action if len(self._given) > 1 else 0]

    def _near(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Boxes that hold every true state within reach of these. None is past the ranges."""
        lo, hi = self.noise.widened(lo, hi)
        return lo.clip(*self._ranges), hi.clip(*self._ranges)

    def narrowed(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        return (self.space.valid if self.noise.total else self.possible).narrowed(lo, hi)

    def holds(self, states: Array) -> Array:
        return self.over(states, states).may if self.noise.total else self.possible.holds(states)

    def over(self, lo: Array, hi: Array) -> Verdicts:
        if not self.noise.total:
            return self.possible.over(lo, hi)
        valid, near = self.space.valid.over(lo, hi), self.possible.over(*self._near(lo, hi))
        may, advice = valid.may & near.may, np.maximum(valid.advice, near.advice)
        if self.noise.round:
            least, most = self._gaps(lo, hi)
            may &= least.sum(axis=1) <= self.noise.total
            straddles = most.sum(axis=1, keepdims=True) > self.noise.total
            advice = np.maximum(advice, np.log2(most - least + 1.0) * straddles)
        return Verdicts(valid.must & near.must, may, np.where(hi > lo, advice, 0))

    def _gaps(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """(n, k): how near each box comes to the hull, and for advice, how far it strays."""
        space, (first, last) = self.space, self._hull
        least = np.maximum(first - hi, lo - last).clip(0)
        way_round = space.sizes - (np.maximum(hi, last) - np.minimum(lo, first))
        least = np.where(space.cyclic, np.minimum(least, way_round), least)
        least = np.where(space.categorical, np.minimum(least, 1), least)
        width = np.where(space.categorical, np.minimum(hi - lo, 1), hi - lo)
        return least, np.minimum(np.maximum(first - lo, hi - last).clip(0), least + width)

    @cached_property
    def _hull(self) -> tuple[Array, Array]:
        """A box around the true states that could be bad: each end passes slabs that have none."""
        top, own = self.space.sizes - 1, np.eye(len(self.space.factors), dtype=bool)
        lo, hi = 0 * own, np.broadcast_to(top, own.shape)  # row i is for factor i
        first, last = 0 * top, top
        for bit in reversed(range(int(top.max()).bit_length())):
            later, sooner = np.minimum(first + 2**bit, top), np.maximum(last - 2**bit, 0)
            below = self.possible.over(lo, np.where(own, np.maximum(later - 1, 0), hi)).may
            above = self.possible.over(np.where(own, np.minimum(sooner + 1, top), lo), hi).may
            first, last = np.where(below, first, later), np.where(above, last, sooner)
        return first, np.maximum(first, last)

    def bounded(self, cells: Cells, possible: list[Array]) -> None:
        lo, hi = self._near(cells.lo, cells.hi)
        for action, rows in enumerate(possible[0].T):
            bad = rows.any() and self.given(action).over(lo[rows], hi[rows]).may.any()
            require(not bad, "a bounded cell allows a bad action")

    def queried(self, states: Array, actions: Array) -> None:
        """Keeps the seen states whose action may make some true state bad."""
        for action in distinct(actions).tolist():
            seen, bad = states[actions[:, 0] == action], self.given(action)
            near = bad.over(*self._near(seen, seen)).may if self.noise.total else bad.holds(seen)
            self._suspects[action].append(self.space.rank(seen[near]))

    def violations(self) -> int:
        """The true states that are bad because of what the policy does in the queried cells."""
        found: list[Array] = [np.zeros(0, self.space.rank_type)]
        for action, parts in self._suspects.items():
            for ranks in batches(self.noise.spread(np.concatenate(parts), self.world.tick)):
                found.append(ranks[self.given(action).holds(self.space.unrank(ranks))])
        return len(distinct(np.concatenate(found)))
