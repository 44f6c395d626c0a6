"""A log of states as a deployed system writes it, read in time and memory linear in its rows."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Floats, Ints, Mask, States
from stache_verify.kernel.heads import joint_code
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.actions import Actions, Controls, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.observation import ObservationSpec
from stache_verify.space.space import Space
from stache_verify.tables.array_cells import entries
from stache_verify.tables.column import Column, is_empty, unwrapped
from stache_verify.tables.episodes import EpisodeReader, Episodes, Place
from stache_verify.tables.log_formats import blocks_of
from stache_verify.tables.log_layout import Wanted, listed

NO_ACTION = -1  # for a row whose action is left empty, such as the last of an episode

Decoder = Callable[[list[Column]], list[Column]]  # from the entries of an observation to a column for each factor


@dataclass(frozen=True)
class Log:
    values: Floats  # (rows, factors) float64 in the factors' own units, unrounded; a label is given as its index
    states: States  # (rows, factors) the nearest grid state; meaningless where the row is `outside`
    outside: Mask  # rows that are beyond a factor's range, or invalid either as logged or at the nearest grid state
    actions: Ints | None  # None if the log has no `action` column or an empty one, and for controls
    lines: Ints  # from 1: the line in a text file, else the row
    label: str  # for messages
    controls: Floats | None = None  # (n, controls), NaN where they are left empty
    episodes: Episodes | None = None  # if the log has episode, step or end columns
    unit: str = "line"  # what `lines` counts
    ignored: tuple[str, ...] = ()  # the headings of the columns that were not used
    stopped: str | None = None  # why only the first rows were read
    doubt: str | None = None  # why its episodes may not be the true ones, with a remedy

    def place(self, row: int) -> Place:
        episode, step = (None, None) if self.episodes is None else self.episodes.of(row)
        return Place(int(self.lines[row]), episode, step, self.unit)

    def head(self, count: int, stopped: str) -> "Log":
        """The first `count` rows. `stopped` says why the rest are left out."""

        def cut(table: Any) -> Any:
            arrays = {name: value for name, value in vars(table).items() if isinstance(value, np.ndarray)}
            return replace(table, **{name: value[:count] for name, value in arrays.items()})

        return replace(cut(self), episodes=self.episodes and cut(self.episodes), stopped=stopped)

    def whole_episodes(self) -> list[Ints]:
        """Each episode's row indices in step order, to replay a policy with memory. Raises if any step is missing."""
        if self.doubt is not None:
            raise InputError(f"{self.label} does not show the policy's memory in each row, since {self.doubt}.")
        if (episodes := self.episodes) is None or None in episodes.names:
            raise InputError(
                f"{self.label} does not tell which episode each row is of, and the policy's memory starts anew with "
                "each. Add a column `episode` with its number, or `step` that counts from 0 in each, or `done` that is "
                "true in the last row of each."
            )
        order = np.lexsort((episodes.steps, episodes.numbers))
        steps, first = episodes.steps[order], np.diff(episodes.numbers[order], prepend=-1) != 0
        follows = np.diff(steps, prepend=steps[:1]) == 1
        # Either the step numbers run on through all episodes, or every episode starts at the same step, 0 or 1.
        starts = steps == steps.min(initial=1).clip(0)
        starts[1:] |= follows[1:].all()
        # After its end, an episode may have one more row: its final observation.
        ended = np.roll(episodes.ends[order], 1) & ~np.roll(first, -1) if episodes.ends is not None else False
        faults = {
            "the steps before it are missing": first & ~starts,
            "it is not the step after the episode's previous row": ~first & ~follows,
            "its episode had ended": ~first & ended,
        }
        for fault, rows in faults.items():
            if rows.any():
                raise InputError(
                    f"{self.label}, {self.place(int(order[rows.argmax()]))}: {fault}, so the policy's memory there is "
                    "unknown. Log every step of each episode once, from its first, and number the episodes in a "
                    "column `episode`. If the column of steps counts something else, rename it."
                )
        return np.split(order, np.flatnonzero(first)[1:]) if len(order) else []


