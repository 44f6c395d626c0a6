"""The unit of work: a batch of sets, followed for some steps. A checkpoint keeps it, and a worker can do it.

A set's owner is the piece of the initial box, or the lattice cell, in which it began (see `kernel/plant/flow.py`).
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.blame import blame
from stache_verify.engines.closed_loop.plant.pictures import hull, sketch
from stache_verify.kernel.arrays import Array, Floats, Ints, Tick, no_limit
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.plant.flow import Course, FlowFault, Owners
from stache_verify.kernel.plant.integration import Stepping
from stache_verify.kernel.plant.key_runs import count
from stache_verify.kernel.plant.logbook import Logbook
from stache_verify.kernel.plant.loop import ClosedLoop, Scenario, Successors
from stache_verify.kernel.plant.pieces import InitialPieces
from stache_verify.kernel.plant.zonotopes import Folding, Zonotopes
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.journal import Journal, key_of
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.store import Store
from stache_verify.runtime.workers.team import Team

_MOST_SETS = 1 << 14  # the most sets that a batch may have at one step, shared equally among its owners
_LEAST_BRANCHES = 64  # sets that each owner may always branch into, however large the batch
_WIDEST = 100  # a set this many times wider than the simulated runs' range is given up
_STEP_COST = 100  # the fixed cost of a step, counted as this many sets
_CELLS_PER_SET = 200  # listing this many cells costs as much as one step of one set
# The steps whose sets are kept for `blame`. Most are early, since early errors have the longest to grow.
_BLAMED_STEPS = {int(1.4**n) - 1 for n in range(30)}
_WITH_RATES = 4  # a substep of an integration costs as much as this many discrete steps


def scales(units: Floats) -> Floats:
    """The unit for a set's width in each factor: its simulated range, but at least 1% of the largest such range."""
    return np.maximum(units, 0.01 * units.max())


def slots(loop: ClosedLoop) -> int:
    """How many boxes (slots) a picture has for each step: several for a short proof about a plant with rates."""
    return 4 if loop.plant.continuous and (loop.prop.within or math.inf) <= 100 else 1


@dataclass(frozen=True, eq=False)
class Batch:
    owners: Owners
    course: Course
    must_end: bool = False  # whether a set that remains at the end of the course is a fault

    def key(self) -> bytes:
        owners, (steps, lattice, *_) = self.owners, self.course
        arrays: list[Array] = [owners.middle, owners.half] if isinstance(owners, InitialPieces) else [owners.keys]
        lattice = lattice if isinstance(owners, InitialPieces) else owners.lattice
        arrays += [] if lattice is None else [lattice.centre, lattice.edges]
        # Only an invariant's batches have a margin. Their key has no suffix, so that it matches stored checkpoints. A
        # sweep's key also says whether its sets land on the lattice, which they do not in the last stride.
        landing = "" if self.course.margin or lattice is None else f" {self.course.lattice is None}"
        return key_of(f"{steps} {self.must_end}{landing}".encode(), *(array.tobytes() for array in arrays))


class Followed(NamedTuple):
    """The result of a batch. `fault`, `last_step` and `where` have a row for each owner, as in `Flow`."""

    fault: Ints
    last_step: Ints
    where: Floats
    stretch: Floats  # (owners, edges): how much each edge of an owner is to blame for a fault; guides splitting
    runs: Ints  # the lattice cells that the last sets touch, as runs of keys
    tube: Floats  # for the start and each slot (see `slots`), a box around the sets of owners without a fault
    boxes: Floats  # a coarse cover of those owners' sets, to draw
    relevant: Any  # whether `when` may hold in a set of an owner without a fault
    work: Any  # the cost of the batch, where one step of one set costs 1
    margin: Any = 0.0  # a lower bound on the distance from failing, over the owners without a fault


