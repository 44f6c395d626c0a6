"""Whether to query or to bound. Every such decision is made here.

Queries need no assumption about rounding and cost the same for each state, so they win while states are few. They
also win where few states of a box qualify, which bounds cannot exploit. Only bounds can cover real numbers.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.kernel.arrays import Mask, Tick
from stache_verify.kernel.language.intervals import EQUATION
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.space.cells import Cells
from stache_verify.space.listing import TooHard, at_most, states_in

# The most states that are queried, where bounds could be used:
QUERIED_CELL = 128  # in one cell: about what two bounds cost
_PROGRAM = 32  # multiplies QUERIED_CELL, where a bound needs linear programs
QUERIED_STATES = 10_000  # in a ball, or in a property's scope
_AWKWARD = 20  # multiplies QUERIED_STATES, where boxes fit badly: under an equation, or a limit on total noise
_SPARSE_BALL = 2_000_000  # in a ball of which few states are valid
QUERIED_COMPARISON = 500_000  # in a diff, whose bounds must prove a single action for each policy in a cell

_SPARSE = 1_000  # a ball is sparse if it has more than this many states for each valid one
_LISTING_EFFORT = 300


class Method:
    def __init__(self, goal: CoverGoal, tick: Tick) -> None:
        self._goal, self._frame, self._tick = goal, goal.frame, tick
        self.wirings: list[Wiring] = []
        self.only_queries: str | None = None  # why there are no bounds
        try:
            self.wirings = goal.wirings()
        except Unreadable as reason:
            self.only_queries = str(reason)

    def bounds_cells(self, cells: Cells, by_programs: bool) -> Mask:
        """Which cells to bound rather than query. `by_programs` says that a bound needs costly linear programs."""
        if self._frame.space.has_reals:
            return np.ones(len(cells), bool)
        if by_programs and self._frame.centre is not None:  # with many factors, the quick estimate is far too high
            sizes = [self._frame.counts(cells[row : row + 1]).sum() for row in range(len(cells))]
            return np.array([size > QUERIED_CELL * _PROGRAM for size in sizes], bool)
        return self._frame.size_at_most(cells) > QUERIED_CELL

    def bounds_band(self, near: int, asked: int, exceeds: Callable[[int], bool]) -> bool:
        """Whether to bound the distances from `near` on, rather than query the next band of distances.

        `asked` is the number of queries so far, and `exceeds(n)` tells whether that band has more than n valid states.
        """
        if self.only_queries is not None:
            return False
        sparse = self._frame.ball(near - 1) > _SPARSE * max(asked, 1)
        return exceeds((_SPARSE_BALL if sparse else QUERIED_STATES) - asked)

    def bounds_comparison(self, size: int | None) -> bool:
        """Whether to use bounds for a diff of this many states; None stands for too many to count."""
        return self.only_queries is None and is_large_comparison(size)

    def bounds_scope(self, size: int | None) -> bool:
        """Whether to use bounds for a property with this many possibly bad true states (None: too many to count)."""
        if self.only_queries is not None or size is None:
            return self.only_queries is None
        noise, most = self._goal.noise, _AWKWARD * QUERIED_STATES
        if noise is None and size <= QUERIED_STATES:
            return False
        if size < most and self._goal.scope.over(*self._frame.whole.box).split.max() >= EQUATION:
            return False
        is_round = noise is not None and noise.total < sum(noise.reach)
        return not (is_round and self._sees_fewer_than(most))

    def _sees_fewer_than(self, most: int) -> bool:
        batches = states_in(self._frame, self._frame.whole, self._goal.scope, at_most(_LISTING_EFFORT, self._tick))
        try:
            return all(total < most for total in accumulate(len(states) for _, states in batches))
        except TooHard:
            return False


def is_large_comparison(size: int | None) -> bool:
    return size is None or size > QUERIED_COMPARISON
