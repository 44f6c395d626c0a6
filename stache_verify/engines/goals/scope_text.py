"""Describes a property's scope in words and boxes. On a coarse grid, `abs(v) < 0.25` may leave only v = 0."""

from itertools import compress

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.engines.cover.rule import Rule
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.sensors import Sensors
from stache_verify.space.cells import Cells
from stache_verify.space.listing import TooHard, at_most, count_states, hull

_EFFORT = 300
_LISTED_CELLS = 100
_TRIED_POINTS, _HALVINGS = 32, 16


def describe_scope(premise: Rule) -> str:
    space = premise.space
    if space.has_reals:
        names = ", ".join(factor.name for factor in compress(space.factors, space.reals) if not factor.stepless)
        between = f", between the grid points of {names} too" if names else ""
        sentence = f"Over every reading in the domain's ranges{between}."
        if any(compress(premise.noise.reach, space.reals)):
            sentence += " Misreadings past the ends of those ranges are included."
        return sentence
    try:
        size = count_states(space, premise.possible, tick=at_most(_EFFORT), patient=False)
        lo, hi = hull(space, premise.possible, at_most(_EFFORT)) if size else (0 * space.sizes, space.sizes - 1)
    except TooHard:
        sentence = "Over the valid states of the grid in which `when` holds."
    else:
        ranges = [
            f"{factor.name} {factor.value(first)}" + f"..{factor.value(last)}" * (last > first)
            for factor, first, last in zip(space.factors, lo.tolist(), hi.tolist(), strict=True)
            if last - first < factor.size - 1 and (factor.kind == "numerical" or first == last)
        ]
        limit = "Over " + "at most " * premise.bad.uses_action
        sentence = (
            f"{limit}{size:,} valid state{'s' * (size != 1)}" + f", with {', '.join(ranges)}" * bool(ranges) + "."
        )
    if any(factor.fractional for factor in space.factors):
        sentence += ' Grid points only: for the readings between them, use over = "reals".'
    return sentence


def largest_cells(rule: Rule, noise: Sensors, cells: Cells) -> tuple[Json, ...]:
    """Boxes of true states in the rule's scope that may be seen in these cells, as {factor: [least, greatest]}."""
    lo, hi = _within_scope(rule, *noise.widen(*cells.box))
    order = _largest_first(lo, hi)[:_LISTED_CELLS]
    lo, hi = rule.space.closure(lo, hi)
    return tuple(
        {
            f.name: [f.value(first), f.value(last)]
            for f, first, last in zip(rule.space.factors, lo[row].tolist(), hi[row].tolist(), strict=True)
        }
        for row in order
    )


def _largest_first(lo: Ints, hi: Ints) -> Ints:
    return np.argsort(-np.log(hi - lo + 1.0).sum(axis=1), kind="stable")


def _within_scope(rule: Rule, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
    """Shrink the largest boxes until they lie wholly in the scope. If none can, return those that may meet it."""
    scope, (first, last), reals = rule.possible, rule.hull, rule.space.reals
    inward = reals & (last - first > 2)  # an odd code is an interval, which may hold a limit of the scope
    lo, hi = np.maximum(lo, first + inward * (first % 2)), np.minimum(hi, last - inward * (last % 2))
    lo, hi = (ends[(lo <= hi).all(axis=1)] for ends in (lo, hi))
    rows = np.flatnonzero(scope.may_hold(lo, hi))
    rows = rows[_largest_first(lo[rows], hi[rows])[: 4 * _LISTED_CELLS]]
    lo, hi = lo[rows], hi[rows]
    random, inside = np.random.default_rng(0), scope.over(lo, hi).must
    points, found = lo.copy(), inside.copy()
    for _ in range(_TRIED_POINTS):
        tried = random.integers(lo, hi, endpoint=True)
        new = ~found & scope.over(*rule.space.closure(tried, tried)).must
        points[new], found[new] = tried[new], True

    def shrunk(scale: Floats) -> tuple[Ints, Ints]:
        return points - ((points - lo) * scale).astype(np.int64), points + ((hi - points) * scale).astype(np.int64)

    scale = inside[:, None].astype(float)
    for halving in range(1, _HALVINGS + 1):
        larger = np.minimum(scale + 0.5**halving, 1)
        scale = np.where(scope.over(*rule.space.closure(*shrunk(larger))).must[:, None], larger, scale)
    return (shrunk(scale)[0][found], shrunk(scale)[1][found]) if found.any() else (lo, hi)
