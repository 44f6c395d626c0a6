"""Factors as users declare them, and their values as users type them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.factors import Dimension, Kind
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.numbers import LARGEST_FLOAT32, exact, exact_text

_NOMINAL_STEPS = 100  # a real factor that has no step is given a nominal grid of this many steps


@dataclass(frozen=True)
class Factor(Dimension):
    """One dimension of the state. Build one with `Factor.numerical`, `Factor.categorical` or `Factor.cyclic`."""

    # The user has said `real = false`. That changes no claim's meaning, so `describe` leaves it out.
    discrete: bool = field(default=False, compare=False)
    # How far its sensor may be off, unless a command says otherwise. A result states the tolerances that it used.
    tolerance: Fraction = field(default=Fraction(0), compare=False)

    @staticmethod
    def numerical(
        name: str, low: object, high: object, step: object = None, *, real: bool | None = None, tolerance: object = 0
    ) -> "Factor":
        """Ordered values from `low` to `high`, a `step` of 1 apart by default; distance counts the steps.

        `real=True` says that every number in between can occur, even if the steps are whole. It may then have no
        step, and only claims over the reals can use it. `real=False` says that only its whole values can occur.
        A claim over the reals needs one of the two, if there are more than two values and all are whole.
        `tolerance` is how far its sensor may be off.
        """
        if real is True and step is None:
            return _stepless_factor(name, low, high).off_by(tolerance)
        return grid_factor(name, "numerical", low, high, 1 if step is None else step).declared(real).off_by(tolerance)

    @staticmethod
    def categorical(name: str, values: Iterable[object]) -> "Factor":
        """Unordered values; any two are at distance 1."""
        return listed_factor(name, "categorical", values)

    @staticmethod
    def cyclic(name: str, values: Iterable[object]) -> "Factor":
        """Values on a ring; distance is the steps the short way round."""
        return listed_factor(name, "cyclic", values)

    def declared(self, real: object) -> "Factor":
        """A copy with the user's `real` setting: True, False, or None if they did not say."""
        if not isinstance(real, bool | None):
            raise InputError(
                f"`real` of factor {self.name!r} is {str(real)[:80]!r}. Write true or false, without quotes."
            )
        return replace(self, measured=real is True, discrete=real is False)

    def off_by(self, tolerance: object) -> "Factor":
        """A copy with the user's `tolerance`."""
        if (amount := exact(tolerance, f"`tolerance` of factor {self.name!r}")) < 0:
            raise InputError(
                f"`tolerance` of factor {self.name!r} is negative. Give how far it may be off, either way."
            )
        return replace(self, tolerance=amount)

    def require_declared(self, purpose: str) -> None:
        """Raise InputError unless it is clear whether numbers between its values occur. `purpose` opens the message."""
        if self.discrete and self.fractional:
            raise InputError(
                f"{purpose} covers every real value of {self.name!r}, since its values are not all whole, but that "
                "factor says `real = false`. Remove that, or count it in a unit in which its values are whole."
            )
        if self.skips_reals and self.kind == "numerical" and self.size > 2 and not self.discrete:
            ranged = "" if self.on_grid else ", with `low` and `high` in place of `values`,"
            raise InputError(
                f"{purpose} would cover only the whole values of the factor {self.name!r}. In the domain, give it "
                f"`real = true`{ranged} if the numbers between them can occur, or `real = false` if they cannot."
            )

    @property
    def skips_reals(self) -> bool:
        """Whether it is numeric, and yet a claim over the reals covers only its values, not the numbers between."""
        return self.kind != "categorical" and self.labels is None and not self.fractional

    @cached_property
    def extremes(self) -> tuple[Fraction, Fraction]:
        """Its least and its greatest value. These may differ from its first and last (`ends`) if it lists numbers."""
        return (min(self.numbers), max(self.numbers)) if self.numbers else self.ends

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The code of each label: by its exact spelling, and in lower case where that is unambiguous."""
        folded: dict[str, list[int]] = {}
        for code, label in enumerate(self.labels or ()):
            folded.setdefault(label.strip().casefold(), []).append(code)
        loose = {label: codes[0] for label, codes in folded.items() if len(codes) == 1}
        return loose | {label: code for code, label in enumerate(self.labels or ())}

    def distance(self, a: Any, b: Any) -> Array:
        """The distance between codes, or arrays of them. Kept apart from the kernel's, so that BFS cross-checks it."""
        apart = np.abs(a - b)
        if self.kind == "numerical":
            return apart
        return np.minimum(apart, 1 if self.kind == "categorical" else self.size - apart)

    def reading(self, value: object) -> Fraction:
        """What the user typed, as an exact number in range: a label becomes its position."""
        if isinstance(value, bool | np.bool_):
            value = str(value).lower() if str(value).lower() in self._positions else int(value)
        if self.labels is not None:
            return Fraction(self._position(value))
        number = self._with_same_float(exact(value, f"The value of {self.name}"))
        first, last = self.extremes
        if self.fractional and np.float32(float(number)) in (np.float32(float(first)), np.float32(float(last))):
            return min(max(number, first), last)  # an end of the range, as a float32 sensor reports it
        if not first <= number <= last:
            raise InputError(
                f"{self.name} = {value} is out of range. Give a value from {exact_text(first)} to {exact_text(last)}."
            )
        return number

    def _with_same_float(self, number: Fraction) -> Fraction:
        """The factor's value that has the same float as `number`, if any. So 0.3333333333333333 reads back as 1/3."""
        if self.denominator == 1 or abs(number) > LARGEST_FLOAT32:
            return number
        if self.numbers is not None:
            code = int(np.abs(self._float_table - float(number)).argmin())
        else:
            code = min(max(round((number - self.low) / self.step), 0), self.size - 1)
        return self.number(code) if float(self.number(code)) == float(number) else number

    def nearest(self, number: Fraction) -> int:
        """The code of the nearest value. For a categorical factor, the number must be exactly one of its values."""
        code = super().nearest(number)
        if self.kind == "categorical" and self.number(code) != number:
            listed = (str(self.value(i)) for i in range(min(self.size, 21)))
            raise InputError(f"{self.name} has no value {exact_text(number)}. {choices('', listed)}")
        return code

    def _position(self, value: object) -> int:
        text = str(value)
        for spelling in (text, text.strip(), text.strip().casefold(), text.strip().strip("'\"").casefold()):
            if spelling in self._positions:
                return self._positions[spelling]
        try:
            position = exact(value, self.name)
        except InputError:
            position = Fraction(-1)
        if position.denominator != 1 or not 0 <= position < self.size:
            raise InputError(f"{self.name} has no value {text[:80]!r}. {choices(text, self.labels or ())}")
        return int(position)

    def describe(self) -> dict[str, Any]:
        """Exact JSON, for certificates."""
        head = {"name": self.name, "type": self.kind}
        if self.labels is not None:
            return head | {"labels": list(self.labels)}
        if self.numbers is not None:
            return head | {"numbers": [exact_text(number) for number in self.numbers]}
        bounds = {"low": self.low, "high": self.ends[1], "step": self.step}
        if self.stepless:
            del bounds["step"]
        real = {"real": True} if self.measured else {}
        return head | {key: exact_text(number) for key, number in bounds.items()} | real


