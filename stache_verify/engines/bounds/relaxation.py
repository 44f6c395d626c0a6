"""Straight lines above and below an activation on an interval, in float64."""

from typing import NamedTuple

import numpy as np

from stache_verify.network.graph import Layer
from stache_verify.network.rounding import activate, activation_error
from stache_verify.space.arrays import Floats


class Strip(NamedTuple):
    """slope * z + below <= activation(z) <= slope * z + above"""

    slope: Floats
    below: Floats
    above: Floats


def strip(layer: Layer, low: Floats, high: Floats) -> Strip:
    """The narrowest strip with the slope of the chord."""
    if layer.activation == "relu":
        positive, negative = np.maximum(high, 0), np.maximum(-low, 0)
        slope = positive / np.maximum(positive + negative, 1e-300)
        return Strip(slope, np.zeros(low.shape), slope * negative)
    at_low, at_high = activate(layer, low.copy()), activate(layer, high.copy())
    slope = np.clip((at_high - at_low) / np.maximum(high - low, 1e-300), 0, 1)
    # activation(z) - slope * z is extreme at an end, or where the activation's own slope passes this one.
    turn = np.arctanh(np.sqrt(np.minimum(1 - slope, 1 - 2**-52))) if layer.activation == "tanh" else layer.limit
    dip, peak = np.clip(-turn, low, high), np.clip(turn, low, high)
    ends = at_low - slope * low, at_high - slope * high
    below = np.minimum(np.minimum(*ends), activate(layer, dip.copy()) - slope * dip)
    above = np.maximum(np.maximum(*ends), activate(layer, peak.copy()) - slope * peak)
    return Strip(slope, below - activation_error(layer), above + activation_error(layer))


def relu_floor(chord: Floats) -> Floats:
    """The slope of a line through 0 below a ReLU. Any from 0 to 1 is sound; this one leans to the longer side."""
    return np.clip(0.5 + 4 * (chord - 0.5), 0, 1)
