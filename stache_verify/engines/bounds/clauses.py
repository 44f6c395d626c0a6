"""Weights for the claims of a clause, so that their sum may hold where no claim alone holds throughout the cell.

Each claim's bound is a linear function that lies below it. For two such functions, the least value of their weighted
sum is a concave function of the weight, made of straight pieces. In a box it bends only where a coefficient changes
sign.
"""

from typing import NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.network.inputs import Box

_CANDIDATES = 12  # the most weights that are tried for one pair of functions
_DIGITS = 7


class LinearBounds(NamedTuple):
    """Linear functions of the features. The last axis of `slopes` has their coefficients."""

    at_anchor: Floats
    slopes: Floats


def best_shares(sets: Box, rows: Ints, members: LinearBounds, bounds: Floats) -> Floats:
    """(clauses, members) weights that add up to 1. `bounds` is each member's own least value, or -inf for padding.

    Start with the member whose bound is best. Then mix in the others in turn, each with the weight that raises the
    least value of the sum most. With more than two members, go through all of them once more.
    """
    each, count = np.arange(len(rows)), bounds.shape[1]
    shares, least = np.eye(count)[bounds.argmax(axis=1)], bounds.max(axis=1)
    for place in np.argsort(-bounds, axis=1).T[[*range(1, count), *range(count if count > 2 else 0)]]:
        ours = LinearBounds((shares * members.at_anchor).sum(axis=1), np.einsum("nm,nmk->nk", shares, members.slopes))
        other = LinearBounds(members.at_anchor[each, place], members.slopes[each, place])
        share, found = _best_mix(sets, rows, ours, other)
        share = np.where((found > least) & np.isfinite(bounds[each, place]), share, 0)
        shares, least = shares * (1 - share[:, None]), np.where(share > 0, found, least)
        shares[each, place] += share
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.maximum(shares, 1e-15))))
    return np.clip(np.rint(shares * scale) / scale, 0, 1)


def _best_mix(sets: Box, rows: Ints, ours: LinearBounds, other: LinearBounds) -> tuple[Floats, Floats]:
    """The weight of `other` with which the sum of the two functions has the highest least value, and that value."""
    change = other.slopes - ours.slopes
    bends = np.nan_to_num(-ours.slopes / change).clip(0, 1)
    if bends.shape[1] > _CANDIDATES:
        inner = (bends > 0) & (bends < 1)
        picks = (np.linspace(0, 1, _CANDIDATES) * (inner.sum(axis=1, keepdims=True) - 1)).astype(np.int64)
        bends = np.take_along_axis(np.sort(np.where(inner, bends, 1), axis=1), picks, axis=1)
    slopes = ours.slopes[:, None] + bends[:, :, None] * change[:, None]
    falls = sets.fall(np.repeat(rows, bends.shape[1]), slopes.reshape(bends.size, -1)).reshape(bends.shape)
    values = ours.at_anchor[:, None] + bends * (other.at_anchor - ours.at_anchor)[:, None] - falls
    best = np.arange(len(rows)), values.argmax(axis=1)
    return bends[best], values[best]
