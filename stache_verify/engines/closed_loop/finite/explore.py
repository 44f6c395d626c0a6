"""Explores the states that the policy can reach, breadth first, and builds their graph."""

from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.domains.dynamics.walk import Walk
from stache_verify.engines.closed_loop.finite.check_time import repeated_by_check
from stache_verify.engines.closed_loop.finite.graph import NO_ACTION, Graph, Moves
from stache_verify.kernel.arrays import BATCH, Array, Ints, States, distinct, locate
from stache_verify.kernel.sensors import Sensors
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.growing import Growing

# The check's time as a share of the search's: it steps the same states in larger batches, and looks for no new ones.
_OWED_SHARE = 0.5


def explore(subject: Subject, dynamics: Dynamics, noise: Sensors) -> Graph:
    """If the budget ends, the graph holds the layers that were finished, and says why it `stopped`."""
    search = _Search(subject, dynamics, noise)
    try:
        with repeated_by_check(subject.budget, _OWED_SHARE) as search.tick:
            search.run(search.start)
    except STOPS as stop:
        if not search.finished:
            raise
        return search.graph(subject.budget.stopped_by(stop))
    return search.graph(None)


class _Search(Walk):
    def __init__(self, subject: Subject, dynamics: Dynamics, noise: Sensors) -> None:
        super().__init__(subject.space, dynamics, subject.budget.tick)
        self.subject, self.noise = subject, noise
        self.start, self.initial = dynamics.initial()
        self.expanded, self.last_ended = 0, self.start[:0]
        self.finished: list[int] = []  # the length of each column after the last whole layer
        types: dict[str, Any] = {
            "codes": np.min_scalar_type(self.space.sizes.max() - 1),
            "layers": np.int32,  # how many nodes act and how many have ended, at each depth
            "owner": np.int32,
            "action": np.int16,
            "degree": np.int32,
            "key": self.space.key(self.start).dtype,
            "terminated": bool,
            "probability": np.float64,
        }
        self.columns = {name: Growing(np.zeros(0, dtype)) for name, dtype in types.items()}

    def begin_layer(self, acting: States, ended: States) -> None:
        if count := len(self.last_ended):  # each ended node gets one choice, a loop to itself
            ones, owners = np.ones(count, np.int64), self.expanded + np.arange(count)
            self._add(owner=owners, action=ones * NO_ACTION, degree=ones)
            self._add(key=self.space.key(self.last_ended), terminated=ones, probability=ones)
            self.expanded += count
        self.last_ended = ended
        self._add(codes=np.concatenate((acting, ended)), layers=np.array([len(acting), len(ended)]))
        # One assignment, so that Ctrl-C cannot leave it half updated.
        self.finished = [len(column.values) for column in self.columns.values()]
        if len(acting) or len(ended):
            self.subject.budget.stage(f"exploring, {self.expanded:,} states reached")

    def choose(self, states: States) -> tuple[Ints, Ints]:
        if self.expanded + len(states) > limits.REACHABLE_STATES:
            raise Undecided(f"the policy reaches more than the limit of {limits.REACHABLE_STATES:,} states")
        rows, actions = self._choices(states)
        self._add(owner=self.expanded + rows, action=actions)
        self.expanded += len(states)
        return rows, actions

    def record(self, step: Transitions, keys: Array) -> None:
        self._add(degree=np.bincount(step.source), key=keys, terminated=step.terminated, probability=step.probability)

    def _choices(self, states: States) -> tuple[Ints, Ints]:
        """The distinct (row, action) pairs that some reading of each state leads the policy to, sorted."""
        if not self.noise.total:
            return np.arange(len(states)), self.subject.oracle.ask(states)
        pairs = np.zeros(0, np.int64)
        for rows, seen in self.noise.around(states):
            self.tick()
            pairs = distinct(np.append(pairs, rows * limits.ACTIONS + self.subject.oracle.ask(seen)))
        return pairs // limits.ACTIONS, pairs % limits.ACTIONS

    def _add(self, **parts: Array) -> None:
        for name, values in parts.items():
            self.columns[name].extend(values.ravel())

    def graph(self, stopped: str | None) -> Graph:
        parts = (column.values[:size] for column, size in zip(self.columns.values(), self.finished, strict=True))
        codes, layers, owner, action, degree, keys, terminated, probability = parts
        codes, kinds = codes.reshape(-1, len(self.space)), np.arange(len(layers), dtype=np.int32)
        ended, depth = np.repeat(kinds % 2 == 1, layers), np.repeat(kinds // 2, layers)
        own = np.concatenate([self.space.key(codes[start : start + BATCH]) for start in range(0, len(codes), BATCH)])
        acts, ends = (nodes[np.argsort(own[nodes])] for nodes in (np.flatnonzero(~ended), np.flatnonzero(ended)))
        target, twin = np.empty(len(keys), np.int32), np.zeros(len(codes), bool)
        for nodes, edges in ((acts, ~terminated), (ends, terminated)):
            target[edges] = nodes[np.searchsorted(own[nodes], keys[edges])]
        twin[ends] = locate(own[acts], own[ends])[1]
        moves = Moves(len(codes), owner, action, degree, target, probability)
        return Graph(self.noise, codes, ended, twin, depth, np.append(acts, ends), self.initial, moves, stopped)
