"""Step 9: a closer test of which grid states lie within reach of a true state that could be bad.

The certificate may name disjoint groups of factors. For each, the checker lists the codes that
such a true state may have there, and how far all nearby codes are from the nearest of them.
Distances add up over the factors, so any groups give a distance that is never too large.
"""

from typing import Any

import numpy as np

from .cells import Cells
from .conditions import Condition
from .intervals import Verdicts
from .listing import states_in
from .noise import Noise
from .parser import Node
from .reading import Array, list_of, require
from .sets import locate
from .world import World

_MOST_LISTED = 1 << 25  # states of one group, true or within reach of one


class Group:
    """As a scope, it is the codes at which the condition may hold, whatever the other factors."""

    def __init__(self, columns: list[int], bad: Condition, noise: Noise, world: World) -> None:
        self.bad, self.space, self.beyond = bad, noise.space, noise.total + 1
        self.own = np.isin(np.arange(len(self.space.factors)), columns)
        alone, count = Cells.whole(self.space), 0
        true: list[Array] = [np.zeros(0, self.space.rank_type)]
        alone.hi[0, ~self.own] = 0
        for _, states in states_in(alone, self, world.tick, world.patient):
            require((count := count + len(states)) <= _MOST_LISTED, "a group has too many states")
            true.append(self.space.rank(states))
        layers = noise.layers(np.concatenate(true), columns, world.tick, _MOST_LISTED)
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

    def necessary(self, lo: Array, hi: Array) -> tuple[Node, Array, Array]:
        return self.bad.root, *self._with_any_others(lo, hi)

    def holds(self, states: Array) -> Array:
        return self.bad.with_signs(*self._with_any_others(states, states), {})[1]

    def distances(self, seen: Array) -> Array:
        """The least that a misreading uses of the total in these factors."""
        places, near = locate(self.ranks, self.space.rank(seen * self.own))
        found = np.full(len(seen), self.beyond)
        found[near] = self.used[places[near]]
        return found


def read_groups(entry: list[Any], bad: Condition, noise: Noise, world: World) -> list[Group]:
    lists = len(entry) == 2 and list_of(entry[1], list)
    require(
        lists and all(list_of(group, int) and group for group in entry[1]),
        "the groups are malformed",
    )
    columns = [column for group in entry[1] for column in group]
    known = set(columns) & set(range(len(noise.space.factors)))
    require(len(known) == len(columns), "the groups name a factor twice, or an unknown one")
    require(noise.total and not noise.space.real.any(), "groups are only for noise on a grid")
    return [Group(group, bad, noise, world) for group in entry[1]]
