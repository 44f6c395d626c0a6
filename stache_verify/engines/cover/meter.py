"""How far a cover has come, and how long its check will take. These are estimates, and prove nothing."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.kernel.arrays import Ints
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.pace import Pace
from stache_verify.space.cells import Cells

_CHECK_OF_A_BOUND = 0.5  # the time to check a bounded cell, as a share of the search's: no tuning and no attack
# If the kernel has cached the bounds (its `Ledger`), the check takes about this share, plus these seconds a cell.
_CHECK_FROM_LEDGER, _READING_SECONDS = 0.05, 2e-4
_SAMPLES = 2_048  # random states used to estimate how much of some boxes is in the scope
_MEASURING_SECONDS = 0.5  # the least time between two such estimates


class Meter:
    def __init__(self, goal: CoverGoal, budget: Budget) -> None:
        self._goal, self._budget = goal, budget
        self._pace = Pace(math.inf, "states")
        self._by_volume = False  # whether progress is a share of the scope's volume
        self._unmeasured: list[Cells] = []
        self._measured = self._marked = time.monotonic()
        self._policy_seconds = budget.policy_seconds

    @contextmanager
    def by_states(self, total: float) -> Iterator[Pace]:
        """Report progress in states queried, for a cover without bounds."""
        self._pace = Pace(total, "states", per_query=1 / len(self._goal.oracles))
        with self._budget.following(self._pace):
            yield self._pace

    @contextmanager
    def by_volume(self) -> Iterator[Pace]:
        """Report progress as a share of the volume. The last part often takes longest, so the rate varies."""
        self._pace, self._by_volume = Pace(math.inf, None, steady=False), True
        with self._budget.following(self._pace):
            yield self._pace

    def asked(self, states: int) -> None:
        if not self._by_volume:
            self._pace.advance(states)

    def queried(self, cells: Cells) -> None:
        """Note cells closed by queries. The check lists them again, but reuses the answers that are still cached."""
        spared = 0 if any(oracle.forgot for oracle in self._goal.oracles) else self._budget.policy_seconds
        self._closed(cells, time.monotonic() - self._marked - max(spared - self._policy_seconds, 0))

    def bounded(self, closed: Cells, tried: int) -> None:
        seconds = (time.monotonic() - self._marked) * len(closed) / tried
        recalled = _CHECK_FROM_LEDGER * seconds + _READING_SECONDS * len(closed)
        in_ledger = self._goal.oracles[0].team.is_local
        self._closed(closed, min(_CHECK_OF_A_BOUND * seconds, recalled if in_ledger else math.inf))

    def _closed(self, cells: Cells, checking_seconds: float) -> None:
        if self._goal.certified_in_part:
            self._budget.owe(checking_seconds)
        self._marked, self._policy_seconds = time.monotonic(), self._budget.policy_seconds
        if self._by_volume:
            self._unmeasured.append(cells)
            if self._marked - self._measured > _MEASURING_SECONDS:
                if self._pace.total == math.inf:
                    self._pace.total = self._in_scope(*self._goal.frame.whole.box) or math.inf
                self._pace.advance(self._in_scope(*Cells.join(self._unmeasured).box))
                self._unmeasured, self._measured = [], self._marked

    def _in_scope(self, lo: Ints, hi: Ints) -> float:
        """The scope's volume in these boxes, as a share of the box around it."""
        around = self._goal.seen_hull
        lo, hi = np.maximum(lo, around[0]), np.minimum(hi, around[1])
        shares = (np.maximum(hi - lo + 1, 0) / (around[1] - around[0] + 1)).prod(axis=1)
        if not shares.any():
            return 0.0
        random = np.random.default_rng(0)
        rows = random.choice(len(shares), _SAMPLES, p=shares / shares.sum())
        return float(shares.sum() * self._goal.scope.holds(random.integers(lo[rows], hi[rows], endpoint=True)).mean())
