"""P8: a lattice of cells in linear coordinates, and sets of cells as runs of consecutive keys."""

import base64
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..reading import require
from .loop import BATCH
from .zonotopes import Array, Zonotopes, rounding, spanned

MOST_CELLS = 1 << 26  # of an invariant, or of a sweep at one step
_FREE_BYTES, _MOST_EXPANSION = 1 << 26, 64  # unpacked: so many, and so many for each character
_MOST_LINES = 1 << 20  # of cells, listed at a time


def reals(value: Any, what: str, *shape: int) -> Array:
    array = np.array(value)
    fits = array.shape == shape and array.dtype.kind in "fi"
    require(fits and (np.abs(array) < 1e100).all(), f"{what} is not {shape} finite numbers")
    return array.astype(float)


class Lattice:
    """The cell with whole coordinates i is centre + (i + y) @ edges, for y from -1/2 to 1/2.

    Its key has the digits i + side / 2 in base `side`. A run is a first key and one past its last.
    """

    def __init__(self, centre: Any, edges: Any, width: int) -> None:
        self.centre = reals(centre, "the lattice's centre", width)
        self.edges = reals(edges, "the lattice's matrix", width, width)
        self.side = 1 << min(62 // width, 24)
        self.places = self.side ** np.arange(width - 1, -1, -1)
        require(np.linalg.slogdet(self.edges).sign, "the lattice's matrix is singular")
        self.inverse = np.linalg.inv(self.edges)
        missed = np.abs(self.edges @ self.inverse - np.eye(width))
        missed += rounding(np.abs(self.edges) @ np.abs(self.inverse), width)
        self.skew = missed.sum()  # a coordinate is off by at most this share of the largest
        require(self.skew < 2**-20, "the lattice's matrix is singular, or nearly")

    def cells(self, runs: Array) -> Iterator[Zonotopes]:
        ends = np.cumsum(runs[:, 1] - runs[:, 0])
        for start in range(0, count(runs), BATCH):
            numbers = np.arange(start, min(start + BATCH, ends[-1]))
            run = np.searchsorted(ends, numbers, "right")
            keys = runs[run, 1] - (ends[run] - numbers)
            whole = keys[:, None] // self.places % self.side - self.side // 2
            size = np.abs(self.centre) + (1 + np.abs(whole)) @ np.abs(self.edges)
            yield spanned(self.centre + whole @ self.edges, self.edges / 2, size)

    def touched(self, sets: Zonotopes) -> Iterator[Array]:
        """Runs that hold every cell which a set touches. They lie along the last axis."""
        placed = self._placed(sets)
        first, last = (np.rint(placed.centre + way * placed.reach).astype(int) for way in (-1, 1))
        spans = (last - first + 1)[:, :-1]
        require(spans.prod(axis=1, dtype=float).sum() < 2**32, "a set has too many cells")
        ends = np.cumsum(spans.prod(axis=1))
        for start in range(0, ends[-1], _MOST_LINES):
            numbers = np.arange(start, min(start + _MOST_LINES, ends[-1]))
            rows = np.searchsorted(ends, numbers, "right")
            low, high, rest = first[rows], last[rows], ends[rows] - 1 - numbers
            for axis in range(spans.shape[1]):
                rest, digit = np.divmod(rest, spans[rows, axis])
                low[:, axis] = high[:, axis] = low[:, axis] + digit
            if sets.generators.shape[1] > 2 * len(self.centre):  # some are kept
                low, high = _trimmed(placed, rows, low, high)
            runs = (np.stack((low, high), axis=1) + self.side // 2) @ self.places + (0, 1)
            yield runs[(low <= high).all(axis=1)]

    def _placed(self, sets: Zonotopes) -> Zonotopes:
        """In the lattice's coordinates."""
        offset, terms = sets.centre - self.centre, sum(sets.generators.shape[1:])
        radius = rounding((np.abs(offset) + sets.reach) @ np.abs(self.inverse) + 1, terms)
        placed = Zonotopes(offset @ self.inverse, sets.generators @ self.inverse, radius)
        largest = (np.abs(placed.centre) + placed.reach).max(axis=1, keepdims=True)
        require(
            (largest * (1 + 2 * self.skew) < self.side // 2 - 1).all(), "a set leaves the lattice"
        )
        return placed._replace(radius=radius + 2 * self.skew * largest)

    def unpacked(self, text: str) -> Array:
        """Gaps and lengths in turn, as 64-bit numbers: all lowest bytes, then all second ones..."""
        stream = zlib.decompressobj()
        most = min(_FREE_BYTES + _MOST_EXPANSION * len(text), 16 * MOST_CELLS)
        data = stream.decompress(base64.b64decode(text, validate=True), most)
        require(stream.eof and not stream.unused_data, "the cells are damaged, or too many")
        steps = np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
        ends = np.cumsum(steps)
        inside = (ends > 0).all() and (ends <= self.side * self.places[0]).all()
        require(inside and (steps > 0).all(), "the cells are out of order")
        require(steps[1::2].sum() <= MOST_CELLS, f"an invariant has over {MOST_CELLS:,} cells")
        return ends.reshape(-1, 2)


def _trimmed(placed: Zonotopes, rows: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Lines of cells, cut to their set's shadow on each pair of axes i < j.

    For any slope, y[j] - slope * y[i] is a linear form with a range. The generators give the best.
    """
    least, most = low.astype(float), high.astype(float)
    for i, j in itertools.combinations(range(low.shape[1]), 2):
        across, along = placed.generators[:, :, i], placed.generators[:, :, j]
        for slope in np.divide(along, across, 0 * along, where=across != 0).clip(-1024, 1024).T:
            half = np.abs(along - slope[:, None] * across).sum(axis=1) + placed.radius[:, j]
            half += np.abs(slope) * (placed.radius[:, i] + 0.5)
            middle = placed.centre[rows, j] + slope[rows] * (low[:, i] - placed.centre[rows, i])
            least[:, j] = np.maximum(least[:, j], np.rint(middle - half[rows]))
            most[:, j] = np.minimum(most[:, j], np.rint(middle + half[rows]))
    return least.astype(int), most.astype(int)


def count(runs: Array) -> int:
    return int((runs[:, 1] - runs[:, 0]).sum())


def covered(runs: Array, by: Array) -> bool:
    """Whether each run lies within one of the others, which are in order."""
    before = np.searchsorted(by.ravel(), runs[:, 0], "right")
    return bool((before % 2).all() and (runs[:, 1] <= by.ravel()[before]).all())


def union(runs: Array) -> Array:
    runs = runs[np.argsort(runs[:, 0])]
    reached = np.maximum.accumulate(runs[:, 1])
    firsts = np.flatnonzero(runs[:, 0] > np.append(-1, reached[:-1]))
    return np.column_stack((runs[firsts, 0], np.maximum.reduceat(runs[:, 1], firsts)))
