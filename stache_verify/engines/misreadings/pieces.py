"""Branch and bound over the sensor errors of some rows of a log. The rows are the roots of one tree."""

from abc import abstractmethod

import numpy as np

from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch, examine
from stache_verify.engines.branch.tree import OPEN, SplitTree
from stache_verify.engines.misreadings.flips import Flips
from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.kinds.misreadings import GapBounds, MisreadRows, all_moves, moves_in
from stache_verify.kernel.network.enclosure import Choices
from stache_verify.results.sensor_audit import FLIPPABLE
from stache_verify.space.cells import Cells

_MOST_FOR_A_ROW = 1024  # the most boxes that are bounded for one row
_LEAST_ROUND = 16  # a round splits at least this many boxes, if so many are open
_SPARE = 1e-9  # a proof must hold with this share of a gap's fall to spare, since the kernel may round differently


class Pieces(Goal):
    """A box whose bound is too loose is tried at its worst corner, and then halved. The most urgent box goes first.

    `model` holds the log's `rows`. A cell has a column for each factor, and then one that says which row it is of.
    """

    round_share = 8  # a round splits one in so many of the open boxes

    def __init__(self, flips: Flips, rows: Ints, model: MisreadRows, choices: Choices, allowance: float) -> None:
        """At most about `allowance` boxes are bounded in all."""
        places = np.arange(len(rows))
        whole = Cells(*(np.column_stack((ends, places)) for ends in all_moves(model.sensors, model.rows)))
        super().__init__(SplitTree(whole), flips.subject.budget)
        self.flips, self.rows, self.model, self.choices, self.allowance = flips, rows, model, choices, allowance
        self.spent = np.where(model.readable, 0, _MOST_FOR_A_ROW)  # the boxes bounded so far for each row
        self.loose = np.zeros(len(rows), np.int64)  # how many of each row's leaves have too loose a bound

    @abstractmethod
    def urgency(self, owners: Ints, bounds: GapBounds) -> Floats:
        """(boxes, gaps): positive where the bound is too loose, and higher where a split should come sooner."""

    def is_open(self, owners: Ints) -> Mask:
        return self.spent[owners] < _MOST_FOR_A_ROW

    def gained(self) -> Mask:
        """The rows whose splits may have improved their bounds, so that the kernel should check their leaves."""
        return self.spent > 1

    def search(self) -> None:
        """Grow the tree. The flips and moves that are found on the way are added to `flips`."""
        roots = np.flatnonzero(self.is_open(np.arange(len(self.rows))))
        examine(self, roots, self.tree.whole[roots])
        branch(self)

    def cover(self) -> list[Entry]:
        """The tree so far, for the kernel to check. Rows that `gained` leaves out are single open leaves."""
        cover: list[Entry] = []
        for root, gained in enumerate(self.gained().tolist()):
            entries = self.tree.entries([root]) if gained else []
            cover += [entry if entry[0] == "split" else ["bounded"] for entry in entries] or [OPEN]
        return cover

    def choose(self) -> Splits | None:
        if not self.frontier or self.examined >= self.allowance:
            return None
        wanted = max(_LEAST_ROUND, len(self.frontier.waiting()) // self.round_share)
        splits = self.frontier.take_best(int(min(wanted, (self.allowance - self.examined) / 2 + 1)))
        splits = splits[self.is_open(splits.cells.lo[:, -1])]
        np.subtract.at(self.loose, splits.cells.lo[:, -1], 1)
        return splits

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        self.spent += np.bincount(cells.lo[:, -1], minlength=len(self.spent))
        found = [Splits.none(cells)]
        for part in batches(np.arange(len(nodes)), self.model.batch):
            self.budget.tick()
            with np.errstate(all="ignore"):
                found.append(self._bound(nodes[part], cells[part]))
        return Splits.join(found)

    def _bound(self, nodes: Ints, cells: Cells) -> Splits:
        owners, (lo, hi), sensors = cells.lo[:, -1], cells.box, self.model.sensors
        bounded = BoundedCells(self.model.boxes(owners, lo, hi), self.choices, self.budget.tick)
        bounds = self.model.bound(owners, bounded.enclosure)
        urgency = np.nan_to_num(self.urgency(owners, bounds))
        loose = np.flatnonzero(urgency.max(axis=1) > 0)
        np.add.at(self.loose, owners[loose], 1)
        worst = loose * urgency.shape[1] + urgency[loose].argmax(axis=1)
        suspects, columns = bounded.advice(bounds.claims, bounds.least, worst, hi - lo)
        upper = (2 * suspects > (bounded.sets.lo + bounded.sets.hi)[loose])[:, sensors.columns]
        low, high = moves_in(sensors, lo[loose], hi[loose])
        self.flips.attempt(self.rows[owners[loose]], np.where(upper, high, low))
        splits = Splits.halves(nodes[loose], cells[loose], columns, urgency[loose].max(axis=1))
        return splits[np.flatnonzero((lo < hi)[loose].any(axis=1))]


class KeepAction(Pieces):
    """The goal that each row keeps its action under every misreading. The boxes nearest to a proof go first."""

    round_share = 2

    def urgency(self, owners: Ints, bounds: GapBounds) -> Floats:
        room = bounds.falls + bounds.slack
        nearness = np.where(room > 0, room / bounds.falls, 0)
        failed = ~(bounds.slack > _SPARE * bounds.falls)
        worst = np.where(failed, np.nan_to_num(nearness), np.inf)
        # A box that is a little further from a proof needs many times the splits. Rows that had many boxes go later.
        urgency = (1e-3 + worst) ** 8 / self.spent[owners, None]
        return np.where(failed & (worst == worst.min(axis=1, keepdims=True)), urgency, 0)

    def is_open(self, owners: Ints) -> Mask:
        return super().is_open(owners) & (self.flips.table.verdicts[self.rows[owners]] != FLIPPABLE)

    def gained(self) -> Mask:
        """Only the rows that the search has proved."""
        return self.loose == 0


class NarrowRows(Pieces):
    """The goal that each row's proved deviations are near its found ones. The widest bracket goes first."""

    @staticmethod
    def enough(flips: Flips, rows: Ints) -> Floats:
        """For these rows: the upper bound on each deviation at or below which no further split is wanted."""
        return 1.05 * flips.table.found[rows] + 0.01 * flips.largest

    def urgency(self, owners: Ints, bounds: GapBounds) -> Floats:
        enough, true = self.enough(self.flips, self.rows[owners]), self.model.at_true_rows[owners]
        rounding = true + np.roll(true, true.shape[1] // 2, axis=1)  # no split removes this part of a bound
        return bounds.falls - 2 * rounding - np.tile(enough, true.shape[1] // enough.shape[1])


class NarrowLargest(NarrowRows):
    """The goal that the largest proved deviation over all rows is near the largest found one."""

    @staticmethod
    def enough(flips: Flips, rows: Ints) -> Floats:
        return np.tile(1.01 * flips.largest, (len(rows), 1))
