"""A bounded cell's hints. They choose among ways to bound it, and every choice is sound.

`cases` has an entry for each of the cell's claims: null, or a tree in preorder. A whole number
there is a ReLU unit, and is followed by the case in which it is off, then that in which it is on.
So the leaves leave no case out. A leaf is a list unit, number, unit, number, ...: a multiplier for
a unit that the case fixes, and for any other a slope or, if negative, the share of its ceiling
that comes from the hull. Units count through the graph's nodes that are not affine.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Hints = dict[str, Any]
_LARGEST_MULTIPLIER = 1e100


class Case(NamedTuple):
    signs: dict[int, int]  # -1 for a unit that is off, and 1 for one that is on
    numbers: dict[int, float]


def switches(hints: Hints) -> tuple[bool, bool]:
    """Whether hidden ranges are narrowed by a backward pass, and whether by the hull."""
    known = hints.get("ranges", "backward") == "backward" and hints.get("hull", True) is True
    _require(known and hints.keys() <= {"ranges", "hull", "cases"}, "a cell has an unknown hint")
    return "ranges" in hints, "hull" in hints


def cases_of(hints: Hints, claims: int, is_relu: Any) -> Iterator[tuple[int, Case]]:
    """Each case of each claim. `is_relu` has a flag for every unit."""
    trees = hints["cases"]
    _require(type(trees) is list and len(trees) == claims, "`cases` does not match the claims")
    for claim, tree in enumerate(trees):
        _require(tree is None or type(tree) is list, "a claim's cases are not a list")
        waiting: list[dict[int, int]] = [{}]
        for step in [[]] if tree is None else tree:
            _require(waiting, "a claim has more cases than its splits make")
            signs = waiting.pop()
            if type(step) is list:
                yield claim, _case(signs, step, len(is_relu))
            else:
                splittable = type(step) is int and 0 <= step < len(is_relu) and is_relu[step]
                _require(splittable and step not in signs, "a case splits what is no free ReLU")
                waiting += [signs | {step: 1}, signs | {step: -1}]
        _require(not waiting, "a case is missing")


def _case(signs: dict[int, int], leaf: list[Any], units: int) -> Case:
    _require(len(leaf) % 2 == 0, "a case has a unit without a number")
    for unit, number in zip(leaf[::2], leaf[1::2], strict=True):
        _require(type(unit) is int and 0 <= unit < units, "a case names an unknown unit")
        least, most = (0, _LARGEST_MULTIPLIER) if unit in signs else (-1, 1)
        _require(type(number) in (int, float) and least <= number <= most, "a hint is out of range")
    return Case(signs, dict(zip(leaf[::2], leaf[1::2], strict=True)))


def as_arrays(cases: list[Case], units: int) -> tuple[Any, Any]:
    """The (cases, units) signs, with 0 where free, and numbers, with NaN where none is given."""
    signs, numbers = np.zeros((len(cases), units)), np.full((len(cases), units), np.nan)
    for row, case in enumerate(cases):
        signs[row, list(case.signs)] = list(case.signs.values())
        numbers[row, list(case.numbers)] = list(case.numbers.values())
    return signs, numbers


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
