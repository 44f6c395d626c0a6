"""Step 15: lower and upper bounds on how many states of a scope are marked, from a split tree with cut cells.

Each kind of claim has its own meaning of marked, such as "keeps the action". A cut cell lists slabs (see `slabs.py`),
and bounds show each slab to be wholly marked or wholly unmarked. Nothing is claimed of the states between slabs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ..arrays import Array, Ints, Mask, States, batches, grouped, uncollected
from ..cells import SpaceCells
from ..language.conditions import Condition
from ..listing import states_in
from ..network.bounds import margins
from ..reading import Json, list_of, require
from ..world import World
from .agreement import compare_with_runtime
from .cover import CoverRule, by_graph
from .leaves import cells_of, leaves_of
from .slabs import MOST_LEVELS, Slab, volumes_between
from .splits import Entry

_SLABS = 8192  # slabs whose states are counted at a time


class Cuts:
    """The leaves of such a tree, and their slabs.

    For each leaf, `volumes` is an upper bound on its number of states in the scope. `counts[kind]` is the number of its
    states that are known to be unmarked (kind 0) or marked (kind 1), provided that they are in the scope. In a leaf
    that is `sure`, all counted states are in the scope. For each slab, `rows` gives its leaf, `ends` its first and last
    level, `kinds` its kind and `amounts` its volume.
    """

    @uncollected()
    def __init__(self, world: World, tree: object, whole: SpaceCells, scope: Condition) -> None:
        whole = replace(whole, centres=None, far=0 * whole.far)
        entries, parts = zip(*leaves_of(tree, whole), strict=True)
        self.world, self.scope, self.cells = world, scope, cells_of(whole, parts)
        self._read(entries)
        reasons = np.array([entry[0] for entry in entries])
        stray = next(self._states_in(reasons == "outside"), None)
        require(stray is None, "a cell is marked outside, but holds a state of the scope")
        self.queried = reasons == "queried"
        self.sure = self.queried | scope.over(self.cells.lo, self.cells.hi).must
        self.volumes = whole.space.volumes(self.cells.lo, self.cells.hi)
        self.amounts = self._amounts()
        self.volumes[self.queried | (reasons == "outside")] = 0
        self.counts = np.zeros((2, len(entries)), object)
        np.add.at(self.counts, (self.kinds, self.rows), self.amounts)

    def _states_in(self, rows: Mask) -> Iterator[tuple[Ints, States]]:
        return states_in(self.cells[rows], self.scope, self.world.tick, self.world.patient)

    def _read(self, entries: Sequence[Entry]) -> None:
        """A cut cell is `["cut", spans, slab, ..., hints]`, and a slab `[first level, last level, kind, list, ...]`."""
        fault, width = "a cut cell is malformed", self.cells.lo.shape[1]
        cut = [row for row, entry in enumerate(entries) if entry not in (["outside"], ["queried"], ["open"])]
        self.hints: list[Json] = [{}] * len(entries)
        spans, slabs, counts = [], [], []
        for row in cut:
            word, *parts = entries[row]
            if self.world.version > 2 and parts and type(parts[-1]) is dict:
                self.hints[row] = parts.pop()
            require(word == "cut" and len(parts) > 1, fault)
            spans.append(parts[0])
            slabs += parts[1:]
            counts.append(len(parts) - 1)
        require(list_of(slabs, list) and min(map(len, slabs), default=4) > 3, fault)
        self.listed = [slab[3:] for slab in slabs]
        require(_all_whole([*chain.from_iterable(self.listed)]), fault)
        self.spans = np.zeros(self.cells.lo.shape, np.int64)
        self.spans[cut], table = _table(spans, width), _table([slab[:3] for slab in slabs], 3)
        self.rows, self.ends, self.kinds = np.repeat(np.array(cut, np.int64), counts), table[:, :2], table[:, 2]
        require(np.isin(self.kinds, (0, 1)).all(), fault)
        tops, (first, last) = np.abs(self.spans).sum(axis=1), self.ends.T
        require(tops.max() <= MOST_LEVELS, "a cut cell has too many levels")
        in_order = ((last[:-1] < first[1:]) | (self.rows[:-1] != self.rows[1:])).all()
        inside = ((first >= 0) & (first <= last) & (last <= tops[self.rows])).all()
        require(in_order and inside, "a cell's slabs overlap, or pass its end")

    def _amounts(self) -> Array:
        """The volume of each slab."""
        amounts, lengths, reals = self.volumes[self.rows], self.cells.lengths(), self.cells.space.reals
        require(lengths.max() < 2**50, "a factor is too long to cut")
        whole = self.ends[:, 1] - self.ends[:, 0] == np.abs(self.spans).sum(axis=1)[self.rows]
        for slabs in batches(np.flatnonzero(~whole), _SLABS):
            self.world.tick()
            amounts[slabs] = volumes_between(lengths, self.spans, reals, self.rows[slabs], self.ends[slabs])
        return amounts

    def ask(self, marks: Callable[[States], Mask]) -> None:
        """Count the marked and the unmarked states of the queried cells, by calling `marks` on all of them."""
        require(not (self.queried.any() and self.cells.space.has_reals), "real numbers cannot be queried")
        found = np.zeros(self.counts.shape, np.int64)
        for rows, states in self._states_in(self.queried):
            np.add.at(found, (marks(states).astype(np.int64), rows), 1)
        self.counts += found.astype(object)
        self.volumes += found.sum(axis=0).astype(object)

    @uncollected()
    def confirm(self, slabs: Ints, *rules: CoverRule, seen: SpaceCells | None = None, shifts: Any = None) -> None:
        """Check by bounds that these slabs satisfy the rule. `Slab.seen_from` explains `seen` and `shifts`.

        `rules` is one rule, or one for each kind of slab. Two rules must give the same linear claims, since only the
        first is asked for those.
        """
        if not len(slabs):
            return
        true, spans = self.cells[self.rows[slabs]], self.spans[self.rows[slabs]]
        if seen is None:
            seen, shifts = true, np.zeros((1, *spans.shape))
        world, space, own = self.world, true.space, [self.listed[slab] for slab in slabs]
        graphs, rule = world.graphs(space.factors), rules[0]
        straight = not any(np.delete(spans, graph.linear, axis=1).any() for graph in graphs)
        require(straight, "a cell is cut along a factor that is no linear input")
        require(all(len(lists) == rule.lists for lists in own), "a slab is malformed")
        listed = [[lists[number] for lists in own] for number in range(rule.lists)]
        demands, hints = rule.claims(seen, listed, graphs), [self.hints[row] for row in self.rows[slabs].tolist()]
        for (wiring, claims, leads, joined), chosen in zip(demands, by_graph(hints, len(demands)), strict=True):
            sets = Slab.seen_from(wiring, true, spans, self.ends[slabs], seen, shifts)
            folds = world.ledger and world.ledger.only_folds()
            found = margins(sets, claims, leads, chosen, world.tick, world.each, folds, joined)
            require((found > 0).all(), "the network's bounds do not hold throughout a slab")
        for kind, rows in grouped(self.kinds[slabs] % len(rules)):
            rules[kind].bounded(seen[rows], [[part[row] for row in rows.tolist()] for part in listed], graphs)
        small_first = true[np.argsort(self.volumes[self.rows[slabs]], kind="stable")]
        for policy, graph in zip(world.policies, graphs, strict=True):
            compare_with_runtime(world, policy, graph, small_first, self.scope)

    def of_kind(self, kind: int) -> Ints:
        return np.flatnonzero(self.kinds == kind)

    def bracket(self, kind: int, rows: Mask | slice = slice(None)) -> tuple[int, int]:
        """Lower and upper bounds on the number of the scope's states of this kind in the leaves `rows`."""
        least, most = self.counts[kind] * self.sure, self.volumes - self.counts[1 - kind]
        return int(sum(least[rows])), int(sum(most[rows]))


def _all_whole(lists: list[Any]) -> bool:
    """Whether these are lists of whole numbers."""
    return list_of(lists, list) and list_of([*chain.from_iterable(lists)], int)


def _table(lists: list[Any], width: int) -> Ints:
    """Lists of `width` whole numbers, as an array's rows. Huge numbers are clipped, but stay out of range."""
    require(_all_whole(lists) and set(map(len, lists)) <= {width}, "a cut cell is malformed")
    return np.array(lists, object).clip(-2 * MOST_LEVELS, 2 * MOST_LEVELS).astype(np.int64).reshape(-1, width)
