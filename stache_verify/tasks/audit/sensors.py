"""`audit --tolerance`: from a verdict on each row to the sensors, the periods and the runs of rows that flip."""

import logging
from collections.abc import Iterator

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.sensor_audit import (
    FLIPPABLE,
    STABLE,
    UNDECIDED,
    FlipRun,
    Period,
    RowCounts,
    RowTable,
    SensorAudit,
    SensorAuditContext,
    SensorFlips,
)
from stache_verify.results.status import Status
from stache_verify.runtime.errors import InputError
from stache_verify.space.named_states import values_text
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from stache_verify.space.tolerances import TypedTolerance, read_tolerance, sensors_of_readings
from stache_verify.tables.logs import Log
from stache_verify.tasks.audit.misreadings import RowJudge
from stache_verify.tasks.audit.rows import compare, logged_state
from stache_verify.tasks.common.scopes import Rollouts

logger = logging.getLogger("stache_verify")

LISTED_RUNS = 20
_PERIODS = 10
_NEAR = 0.01  # of its range: how far a real factor without a tolerance may move within one run


def sensor_errors(subject: Subject, tolerance: TypedTolerance, frozen: tuple[int, ...]) -> Sensors:
    """The sensor errors that `tolerance` allows. A frozen sensor has none."""
    space, oracle = subject.space, subject.oracle
    amounts = {column: amount for column, amount in read_tolerance(space, tolerance).items() if column not in frozen}
    if not amounts:
        raise InputError("--freeze holds every sensor of --tolerance, so nothing can be misread. Leave one free.")
    if oracle.checkpoint is not None or oracle.parallel is not None:
        logger.warning("Rows under --tolerance are bounded in this process, and are not kept in a checkpoint.")
    return sensors_of_readings(space, amounts)


def audit_sensors(
    subject: Subject, errors: Sensors, frozen: tuple[int, ...], log: Log, played: Rollouts | None
) -> SensorAudit:
    _require_readings(subject, log)
    compared = compare(subject, log, played is not None, rounding=False)
    judge = RowJudge(subject, errors, log, compared)
    reason, table = judge.judge(), judge.table
    reason = (played.stopped if played else log.stopped) or reason or compared.reason
    runs = _ranked(table, list(_runs(subject.space, errors, table)))
    ranks = np.zeros(len(log.lines), np.int64)
    for rank, rows in enumerate(runs, 1):
        ranks[rows] = rank
    counts = np.bincount(table.verdicts, minlength=3).tolist()
    cost_from = "controls" if subject.tolerance else subject.oracle.policy.score_kind
    return SensorAudit(
        status=Status.VIOLATED if compared.mismatches else Status.PROVED if reason is None else Status.UNKNOWN,
        over="log" if played is None else "rollouts",
        rows=len(log.lines),
        tolerance=RowCounts(counts[STABLE], counts[FLIPPABLE], counts[UNDECIDED]),
        findings=tuple(_finding(subject, table, rows) for rows in runs[:LISTED_RUNS]),
        runs=len(runs),
        cost_from=None if np.isnan(table.costs).all() else cost_from,
        sensors=_sensors(errors, table),
        periods=tuple(_periods(errors, table)),
        periods_by="step" if log.episodes else log.unit,
        freeze=tuple(subject.space.names[column] for column in frozen),
        action_tolerance=subject.tolerance.shown() if subject.tolerance else None,
        log_mismatches=compared.mismatches,
        mismatches=compared.listed,
        uncompared=compared.uncompared,
        ignored_columns=log.ignored,
        outside=int(log.outside.sum()),
        returns=None if played is None else tuple(played.returns.tolist()),
        queries=subject.budget.queries,
        reason=reason,
        assumptions=(*subject.assumptions(grid=False), _claim(errors), *(played.assumptions if played else ())),
        context=SensorAuditContext.of(subject, table=table, ranks=ranks),
    )


def _require_readings(subject: Subject, log: Log) -> None:
    encoder, inside = subject.oracle.encoder, log.states[~log.outside][:1]
    if len(inside) and encoder.encode_between(subject.space.floats(inside)) is None:
        raise InputError(f"The {encoder.name} encoding has no meaning between the grid points. Leave --tolerance out.")


