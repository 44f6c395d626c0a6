"""Cells: boxes of codes, each with a range of distances from a centre."""

import math
from dataclasses import dataclass

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space


@dataclass(frozen=True)
class Cells:
    """A batch of n cells. `lo` and `hi` are (n, k + 1) inclusive ends: k factors, then the distance from the centre."""

    lo: Ints
    hi: Ints

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: slice | Array) -> "Cells":
        return Cells(self.lo[rows], self.hi[rows])

    @staticmethod
    def join(parts: "list[Cells]") -> "Cells":
        return Cells(np.concatenate([part.lo for part in parts]), np.concatenate([part.hi for part in parts]))

    @property
    def box(self) -> tuple[Ints, Ints]:
        return self.lo[:, :-1], self.hi[:, :-1]

    def between(self, near: int | Ints, far: int | Ints) -> "Cells":
        """The part of each cell in this range of distances."""
        lo, hi = self.lo.copy(), self.hi.copy()
        lo[:, -1], hi[:, -1] = np.maximum(lo[:, -1], near), np.minimum(hi[:, -1], far)
        return Cells(lo, hi)

    def split(self, columns: Ints, cuts: Ints) -> "Cells":
        """Split cell i in `columns[i]`: row 2i has its codes up to `cuts[i]`, and row 2i + 1 has the rest."""
        lo, hi, rows = np.repeat(self.lo, 2, axis=0), np.repeat(self.hi, 2, axis=0), 2 * np.arange(len(self))
        hi[rows, columns], lo[rows + 1, columns] = cuts, cuts + 1
        return Cells(lo, hi)


