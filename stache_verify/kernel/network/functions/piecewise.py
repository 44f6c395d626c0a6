"""Operations made of straight pieces, other than the ReLU."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Mask
from ..rounding import STEP_ERROR, TINY, UNIT
from .base import Activation, Elementwise, Lines, Range
from .relu import Kinked, Relu


class Abs(Kinked):
    name, steepest, absolute_error = "abs", 1.0, TINY

    def evaluate(self, *operands: Floats) -> Floats:
        return np.abs(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (np.sign(operands[0]),)


@dataclass(frozen=True, eq=False)
class LeakyRelu(Kinked):
    name = "leaky_relu"
    leak: Floats | float  # the slope below 0. A PReLU has one for each entry.

    @property
    def steepest(self) -> float:
        return max(1.0, float(np.abs(self.leak).max()))

    @property
    def absolute_error(self) -> float:
        return 2 * TINY * self.steepest

    @property
    def relative_error(self) -> float:
        return STEP_ERROR * self.steepest

    def evaluate(self, *operands: Floats) -> Floats:
        (z,) = operands
        return np.where(z > 0, z, z * np.asarray(self.leak, z.dtype))

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (np.where(operands[0] > 0, 1.0, self.leak),)


@dataclass(frozen=True, eq=False)
class Clip(Activation):
    """Clips its operand to the limits `least` and `most`. A limit may be infinite, or differ for each entry."""

    name = "clip"
    steepest = 1.0
    rises = True
    least: Floats | float
    most: Floats | float

    @property
    def limits(self) -> tuple[Floats | float, Floats | float]:
        return self.least, self.most

    @property
    def absolute_error(self) -> float:
        """The rounding of a limit, which the runtime may hold in another precision."""
        limits = np.abs(np.append(self.least, self.most))
        return UNIT * float(limits[np.isfinite(limits)].max(initial=0))

    def error(self, *ranges: Range) -> Floats:
        """A limit's rounding matters only if the result can reach it, so the result's size bounds the error too."""
        return np.minimum(self.absolute_error, 2 * UNIT * self.image(*ranges).size)

    def evaluate(self, *operands: Floats) -> Floats:
        return np.clip(operands[0], *(np.asarray(limit, operands[0].dtype) for limit in (self.least, self.most)))

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (((self.least < operands[0]) & (operands[0] < self.most)).astype(float),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [self.least, self.most]

    def bends(self, *ranges: Range) -> Mask:
        return (ranges[0].low < self.least) | (ranges[0].high > self.most)


class Maximum(Elementwise):
    """The greater of two operands, which is bounded as b + relu(a - b)."""

    name, steepest, absolute_error, hinged = "maximum", 1.0, TINY, True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.maximum(*operands)

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        first = (operands[0] >= operands[1]).astype(float)
        return first, 1 - first

    def lines(self, *ranges: Range) -> Lines:
        a, b = ranges
        (slope,), below, above, _ = Relu().lines(Range(a.low - b.high, a.high - b.low))
        return Lines(slopes := (slope, 1 - slope), below, above, slopes)

    def image(self, *ranges: Range) -> Range:
        a, b = ranges
        return Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high))

    def bends(self, *ranges: Range) -> Mask:
        a, b = ranges
        return (a.low < b.high) & (b.low < a.high)
