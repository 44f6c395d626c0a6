"""The goal that brackets the greatest value of a linear form in a policy's scores or controls.

The cells with the highest upper bounds are split first. The lower end is the best value found by an attack at the
start, or at the states where those upper bounds are reached.
"""

import math

import numpy as np

from stache_verify.engines.attack.attack import attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.bounds.geometry import inputs_in
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch, examine
from stache_verify.engines.branch.tree import OUTSIDE, Entry, SplitTree
from stache_verify.kernel.arrays import Floats, Ints, States, batches
from stache_verify.kernel.kinds.extreme import Extreme, value_of
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.enclosure import Claims
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime.budget import STOPS
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.space import Space

_LEAST_ROUND, _ROUND = 16, 8  # a round splits an eighth of the candidate leaves, and at least 16


def bracket_extreme(
    oracle: Oracle, space: Space, scope: Condition, weights: Floats, gap: float
) -> tuple[Extreme, list[Entry]]:
    """A bracket that is at most `gap` wide, unless the budget or float32's rounding stops it sooner, and its cover.

    Raises Unreadable if the policy has no bounds.
    """
    goal = _Highest(oracle, space, scope, weights, gap)
    with oracle.budget.overtime():
        examine(goal, np.zeros(1, np.int64), goal.frame.whole)
    try:
        for found in attack(goal.margin, *goal.frame.whole.box):
            goal.try_states(found.states)
        branch(goal)
    except STOPS as stop:
        oracle.budget.stopped_by(stop)
    return Extreme(goal.at_least, goal.witness, goal.at_most), goal.tree.entries()


class _Highest(Goal):
    """A leaf's priority is its upper bound."""

    def __init__(self, oracle: Oracle, space: Space, scope: Condition, weights: Floats, gap: float) -> None:
        self.frame, self.wiring = Frame(space), oracle.wiring(space)
        super().__init__(SplitTree(self.frame.whole), oracle.budget)
        self._oracle, self._scope, self._weights, self._gap = oracle, space.true_states() & scope, weights, gap
        self._graph_weights = weights * oracle.policy.score_sign
        self.margin = Margin.against(self.wiring, Threats.of((), [[0]], -self._graph_weights[None], np.zeros(1)))
        self.at_least, self._unsplittable = -math.inf, -math.inf
        self.witness: States | None = None
        self._batch = self.wiring.batch(2**19)

    @property
    def at_most(self) -> float:
        return max(self._unsplittable, float(self.frontier.waiting().priority.max()) if self.frontier else -math.inf)

    def choose(self) -> Splits | None:
        enough = max(self.at_least + self._gap, self._unsplittable)
        count = int((self.frontier.waiting().priority > enough).sum()) if self.frontier else 0
        return self.frontier.take_best(min(count, max(_LEAST_ROUND, count // _ROUND))) if count else None

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        may, found = self._scope.may_hold(*cells.box), [Splits.none(cells)]
        for rows in batches(np.flatnonzero(may), self._batch):
            self.budget.tick()
            with np.errstate(all="ignore"):
                found.append(self._bound(nodes[rows], cells[rows]))
        for node, inside in zip(nodes.tolist(), may.tolist(), strict=True):
            self.tree.close(node, ["bounded", 0, []] if inside else OUTSIDE)
        return Splits.join(found)

    def try_states(self, states: States) -> None:
        """Run the policy on the state of the scope that seems highest, and raise the lower end if it is."""
        space, states = self.frame.space, states[self._scope.over(states, states).must]
        if not len(states) or -(margins := self.margin.at(states)).min() <= self.at_least:
            return
        best, oracle = states[[margins.argmin()]], self._oracle
        outputs = (
            oracle.replay_outputs_between(space.floats(best)[0]) if space.has_reals else oracle.replay_outputs(best)
        )
        if (value := math.nextafter(float(value_of(self._weights, np.ravel(outputs))), -math.inf)) > self.at_least:
            self.at_least, self.witness = value, best[0]

    def _bound(self, nodes: Ints, cells: Cells) -> Splits:
        bounded, (lo, hi), each = (
            BoundedCells(inputs_in(self.frame, self.wiring, cells)),
            cells.box,
            np.arange(len(cells)),
        )
        claims = Claims(each, np.tile(-self._graph_weights, (len(each), 1)), np.zeros(len(each)))
        found = bounded.least(claims)
        self._oracle.ledger.record(bounded.enclosure, claims, [{}] * len(each))
        suspects, columns = bounded.advice(claims, found, each, hi - lo)
        self.try_states(np.vstack((np.clip(suspects, lo, hi), (lo + hi) // 2)))
        # Where a cell crosses the scope's edge, its bound may be that of states outside. Then it is split to follow
        # that edge, unless it is far thinner there than in the factor that loosens its bound.
        must, _, advice = self._scope.over(lo, hi)
        astray = ~must & ~self._scope.over(suspects, suspects).must & (advice.max(axis=1) > 0)
        crossing, shares = advice.argmax(axis=1), (hi - lo) / self.frame.space.sizes
        columns = np.where(astray & (4 * shares[each, crossing] >= shares[each, columns]), crossing, columns)
        splittable, upper = hi[each, columns] > lo[each, columns], np.nextafter(-found.bound, np.inf)
        self._unsplittable = float(upper[~splittable].max(initial=self._unsplittable))
        return Splits.halves(nodes, cells, columns, upper)[splittable]
