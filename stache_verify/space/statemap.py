"""A compact map from states, by rank or by `Space.key`, to small whole numbers."""

import numpy as np

from stache_verify.kernel.arrays import Array, Ints, distinct, locate
from stache_verify.space.space import Space

ABSENT = -1

_DENSE_STATES = 1 << 25
_PAGE_BITS = 3


class StateMap:
    """One array with an entry for each state, if the space is small, or else a few sorted lists of pages.

    A page holds 8 consecutive ranks. The map then takes 3 bytes a state where states lie together, and at worst 24.
    """

    def __init__(self, space: Space, dtype: type = np.int16) -> None:
        self._dtype = dtype
        self._dense: Array | None = np.zeros(space.size, dtype) if space.size <= _DENSE_STATES else None
        self._paged = space.rank_type is np.int64
        self._runs: list[tuple[Array, Array]] = []  # (page keys, for each page its values plus one)

    @property
    def growth(self) -> int:
        """The bytes that it has allocated since it was made."""
        return sum(known.nbytes + stored.nbytes for known, stored in self._runs)

    def get(self, keys: Array) -> Ints:
        """The stored number of each state, or ABSENT. Quickest for sorted keys."""
        if self._dense is not None:
            return self._dense[keys].astype(np.int64) - 1
        values, (pages, slots) = np.full(len(keys), ABSENT), self._places(keys)
        for known, stored in self._runs:
            position, found = locate(known, pages)
            values[found] = stored[position[found], slots[found]] - 1
        return values

    def add(self, keys: Array, values: Array | int) -> None:
        """Store states that are distinct and not yet here."""
        if self._dense is not None:
            self._dense[keys] = values + 1
            return
        (pages, slots), entries = self._places(keys), np.broadcast_to(values + 1, len(keys))
        for known, stored in self._runs:
            position, found = locate(known, pages)
            stored[position[found], slots[found]] = entries[found]
            pages, slots, entries = pages[~found], slots[~found], entries[~found]
        if not len(pages):
            return
        new = distinct(pages)
        table: Array = np.zeros((len(new), 1 << _PAGE_BITS if self._paged else 1), self._dtype)
        table[np.searchsorted(new, pages), slots] = entries
        runs = list(self._runs)
        while runs and len(runs[-1][0]) <= 4 * len(new):
            known, stored = runs.pop()
            position = np.searchsorted(known, new)
            new, table = np.insert(known, position, new), np.insert(stored, position, table, axis=0)
        self._runs = [*runs, (new, table)]  # in one step, so that Ctrl-C loses nothing

    def _places(self, keys: Array) -> tuple[Array, Ints]:
        if self._paged:
            return keys >> _PAGE_BITS, keys & ((1 << _PAGE_BITS) - 1)
        return keys, np.zeros(len(keys), np.int64)
