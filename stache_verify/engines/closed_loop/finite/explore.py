"""Breadth-first exploration of what the policy reaches, a batch at a time."""

from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.engines.closed_loop.finite.graph import NO_ACTION, Graph, Moves
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.arrays import BATCH, Array, Ints, States, distinct, locate
from stache_verify.space.noise import Noise
from stache_verify.space.statemap import ABSENT, StateMap

_PAIRS = 1 << 14  # stepped at a time; each may have many outcomes


def explore(subject: Subject, dynamics: Dynamics, noise: Noise) -> Graph:
    """If the budget ends, the graph holds the layers that were finished, and says why it `stopped`."""
    search = _Search(subject, dynamics, noise)
    try:
        search.run()
    except STOPS as stop:
        return search.graph(subject.budget.stopped_by(stop))
    return search.graph(None)


class _Column:
    """An array that grows at its end. A list of arrays would cost a hundred bytes for each step of a long chain."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.data = np.dtype(dtype), bytearray()

    def add(self, values: Array) -> None:
        self.data += values.astype(self.dtype, copy=False).tobytes()

    def array(self, size: int) -> Array:
        return np.frombuffer(self.data, self.dtype, size // self.dtype.itemsize)


class _Search:
    def __init__(self, subject: Subject, dynamics: Dynamics, noise: Noise) -> None:
        self.subject, self.space, self.dynamics, self.noise = subject, subject.space, dynamics, noise
        self.start, self.initial = dynamics.initial()
        self.known = (StateMap(self.space), StateMap(self.space))  # acting, ended
        self.expanded = 0
        self.columns = {
            "codes": _Column(np.min_scalar_type(self.space.sizes.max() - 1)),
            "layers": _Column(np.int32),  # how many nodes act and how many have ended, at each depth
            "owner": _Column(np.int32),
            "action": _Column(np.int16),
            "degree": _Column(np.int32),
            "key": _Column(self.space.key(self.start).dtype),
            "terminated": _Column(bool),
            "probability": _Column(np.float64),
        }
        self.known[0].add(self.space.key(self.start), 0)
        self._close_layer(self.start, self.start[:0])

    def run(self) -> None:
        acting, ended = self.start, self.start[:0]
        while len(acting) or len(ended):
            self.subject.budget.stage(f"exploring, {self.expanded:,} states reached")
            found = ([self.start[:0]], [self.start[:0]])
            for start in range(0, len(acting), BATCH):
                self._expand(acting[start : start + BATCH], found)
            if count := len(ended):
                ones, owners = np.ones(count, np.int64), self.expanded + np.arange(count)
                self._add(owner=owners, action=ones * NO_ACTION, degree=ones)
                self._add(key=self.space.key(ended), terminated=ones, probability=ones)
                self.expanded += count
            acting, ended = map(np.concatenate, found)
            self._close_layer(acting, ended)

    def _expand(self, states: States, found: tuple[list[States], list[States]]) -> None:
        if self.expanded + len(states) > limits.REACHABLE_STATES:
            raise Undecided(f"the policy reaches more than the limit of {limits.REACHABLE_STATES:,} states")
        rows, actions = self._choices(states)
        self._add(owner=self.expanded + rows, action=actions)
        self.expanded += len(states)
        for start in range(0, len(rows), _PAIRS):
            self.subject.budget.tick()
            step = self.dynamics.step(states[rows[start : start + _PAIRS]], actions[start : start + _PAIRS])
            keys, ends = self.space.key(step.successors), step.terminated
            self._add(degree=np.bincount(step.source), key=keys, terminated=ends, probability=step.probability)
            for known, news, chosen in zip(self.known, found, (~ends, ends), strict=True):
                if len(edges := chosen.nonzero()[0]):
                    news.append(step.successors[edges[_take_new(known, keys[edges])]])

    def _choices(self, states: States) -> tuple[Ints, Ints]:
        """The distinct (row, action) that the policy can be led to, in order."""
        if not self.noise.total:
            return np.arange(len(states)), self.subject.oracle.ask(states)
        pairs = np.zeros(0, np.int64)
        for rows, seen in self.noise.around(states):
            self.subject.budget.tick()
            pairs = distinct(np.append(pairs, rows * limits.ACTIONS + self.subject.oracle.ask(seen)))
        return pairs // limits.ACTIONS, pairs % limits.ACTIONS

    def _add(self, **parts: Array) -> None:
        for name, values in parts.items():
            self.columns[name].add(values)

    def _close_layer(self, acting: States, ended: States) -> None:
        self._add(codes=np.concatenate((acting, ended)), layers=np.array([len(acting), len(ended)]))
        self.finished = [len(column.data) for column in self.columns.values()]  # in one step, because of Ctrl-C

    def graph(self, stopped: str | None) -> Graph:
        parts = (column.array(size) for column, size in zip(self.columns.values(), self.finished, strict=True))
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


def _take_new(known: StateMap, keys: Array) -> Ints:
    """One position of each key that is not yet known, in the keys' order. They are known afterwards."""
    new = (known.get(keys) == ABSENT).nonzero()[0]
    if len(new) > 1:
        new = new[np.argsort(keys[new], kind="stable")]
        new = new[np.append(True, keys[new[1:]] != keys[new[:-1]])]
    if len(new):
        known.add(keys[new], 0)
    return new
