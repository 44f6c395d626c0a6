"""The atlas: the action, radius and region of each audited state, however they were found."""

from abc import ABC, abstractmethod

import numpy as np

from stache_verify.kernel.arrays import Array, Ints, Ranks, States
from stache_verify.results.audit import UNDECIDED
from stache_verify.space.space import Space


class Atlas(ABC):
    """Has a row for each state in the sorted `ranks`. A row's radius is UNDECIDED until the rest of it is written."""

    def __init__(self, space: Space, ranks: Ranks, frozen: tuple[int, ...] = ()) -> None:
        """Counterfactuals and regions leave the `frozen` factors as they are."""
        self.space, self.ranks, self.frozen = space, ranks, frozen
        self.actions: Array = np.full(len(ranks), UNDECIDED, np.int16)
        self.radii: Array = np.broadcast_to(np.int16(UNDECIDED), len(ranks))
        self.regions: Array = np.zeros(len(ranks), np.int32)  # numbered from 1; 0 where not known
        self.region_sizes: list[int | None] | Ints = []  # the sizes of regions 1, 2, ...; None where not known
        # For each factor, the number of rows that have a minimal counterfactual which changes it.
        self.flipping = np.zeros(len(space), np.int64)

    @abstractmethod
    def flips(self, rows: Ints) -> tuple[Ints, Ints]:
        """Every (position in `rows`, action of a minimal counterfactual), for rows that have a radius."""

    @abstractmethod
    def counterfactual(self, row: int, action: int) -> States:
        """A minimal counterfactual with one of the actions that `flips` gave."""

    def number_regions(self, labels: Array, sizes: Ints) -> None:
        """Set `regions` and `region_sizes` from each row's component label and the size of every component."""
        used = np.zeros(len(sizes), bool)
        used[labels] = True
        self.region_sizes, self.regions = sizes[used], np.cumsum(used, dtype=np.int32)[labels]


class ListedAtlas(Atlas):
    """An atlas that stores a minimal counterfactual for each row and action."""

    def __init__(self, space: Space, ranks: Ranks, frozen: tuple[int, ...] = ()) -> None:
        super().__init__(space, ranks, frozen)
        self.radii = np.full(len(ranks), UNDECIDED, np.int64)
        self._kept: list[tuple[Ints, Ints, Ranks]] = []

    def keep(self, rows: Ints, actions: Ints, states: States) -> None:
        """Store minimal counterfactuals. Each (row, action) may be given only once."""
        self._kept.append((rows, actions.astype(np.int64), self.space.rank(states)))

    def flips(self, rows: Ints) -> tuple[Ints, Ints]:
        owners, actions, _ = self._joined()
        position = np.full(len(self.ranks), -1)
        position[rows] = np.arange(len(rows))
        wanted = position[owners] >= 0
        return position[owners[wanted]], actions[wanted]

    def counterfactual(self, row: int, action: int) -> States:
        owners, actions, ranks = self._joined()
        return self.space.unrank(ranks[(owners == row) & (actions == action)])[0]

    def _joined(self) -> tuple[Ints, Ints, Ranks]:
        if len(self._kept) != 1:
            nothing = (np.zeros(0, np.int64), np.zeros(0, np.int64), self.ranks[:0])
            owners, actions, ranks = map(np.concatenate, zip(nothing, *self._kept, strict=True))
            self._kept = [(owners, actions, ranks)]
        return self._kept[0]
