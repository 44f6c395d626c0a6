"""Numbers as people read them. JSON and certificates keep every digit."""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

_TYPED_DIGITS = 9  # a number that is this short is taken to be exact, as a grid point or a typed limit is


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, but a whole part is written in full."""
    if 10**digits <= abs(value) + 0.5 < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def reading(value: object) -> str:
    """A factor's value. A long one is rounded to six digits, all shown; a short one or a label stays as it is."""
    if not isinstance(value, float | np.floating) or not math.isfinite(value):
        return str(value)
    if float(f"{value:.{_TYPED_DIGITS}g}") == value or abs(value) >= 1e15:
        return str(value)
    return f"{value:.0f}" if abs(value) >= 1e5 else f"{value:#.6g}"


def percent_at_most(share: float) -> str:
    """Rounded up, so that the bound stays one."""
    rounded = Context(prec=3, rounding=ROUND_CEILING).create_decimal(f"{100 * share:.12g}")
    return f"{float(rounded):g}%"
