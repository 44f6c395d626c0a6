"""Boxes cut into parallel slabs, which follow a slanted decision boundary and whose states can still be counted.

`kernel/covers/slabs.py` defines a state's level in a box, and a factor's span. A slab is a range of levels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stache_verify.kernel.arrays import Array, Ints, Mask, States
from stache_verify.kernel.covers.slabs import levels, origins_and_widths, volumes_between
from stache_verify.space.space import Space

NO_SLAB = (0, -1)

_QUERIES = 64  # boxes compared with the cells at a time


@dataclass(frozen=True)
class Slabs:
    """A set of states: the union of a few slabs in each of some cells that do not overlap."""

    space: Space
    lo: Ints  # (n, k)
    hi: Ints
    spans: Ints
    ends: Ints  # (n, slabs, 2): the first and last level of each slab

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Array | slice | list[int]) -> Self:
        return type(self)(self.space, self.lo[rows], self.hi[rows], self.spans[rows], self.ends[rows])

    @property
    def top(self) -> Ints:
        """An upper bound on the levels in each cell."""
        return np.abs(self.spans).sum(axis=1)

    def frame(self) -> tuple[Ints, Ints]:
        return origins_and_widths(self.space, self.lo, self.hi, self.spans)

    def levels(self, states: States) -> Ints:
        return levels(self.space, self.lo, self.hi, self.spans, states)

    def hold(self, lo: Ints, hi: Ints) -> Mask:
        """For one box inside each cell: whether it lies within a slab."""
        lo, hi = self.space.closure(lo, hi)
        least, most = (self.levels(np.where(self.spans > 0, a, b))[:, None] for a, b in ((lo, hi), (hi, lo)))
        return np.asarray(((self.ends[:, :, 0] <= least) & (most <= self.ends[:, :, 1])).any(axis=1))

    def cover(self, lo: Ints, hi: Ints) -> Mask:
        """Whether each box lies in the slabs. The cells must together fill a box that contains all the given boxes."""
        covered = np.ones(len(lo), bool)
        pending = [(np.arange(len(lo)), self)] if len(lo) else []
        while pending:
            rows, cells = pending.pop()
            first, last = lo[rows].min(axis=0), hi[rows].max(axis=0)
            near = np.arange(len(cells))
            # Narrowest first, to drop the most cells.
            for column in np.argsort((last - first) / self.space.sizes).tolist():
                near = near[(cells.lo[near, column] <= last[column]) & (first[column] <= cells.hi[near, column])]
            cells = cells[near]
            if len(rows) > _QUERIES:
                rows = rows[np.argsort(lo[rows, ((last - first) / self.space.sizes).argmax()], kind="stable")]
                pending += [(half, cells) for half in np.array_split(rows, 2)]
                continue
            boxes, met = np.nonzero(((cells.lo <= hi[rows, None]) & (lo[rows, None] <= cells.hi)).all(axis=2))
            boxes, cells = rows[boxes], cells[met]
            covered[boxes[~cells.hold(np.maximum(lo[boxes], cells.lo), np.minimum(hi[boxes], cells.hi))]] = False
        return covered

    def volumes(self) -> Array:
        """The volume of each whole cell, as Python integers."""
        return self.space.volumes(self.lo, self.hi)

    def amounts(self) -> Array:
        """(n, slabs): each slab's volume. Exact in a cell of up to 2^53 grid states, and otherwise slightly too low."""
        first, last = self.ends.transpose(2, 0, 1)
        whole, lengths = last - first == self.top[:, None], self.space.lengths(self.lo, self.hi)
        amounts = np.zeros(whole.shape, object)
        rows, _ = place = np.nonzero(whole)
        amounts[place] = self[rows].volumes()
        rows, _ = place = np.nonzero((first <= last) & ~whole)
        amounts[place] = volumes_between(lengths, self.spans, self.space.reals, rows, self.ends[place])
        return amounts

    def hull(self) -> tuple[Ints, Ints]:
        """The box of codes around every cell's first slab. Each such slab must be connected, and on a grid."""
        (origin, widths), spans = self.frame(), np.maximum(np.abs(self.spans), 1)
        own_top = np.abs(self.spans) * (widths - 1) // widths
        needed = self.ends[:, 0, :1] - (own_top.sum(axis=1, keepdims=True) - own_top)
        nearest = -(np.maximum(needed, 0) * widths // -spans)
        furthest = np.minimum(-((self.ends[:, 0, 1:] + 1) * widths // -spans), widths) - 1
        codes = origin + np.where(self.spans > 0, 1, -1) * np.array([nearest, furthest])
        return codes.min(axis=(0, 1)), codes.max(axis=(0, 1))
