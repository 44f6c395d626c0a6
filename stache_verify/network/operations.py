"""The operations of a graph. Each says once how it evaluates, how two lines enclose it, and how far float32 can stray.

To add an activation, write its class here and its rule in checker/kernel/operations.py, and name it in a reader.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stache_verify.network.rounding import TANH_ERROR, TINY, UNIT, gamma
from stache_verify.space.arrays import Floats, Mask


class Range(NamedTuple):
    low: Floats
    high: Floats

    @property
    def size(self) -> Floats:
        return np.maximum(-self.low, self.high)


class Lines(NamedTuple):
    """slopes · operands + below <= result <= slopes · operands + above, with a slope for each operand.

    The lower line also holds with `floors` for its slopes. Where they differ, they lose less on the way back.
    """

    slopes: tuple[Floats, ...]
    below: Floats
    above: Floats
    floors: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    name: ClassVar[str]  # of its rule in the kernel, which gets the fields as its settings

    @abstractmethod
    def evaluate(self, *operands: Floats) -> Floats:
        """On (rows, width) arrays, in their precision."""

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """`weight @ x + bias`, where x is the operands joined. The arrays are float64 copies of the runtime's numbers.

    It stands for one rounded step of the runtime. Two steps are two nodes: multiplying their weights together would
    hide the rounding between them. An `exact` one rounds nothing, as when values are only copied or negated.
    """

    name = "affine"
    weight: Floats  # (outputs, inputs)
    bias: Floats
    exact: bool = False

    @cached_property
    def sizes(self) -> Floats:
        return np.abs(self.weight)

    @cached_property
    def row_sizes(self) -> Floats:
        return self.sizes.sum(axis=1)

    @cached_property
    def fan_in(self) -> int:
        """The most nonzero weights that any one output has."""
        return int(np.count_nonzero(self.weight, axis=1).max())

    @cached_property
    def _float32(self) -> tuple[Floats, Floats]:
        return np.ascontiguousarray(self.weight.T, np.float32), self.bias.astype(np.float32)

    def evaluate(self, *operands: Floats) -> Floats:
        weight, bias = self._float32 if operands[0].dtype == np.float32 else (self.weight.T, self.bias)
        result = joined(operands) @ weight
        result += bias
        return result

    def error(self, inputs: Floats, outputs: Floats, stretch: float) -> Floats:
        """Float64 bound on its float32 rounding, for any x and exact result no larger than those given.

        No partial sum is larger than the positive terms together or the negative terms together, which is half of
        (all the terms' sizes + the result's size). Terms that are exactly zero add no rounding.
        """
        if self.exact:
            return np.zeros(outputs.shape)
        terms = np.minimum(np.count_nonzero(inputs, axis=1), self.fan_in)[:, None]
        error = inputs @ self.sizes.T
        error += np.abs(self.bias)
        error += outputs
        error *= gamma(terms) / 2
        error += TINY * stretch * (inputs.sum(axis=1, keepdims=True) + self.row_sizes.max() + 2 * terms + 2)
        return error


class Elementwise(Operation):
    """Entry i of its result depends on entry i of each operand. All but `evaluate` is float64."""

    steepest = math.inf  # no slope anywhere is larger
    absolute_error = 0.0  # the runtime's result is off by at most this much,
    relative_error = 0.0  # and this share of the first operand's size

    @abstractmethod
    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        """By each operand. Only searches use them."""

    @abstractmethod
    def lines(self, *ranges: Range) -> Lines:
        """Around the exact result, for operands in these ranges."""

    @abstractmethod
    def image(self, *ranges: Range) -> Range:
        """Holds the exact result, for operands in these ranges."""

    def bends(self, *ranges: Range) -> Mask:
        """Where narrower ranges would give closer lines."""
        return np.ones(ranges[0].low.shape, bool)

    def error(self, *ranges: Range) -> Floats | float:
        """Of the runtime's result from the exact one."""
        if not self.relative_error:
            return self.absolute_error
        return self.absolute_error + self.relative_error * ranges[0].size


