"""Lower bounds on linear claims about a network's outputs, over many sets of inputs at once and for any float32 run.

Forward, each value is a linear form in the set's features, give or take a radius. That yields its range, and on the
ranges each activation lies between two lines. Backward (CROWN, Zhang et al. 2018), a claim becomes one linear form in
the features, which the set minimises. A step's float32 rounding enters as a nudge to its result.

All arithmetic is float64; docs/internals/soundness.md accounts for its rounding too. The kernel computes the same
bound with its own code.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from stache_verify.network.graph import Network, Node, add_to
from stache_verify.network.hull import Ball, Hull
from stache_verify.network.operations import Activation, Affine, Elementwise, Lines, Range, joined
from stache_verify.network.rounding import LARGEST, OWN_ROUNDING, UNIT
from stache_verify.space.arrays import Floats, Ints, Mask

_ENTRIES = 200_000  # at a time: arrays that fit the processor's cache, yet keep a thread off the interpreter a while

# Once it has freed one large block, glibc keeps that much memory at hand. Until then it returns each of our temporary
# arrays to the system, and the page faults take as long as the arithmetic.
np.empty(3 << 20)

# For each claim and each entry of an activation: the slope of its line, or NaN for the usual. A negative number is the
# share of its ceiling that is taken from the hull.
Slopes = dict[Node, Floats]


class InputSets(Protocol):
    """Set i is the inputs `base[i] + move @ forms[i]`, for the moves that it allows. They include no move at all."""

    base: Floats  # (n, inputs)
    forms: Floats  # (n or 1, features, inputs)
    scale: Floats  # (n or 1, inputs): no term that went into an input is larger
    has_ball: bool  # whether `fall` knows more than `box_range`

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """How far each of (n or 1, features, m) linear forms can fall, and rise, in the box around the moves."""

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """How far each of (m, features) linear forms can fall in the set of its row."""


class Zonotopes:
    """Each feature moves from -1 to 1. With a diagonal for `forms` they are boxes, and with no features points."""

    has_ball = False

    def __init__(self, base: Floats, forms: Floats | None = None) -> None:
        self.base, self.forms = base, np.zeros((1, 0, base.shape[1])) if forms is None else forms
        self.scale = np.abs(base) + np.abs(self.forms).sum(axis=1)

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        reach = np.abs(forms).sum(axis=1)
        return reach, reach

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return np.abs(coefficients).sum(axis=1)


class Claims(NamedTuple):
    """`weights[i] · outputs + constants[i] > 0` throughout the set `rows[i]`."""

    rows: Ints
    weights: Floats
    constants: Floats

    def take(self, places: Ints) -> "Claims":
        return Claims(self.rows[places], self.weights[places], self.constants[places])


class Least(NamedTuple):
    """For each claim: `bound` is below its left side, as is `bound + fall + coefficients · move`."""

    bound: Floats
    coefficients: Floats
    weights: dict[Node, Floats]  # with which each node's result entered


@dataclass
class Value:
    """Of one node in each set: `base + move @ forms`, give or take `radius`, and from `low` to `high`."""

    base: Floats
    forms: Floats
    radius: Floats
    low: Floats
    high: Floats
    size: Floats  # no larger than this; zero only if it is surely zero
    scale: Floats  # no term of the linear form is larger
    error: Floats | None = None  # of an affine step or the input
    lines: Lines | None = None  # of an elementwise step, its error included


class Enclosure:
    """With `backward`, the range of each operand that bends is bounded as a claim is, from the third activation on.

    Before that, the forward range is nearly as good. With a `ball`, the hull narrows ranges too.
    """

    def __init__(self, network: Network, sets: InputSets, backward: bool = False, ball: Ball | None = None) -> None:
        self.network, self.sets, self._backward = network, sets, backward
        self.finite: Mask = np.ones(len(sets.base), bool)  # where no float32 value can overflow
        self.values = {network.nodes[0]: (first := self._input())}
        self.hull = ball and Hull(ball, network.nodes[0], first.base, first.forms, first.radius)
        for node in network.nodes[1:]:
            if isinstance(node.operation, Affine):
                self.values[node] = self._affine(node, node.operation)
            elif isinstance(node.operation, Elementwise):
                self.values[node] = self._elementwise(node, node.operation)
        self.output = self.values[network.output]

    def least(self, claims: Claims, slopes: Slopes | None = None, signs: Slopes | None = None) -> Least:
        """A claim is proved where its bound is positive.

        With `signs` it is only about inputs at which the ReLUs marked 1 are on and those marked -1 are off. Each of
        those has a multiplier for that constraint, in place of a slope.
        """
        bounds, coefficients, weights = self._least(
            self.network.output, claims.rows, claims.weights[:, None], slopes, signs
        )
        found = Least(bounds[:, 0], coefficients, {node: part[:, 0] for node, part in weights.items()})
        bound = found.bound + claims.constants - OWN_ROUNDING * np.abs(claims.constants)
        return found._replace(bound=np.where(self.finite[claims.rows] & ~np.isnan(bound), bound, -np.inf))

    @cached_property
    def units(self) -> dict[Node, Ints]:
        """The numbers by which hints name the entries of the nodes that are not affine."""
        bent = [node for node, value in self.values.items() if value.lines is not None]
        starts = np.cumsum([0, *(node.width for node in bent)])
        return {node: start + np.arange(node.width) for node, start in zip(bent, starts, strict=False)}

    def leads(self, rows: Ints, leaders: Ints, rivals: Ints) -> Claims:
        """The claims that each leader's score is so far above its rival's that the policy prefers it."""
        weights = np.zeros((len(rows), self.network.width))
        weights[np.arange(len(rows)), leaders] += 1
        weights[np.arange(len(rows)), rivals] -= 1
        return Claims(rows, weights, -self.network.required_gap(self.output.size.max(axis=1)[rows]))

    def line(self, node: Node, rows: Ints, rising: Mask, slopes: Floats | None = None) -> tuple[Floats, Floats]:
        """The slopes and offsets of an activation's lower lines where `rising`, and of its upper ones elsewhere."""
        step, lines, operand = node.operation, self.values[node].lines, self.values[node.operands[0]]
        if lines is None or not isinstance(step, Activation):
            raise TypeError("Only an activation has a line for each slope.")
        usual = np.where(rising, lines.floors[0][rows], lines.slopes[0][rows])
        offsets = np.where(rising, lines.below[rows], lines.above[rows])
        if slopes is None:
            return usual, offsets
        span, given = Range(operand.low[rows], operand.high[rows]), ~np.isnan(slopes)
        slopes = np.where(given, slopes, usual)
        below, above = step.offsets(span, slopes)
        error = step.error(span) + 16 * OWN_ROUNDING * (operand.scale[rows] * slopes + np.abs(below) + np.abs(above))
        return slopes, np.where(given, np.where(rising, below - error, above + error), offsets)

    def _input(self) -> Value:
        base, (fall, rise) = self.sets.base, self.sets.box_range(self.sets.forms)
        span, scale = Range(base - fall, base + rise), np.broadcast_to(self.sets.scale, base.shape)
        error = OWN_ROUNDING * scale
        return Value(base, self.sets.forms, error, span.low - error, span.high + error, span.size, scale, error)

    def _affine(self, node: Node, step: Affine) -> Value:
        def of_operands(name: str) -> Floats:
            return joined([getattr(self.values[operand], name) for operand in node.operands])

        base, forms = step.evaluate(of_operands("base")), _through(of_operands("forms"), step.weight)
        radius, (fall, rise) = of_operands("radius") @ step.sizes.T, self.sets.box_range(forms)
        error = step.error(of_operands("size"), np.maximum(fall - base, base + rise) + radius, self.network.stretch)
        terms = step.weight.shape[1] + forms.shape[1] + 16
        error += OWN_ROUNDING * terms * (of_operands("scale") @ step.sizes.T + np.abs(step.bias))
        self.finite &= error.max(axis=1) < LARGEST * UNIT / self.network.stretch
        radius += error
        if self.hull:
            self.hull.through_affine(node, step, error)
        span = Range(base - fall - radius, base + rise + radius)
        if step.exact:  # a copy keeps what is known of its source, such as that a ReLU is not negative
            low, high = of_operands("low"), of_operands("high")
            middle, half = step.evaluate((low + high) / 2), (high - low) / 2 @ step.sizes.T + error
            span = Range(np.maximum(span.low, middle - half), np.minimum(span.high, middle + half))
        return Value(base, forms, radius, *span, span.size, np.abs(base) + fall + rise + radius, error)

    def _elementwise(self, node: Node, step: Elementwise) -> Value:
        operands = [self.values[operand] for operand in node.operands]
        ranges = [Range(operand.low, operand.high) for operand in operands]
        for operand in node.operands:
            if self.sets.has_ball:
                self._narrow_by_ball(self.values[operand], step.bends(*ranges))
            if self.hull:
                self._narrow_by_hull(self.hull, operand, step.bends(*ranges))
            if self._backward and self._is_deep(operand):
                self._narrow_backward(operand, step.bends(*ranges))
        (slopes, below, above, floors), error = step.lines(*ranges), step.error(*ranges)
        pairs = list(zip(operands, slopes, strict=True))
        scale = sum((v.scale * np.abs(slope) for v, slope in pairs), np.abs(below) + np.abs(above))
        own = 16 * OWN_ROUNDING * scale
        lines, (low, high) = Lines(slopes, below - error - own, above + error + own, floors), step.image(*ranges)
        if self.hull:
            self.hull.through_lines(node, lines, step.bends(*ranges), error)
        span = Range(low - error - own, high + error + own)
        self.finite &= span.size.max(axis=1) < LARGEST / self.network.stretch
        first, *others = (v.forms * slope[:, None] for v, slope in pairs)
        base = sum((v.base * slope for v, slope in pairs), (above + below) / 2)
        radius = sum((v.radius * np.abs(slope) for v, slope in pairs), (lines.above - lines.below) / 2)
        return Value(base, sum(others, first), radius, *span, span.size, scale + error, lines=lines)

    def _narrow_by_ball(self, value: Value, wanted: Mask) -> None:
        rows, units = place = np.nonzero(wanted)
        coefficients = value.forms[rows if len(value.forms) > 1 else 0, :, units]
        base, radius = value.base[place], value.radius[place]
        value.low[place] = np.maximum(value.low[place], base - radius - self.sets.fall(rows, coefficients))
        value.high[place] = np.minimum(value.high[place], base + radius + self.sets.fall(rows, -coefficients))

    def _narrow_by_hull(self, hull: Hull, node: Node, wanted: Mask) -> None:
        value, place = self.values[node], np.nonzero(wanted)
        low, high = hull.span(node, *place)
        value.low[place], value.high[place] = np.fmax(value.low[place], low), np.fmin(value.high[place], high)

    def _narrow_backward(self, node: Node, wanted: Mask) -> None:
        """Sets with about as many such entries go together, filled up with entries that stay as they are."""
        value, counts = self.values[node], wanted.sum(axis=1)
        waiting = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        while len(waiting):
            count = counts[waiting[0]]
            rows, waiting = np.split(waiting, [max(1, _ENTRIES // (2 * count * node.width))])
            place = rows[:, None], np.argsort(~wanted[rows], axis=1, kind="stable")[:, :count]
            picks = (place[1][:, :, None] == np.arange(node.width)).astype(float)
            least = self._least(node, rows, np.hstack((picks, -picks)))[0]
            low, negated = np.split(np.where(np.tile(wanted[place], 2), least, np.nan), 2, axis=1)
            value.low[place], value.high[place] = np.fmax(value.low[place], low), np.fmin(value.high[place], -negated)

    def _is_deep(self, node: Node) -> bool:
        before = self.network.nodes[: self.network.nodes.index(node)]
        return sum(isinstance(earlier.operation, Elementwise) for earlier in before) >= 2

    def _least(
        self, start: Node, rows: Ints, weights: Floats, chosen: Slopes | None = None, signs: Slopes | None = None
    ) -> tuple[Floats, Floats, dict[Node, Floats]]:
        """As `Least`, for (sets, sums, width) weights. With `chosen` slopes there is one sum for each set."""
        pending, planes = {start: weights}, []
        bound: Floats = np.zeros(weights.shape[:2])
        for node in reversed(self.values):
            if node not in pending:
                continue
            weights, value = pending[node], self.values[node]
            if value.error is not None:
                bound -= _dot(np.abs(weights), value.error[rows])
            if isinstance(node.operation, Affine):
                bound += weights @ node.operation.bias
                add_to(pending, node.shares(_times(weights, node.operation.weight)))
            elif chosen and node in chosen:
                numbers = chosen[node]
                if self.hull and (hulled := numbers < 0).any():
                    taken = np.where(hulled, -numbers, 0) * np.minimum(weights[:, 0], 0)
                    planes.append(self.hull.ceilings(node, rows, taken))
                    weights, numbers = weights - taken[:, None], np.where(hulled, np.nan, numbers)
                slopes, offsets = self.line(node, rows, weights[:, 0] > 0, numbers)
                part = weights[:, 0] * slopes
                if signs is not None:
                    offsets, fixed = np.where(signs[node] == 0, offsets, 0), weights[:, 0] * (signs[node] > 0)
                    part = np.where(signs[node] == 0, part, fixed - signs[node] * np.nan_to_num(numbers))
                bound += _dot(weights, offsets)
                add_to(pending, iter([(node.operands[0], part[:, None])]))
            elif (lines := value.lines) is not None:
                down = np.minimum(weights, 0)
                up, pairs = weights - down, zip(lines.floors, lines.slopes, strict=True)
                bound += _dot(up, lines.below[rows]) + _dot(down, lines.above[rows])
                parts = (
                    weights * s[rows, None] if f is s else up * f[rows, None] + down * s[rows, None] for f, s in pairs
                )
                add_to(pending, zip(node.operands, parts, strict=True))
        weights, forms = pending[self.network.nodes[0]], self.sets.forms
        coefficients = _times(weights, forms[0].T) if len(forms) == 1 else weights @ forms[rows].transpose(0, 2, 1)
        coefficients = coefficients.reshape(bound.size, forms.shape[1])
        if self.hull and planes:
            falls = -self.hull.least(rows, sum(planes, self.hull.plane_of(rows, coefficients)))
        else:
            falls = self.sets.fall(np.repeat(rows, bound.shape[1]), coefficients)
        return bound + _dot(weights, self.sets.base[rows]) - falls.reshape(bound.shape), coefficients, pending


def _dot(weights: Floats, vectors: Floats) -> Floats:
    """Each set's rows of weights with its own vector."""
    return (weights @ vectors[:, :, None])[:, :, 0]


def _times(weights: Floats, matrix: Floats) -> Floats:
    return (weights.reshape(-1, len(matrix)) @ matrix).reshape(*weights.shape[:2], matrix.shape[1])


def _through(forms: Floats, weight: Floats) -> Floats:
    flat, shape = forms.reshape(len(forms) * forms.shape[1], forms.shape[2]), (*forms.shape[:2], len(weight))
    live = np.flatnonzero(flat.any(axis=0))  # in nearby sets the same ReLUs are off
    if len(live) < 0.7 * flat.shape[1]:
        return (flat[:, live] @ weight.T[live]).reshape(shape)
    return (flat @ weight.T).reshape(shape)
