"""Following sets through the closed loop for some steps. Every proof is made of this."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.loop import Loop, Step, Tick
from stache_verify.engines.closed_loop.plant.sets import Sets
from stache_verify.space.arrays import Floats, Ints, Mask

_WIDEST = 100  # times the simulated range: a set so wide will not become useful again
_SKETCH_BINS = 4096


class Fault(IntEnum):
    NONE = 0
    FAILS = 1  # the property may fail
    GREW = 2  # past all use, or to where an expression has no value
    BRANCHED = 3  # too often
    LATE = 4  # the goal was not reached in time
    SPREAD = 5  # over more cells of the lattice than can be listed


class Settings(NamedTuple):
    """What the kernel must know to compute the same sets."""

    units: Floats
    kept: int  # see `Sets.folded`


class Flow:
    """The sets that some owners, pieces or cells, have become. An owner with a fault is followed no further."""

    def __init__(self, loop: Loop, settings: Settings, sets: Sets, most_branches: int) -> None:
        self.loop, self.settings, self.sets, self._most_branches = loop, settings, sets, most_branches
        self.owner: Ints = np.arange(len(sets))  # of each set
        self.step, self.work, self.relevant = 0, 0, False
        self.fault = np.zeros(len(sets), np.int64)  # this and the next three: of each owner
        self.last_step = np.zeros(len(sets), np.int64)  # at which it had a set
        self.where = np.zeros((len(sets), 2 * loop.width))  # a box in which its fault arose
        self.stretch = np.zeros(sets.centre.shape)  # how long each of its edges has been, summed over the steps
        self._visited = [(self.owner, boxes_of(sets))]

    def start(self, tick: Tick) -> None:
        self._visited.clear()
        self._arrive(self.loop.start(self.sets, tick))

    def advance(self, tick: Tick) -> None:
        self.step, self.work = self.step + 1, self.work + len(self.sets)
        self._arrive(self.loop.step(self.sets, tick))

    def give_up(self, fault: Fault) -> None:
        """On all that is still under way."""
        self.fault[self.owner], self.where[self.owner] = fault, boxes_of(self.sets)

    def visited(self) -> list[Floats]:
        """For each step, boxes around the sets of the owners that have no fault. For `always`, being late is none."""
        sound = (self.fault == Fault.NONE) | ((self.fault == Fault.LATE) & (not self.loop.eventually))
        return [boxes[sound[owner]] for owner, boxes in self._visited]

    def _arrive(self, step: Step) -> None:
        owner, boxes, units = self.owner[step.source], boxes_of(step.sets), self.settings.units
        low, high = np.split(boxes, 2, axis=1)
        lost = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
        wide = step.goes_on & (high - low > _WIDEST * units).any(axis=1)
        crowded = np.bincount(owner[step.goes_on], minlength=len(self.fault))[owner] > self._most_branches
        self._blame(owner, boxes, crowded, Fault.BRANCHED)
        self._blame(owner, boxes, wide, Fault.GREW)
        self._blame(owner, boxes, step.bad, Fault.FAILS)
        self.fault[owner[lost]], self.where[owner[lost]] = Fault.GREW, boxes_of(self.sets[step.source[lost]])
        self.last_step[owner], self.relevant = self.step, self.relevant or step.relevant
        self._visited.append((owner, boxes))
        going = step.goes_on & (self.fault[owner] == Fault.NONE)
        self.sets, self.owner = step.sets[going].folded(*self.settings), owner[going]
        self.stretch[self.owner] += np.abs(self.sets.generators[:, : self.loop.width]) @ (1 / units)

    def _blame(self, owner: Ints, boxes: Floats, faulty: Mask, fault: Fault) -> None:
        self.fault[owner[faulty]], self.where[owner[faulty]] = fault, boxes[faulty]


def boxes_of(sets: Sets) -> Floats:
    """A box is a row: its low corner, then its high one."""
    reach = sets.reach
    return np.hstack([sets.centre - reach, sets.centre + reach])


def hull(boxes: Floats) -> Floats:
    low, high = np.split(boxes, 2, axis=1)
    return np.concatenate([low.min(axis=0, initial=np.inf), high.max(axis=0, initial=-np.inf)])


def sketch(boxes: Floats, units: Floats) -> Floats:
    """A few thousand boxes that hold all of these, to draw: those with nearby centres are merged."""
    if len(boxes) <= _SKETCH_BINS:
        return boxes
    low, high = np.split(boxes, 2, axis=1)
    side = max(2, round(_SKETCH_BINS ** (1 / len(units))))
    bins = (low - low.min(axis=0)) / np.maximum(np.ptp(low, axis=0), units) * (side - 1e-6)
    keys = np.floor(bins) @ float(side) ** np.arange(len(units))
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return np.hstack([np.minimum.reduceat(low[order], firsts), np.maximum.reduceat(high[order], firsts)])
