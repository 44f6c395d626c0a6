"""A bounder's batches, shared among threads or workers. The checker recomputes every bound here in any case."""

import time
from collections.abc import Iterable

import numpy as np

from stache_verify.engines.bounds.bounder import Bounder, Bounds
from stache_verify.engines.bounds.threats import Threats
from stache_verify.runtime import threads
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import Team
from stache_verify.space.cells import Cells
from stache_verify.space.listing import Tick

BATCHES = 4  # for each worker in a round
_LEAST_SHARE = 8  # of a batch: on less than an eighth, threads only take turns with the interpreter

_Batch = tuple[int, Cells, Threats]


class ParallelBounder:
    def __init__(self, bounder: Bounder, team: Team | None) -> None:
        self.bounder, self.team, self._job = bounder, team, Job(lambda: bounder, _bound)

    def bound(self, cells: Cells, threats: Threats, tick: Tick) -> Bounds:
        """As `Bounder.bound`, for any number of cells."""
        batch = self.bounder.batch
        if self.team and len(cells) > batch:
            done = self.team.map(self._job, _parts(cells, threats, batch), lambda item: _bound(self.bounder, item))
            return _joined(bounds for _, bounds in sorted(done, key=lambda pair: pair[0][0]))
        started, bounds = time.monotonic(), self._here(cells, threats, tick)
        if self.team and 2 * len(cells) > batch:  # a sign that more are waiting
            self.team.worked(time.monotonic() - started)
            self.team.wanted()
        return bounds

    def _here(self, cells: Cells, threats: Threats, tick: Tick) -> Bounds:
        """Cases of ReLUs stay on this thread, since they can take long and must heed the budget."""
        shares = min(threads.count(), _LEAST_SHARE * len(cells) // self.bounder.batch)
        if shares < 2 or self.bounder.splits_relus:
            return self.bounder.bound(cells, threats, tick)
        parts = _parts(cells, threats, -(-len(cells) // shares))
        return _joined(threads.each(lambda item: _bound(self.bounder, item), parts))


def _parts(cells: Cells, threats: Threats, size: int) -> list[_Batch]:
    parts = [slice(start, start + size) for start in range(0, len(cells), size)]
    return [(part.start, cells[part], threats[part]) for part in parts]


def _bound(bounder: Bounder, item: _Batch) -> Bounds:
    return bounder.bound(*item[1:])


def _joined(parts: Iterable[Bounds]) -> Bounds:
    return Bounds(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
