"""`--tolerance`: how far each sensor may be off, in its own units."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from stache_verify.kernel.sensors import Sensors, reach_of
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.space import Space

TypedTolerance = str | Mapping[str, Any]


def named_amounts(text: str) -> list[tuple[str, str]]:
    """The pairs in text such as `angle=0.01,x=0.1`, as typed. A part without `=` is a name with an empty amount."""
    return [part.partition("=")[::2] for part in text.strip("{}[]() ").split(",") if part.strip()]


def read_tolerance(space: Space, tolerance: TypedTolerance) -> dict[int, Fraction]:
    """Each nonzero tolerance by column, from a mapping, text such as `angle=0.01,x=0.1`, or all amounts in order."""
    if isinstance(tolerance, str):
        parts = named_amounts(tolerance)
        if "=" not in tolerance and len(parts) == len(space):
            parts = [(name, amount) for name, (amount, _) in zip(space.names, parts, strict=True)]
    else:
        parts = list(tolerance.items()) if isinstance(tolerance, Mapping) else []
    if not parts or any(amount == "" for _, amount in parts):
        raise InputError(f"The tolerance is {tolerance!r}. Give a scale for each sensor, as in angle=0.01,x=0.1.")
    scale = {space.column(name): exact(amount, f"The tolerance of {name}") for name, amount in parts}
    if len(scale) < len(parts) or min(scale.values()) < 0 or not any(scale.values()):
        raise InputError("The tolerance needs each sensor once, with a positive scale. Give it as angle=0.01,x=0.1.")
    return {column: unit for column, unit in sorted(scale.items()) if unit}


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
                "it. Leave it out of --tolerance; an audit without that flag counts changes of any factor."
            )
        require_a_step(factor, amount)
        factor.require_declared("--tolerance")
    return Sensors.tolerating(space.unrounded(), tolerance)
