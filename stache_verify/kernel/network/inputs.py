"""The sets of inputs over which a network is bounded: boxes, balls and zonotopes, many at once.

A bound turns a claim about the outputs into a linear function of the inputs. So all that it needs to know of a set is
how far such a function can fall below its value at the set's base point. All arithmetic is float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, States
from ..reading import require
from .rounding import OWN_ROUNDING, own_rounding
from .wiring import Wiring


class InputSet(ABC):
    """An array of n sets. Set i is the inputs `base[i] + move @ forms[i]`, for each move that it allows.

    A move is a vector with an entry for each feature. Every set allows the move 0.
    """

    @property
    @abstractmethod
    def base(self) -> Floats:
        """(n, inputs)"""

    @property
    @abstractmethod
    def forms(self) -> Floats:
        """(n or 1, features, inputs)"""

    @property
    @abstractmethod
    def scale(self) -> Floats:
        """(n, inputs): a bound on the size of each term from which an input was computed."""

    @property
    @abstractmethod
    def error(self) -> Floats:
        """(n, inputs): a bound on the float64 rounding in computing an input."""

    @abstractmethod
    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """How far each of (n or 1, features, m) linear functions can fall, and rise, in the box around the moves."""

    @abstractmethod
    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """How far each of (m, features) linear functions can fall in the set `rows[i]`."""

    def term_sizes(self, forms: Floats, spread: Floats) -> Floats:
        """A bound on the summed sizes of each function's terms. `spread` is its fall plus its rise, by `box_range`."""
        return spread


