"""Shares a bounder's batches among threads or workers, and keeps their results in the checkpoint.

The kernel's ledger has only the bounds that this process computed. The checker computes the others itself.
"""

import time
from collections.abc import Sequence

import numpy as np

from stache_verify.engines.bounds.bounder import Bounder, Bounds
from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.arrays import no_limit
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import threads
from stache_verify.runtime.journal import key_of
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.store import Store
from stache_verify.space.cells import Cells

_BATCHES = 4  # for each worker in a round
_LEAST_SHARE = 8  # with less than an eighth of a batch each, threads only contend for the interpreter's lock

_Work = tuple[Cells, Threats]


class ParallelBounder:
    def __init__(self, bounder: Bounder, oracle: Oracle, compared: Sequence[Oracle]) -> None:
        """The bounder is for `oracle`, which is one of the policies that are `compared`."""
        self.bounder, self._team, self._budget = bounder, oracle.team, oracle.budget
        self._job, self._hashes = Job(lambda: bounder, _bound), [o.policy.sha256.encode() for o in (oracle, *compared)]
        repeated = None if all(each.pinned for each in compared) else oracle.budget
        self._store = Store(oracle.checkpoint, Bounds, self._key, repeated)

    @property
    def round(self) -> int:
        """How many cells keep all the workers busy."""
        return self.bounder.batch * max(_BATCHES * self._team.size, 1)

    def bound(self, cells: Cells, threats: Threats) -> Bounds:
        """As `Bounder.bound`, for any number of cells."""
        return self._store.through((cells, threats), self._shared_out)

    def _shared_out(self, work: _Work) -> Bounds:
        (cells, threats), bounder, team, started = work, self.bounder, self._team, time.monotonic()
        size = bounder.batch
        # Splitting ReLUs stays on this thread, since it can take long and must watch the time limit.
        threaded = not bounder.splits_relus and (shares := min(threads.count(), _LEAST_SHARE * len(cells) // size)) > 1
        if threaded and not team.size:
            size = min(size, -(-len(cells) // shares))
        parts = [(cells[start : start + size], threats[start : start + size]) for start in range(0, len(cells), size)]
        tick = no_limit if threaded else self._budget.tick
        found = list(team.map(self._job, parts, lambda part: bounder.bound(*part, tick), threaded=threaded))
        if not team.size and 2 * len(cells) > bounder.batch:  # a large batch suggests that more work is waiting
            team.worked(time.monotonic() - started)
            team.wanted()
        return found[0] if len(found) == 1 else Bounds(*map(np.concatenate, zip(*found, strict=True)))

    def _key(self, work: _Work) -> bytes:
        (cells, threats), frame = work, self.bounder.frame
        arrays = (cells.lo, cells.hi, frame.space.sizes, *(() if frame.centre is None else (frame.centre,)))
        return key_of(b"hinted", *self._hashes, *(array.tobytes() for array in arrays), *threats.fingerprint())


def _bound(bounder: Bounder, work: _Work) -> Bounds:
    return bounder.bound(*work)
