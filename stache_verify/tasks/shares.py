"""The share of a property's scope in which it is violated, for `prove --gap` and `check --retrained`."""

import logging
from dataclasses import replace
from typing import Any

from stache_verify.checker.core import confirming
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.brackets.share import ShareSurvey
from stache_verify.engines.closed_loop.plant.shares import StartSurvey
from stache_verify.kernel.kinds.shares import confirm_share
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.plant.shares import confirm_plant_share
from stache_verify.kernel.properties import StatedProperty
from stache_verify.results.proof import Share, Verdict
from stache_verify.runtime.budget import STOPS

log = logging.getLogger("stache_verify")

_FIRST_GAP, _LAST_GAP, _NARROWING = 0.3, 1e-9, 3


def with_share(
    subject: Subject, prop: Property, verdict: Verdict, proof: Json | None, gap: float
) -> tuple[Verdict, Any]:
    """Add the violating share to the verdict and proof of an `always` property over valid states or the reals.

    For a property of a plant's runs, it is a share of the initial box.
    """
    if prop.is_about_plant(subject) and verdict.status == "proved":
        return replace(verdict, violating_share=Share(0, 0)), {**(proof or {}), "share": None}
    try:
        with subject.budget.overtime():  # so that a spent budget still leaves a bracket, however wide
            survey = _survey(subject, prop, verdict)
        survey.refine(gap)
        share, cells = survey.result()
    except STOPS as stop:
        subject.budget.stopped_by(stop)
        return verdict, proof
    except Unreadable as why:
        log.warning(f"The violating share of {prop.name!r} needs bounds, and they are not used because {why}.")
        return verdict, proof
    return replace(verdict, violating_share=share), {**(proof or {}), "share": cells}


def _survey(subject: Subject, prop: Property, verdict: Verdict) -> ShareSurvey | StartSurvey:
    if prop.is_about_plant(subject):
        return StartSurvey(subject, prop, verdict.witness)
    return ShareSurvey(subject, prop, verdict.violations)


def with_share_beside(subject: Subject, prop: Property, verdict: Verdict, limit: float) -> Verdict:
    """Add the violating share, narrowed until it lies on one side of `limit` or can be narrowed no further."""
    survey, gap = _survey(subject, prop, verdict), _FIRST_GAP
    while survey.refine(gap) and gap > _LAST_GAP and survey.bracket()[0] <= limit < survey.bracket()[1]:
        gap /= _NARROWING
    return _confirmed(subject, survey, verdict, prop)


def _confirmed(subject: Subject, survey: ShareSurvey | StartSurvey, verdict: Verdict, prop: Property) -> Verdict:
    share, cells = survey.result()
    verdict = replace(verdict, violating_share=replace(share, reason=None))
    with confirming(subject) as world:
        if isinstance(survey, StartSurvey):
            confirm_plant_share(world, survey.prop, verdict.claim(), cells)
        else:
            confirm_share(world, StatedProperty(world, prop.describe()), verdict.claim(), cells)
    return verdict
