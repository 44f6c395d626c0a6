"""Lower bounds on how far one action's score leads the others, for many cells at once.

A forward pass keeps each neuron as a linear form in the features, give or take a radius, which yields its range
in the cell. A backward pass (CROWN) then writes each lead as one linear form and minimises it over box and ball.
Each layer's float32 rounding enters as a nudge to its bias. All arithmetic is float64; the soundness page accounts
for its rounding too. checker/bounds.py computes the same bound with its own code.
"""

from typing import NamedTuple

import numpy as np

from stache_verify.engines.bounds.geometry import Geometry
from stache_verify.engines.bounds.relaxation import Strip, relu_floor, strip
from stache_verify.network.graph import Layer
from stache_verify.network.rounding import LARGEST, activate, activation_error, layer_error, required_gap
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, Mask, States
from stache_verify.space.cells import Cells, Frame

_EFFECT = 0.1  # the weight of a factor's own effect on the lead, beside its share of the relaxation's loss


class Bounds(NamedTuple):
    leader: Ints
    closed: Mask  # the leader beats each rival in the whole cell
    favoured: Ints  # the action that the network seems to take in the cell
    suspect: States  # where the bound is least
    column: Ints  # the factor whose split promises most


class _Trace(NamedTuple):
    layer: Layer
    error: Floats
    strip: Strip | None
    spread: Floats  # of each neuron, by factor
    extent: Floats  # of each neuron, in all