class Frame:
    """A space with distances measured from a centre (all 0 without one). `frozen` factors keep the centre's values."""

    def __init__(self, space: Space, centre: States | None = None, frozen: tuple[int, ...] = ()) -> None:
        self.space, self.centre, self.frozen = space, centre, frozen
        # For each factor, the pieces on which distance is linear: (first code, last code, distance at first, slope).
        pieces = [
            [(0, f.size - 1, 0, 0)] if centre is None else _pieces(f, int(centre[i]))
            for i, f in enumerate(space.factors)
        ]
        self.pieces, most = [np.array(own, np.int64) for own in pieces], max(map(len, pieces))
        self._padded = np.array([own + own[-1:] * (most - len(own)) for own in pieces], np.int64).transpose(2, 1, 0)
        lo, hi = np.zeros((1, len(space) + 1), np.int64), np.append(space.sizes - 1, 0)[None]
        if centre is not None:
            lo[0, list(frozen)] = hi[0, list(frozen)] = centre[list(frozen)]
        self.diameter = hi[0, -1] = int(self.spans(Cells(lo, hi))[1].sum())
        self.whole = Cells(lo, hi)

    @staticmethod
    def of_box(space: Space, lo: Ints, hi: Ints) -> "Frame":
        """A frame without a centre that holds only this box of the space."""
        frame = Frame(space)
        frame.whole = Cells(np.append(lo, 0)[None], np.append(hi, 0)[None])
        return frame

    def distance(self, states: States) -> Ints:
        return np.zeros(len(states), np.int64) if self.centre is None else self.space.distance(states, self.centre)

    def spans(self, cells: Cells) -> tuple[Ints, Ints]:
        """(n, k): the least and the greatest distance that each factor adds in each box."""
        lo, hi = cells.box
        least, most = np.full(lo.shape, 2**40), np.zeros(lo.shape, np.int64)
        for first, last, base, slope in zip(*self._padded, strict=True):
            start, end = np.maximum(lo, first), np.minimum(hi, last)
            a, b, meets = base + slope * (start - first), base + slope * (end - first), start <= end
            np.minimum(least, np.minimum(a, b), out=least, where=meets)
            np.maximum(most, np.maximum(a, b), out=most, where=meets)
        return least, most

    def tighten(self, cells: Cells) -> tuple[Ints, Cells]:
        """Drop the cells that hold no state, and trim codes that are too far away. Returns (rows kept, new cells)."""
        least, most = self.spans(cells)
        nearest = least.sum(axis=1)
        rows = np.flatnonzero(np.maximum(nearest, cells.lo[:, -1]) <= np.minimum(most.sum(axis=1), cells.hi[:, -1]))
        kept = cells[rows]
        if self.centre is None:
            return rows, kept
        room = least[rows] + (kept.hi[:, -1] - nearest[rows])[:, None]
        (lo, hi), new_lo, new_hi = kept.box, np.full(room.shape, 2**40), np.full(room.shape, -1)
        for piece in zip(*self._padded, strict=True):
            start, end = codes_within(piece, lo, hi, 0, room)
            np.minimum(new_lo, start, out=new_lo, where=start <= end)
            np.maximum(new_hi, end, out=new_hi, where=start <= end)
        lo[:], hi[:] = new_lo, new_hi
        return rows, kept

    def counts(self, cell: Cells) -> Array:
        """For one cell: the exact number of its states, valid or not, at each distance from 0 to its greatest."""
        near, far = int(cell.lo[0, -1]), int(cell.hi[0, -1])
        dtype = np.int64 if math.prod((cell.hi - cell.lo + 1)[0, :-1].tolist()) < 2**62 else object
        counts = np.zeros(far + 1, dtype)
        counts[0] = 1
        for column, pieces in enumerate(self.pieces):
            below, total = np.cumsum(counts), np.zeros(far + 1, dtype)
            for first, last, base, slope in pieces.tolist():
                start, end = max(first, int(cell.lo[0, column])), min(last, int(cell.hi[0, column]))
                a, b = sorted((base + slope * (start - first), base + slope * (end - first)))
                if start > end or a > far:
                    continue
                total[a:] += (below if slope else counts * (end - start + 1))[: far + 1 - a]
                if slope and b < far:
                    total[b + 1 :] -= below[: far - b]
            counts = total
        counts[:near] = 0
        return counts

    def ball(self, radius: int) -> int:
        """The number of states within `radius` of the centre, valid or not."""
        if radius >= self.diameter:
            return self.space.volume(*self.whole.box)
        return int(self.counts(self.whole.between(0, radius)).sum()) if radius >= 0 else 0

    def size_at_most(self, cells: Cells) -> Floats:
        """A quick float64 overestimate of the number of states in each cell. It steers searches and proves nothing."""
        lo, hi = cells.box
        widths = hi - lo + 1.0
        bits = np.log2(widths).sum(axis=1)
        if self.centre is not None:
            least, most = self.spans(cells)
            slack = np.maximum(cells.hi[:, -1] - least.sum(axis=1), 0)
            # Estimate the ball as a simplex in the factors that can vary, times the number of codes at each distance.
            free = np.cumsum(widths > 1, axis=1)
            simplex = np.where(widths > 1, np.log2(1 + slack[:, None] / np.maximum(free, 1)), 0)
            bits = np.minimum(bits, (simplex + np.log2(np.ceil(widths / (most - least + 1)))).sum(axis=1))
        return np.exp2(np.minimum(bits, 1000))


def codes_within(piece: tuple[Array, ...], lo: Array, hi: Array, near: int | Array, far: Array) -> tuple[Array, Array]:
    """The first and last code of a piece that lie in lo..hi and add a distance in near..far; first > last if none.

    A piece is a range of one factor's codes on which the distance is linear, as in `Frame.pieces`.
    """
    first, last, base, slope = piece
    flat_end = np.where((near <= base) & (base <= far), last, -1)
    start = first + np.where(slope > 0, near - base, np.where(slope < 0, base - far, 0))
    end = np.where(slope == 0, flat_end, first + np.where(slope > 0, far - base, base - near))
    return np.maximum(np.maximum(start, first), lo), np.minimum(np.minimum(end, last), hi)


def _pieces(factor: Factor, centre: int) -> list[tuple[int, int, int, int]]:
    last, half = factor.size - 1, factor.size // 2
    if factor.kind == "categorical":
        spans = [(0, centre - 1, 0), (centre, centre, 0), (centre + 1, last, 0)]
    elif factor.kind == "numerical":
        spans = [(0, centre - 1, -1), (centre, last, 1)]
    else:
        left, right = max(centre - half, 0), min(centre + half, last)
        spans = [(0, left - 1, 1), (left, centre - 1, -1), (centre, right, 1), (right + 1, last, -1)]
    return [(a, b, int(factor.distance(a, centre)), slope) for a, b, slope in spans if a <= b]
