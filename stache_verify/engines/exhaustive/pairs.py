"""The cross-check of an `always` property: count its violations by trying every pair of a true and a seen state."""

import math

import numpy as np

from stache_verify.engines.cover.rule import Rule
from stache_verify.kernel.arrays import BATCH
from stache_verify.results.explanation import CrossCheck
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InternalError
from stache_verify.space.cells import Frame
from stache_verify.space.listing import TooHard, count_states, valid_states

_PAIRS = 2_000_000


def compare_with_enumeration(rule: Rule, premise: Rule, violations: int | None) -> CrossCheck:
    space, budget, noise = rule.space, rule.subject.budget, rule.noise
    try:
        box = math.prod(min(2 * reach + 1, f.size) for reach, f in zip(noise.reach, space.factors, strict=True))
        around = min(box, Frame(space, space.sizes // 2).ball(noise.total))
        if violations is None:
            return "skipped"
        if around * count_states(space, premise.possible, _PAIRS, budget.tick, patient=False) > _PAIRS:
            return "skipped"
        budget.stage("cross-checking by enumeration")
        batches = valid_states(space, premise.possible, budget.tick)
        if space.size <= _PAIRS:  # walk the whole product, so as to share no listing code with the cover
            ranks = (np.arange(start, min(start + BATCH, space.size)) for start in range(0, space.size, BATCH))
            batches = (states[premise.possible.holds(states)] for states in map(space.unrank, ranks))
        found = 0
        for states in batches:
            broken = np.zeros(len(states), bool)
            for rows, seen in noise.around(states):
                broken[rows[rule.subject.meets(rule.bad, states[rows], seen)]] = True
            found += int(broken.sum())
    except (TooHard, *STOPS) as stop:
        budget.stopped_by(stop)
        return "skipped"
    if found != violations:
        raise InternalError(
            f"The engines disagree on {rule.prop.name!r}, so nothing is certified: the cover finds {violations:,} "
            f"violations, and enumeration {found:,}. Please report this."
        )
    return "agreed"
