"""Step 4: the states of some cells that meet a condition, without a walk over the whole product.

Boxes are split until intervals decide the condition or few states are left. Those that remain are
written out a factor at a time, and how many came out is compared with how many there must be.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import BATCH, Array, Ints, Tick
from .cells import SpaceCells
from .effort import ListingEffort
from .language.conditions import Condition
from .language.integers import IntegerTerm, independent_parts
from .language.intervals import Verdicts
from .reading import require
from .space import FactorProduct

_FEW = 32  # an undecided box of so many states is cheaper to list than to split
_BOXES = 1 << 13  # at a time
_COUNTING_BATCHES = 1024  # more than a listing gets, since a count never finds a state
_LARGEST_COUNT = 1 << 20  # cells times distances, in a count that is made to compare with


class Scope(Protocol):
    """A set of states. Its tests may count in more states than it has, never fewer."""

    def holds(self, states: Array) -> Array: ...

    def over(self, lo: Array, hi: Array) -> Verdicts: ...

    def narrowed(self, lo: Array, hi: Array) -> tuple[Array, Array]: ...

    def necessary(self, lo: Array, hi: Array) -> tuple[IntegerTerm, Array, Array]:
        """A condition and boxes. Where a given box holds a state of the scope, its own meets it."""


def states_in(cells: SpaceCells, scope: Scope, tick: Tick, patient: bool = True) -> Iterator[tuple[Array, Array]]:
    """Batches of (the cell's owner, a state of the scope in it). No batch is empty."""
    effort = ListingEffort(tick, patient, len(cells))
    for boxes, sure in _decided(cells, scope, effort.tick):
        for number, (owners, states) in enumerate(_counted(boxes)):
            effort.tick()
            kept = slice(None) if sure else scope.holds(states)
            if len(found := states[kept]):
                effort.fruitless = 0
                yield owners[kept], found
            if number == 0:  # after the first states, which may show a fault at once
                effort.require_listable(boxes)


def count_states(space: FactorProduct, condition: Condition, tick: Tick, patient: bool = True) -> int:
    """Conditions that share no factor are counted apart."""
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
    """A box around the states that meet a condition. By bisection, each side passes all that intervals rule out."""
    start, end = np.zeros(len(space), np.int64), space.sizes - 1
    columns = np.array(sorted(condition.root.columns), np.int64)
    own, top = (columns[:, None] == np.arange(len(space)), end[columns])  # a row for each of the columns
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


def _decided(cells: SpaceCells, scope: Scope, tick: Tick) -> Iterator[tuple[SpaceCells, bool]]:
    """Disjoint parts that hold the cells' states of the scope, and whether they hold no other."""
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
            stack.append(boxes[wide].split(advice[wide].argmax(axis=1), 8))


def _counted(cells: SpaceCells) -> Iterator[tuple[Array, Array]]:
    """Every state of tightened cells, with its owner. Two methods must agree on their number."""
    listed = np.zeros(len(cells), np.int64)
    for rows, states in _written_out(cells):
        listed += np.bincount(rows, minlength=len(cells))
        yield cells.owners[rows], states
    if len(cells) * int((cells.far - cells.spans()[0].sum(axis=1)).max()) <= _LARGEST_COUNT:
        require((listed == cells.sizes(np.int64)).all(), "the checker's listing of a cell is wrong")


class _Prefixes(NamedTuple):
    """The first few codes of some states: each adds one code to a prefix of the batch `before`."""

    rows: Array  # of the cells
    used: Array  # the distance so far
    codes: Any = None
    parents: Any = None
    before: Any = None


def _written_out(cells: SpaceCells) -> Iterator[tuple[Array, Array]]:
    """A prefix is kept only while the factors after it can still bring it into the range."""
    least, most = (span.sum(axis=1)[:, None] - span.cumsum(axis=1) for span in cells.spans())
    near, far = cells.near[:, None] - most, cells.far[:, None] - least

    def extended(batch: _Prefixes, column: int) -> Iterator[_Prefixes]:
        place = batch.rows, column
        starts, ends = cells.runs(place, near[place] - batch.used, far[place] - batch.used)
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


def _states(batch: _Prefixes, width: int) -> Array:
    states, which = np.empty((len(batch.rows), width), np.int64), np.arange(len(batch.rows))
    for column in reversed(range(width)):
        states[:, column], which, batch = batch.codes[which], batch.parents[which], batch.before
    return states


def _integers(starts: Array, ends: Array) -> Iterator[tuple[Array, Array]]:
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
