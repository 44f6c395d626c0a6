"""The ReLU, and what it shares with other activations that have one kink."""

import numpy as np

from ...arrays import Floats, Mask
from .base import Activation, Lines, Range


class Kinked(Activation):
    """An activation that is linear on either side of 0."""

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [0.0]

    def bends(self, *ranges: Range) -> Mask:
        return (ranges[0].low < 0) & (ranges[0].high > 0)


class Relu(Kinked):
    name, steepest, rises, hinged = "relu", 1.0, True, True

    def evaluate(self, *operands: Floats) -> Floats:
        (z,) = operands
        return np.maximum(z, np.zeros(z.shape[-1:], z.dtype))  # twice as fast as with a scalar

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return ((operands[0] > 0).astype(float),)

    def lines(self, *ranges: Range) -> Lines:
        """The upper line is the chord. Any line through 0 with a slope from 0 to 1 lies below the ReLU."""
        positive, negative = np.maximum(ranges[0].high, 0), np.maximum(-ranges[0].low, 0)
        slopes = (positive / np.maximum(positive + negative, 1e-300),)
        return Lines(slopes, np.zeros(positive.shape), slopes[0] * negative, slopes)
