"""Sensor noise: which states the policy may see in place of the true one. The relation is symmetric."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import BATCH, Ints, Mask, Ranks, States, distinct, locate
from stache_verify.space.factor import Factor
from stache_verify.space.listing import Tick, TooHard
from stache_verify.space.space import Space


@dataclass(frozen=True)
class Noise:
    space: Space
    reach: tuple[int, ...]  # the most distance in each factor
    total: int  # the most in all together

    @staticmethod
    def within(space: Space, distance: int, frozen: Sequence[int] = ()) -> "Noise":
        """`noise = distance`. With distance 0 the policy sees the true state."""
        reach = tuple(0 if i in frozen else min(distance, _span(f)) for i, f in enumerate(space.factors))
        return Noise(space, reach, min(distance, sum(reach)))

    @staticmethod
    def tolerating(space: Space, tolerance: Mapping[int, Fraction]) -> "Noise":
        """`tolerance`: by column, in the factor's own units (labels count steps); all may be off at once."""
        reach = [0] * len(space)
        for i, amount in tolerance.items():
            factor = space.factors[i]
            gaps = {abs(b - a) for a, b in pairwise(factor.numbers or ())} or {factor.step}
            if len(gaps) > 1 or (factor.kind == "categorical" and factor.labels is None):
                raise InputError(
                    f"{factor.name} has no even steps to measure a tolerance in. Use `noise` with `freeze` for it."
                )
            reach[i] = min(factor.axis.reach(amount / gaps.pop()), _span(factor))
        return Noise(space, tuple(reach), sum(reach))

    def widen(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Boxes that hold every state within reach of the given boxes, and perhaps more."""
        reach, last = np.array(self.reach), self.space.sizes - 1
        kinds = np.array([factor.kind for factor in self.space.factors])
        wraps = (kinds == "cyclic") & ((lo < reach) | (hi + reach > last))
        whole = wraps | ((kinds == "categorical") & (reach > 0))
        return np.where(whole, 0, np.maximum(lo - reach, 0)), np.where(whole, last, np.minimum(hi + reach, last))

    def gaps(self, lo: Ints, hi: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
        """(n, k): no state of a box is nearer than the one, or farther than the other, from the box first..last."""
        kinds = np.array([factor.kind for factor in self.space.factors])
        least, most = np.maximum(first - hi, lo - last).clip(0), np.maximum(first - lo, hi - last).clip(0)
        way_round = self.space.sizes - (np.maximum(hi, last) - np.minimum(lo, first))
        least = np.minimum(least, np.where(kinds == "cyclic", way_round, np.where(kinds == "categorical", 1, least)))
        return least, np.minimum(most, least + np.where(kinds == "categorical", np.minimum(hi - lo, 1), hi - lo))

    def reaches(self, states: States, other: States) -> Mask:
        """Which of the states are within reach of one other."""
        apart = self.space.distances(states, other)
        return (apart <= self.reach).all(axis=1) & (apart.sum(axis=1) <= self.total)

    def spread(self, ranks: Ranks, tick: Tick) -> Ranks:
        """Every state within reach of one of these, valid or not, as sorted ranks. It costs what it returns."""
        return distinct(np.concatenate(self.layers(ranks, range(len(self.space)), tick)))

    def layers(self, ranks: Ranks, columns: Iterable[int], tick: Tick, most: float = math.inf) -> list[Ranks]:
        """The states within reach by misreading these columns, by how much of the total that takes at least.

        Where the factors do not compete for the total, it takes none. Raises TooHard past `most` states.
        """
        moving = {i for i in columns if self.reach[i]}
        if self.total < sum(self.reach):
            return self._outward(ranks, moving, self.total, tick, most)
        for i in moving:
            ranks = np.concatenate(self._outward(ranks, {i}, self.reach[i], tick, most))
        return [ranks]

    def _outward(self, ranks: Ranks, free: set[int], steps: int, tick: Tick, most: float) -> list[Ranks]:
        layers, frozen = [ranks[:0], distinct(ranks)], set(range(len(self.space))) - free
        count = len(ranks)
        while len(layers) < steps + 2 and len(layers[-1]):
            tick()
            reached = [found for _, found in self.space.neighbours(layers[-1], frozen)]
            layer = distinct(np.concatenate([ranks[:0], *reached]))
            layers.append(layer[~(locate(layers[-1], layer)[1] | locate(layers[-2], layer)[1])])
            if (count := count + len(layers[-1])) > most:
                raise TooHard
        return layers[1:]

    def around(self, states: States) -> Iterator[tuple[Ints, States]]:
        """Batches of (row of `states`, a valid state within reach of it). Each pair comes once, itself included."""
        moving = [i for i, reach in enumerate(self.reach) if reach]
        start = (np.arange(len(states)), states, np.zeros(len(states), np.int64))
        stack: list[Iterator[tuple[Ints, States, Ints]]] = [iter([start])]
        while stack:
            batch = next(stack[-1], None)
            if batch is None:
                stack.pop()
            elif len(stack) <= len(moving):
                stack.append(self._vary(moving[len(stack) - 1], *batch))
            elif (valid := self.space.is_valid(batch[1])).any():
                yield batch[0][valid], batch[1][valid]

    def _vary(self, column: int, rows: Ints, states: States, used: Ints) -> Iterator[tuple[Ints, States, Ints]]:
        factor, reach = self.space.factors[column], self.reach[column]
        moves = np.arange(-reach, reach + 1)
        if factor.kind != "numerical":
            moves = np.arange(factor.size) if factor.kind == "categorical" else np.unique(moves % factor.size)
        cost = factor.distance(moves, 0)
        for start in range(0, len(rows), chunk := max(1, BATCH // len(moves))):
            codes = states[start : start + chunk, column, None] + moves
            if factor.kind != "numerical":
                codes %= factor.size
            spent = used[start : start + chunk, None] + cost
            row, move = np.nonzero((codes >= 0) & (codes < factor.size) & (spent <= self.total))
            moved = states[start + row]
            moved[:, column] = codes[row, move]
            yield rows[start + row], moved, spent[row, move]


def _span(factor: Factor) -> int:
    return {"numerical": factor.size - 1, "cyclic": factor.size // 2, "categorical": min(1, factor.size - 1)}[
        factor.kind
    ]
