"""Operations on the gap between two networks: a value of the new one less the matching value of the old one.

Two near copies that are bounded one by one each lose their full relaxation error. Bounding the gap itself loses only in
proportion to the gap (Paulsen et al. 2020, ReluDiff). No runtime runs these steps. Their error bounds are those of the
two real steps that they stand for, added up, since each run rounds in its own way.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ...arrays import Floats, Ints, Mask
from ..rounding import OWN_ROUNDING, own_rounding
from .affine import Affine
from .arithmetic import Power, Product, Reciprocal, Sqrt
from .base import Activation, Elementwise, Lines, Range
from .gated import Gated
from .piecewise import Clip, Maximum
from .relu import Kinked
from .smooth import Elu, Erf, Exp, Sigmoid, Softplus, Tanh, Wave

T = TypeVar("T")

_SLOPE_ERROR = 2.0**-20  # far more than `derivatives` can lose, to rounding or to a finite difference
_SMALL = 16  # a gap's range is narrowed only if the gap is this many times smaller than the old operand's range
_PREFERENCE = 4  # the two steps' own lines replace the mean value bound only if they are this many times tighter

# The derivative of each of these activations is monotone on either side of 0.
_TURNING_AT_ZERO = (Kinked, Tanh, Sigmoid, Erf, Exp, Elu, Softplus, Power, Reciprocal, Sqrt)


class RoundedStep(NamedTuple):
    """An affine step of one of the two networks, as part of an `AffineGap`."""

    step: Affine
    columns: Ints  # where the step's inputs lie among those of the `AffineGap`
    reach: Floats  # (step outputs, gap outputs): how far an error of 1 in each step output can move each gap output


@dataclass(frozen=True, eq=False)
class AffineGap(Affine):
    """The gap after some affine steps of both networks, whose weights have been multiplied together in float64."""

    name = "affine_gap"
    steps: tuple[RoundedStep, ...] = ()

    def error(self, inputs: Floats, outputs: Floats, stretch: float) -> Floats:
        """The float32 rounding of each step, and our own in multiplying its weights with those that follow."""
        total = np.zeros(outputs.shape)
        for step, columns, reach in self.steps:
            own = inputs[:, columns]
            terms = step.forward_sizes(own) + np.abs(step.bias)
            total += (step.error(own, terms, stretch) + own_rounding(terms, len(reach) + len(self.steps))) @ reach
        return total


@dataclass(frozen=True, eq=False)
class Gap(Elementwise):
    """new(b) - old(a). Its operands are the gaps b - a, then the old step's operands a, then the new step's b.

    By the mean value theorem, old(b) - old(a) is b - a times a slope that `old` has between a and b. The two steps must
    be one function, or else both be made of straight pieces.
    """

    name = "gap"
    old: Elementwise
    new: Elementwise

    def evaluate(self, *operands: Floats) -> Floats:
        _, a, b = _thirds(operands)
        return self.new.evaluate(*b) - self.old.evaluate(*a)

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        gaps, a, b = _thirds(operands)
        falls = (-slope for slope in self.old.derivatives(*a))
        return *map(np.zeros_like, gaps), *falls, *self.new.derivatives(*b)

    def lines(self, *ranges: Range) -> Lines:
        """For each entry, the mean value bound in terms of b - a, or else the difference of the steps' own lines."""
        gaps, a, b = _thirds(ranges)
        (below, above), slopes, own = self._mismatch(b[0]), [], np.zeros(gaps[0].low.shape)
        for gap, (least, most) in zip(gaps, _slope_ranges(self.old, *_between(a, b)), strict=True):
            miss = (most - least) / 2 * gap.size
            below, above = below - miss, above + miss
            own += _SLOPE_ERROR * (1 + np.abs(least) + np.abs(most)) * gap.size
            slopes.append((least + most) / 2)
        old, new = _widened(self.old, *a), _widened(self.new, *b)
        lowest, highest = new.below - old.above, new.above - old.below
        close = np.isfinite(own) & (above - below <= _PREFERENCE * (highest - lowest))
        apart = (*(-slope for slope in old.slopes), *new.slopes)
        chosen = (*(np.where(close, s, 0) for s in slopes), *(np.where(close, 0, s) for s in apart))
        return Lines(chosen, np.where(close, below - own, lowest), np.where(close, above + own, highest), chosen)

    def image(self, *ranges: Range) -> Range:
        _, a, b = _thirds(ranges)
        return _less(self.new.image(*b), self.old.image(*a))

    def bends(self, *ranges: Range) -> Mask:
        """Narrowing a gap pays only while it is far smaller than the range of the values."""
        gaps, a, b = _thirds(ranges)
        return self.old.bends(*_between(a, b)) & (_SMALL * gaps[0].size < a[0].high - a[0].low)

    @staticmethod
    def to_narrow(operands: int) -> int:
        """Only the gaps. The two steps have already had the ranges of their own operands narrowed."""
        return operands // 3

    def error(self, *ranges: Range) -> Floats | float:
        _, a, b = _thirds(ranges)
        return self.old.error(*a) + self.new.error(*b)

    def _mismatch(self, span: Range) -> Range:
        """The range of new(z) - old(z). Between the kinks of either, that difference only rises or only falls."""
        if not (isinstance(self.old, Kinked | Clip | Elu) and isinstance(self.new, Activation)):
            return Range(*np.zeros((2, *span.low.shape)))
        level = np.zeros(span.low.shape)
        points = [np.clip(z, *span) for z in (*span, *self.old.turns(level, span), *self.new.turns(level, span))]
        found = np.array([self.new.evaluate(z) - self.old.evaluate(z) for z in points])
        own = own_rounding(span.size * self.old.steepest + np.abs(found).max(axis=0), 0)
        return Range(found.min(axis=0) - own, found.max(axis=0) + own)


