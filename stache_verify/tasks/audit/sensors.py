"""`audit --tolerance`: sums up the rows' verdicts for --max-flippable, by sensor, by time, and as runs of rows."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from operator import gt, sub

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.deviation import Deviation
from stache_verify.results.diff import Gate, Outcome
from stache_verify.results.sensor_audit import (
    FLIPPABLE,
    SCORES,
    STABLE,
    UNDECIDED,
    FlipRun,
    Period,
    RowCounts,
    RowTable,
    SensorAudit,
    SensorAuditContext,
    SensorFlips,
    SensorGroup,
)
from stache_verify.results.status import Status
from stache_verify.runtime.batches import while_in_time
from stache_verify.runtime.errors import InputError
from stache_verify.space.named_states import values_text
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from stache_verify.space.tolerances import TypedTolerance, read_tolerance, sensors_of_readings
from stache_verify.tables.logs import Log
from stache_verify.tasks.audit.row_judge import RowJudge
from stache_verify.tasks.audit.rows import compare, logged_state
from stache_verify.tasks.common.scopes import Rollouts

logger = logging.getLogger("stache_verify")

LISTED_RUNS = 20
_PERIODS = 10
_NEAR = 0.01  # how far a real factor without a tolerance may move within a run of rows, as a share of its range


def sensor_errors(subject: Subject, tolerance: TypedTolerance, frozen: tuple[int, ...]) -> Sensors:
    """The sensor errors that `tolerance` allows. A frozen sensor has none."""
    space, oracle = subject.space, subject.oracle
    amounts = {column: amount for column, amount in read_tolerance(space, tolerance).items() if column not in frozen}
    if not amounts:
        raise InputError("--freeze holds every sensor of --tolerance, so nothing can be misread. Leave one free.")
    if oracle.checkpoint is not None or oracle.team.was_asked_for:
        logger.warning("Rows under --tolerance are bounded in this process, and are not kept in a checkpoint.")
    return sensors_of_readings(space, amounts)


def audit_sensors(
    subject: Subject,
    errors: Sensors,
    frozen: tuple[int, ...],
    limit: Fraction | None,
    log: Log,
    played: Rollouts | None,
) -> tuple[SensorAudit, Floats]:
    """The audit, with `limit` as --max-flippable. Also returns which way each sensor's error moves each output."""
    _require_readings(subject, log)
    compared, groups = compare(subject, log, played is not None, rounding=False), _groups(errors)
    judge = RowJudge(subject, errors, log, np.array([np.isin(errors.columns, own) for own in groups.values()]))
    table, unread = judge.table, log.stopped

    def gates() -> tuple[Gate, ...]:
        return () if limit is None else (_gate(_counts(table), limit, unread, compared.reason),)

    reason = judge.judge(needs_more=lambda: any(gate.status == "unknown" for gate in gates()))
    reason = unread or reason or compared.reason
    listed = table.verdicts == FLIPPABLE if judge.has_verdicts else table.misread
    ranks = _ranked_runs(subject.space, errors, table, np.flatnonzero(listed))
    runs = int(ranks.max(initial=0))
    controls = subject.domain.controls.names if subject.domain.controls else ()
    moved = controls or (() if np.isnan(judge.flips.outputs).all() else (SCORES,))
    worst = while_in_time(subject.budget, range(1, min(runs, LISTED_RUNS) + 1))
    with subject.budget.overtime():
        proved = table.proved.max(axis=0, initial=np.inf if unread else 0)  # a row that was not read has no bound
        deviation = Deviation.among(judge.flips.replayed(), proved, controls) if moved else None
        findings = tuple(_finding(subject, table, np.flatnonzero(ranks == rank), bool(moved)) for rank in worst)
    cost_from = "controls" if controls else subject.oracle.policy.score_kind
    failed = compared.mismatches or any(gate.status == "failed" for gate in gates())
    audit = SensorAudit(
        status=Status.VIOLATED if failed else Status.PROVED if reason is None else Status.UNKNOWN,
        over="log" if played is None else "rollouts",
        rows=len(log.lines),
        deviation=deviation,
        tolerance=_counts(table) if judge.has_verdicts else None,
        gates=gates(),
        findings=findings,
        runs=runs,
        cost_from=None if np.isnan(table.costs).all() else cost_from,
        sensors=_sensors(errors, table, _by_name(moved, judge.attack.by_sensor)),
        groups=tuple(_described(errors, groups, _by_name(moved, judge.attack.by_group))),
        periods=tuple(_periods(errors, table)) if judge.has_verdicts else (),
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
        assumptions=(*subject.assumptions(grid=False), _claim(errors, groups), *(played.assumptions if played else ())),
        context=SensorAuditContext.of(
            subject, table=table, ranks=ranks, mismatched=compared.mismatched, uncompared=compared.unasked
        ),
    )
    return audit, judge.attack.trends


def _counts(table: RowTable) -> RowCounts:
    counts = np.bincount(table.verdicts, minlength=3).tolist()
    return RowCounts(counts[STABLE], counts[FLIPPABLE], counts[UNDECIDED])


def _gate(counts: RowCounts, limit: Fraction, unread: str | None, uncompared: str | None) -> Gate:
    """The --max-flippable gate. It passes only if it still would with every undecided row counted as flippable.

    `unread` says why some rows are missing, and `uncompared` why the logged actions were not all compared.
    """
    unfinished = unread or uncompared
    rows, found = counts.stable + counts.flippable + counts.undecided, counts.flippable
    status: Outcome = "unknown"
    if found > limit * rows and not (unread and limit):
        status = "failed"
    elif found + counts.undecided <= limit * rows and not unfinished:
        status = "passed"
    undecided = f", and {counts.undecided:,} more may be" if counts.undecided else ""
    detail = f"{found:,} of {rows:,} rows are flippable{undecided}; the limit is {float(100 * limit):.4g}%."
    return Gate("max-flippable", status, f"{detail} The audit is incomplete: {unfinished}." if unfinished else detail)


