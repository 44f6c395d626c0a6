"""Step 4: a cell is the states of a box whose distance from a centre lies in a range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array
from .space import FactorProduct


@dataclass(frozen=True)
class SpaceCells:
    """All ends are inclusive. Without centres every distance is 0."""

    space: FactorProduct
    lo: Array  # (n, k)
    hi: Array
    near: Array  # (n,)
    far: Array
    centres: Array | None  # (n, k)
    owners: Array  # (n,): each cell's row among those from which it was cut

    @staticmethod
    def whole(space: FactorProduct, centre: Array | None = None, frozen: Sequence[int] = ()) -> "SpaceCells":
        """One cell: the product, with the frozen factors held at the centre."""
        lo, hi, zero = 0 * space.sizes[None], space.sizes[None] - 1, np.zeros(1, np.int64)
        if centre is None:
            return SpaceCells(space, lo, hi, zero, zero, None, zero)
        lo[0, list(frozen)] = hi[0, list(frozen)] = centre[list(frozen)]
        cell = SpaceCells(space, lo, hi, zero, zero, centre[None], zero)
        return replace(cell, far=cell.spans()[1].sum(axis=1))

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Any) -> "SpaceCells":
        ends = self.lo[rows], self.hi[rows], self.near[rows], self.far[rows]
        centres = None if self.centres is None else self.centres[rows]
        return SpaceCells(self.space, *ends, centres, self.owners[rows])

    def within(self, far: int | Array) -> "SpaceCells":
        return replace(self, far=np.minimum(self.far, far))

    def split(self, columns: Array, parts: int) -> "SpaceCells":
        """Each cell in so many parts along its column; fewer where it has too few codes."""
        first, last = (ends[np.arange(len(self)), columns, None] for ends in (self.lo, self.hi))
        share, rest = np.divmod(last - first + 1, parts)
        edges = first + share * np.arange(parts + 1) - (-rest * np.arange(parts + 1) // parts)
        rows, part = np.nonzero(edges[:, :-1] < edges[:, 1:])
        cut, place = self[rows], (np.arange(len(rows)), columns[rows])
        cut.lo[place], cut.hi[place] = edges[rows, part], edges[rows, part + 1] - 1
        return cut

    def spans(self) -> tuple[Array, Array]:
        """(n, k): the least and the most that each factor adds to the distance in each box.

        Each is taken at an end of the box, at the centre, or across the ring from the centre.
        """
        if self.centres is None:
            return 0 * self.lo, 0 * self.lo
        sizes, codes = self.space.sizes, [self.lo, self.hi, self.centres.clip(self.lo, self.hi)]
        if self.space.cyclic.any():
            codes.append(((self.centres + sizes // 2) % sizes).clip(self.lo, self.hi))
        distances = self.space.distances(np.stack(codes), self.centres)
        return distances.min(axis=0), distances.max(axis=0)

    def runs(self, place: Any, near: Any, far: Any) -> tuple[Array, Array]:
        """At `place`, (rows, columns), the codes that add a distance from `near` to `far`.

        They form runs on a new first axis: below the centre, from it up, and the same two round a
        ring. An empty run starts past its end.
        """
        if self.centres is None:
            return self.lo[place][None], self.hi[place][None]
        centre, size = self.centres[place], self.space.sizes[place[1]]
        cyclic, categorical = self.space.cyclic[place[1]], self.space.categorical[place[1]]
        near = np.where(categorical & (near > 1), size, np.maximum(near, 0))
        far = np.where(categorical & (far > 0), size, far)
        down = np.minimum(far, np.where(cyclic, (size - 1) // 2, size))
        up = np.minimum(far, np.where(cyclic, size // 2, size))
        starts, ends = [centre - down, centre + near], [centre - np.maximum(near, 1), centre + up]
        if cyclic.any():
            turn = np.where(cyclic, size, 3 * size)  # off a ring, that leaves the factor's codes
            starts += [starts[0] + turn, starts[1] - turn]
            ends += [ends[0] + turn, ends[1] - turn]
        return np.maximum(starts, self.lo[place]), np.minimum(ends, self.hi[place])

    def tightened(self) -> "SpaceCells":
        """Less the cells that are plainly empty, and the codes that are too far to be in a cell."""
        cells = self[(self.lo <= self.hi).all(axis=1) & (self.near <= self.far)]
        if cells.centres is None or not len(cells):
            return cells
        least, most = cells.spans()
        slack = cells.far - least.sum(axis=1)
        starts, ends = cells.runs((slice(None), slice(None)), 0, least + slack[:, None])
        lo = np.where(starts <= ends, starts, cells.hi).min(axis=0)
        hi = np.where(starts <= ends, ends, cells.lo).max(axis=0)
        return replace(cells, lo=lo, hi=hi)[(slack >= 0) & (cells.near <= most.sum(axis=1))]

    def boxes(self, lo: Array, hi: Array) -> "SpaceCells":
        return replace(self, lo=lo, hi=hi)

    def lengths(self) -> Array:
        return self.space.lengths(self.lo, self.hi)

    def volume(self) -> int:
        """Of the boxes together."""
        return self.space.volume(self.lo, self.hi)

    def sizes(self, dtype: type) -> Array:
        """The states in each tightened cell, counted without listing them.

        `counts[:, d]` is how many choices of the factors so far add d more than they must.
        """
        if self.centres is None:
            return (self.hi - self.lo + 1).astype(dtype).prod(axis=1)
        least = self.spans()[0]
        near, far = self.near - least.sum(axis=1), self.far - least.sum(axis=1)
        extra, rows = np.arange(far.max() + 1), np.arange(len(self))[:, None]
        counts: Array = np.zeros((len(self), len(extra)), dtype)
        counts[:, 0] = 1
        runs = self._runs_by_distance(least)
        for column in np.flatnonzero((self.lo < self.hi).any(axis=0)):
            fewer = np.hstack((0 * counts[:, :1], counts.cumsum(axis=1)))  # those that add less
            counts = 0 * counts
            for a, b, each in runs[..., column, None]:
                window = fewer[rows, (extra - a + 1).clip(0)] - fewer[rows, (extra - b).clip(0)]
                counts += each * window
        return (counts * ((near[:, None] <= extra) & (extra <= far[:, None]))).sum(axis=1)

    def _runs_by_distance(self, least: Array) -> Array:
        """(runs, 3, n, k): a run adds from a to b more than `least`, with so many codes at each."""
        whole = slice(None), slice(None)
        (start, end), (starts, ends) = (self.runs(whole, 0, 0), self.runs(whole, 1, self.far[:, None]))
        starts, ends = np.vstack((start[1:2], starts)), np.vstack((end[1:2], ends))  # centre first
        added = self.space.distances(np.stack((starts, ends)), np.asarray(self.centres)) - least
        a, b = added.min(axis=0).clip(0), added.max(axis=0).clip(0)
        return np.stack((a, b, np.maximum(ends - starts + 1, 0) // (b - a + 1)), axis=1)

    def ball(self, radius: int) -> int:
        """Of the whole product: the states within `radius`, valid or not."""
        if radius >= self.far[0]:
            return self.volume()
        cell = self.within(radius).tightened()
        return int(cell.sizes(np.int64 if cell.volume() < 2**62 else object)[0])
