"""What a cover is to show: that no state of a set T is bad."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stache_verify.engines.bounds.bounder import Bounds
from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.arrays import Floats, Ints, Mask, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.listing import Scope, box_around
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.cells import Cells, Frame


class Refuted(Exception):
    """Ends the search early: a goal has found a counterexample, and is not asked to count them."""


class CoverGoal(ABC):
    """What a cover must show of T, the states within `limit` of the frame's centre that meet `scope`.

    `condition` is the scope as a formula for Z3. With `noise`, it describes the true states, and the scope is the valid
    states that the sensors may report for one of those.
    """

    certified_in_part = False  # whether a cover that is cut short still goes to the checker

    def __init__(
        self,
        frame: Frame,
        oracles: Sequence[Oracle],
        scope: Scope,
        condition: Condition,
        noise: Sensors | None = None,
    ) -> None:
        self.frame, self.oracles, self.scope, self.condition, self.noise = frame, oracles, scope, condition, noise
        self.limit = frame.diameter  # a counterexample may lower it

    @cached_property
    def hull(self) -> tuple[Ints, Ints]:
        """A box around the states that meet `condition`."""
        return box_around(self.frame.space, self.condition)

    @cached_property
    def seen_hull(self) -> tuple[Ints, Ints]:
        """A box around the states that the policy may see when the true state is in `hull`."""
        return self.noise.widen(*self.hull) if self.noise else self.hull

    def true_boxes(self, cells: Cells) -> tuple[Ints, Ints]:
        """For each cell, a box of true states. If none of those meets `condition`, the cell holds no state of T."""
        return cells.box

    def wirings(self) -> list[Wiring]:
        """The networks that are bounded over each cell. Raises Unreadable if there can be only queries."""
        return [oracle.wiring(self.frame.space) for oracle in self.oracles]

    @abstractmethod
    def threats(self, cells: Cells) -> Threats:
        """What each network's bounds must rule out in each cell."""

    def advice(self, cells: Cells) -> Floats:
        """(cells, factors): how much a split of each factor would help to show that some threats cannot arise."""
        return np.zeros(cells.box[0].shape)

    def ask(self, states: States) -> Ints:
        """The (n, policies) outcomes that a queried cell lists: small whole numbers, such as actions."""
        return np.column_stack([oracle.ask(states) for oracle in self.oracles])

    @abstractmethod
    def judge(self, states: States, outcomes: Ints) -> None:
        """Record the outcomes that `ask` gave for states of T. Each state is passed at most once."""

    @abstractmethod
    def probe(self, states: States) -> None:
        """Test states, in T or not, at which a failed bound suggests a counterexample."""

    def scout(self, cells: Cells) -> None:  # noqa: B027
        """A chance to search cells for counterexamples before they are split."""

    def counterexamples(self) -> States:
        """The bad states found so far, around which the cover must still be completed."""
        return np.zeros((0, len(self.frame.space)), np.int64)

    def accept(self, cells: Cells, leaders: Sequence[Ints]) -> Mask:
        """Which of these cells, with all threats ruled out, may be closed. `leaders` are each network's top actions."""
        return np.ones(len(cells), bool)

    def hopeless(self, found: Sequence[Bounds]) -> Mask:
        """The cells that no bound will close. They are split at the scope's edge, to find parts outside the scope."""
        return found[0].hopeless
