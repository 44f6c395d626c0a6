"""P8: a lattice of cells in linear coordinates. A set of its cells is kept as runs of their keys: see `key_runs.py`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, aranges
from ..network.rounding import own_rounding
from ..reading import require
from .key_runs import merged
from .zonotopes import Zonotopes

_MOST_LINES = 1 << 23  # the most rows of cells, along the last axis, that `touched` lists for one batch of sets
_STEEPEST = 1024  # the greatest slope that `_bands` uses


def side_of(width: int) -> int:
    """How many cells a lattice has along each axis."""
    return int(2 ** min(62 // width, 24))


class Lattice:
    """The cell with the whole coordinates i is `centre + (i + y) @ edges`, for every y from -1/2 to 1/2.

    Its key has the digits `i + side / 2` in base `side`, the first axis most significant. Each of the first axes
    belongs to one of the `parameters`, which are the last variables, and no other axis changes that parameter.
    """

    def __init__(self, centre: Floats, edges: Floats, parameters: int = 0) -> None:
        self.centre, self.edges, self.parameters, width = centre, edges, parameters, len(centre)
        aligned = (edges[:, width - parameters :] != 0) == np.eye(width, parameters)
        require(aligned.all(), "the lattice does not give each parameter an axis of its own")
        self.side = side_of(width)
        self.places: Ints = self.side ** np.arange(width)[::-1]
        require(np.linalg.slogdet(edges).sign, "the lattice's matrix is singular")
        self.inverse = np.linalg.inv(edges)
        rounding = own_rounding(np.abs(edges) @ np.abs(self.inverse), width)
        missed = np.abs(edges @ self.inverse - np.eye(width)) + rounding
        # The inverse is inexact, so a computed coordinate may be off by this share of the largest coordinate.
        self._skew = missed.sum()
        require(self._skew < 2**-20, "the lattice's matrix is singular, or nearly")

    def coordinates(self, keys: Ints) -> Ints:
        return keys[:, None] // self.places % self.side - self.side // 2

    def cells(self, keys: Ints) -> Zonotopes:
        whole = self.coordinates(keys)
        size = np.abs(self.centre) + (np.abs(whole) + 1) @ np.abs(self.edges)
        return Zonotopes.spanned(self.centre + whole @ self.edges, self.edges / 2, size)

    def touched(self, sets: Zonotopes, margin: float = 0, pinned: Ints | None = None) -> Ints | None:
        """The cells that the sets may touch once widened by `margin` of a cell, as runs of keys.

        Returns None if a set leaves the lattice, or if the cells are too many to list. They are listed axis by axis:
        each choice of the coordinates so far gets the range of the next one. `pinned` has each set's first
        coordinates, if they are known.
        """
        offset, generators = sets.centre - self.centre, sets.generators @ self.inverse
        middle, reach = offset @ self.inverse, np.einsum("igj->ij", np.abs(generators))
        radius = sets.radius @ np.abs(self.inverse) + margin
        radius += own_rounding((np.abs(offset) + sets.reach) @ np.abs(self.inverse) + 1, sum(generators.shape[1:]))
        largest = (np.abs(middle) + reach + radius).max(axis=1, keepdims=True)
        radius += 2 * self._skew * largest
        reach += radius
        if not (largest * (1 + 2 * self._skew) < self.side // 2 - 1).all():
            return None
        # Extra generators, as from a disturbance, can make a set long and slanted. `_bands` then trims its box.
        slanted = generators.shape[1] > 2 * len(self.centre)
        rows, chosen = np.arange(len(sets)), np.zeros((len(sets), 0), np.int64)
        for axis in range(len(self.centre)):
            low, high = -reach[rows, axis], reach[rows, axis]
            for earlier in range(axis if slanted else 0):
                offset = chosen[:, earlier] - middle[rows, earlier]
                for slope, width in _bands(generators, radius, earlier, axis):
                    centre = slope[rows] * offset
                    low, high = np.maximum(low, centre - width[rows]), np.minimum(high, centre + width[rows])
            first, last = (np.rint(middle[rows, axis] + end).astype(np.int64) for end in (low, high))
            if pinned is not None and axis < pinned.shape[1]:
                first = last = pinned[rows, axis]
            counts = np.maximum(last - first + 1, 0)
            if axis == len(self.centre) - 1:
                break
            if counts.sum() > _MOST_LINES:
                return None
            chosen = np.column_stack([np.repeat(chosen, counts, axis=0), np.repeat(first, counts) + aranges(counts)])
            rows = np.repeat(rows, counts)
        keys = (np.column_stack([chosen, first]) + self.side // 2) @ self.places
        return merged(np.column_stack([keys, keys + counts])[counts > 0])


def _bands(generators: Floats, radius: Floats, i: int, j: int) -> Iterator[tuple[Floats, Floats]]:
    """Slanted bands that hold each set's projection on the axes i and j, as pairs (slope, half width).

    For any slope, y[j] - slope * y[i] has a range over the set. It is widened so that it holds with y[i] taken at the
    middle of its cell. The slopes of the set's own generators give the narrowest bands.
    """
    across, along = generators[:, :, i], generators[:, :, j]
    for slope in np.clip(along / np.where(across == 0, np.inf, across), -_STEEPEST, _STEEPEST).T:
        width = np.abs(along - slope[:, None] * across).sum(axis=1)
        yield slope, width + np.abs(slope) * (0.5 + radius[:, i]) + radius[:, j]


@dataclass(frozen=True, eq=False)
class LatticeCells:
    lattice: Lattice
    keys: Ints

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Ints | slice) -> "LatticeCells":
        return LatticeCells(self.lattice, self.keys[rows])
