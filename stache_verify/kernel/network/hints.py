"""The hints of a bounded cell. They only choose among ways to bound it, so a wrong hint cannot prove a false claim.

`ranges`, `hull`, `lean`, `squares` and `intervals` are the `Choices` of an `Enclosure`. `fold` is a box around the
cell: the other hints then apply to the smaller network that `fold.py` makes for that box.

A cell's claims form clauses, mostly of one claim each. A clause holds if, at each input, at least one of its claims
does. It is enough that a weighted sum of them holds, and `shares` has those weights for the clauses of several claims.

`cases` has an entry for each clause: null, a proof as in `cases.py`, or a tree of cases in preorder. A whole number in
that tree names a ReLU unit (a neuron). It is followed by the case in which that unit is off, and then by the case in
which it is on, so the leaves leave no case out. A leaf is a list: unit, number, unit, number, ... If the case fixes the
unit, the number is its Lagrange multiplier. Otherwise it is the slope of the unit's line or, if negative, minus the
share of its upper bound that comes from the hull. Units are numbered through the nodes that are not affine.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..reading import Json, list_of, require
from .cases import refutes, weighted
from .enclosure import PLAIN, Case, Choices, Claims, Enclosure, Value
from .operations import Activation, Relu
from .rounding import OWN_ROUNDING, UNDERFLOW

_LARGEST_MULTIPLIER = 1e100
_MOST_LEAN = 16  # more would magnify the rounding of a slope past what a bound allows for
_CHOICES = ("ranges", "hull", "lean", "squares", "intervals")
_KEYS = {*_CHOICES, "shares", "cases", "fold"}
_CASES = 1024  # bounded at a time


def choices_in(hints: Json) -> Choices:
    if not hints:
        return PLAIN
    ranges, lean = hints.get("ranges", 0), hints.get("lean", PLAIN.lean)
    backward = 2 if ranges == "backward" else ranges  # as certificates of version 2 say it
    known = type(backward) is int and backward >= 0 and type(lean) in (int, float) and 1 <= lean <= _MOST_LEAN
    _require(
        known
        and all(hints.get(key, True) is True for key in ("hull", "squares", "intervals"))
        and hints.keys() <= _KEYS,
        "one is unknown",
    )
    return Choices(backward, "hull" in hints, float(lean), "squares" in hints, "intervals" in hints)


def written(choices: Choices) -> Json:
    """The hints that `choices_in` reads back as these choices."""
    named = zip(_CHOICES, choices, PLAIN, strict=True)
    return {key: chosen for key, chosen, plain in named if chosen != plain}


class ReluCase(NamedTuple):
    signs: dict[int, int]  # by unit: -1 if it is off, and 1 if it is on
    numbers: dict[int, float]  # by unit: its multiplier, slope or share


def hinted_bounds(enclosure: Enclosure, claims: Claims, hints: Sequence[Json], joined: Mask | None = None) -> Floats:
    """A number for each claim. In each clause, at each input, some `weights · outputs` is at least its number.

    For a clause of one claim that is a lower bound, whatever the constant. A claim is `joined` if it is in the same
    clause as the one before it. The claims are in the order of their rows, and `hints` has an entry for each set.
    """
    joined = np.zeros(len(claims.rows), bool) if joined is None else joined
    require(not joined[np.diff(claims.rows, prepend=-1) != 0].any(), "a clause reaches over two cells")
    starts, clause = np.flatnonzero(~joined), np.cumsum(~joined) - 1
    sizes = np.diff(starts, append=len(joined))
    alone, firsts = sizes == 1, np.searchsorted(claims.rows[starts], np.arange(len(hints) + 1)).tolist()
    # Where the constants take part in a proof, it is made for slightly lower ones, so that the true ones hold strictly.
    lowered = claims._replace(constants=claims.constants - 4 * OWN_ROUNDING * np.abs(claims.constants) - UNDERFLOW)
    sums = claims.take(starts)._replace(constants=np.zeros(len(starts)))
    if not alone.all():
        members, lengths = np.flatnonzero(~alone[clause]), sizes[~alone]
        shares = _shares(hints, claims.rows[members])
        _, sums.weights[~alone], sums.constants[~alone] = weighted(
            enclosure, lowered.take(members), shares, np.cumsum(lengths) - lengths
        )
    found, trees, refuted = enclosure.least(sums).bound, dict[int, object](), np.zeros(len(starts), bool)
    for row, own in enumerate(hints):
        if "cases" in own:
            fits = type(own["cases"]) is list and len(own["cases"]) == firsts[row + 1] - firsts[row]
            _require(fits, "`cases` does not match the claims")
            trees.update((place, tree) for place, tree in enumerate(own["cases"], firsts[row]) if tree is not None)
    for place in [place for place, tree in trees.items() if isinstance(tree, dict)]:
        refuted[place] = refutes(enclosure, lowered.take(np.flatnonzero(clause == place)), trees.pop(place))
    if places := list(trees):
        by_cases = bounds_by_cases(enclosure, sums.take(np.array(places)), list(trees.values()))
        found[places] = np.maximum(found[places], by_cases)
    refuted |= ~alone & (found > 0)
    return np.where(refuted[clause], -lowered.constants, np.where(alone, found, -np.inf)[clause])


def _shares(hints: Sequence[Json], rows: Ints) -> Floats:
    """The weight of each claim in its clause's sum. `rows` gives each claim's set."""
    listed = [own.get("shares", []) for own in hints]
    fits = list_of(listed, list) and list(map(len, listed)) == np.bincount(rows, minlength=len(hints)).tolist()
    _require(
        fits and list_of(shares := [share for own in listed for share in own], int, float),
        "`shares` does not match the claims",
    )
    _require(all(0 <= share <= 1 for share in shares), "a hint is out of range")
    return np.array(shares, float)


def bounds_by_cases(enclosure: Enclosure, claims: Claims, trees: Sequence[object]) -> Floats:
    """B6. For each claim, the least of its bounds in all the cases of its tree."""
    units = enclosure.units
    is_relu = np.repeat([isinstance(node.operation, Relu) for node in units], [node.width for node in units])
    listed = ((claim, case) for claim, tree in enumerate(trees) for case in _cases(tree, is_relu))
    least = np.full(len(trees), np.inf)
    while batch := list(islice(listed, _CASES)):  # in batches, since a deep tree's cases would fill the memory
        owners, cases = zip(*batch, strict=True)
        signs, numbers = np.zeros((len(cases), len(is_relu))), np.full((len(cases), len(is_relu)), np.nan)
        for row, case in enumerate(cases):
            signs[row, list(case.signs)] = list(case.signs.values())
            numbers[row, list(case.numbers)] = list(case.numbers.values())
        np.minimum.at(least, list(owners), bounds_in_cases(enclosure, claims.take(np.array(owners)), signs, numbers))
    return least


def bounds_in_cases(enclosure: Enclosure, claims: Claims, signs: Floats, numbers: Floats) -> Floats:
    """Each claim's bound in one case. `signs` and `numbers` have a column for each unit: 0 and NaN for none."""
    hinted, slopes, fixed = (signs != 0).any(axis=0) | ~np.isnan(numbers).all(axis=0), {}, {}
    for node, units in enclosure.units.items():
        if hinted[own := slice(units[0], units[-1] + 1)].any():
            _require(isinstance(node.operation, Activation), "only an activation takes a slope")
            slopes[node], operand = numbers[:, own], enclosure.values[node.operands[0]]
            if signs[:, own].any():
                slopes[node], fixed[node] = _fixing(operand, claims.rows, signs[:, own], slopes[node])
    return enclosure.least(claims, slopes, fixed).bound


