"""The oracle's cache: for each state, its action, or the ranges of its scores or controls."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.space.growing import Growing
from stache_verify.space.space import Space
from stache_verify.space.statemap import StateMap


class Memory(ABC):
    """A cache that maps each queried state to a whole number: the answer itself, or the row that stores the answer."""

    name: ClassVar[bytes]  # the name of its records in a checkpoint
    dtype: ClassVar[type]  # the type of the stored numbers

    def __init__(self, space: Space) -> None:
        self.space = space
        # States whose answers in a checkpoint are not trusted. They are queried again, without charging the budget.
        self.paid_for: StateMap | None = None

    @cached_property
    def numbers(self) -> StateMap:
        return StateMap(self.space, self.dtype)

    @property
    def growth(self) -> int:
        """The bytes of memory that the stored answers take."""
        return self.numbers.growth

    @abstractmethod
    def keep(self, keys: Array, answers: Array) -> Ints:
        """Store the answers for distinct states that are not known yet. Returns the number that each now maps to."""

    @abstractmethod
    def record(self, states: States, answers: Array) -> bytes:
        """Serialise states and their answers for a checkpoint."""

    @abstractmethod
    def read(self, record: bytes) -> tuple[States, Array]:
        """The reverse of `record`."""

    @abstractmethod
    def agree(self, answers: Array, others: Array) -> bool:
        """Whether two lists of answers for the same states can both have come from one policy."""


class ActionMemory(Memory):
    """The stored number is the action."""

    name, dtype = b"answers", np.int16

    def keep(self, keys: Array, answers: Array) -> Ints:
        self.numbers.add(keys, answers)
        return answers

    def record(self, states: States, answers: Array) -> bytes:
        return np.column_stack((states, answers)).astype("<i4").tobytes()

    def read(self, record: bytes) -> tuple[States, Array]:
        rows = np.frombuffer(record, "<i4").reshape(-1, len(self.space) + 1).astype(np.int64)
        return rows[:, :-1], rows[:, -1]

    def agree(self, answers: Array, others: Array) -> bool:
        return np.array_equal(answers, others)


class RangeMemory(Memory):
    """The stored number is the index of a row of `ranges`."""

    name, dtype = b"ranges", np.int32

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._table, self._width = Growing(np.zeros(0)), 1

    @property
    def ranges(self) -> Floats:
        """(rows, 2, outputs): lower and upper bounds. They are equal once the state has been run alone."""
        return self._table.values.reshape(-1, 2, self._width)

    @property
    def growth(self) -> int:
        return super().growth + self._table.values.nbytes

    def keep(self, keys: Array, answers: Array) -> Ints:
        self._width = answers.shape[2]
        rows = len(self.ranges) + np.arange(len(answers))
        self._table.extend(answers.ravel())
        self.numbers.add(keys, rows)
        return rows

    def record(self, states: States, answers: Array) -> bytes:
        rows = np.column_stack((states, answers.reshape(len(states), -1)))
        return np.append(rows.shape[1], rows).astype("<f8").tobytes()

    def read(self, record: bytes) -> tuple[States, Array]:
        numbers, factors = np.frombuffer(record, "<f8"), len(self.space)
        rows = numbers[1:].reshape(-1, int(numbers[0]))
        return rows[:, :factors].astype(np.int64), rows[:, factors:].reshape(len(rows), 2, -1)

    def agree(self, answers: Array, others: Array) -> bool:
        return bool(((answers[:, 0] <= others[:, 1]) & (others[:, 0] <= answers[:, 1])).all())
