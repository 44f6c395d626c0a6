"""Step 15: a slab is the part of a box between two parallel planes: the states whose level lies in a range.

The level is a nearly linear function with whole values. Each factor has a whole coefficient a, called its span, and
adds floor(|a| * u) to the level. Here u, from 0 to 1, is how far across the box the state lies in that factor: measured
from the low end if a is positive, and from the high end if a is negative.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array, Floats, Ints, Mask, States, batches, grouped, locate
from ..cells import SpaceCells
from ..network.ball import knapsack
from ..network.inputs import Box
from ..network.wiring import Wiring
from ..space import FactorProduct

MOST_LEVELS = 4096
# Float64 holds every whole number up to _EXACT. Larger counts are cut to _KEPT_BITS bits before they are multiplied.
_EXACT, _KEPT_BITS = 2**53, 26
_COUNTS = 2**17  # boxes are counted in batches with about this many levels in all
_LONG = 6000  # if convolving one row takes more multiplications than this, `np.convolve` on each row is quicker
_SPARE = 2.0**-20  # in levels: far more than float64 can lose in placing a slab's two sides


def origins_and_widths(space: FactorProduct, lo: Ints, hi: Ints, spans: Ints) -> tuple[Ints, Ints]:
    """For each box and factor: the code at the end from which the level is measured, and the width in codes."""
    lo, hi = space.closure(lo, hi)
    return np.where(spans > 0, lo, hi), np.maximum(hi - lo + ~space.reals, 1)


def levels(space: FactorProduct, lo: Ints, hi: Ints, spans: Ints, states: States) -> Ints:
    """The level of `states[i]` in box i."""
    origins, widths = origins_and_widths(space, lo, hi, spans)
    return (spans * (states - origins) // widths).sum(axis=1)


def volumes_between(lengths: Ints, spans: Ints, real: Mask, boxes: Ints, ends: Ints) -> Array:
    """For each slab, the volume of the box `boxes[i]` from the level `ends[i, 0]` to `ends[i, 1]`, as a Python integer.

    It convolves, over the factors, the number of values that add each amount to the level. The result is exact up to
    2^53 grid states. Past that, low bits are dropped, so a volume can only come out too small.
    """
    used, boxes = np.unique(boxes, return_inverse=True)
    lengths, spans, volumes = lengths[used], np.abs(spans[used]), np.empty(len(ends), object)
    units = np.where(spans > 0, 1, lengths).astype(object).prod(axis=1)
    lengths = np.where(spans > 0, lengths, 1)
    # Where no bits are dropped, the order of the factors does not change the result. Small spans first is the quickest.
    exact = lengths.prod(axis=1, dtype=float) < _EXACT / 2
    order = np.where(exact[:, None], np.argsort(spans, axis=1), np.arange(spans.shape[1]))
    factors = np.take_along_axis(np.stack(np.broadcast_arrays(lengths, spans, real)), order[None], axis=2)
    for size, alike in grouped(np.frexp(spans.sum(axis=1))[1].astype(np.int64)):
        for rows in batches(alike, _COUNTS >> size):
            places, found = locate(rows, boxes)
            slabs = np.flatnonzero(found)
            counts, dropped = _between(factors[:, rows], places[slabs], ends[slabs])
            volumes[slabs] = counts.astype(np.int64) * (units[rows] << dropped.astype(object))[places[slabs]]
    return volumes


def _between(factors: Ints, boxes: Ints, ends: Ints) -> tuple[Floats, Ints]:
    """The number of states in each slab, and for each box how many low bits were dropped from its slabs' numbers."""
    tops = factors[1].cumsum(axis=1).max(axis=0)
    counts: Floats = np.ones((factors.shape[1], 1))
    own = counts
    most, dropped = np.ones(len(counts), np.int64), np.zeros(len(counts), np.int64)
    for column in np.flatnonzero(factors[1].any(axis=0)).tolist():
        length, span, real = factors[:, :, column]
        counts = counts * own if counts.shape[1] == 1 else _convolved(counts, own)[:, : tops[column]]
        own = _counts_by_level(length, span, real)
        if (large := most > _EXACT // length).any():
            ours, its = (large * np.maximum(np.frexp(n)[1] - _KEPT_BITS, 0) for n in (most, length))
            counts, own, dropped = counts // 2.0 ** ours[:, None], own // 2.0 ** its[:, None], dropped + ours + its
            most, length = most >> ours, length >> its
        most = most * length
    # The convolution with the last factor is needed only at the two ends of each slab. Entry i of an end's window
    # counts the choices of the other factors that keep the level below that end if the last factor adds i to it.
    width, top = own.shape[1], counts.shape[1] + own.shape[1] - 1
    below = np.pad(counts, ((0, 0), (width, width - 1))).cumsum(axis=1)
    windows, limits = sliding_window_view(below, width, axis=1)[:, :, ::-1], np.add(ends, (0, 1)).clip(0, top)
    inside = windows[boxes, limits[:, 1]] - windows[boxes, limits[:, 0]]
    return np.maximum(np.vecdot(inside, own[boxes]), 0), dropped


def _counts_by_level(length: Ints, span: Ints, real: Ints) -> Floats:
    """For one factor of each box: how many of its values add each amount to the level."""
    length, span = length[:, None], np.maximum(span, 1)[:, None]
    steps = np.minimum(np.arange(span.max() + 1), span)
    starts = np.where(real[:, None], steps * (length // span), -(steps * length // -span))
    return np.diff(starts, axis=1).astype(np.float64)


def _convolved(first: Floats, second: Floats) -> Floats:
    """Convolve row by row. Every product and sum is a whole number that float64 holds, so the result is exact."""
    short, long = sorted((first, second), key=lambda counts: counts.shape[1])
    if short.shape[1] * long.shape[1] > _LONG:
        return np.array(list(map(np.convolve, long, short)))
    padded = np.zeros((len(long), long.shape[1] + 2 * short.shape[1] - 2))
    padded[:, short.shape[1] - 1 :][:, : long.shape[1]] = long
    windows = sliding_window_view(padded, short.shape[1], axis=1)
    return np.asarray(np.einsum("nls,ns->nl", windows, short[:, ::-1].copy()))


@dataclass(frozen=True, eq=False)
class Slab(Box):
    """The states of a box at which `rates · (code - anchor)` lies from `least` to `most`."""

    rates: Floats  # (n, linear factors)
    least: Floats
    most: Floats

    @staticmethod
    def seen_from(wiring: Wiring, true: SpaceCells, spans: Ints, ends: Ints, seen: SpaceCells, shifts: Ints) -> "Slab":
        """A slab of the box `seen`, with all that may be seen if the true state is at the levels `ends` of `true`.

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
        """A bound on how far each linear function can fall in its slab, from its value at the anchor.

        It is the least of three bounds: for the whole box, and for the box cut by each side of the slab. With one side
        it is a knapsack problem. Start at the corner furthest from that side: each factor's move from there lowers the
        function, and uses up some of the room to the side.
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
