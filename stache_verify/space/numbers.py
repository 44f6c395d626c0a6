"""Exact numbers: users write decimals, and we never let them become binary floats."""

import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Integral

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def exact(value: object, what: str, digits: int = limits.NUMBER_DIGITS) -> Fraction:
    """The decimal that the user wrote: the float 0.1 is one tenth."""
    if isinstance(value, Fraction):
        return value
    number = Decimal("nan")
    if isinstance(value, Integral | float | np.floating | Decimal | str) and not isinstance(value, bool):
        text = str(value).strip().replace("\u2212", "-")
        with suppress(InvalidOperation, ValueError, ZeroDivisionError):
            if "/" in text and len(text) <= 8 * digits:
                return Fraction(text)
            number = Decimal(text)
    if not number.is_finite():
        raise InputError(f"{what} is {str(value)[:80]!r}, not a finite number. Write one such as 3 or -0.25.")
    if len(number.as_tuple().digits) > 3 * digits or abs(number.adjusted()) > digits:
        raise InputError(f"{what} is past the limit of {digits} digits. Write a shorter number.")
    return Fraction(number)


def float32_from(number: Fraction) -> float:
    """The least float32 that is not below the number, or else the greatest float32."""
    nearest = np.float32(min(max(float(number), -LARGEST_FLOAT32), LARGEST_FLOAT32))
    return float(nearest if Fraction(float(nearest)) >= number else np.nextafter(nearest, np.float32(LARGEST_FLOAT32)))


def exact_text(number: Fraction) -> str:
    """Text from which `exact` gets the same number back: a decimal where there is one."""
    twos = (number.denominator & -number.denominator).bit_length() - 1
    places = max(twos, round(math.log(number.denominator >> twos, 5)))
    if places >= 3 * limits.NUMBER_DIGITS or 10**places % number.denominator:
        return str(number)
    digits = str(abs(number.numerator) * 10**places // number.denominator).rjust(places + 1, "0")
    return "-" * (number.numerator < 0) + (f"{digits[:-places]}.{digits[-places:]}" if places else digits)
