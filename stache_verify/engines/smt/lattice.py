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

from stache_verify.engines.smt.cases import Number, Point, SolverCase, SolverLimit, Weights, is_whole, value_at


def split_around(case: SolverCase, limits: Sequence[SolverLimit], point: Point) -> SolverLimit | None:
    """A split of an integer sum that is fractional at the point, so that neither side holds it. None for a state."""

    def looseness(limit: SolverLimit) -> tuple[int, Fraction]:
        low, high = case.ends(Number(limit.weights))
        return high - low, limit.most - value_at(limit.weights, point)

    whole = [limit for limit in limits if is_whole(case.space, limit.weights)]
    for weights in _basis([limit.weights for limit in sorted(whole, key=looseness)], len(point)):
        if value_at(weights, point).denominator > 1:
            return SolverLimit(weights, math.floor(value_at(weights, point)))
    return None


def _basis(sums: list[Weights], width: int) -> list[Weights]:
    """A lattice basis: sums that are all integers exactly if their factors are. The first i fix the first i `sums`."""
    table, basis, found = np.zeros((len(sums), width), object), np.eye(width, dtype=object), list[int]()
    for row, weights in zip(table, sums, strict=True):
        row[[column for column, _ in weights]] = [weight for _, weight in weights]
    for row in table:  # throughout, table @ basis is the given sums
        while len(left := [column for column in np.flatnonzero(row).tolist() if column not in found]) > 1:
            pivot = left[int(np.abs(row[left]).argmin())]
            for column in set(left) - {pivot}:
                multiple = row[column] // row[pivot]
                table[:, column] -= multiple * table[:, pivot]
                basis[pivot] += multiple * basis[column]
        found += left
    return [tuple((column, weight) for column, weight in enumerate(basis[row]) if weight) for row in found]
