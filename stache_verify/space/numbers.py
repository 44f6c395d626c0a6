"""Exact numbers: users write decimals, and we never let them become binary floats."""

from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Integral

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError


def exact(value: object, what: str, digits: int = limits.NUMBER_DIGITS) -> Fraction:
    """The decimal that the user wrote: the float 0.1 is one tenth."""
    if isinstance(value, Fraction):
        return value
    refusal = InputError(f"{what} is {str(value)[:80]!r}, not a finite number. Write one such as 3 or -0.25.")
    if isinstance(value, bool) or not isinstance(value, Integral | float | np.floating | Decimal | str):
        raise refusal
    text = str(value).strip().replace("\u2212", "-")
    try:
        if "/" in text and len(text) <= 8 * digits:
            return Fraction(text)
        number = Decimal(text)
    except (InvalidOperation, ValueError, ZeroDivisionError):
        raise refusal from None
    if not number.is_finite():
        raise refusal
    if len(number.as_tuple().digits) > 3 * digits or abs(number.adjusted()) > digits:
        raise InputError(f"{what} is past the limit of {digits} digits. Write a shorter number.")
    return Fraction(number)


def exact_text(number: Fraction) -> str:
    """Text from which `exact` gets the same number back: a decimal where there is one."""
    for places in range(3 * limits.NUMBER_DIGITS):
        if 10**places % number.denominator == 0:
            digits = str(abs(number.numerator) * 10**places // number.denominator).rjust(places + 1, "0")
            return "-" * (number < 0) + (f"{digits[:-places]}.{digits[-places:]}" if places else digits)
    return str(number)
