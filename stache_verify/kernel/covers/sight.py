"""Step 9: a tighter test of which grid states lie within the sensors' reach of a true state that could be bad.

The certificate may name disjoint groups of factors. For each group, the kernel lists the values that such a true state
may have in those factors, and tabulates the distance from all nearby values to the nearest of them. Distance adds up
over the factors, so the sum over the groups is a lower bound on the true distance, whichever groups are named.
"""

import numpy as np

from ..arrays import Ints, Mask, Ranks, States, Tick, locate
from ..cells import SpaceCells
from ..language.conditions import Condition
from ..language.integers import IntegerTerm
from ..language.intervals import Verdicts
from ..listing import states_in
from ..reading import list_of, require
from ..sensors import Sensors
from ..world import World
from .splits import Entry

_MOST_LISTED = 1 << 25  # the most entries in one group's table


class Group:
    """The table of distances for one group of factors.

    It is also a `listing.Scope`: the values of its factors at which `bad` may hold, for some values of the others.
    """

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
        self._strides: Ranks = np.array([self.space.strides[column] for column in columns], self.space.rank_type)
        alone, count = SpaceCells.whole(self.space), 0
        true: list[Ranks] = [np.zeros(0, self.space.rank_type)]
        alone.hi[0, ~self.own] = 0
        for _, states in states_in(alone, self, tick, patient):
            require((count := count + len(states)) <= _MOST_LISTED, "a group has too many states")
            true.append(self.space.rank(states))
        layers = noise.layers(np.concatenate(true), columns, tick, most)
        ranks = np.concatenate(layers)
        order = np.argsort(ranks)
        self.ranks = ranks[order]
        self.used = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])[order]

    def _with_any_others(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        return lo * self.own, np.where(self.own, hi, self.space.sizes - 1)

    def narrowed(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        lo, hi = self.bad.narrowed(*self._with_any_others(lo, hi))
        return lo * self.own, hi * self.own

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        must, may, advice = self.bad.over(*self._with_any_others(lo, hi))
        return Verdicts(must, may, advice * self.own)

    def necessary(self, lo: Ints, hi: Ints) -> tuple[IntegerTerm, Ints, Ints]:
        return self.bad.root, *self._with_any_others(lo, hi)

    def holds(self, states: States) -> Mask:
        return self.bad.may_hold(*self._with_any_others(states, states))

    def distances(self, seen: States) -> Ints:
        """For each seen state, a lower bound on how far these factors were misread, if the true state is bad."""
        places, near = locate(self.ranks, seen[:, self.columns].astype(self._strides.dtype) @ self._strides)
        found = np.full(len(seen), self.beyond)
        found[near] = self.used[places[near]]
        return found


def read_groups(entry: Entry, bad: Condition, noise: Sensors, world: World) -> list[Group]:
    lists = len(entry) == 2 and list_of(entry[1], list)
    require(lists and all(list_of(group, int) and group for group in entry[1]), "the groups are malformed")
    columns = [column for group in entry[1] for column in group]
    known = set(columns) & set(range(len(noise.space.factors)))
    require(len(known) == len(columns), "the groups name a factor twice, or an unknown one")
    require(noise.total and not noise.space.has_reals, "groups are only for noise on a grid")
    return [Group(group, bad, noise, world.tick, patient=world.patient) for group in entry[1]]
