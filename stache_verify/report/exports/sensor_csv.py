"""An audit under a tolerance as CSV: a row for each row of the log, in its order."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Floats, Mask
from stache_verify.report.exports.cells import cells, lines, numbers, places, safe
from stache_verify.results.sensor_audit import FLIPPABLE, VERDICTS, SensorAudit
from stache_verify.space.factor import Factor


def chunks(result: SensorAudit) -> Iterator[bytes]:
    table, space = result.context.table, result.context.domain.space
    log, sensors, taken = table.log, [space.names[i] for i in table.columns], {n.casefold() for n in space.names}

    def own(*names: str) -> list[str]:
        return [f"audit_{name}" if name.casefold() in taken else name for name in names]

    after = own(
        "action", "mismatch", "verdict", "flips_to", *(f"seen_{n}" for n in sensors), "flips_alone", "cost", "rank"
    )
    yield "\ufeff".encode() + lines([map(safe, [*own("line", "episode", "step"), *space.names, *after])])
    mismatch = np.full(len(log.lines), "", object)
    mismatch[table.mismatched], mismatch[table.uncompared] = "yes", "unknown"
    for start in range(0, len(log.lines), BATCH):
        rows = np.arange(start, min(start + BATCH, len(log.lines)))
        flippable = table.verdicts[rows] == FLIPPABLE
        columns = [
            *places(log, rows),
            *map(_values, space.factors, log.values[rows].T),
            _where(table.answered[rows], _answers(result, table.answers[rows])),
            mismatch[rows].tolist(),
            cells(table.verdicts[rows], VERDICTS.__getitem__),
            _where(flippable, _answers(result, table.flips[rows])),
            *(_where(flippable, seen) for seen in table.seen[rows].T.tolist()),
            [safe(" ".join(compress(sensors, alone))) for alone in table.alone[rows].tolist()],
            numbers(table.costs[rows]),
            _where(flippable, result.context.ranks[rows].tolist()),
        ]
        yield lines(zip(*columns, strict=True))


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