class _Watcher:
    """Gives up on owners whose sets are too wide or too many, and notes what guides the search and its pictures."""

    def __init__(self, loop: ClosedLoop, units: Floats, batch: Batch) -> None:
        owners = len(batch.owners)
        blaming = isinstance(batch.owners, InitialPieces) and batch.course.lattice is None and not loop.plant.heads
        ends = np.cumsum(np.concatenate([loop.stepping.shares(i) for i in range(loop.stepping.substeps)])) * slots(loop)
        starts = np.append(0, ends[:-1])
        # For each slot, which of a period's time slices overlap it.
        self._slices = [(starts < slot + 0.999) & (ends > slot + 1e-12) for slot in range(slots(loop))]
        self._units, self._most_branches = units, max(_LEAST_BRANCHES, _MOST_SETS // owners)
        self.stretch = np.zeros((owners, len(units)))
        self.visited: dict[int, list[tuple[Ints, Floats]]] = {}  # by slot: boxes, with their owners
        self.samples: list[tuple[Ints, Zonotopes]] | None = [] if blaming else None  # sets of some steps, with owners
        self._branches = np.zeros(owners, np.int64)  # how many sets each owner has at the latest step

    def __call__(self, step: int, found: Successors, owner: Ints, boxes: Floats) -> Ints:
        (low, high), width = np.split(boxes, 2, axis=1), len(self._units)
        if step * len(self._slices) not in self.visited:
            self._branches[:] = 0
        drawn = [boxes]
        if found.passed.shape[1]:  # with rates, the states between two decisions are drawn too
            drawn = [hull(found.passed[:, own].swapaxes(0, 1)) for own in self._slices]
        for slot, own in enumerate(drawn, step * len(self._slices) + 1 - len(drawn)):
            self.visited.setdefault(slot, []).append((owner, own))
        wide = found.goes_on & (high - low > _WIDEST * scales(self._units)).any(axis=1)
        self._branches += np.bincount(owner[found.goes_on], minlength=len(self._branches))
        going = found.goes_on & ~found.bad & ~wide & np.isfinite(boxes).all(axis=1)
        self.stretch[owner[going]] += np.abs(found.sets.generators[going, :width, :width]) @ (1 / self._units)
        if step in _BLAMED_STEPS and self.samples is not None:
            self.samples.append((owner[going], found.sets[going]))
        crowded = self._branches[owner] > self._most_branches
        return np.where(wide, FlowFault.GREW, np.where(crowded, FlowFault.BRANCHED, FlowFault.NONE))


def follow(logbook: Logbook, batch: Batch, tick: Tick = no_limit) -> Followed:
    """Have the kernel follow a batch, and sum up the result for the search."""
    watcher = _Watcher(logbook.loop, units := logbook.folding.units, batch)
    flow = logbook.follow(batch.owners, batch.course, tick, watcher, batch.must_end)
    # For `always`, an owner whose only fault is LATE has kept the property at every step, so it is drawn too.
    sound = (flow.fault == FlowFault.NONE) | ((flow.fault == FlowFault.LATE) & (not logbook.loop.prop.eventually))
    visited = [np.vstack([boxes[sound[owner]] for owner, boxes in parts]) for parts in watcher.visited.values()]
    if not isinstance(batch.owners, InitialPieces):
        visited.insert(0, batch.owners.lattice.cells(batch.owners.keys[sound]).boxes)
    tube, boxes = np.array(list(map(hull, visited))), sketch(np.vstack(visited), units)
    work = max(flow.work, len(batch.owners)) + _STEP_COST * flow.step + count(flow.landed) // _CELLS_PER_SET
    if logbook.loop.plant.continuous:
        work *= _WITH_RATES * logbook.loop.stepping.substeps
    proved = flow.fault == FlowFault.NONE
    found = flow.landed, tube, boxes, flow.relevant[proved].any(), work, flow.margin[proved].min(initial=np.inf)
    stretch = watcher.stretch
    if watcher.samples and not proved.all() and isinstance(batch.owners, InitialPieces):
        stretch = np.zeros(stretch.shape)
        for owner, sets in watcher.samples:
            failed = owner[rows := ~proved[owner]]
            np.add.at(stretch, failed, blame(logbook.loop, sets[rows], batch.owners.half[failed]))
    return Followed(flow.fault, flow.last_step, flow.where, stretch, *found)


@dataclass(eq=False)
class Follower:
    """Follows batches for one property. The results are the same with workers or without, resumed or not."""

    loop: ClosedLoop
    folding: Folding
    budget: Budget
    checkpoint: Journal | None = None
    about: Any = None  # JSON that identifies the policy and the property in the checkpoint's keys
    team: Team = field(default_factory=Team)
    ledger: Ledger | None = None

    def __post_init__(self) -> None:
        self._logbook = Logbook(self.loop, self.folding, self.ledger)
        self._job = Job(partial(Logbook, self.loop, self.folding, None), follow)
        about = [self.about, self.folding.largest, self.loop.digest.hex()] if self.folding.largest else self.about
        name = key_of(b"plant", json.dumps(about, sort_keys=True).encode(), self.folding.units.tobytes())
        self._store: Store[Batch, Followed] = Store(self.checkpoint, Followed, partial(self._key, name))

    def describe(self, pieces: list[Entry]) -> dict[str, Any]:
        """The hints and the pieces, which every kind of proof has."""
        hints = self.folding._asdict() | {"units": self.folding.units.tolist()}
        hints |= {"backward": self.loop.choices.backward, "lean": int(self.loop.choices.lean)}
        hints |= {"stepping": list(self.loop.stepping)} if self.loop.plant.continuous else {}
        return {**hints, "pieces": pieces}

    def with_loop(self, stepping: Stepping, scenario: Scenario | None = None) -> "Follower":
        return replace(self, loop=ClosedLoop(self.loop.prop, self.loop.wiring, stepping, scenario, self.loop.choices))

    def _key(self, name: bytes, batch: Batch) -> bytes:
        """A batch's key in the checkpoint. It includes the first step only if the time matters, or with rates."""
        timed = self.loop.prop.timeless_from != 0 or self.loop.plant.continuous
        return key_of(name, batch.key(), *[str(batch.course.first).encode()] * timed)

    def results(self, batches: Sequence[Batch]) -> Iterator[Followed]:
        """The batches' results, in order. Without workers, each is computed only when it is asked for."""
        return self.team.map(self._job, batches, partial(follow, self._logbook, tick=self.budget.tick), self._store)
