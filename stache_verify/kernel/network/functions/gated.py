"""SiLU and GELU: z times a gate that rises from 0 to 1.

No formula tells where they have a given slope. So they are sampled, with an allowance for what lies between samples.
"""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from ...arrays import Floats
from ..rounding import FUNCTION_ERROR, TINY
from .base import Activation, Range
from .smooth import erf, sigmoid

_PIECES = 8  # intervals between the samples
_TAIL = 1e-9


class Gated(Activation):
    steepest, absolute_error, relative_error = 1.13, 4 * TINY, 2 * FUNCTION_ERROR
    curvature: ClassVar[float]  # a bound on the absolute value of the second derivative
    core: ClassVar[float]  # where |z| exceeds this, the function is within _TAIL of a ReLU

    @abstractmethod
    def gate(self, z: Floats) -> Floats: ...

    def evaluate(self, *operands: Floats) -> Floats:
        return operands[0] * self.gate(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        z, step = np.clip(operands[0], -self.core, self.core).astype(np.float64), 1e-6
        return ((self.evaluate(z + step) - self.evaluate(z - step)) / (2 * step),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return list(np.linspace(*self._inside(span), _PIECES + 1))

    def _extremes(self, span: Range, at_low: Floats, at_high: Floats, slope: Floats) -> Range:
        """Between samples h apart, a function leaves their chord by at most curvature * h^2 / 8."""
        least, most = super()._extremes(span, at_low, at_high, slope)
        low, high = self._inside(span)
        between = self.curvature * ((high - low) / _PIECES) ** 2 / 8 + 2 * _TAIL
        return Range(least - between, most + between)

    def _inside(self, span: Range) -> Range:
        return Range(*(np.clip(end, -self.core, self.core) for end in span))


class Silu(Gated):
    name, curvature, core = "silu", 0.5, 24.0

    def gate(self, z: Floats) -> Floats:
        return sigmoid(z)


class Gelu(Gated):
    name, curvature, core = "gelu", 0.8, 6.5

    def gate(self, z: Floats) -> Floats:
        return (1 + erf(z * math.sqrt(0.5))) / 2


class GeluTanh(Gated):
    name, curvature, core = "gelu_tanh", 0.8, 6.5

    def gate(self, z: Floats) -> Floats:
        return (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))) / 2
