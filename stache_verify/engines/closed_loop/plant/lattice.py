"""A lattice of cells in linear coordinates, and sets of its cells as runs of consecutive keys."""

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.engines.closed_loop.plant.sets import Sets
from stache_verify.space.arrays import Floats, Ints, Mask

_MARGIN = 2.0**-14  # of a cell, around an image: far more than the kernel adds for its rounding


@dataclass(frozen=True, eq=False)
class Lattice:
    """The cell with the whole coordinates i is `centre + (i + y) @ edges`, for every y from -1/2 to 1/2.

    Its key has the digits `i + side / 2` in base `side`, the first axis most significant.
    """

    centre: Floats
    edges: Floats

    @cached_property
    def side(self) -> int:
        return 2 ** min(62 // len(self.centre), 24)

    @cached_property
    def places(self) -> Ints:
        return self.side ** np.arange(len(self.centre))[::-1]

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.inv(self.edges)

    def coordinates(self, keys: Ints) -> Ints:
        return keys[:, None] // self.places % self.side - self.side // 2

    def cells(self, keys: Ints) -> Sets:
        whole = self.coordinates(keys)
        size = np.abs(self.centre) + (np.abs(whole) + 1) @ np.abs(self.edges)
        return Sets.spanned(self.centre + whole @ self.edges, self.edges / 2, size)

    def touched(self, sets: Sets) -> tuple[Ints, Ints, Mask]:
        """The first and last coordinates of a block of cells that holds each set, and whether it has keys."""
        middle = (sets.centre - self.centre) @ self.inverse
        reach = np.einsum("igj->ij", np.abs(sets.generators @ self.inverse)) + _MARGIN
        inside = (np.abs(middle) + reach < self.side // 2 - 2).all(axis=1)
        first, last = (np.rint(np.where(inside[:, None], middle + sign * reach, 0)) for sign in (-1, 1))
        return first.astype(np.int64), last.astype(np.int64), inside

    def runs(self, first: Ints, last: Ints) -> Ints:
        """The cells of these blocks."""
        keys, spans = (first + self.side // 2) @ self.places, last - first + 1
        rows = np.arange(len(keys))
        for axis, place in enumerate(self.places[:-1]):
            counts = spans[rows, axis]
            keys, rows = np.repeat(keys, counts) + _counting(counts) * place, np.repeat(rows, counts)
        return merged(np.column_stack([keys, keys + spans[rows, -1]]))


def merged(runs: Ints) -> Ints:
    """A run is a row: its first key, and the one after its last. Merged runs are in order and do not touch."""
    starts, stops = np.sort(runs[:, 0], kind="stable"), np.sort(runs[:, 1], kind="stable")
    gap = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, gap)], stops[np.append(gap, True)]]) if len(runs) else runs


def keys_of(runs: Ints) -> Ints:
    lengths = runs[:, 1] - runs[:, 0]
    return np.repeat(runs[:, 0], lengths) + _counting(lengths)


def holds(runs: Ints, keys: Ints) -> Mask:
    """For merged runs."""
    return np.searchsorted(runs.ravel(), keys, "right") % 2 == 1


def packed(runs: Ints) -> str:
    """The gaps and lengths as 64-bit numbers, with all their lowest bytes first, since most others are 0."""
    steps = np.diff(runs.ravel(), prepend=0).astype("<u8")
    return base64.b64encode(zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes())).decode()


def _counting(counts: Ints) -> Ints:
    """From 0 up to each count, one after the other."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
