"""Step 4: list the states of some cells that meet a condition, without visiting every state of the space.

Boxes are split until interval arithmetic decides the condition or few states are left. The states of the remaining
boxes are enumerated one factor at a time. As a safeguard, their number is compared with an independent count.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import BATCH, Ints, Mask, States, Tick
from .cells import SpaceCells
from .distances import added_distances, cell_sizes, code_runs
from .effort import ListingEffort
from .language.conditions import Condition
from .language.integers import IntegerTerm, apply, conjuncts
from .language.intervals import Verdicts
from .language.sides import sides_of
from .reading import require
from .space import FactorProduct

_FEW = 32  # an undecided box with at most this many states is cheaper to list than to split
_BOXES = 1 << 13  # boxes examined at a time
_COUNTING_BATCHES = 1024  # `count_states` never yields a state, so `ListingEffort` allows it this many more batches
_LARGEST_COUNT = 1 << 20  # the safeguard count is skipped if (cells) * (distances in a cell) exceeds this


class Scope(Protocol):
    """The set of states that a claim is about. Its tests may include extra states, but never leave one out."""

    def holds(self, states: States) -> Mask: ...

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        """For each box: whether all its states surely belong, and whether any may."""

    def narrowed(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Boxes within the given ones that keep all their states of the scope."""

    def necessary(self, lo: Ints, hi: Ints) -> tuple[IntegerTerm, Ints, Ints]:
        """A necessary condition for the scope, and a new box for each given one.

        If a given box has a state of the scope, then some state of its new box meets the condition.
        """


def states_in(cells: SpaceCells, scope: Scope, tick: Tick, patient: bool = True) -> Iterator[tuple[Ints, States]]:
    """The states of the scope in the cells, as batches of (each state's entry of `cells.owners`, the states).

    No batch is empty.
    """
    effort = ListingEffort(tick, patient, len(cells))
    for boxes, sure in _decided(cells, scope, effort.tick):
        for number, (owners, states) in enumerate(_counted(boxes)):
            effort.tick()
            kept = slice(None) if sure else scope.holds(states)
            if len(found := states[kept]):
                effort.fruitless = 0
                yield owners[kept], found
            if number == 0:  # check the cost only now, since the first batch may already refute the certificate
                effort.require_listable(boxes)


def independent_parts(root: IntegerTerm) -> list[IntegerTerm]:
    """A conjunction, regrouped into conditions that share no factor."""
    groups: list[tuple[frozenset[int], list[IntegerTerm]]] = []
    for node in reversed(conjuncts(root)):
        linked = [group for group in groups if group[0] & node.columns]
        groups = [group for group in groups if not group[0] & node.columns]
        members = [node, *(member for _, nodes in linked for member in nodes)]
        groups.append((node.columns.union(*(columns for columns, _ in linked)), members))
    return [apply("and", *nodes) for _, nodes in groups]


def count_states(space: FactorProduct, condition: Condition, tick: Tick, patient: bool = True) -> int:
    """The number of states that meet the condition. Parts of it that share no factor are counted separately."""
    total, free = 1, set(range(len(space.factors)))
    for root in independent_parts(condition.root):
        part, alone, found = replace(condition, root=root), SpaceCells.whole(space), 0
        alone.hi[0, [i for i in range(len(space.factors)) if i not in root.columns]] = 0
        effort = ListingEffort(tick, patient, _COUNTING_BATCHES)
        for boxes, sure in _decided(alone, part, effort.tick):
            if sure:
                found += boxes.volume()
            else:
                effort.require_listable(boxes)
                found += sum(int(part.holds(states).sum()) for _, states in _counted(boxes))
        total, free = total * found, free - root.columns
    return total * math.prod(space.factors[i].size for i in free)


def box_around(space: FactorProduct, condition: Condition) -> tuple[Ints, Ints]:
    """A box around the states that meet a condition.

    Unless the condition is a box itself, each side is moved inward by bisection, past the codes that interval
    arithmetic rules out.
    """
    start, end = np.zeros(len(space), np.int64), space.sizes - 1
    if not (sides := sides_of(condition.root)).rest:
        for column, side in sides.by_column.items():
            start[column] = min(max(side.first, 0), end[column])
            end[column] = max(min(side.last, end[column]), start[column])
        return start, end
    columns = np.array(sorted(condition.root.columns), np.int64)
    own, top = columns[:, None] == np.arange(len(space)), end[columns]  # a row for each of the columns
    lo, hi = np.zeros(own.shape, np.int64), np.tile(end, (len(columns), 1))
    first, last = np.zeros_like(top), top
    for bit in reversed(range(int(top.max(initial=0)).bit_length())):
        later, sooner = np.minimum(first + 2**bit, top), np.maximum(last - 2**bit, 0)
        below = np.where(own, np.maximum(later - 1, 0)[:, None], hi)
        above = np.where(own, np.minimum(sooner + 1, top)[:, None], lo)
        early, late = condition.may_hold(np.vstack((lo, above)), np.vstack((below, hi))).reshape(2, -1)
        first, last = np.where(early, first, later), np.where(late, last, sooner)
    start[columns], end[columns] = first, np.maximum(first, last)
    return start, end


