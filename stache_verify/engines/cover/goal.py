"""What a cover is to show: that no state of a set T is bad."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.arrays import Floats, Ints, Mask, States
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.expression import Expression
from stache_verify.space.listing import Condition
from stache_verify.space.noise import Noise


class Refuted(Exception):
    """A goal has seen enough: it holds a counterexample, and does not count them."""


class Goal(ABC):
    """T is the states within `limit` of the frame's centre that meet `scope`.

    For the solver the scope is `condition`. With `noise`, it is the valid states within reach of one that meets it.
    """

    def __init__(
        self,
        frame: Frame,
        oracles: Sequence[Oracle],
        scope: Condition,
        condition: Expression,
        noise: Noise | None = None,
    ) -> None:
        self.frame, self.oracles, self.scope, self.condition, self.noise = frame, oracles, scope, condition, noise
        self.limit = frame.diameter  # a counterexample may lower it

    @abstractmethod
    def forbidden(self, cells: Cells) -> tuple[Mask | None, Floats]:
        """The actions that bounds must rule out in each cell (None: all but one), and which splits would free some."""

    @abstractmethod
    def judge(self, states: States, actions: Ints) -> None:
        """Take in the (n, policies) answers for states of T. The cover shows each state here at most once."""

    @abstractmethod
    def probe(self, states: States, forbidden: Mask | None) -> None:
        """Look at states, in T or not, where a bound suspects a counterexample."""

    def scout(self, cell: Cells) -> None:  # noqa: B027
        """A chance to search a cell for counterexamples before it is split."""

    def accept(self, cells: Cells, leaders: Ints) -> Mask:
        """Which of these cells are settled by bounds with these (n, policies) leading actions."""
        return np.ones(len(cells), bool)
