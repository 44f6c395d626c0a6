"""An audit as CSV: a row for each state."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Ints, locate
from stache_verify.kernel.heads import head_actions
from stache_verify.report.exports import sensor_csv
from stache_verify.report.exports.cells import cells, lines, numbers, places, safe
from stache_verify.results.audit import NO_RADIUS, UNDECIDED, Audit
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.runtime.files import PathLike, write_atomically
from stache_verify.space.actions import Heads

_COLUMNS = ("action", "radius", "region", "visits", "flips_to", "cost", "risk")
_ORIGINS = ("line", "episode", "step", "mismatched_lines")  # where the states come from a log


def save(result: Audit | SensorAudit, path: PathLike) -> None:
    content = io.BytesIO()
    content.writelines(_chunks(result) if isinstance(result, Audit) else sensor_csv.chunks(result))
    write_atomically(path, content.getvalue())


def _chunks(result: Audit) -> Iterator[bytes]:
    """The file in pieces: the ranked states, riskiest first, and then the others in the grid's order."""
    table, parts = result.context.table, _parts(result)
    names = [*result.context.domain.space.names, *parts]
    taken = {name.casefold() for name in names}
    columns: tuple[str, ...] = _COLUMNS[1:] if parts else _COLUMNS
    columns += () if table.origins is None else _ORIGINS
    header = [*map(safe, names), *(f"audit_{name}" if name in taken else name for name in columns)]
    mismatched = _mismatched_lines(result)
    yield "\ufeff".encode() + lines([header])  # the mark tells Excel that this is UTF-8
    for start in range(0, len(table.ranked), BATCH):
        part = slice(start, start + BATCH)
        ranking = [_actions(result, table.flips[part]), numbers(table.costs[part]), numbers(table.risks[part])]
        rows = table.ranked[part]
        yield lines(zip(*_columns(result, rows), *ranking, *_origins(result, rows, mismatched), strict=True))
    rest = np.ones(len(table.ranks), bool)
    rest[table.ranked] = False
    for start in range(0, len(rest), BATCH):
        rows = start + np.flatnonzero(rest[start : start + BATCH])
        unranked = [[""] * len(rows)] * 3
        yield lines(zip(*_columns(result, rows), *unranked, *_origins(result, rows, mismatched), strict=True))


def _origins(result: Audit, rows: Ints, mismatched: dict[int, list[str]]) -> list[list[Any]]:
    if (origins := result.context.table.origins) is None:
        return []
    return [*places(origins.log, origins.first[rows]), [" ".join(mismatched.get(row, ())) for row in rows.tolist()]]


def _mismatched_lines(result: Audit) -> dict[int, list[str]]:
    """The log's lines whose action is not the policy's, keyed by the table row of their state."""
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
        *(cells(column, factor.value) for factor, column in zip(space.factors, codes, strict=True)),
        *_answers(result, rows),
        cells(table.radii[rows], lambda radius: {NO_RADIUS: "none", UNDECIDED: "unknown"}.get(radius, radius)),
        cells(table.regions[rows], lambda region: region or ""),
        numbers(table.visits[rows]),
    ]


def _parts(result: Audit) -> list[str]:
    """The names of the heads or controls. Each gets a column, in place of the one for the action."""
    domain = result.context.domain
    if domain.controls is not None:
        return list(domain.controls.names)
    return [head.name for head in domain.action.heads] if isinstance(domain.action, Heads) else []


def _answers(result: Audit, rows: Ints) -> list[list[str]]:
    table, named = result.context.table, result.context.domain.action
    if table.controls is not None:
        return [numbers(column) for column in table.controls[rows].T]
    if not isinstance(named, Heads):
        return [_actions(result, table.actions[rows])]
    decided = table.actions[rows] != UNDECIDED
    own = head_actions(np.where(decided, table.actions[rows], 0), named.sizes).T
    return [
        np.where(decided, cells(codes, head.value), "").tolist() for head, codes in zip(named.heads, own, strict=True)
    ]


def _actions(result: Audit, actions: Array) -> list[str]:
    if (controls := result.context.domain.controls) is not None:
        return cells(actions, controls.move_name)
    named = result.context.domain.action
    return cells(actions, lambda action: "" if action == UNDECIDED else named.value(action) if named else action)
