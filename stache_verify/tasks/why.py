"""`why`: all minimal sufficient and contrastive sets of factors for one decision, with a certificate."""

from numbers import Integral
from typing import Any, Unpack

import numpy as np

from stache_verify.checker.core import confirm_own
from stache_verify.claims.document import Json, make_certificate
from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import GivenTolerance
from stache_verify.engines.exhaustive.question import Question
from stache_verify.engines.goals.sufficiency import Surroundings
from stache_verify.engines.reasons.hitting_sets import Factors
from stache_verify.engines.reasons.search import Found, find_reasons
from stache_verify.results.explanation import Counterfactual
from stache_verify.results.reasons import Reasons, ReasonsContext
from stache_verify.results.status import Status
from stache_verify.runtime.errors import InputError
from stache_verify.space.cells import Frame
from stache_verify.space.typed import TypedState
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.decision import attribution_at, checked_question, if_affordable
from stache_verify.tasks.common.inputs import Inputs, OneDecision, WhatChanges, prepare, seed_state


@recorded
def why(
    policy: Any,
    domain: Any,
    state: TypedState,
    *,
    reach: int | None = None,
    attribution: bool = True,
    action_tolerance: GivenTolerance = None,
    history: Any = None,
    **inputs: Unpack[Inputs],
) -> Reasons:
    """Prove which sets of factors settle the action in `state`, and which can change it.

    A set is sufficient if every valid state that agrees with `state` on it takes the same action, and contrastive if
    one that differs only in it does not. With `reach`, only states whose every factor is within that distance count.
    For controls, `action_tolerance` says how far each may move before the action has changed.
    A policy with memory needs `history`: a log of the episode's earlier rows, or "none" for its first step.
    """
    if reach is not None and (isinstance(reach, bool) or not isinstance(reach, Integral) or reach < 0):
        raise InputError(f"The reach is {reach!r:.80}. Give --reach a whole number of steps, such as 3.")
    reach = None if reach is None else int(reach)
    subject = prepare([policy], domain, inputs, changes=WhatChanges(action_tolerance), decision=OneDecision(history))
    oracle, space = subject.oracle, subject.space
    question = checked_question(subject, Frame(space, seed_state(subject, state)), None)
    around = Surroundings(question, reach)
    about = {"seed": question.seed.tolist(), "reach": reach} | subject.stated_tolerance()
    found = find_reasons(question, around, about)
    queries, near_ties = oracle.queries, oracle.guard.near_ties

    changed = [found.witnesses[moved] for moved in found.contrastive]
    witnesses = tuple(Counterfactual(space.state(s), subject.answer_name(oracle.answer(s)), s) for s in changed)
    claim = _claim(subject, question, reach, found, witnesses)
    certificate = make_certificate("why", subject, claim, subject.assumptions(), _proof(subject, found))
    confirm_own(subject, certificate)

    first = np.array(changed[:1], np.int64).reshape(-1, len(space))
    attached = None
    if attribution:
        attached = if_affordable(subject, lambda: attribution_at(subject, question, question.ask(first)))
    if attached is not None:
        certificate["attachments"]["attribution"] = attached.to_dict()
    return Reasons(
        status=Status(claim["status"]),
        **{key: claim[key] for key in ("state", "action", "reach", "complete")},
        sufficient=tuple(map(tuple, claim["sufficient"])),
        contrastive=tuple(map(tuple, claim["contrastive"])),
        witnesses=witnesses,
        best_sufficient=None if found.best_sufficient is None else tuple(claim["best_sufficient"]),
        necessary=tuple(claim["necessary"]),
        irrelevant=tuple(claim["irrelevant"]),
        sets_tried=found.tried,
        queries=queries,
        near_ties=near_ties,
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
        reason=found.reason,
        assumptions=tuple(certificate["assumptions"]),
        attribution=attached,
        certificate=certificate,
        context=ReasonsContext.of(
            subject, seed=question.seed, cells_bounded=found.cells_bounded, only_queries=around.only_queries
        ),
    )


def _names(subject: Subject, columns: Factors) -> list[str]:
    return [subject.space.names[column] for column in sorted(columns)]


def _claim(
    subject: Subject, question: Question, reach: int | None, found: Found, witnesses: tuple[Counterfactual, ...]
) -> Json:
    complete, unused = found.reason is None, frozenset(range(len(subject.space))).difference(*found.sufficient)
    return {
        "status": "proved" if complete else "unknown",
        "state": subject.space.state(question.seed),
        "action": subject.answer_name(question.answer),
        "reach": reach,
        "sufficient": [_names(subject, held) for held in found.sufficient],
        "contrastive": [_names(subject, moved) for moved in found.contrastive],
        "witnesses": [witness.to_dict() for witness in witnesses],
        "best_sufficient": None if found.best_sufficient is None else _names(subject, found.best_sufficient),
        "necessary": [_names(subject, moved)[0] for moved in found.contrastive if len(moved) == 1],
        "irrelevant": _names(subject, unused) if complete else [],
        "complete": complete,
    } | subject.stated_tolerance()


def _proof(subject: Subject, found: Found) -> Json:
    listed = set(found.contrastive)
    unlisted = (state for moved, state in found.witnesses.items() if moved not in listed)
    return {
        "covers": [{"held": _names(subject, held), "cover": cover} for held, cover in found.covers.items()],
        "witnesses": list(map(subject.space.state, unlisted)),
    }
