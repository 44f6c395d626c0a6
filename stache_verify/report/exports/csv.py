"""An audit as CSV that is safe in a spreadsheet: no text that the user chose can start a formula."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from stache_verify.results.audit import NO_RADIUS, UNDECIDED, Audit
from stache_verify.runtime.files import PathLike, write_atomically
from stache_verify.space.arrays import BATCH, Array, Ints, locate
from stache_verify.tables.logs import Log

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # some programs fold the full-width forms
_COLUMNS = ("action", "radius", "region", "visits", "flips_to", "cost", "risk")
_ORIGINS = ("line", "episode", "step", "mismatched_lines")  # where the states come from a log


def safe(value: Any) -> Any:
    """A number as it is. Text gets a leading apostrophe where a spreadsheet would run it."""
    if not isinstance(value, str):
        return value
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in value)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell there, inside quotes or not.
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in text.split(";"))


def save(result: Audit, path: PathLike) -> None:
    content = io.BytesIO()
    content.writelines(_chunks(result))
    write_atomically(path, content.getvalue())


def _chunks(result: Audit) -> Iterator[bytes]:
    """The ranked states in their order, then the rest in rank order."""
    table, names = result.context.table, result.context.domain.space.names
    taken = {name.casefold() for name in names}
    columns = _COLUMNS if table.origins is None else _COLUMNS + _ORIGINS
    header = [*map(safe, names), *(f"audit_{name}" if name in taken else name for name in columns)]
    mismatched = _mismatched_lines(result)
    yield "\ufeff".encode() + _lines([header])  # the mark tells Excel that this is UTF-8
    for start in range(0, len(table.ranked), BATCH):
        part = slice(start, start + BATCH)
        ranking = [_actions(result, table.flips[part]), _numbers(table.costs[part]), _numbers(table.risks[part])]
        rows = table.ranked[part]
        yield _lines(zip(*_columns(result, rows), *ranking, *_origins(result, rows, mismatched), strict=True))
    rest = np.ones(len(table.ranks), bool)
    rest[table.ranked] = False
    for start in range(0, len(rest), BATCH):
        rows = start + np.flatnonzero(rest[start : start + BATCH])
        unranked = [[""] * len(rows)] * 3
        yield _lines(zip(*_columns(result, rows), *unranked, *_origins(result, rows, mismatched), strict=True))


def places(log: Log, rows: Ints) -> list[list[Any]]:
    """The line, the episode and the step of these rows."""
    if (episodes := log.episodes) is None:
        return [log.lines[rows].tolist(), [""] * len(rows), [""] * len(rows)]
    names = _cells(episodes.numbers[rows], lambda number: "" if (name := episodes.names[number]) is None else name)
    return [log.lines[rows].tolist(), names, episodes.steps[rows].tolist()]


def _origins(result: Audit, rows: Ints, mismatched: dict[int, list[str]]) -> list[list[Any]]:
    if (origins := result.context.table.origins) is None:
        return []
    return [*places(origins.log, origins.first[rows]), [" ".join(mismatched.get(row, ())) for row in rows.tolist()]]


def _mismatched_lines(result: Audit) -> dict[int, list[str]]:
    """By the row of their state in the table."""
    table, found = result.context.table, defaultdict(list)
    if (origins := table.origins) is not None:
        wrong = origins.mismatched[~origins.log.outside[origins.mismatched]]
        rows = locate(table.ranks, result.context.domain.space.rank(origins.log.states[wrong]))[0]
        for row, line in zip(rows.tolist(), origins.log.lines[wrong].tolist(), strict=True):
            found[row].append(str(line))
    return found


def _columns(result: Audit, rows: Ints) -> list[list[Any]]:
    table, space = result.context.table, result.context.domain.space
    codes = space.unrank(table.ranks[rows]).T
    return [
        *(_cells(column, factor.value) for factor, column in zip(space.factors, codes, strict=True)),
        _actions(result, table.actions[rows]),
        _cells(table.radii[rows], lambda radius: {NO_RADIUS: "none", UNDECIDED: "unknown"}.get(radius, radius)),
        _cells(table.regions[rows], lambda region: region or ""),
        _numbers(table.visits[rows]),
    ]


def _actions(result: Audit, actions: Array) -> list[str]:
    named = result.context.domain.action
    return _cells(actions, lambda action: "" if action == UNDECIDED else named.value(action) if named else action)


def _numbers(values: Array) -> list[str]:
    return _cells(values, lambda x: "" if np.isnan(x) else int(x) if x.is_integer() else float(f"{x:.6g}"))


def _cells(values: Array, show: Callable[[Any], Any]) -> list[str]:
    """`show` is called once for each distinct value."""
    known, where = np.unique(values, return_inverse=True)
    return np.array([str(safe(show(value))) for value in known.tolist()], object)[where].tolist()


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
