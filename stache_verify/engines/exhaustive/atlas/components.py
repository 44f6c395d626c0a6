"""Robustness regions as connected components: neighbours that take the same action are joined, a factor at a time."""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.exhaustive.atlas.transform import axes
from stache_verify.kernel.arrays import Array, Ints, States, Tick
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

Edges = Iterator[tuple[Array, Array]]  # batches of edges, as the component labels at their two ends

_PIECE = 1 << 20  # entries handled at a time


def dense_components(space: Space, actions: Array, frozen: tuple[int, ...], tick: Tick) -> tuple[Array, Ints]:
    """Each state's component, and each component's size. `actions` is by rank, and all invalid states share a value."""
    starts, last = np.ones(space.size, bool), space.factors[-1]
    # Runs along the last factor are joined from the start, which spares most edges.
    if last.kind != "categorical" and len(space) - 1 not in frozen:
        starts[1:] = actions[1:] != actions[:-1]
        starts[:: last.size] = True
    labels = np.cumsum(starts, dtype=np.int32)
    labels -= 1
    for _, factor, shape in reversed(list(axes(space, frozen))):
        tick()
        _merge(labels, _line_edges(factor, actions.reshape(shape), labels.reshape(shape)))
    return labels, _sizes(labels)


def _line_edges(factor: Factor, actions: Array, labels: Array) -> Edges:
    if factor.kind == "categorical":  # all its values are neighbours, so sort equal actions together
        order = np.argsort(actions, axis=1, kind="stable")
        actions, labels = np.take_along_axis(actions, order, 1), np.take_along_axis(labels, order, 1)
    ends = [(slice(-1), slice(1, None))] + [(slice(1), slice(-1, None))] * (factor.kind == "cyclic")
    for lower, upper in ends:
        joined = (actions[:, lower] == actions[:, upper]) & (labels[:, lower] != labels[:, upper])
        a, b = labels[:, lower][joined], labels[:, upper][joined]
        fresh = np.ones(len(a), bool)
        fresh[1:] = (a[1:] != a[:-1]) | (b[1:] != b[:-1])
        yield a[fresh], b[fresh]


def sparse_components(
    space: Space, states: States, actions: Array, frozen: tuple[int, ...], tick: Tick
) -> tuple[Array, Ints]:
    """Like `dense_components`, for a list of all the valid states."""
    labels = np.arange(len(states), dtype=np.int32)
    for column, factor, _ in axes(space, frozen):
        tick()
        codes, rest = states[:, column], states.copy()
        rest[:, column] = 0
        line = space.key(rest)
        order = np.lexsort((codes, actions, line))
        _merge(labels, _listed_edges(factor, line[order], actions[order], codes[order], labels[order]))
    return labels, _sizes(labels)


def _listed_edges(factor: Factor, line: Array, actions: Array, codes: Ints, labels: Array) -> Edges:
    """The edges along one factor. The arrays are sorted by `line` (the other factors' values), action, then code."""
    together = (line[1:] == line[:-1]) & (actions[1:] == actions[:-1])
    joined = together & (factor.distance(codes[1:], codes[:-1]) == 1)
    yield labels[:-1][joined], labels[1:][joined]
    if factor.kind == "cyclic":
        first, last = np.flatnonzero(np.append(True, ~together)), np.flatnonzero(np.append(~together, True))
        closed = codes[last] - codes[first] == factor.size - 1
        yield labels[first[closed]], labels[last[closed]]


def _merge(labels: Array, edges: Edges) -> None:
    """Join the components that the edges connect, in place. Labels stay in the order of their first states."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    a, b = map(np.concatenate, zip(*edges, strict=True))
    if len(a):
        count = int(labels.max()) + 1
        merged = connected_components(coo_array((np.ones(len(a), bool), (a, b)), (count, count)), directed=False)[1]
        for start in range(0, len(labels), _PIECE):
            labels[start : start + _PIECE] = merged[labels[start : start + _PIECE]]


def _sizes(labels: Array) -> Ints:
    sizes = np.zeros(int(labels.max()) + 1, np.int64)
    np.add.at(sizes, labels, 1)
    return sizes
