"""A user's function as an encoder. Its first observation fixes the form that all the others must have."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, States
from stache_verify.runtime.budget import users_code
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.listing import valid_states
from stache_verify.space.observation import Encoder, Observations, ObservationSpec
from stache_verify.space.space import Space

_SURVEYED_STATES = 100_000  # with at most this many states, all are encoded to find integer observations' ranges
_SURVEYED_ENTRIES = 64


class FunctionEncoder(Encoder):
    name = "function"

    def __init__(self, space: Space, function: Callable[[Any], Any], index_count: Callable[[], int | None]) -> None:
        """`index_count` gives the size of the environment's Discrete observation space, if there is one."""
        self.space, self._function, self._index_count = space, function, index_count

    @cached_property
    def _form(self) -> ObservationSpec:
        states = next(valid_states(self.space), None)
        if states is None:
            raise InputError("No state of the domain is valid. Correct its `valid`.")
        return _form_of(self._run(self.space.floats(states[:1])))

    @cached_property
    def spec(self) -> ObservationSpec:  # type: ignore[override]
        form = self._form
        if form.kind == "index" and (count := self._index_count()):
            return replace(form, count=count)
        if self.space.size > _SURVEYED_STATES or not _has_whole_numbers(form):
            return _with_ranges(form, None, self.space.size)
        states = np.concatenate(list(valid_states(self.space)))
        observations = self.encode(states)
        if isinstance(observations, np.ndarray) and np.array_equal(observations, self.space.rank(states)):
            return replace(form, count=self.space.size)
        return _with_ranges(form, observations, self.space.size)

    def encode(self, states: States) -> Observations:
        return self._encode(self.space.floats(states))

    def encode_between(self, values: Floats) -> Observations | None:
        states, on_grid = named_states.snap_states(self.space, values)
        discrete = np.array([not factor.fractional for factor in self.space.factors])
        if not on_grid[:, discrete].all():
            return None
        return self._encode(np.where(discrete, self.space.floats(states), values))

    def _encode(self, values: Floats) -> Observations:
        return _conformed(self._run(values), self._form) if len(values) else _empty(self._form)

    def _run(self, values: Floats) -> Observations:
        def where(row: int = 0) -> str:
            return named_states.values_text(self.space, values[row])

        if named_states.is_batched(self._function):
            batch = named_states.as_batch(self.space, values)
            given = named_states.call(self._function, "encoder", lambda: f"in a batch from {where()}", batch)
            return _batch(given, len(values))
        rows: list[Any] = []
        with users_code("encoder"):  # one timer for the batch is cheaper than one for each call
            for state in named_states.as_dicts(self.space, values):
                given = named_states.call(self._function, "encoder", lambda: f"at {where(len(rows))}", state)
                rows.append(_copied(given))
        return _stacked(rows)


def _copied(observation: Any) -> Any:
    """A copy, since an encoder may fill the same buffer each time. A list has no dtype, and becomes float32."""
    if isinstance(observation, Mapping):
        return {str(key): _copied(part) for key, part in observation.items()}
    try:
        if isinstance(observation, list | tuple):
            return np.array(observation, np.float32)
        return np.asarray(observation).copy()
    except (TypeError, ValueError, RuntimeError):
        raise _not_numbers(observation) from None


def _not_numbers(observation: Any) -> InputError:
    return InputError(
        f"The domain's encoder gave {str(observation)[:80]!r}. Return a whole number, an array of finite numbers, "
        "or a dict of those."
    )


def _changes_form() -> InputError:
    return InputError(
        "The domain's encoder gives observations of different shapes or types. Give every state the same."
    )


def _stacked(rows: list[Any]) -> Observations:
    if len({frozenset(row) if isinstance(row, dict) else row.shape for row in rows}) > 1:
        raise _changes_form()
    if isinstance(rows[0], dict):
        return {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def _batch(given: Any, count: int) -> Observations:
    if isinstance(given, Mapping):
        return {str(key): _batch(part, count) for key, part in given.items()}
    array: Array = _copied(given)
    if array.shape[:1] != (count,):
        raise InputError(
            f"The domain's batched encoder gave an array of shape {array.shape} for {count} states. "
            "Return a row for each state, as np.stack(columns, axis=1) does."
        )
    return array


def _form_of(batch: Observations) -> ObservationSpec:
    if isinstance(batch, dict):
        if not batch:
            raise _not_numbers(batch)
        return ObservationSpec("dict", parts=tuple((key, _form_of(part)) for key, part in batch.items()))
    if batch.dtype.kind not in "biuf" or not batch.size:
        raise _not_numbers(batch[0])
    if batch.ndim == 1 and batch.dtype.kind != "f":
        return ObservationSpec("index", dtype="int64")
    return ObservationSpec("array", batch.shape[1:], batch.dtype.name)


def _conformed(batch: Observations, form: ObservationSpec) -> Observations:
    if isinstance(batch, dict):
        if set(batch) != {key for key, _ in form.parts}:
            raise _changes_form()
        return {key: _conformed(batch[key], part) for key, part in form.parts}
    if form.kind == "dict" or batch.shape[1:] != form.shape:
        raise _changes_form()
    if batch.dtype.kind not in "biuf":
        raise _not_numbers(batch[0])
    if batch.dtype.kind == "f" and not np.isfinite(batch).all():
        raise _not_numbers(batch[~np.isfinite(batch)][0])
    cast = batch.astype(form.dtype, copy=False)
    if cast is not batch and not np.array_equal(cast, batch):
        raise _changes_form()
    return cast


def _empty(form: ObservationSpec) -> Observations:
    return {key: _empty(part) for key, part in form.parts} if form.parts else np.empty((0, *form.shape), form.dtype)


def _has_whole_numbers(form: ObservationSpec) -> bool:
    if form.kind == "dict":
        return any(_has_whole_numbers(part) for _, part in form.parts)
    return np.dtype(form.dtype).kind != "f" and math.prod(form.shape) <= _SURVEYED_ENTRIES


def _with_ranges(form: ObservationSpec, every: Observations | None, states: int) -> ObservationSpec:
    """`form` with the value ranges found in `every`, which holds the observations of all valid states.

    If `every` is None, an index observation is taken to have `states` possible values.
    """
    if form.kind == "dict":
        found = every if isinstance(every, dict) else {}
        return replace(form, parts=tuple((key, _with_ranges(part, found.get(key), states)) for key, part in form.parts))
    if not isinstance(every, np.ndarray) or every.dtype.kind == "f":
        return replace(form, count=states) if form.kind == "index" else form
    if form.kind == "index":
        return replace(form, count=int(every.max()) + 1)
    flat = every.reshape(len(every), -1)
    return replace(form, whole=tuple(zip(map(int, flat.min(axis=0)), map(int, flat.max(axis=0)), strict=True)))
