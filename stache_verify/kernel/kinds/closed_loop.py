"""Step 10: the closed loop, rebuilt by one step from each listed state. Nothing is searched for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, batches, distinct, locate
from ..language.conditions import Condition
from ..reading import Rejected, fields, require, vector
from ..sensors import Sensors
from ..sets import StateSet
from ..world import MOST_ACTIONS, TrustedPolicy, World

_BATCH = 1 << 14


class Loop:
    """Nodes are the listed states: those in which the policy acts, then those that end a run.

    An acting node has a choice for each action that the noise allows. An ended one has one choice,
    to stay, with the action -1. Each choice has an `owner`, an `action` and a `degree`: so many
    outcomes, each with a `target` and a `probability`. Building a Loop confirms that its nodes are
    just the reachable ones, each at its true depth.
    """

    def __init__(self, world: World, policy: TrustedPolicy, noise: Sensors, listed: Any) -> None:
        require(not world.controls, "a finite closed loop takes actions, not controls")
        acting, ended, depth = fields(listed, "the reachable set", "acting", "ended", "depth")
        self.world, self.space, self.noise = world, world.space, noise
        acting = StateSet(self.space, acting, "the acting set")
        ended = StateSet(self.space, ended, "the ended set")
        self.acting, self.size = acting.size, acting.size + ended.size
        # The file lists a depth for each state. So once they match, the sets are safe to write out.
        self.depth = vector(depth, "the depths", self.size, 0, self.size - 1)
        self.ranks = np.append(acting.ranks(), ended.ranks())
        states, self.initial_probability = world.dynamics.initial()
        self.initial = self._nodes(states, np.zeros(len(states), bool), "initial")
        columns = map(np.concatenate, zip(*self._choices(policy, noise), strict=True))
        self.owner, self.action, self.degree, self.target, self.probability = columns
        nearest = np.full(self.size, self.size)
        np.minimum.at(nearest, self.target, np.repeat(self.depth[self.owner] + 1, self.degree))
        nearest[self.initial] = 0
        self.require_each(self.depth == nearest, "is not reachable at the depth listed")

    def _choices(self, policy: TrustedPolicy, noise: Sensors) -> Iterator[tuple[Array, ...]]:
        for nodes in batches(np.arange(self.acting, dtype=np.int32), _BATCH):
            states, pairs = self.space.unrank(self.ranks[nodes]), np.zeros(0, np.int64)
            require(self.space.valid.holds(states).all(), "the acting set holds an invalid state")
            for rows, seen in noise.around(states, self.world.tick):
                self.world.tick()
                pairs = distinct(np.append(pairs, rows * MOST_ACTIONS + policy.act(seen)))
            for part in batches(pairs, _BATCH):
                rows, actions = np.divmod(part, MOST_ACTIONS)
                source, after, probability, ends = self.world.dynamics.step(states[rows], actions)
                degree = np.bincount(source, minlength=len(rows)).astype(np.int32)
                require(degree.all(), "the dynamics give a choice no outcome")
                target = self._nodes(after, ends, "reachable")
                yield nodes[rows], actions.astype(np.int16), degree, target, probability
        ended = np.arange(self.acting, self.size, dtype=np.int32)
        ones = np.ones_like(ended)
        yield ended, -ones.astype(np.int16), ones, ended, np.ones(len(ended))

    def _nodes(self, states: Array, ended: Array, kind: str) -> Array:
        ranks, nodes = self.space.rank(states), np.empty(len(states), np.int32)
        for chosen, first, last in ((~ended, 0, self.acting), (ended, self.acting, self.size)):
            position, found = locate(self.ranks[first:last], ranks[chosen])
            if not found.all():
                state = self.space.text(states[chosen][found.argmin()])
                raise Rejected(f"the {kind} state {state} is not listed")
            nodes[chosen] = first + position
        return nodes

    def require_each(self, holds: Array, fault: str) -> None:
        if not holds.all():
            (state,) = self.space.unrank(self.ranks[[holds.argmin()]])
            raise Rejected(f"the state {self.space.text(state)} {fault}")

    def holds(self, condition: Condition) -> Array:
        """For each choice. A condition that speaks of the policy is false at an ended node."""
        if condition.forms:
            return self._holds_for_some_scores(condition)
        parts = []
        for owners, actions in zip(batches(self.owner), batches(self.action), strict=True):
            met = condition.holds(self.space.unrank(self.ranks[owners]), actions.clip(0))
            parts.append(met & (actions >= 0) if condition.uses_action else met)
        return np.concatenate(parts)

    def _holds_for_some_scores(self, condition: Condition) -> Array:
        """Of any seen state that leads to the choice."""
        met = [np.zeros(0, np.int64)]
        for nodes in batches(np.arange(self.acting), _BATCH):
            states = self.space.unrank(self.ranks[nodes])
            for rows, seen in self.noise.around(states, self.world.tick):
                actions = self.world.policies[0].act(seen)
                kept = self.world.meets(condition, states[rows], seen, actions)
                met.append(distinct((nodes[rows] * MOST_ACTIONS + actions)[kept]))
        choices = self.owner.astype(np.int64) * MOST_ACTIONS + self.action
        return np.isin(choices, np.concatenate(met)) & (self.action >= 0)

    def count(self, nodes: Array) -> int:
        """Of the states behind these nodes."""
        return len(distinct(self.ranks[nodes]))


class Avoidance:
    """The choices that miss a goal; noise gains nothing by others. A node with none is a goal."""

    def __init__(self, loop: Loop, condition: Condition) -> None:
        kept = loop.holds(~condition) | (condition.uses_action & (loop.action < 0))
        edges, degree = np.repeat(kept, loop.degree), loop.degree[kept]
        self.loop, self.target, self.probability = loop, loop.target[edges], loop.probability[edges]
        self.source, self.starts = np.repeat(loop.owner[kept], degree), np.cumsum(degree) - degree
        self.open, self.firsts = np.unique(loop.owner[kept], return_index=True)
        self.goal = np.ones(loop.size, bool)
        self.goal[self.open] = False
        self.never = loop.size  # more steps than any ranking needs

    def ranking(self, listed: Any, what: str, seeds: Array, of_choices: np.ufunc, of_outcomes: np.ufunc) -> Array:
        """0 at the seeds, and elsewhere 1 + the best or worst successor. That has one solution."""
        ranks = vector(listed, f"the ranking `{what}`", self.loop.size, -1, self.never - 1)
        ranks[ranks < 0] = self.never
        due = np.full(self.loop.size, self.never)
        choices = of_outcomes.reduceat(ranks[self.target], self.starts)
        due[self.open] = 1 + of_choices.reduceat(choices, self.firsts)
        due[seeds] = 0
        self.loop.require_each(ranks == due.clip(0, self.never), f"has a wrong rank in `{what}`")
        return ranks

    def steps(self, listed: Any) -> Array:
        """Within how many steps every path from each node meets the goal."""
        return self.ranking(listed, "steps", self.goal, np.maximum, np.maximum)

    def late(self, ranks: Array, within: int | None) -> Array:
        """For each initial state."""
        most = self.never - 1 if within is None else min(within, self.never - 1)
        return ranks[self.loop.initial] > most
