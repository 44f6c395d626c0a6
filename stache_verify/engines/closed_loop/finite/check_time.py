"""Leaving time for the check of a finite closed loop, which does much of the search's work again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stache_verify.kernel.arrays import Tick
from stache_verify.runtime.budget import Budget, Undecided

_SPARE = 1.2  # a search that is stopped needs about as long again too, to build its graph and look there for a witness


@contextmanager
def repeated_by_check(budget: Budget, owed_share: float = 1) -> Iterator[Tick]:
    """Gives a tick that also stops the block once its check could not end in time, if that takes as long again.

    The policy's own time does not count, since the check reuses its answers. A block that finishes reserves
    `owed_share` of its time, so that later searches end sooner.
    """
    started = time.monotonic() - budget.policy_seconds

    def check_seconds() -> float:
        return time.monotonic() - budget.policy_seconds - started

    def tick() -> None:
        budget.tick()
        if time.monotonic() + _SPARE * check_seconds() > budget.latest:
            raise Undecided("the rest of the time limit would be too short to check the answer")

    yield tick
    budget.owe(owed_share * check_seconds())
