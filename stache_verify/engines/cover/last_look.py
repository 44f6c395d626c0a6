"""Before a hopeless walk over a scope is given up, random states may still show what it was looking for."""

import time
from collections.abc import Callable
from contextlib import suppress

from stache_verify.engines.attack.draws import in_scope
from stache_verify.kernel.arrays import States
from stache_verify.kernel.listing import Scope
from stache_verify.runtime.budget import STOPS, TRIAL_SECONDS, Budget
from stache_verify.space.cells import Frame


def last_look(
    frame: Frame, scope: Scope, budget: Budget, show: Callable[[States], None], found: Callable[[], bool] = bool
) -> None:
    """Shows random states of the scope for a few seconds, or until `found`."""
    ends = time.monotonic() + TRIAL_SECONDS
    with suppress(*STOPS):
        for states in in_scope(frame, scope, budget.tick, seed=1):
            if found() or time.monotonic() > ends:
                return
            if len(states):
                show(states)
