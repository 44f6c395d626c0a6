"""A log of states as a deployed system writes it, read in time and memory linear in its rows."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.arrays import BATCH, Floats, Ints, Mask, States
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from stache_verify.tables.column import Column, is_empty, unwrapped
from stache_verify.tables.log_formats import blocks_of

NO_ACTION = -1  # for a row whose action is left empty, such as the last of an episode


@dataclass(frozen=True)
class Log:
    values: Floats  # (n, k) float64 in the factors' own units, unrounded; labels by position
    states: States  # (n, k) the nearest grid state; of no meaning where the row is `outside`
    outside: Mask  # beyond a factor's range, or not valid, as logged or at the nearest grid state
    actions: Ints | None  # None if the log has no `action` column, or an empty one
    lines: Ints  # from 1: the line in a text file, else the row
    label: str  # for messages


def read_log(source: Any, space: Space, action: Factor | None = None, *, with_actions: bool = True) -> Log:
    """From a CSV, TSV, JSON Lines or .npy file, an array, a data frame, a dict of columns or a list of rows.

    Columns go by factor name, in any order and case; without names, in the factors' order and then the action.
    `action` gives the actions' names. Without `with_actions` that column is not looked at.
    """
    label, blocks = blocks_of(source, space.names)
    values, actions, lines = [], [], []
    for columns in blocks:
        values.append(np.column_stack(list(map(_values, space.factors, columns))))
        lines.append(np.array(columns[0].lines, np.int64))
        if with_actions and len(columns) > len(space.factors):
            actions.append(_actions(action, columns[-1]))
    if not values:
        raise InputError(f"{label} has no rows. Give a log with at least one state.")
    numbers = np.concatenate(values)
    values.clear()
    states, outside = np.empty(numbers.shape, np.int64), np.empty(len(numbers), bool)
    for start in range(0, len(numbers), BATCH):
        rows = slice(start, start + BATCH)
        states[rows], outside[rows] = _placed(space, numbers[rows])
    logged = np.concatenate(actions) if any((part != NO_ACTION).any() for part in actions) else None
    return Log(numbers, states, outside, logged, np.concatenate(lines), label)


def _values(factor: Factor, column: Column) -> Floats:
    if factor.labels is not None:
        return column.each(lambda cell: _position(factor, column, cell))
    numbers = column.numbers(factor.name)
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        raise column.fault(row, f"{factor.name} is {numbers[row]}, not a finite number. Correct it, or remove the row.")
    return numbers


def _position(factor: Factor, column: Column, cell: Any) -> float:
    """Of a label, given by its name or its position."""
    if cell is None or cell == "":
        raise InputError(f"{factor.name} is missing. Correct it, or remove the row.")
    try:
        return float(factor.reading(cell))
    except InputError:
        with suppress(InputError):
            return float(factor.reading(unwrapped(column.number(cell, factor.name))))
        raise


def _actions(action: Factor | None, column: Column) -> Ints:
    names = {label.casefold() for label in action.labels} if action and action.labels else set()
    most = action.size if action else limits.ACTIONS

    def code(cell: Any) -> float:
        if cell is None or (is_empty(cell) and str(cell).strip().casefold() not in names):
            return NO_ACTION
        if action is not None and names:
            return _position(action, column, cell)
        with suppress(InputError):
            if (index := column.number(cell, "action")).is_integer() and 0 <= index < most:
                return index
        wanted = f"an index from 0 to {most - 1}" if action else "its index, or list `actions` in the domain"
        raise InputError(f"the action {str(cell)[:40]!r} is unknown. Give {wanted}.")

    return column.each(code).astype(np.int64)


def _placed(space: Space, values: Floats) -> tuple[States, Mask]:
    """The nearest grid states, and which rows lie outside the domain."""
    states, on_grid = named_states.snap_states(space, values)
    outside = np.zeros(len(values), bool)
    for i, factor in enumerate(space.factors):
        # A decimal halfway between two points goes to the upper one, as in a typed state, however float64 rounds it.
        states[:, i] = named_states.nearest_codes(factor, values[:, i] + 1e-9 * float(factor.step) * factor.on_grid)
        outside |= ~on_grid[:, i] & (factor.kind == "categorical" or ~_in_range(factor, values[:, i]))
    if not space.valid.trivial:
        outside |= ~space.is_valid(states)
        between = np.flatnonzero(~outside & ~on_grid[:, sorted(space.valid.root.columns)].all(axis=1))
        outside[between] = ~space.valid.holds_between(np.where(on_grid, space.floats(states), values)[between])
    return states, outside


def _in_range(factor: Factor, values: Floats) -> Mask:
    points = factor.numbers or (factor.low, factor.number(factor.size - 1))
    low, high = float(min(points)), float(max(points))
    inside = (low <= values) & (values <= high)
    if not factor.fractional:
        return inside
    with np.errstate(over="ignore"):  # an end of the range, as a float32 sensor reports it
        return inside | np.isin(values.astype(np.float32), np.array([low, high], np.float32))