def _require_readings(subject: Subject, log: Log) -> None:
    encoder, inside = subject.oracle.encoder, log.states[~log.outside][:1]
    if len(inside) and encoder.encode_between(subject.space.floats(inside)) is None:
        raise InputError(f"The {encoder.name} encoding has no meaning between the grid points. Leave --tolerance out.")


def _groups(errors: Sensors) -> dict[str, list[int]]:
    """Group the sensors' columns by the first word of their names and their tolerance, under names like "joint_*".

    A sensor that matches no other is a group of its own. If every sensor is, the result is empty.
    """
    names, alike = errors.space.names, defaultdict(list)
    for column, amount in errors.tolerance:
        alike[re.split(r"(?<=[\W_])|(?=\d)", names[column], maxsplit=1)[0], amount].append(column)
    groups = {}
    for (word, _), columns in alike.items():
        first, last = names[columns[0]], names[columns[-1]]
        whole = sum(name.startswith(word) for name in names) == len(columns)
        groups[first if first == last else f"{word}*" if whole else f"{first}..{last}"] = columns
    return groups if len(groups) < len(errors.columns) else {}


def _claim(errors: Sensors, groups: dict[str, list[int]]) -> str:
    names, amounts = errors.space.names, dict(errors.tolerance)
    patterns = {columns[0]: name for name, columns in groups.items() if name.endswith("*")}
    covered = {column for name in patterns.values() for column in groups[name][1:]}
    limits = ", ".join(f"{patterns.get(i, names[i])} by {exact_text(amounts[i])}" for i in amounts if i not in covered)
    return f"Each row is judged as one decision. These sensors may be off, all at once: {limits}. The rest read true."


def _by_name(names: Sequence[str], moves: Floats) -> list[dict[str, float]]:
    return [dict(zip(names, own, strict=False)) for own in moves.tolist()]


def _sensors(errors: Sensors, table: RowTable, moves: list[dict[str, float]]) -> tuple[SensorFlips, ...]:
    with_others = table.needed[~table.alone.any(axis=1)].sum(axis=0)
    each = zip(errors.tolerance, table.alone.sum(axis=0).tolist(), with_others.tolist(), moves, strict=True)
    sensors = (
        SensorFlips(errors.space.names[i], float(off), alone, joint, own) for (i, off), alone, joint, own in each
    )
    return tuple(sorted(sensors, key=lambda s: (-s.alone, -max(s.moves.values(), default=0), -s.with_others)))


def _described(errors: Sensors, groups: dict[str, list[int]], moves: list[dict[str, float]]) -> Iterator[SensorGroup]:
    for (name, columns), own in zip(groups.items(), moves, strict=True):
        amount = float(dict(errors.tolerance)[columns[0]])
        yield SensorGroup(name, tuple(errors.space.names[column] for column in columns), amount, own)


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


def _ranked_runs(space: Space, errors: Sensors, table: RowTable, rows: Ints) -> Ints:
    """Group these rows of each episode into runs. A run lasts while its rows stay near its first row.

    Runs are ranked from 1, by their costliest flip and then by length. Returns each log row's run's rank, or 0 if none.
    """
    log, amounts = table.log, dict(errors.tolerance)
    episodes = log.episodes.numbers[rows] if log.episodes else np.zeros(len(rows), np.int64)
    order = np.argsort(episodes, kind="stable")
    rows, near = rows[order], [0.0]
    for i, factor in enumerate(space.factors):
        span = float(factor.number(factor.size - 1) - factor.number(0))
        near.append(float(amounts.get(i, _NEAR * span if factor.fractional else 0)))
    starts, first = [], list[float]()
    for place, point in enumerate(map(np.ndarray.tolist, np.column_stack((episodes[order], log.values[rows])))):
        # A new run starts if any |point - first| exceeds its limit in `near`. Chained maps keep this test quick.
        if not first or any(map(gt, map(abs, map(sub, point, first)), near)):
            starts.append(place)
            first = point
    ranks, lengths = np.zeros(len(log.lines), np.int64), np.diff([*starts, len(rows)])
    if starts:
        costs = np.maximum.reduceat(np.nan_to_num(table.costs[rows]), starts)
        ranks[rows] = np.repeat(np.lexsort((rows[starts], -lengths, -costs)).argsort() + 1, lengths)
    return ranks


def _finding(subject: Subject, table: RowTable, rows: Ints, bracketed: bool) -> FlipRun:
    """Describe a run by its costliest row, after replaying that row and its misreading on the policy, unbatched."""
    row, log, space = int(rows[np.nan_to_num(table.costs[rows]).argmax()]), table.log, subject.space
    true, seen = log.values[row], log.values[row].copy()
    seen[table.columns] = table.seen[row]
    own, flipped = map(subject.oracle.answer_between, (true, seen))
    if table.verdicts[row] == FLIPPABLE and not subject.differ(own, flipped):
        raise not_deterministic(values_text(space, seen))
    controls = subject.domain.controls.names if subject.domain.controls else ()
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
        deviation=Deviation.among(table.found[row], table.proved[row], controls) if bracketed else None,
    )
