"""Lower bounds on linear claims about a network's outputs, over many sets of inputs at once and for any float32 run.

In the forward pass, each node's value is a linear form in the set's features (its variables: see `inputs.py`), give or
take a radius. That yields its range, and on that range each activation lies between two lines. In the backward pass
(CROWN, Zhang et al. 2018), a claim becomes one linear form in the features, which is minimised over the set. The
float32 rounding of an operation is treated as an unknown addition to its result, no larger than its error bound.

The steps B1 to B7 are those of docs/internals/soundness.md. All arithmetic is float64, and allows for its own rounding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import extras
from ..arrays import Floats, Ints, Mask, Tick, no_limit
from .functions.affine import Affine, joined
from .functions.base import Elementwise, Lines, Range
from .graph import Network, Node, add_to
from .inputs import InputSet
from .rounding import LARGEST, OWN_ROUNDING, UNIT

_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # an input this large becomes infinite when it is cast to float32
# Hints can make a weight underflow in float64, where its rounding error is up to 2^-1075 however small it is. This
# constant exceeds the sum of all such errors, each times the value that its weight multiplies.
_LOST_TO_UNDERFLOW = 2.0**-800
_ENTRIES = 30_000  # numbers per batch: few enough for the processor's cache, and enough for a call to NumPy to pay off

# For each claim and each neuron of an activation: the slope of its line, or NaN for the default. A negative number -s
# takes the share s of the neuron's upper bound from its plane in `hull.py`, and the rest from its default line.
Slopes = dict[Node, Floats]
Cases = dict[Node, "extras.slopes.Case"]


class Choices(NamedTuple):
    """How the ranges of hidden values are found. The search chooses, and a bound is sound with any choice."""

    # If positive, a backward pass also narrows the input of each activation with at least this many before it.
    backward: int = 0
    hull: bool = False  # whether to use the planes of `hull.py`. They apply only to a ball without one-hot factors
    # Sets the slope of the line under a ReLU. At 1 it is the chord's; more pushes it towards the nearer of 0 and 1.
    lean: float = 4.0
    squares: bool = False  # whether to bound all products together, as `products.py` does. It applies only to a box
    # Whether each affine step's range is also found by interval arithmetic. Backward passes then first narrow the end
    # of a range that is nearer to 0, and skip the other end if the activation turns out to be linear on the range.
    intervals: bool = False


PLAIN = Choices()


class Claims(NamedTuple):
    """`weights[i] · outputs + constants[i] > 0` throughout the set `rows[i]`."""

    rows: Ints
    weights: Floats
    constants: Floats

    def plus(self, other: "Claims") -> "Claims":
        rows, constants = np.append(self.rows, other.rows), np.append(self.constants, other.constants)
        return Claims(rows, np.vstack((self.weights, other.weights)), constants)

    def take(self, places: Ints) -> "Claims":
        return Claims(self.rows[places], self.weights[places], self.constants[places])


class Least(NamedTuple):
    """The result of the backward pass: a linear function of the features that lies below each claim's left side."""

    bound: Floats  # the least value of that function in the set, and so a lower bound on the left side
    coefficients: Floats  # that function's coefficients
    weights: dict[Node, Floats]  # the backward pass's weights on each node. Searches read them to choose a split


@dataclass(frozen=True)
class Value:
    """One node's value in each set: within `radius` of `base + move @ forms` (see `InputSet`), and `low` to `high`."""

    base: Floats
    forms: Floats
    radius: Floats
    low: Floats
    high: Floats
    size: Floats  # a bound on the absolute value; zero only if the value is surely zero
    scale: Floats  # a bound on each term of the linear form, from which our own float64 rounding is bounded
    error: Floats | None = None  # the rounding error bound of an affine step, or of the input
    lines: Lines | None = None  # the lines around an elementwise step, widened by its rounding error


