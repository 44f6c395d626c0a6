"""The states of some cells that meet a condition, listed or counted without a walk over the whole product.

Boxes are split until interval evaluation decides the condition, so the cost follows the number of states that
qualify rather than the size of the boxes.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from stache_verify.kernel.arrays import BATCH, Ints, States, Tick, no_limit
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.language.sides import sides_of
from stache_verify.kernel.listing import Scope, independent_parts
from stache_verify.space.cells import Cells, Frame, codes_within
from stache_verify.space.space import Space

_FEW = 32  # an undecided box of this many states is cheaper to list than to split
_FAN = 8  # the number of parts into which a box is split
_BOXES = 1 << 13  # the most boxes in one batch
# `estimate_states` tries to count exactly for this many batches, and then draws this many random states.
_ESTIMATING_EFFORT, _ESTIMATING_SAMPLES = 50, 1 << 13
_BARREN = 128  # batches in a row without a state, after which `Patience` gives up: about a million boxes


class TooHard(Exception):
    """A listing was given up, because it used all the batches that `at_most` or `Patience` allows."""


def at_most(batches: int, tick: Tick = no_limit) -> Tick:
    """A tick (a callback for each batch of work) that raises TooHard after this many batches."""
    left = iter(range(batches))

    def counted() -> None:
        tick()
        if next(left, None) is None:
            raise TooHard

    return counted


class Patience:
    """A tick that raises TooHard after many batches in a row without a state. Call `renew` when states are found."""

    def __init__(self, tick: Tick) -> None:
        self._tick = tick
        self.renew()

    def __call__(self) -> None:
        self._counted()

    def renew(self) -> None:
        self._counted = at_most(_BARREN, self._tick)


def decided_boxes(
    frame: Frame, cells: Cells, condition: Scope, tick: Tick = no_limit, few: int = _FEW
) -> Iterator[tuple[Ints, Cells, bool]]:
    """Split the cells until interval evaluation decides the condition. Yields (rows of `cells`, parts, sure).

    The parts are disjoint and hold every state that meets the condition. If `sure`, all states of the batch meet it.
    Otherwise its parts have at most `few` states, or no split can decide them.
    """
    stack = [(np.arange(len(cells)), cells)]
    while stack:
        tick()
        owners, boxes = stack.pop()
        if len(boxes) > _BOXES:
            stack.append((owners[_BOXES:], boxes[_BOXES:]))
            owners, boxes = owners[:_BOXES], boxes[:_BOXES]
        lo, hi = condition.narrowed(*(given := boxes.box))
        if lo is not given[0]:
            solvable = np.flatnonzero((lo <= hi).all(axis=1))
            owners, boxes = owners[solvable], boxes[solvable]
            boxes.lo[:, :-1], boxes.hi[:, :-1] = lo[solvable], hi[solvable]
        rows, boxes = frame.tighten(boxes)
        owners = owners[rows]
        must, may, advice = condition.over(*boxes.box)
        small = (advice.max(axis=1) <= 0) | (np.log2(boxes.hi - boxes.lo + 1.0)[:, :-1].sum(axis=1) <= math.log2(few))
        for chosen, sure in ((must, True), (may & ~must & small, False)):
            if chosen.any():
                yield owners[chosen], boxes[chosen], sure
        if (wide := may & ~must & ~small).any():
            parents, parts = _fan_out(boxes[wide], advice[wide].argmax(axis=1))
            stack.append((owners[wide][parents], parts))


def _fan_out(cells: Cells, columns: Ints) -> tuple[Ints, Cells]:
    first, last = cells.lo[np.arange(len(cells)), columns], cells.hi[np.arange(len(cells)), columns]
    edges = first[:, None] + (last - first + 1)[:, None] * np.arange(_FAN + 1) // _FAN
    parents, part = np.nonzero(edges[:, :-1] < edges[:, 1:])
    parts, rows = cells[parents], np.arange(len(parents))
    parts.lo[rows, columns[parents]] = edges[parents, part]
    parts.hi[rows, columns[parents]] = edges[parents, part + 1] - 1
    return parents, parts


def states_in(frame: Frame, cells: Cells, condition: Scope, tick: Tick = no_limit) -> Iterator[tuple[Ints, States]]:
    """Batches of (row of `cells`, a qualifying state in it). No batch is empty."""
    for owners, boxes, sure in decided_boxes(frame, cells, condition, tick):
        for rows, states in _product_states(frame, boxes):
            tick()
            if sure:
                yield owners[rows], states
            elif (kept := condition.holds(states)).any():
                yield owners[rows[kept]], states[kept]


def valid_states(space: Space, condition: Condition | None = None, tick: Tick = no_limit) -> Iterator[States]:
    """Batches of all the valid states, or of those that also meet a condition."""
    frame = Frame(space)
    for _, states in states_in(frame, frame.whole, space.valid & condition if condition else space.valid, tick):
        yield states


def _product_states(frame: Frame, cells: Cells) -> Iterator[tuple[Ints, States]]:
    """Batches of (row, state) for all states of the cells, built a factor at a time and pruned by distance."""
    least, most = frame.spans(cells)
    least_after, most_after = (np.cumsum(span[:, ::-1], axis=1)[:, ::-1] - span for span in (least, most))
    near, far = cells.lo[:, -1:] - most_after, cells.hi[:, -1:] - least_after

    def extend(column: int, owners: Ints, used: Ints) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
        factor, pieces = frame.space.factors[column], frame.pieces[column]
        lo, hi, low, high = (table[owners, column][:, None] for table in (cells.lo, cells.hi, near, far))
        starts, ends = codes_within(tuple(pieces.T), lo, hi, low - used[:, None], high - used[:, None])
        for runs, codes in _runs(starts.ravel(), ends.ravel()):
            parents = runs // len(pieces)
            added = 0 if frame.centre is None else factor.distance(codes, frame.centre[column])
            yield parents, codes, owners[parents], used[parents] + added

    stack = [extend(0, np.arange(len(cells)), np.zeros(len(cells), np.int64))]
    trail: list[tuple[Ints, Ints]] = []
    while stack:
        step = next(stack[-1], None)
        if step is None:
            stack.pop()
            continue
        parents, codes, owners, used = step
        trail[len(stack) - 1 :] = [(parents, codes)]
        if len(stack) < len(frame.space):
            stack.append(extend(len(stack), owners, used))
            continue
        states, rows = np.empty((len(codes), len(trail)), np.int64), np.arange(len(codes))
        for column, (parents, codes) in reversed(list(enumerate(trail))):
            states[:, column], rows = codes[rows], parents[rows]
        yield owners, states


def _runs(starts: Ints, ends: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Every integer of each inclusive range, in batches of (which range, the integer)."""
    which = np.flatnonzero(starts <= ends)
    lengths = (ends - starts + 1)[which]
    after = np.cumsum(lengths)
    for begin in range(0, int(after[-1]) if len(after) else 0, BATCH):
        end = min(begin + BATCH, int(after[-1]))
        part = slice(int(np.searchsorted(after, begin, "right")), int(np.searchsorted(after, end)) + 1)
        before = after[part] - lengths[part]
        taken = np.minimum(after[part], end) - np.maximum(before, begin)
        yield np.repeat(which[part], taken), np.arange(begin, end) + np.repeat(starts[which[part]] - before, taken)


