"""The columns for the rows of a log under a tolerance, which an audit's CSV file and its data frame both show."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.report.exports.audit_columns import Column, place_columns, renamed_apart, rounded
from stache_verify.results.sensor_audit import VERDICTS, SensorAudit
from stache_verify.space.factor import Factor


def row_columns(result: SensorAudit, batch: int) -> Iterator[dict[str, Column]]:
    """The columns by name, for `batch` rows at a time, in the order of the log."""
    context, table, space = result.context, result.context.table, result.context.domain.space
    log, sensors = table.log, [space.names[i] for i in table.columns]
    mismatch, listed = np.zeros(len(log.lines), np.int8), context.ranks > 0
    mismatch[context.mismatched], mismatch[context.uncompared] = 1, 2
    for start in range(0, max(len(log.lines), 1), batch):  # an empty table still has its headings
        rows = np.arange(start, min(start + batch, len(log.lines)))
        state = dict(zip(space.names, map(_values, space.factors, log.values[rows].T), strict=True))
        seen = np.where(listed[rows, None], table.seen[rows], np.nan)
        alone, which = np.unique(table.alone[rows], axis=0, return_inverse=True)
        found = {
            "action": _answers(result, table.answers[rows], table.answered[rows]),
            "mismatch": Column(mismatch[rows], (None, "yes", "unknown").__getitem__),
            "verdict": Column(table.verdicts[rows], VERDICTS.__getitem__),
            "flips_to": _answers(result, table.flips[rows], listed[rows]),
            **{f"seen_{sensor}": Column(readings) for sensor, readings in zip(sensors, seen.T, strict=True)},
            "flips_alone": Column(which, [" ".join(compress(sensors, own)) for own in alone].__getitem__),
            "cost": Column(np.where(listed[rows], table.costs[rows], np.nan), in_csv=rounded),
            "rank": Column(np.where(listed[rows], context.ranks[rows], np.nan), in_csv=rounded),
            **_deviations(result, rows),
        }
        if result.tolerance is None:  # controls without an action tolerance: no move counts as a change of action
            del found["verdict"], found["flips_alone"]
        yield renamed_apart(place_columns(log, rows), state) | state | renamed_apart(found, state)


def _deviations(result: SensorAudit, rows: Ints) -> dict[str, Column]:
    """Lower and upper bounds on each row's deviation, overall and by control, unrounded. An unproved bound is blank."""
    if result.deviation is None:
        return {}
    table, columns = result.context.table, {}
    found, proved = np.where(table.answered[rows, None], table.found[rows], np.nan), table.proved[rows]
    parts = {"deviation": slice(None)}
    parts |= {f"deviation_{name}": slice(i, i + 1) for i, name in enumerate(result.deviation.by_control)}
    for name, part in parts.items():
        most = proved[:, part].max(axis=1)
        columns[f"{name}_at_least"] = Column(found[:, part].max(axis=1))
        columns[f"{name}_at_most"] = Column(np.where(np.isinf(most), np.nan, most))
    return columns


def _values(factor: Factor, values: Floats) -> Column:
    """A factor's values with every digit, so that the file can be read as a log again."""
    if factor.fractional:
        return Column(values)
    return Column(values, lambda x: factor.labels[int(x)] if factor.labels else int(x) if x.is_integer() else x)


def _answers(result: SensorAudit, answers: Array, known: Mask) -> Column:
    """The policy's answers as one column, blank where not `known`. Several controls share one cell, as a list."""
    domain = result.context.domain
    if domain.controls is None:
        name = domain.action.value if domain.action else int
        return Column(np.where(known, answers, -1), lambda code: None if code < 0 else name(code))
    if answers.shape[1] == 1:
        return Column(np.where(known, answers[:, 0], np.nan))
    return Column(np.arange(len(answers)), lambda row: str(answers[row].tolist()) if known[row] else None)
