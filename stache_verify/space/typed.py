"""A state as a user gives it: text, a mapping or a sequence."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, States
from stache_verify.runtime.errors import InputError
from stache_verify.space.space import Space

TypedState = str | Mapping[str, Any] | Sequence[Any] | Array

_PAIR = re.compile(r"\s*([^=]+?)\s*=\s*(.*?)\s*", re.DOTALL)
_JSON_PAIR = re.compile(r"\s*([^:]+?)\s*:\s*(.*?)\s*", re.DOTALL)


def readings(space: Space, state: TypedState) -> list[Fraction]:
    """The exact value of each factor (labels by position), not yet moved to the grid."""
    given: Any = _from_text(space, state) if isinstance(state, str) else state
    if isinstance(given, Mapping):
        by_column = {space.column(name): value for name, value in given.items()}
        if len(by_column) < len(given):
            raise InputError("The state names a factor twice. Give each once.")
        if missing := [name for i, name in enumerate(space.names) if i not in by_column]:
            raise InputError(f"The state has no value for {', '.join(missing)}. Give every factor one.")
        given = [by_column[i] for i in range(len(space))]
    values = list(np.ravel(given)) if isinstance(given, np.ndarray) or not isinstance(given, Sequence) else given
    if len(values) != len(space):
        raise InputError(
            f"The state has {len(values)} values, but the domain has {len(space)} factors: {', '.join(space.names)}. "
            "Give one value for each, with commas between them and a point in decimals."
        )
    return [factor.reading(value) for factor, value in zip(space.factors, values, strict=True)]


def nearest_state(space: Space, values: Sequence[Fraction]) -> States:
    """The grid state nearest to the readings, which must be a valid one."""
    codes = np.array([factor.nearest(value) for factor, value in zip(space.factors, values, strict=True)], np.int64)
    if not space.is_valid(codes[None])[0]:
        rule = (space.valid_text or "")[:300]
        raise InputError(f"The state {space.text(codes)} is not valid. Give one in which this holds: {rule}")
    return codes


def parse_state(space: Space, state: TypedState) -> States:
    return nearest_state(space, readings(space, state))


def _from_text(space: Space, text: str) -> dict[str, str] | list[str]:
    text = text.strip()
    named = _JSON_PAIR if text.startswith("{") and "=" not in text else _PAIR
    while text[:1] + text[-1:] in ("()", "[]", "{}"):
        text = text[1:-1].strip()
    if ";" in text and text.count(";") >= len(space) - 1:
        parts = [re.sub(r"(?<=\d),(?=\d)", ".", part) for part in text.split(";")]
    elif "," in text or len(space) == 1:
        parts = text.split(",")
    else:
        parts = re.sub(r"\s*=\s*", "=", text).split()
    if parts and not parts[-1].strip():
        parts.pop()
    pairs = [pair for part in parts if (pair := named.fullmatch(part))]
    if not pairs:
        return parts
    if len(pairs) < len(parts):
        raise InputError(f"The state {text[:200]!r} names only some of its values. Write name=value for all or none.")
    names = [pair[1] if pair[1] in space.names else pair[1].strip("'\"") for pair in pairs]
    if len(set(names)) < len(names):
        raise InputError("The state names a factor twice. Give each once.")
    return {name: pair[2] for name, pair in zip(names, pairs, strict=True)}
