"""The vector encoding: the factors' own values, constants and real expressions, as float32."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, States
from stache_verify.kernel.axis import RealAxis
from stache_verify.kernel.language.formulas import Formulas
from stache_verify.kernel.language.real_parser import RealParser
from stache_verify.kernel.plant.model import Limits
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.expression_errors import as_input_errors
from stache_verify.space.factor import Factor
from stache_verify.space.named_states import values_text
from stache_verify.space.numbers import LARGEST_FLOAT32, exact, exact_text
from stache_verify.space.observation import Encoder, Observations, ObservationSpec
from stache_verify.space.space import Space

Item = int | Fraction | str  # a factor's column, a constant, or the text of a real expression

_TABLE_VALUES = 1 << 16  # a factor with at most this many values gets a lookup table from code to float32, for speed


class VectorEncoder(Encoder):
    """A vector of `items`, by default all factors in order. A label becomes its index; expressions use float64."""

    name = "vector"
    pinned = True
    columns: tuple[int | None, ...]

    def __init__(
        self, space: Space, items: Sequence[object] | None = None, parameters: Mapping[str, Limits] | None = None
    ) -> None:
        """The items may use a plant's `parameters`. If a state lacks them, each is at the middle of its range."""
        self.space, self._listed, self._parameters = space, items is not None, parameters or {}
        self._items: Sequence[Item] = range(len(space)) if items is None else _read_items(space, items)
        self.separable = not any(isinstance(item, str) for item in self._items)
        self.formulas = None if self.separable else self.as_formulas()
        self.with_parameters = self.as_formulas(of_parameters=True) if parameters else None
        self.columns = tuple(item if isinstance(item, int) else None for item in self._items)
        self._constants = np.array([float(i) if isinstance(i, Fraction) else 0 for i in self._items]).astype(np.float32)
        self._entries: dict[int, list[int]] = {}  # by factor: the entries that show it
        for entry, column in enumerate(self.columns):
            if column is not None:
                self._entries.setdefault(column, []).append(entry)
        self.ranges = [self._whole(item) for item in self._items]  # (least, greatest) for whole-number entries
        self.indices: list[int] = []  # the factors that are Discrete parts of a dict observation
        whole = tuple(filter(None, self.ranges))
        width = len(self._items)
        self.spec = ObservationSpec("array", (width,), whole=whole if len(whole) == width else None)

    @property
    def assumptions(self) -> tuple[str, ...]:
        used = self.with_parameters.used if self.with_parameters else ()
        return tuple(
            f"Outside the plant's runs, the observation takes the parameter {name} at the middle of its range."
            for column, name in enumerate(self._parameters, len(self.space))
            if column in used
        )

    def as_formulas(self, of_parameters: bool = False) -> Formulas:
        """Every entry as a real expression in the factors, followed with `of_parameters` by the plant's parameters."""
        labels = {factor.name: factor.labels for factor in self.space.factors if factor.labels}
        parser = RealParser(
            [*self.space.names, *(self._parameters if of_parameters else ())], labels, self.space.shorthands
        )
        for name, ends in () if of_parameters else self._parameters.items():
            parser.let(name, exact_text(Fraction(sum(ends), 2)), f"the parameter {name}")

        def place(item: Item) -> int:
            if isinstance(item, str):
                return parser.number(item, f"the observation's item {item[:80]!r}")
            return parser.variable(item) if isinstance(item, int) else parser.constant(item)

        with as_input_errors():
            return parser.formulas([place(item) for item in self._items])

    def encode(self, states: States) -> Observations:
        if self.formulas is not None:
            return self.spec.fold(self._computed(self.formulas, self.space.floats(states)))
        observations = self._blank(len(states))
        for column, entries in self._entries.items():
            table, codes = self._tables.get(column), states[:, column]
            values = self.space.factors[column].floats(codes) if table is None else table[codes]
            for entry in entries:
                observations[:, entry] = values
        return self.spec.fold(observations)

    def encode_between(self, values: Floats) -> Observations | None:
        """Encode values off the grid. None if a factor that serves as an index is not a whole number."""
        if (values[:, self.indices] % 1).any():
            return None
        if self.with_parameters is not None and values.shape[1] == self.with_parameters.width:
            return self.spec.fold(self._computed(self.with_parameters, values))
        if self.formulas is not None:
            return self.spec.fold(self._computed(self.formulas, values))
        observations = self._blank(len(values))
        entries = [entry for entry, column in enumerate(self.columns) if column is not None]
        observations[:, entries] = values[:, [column for column in self.columns if column is not None]]
        return self.spec.fold(observations)

    def items(self) -> list[Any] | None:
        """The items as exact JSON (a factor's name, {"constant": text} or {"expression": text}), if any were given."""
        return list(map(self._described, self._items)) if self._listed else None

    @cached_property
    def _tables(self) -> dict[int, Array]:
        factors = ((column, self.space.factors[column]) for column in self._entries)
        return {i: f.floats(np.arange(f.size)).astype(np.float32) for i, f in factors if f.size <= _TABLE_VALUES}

    def _blank(self, count: int) -> Array:
        observations = np.empty((count, len(self.columns)), np.float32)
        if None in self.columns:
            observations[:] = self._constants
        return observations

    def _computed(self, formulas: Formulas, values: Floats) -> Array:
        with np.errstate(over="ignore"):
            observations = formulas.evaluate(values).astype(np.float32)
        if not np.isfinite(observations).all():
            row, entry = np.argwhere(~np.isfinite(observations))[0]
            raise InputError(
                f"The observation's item {str(self._items[entry])[:80]!r} has no finite float32 value at "
                f"{values_text(self.space, values[row])}. Guard it as the environment does, with max or clip, or "
                "leave such states out of the domain."
            )
        return observations

    def _described(self, item: Item) -> Any:
        if isinstance(item, int):
            return self.space.names[item]
        return {"expression": item} if isinstance(item, str) else {"constant": exact_text(item)}

    def _whole(self, item: Item) -> tuple[int, int] | None:
        """The item's least and greatest value, if all its values are known to be whole."""
        if isinstance(item, int):
            return _whole_range(self.space.factors[item])
        return (_as_float32(item),) * 2 if isinstance(item, Fraction) and item.denominator == 1 else None


