"""The attribution that comes with another task's answer."""

import logging
from dataclasses import replace

from stache_verify.attribution.background import BackgroundSurvey
from stache_verify.attribution.effort import QUICK_LOOK, quick_effort
from stache_verify.attribution.game import players_of
from stache_verify.attribution.outcome import attribution_of
from stache_verify.attribution.request import Request
from stache_verify.attribution.sources import PolicyValuation
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import States
from stache_verify.results.attribution import Attribution
from stache_verify.runtime.errors import InputError

log = logging.getLogger("stache_verify")


def attached_attribution(subject: Subject, seed: States, action: int, control: int = 0) -> Attribution | None:
    """The attribution for `explain` and `why`: `attribute`'s default, with smaller samples on a large domain.

    None where there is none to give, as for a policy without finite scores. Raises Undecided if the time ends.
    """
    oracle, tick = subject.oracle, subject.budget.tick
    try:
        output = next(oracle.outputs(seed[None]))
        if output.scores is None and output.controls is None:
            return None
        request = Request() if output.controls is None else Request("vanilla", part=control)
        survey = BackgroundSurvey(subject.domain, seed, QUICK_LOOK, tick)
        if (effort := quick_effort(oracle, survey.sample.count)) is None:
            return None
        survey.effort = effort
        valuation = PolicyValuation(request, survey, oracle)
        found = attribution_of(subject, valuation, players_of(subject.space, None), int(action), None)
    except InputError as error:  # from background states or dynamics, which the explanation does not depend on
        log.info(f"No attribution is attached. {error}")
        return None
    found = noting_other_controls(subject, found)
    if found.background_sampled or found.orders is not None:
        return replace(found, notes=(*found.notes, "This is a quick estimate; `attribute` uses larger samples."))
    return found


def noting_other_controls(subject: Subject, found: Attribution) -> Attribution:
    if subject.domain.controls is None or len(subject.domain.controls.names) == 1:
        return found
    note = f"This is about {found.control} alone; `attribute --control NAME` splits another control."
    return replace(found, notes=(*found.notes, note))
