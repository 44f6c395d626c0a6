"""The share of a scope that changed, estimated from random states. It is no proof, and decides no gate."""

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Ints, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.listing import box_around
from stache_verify.results.diff import Estimate
from stache_verify.runtime.budget import STOPS
from stache_verify.space.space import Space

_SAMPLES, _OPAQUE_SAMPLES = 20_000, 2_000  # the latter for a policy that may be slow
_FIRST_BATCH, _DRAWS, _ROUNDS = 8, 10_000, 100
_TIME_SHARE = 0.1


def estimate_changed(subject: Subject, space: Space, when: Condition) -> Estimate | None:
    """From independent, uniform draws of the scope's states, or of its volume if `space` has real factors.

    None if no draw lands in the scope, or if the budget allows none.
    """
    from stache_verify.tasks.simulate.statistics import rate_interval  # SciPy is slow to import

    budget, scope, random = subject.budget, space.true_states() & when, np.random.default_rng(0)
    quick = all(oracle.policy.quick for oracle in subject.oracles)
    most, changed, samples = min(_SAMPLES if quick else _OPAQUE_SAMPLES, budget.queries_left // 8), 0, 0
    lo, hi = box_around(space, scope)
    try:
        with budget.sharing(_TIME_SHARE):
            for _ in range(_ROUNDS):
                budget.tick()
                states = random.integers(lo, hi, (_DRAWS, len(lo)), endpoint=True)
                states = states[scope.over(states, states).must][: int(min(most - samples, _FIRST_BATCH + 3 * samples))]
                if len(states):
                    changed += int(np.not_equal(*_outcomes(subject, space, states).T).sum())
                if (samples := samples + len(states)) >= most:
                    break
    except STOPS as stop:
        budget.stopped_by(stop)
    return Estimate(changed / samples, *rate_interval(changed, samples), samples) if samples else None


def _outcomes(subject: Subject, space: Space, states: States) -> Ints:
    if not space.has_reals:
        return subject.compare(states)
    subject.budget.spend(2 * len(values := space.floats(states)))
    if subject.tolerance is None:
        return np.column_stack([oracle.between(values) for oracle in subject.oracles])  # type: ignore[misc]
    return subject.tolerance.outcomes(*(oracle.enclose_between(values) for oracle in subject.oracles))
