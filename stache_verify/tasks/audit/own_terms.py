"""An audit of a policy with memory runs on `NumberedRows`. This removes their row-number factor from its result."""

from dataclasses import replace
from typing import Any

from stache_verify.claims.numbered_rows import NumberedRows, replay_assumption
from stache_verify.claims.subject import Subject
from stache_verify.results.audit import Audit, AuditContext, BrittleState
from stache_verify.results.sensor_audit import SensorAudit


def grid_audit_of(subject: Subject, rows: NumberedRows, found: Audit) -> Audit:
    """The audit without row numbers. Rows with equal readings stay separate, since their radii may differ."""

    def own(worst: BrittleState) -> BrittleState:
        flip = unnumbered(subject, worst.counterfactual)
        return replace(unnumbered(subject, worst), counterfactual=replace(flip, codes=flip.codes[:-1]))

    number = rows.subject.space.names[-1]
    return replace(
        found,
        brittle=tuple(replace(region, worst=tuple(map(own, region.worst))) for region in found.brittle),
        mismatches=tuple(unnumbered(subject, row) for row in found.mismatches),
        factors=tuple(factor for factor in found.factors if factor.factor != number),
        assumptions=_assumptions(subject, rows, found, grid=True),
        context=_grid_context(subject, rows, found.context),
    )


def sensor_audit_of(subject: Subject, rows: NumberedRows, found: SensorAudit) -> SensorAudit:
    log = replace(rows.log, values=rows.log.values[:, :-1], states=rows.log.states[:, :-1])
    return replace(
        found,
        findings=tuple(unnumbered(subject, unnumbered(subject, run), "seen") for run in found.findings),
        mismatches=tuple(unnumbered(subject, row) for row in found.mismatches),
        assumptions=_assumptions(subject, rows, found, grid=False),
        context=replace(found.context, domain=subject.domain, table=replace(found.context.table, log=log)),
    )


def unnumbered(subject: Subject, finding: Any, field: str = "state") -> Any:
    """A copy of the finding, with the row-number factor removed from the state in its attribute `field`."""
    return replace(finding, **{field: {name: getattr(finding, field)[name] for name in subject.space.names}})


def _grid_context(subject: Subject, rows: NumberedRows, context: AuditContext) -> AuditContext:
    """The figures' data. Slices use the riskiest row's memory. The grid map is dropped: it would mix rows' radii."""
    ranks = subject.space.rank(rows.subject.space.unrank(context.table.ranks)[:, :-1])
    slices = (replace(own, seed=own.seed[:-1]) for own in context.slices if len(subject.space) not in own.columns)
    table = replace(context.table, ranks=ranks)
    return replace(context, domain=subject.domain, table=table, action_map=None, slices=tuple(slices))


def _assumptions(subject: Subject, rows: NumberedRows, found: Audit | SensorAudit, grid: bool) -> tuple[str, ...]:
    added = found.assumptions[len(rows.subject.assumptions(grid)) :]
    return (*subject.assumptions(grid), replay_assumption(len(rows.episodes)), *added)
