"""Numbers and states as people read them. JSON and certificates keep every digit."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context

import numpy as np

from stache_verify.kernel.space import State

_TYPED_DIGITS = 9  # a number with at most this many digits, such as a grid point or a user's limit, is shown unrounded


def number(value: float, digits: int = 4) -> str:
    """Round to `digits` significant digits, but never drop digits before the decimal point."""
    if 10**digits <= abs(value) + 0.5 < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def to_digits(value: float, digits: int, up: bool) -> float:
    """The value rounded to `digits` significant digits: upwards if `up`, and otherwise downwards."""
    return float(Context(digits, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(repr(float(value))))


def large(count: int, up: bool = False) -> str:
    """A count as text. From a billion on it is written like 1.234e9, rounded down, or `up` for an upper bound."""
    if count < 10**9:
        return f"{count:,}"
    return f"{Context(4, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(count):e}".replace("+", "")


def reading(value: object) -> str:
    """A factor's value as text. A long number is rounded to six digits; a short one or a label is unchanged."""
    if not isinstance(value, float | np.floating) or not math.isfinite(value):
        return str(value)
    size = abs(float(value))
    if _is_short(value) or size >= 1e15:
        return str(value)
    return f"{value:.0f}" if size >= 1e5 else f"{value:#.6g}"


def precise_reading(value: object) -> str:
    """The value to nine digits, which tell any two float32 apart, or in full if nine would make it look round."""
    if not isinstance(value, float | np.floating) or not math.isfinite(value) or _is_short(value):
        return str(value)
    rounded = f"{value:.{_TYPED_DIGITS}g}"
    return repr(float(value)) if float(rounded) == float(f"{value:.6g}") else rounded


def inward(low: float, high: float) -> tuple[str, str]:
    """The ends of a proved range, rounded so that they stay inside it and keep most of its width."""
    if _is_short(low) and _is_short(high):
        return str(low), str(high)
    for digits in range(6, 17):
        first, last = to_digits(low, digits, up=True), to_digits(high, digits, up=False)
        if last - first >= 0.99 * (high - low):
            return str(first), str(last)
    return str(low), str(high)


def _is_short(value: float | np.floating) -> bool:
    return bool(float(f"{value:.{_TYPED_DIGITS}g}") == value)


def percent_at_most(share: float) -> str:
    """The share as a percentage, rounded up so that it stays an upper bound."""
    rounded = Context(prec=3, rounding=ROUND_CEILING).create_decimal(f"{100 * share:.12g}")
    return f"{float(rounded):g}%"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def shares_text(least: float, most: float) -> str:
    """Bounds on a share, as percentages of four digits, rounded outward. Equal bounds give one rounded percentage."""

    def percent(share: float, rounding: str) -> str:
        return f"{Context(4, rounding).create_decimal(str(share)).scaleb(2).normalize():f}%"

    if least == most:
        return percent(least, ROUND_HALF_EVEN if least < 0.9999 else ROUND_FLOOR)
    return f"from {percent(least, ROUND_FLOOR)} to {percent(most, ROUND_CEILING)}"


def state_text(state: State, separator: str = ",", equals: str = "=") -> str:
    return separator.join(f"{name}{equals}{reading(value)}" for name, value in state.items())


def precise(state: State) -> State:
    """The state with its numbers as text, in enough digits to show a witness that lies just beyond a limit."""
    return {name: precise_reading(value) for name, value in state.items()}
