"""The table of elementwise operations: for each, two lines around it and its float32 error.

A rule takes the node, with its settings, and a (low, high) range for each operand. All arithmetic
is float64, and bounds.py allows for its rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any
Node = dict[str, Any]
Range = tuple[Array, Array]

UNIT = 2.0**-24  # float32's unit roundoff
TANH_ERROR = 2.0**-20  # assumed of the runtime's tanh


class Strip(NamedTuple):
    """slopes · operands + below <= the exact result <= slopes · operands + above"""

    slopes: list[Array]
    below: Array
    above: Array
    floors: list[Array]  # other slopes with which the lower line holds too
    image: Range  # holds the exact result
    error: Array  # of the runtime's result from the exact one


class Rule(NamedTuple):
    strip: Callable[..., Strip]
    # Where narrower ranges are worth computing. It decides nothing about soundness.
    bends: Callable[..., Array] = lambda node, first, *others: np.ones(first[0].shape, bool)


def rising(
    function: Callable[[Array], Array], turns: Callable[[Array], list[Array]], z: Range, error: Any
) -> Strip:
    """For a function that never falls, with the slope of its chord.

    function(z) - slope * z is least and greatest at an end, or at one of `turns(slope)`: the
    function's kinks, and the points where it has that slope itself.
    """
    low, high = z
    at_low, at_high = function(low), function(high)
    slope = np.maximum(at_high - at_low, 0) / np.maximum(high - low, 1e-300)
    gaps = [at_low - slope * low, at_high - slope * high]
    for turn in turns(slope):
        point = np.clip(turn, low, high)
        gaps.append(function(point) - slope * point)
    return Strip([slope], np.min(gaps, 0), np.max(gaps, 0), [slope], (at_low, at_high), error)


def relu(node: Node, z: Range) -> Strip:
    """It lies below its chord, and above any line through 0 with a slope from 0 to 1."""
    positive, negative = np.maximum(z[1], 0), np.maximum(-z[0], 0)
    slope = positive / np.maximum(positive + negative, 1e-300)
    floor, image = np.clip(4 * slope - 1.5, 0, 1), (np.maximum(z[0], 0), positive)
    return Strip([slope], np.zeros(slope.shape), slope * negative, [floor], image, 0.0)


def tanh(node: Node, z: Range) -> Strip:
    """Its slope is 1 - tanh(z)^2."""

    def turns(slope: Array) -> list[Array]:
        turn = np.arctanh(np.sqrt(np.clip(1 - slope, 0, 1 - 2**-52)))  # past that it is flat
        return [-turn, turn]

    return rising(np.tanh, turns, z, TANH_ERROR)


def clip(node: Node, z: Range) -> Strip:
    """The runtime may hold a limit in another precision."""
    limits = [node["least"], node["most"]]
    error = UNIT * max((abs(limit) for limit in limits if np.isfinite(limit)), default=0)
    return rising(lambda value: np.clip(value, *limits), lambda _: limits, z, error)


RULES = {
    "relu": Rule(relu, lambda node, z: (z[0] < 0) & (z[1] > 0)),
    "tanh": Rule(tanh),
    "clip": Rule(clip, lambda node, z: (z[0] < node["least"]) | (z[1] > node["most"])),
}
