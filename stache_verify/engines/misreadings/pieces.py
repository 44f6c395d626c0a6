"""The goal that each row of a log keeps its action under every misreading. The rows are the roots of one tree."""

import numpy as np

from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch, examine
from stache_verify.engines.branch.tree import OPEN, Entry, SplitTree
from stache_verify.engines.misreadings.flips import Flips
from stache_verify.kernel.arrays import Ints, Mask, batches
from stache_verify.kernel.kinds.misreadings import StableRows, all_moves, moves_in
from stache_verify.space.cells import Cells

PIECES = 1024  # boxes that are bounded for one row before it is left undecided
_BOUNDED: Entry = ["bounded"]


def margin_of(rows: StableRows) -> Margin:
    """The margin for an attack on the rows' misreadings, in which box i holds the misreadings of row i."""
    count = rows.constants.shape[1]
    each = Threats((), np.arange(count)[:, None], np.ones((1, count), bool), rows.weights, rows.constants)

    def codes(states: Ints, owners: Ints) -> np.ndarray:
        return rows.moved(owners, moves_in(rows.sensors, states, states)[0], 0)

    return Margin(rows.graph, lambda _, owners: each[owners], codes)


class Pieces(Goal):
    """Branch and bound over sensor errors. A box that its bound leaves open is tried at its worst corner, then halved.

    A cell's last column is the index of its row, not a distance.
    """

    def __init__(self, rows: StableRows, flips: Flips) -> None:
        numbers = np.arange(len(rows.rows))
        whole = Cells(*(np.column_stack((ends, numbers)) for ends in all_moves(rows.sensors, rows.rows)))
        super().__init__(SplitTree(whole), flips.subject.budget)
        self.rows, self.flips, self._spent = rows, flips, np.where(rows.readable, 0, PIECES)
        self._batch = rows.graph.batch(2**18)

    def cover(self) -> list[Entry]:
        """The tree for the kernel. The flips that turn up on the way are added to `flips`."""
        roots = np.flatnonzero(self._is_open(np.arange(len(self._spent))))
        examine(self, roots, self.tree.whole[roots])
        branch(self)
        for root in np.flatnonzero(~self._is_open(np.arange(len(self._spent)))).tolist():
            self.tree.close(root, OPEN)
        return self.tree.entries()

    def choose(self) -> Splits | None:
        if not self.frontier:
            return None
        splits = self.frontier.take_oldest(self.most_cells)
        return splits[self._is_open(splits.cells.lo[:, -1])]

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        owners, (lo, hi), sensors = cells.lo[:, -1], cells.box, self.rows.sensors
        closed, columns, upper = np.zeros(len(nodes), bool), (hi - lo).argmax(axis=1), np.zeros(lo.shape, bool)
        for part in batches(np.arange(len(nodes)), self._batch):
            self.budget.tick()
            with np.errstate(all="ignore"):
                closed[part], failed, columns[failed], upper[failed] = self._bound(part, owners, lo, hi)
        for node in nodes[closed].tolist():
            self.tree.close(node, _BOUNDED)
        low, high = moves_in(sensors, lo[~closed], hi[~closed])
        self.flips.attempt(owners[~closed], np.where(upper[~closed][:, sensors.columns], high, low))
        self._spent += 2 * np.bincount(owners[~closed], minlength=len(self._spent))
        self._spent[owners[~closed & (lo == hi).all(axis=1)]] = PIECES
        return Splits.halves(nodes, cells, columns)[~closed & self._is_open(owners)]

    def _is_open(self, rows: Ints) -> Mask:
        """Whether each row is still undecided: not known to flip, and not given up."""
        return ~self.flips.found[rows] & (self._spent[rows] < PIECES)

    def _bound(self, part: Ints, owners: Ints, lo: Ints, hi: Ints) -> tuple[Mask, Ints, Ints, Mask]:
        """For the boxes in `part`: (which are closed, those with a failed claim, factor to halve, worst corner).

        The last two are for the failed boxes. The corner is a mask of the factors in which it is at the upper end.
        """
        owners, lo, hi, world = owners[part], lo[part], hi[part], self.rows.world
        bounded, claims = BoundedCells(self.rows.boxes(owners, lo, hi)), self.rows.claims(owners)
        enclosure, output = bounded.enclosure, bounded.enclosure.output
        if not world.controls:
            claims = claims._replace(constants=-enclosure.required_lead[claims.rows])
        bound = (found := bounded.least(claims)).bound
        if world.controls:  # a final clip's range is tighter than its linear relaxation
            ends = np.where(claims.weights > 0, output.low[claims.rows], output.high[claims.rows])
            bound = np.fmax(bound, (claims.weights * ends).sum(axis=1) + claims.constants - bounded.spare(claims))
        failed = np.flatnonzero(~(bound > 0))
        failed = failed[np.argsort(bound[failed], kind="stable")]
        rows, worst = np.unique(claims.rows[failed], return_index=True)
        closed = enclosure.finite & ~np.isin(np.arange(len(part)), rows)
        if world.ledger is not None:
            world.ledger.record(enclosure, claims.take(np.flatnonzero(closed[claims.rows])), [{}] * len(part))
        suspects, columns = bounded.advice(claims, found, failed[worst], hi - lo)
        return closed, part[rows], columns, 2 * suspects > (bounded.sets.lo + bounded.sets.hi)[rows]
