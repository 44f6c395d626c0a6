"""The split tree that an engine grows. Its leaves, open or closed, are disjoint cells that together fill its roots."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.covers.splits import Entry, walk
from stache_verify.space.cells import Cells

OPEN: Entry = ["open"]
OUTSIDE: Entry = ["outside"]


def bounded_entry(reach: int, lists: Iterable[list[int]], hints: dict[str, Any]) -> Entry:
    """The entry of a cell that bounds closed up to the distance `reach`. `lists` name the claims that were proved."""
    return ["bounded", reach, *lists, *([hints] if hints else [])]


class SplitTree:
    def __init__(self, whole: Cells) -> None:
        """Each of these cells is a root, whose node number is its row. Most trees have one root."""
        self.whole = whole
        self._entries: list[Entry] = [OPEN] * len(whole)
        self._left: dict[int, int] = {}  # each split node's left child. The right child's number is one higher

    def split(self, nodes: Ints, cells: Cells, columns: Ints, cuts: Ints) -> tuple[Ints, Cells]:
        """Split open leaves, and return the children's nodes and cells. Rows 2i and 2i + 1 come from `nodes[i]`."""
        first = len(self._entries)
        self._entries += [OPEN] * (2 * len(nodes))
        for i, (node, column, cut) in enumerate(zip(nodes.tolist(), columns.tolist(), cuts.tolist(), strict=True)):
            self._left[node] = first + 2 * i
            self._entries[node] = ["split", column, cut]
        return np.arange(first, len(self._entries)), cells.split(columns, cuts)

    def split_one(self, node: int, cell: Cells, column: int, cut: int) -> list[tuple[int, Cells]]:
        nodes, cells = self.split(np.array([node]), cell, np.array([column]), np.array([cut]))
        return [(int(nodes[i]), cells[i : i + 1]) for i in (0, 1)]

    def close(self, node: int, entry: Entry) -> None:
        """Make the node a leaf, whatever was below it."""
        self._entries[node] = entry

    def entries(self, roots: list[int] | None = None) -> list[Entry]:
        """The nodes' entries in preorder, lower side first, for each of the given `roots` in turn (by default all)."""
        listed, stack = [], list(reversed(roots or range(len(self.whole))))
        while stack:
            node = stack.pop()
            listed.append(self._entries[node])
            if listed[-1][0] == "split":
                stack += (self._left[node] + 1, self._left[node])
        return listed


def leaves(entries: list[Entry], whole: Cells) -> tuple[list[Entry], Cells]:
    """The leaves of a tree, with their cells."""
    found = list(walk(entries, whole.lo, whole.hi))
    lo, hi = np.array([(part.lo, part.hi) for _, part in found]).transpose(1, 0, 2)
    return [entry for entry, _ in found], Cells(lo, hi)


def reasons(entries: list[Entry]) -> dict[str, int]:
    return dict(Counter(entry[0] for entry in entries if entry[0] != "split"))
