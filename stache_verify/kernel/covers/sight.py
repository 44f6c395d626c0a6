"""Step 9: a closer test of which grid states lie within reach of a true state that could be bad.

The certificate may name disjoint groups of factors. For each, the checker lists the codes that
such a true state may have there, and how far all nearby codes are from the nearest of them.
Distances add up over the factors, so any groups give a distance that is never too large.
"""

from typing import Any

import numpy as np

from ..arrays import Array, Tick, locate
from ..cells import SpaceCells
from ..language.conditions import Condition
from ..language.integers import IntegerTerm
from ..language.intervals import Verdicts
from ..listing import states_in
from ..reading import list_of, require
from ..sensors import Sensors
from ..world import World

_MOST_LISTED = 1 << 25  # states of one group, true or within reach of one


class Group:
    """As a scope, it is the codes at which the condition may hold, whatever the other factors."""

    def __init__(
        self,
        columns: list[int],
        bad: Condition,
        noise: Sensors,
        tick: Tick,
        most: int = _MOST_LISTED,
        patient: bool = True,
    ) -> None:
        """Raises TooMany if its table would have more than `most` entries."""
        self.columns = columns
        self.bad, self.space, self.beyond = bad, noise.space, noise.total + 1
        self.own = np.isin(np.arange(len(self.space.factors)), columns)
        self._strides: Array = np.array([self.space.strides[column] for column in columns], self.space.rank_type)
        alone, count = SpaceCells.whole(self.space), 0
        true: list[Array] = [np.zeros(0, self.space.rank_type)]
        alone.hi[0, ~self.own] = 0
        for _, states in states_in(alone, self, tick, patient):
            require((count := count + len(states)) <= _MOST_LISTED, "a group has too many states")
            true.append(self.space.rank(states))
        layers = noise.layers(np.concatenate(true), columns, tick, most)
        ranks = np.concatenate(layers)
        order = np.argsort(ranks)
        self.ranks = ranks[order]
        self.used = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])[order]

    def _with_any_others(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        return lo * self.own, np.where(self.own, hi, self.space.sizes - 1)

    def narrowed(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        lo, hi = self.bad.narrowed(*self._with_any_others(lo, hi))
        return lo * self.own, hi * self.own

    def over(self, lo: Array, hi: Array) -> Verdicts:
        must, may, advice = self.bad.over(*self._with_any_others(lo, hi))
        return Verdicts(must, may, advice * self.own)

    def necessary(self, lo: Array, hi: Array) -> tuple[IntegerTerm, Array, Array]:
        return self.bad.root, *self._with_any_others(lo, hi)

    def holds(self, states: Array) -> Array:
        return self.bad.may_hold(*self._with_any_others(states, states))

    def distances(self, seen: Array) -> Array:
        """The least that a misreading uses of the total in these factors."""
        places, near = locate(self.ranks, seen[:, self.columns].astype(self._strides.dtype) @ self._strides)
        found = np.full(len(seen), self.beyond)
        found[near] = self.used[places[near]]
        return found


def read_groups(entry: list[Any], bad: Condition, noise: Sensors, world: World) -> list[Group]:
    lists = len(entry) == 2 and list_of(entry[1], list)
    require(lists and all(list_of(group, int) and group for group in entry[1]), "the groups are malformed")
    columns = [column for group in entry[1] for column in group]
    known = set(columns) & set(range(len(noise.space.factors)))
    require(len(known) == len(columns), "the groups name a factor twice, or an unknown one")
    require(noise.total and not noise.space.has_reals, "groups are only for noise on a grid")
    return [Group(group, bad, noise, world.tick, patient=world.patient) for group in entry[1]]