def _fixing(operand: Value, rows: Ints, signs: Floats, numbers: Floats) -> tuple[Floats, Case]:
    """A fixed ReLU is a straight line, and sign * z >= 0 is subtracted from the claim times its multiplier."""
    low, high = operand.low[rows], operand.high[rows]
    low, high = np.where(signs > 0, np.maximum(low, 0), low), np.where(signs < 0, np.minimum(high, 0), high)
    pulls = np.where(signs == 0, np.nan, -signs * np.nan_to_num(numbers))
    return np.where(signs == 0, numbers, signs > 0), Case(low, high, pulls)


def _cases(tree: object, is_relu: Mask) -> Iterator[ReluCase]:
    _require(isinstance(tree, list), "a claim's cases are not a list")
    waiting: list[dict[int, int]] = [{}]
    for step in tree if isinstance(tree, list) else ():
        _require(bool(waiting), "a claim has more cases than its splits make")
        signs = waiting.pop()
        if type(step) is list:
            yield _leaf(signs, step, len(is_relu))
        else:
            splittable = type(step) is int and 0 <= step < len(is_relu) and is_relu[step]
            _require(splittable and step not in signs, "a case splits what is no free ReLU")
            waiting += [signs | {step: 1}, signs | {step: -1}]
    _require(not waiting, "a case is missing")


def _leaf(signs: dict[int, int], leaf: list[int], units: int) -> ReluCase:
    _require(len(leaf) % 2 == 0, "a case has a unit without a number")
    for unit, number in zip(leaf[::2], leaf[1::2], strict=True):
        _require(type(unit) is int and 0 <= unit < units, "a case names an unknown unit")
        least, most = (0, _LARGEST_MULTIPLIER) if unit in signs else (-1, 1)
        _require(type(number) in (int, float) and least <= number <= most, "a hint is out of range")
    return ReluCase(signs, dict(zip(leaf[::2], leaf[1::2], strict=True)))


def _require(holds: object, fault: str) -> None:
    require(holds, f"a bounded cell has bad hints: {fault}")
