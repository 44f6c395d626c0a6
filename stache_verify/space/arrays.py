"""Names for the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
States = NDArray[np.int64]  # (n, k) codes; one state alone is (k,)
Ranks = NDArray[Any]  # row-major ranks: int64, or Python integers where the product passes 2^62

BATCH = 1 << 16  # states handled at a time


def distinct(values: Array) -> Array:
    """The sorted distinct values. Several times faster than `np.unique`, which hashes."""
    ordered = np.sort(values, axis=None)
    return ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))] if len(ordered) else ordered


def locate(ordered: Array, values: Array) -> tuple[Ints, Mask]:
    """For each value, its position in the sorted array `ordered`, and whether it really is there."""
    if not len(ordered):
        return np.zeros(len(values), np.int64), np.zeros(len(values), bool)
    position = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return position, ordered[position] == values


class Growing:
    """An array that is appended to. One large block goes back to the system when freed; many small ones do not."""

    def __init__(self, first: Array) -> None:
        self._buffer, self._length = first.copy(), len(first)

    @property
    def values(self) -> Array:
        return self._buffer[: self._length]

    def extend(self, values: Array) -> None:
        length = self._length + len(values)
        if length > len(self._buffer):
            buffer = np.empty(4 * length, self._buffer.dtype)  # pages cost nothing until they are written
            buffer[: self._length] = self.values
            self._buffer = buffer
        self._buffer[self._length : length] = values
        self._length = length

    def sorted(self) -> Array:
        self.values.sort()
        return self.values
