"""How much work an attribution may do. It depends on sizes, never on the clock, so that results are repeatable."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits

EXACT_PLAYERS = 12
ORDERS = 128
BACKGROUND_STATES = 10_000

_LEAST_SAMPLE = 200
_LEAST_EXACT_BACKGROUND = 16  # `explain` evaluates all coalitions only if it can afford this many states for each
_LEAST_QUERIES = 1024  # queries allowed however slow the policy is: enough for every state of a small domain


@dataclass(frozen=True)
class AttributionEffort:
    orders: int | None  # how many orders of the players to sample; None to evaluate all coalitions
    listed: int  # a background of up to this many states is taken whole
    sample: int  # how many states are drawn from a larger background
    sampling_work: int  # the limit on the work of `sample_valid`: nodes of the `valid` expression times states tested
    pairs: int  # the most state-action pairs to explore for a background that the user did not name
    seed: int = 0
    quick: bool = False  # whether it is for the cheap attribution that `explain` attaches


# The effort with which `explain` counts and samples the valid states, before it knows what else it can afford.
QUICK_LOOK = AttributionEffort(None, BACKGROUND_STATES, sample=1024, sampling_work=1 << 25, pairs=1 << 13, quick=True)


def full_effort(
    oracle: Oracle | None, players: int, orders: int | None, size: int | None, seed: int
) -> AttributionEffort:
    """The effort for the command `attribute`. The more coalitions there are, the smaller the background's sample."""
    sample = size or BACKGROUND_STATES
    if size is None and oracle is not None:
        coalitions = 1 << players if orders is None else orders * players
        queries = 1 << 20 if oracle.policy.rowwise else 1 << 23
        if oracle.space.size > queries:
            sample = int(np.clip(queries // coalitions, _LEAST_SAMPLE, BACKGROUND_STATES))
    return AttributionEffort(orders, size or BACKGROUND_STATES, sample, 1 << 30, limits.MODEL_PAIRS // 16, seed)


def quick_effort(oracle: Oracle, valid_count: float) -> AttributionEffort | None:
    """The effort for `explain`: some milliseconds of arithmetic, or about a thousand calls of a function.

    None if too few queries are left for even the smallest useful attribution.
    """
    space, players = oracle.space, len(oracle.space)
    mixes = min(1 << 16, (1 << 22) // (2 * players + space.valid.root.count))
    queries = min(_affordable_queries(oracle), oracle.budget.queries_left)
    if valid_count > queries:
        mixes = int(min(mixes, queries))
    if players <= EXACT_PLAYERS and mixes >> players >= _LEAST_EXACT_BACKGROUND:
        orders, size = None, min(mixes >> players, BACKGROUND_STATES)
    else:
        orders = int(np.clip(math.isqrt(mixes // players), 2, ORDERS))
        size = max(1, mixes // (orders * players))
        if min(orders * players * size, valid_count) > oracle.budget.queries_left:
            return None
    return replace(QUICK_LOOK, orders=orders, listed=size, sample=size)


def _affordable_queries(oracle: Oracle) -> int:
    policy = oracle.policy
    if policy.by_rank:
        return 1 << 16
    if policy.network is not None and not oracle.black_box:
        cost = sum(layer.products for layer in policy.network.layers)
        affordable = min(1 << 14, (1 << 28) // max(cost, 1))
    else:
        affordable = _LEAST_QUERIES if policy.rowwise else 1 << 12
    return max(_LEAST_QUERIES, min(affordable, (1 << 20) // oracle.encoder.spec.numbers))