class Enclosure:
    """Bounds on every node of a network over some sets of inputs. Nothing in it can be changed once it is made."""

    def __init__(self, network: Network, sets: InputSet, choices: Choices = PLAIN, tick: Tick = no_limit) -> None:
        self.network, self.sets, self._tick = network, sets, tick
        self.values = {network.nodes[0]: (first := self._input())}
        # Marks the sets in which no float32 value can overflow. No claim is proved in any other set.
        self.finite: Mask = np.asarray((first.size < _FLOAT32_LIMIT).all(axis=1))
        self.hull = extras.hull.hull_in(sets, network.nodes[0]) if choices.hull else None
        self._products = extras.products.products_in(sets) if choices.squares else None
        self.choices = choices._replace(hull=self.hull is not None, squares=self._products is not None)
        for node in network.nodes[1:]:
            tick()
            if isinstance(node.operation, Affine):
                self.values[node] = self._affine(node, node.operation)
            elif isinstance(node.operation, Elementwise):
                self.values[node] = self._elementwise(node, node.operation)
        self.output = self.values[network.output]
        for value in self.values.values():
            lines = () if value.lines is None else (value.lines.below, value.lines.above, *value.lines.slopes)
            for array in (self.finite, value.low, value.high, value.size, *lines):
                array.flags.writeable = False

    @cached_property
    def required_lead(self) -> Floats:
        """B5. In each set, by how much one score must beat another for the policy to prefer it, after a softmax too."""
        return self.network.required_gap(self.output.size.max(axis=1))

    def least(self, claims: Claims, slopes: Slopes | None = None, cases: Cases | None = None) -> Least:
        """A lower bound on each claim's left side. A claim is proved where its bound is positive.

        With `cases`, the bound holds only for inputs that keep each ReLU in its case's range. A node that is in `cases`
        must be in `slopes` too.
        """
        bounds, coefficients, weights = self._least(
            self.network.output, claims.rows, claims.weights[:, None], slopes, cases
        )
        found = Least(bounds[:, 0], coefficients, {node: part[:, 0] for node, part in weights.items()})
        bound = found.bound + claims.constants - OWN_ROUNDING * np.abs(claims.constants) - _LOST_TO_UNDERFLOW
        if self._products is not None:
            bound += self._products.regained(claims.rows, found.weights, coefficients)
        return found._replace(bound=np.where(self.finite[claims.rows] & ~np.isnan(bound), bound, -np.inf))

    @cached_property
    def units(self) -> dict[Node, Ints]:
        """For each node that is not affine, the numbers by which hints name its neurons."""
        bent = [node for node, value in self.values.items() if value.lines is not None]
        starts = np.cumsum([0, *(node.width for node in bent)])
        return {node: start + np.arange(node.width) for node, start in zip(bent, starts, strict=False)}

    def leads(self, rows: Ints, leaders: Ints, rivals: Ints) -> Claims:
        """The claims that, in the set `rows[i]`, the score `leaders[i]` beats `rivals[i]` by the required lead."""
        weights = np.zeros((len(rows), self.network.width))
        weights[np.arange(len(rows)), leaders] += 1
        weights[np.arange(len(rows)), rivals] -= 1
        return Claims(rows, weights, -self.required_lead[rows])

    def _input(self) -> Value:
        base, (fall, rise) = self.sets.base, self.sets.box_range(self.sets.forms)
        span, scale, error = Range(base - fall, base + rise), self.sets.scale, self.sets.error
        return Value(base, self.sets.forms, error, span.low - error, span.high + error, span.size, scale, error)

    def _affine(self, node: Node, step: Affine) -> Value:
        """B1. The linear form passes through the step, and the step's rounding error is added to the radius."""

        def of_operands(name: str) -> Floats:
            return joined([getattr(self.values[operand], name) for operand in node.operands])

        base, forms = step.evaluate(of_operands("base")), step.forward(of_operands("forms"))
        radius, (fall, rise) = step.forward_sizes(of_operands("radius")), self.sets.box_range(forms)
        error = step.error(of_operands("size"), np.maximum(fall - base, base + rise) + radius, self.network.stretch)
        terms = step.input_width + forms.shape[1] + 16
        error += OWN_ROUNDING * terms * (step.forward_sizes(of_operands("scale")) + np.abs(step.bias))
        self.finite &= error.max(axis=1) < LARGEST * UNIT / self.network.stretch
        radius += error
        if self.hull:
            self.hull.through_affine(node, step, error)
        span = Range(base - fall - radius, base + rise + radius)
        if step.exact or self.choices.intervals:  # so a copy of a ReLU's result is still known to be nonnegative
            low, high = of_operands("low"), of_operands("high")
            middle, half = step.evaluate((low + high) / 2), step.forward_sizes((high - low) / 2) + error
            span = Range(np.maximum(span.low, middle - half), np.minimum(span.high, middle + half))
        scale = np.abs(base) + self.sets.term_sizes(forms, fall + rise) + radius
        return Value(base, forms, radius, *span, span.size, scale, error)

    def _elementwise(self, node: Node, step: Elementwise) -> Value:
        """B2 narrows the operands' ranges in place. B3 puts two parallel lines around the operation on those ranges."""
        operands = [self.values[operand] for operand in node.operands]
        ranges = [Range(operand.low, operand.high) for operand in operands]
        for operand in node.operands[: step.to_narrow(len(operands))]:
            if self.sets.is_ball:
                extras.ball.narrow(self.sets, self.values[operand], step.bends(*ranges))
            if self.hull:
                self.hull.narrow(operand, self.values[operand], step.bends(*ranges))
            if 0 < self.choices.backward <= self._depth(operand):
                value = self.values[operand]
                nearer = np.hstack((positive := value.low + value.high > 0, ~positive))
                for ends in (nearer, ~nearer) if self.choices.intervals else (True,):
                    self._narrow_backward(operand, np.tile(step.bends(*ranges), 2) & ends)
        (slopes, below, above, floors), error = step.lines(*ranges), step.error(*ranges)
        if step.hinged:
            floors = tuple(np.clip(self.choices.lean * (slope - 0.5) + 0.5, 0, 1) for slope in slopes)
        pairs = list(zip(operands, slopes, strict=True))
        sizes = [(v, np.abs(slope)) for v, slope in pairs]
        scale = sum((v.scale * size for v, size in sizes), np.abs(below) + np.abs(above))
        slack = 16 * OWN_ROUNDING * scale + error
        lines, (low, high) = Lines(slopes, below - slack, above + slack, floors), step.image(*ranges)
        if self.hull:
            self.hull.through_lines(node, lines, step.bends(*ranges), error)
        if self._products is not None:
            self._products.add(node, operands, ranges, slopes)
        largest = (span := Range(low - slack, high + slack)).size
        self.finite &= largest.max(axis=1) < LARGEST / self.network.stretch
        first, *others = (v.forms * slope[:, None] for v, slope in pairs)
        base = sum((v.base * slope for v, slope in pairs), (above + below) / 2)
        radius = sum((v.radius * size for v, size in sizes), (lines.above - lines.below) / 2)
        return Value(base, sum(others, first), radius, *span, largest, scale + error, lines=lines)

    def _narrow_backward(self, node: Node, wanted: Mask) -> None:
        """Narrow ranges by a backward pass. `wanted` has a column for each neuron's low end, then for each high end.

        Sets with similar numbers of wanted ends are batched together, padded to equal length.
        """
        value, counts, found = self.values[node], wanted.sum(axis=1), np.full(wanted.shape, np.nan)
        waiting = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        while len(waiting):
            self._tick()
            count = counts[waiting[0]]
            size = max(1, _ENTRIES // (count * node.width))
            rows, waiting = waiting[:size], waiting[size:]
            ends = np.argsort(~wanted[rows], axis=1, kind="stable")[:, :count]
            picks = np.zeros((ends.size, node.width))
            picks[np.arange(ends.size), ends.ravel() % node.width] = np.where(ends.ravel() < node.width, 1, -1)
            found[rows[:, None], ends] = self._least(node, rows, picks.reshape(*ends.shape, -1))[0]
        found[~wanted] = np.nan
        np.fmax(value.low, found[:, : node.width], out=value.low)
        np.fmin(value.high, -found[:, node.width :], out=value.high)

    def _depth(self, node: Node) -> int:
        """How many steps that are not affine come before this node."""
        before = self.network.nodes[: self.network.nodes.index(node)]
        return sum(isinstance(earlier.operation, Elementwise) for earlier in before)

    def _least(
        self, start: Node, rows: Ints, weights: Floats, chosen: Slopes | None = None, cases: Cases | None = None
    ) -> tuple[Floats, Floats, dict[Node, Floats]]:
        """B4. The backward pass from the node `start`: a lower bound on each weighted sum of its entries.

        `weights` has the shape (sets, sums, width), with one sum for each set if slopes are `chosen`. Returns the
        fields of `Least`.
        """
        pending, planes = {start: weights}, list[Floats]()
        bound: Floats = np.zeros(weights.shape[:2])
        for node in reversed(self.values):
            if node not in pending:
                continue
            weights, value = pending[node], self.values[node]
            if value.error is not None:
                bound -= _dot(np.abs(weights), value.error[rows])
            if isinstance(node.operation, Affine):
                bound += weights @ node.operation.bias
                add_to(pending, node.shares(node.operation.backward(weights)))
            elif chosen and node in chosen:
                case = (cases or {}).get(node)
                part, offset = extras.slopes.through_hints(self, node, rows, weights[:, 0], chosen[node], case, planes)
                bound += offset[:, None]
                add_to(pending, iter([(node.operands[0], part[:, None])]))
            elif (lines := value.lines) is not None:
                up, parts = np.maximum(weights, 0), []
                bound += _dot(weights, lines.above[rows]) - _dot(up, lines.above[rows] - lines.below[rows])
                for floor, slope in zip(lines.floors, lines.slopes, strict=True):
                    parts.append(weights * slope[rows, None])
                    if floor is not slope:
                        parts[-1] += up * (floor[rows] - slope[rows])[:, None]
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
    """For each set, the dot product of each of its rows of weights with its vector."""
    return (weights @ vectors[:, :, None])[:, :, 0]


def _times(weights: Floats, matrix: Floats) -> Floats:
    return (weights.reshape(-1, len(matrix)) @ matrix).reshape(*weights.shape[:2], matrix.shape[1])
