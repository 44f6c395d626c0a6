"""Step 9: which states the policy may see in place of the true one. The relation is symmetric."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from .cells import Cells
from .factors import Factor
from .listing import states_in
from .reading import Array, Tick, require
from .sets import distinct, locate
from .space import Space


@dataclass(frozen=True)
class Noise:
    space: Space
    reach: tuple[int, ...]  # the most distance in each factor
    total: int  # the most in all together

    @staticmethod
    def within(space: Space, distance: int, frozen: frozenset[int] = frozenset()) -> "Noise":
        spans = enumerate(map(_span, space.factors))
        reach = tuple(0 if i in frozen else min(distance, span) for i, span in spans)
        return Noise(space, reach, min(distance, sum(reach)))

    @staticmethod
    def tolerating(space: Space, tolerance: Mapping[int, Fraction]) -> "Noise":
        """In each factor's own units, and all at once. On a real axis it is rounded up to steps."""
        reach = [0] * len(space.factors)
        for column, amount in tolerance.items():
            factor = space.factors[column]
            gap, *others = {abs(b - a) for a, b in pairwise(factor.numbers)} or {factor.step}
            even = not others and (factor.kind != "categorical" or factor.labels)
            require(even, f"{factor.name} has no even steps to measure a tolerance in")
            codes = 2 * math.ceil(amount / gap) if factor.real else math.floor(amount / gap)
            reach[column] = min(codes, _span(factor))
        return Noise(space, tuple(reach), sum(reach))

    @property
    def round(self) -> bool:
        """Whether the factors compete for the total, so that a box holds too much."""
        return self.total < sum(self.reach)

    def widened(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Boxes that hold every state within reach of these, and perhaps more."""
        space, reach, last = self.space, np.array(self.reach), self.space.sizes - 1
        wraps = space.cyclic & ((lo < reach) | (last - hi < reach))
        whole = wraps | (space.categorical & (reach > 0))
        lo, hi = lo - np.minimum(reach, lo), hi + np.minimum(reach, last - hi)  # no overflow
        return np.where(whole, 0, lo), np.where(whole, last, hi)

    def reaches(self, states: Array, others: Array) -> Array:
        apart = self.space.distances(states, others)
        return (apart <= self.reach).all(axis=1) & (apart.sum(axis=1) <= self.total)

    def around(self, states: Array, tick: Tick) -> Iterator[tuple[Array, Array]]:
        """Batches of (a row of the valid `states`, a valid state within reach of it)."""
        rows = np.arange(len(states))
        if not self.total:
            yield rows, states
            return
        far, centres = (np.full_like(rows, self.total), states) if self.round else (0 * rows, None)
        cells = Cells(self.space, *self.widened(states, states), 0 * rows, far, centres, rows)
        for owners, seen in states_in(cells, self.space.valid, tick):
            kept = self.reaches(seen, states[owners]) if self.space.cyclic.any() else slice(None)
            yield owners[kept], seen[kept]

    def spread(self, ranks: Array, tick: Tick) -> Array:
        """The ranks of all states within reach of one of these, valid or not."""
        return distinct(np.concatenate(self.layers(ranks, range(len(self.reach)), tick)))

    def layers(
        self, ranks: Array, columns: Iterable[int], tick: Tick, most: float = math.inf
    ) -> list[Array]:
        """Those reached by misreading only these columns. In layer d, that takes d of the total.

        Where the factors do not compete for the total, all count as taking none.
        """
        moving = [column for column in columns if self.reach[column]]
        if self.round:
            return self._outward(ranks, moving, self.total, tick, most)
        for column in moving:
            ranks = np.concatenate(self._outward(ranks, [column], self.reach[column], tick, most))
        return [ranks]

    def _outward(
        self, ranks: Array, columns: list[int], steps: int, tick: Tick, most: float
    ) -> list[Array]:
        layers = [ranks[:0], distinct(ranks)]
        while len(layers) < steps + 2 and len(layers[-1]):
            tick()
            require(sum(map(len, layers)) <= most, "a group has too many states")
            reached = [found for _, found in self.space.neighbours(layers[-1], columns)]
            layer = distinct(np.concatenate([ranks[:0], *reached]))
            layers.append(layer[~locate(layers[-1], layer)[1] & ~locate(layers[-2], layer)[1]])
        return layers[1:]


def _span(factor: Factor) -> int:
    """The greatest distance between two of its values."""
    if factor.kind == "categorical":
        return min(1, factor.size - 1)
    return factor.size // 2 if factor.kind == "cyclic" else factor.size - 1