def _claim(errors: Sensors) -> str:
    limits = ", ".join(f"{errors.space.names[i]} by {exact_text(amount)}" for i, amount in errors.tolerance)
    return f"Each row is judged as one decision. These sensors may be off, all at once: {limits}. The rest read true."


def _sensors(errors: Sensors, table: RowTable) -> tuple[SensorFlips, ...]:
    joint = (table.seen != table.log.values[:, errors.columns])[~table.alone.any(axis=1)].sum(axis=0)
    counts = zip(errors.tolerance, table.alone.sum(axis=0).tolist(), joint.tolist(), strict=True)
    sensors = (
        SensorFlips(errors.space.names[i], float(amount), alone, others) for (i, amount), alone, others in counts
    )
    return tuple(sorted(sensors, key=lambda sensor: (-sensor.alone, -sensor.with_others)))


def _periods(errors: Sensors, table: RowTable) -> Iterator[Period]:
    """The verdicts counted in equal spans of time (steps of an episode, or else lines). Empty spans are left out."""
    times = table.log.episodes.steps if table.log.episodes else table.log.lines
    if not len(times):
        return
    start, end, names = int(times.min()), int(times.max()), [errors.space.names[i] for i in errors.columns]
    length = (end - start) // _PERIODS + 1
    for first in range(start, end + 1, length):
        if (rows := (first <= times) & (times < first + length)).any():
            alone = dict(zip(names, table.alone[rows].sum(axis=0).tolist(), strict=True))
            counts = np.bincount(table.verdicts[rows], minlength=3).tolist()
            last = min(end, first + length - 1)
            yield Period(first, last, int(rows.sum()), counts[FLIPPABLE], alone, counts[UNDECIDED])


def _runs(space: Space, errors: Sensors, table: RowTable) -> Iterator[Ints]:
    """Group each episode's flippable rows into runs. A run lasts while its rows stay near its first row."""
    rows, log = np.flatnonzero(table.verdicts == FLIPPABLE), table.log
    episodes = log.episodes.numbers[rows] if log.episodes else np.zeros(len(rows), np.int64)
    order = np.argsort(episodes, kind="stable")
    rows, near = rows[order], [0.0]
    for i, factor in enumerate(space.factors):
        span = float(factor.number(factor.size - 1) - factor.number(0))
        near.append(float(dict(errors.tolerance).get(i, _NEAR * span if factor.fractional else 0)))
    points, start = np.column_stack((episodes[order], log.values[rows])), 0
    while start < len(rows):
        length = 16  # doubled until the run ends, so that the whole takes linear time
        while not (far := (np.abs(points[start : start + length] - points[start]) > near).any(axis=1)).any():
            if start + length >= len(rows):
                break
            length *= 2
        end = start + (int(far.argmax()) if far.any() else len(far))
        yield rows[start:end]
        start = end


def _ranked(table: RowTable, runs: list[Ints]) -> list[Ints]:
    """The runs, sorted by their costliest flip and then by length."""
    costs = np.nan_to_num(table.costs)
    return sorted(runs, key=lambda rows: (-costs[rows].max(), -len(rows), rows[0]))


def _finding(subject: Subject, table: RowTable, rows: Ints) -> FlipRun:
    """Describe a run by its costliest row, after replaying that row and its misreading on the policy, one by one."""
    row, log, space = int(rows[np.nan_to_num(table.costs[rows]).argmax()]), table.log, subject.space
    true, seen = log.values[row], log.values[row].copy()
    seen[table.columns] = table.seen[row]
    own, flipped = map(subject.oracle.answer_between, (true, seen))
    if not subject.differ(own, flipped):
        raise not_deterministic(values_text(space, seen))
    return FlipRun(
        place=log.place(row),
        rows=len(rows),
        first_line=int(log.lines[rows[0]]),
        last_line=int(log.lines[rows[-1]]),
        state=logged_state(space, true),
        action=subject.answer_name(own),
        seen=logged_state(space, seen),
        flips_to=subject.answer_name(flipped),
        cost=None if np.isnan(table.costs[row]) else float(table.costs[row]),
    )
