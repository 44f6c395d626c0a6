"""Step 6: what a bounded cell lists becomes linear claims on a graph, all of which must hold.

A cell's claims come in this order: one for each beaten action, by the place of its score, and
then one for each sign, as listed.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from .bounds import Claims
from .reading import Array, Json, require

Listed = list[list[int]]  # one list for each cell


def spans(heads: Sequence[int]) -> list[slice]:
    """Where each head's scores lie among the joined ones."""
    return [slice(*ends) for ends in pairwise(accumulate(heads, initial=0))]


def flattened(listed: Listed) -> tuple[Array, Array]:
    """Every number, after the row of its cell."""
    rows = np.repeat(np.arange(len(listed)), [len(numbers) for numbers in listed])
    return rows, np.array([number for numbers in listed for number in numbers], np.int64)


def contenders(heads: Sequence[int], listed: Listed) -> tuple[Array, Array]:
    """(cells, scores): the actions that may win, and the leader of each one's head.

    The first that is listed of a head is its leader. If none is, any of them may win.
    """
    rows, scores = flattened(listed)
    require(((scores >= 0) & (scores < sum(heads))).all(), "a cell lists an unknown action")
    possible = np.ones((len(listed), sum(heads)), bool)
    leaders = np.zeros(possible.shape, np.int64)
    for head in spans(heads):
        own = np.flatnonzero((head.start <= scores) & (scores < head.stop))
        cells, first = np.unique(rows[own], return_index=True)
        possible[cells, head], leaders[cells, head] = False, scores[own[first], None]
    possible[rows, scores] = True
    return possible, leaders


def leading(heads: Sequence[int], listed: Listed, width: int) -> Claims:
    """That each leader beats the actions of its head that are not listed."""
    possible, leaders = contenders(heads, listed)
    rows, rivals = np.nonzero(~possible)
    weights, each = np.zeros((len(rows), width)), np.arange(len(rows))
    weights[each, leaders[rows, rivals]], weights[each, rivals] = 1, -1
    return Claims(rows, weights, np.zeros(len(rows)), np.ones(len(rows), bool))


def joined(*parts: Claims) -> Claims:
    return Claims(*map(np.concatenate, zip(*parts, strict=True)))


def beside(first: Json, second: Json) -> Json:
    """Two graphs on the same features, as one. Its outputs are the first's, then the second's."""
    alike = list(first["linear"]) == list(second["linear"]) and first["tabled"] == second["tabled"]
    require(alike, "a cell is marked bounded, but the policies see the factors in different ways")
    offset, nodes, ends = np.append(first["offset"], second["offset"]), [], []
    picks = np.split(np.eye(len(offset)), [len(first["offset"])])
    for graph, pick in zip((first, second), picks, strict=True):
        nodes.append(_copying(pick, [0]))
        shift = len(nodes)
        nodes += [n | {"operands": [i + shift for i in n["operands"]]} for n in graph["nodes"]]
        ends.append(len(nodes))
    width = first["width"] + second["width"]
    return first | {
        "nodes": [*nodes, _copying(np.eye(width), ends)],
        "width": width,
        "offset": offset,
        "matrix": np.hstack((first["matrix"], second["matrix"])),
        "stretch": max(first["stretch"], second["stretch"]),
    }


def with_codes(graph: Json, divisors: dict[int, int]) -> Json:
    """With more outputs: the codes of some linear factors, each divided by a power of two."""
    if not divisors:
        return graph
    matrix = np.zeros((len(graph["matrix"]), len(divisors)))
    for place, (column, divisor) in enumerate(divisors.items()):
        matrix[list(graph["linear"]).index(column), place] = 1 / divisor
    codes = {"nodes": [], "width": len(divisors), "offset": 0 * matrix[0], "matrix": matrix}
    return beside(graph, graph | codes)


def _copying(weight: Array, operands: list[int]) -> Json:
    step = {"weight": weight, "bias": np.zeros(len(weight)), "exact": True, "spare": 0}
    return {"operation": "affine", "operands": operands} | step
