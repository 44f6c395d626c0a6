"""Products, powers, reciprocals and roots, and two steps that only stand for rounding."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Mask
from ..rounding import FUNCTION_ERROR, STEP_ERROR, TINY, UNIT
from .base import Activation, Elementwise, Lines, Range


class Product(Elementwise):
    name = "product"

    def evaluate(self, *operands: Floats) -> Floats:
        return operands[0] * operands[1]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return operands[1], operands[0]

    def lines(self, *ranges: Range) -> Lines:
        """The tangent plane at the middle (p, q) of the ranges differs from a * b by (a - p) * (b - q)."""
        a, b = ranges
        p, q = (a.low + a.high) / 2, (b.low + b.high) / 2
        miss, slopes = (a.high - a.low) * (b.high - b.low) / 4, (q, p)
        return Lines(slopes, -p * q - miss, -p * q + miss, slopes)

    def image(self, *ranges: Range) -> Range:
        corners = [a * b for a in ranges[0] for b in ranges[1]]
        return Range(np.min(corners, axis=0), np.max(corners, axis=0))

    def error(self, *ranges: Range) -> Floats:
        a, b = ranges[0].size, ranges[1].size
        return STEP_ERROR * a * b + TINY * (1 + a + b)


@dataclass(frozen=True, eq=False)
class Power(Activation):
    name = "power"
    exponent: int  # 2 or more

    def evaluate(self, *operands: Floats) -> Floats:
        return operands[0] ** self.exponent

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (self.exponent * operands[0] ** (self.exponent - 1),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        turn = np.abs(slope / self.exponent) ** (1 / (self.exponent - 1))
        return [-turn, turn]

    def error(self, *ranges: Range) -> Floats:
        """This bound holds whether the runtime uses `pow` or repeated products."""
        return (FUNCTION_ERROR + self.exponent * UNIT) * ranges[0].size ** self.exponent + self.exponent * TINY


class Reciprocal(Activation):
    name = "reciprocal"

    def evaluate(self, *operands: Floats) -> Floats:
        return 1 / operands[0]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (-1 / operands[0] ** 2,)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        turn = 1 / np.sqrt(np.maximum(-slope, 1e-300))
        return [-turn, turn]

    def image(self, *ranges: Range) -> Range:
        ((low, high),) = ranges
        defined = (low > 0) | (high < 0)
        return Range(np.where(defined, 1 / high, -np.inf), np.where(defined, 1 / low, np.inf))

    def error(self, *ranges: Range) -> Floats:
        return STEP_ERROR * self.image(*ranges).size + TINY


class Sqrt(Activation):
    """The image of a range that reaches below 0 is NaN, so no bound is made there."""

    name, rises = "sqrt", True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.sqrt(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (0.5 / np.sqrt(operands[0]),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [0.25 / np.maximum(slope**2, 1e-300)]

    def error(self, *ranges: Range) -> Floats:
        return STEP_ERROR * np.sqrt(ranges[0].high) + TINY**0.5


class Unchanged(Elementwise):
    """An operation whose exact result is its first operand. It only adds a rounding error."""

    def evaluate(self, *operands: Floats) -> Floats:
        return operands[0]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return np.ones(operands[0].shape), *(np.zeros(other.shape) for other in operands[1:])

    def lines(self, *ranges: Range) -> Lines:
        slopes, zero = self.derivatives(*(span.low for span in ranges)), np.zeros(ranges[0].low.shape)
        return Lines(slopes, zero, zero, slopes)

    def image(self, *ranges: Range) -> Range:
        return ranges[0]

    def bends(self, *ranges: Range) -> Mask:
        return np.zeros(ranges[0].low.shape, bool)


class Cast(Unchanged):
    """Rounding to float32."""

    name, steepest, absolute_error, relative_error = "cast", 1.0, TINY, STEP_ERROR


@dataclass(frozen=True, eq=False)
class Stray(Unchanged):
    """The first operand, which the runtime computes by another formula, with an error up to `share` * |the second|."""

    name = "stray"
    share: float

    def error(self, *ranges: Range) -> Floats:
        return self.share * (ranges[1].size + TINY / UNIT)
