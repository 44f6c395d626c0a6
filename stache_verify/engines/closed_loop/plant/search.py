"""What the searches for a proof have in common: each works in short rounds, so that several can take turns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.attempt import Boxes, ProofAttempt
from stache_verify.engines.closed_loop.plant.batches import Batch, Followed, Follower, slots
from stache_verify.engines.closed_loop.plant.pictures import Picture
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.flow import FlowFault


class Setback(NamedTuple):
    """Where and why an attempt at a proof failed."""

    fault: FlowFault
    where: Floats  # a box
    step: int | None  # not known in an invariant
    size: int  # the number of pieces or cells that the proof had by then

    @staticmethod
    def first_in(found: Followed, steps_before: int | None, size: int) -> "Setback":
        row = np.where(found.fault != FlowFault.NONE, found.last_step, np.inf).argmin()
        step = None if steps_before is None else steps_before + int(found.last_step[row])
        return Setback(FlowFault(found.fault[row]), found.where[row], step, size)


class ProofSearch(ABC):
    method: str

    def __init__(self, follower: Follower, steps: int) -> None:
        """`steps` is how far a flow is followed."""
        self.follower, self.plant, self.prop, self.steps = follower, follower.loop.plant, follower.loop.prop, steps
        self.work, self.size = 0, 0
        self.proved: ProofAttempt | None = None
        self.setback: Setback | None = None  # of the finest try that has failed
        self._begin()

    @abstractmethod
    def rounds(self) -> Iterator[None]:
        """Ends once it is `proved`, or when refining is of no more use."""

    @property
    def must_finish(self) -> bool:
        """Whether a run that is still under way after `steps` spoils the proof."""
        return self.prop.eventually or self.prop.within is None or self.steps < self.prop.within + self.prop.uses_action

    @property
    def tube(self) -> Boxes | None:
        return self._picture.tube

    def _begin(self) -> None:
        """Forget what the previous attempt has drawn and seen."""
        self._picture, self._relevant, self._margin = Picture(self.follower.folding.units), False, math.inf

    def _results(self, batches: Sequence[Batch], first_step: int = 0) -> Iterator[Followed]:
        for found in self.follower.results(batches):
            self.work, self._relevant = self.work + int(found.work), self._relevant or bool(found.relevant)
            self._picture.add(found.tube, found.boxes, first_step * slots(self.follower.loop))
            self._margin = min(self._margin, float(found.margin))
            yield found

    def _succeed(self, proof: dict[str, Any]) -> None:
        steps = proof["steps"] - self.prop.uses_action if self.prop.eventually else self.prop.within
        vacuous = False if self.prop.premise is None else None if self._relevant else True
        drawn = self.tube, self._picture.boxes, None, slots(self.follower.loop)
        # A little is left to spare, so that the margin is also confirmed on a machine that rounds differently.
        margin = (
            float(Context(3, ROUND_FLOOR).create_decimal(0.999 * self._margin)) if self._margin < math.inf else None
        )
        proof = {"method": self.method} | proof
        self.proved = ProofAttempt(self.method, proof, None, steps, 1.0, self.size, vacuous, *drawn, margin)
