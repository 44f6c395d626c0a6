"""Step 5: a cover shows what the policies do in T, the states of a scope within some distance.

Each leaf's reason is checked afresh. Whether what they do there is bad is for a `Goal` to say.
"""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from .agreement import compare_with_runtime
from .bounds import leading
from .cells import Cells
from .listing import Scope, states_in
from .moves import Moves
from .reading import Array, Json, Rejected, require
from .sets import locate
from .tree import read_tree
from .world import MOST_ACTIONS, World


class Goal(Protocol):
    """Either method raises Rejected if what it is shown goes against the claim."""

    def bounded(self, cells: Cells, possible: list[Array]) -> None:
        """For each policy, the (cells, actions) mask of what it may do."""

    def queried(self, states: Array, actions: Array) -> None:
        """The (states, policies) actions. Each state of T in a queried cell comes once."""


class Cover:
    def __init__(self, world: World, tree: Any, whole: Cells, scope: Scope, limit: int = 0) -> None:
        self.world, self.space, self.scope, self.limit = world, whole.space, scope, limit
        self.leaves = read_tree(world, tree, whole)

    def confirm(self, goal: Goal, partial: bool = False) -> None:
        require(partial or not self.leaves["open"].entries, "a cell of the cover is left open")
        outside = self.leaves["outside"].cells.within(self.limit)
        for _, states in states_in(outside, self.scope, self.world.tick):
            state = self.space.text(states[0])
            raise Rejected(f"a cell is marked outside, but the claim covers its state {state}")
        if self.leaves["bounded"].entries:
            self._confirm_bounded(goal)
        if self.leaves["queried"].entries:
            self._confirm_queried(goal)

    def _confirm_queried(self, goal: Goal) -> None:
        require(not self.space.real.any(), "a cell of real numbers cannot be queried")
        (cells, entries), policies = self.leaves["queried"], self.world.policies
        listed = [
            np.sort([row * MOST_ACTIONS + a for row, e in enumerate(entries) for a in e.actions[i]])
            for i in range(len(policies))
        ]
        for rows, states in states_in(cells.within(self.limit), self.scope, self.world.tick):
            actions = np.column_stack([policy.act(states) for policy in policies])
            for allowed, taken in zip(listed, actions.T, strict=True):
                if not (known := locate(allowed, rows * MOST_ACTIONS + taken)[1]).all():
                    where = f"at {self.space.text(states[known.argmin()])}"
                    raise Rejected(
                        f"{where} the policy takes an action that its cell does not list"
                    )
            goal.queried(states, actions)

    def _confirm_bounded(self, goal: Goal) -> None:
        cells, entries = self.leaves["bounded"]
        reach = np.array([entry.reach for entry in entries])
        require((reach >= cells.within(self.limit).far).all(), "a bound stops short of its cell")
        cells = cells.within(reach).tightened()
        hinted = {row for row, entry in enumerate(entries) if entry.hints}
        require(hinted <= set(cells.owners.tolist()), "a cell that holds no state has hints")
        graphs = [policy.graph(self.space.factors) for policy in self.world.policies]
        if not len(cells):
            return
        found = [self._possible(cells, number, graph) for number, graph in enumerate(graphs)]
        goal.bounded(cells, [possible for possible, _ in found])
        for policy, graph, (_, slack) in zip(self.world.policies, graphs, found, strict=True):
            tightest_first = cells.within(self.limit)[np.argsort(slack, kind="stable")].tightened()
            compare_with_runtime(policy, graph, tightest_first, self.scope, self.world.tick)

    def _possible(self, cells: Cells, policy: int, graph: Json) -> tuple[Array, Array]:
        """Step 6: the first action listed beats each that is not. Also returns by how much."""
        entries = [self.leaves["bounded"].entries[row] for row in cells.owners.tolist()]
        possible = np.zeros((len(cells), graph["width"]), bool)
        for row, entry in enumerate(entries):
            possible[row, entry.actions[policy]] = True
        leaders = np.array([entry.actions[policy][0] for entry in entries], np.int64)
        hints = [entry.hints for entry in entries]
        try:
            slack = leading(graph, moves_in(cells), leaders, ~possible, hints, self.world.tick)
        except ValueError as error:
            raise Rejected(f"a bounded cell has bad hints: {error}") from None
        fault = "the network's bounds do not rule out the other actions in a cell marked bounded"
        require((slack > 0).all(), fault)
        return possible, slack


def moves_in(cells: Cells) -> Moves:
    """The cells of one tree as a bound takes them. An open interval gets its two ends."""
    real = cells.space.real
    cells = replace(cells, lo=cells.lo - real * (cells.lo % 2), hi=cells.hi + real * (cells.hi % 2))
    if cells.centres is None:
        return Moves(cells.lo, cells.hi)
    return Moves(cells.lo, cells.hi, cells.space.distances, cells.centres[0], cells.far)
