"""A flow: sets of states followed through the closed loop for some steps. Every proof about a plant is built on it.

Each set begins as a piece of the initial box or as a cell of a lattice, which is called its owner. A step may cut a set
into several, and they keep that owner.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Tick
from .key_runs import NO_RUNS
from .lattice import Lattice, LatticeCells
from .loop import ClosedLoop, Leg, Successors
from .pieces import InitialPieces
from .zonotopes import Folding, Zonotopes

Owners = InitialPieces | LatticeCells

SAMPLES = 1024  # states at which the runtime is compared with the graph
_BATCH = 8192  # how many sets take a step together
_MOST_SETS = 1 << 19  # the most sets that one flow may have at one step


class FlowFault(IntEnum):
    NONE = 0
    FAILS = 1  # the property may fail
    GREW = 2  # a set has no finite bounds, an expression may be undefined in it, or it straddles too many comparisons
    BRANCHED = 3  # the sets were cut into too many parts
    LATE = 4  # a set remained at the end, although all runs had to have met the goal or ended
    SPREAD = 5  # the sets touch more cells of the lattice than can be listed


class Course(NamedTuple):
    """How far the sets are followed."""

    steps: int
    lattice: Lattice | None = None  # if given, the last sets "land" on it: the cells that they touch are listed
    margin: float = 0  # the share of a cell by which the sets are widened before they land
    first: int = 0  # how many steps the runs had taken before this course begins


# A callback that lets a search give up early. It gets a step's number and sets, with their owners and boxes, and
# returns a `FlowFault` for each set. It can only add faults, so it cannot make a false proof pass.
Watch = Callable[[int, Successors, Ints, Floats], Ints]


class Flow:
    """The constructor follows the owners' sets, and the attributes hold the results.

    An owner with a fault is followed no further. If the course ends on a lattice, any fault stops the whole flow.
    """

    def __init__(
        self, loop: ClosedLoop, folding: Folding, owners: Owners, course: Course, tick: Tick, watch: Watch | None = None
    ) -> None:
        self.loop, self.folding, self.owners, self.course = loop, folding, owners, course
        self._watch, self._tick, self._random = watch, tick, np.random.default_rng(0)
        self.fault = np.zeros(len(owners), np.int64)  # this array and the next four have a row for each owner
        self.last_step = np.zeros(len(owners), np.int64)  # the last step at which it had a set
        self.relevant = np.zeros(len(owners), bool)  # whether `when` may hold in one of its sets
        self.margin = np.full(len(owners), np.inf)  # a lower bound on the property's distance from failing
        self.where = np.zeros((len(owners), 2 * loop.width))  # a box in which its fault arose
        self.step, self.work, self.landed = 0, 0, NO_RUNS  # `work` counts each step of each set
        self.owner: Ints = np.arange(len(owners))  # the owner of each set that is still followed
        self._samples = [(self.owner[:0], np.zeros((0, loop.width + loop.memory)))]
        with np.errstate(all="ignore"):
            if isinstance(owners, InitialPieces):
                self.sets = owners.sets(loop.plant.initial)
                self._move(loop.start)
            else:
                self.sets = owners.lattice.cells(owners.keys)
            while len(self.sets) and self.step < course.steps and not self._must_stop:
                self.step, self.work = self.step + 1, self.work + len(self.sets)
                self._sample()
                self._move(partial(loop.step, leg=self._leg))
            if course.lattice is not None and not self._must_stop:
                self._land(course.lattice)

    @property
    def samples(self) -> Floats:
        """A shuffled sample of the readings at which the policy was bounded, leaving out owners that have a fault."""
        owners, readings = map(np.concatenate, zip(*self._samples, strict=True))
        return self._random.permutation(readings[self.fault[owners] == FlowFault.NONE])

    def give_up(self, fault: FlowFault) -> None:
        """Give this fault to every owner that still has a set, and drop those sets."""
        self._record_fault(self.owner, fault, self.loop.boxes(self.sets))
        self.sets, self.owner = self.sets[:0], self.owner[:0]

    @property
    def _must_stop(self) -> bool:
        return self.course.lattice is not None and bool(self.fault.any())

    @property
    def _leg(self) -> Leg:
        number, within = self.course.first + self.step, self.loop.prop.within
        return Leg(number, self.folding.largest, self.course.lattice is None and within is not None and number > within)

    def _move(self, step: Callable[[Zonotopes, Tick], Successors]) -> None:
        moved, owners = [], []
        for start in range(0, len(self.sets), _BATCH):
            before = self.sets[start : start + _BATCH]
            found = step(before, self._tick)
            owner, boxes = self.owner[start + found.source], self.loop.boxes(found.sets)
            faults = np.zeros(len(owner), np.int64)
            if self._watch is not None:
                faults = self._watch(self.step, found, owner, boxes)
            faults = np.where(found.bad, FlowFault.FAILS, faults)
            if (lost := ~np.isfinite(boxes).all(axis=1)).any():
                faults[lost], boxes[lost] = FlowFault.GREW, self.loop.boxes(before[found.source[lost]])
            faulty = faults != FlowFault.NONE
            self._record_fault(owner[faulty], faults[faulty], boxes[faulty])
            self.last_step[owner], self.relevant[owner[found.relevant]] = self.step, True
            np.minimum.at(self.margin, owner, found.margin)
            going = found.goes_on & (self.fault[owner] == FlowFault.NONE)
            moved.append(found.sets[going].folded(self.folding))
            owners.append(owner[going])
            if sum(map(len, owners)) > _MOST_SETS:
                self._record_fault(self.owner, FlowFault.BRANCHED, self.loop.boxes(self.sets))
                self.last_step[self.owner] = self.step
                break
        self.sets, self.owner = Zonotopes.joined(moved), np.concatenate(owners)
        if not (sound := self.fault[self.owner] == FlowFault.NONE).all():
            self.sets, self.owner = self.sets[sound], self.owner[sound]

    def _land(self, lattice: Lattice) -> None:
        """List the cells that the sets touch. A run that began in a cell of this lattice keeps its parameters."""
        pinned = None
        if isinstance(self.owners, LatticeCells) and self.owners.lattice is lattice:
            pinned = lattice.coordinates(self.owners.keys[self.owner])[:, : lattice.parameters]
        sets = self.sets.reduced(self.loop.width) if self.folding.largest else self.sets
        if (touched := lattice.touched(sets, self.course.margin, pinned)) is None:
            self.give_up(FlowFault.SPREAD)
        else:
            self.landed = touched

    def _record_fault(self, owners: Ints, faults: Ints | FlowFault, boxes: Floats) -> None:
        self.fault[owners], self.where[owners] = faults, boxes

    def _sample(self) -> None:
        """Keep corners of a few sets, misread by the full tolerance, for the comparison with the runtime."""
        rows = self._random.integers(len(self.sets), size=1 + SAMPLES // max(self.step, min(self.course.steps, 64)))
        generators = self.sets.generators[rows]
        width, signs = self.loop.width, 2 * self._random.integers(2, size=(len(rows), sum(generators.shape[1:]))) - 1
        corners = self.sets.centre[rows] + np.einsum("ig,igk->ik", signs[:, generators.shape[2] :], generators)
        corners[:, :width] += signs[:, :width] * self.loop.prop.tolerance
        corners[:, width:] = corners[:, width:].astype(np.float32)  # the runtime takes its memory in float32
        self._samples.append((self.owner[rows], corners))
