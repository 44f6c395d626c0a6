"""The hints of a bounded cell. They only choose among ways to bound it, so a wrong hint cannot prove a false claim.

`ranges`, `hull` and `lean` are the `Choices` of an `Enclosure`. `cases` has an entry for each of the cell's
claims: null, or a tree of case splits in preorder. A whole number there names a ReLU unit (a neuron). It is
followed by the case in which that unit is off, and then by the case in which it is on, so the leaves leave no case out.

A leaf is a list: unit, number, unit, number, ... If the case fixes the unit, the number is its Lagrange multiplier.
Otherwise it is the slope of the unit's line or, if negative, minus the share of its upper bound that comes from the
hull. Units are numbered consecutively through the nodes that are not affine.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..reading import Json, require
from .enclosure import PLAIN, Choices, Claims, Enclosure
from .operations import Activation, Relu

_LARGEST_MULTIPLIER = 1e100
_MOST_LEAN = 16  # more would magnify the rounding of a slope past what a bound allows for
_KEYS = {"ranges", "hull", "lean", "cases"}
_CASES = 1024  # bounded at a time


def choices_in(hints: Json) -> Choices:
    if not hints:
        return PLAIN
    ranges, lean = hints.get("ranges", 0), hints.get("lean", PLAIN.lean)
    backward = 2 if ranges == "backward" else ranges  # as certificates of version 2 say it
    known = type(backward) is int and backward >= 0 and type(lean) in (int, float) and 1 <= lean <= _MOST_LEAN
    _require(known and hints.get("hull", True) is True and hints.keys() <= _KEYS, "one is unknown")
    return Choices(backward, "hull" in hints, float(lean))


def written(choices: Choices) -> Json:
    """The hints that `choices_in` reads back as these choices."""
    named = zip(("ranges", "hull", "lean"), choices, PLAIN, strict=True)
    return {key: chosen for key, chosen, plain in named if chosen != plain}


class ReluCase(NamedTuple):
    signs: dict[int, int]  # by unit: -1 if it is off, and 1 if it is on
    numbers: dict[int, float]  # by unit: its multiplier, slope or share


def hinted_bounds(enclosure: Enclosure, claims: Claims, hints: Sequence[Json]) -> Floats:
    """A lower bound on each claim's left side: the better of the plain bound and the bound by its hinted cases.

    `hints` has an entry for each of the enclosure's sets.
    """
    found = enclosure.least(claims).bound
    places, trees = list[int](), list[object]()
    for row, own in enumerate(hints):
        if "cases" in own:
            places += (of_row := np.flatnonzero(claims.rows == row).tolist())
            _require(
                type(own["cases"]) is list and len(own["cases"]) == len(of_row), "`cases` does not match the claims"
            )
            trees += own["cases"]
    if places:
        found[places] = np.maximum(found[places], bounds_by_cases(enclosure, claims.take(np.array(places)), trees))
    return found


def bounds_by_cases(enclosure: Enclosure, claims: Claims, trees: Sequence[object]) -> Floats:
    """B6. For each claim, the least of its bounds in all the cases of its tree."""
    units = enclosure.units
    is_relu = np.repeat([isinstance(node.operation, Relu) for node in units], [node.width for node in units])
    listed = ((claim, case) for claim, tree in enumerate(trees) if tree is not None for case in _cases(tree, is_relu))
    least = np.array([-np.inf if tree is None else np.inf for tree in trees])
    while batch := list(islice(listed, _CASES)):  # in batches, since a deep tree's cases would fill the memory
        owners, cases = zip(*batch, strict=True)
        signs, numbers = np.zeros((len(cases), len(is_relu))), np.full((len(cases), len(is_relu)), np.nan)
        for row, case in enumerate(cases):
            signs[row, list(case.signs)] = list(case.signs.values())
            numbers[row, list(case.numbers)] = list(case.numbers.values())
        hinted = (signs != 0).any(axis=0) | ~np.isnan(numbers).all(axis=0)
        nodes = [node for node, own in units.items() if hinted[own].any()]
        _require(all(isinstance(node.operation, Activation) for node in nodes), "only an activation takes a slope")
        by_node = ({node: table[:, units[node]] for node in nodes} for table in (numbers, signs))
        np.minimum.at(least, list(owners), enclosure.least(claims.take(np.array(owners)), *by_node).bound)
    return least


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
