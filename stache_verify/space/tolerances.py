"""`--tolerance`: how far each sensor may be off, in its own units."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import Any

from stache_verify.kernel.sensors import Sensors, reach_of
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.space import Space

TypedTolerance = str | Mapping[str, Any]
FROM_DOMAIN, NO_TOLERANCE = "domain", "none"  # words that --tolerance takes in place of amounts


def named_amounts(text: str) -> list[tuple[str, str]]:
    """The pairs in text such as `angle=0.01,x=0.1`, as typed. A part without `=` is a name with an empty amount."""
    return [part.partition("=")[::2] for part in text.strip("{}[]() ").split(",") if part.strip()]


def matching(pattern: object, names: Sequence[str], flag: str) -> list[int]:
    """The places of the names that a pattern such as `joint_*` matches, in any letter case. Empty for a plain name."""
    if pattern in names or not isinstance(pattern, str) or not {"*", "?", "["} & set(pattern):
        return []
    found = [i for i, name in enumerate(names) if fnmatchcase(name.casefold(), pattern.strip().casefold())]
    if not found:
        raise InputError(f"{flag} has the pattern {pattern!r:.80}, which matches no name. {choices(pattern, names)}")
    return found


def chosen_tolerance(space: Space, given: TypedTolerance | None, by_default: bool) -> TypedTolerance | None:
    """What is `given`, or else the domain's own tolerances if it has any and the task takes them `by_default`."""
    if given is None:
        return FROM_DOMAIN if by_default and any(factor.tolerance for factor in space.factors) else None
    return None if _is_word(given, NO_TOLERANCE) else given


def read_tolerance(space: Space, tolerance: TypedTolerance) -> dict[int, Fraction]:
    """Each nonzero tolerance by column, from a mapping, text such as `x=0.1,joint_*=0.01`, or all amounts in order.

    The factors' own tolerances come first, and a later entry overrides an earlier one.
    """
    scale = {column: factor.tolerance for column, factor in enumerate(space.factors)}
    for name, typed in [] if _is_word(tolerance, FROM_DOMAIN) else _entries(space, tolerance):
        if (amount := exact(typed, f"The tolerance of {name}")) < 0:
            raise InputError(f"The tolerance of {name} is negative. Give how far the sensor may be off, either way.")
        scale |= dict.fromkeys(matching(name, space.names, "--tolerance") or [space.column(name)], amount)
    if not any(scale.values()):
        raise InputError(
            "No sensor has a positive tolerance. Give one as --tolerance angle=0.01,x=0.1, or as a factor's "
            "`tolerance` in the domain."
        )
    return {column: amount for column, amount in scale.items() if amount}


def _is_word(tolerance: object, word: str) -> bool:
    return isinstance(tolerance, str) and tolerance.strip().casefold() == word


def _entries(space: Space, tolerance: TypedTolerance) -> list[tuple[str, Any]]:
    if isinstance(tolerance, str):
        parts = named_amounts(tolerance)
        if "=" not in tolerance and len(parts) == len(space):
            parts = [(name, amount) for name, (amount, _) in zip(space.names, parts, strict=True)]
    else:
        parts = list(tolerance.items()) if isinstance(tolerance, Mapping) else []
    if not parts or any(amount == "" for _, amount in parts):
        raise InputError(f"The tolerance is {tolerance!r}. Give a scale for each sensor, as in angle=0.01,x=0.1.")
    return parts


def require_a_step(factor: Factor, amount: Fraction) -> None:
    """Refuse a tolerance of less than a step for a factor of whole values: that sensor could never be wrong."""
    if not factor.fractional and not reach_of(factor, amount):
        raise InputError(
            f"{factor.name} moves in whole steps, and its tolerance of {exact_text(amount)} is less than a step. "
            "Give at least a step, leave it out, or declare the factor `real = true`."
        )


def sensors_of_readings(space: Space, tolerance: Mapping[int, Fraction]) -> Sensors:
    """The sensor error around readings that are not rounded to the grid, such as the rows of a log."""
    for column, amount in tolerance.items():
        factor = space.factors[column]
        if not factor.fractional and (factor.kind != "numerical" or factor.numbers or factor.labels):
            raise InputError(
                f"{factor.name} is no evenly spaced or real quantity, so an error of some size has no meaning for "
                f"it. Leave it out of --tolerance, or end that with {factor.name}=0. An audit without a tolerance "
                "counts changes of any factor."
            )
        require_a_step(factor, amount)
        factor.require_declared("--tolerance")
    return Sensors.tolerating(space.unrounded(), tolerance)
