"""Step 4: a cell is the states of a box whose distance from a centre lies in a range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import extras
from .arrays import Ints, Mask, States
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
        return replace(cell, far=extras.distances.added_distances(cell)[1].sum(axis=1))

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Ints | Mask | slice | list[int]) -> "SpaceCells":
        ends = self.lo[rows], self.hi[rows], self.near[rows], self.far[rows]
        centres = None if self.centres is None else self.centres[rows]
        return SpaceCells(self.space, *ends, centres, self.owners[rows])

    def within(self, far: int | Ints) -> "SpaceCells":
        return replace(self, far=np.minimum(self.far, far))

    def tightened(self) -> "SpaceCells":
        """The same states, with plainly empty cells dropped and each box shrunk to the codes within distance `far`."""
        cells = self[(self.lo <= self.hi).all(axis=1) & (self.near <= self.far)]
        return cells if cells.centres is None or not len(cells) else extras.distances.within_distance(cells)

    def boxes(self, lo: States, hi: States) -> "SpaceCells":
        return replace(self, lo=lo, hi=hi)

    def lengths(self) -> Ints:
        return self.space.lengths(self.lo, self.hi)

    def volume(self) -> int:
        """The total volume of the boxes, ignoring the limits on distance."""
        return self.space.volume(self.lo, self.hi)
