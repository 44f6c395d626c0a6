"""Check and tidy listed outcomes, which may have zeros and repeats, so that they meet the rules of `Transitions`."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from stache_verify.domains.dynamics.transitions import Transitions
from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.runtime.errors import InputError
from stache_verify.space.space import Space

_SUM_TOLERANCE = 1e-6  # how far probabilities may sum from 1: a few float32 roundings


def select(outcomes: Transitions, rows: Array) -> Transitions:
    return Transitions(*(getattr(outcomes, field.name)[rows] for field in fields(Transitions)))


def require_distributions(source: Ints, probability: Floats, count: int, pair: Callable[[int], str]) -> None:
    """Raise unless each state-action pair's probabilities form a distribution. `pair(i)` names pair i in messages."""
    if not (probability >= 0).all():
        bad = int(np.argmin(probability >= 0))
        raise InputError(
            f"The dynamics give the probability {probability[bad]} for {pair(source[bad])}. Give one from 0 to 1."
        )
    totals = np.bincount(source, probability, count)
    if (wrong := np.abs(totals - 1) > _SUM_TOLERANCE).any():
        bad = int(wrong.argmax())
        raise InputError(f"The probabilities for {pair(bad)} sum to {totals[bad]:.9g}. Make them sum to 1.")


def tidy(space: Space, outcomes: Transitions, pair: Callable[[int], str]) -> Transitions:
    """Drop outcomes of probability zero, refuse a move to an invalid state, and merge repeats."""
    if not outcomes.probability.all():
        outcomes = select(outcomes, outcomes.probability > 0)
    if not space.valid.trivial and (lost := ~space.is_valid(outcomes.successors) & ~outcomes.terminated).any():
        bad = int(lost.argmax())
        raise InputError(
            f"The dynamics lead from {pair(outcomes.source[bad])} to {space.text(outcomes.successors[bad])}, which is "
            "not valid. End the episode there (terminated), or correct the dynamics or `valid`."
        )
    return outcomes if (np.diff(outcomes.source) > 0).all() else _merged(space, outcomes)


def _merged(space: Space, outcomes: Transitions) -> Transitions:
    ranks, span = space.rank(outcomes.successors), space.size
    if 2 * span * (int(outcomes.source.max()) + 1) >= 2**63:
        known, ranks = np.unique(ranks, return_inverse=True)
        span = len(known)
    keys = (outcomes.source * span + ranks) * 2 + outcomes.terminated
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first = select(outcomes, order[starts])
    if len(starts) == len(order):
        return first
    probability = np.add.reduceat(outcomes.probability[order], starts)
    # Compute the mean reward as an offset from the first one, so that the mean of equal rewards is exact.
    offsets = outcomes.reward[order] - np.repeat(first.reward, np.diff(starts, append=len(order)))
    reward = first.reward + np.add.reduceat(offsets * outcomes.probability[order], starts) / probability
    return Transitions(first.source, first.successors, probability, reward, first.terminated)


def initial_distribution(space: Space, states: States, weights: Floats) -> tuple[States, Floats]:
    """The distinct states of positive weight in rank order, and their probabilities."""
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.sum() > 0):
        raise InputError("The domain has no initial state, or a negative weight for one. Correct its `initial`.")
    states, weights = states[weights > 0], weights[weights > 0]
    if not (valid := space.is_valid(states)).all():
        raise InputError(f"The initial state {space.text(states[valid.argmin()])} is not valid. Start in valid states.")
    _, first, which = np.unique(space.rank(states), return_index=True, return_inverse=True)
    return states[first], np.bincount(which, weights) / weights.sum()
