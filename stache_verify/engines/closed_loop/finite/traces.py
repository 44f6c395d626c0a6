"""Witnesses: shortest paths and loops in the graph, and the misreading that leads the policy along each step."""

from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.finite.graph import NO_ACTION, Graph, Moves
from stache_verify.kernel.arrays import Array, Ints, Mask, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.results.proof import Step, Witness
from stache_verify.runtime import limits

_LOOP_WORK = 20_000_000  # edges that the search for the shortest loop may visit, beyond its first try
_CALL_WORK = 10_000  # the fixed cost of one try, in edges


class Paths:
    """Shortest paths from some source nodes. An unreachable node's distance is set to the number of nodes."""

    def __init__(self, adjacency: Any, sources: Array) -> None:
        from scipy.sparse.csgraph import dijkstra

        distance, self._parent, _ = dijkstra(
            adjacency, indices=sources, unweighted=True, min_only=True, return_predecessors=True
        )
        self.distance: Ints = np.minimum(distance, len(distance)).astype(np.int64)

    def to_nearest(self, wanted: Array) -> list[int]:
        """The path to the nearest of the wanted nodes; empty if none is reachable."""
        if not len(wanted) or self.distance[wanted].min() == len(self.distance):
            return []
        path, parent = [int(wanted[self.distance[wanted].argmin()])], self._parent.data
        while parent[path[-1]] >= 0:
            path.append(parent[path[-1]])
        return path[::-1]


def shortest_lasso(adjacency: Any, paths: Paths, ended: Mask, under: int) -> list[int]:
    """A walk of fewer than `under` distinct nodes whose last entry repeats an earlier one; empty if none is found.

    Entry points are tried in the order of a lower bound on the length. That is exact for deterministic dynamics
    without noise; elsewhere the shortest loop takes a search from every node, so the effort is capped.
    """
    from scipy.sparse.csgraph import connected_components

    _, component = connected_components(adjacency, connection="strong")
    source, target = adjacency.nonzero()
    inner = component[source] == component[target]
    sizes = np.bincount(component)
    edges = np.bincount(component[source[inner]], minlength=len(sizes))
    cycle = np.where(adjacency.diagonal(), 1, np.where(edges == sizes, sizes, 2)[component])
    entries = np.flatnonzero((edges[component] > 0) & ~ended & (paths.distance < len(ended)))
    least, best = paths.distance + cycle, []
    for entry in entries[np.argsort(least[entries], kind="stable")][: 1 + _LOOP_WORK // (len(source) + _CALL_WORK)]:
        if least[entry] >= under:
            break
        around = Paths(adjacency, entry).to_nearest(source[target == entry])
        walk = _until_repeat([*paths.to_nearest(entry[None])[:-1], *around, int(entry)])
        if len(walk) - 1 < under:
            best, under = walk, len(walk) - 1
    return best


def _until_repeat(walk: list[int]) -> list[int]:
    first: dict[int, int] = {}
    return walk[: next(step for step, node in enumerate(walk) if first.setdefault(node, step) != step) + 1]


def slowest_path(moves: Moves, ranks: Ints, start: int, steps: int) -> list[int]:
    """A path of this many steps along which the rank falls by exactly one at each step."""
    source, following, path = moves.source, np.zeros(moves.nodes, np.int64), [start]
    slow = ranks[moves.target] == ranks[source] - 1
    following[source[slow]] = moves.target[slow]
    for _ in range(steps):
        path.append(int(following[path[-1]]))
    return path


def witness(
    subject: Subject, graph: Graph, moves: Moves, walk: list[int], broken: Condition, last: Mask | None = None
) -> Witness:
    """The walk as a witness, with the reading and the action at each step.

    If `last` is given, the walk ends with one of those choices, and `broken` holds there. Otherwise `broken` holds at
    every step.
    """
    loop = walk.index(walk[-1]) if walk.index(walk[-1]) < len(walk) - 1 else None
    path = np.array(walk if loop is None else walk[:-1])
    following, position = np.full(moves.nodes, -1), np.zeros(moves.nodes, np.int64)
    following[walk[:-1]], position[path] = walk[1:], np.arange(len(path))
    usable = np.logical_or.reduceat(moves.target == following[moves.source], moves.starts)
    if loop is None:
        usable |= (moves.owner == walk[-1]) & (True if last is None else last)
    usable &= moves.action != NO_ACTION

    space, states, terminated = subject.space, graph.states(path), bool(graph.ended[walk[-1]])
    wanted = position[moves.owner[usable]] * limits.ACTIONS + moves.action[usable]
    seen = _misreadings(
        subject, graph, states[: len(path) - terminated], wanted, broken, 0 if last is None else len(path) - 1
    )
    steps = [
        Step(space.state(state), subject.action_name(action), None if (shown == state).all() else space.state(shown))
        for state, shown, action in zip(states, seen, subject.oracle.ask(seen), strict=False)
    ]
    if terminated:
        steps.append(Step(space.state(states[-1]), None))
    return Witness(steps[-1].state, steps[-1].action, tuple(steps), steps[-1].seen, loop, terminated)


def _misreadings(subject: Subject, graph: Graph, states: States, wanted: Ints, broken: Condition, first: int) -> States:
    """For each state, the nearest reading (itself, if possible) at which the policy takes a `wanted` action.

    From the row `first` on, the policy's scores at that reading must also make `broken` hold.
    """
    best, distances = states.copy(), np.full(len(states), np.iinfo(np.int64).max)
    for rows, seen in graph.noise.around(states):
        distance = subject.space.distance(states[rows], seen)
        better = np.isin(rows * limits.ACTIONS + subject.oracle.ask(seen), wanted) & (distance < distances[rows])
        if broken.forms:
            better &= (rows < first) | subject.meets(broken, states[rows], seen)
        found = np.flatnonzero(better)[np.argsort(distance[better], kind="stable")]
        found = found[np.unique(rows[found], return_index=True)[1]]
        best[rows[found]], distances[rows[found]] = seen[found], distance[found]
    return best
