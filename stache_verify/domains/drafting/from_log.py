"""A draft's ranges and steps, taken from the states in a log."""

import math
from fractions import Fraction
from typing import Any

from stache_verify.domains.domain import Domain
from stache_verify.domains.drafting.draft import Draft
from stache_verify.domains.logged import read_states
from stache_verify.runtime import limits
from stache_verify.space.factor import Factor

_STEPS = 100  # the fewest grid steps across the data; more would make each radius slower to prove
_MARGIN = Fraction(1, 20)  # this share of the logged range is added on each side


def fit_to_log(draft: Draft, source: Any) -> None:
    domain = Domain(
        draft.factors, draft.encoding, items=draft.items, shape=draft.shape if isinstance(draft.shape, dict) else None
    )
    log = read_states(source, domain, with_actions=False)
    for i, factor in enumerate(draft.factors):
        low, high = float(log.values[:, i].min()), float(log.values[:, i].max())
        if factor.kind != "numerical" or factor.labels or factor.numbers:
            continue
        whole = factor.denominator == 1 and not (log.values[:, i] % 1).any() and high - low < limits.VALUES_PER_FACTOR
        if not whole:
            draft.factors[i] = _real_factor(factor, Fraction(low), Fraction(high))
        elif factor.step != 1 or low < factor.low or high > factor.ends[1]:
            draft.factors[i] = Factor.numerical(factor.name, int(low), int(high), real=False)
        else:
            continue  # a whole-number factor keeps the environment's range if the log lies within it
        draft.remarks[factor.name] = f"The log has {low:.4g} to {high:.4g}. Nothing is claimed outside this range."
    draft.range_warnings = []
    draft.notes.append(f"The ranges and steps are fitted to the {len(log.lines):,} rows of a log.")


def _real_factor(drafted: Factor, low: Fraction, high: Fraction) -> Factor:
    """The step is 1, 2 or 5 times a power of ten. A sensor that barely moved gets a range around its value."""
    size = max(abs(low), abs(high))
    if high - low <= max(size / 10**6, Fraction(1, 10**30)):
        spread = max(drafted.step, size / 100)
        low, high = low - spread, high + spread
    power = Fraction(10) ** math.floor(math.log10((high - low) / _STEPS))
    step = max((digit * power for digit in (2, 5) if digit * power * _STEPS <= high - low), default=power)
    margin = _MARGIN * (high - low)
    first, last = math.floor((low - margin) / step) * step, math.ceil((high + margin) / step) * step
    return Factor.numerical(drafted.name, first, last, step, real=step.denominator == 1 or None)
