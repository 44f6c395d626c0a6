"""A property's scope in words and boxes, as the grid has it: `abs(v) < 0.25` may leave only v = 0."""

from itertools import compress

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.engines.cover.rule import Rule
from stache_verify.space.cells import Cells
from stache_verify.space.listing import TooHard, at_most, count_states, hull

_EFFORT = 300
_LISTED_CELLS = 100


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
        size = count_states(space, premise.possible, tick=at_most(_EFFORT))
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


def largest_cells(rule: Rule, cells: Cells) -> tuple[Json, ...]:
    """Each as {factor: [least, greatest]}."""
    lo, hi = cells.box
    order = np.argsort(-np.log(hi - lo + 1.0).sum(axis=1), kind="stable")[:_LISTED_CELLS]
    lo, hi = rule.space.closure(lo, hi)
    return tuple(
        {
            f.name: [f.value(first), f.value(last)]
            for f, first, last in zip(rule.space.factors, lo[row].tolist(), hi[row].tolist(), strict=True)
        }
        for row in order
    )
