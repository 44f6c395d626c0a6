"""The interface of an operation: its value, its linear relaxation and its rounding error."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ...arrays import Floats, Ints, Mask


class Range(NamedTuple):
    low: Floats
    high: Floats

    @property
    def size(self) -> Floats:
        return np.maximum(-self.low, self.high)


class Lines(NamedTuple):
    """slopes · operands + below <= result <= slopes · operands + above, with a slope for each operand.

    `floors` are the slopes that the backward pass uses for the lower line. They differ from `slopes` only if the
    operation is `Elementwise.hinged`.
    """

    slopes: tuple[Floats, ...]
    below: Floats
    above: Floats
    floors: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    name: ClassVar[str]

    @property
    def limits(self) -> tuple[Floats | float, Floats | float] | None:
        """The least and the greatest result, if the runtime clips the result to them."""
        return None

    @abstractmethod
    def evaluate(self, *operands: Floats) -> Floats:
        """The result for (rows, width) arrays, in their precision."""


@dataclass(frozen=True, eq=False)
class Elementwise(Operation):
    """Entry i of its result depends on entry i of each operand. Every method but `evaluate` works in float64.

    Where it may be undefined on a range, its image is not finite, and so no bound is made.
    """

    # Whether the lower line stays valid if its slopes are changed to any others from 0 to 1, as under a ReLU. With two
    # operands, as in a maximum, the slopes must add up to 1.
    hinged: ClassVar[bool] = False

    @property
    def steepest(self) -> float:
        """A Lipschitz constant. If it is finite, `absolute_error` and `relative_error` bound the error on any range."""
        return math.inf

    @property
    def absolute_error(self) -> float:
        return 0.0

    @property
    def relative_error(self) -> float:
        """The error that comes on top of `absolute_error`, as a share of the first operand's absolute value."""
        return 0.0

    @abstractmethod
    def derivatives(self, *operands: Floats) -> tuple[Floats, ...]:
        """The derivative with respect to each operand. Searches use them, and so does the bound on a `Gap`."""

    @abstractmethod
    def lines(self, *ranges: Range) -> Lines:
        """Two lines that enclose the exact result, for operands in these ranges."""

    @abstractmethod
    def image(self, *ranges: Range) -> Range:
        """A range that holds the exact result, for operands in these ranges."""

    def bends(self, *ranges: Range) -> Mask:
        """Where the operation may not be linear on these ranges, so that narrower ones would give tighter lines."""
        return np.ones(ranges[0].low.shape, bool)

    @staticmethod
    def to_narrow(operands: int) -> int:
        """How many operands, counted from the first, should have their ranges narrowed where the operation `bends`."""
        return operands

    def error(self, *ranges: Range) -> Floats | float:
        """A bound on the difference between the runtime's result and the exact one."""
        if not self.relative_error:
            return self.absolute_error
        return self.absolute_error + self.relative_error * ranges[0].size


class Activation(Elementwise):
    """A function f of one operand. Its lines have the slope of its chord, and their offsets follow from `turns`."""

    rises: ClassVar[bool] = False  # whether it is nondecreasing

    @abstractmethod
    def turns(self, slope: Floats, span: Range) -> list[Floats | float]:
        """Every z inside the span at which f(z) - slope * z may be least or greatest.

        Those are the kinks of f, and the points where it has that slope. Further points do no harm.
        """

    def lines(self, *ranges: Range) -> Lines:
        ((low, high),) = ranges
        at_low, at_high = self.evaluate(low), self.evaluate(high)
        slope = np.clip((at_high - at_low) / np.maximum(high - low, 1e-300), -self.steepest, self.steepest)
        return Lines((slope,), *self._extremes(ranges[0], at_low, at_high, slope), (slope,))

    def image(self, *ranges: Range) -> Range:
        at_low, at_high = map(self.evaluate, ranges[0])
        if self.rises:
            return Range(at_low, at_high)
        return self._extremes(ranges[0], at_low, at_high, np.zeros(at_low.shape))

    def of_entries(self, entries: Ints) -> Self:
        """This activation for just these entries of its vector, if it has a setting for each entry, as a PReLU does."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {name: value[entries] for name, value in settings.items() if np.size(value) > 1}
        return replace(self, **own) if own else self

    def offsets(self, span: Range, slope: Floats) -> Range:
        """The `below` and `above` of lines with any slope."""
        return self._extremes(span, self.evaluate(span.low), self.evaluate(span.high), slope)

    def _extremes(self, span: Range, at_low: Floats, at_high: Floats, slope: Floats) -> Range:
        """The range of f(z) - slope * z over the span."""
        ends = at_low - slope * span.low, at_high - slope * span.high
        least, most = np.minimum(*ends), np.maximum(*ends)
        for turn in self.turns(slope, span):
            z = np.clip(turn, *span)
            gap = self.evaluate(z) - slope * z
            least, most = np.minimum(least, gap), np.maximum(most, gap)
        return Range(least, most)
