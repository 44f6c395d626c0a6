"""What a bracket counts: the marked states of a scope, such as those that keep an action or break a rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.cover.thresholds import Thresholds
from stache_verify.kernel.arrays import Floats, Ints, Mask, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.cells import Cells
from stache_verify.space.space import Space

UNMARKED, MARKED = 0, 1


class Census(ABC):
    """A question of how many states of a scope are of each kind, MARKED or UNMARKED.

    Without `wirings` (networks to bound), only queries settle a cell. With `noise`, a state is marked if some
    misreading of it is.
    """

    noise: Sensors | None = None
    thresholds: Thresholds | None = None

    def __init__(self, space: Space, whole: Cells, scope: Condition, wirings: list[Wiring], oracle: Oracle) -> None:
        self.space, self.whole, self.scope, self.wirings = space, whole, scope, wirings
        self.budget, self.ledger = oracle.budget, oracle.ledger

    @abstractmethod
    def sides(self, cells: Cells) -> list[Threats]:
        """Sets of threats. Where bounds rule out a whole set, the states are of the kind that `kinds` gives."""

    def kinds(self, side: int, leaders: Sequence[Ints]) -> Ints:
        """The kind that ruling out `sides[side]` proves in each cell, given each network's leaders there."""
        return np.full(len(leaders[0]), side)

    @abstractmethod
    def marks(self, states: States) -> Mask:
        """Whether each state is marked, found by querying the policy."""

    def advice(self, cells: Cells) -> Floats:
        """(n, k): how much a split of each factor would help to decide the conditions in `sides`."""
        return np.zeros(cells.box[0].shape)
