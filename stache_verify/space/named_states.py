"""States as a user's functions take and give them: by name, in the factors' own units."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States
from stache_verify.kernel.factors import Dimension
from stache_verify.kernel.space import State
from stache_verify.runtime.budget import users_code
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

# Relative error allowed in a grid value that the user's code computed: a few units in the last place.
_NOISE_32, _NOISE_64 = 4 * 2.0**-23, 4096 * 2.0**-52
_NOISE_OF_STEP = 1e-3  # the error allowed is never more than this share of a step
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d._eE+-]*\s*")


class Label(str):
    """A label that also equals its position in the factor's list. Otherwise `action == 0` would be silently false."""

    position: int

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) if isinstance(other, str) else self.position == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __index__(self) -> int:
        return self.position


class Positions(np.ndarray):
    """An array of labels, stored as their positions, that can also be compared with the labels' names."""

    labels: tuple[str, ...]

    def __array_finalize__(self, source: Any) -> None:
        self.labels = getattr(source, "labels", ())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin and len(args) > 1 and args[0] is self:
            return np.isin(np.asarray(self), [self._position(item) for item in args[1]], *args[2:], **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == self._position(other)

    def __ne__(self, other: Any) -> Any:
        return np.asarray(self) != self._position(other)

    def _position(self, value: Any) -> Any:
        if isinstance(value, str) and value not in self.labels:
            raise InputError(f"There is no label {value!r}. {choices(value, self.labels)}")
        return self.labels.index(value) if isinstance(value, str) else value


def is_batched(function: object) -> bool:
    """Whether it is marked with `batched`. A `functools.partial` of such a function is batched too."""
    inner = function.func if isinstance(function, functools.partial) else None
    return bool(getattr(function, "batched", getattr(inner, "batched", False)))


def call(function: Callable[..., Any], what: str, where: Callable[[], str], *arguments: Any) -> Any:
    """Run the user's function; whatever it raises is bad input."""
    with users_code(what):
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".rstrip(".: ")
            raise InputError(f"The domain's {what} ({where()}) raised {cause}. Fix it.") from error


def _true_position(factor: Factor) -> int | None:
    """The position of "true", if the labels are false and true. Users get a bool, since "false" would be truthy."""
    return factor.labels.index("true") if factor.labels in (("false", "true"), ("true", "false")) else None


def as_column(factor: Factor, values: Array) -> Array:
    """One factor's values as a user's batched function gets them: whole numbers as integers, labels as positions."""
    if (true := _true_position(factor)) is not None:
        return np.asarray(values == true)
    if factor.labels is not None:
        column = values.astype(np.int64).view(Positions)
        column.labels = factor.labels
        return column
    small = max(map(abs, factor.extremes)) < 2**53
    return values.astype(np.int64 if factor.denominator == 1 and small and not factor.measured else np.float64)


def as_values(factor: Factor, values: Array) -> list[Any]:
    """One factor's values as Python objects, for a user's function that takes one state at a time."""
    if factor.labels is None or _true_position(factor) is not None:
        return list(as_column(factor, values).tolist())
    labels = _labels(factor.labels)
    return [labels[position] for position in values.astype(np.int64).tolist()]


@functools.lru_cache(maxsize=1024)
def _labels(names: tuple[str, ...]) -> list[str]:
    if any(_NUMBER.fullmatch(name) for name in names):  # plain strings, so that int("3") is 3 and not its position
        return list(names)
    labels = [Label(name) for name in names]
    for position, label in enumerate(labels):
        label.position = position
    return list(labels)


def as_batch(space: Space, values: Floats) -> dict[str, Array]:
    return {factor.name: as_column(factor, values[:, i]) for i, factor in enumerate(space.factors)}


def as_dicts(space: Space, values: Floats) -> list[dict[str, Any]]:
    columns = [as_values(factor, values[:, i]) for i, factor in enumerate(space.factors)]
    return [dict(zip(space.names, row, strict=True)) for row in zip(*columns, strict=True)]


def in_order(space: Space, state: Any, what: str) -> Sequence[Any]:
    """A state's values in the factors' order, from a dict by name, a sequence, or the value of the only factor."""
    if isinstance(state, Mapping):
        if len(state) == len(space) and all(name in state for name in space.names):
            return [state[name] for name in space.names]
        if unknown := [str(name) for name in state if name not in space.names]:
            raise InputError(f"{what} names {unknown[0]!r}, which is no factor. {choices(unknown[0], space.names)}")
        missing = ", ".join(name for name in space.names if name not in state)
        raise InputError(f"{what} has no value for {missing}. Give every factor one, as in {{**state, 'x': 1}}.")
    listed = isinstance(state, tuple | list) or (isinstance(state, np.ndarray) and state.ndim > 0)
    values = list(state) if listed else [state]
    if len(values) != len(space) or state is None:
        raise InputError(
            f"{what} is {str(state)[:120]}. Give a dict with a value for each of {', '.join(space.names)}."
        )
    return values


def as_numbers(factor: Factor, values: Any, what: str) -> Floats:
    """The float64 of each value; for a label, its position."""
    try:
        if (true := _true_position(factor)) is not None and np.asarray(values).dtype.kind in "biuf":
            truths = np.asarray(values, np.float64)
            return truths if true else 1 - truths
        if factor.labels is not None and not (isinstance(values, np.ndarray) and values.dtype.kind in "iuf"):
            items = np.asarray(values, object)
            known: dict[str, float] = {}
            for item in items.flat:
                if str(item) not in known:
                    known[str(item)] = float(factor.reading(item))
            return np.array([known[str(item)] for item in items.flat]).reshape(items.shape)
        return np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} has a bad value for {factor.name}: {error}") from None


