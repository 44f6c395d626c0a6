"""`--tolerance`: how far each sensor may be off, in its own units."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import Any, TypeVar

from stache_verify.kernel.sensors import Sensors, reach_of
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.space import Space

TypedTolerance = str | Mapping[str, Any]
FROM_DOMAIN, NO_TOLERANCE = "domain", "none"  # words that --tolerance takes in place of amounts

T = TypeVar("T")


def named_amounts(text: str) -> list[tuple[str, str]]:
    """The pairs in text such as `angle=0.01,x=0.1`, as typed. A part without `=` is a name with an empty amount."""
    inner = text.strip("{}() ")
    inner = inner[1:-1] if inner.startswith("[") and inner.endswith("]") else inner
    return [part.partition("=")[::2] for part in inner.split(",") if part.strip()]


def is_pattern(name: str) -> bool:
    return not {"*", "?", "["}.isdisjoint(name)


def by_place(entries: Iterable[tuple[Any, T]], names: Sequence[str], flag: str, noun: str) -> dict[int, T]:
    """From (name, amount) entries, the amounts by index in `names`. Case is ignored, and `joint_*` is a pattern.

    A later entry overrides an earlier one where a pattern is involved. The same name twice is taken for a mistake.
    """
    folded, amounts, seen = [name.casefold() for name in names], dict[int, T](), set[object]()
    for typed, amount in entries:
        name = typed if typed in names else str(typed).strip()
        named = [names.index(name)] if name in names else [i for i, own in enumerate(folded) if own == name.casefold()]
        places = named or [i for i, own in enumerate(folded) if fnmatchcase(own, name.casefold())]
        if not places and is_pattern(name):
            raise InputError(f"{flag} has the pattern {name!r:.80}, which matches no name. {choices(name, names)}")
        if not places or len(named) > 1:
            raise InputError(f"There is no {noun} {name!r:.80}, which {flag} names. {choices(name, names)}")
        if (key := named[0] if named else name) in seen:
            raise InputError(f"{flag} names a {noun} twice: {name:.80}. Give each once.")
        seen.add(key)
        amounts |= dict.fromkeys(places, amount)
    return amounts


def chosen_tolerance(space: Space, given: TypedTolerance | None, by_default: bool) -> TypedTolerance | None:
    """The `given` tolerance, or else FROM_DOMAIN if `by_default` and the domain has tolerances. None for no error."""
    if given is None:
        return FROM_DOMAIN if by_default and any(factor.tolerance for factor in space.factors) else None
    return None if _is_word(given, NO_TOLERANCE) else given


def read_tolerance(space: Space, tolerance: TypedTolerance) -> dict[int, Fraction]:
    """Each nonzero tolerance by column, from a mapping, text such as `x=0.1,joint_*=0.01`, or all amounts in order.

    A factor that is not named keeps the domain's tolerance, and a later entry overrides an earlier one.
    """
    scale = {column: factor.tolerance for column, factor in enumerate(space.factors)}
    entries = [] if _is_word(tolerance, FROM_DOMAIN) else _entries(space, tolerance)
    amounts = [(name, sensor_amount(name, typed)) for name, typed in entries]
    scale |= by_place(amounts, space.names, "--tolerance", "factor")
    if not any(scale.values()):
        raise InputError(
            "No sensor has a positive tolerance. Give one as --tolerance angle=0.01,x=0.1, or as a factor's "
            "`tolerance` in the domain."
        )
    return {column: amount for column, amount in scale.items() if amount}


def sensor_amount(name: str, typed: object) -> Fraction:
    if (amount := exact(typed, f"The tolerance of {name}")) < 0:
        raise InputError(f"The tolerance of {name} is negative. Give how far the sensor may be off, either way.")
    return amount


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