@dataclass(frozen=True, eq=False)
class Box(InputSet):
    """The states whose codes lie from `lo` to `hi`. Every field but the wiring has a row for each set."""

    wiring: Wiring
    lo: Array  # (n, factors). The ends of a linear factor need not be whole
    hi: Array
    anchor: Array  # the state of each box from which moves are measured

    @staticmethod
    def between(wiring: Wiring, lo: Array, hi: Array) -> "Box":
        return Box(wiring, lo, hi, lo + (hi - lo) // 2)

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})

    def table(self) -> Floats:
        """A row for each set, with every number that its bounds depend on. The ledger hashes these rows."""
        return np.column_stack([getattr(self, field.name) for field in fields(self)[1:]]).astype(float)

    @cached_property
    def down(self) -> Floats:
        """(n, linear factors): how far each can move down from the anchor."""
        return (self.anchor - self.lo)[:, self.wiring.linear].astype(float)

    @cached_property
    def up(self) -> Floats:
        return (self.hi - self.anchor)[:, self.wiring.linear].astype(float)

    @cached_property
    def base(self) -> Floats:
        if (recalled := self.wiring.recalled) is not None:
            require((self.lo == self.hi)[:, recalled.column].all(), "a box holds the memories of several rows")
        return self.wiring.inputs(self.anchor)

    @property
    def forms(self) -> Floats:
        return self.wiring.matrix[None]

    @cached_property
    def scale(self) -> Floats:
        linear, sizes = self.wiring.linear, np.abs(self.wiring.matrix)
        largest = np.maximum(np.abs(self.lo), np.abs(self.hi))[:, linear]
        tabled = sum(sizes[features].max(axis=0) for _, features in self.wiring.tabled)
        scale = np.abs(self.wiring.offset) + largest @ sizes[: len(linear)] + tabled
        return scale if self.wiring.recalled is None else np.maximum(scale, np.abs(self.base))

    @property
    def error(self) -> Floats:
        return OWN_ROUNDING * self.scale

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        slopes, down, up = forms[:, : len(self.wiring.linear)], self.down[:, None], self.up[:, None]
        middle, half = ((up - down) / 2 @ slopes)[:, 0], ((up + down) / 2 @ np.abs(slopes))[:, 0]
        fall, rise = half - middle, half + middle
        for column, features in self.wiring.tabled:
            change = self.changes(np.arange(len(self)), column, forms[:, features])
            fall, rise = fall - change.min(axis=1), rise + change.max(axis=1)
        return fall, rise

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return self.drops(rows, coefficients).sum(axis=1)

    def drops(self, rows: Ints, coefficients: Floats) -> Floats:
        """How far each function falls by the worst move of one factor: the linear factors, then the tabled ones."""
        slopes = coefficients[:, : len(self.wiring.linear)]
        parts = [np.abs(slopes) * np.where(slopes > 0, self.down[rows], self.up[rows])]
        for column, features in self.wiring.tabled:
            parts.append(-self.changes(rows, column, coefficients[:, features, None]).min(axis=1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def changes(self, rows: Ints, column: int, table: Floats) -> Floats:
        """(rows, codes, m): how m functions change if a tabled factor moves to each code; 0 outside the box."""
        table = np.broadcast_to(table, (len(rows), *table.shape[1:]))
        codes, at_anchor = np.arange(table.shape[1]), self.anchor[rows, column].astype(np.int64)
        inside = (self.lo[rows, column, None] <= codes) & (codes <= self.hi[rows, column, None])
        return np.where(inside[:, :, None], table - table[np.arange(len(rows)), at_anchor, None], 0)


@dataclass(frozen=True, eq=False)
class Ball(Box):
    """The states of a box that lie within some distance of a centre. The anchor is the one nearest to the centre.

    Each move from there uses up distance, so the worst moves are a knapsack problem.
    """

    down_cost: Floats  # (n, linear factors): the distance that the whole move down uses
    up_cost: Floats
    tabled_cost: Floats  # (n, tabled factors): the least distance that any move uses
    slack: Floats  # (n,): the distance that is left at the anchor

    @staticmethod
    def around(
        wiring: Wiring, lo: Ints, hi: Ints, centre: States, far: Ints, distances: Callable[[States, States], Ints]
    ) -> "Ball":
        """`distances` gives what each factor adds to the distance between two states."""
        inside, to_lo, to_hi = (lo <= centre) & (centre <= hi), distances(lo, centre), distances(hi, centre)
        anchor = np.where(inside, centre, np.where(to_lo <= to_hi, lo, hi))
        nearest = np.where(inside, 0, np.minimum(to_lo, to_hi))
        # For a cyclic or categorical factor, distance need not grow with every step. Then only a lower bound on the
        # cost is used, which enlarges the set: 1 for a move away from the centre itself, and otherwise 0.
        steady = (to_lo - nearest == anchor - lo) & (to_hi - nearest == hi - anchor)
        down, up = (np.where(steady, move, inside)[:, wiring.linear] * 1.0 for move in (anchor - lo, hi - anchor))
        tabled = inside[:, [column for column, _ in wiring.tabled]] * 1.0
        return Ball(wiring, lo, hi, anchor, down, up, tabled, (far - nearest.sum(axis=1)) * 1.0)

    def costs(self, rows: Ints, coefficients: Floats) -> Floats:
        """The distance that each of the moves in `drops` uses."""
        rising = coefficients[:, : len(self.wiring.linear)] > 0
        linear = np.where(rising, self.down_cost[rows], self.up_cost[rows])
        return np.hstack((linear, self.tabled_cost[rows])) if self.wiring.tabled else linear

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return knapsack(self.drops(rows, coefficients), self.costs(rows, coefficients), self.slack[rows])


class Zonotope(InputSet):
    """The sets in which each feature moves from -1 to 1, independently of the others."""

    def __init__(self, base: Floats, forms: Floats, scale: Floats, terms: int) -> None:
        """`terms` is the length of the sums by which the inputs were computed, for the bound on their rounding."""
        self._base, self._forms, self._scale, self._terms = base, forms, scale, terms

    @staticmethod
    def points(inputs: Floats) -> "Zonotope":
        """A set for each input, which holds nothing else."""
        return Zonotope(inputs, np.zeros((1, 0, inputs.shape[1])), np.abs(inputs), 0)

    @staticmethod
    def spanned(wiring: Wiring, centre: Floats, generators: Floats) -> "Zonotope":
        """The inputs for the wiring's features `centre[i] + e @ generators[i]`, with each e from -1 to 1."""
        extent = np.abs(centre) + np.abs(generators).sum(axis=1)
        scale = np.abs(wiring.offset) + extent @ np.abs(wiring.matrix)
        base, terms = wiring.offset + centre @ wiring.matrix, sum(generators.shape[1:])
        if generators.shape[1] > 3 * generators.shape[2]:
            return DenseZonotope(base, wiring.matrix[None], scale, terms, generators)
        return Zonotope(base, generators @ wiring.matrix, scale, terms)

    @property
    def base(self) -> Floats:
        return self._base

    @property
    def forms(self) -> Floats:
        return self._forms

    @property
    def scale(self) -> Floats:
        return self._scale

    @property
    def error(self) -> Floats:
        return own_rounding(self._scale, self._terms)

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        reach = np.einsum("ifm->im", np.abs(forms))
        return reach, reach

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return np.asarray(np.einsum("ig->i", np.abs(self.on_generators(rows, coefficients))))

    def on_generators(self, rows: Ints, coefficients: Floats) -> Floats:
        """Linear functions of the features in the sets `rows`, as functions of those sets' generators."""
        return coefficients


class DenseZonotope(Zonotope):
    """A zonotope with many more generators than dimensions. Its moves are `e @ generators`, with each e from -1 to 1.

    A bound then carries a short form through each layer, and uses the generators only to find its range.
    """

    def __init__(self, base: Floats, forms: Floats, scale: Floats, terms: int, generators: Floats) -> None:
        super().__init__(base, forms, scale, terms)
        self._generators, self._reach = generators, np.einsum("igf->if", np.abs(generators))[:, None]

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """Narrower than the box around the moves: it is their own range."""
        moves = self._generators @ forms
        reach = np.ones(moves.shape[1]) @ np.abs(moves, out=moves)
        reach += own_rounding(self.term_sizes(forms, reach), self._terms)
        return reach, reach

    def term_sizes(self, forms: Floats, spread: Floats) -> Floats:
        """The terms may cancel, so they can be far larger than the range."""
        return np.asarray(2 * (self._reach @ np.abs(forms))[:, 0])

    def on_generators(self, rows: Ints, coefficients: Floats) -> Floats:
        each = np.count_nonzero(rows == rows[:1]) or 1  # functions that follow each other in one set share a product
        each = each if np.array_equal(np.repeat(rows[::each], each), rows) else 1
        found = coefficients.reshape(-1, each, coefficients.shape[1]) @ self._generators[rows[::each]].mT
        return np.asarray(found.reshape(len(rows), self._generators.shape[1]))


def knapsack(gains: Floats, costs: Floats, budget: Floats) -> Floats:
    """The fractional knapsack problem: for each row, an upper bound on the gain that its budget can buy.

    No gain or cost may be negative. The bound is by duality. Put any price on a unit of cost: no purchase gains more
    than the budget is worth at that price, plus what each item gains beyond its own price. So the result is sound
    however the price is chosen. The best price is the gain per cost of the first item that the budget cannot pay for,
    when the items are bought in falling order of that rate.
    """
    rates = gains / np.where(costs > 0, costs, 1)
    order = np.argsort(-rates, axis=1) + np.arange(0, gains.size, gains.shape[1])[:, None]
    unpaid = np.cumsum(costs.ravel()[order], axis=1) > budget[:, None]
    price = np.where(unpaid[:, -1], rates.ravel()[order[np.arange(len(order)), unpaid.argmax(axis=1)]], 0)
    return price * budget + np.maximum(gains - price[:, None] * costs, 0).sum(axis=1)
