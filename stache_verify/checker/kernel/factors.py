"""Step 2: factors, and the axis on which one stands for every real number in its range.

Inside a proof a value is its code, from 0 to size - 1. All numbers here are exact.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from .reading import Json, Rejected, require

MOST_PIECES = 10**10  # of a real axis


@dataclass(frozen=True)
class Factor:
    """Its values are `labels`, or `numbers`, or the grid `low + code * step`.

    On a real axis, code 2i is the point `low + i * step`, and 2i + 1 the open interval up to the
    next point. There `limits` is the range of the true values; the axis may reach past it.
    """

    name: str
    kind: str  # "numerical", "categorical" or "cyclic"
    size: int
    low: Fraction = Fraction(0)
    step: Fraction = Fraction(1)
    numbers: tuple[Fraction, ...] = ()
    labels: tuple[str, ...] = ()
    limits: tuple[Fraction, ...] = ()
    measured: bool = False  # declared to be a real quantity
    stepless: bool = False  # its grid is just its two ends, and no claim may be about that

    @property
    def real(self) -> bool:
        return bool(self.limits)

    @cached_property
    def denominator(self) -> int:
        return math.lcm(*(number.denominator for number in self.numbers or (self.low, self.step)))

    @property
    def fractional(self) -> bool:
        """Whether it samples a real quantity: numerical, and measured or not all whole numbers."""
        return self.kind == "numerical" and (self.measured or self.denominator > 1)

    def number(self, code: int) -> Fraction:
        """For a label, its position; for an open interval, its middle."""
        if self.numbers:
            return self.numbers[code]
        return self.low + self.step * Fraction(code, 2 if self.real else 1)

    def value(self, code: int) -> Any:
        """As JSON shows it."""
        if self.labels:
            return self.labels[code]
        number = self.number(code)
        return int(number) if self.denominator == 1 and not self.real else float(number)

    def code(self, value: Any, what: str) -> int:
        """Of a value that is written just as JSON shows it."""
        code = -1
        if type(value) in (str, int, float) and (self.labels or self.numbers):
            code = self._listed.get(value, -1)
        elif is_number(value):
            code = round((Fraction(value) - self.low) / self.step)
        if not 0 <= code < self.size or self.value(code) != value:
            raise Rejected(f"in {what}, {str(value)[:80]!r} is not a value of {self.name}")
        return code

    @cached_property
    def _listed(self) -> dict[Any, int]:
        return {self.value(code): code for code in range(self.size)}

    def over_reals(self, tolerance: Fraction, version: int) -> "Factor":
        """From version 2 the axis holds every misreading; in version 1 it ends with the range."""
        first, last = self.number(0), self.number(self.size - 1)
        margin = tolerance if version > 1 else 0
        length, step = last - first + 2 * margin, Fraction(1, self.denominator)
        while version > 1 and length / step > MOST_PIECES:
            step *= 10
        while 0 < 10 * length / step <= MOST_PIECES:
            step /= 10
        low = first - math.ceil(margin / step) * step
        size = 2 * math.ceil((last + margin - low) / step) + 1
        require(size < 2**63, f"the axis of {self.name} has more codes than a proof can hold")
        return replace(self, size=size, low=low, step=step, numbers=(), limits=(first, last))


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def require_grid(factors: Iterable[Factor]) -> None:
    for factor in factors:
        require(not factor.stepless, f"it is about a grid, and {factor.name} has no step")


def read_factor(description: Json) -> Factor:
    name, kind = description["name"], description["type"]
    require(kind in ("numerical", "categorical", "cyclic"), "a factor has an unknown type")
    if "labels" in description:
        return Factor(name, kind, len(description["labels"]), labels=tuple(description["labels"]))
    if "numbers" in description:
        numbers = tuple(map(Fraction, description["numbers"]))
        require(kind != "numerical" or list(numbers) == sorted(numbers), f"{name} is out of order")
        return Factor(name, kind, len(numbers), numbers=numbers)
    low, high = Fraction(description["low"]), Fraction(description["high"])
    measured = kind == "numerical" and description.get("real") is True
    stepless = measured and "step" not in description
    step = Fraction((high - low or 1) if stepless else description["step"])
    require(step > 0 and high >= low and (high - low) % step == 0, f"{name} is not a grid")
    size = int((high - low) / step) + 1
    return Factor(name, kind, size, low, step, measured=measured, stepless=stepless)
