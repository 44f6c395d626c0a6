"""Work on many rows in portions that keep to the budget, however slow each row turns out to be."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from stache_verify.kernel.arrays import BATCH, Ints
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.pace import Pace

T = TypeVar("T")

_FIRST, _GROWTH = 16, 4
_MOMENT_SECONDS = 0.2


def in_batches(budget: Budget, pace: Pace, most: int = BATCH) -> Iterator[Ints]:
    """Yield batches of row numbers, from `pace.done` up to `pace.total`. Raises Undecided when the budget ends.

    Batches start small, so that an early stop loses little. They grow to `most` rows, or to half of the time left.
    """
    size: float = _FIRST
    with budget.following(pace):
        while (done := int(pace.done)) < pace.total:
            budget.tick()
            paid_for = budget.queries_left * pace.per_query if pace.per_query else math.inf
            count, started = int(max(1, min(size, most, paid_for, pace.total - done))), time.monotonic()
            yield np.arange(done, done + count)
            pace.advance(count)
            size = count * min(_GROWTH, budget.seconds_left / 2 / max(time.monotonic() - started, 1e-9))


def while_in_time(budget: Budget, items: Iterable[T]) -> Iterator[T]:
    """Yield items while there is time, for work after the search that calls the policy for each item.

    The first item is always yielded, and `_MOMENT_SECONDS` are allowed even if the time is already up.
    """
    end = max(budget.latest, time.monotonic() + _MOMENT_SECONDS)
    for item in items:
        yield item
        if time.monotonic() > end:
            return
