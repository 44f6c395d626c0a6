"""What the searches for a proof have in common: each works in short rounds, so that several can take turns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.attempt import Attempt, Boxes
from stache_verify.engines.closed_loop.plant.batches import Batch, Followed, Follower
from stache_verify.engines.closed_loop.plant.flow import Fault, sketch
from stache_verify.space.arrays import Floats


class Setback(NamedTuple):
    fault: Fault
    where: Floats  # a box
    step: int | None  # not known in an invariant
    size: int  # of the proof until then

    @staticmethod
    def first_in(found: Followed, steps_before: int | None, size: int) -> "Setback":
        row = np.where(found.fault != Fault.NONE, found.last_step, np.inf).argmin()
        step = None if steps_before is None else steps_before + int(found.last_step[row])
        return Setback(Fault(found.fault[row]), found.where[row], step, size)


class Picture:
    """What is proved so far, to draw."""

    def __init__(self, units: Floats) -> None:
        self._units = units
        self._tube: Floats = np.zeros((0, 2 * len(units)))
        self._boxes: Floats = self._tube

    def add(self, found: Followed, first_step: int = 0) -> None:
        width, stop = len(self._units), first_step + len(found.tube)
        nothing = np.tile(np.repeat([np.inf, -np.inf], width), (max(0, stop - len(self._tube)), 1))
        self._tube = np.vstack([self._tube, nothing])
        steps = self._tube[first_step:stop]
        steps[:, :width] = np.minimum(steps[:, :width], found.tube[:, :width])
        steps[:, width:] = np.maximum(steps[:, width:], found.tube[:, width:])
        self._boxes = np.vstack([self._boxes, found.boxes])
        if len(self._boxes) > 1 << 17:
            self._boxes = sketch(self._boxes, self._units)

    @property
    def tube(self) -> Boxes | None:
        return corners(self._tube[np.isfinite(self._tube).all(axis=1)])

    @property
    def boxes(self) -> Boxes | None:
        return corners(sketch(self._boxes, self._units))


def corners(boxes: Floats) -> Boxes | None:
    low, high = np.split(boxes, 2, axis=1)
    return (low, high) if len(boxes) else None


class Search(ABC):
    method: str

    def __init__(self, follower: Follower, within: int | None, steps: int) -> None:
        """`steps` is how far a flow is followed."""
        self.follower, self.loop, self.within, self.steps = follower, follower.loop, within, steps
        self.work, self.size = 0, 0
        self.proved: Attempt | None = None
        self.setback: Setback | None = None  # of the finest try that has failed
        self._begin()

    @abstractmethod
    def rounds(self) -> Iterator[None]:
        """Ends once it is `proved`, or when refining is of no more use."""

    @property
    def must_finish(self) -> bool:
        """Whether a run that is still under way after `steps` spoils the proof."""
        return self.loop.eventually or self.within is None or self.steps < self.within + self.loop.uses_action

    @property
    def tube(self) -> Boxes | None:
        return self._picture.tube

    def _begin(self) -> None:
        """A new try."""
        self._picture, self._relevant = Picture(self.follower.settings.units), False

    def _results(self, batches: Sequence[Batch], first_step: int = 0) -> Iterator[Followed]:
        for found in self.follower.results(batches):
            self.work, self._relevant = self.work + int(found.work), self._relevant or bool(found.relevant)
            self._picture.add(found, first_step)
            yield found

    def _succeed(self, proof: dict[str, Any]) -> None:
        steps = proof["steps"] - self.loop.uses_action if self.loop.eventually else self.within
        vacuous = False if self.loop.premise is None else None if self._relevant else True
        drawn = self.tube, self._picture.boxes
        self.proved = Attempt(self.method, proof, None, steps, 1.0, self.size, vacuous, *drawn)
