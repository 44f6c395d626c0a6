"""A lattice of cells in linear coordinates, and sets of its cells as runs of consecutive keys."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.engines.closed_loop.plant.sets import Sets
from stache_verify.space.arrays import Floats, Ints, Mask

_MARGIN = 2.0**-14  # of a cell, around an image: far more than the kernel adds for its rounding
_MOST_LINES = 1 << 23  # of cells, in the images of one batch
_STEEPEST = 1024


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

    def touched(self, sets: Sets) -> Ints | None:
        """The cells that the sets may touch; None if those are too many, or have no keys.

        Axis by axis, each choice of the coordinates so far gets the range of the next one.
        """
        middle, generators = (sets.centre - self.centre) @ self.inverse, sets.generators @ self.inverse
        reach = np.einsum("igj->ij", np.abs(generators)) + _MARGIN
        if not (np.abs(middle) + reach < self.side // 2 - 2).all():
            return None
        # Only a disturbance keeps generators, and makes a set long and slanted however small its cell was.
        slanted = generators.shape[1] > 2 * len(self.centre)
        rows, chosen = np.arange(len(sets)), np.zeros((len(sets), 0), np.int64)
        for axis in range(len(self.centre)):
            low, high = -reach[rows, axis], reach[rows, axis]
            for earlier in range(axis if slanted else 0):
                offset = chosen[:, earlier] - middle[rows, earlier]
                for slope, width in _bands(generators[:, :, earlier], generators[:, :, axis]):
                    centre = slope[rows] * offset
                    low, high = np.maximum(low, centre - width[rows]), np.minimum(high, centre + width[rows])
            first, last = (np.rint(middle[rows, axis] + end).astype(np.int64) for end in (low, high))
            counts = np.maximum(last - first + 1, 0)
            if axis == len(self.centre) - 1:
                break
            if counts.sum() > _MOST_LINES:
                return None
            chosen = np.column_stack([np.repeat(chosen, counts, axis=0), np.repeat(first, counts) + _counting(counts)])
            rows = np.repeat(rows, counts)
        keys = (np.column_stack([chosen, first]) + self.side // 2) @ self.places
        return merged(np.column_stack([keys, keys + counts])[counts > 0])


def _bands(across: Floats, along: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Seen along two axes a set is a polygon, with a pair of sides for each generator: their slope, and half their gap.

    The gap allows for any place across a cell.
    """
    for slope in np.clip(along / np.where(across == 0, np.inf, across), -_STEEPEST, _STEEPEST).T:
        width = np.abs(along - slope[:, None] * across).sum(axis=1)
        yield slope, width + np.abs(slope) * (0.5 + _MARGIN) + _MARGIN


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
