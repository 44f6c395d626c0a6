"""The hints of a bounded cell. They only choose among ways to bound it, so a wrong hint cannot prove a false claim.

`ranges`, `hull`, `lean`, `squares` and `intervals` are the `Choices` of an `Enclosure`. `fold` is a box around the
cell: the other hints then apply to the smaller network that `fold.py` makes for that box.

A cell's claims form clauses, mostly of one claim each. A clause holds if, at each input, at least one of its claims
does. It is enough that a weighted sum of them holds, and `shares` has those weights for the clauses of several claims.
`cases` may tighten the bound on any clause: see `case_trees.py`.
"""

from collections.abc import Sequence

import numpy as np

from .. import extras
from ..arrays import Floats, Ints, Mask
from ..reading import Json, list_of, require
from .enclosure import PLAIN, Choices, Claims, Enclosure
from .rounding import OWN_ROUNDING, UNDERFLOW

_MOST_LEAN = 16  # the limit on `Choices.lean`: more would magnify a slope's rounding past what a bound allows for
_CHOICES = ("ranges", "hull", "lean", "squares", "intervals")
_KEYS = {*_CHOICES, "shares", "cases"}


def choices_in(hints: Json) -> Choices:
    if not hints:
        return PLAIN
    ranges, lean = hints.get("ranges", 0), hints.get("lean", PLAIN.lean)
    backward = 2 if ranges == "backward" else ranges  # version 2 certificates write "backward" for 2
    known = type(backward) is int and backward >= 0 and type(lean) in (int, float) and 1 <= lean <= _MOST_LEAN
    flags = all(hints.get(key, True) is True for key in ("hull", "squares", "intervals"))
    require_hint(known and flags and hints.keys() <= _KEYS, "one is unknown")
    return Choices(backward, "hull" in hints, float(lean), "squares" in hints, "intervals" in hints)


def written(choices: Choices) -> Json:
    """The hints that `choices_in` reads back as these choices."""
    named = zip(_CHOICES, choices, PLAIN, strict=True)
    return {key: chosen for key, chosen, plain in named if chosen != plain}


def hinted_bounds(enclosure: Enclosure, claims: Claims, hints: Sequence[Json], joined: Mask | None = None) -> Floats:
    """A number for each claim. At each input, some claim of each clause has `weights · outputs` >= its number.

    So a claim that is alone in its clause gets a lower bound on `weights · outputs`, whatever its constant. A claim is
    `joined` if it is in the same clause as the one before it. The claims are in the order of their rows, and `hints`
    has an entry for each set.
    """
    joined = np.zeros(len(claims.rows), bool) if joined is None else joined
    require(not joined[np.diff(claims.rows, prepend=-1) != 0].any(), "a clause reaches over two cells")
    starts, clause = np.flatnonzero(~joined), np.cumsum(~joined) - 1
    sizes = np.diff(starts, append=len(joined))
    alone, lower = sizes == 1, lowered(claims)
    sums = claims.take(starts)._replace(constants=np.zeros(len(starts)))
    if not alone.all():
        members, lengths = np.flatnonzero(~alone[clause]), sizes[~alone]
        shares = _shares(hints, claims.rows[members])
        summed = weighted(enclosure, lower.take(members), shares, np.cumsum(lengths) - lengths)
        _, sums.weights[~alone], sums.constants[~alone] = summed
    found, refuted = enclosure.least(sums).bound, np.zeros(len(starts), bool)
    if any("cases" in own for own in hints):
        by_cases, refuted = extras.case_trees.by_cases(enclosure, claims, clause, sums, hints)
        found = np.maximum(found, by_cases)
    refuted |= ~alone & (found > 0)
    return np.where(refuted[clause], -lower.constants, np.where(alone, found, -np.inf)[clause])


def lowered(claims: Claims) -> Claims:
    """The claims with slightly lower constants. If one of these is at least 0, the original claim holds strictly."""
    return claims._replace(constants=claims.constants - 4 * OWN_ROUNDING * np.abs(claims.constants) - UNDERFLOW)


def weighted(enclosure: Enclosure, claims: Claims, multipliers: Floats, starts: Ints) -> Claims:
    """The weighted sum of each run of claims, the runs beginning at `starts`. Its constant allows for its rounding."""
    rows, weights, constants = claims.rows, claims.weights * multipliers[:, None], claims.constants * multipliers
    sizes = (np.abs(weights) * enclosure.output.size[rows]).sum(axis=1) + np.abs(constants)
    lost = OWN_ROUNDING * np.diff(starts, append=len(rows)) * np.add.reduceat(sizes, starts)
    return Claims(rows[starts], np.add.reduceat(weights, starts), np.add.reduceat(constants, starts) - lost)


def _shares(hints: Sequence[Json], rows: Ints) -> Floats:
    """The weight of each claim in its clause's sum. `rows` gives each claim's set."""
    listed = [own.get("shares", []) for own in hints]
    fits = list_of(listed, list) and list(map(len, listed)) == np.bincount(rows, minlength=len(hints)).tolist()
    shares = [share for own in listed for share in own] if fits else []
    require_hint(fits and list_of(shares, int, float), "`shares` does not match the claims")
    require_hint(all(0 <= share <= 1 for share in shares), "a hint is out of range")
    return np.array(shares, float)


def require_hint(holds: object, fault: str) -> None:
    require(holds, f"a bounded cell has bad hints: {fault}")
