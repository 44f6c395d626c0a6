"""Before a hopeless walk over a scope is given up, random states may still show what it was looking for."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import numpy as np

from stache_verify.runtime.budget import STOPS, TRIAL_SECONDS, Budget
from stache_verify.space.arrays import States
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import Condition, decided_boxes

_BOX_BATCHES = 8
_LARGEST_BATCH = 1 << 13


def last_look(
    frame: Frame, scope: Condition, budget: Budget, show: Callable[[States], None], found: Callable[[], bool] = bool
) -> None:
    """Shows states of the scope for a few seconds, or until `found`. Many have factors at the ends of their ranges."""
    random, count, ends = np.random.default_rng(1), 16, time.monotonic() + TRIAL_SECONDS
    with suppress(*STOPS):
        parts = [boxes for _, boxes, _ in islice(decided_boxes(frame, frame.whole, scope, budget.tick), _BOX_BATCHES)]
        while parts and not found() and time.monotonic() < ends:
            budget.tick()
            boxes = Cells.join(parts)
            lo, hi = boxes[random.integers(len(boxes), size=count)].box
            at_an_end = random.random(lo.shape) < random.uniform(-1, 1, (count, 1))
            end = np.where(random.random(lo.shape) < random.random((count, 1)), lo, hi)
            states = np.where(at_an_end, end, random.integers(lo, hi, endpoint=True))
            if len(states := states[scope.holds(states)]):
                show(states)
            count = min(2 * count, _LARGEST_BATCH)
