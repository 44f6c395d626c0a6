"""Where to split a case that has real solutions but no integer one.

Splitting single factors can take a case for every line of the grid: `2a - 2b == 1` holds between any two of them. So
the factors are first replaced by another basis of the integer lattice, whose first few sums determine the case's most
tightly limited sums. The change of basis is Euclid's algorithm, as for a Hermite normal form. The idea is that of
Dillig, Dillig and Aiken, "Cuts from Proofs" (2009).
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from stache_verify.engines.smt.cases import Point, SumSplit, is_whole, value_at
from stache_verify.kernel.arrays import Mask
from stache_verify.kernel.covers.sums import Sum, SumCase, SumLimit, Weights


def split_around(case: SumCase, reals: Mask, limits: Sequence[SumLimit], point: Point) -> SumSplit | None:
    """A split of an integer sum that is fractional at `point`, so that neither side holds it. None if no sum is."""

    def looseness(excess: Sum) -> tuple[int, Fraction]:
        low, high = case.ends(excess)
        return high - low, -value_at(excess, point)

    whole = sorted((excess for excess, _ in limits if is_whole(reals, excess)), key=looseness)
    for weights in _basis([excess.weights for excess in whole], len(point)):
        if (value := value_at(Sum(weights), point)).denominator > 1:
            return SumSplit(weights, math.floor(value))
    return None


def _basis(sums: list[Weights], width: int) -> list[Weights]:
    """A lattice basis: weighted sums that are all integers exactly if the factors in them are.

    For each i, the values of the first i basis sums determine those of the first i `sums`.
    """
    table, basis, found = np.zeros((len(sums), width), object), np.eye(width, dtype=object), list[int]()
    for row, weights in zip(table, sums, strict=True):
        row[list(weights)] = list(weights.values())
    for row in table:  # throughout, table @ basis is the given sums
        while len(left := [column for column in np.flatnonzero(row).tolist() if column not in found]) > 1:
            pivot = left[int(np.abs(row[left]).argmin())]
            for column in set(left) - {pivot}:
                multiple = row[column] // row[pivot]
                table[:, column] -= multiple * table[:, pivot]
                basis[pivot] += multiple * basis[column]
        found += left
    return [{column: weight for column, weight in enumerate(basis[row]) if weight} for row in found]
