"""Step 2: sets of states, as sorted ranks and as a certificate writes them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import BATCH, Ints, Mask, Ranks
from .reading import list_of, require
from .space import FactorProduct

MOST_LISTED_STATES = 200_000_000


class StateSet:
    """A run-length encoded set: `packed` says how many ranks to skip, how many to take, how many to skip, and so on.

    The states of the set are numbered from 0, in the order of their ranks.
    """

    def __init__(self, space: FactorProduct, packed: Any, what: str) -> None:
        fits = list_of(packed, int) and len(packed) % 2 == 0 and min(packed, default=0) >= 0
        require(fits and sum(packed) <= space.size, f"{what} is not a set of states")
        self.size: int = sum(packed[1::2])
        require(self.size <= MOST_LISTED_STATES, f"{what} has over {MOST_LISTED_STATES:,} states")
        # Running totals, by run: the ranks skipped before it, and the set's states before it and up to its end.
        skips = [*packed[::2], space.size - sum(packed)]  # an empty run comes last
        self._skipped: Ranks = np.cumsum(np.array(skips, space.rank_type))
        self._after = np.cumsum(np.array([*packed[1::2], 0], np.int64))
        self._before = np.append(0, self._after[:-1])
        self._ends = self._skipped + self._after

    def batches(self) -> Iterator[tuple[Ints, Ranks]]:
        """The set's states in order, as batches of (their numbers within the set, their ranks)."""
        for start in range(0, self.size, BATCH):
            numbers = np.arange(start, min(start + BATCH, self.size))
            yield numbers, self._skipped[np.searchsorted(self._after, numbers, "right")] + numbers

    def ranks(self) -> Ranks:
        return np.concatenate([self._skipped[:0], *(ranks for _, ranks in self.batches())])

    def find(self, ranks: Ranks) -> tuple[Mask, Ints]:
        """A mask of the given ranks that are in the set, and the numbers of those states."""
        run = np.minimum(np.searchsorted(self._ends, ranks, "right"), len(self._ends) - 1)
        numbers = ranks - self._skipped[run]
        inside = (self._before[run] <= numbers) & (numbers < self._after[run])
        return inside, numbers[inside].astype(np.int64)
