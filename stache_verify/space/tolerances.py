"""`--tolerance`: how far each sensor may be off, in its own units."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from stache_verify.runtime.errors import InputError
from stache_verify.space.numbers import exact
from stache_verify.space.space import Space

TypedTolerance = str | Mapping[str, Any]


def read_tolerance(space: Space, tolerance: TypedTolerance) -> dict[int, Fraction]:
    """By column, without the zeros. From a mapping, `angle=0.01,x=0.1`, or an amount for each factor in order."""
    if isinstance(tolerance, str):
        parts = [part.partition("=")[::2] for part in tolerance.strip("{}[]() ").split(",") if part.strip()]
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
