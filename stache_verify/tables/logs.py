"""A log of states as a deployed system writes it, read in time and memory linear in its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.arrays import BATCH, Floats, Ints, Mask, States
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from stache_verify.tables.log_formats import Chunk, chunks_of

NO_ACTION = -1  # for a row whose action is left empty, such as the last of an episode

_EMPTY = ("", "nan", "none", "null", "na", "n/a", "#n/a", "<na>")
_TRUTHS = {"false": 0.0, "true": 1.0}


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
    label, chunks = chunks_of(source, space.names)
    values, actions, lines = _parsed(chunks, space, action, with_actions)
    if not values:
        raise InputError(f"{label} has no rows. Give a log with at least one state.")
    numbers = np.concatenate(values)
    values.clear()
    states, outside = np.empty(numbers.shape, np.int64), np.empty(len(numbers), bool)
    for start in range(0, len(numbers), BATCH):
        rows = slice(start, start + BATCH)
        states[rows], outside[rows] = _placed(space, numbers[rows])
    return Log(numbers, states, outside, _joined(actions, lines), np.concatenate(lines), label)


def _parsed(
    chunks: Iterable[Chunk], space: Space, action: Factor | None, with_actions: bool
) -> tuple[list[Floats], list[Ints | None], list[Ints]]:
    values, actions, lines = [], [], []
    for chunk in chunks:
        columns = zip(space.factors, chunk.columns, strict=True)
        values.append(np.column_stack([_numbers(chunk, factor, cells) for factor, cells in columns]))
        actions.append(_actions(chunk, action, chunk.actions) if with_actions and chunk.actions is not None else None)
        lines.append(np.array(chunk.lines, np.int64))
    return values, actions, lines


def _joined(actions: list[Ints | None], lines: list[Ints]) -> Ints | None:
    parts = zip(actions, lines, strict=True)
    joined = np.concatenate([np.full(len(rows), NO_ACTION) if part is None else part for part, rows in parts])
    return None if (joined == NO_ACTION).all() else joined


def _numbers(chunk: Chunk, factor: Factor, cells: Sequence[Any]) -> Floats:
    if factor.labels is not None:
        return _each_distinct(chunk, cells, lambda cell, row: _position(chunk, factor, cell, row))
    numbers = _plain_numbers(chunk, cells, factor.name)
    if numbers is None:
        numbers = _each_distinct(chunk, cells, lambda cell, row: _number(chunk, factor.name, cell, row))
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        raise chunk.fault(row, f"{factor.name} is {numbers[row]}, not a finite number. Correct it, or remove the row.")
    return numbers


def _plain_numbers(chunk: Chunk, cells: Sequence[Any], name: str) -> Floats | None:
    """The whole column at once, where that can be done."""
    try:
        if chunk.sheet is not None:
            return chunk.sheet.numbers(cells, chunk.lines, name)
        array = np.asarray(cells)
    except (InputError, ValueError):
        return None
    return array.astype(np.float64) if array.dtype.kind in "biuf" and array.ndim == 1 else None


def _each_distinct(chunk: Chunk, cells: Sequence[Any], read: Any) -> Floats:
    """`read(cell, row)` is called once for each distinct cell, with its first row."""
    listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
    keys = listed if chunk.sheet is not None else list(map(repr, listed))  # 1 and True differ, and a list has no hash
    first = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
    known = {keys[row]: read(_unwrapped(listed[row]), row) for row in sorted(first.values())}
    return np.fromiter(map(known.__getitem__, keys), np.float64, len(keys))


def _unwrapped(cell: Any) -> Any:
    """Vectorised environments log `[1]` for 1."""
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
    cell = cell[0] if isinstance(cell, list | tuple) and len(cell) == 1 else cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _is_empty(cell: Any) -> bool:
    return str(cell).strip().casefold() in _EMPTY


def _number(chunk: Chunk, name: str, cell: Any, row: int) -> float:
    text = str(cell).strip()
    if text.casefold() in _TRUTHS:
        return _TRUTHS[text.casefold()]
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    try:
        return float(text if chunk.sheet is None else chunk.sheet.plain_number(text, chunk.lines[row]) or "")
    except InputError:
        raise
    except ValueError:
        found = "is missing" if _is_empty(cell) else f"is {text[:40]!r}, not a number"
        raise chunk.fault(row, f"{name} {found}. Correct it, or remove the row.") from None


def _position(chunk: Chunk, factor: Factor, cell: Any, row: int) -> float:
    """Of a label, given by its name or its position."""
    if cell is None or cell == "":
        raise chunk.fault(row, f"{factor.name} is missing. Correct it, or remove the row.")
    try:
        return float(factor.reading(cell))
    except InputError as error:
        try:
            return float(factor.reading(_unwrapped(_number(chunk, factor.name, cell, row))))
        except InputError:
            raise chunk.fault(row, str(error)) from None


def _actions(chunk: Chunk, action: Factor | None, cells: Sequence[Any]) -> Ints:
    names = {label.casefold() for label in action.labels} if action and action.labels else set()
    most = action.size if action else limits.ACTIONS

    def code(cell: Any, row: int) -> float:
        if cell is None or (_is_empty(cell) and str(cell).strip().casefold() not in names):
            return NO_ACTION
        if action is not None and names:
            return _position(chunk, action, cell, row)
        try:
            if (index := _number(chunk, "action", cell, row)).is_integer() and 0 <= index < most:
                return index
        except InputError:
            pass
        wanted = f"an index from 0 to {most - 1}" if action else "its index, or list `actions` in the domain"
        raise chunk.fault(row, f"the action {str(cell)[:40]!r} is unknown. Give {wanted}.")

    return _each_distinct(chunk, cells, code).astype(np.int64)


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
