"""Smooth activations for which the points with a given slope are known in closed form."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...arrays import Floats
from ..rounding import FUNCTION_ERROR, STEP_ERROR, TINY
from .base import Activation, Range

_LEAST = 1e-300  # stands in for 0 under a logarithm


def erf(z: Floats) -> Floats:
    return np.fromiter(map(math.erf, z.ravel().tolist()), z.dtype, z.size).reshape(z.shape)


def sigmoid(z: Floats) -> Floats:
    small = np.exp(-np.abs(z))
    return np.where(z > 0, 1, small) / (1 + small)


class Tanh(Activation):
    name, steepest, absolute_error, rises = "tanh", 1.0, FUNCTION_ERROR, True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.tanh(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (1 - np.tanh(operands[0]) ** 2,)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        turn = np.arctanh(np.sqrt(np.clip(1 - slope, 0, 1 - 2**-52)))
        return [-turn, turn]


class Sigmoid(Activation):
    name, steepest, absolute_error, rises = "sigmoid", 0.25, FUNCTION_ERROR, True

    def evaluate(self, *operands: Floats) -> Floats:
        return sigmoid(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (sigmoid(operands[0]) * sigmoid(-operands[0]),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        """Scaled from tanh's `turns`, since sigmoid(z) = (1 + tanh(z / 2)) / 2."""
        return [2 * turn for turn in Tanh().turns(4 * slope, span)]


class Erf(Activation):
    name, steepest, absolute_error, rises = "erf", 2 / math.sqrt(math.pi), FUNCTION_ERROR, True

    def evaluate(self, *operands: Floats) -> Floats:
        return erf(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (self.steepest * np.exp(-(operands[0] ** 2)),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        turn = np.sqrt(-np.log(np.clip(slope / self.steepest, _LEAST, 1)))
        return [-turn, turn]


class Exp(Activation):
    name, rises = "exp", True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.exp(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (np.exp(operands[0]),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [np.log(np.maximum(slope, _LEAST))]

    def error(self, *ranges: Range) -> Floats:
        return FUNCTION_ERROR * np.exp(ranges[0].high) + 4 * TINY


class Log(Activation):
    """The image of a range that reaches 0 is not finite, so no bound is made there."""

    name, rises = "log", True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.log(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (1 / operands[0],)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [1 / np.maximum(slope, _LEAST)]

    def error(self, *ranges: Range) -> Floats:
        """Infinite for an operand so small that it may be flushed to zero."""
        return np.where(ranges[0].low >= TINY, FUNCTION_ERROR * (1 + self.image(*ranges).size), np.inf)


class Atan(Activation):
    name, steepest, absolute_error, rises = "atan", 1.0, FUNCTION_ERROR, True

    def evaluate(self, *operands: Floats) -> Floats:
        return np.arctan(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (1 / (1 + operands[0] ** 2),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        turn = np.sqrt(1 / np.clip(slope, _LEAST, 1) - 1)
        return [-turn, turn]


@dataclass(frozen=True, eq=False)
class Elu(Activation):
    name = "elu"
    rises = True
    alpha: float = 1.0  # positive

    @property
    def steepest(self) -> float:
        return max(1.0, self.alpha)

    @property
    def absolute_error(self) -> float:
        return 2 * FUNCTION_ERROR * self.steepest

    def evaluate(self, *operands: Floats) -> Floats:
        return np.maximum(operands[0], 0) + self.alpha * np.expm1(np.minimum(operands[0], 0))

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (np.where(operands[0] > 0, 1, self.alpha * np.exp(np.minimum(operands[0], 0))),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [0.0, np.log(np.maximum(slope / self.alpha, _LEAST))]


@dataclass(frozen=True, eq=False)
class Softplus(Activation):
    """log(1 + exp(beta z)) / beta. Where beta z is past the threshold the runtime gives z, which counts as an error."""

    name = "softplus"
    steepest = 1.0
    rises = True
    relative_error = FUNCTION_ERROR
    beta: float = 1.0  # positive
    threshold: float = 20.0

    @property
    def absolute_error(self) -> float:
        return (2 * FUNCTION_ERROR + self._jump) / self.beta

    @property
    def _jump(self) -> float:
        return float(np.logaddexp(0, -self.threshold))

    def error(self, *ranges: Range) -> Floats:
        return FUNCTION_ERROR * (2 / self.beta + ranges[0].size) + self._jump / self.beta

    def evaluate(self, *operands: Floats) -> Floats:
        return np.logaddexp(0, self.beta * operands[0]) / self.beta

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (sigmoid(self.beta * operands[0]),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        return [(np.log(np.maximum(slope, _LEAST)) - np.log(np.maximum(1 - slope, _LEAST))) / self.beta]


class Wave(Activation):
    """Sine or cosine: a function whose derivative is cos(z + phase)."""

    steepest, absolute_error, relative_error = 1.0, FUNCTION_ERROR, STEP_ERROR
    phase: ClassVar[float]

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (np.cos(operands[0] + self.phase),)

    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        """Each period has two points with this slope. Only the first and the last of each sort in the span matter.

        That is because f(z) - slope * z changes by a constant from one period to the next.
        """
        angle, period = np.arccos(slope), 2 * math.pi
        turns: list[Floats | float] = []
        for turn in (angle - self.phase, -angle - self.phase):
            turns += [span.low + (turn - span.low) % period, span.high - (span.high - turn) % period]
        return turns


class Sin(Wave):
    name, phase = "sin", 0.0

    def evaluate(self, *operands: Floats) -> Floats:
        return np.sin(operands[0])


class Cos(Wave):
    name, phase = "cos", math.pi / 2

    def evaluate(self, *operands: Floats) -> Floats:
        return np.cos(operands[0])
