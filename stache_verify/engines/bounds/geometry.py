"""Linear functions on the kernel's boxes and balls: where each is least, and how much each factor changes it."""

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.space.cells import Cells, Frame


def inputs_in(frame: Frame, wiring: Wiring, cells: Cells) -> Box:
    lo, hi = frame.space.closure(*cells.box)
    if frame.centre is None:
        return Box.between(wiring, lo, hi)
    return Ball.around(wiring, lo, hi, frame.centre, cells.hi[:, -1], frame.space.distances)


def columns_of(wiring: Wiring) -> Ints:
    """The factors in the order of their features: first those that enter linearly, then those looked up in a table."""
    return np.array([*wiring.linear, *(column for column, _ in wiring.tabled)], np.int64)


def spread(sets: Box, rows: Ints, forms: Floats) -> Floats:
    """For (rows or 1, features, m) linear functions: how much each can vary by each factor, in `columns_of` order."""
    parts = [np.abs(forms[:, : len(sets.wiring.linear)]) * (sets.down + sets.up)[rows, :, None]]
    for column, features in sets.wiring.tabled:
        parts.append(np.ptp(sets.changes(rows, column, forms[:, features]), axis=1, keepdims=True))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def minimiser(sets: Box, rows: Ints, coefficients: Floats) -> States:
    """For each linear function, a state at or near its minimum over the box or ball `rows[i]`."""
    linear, drops = sets.wiring.linear, sets.drops(rows, coefficients)
    shares = _affordable(drops, sets.costs(rows, coefficients), sets.slack[rows]) if isinstance(sets, Ball) else 1.0
    shares = np.where(drops > 0, shares, 0)
    states, moves = sets.anchor[rows], np.where(coefficients[:, : len(linear)] > 0, -sets.down[rows], sets.up[rows])
    moves *= shares[:, : len(linear)]
    states[:, linear] += np.trunc(moves * (1 + 1e-12)).astype(np.int64) if states.dtype == np.int64 else moves
    for place, (column, features) in enumerate(sets.wiring.tabled, len(linear)):
        best = sets.changes(rows, column, coefficients[:, features, None])[:, :, 0].argmin(axis=1)
        states[:, column] = np.where(shares[:, place] >= 1, best, states[:, column])
    return states


def _affordable(gains: Floats, costs: Floats, slack: Floats) -> Floats:
    """Fractional knapsack: the share of each move that `slack` pays for, taking the best gain per cost first."""
    free = costs == 0
    order = np.argsort(np.where(free, -np.inf, -gains / (costs + free)), axis=1)
    ordered, shares = np.take_along_axis(costs, order, axis=1), np.empty(gains.shape)
    left = slack[:, None] - np.cumsum(ordered, axis=1)
    np.put_along_axis(shares, order, np.clip(1 + left / np.maximum(ordered, 0.5), 0, 1), axis=1)
    return shares


def unit_moves(sets: Box, row: int) -> tuple[Floats, Floats, Floats, Floats]:
    """One box or ball as a linear program's variables. Returns (origin, moves, each move's distance, groups).

    A point's features (see `Wiring`) are those of the set's anchor state, plus `origin`, plus a share from 0 to 1 of
    each move. `groups` has a row for each one-hot (tabled) factor that marks its moves, whose shares add up to at most
    1. In a ball without such factors, the moves are those of `kernel/network/hull.py`.
    """
    wiring, features = sets.wiring, np.eye(len(sets.wiring.matrix))
    moves = [features[: len(wiring.linear)] * room[row, :, None] for room in (-sets.down, sets.up)]
    origin = np.zeros(len(features))
    if not isinstance(sets, Ball):
        origin, moves = moves[0].sum(axis=0), [moves[0][:0], moves[1] - moves[0]]
    for column, own in wiring.tabled:
        codes = features[own]
        moves.append(codes[sets.lo[row, column] : sets.hi[row, column] + 1] - codes[sets.anchor[row, column]])
    owners = np.repeat(np.arange(-2, len(wiring.tabled)), list(map(len, moves)))
    costs = np.zeros(len(owners))
    if isinstance(sets, Ball):
        costs = np.concatenate((sets.down_cost[row], sets.up_cost[row], sets.tabled_cost[row, owners[owners >= 0]]))
    return origin, np.vstack(moves), costs, (owners == np.arange(len(wiring.tabled))[:, None]).astype(float)


def state_after(sets: Box, row: int, moves: Floats) -> States:
    """The state of the row's box that is nearest to its anchor plus these changes to the features."""
    state, wiring = sets.anchor[row].copy(), sets.wiring
    state[wiring.linear] += np.rint(moves[: len(wiring.linear)]).astype(np.int64)
    for column, features in wiring.tabled:
        if moves[features].max() > 0.5:
            state[column] = moves[features].argmax()
    return np.clip(state, sets.lo[row], sets.hi[row])
