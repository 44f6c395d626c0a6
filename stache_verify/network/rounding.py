"""How far a network's float32 scores can lie from its exact ones, in any order of summation.

docs/internals/soundness.md derives the terms. Where the best score leads by more than they allow, every float32 runtime
takes the same action, and the row needs no second look.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stache_verify.network.graph import Layer, Network
from stache_verify.space.arrays import Array, Floats, Ints, Mask

UNIT = 2.0**-24  # float32's unit roundoff
TINY = 2.0**-126  # what one operation can lose to underflow, or to a flush to zero
TANH_ERROR = 2.0**-20  # assumed of the runtime's tanh
SOFTMAX_GAP = 2.0**-16  # logits this far apart keep their order through a softmax
LARGEST = 1e30  # past this we make no statement: a partial sum might overflow
_SPARE_ROUNDINGS = 12  # the products, the bias, and the casts of weights and inputs

_ROWS = 512  # so that the hidden layers stay in the processor's cache


def gamma(terms: Array | int) -> Array:
    """Half the relative error of a float32 sum of so many nonzero products: see `layer_error`."""
    roundings = (np.asarray(terms) + _SPARE_ROUNDINGS) * UNIT
    return np.where(roundings < 0.5, roundings / (1 - np.minimum(roundings, 0.5)) / 2, np.inf)


def layer_error(layer: Layer, inputs: Floats, outputs: Floats) -> Floats:
    """Float64 bound on the rounding of `weight @ x + bias`, for any x and exact result no larger than those given.

    No partial sum is larger than the positive terms together or the negative terms together, which is half of
    (all the terms' sizes + the result's size). Terms that are exactly zero add no rounding.
    """
    terms = np.minimum(np.count_nonzero(inputs, axis=1), layer.fan_in)[:, None]
    error = inputs @ layer.sizes.T
    error += np.abs(layer.bias)
    error += outputs
    error *= gamma(terms)
    error += TINY * (inputs.sum(axis=1, keepdims=True) + layer.row_sizes.max() + 2 * terms + 2)
    return error


def activate(layer: Layer, values: Floats) -> Floats:
    """In place, in the precision of `values`."""
    if layer.activation == "tanh":
        return np.tanh(values, out=values)
    if layer.activation == "clip":
        return np.clip(values, -layer.limit, layer.limit, out=values)
    return np.maximum(values, 0, out=values) if layer.activation == "relu" else values


def activation_error(layer: Layer) -> float:
    return {"tanh": TANH_ERROR, "clip": UNIT * layer.limit}.get(layer.activation or "", 0.0)


def slope(layer: Layer, values: Floats) -> Floats:
    """The derivative of the layer's activation."""
    if layer.activation == "tanh":
        return 1 - np.tanh(values) ** 2
    if layer.activation == "clip":
        return (np.abs(values) < layer.limit).astype(float)
    return (values > 0).astype(float) if layer.activation == "relu" else np.ones_like(values)


def required_gap(network: Network, largest_score: Array) -> Array:
    """The lead, in computed scores, that makes sure of the action."""
    return (SOFTMAX_GAP + UNIT * largest_score) * network.softmax


class Reading(NamedTuple):
    actions: Ints
    scores: Floats
    error: Floats  # of each of the row's scores, in this run and in any other
    sure: Mask