def _read_items(space: Space, items: Sequence[object]) -> list[Item]:
    if not isinstance(items, list | tuple) or not 1 <= len(items) <= limits.OBSERVATION_ENTRIES:
        raise InputError(
            f"`items` needs from 1 to the limit of {limits.OBSERVATION_ENTRIES:,} factor names, numbers and "
            'expressions. Write it as ["x", "cos(angle)", 0.0].'
        )
    entries = [_read_item(space, item) for item in items]
    if any(abs(float(entry)) > LARGEST_FLOAT32 for entry in entries if isinstance(entry, Fraction)):
        raise InputError(
            "A constant in `items` goes beyond the range of float32. Give the number that the policy sees."
        )
    return entries


def _read_item(space: Space, item: object) -> Item:
    """A factor's column, a constant or an expression. A text that names a factor is always read as that factor."""
    if isinstance(item, list | tuple):
        raise InputError("`items` holds a list. Write all the entries in one list, row by row, and give `shape`.")
    if not isinstance(item, str):
        return exact(item, "An entry of `items`")
    try:
        return space.column(item)
    except InputError:
        return item


def _whole_range(factor: Factor) -> tuple[int, int] | None:
    if factor.denominator != 1 or factor.measured or isinstance(factor.axis, RealAxis):
        return None
    return _as_float32(factor.extremes[0]), _as_float32(factor.extremes[1])


def _as_float32(whole: Fraction) -> int:
    """The whole number as the policy sees it: float32 rounds a large one."""
    return int(np.float32(float(whole)))
