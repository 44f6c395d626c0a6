"""Step 4: a cell is the states of a box whose distance from a centre lies in a range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array, Ints, Mask, States
from .space import FactorProduct


@dataclass(frozen=True)
class SpaceCells:
    """An array of n cells. Cell i is the states from `lo[i]` to `hi[i]` at a distance from `near[i]` to `far[i]`.

    Distance is measured from `centres[i]`; without centres it is always 0. All ends are inclusive.
    """

    space: FactorProduct
    lo: States  # (n, k)
    hi: States
    near: Ints  # (n,)
    far: Ints
    centres: States | None  # (n, k)
    owners: Ints  # (n,): the row that each cell had in the original array, which survives splits and selections

    @staticmethod
    def whole(space: FactorProduct, centre: States | None = None, frozen: Sequence[int] = ()) -> "SpaceCells":
        """One cell that holds every state, valid or not, in which the `frozen` factors have the centre's values."""
        lo, hi, zero = 0 * space.sizes[None], space.sizes[None] - 1, np.zeros(1, np.int64)
        if centre is None:
            return SpaceCells(space, lo, hi, zero, zero, None, zero)
        lo[0, list(frozen)] = hi[0, list(frozen)] = centre[list(frozen)]
        cell = SpaceCells(space, lo, hi, zero, zero, centre[None], zero)
        return replace(cell, far=cell.spans()[1].sum(axis=1))

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Ints | Mask | slice | list[int]) -> "SpaceCells":
        ends = self.lo[rows], self.hi[rows], self.near[rows], self.far[rows]
        centres = None if self.centres is None else self.centres[rows]
        return SpaceCells(self.space, *ends, centres, self.owners[rows])

    def within(self, far: int | Ints) -> "SpaceCells":
        return replace(self, far=np.minimum(self.far, far))

    def split(self, columns: Ints, parts: int) -> "SpaceCells":
        """Cut each cell into `parts` along its entry of `columns`, or into fewer if it has too few codes there."""
        first, last = (ends[np.arange(len(self)), columns, None] for ends in (self.lo, self.hi))
        share, rest = np.divmod(last - first + 1, parts)
        edges = first + share * np.arange(parts + 1) - (-rest * np.arange(parts + 1) // parts)
        rows, part = np.nonzero(edges[:, :-1] < edges[:, 1:])
        cut, place = self[rows], (np.arange(len(rows)), columns[rows])
        cut.lo[place], cut.hi[place] = edges[rows, part], edges[rows, part + 1] - 1
        return cut

    def spans(self) -> tuple[Ints, Ints]:
        """(n, k): the least and the most that each factor adds to the distance from the centre, within each box.

        Each extreme lies at an end of the box, at the centre or, for a cyclic factor, opposite the centre.
        """
        if self.centres is None:
            return 0 * self.lo, 0 * self.lo
        sizes, codes = self.space.sizes, [self.lo, self.hi, self.centres.clip(self.lo, self.hi)]
        if self.space.cyclic.any():
            codes.append(((self.centres + sizes // 2) % sizes).clip(self.lo, self.hi))
        distances = self.space.distances(np.stack(codes), self.centres)
        return distances.min(axis=0), distances.max(axis=0)

    def runs(self, place: Any, near: int | Ints, far: int | Ints) -> tuple[Ints, Ints]:
        """The codes of a factor that lie in a cell's box and add from `near` to `far` to the distance.

        `place` is an index (cells, columns). The result is the first and last codes of some runs of consecutive codes,
        along a new first axis: the run below the centre, the run from the centre up and, if a factor is cyclic, the
        parts of those two that wrap round. An empty run starts past its end.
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
            turn = np.where(cyclic, size, 3 * size)  # if the factor is not cyclic, this makes the run empty
            starts += [starts[0] + turn, starts[1] - turn]
            ends += [ends[0] + turn, ends[1] - turn]
        return np.maximum(starts, self.lo[place]), np.minimum(ends, self.hi[place])

    def tightened(self) -> "SpaceCells":
        """The same states: plainly empty cells are dropped, and each box sheds the codes that are too distant."""
        cells = self[(self.lo <= self.hi).all(axis=1) & (self.near <= self.far)]
        if cells.centres is None or not len(cells):
            return cells
        least, most = cells.spans()
        slack = cells.far - least.sum(axis=1)
        starts, ends = cells.runs((slice(None), slice(None)), 0, least + slack[:, None])
        lo = np.where(starts <= ends, starts, cells.hi).min(axis=0)
        hi = np.where(starts <= ends, ends, cells.lo).max(axis=0)
        return replace(cells, lo=lo, hi=hi)[(slack >= 0) & (cells.near <= most.sum(axis=1))]

    def boxes(self, lo: States, hi: States) -> "SpaceCells":
        return replace(self, lo=lo, hi=hi)

    def lengths(self) -> Ints:
        return self.space.lengths(self.lo, self.hi)

    def volume(self) -> int:
        """The total volume of the boxes, whatever the limits on distance."""
        return self.space.volume(self.lo, self.hi)

    def sizes(self, dtype: type) -> Array:
        """The number of states in each cell, counted without listing them. The cells must be tightened.

        It is dynamic programming over the factors: `counts[:, d]` is the number of ways to choose the factors so far
        such that their distance is d above the least possible.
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
            fewer = np.hstack((0 * counts[:, :1], counts.cumsum(axis=1)))  # [:, d]: the ways with an excess below d
            counts = 0 * counts
            for a, b, each in runs[..., column, None]:
                window = fewer[rows, (extra - a + 1).clip(0)] - fewer[rows, (extra - b).clip(0)]
                counts += each * window
        return (counts * ((near[:, None] <= extra) & (extra <= far[:, None]))).sum(axis=1)

    def _runs_by_distance(self, least: Ints) -> Ints:
        """(runs, 3, n, k): (a, b, count) for each run. It has `count` codes at each distance `least` + a to + b."""
        whole = slice(None), slice(None)
        (start, end), (starts, ends) = self.runs(whole, 0, 0), self.runs(whole, 1, self.far[:, None])
        starts, ends = np.vstack((start[1:2], starts)), np.vstack((end[1:2], ends))  # centre first
        added = self.space.distances(np.stack((starts, ends)), np.asarray(self.centres)) - least
        a, b = added.min(axis=0).clip(0), added.max(axis=0).clip(0)
        return np.stack((a, b, np.maximum(ends - starts + 1, 0) // (b - a + 1)), axis=1)

    def ball(self, radius: int) -> int:
        """For a cell made by `whole`: the number of states within `radius` of the centre, valid or not."""
        if radius >= self.far[0]:
            return self.volume()
        cell = self.within(radius).tightened()
        return int(cell.sizes(np.int64 if cell.volume() < 2**62 else object)[0])
