"""Step 2: the dimensions of a state, which users call factors.

Inside a proof a value is its code, from 0 to size - 1. All numbers here are exact, unless they are called floats.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, Self

import numpy as np

from .arrays import Floats, Ints
from .axis import Axis, GridAxis, RealAxis
from .reading import Json, require

Kind = Literal["numerical", "categorical", "cyclic"]
KINDS = ("numerical", "categorical", "cyclic")
Value = int | float | str  # as JSON and users see it

_MOST_PIECES = 10**10  # the most intervals that a real axis may have


@dataclass(frozen=True)
class Dimension:
    """A factor. Its values are the grid `low + code * step`, or `numbers`, or `labels`.

    A `real` factor takes every number in its range, and its `axis` says what its codes stand for. The factors of a
    domain are never `real` themselves: a claim over the reals replaces them by their `continuum`.
    """

    name: str
    kind: Kind
    size: int
    low: Fraction = Fraction(0)
    step: Fraction = Fraction(1)
    numbers: tuple[Fraction, ...] | None = None
    labels: tuple[str, ...] | None = None
    real: bool = False
    measured: bool = False  # the domain declares `real = true`, so the grid only samples a real quantity
    stepless: bool = False  # the user has given no step, so no claim may be about its grid
    limits: tuple[Fraction, Fraction] | None = None  # after `continuum`: the range before tolerance widened it

    @cached_property
    def axis(self) -> Axis:
        return RealAxis(self.size) if self.real else GridAxis(self.size)

    @property
    def on_grid(self) -> bool:
        return self.numbers is None and self.labels is None

    @cached_property
    def denominator(self) -> int:
        return math.lcm(*(number.denominator for number in self.numbers or (self.low, self.step)))

    @property
    def fixed(self) -> bool:
        """Whether it is a real factor whose range is one number."""
        return self.real and self.size == 1

    @property
    def fractional(self) -> bool:
        """Whether it samples a real quantity: declared so, or numerical and not all whole numbers."""
        return self.measured or (self.kind == "numerical" and self.labels is None and self.denominator > 1)

    @cached_property
    def ends(self) -> tuple[Fraction, Fraction]:
        """The values of its first code and its last."""
        return self.number(0), self.number(self.size - 1)

    def number(self, code: int) -> Fraction:
        """The exact value. For a label it is its position, and for an open interval its middle."""
        if self.numbers is not None:
            return self.numbers[code]
        start, stride, scale = self._grid
        return Fraction(start + stride * int(code), scale)

    def value(self, code: int) -> Value:
        if self.labels is not None:
            return self.labels[code]
        if self.numbers is not None:
            return (int if self.denominator == 1 else float)(self.numbers[code])
        start, stride, scale = self._grid
        return start + stride * int(code) if scale == 1 else (start + stride * int(code)) / scale

    def floats(self, codes: Ints) -> Floats:
        """The float64 nearest to each exact value; for labels, their positions."""
        if self.numbers is not None:
            return self._float_table[codes]
        start, stride, scale = self._grid
        if max(abs(start) + stride * self.size, scale) < 2**53:  # one correctly rounded division
            return (start + stride * codes) / scale
        return ((start + stride * codes.astype(object)) / scale).astype(np.float64)

    def nearest(self, number: Fraction) -> int:
        """The code of the value nearest to `number`. Halfway between two values, the upper one is taken."""
        if (numbers := self.numbers) is not None:
            return min(range(self.size), key=lambda code: (abs(numbers[code] - number), -numbers[code]))
        return math.floor((number - self.low) / self.step + Fraction(1, 2))

    def continuum(self, tolerance: Fraction = Fraction(0), version: int = 2) -> Self:
        """The real factor that covers this one's range, and `tolerance` more at each end.

        Its step is a power of ten divided by the grid's denominator, so that most thresholds that users write fall on a
        point of the axis. It is the finest such step that leaves at most `_MOST_PIECES` intervals. In certificates of
        `version` 1 the axis does not extend past the range, and is never coarser than the grid.
        """
        (first, last), margin = self.ends, tolerance if version > 1 else 0
        denominator = math.lcm(first.denominator, last.denominator) if self.stepless else self.denominator
        length = last - first + 2 * margin
        steps, coarser, finer = length * denominator, 1, 1
        while version > 1 and steps.numerator > _MOST_PIECES * coarser * steps.denominator:
            coarser *= 10
        while coarser == 1 and 0 < 10 * finer * steps.numerator <= _MOST_PIECES * steps.denominator:
            finer *= 10
        step = Fraction(coarser, finer * denominator)
        low = first - math.ceil(margin / step) * step if margin else first
        size = 2 * math.ceil((last + margin - low) / step) + 1 if length else 1
        require(size < 2**63, f"the axis of {self.name} has more codes than a proof can hold")
        return replace(self, size=size, low=low, step=step, numbers=None, real=True, limits=(first, last))

    def unrounded(self) -> Self:
        """This factor with each value as its own code, for building a graph whose inputs need not lie on the grid."""
        return replace(self, size=3, low=Fraction(0), step=Fraction(RealAxis.codes_per_step), numbers=None, real=True)

    @cached_property
    def _grid(self) -> tuple[int, int, int]:
        """Whole numbers with which the value of a code is (start + stride * code) / scale."""
        scale = self.denominator * self.axis.codes_per_step
        start = self.low.numerator * scale // self.low.denominator
        return start, self.step.numerator * self.denominator // self.step.denominator, scale

    @cached_property
    def codes(self) -> dict[object, int]:
        """The code of each value, for a factor that lists its values."""
        return {self.value(code): code for code in range(self.size)}

    @cached_property
    def _float_table(self) -> Floats:
        return np.array([float(number) for number in self.numbers or ()])


def is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def require_grid(factors: Iterable[Dimension]) -> None:
    for factor in factors:
        require(not factor.stepless, f"it is about a grid, and {factor.name} has no step")


def read_factor(description: Json) -> Dimension:
    name, kind = description["name"], description["type"]
    require(kind in KINDS, "a factor has an unknown type")
    if "labels" in description:
        return Dimension(name, kind, len(description["labels"]), labels=tuple(description["labels"]))
    if "numbers" in description:
        numbers = tuple(map(Fraction, description["numbers"]))
        require(kind != "numerical" or list(numbers) == sorted(numbers), f"{name} is out of order")
        return Dimension(name, kind, len(numbers), numbers=numbers)
    low, high = Fraction(description["low"]), Fraction(description["high"])
    measured = kind == "numerical" and description.get("real") is True
    stepless = measured and "step" not in description
    step = Fraction((high - low or 1) if stepless else description["step"])
    require(step > 0 and high >= low and (high - low) % step == 0, f"{name} is not a grid")
    size = int((high - low) / step) + 1
    return Dimension(name, kind, size, low, step, measured=measured, stepless=stepless)