def split_cells(cells: SpaceCells, columns: Ints, parts: int) -> SpaceCells:
    """Cut each cell into `parts` along its entry of `columns`, or into fewer if it has too few codes there."""
    first, last = (ends[np.arange(len(cells)), columns, None] for ends in (cells.lo, cells.hi))
    share, rest = np.divmod(last - first + 1, parts)
    edges = first + share * np.arange(parts + 1) - (-rest * np.arange(parts + 1) // parts)
    rows, part = np.nonzero(edges[:, :-1] < edges[:, 1:])
    cut, place = cells[rows], (np.arange(len(rows)), columns[rows])
    cut.lo[place], cut.hi[place] = edges[rows, part], edges[rows, part + 1] - 1
    return cut


def _decided(cells: SpaceCells, scope: Scope, tick: Tick) -> Iterator[tuple[SpaceCells, bool]]:
    """Split the cells, dropping parts outside the scope. Yields (parts, whether they lie wholly in the scope)."""
    stack = [cells] if len(cells) else []
    while stack:
        tick()
        boxes = stack.pop()
        if len(boxes) > _BOXES:
            stack.append(boxes[_BOXES:])
            boxes = boxes[:_BOXES]
        lo, hi = scope.narrowed(boxes.lo, boxes.hi)
        boxes = replace(boxes, lo=lo, hi=hi).tightened()
        must, may, advice = scope.over(boxes.lo, boxes.hi)
        small = np.log2(boxes.hi - boxes.lo + 1.0).sum(axis=1) <= math.log2(_FEW)
        wide = may & ~must & ~small & (advice.max(axis=1) > 0)
        for chosen, sure in ((must, True), (may & ~must & ~wide, False)):
            if chosen.any():
                yield boxes[chosen], sure
        if wide.any():
            stack.append(split_cells(boxes[wide], advice[wide].argmax(axis=1), 8))


def _counted(cells: SpaceCells) -> Iterator[tuple[Ints, States]]:
    """Every state of some `tightened` cells, in batches of (owners, states), checked against `cell_sizes`."""
    listed = np.zeros(len(cells), np.int64)
    for rows, states in _written_out(cells):
        listed += np.bincount(rows, minlength=len(cells))
        yield cells.owners[rows], states
    if len(cells) * int((cells.far - added_distances(cells)[0].sum(axis=1)).max()) <= _LARGEST_COUNT:
        require((listed == cell_sizes(cells, np.int64)).all(), "the checker's listing of a cell is wrong")


class _Prefixes(NamedTuple):
    """A batch of partial states. Prefix i is the prefix `parents[i]` of the batch `before`, followed by `codes[i]`."""

    rows: Ints  # the cell that each prefix lies in
    used: Ints  # the distance so far
    codes: Any = None
    parents: Any = None
    before: Any = None


def _written_out(cells: SpaceCells) -> Iterator[tuple[Ints, States]]:
    """Batches of (rows of the cells, states) for every state of the cells, built one factor at a time.

    A prefix is kept only if the remaining factors can still bring its distance into the cell's range.
    """
    least, most = (span.sum(axis=1)[:, None] - span.cumsum(axis=1) for span in added_distances(cells))
    near, far = cells.near[:, None] - most, cells.far[:, None] - least

    def extended(batch: _Prefixes, column: int) -> Iterator[_Prefixes]:
        place = batch.rows, column
        starts, ends = code_runs(cells, place, near[place] - batch.used, far[place] - batch.used)
        for runs, codes in _integers(starts.T.ravel(), ends.T.ravel()):
            parents = runs // len(starts)
            rows, used = batch.rows[parents], batch.used[parents]
            if cells.centres is not None:
                used = used + cells.space.distances(codes, cells.centres[rows, column], column)
            yield _Prefixes(rows, used, codes, parents, batch)

    width = len(cells.space.factors)
    stack: list[Iterator[_Prefixes]] = [iter([_Prefixes(np.arange(len(cells)), 0 * cells.far)])]
    while stack:
        if (batch := next(stack[-1], None)) is None:
            stack.pop()
        elif len(stack) <= width:
            stack.append(extended(batch, len(stack) - 1))
        else:
            yield batch.rows, _states(batch, width)


def _states(batch: _Prefixes, width: int) -> States:
    states, which = np.empty((len(batch.rows), width), np.int64), np.arange(len(batch.rows))
    for column in reversed(range(width)):
        states[:, column], which, batch = batch.codes[which], batch.parents[which], batch.before
    return states


def _integers(starts: Ints, ends: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Every integer of each inclusive run, in batches of (which run, the integer)."""
    runs, starts = np.flatnonzero(starts <= ends), starts.copy()
    while len(runs):
        lengths = np.minimum(ends[runs[:BATCH]] - starts[runs[:BATCH]] + 1, BATCH)
        lengths = lengths[lengths.cumsum() <= BATCH]
        taken, before = runs[: len(lengths)], lengths.cumsum() - lengths
        offsets = np.repeat(starts[taken] - before, lengths)
        yield np.repeat(taken, lengths), offsets + np.arange(len(offsets))
        starts[taken] += lengths
        runs = np.append(taken[starts[taken] <= ends[taken]], runs[len(taken) :])
