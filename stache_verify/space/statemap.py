"""A compact map from states, by rank or by `Space.key`, to small whole numbers."""

import numpy as np

from stache_verify.space.arrays import Array, Ints, Ranks, locate
from stache_verify.space.space import Space

ABSENT = -1

_DENSE_STATES = 1 << 26


class StateMap:
    """Two bytes a state of the product where that is small; otherwise ten a stored state, in a few sorted runs."""

    def __init__(self, space: Space) -> None:
        self._dense = np.zeros(space.size, np.int16) if space.size <= _DENSE_STATES else None
        self._runs: list[tuple[Ranks, Array]] = []

    def get(self, ranks: Ranks) -> Ints:
        """The stored number of each state, or ABSENT. Quickest for sorted ranks."""
        if self._dense is not None:
            return self._dense[ranks].astype(np.int64) - 1
        values = np.full(len(ranks), ABSENT)
        for keys, stored in self._runs:
            position, found = locate(keys, ranks)
            values[found] = stored[position[found]]
        return values

    def add(self, ranks: Ranks, values: Array | int) -> None:
        """Store states that are distinct and not yet here."""
        if self._dense is not None:
            self._dense[ranks] = values + 1
            return
        order = np.argsort(ranks, kind="stable")
        keys, stored = ranks[order], np.broadcast_to(values, len(ranks))[order].astype(np.int16)
        runs = list(self._runs)
        while runs and len(runs[-1][0]) <= 4 * len(keys):
            old_keys, old_stored = runs.pop()
            position = np.searchsorted(old_keys, keys)
            keys, stored = np.insert(old_keys, position, keys), np.insert(old_stored, position, stored)
        self._runs = [*runs, (keys, stored)]  # in one step, so that Ctrl-C loses nothing