class Bounder:
    def __init__(self, frame: Frame, wiring: Wiring) -> None:
        self.frame, self.wiring = frame, wiring
        reach = np.ones(len(wiring.matrix))
        reach[: len(wiring.linear)] = frame.space.sizes[wiring.linear]
        size = np.abs(wiring.offset) + reach @ np.abs(wiring.matrix)
        self._pads = []  # for our own float64 rounding: no term that we add up is much larger than `size`
        for layer in wiring.network.layers:
            size = layer.sizes @ size + np.abs(layer.bias)
            self._pads.append(2.0**-46 * (layer.weight.shape[1] + len(reach) + 16) * size)
            size = np.maximum(size, 1) if layer.activation == "tanh" else size
        widest = max(len(layer.bias) for layer in wiring.network.layers)
        self.batch = int(np.clip(2**19 // (widest * len(reach)), 8, 512))

    def bound(self, cells: Cells, forbidden: Mask | None) -> Bounds:
        """Try to rule out the `forbidden` actions of each cell; given None, all but the one that leads."""
        with np.errstate(all="ignore"):
            geometry = Geometry(self.frame, self.wiring, cells)
            trace, scores, largest = self._forward(geometry)
            favoured = scores.argmax(axis=1)
            leader = favoured if forbidden is None else np.where(forbidden, -np.inf, scores).argmax(axis=1)
            rivals = np.arange(scores.shape[1]) != leader[:, None] if forbidden is None else forbidden
            rows, rival = np.nonzero(rivals)
            lead, coefficients, loss = self._backward(geometry, trace, rows, leader[rows], rival)
            # The pad once more, so that the checker's different rounding cannot undo the result.
            lead -= required_gap(self.wiring.network, largest[rows]) + self._pads[-1].max()
            lead[~(largest[rows] < LARGEST) | np.isnan(lead) | (rival == leader[rows])] = -np.inf
            leads, pair = np.full(scores.shape, np.inf), np.zeros(scores.shape, np.int64)
            leads[rows, rival], pair[rows, rival] = lead, np.arange(len(rows))
            closed = leads.min(axis=1) > 0
            failed = np.flatnonzero(~closed)
            worst = pair[failed, leads[failed].argmin(axis=1)]
            suspect, column = geometry.nearest.copy(), np.zeros(len(cells), np.int64)
            if len(failed):
                suspect[failed] = geometry.minimiser(failed, np.nan_to_num(coefficients[worst]))
                losses = [None if part is None else part[worst] for part in loss]
                column[failed] = self._best_split(geometry, cells, trace, failed, coefficients[worst], losses)
        return Bounds(leader, closed, favoured, np.clip(suspect, *cells.box), column)

    def _forward(self, geometry: Geometry) -> tuple[list[_Trace], Floats, Floats]:
        """What the backward pass needs, the scores in the middle of each cell, and a bound on the scores' size."""
        forms, value = self.wiring.matrix[None], self.wiring.inputs(geometry.nearest)
        fall, rise, _ = geometry.box_range(forms)
        radius, sizes = np.zeros(value.shape), np.maximum(np.abs(value - fall), np.abs(value + rise))
        trace, overflow = [], np.zeros(len(value), bool)
        for layer, pad in zip(self.wiring.network.layers, self._pads, strict=True):
            forms = _through(forms, layer)
            value, radius = value @ layer.weight.T + layer.bias, radius @ layer.sizes.T
            fall, rise, spread = geometry.box_range(forms)
            error = layer_error(layer, sizes, np.maximum(np.abs(value - fall), np.abs(value + rise)) + radius) + pad
            overflow |= ~(error.max(axis=1) < LARGEST * 2**-24)
            radius += error
            low, high = value - fall - radius, value + rise + radius
            if geometry.slack is not None and layer.activation is not None:
                rows, neurons = np.nonzero(_bends(layer, low, high))  # only these gain from the ball
                coefficients = forms[rows if len(forms) > 1 else 0, :, neurons]
                low[rows, neurons] += fall[rows, neurons] - geometry.fall(rows, coefficients)
                high[rows, neurons] -= rise[rows, neurons] - geometry.fall(rows, -coefficients)
            lines = strip(layer, low, high) if layer.activation else None
            trace.append(_Trace(layer, error, lines, spread, fall + rise))
            middle = value + (rise - fall) / 2
            sizes = np.maximum(np.abs(activate(layer, low)), np.abs(activate(layer, high))) + activation_error(layer)
            if lines is not None:
                forms = forms * lines.slope[:, None]
                value = value * lines.slope + (lines.above + lines.below) / 2
                radius = radius * lines.slope + (lines.above - lines.below) / 2
        scores = middle if geometry.slack is None else value
        return trace, np.nan_to_num(scores), np.where(overflow, np.inf, sizes.max(axis=1))

    def _backward(
        self, geometry: Geometry, trace: list[_Trace], rows: Ints, leader: Ints, rival: Ints
    ) -> tuple[Floats, Floats, list[Floats | None]]:
        """For each (row, leader, rival): the bound, its linear form, and what each layer's relaxation cost it."""
        weights = np.zeros((len(rows), len(trace[-1].layer.bias)))
        weights[np.arange(len(rows)), leader] += 1
        weights[np.arange(len(rows)), rival] -= 1
        lead = np.zeros(len(rows))
        losses: list[Floats | None] = []
        for layer, error, lines, _, _ in reversed(trace):
            losses.append(None if lines is None else np.abs(weights) * (lines.above - lines.below)[rows])
            if lines is not None:
                rising, slope = weights > 0, lines.slope[rows]
                lead += np.einsum("ij,ij->i", weights, np.where(rising, lines.below[rows], lines.above[rows]))
                weights = weights * (
                    np.where(rising, relu_floor(slope), slope) if layer.activation == "relu" else slope
                )
            lead += weights @ layer.bias - np.einsum("ij,ij->i", np.abs(weights), error[rows])
            weights = weights @ layer.weight
        coefficients = weights @ self.wiring.matrix.T
        lead += np.einsum("ij,ij->i", weights, self.wiring.inputs(geometry.nearest)[rows])
        return lead - geometry.fall(rows, coefficients), coefficients, losses[::-1]

    def _best_split(
        self,
        geometry: Geometry,
        cells: Cells,
        trace: list[_Trace],
        rows: Ints,
        coefficients: Floats,
        losses: list[Floats | None],
    ) -> Ints:
        """Each neuron's loss is blamed on the factors in proportion to how much of its range they cause."""
        linear = len(self.wiring.linear)
        effects = [np.ptp(coefficients[:, features], axis=1, keepdims=True) for _, features in self.wiring.tabled]
        blame = _EFFECT * np.hstack([np.abs(coefficients[:, :linear]), *effects])
        for step, loss in zip(trace, losses, strict=True):
            if loss is not None:
                spread = step.spread[rows] if len(step.spread) > 1 else step.spread
                blame += (spread @ (loss / np.maximum(step.extent[rows], 1e-300))[:, :, None])[:, :, 0]
        spans = (cells.hi - cells.lo)[rows][:, geometry.columns]
        scores = np.nan_to_num(blame * geometry.widths()[rows]) + 1e-300 * spans
        return geometry.columns[np.where(spans > 0, scores, -1).argmax(axis=1)]


def _through(forms: Floats, layer: Layer) -> Floats:
    flat = forms.reshape(-1, forms.shape[2])
    live = np.flatnonzero(flat.any(axis=0))  # in nearby cells the same ReLUs are off
    if len(live) < 0.7 * flat.shape[1]:
        return (flat[:, live] @ layer.weight.T[live]).reshape(*forms.shape[:2], -1)
    return (flat @ layer.weight.T).reshape(*forms.shape[:2], -1)


def _bends(layer: Layer, low: Floats, high: Floats) -> Mask:
    if layer.activation == "relu":
        return (low < 0) & (high > 0)
    if layer.activation == "clip":
        return (low < -layer.limit) | (high > layer.limit)
    return np.ones(low.shape, bool)
