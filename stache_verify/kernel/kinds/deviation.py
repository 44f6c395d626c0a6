"""Step 11, over the reals: how far two policies' outputs can differ. Each deviation is an extreme of `extreme.py`.

A controller has a deviation for each control. A policy with scores has one: the most by which the difference of two
scores of one head moves. So a score that leads by more than that in the old policy is the new one's best too.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import permutations

import numpy as np

from ..arrays import Floats
from ..factors import is_number
from ..heads import head_columns
from ..reading import Confirmed, Json, fields, list_of, on_one_line, quoted_if_odd, require, require_same, vector
from ..world import World
from .extreme import Extreme, confirm_extremes

MOST_SCORES = 64  # the most scores that can be compared, since each pair of them needs a linear form


def move_forms(controls: int, heads: Sequence[int]) -> Floats:
    """(deviations, forms, outputs): linear forms of new minus old outputs. Each deviation is its forms' maximum."""
    each = np.eye(controls or sum(heads))
    if controls:
        return np.stack((each, -each), axis=1)
    return np.array([[a - b for head in head_columns(heads) for a, b in permutations(each[head], 2)]])


def on_both(forms: Floats, signs: Sequence[int]) -> Floats:
    """The forms over the old outputs followed by the new. `signs` has -1 for a policy that takes its lowest score."""
    return np.concatenate((-signs[0] * forms, signs[1] * forms), axis=2)


def confirm_deviation(world: World, claim: Json, proof: Json) -> Confirmed:
    require(world.version > 2, "a certificate of this version cannot compare over the reals")
    require(world.controls or (max(world.sizes) > 1 and sum(world.sizes) <= MOST_SCORES), "its scores do not fit")
    space, (tree, witnesses) = world.space.over_reals(), fields(proof, "the proof", "cover", "witnesses")
    stated = claim["deviation"]
    brackets = fields(stated["by_control"], "claim.deviation.by_control", *world.controls) or [stated]
    require(isinstance(witnesses, list) and len(witnesses) == len(brackets), "each deviation needs a witness, or null")
    found = []
    for bracket, codes in zip(brackets, witnesses, strict=True):
        at_least, at_most = bracket["at_least"], bracket["at_most"]
        numbers = is_number(at_least) and (at_most is None or is_number(at_most))
        require(numbers and 0 <= at_least <= (at_least if at_most is None else at_most), "a deviation is no bracket")
        witness = None if codes is None else vector(codes, "a witness", len(space), 0, int(space.sizes.max()))
        least = -math.inf if witness is None and at_least == 0 else at_least
        found.append(Extreme(least, witness, math.inf if at_most is None else at_most))
    limits = claim["limits"]
    fit = limits is None or (list_of(limits, str) and len(limits) == len(found))
    require(fit, "claim.limits is not null, or a number as text for each deviation")
    weights = on_both(move_forms(len(world.controls), world.sizes), [policy.score_sign for policy in world.policies])
    confirm_extremes(world, space, space.condition(claim["when"], "claim.when"), weights, found, tree)
    require_same(claim, claim_of(world.controls, found, claim["when"], limits), "claim")
    lines = sentences(claim) + ([] if any(witnesses) else ["That the scope holds any state was not shown."])
    return Confirmed(lines, claim["status"] in ("same", "proved"), claim)


def claim_of(controls: Sequence[str], found: Sequence[Extreme], when: str | None, limits: Sequence[str] | None) -> Json:
    """The claim for these brackets. `limits` caps each deviation; without it, finite upper bounds count as proved."""

    def bracket(some: Sequence[Extreme]) -> Json:
        at_most = max(0.0, *(extreme.at_most for extreme in some))
        at_least = max(0.0, *(extreme.at_least for extreme in some))
        return {"at_least": at_least, "at_most": at_most if at_most < math.inf else None}

    deviation = bracket(found) | {"by_control": {name: bracket(found[i : i + 1]) for i, name in enumerate(controls)}}
    status = "unknown" if deviation["at_most"] is None else "proved"
    if limits is not None:
        pairs = list(zip(found, map(Fraction, limits), strict=True))
        within = all(extreme.at_most <= limit for extreme, limit in pairs)
        status = "changed" if any(e.at_least > limit for e, limit in pairs) else "same" if within else "unknown"
    return {"status": status, "over": "reals", "when": when, "limits": limits and [*limits], "deviation": deviation}


def sentences(claim: Json) -> list[str]:
    where = "" if claim["when"] is None else f", where {on_one_line(claim['when'])}"
    lines = [f"Compared: the valid states, with every number in the range of each real factor{where}."]
    named = {quoted_if_odd(name): bracket for name, bracket in claim["deviation"]["by_control"].items()}
    for place, (name, bracket) in enumerate((named or {"the difference of two scores": claim["deviation"]}).items()):
        most = "no limit is proved" if bracket["at_most"] is None else f"at most {bracket['at_most']!r}"
        limit = "" if claim["limits"] is None else f"; {quoted_if_odd(claim['limits'][place])} is allowed"
        lines.append(f"The largest change in {name} is at least {bracket['at_least']!r}, and {most}{limit}.")
    return lines
