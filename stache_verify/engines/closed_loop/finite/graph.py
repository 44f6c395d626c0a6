"""The closed loop as a graph. A node is a state in which the policy acts, or one entered by terminating.

A node has one choice for each action that noise allows there, and a choice has one edge for each outcome. An ended
node has a single choice that leads back to it, so a path that ends is a path that stays for ever.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.claims.document import Json, pack_states
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import BATCH, Array, Floats, Mask, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.sensors import Sensors
from stache_verify.runtime import limits

NO_ACTION = -1


@dataclass(frozen=True)
class Moves:
    """The graph's choices and edges as flat arrays: choices sorted by node, and edges sorted by choice."""

    nodes: int
    owner: Array  # for each choice, its node
    action: Array
    degree: Array  # for each choice, the number of its edges
    target: Array  # for each edge, the node that it leads to
    probability: Floats

    def only(self, kept: Mask) -> "Moves":
        edges = np.repeat(kept, self.degree)
        choices = (self.owner[kept], self.action[kept], self.degree[kept])
        return Moves(self.nodes, *choices, self.target[edges], self.probability[edges])

    @cached_property
    def starts(self) -> Array:
        """The first edge of each choice."""
        return np.cumsum(self.degree) - self.degree

    @cached_property
    def firsts(self) -> Array:
        """The first choice of each node that has any."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @property
    def source(self) -> Array:
        return np.repeat(self.owner, self.degree)

    def owners(self, chosen: Mask | slice = slice(None)) -> Mask:
        """The nodes that have one of these choices."""
        found = np.zeros(self.nodes, bool)
        found[self.owner[chosen]] = True
        return found

    def adjacency(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(self.target), bool), (self.source, self.target)), (self.nodes, self.nodes))


@dataclass(frozen=True)
class Graph:
    """Nodes are in breadth-first order, the initial ones first."""

    noise: Sensors
    codes: Array  # (nodes, factors): each node's state, in the smallest integer type that holds it
    ended: Mask
    twin: Mask  # whether a node is ended and its state is also an acting node's, so that it must not count twice
    depth: Array
    order: Array  # the nodes as certificates list them: acting before ended, then by rank
    initial: Floats  # the probability of each initial node
    moves: Moves
    stopped: str | None  # why the exploration is incomplete; the nodes that were not expanded have no choices

    def states(self, nodes: Array) -> States:
        return self.codes[nodes].astype(np.int64)

    def batches(self, nodes: Array) -> Iterator[States]:
        return (self.states(nodes[start : start + BATCH]) for start in range(0, len(nodes), BATCH))

    def holds(self, expression: Condition, subject: Subject) -> Mask:
        """Whether the expression holds for each choice. One that refers to the policy is false at an ended node.

        Under noise, several seen states may lead to one choice. It is enough that the scores of one of them meet it.
        """
        owner, action = self.moves.owner, self.moves.action
        found = np.empty(len(owner), bool)
        for start in range(0, len(owner), BATCH):
            part = slice(start, start + BATCH)
            if expression.forms:
                found[part] = self._holds_for_some_scores(expression, subject, owner[part], action[part])
            else:
                found[part] = expression.holds(self.states(owner[part]), np.maximum(action[part], 0).astype(np.int64))
        return found & (action != NO_ACTION) if expression.uses_action else found

    def _holds_for_some_scores(self, expression: Condition, subject: Subject, owner: Array, action: Array) -> Mask:
        nodes = np.unique(owner[action != NO_ACTION]).astype(np.int64)
        states, met = self.states(nodes), [nodes[:0]]
        for rows, seen in self.noise.around(states) if len(nodes) else ():
            subject.budget.tick()
            kept = subject.meets(expression, states[rows], seen)
            met.append(np.unique(nodes[rows[kept]] * limits.ACTIONS + subject.oracle.ask(seen[kept])))
        return np.isin(owner.astype(np.int64) * limits.ACTIONS + action, np.concatenate(met))

    def listed(self, values: Array) -> list[int]:
        """The values, one for each node, put in the order in which certificates list the nodes."""
        return values[self.order].tolist()

    def describe(self) -> Json:
        """The reachable set for a certificate, with the depths that show each of its nodes to be reachable."""
        space, acting = self.noise.space, int((~self.ended).sum())
        ranks = np.concatenate([space.rank(states) for states in self.batches(self.order)])
        sets = {"acting": pack_states(ranks[:acting]), "ended": pack_states(ranks[acting:])}
        return sets | {"depth": self.listed(self.depth)}
