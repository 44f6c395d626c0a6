"""Whether a proved property's `when` is ever true. Enclosures can only show that it is not; a run shows that it is."""

from dataclasses import replace

from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.attempt import ProofAttempt
from stache_verify.engines.closed_loop.plant.falsifier import BEFORE_PROOF, Falsifier
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.runtime.budget import STOPS

_TIME = 0.25  # the share of the remaining time that this search may take


def with_example(subject: Subject, question: RunJudge, attempt: ProofAttempt) -> ProofAttempt:
    """Adds a run on which `when` holds, which is a witness against "when ..., always false", if one is found."""
    if attempt.proof is None or question.prop.when is None or attempt.vacuous:
        return attempt
    never, example = RunJudge(question.plant, replace(question.prop, always="false")), None
    try:
        with subject.budget.sharing(_TIME):
            found = Falsifier(subject, never).search(BEFORE_PROOF)
        # A property that speaks of the policy skips the state in which a run ends.
        if found is not None and not (found.witness.terminated and question.uses_action):
            example = found.witness.to_dict()
    except STOPS as stop:
        subject.budget.stopped_by(stop)
    return replace(attempt, proof=attempt.proof | {"example": example}, vacuous=None if example is None else False)
