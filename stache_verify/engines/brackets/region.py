"""Lower and upper bounds on the size of a robustness region.

A piece is a connected slab of a cell whose states are all valid and keep the seed's action. The lower bound counts the
pieces that are linked to the seed, each link being a pair of neighbouring states. The upper bound counts all states
that are not proved to take another action, except in cells that are proved to be cut off from the seed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from stache_verify.claims.document import Json
from stache_verify.engines.bounds.threats import AnyOtherMove, Threats
from stache_verify.engines.brackets.boxes import grown_boxes
from stache_verify.engines.brackets.census import MARKED, UNMARKED, Census
from stache_verify.engines.brackets.survey import CellSurvey
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import BATCH, Array, Ints, Mask, States, aranges, batches, uncollected
from stache_verify.results.explanation import Bracket
from stache_verify.runtime.budget import Undecided
from stache_verify.space.boxes import CodeBox
from stache_verify.space.cells import Cells
from stache_verify.space.slabs import NO_SLAB, Slabs

_FIRST_REVIEW = 256  # cells examined before the links and bounds are first recomputed
_MOST_PAIRS = 20_000_000


class _Keeping(Census):
    """Marked states keep the seed's action. Raises Unreadable if the policy has no bounds."""

    def __init__(self, question: Question) -> None:
        space, oracle = question.frame.space, question.oracle
        whole = Cells(question.frame.whole.lo, question.frame.whole.between(0, 0).hi)
        super().__init__(space, whole, space.valid, [oracle.wiring(space)], oracle)
        self.question, changing = question, replace(question, target=None).threats(AnyOtherMove)
        self._sides = [changing] if question.tolerance is not None else [question.winning(question.action), changing]

    def sides(self, cells: Cells) -> list[Threats]:
        return self._sides

    def kinds(self, side: int, leaders: Sequence[Ints]) -> Ints:
        if self.question.tolerance is None:
            return super().kinds(side, leaders)
        return np.where(leaders[0][:, 0] == 0, MARKED, UNMARKED)

    def marks(self, states: States) -> Mask:
        return np.asarray(self.question.ask(states) == self.question.action)


class _Links(NamedTuple):
    """A spanning tree of the linked leaves, from the seed's. A pair of neighbouring states links each to its parent."""

    leaves: Ints
    earlier: Ints
    starts: States  # a state in the piece of the parent leaf, which `earlier` indexes
    ends: States  # a neighbour of that state, in this leaf's piece


@dataclass(frozen=True)
class Bracketed:
    size: int
    at_most: int
    proof: Json
    bracket: Bracket
    boxes: list[CodeBox]