class Activation(Elementwise):
    """A function of one operand. Its lines have the slope of its chord, and follow from its `turns`."""

    @abstractmethod
    def turns(self, slope: Floats) -> list[Floats | float]:
        """Every z at which f(z) - slope * z may have a local extreme: kinks, and where f has that slope."""

    def lines(self, *ranges: Range) -> Lines:
        ((low, high),) = ranges
        at_low, at_high = self.evaluate(low), self.evaluate(high)
        slope = np.clip((at_high - at_low) / np.maximum(high - low, 1e-300), -self.steepest, self.steepest)
        return Lines((slope,), *self._extremes(ranges[0], at_low, at_high, slope), (slope,))

    def image(self, *ranges: Range) -> Range:
        """For a rising function. Any other must override it."""
        return Range(*map(self.evaluate, ranges[0]))

    def _extremes(self, span: Range, at_low: Floats, at_high: Floats, slope: Floats) -> Range:
        ends = at_low - slope * span.low, at_high - slope * span.high
        least, most = np.minimum(*ends), np.maximum(*ends)
        for turn in self.turns(slope):
            z = np.clip(turn, *span)
            gap = self.evaluate(z) - slope * z
            least, most = np.minimum(least, gap), np.maximum(most, gap)
        return Range(least, most)


class Relu(Activation):
    name, steepest = "relu", 1.0

    def evaluate(self, *operands: Floats) -> Floats:
        return np.maximum(operands[0], 0)

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return ((operands[0] > 0).astype(float),)

    def turns(self, slope: Floats) -> list[Floats | float]:
        return [0.0]

    def bends(self, *ranges: Range) -> Mask:
        return (ranges[0].low < 0) & (ranges[0].high > 0)

    def lines(self, *ranges: Range) -> Lines:
        """Any line through 0 with a slope from 0 to 1 lies below it. The one chosen leans to the longer side."""
        positive, negative = np.maximum(ranges[0].high, 0), np.maximum(-ranges[0].low, 0)
        slope = positive / np.maximum(positive + negative, 1e-300)
        return Lines((slope,), np.zeros(slope.shape), slope * negative, (np.clip(4 * slope - 1.5, 0, 1),))


class Tanh(Activation):
    name, steepest, absolute_error = "tanh", 1.0, TANH_ERROR

    def evaluate(self, *operands: Floats) -> Floats:
        return np.tanh(operands[0])

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (1 - np.tanh(operands[0]) ** 2,)

    def turns(self, slope: Floats) -> list[Floats | float]:
        turn = np.arctanh(np.sqrt(np.clip(1 - slope, 0, 1 - 2**-52)))
        return [-turn, turn]


@dataclass(frozen=True, eq=False)
class Clip(Activation):
    name = "clip"
    steepest = 1.0
    least: float
    most: float

    @property
    def absolute_error(self) -> float:  # type: ignore[override]
        """The runtime may hold a limit in another precision."""
        return UNIT * max((abs(limit) for limit in (self.least, self.most) if math.isfinite(limit)), default=0)

    def evaluate(self, *operands: Floats) -> Floats:
        return np.clip(operands[0], self.least, self.most)

    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        return (((self.least < operands[0]) & (operands[0] < self.most)).astype(float),)

    def turns(self, slope: Floats) -> list[Floats | float]:
        return [self.least, self.most]

    def bends(self, *ranges: Range) -> Mask:
        return (ranges[0].low < self.least) | (ranges[0].high > self.most)


def joined(arrays: "tuple[Floats, ...] | list[Floats]") -> Floats:
    """Side by side along the last axis. A first axis of length 1 stands for every row."""
    if len(arrays) == 1:
        return arrays[0]
    rows = max(map(len, arrays))
    return np.concatenate([np.broadcast_to(array, (rows, *array.shape[1:])) for array in arrays], axis=-1)
