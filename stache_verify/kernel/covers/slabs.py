"""Step 15: a slab is the part of a box between two parallel planes: the states whose level lies in a range.

The level is a nearly linear function with whole values. Each factor has a whole coefficient a, called its span, and
adds floor(|a| * u) to the level. Here u, from 0 to 1, is how far across the box the state lies in that factor: measured
from the low end if a is positive, and from the high end if a is negative.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Floats, Ints, States
from ..cells import SpaceCells
from ..network.inputs import Box, knapsack
from ..network.wiring import Wiring
from ..space import FactorProduct

MOST_LEVELS = 4096
_EXACT, _KEPT_BITS = 2**53, 26  # float64 holds every whole number up to _EXACT
_SPARE = 2.0**-20  # in levels: far more than float64 can lose in placing a slab's two sides


def origins_and_widths(space: FactorProduct, lo: Ints, hi: Ints, spans: Ints) -> tuple[Ints, Ints]:
    """For each box and factor: the code at which u is 0, and the width in codes."""
    lo, hi = space.closure(lo, hi)
    return np.where(spans > 0, lo, hi), np.maximum(hi - lo + ~space.reals, 1)


def levels(space: FactorProduct, lo: Ints, hi: Ints, spans: Ints, states: States) -> Ints:
    """The level of `states[i]` in box i."""
    origins, widths = origins_and_widths(space, lo, hi, spans)
    return (spans * (states - origins) // widths).sum(axis=1)


def volumes_below(lengths: list[int], spans: list[int], real: list[bool]) -> tuple[Floats, int]:
    """For one box: the volume below each level in whole multiples of a unit, and that unit.

    The factors' own counts by level are convolved. The result is exact up to 2^53 grid states. Past that, low bits are
    dropped, so the volume between two levels can only come out too small.
    """
    counts, most, unit = np.ones(1), 1, 1
    for length, span, is_real in zip(lengths, map(abs, spans), real, strict=True):
        if not span:
            unit *= length
            continue
        own = _counts_by_level(length, span, is_real)
        if most * length > _EXACT:
            ours, its = (max(n.bit_length() - _KEPT_BITS, 0) for n in (most, length))
            counts, own, unit = counts // 2**ours, own // 2**its, unit << ours + its
            most, length = most >> ours, length >> its
        counts, most = np.convolve(counts, own), most * length
    below = np.zeros(len(counts) + 1)
    counts.cumsum(out=below[1:])
    return below, unit


@lru_cache(maxsize=4096)
def _counts_by_level(length: int, span: int, is_real: bool) -> Floats:
    """How many of one factor's values add each amount to the level. Cells come from halving, so lengths recur."""
    starts = -(np.arange(span + 1) * length // -span)
    return (np.full(span, length // span) if is_real else np.diff(starts)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Slab(Box):
    """The states of a box at which `rates · (code - anchor)` lies from `least` to `most`."""

    rates: Floats  # (n, linear factors)
    least: Floats
    most: Floats

    @staticmethod
    def seen_from(wiring: Wiring, true: SpaceCells, spans: Ints, ends: Ints, seen: SpaceCells, shifts: Ints) -> "Slab":
        """A slab around what the policy may see in `seen`, if the true state is in the levels `ends` of `true`.

        A seen code is the true one plus a shift from shifts[0] to shifts[1]. Without its rounding down, the level would
        be linear in the codes, and higher by less than 1 for each factor. The slab's upper side allows for that.
        """
        origins, widths = origins_and_widths(true.space, true.lo, true.hi, spans)
        box, rates = Box.between(wiring, *true.space.closure(seen.lo, seen.hi)), spans / widths
        at_anchor, shifted = (rates * (box.anchor - origins)).sum(axis=1), rates * shifts
        spare = _SPARE * (1 + np.abs(shifted).sum(axis=(0, 2)))
        least = ends[:, 0] + shifted.min(axis=0).sum(axis=1) - at_anchor - spare
        most = ends[:, 1] + shifted.max(axis=0).sum(axis=1) - at_anchor + (spans != 0).sum(axis=1) + spare
        return Slab(wiring, box.lo, box.hi, box.anchor, rates[:, wiring.linear], least, most)

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """The least of three upper bounds: that for the box, and those for the box cut by each side of the slab.

        With one side it is a knapsack problem. Start at the corner furthest from that side: each factor's move from
        there gains some fall, and uses up some of the room to the side.
        """
        linear, drops = len(self.wiring.linear), self.drops(rows, coefficients)
        slopes, rates, down, up = coefficients[:, :linear], self.rates[rows], self.down[rows], self.up[rows]
        found, of_tabled = drops.sum(axis=1), drops[:, linear:].sum(axis=1)
        for way, limit in ((1, self.most), (-1, -self.least)) if linear else ():
            rising = way * rates > 0
            corner = np.where(rising, -down, up)
            room = limit[rows] - (way * rates * corner).sum(axis=1)
            gains = np.maximum(np.where(rising, -slopes, slopes) * (down + up), 0)
            gained = knapsack(gains, np.abs(rates) * (down + up), np.maximum(room, 0))
            found = np.fmin(found, of_tabled + gained - (slopes * corner).sum(axis=1))
        return found
