"""The checker's own network bound, in float64. docs/internals/soundness.md derives each step.

It shares only the weights, the wiring and the constants of float32 with the engine.
"""

from collections.abc import Callable

import numpy as np

from stache_verify.network.graph import Layer
from stache_verify.network.rounding import LARGEST, SOFTMAX_GAP, TANH_ERROR, TINY, UNIT
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Array, Floats, Ints, Mask
from stache_verify.space.cells import Cells, Frame


def rules_out(
    frame: Frame, wiring: Wiring, cells: Cells, leaders: Ints, rivals: Mask, tick: Callable[[], None]
) -> bool:
    """Whether, in all of each cell and in any float32 run, the leader's score is clearly above each rival's."""
    step = max(1, 2**19 // (len(wiring.matrix) * max(len(layer.bias) for layer in wiring.network.layers)))
    for start in range(0, len(cells), step):
        tick()
        part = slice(start, start + step)
        with np.errstate(all="ignore"):
            if not (_leads(_Moves(frame, wiring, cells[part]), wiring, leaders[part], rivals[part]) > 0).all():
                return False
    return True


class _Moves:
    """Each cell as its state nearest to the centre, the moves from there, their cost in distance, and the slack."""

    def __init__(self, frame: Frame, wiring: Wiring, cells: Cells) -> None:
        self.wiring, space = wiring, frame.space
        real = np.array([factor.real for factor in space.factors])
        lo, hi = cells.box
        self.lo, self.hi = lo, hi = np.where(real, lo // 2 * 2, lo), np.where(real, (hi + 1) // 2 * 2, hi)
        centre = lo[0] if frame.centre is None else frame.centre
        inside = (lo <= centre) & (centre <= hi)
        to_lo, to_hi = space.distances(lo, centre), space.distances(hi, centre)
        self.base = np.where(inside, centre, np.where(to_lo <= to_hi, lo, hi))
        least = space.distances(self.base, centre)
        self.down, self.up = self.base - lo, hi - self.base
        # Where the distance does not grow with every step, any move costs 1 from the centre and else nothing.
        steady = (to_lo - least == self.down) & (to_hi - least == self.up)
        self.flat_cost = inside.astype(float)
        self.down_cost, self.up_cost = (np.where(steady, room, self.flat_cost) for room in (self.down, self.up))
        self.slack = None if frame.centre is None else cells.hi[:, -1] - least.sum(axis=1)
        self.reach = np.ones(len(wiring.matrix))
        self.reach[: len(wiring.linear)] = space.sizes[wiring.linear]

    def box(self, forms: Floats) -> tuple[Floats, Floats]:
        """How far each of (n, features, m) linear forms can fall and rise from the base within the box."""
        linear = self.wiring.linear
        slopes, down, up = forms[:, : len(linear)], self.down[:, None, linear] / 2, self.up[:, None, linear] / 2
        spread, drift = ((up + down) @ np.abs(slopes))[:, 0], ((up - down) @ slopes)[:, 0]
        fall, rise = spread - drift, spread + drift
        for column, features in self.wiring.tabled:
            rows = np.arange(len(self.lo))
            fall, rise = (
                fall + self._drop(rows, column, forms[:, features]),
                rise + self._drop(rows, column, -forms[:, features]),
            )
        return fall, rise

    def fall(self, rows: Ints, forms: Floats) -> Floats:
        """How far each of (m, features) forms can fall within the box and ball of its row: a fractional knapsack."""
        linear = self.wiring.linear
        place, downward = np.ix_(rows, linear), forms[:, : len(linear)] > 0
        gains = np.abs(forms[:, : len(linear)]) * np.where(downward, self.down[place], self.up[place])
        costs = np.where(downward, self.down_cost[place], self.up_cost[place])
        for column, features in self.wiring.tabled:
            gains = np.hstack((gains, self._drop(rows, column, forms[:, features, None])))
            costs = np.hstack((costs, self.flat_cost[rows, column, None]))
        if self.slack is None:
            return gains.sum(axis=1)
        # At any price per step, price * slack + the gains that exceed their price is a bound. Take the best price.
        rates = gains / np.maximum(costs, 1)
        order = np.argsort(-rates, axis=1)
        over = np.cumsum(np.take_along_axis(costs, order, axis=1), axis=1) > self.slack[rows, None]
        each = np.arange(len(rows))
        price = np.where(over[:, -1], rates[each, order[each, over.argmax(axis=1)]], 0)
        return price * self.slack[rows] + np.maximum(gains - price[:, None] * costs, 0).sum(axis=1)

    def _drop(self, rows: Ints, column: int, table: Floats) -> Floats:
        table = np.broadcast_to(table, (len(rows), *table.shape[1:]))
        codes = np.arange(table.shape[1])
        inside = (self.lo[rows, column, None] <= codes) & (codes <= self.hi[rows, column, None])
        least = np.where(inside[:, :, None], table, np.inf).min(axis=1)
        return table[np.arange(len(rows)), self.base[rows, column]] - least


def _leads(moves: _Moves, wiring: Wiring, leaders: Ints, rivals: Mask) -> Floats:
    """Forward, each value is `value + forms . move`, give or take `radius`. Backward, each lead is one linear form."""
    inputs = wiring.inputs(moves.base)
    value, forms, radius = inputs, wiring.matrix[None], np.zeros(inputs.shape)
    fall, rise = moves.box(forms)
    size = np.maximum(np.abs(value - fall), np.abs(value + rise))
    scale = np.abs(wiring.offset) + moves.reach @ np.abs(wiring.matrix)
    steps, finite = [], np.ones(len(inputs), bool)
    for layer in wiring.network.layers:
        value, radius = value @ layer.weight.T + layer.bias, radius @ layer.sizes.T
        flat = forms.reshape(-1, forms.shape[2])
        live = flat.any(axis=0)
        forms = (flat[:, live] @ layer.weight.T[live]).reshape(*forms.shape[:2], -1)
        fall, rise = moves.box(forms)
        scale = layer.sizes @ scale + np.abs(layer.bias)
        error = _rounding(layer, size, np.maximum(np.abs(value - fall), np.abs(value + rise)) + radius)
        error += 2.0**-46 * (layer.weight.shape[1] + len(wiring.matrix) + 16) * scale  # our own rounding
        finite &= (error < LARGEST * UNIT).all(axis=1)
        radius = radius + error
        low, high = value - fall - radius, value + rise + radius
        if moves.slack is not None and layer.activation is not None:
            rows, units = np.nonzero(_curved(layer, low, high))
            chosen = np.broadcast_to(forms, (len(value), *forms.shape[1:]))[rows, :, units]
            low[rows, units] = (value - radius)[rows, units] - moves.fall(rows, chosen)
            high[rows, units] = (value + radius)[rows, units] + moves.fall(rows, -chosen)
        slope, below, above = _lines(layer, low, high)
        steps.append((layer, error, slope, below, above))
        size = np.maximum(np.abs(_activate(layer, low)), np.abs(_activate(layer, high))) + _slip(layer)
        forms = forms * slope[:, None] if layer.activation else forms
        value, radius = value * slope + (above + below) / 2, radius * slope + (above - below) / 2
        scale = np.maximum(scale, 1) if layer.activation == "tanh" else scale

    rows, rival = np.nonzero(rivals)
    identity = np.eye(rivals.shape[1])
    weights, lead = identity[leaders[rows]] - identity[rival], np.zeros(len(rows))
    for layer, error, slope, below, above in reversed(steps):
        lead += (weights * np.where(weights > 0, below[rows], above[rows])).sum(axis=1)
        floor = np.clip(4 * slope - 1.5, 0, 1) if layer.activation == "relu" else slope  # any line through 0 will do
        weights = weights * np.where(weights > 0, floor[rows], slope[rows])
        lead += weights @ layer.bias - (np.abs(weights) * error[rows]).sum(axis=1)
        weights = weights @ layer.weight
    lead += (weights * inputs[rows]).sum(axis=1) - moves.fall(rows, weights @ wiring.matrix.T)
    if wiring.network.softmax:
        lead -= SOFTMAX_GAP + UNIT * size.max(axis=1)[rows]
    return np.where(finite[rows], lead, -np.inf)


def _rounding(layer: Layer, inputs: Floats, outputs: Floats) -> Floats:
    """Of the float32 sum, in any order, for inputs and exact outputs no larger than these."""
    terms = np.minimum((inputs != 0).sum(axis=1, keepdims=True), layer.fan_in)
    share = (terms + 12) * UNIT
    largest_partial_sum = (inputs @ layer.sizes.T + np.abs(layer.bias) + outputs) / 2
    underflow = TINY * (inputs.sum(axis=1, keepdims=True) + layer.row_sizes.max() + 2 * terms + 2)
    return np.where(share < 0.5, share / (1 - share), np.inf) * largest_partial_sum + underflow


def _activate(layer: Layer, z: Floats) -> Floats:
    if layer.activation == "tanh":
        return np.tanh(z)
    if layer.activation == "clip":
        return np.clip(z, -layer.limit, layer.limit)
    return np.maximum(z, 0) if layer.activation == "relu" else z


def _slip(layer: Layer) -> float:
    """Of the runtime's activation from the exact one."""
    return TANH_ERROR if layer.activation == "tanh" else UNIT * layer.limit


def _curved(layer: Layer, low: Floats, high: Floats) -> Mask:
    if layer.activation == "relu":
        return (low < 0) & (high > 0)
    return (low < -layer.limit) | (high > layer.limit) | (layer.activation == "tanh")


def _lines(layer: Layer, low: Floats, high: Floats) -> tuple[Array, Array, Array]:
    """From low to high, slope * z + below <= activation(z) <= slope * z + above."""
    if layer.activation is None:
        return np.ones(low.shape), np.zeros(low.shape), np.zeros(low.shape)
    if layer.activation == "relu":
        slope = np.where(low >= 0, 1, np.where(high <= 0, 0, high / (high - low)))
        return slope, np.zeros(low.shape), slope * np.maximum(-low, 0)
    slope = np.clip(np.nan_to_num((_activate(layer, high) - _activate(layer, low)) / (high - low)), 0, 1)
    turn = np.arctanh(np.sqrt(1 - slope)) if layer.activation == "tanh" else layer.limit
    extremes = [
        _activate(layer, z) - slope * z for z in (low, high, np.clip(turn, low, high), np.clip(-turn, low, high))
    ]
    return slope, np.min(extremes, axis=0) - _slip(layer), np.max(extremes, axis=0) + _slip(layer)
