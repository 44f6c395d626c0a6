"""The unit of work: a batch of sets, followed for some steps. A checkpoint keeps it, and a worker can do it."""

import io
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.flow import Fault, Flow, Settings, hull, sketch
from stache_verify.engines.closed_loop.plant.lattice import Lattice
from stache_verify.engines.closed_loop.plant.loop import Loop, Tick
from stache_verify.engines.closed_loop.plant.pieces import Pieces
from stache_verify.engines.closed_loop.plant.sets import Sets
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.journal import Journal, key_of
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import Team
from stache_verify.space.arrays import Array, Floats, Ints

_MOST_SETS = 1 << 14  # in a batch at once
_LEAST_BRANCHES = 64  # that each of its owners may have
_STEP_COST = 100  # what a step costs however few its sets, as a number of sets
_CELLS_PER_SET = 200  # listing so many costs as much as a step of one set


@dataclass(frozen=True, eq=False)
class Batch:
    owners: Pieces | Ints  # or the keys of cells
    steps: int
    lattice: Lattice | None = None  # in which the sets that are left then land
    last: bool = False  # whether a set that is left then is too late

    def sets(self, loop: Loop) -> Sets:
        if isinstance(self.owners, Pieces):
            return self.owners.sets(loop.initial)
        if self.lattice is None:
            raise TypeError("Keys mean nothing without their lattice.")
        return self.lattice.cells(self.owners)

    def key(self) -> bytes:
        owners = self.owners
        arrays: list[Array] = [owners.middle, owners.half] if isinstance(owners, Pieces) else [owners]
        arrays += [] if self.lattice is None else [self.lattice.centre, self.lattice.edges]
        return key_of(f"{self.steps} {self.last}".encode(), *(array.tobytes() for array in arrays))


class Followed(NamedTuple):
    """The first four are as in `Flow`."""

    fault: Ints
    last_step: Ints
    where: Floats
    stretch: Floats
    runs: Ints  # the cells in which the sets have landed
    tube: Floats  # for each step, a box around the owners that have no fault
    boxes: Floats  # a sketch of the same
    relevant: Any
    work: Any  # as a number of steps of one set


def follow(given: tuple[Loop, Settings], batch: Batch, tick: Tick = lambda: None) -> Followed:
    (loop, settings), owners, lattice = given, batch.owners, batch.lattice
    sets = batch.sets(loop)
    flow, runs = Flow(loop, settings, sets, max(_LEAST_BRANCHES, _MOST_SETS // len(sets))), np.zeros((0, 2), np.int64)
    with np.errstate(all="ignore"):
        if isinstance(owners, Pieces):
            flow.start(tick)
        while len(flow.sets) and flow.step < batch.steps and (lattice is None or not flow.fault.any()):
            flow.advance(tick)
        if batch.last:
            flow.give_up(Fault.LATE)
        elif lattice is not None and not flow.fault.any():
            if (touched := lattice.touched(flow.sets)) is None:
                flow.give_up(Fault.SPREAD)
            else:
                runs = touched
    visited = flow.visited()
    tube, boxes = np.array(list(map(hull, visited))), sketch(np.vstack(visited), settings.units)
    work = flow.work + _STEP_COST * flow.step + np.diff(runs).sum() // _CELLS_PER_SET
    return Followed(flow.fault, flow.last_step, flow.where, flow.stretch, runs, tube, boxes, flow.relevant, work)


@dataclass(eq=False)
class Follower:
    """Does batches for one property. The results are the same with workers or without, resumed or not."""

    loop: Loop
    settings: Settings
    budget: Budget
    checkpoint: Journal | None = None
    about: Any = None  # JSON for the policy and the property, to tell their records from others
    team: Team | None = None

    def __post_init__(self) -> None:
        given = self.loop, self.settings
        self._job = Job(lambda: given, follow)
        self._name = key_of(b"plant", json.dumps(self.about, sort_keys=True).encode(), self.settings.units.tobytes())

    def describe(self, method: str, splits: list[int]) -> dict[str, Any]:
        """What every proof holds."""
        return {"method": method, "units": self.settings.units.tolist(), "kept": self.settings.kept, "splits": splits}

    def results(self, batches: Sequence[Batch]) -> Iterator[Followed]:
        """In order. Without workers each is computed when it is asked for."""
        done = {batch: self._stored(batch) for batch in batches}
        waiting = [batch for batch in batches if done[batch] is None]
        if len(waiting) > 1 and self.team is not None and self.team.wanted():
            for batch, found in self.team.map(self._job, waiting, self._here):
                done[batch] = self._store(batch, found)
        for batch in batches:
            yield done[batch] or self._store(batch, self._here(batch))

    def _here(self, batch: Batch) -> Followed:
        started, found = time.monotonic(), follow((self.loop, self.settings), batch, self.budget.tick)
        if self.team is not None:
            self.team.worked(time.monotonic() - started)
        return found

    def _stored(self, batch: Batch) -> Followed | None:
        records = [] if self.checkpoint is None else self.checkpoint.read(key_of(self._name, batch.key()))
        return Followed(**np.load(io.BytesIO(records[0]))) if records else None

    def _store(self, batch: Batch, found: Followed) -> Followed:
        if self.checkpoint is not None:
            np.savez_compressed(data := io.BytesIO(), **found._asdict())
            self.checkpoint.append(key_of(self._name, batch.key()), data.getvalue())
        return found