def read_log(
    source: Any,
    space: Space,
    action: Actions = None,
    *,
    with_actions: bool = True,
    decode: Decoder | None = None,
    observation: ObservationSpec | None = None,
    tick: Callable[[int], None] = lambda rows: None,
) -> Log:
    """Read a file, a dataset's folder, an array, a data frame, a dict of columns or a list of rows.

    docs/reference/logs.md says how the columns are found. `action` gives the actions' names; without `with_actions`
    their column is ignored. `observation` gives the shape of a logged observation, and `decode` turns it into factors.
    By default an observation is just the factors, in their order. `tick` is told how many rows have been read, and
    may raise Undecided to leave the rest.
    """
    label, blocks = blocks_of(source, _wanted(space, action, observation))
    decode = decode or partial(as_factors, space)
    values, actions, lines, episodes = [], [], [], EpisodeReader()
    count, stopped = 0, None
    for block in blocks:
        try:
            if count:
                tick(count)
        except Undecided as stop:
            stopped = f"{stop} after {count:,} rows of {label[0].lower()}{label[1:]} were read"
            break
        columns = decode(block.state) if block.observed else block.state
        values.append(np.column_stack(list(map(_values, space.factors, columns))))
        lines.append(np.array(columns[0].lines, np.int64))
        actions.append(_outputs(action, block.actions if with_actions else [], len(lines[-1])))
        episodes.add(block)
        count += len(lines[-1])
    if not values:
        raise InputError(f"{label} has no rows. Give a log with at least one state.")
    numbers = np.concatenate(values)
    values.clear()
    states, outside = np.empty(numbers.shape, np.int64), np.empty(len(numbers), bool)
    for start in range(0, len(numbers), BATCH):
        rows = slice(start, start + BATCH)
        states[rows], outside[rows] = _placed(space, numbers[rows])
    logged, real = np.concatenate(actions), isinstance(action, Controls)
    return Log(
        numbers,
        states,
        outside,
        actions=None if real or (logged == NO_ACTION).all() else logged,
        lines=np.concatenate(lines),
        label=label,
        controls=logged if real and not np.isnan(logged).all() else None,
        episodes=(found := episodes.finished()),
        unit=block.state[0].place.rpartition(" ")[2],
        ignored=block.ignored,
        stopped=stopped,
        doubt=episodes.doubt(found),
    )


def as_factors(space: Space, columns: list[Column]) -> list[Column]:
    """The default `Decoder`: take an observation's entries as the factors, in order. Raises if the counts differ."""
    if len(columns) != len(space):
        raise columns[0].fault(
            0,
            f"the observation has {len(columns)} values, but the domain has {len(space)} factors. "
            f"Give just {listed(space.names)}, or a column named after each.",
        )
    return columns


def _wanted(space: Space, action: Actions, observation: ObservationSpec | None) -> Wanted:
    parts = dict(observation.parts) if observation else {}
    first = next(iter(parts.values()), observation)
    outputs = action.names if isinstance(action, Heads | Controls) else ()
    return Wanted(space.names, outputs, tuple(parts), math.prod(first.shape) if first else None)


def _outputs(action: Actions, columns: list[Column], count: int) -> Array:
    """One block's action codes, or its controls."""
    if isinstance(action, Controls):
        return _controls(action, columns) if columns else np.full((count, len(action.names)), np.nan)
    if not columns:
        return np.full(count, NO_ACTION)
    if not isinstance(action, Heads) or len(columns) < len(action.heads):
        return _actions(action, columns[0])
    parts = np.column_stack(list(map(_actions, action.heads, columns)))
    return np.where((parts == NO_ACTION).any(axis=1), NO_ACTION, joint_code(np.maximum(parts, 0), action.sizes))


def _controls(controls: Controls, columns: list[Column]) -> Floats:
    if len(columns) == 1:
        columns = entries(columns[0], may_be_blank=True)
    if len(columns) == 1 and all(map(is_empty, columns[0].cells)):
        return np.full((len(columns[0].lines), len(controls.names)), np.nan)
    if len(columns) != len(controls.names):
        raise columns[0].fault(0, f"the action has {len(columns)} values. Give just {listed(controls.names)}.")
    return np.column_stack(list(map(Column.numbers_or_blanks, columns, controls.names)))


def _values(factor: Factor, column: Column) -> Floats:
    if factor.labels is not None:
        return column.each(lambda cell: _position(factor, column, cell))
    numbers = column.numbers(factor.name)
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        raise column.fault(row, f"{factor.name} is {numbers[row]}, not a finite number. Correct it, or remove the row.")
    return numbers


def _position(factor: Factor, column: Column, cell: Any) -> float:
    """The index of a label that is given by its name or its index."""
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
        # Nudge upward, so that a decimal halfway between two grid points goes to the upper one however float64
        # rounded it. A state typed on the command line is rounded in the same way.
        states[:, i] = named_states.nearest_codes(factor, values[:, i] + 1e-9 * float(factor.step) * factor.on_grid)
        outside |= ~on_grid[:, i] & (factor.kind == "categorical" or ~_in_range(factor, values[:, i]))
    if not space.valid.trivial:
        outside |= ~space.is_valid(states)
        between = np.flatnonzero(~outside & ~on_grid[:, sorted(space.valid.root.columns)].all(axis=1))
        outside[between] = ~space.valid.holds_between(np.where(on_grid, space.floats(states), values)[between])
    return states, outside


def _in_range(factor: Factor, values: Floats) -> Mask:
    low, high = map(float, factor.extremes)
    inside = (low <= values) & (values <= high)
    if not factor.fractional:
        return inside
    with np.errstate(over="ignore"):  # a float32 sensor may round an end of the range to just outside it
        return inside | np.isin(values.astype(np.float32), np.array([low, high], np.float32))