def action_factor(actions: Sequence[str] | int) -> Factor:
    """The policy's action as one more factor, so that it is typed, named and compared like the others."""
    count = actions if isinstance(actions, int) else len(actions)
    if not 1 <= count <= limits.ACTIONS:
        raise InputError(f"There are {count:,} actions. Give from 1 to the limit of {limits.ACTIONS:,}.")
    if isinstance(actions, int):
        return Factor("action", "categorical", count)
    if not all(isinstance(name, str) for name in actions) or len(set(actions)) < count:
        raise InputError('The actions are not distinct names. Write them as ["left", "right"].')
    return Factor("action", "categorical", count, labels=tuple(actions))


def grid_factor(name: str, kind: Kind, low: object, high: object, step: object = 1) -> Factor:
    first, last = _ends(name, low, high, limits.NUMBER_DIGITS)
    stride = exact(step, f"`step` of factor {name!r}")
    if stride <= 0:
        raise InputError(f"Factor {name!r} has step {exact_text(stride)}. Give a positive step.")
    steps = (last - first) / stride
    if steps >= limits.VALUES_PER_FACTOR:
        raise InputError(
            f"Factor {name!r} has {int(steps) + 1:,} values; the limit is {limits.VALUES_PER_FACTOR:,}. "
            "Give a larger step or a narrower range."
        )
    if steps.denominator != 1:
        below = first + math.floor(steps) * stride
        raise InputError(
            f"Factor {name!r}: high {exact_text(last)} is not low plus a whole number of steps of "
            f"{exact_text(stride)}. Set it to {exact_text(below)} or {exact_text(below + stride)}, or change the step."
        )
    factor = Factor(name, kind, int(steps) + 1, first, stride)
    if steps and factor.denominator > 1 and stride * 2**50 < max(-first, last):
        raise _too_close(name)
    return factor


