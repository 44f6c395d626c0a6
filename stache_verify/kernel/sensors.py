"""Sensor error: which states the policy may see in place of the true one. Such a seen state is a misreading.

Two states are within reach if one may be misread as the other; the relation is symmetric. A sensor of a real quantity
may be off by any amount up to its tolerance, even past the end of its range. Any other sensor is off by as many whole
steps as fit in its tolerance, and stays in its range. These rules apply both to states given as codes and to float
readings.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from . import extras
from .arrays import BATCH, Floats, Ints, Mask, Ranks, States, Tick, batches, distinct, locate, no_limit
from .cells import SpaceCells
from .factors import Dimension
from .language.conditions import Condition
from .reading import Rejected, require
from .space import FactorProduct

_FEW_ERRORS = 128  # the most misreadings of a state to tabulate. Past that, listing only valid ones may be quicker


class TooMany(Rejected):
    """More states would have to be listed than the caller allows."""


@dataclass(frozen=True)
class Sensors:
    space: FactorProduct
    reach: tuple[int, ...]  # the greatest error of each factor, as a distance between codes
    total: int  # the greatest sum of those errors
    tolerance: tuple[tuple[int, Fraction], ...] = ()  # from `tolerating`: (column, tolerance in the factor's units)

    @staticmethod
    def within(space: FactorProduct, distance: int, frozen: Collection[int] = ()) -> "Sensors":
        """For a property's `noise`: the errors add up to at most `distance`. With 0 the policy sees the true state."""
        reach = tuple(0 if i in frozen else min(distance, _span(f)) for i, f in enumerate(space.factors))
        return Sensors(space, reach, min(distance, sum(reach)))

    @staticmethod
    def tolerating(space: FactorProduct, tolerance: Mapping[int, Fraction]) -> "Sensors":
        """For a property's `tolerance`: each column may be off by its amount, and all of them at once.

        An amount is in the factor's own units or, for a factor with labels, in steps.
        """
        reach = [0] * len(space)
        for i, amount in tolerance.items():
            factor = space.factors[i]
            even = len(_gaps(factor)) == 1 and (factor.kind != "categorical" or factor.labels)
            require(even, f"{factor.name} has no even steps to measure a tolerance in")
            reach[i] = min(reach_of(factor, amount), _span(factor))
        return Sensors(space, tuple(reach), sum(reach), tuple(tolerance.items()))

    @property
    def is_ball(self) -> bool:
        """Whether `total` is less than the sum of `reach`, so that a state's misreadings form a ball and not a box."""
        return self.total < sum(self.reach)

    def widen(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Boxes that hold every state within reach of the given boxes, and perhaps more."""
        space, reach, last = self.space, np.array(self.reach), self.space.sizes - 1
        whole = (space.cyclic & ((lo < reach) | (last - hi < reach))) | (space.categorical & (reach > 0))
        lo, hi = lo - np.minimum(reach, lo), hi + np.minimum(reach, last - hi)  # written so that nothing overflows
        return np.where(whole, 0, lo), np.where(whole, last, hi)

    def gaps(self, lo: Ints, hi: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
        """(n, k): by factor, the least and greatest distance from a state of each box to the box `first`..`last`."""
        space = self.space
        least, most = np.maximum(first - hi, lo - last).clip(0), np.maximum(first - lo, hi - last).clip(0)
        way_round = space.sizes - (np.maximum(hi, last) - np.minimum(lo, first))
        least = np.minimum(least, np.where(space.cyclic, way_round, np.where(space.categorical, 1, least)))
        return least, np.minimum(most, least + np.where(space.categorical, np.minimum(hi - lo, 1), hi - lo))

    def reaches(self, states: States, other: States) -> Mask:
        """Which of the states are within reach of `other`, which is one state or one for each."""
        apart = self.space.distances(states, other)
        return (apart <= self.reach).all(axis=1) & (apart.sum(axis=1) <= self.total)

    def spread(self, ranks: Ranks, tick: Tick) -> Ranks:
        """The sorted ranks of all states within reach of these, valid or not. The work grows only with the result."""
        return distinct(np.concatenate(self.layers(ranks, range(len(self.space)), tick)))

    def layers(self, ranks: Ranks, columns: Iterable[int], tick: Tick, most: float = math.inf) -> list[Ranks]:
        """The states within reach of `ranks` if only `columns` are misread. Layer d has those at distance d.

        Unless `is_ball`, the total limits nothing, and there is just one layer. Raises TooMany past `most` states.
        """
        moving = {i for i in columns if self.reach[i]}
        if self.is_ball:
            return self._outward(ranks, moving, self.total, tick, most)
        for i in moving:
            ranks = np.concatenate(self._outward(ranks, {i}, self.reach[i], tick, most))
        return [ranks]

    def _outward(self, ranks: Ranks, free: set[int], steps: int, tick: Tick, most: float) -> list[Ranks]:
        """The states at each distance up to `steps`, if only the `free` columns move."""
        layers, count = [ranks[:0], distinct(ranks)], len(ranks)
        while len(layers) < steps + 2 and len(layers[-1]):
            tick()
            reached = [found for _, found in extras.distances.adjacent(self.space, layers[-1], sorted(free))]
            layer = distinct(np.concatenate([ranks[:0], *reached]))
            layers.append(layer[~(locate(layers[-1], layer)[1] | locate(layers[-2], layer)[1])])
            if (count := count + len(layers[-1])) > most:
                raise TooMany("too many states lie within reach")
        return layers[1:]

    def around(self, states: States, tick: Tick = no_limit) -> Iterator[tuple[Ints, States]]:
        """Batches of (a row of the valid `states`, a valid state within reach of it). Each pair comes once."""
        if not self.total:
            yield from [(np.arange(len(states)), states)] if len(states) else []
        elif (errors := self._few_errors) is None:
            yield from self._listed(states, self.space.valid, tick)
        else:
            for rows in batches(np.arange(len(states)), BATCH // len(errors)):
                tick()
                seen, sizes = (states[rows, None] + errors).reshape(-1, len(self.space)), self.space.sizes
                seen = np.where(self.space.cyclic, seen % sizes, seen) if self.space.cyclic.any() else seen
                kept = np.flatnonzero(((seen >= 0) & (seen < sizes)).all(axis=1))
                if len(kept := kept[self.space.valid.holds(seen[kept])]):
                    yield rows[kept // len(errors)], seen[kept]

    @cached_property
    def _few_errors(self) -> Ints | None:
        """The offsets from a state's codes to each of its misreadings, as found around a state far from every edge.

        None if there are over `_FEW_ERRORS`, if no state is far enough from the edges, or if a categorical factor may
        be misread.
        """
        space, centre = self.space, np.array(self.reach)
        if (centre > (space.sizes - 1) // 2).any() or centre[space.categorical].any():
            return None
        found = [seen for _, seen in islice(self._listed(centre[None], Condition.always(space.factors), no_limit), 2)]
        return found[0] - centre if len(found) == 1 and len(found[0]) <= _FEW_ERRORS else None

    def _listed(self, states: States, scope: Condition, tick: Tick) -> Iterator[tuple[Ints, States]]:
        rows = np.arange(len(states))
        far, centres = (np.full_like(rows, self.total), states) if self.is_ball else (0 * rows, None)
        cells = SpaceCells(self.space, *self.widen(states, states), 0 * rows, far, centres, rows)
        for owners, seen in extras.listing.states_in(cells, scope, tick):
            if not self.space.cyclic.any():
                yield owners, seen
            elif (kept := self.reaches(seen, states[owners])).any():  # `widen` overshoots on a cyclic factor
                yield owners[kept], seen[kept]

    # The methods below work on readings, which are floats in the factors' own units. A misreading is then a reading
    # plus a move, which has a number for each of `columns`. For a sensor of a real quantity, the number is a fraction
    # of its tolerance, from -1 to 1. For any other sensor it is a number of steps.

    @cached_property
    def columns(self) -> list[int]:
        """The factors that have a tolerance."""
        return [column for column, _ in self.tolerance]

    @cached_property
    def whole(self) -> Mask:
        """Which of `columns` move by whole steps."""
        return ~self.space.reals[self.columns]

    @cached_property
    def units(self) -> Floats:
        """For each of `columns`, the size of a move of 1 in the factor's own units."""
        factors = self.space.factors
        return np.array([float(amount if factors[i].real else factors[i].step) for i, amount in self.tolerance])

    def moves(self, readings: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest move of each sensor from each reading."""
        ends = np.array([self.space.factors[column].ends for column in self.columns], float).reshape(-1, 2).T
        first, last = ((end - readings[:, self.columns]) / np.where(self.whole, self.units, 1) for end in ends)
        # `self.reach` is capped at the length of the range, and a reading outside the range can move further than that.
        reach = np.array([reach_of(self.space.factors[i], amount) for i, amount in self.tolerance], float)
        low, high = np.ceil(first).clip(-reach, 0), np.floor(last).clip(0, reach)
        return np.where(self.whole, low, -1.0), np.where(self.whole, high, 1.0)

    def misread(self, readings: Floats, moves: Floats) -> Floats:
        """The readings after these moves. They are rounded towards the true ones, so none passes its tolerance."""
        true, moves = readings[:, self.columns], np.where(self.whole, np.round(moves), moves)
        most = np.where(self.whole, self.units, self.units * (1 - 2.0**-50))
        moved, seen = true + moves * most, readings.copy()
        seen[:, self.columns] = np.where(~self.whole & (np.abs(moved - true) >= most), np.nextafter(moved, true), moved)
        return seen


def reach_of(factor: Dimension, amount: Fraction) -> int:
    """How many codes a sensor may be off with this tolerance. Between uneven values, the smallest gap counts."""
    return factor.axis.reach(amount / min(_gaps(factor)))


def _gaps(factor: Dimension) -> set[Fraction]:
    return {abs(b - a) for a, b in pairwise(factor.numbers or ())} or {factor.step}


def _span(factor: Dimension) -> int:
    """The greatest distance between two values of a factor."""
    if factor.kind == "categorical":
        return min(1, factor.size - 1)
    return factor.size // 2 if factor.kind == "cyclic" else factor.size - 1
