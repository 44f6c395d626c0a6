"""Leaving time for the check of a finite closed loop, which does much of the search's work again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stache_verify.kernel.arrays import Tick
from stache_verify.runtime.budget import Budget, Undecided

# The time to leave, as a multiple of the search's own: a stopped search must still build its graph and look for a
# witness.
_SPARE = 1.2


@contextmanager
def repeated_by_check(budget: Budget, owed_share: float = 1) -> Iterator[Tick]:
    """Gives a tick that also stops the block once too little time is left to check its result.

    The check is assumed to take as long as the block, less the time spent in the policy, whose answers it reuses. A
    block that finishes reserves `owed_share` of that time for the check, so that later searches end sooner.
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
