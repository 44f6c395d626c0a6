"""`explain`: the radius, all minimal counterfactuals and the region of one decision, with a certificate."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack, overload

from stache_verify.checker.core import confirm_own
from stache_verify.claims.document import LISTED_COUNTERFACTUALS, Json, make_certificate
from stache_verify.claims.subject import Action, Subject
from stache_verify.claims.tolerance import GivenTolerance
from stache_verify.engines.branch.tree import reasons
from stache_verify.engines.cover.coverage_query import coverage_query
from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.question import Nearest, Question
from stache_verify.kernel.arrays import States
from stache_verify.results.explanation import Explanation, ExplanationContext, Members
from stache_verify.results.status import Status
from stache_verify.results.tolerance import Tolerance
from stache_verify.runtime.errors import InputError, choices
from stache_verify.runtime.files import PathLike, write_atomically
from stache_verify.space.actions import Controls, Heads
from stache_verify.space.cells import Frame
from stache_verify.space.typed import TypedState
from stache_verify.tasks.common import near_state
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.decision import attribution_at, checked_question, if_affordable
from stache_verify.tasks.common.inputs import Inputs, OneDecision, WhatChanges, prepare, seed_state
from stache_verify.tasks.common.percentages import read_share
from stache_verify.tasks.common.policy_slices import policy_slices
from stache_verify.tasks.explain import second_engine
from stache_verify.tasks.explain.region_budget import Mapped, map_region

Scales = str | Mapping[str, Any]

_RADIUS_TIME = 0.75  # the radius's share of the budget when `gap` is given; the rest is for the region

ENGINES = ("smt", "bfs")


@overload
def explain(policy: Any, domain: Any, state: TypedState, *, tolerance: None = None, **options: Any) -> Explanation: ...
@overload
def explain(policy: Any, domain: Any, state: TypedState, *, tolerance: Scales, **options: Any) -> Tolerance: ...
@recorded  # type: ignore[misc]
def explain(
    policy: Any,
    domain: Any,
    state: TypedState,
    *,
    engine: str = "smt",
    region: bool | None = None,
    freeze: str | Iterable[str] | None = None,
    target: Action | None = None,
    cross_check: bool = True,
    attribution: bool = True,
    smtlib: PathLike | None = None,
    tolerance: Scales | None = None,
    figures: bool = True,
    action_tolerance: GivenTolerance = None,
    gap: float | str | None = None,
    history: Any = None,
    **inputs: Unpack[Inputs],
) -> Explanation | Tolerance:
    """Prove how far the nearest change of action is from `state`, and map the region where the action holds.

    `region` is True to map it all, False to leave it out, and None to map it within a default budget. `freeze`
    holds factors at the state's values, and `target` counts only that action as a change. With `tolerance`, a scale
    for each real-valued sensor, the state is not rounded and the answer is the largest proved box around it.
    A region too large to list is bracketed, and `gap` narrows that until `size >= (1 - gap) * size_at_most`.
    For controls, `action_tolerance` says how far each may move before the action has changed.
    A policy with memory needs `history`: a log of the episode's earlier rows, or "none" for its first step.
    `figures=False` saves the queries that only the report's maps and charts need.
    """
    width = read_share(gap, "--gap")
    if width is not None and (region is False or tolerance is not None):
        raise InputError("--gap is for the region, which --no-region and --tolerance leave out. Drop one of them.")
    changes, decision = WhatChanges(action_tolerance), OneDecision(history)
    if tolerance is not None:
        from stache_verify.tasks.explain.tolerance import explain_reading

        if engine != "smt" or region or freeze or target is not None or smtlib is not None:
            raise InputError(
                "--tolerance works between the grid points, so --engine bfs, --region, --freeze, --target and "
                "--smtlib do not apply. Leave them out; sensors without a scale are held fixed."
            )
        subject = prepare([policy], domain, inputs, on_grid=False, changes=changes, decision=decision)
        return explain_reading(subject, state, tolerance)
    if engine not in ENGINES:
        raise InputError(f"There is no engine {engine!r}. {choices(str(engine), ENGINES)}")
    subject = prepare([policy], domain, inputs, changes=changes, decision=decision)
    result = explain_seed(
        subject,
        seed_state(subject, state),
        engine=engine,
        region=region,
        frozen=subject.space.columns(freeze),
        target=None if target is None else subject.action_index(target),
        cross_check=cross_check,
        attribution=attribution,
        figures=figures,
        gap=None if width is None else float(width),
    )
    if smtlib is not None:
        save_coverage_query(result, smtlib)
    return result


def explain_seed(
    subject: Subject,
    seed: States,
    *,
    engine: str = "smt",
    region: bool | None = None,
    frozen: tuple[int, ...] = (),
    target: int | None = None,
    cross_check: bool = True,
    attribution: bool = False,
    figures: bool = False,
    gap: float | None = None,
    known: Members | None = None,
) -> Explanation:
    """`explain`, for tasks that have a subject already.

    `known` is the seed's whole region, if that was listed and cross-checked before. The kernel still confirms it.
    """
    oracle, space = subject.oracle, subject.space
    queries, near_ties = oracle.queries, oracle.guard.near_ties
    question = checked_question(subject, Frame(space, seed, frozen), target)
    with subject.budget.sharing(1 if gap is None else _RADIUS_TIME):
        nearest = _nearest(question, engine)
    mapped = None if known is None else Mapped.as_known(question.frame, known)
    if mapped is None and region is not False:
        mapped = map_region(question, engine, nearest, region is True, gap)
    queries, near_ties = oracle.queries - queries, oracle.guard.near_ties - near_ties

    claim, proof = _claim(subject, question, nearest, mapped)
    reason, in_part = nearest.reason, mapped is not None and not mapped.complete
    if reason is None and mapped is not None and in_part:
        too_wide = gap is not None and not mapped.within(gap)
        if too_wide or (region and gap is None) or subject.budget.interrupted:
            reason = mapped.shortfall(in_full=gap is None and not subject.budget.interrupted)
    agreement = "skipped"
    if cross_check:
        extent = mapped.extent if mapped and known is None else None
        agreement = second_engine.cross_check(question, engine, nearest, extent, in_part)
        if mapped is not None and mapped.bracketed is not None:
            second_engine.check_bracket(question, mapped.bracketed.bracket, *mapped.sizes)
    certificate = make_certificate("explain", subject, claim, subject.assumptions(), proof)
    confirm_own(subject, certificate)

    attached = None
    if attribution:
        attached = if_affordable(subject, lambda: attribution_at(subject, question, nearest.actions))
    if attached is not None:
        certificate["attachments"]["attribution"] = attached.to_dict()
    found = zip(nearest.states[:LISTED_COUNTERFACTUALS], nearest.actions.tolist(), strict=False)
    listed = tuple(near_state.counterfactual(subject, *pair) for pair in found)
    return Explanation(
        status=Status.PROVED if reason is None else Status.UNKNOWN,
        **{key: claim[key] for key in ("state", "action", "target", "ball", "counterfactual_count")},
        **{key: claim[key] for key in ("radius", "radius_at_least", "radius_at_most")},
        counterfactuals=listed if nearest.reason is None else (),
        best_counterfactual=listed[0] if listed and nearest.reason is not None else None,
        region=None if mapped is None else mapped.result(),
        queries=queries,
        near_ties=near_ties,
        cross_check=agreement,  # type: ignore[arg-type]
        engine=engine,
        freeze=tuple(claim["freeze"]),
        reason=reason,
        assumptions=tuple(certificate["assumptions"]),
        attribution=attached,
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
        certificate=certificate,
        context=_context(subject, question, nearest, figures),
    )


def _context(subject: Subject, question: Question, nearest: Nearest, figures: bool) -> ExplanationContext:
    flips = action_map = slices = None
    if figures:
        flips = if_affordable(subject, lambda: near_state.flips(subject, question))
        action_map = if_affordable(subject, lambda: near_state.action_map(subject, question.seed))
        if isinstance(subject.domain.returns, Controls | Heads):
            slices = if_affordable(subject, lambda: policy_slices(subject, question.seed))
    return ExplanationContext.of(
        subject,
        seed=question.seed,
        cells=reasons(nearest.cover),
        only_queries=nearest.only_queries,
        flips=flips or (),
        action_map=action_map,
        slices=slices or (),
    )


def _nearest(question: Question, engine: str) -> Nearest:
    if engine == "bfs":
        nearest = bfs.cutoff(question)
    else:
        from stache_verify.engines.goals.radius import nearest_by_smt

        nearest = nearest_by_smt(question)
    return replace(nearest, at_least=max(nearest.at_least, 1))


def _claim(subject: Subject, question: Question, nearest: Nearest, mapped: Mapped | None) -> tuple[Json, Json]:
    frame, settled = question.frame, nearest.reason is None
    found = zip(nearest.states[: LISTED_COUNTERFACTUALS if settled else 1], nearest.actions.tolist(), strict=False)
    listed = [near_state.counterfactual(subject, *pair).to_dict() for pair in found]
    region, shown = (None, None) if mapped is None else mapped.claim_and_proof()
    claim = {
        "status": "proved" if settled else "unknown",
        "state": subject.space.state(question.seed),
        "action": subject.answer_name(question.answer),
        "freeze": [subject.space.names[i] for i in frame.frozen],
        "target": None if question.target is None else subject.action_name(question.target),
        "radius": nearest.distance if settled else None,
        "radius_at_least": nearest.distance if settled else nearest.at_least,
        "radius_at_most": nearest.distance,
        "counterfactual_count": len(nearest.states) if settled else None,
        "counterfactuals": listed if settled else [],
        "best_counterfactual": listed[0] if listed and not settled else None,
        "ball": frame.ball(nearest.distance if settled and nearest.distance else nearest.at_least - 1),
        "region": region,
    }
    return claim | subject.stated_tolerance(), {"cover": nearest.cover, "region": shown}


def save_coverage_query(result: Explanation, path: PathLike) -> None:
    space, region = result.context.domain.space, result.region
    frame = Frame(space, result.context.seed, space.columns(result.freeze))
    if result.counterfactual_count is None:
        limit = (result.radius_at_least or 1) - 1
    else:
        limit = result.radius or frame.diameter
    closed = None
    if region and region.complete and region.members.ball is None:
        closed = region.members.ranks, region.members.boundary_ranks
    write_atomically(path, coverage_query(frame, limit, result.certificate["proof"]["cover"], closed))