def count_states(
    space: Space, condition: Condition, cap: float = math.inf, tick: Tick = no_limit, patient: bool = True
) -> int:
    """The exact number of states, valid or not, that meet the condition. The count may stop once it passes `cap`.

    Unless `patient`, it raises TooHard after many batches in a row that hold no such state.
    """
    frame, total, free, patience = Frame(space), 1, set(range(len(space))), Patience(tick)
    for part, box in parts_alone(space, condition):
        found = 0
        for _, boxes, sure in _decided_part(frame, box, part, tick if patient else patience):
            if sure:
                more = space.volume(*boxes.box)
            else:
                more = sum(int(part.holds(states).sum()) for _, states in _product_states(frame, boxes))
            if more:
                patience.renew()
            if (found := found + more) > cap:
                break
        total *= found
        free -= part.root.columns
    return total * math.prod(space.factors[i].size for i in free)


def estimate_states(space: Space, condition: Condition, tick: Tick = no_limit) -> int:
    """`count_states` if that is quick, or else an estimate from random states, which is 0 if none of them qualifies."""
    try:
        return count_states(space, condition, tick=at_most(_ESTIMATING_EFFORT, tick))
    except TooHard:
        states = np.random.default_rng(0).integers(space.sizes, size=(_ESTIMATING_SAMPLES, len(space)))
        return space.size * int(condition.holds(states).sum()) // len(states)


def _decided_part(
    frame: Frame, box: Cells, part: Condition, tick: Tick, few: int = _FEW
) -> Iterable[tuple[Ints, Cells, bool]]:
    """Like `decided_boxes`, with a shortcut for a condition that only gives ranges to factors on a grid."""
    sides = sides_of(part.root)
    if sides.rest or frame.space.has_reals:
        return decided_boxes(frame, box, part, tick, few)
    for column, side in sides.by_column.items():
        box.lo[0, column], box.hi[0, column] = max(side.first, 0), min(side.last, box.hi[0, column])
    return [(np.zeros(1, np.int64), box, True)] if (box.lo <= box.hi).all() else []


def hull(space: Space, condition: Condition, tick: Tick = no_limit) -> tuple[Ints, Ints]:
    """The smallest box around the states that meet the condition. There must be some."""
    frame, lo, hi = Frame(space), np.zeros(len(space), np.int64), space.sizes - 1
    for part, box in parts_alone(space, condition):
        columns, ends = sorted(part.root.columns), []
        for _, boxes, _ in _decided_part(frame, box, part, tick, few=1):
            ends += [boxes.lo.min(axis=0)[columns], boxes.hi.max(axis=0)[columns]]
        lo[columns], hi[columns] = np.min(ends, axis=0), np.max(ends, axis=0)
    return lo, hi


def parts_alone(space: Space, condition: Condition) -> Iterator[tuple[Condition, Cells]]:
    """Split a conjunction into parts that share no factor. Each comes with a box in which only its factors vary."""
    whole = Frame(space).whole
    for part in independent_parts(condition.root):
        box = whole[np.array([0])]
        box.hi[0, [i for i in range(len(space)) if i not in part.columns]] = 0
        yield replace(condition, root=part), box
