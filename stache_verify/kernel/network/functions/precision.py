"""Rounding to a lower precision: integers with a scale, or float16. Each is the identity with limits and an error.

None has a finite `steepest`, since the least change to an operand can move the result by a whole step.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Mask
from ..rounding import STEP_ERROR, UNIT
from .arithmetic import Unchanged
from .base import Elementwise, Lines, Range
from .piecewise import Clip

_HALF_OVERFLOW = 65520.0  # the least number that float16 rounds to infinity
_HALF_SUBNORMAL_ERROR = 2.0**-25


@dataclass(frozen=True)
class Quantise(Elementwise):
    """The nearest multiple of `step` from `least` to `most`. Those two are multiples too, and 0 lies between them.

    The runtime divides by the step in float32, so near the middle of two multiples it may give either. `lines` and
    `image` hold for both.
    """

    name = "quantise"
    step: float
    least: float
    most: float

    @property
    def clip(self) -> Clip:
        """The operation without its rounding."""
        return Clip(self.least, self.most)

    @property
    def band(self) -> float:
        """How far rounding to a multiple moves the upper and lower lines apart, including float32 error."""
        return self.step + 3 * self._slack

    @property
    def absolute_error(self) -> float:
        return self.band

    @property
    def _slack(self) -> float:
        """How far float32 rounding, in dividing by `step` and adding the zero point, can shift an in-range operand."""
        return STEP_ERROR * (self.most - self.least)

    def evaluate(self, *operands: Floats) -> Floats:
        return np.rint(self.clip.evaluate(*operands) / self.step) * self.step

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        """The clip's derivatives. The staircase's own are 0 almost everywhere, and would not guide a search."""
        return self.clip.derivatives(*operands)

    def image(self, *ranges: Range) -> Range:
        return Range(self.evaluate(ranges[0].low - self._slack), self.evaluate(ranges[0].high + self._slack))

    def lines(self, *ranges: Range) -> Lines:
        """The clip's lines, each moved out by half a step. If at most two results are possible, flat lines at those."""
        (slope,), below, above, _ = self.clip.lines(*ranges)
        (low, high), miss = self.image(*ranges), self.step / 2 + self._slack
        level = high - low < 1.5 * self.step
        slopes = (np.where(level, 0, slope),)
        return Lines(slopes, np.where(level, low, below - miss), np.where(level, high, above + miss), slopes)

    def bends(self, *ranges: Range) -> Mask:
        return self.clip.bends(*ranges)

    def error(self, *ranges: Range) -> Floats:
        """The multiple is itself rounded to float32."""
        return UNIT * self.image(*ranges).size


class Half(Unchanged):
    """Rounding to float16, which a runtime may also leave out. Where it may overflow, the error is infinite."""

    name = "half"

    def error(self, *ranges: Range) -> Floats:
        size = ranges[0].size
        power = np.ldexp(0.5, np.frexp(size)[1])  # the greatest power of two up to the size
        # Half the spacing of float16 numbers is power / 2^11 above that power, and at most power / 2^12 below it.
        error = np.maximum(np.clip(size - power, power / 2**12, power / 2**11), _HALF_SUBNORMAL_ERROR)
        return np.where(size < _HALF_OVERFLOW, np.minimum(error, size), np.inf)


@dataclass(frozen=True, eq=False)
class Offset(Unchanged):
    """Its operand, give or take `most`. That allows for a rounding elsewhere, such as of a bias to an integer."""

    name = "offset"
    most: Floats  # for each entry

    def error(self, *ranges: Range) -> Floats:
        return np.broadcast_to(self.most, ranges[0].low.shape)
