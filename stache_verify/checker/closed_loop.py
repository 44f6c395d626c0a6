"""The closed loop, rebuilt by one step from each state that the certificate lists. Nothing is searched for.

docs/reference/closed-loop-certificates.md says why each test here and in the files beside it is enough.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stache_verify.checker.rejection import require, unpack_states
from stache_verify.claims.subject import Subject
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.runtime import limits
from stache_verify.space.arrays import Array, Ints, Mask, States, distinct, locate
from stache_verify.space.expression import Expression
from stache_verify.space.noise import Noise

_BATCH = 1 << 14


def fields(value: Any, what: str, *keys: str) -> list[Any]:
    require(isinstance(value, dict) and value.keys() == set(keys), f"{what} does not have just {', '.join(keys)}")
    return [value[key] for key in keys]


def vector(value: Any, what: str, length: int, least: int, most: int) -> Array:
    fits = isinstance(value, list) and len(value) == length and set(map(type, value)) == {int}
    fault = f"{what} is not {length} whole numbers from {least} to {most if most < 2**63 else 'its denominator'}"
    require(fits and least <= min(value) and max(value) <= most, fault)
    return np.array(value, np.int64 if most < 2**62 else object)


class Loop:
    """Nodes are the listed states: first those in which the policy acts, then those entered by terminating.

    An acting node has a choice for each action that the noise allows. An ended one has one choice, to stay, with the
    action -1. Building a Loop confirms that its nodes are exactly the reachable ones, each at its true depth.
    """

    def __init__(self, subject: Subject, dynamics: Dynamics, noise: Noise, listed: Any) -> None:
        acting, ended, depth = fields(listed, "the reachable set", "acting", "ended", "depth")
        self.subject, self.space = subject, subject.space
        sets = unpack_states(self.space, acting, "the acting set"), unpack_states(self.space, ended, "the ended set")
        self.ranks, self.acting = np.concatenate(sets), len(sets[0])
        self.size = len(self.ranks)
        self.depth = vector(depth, "the depths", self.size, 0, self.size - 1)
        states, self.initial_probability = dynamics.initial()
        self.initial = self._nodes(states, np.zeros(len(states), bool), "initial")
        self.owner, self.action, self.degree, self.target, self.probability = map(
            np.concatenate, zip(*self._steps(dynamics, noise), strict=True)
        )
        nearest = np.full(self.size, self.size)
        np.minimum.at(nearest, self.target, np.repeat(self.depth[self.owner] + 1, self.degree))
        nearest[self.initial] = 0
        self.require_each(self.depth == nearest, "is not reachable at the depth listed")

    def _steps(self, dynamics: Dynamics, noise: Noise) -> Iterator[tuple[Array, ...]]:
        for start in range(0, self.acting, _BATCH):
            states = self.space.unrank(self.ranks[start : min(start + _BATCH, self.acting)])
            require(self.space.is_valid(states).all(), "the acting set holds a state that is not valid")
            pairs = np.zeros(0, np.int64)
            for rows, seen in noise.around(states):
                self.subject.budget.tick()
                pairs = distinct(np.append(pairs, rows * limits.ACTIONS + self.subject.oracle.ask(seen)))
            for rows, actions in (
                np.divmod(pairs[i : i + _BATCH], limits.ACTIONS) for i in range(0, len(pairs), _BATCH)
            ):
                step = dynamics.step(states[rows], actions)
                target = self._nodes(step.successors, step.terminated, "reachable")
                degree = np.bincount(step.source).astype(np.int32)
                yield (start + rows).astype(np.int32), actions.astype(np.int16), degree, target, step.probability
        ended = np.arange(self.acting, self.size, dtype=np.int32)
        yield ended, np.full(len(ended), -1, np.int16), np.ones_like(ended), ended, np.ones(len(ended))

    def _nodes(self, states: States, ended: Mask, kind: str) -> Array:
        ranks, nodes = self.space.rank(states), np.empty(len(states), np.int32)
        for chosen, first, last in ((~ended, 0, self.acting), (ended, self.acting, self.size)):
            position, found = locate(self.ranks[first:last], ranks[chosen])
            if not found.all():
                require(False, f"the {kind} state {self.space.text(states[chosen][found.argmin()])} is not listed")
            nodes[chosen] = first + position
        return nodes

    def require_each(self, holds: Mask, fault: str) -> None:
        if not holds.all():
            require(False, f"the state {self.space.text(self.space.unrank(self.ranks[[holds.argmin()]])[0])} {fault}")

    def holds(self, expression: Expression) -> Mask:
        """For each choice. An expression that speaks of the action is false at an ended node."""
        parts = []
        for part in (slice(start, start + _BATCH) for start in range(0, len(self.owner), _BATCH)):
            states, actions = self.space.unrank(self.ranks[self.owner[part]]), self.action[part].astype(np.int64)
            parts.append(expression.holds(states, actions.clip(0)) & ((actions >= 0) | (not expression.uses_action)))
        return np.concatenate(parts)

    def count(self, nodes: Array) -> int:
        """Of the states behind these nodes."""
        return len(distinct(self.ranks[nodes]))


class Avoidance:
    """The choices that do not meet a goal. Noise gains nothing by another, so a node left with none is a goal."""

    def __init__(self, loop: Loop, condition: Expression) -> None:
        kept = ~loop.holds(condition)
        edges, degree = np.repeat(kept, loop.degree), loop.degree[kept]
        self.loop, self.target, self.probability = loop, loop.target[edges], loop.probability[edges]
        self.source, self.starts = np.repeat(loop.owner[kept], degree), np.cumsum(degree) - degree
        self.open, self.firsts = np.unique(loop.owner[kept], return_index=True)
        self.goal = np.ones(loop.size, bool)
        self.goal[self.open] = False
        self.never = loop.size  # more steps than any ranking needs

    def ranking(self, listed: Any, what: str, seeds: Mask, over_choices: np.ufunc, over_outcomes: np.ufunc) -> Ints:
        """Confirms rank = 0 at the seeds and 1 + best or worst successor elsewhere, which has just one solution."""
        ranks = vector(listed, f"the ranking `{what}`", self.loop.size, -1, self.never - 1)
        ranks[ranks < 0] = self.never
        due = np.full(self.loop.size, self.never)
        due[self.open] = 1 + over_choices.reduceat(over_outcomes.reduceat(ranks[self.target], self.starts), self.firsts)
        due[seeds] = 0
        self.loop.require_each(ranks == np.minimum(due, self.never), f"has a wrong rank in `{what}`")
        return ranks

    def late(self, ranks: Ints, within: int | None) -> Mask:
        """For each initial state."""
        return ranks[self.loop.initial] > (self.never - 1 if within is None else min(within, self.never - 1))
