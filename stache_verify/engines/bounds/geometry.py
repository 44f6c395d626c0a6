"""How far a linear function of the features can fall inside a cell.

Each cell is seen from its state nearest to the centre. Moving a factor away from there gains something and costs
distance, and the cell's slack limits the total cost: a knapsack, whose fractional optimum bounds the true one.
"""

import numpy as np

from stache_verify.network.hull import Ball, knapsack
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Array, Floats, Ints, States
from stache_verify.space.cells import Cells, Frame


class Geometry:
    """Cells as the `InputSets` of an enclosure. All arithmetic is float64."""

    def __init__(self, frame: Frame, wiring: Wiring, cells: Cells) -> None:
        self.wiring = wiring
        self.lo, self.hi = lo, hi = frame.space.closure(*cells.box)
        self.has_ball = frame.centre is not None
        self.slack: Floats | None = None
        if frame.centre is None:
            self.nearest = (lo + hi) // 2
            self.down, self.up = (self.nearest - lo).astype(float), (hi - self.nearest).astype(float)
            self.down_cost = self.up_cost = np.zeros(lo.shape)
        else:
            to_lo, to_hi = (frame.space.distances(ends, frame.centre) for ends in (lo, hi))
            inside = (lo <= frame.centre) & (frame.centre <= hi)
            self.nearest = np.where(inside, frame.centre, np.where(to_lo <= to_hi, lo, hi))
            least = np.where(inside, 0, np.minimum(to_lo, to_hi))
            self.down, self.up = (self.nearest - lo).astype(float), (hi - self.nearest).astype(float)
            straight = (to_lo - least == self.down) & (to_hi - least == self.up)  # each step costs one
            straight[:, [column for column, _ in wiring.tabled]] = False
            self.down_cost, self.up_cost = np.where(straight, self.down, inside), np.where(straight, self.up, inside)
            self.slack = (cells.hi[:, -1] - least.sum(axis=1)).astype(float)
        self.columns = np.array([*wiring.linear, *(column for column, _ in wiring.tabled)], np.int64)
        self.base, self.forms = wiring.inputs(self.nearest), wiring.matrix[None]
        largest = np.ones((len(lo), len(wiring.matrix)))
        largest[:, : len(wiring.linear)] = hi[:, wiring.linear]
        self.scale: Floats = np.abs(wiring.offset) + largest @ np.abs(wiring.matrix)

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """For (n or 1, features, m) coefficients: how far each can fall and rise in the box."""
        linear = self.wiring.linear
        slopes, down, up = forms[:, : len(linear)], self.down[:, None, linear], self.up[:, None, linear]
        middle, half = ((up - down) / 2 @ slopes)[:, 0], ((up + down) / 2 @ np.abs(slopes))[:, 0]
        fall, rise = half - middle, half + middle
        for column, features in self.wiring.tabled:
            change = self._changes(column, np.arange(len(self.lo)), forms[:, features])
            fall, rise = fall - change.min(axis=1), rise + change.max(axis=1)
        return fall, rise

    def spread(self, rows: Ints, forms: Floats) -> Floats:
        """For (rows or 1, features, m) coefficients: how far each of `columns` alone moves each."""
        linear = self.wiring.linear
        parts = [np.abs(forms[:, : len(linear)]) * (self.down + self.up)[rows][:, linear, None]]
        for column, features in self.wiring.tabled:
            parts.append(np.ptp(self._changes(column, rows, forms[:, features]), axis=1, keepdims=True))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """For (m, features) coefficients, each in the cell of its row: how far it can fall in box and ball."""
        gains, costs, _ = self._items(rows, coefficients)
        if self.slack is None:
            return gains.sum(axis=1)
        gains, shares, _ = knapsack(gains, costs, self.slack[rows])
        return np.einsum("ij,ij->i", gains, shares)

    def minimiser(self, rows: Ints, coefficients: Floats) -> States:
        """A state of the cell's box near which the function is least."""
        gains, costs, targets = self._items(rows, coefficients, aim=True)
        shares = np.ones(gains.shape)
        if self.slack is not None:
            _, ordered, order = knapsack(gains, costs, self.slack[rows])
            np.put_along_axis(shares, order, ordered, axis=1)
        shares[gains <= 0] = 0
        shares[:, len(self.wiring.linear) :] //= 1
        states = self.nearest[rows]
        states[:, self.columns] += np.trunc((targets - states[:, self.columns]) * shares * (1 + 1e-12)).astype(np.int64)
        return states

    def unit_moves(self, row: int) -> tuple[Floats, Floats, Floats]:
        """One cell for a linear program: the moves of the features that can be made in part or whole, and the cost of
        each. A row of the third array marks the moves of one tabled factor, which together are at most whole.
        """
        linear, features = self.wiring.linear, np.eye(len(self.wiring.matrix))
        moves = [features[: len(linear)] * room[row, linear, None] for room in (-self.down, self.up)]
        costs, owners = [self.down_cost[row, linear], self.up_cost[row, linear]], [np.full(2 * len(linear), -1)]
        for number, (column, own) in enumerate(self.wiring.tabled):
            codes = features[own]
            moves.append(codes[self.lo[row, column] : self.hi[row, column] + 1] - codes[self.nearest[row, column]])
            costs.append(np.full(len(moves[-1]), self.up_cost[row, column]))
            owners.append(np.full(len(moves[-1]), number))
        groups = np.concatenate(owners) == np.arange(len(self.wiring.tabled))[:, None]
        return np.vstack(moves), np.concatenate(costs), groups.astype(float)

    def ball(self) -> Ball | None:
        """For the hull, which needs every factor to be a linear input. Its moves are those of `unit_moves`."""
        if self.slack is None or self.wiring.tabled:
            return None
        pairs = (-self.down, self.up), (self.down_cost, self.up_cost)
        steps, costs = (np.hstack([side[:, self.wiring.linear] for side in pair]) for pair in pairs)
        return Ball(steps, costs, self.slack)

    def state_after(self, row: int, moves: Floats) -> States:
        """The state of a cell's box that is nearest to where some moves of the features lead."""
        state = self.nearest[row].copy()
        state[self.wiring.linear] += np.rint(moves[: len(self.wiring.linear)]).astype(np.int64)
        for column, features in self.wiring.tabled:
            if moves[features].max() > 0.5:
                state[column] = moves[features].argmax()
        return np.clip(state, self.lo[row], self.hi[row])

    def worst_inputs(self, rows: Ints, coefficients: Floats) -> Floats:
        return self.wiring.inputs(self.minimiser(rows, coefficients))

    def _items(self, rows: Ints, coefficients: Floats, aim: bool = False) -> tuple[Floats, Floats, Ints]:
        linear = self.wiring.linear
        slopes = coefficients[:, : len(linear)]

        def either(down: Array, up: Array) -> Array:
            return np.where(slopes > 0, down[:, linear][rows], up[:, linear][rows])

        gains, costs = [np.abs(slopes) * either(self.down, self.up)], [either(self.down_cost, self.up_cost)]
        targets = [either(self.lo, self.hi)] if aim else [np.zeros((0, 0))]
        for column, features in self.wiring.tabled:
            change = self._changes(column, rows, coefficients[:, features, None])[:, :, 0]
            gains.append(-change.min(axis=1, keepdims=True))
            costs.append(self.up_cost[rows, column, None])
            if aim:
                best = np.clip(change.argmin(axis=1), self.lo[rows, column], self.hi[rows, column])
                targets.append(best[:, None])
        return np.hstack(gains), np.hstack(costs), np.hstack(targets).astype(np.int64)

    def _changes(self, column: int, rows: Ints, table: Floats) -> Floats:
        """(rows, codes, m): what moving a tabled factor to each code adds; nothing for codes outside the cell."""
        table = np.broadcast_to(table, (len(rows), *table.shape[1:]))
        codes = np.arange(table.shape[1])
        inside = (self.lo[rows, column, None] <= codes) & (codes <= self.hi[rows, column, None])
        return (table - table[np.arange(len(rows)), self.nearest[rows, column], None]) * inside[:, :, None]
