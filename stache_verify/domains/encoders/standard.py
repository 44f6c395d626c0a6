"""The standard encodings, which any space has."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.arrays import Array, Floats, States
from stache_verify.space.axis import RealAxis
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.observation import Encoder, ObservationSpec
from stache_verify.space.space import Space

STANDARD = ("vector", "index", "one_hot_index", "one_hot")

_TABLE_VALUES = 1 << 16  # up to here a factor's float32 values are looked up, which is quicker than dividing


class VectorEncoder(Encoder):
    """The factors' own values as float32, a label as its position. `items` reorders them and adds constants."""

    name = "vector"
    pinned = True
    separable = True
    columns: tuple[int | None, ...]

    def __init__(self, space: Space, items: Sequence[object] | None = None) -> None:
        self.space = space
        self._items = None if items is None else _read_items(space, items)
        entries = range(len(space)) if self._items is None else self._items
        self.columns = tuple(entry if isinstance(entry, int) else None for entry in entries)
        self._constants = np.array([0 if isinstance(e, int) else float(e) for e in entries]).astype(np.float32)
        self._entries: dict[int, list[int]] = {}
        for entry, column in enumerate(self.columns):
            if column is not None:
                self._entries.setdefault(column, []).append(entry)
        ranges = [_whole_range(space.factors[e]) if isinstance(e, int) else _whole_constant(e) for e in entries]
        whole = tuple(bounds for bounds in ranges if bounds is not None)
        self.spec = ObservationSpec("array", (len(ranges),), whole=whole if len(whole) == len(ranges) else None)

    @cached_property
    def _tables(self) -> dict[int, Array]:
        factors = ((column, self.space.factors[column]) for column in self._entries)
        return {i: f.floats(np.arange(f.size)).astype(np.float32) for i, f in factors if f.size <= _TABLE_VALUES}

    def encode(self, states: States) -> Array:
        observations = self._blank(len(states))
        for column, entries in self._entries.items():
            table, codes = self._tables.get(column), states[:, column]
            values = self.space.factors[column].floats(codes) if table is None else table[codes]
            for entry in entries:
                observations[:, entry] = values
        return observations

    def encode_between(self, values: Floats) -> Array:
        observations = self._blank(len(values))
        for column, entries in self._entries.items():
            observations[:, entries] = values[:, column, None]
        return observations

    def _blank(self, count: int) -> Array:
        observations = np.empty((count, len(self.columns)), np.float32)
        if None in self.columns:
            observations[:] = self._constants
        return observations

    def items(self) -> list[Any] | None:
        """Exact JSON: a factor's name, or {"constant": text}."""
        if self._items is None:
            return None
        return [self.space.names[e] if isinstance(e, int) else {"constant": exact_text(e)} for e in self._items]


class IndexEncoder(Encoder):
    """The state's row-major rank."""

    name = "index"
    pinned = True

    def __init__(self, space: Space) -> None:
        if space.rank_type is not np.int64:
            raise InputError(f"The domain's {space.size:,} states are too many for an index. Use a vector encoding.")
        self.space = space
        self.spec = ObservationSpec("index", dtype="int64", count=space.size)
        self.separable = _one_factor(space)

    def encode(self, states: States) -> Array:
        return self.space.rank(states)


class OneHotIndexEncoder(Encoder):
    """A one at the state's rank."""

    name = "one_hot_index"
    pinned = True

    def __init__(self, space: Space) -> None:
        self.space = space
        self.spec = _one_hot_spec(self.name, space.size)
        self.separable = _one_factor(space)

    def encode(self, states: States) -> Array:
        observations = np.zeros((len(states), self.space.size), np.float32)
        observations[np.arange(len(states)), self.space.rank(states)] = 1
        return observations


class OneHotEncoder(Encoder):
    """A one-hot block for each factor, joined in order."""

    name = "one_hot"
    pinned = True
    separable = True

    def __init__(self, space: Space) -> None:
        self.spec = _one_hot_spec(self.name, int(space.sizes.sum()))
        self._starts = np.cumsum(space.sizes) - space.sizes

    def encode(self, states: States) -> Array:
        observations = np.zeros((len(states), *self.spec.shape), np.float32)
        np.put_along_axis(observations, states + self._starts, 1, axis=1)
        return observations


def standard_encoder(space: Space, name: object) -> Encoder:
    kinds = {kind.name: kind for kind in (VectorEncoder, IndexEncoder, OneHotIndexEncoder, OneHotEncoder)}
    if spelling(name) not in kinds:
        raise InputError(f"There is no encoding {str(name)[:80]!r}. {choices(str(name), STANDARD)}")
    return kinds[spelling(name)](space)


def spelling(name: object) -> str:
    """An encoding's name as we write it."""
    return str(name).strip().lower().replace("-", "_")


def _read_items(space: Space, items: Sequence[object]) -> list[int | Fraction]:
    """A factor's column, or a constant."""
    if not isinstance(items, list | tuple) or not 1 <= len(items) <= limits.OBSERVATION_ENTRIES:
        raise InputError(
            f"`items` needs from 1 to the limit of {limits.OBSERVATION_ENTRIES:,} factor names and numbers. "
            'Write it as ["x", "y", 0.0].'
        )
    entries: list[int | Fraction] = [
        space.column(item) if isinstance(item, str) else exact(item, "An entry of `items`") for item in items
    ]
    if any(abs(float(entry)) > float(np.finfo(np.float32).max) for entry in entries):
        raise InputError(
            "A constant in `items` goes beyond the range of float32. Give the number that the policy sees."
        )
    return entries


def _whole_range(factor: Factor) -> tuple[int, int] | None:
    if factor.denominator != 1 or isinstance(factor.axis, RealAxis):
        return None
    values = factor.numbers or (factor.low, factor.number(factor.size - 1))
    return int(np.float32(float(min(values)))), int(np.float32(float(max(values))))


def _whole_constant(number: Fraction) -> tuple[int, int] | None:
    seen = int(np.float32(float(number)))
    return (seen, seen) if number.denominator == 1 else None


def _one_factor(space: Space) -> bool:
    return int((space.sizes > 1).sum()) <= 1


def _one_hot_spec(name: str, width: int) -> ObservationSpec:
    if width > limits.OBSERVATION_ENTRIES:
        raise InputError(
            f"The encoding {name} would have {width:,} entries; the limit is {limits.OBSERVATION_ENTRIES:,}. "
            "Use another encoding, or fewer values."
        )
    return ObservationSpec("array", (width,), whole=((0, 1),) * width)
