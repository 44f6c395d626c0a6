"""Step 15: a slab is the states of a box whose level lies in a range.

A factor with the span a adds floor(|a| * u) to the level. Here u, from 0 to 1, is the share of
the box's width that lies behind the state: below it if a is positive, and above it if negative.
"""

import numpy as np

from .cells import Cells
from .moves import Graph, Moves, knapsack
from .reading import Array

MOST_LEVELS = 4096
_EXACT, _KEPT_BITS = 2**53, 26  # float64 holds whole numbers up to the first
_SPARE = 2.0**-20  # of a level: far more than float64 can lose in placing a slab's two sides


def widths(box: Moves, real: Array) -> Array:
    return np.maximum(box.hi - box.lo + ~real, 1)


def levels(cells: Cells, spans: Array, states: Array) -> Array:
    """Of a grid state in each cell."""
    behind = np.where(spans > 0, states - cells.lo, cells.hi - states)
    return (np.abs(spans) * behind // (cells.hi - cells.lo + 1)).sum(axis=1)


def volumes_below(lengths: list[int], spans: list[int], real: list[bool]) -> tuple[Array, int]:
    """In one box: the volume below each level, as whole numbers of some unit.

    They are exact up to 2^53 grid states. Past that, low bits are dropped, which only loses volume.
    """
    counts, most, unit = np.ones(1), 1, 1
    for length, span, is_real in zip(lengths, map(abs, spans), real, strict=True):
        if not span:
            unit *= length
            continue
        starts = -(np.arange(span + 1) * length // -span)
        own = np.full(span, length // span) if is_real else starts[1:] - starts[:-1]
        if most * length > _EXACT:
            ours, its = (max(n.bit_length() - _KEPT_BITS, 0) for n in (most, length))
            counts, own, unit = counts // 2**ours, own >> its, unit << ours + its
            most, length = most >> ours, length >> its
        counts, most = np.convolve(counts, own), most * length
    return np.append(0, counts.cumsum()), unit


class SlabMoves(Moves):
    """The states that the policy sees, in `seen`, when a true one lies in a slab of `true`.

    A seen code is the true one plus from shifts[0] to shifts[1]. Without its rounding down, a level
    is linear in the codes, and is more by less than 1 for each factor.
    """

    def __init__(
        self, seen: Moves, true: Moves, real: Array, spans: Array, ends: Array, shifts: Array
    ) -> None:
        super().__init__(seen.lo, seen.hi)
        self.rates = spans / widths(true, real)
        start = np.where(spans > 0, true.lo, true.hi)
        at_base = (self.rates * (self.base - start)).sum(axis=1)
        shifted = self.rates * shifts
        self.least = ends[:, 0] + shifted.min(axis=0).sum(axis=1) - at_base
        self.most = ends[:, 1] + shifted.max(axis=0).sum(axis=1) - at_base + (spans != 0).sum(1)
        self.spare = _SPARE * (1 + np.abs(shifted).sum(axis=(0, 2)))

    def fall(self, graph: Graph, rows: Array, forms: Array) -> Array:
        """Either side of the slab limits the fall: a knapsack, from the corner furthest inside."""
        linear = graph["linear"]
        slopes, rates = forms[:, : len(linear)], self.rates[rows][:, linear]
        down, up = self.down[rows][:, linear], self.up[rows][:, linear]
        tabled = np.hstack((0 * slopes, forms[:, len(linear) :]))
        found, rest = super().fall(graph, rows, forms), super().fall(graph, rows, tabled)
        for way, limit in ((1, self.most), (-1, -self.least)) if len(linear) else ():
            rising = way * rates > 0
            corner = np.where(rising, -down, up)
            room = (limit + self.spare)[rows] - (way * rates * corner).sum(axis=1)
            gains = np.maximum(np.where(rising, -slopes, slopes) * (down + up), 0)
            costs = np.abs(rates) * (down + up) * 2  # doubled, so that none is between 0 and 1
            gained = knapsack(gains, costs, np.maximum(room, 0) * 2)
            found = np.fmin(found, rest + gained - (slopes * corner).sum(axis=1))
        return found
