"""Cells as sets of a graph's inputs, and how far a linear form can fall in each.

The input is `offset + features @ matrix`. The first features are the codes of the `linear`
factors. Each `tabled` factor then has a feature for each code, which is 1 for the one it takes.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
Graph = dict[str, Any]


class Moves:
    """Each cell as a base state, the moves from there, their cost in distance, and the slack.

    `lo` and `hi` are closed ranges of codes. With a `centre`, the base is the state nearest to it,
    and the cell ends at the distance `far`.
    """

    def __init__(
        self,
        lo: Array,
        hi: Array,
        distances: Callable[[Array, Array], Array] | None = None,
        centre: Array = None,
        far: Array = None,
    ) -> None:
        self.lo, self.hi, self.slack = lo, hi, None
        if distances is None or centre is None:
            self.base = lo + (hi - lo) // 2
            self.down, self.up = self.base - lo, hi - self.base
            return
        inside = (lo <= centre) & (centre <= hi)
        to_lo, to_hi = distances(lo, centre), distances(hi, centre)
        self.base = np.where(inside, centre, np.where(to_lo <= to_hi, lo, hi))
        least = distances(self.base, centre)
        self.down, self.up = self.base - lo, hi - self.base
        # Where distance does not grow with every step, a move costs 1 from the centre, else 0.
        steady = (to_lo - least == self.down) & (to_hi - least == self.up)
        self.flat_cost = inside.astype(float)
        self.down_cost = np.where(steady, self.down, self.flat_cost)
        self.up_cost = np.where(steady, self.up, self.flat_cost)
        self.slack = far - least.sum(axis=1)

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Array) -> "Moves":
        part = copy.copy(self)
        vars(part).update({name: a[rows] for name, a in vars(self).items() if a is not None})
        return part

    def inputs(self, graph: Graph) -> tuple[Array, Array]:
        """At each base, and a bound on the terms that go into any input of the cell."""
        linear, matrix = graph["linear"], graph["matrix"]
        base = graph["offset"] + self.base[:, linear] @ matrix[: len(linear)]
        largest = np.maximum(np.abs(self.lo), np.abs(self.hi))[:, linear]
        scale = np.abs(graph["offset"]) + largest @ np.abs(matrix[: len(linear)])
        for column, features in graph["tabled"]:
            base = base + matrix[features][self.base[:, column].astype(np.int64)]
            scale = scale + np.abs(matrix[features]).max(axis=0)
        return base, scale

    def box_range(self, graph: Graph, forms: Array) -> tuple[Array, Array]:
        """How far each of (n or 1, features, m) linear forms can fall, and rise, in the box."""
        linear = graph["linear"]
        slopes = forms[:, : len(linear)]
        down, up = self.down[:, None, linear] / 2, self.up[:, None, linear] / 2
        spread, drift = ((up + down) @ np.abs(slopes))[:, 0], ((up - down) @ slopes)[:, 0]
        fall, rise, rows = spread - drift, spread + drift, np.arange(len(self))
        for column, features in graph["tabled"]:
            fall = fall + self._drop(rows, column, forms[:, features])
            rise = rise + self._drop(rows, column, -forms[:, features])
        return fall, rise

    def fall(self, graph: Graph, rows: Array, forms: Array) -> Array:
        """How far each of (m, features) linear forms can fall in the box and ball of its row."""
        linear, tabled = graph["linear"], graph["tabled"]
        slopes = forms[:, : len(linear)]

        def along(down: Array, up: Array) -> Array:
            return np.where(slopes > 0, down[:, linear][rows], up[:, linear][rows])

        drops = [self._drop(rows, column, forms[:, features, None]) for column, features in tabled]
        gains = np.hstack([np.abs(slopes) * along(self.down, self.up), *drops])
        if self.slack is None:
            return gains.sum(axis=1)
        flat = [self.flat_cost[rows, column, None] for column, _ in tabled]
        costs = np.hstack([along(self.down_cost, self.up_cost), *flat])
        return knapsack(gains, costs, self.slack[rows])

    def _drop(self, rows: Array, column: int, table: Array) -> Array:
        """What a tabled factor can gain by a move to any code of the cell."""
        table = np.broadcast_to(table, (len(rows), *table.shape[1:]))
        codes = np.arange(table.shape[1])
        inside = (self.lo[rows, column, None] <= codes) & (codes <= self.hi[rows, column, None])
        least = np.where(inside[:, :, None], table, np.inf).min(axis=1)
        return table[np.arange(len(rows)), self.base[rows, column].astype(np.int64)] - least


def knapsack(gains: Array, costs: Array, slack: Array) -> Array:
    """At any price for a step, price * slack + the gains that exceed their price is a bound.

    The best price is the rate of the first gain that the slack cannot pay for.
    """
    rates, each = gains / np.maximum(costs, 1), np.arange(len(gains))
    order = np.argsort(-rates, axis=1)
    over = np.cumsum(np.take_along_axis(costs, order, axis=1), axis=1) > slack[:, None]
    price = np.where(over[:, -1], rates[each, order[each, over.argmax(axis=1)]], 0)
    return price * slack + np.maximum(gains - price[:, None] * costs, 0).sum(axis=1)
