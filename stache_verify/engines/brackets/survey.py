"""A tree of cells cut into slabs, refined where most states are undecided. Its leaves always bracket the counts."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from stache_verify.engines.bounds.folding import may_pay
from stache_verify.engines.brackets.census import MARKED, UNMARKED, Census
from stache_verify.engines.brackets.cutting import SLABS, Cutter
from stache_verify.engines.branch.frontier import Splits, neighbourhoods
from stache_verify.engines.branch.loop import Goal, branch, examine, split_again
from stache_verify.engines.branch.tree import OPEN, OUTSIDE, SplitTree
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, uncollected
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.language.intervals import Verdicts
from stache_verify.kernel.network.operations import Affine
from stache_verify.runtime import threads
from stache_verify.runtime.budget import Undecided
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import states_in
from stache_verify.space.slabs import NO_SLAB, Slabs

MOST_ASKED = 20_000_000

_QUERIED, _QUERIED_BLINDLY = 64, 4_096  # the most states in a cell that is queried: with bounds, and without
# The time to check some cells, as a share of the time to cut them. It is less if they are folded: the check reuses the
# search's folds.
_CHECK_SHARE, _CHECK_SHARE_FOLDED = 0.6, 0.4
_LEAST_ROUND, _ROUND = 16, 8  # a round splits an eighth of the candidate leaves, and at least 16
# If the network may be folded, a round splits half the candidates once they fill 4 batches, since a fold needs many
# cells that lie close together.
_DENSE_ROUND, _DENSE_FROM = 2, 4
# In multiplications: the default total (about two seconds, with the check), and each cell's fixed cost.
_DEFAULT_WORK, _CELL_OVERHEAD = 2.4e9, 200_000


@dataclass(frozen=True)
class SurveyedLeaves:
    """The leaves, a row each. A queried cell whose states are all of one kind counts as one slab of that kind."""

    nodes: Ints
    lo: Ints  # each cell's lower ends, as in `Cells`
    hi: Ints
    spans: Ints
    ends: Ints
    kinds: Ints  # (n, slabs): MARKED or UNMARKED, or -1 where there is no slab
    lists: Array  # (n, slabs): each slab's proved claims, as a certificate lists them
    hints: Array  # how the kernel is to bound the cell's slabs
    amounts: Array  # (n, slabs): each slab's exact volume
    queried: Mask
    sure: Mask  # whether all the states in `counts` are known to be in the scope
    volumes: Array  # an upper bound on the cell's states in the scope
    counts: Array  # (n, 2): the states proved to be of each kind
    least: Floats  # (n, 2): the lower bound for each kind, as a share of the whole volume
    most: Floats
    columns: Ints  # the next split: this factor, or -1 for none, after the code in `cuts`
    cuts: Ints
    second: Ints  # a factor in which both halves are then halved, or -1
    promise: Floats  # from 0 to 1: low where one split will decide little

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def cells(self) -> Cells:
        return Cells(self.lo, self.hi)

    @property
    def splittable(self) -> Mask:
        return self.columns >= 0

    def bracket(self, kind: int) -> tuple[int, int]:
        """At least and at most so many states of the scope are of this kind."""
        return int(self.counts[self.sure, kind].sum()), int((self.volumes - self.counts[:, 1 - kind]).sum())


class _Cut(NamedTuple):
    scope: Verdicts
    volumes: Array  # 0 for a cell outside the scope
    queried: Mask  # the cells that are small enough to query
    cutter: Cutter  # has cut the other cells in the scope into slabs
    amounts: Array  # the volume of each of those slabs


class CellSurvey(Goal):
    """The goal that few states are left undecided. No leaf is ever closed for good: each may be split again."""

    most_cells = 1_000_000

    def __init__(self, census: Census) -> None:
        super().__init__(SplitTree(census.whole), census.budget)
        self.census, self.space = census, census.space
        self.volume = self.space.volume(*census.whole.box)
        self._asked, self._rounds, self._kept = 0, iter(list[Ints]()), list[SurveyedLeaves]()
        nodes = [node for wiring in census.wirings for node in wiring.network.nodes]
        weights = sum(node.operation.products for node in nodes if isinstance(node.operation, Affine))
        features = max([len(wiring.matrix) for wiring in census.wirings], default=0)
        self.default_cells = int(_DEFAULT_WORK / (weights * (features + 4) + _CELL_OVERHEAD)) + 1
        self._batch = int(np.clip(2**20 // max([1, *(node.width * features for node in nodes)]), 8, 1024))
        self.parents = np.zeros(0, np.int64)
        self._folds, self._cell_seconds = any(map(may_pay, census.wirings)), 1.0
        self._check_share = _CHECK_SHARE_FOLDED if self._folds else _CHECK_SHARE
        with census.budget.overtime():
            examine(self, np.zeros(1, np.int64), census.whole)

    def worst(self, doubts: Floats) -> Ints:
        """The leaves to split in the next round, given each one's undecided share of the whole."""
        doubts = np.where(self.leaves.splittable, doubts * self.leaves.promise, 0)
        count = np.count_nonzero(doubts)
        share = _DENSE_ROUND if self._folds and count > _DENSE_FROM * self._batch else _ROUND
        rows = np.argsort(-doubts, kind="stable")[: min(count, max(_LEAST_ROUND, count // share))]
        rows = rows[doubts[rows] >= doubts.max() / 64]
        # A round that the time limit cuts short is lost, so take only as many nearby leaves as there is time for.
        affordable = max(
            self.budget.seconds_left / (2 * self._cell_seconds * (1 + self._check_share) * 1.2), self._batch
        )
        if len(rows) > affordable:
            rows = rows[np.concatenate([*neighbourhoods(*self.leaves.cells[rows].box, self._batch)])[: int(affordable)]]
        return rows

    def grow(self, rounds: Iterator[Ints]) -> None:
        """Splits the rows of `leaves` that each round gives.

        After a round the other leaves keep their order, and the new ones follow. For each new one, `parents` has the
        row that it was a part of. If the budget ends within a round, the leaves stay as they were before it.
        """
        self._rounds = rounds
        branch(self)

    def choose(self) -> Splits | None:
        if (rows := next(self._rounds, None)) is None:
            return None
        if not len(rows):
            raise Undecided("the cells cannot be refined further")
        if self._asked > MOST_ASKED:
            raise Undecided(f"more than {MOST_ASKED:,} states would have to be asked")
        self._kept, chosen = [self.leaves[np.delete(np.arange(len(self.leaves)), rows)]], self.leaves[rows]
        splits = Splits(chosen.nodes, chosen.cells, chosen.columns, chosen.cuts, np.zeros(len(rows)))
        twice = chosen.second >= 0
        self.parents = np.append(rows[~twice].repeat(2), rows[twice].repeat(4))
        return split_again(self.tree, splits, chosen.second)

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        parts, started = [], time.monotonic()
        groups = list(neighbourhoods(*cells.box, self._batch))
        for rows, cut in zip(groups, threads.each(lambda rows: self._cut(cells[rows]), groups), strict=True):
            self.budget.tick()
            parts.append(self._examine(nodes[rows], cells[rows], cut))
        self.budget.owe(self._check_share * (seconds := time.monotonic() - started))
        self._cell_seconds = max(seconds / len(nodes), 1e-9)
        found = SurveyedLeaves.join(parts)[np.argsort(np.concatenate(groups))]
        self.leaves: SurveyedLeaves = SurveyedLeaves.join([*self._kept, found])
        return Splits.none(cells)  # the open leaves are kept in `leaves`, not in the loop's frontier

    def slabs(self, kind: int) -> Slabs:
        """The set that is shown to be of this kind. A cell outside the scope counts as unmarked."""
        leaves = self.leaves
        ends = np.where((leaves.kinds == kind)[:, :, None], leaves.ends, NO_SLAB)
        return Slabs(self.space, *leaves.cells.box, leaves.spans, ends)

    @uncollected()
    def entries(self) -> tuple[list[Entry], Ints]:
        """The tree as a certificate lists it, and the index of each of `leaves` among the leaves there."""
        leaves, spans = self.leaves, self.leaves.spans.tolist()
        rows, places = np.nonzero(np.not_equal(leaves.lists, np.array(None)))
        order = np.lexsort((leaves.ends[rows, places, 0], rows))
        rows, places = rows[order], places[order]
        slabs = np.column_stack((leaves.ends[rows, places], leaves.kinds[rows, places])).tolist()
        for slab, lists in zip(slabs, leaves.lists[rows, places].tolist(), strict=True):
            slab += lists
        starts = np.searchsorted(rows, np.arange(len(leaves) + 1)).tolist()
        empty, row_of = (leaves.volumes == 0) & (leaves.kinds[:, 0] == UNMARKED), {}
        words = np.where(leaves.queried, "queried", np.where(empty, OUTSIDE[0], OPEN[0])).tolist()
        for row, (node, hints) in enumerate(zip(leaves.nodes.tolist(), leaves.hints.tolist(), strict=True)):
            own = slabs[starts[row] : starts[row + 1]]
            entry: Entry = ["cut", spans[row], *own, *([hints] if hints else [])] if own else [words[row]]
            self.tree.close(node, entry)
            row_of[id(entry)] = row
        entries = self.tree.entries()
        return entries, np.argsort([row_of[id(entry)] for entry in entries if entry[0] != "split"])

    def _cut(self, cells: Cells) -> _Cut:
        """The work on some cells that needs no answer from the policy, and so may be done on any thread."""
        census, scope = self.census, self.census.scope.over(*cells.box)
        volumes = self.space.volumes(*cells.box) * scope.may
        askable = census.noise is None and not self.space.has_reals
        queried = scope.may & askable & (volumes <= (_QUERIED if census.wirings else _QUERIED_BLINDLY))
        cutter = Cutter(census, cells[~queried & (volumes > 0)])
        return _Cut(scope, volumes, queried, cutter, cutter.slabs.amounts())

    def _examine(self, nodes: Ints, cells: Cells, found: _Cut) -> SurveyedLeaves:
        census, count, (lo, hi) = self.census, len(cells), cells.box
        (must, may, advice), volumes, queried, cut, _ = found
        slabs = Slabs(self.space, lo, hi, np.zeros_like(lo), np.tile(NO_SLAB, (count, SLABS, 1)))
        kinds, lists = np.full((count, SLABS), -1), np.full((count, SLABS), None, object)
        amounts, columns = np.zeros((count, SLABS), object), (hi - lo).argmax(axis=1)
        hints, second, promise = np.full(count, None, object), np.full(count, -1), np.ones(count)
        rows = ~queried & (volumes > 0)
        slabs.spans[rows], slabs.ends[rows], columns[rows] = cut.slabs.spans, cut.slabs.ends, cut.columns
        kinds[rows], lists[rows], hints[rows] = cut.kinds, cut.lists, cut.hints
        second[rows], promise[rows], amounts[rows] = cut.second, cut.promise, found.amounts
        counts = np.column_stack([(amounts * (kinds == kind)).sum(axis=1) for kind in (UNMARKED, MARKED)])
        if queried.any():
            counts[queried] = self._ask(cells[queried])
            full = queried & (counts[:, MARKED] == volumes)
            volumes[queried] = counts[queried].sum(axis=1)
            slabs.ends[full, 0], kinds[full, 0], amounts[full, 0] = 0, MARKED, volumes[full]
        clear = ~may | (queried & (counts[:, MARKED] == 0))
        slabs.ends[clear, 0], kinds[clear, 0] = 0, UNMARKED
        sure = must | queried
        least, most = counts * sure[:, None] / self.volume, (volumes[:, None] - counts[:, ::-1]) / self.volume
        settled = 2 * counts.sum(axis=1) > volumes
        advice = np.maximum(advice, census.advice(cells))
        columns, cuts = self._splits(cells, columns, advice, settled)
        roomy = ((hi - lo)[np.arange(count), second] >= 3) & (volumes > 8 * _QUERIED) & ~advice.any(axis=1)
        roomy &= cuts == (cells.lo + cells.hi)[np.arange(count), columns] // 2
        shown = slabs.spans, slabs.ends, kinds, lists, hints, amounts
        counted = queried, sure, volumes, counts, least.astype(float), most.astype(float)
        next_split = columns, cuts, np.where(roomy, second, -1), promise
        return SurveyedLeaves(nodes, cells.lo, cells.hi, *shown, *counted, *next_split)

    def _ask(self, cells: Cells) -> Array:
        counts, census = np.zeros((len(cells), 2), np.int64), self.census
        for rows, states in states_in(Frame(self.space), cells, census.scope, census.budget.tick):
            np.add.at(counts, (rows, census.marks(states).astype(np.int64)), 1)
        self._asked += int(counts.sum())
        return counts.astype(object)

    def _splits(self, cells: Cells, columns: Ints, advice: Floats, settled: Mask) -> tuple[Ints, Ints]:
        """Each cell's (column, cut): in the factor that best decides a condition that crosses it, or else `columns`.

        `columns` also wins if the cell is already thin in that factor, unless most of its states are decided
        (`settled`).
        """
        rows, spans = np.arange(len(cells)), (cells.hi - cells.lo)[:, :-1]
        advice = np.where(spans > 0, advice, 0)
        lengths = spans / self.space.sizes
        slender = lengths[rows, advice.argmax(axis=1)] < lengths[rows, columns] / 4
        crossed = (advice.max(axis=1) > 0) & (settled | ~slender)
        columns = np.where(crossed, advice.argmax(axis=1), columns)
        columns = np.where(spans[rows, columns] > 0, columns, spans.argmax(axis=1))
        cuts = (cells.lo[rows, columns] + cells.hi[rows, columns]) // 2
        if self.census.thresholds is not None:
            crossing, at = self.census.thresholds.inside(cells, advice)
            columns, cuts = np.where(crossing < 0, columns, crossing), np.where(crossing < 0, cuts, at)
        return np.where(spans.any(axis=1), columns, -1), cuts
