"""An audit as CSV: a row for each state or, under a tolerance, for each row of the log."""

import io
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Floats, Mask
from stache_verify.report.exports.audit_columns import place_columns, renamed_apart, state_columns
from stache_verify.report.exports.cells import cells, lines, rounded, safe
from stache_verify.results.audit import Audit
from stache_verify.results.sensor_audit import FLIPPABLE, VERDICTS, SensorAudit
from stache_verify.runtime.files import PathLike, write_atomically
from stache_verify.space.factor import Factor

Batch = dict[str, list[Any]]  # the cells of some rows, by the name of their column


def save(result: Audit | SensorAudit, path: PathLike) -> None:
    content = io.BytesIO()
    for index, batch in enumerate(_states(result) if isinstance(result, Audit) else _log_rows(result)):
        if index == 0:
            content.write("\ufeff".encode() + lines([map(safe, batch)]))  # the mark tells Excel that this is UTF-8
        content.write(lines(zip(*batch.values(), strict=True)))
    write_atomically(path, content.getvalue())


def _states(result: Audit) -> Iterator[Batch]:
    for columns in state_columns(result, BATCH):
        yield {name: column.csv_cells() for name, column in columns.items()}


def _log_rows(result: SensorAudit) -> Iterator[Batch]:
    table, space = result.context.table, result.context.domain.space
    log, sensors = table.log, [space.names[i] for i in table.columns]
    mismatch = np.full(len(log.lines), "", object)
    mismatch[table.mismatched], mismatch[table.uncompared] = "yes", "unknown"
    for start in range(0, max(len(log.lines), 1), BATCH):  # an empty table still has its headings
        rows = np.arange(start, min(start + BATCH, len(log.lines)))
        flippable = table.verdicts[rows] == FLIPPABLE
        place = {name: column.csv_cells() for name, column in place_columns(log, rows).items()}
        state = dict(zip(space.names, map(_values, space.factors, log.values[rows].T), strict=True))
        seen = zip(sensors, table.seen[rows].T.tolist(), strict=True)
        found = {
            "action": _where(table.answered[rows], _answers(result, table.answers[rows])),
            "mismatch": mismatch[rows].tolist(),
            "verdict": cells(table.verdicts[rows], VERDICTS.__getitem__),
            "flips_to": _where(flippable, _answers(result, table.flips[rows])),
            **{f"seen_{sensor}": _where(flippable, readings) for sensor, readings in seen},
            "flips_alone": [safe(" ".join(compress(sensors, alone))) for alone in table.alone[rows].tolist()],
            "cost": cells(table.costs[rows], rounded),
            "rank": _where(flippable, result.context.ranks[rows].tolist()),
        }
        yield renamed_apart(place, state) | state | renamed_apart(found, state)


def _where(shown: Mask, column: list[Any]) -> list[Any]:
    return [cell if show else "" for cell, show in zip(column, shown.tolist(), strict=True)]


def _values(factor: Factor, values: Floats) -> list[Any]:
    """A factor's values with every digit, so that the file can be read as a log again."""
    if factor.fractional:
        return list(values.tolist())
    return cells(values, lambda x: factor.labels[int(x)] if factor.labels else int(x) if x.is_integer() else x)


def _answers(result: SensorAudit, answers: Array) -> list[Any]:
    domain = result.context.domain
    if domain.controls is not None:
        return [row[0] if len(row) == 1 else str(row) for row in answers.tolist()]
    return cells(answers, domain.action.value if domain.action else int)