@dataclass(frozen=True, eq=False)
class Added(Elementwise):
    """step(x) - x for its first operand x. It accounts for an unpaired step, such as a rounding in one network."""

    name = "added"
    step: Elementwise

    def evaluate(self, *operands: Floats) -> Floats:
        return self.step.evaluate(*operands) - operands[0]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        first, *others = self.step.derivatives(*operands)
        return first - 1, *others

    def lines(self, *ranges: Range) -> Lines:
        (first, *others), below, above, _ = _widened(self.step, *ranges)
        return Lines(slopes := (first - 1, *others), below, above, slopes)

    def image(self, *ranges: Range) -> Range:
        return _less(self.step.image(*ranges), ranges[0])

    def bends(self, *ranges: Range) -> Mask:
        """Nowhere, so that nothing is narrowed: the step's own node has already narrowed these ranges."""
        return np.zeros(ranges[0].low.shape, bool)

    def error(self, *ranges: Range) -> Floats | float:
        return self.step.error(*ranges)


class Narrower(Elementwise):
    """Its two operands are one value, bounded in two ways. It takes whichever has the narrower range."""

    name = "narrower"

    def evaluate(self, *operands: Floats) -> Floats:
        return operands[0]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return np.ones(operands[0].shape), np.zeros(operands[0].shape)

    def lines(self, *ranges: Range) -> Lines:
        first, second = (span.high - span.low for span in ranges)
        share, zero = (second < first).astype(float), np.zeros(first.shape)
        return Lines(slopes := (1 - share, share), zero, zero, slopes)

    def image(self, *ranges: Range) -> Range:
        first, second = ranges
        return Range(np.maximum(first.low, second.low), np.minimum(first.high, second.high))


def _slope_ranges(step: Elementwise, *ranges: Range) -> list[Range]:
    """For each operand, a range that holds the step's partial derivative throughout these ranges."""
    span = ranges[0]
    if isinstance(step, Product):
        return [ranges[1], span]
    if isinstance(step, Maximum):
        first = Range((span.low > ranges[1].high) * 1.0, (span.high >= ranges[1].low) * 1.0)
        return [first, Range(1 - first.high, 1 - first.low)]
    if isinstance(step, Clip):
        return [Range(~step.bends(span) * 1.0, ((span.high > step.least) & (span.low < step.most)) * 1.0)]
    if isinstance(step, _TURNING_AT_ZERO):
        slopes = [step.derivatives(z)[0] for z in (*span, np.clip(0.0, *span))]
        return [Range(np.min(slopes, axis=0), np.max(slopes, axis=0))]
    steepest = np.full(span.low.shape, step.steepest)
    if isinstance(step, Gated | Wave):
        (slope,), change = step.derivatives((span.low + span.high) / 2), (span.high - span.low) / 2
        change += own_rounding(span.size, 0)  # No second derivative of these is larger than 1.
        return [Range(np.maximum(slope - change, -steepest), np.minimum(slope + change, steepest))]
    return [Range(-steepest, steepest)] * len(ranges)


def _between(a: tuple[Range, ...], b: tuple[Range, ...]) -> list[Range]:
    return [Range(np.minimum(x.low, y.low), np.maximum(x.high, y.high)) for x, y in zip(a, b, strict=True)]


def _widened(step: Elementwise, *ranges: Range) -> Lines:
    """The step's lines, with the allowance for float64 rounding that the step's own node gives them."""
    slopes, below, above, _ = step.lines(*ranges)
    sizes = (span.size * (1 + np.abs(slope)) for span, slope in zip(ranges, slopes, strict=True))
    own = 16 * OWN_ROUNDING * sum(sizes, np.abs(below) + np.abs(above))
    return Lines(slopes, below - own, above + own, slopes)


def _less(first: Range, second: Range) -> Range:
    own = own_rounding(first.size + second.size, 0)
    return Range(first.low - second.high - own, first.high - second.low + own)


def _thirds(items: tuple[T, ...]) -> tuple[tuple[T, ...], tuple[T, ...], tuple[T, ...]]:
    count = len(items) // 3
    return items[:count], items[count:-count], items[-count:]
