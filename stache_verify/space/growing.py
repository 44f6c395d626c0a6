"""A NumPy array that can be appended to."""

import numpy as np

from stache_verify.kernel.arrays import Array


class Growing:
    """Values are kept in one large buffer, which returns to the system when freed, as many small arrays would not."""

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
