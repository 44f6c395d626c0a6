"""Step 10: the graph of a finite closed loop, rebuilt by one step from each state that the certificate lists."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array, Ints, Mask, States, batches, distinct, locate
from ..language.conditions import Condition
from ..queries import TrustedPolicy, meets
from ..reading import Rejected, fields, require, vector
from ..sensors import Sensors
from ..sets import StateSet
from ..world import MOST_ACTIONS, World

_BATCH = 1 << 14


class Loop:
    """The nodes are the listed states: first those in which the policy acts, then those in which a run has ended.

    An acting node has a choice for each action that the policy may take under the noise. An ended node has one choice,
    to stay, with the action -1. Each choice has an `owner` (its node), an `action` and a `degree` (its number of
    outcomes). Each outcome has a `target` node and a `probability`.

    Building a Loop confirms that the nodes are exactly the reachable states. Every initial state and every successor
    must be listed, so none is missing. Each other node's depth must be 1 more than the least of its predecessors', so
    each is reachable, in that many steps and no fewer.
    """

    def __init__(self, world: World, policy: TrustedPolicy, noise: Sensors, listed: object) -> None:
        require(not world.controls, "a finite closed loop takes actions, not controls")
        acting, ended, depth = fields(listed, "the reachable set", "acting", "ended", "depth")
        self.world, self.space, self.noise = world, world.space, noise
        acting = StateSet(self.space, acting, "the acting set")
        ended = StateSet(self.space, ended, "the ended set")
        self.acting, self.size = acting.size, acting.size + ended.size
        # The file lists a depth for each state. Counting them first stops a short file from claiming a huge set.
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

    def _nodes(self, states: States, ended: Mask, kind: str) -> NDArray[np.int32]:
        ranks, nodes = self.space.rank(states), np.empty(len(states), np.int32)
        for chosen, first, last in ((~ended, 0, self.acting), (ended, self.acting, self.size)):
            position, found = locate(self.ranks[first:last], ranks[chosen])
            if not found.all():
                state = self.space.text(states[chosen][found.argmin()])
                raise Rejected(f"the {kind} state {state} is not listed")
            nodes[chosen] = first + position
        return nodes

    def require_each(self, holds: Mask, fault: str) -> None:
        if not holds.all():
            (state,) = self.space.unrank(self.ranks[[holds.argmin()]])
            raise Rejected(f"the state {self.space.text(state)} {fault}")

    def holds(self, condition: Condition) -> Mask:
        """Whether the condition holds for each choice. One that mentions the policy is false at an ended node."""
        if condition.forms:
            return self._holds_for_some_scores(condition)
        parts = []
        for owners, actions in zip(batches(self.owner), batches(self.action), strict=True):
            met = condition.holds(self.space.unrank(self.ranks[owners]), actions.clip(0))
            parts.append(met & (actions >= 0) if condition.uses_action else met)
        return np.concatenate(parts)

    def _holds_for_some_scores(self, condition: Condition) -> Mask:
        """For each choice: whether the condition holds with the scores of some seen state that leads to that choice."""
        met = [np.zeros(0, np.int64)]
        for nodes in batches(np.arange(self.acting), _BATCH):
            states = self.space.unrank(self.ranks[nodes])
            for rows, seen in self.noise.around(states, self.world.tick):
                actions = self.world.policies[0].act(seen)
                kept = meets(self.world, condition, states[rows], seen, actions)
                met.append(distinct((nodes[rows] * MOST_ACTIONS + actions)[kept]))
        choices = self.owner.astype(np.int64) * MOST_ACTIONS + self.action
        return np.isin(choices, np.concatenate(met)) & (self.action >= 0)

    def count(self, nodes: Ints) -> int:
        """The number of distinct states among these nodes. A state may be both an acting and an ended node."""
        return len(distinct(self.ranks[nodes]))


class Avoidance:
    """The loop as a game in which the noise tries to keep a run from meeting a condition.

    Only the choices that miss the condition are kept, since the noise gains nothing by the others. A node that has such
    a choice is `open`, and any other is a `goal`.
    """

    def __init__(self, loop: Loop, condition: Condition) -> None:
        kept = loop.holds(~condition) | (condition.uses_action & (loop.action < 0))
        edges, degree = np.repeat(kept, loop.degree), loop.degree[kept]
        self.loop, self.target, self.probability = loop, loop.target[edges], loop.probability[edges]
        self.source, self.starts = np.repeat(loop.owner[kept], degree), np.cumsum(degree) - degree
        self.open, self.firsts = np.unique(loop.owner[kept], return_index=True)
        self.goal = np.ones(loop.size, bool)
        self.goal[self.open] = False
        self.never = loop.size  # more steps than any ranking needs

    def ranking(self, listed: object, what: str, seeds: Mask, of_choices: np.ufunc, of_outcomes: np.ufunc) -> Ints:
        """Check a listed ranking of the nodes, and return it. The file's -1 becomes `never`.

        A seed has rank 0. Any other node has 1 + its successors' ranks, combined by `of_outcomes` within each choice
        and by `of_choices` across them. These equations have only one solution, so a ranking that meets them is the
        true one.
        """
        ranks = vector(listed, f"the ranking `{what}`", self.loop.size, -1, self.never - 1)
        ranks[ranks < 0] = self.never
        due = np.full(self.loop.size, self.never)
        choices = of_outcomes.reduceat(ranks[self.target], self.starts)
        due[self.open] = 1 + of_choices.reduceat(choices, self.firsts)
        due[seeds] = 0
        self.loop.require_each(ranks == due.clip(0, self.never), f"has a wrong rank in `{what}`")
        return ranks

    def steps(self, listed: object) -> Ints:
        """Check and return the listed ranking `steps`: the most steps that a path from each node takes to the goal."""
        return self.ranking(listed, "steps", self.goal, np.maximum, np.maximum)

    def late(self, ranks: Ints, within: int | None) -> Mask:
        """For each initial state: whether its rank exceeds `within`, or is `never`."""
        most = self.never - 1 if within is None else min(within, self.never - 1)
        return ranks[self.loop.initial] > most
