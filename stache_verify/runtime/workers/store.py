"""The results of one kind of work, kept in a checkpoint. Each result is a named tuple of arrays."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from stache_verify.runtime.budget import Budget
from stache_verify.runtime.journal import Journal, key_of

Item = TypeVar("Item")
Result = TypeVar("Result", bound=tuple[Any, ...])


@dataclass(frozen=True)
class Store(Generic[Item, Result]):
    """A cache of results in the `journal`, or nowhere if that is None. It only saves work, and is never proof."""

    journal: Journal | None
    kind: type[Result]
    key: Callable[[Item], bytes]
    # Given if the policy may have changed since the earlier run. Then no result is kept, only the fact that the item
    # was done. A resumed run does it again, without charging it to this budget.
    repeat_outside: Budget | None = None

    def has(self, item: Item) -> bool:
        return self.journal is not None and self._key(item) in self.journal

    def through(self, item: Item, compute: Callable[[Item], Result]) -> Result:
        """The item's result from an earlier run, or else computed and kept."""
        if self.journal is None or not self.has(item):
            return self.keep(item, compute(item))
        if self.repeat_outside is not None:
            with self.repeat_outside.unmetered():
                return compute(item)
        record = io.BytesIO(self.journal.read(self._key(item))[0])
        first = np.load(record)
        if not isinstance(first, np.ndarray):
            return self.kind(**first)
        arrays = [first]  # release 0.1.0 stored some results as one .npy array after another
        while record.tell() < record.getbuffer().nbytes:
            arrays.append(np.load(record))
        return self.kind(*arrays)

    def keep(self, item: Item, result: Result) -> Result:
        if self.journal is not None:
            record = io.BytesIO()
            if self.repeat_outside is None:
                np.savez_compressed(record, **result._asdict())  # type: ignore[attr-defined]
            self.journal.append(self._key(item), record.getvalue())
        return result

    def _key(self, item: Item) -> bytes:
        return self.key(item) if self.repeat_outside is None else key_of(b"unpinned", self.key(item))
