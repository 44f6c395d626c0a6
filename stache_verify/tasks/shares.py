"""The share of a property's scope in which it is violated, for `prove --gap` and `check --retrained`."""

from dataclasses import replace
from typing import Any

from stache_verify.checker.core import confirming
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.brackets.share import ShareSurvey
from stache_verify.kernel.kinds.shares import confirm_share
from stache_verify.kernel.properties import StatedProperty
from stache_verify.results.proof import Verdict
from stache_verify.runtime.budget import STOPS

_FIRST_GAP, _LAST_GAP, _NARROWING = 0.3, 1e-9, 3


def with_share(subject: Subject, prop: Property, verdict: Verdict, proof: Json, gap: float) -> tuple[Verdict, Any]:
    """Add the violating share to the verdict and proof of an `always` property over valid states or the reals."""
    try:
        with subject.budget.overtime():  # so that a spent budget still leaves a bracket, however wide
            survey = ShareSurvey(subject, prop, verdict.violations)
        survey.refine(gap)
        share, cells = survey.result()
    except STOPS as stop:
        subject.budget.stopped_by(stop)
        return verdict, proof
    return replace(verdict, violating_share=share), proof | {"share": cells}


def with_share_beside(subject: Subject, prop: Property, verdict: Verdict, limit: float) -> Verdict:
    """Add the violating share, narrowed until it lies on one side of `limit` or can be narrowed no further."""
    survey, gap = ShareSurvey(subject, prop, verdict.violations), _FIRST_GAP
    while survey.refine(gap) and gap > _LAST_GAP and survey.bracket()[0] <= limit < survey.bracket()[1]:
        gap /= _NARROWING
    return _confirmed(subject, survey, verdict, prop)


def _confirmed(subject: Subject, survey: ShareSurvey, verdict: Verdict, prop: Property) -> Verdict:
    share, cells = survey.result()
    verdict = replace(verdict, violating_share=replace(share, reason=None))
    with confirming(subject) as world:
        confirm_share(world, StatedProperty(world, prop.describe()), verdict.claim(), cells)
    return verdict
