"""A bounder's batches, computed by workers. The checker recomputes every bound here in any case."""

import time

import numpy as np

from stache_verify.engines.bounds.bounder import Bounder, Bounds
from stache_verify.engines.bounds.threats import Threats
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import Team
from stache_verify.space.cells import Cells
from stache_verify.space.listing import Tick

BATCHES = 4  # for each worker in a round

_Batch = tuple[int, Cells, Threats]


class ParallelBounder:
    def __init__(self, bounder: Bounder, team: Team) -> None:
        self.bounder, self.team, self._job = bounder, team, Job(lambda: bounder, _bound)

    def bound(self, cells: Cells, threats: Threats, tick: Tick) -> Bounds:
        """As `Bounder.bound`, for any number of cells."""
        batch = self.bounder.batch
        if len(cells) <= batch:
            started, bounds = time.monotonic(), self.bounder.bound(cells, threats, tick)
            if 2 * len(cells) > batch:  # a sign that more are waiting
                self.team.worked(time.monotonic() - started)
                self.team.wanted()
            return bounds
        parts = [slice(start, start + batch) for start in range(0, len(cells), batch)]
        items = [(part.start, cells[part], threats[part]) for part in parts]
        done = self.team.map(self._job, items, lambda item: _bound(self.bounder, item))
        found = [bounds for _, bounds in sorted(done, key=lambda pair: pair[0][0])]
        return Bounds(*(np.concatenate(arrays) for arrays in zip(*found, strict=True)))


def _bound(bounder: Bounder, item: _Batch) -> Bounds:
    return bounder.bound(*item[1:])
