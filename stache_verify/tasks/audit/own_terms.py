"""An audit of a policy with memory runs on `NumberedRows`. This puts its result in the user's own terms again."""

from dataclasses import replace
from typing import Any

from stache_verify.claims.numbered_rows import NumberedRows, replay_assumption
from stache_verify.claims.subject import Subject
from stache_verify.results.audit import Audit
from stache_verify.results.sensor_audit import SensorAudit


def grid_audit_of(subject: Subject, rows: NumberedRows, found: Audit) -> Audit:
    """Its states keep the row's number, since two rows with the same readings may have different radii."""
    number = rows.subject.space.names[-1]
    return replace(
        found,
        factors=tuple(factor for factor in found.factors if factor.factor != number),
        freeze=tuple(name for name in found.freeze if name != number),
        assumptions=_assumptions(subject, rows, found, grid=True),
    )


def sensor_audit_of(subject: Subject, rows: NumberedRows, found: SensorAudit) -> SensorAudit:
    def own(state: dict[str, Any]) -> dict[str, Any]:
        return {name: state[name] for name in subject.space.names}

    log = replace(rows.log, values=rows.log.values[:, :-1], states=rows.log.states[:, :-1])
    return replace(
        found,
        findings=tuple(replace(run, state=own(run.state), seen=own(run.seen)) for run in found.findings),
        mismatches=tuple(replace(row, state=own(row.state)) for row in found.mismatches),
        assumptions=_assumptions(subject, rows, found, grid=False),
        context=replace(found.context, domain=subject.domain, table=replace(found.context.table, log=log)),
    )


def _assumptions(subject: Subject, rows: NumberedRows, found: Audit | SensorAudit, grid: bool) -> tuple[str, ...]:
    added = found.assumptions[len(rows.subject.assumptions(grid)) :]
    return (*subject.assumptions(grid), replay_assumption(len(rows.episodes)), *added)
