"""Interval arithmetic for following one run: a real number is an exact fraction, or lies between two decimals.

Every rounding is outward, so a comparison that is answered has that answer in real arithmetic.
"""

import operator
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext
from fractions import Fraction
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from ..language.formulas import Formulas, atan2_by

_EXACT = {"add": operator.add, "subtract": operator.sub}
_EXACT |= {"multiply": operator.mul, "divide": operator.truediv}
_BITS = 256  # a fraction with a longer numerator or denominator is rounded to an interval of decimals
_LARGEST_ANGLE = 2**100
_SATURATED = 1000  # from here on, tanh is within 1e-868 of its limit


class Real(NamedTuple):
    """A number from `low` to `high`. The two ends are either the same Fraction, or both Decimals."""

    low: Any
    high: Any

    @staticmethod
    def exactly(number: Fraction | Decimal | float) -> "Real":
        return Real(fraction := Fraction(number), fraction)

    @property
    def exact(self) -> bool:
        return type(self.low) is Fraction


_ZERO, _ONE, _TWO = Real.exactly(0), Real.exactly(1), Real.exactly(2)


class Reals:
    """The operations of a plant's terms, with `digits` significant digits (at most 800).

    None stands for a number that may be undefined, and for a condition that the intervals do not decide.
    """

    def __init__(self, digits: int) -> None:
        self.digits = digits
        self.down = Context(digits, ROUND_FLOOR, Emin=-9999, Emax=9999, traps=[])
        self.up = Context(digits, ROUND_CEILING, Emin=-9999, Emax=9999, traps=[])

    def values(self, formulas: Formulas, given: Sequence[Real]) -> list[Any]:
        """A Real, a bool or None for each of the formulas' results."""
        found = formulas.interpret({term.operation: partial(self.do, term.operation) for term in formulas.terms}, given)
        return [found[place] for place in formulas.results]

    def do(self, operation: str, *operands: Any) -> Any:
        if operation == "if":
            return None if operands[0] is None else operands[1 if operands[0] else 2]
        if operation in ("and", "or") and (operation == "or") in operands:
            return operation == "or"
        if None in operands:
            return None
        if operation in ("and", "or", "not"):
            return operands[0] != (operation == "not")
        if operation in _EXACT:
            return self.arithmetic(operation, *operands)
        return getattr(self, operation)(*operands)

    def decimals(self, x: Real) -> Real:
        if not x.exact:
            return x
        ratio = x.low.as_integer_ratio()
        return Real(self.down.divide(*ratio), self.up.divide(*ratio))

    def arithmetic(self, operation: str, a: Real, b: Real) -> Real | None:
        if operation == "divide" and b.low <= 0 <= b.high:
            return None
        if a.exact and b.exact:
            result = Real(number := _EXACT[operation](a.low, b.low), number)
            short = max(map(int.bit_length, number.as_integer_ratio())) <= _BITS
            return result if short else _finite(*self.decimals(result))
        a, b = self.decimals(a), self.decimals(b)
        below, above = getattr(self.down, operation), getattr(self.up, operation)
        return _finite(min(below(x, y) for x in a for y in b), max(above(x, y) for x in a for y in b))

    def at_most(self, a: Real, b: Real) -> bool | None:
        return True if a.high <= b.low else False if a.low > b.high else None

    def less(self, a: Real, b: Real) -> Any:
        return self.do("not", self.at_most(b, a))

    def equal(self, a: Real, b: Real) -> Any:
        return self.do("and", self.at_most(a, b), self.at_most(b, a))

    def constant(self, number: Fraction) -> Real:
        return Real(number, number)

    def negate(self, x: Real) -> Real:
        return Real.exactly(-x.low) if x.exact else Real(x.high.copy_negate(), x.low.copy_negate())

    def max(self, a: Real, b: Real) -> Real:
        if a.high <= b.low or b.high <= a.low:
            return b if a.high <= b.low else a
        return Real(*map(max, self.decimals(a), self.decimals(b)))

    def min(self, a: Real, b: Real) -> Real:
        return self.negate(self.max(self.negate(a), self.negate(b)))

    def abs(self, x: Real) -> Real:
        return self.max(self.max(x, self.negate(x)), _ZERO)

    def clip(self, x: Real, least: Real, most: Real) -> Real:
        return self.min(self.max(x, least), most)

    def power(self, x: Real, exponent: int) -> Any:
        """By repeated squaring. The exponent is a whole number, 2 or more."""
        result = _ONE
        for bit in f"{exponent:b}":
            result = self.do("multiply", *[self.do("abs", result)] * 2)
            result = self.do("multiply", result, x) if bit == "1" else result
        return result

    def sqrt(self, x: Real) -> Real | None:
        if x.low < 0:
            return None
        root = Real.exactly(self.down.sqrt(self.decimals(x).low))
        return root if root.low**2 == x.low == x.high else self._rising(self.down.sqrt, x)

    def exp(self, x: Real) -> Real | None:
        return _ONE if x.low == x.high == 0 else self._rising(self.down.exp, x)

    def log(self, x: Real) -> Real | None:
        if x.low <= 0:
            return None
        return _ZERO if x.low == x.high == 1 else self._rising(self.down.ln, x)

    def _rising(self, function: Callable[[Decimal], Decimal], x: Real) -> Real | None:
        """Apply an increasing function. Decimal's functions always round to nearest, so each end is moved out."""
        low, high = map(function, self.decimals(x))
        return _finite(self.down.next_minus(low), self.up.next_plus(high))

    def tanh(self, x: Real) -> Any:
        x = self.clip(x, Real.exactly(-_SATURATED), Real.exactly(_SATURATED))
        growth = self.do("exp", self.do("multiply", _TWO, x))
        return self.do("subtract", _ONE, self.do("divide", _TWO, self.do("add", growth, _ONE)))

    def atan(self, x: Real) -> Any:
        """Halving the angle eight times brings x below 0.01. What the series then omits is less than its next term."""
        for _ in range(8):
            x = self.do("divide", x, self.do("add", _ONE, self.do("sqrt", self.do("add", _ONE, self.power(x, 2)))))
            if x is None:
                return None
        total, power, factor = _ZERO, x, self.negate(self.power(x, 2))
        for n in range(1, self.digits, 2):
            total = self.do("add", total, self.do("divide", power, Real.exactly(n)))
            power = self.do("multiply", power, factor)
        if power is None or not self.abs(x).high < 1:
            return None
        most = self.abs(power)
        return self.do("multiply", Real.exactly(256), self.do("add", total, Real(self.negate(most).low, most.high)))

    def atan2(self, y: Real, x: Real) -> Any:
        if y.low == y.high == 0:
            return _ZERO if x.low >= 0 else self.pi() if x.high < 0 else None
        return atan2_by(self.do, y, x)

    def cos(self, x: Real) -> Real | None:
        return _ONE if x.low == x.high == 0 else self._wave(x, 0)

    def sin(self, x: Real) -> Real | None:
        return x if x.low == x.high == 0 else self._wave(x, 1)

    def _wave(self, x: Real, which: int) -> Real | None:
        """The cosine (`which` is 0) or the sine (1). No slope exceeds 1, so the width of x bounds their change."""
        low, high = self.decimals(x)
        if not -_LARGEST_ANGLE < low < _LARGEST_ANGLE:
            return None
        error = self.up.add(self.up.subtract(high, low), Decimal(f"1e-{self.digits}"))
        return self._around(_cosine_and_sine(low, self.digits)[which], error)

    def pi(self) -> Real | None:
        return self._pi

    @cached_property
    def _pi(self) -> Real | None:
        """By iterating x + sin(x) from 3. Each round cubes the error, until only that of the rounding is left."""
        near = Decimal(3)
        for _ in range(8):
            near = self.down.add(near, _cosine_and_sine(near, self.digits)[1])
        return self._around(near, Decimal(f"1e{2 - self.digits}"))

    def _around(self, middle: Decimal, error: Decimal) -> Real | None:
        return _finite(self.down.subtract(middle, error), self.up.add(middle, error))


def _finite(low: Decimal, high: Decimal) -> Real | None:
    return Real(low, high) if low.is_finite() and high.is_finite() else None


def _cosine_and_sine(angle: Decimal, digits: int) -> tuple[Decimal, Decimal]:
    """Both to within 10^-digits: the Taylor series at a small fraction of the angle, then double-angle formulas.

    The series has fewer than 1,000 terms, and each doubling about doubles the error. So the working precision has ten
    more digits for the series, and one more for each doubling.
    """
    doublings = int(angle).bit_length() + 4
    precision = digits + 10 + doublings
    with localcontext(Context(precision)):
        part, term, sums = angle / 2**doublings, Decimal(1), [Decimal(0)] * 4
        for n in count():
            sums[n % 4] += term
            term = term * part / (n + 1)
            if not term or term.adjusted() < -precision:
                break
        cosine, sine = sums[0] - sums[2], sums[1] - sums[3]
        for _ in range(doublings):
            cosine, sine = cosine * cosine - sine * sine, 2 * cosine * sine
    return cosine, sine
