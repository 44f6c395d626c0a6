"""The sets of inputs that lie within some distance of a centre."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, Mask, States
from .enclosure import Value
from .inputs import Box, InputSet
from .wiring import Wiring


@dataclass(frozen=True, eq=False)
class Ball(Box):
    """The states of a box that lie within some distance of a centre. `anchor` is its state nearest to the centre.

    Each factor's move from the anchor uses up distance, so finding the moves that lower a linear function most is a
    knapsack problem.
    """

    is_ball = True
    down_cost: Floats  # (n, linear factors): the distance used by moving from the anchor to the box's low end
    up_cost: Floats
    tabled_cost: Floats  # (n, one-hot factors): the least distance that any move uses
    slack: Floats  # (n,): the ball's radius, less the anchor's distance from the centre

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


def narrow(sets: InputSet, value: Value, wanted: Mask) -> None:
    """B2. Narrow the `wanted` entries of a value's range in place, by the limit on distance."""
    rows, units = place = np.nonzero(wanted)
    coefficients = value.forms[rows if len(value.forms) > 1 else 0, :, units]
    base, radius = value.base[place], value.radius[place]
    value.low[place] = np.maximum(value.low[place], base - radius - sets.fall(rows, coefficients))
    value.high[place] = np.minimum(value.high[place], base + radius + sets.fall(rows, -coefficients))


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