def _stepless_factor(name: str, low: object, high: object) -> Factor:
    first, last = _ends(name, low, high, limits.RANGE_DIGITS)
    size, step = (_NOMINAL_STEPS + 1, (last - first) / _NOMINAL_STEPS) if first < last else (1, Fraction(1))
    return Factor(name, "numerical", size, first, step, measured=True, stepless=True)


def _ends(name: str, low: object, high: object, digits: int) -> tuple[Fraction, Fraction]:
    _require_name(name)
    first, last = (exact(end, f"`{key}` of factor {name!r}", digits) for key, end in (("low", low), ("high", high)))
    if last < first:
        raise InputError(f"Factor {name!r} has high {exact_text(last)} below low {exact_text(first)}. Swap them.")
    if max(-first, last) > LARGEST_FLOAT32:
        raise InputError(f"Factor {name!r} goes beyond the range of float32. Give it the bounds that really occur.")
    return first, last


def listed_factor(name: str, kind: Kind, values: Iterable[object]) -> Factor:
    """A factor of labels, or of numbers if every value is one."""
    _require_name(name)
    if isinstance(values, str | dict) or not isinstance(values, Iterable):
        raise InputError(f'The values of factor {name!r} are not a list. Write them as ["a", "b"].')
    items = list(islice(values, limits.LISTED_VALUES + 1))
    if not 1 <= len(items) <= limits.LISTED_VALUES:
        raise InputError(f"Factor {name!r} needs from 1 to the limit of {limits.LISTED_VALUES:,} listed values.")
    items = [str(item).lower() if isinstance(item, bool | np.bool_) else item for item in items]
    if all(isinstance(item, str) for item in items):
        factor = Factor(name, kind, len(items), labels=tuple(map(str, items)))
    elif any(isinstance(item, str) for item in items):
        raise InputError(f"Factor {name!r} mixes labels and numbers. Quote all its values or none.")
    else:
        numbers = tuple(exact(item, f"A value of factor {name!r}") for item in items)
        if kind == "numerical" and any(a > b for a, b in pairwise(numbers)):
            raise InputError(f"The values of the numerical factor {name!r} are out of order. List them rising.")
        if max(map(abs, numbers)) > LARGEST_FLOAT32:
            raise InputError(f"Factor {name!r} goes beyond the range of float32. Give it the values that really occur.")
        factor = Factor(name, kind, len(items), numbers=numbers)
        if factor.denominator > 1 and len(set(map(float, numbers))) < len(set(numbers)):
            raise _too_close(name)
    if len(set(factor.labels or factor.numbers or ())) < len(items):
        raise InputError(f"Factor {name!r} lists a value twice. List each once.")
    return factor


def _too_close(name: str) -> InputError:
    return InputError(f"Factor {name!r} has values too close for a float to tell apart. Space them more widely.")


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f'A factor is named {name!r}. Give it a name such as "speed".')
    if name == "action":
        raise InputError("A factor is named 'action', which expressions use for the policy's action. Rename it.")
