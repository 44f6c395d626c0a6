"""The open cells of a search, and the order in which they are bounded."""

import numpy as np

from stache_verify.space.arrays import Floats, Ints
from stache_verify.space.cells import Cells

_WINDOW = 16  # batches: only so many of the newest cells compete to be the most suspicious


class Queue:
    """Half of a batch is the oldest cells, which are the largest, so a run cut short has proved the most that it can.

    The other half is the most suspicious. Depth first alone would get trapped on the rim of a violation, and breadth
    first alone takes long to reach a small one.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[Ints, Cells, Floats]] = []  # oldest first

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, nodes: Ints, cells: Cells, suspicion: Floats | None = None) -> None:
        if len(nodes):
            self._parts.append((nodes, cells, np.zeros(len(nodes)) if suspicion is None else suspicion))

    def extend(self, other: "Queue") -> None:
        self._parts += other._parts

    def take(self, most: int) -> tuple[Ints, Cells]:
        oldest = self._from_end(0, most // 2)
        if not self._parts:
            return oldest[:2]
        nodes, cells, suspicion = self._from_end(-1, _WINDOW * most)
        chosen = np.zeros(len(nodes), bool)
        chosen[np.argsort(-suspicion, kind="stable")[: most - len(oldest[0])]] = True
        self.add(nodes[~chosen], cells[~chosen], suspicion[~chosen])
        return np.concatenate((oldest[0], nodes[chosen])), Cells.join([oldest[1], cells[chosen]])

    def _from_end(self, end: int, most: int) -> tuple[Ints, Cells, Floats]:
        """Removes up to so many cells from the oldest end (0) or the newest (-1), and gives them in their order."""
        parts = [self._parts.pop(end)]
        while self._parts and sum(len(part[0]) for part in parts) < most:
            parts.insert(len(parts) if end == 0 else 0, self._parts.pop(end))
        nodes, suspicion = np.concatenate([part[0] for part in parts]), np.concatenate([part[2] for part in parts])
        cells = Cells.join([part[1] for part in parts])
        taken, left = (slice(most), slice(most, None)) if end == 0 else (slice(-most, None), slice(-most))
        if len(nodes) > most:
            self._parts.insert(0 if end == 0 else len(self._parts), (nodes[left], cells[left], suspicion[left]))
        return nodes[taken], cells[taken], suspicion[taken]
