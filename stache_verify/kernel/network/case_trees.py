"""Step B6 of soundness.md: the hint `cases`, which tightens a bound by splitting ReLUs into off and on.

It has an entry for each clause (see `hints.py`): null, a proof as in `cases.py`, or a tree in preorder. A whole number
in that tree names a ReLU unit (a neuron). It is followed by the case in which that unit is off, and then by the case in
which it is on, so the leaves leave no case out. A leaf is a list: unit, number, unit, number, ... If the case fixes the
unit, the number is its Lagrange multiplier. Otherwise it is the slope of the unit's line or, if negative, minus the
share of its upper bound that comes from the planes of `hull.py`. Units are numbered as in `Enclosure.units`.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from .. import extras
from ..arrays import Floats, Ints, Mask
from ..reading import Json
from .enclosure import Claims, Enclosure, Value
from .functions.base import Activation
from .functions.relu import Relu
from .hints import require_hint
from .slopes import Case

_LARGEST_MULTIPLIER = 1e100
_CASES = 1024  # cases bounded at a time


class ReluCase(NamedTuple):
    signs: dict[int, int]  # by unit: -1 if it is off, and 1 if it is on
    numbers: dict[int, float]  # by unit: its multiplier, slope or share


def by_cases(
    enclosure: Enclosure, claims: Claims, clause: Ints, sums: Claims, hints: Sequence[Json]
) -> tuple[Floats, Mask]:
    """For each clause: the lower bound that its tree gives, and whether a proof as in `cases.py` shows that it holds.

    `clause` gives each claim's clause, and `sums` has each clause's weighted sum of claims, which is what a tree
    bounds.
    """
    firsts, trees = np.searchsorted(sums.rows, np.arange(len(hints) + 1)).tolist(), dict[int, object]()
    for row, own in enumerate(hints):
        if "cases" in own:
            fits = type(own["cases"]) is list and len(own["cases"]) == firsts[row + 1] - firsts[row]
            require_hint(fits, "`cases` does not match the claims")
            trees.update((place, tree) for place, tree in enumerate(own["cases"], firsts[row]) if tree is not None)
    found, refuted = np.full(len(sums.rows), -np.inf), np.zeros(len(sums.rows), bool)
    for place in [place for place, tree in trees.items() if isinstance(tree, dict)]:
        refuted[place] = extras.cases.refutes(enclosure, claims.take(np.flatnonzero(clause == place)), trees.pop(place))
    if places := list(trees):
        found[places] = bounds_by_cases(enclosure, sums.take(np.array(places)), list(trees.values()))
    return found, refuted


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
    """Each claim's bound in one case. `signs` and `numbers` have a column for each unit, with 0 and NaN if unset."""
    hinted, slopes, fixed = (signs != 0).any(axis=0) | ~np.isnan(numbers).all(axis=0), {}, {}
    for node, units in enclosure.units.items():
        if hinted[own := slice(units[0], units[-1] + 1)].any():
            require_hint(isinstance(node.operation, Activation), "only an activation takes a slope")
            slopes[node], operand = numbers[:, own], enclosure.values[node.operands[0]]
            if signs[:, own].any():
                slopes[node], fixed[node] = _fixing(operand, claims.rows, signs[:, own], slopes[node])
    return enclosure.least(claims, slopes, fixed).bound


def _fixing(operand: Value, rows: Ints, signs: Floats, numbers: Floats) -> tuple[Floats, Case]:
    """The slopes and the `Case` for a layer in which `signs` fixes some ReLUs as off (-1) or on (1).

    A fixed ReLU is linear in its input z. Its constraint sign * z >= 0, times its multiplier, is subtracted from the
    claim.
    """
    low, high = operand.low[rows], operand.high[rows]
    low, high = np.where(signs > 0, np.maximum(low, 0), low), np.where(signs < 0, np.minimum(high, 0), high)
    pulls = np.where(signs == 0, np.nan, -signs * np.nan_to_num(numbers))
    return np.where(signs == 0, numbers, signs > 0), Case(low, high, pulls)


def _cases(tree: object, is_relu: Mask) -> Iterator[ReluCase]:
    require_hint(isinstance(tree, list), "a claim's cases are not a list")
    waiting: list[dict[int, int]] = [{}]
    for step in tree if isinstance(tree, list) else ():
        require_hint(bool(waiting), "a claim has more cases than its splits make")
        signs = waiting.pop()
        if type(step) is list:
            yield _leaf(signs, step, len(is_relu))
        else:
            splittable = type(step) is int and 0 <= step < len(is_relu) and is_relu[step]
            require_hint(splittable and step not in signs, "a case splits what is no free ReLU")
            waiting += [signs | {step: 1}, signs | {step: -1}]
    require_hint(not waiting, "a case is missing")


def _leaf(signs: dict[int, int], leaf: list[int], units: int) -> ReluCase:
    require_hint(len(leaf) % 2 == 0, "a case has a unit without a number")
    for unit, number in zip(leaf[::2], leaf[1::2], strict=True):
        require_hint(type(unit) is int and 0 <= unit < units, "a case names an unknown unit")
        least, most = (0, _LARGEST_MULTIPLIER) if unit in signs else (-1, 1)
        require_hint(type(number) in (int, float) and least <= number <= most, "a hint is out of range")
    return ReluCase(signs, dict(zip(leaf[::2], leaf[1::2], strict=True)))