class RegionSurvey:
    """Refines the bounds on a region's size. Raises Unreadable if the policy has no bounds."""

    def __init__(self, question: Question) -> None:
        self.survey, self.seed, self.space = CellSurvey(_Keeping(question)), question.seed, question.frame.space
        self._pairs = np.zeros((0, 2), np.int64)  # leaves that touch, and may both hold states that keep the action
        self._kinds = np.array([factor.kind for factor in self.space.factors])
        self._near: Mask = np.ones(1, bool)  # the leaves that are not shown to be cut off
        self._grown = self.survey.leaves
        self._review()

    def refine(self, gap: float, cells: float = math.inf) -> None:
        """Split until the bounds differ by at most the share `gap`, or for `cells` cells. Raises if stopped sooner."""
        try:
            self.survey.grow(self._rounds(gap, cells))
        finally:
            if self._reviewed is not self.survey.leaves:
                self._review()

    def _rounds(self, gap: float, cells: float) -> Iterator[Ints]:
        survey, next_review = self.survey, float(max(_FIRST_REVIEW, self.survey.examined))
        while survey.examined < cells and not self.within(gap):
            survey.budget.stage(f"region: from {self.size:,} to {self.at_most:,} states")
            rows, at_once = self._next_round()
            if len(rows):
                if len(self._pairs) > _MOST_PAIRS:
                    raise Undecided(f"the limit of {_MOST_PAIRS:,} pairs of neighbouring cells was reached")
                yield rows
                self._pair_children()
            leaves = survey.leaves
            hopeful = leaves.least[self._near, MARKED].sum() >= (1 - gap) * leaves.most[self._near, MARKED].sum()
            if at_once or not len(rows) or survey.examined >= (1 if hopeful else 2) * next_review:
                stuck, next_review = not len(rows) and self._reviewed is leaves, 1.2 * survey.examined
                self._review()
                if stuck:
                    raise Undecided("the cells cannot be refined further")
        # No piece counts until one holds the seed, and splitting its leaf alone takes only a few more cells.
        while not self.within(gap) and len(home := self._unsettled_home(self._pieces()[0])):
            yield home
            self._pair_children()

    def _unsettled_home(self, pieces: Slabs) -> Ints:
        """The seed's leaf, if it can be split and its piece does not hold the seed. Otherwise nothing."""
        home, seed = np.array([self._home()]), self.seed[None]
        return home[~pieces[home].hold(seed, seed) & self.survey.leaves.splittable[home]]

    def within(self, gap: float) -> bool:
        numerator, denominator = float(gap).as_integer_ratio()
        return (self.at_most - self.size) * denominator <= numerator * self.at_most

    @uncollected()
    def result(self) -> Bracketed:
        survey, links, leaves = self.survey, self._links, self.survey.leaves
        entries, places = survey.entries()
        columns = (links.starts != links.ends).argmax(axis=1)
        codes = links.ends[np.arange(len(columns)), columns]
        table = np.column_stack((places[links.leaves], links.earlier, links.starts, columns, codes))
        apart = self._passable() & ~self._near
        proof = {"cells": entries, "links": table.tolist(), "apart": np.sort(places[apart]).tolist()}
        (pieces, amounts), joined = self._pieces(), np.isin(np.arange(len(leaves)), links.leaves)
        inside = replace(pieces, ends=np.where(joined[:, None, None], pieces.ends, NO_SLAB))
        outside = survey.slabs(UNMARKED)
        outside.ends[apart, 0, 0], outside.ends[apart, 0, 1] = 0, outside.top[apart]
        reached = inside[joined].hull() if joined.any() else (self.seed, self.seed)
        near = leaves.cells[self._near].box
        bracket = Bracket(inside, outside, reached, (near[0].min(axis=0), near[1].max(axis=0)), survey.examined)
        boxes = grown_boxes(inside, amounts * joined, survey.census.whole.box)
        return Bracketed(self.size, self.at_most, proof, bracket, boxes)

    def _next_round(self) -> tuple[Ints, bool]:
        """The leaves to split, and whether to recompute the links right afterwards.

        The seed's leaf is split until a piece holds the seed, and a queried leaf until it is of one kind.
        """
        leaves, (pieces, amounts) = self.survey.leaves, self._pieces()
        whole = amounts == leaves.volumes - leaves.counts[:, UNMARKED]
        solid = (amounts / self.survey.volume).astype(float)
        doubts = np.where(self._near & ~whole, np.maximum(leaves.most[:, MARKED] - solid, 1e-300), 0)
        chosen = [self.survey.worst(doubts), self._unsettled_home(pieces)]
        if self._reviewed is leaves and len(self._links.leaves):
            joined, rim = np.zeros((2, len(leaves)), bool)
            joined[self._links.leaves] = True
            rim[self._pairs[joined[self._pairs].sum(axis=1) == 1]] = True  # leaves where linked meets unlinked
            loose = solid[self._near & ~joined].sum()
            if loose > doubts.sum():  # the bounds differ mostly by pieces that are neither linked nor cut off
                boxes = pieces.volumes()
                mixed = (boxes / self.survey.volume).astype(float) * (rim & self._near & (amounts != boxes))
                return self.survey.worst(mixed), True
            if loose > solid[joined].sum():
                chosen.append(self.survey.worst(doubts * rim))
        return np.unique(np.concatenate(chosen)), False

    def _pair_children(self) -> None:
        """After a round, replace each pair that has a split leaf by the pairs of its children that touch.

        Within this method, the new leaves are numbered after all the old ones.
        """
        old, leaves, parents = self._grown, self.survey.leaves, self.survey.parents
        counts, first = np.bincount(parents, minlength=len(old)), np.arange(len(old))
        rows, starts = np.unique(parents, return_index=True)
        first[rows], kept, new = len(old) + starts, counts == 0, slice(-len(parents), None)
        cells = Cells.join([old.cells, leaves.cells[new]])
        passable = np.append(np.ones(len(old), bool), self._passable()[new])
        same = kept[self._pairs].all(axis=1)
        found = [self._pairs[same]]
        for pairs in batches(np.vstack((self._pairs[~same], np.column_stack((rows, rows))))):
            siblings = pairs[:, 0] == pairs[:, 1]
            for side in (0, 1):
                each = np.maximum(counts[pairs[:, side]], 1)
                pairs, siblings = pairs.repeat(each, axis=0), siblings.repeat(each)
                pairs[:, side] = first[pairs[:, side]] + aranges(each)
                close = passable[pairs[:, side]] & (self._gaps(cells, pairs).sum(axis=1) <= 1)
                pairs, siblings = pairs[close], siblings[close]
            found.append(pairs[~siblings | (pairs[:, 0] < pairs[:, 1])])
        self._pairs = (np.append(kept, np.ones(len(parents), bool)).cumsum() - 1)[np.concatenate(found)]
        self._near = np.append(self._near[kept], self._near[parents])
        self._grown = leaves

    def _gaps(self, cells: Cells, pairs: Ints) -> Ints:
        """(pairs, k): the least distance that each factor puts between the two boxes."""
        lo, hi = (ends.take(pairs.T, axis=0)[:, :, :-1] for ends in (cells.lo, cells.hi))
        gaps = np.maximum(np.maximum(lo[0] - hi[1], lo[1] - hi[0]), 0)
        for i in np.flatnonzero(self._kinds != "numerical").tolist():
            around = self.space.sizes[i] - hi[:, :, i].max(axis=0) + lo[:, :, i].min(axis=0)
            gaps[:, i] = np.minimum(gaps[:, i], around if self._kinds[i] == "cyclic" else 1)
        return np.asarray(gaps)

    def _passable(self) -> Mask:
        return np.asarray(self.survey.leaves.volumes > self.survey.leaves.counts[:, UNMARKED], bool)

    def _home(self) -> int:
        lo, hi = self.survey.leaves.cells.box
        return int(((lo <= self.seed) & (self.seed <= hi)).all(axis=1).argmax())

    def _pieces(self) -> tuple[Slabs, Array]:
        """Each leaf's lowest marked slab, if it is surely connected, and its size."""
        leaves, each = self.survey.leaves, np.arange(len(self.survey.leaves))
        place = np.where(leaves.kinds == MARKED, leaves.ends[:, :, 0], np.iinfo(np.int64).max).argmin(axis=1)
        slabs = Slabs(self.space, *leaves.cells.box, leaves.spans, leaves.ends[each, place][:, None])
        (first, last), stride = slabs.ends[:, 0].T, np.ceil(np.abs(slabs.spans) / slabs.frame()[1]).max(axis=1)
        solid = (first == 0) | (last == slabs.top) | (last - first >= 2 * stride)
        solid &= leaves.sure & (leaves.kinds[each, place] == MARKED)
        slabs.ends[~solid] = NO_SLAB
        return slabs, leaves.amounts[each, place] * solid

    def _review(self) -> None:
        """Recompute which leaves are linked to the seed and which are cut off, and from those the two bounds."""
        leaves, home, (pieces, amounts) = self.survey.leaves, self._home(), self._pieces()
        if self._grown is not leaves:  # Ctrl-C came before the new leaves were paired, so undo that round
            self.survey.leaves = self._grown
            return self._review()
        near = np.isin(np.arange(len(leaves)), _reached(len(leaves), self._pairs, home)[0])
        self._near, self._links, self._reviewed = near, self._linked(pieces, amounts > 0, home), leaves
        self.size, self.at_most = int(amounts[self._links.leaves].sum()), leaves[near].bracket(MARKED)[1]

    def _linked(self, pieces: Slabs, solid: Mask, home: int) -> _Links:
        seed = self.seed[None]
        if not pieces[[home]].hold(seed, seed)[0]:
            return _Links(np.zeros(0, np.int64), np.zeros(0, np.int64), seed[:0], seed[:0])
        pairs = self._pairs[solid[self._pairs].all(axis=1)]
        parts = np.array_split(pairs, len(pairs) // BATCH + 1)
        linked = np.concatenate([part[self._steps(pieces, part)[0]] for part in parts])
        order, parents = _reached(len(pieces), linked, home)
        given = np.isin(parents[order[1:]] * len(pieces) + order[1:], linked @ [len(pieces), 1])[:, None]
        tree = np.column_stack((parents[order[1:]], order[1:]))
        _, ours, theirs = self._steps(pieces, np.where(given, tree, tree[:, ::-1]))
        places = np.zeros(len(pieces), np.int64)
        places[order] = np.arange(len(order))
        starts, ends = np.where(given, ours, theirs), np.where(given, theirs, ours)
        return _Links(order, np.append(0, places[tree[:, 0]]), np.vstack((seed, starts)), np.vstack((seed, ends)))

    def _steps(self, pieces: Slabs, pairs: Ints) -> tuple[Mask, States, States]:
        """For touching leaves: (whether a link was found, its state in the first piece, its state in the second).

        On the face that they share, the corner deepest in either piece is tried, and then the middle.
        """
        a, b = pieces[pairs[:, 0]], pieces[pairs[:, 1]]
        lo, hi = np.maximum(a.lo, b.lo), np.minimum(a.hi, b.hi)
        across = lo > hi
        upward = (a.hi < b.lo) ^ ((self._kinds == "cyclic") & (lo > hi + 1))
        sides = np.where(upward, a.hi, a.lo), np.where(upward, b.lo, b.hi)
        inward = [np.sign(p.spans) * np.where(p.ends[:, 0, :1] == 0, -1, 1) for p in (a, b)]
        found, rows = (sides[0].copy(), sides[1].copy()), np.arange(len(pairs))
        for way in (2 * inward[0] + inward[1], inward[0] + 2 * inward[1], 0 * lo):
            point = np.where(way[rows] > 0, hi[rows], np.where(way[rows] < 0, lo[rows], (lo + hi)[rows] // 2))
            held = np.ones(len(rows), bool)
            for piece, side, states in zip((a, b), sides, found, strict=True):
                states[rows] = np.where(across[rows], side[rows], point)
                level, (first, last) = piece[rows].levels(states[rows]), piece.ends[rows, 0].T
                held &= (first <= level) & (level <= last)
            rows = rows[~held]
        return ~np.isin(np.arange(len(pairs)), rows), *found


def _reached(count: int, pairs: Ints, start: int) -> tuple[Ints, Ints]:
    """The nodes that these edges lead to, breadth first, and the node from which each was reached."""
    graph = coo_array((np.ones(len(pairs), np.int8), pairs.T.astype(np.int32)), shape=(count, count)).tocsr()
    order, parents = breadth_first_order(graph, start, directed=False)
    return order.astype(np.int64), parents.astype(np.int64)
