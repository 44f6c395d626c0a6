"""Before a scope that is too large to walk is given up, try random states of it for a counterexample."""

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
    """Pass batches of random states of the scope to `show`, for a few seconds or until `found()` is true."""
    ends = time.monotonic() + TRIAL_SECONDS
    with suppress(*STOPS):
        for states in in_scope(frame, scope, budget.tick, seed=1):
            if found() or time.monotonic() > ends:
                return
            if len(states):
                show(states)
