"""The table of elementwise operations: for each, two lines around it and its float32 error.

A rule takes the node, with its settings, and a (low, high) range for each operand. All arithmetic
is float64, and bounds.py allows for its rounding. Where an operation may be undefined, its image is
not finite. docs/internals/operations.md derives each rule.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any
Node = dict[str, Any]
Range = tuple[Array, Array]
Function = Callable[[Array], Array]

UNIT = 2.0**-24  # float32's unit roundoff
TINY = 2.0**-126  # what one float32 operation can lose to underflow
STEP = 4 * UNIT  # of a product, a quotient or a square root, relatively
FUNCTION = 2.0**-20  # assumed of the runtime's tanh, exp, erf and their like
DOUBLE = 2.0**-20  # what is left of a float32 error in a node that is computed in float64
LEAST = 1e-300  # stands in for 0 in a divisor or under a logarithm


class Strip(NamedTuple):
    """slopes · operands + below <= the exact result <= slopes · operands + above"""

    slopes: list[Array]
    below: Array
    above: Array
    floors: list[Array]  # other slopes with which the lower line holds too
    image: Range  # holds the exact result
    error: Array  # of the runtime's result from the exact one
    offsets: Function | None = None  # `below` and `above` for any other slope


class Rule(NamedTuple):
    strip: Callable[..., Strip]
    # Where narrower ranges are worth computing. It decides nothing about soundness.
    bends: Callable[..., Array] = lambda node, first, *others: np.ones(first[0].shape, bool)


def strip_of(node: Node, *ranges: Range) -> Strip:
    strip = RULES[node["operation"]].strip(node, *ranges)
    return strip._replace(error=strip.error * DOUBLE) if node["double"] else strip


def curve(function: Function, turns: Function, z: Range, error: Array, rises: bool = True) -> Strip:
    """A strip with the slope of the function's chord.

    function(z) - slope * z is least and greatest at an end, or at one of `turns(slope)`: the
    function's kinks, and the points where it has that slope itself. Further points do no harm.
    """
    low, high = z
    at_low, at_high = function(low), function(high)

    def extremes(slope: Array) -> Range:
        gaps = [at_low - slope * low, at_high - slope * high]
        for turn in turns(slope):
            point = np.clip(turn, low, high)
            gaps.append(function(point) - slope * point)
        return np.min(gaps, 0), np.max(gaps, 0)

    slope = (at_high - at_low) / np.maximum(high - low, LEAST)
    image = (at_low, at_high) if rises else extremes(np.zeros(slope.shape))
    return Strip([slope], *extremes(slope), [slope], image, error, extremes)


def size(z: Range) -> Array:
    return np.maximum(-z[0], z[1])


def both_signs(turn: Array) -> list[Array]:
    return [-turn, turn]


def log(x: Array) -> Array:
    return np.log(np.maximum(x, LEAST))


def logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def erf_of(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), float, x.size).reshape(x.shape)


def relu(node: Node, z: Range) -> Strip:
    """It lies below its chord, and above any line through 0 with a slope from 0 to 1."""
    positive, negative = np.maximum(z[1], 0), np.maximum(-z[0], 0)
    slope = positive / np.maximum(positive + negative, LEAST)
    floor, image = np.clip(4 * slope - 1.5, 0, 1), (np.maximum(z[0], 0), positive)

    def offsets(other: Array) -> Range:
        gaps = [np.maximum(x, 0) - other * x for x in (*z, np.clip(0, *z))]
        return np.min(gaps, 0), np.max(gaps, 0)

    return Strip([slope], np.zeros(slope.shape), slope * negative, [floor], image, 0.0, offsets)


def leaky_relu(node: Node, z: Range) -> Strip:
    leak = node["leak"]
    error = max(1, np.abs(leak).max()) * (STEP * size(z) + 2 * TINY)
    return curve(lambda x: np.where(x > 0, x, leak * x), lambda _: [0], z, error, rises=False)


def absolute(node: Node, z: Range) -> Strip:
    return curve(np.abs, lambda _: [0], z, TINY, rises=False)


def clip(node: Node, z: Range) -> Strip:
    """The runtime may hold a limit in another precision, which matters if the result gets there."""
    limits = [node["least"], node["most"]]
    largest = np.nan_to_num(np.abs(np.hstack(limits)), posinf=0).max()
    strip = curve(lambda x: np.clip(x, *limits), lambda _: limits, z, 0.0)
    return strip._replace(error=UNIT * np.minimum(largest, 2 * size(strip.image)))


def maximum(node: Node, a: Range, b: Range) -> Strip:
    """It is b + relu(a - b)."""
    (slope,), below, above, (floor,), *_ = relu(node, (a[0] - b[1], a[1] - b[0]))
    image = np.maximum(a[0], b[0]), np.maximum(a[1], b[1])
    return Strip([slope, 1 - slope], below, above, [floor, 1 - floor], image, TINY)


def tanh_turn(slope: Array) -> Array:
    """The slope of tanh is 1 - tanh(z)^2. Past the last turn that float64 can tell, it is flat."""
    return np.arctanh(np.sqrt(np.clip(1 - slope, 0, 1 - 2**-52)))


def tanh(node: Node, z: Range) -> Strip:
    return curve(np.tanh, lambda slope: both_signs(tanh_turn(slope)), z, FUNCTION)


def sigmoid(node: Node, z: Range) -> Strip:
    """It is (1 + tanh(z / 2)) / 2."""
    return curve(logistic, lambda slope: both_signs(2 * tanh_turn(4 * slope)), z, FUNCTION)


def erf(node: Node, z: Range) -> Strip:
    """Its slope is 2 exp(-z^2) / sqrt(pi)."""

    def turns(slope: Array) -> list[Array]:
        return both_signs(np.sqrt(np.maximum(-log(slope * math.sqrt(math.pi) / 2), 0)))

    return curve(erf_of, turns, z, FUNCTION)


def exp(node: Node, z: Range) -> Strip:
    return curve(np.exp, lambda slope: [log(slope)], z, FUNCTION * np.exp(z[1]) + 4 * TINY)


def elu(node: Node, z: Range) -> Strip:
    alpha = node["alpha"]

    def function(x: Array) -> Array:
        return np.where(x > 0, x, alpha * np.expm1(x))

    return curve(function, lambda slope: [0, log(slope / alpha)], z, 2 * FUNCTION * max(1, alpha))


def softplus(node: Node, z: Range) -> Strip:
    """Past its threshold the runtime gives z itself, which is lower by at most `jump`."""
    beta = node["beta"]

    def turns(slope: Array) -> list[Array]:
        return [(log(slope) - log(1 - slope)) / beta]

    error, jump = FUNCTION * (2 / beta + size(z)), np.logaddexp(0, -node["threshold"]) / beta
    return widened(curve(lambda x: np.logaddexp(0, beta * x) / beta, turns, z, error), jump)


def wave(function: Function, phase: float, z: Range) -> Strip:
    """Its slope is cos(z + phase). Of the turns that are whole periods apart, the outermost do."""

    def turns(slope: Array) -> list[Array]:
        pair = [angle - phase for angle in both_signs(np.arccos(np.clip(slope, -1, 1)))]
        first = [z[0] + (turn - z[0]) % math.tau for turn in pair]
        return first + [z[1] - (z[1] - turn) % math.tau for turn in pair]

    return curve(function, turns, z, FUNCTION + STEP * size(z), rises=False)


def gated(gate: Function, curvature: float, core: float, z: Range) -> Strip:
    """For z * gate(z), which is within 1e-9 of a ReLU where |z| >= core. Inside, it is sampled:
    between samples h apart it leaves their chord by at most curvature * h^2 / 8.
    """
    low, high = np.clip(z, -core, core)
    samples, error = np.linspace(low, high, 9), 2 * FUNCTION * size(z) + 4 * TINY
    strip = curve(lambda x: x * gate(x), lambda _: samples, z, error, rises=False)
    return widened(strip, curvature * ((high - low) / 8) ** 2 / 8 + 2e-9)


def widened(strip: Strip, by: Array) -> Strip:
    image = strip.image[0] - by, strip.image[1] + by
    return Strip(strip.slopes, strip.below - by, strip.above + by, strip.floors, image, strip.error)


def tanh_gate(x: Array) -> Array:
    return (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2


def product(node: Node, a: Range, b: Range) -> Strip:
    """The tangent plane at the middle (p, q) misses a * b by (a - p) * (b - q)."""
    p, q, miss = (a[0] + a[1]) / 2, (b[0] + b[1]) / 2, (a[1] - a[0]) * (b[1] - b[0]) / 4
    corners = [x * y for x in a for y in b]
    image = np.min(corners, 0), np.max(corners, 0)
    error = STEP * size(image) + TINY * (1 + size(a) + size(b))
    return Strip([q, p], -p * q - miss, -p * q + miss, [q, p], image, error)


def power(node: Node, z: Range) -> Strip:
    n = node["exponent"]

    def turns(slope: Array) -> list[Array]:
        return both_signs(np.abs(slope / n) ** (1 / (n - 1)))

    error = (FUNCTION + n * UNIT) * size(z) ** n + n * TINY
    return curve(lambda x: x**n, turns, z, error, rises=False)


def reciprocal(node: Node, z: Range) -> Strip:
    """Its slope is -1 / z^2."""
    defined = (z[0] > 0) | (z[1] < 0)
    image = np.where(defined, 1 / z[1], -np.inf), np.where(defined, 1 / z[0], np.inf)
    error = STEP * size(image) + TINY
    strip = curve(np.reciprocal, lambda slope: both_signs(np.abs(slope) ** -0.5), z, error)
    return strip._replace(image=image)


def sqrt(node: Node, z: Range) -> Strip:
    return curve(np.sqrt, lambda slope: [0.25 / slope**2], z, STEP * np.sqrt(z[1]) + TINY**0.5)


def cast(node: Node, z: Range) -> Strip:
    """Rounding to float32."""
    one, zero = np.ones(z[0].shape), np.zeros(z[0].shape)
    return Strip([one], zero, zero, [one], z, STEP * size(z) + TINY)


def stray(node: Node, z: Range, scale: Range) -> Strip:
    """The runtime reaches z in a way of its own, and misses it by at most a share of `scale`."""
    one, zero = np.ones(z[0].shape), np.zeros(z[0].shape)
    error = node["share"] * (size(scale) + TINY / UNIT)
    return Strip([one, zero], zero, zero, [one, zero], z, error)


def crosses_zero(node: Node, z: Range) -> Array:
    return (z[0] < 0) & (z[1] > 0)


def nowhere(node: Node, z: Range, *others: Range) -> Array:
    return np.zeros(z[0].shape, bool)


RULES = {
    "relu": Rule(relu, crosses_zero),
    "leaky_relu": Rule(leaky_relu, crosses_zero),
    "abs": Rule(absolute, crosses_zero),
    "clip": Rule(clip, lambda node, z: (z[0] < node["least"]) | (z[1] > node["most"])),
    "maximum": Rule(maximum, lambda node, a, b: (a[0] < b[1]) & (b[0] < a[1])),
    "tanh": Rule(tanh),
    "sigmoid": Rule(sigmoid),
    "erf": Rule(erf),
    "exp": Rule(exp),
    "elu": Rule(elu),
    "softplus": Rule(softplus),
    "sin": Rule(lambda node, z: wave(np.sin, 0, z)),
    "cos": Rule(lambda node, z: wave(np.cos, math.pi / 2, z)),
    "silu": Rule(lambda node, z: gated(logistic, 0.5, 24, z)),
    "gelu": Rule(lambda node, z: gated(lambda x: (1 + erf_of(x * 0.5**0.5)) / 2, 0.8, 6.5, z)),
    "gelu_tanh": Rule(lambda node, z: gated(tanh_gate, 0.8, 6.5, z)),
    "product": Rule(product),
    "power": Rule(power),
    "reciprocal": Rule(reciprocal),
    "sqrt": Rule(sqrt),
    "cast": Rule(cast, nowhere),
    "stray": Rule(stray, nowhere),
}
