"""Which grid states the policy can see under noise, exactly.

Intervals widen a state into a box, which holds far more than is within reach of it. But the true states that could be
bad are a product of independent groups of factors, and distance adds up over the groups. So a small table for each
group, of how far its codes are from the nearest true ones, tells the distance of any state.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stache_verify.space.arrays import Ints, Ranks, States, locate
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.expression import Expression
from stache_verify.space.listing import Patience, Tick, TooHard, parts_alone, states_in
from stache_verify.space.noise import Noise
from stache_verify.space.sides import sides_of


@dataclass(frozen=True)
class Group:
    noise: Noise
    columns: list[int]
    ranks: Ranks  # sorted, with every other factor at 0
    used: Ints  # of the noise's total, to reach each

    def distances(self, seen: States) -> Ints:
        """The least that a misreading uses of the total in these factors. More than the total, if there is none."""
        space = self.noise.space
        strides: Ranks = np.array([space.strides[column] for column in self.columns], space.rank_type)
        places, near = locate(self.ranks, seen[:, self.columns].astype(space.rank_type, copy=False) @ strides)
        found = np.full(len(seen), self.noise.total + 1)
        found[near] = self.used[places[near]]
        return found


def groups_of(bad: Expression, noise: Noise, most: int, tick: Tick) -> list[Group]:
    """Those that intervals misjudge, and whose tables have at most so many entries."""
    groups = []
    for part, box in parts_alone(noise.space, bad):
        if sides_of(part.root).rest and any(noise.reach[column] for column in part.root.columns):
            with suppress(TooHard):
                groups.append(_group(part, box, noise, most, tick))
    return groups


def _group(part: Expression, box: Cells, noise: Noise, most: int, tick: Tick) -> Group:
    space, columns, patience = noise.space, sorted(part.root.columns), Patience(tick)
    true: list[Ranks] = [np.zeros(0, space.rank_type)]
    count = 0
    for _, states in states_in(Frame(space), box, part, patience):
        if (count := count + len(states)) > most:
            raise TooHard
        true.append(space.rank(states))
        patience.renew()
    layers = noise.layers(np.concatenate(true), columns, tick, most)
    ranks = np.concatenate(layers)
    order = np.argsort(ranks)
    return Group(noise, columns, ranks[order], np.repeat(np.arange(len(layers)), list(map(len, layers)))[order])
