"""What the searches for a proof have in common: each works in short rounds, so that several can take turns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.batches import Batch, Followed, Follower, slots
from stache_verify.engines.closed_loop.plant.pictures import Picture
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.flow import FlowFault
from stache_verify.results.plant import Boxes


@dataclass(frozen=True, eq=False)
class ProofAttempt:
    """The outcome of the search. If it is unknown, `steps` and `share` are unchecked: no certificate holds them."""

    method: str  # "flow", "sweep" or "invariant"
    proof: dict[str, Any] | None = None  # None if it is unknown
    reason: str | None = None  # why it is unknown
    # If proved: the steps within which the goal is met, or for which `always` holds, with None for all time.
    # If unknown: the step up to which no run breaks the property, or None if not even step 0 is shown.
    steps: int | None = None
    share: float = 0.0  # the share of the initial box from which the property is proved
    size: int = 0  # how many pieces a flow has, or how many cells a sweep or an invariant has
    vacuous: bool | None = None  # whether `when` holds nowhere; None if that is undecided
    tube: Boxes | None = None  # boxes around the proved runs: one for the start, then `slots` for each step
    boxes: Boxes | None = None  # a coarse cover of what is proved, to draw
    open: Boxes | None = None  # the starts from which nothing is proved
    slots: int = 1  # how many boxes `tube` has for each step. An invariant's last box holds for all later time
    margin: float | None = None  # if proved: a lower bound on the property's distance from failing
    advice: Sequence[str] = ()  # if unknown: what went wrong, whether more time would help, and what to try


class Setback(NamedTuple):
    """Where and why an attempt at a proof failed."""

    fault: FlowFault
    where: Floats  # a box around the set that failed
    step: int | None  # the step at which it failed; None in an invariant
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
        self.setback: Setback | None = None  # the latest failure, which is that of the finest attempt
        self._begin()

    @abstractmethod
    def rounds(self) -> Iterator[None]:
        """Search, yielding after each round. Ends once `proved` is set, or when refining is of no more use."""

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
        least = 0.999 * self._margin
        margin = float(Context(3, ROUND_FLOOR).create_decimal(least)) if least < math.inf else None
        proof = {"method": self.method} | proof
        self.proved = ProofAttempt(self.method, proof, None, steps, 1.0, self.size, vacuous, *drawn, margin)
