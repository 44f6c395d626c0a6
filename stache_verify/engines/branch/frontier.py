"""The leaves of a search that are still open, and the orders in which a goal may take them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints
from stache_verify.space.cells import Cells

_WINDOW = 16  # `take_mixed` looks for high priorities among this many rounds' worth of the newest leaves


@dataclass(frozen=True)
class Splits:
    """Open leaves. Each would be split in its column, into the codes up to its cut and those past it."""

    nodes: Ints
    cells: Cells
    columns: Ints
    cuts: Ints
    priority: Floats  # the higher, the sooner

    @staticmethod
    def halves(nodes: Ints, cells: Cells, columns: Ints, priority: Floats | None = None) -> "Splits":
        place = np.arange(len(nodes)), columns
        cuts = cells.lo[place] + (cells.hi[place] - cells.lo[place]) // 2
        return Splits(nodes, cells, columns, cuts, np.zeros(len(nodes)) if priority is None else priority)

    @staticmethod
    def none(cells: Cells) -> "Splits":
        """No splits, for cells with as many factors as these."""
        return Splits.halves(np.zeros(0, np.int64), cells[:0], np.zeros(0, np.int64))

    @staticmethod
    def join(parts: "list[Splits]") -> "Splits":
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ("columns", "cuts", "priority"))
        return Splits(np.concatenate([p.nodes for p in parts]), Cells.join([p.cells for p in parts]), *arrays)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: Array | slice) -> "Splits":
        return Splits(self.nodes[rows], self.cells[rows], self.columns[rows], self.cuts[rows], self.priority[rows])


def neighbourhoods(lo: Ints, hi: Ints, most: int) -> Iterator[Ints]:
    """The rows of some leaves of a split tree, in batches of at most `most` that lie close together.

    A batch is halved along the factor in which it spans the most cell widths, between cells if that is possible.
    """
    pending = [np.arange(len(lo))]
    while pending:
        if len(rows := pending.pop()) <= most:
            yield rows
            continue
        order = rows[np.argsort(lo[rows], axis=0, kind="stable")]
        first, last = np.take_along_axis(lo, order, 0), np.take_along_axis(hi, order, 0)
        reached, before = np.maximum.accumulate(last), np.arange(1, len(rows))[:, None]
        lengths = (reached[-1] - first[0] + 1) / (last - first + 1).mean(axis=0)
        merit = lengths * np.minimum(before, len(rows) - before) * np.where(reached[:-1] < first[1:], 1, 0.01)
        place, column = np.unravel_index(merit.argmax(), merit.shape)
        pending += np.split(order[:, column], [place + 1])


class Frontier:
    """The open leaves of a search. A `take` method removes the leaves that it returns, and fails if there are none."""

    def __init__(self) -> None:
        self._parts: list[Splits] = []  # oldest first

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, splits: Splits) -> None:
        if len(splits):
            self._parts.append(splits)

    def extend(self, other: "Frontier") -> None:
        self._parts += other._parts

    def waiting(self) -> Splits:
        """All the open leaves, without removing them."""
        self._parts = [Splits.join(self._parts)] if len(self._parts) > 1 else self._parts
        return self._parts[0]

    def take(self, rows: Ints) -> Splits:
        """These rows of `waiting`, in this order."""
        every, self._parts = self.waiting(), []
        self.add(every[np.delete(np.arange(len(every)), rows)])
        return every[rows]

    def take_oldest(self, most: int) -> Splits:
        """Breadth first."""
        return self._from_end(most, newest=False)

    def take_best(self, most: int) -> Splits:
        return self.take(np.argsort(-self.waiting().priority, kind="stable")[:most])

    def take_mixed(self, most: int) -> Splits:
        """Up to `most` leaves. Half are the oldest and so the largest: a search cut short has then proved the most.

        The other half have the highest priority among the newest. Depth first alone would get trapped on the rim of a
        violation, and breadth first alone takes long to reach a small one.
        """
        oldest = self.take_oldest(-(-most // 2))
        if not self._parts:
            return oldest
        newest = self._from_end(_WINDOW * most, newest=True)
        chosen = np.zeros(len(newest), bool)
        chosen[np.argsort(-newest.priority, kind="stable")[: most - len(oldest)]] = True
        self.add(newest[~chosen])
        return Splits.join([oldest, newest[chosen]])

    def take_neighbours(self, most: int) -> Splits:
        """Up to `most` of the oldest leaves, which lie close together. Their children then wait together too."""
        parts = [self._parts.pop(0)]
        while self._parts and 2 * sum(map(len, parts)) < most:
            parts.append(self._parts.pop(0))
        oldest = Splits.join(parts)
        first, *others = (oldest[rows] for rows in neighbourhoods(*oldest.cells.box, most))
        self._parts[:0] = others
        return first

    def _from_end(self, most: int, newest: bool) -> Splits:
        parts, count = [], 0
        while self._parts and count < most:
            parts.append(self._parts.pop(-1 if newest else 0))
            count += len(parts[-1])
        found = parts[0] if len(parts) == 1 else Splits.join(parts[::-1] if newest else parts)
        if count > most:
            self._parts.insert(len(self._parts) if newest else 0, found[:-most] if newest else found[most:])
        return found[-most:] if newest else found[:most]