def as_row(space: Space, state: Any, what: str) -> Floats:
    """One state from the user's code, as a number for each factor."""
    given = zip(space.factors, in_order(space, state, what), strict=True)
    numbers = [as_numbers(factor, value, what) for factor, value in given]
    if any(number.size != 1 or not np.isfinite(number) for number in numbers):
        raise InputError(f"{what} is {str(state)[:120]}. Give each factor one finite value.")
    return np.array([number.item() for number in numbers])


def nearest_codes(factor: Dimension, numbers: Floats) -> Ints:
    """The code of the nearest value; beyond the range, that of its end."""
    if factor.numbers is None:
        steps = np.nan_to_num((numbers - float(factor.low)) / float(factor.step))
        return np.clip(np.floor(steps + 0.5), 0, factor.size - 1).astype(np.int64)
    table = factor.floats(np.arange(factor.size))
    order = np.argsort(table)
    return order[np.searchsorted((table[order][1:] + table[order][:-1]) / 2, numbers, side="right")]


def snap(factor: Factor, numbers: Floats) -> tuple[Ints, Mask]:
    """The nearest codes, and whether each number equals its grid point up to floating-point rounding error."""
    codes = nearest_codes(factor, numbers)
    error = np.abs(numbers - factor.floats(codes))
    if not error.any():
        return codes, np.ones(codes.shape, bool)
    points = np.sort(factor.floats(np.arange(factor.size) if factor.numbers else np.array([0, factor.size - 1])))
    step = np.diff(points).min(initial=1.0) if factor.numbers else float(factor.step)
    with np.errstate(over="ignore"):
        noise = np.where(numbers.astype(np.float32) == numbers, _NOISE_32, _NOISE_64)
    return codes, error <= np.minimum(noise * np.abs(points).max(), _NOISE_OF_STEP * step)


def snap_states(space: Space, values: Floats) -> tuple[States, Mask]:
    """For (n, k) values: the nearest states, and (n, k) whether each value is on the grid."""
    states, on_grid = np.empty(values.shape, np.int64), np.empty(values.shape, bool)
    for i, factor in enumerate(space.factors):
        states[:, i], on_grid[:, i] = snap(factor, values[:, i])
    return states, on_grid


def state_between(space: Space, values: Floats) -> State:
    """One state that may be off the grid, for a result: labels by name, and whole numbers as integers."""

    def shown(factor: Factor, value: float) -> Any:
        if factor.labels and value in range(factor.size):
            return factor.labels[int(value)]
        return int(value) if value.is_integer() and not factor.fractional else value

    return {f.name: shown(f, float(value)) for f, value in zip(space.factors, values, strict=True)}


def values_text(space: Space, values: Floats) -> str:
    """One state that may be off the grid, for a message. Further values, such as a plant's parameters, are left out."""

    def text(factor: Factor, value: float) -> str:
        return factor.labels[int(value)] if factor.labels and value in range(factor.size) else f"{value:.12g}"

    return ",".join(f"{f.name}={text(f, float(value))}" for f, value in zip(space.factors, values, strict=False))
