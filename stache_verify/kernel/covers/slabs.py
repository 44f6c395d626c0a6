"""Step 15: a slab is the states of a box whose level lies in a range.

A factor with the span a adds floor(|a| * u) to the level. Here u, from 0 to 1, is the share of
the box's width that lies behind the state: below it if a is positive, and above it if negative.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Floats, Ints
from ..cells import SpaceCells
from ..network.inputs import Box, knapsack
from ..network.wiring import Wiring

MOST_LEVELS = 4096
_EXACT, _KEPT_BITS = 2**53, 26  # float64 holds whole numbers up to the first
_SPARE = 2.0**-20  # of a level: far more than float64 can lose in placing a slab's two sides


def levels(cells: SpaceCells, spans: Array, states: Array) -> Array:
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


@dataclass(frozen=True, eq=False)
class Slab(Box):
    """The states of a box at which `rates · (code - anchor)` lies from `least` to `most`."""

    rates: Floats  # (n, linear factors)
    least: Floats
    most: Floats

    @staticmethod
    def seen_from(wiring: Wiring, true: SpaceCells, spans: Ints, ends: Ints, seen: SpaceCells, shifts: Ints) -> "Slab":
        """What the policy sees, within `seen`, when the true state lies between the levels `ends` of `true`.

        A seen code is the true one plus from shifts[0] to shifts[1]. If the parts of a level were not rounded down, it
        would be linear in the codes, and would be higher by less than 1 for each factor.
        """
        space = true.space
        (lo, hi), box = (space.closure(true.lo, true.hi), Box.between(wiring, *space.closure(seen.lo, seen.hi)))
        rates = spans / np.maximum(hi - lo + ~space.reals, 1)
        at_anchor, shifted = ((rates * (box.anchor - np.where(spans > 0, lo, hi))).sum(axis=1), rates * shifts)
        spare = _SPARE * (1 + np.abs(shifted).sum(axis=(0, 2)))
        least = ends[:, 0] + shifted.min(axis=0).sum(axis=1) - at_anchor - spare
        most = ends[:, 1] + shifted.max(axis=0).sum(axis=1) - at_anchor + (spans != 0).sum(axis=1) + spare
        return Slab(wiring, box.lo, box.hi, box.anchor, rates[:, wiring.linear], least, most)

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """Each side of the slab limits the fall. It is a knapsack problem, from the corner furthest from that side."""
        linear, drops = len(self.wiring.linear), self.drops(rows, coefficients)
        slopes, rates, down, up = (coefficients[:, :linear], self.rates[rows], self.down[rows], self.up[rows])
        found, of_tabled = drops.sum(axis=1), drops[:, linear:].sum(axis=1)
        for way, limit in ((1, self.most), (-1, -self.least)) if linear else ():
            rising = way * rates > 0
            corner = np.where(rising, -down, up)
            room = limit[rows] - (way * rates * corner).sum(axis=1)
            gains = np.maximum(np.where(rising, -slopes, slopes) * (down + up), 0)
            gained = knapsack(gains, np.abs(rates) * (down + up), np.maximum(room, 0))
            found = np.fmin(found, of_tabled + gained - (slopes * corner).sum(axis=1))
        return found