class Float32Pass:
    """Our own float32 forward pass, which yields an error bound per row for one more product per layer."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.steps: list[tuple[Layer, Floats, Floats, Floats]] = []
        self.constant = 0.0
        influence = None  # of an error in each of the layer's outputs on any one score
        for layer in reversed(network.layers):
            relative = 2 * float(gamma(layer.fan_in))
            own = relative * np.abs(layer.bias) + activation_error(layer) + TINY * (layer.row_sizes + 3 * layer.fan_in)
            self.constant += own.max() if influence is None else influence @ own
            spread = layer.sizes.max(axis=0) if influence is None else influence @ layer.sizes
            # The last term makes the bound huge for a row whose sums might overflow.
            per_input = relative * spread + TINY * (1 if influence is None else influence.sum())
            per_input = per_input + layer.sizes.max(axis=0) / LARGEST
            arrays = (np.ascontiguousarray(a, np.float32) for a in (layer.weight.T, layer.bias, per_input))
            self.steps.insert(0, (layer, *arrays))  # type: ignore[arg-type]
            influence = (1 + 2 * relative) * spread

    def read(self, inputs: Floats) -> Reading:
        with np.errstate(all="ignore"):
            parts = [self._forward(inputs[start : start + _ROWS]) for start in range(0, len(inputs), _ROWS)]
            scores, error = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
            error = 1.01 * (error + np.float64(self.constant))  # the bound is a float32 sum too
            actions = scores.argmax(axis=1)
            best = scores[np.arange(len(scores)), actions].astype(np.float64)
            floor = best - 4 * error - required_gap(self.network, np.abs(best) + 2 * error)
            close = ~(scores < floor[:, None])
            close[np.arange(len(scores)), actions] = False
            sure = np.isfinite(floor)
            rows, rivals = np.nonzero(close)
            for start in range(0, len(rows), _ROWS):
                part, against = rows[start : start + _ROWS], rivals[start : start + _ROWS]
                sure[part[~self._leads(inputs[part], actions[part], against)]] = False
        return Reading(actions, scores, error, sure)

    def _forward(self, values: Floats) -> tuple[Floats, Floats]:
        error, signed = np.zeros(len(values), np.float32), True
        for layer, weight, bias, per_input in self.steps:
            error += (np.abs(values) if signed else values) @ per_input
            values = values @ weight
            values += bias
            values, signed = activate(layer, values), layer.activation != "relu"
        return values, error

    def _leads(self, inputs: Floats, actions: Ints, rivals: Ints) -> Mask:
        """The tighter test, in float64: errors are carried to the scores with their signs, so most of them cancel."""
        values: Floats = inputs.astype(np.float64)
        drift, trace = np.zeros(inputs.shape), []
        sizes, finite, live = np.abs(values), np.ones(len(inputs), bool), np.arange(inputs.shape[1])
        for whole in self.network.layers:
            weight = whole.weight[:, live] if len(live) < whole.weight.shape[1] else whole.weight
            exact = values @ weight.T + whole.bias
            carried, live = drift.max(axis=1, keepdims=True, initial=0), np.arange(len(weight))
            # A ReLU that is off in all these rows, whatever the rounding, gives exact zeros and needs no more work.
            largest = sizes.max(initial=0) * whole.row_sizes + np.abs(whole.bias)
            if whole.activation == "relu" and largest.max() < LARGEST:
                rounding = 2 * gamma(whole.fan_in) * largest + TINY * (
                    sizes.sum() + whole.row_sizes + 4 * whole.fan_in + 2
                )
                live = np.flatnonzero(
                    ~(exact.max(axis=0) + carried.max() * whole.row_sizes + rounding < 0) | (live == 0)
                )
            layer, exact = replace(whole, weight=weight[live], bias=whole.bias[live]), exact[:, live]
            inherited = carried * layer.row_sizes
            error = layer_error(layer, sizes, np.abs(exact) + inherited)
            finite &= error.max(axis=1) < LARGEST * UNIT
            drift = inherited + error
            trace.append((layer, slope(layer, exact), error, _curvature(layer, exact, drift)))
            sizes = np.abs(exact) + drift if layer.activation != "relu" else np.maximum(exact + drift, 0)
            values, drift = activate(layer, exact), drift + activation_error(layer)
            if layer.activation in ("tanh", "clip"):
                sizes = np.abs(values) + drift
        weights = np.zeros(values.shape)
        weights[np.arange(len(values)), actions], weights[np.arange(len(values)), rivals] = 1, -1
        lead = (weights * values).sum(axis=1)
        for layer, slopes, error, remainder in reversed(trace):
            lead -= (np.abs(weights) * (slopes * error + remainder)).sum(axis=1)
            weights = (weights * slopes) @ layer.weight
        return finite & (lead > required_gap(self.network, sizes.max(axis=1)))


def _curvature(layer: Layer, exact: Floats, drift: Floats) -> Floats | float:
    """How far the computed activation can be from its tangent at `exact`, for an argument within `drift` of it."""
    if layer.activation is None:
        return 0.0
    if layer.activation == "tanh":
        return 0.4 * drift**2 + TANH_ERROR
    to_kink = np.abs(np.abs(exact) - layer.limit) if layer.activation == "clip" else np.abs(exact)
    return np.where(to_kink <= drift, drift, 0.0) + activation_error(layer)
