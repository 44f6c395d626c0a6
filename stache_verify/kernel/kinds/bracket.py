"""Step 15: lower and upper bounds on the size of a region, the connected states around a seed that keep its action.

The lower bound adds up pieces that keep the action and are linked to the seed. The upper bound counts every state that
may keep the action, except in the cells listed as `apart`, which are shown to be cut off from the seed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import BATCH, Array, Ints, Mask, States
from ..cells import SpaceCells
from ..covers.cover import CoverRule
from ..covers.cuts import Cuts
from ..covers.slabs import levels
from ..reading import fields, list_of, require
from ..world import World


def confirm_bracket(
    world: World, whole: SpaceCells, keeps: Callable[[States], Mask], rules: list[CoverRule], proof: object
) -> tuple[int, int]:
    """Returns the lower and upper bound. A state is "marked" (see `covers/cuts.py`) if it `keeps` the action.

    `rules` has the rule for unmarked slabs, and then the rule for marked ones. Both ask for the same linear claims.
    Slabs and their levels are defined in `covers/slabs.py`.
    """
    tree, links, apart = fields(proof, "the region's bracket", "cells", "links", "apart")
    cuts = Cuts(world, tree, whole, world.space.valid)
    cuts.ask(keeps)
    cuts.confirm(np.arange(len(cuts.rows)), *rules)
    seed, cells = np.asarray(whole.centres), cuts.cells
    require(list_of(apart, int) and min(apart, default=0) >= 0, "`apart` is not a list of cells")
    near = cuts.volumes > cuts.counts[0]
    near[apart] = False
    require(_holds(cells[near], seed).any(), "the state itself is said to be cut off")
    require(not _touch(cells[near], cells[apart], world), "a cell is not cut off from the region")
    return _joined(cuts, seed, links), cuts.bracket(1, near)[1]


def _holds(cells: SpaceCells, states: States) -> Mask:
    return np.asarray(((cells.lo <= states) & (states <= cells.hi)).all(axis=1))


def _joined(cuts: Cuts, seed: States, links: Any) -> int:
    """The total size of the pieces that `links` connect to the seed. A leaf has one piece: see `_pieces`.

    A link is a list: a leaf, the index of an earlier link, a state in that link's piece, and a column and a code.
    Setting that column to that code must give a neighbouring state in this leaf's piece. The first link ends at the
    seed.
    """
    width = seed.shape[1]
    even = list_of(links, list) and all(list_of(k, int) and len(k) == width + 4 for k in links)
    require(even, "a link is malformed")
    if not links:
        return 0
    table = np.array(links, np.int64)
    leaves, earlier, starts, places = table[:, 0], table[:, 1], table[:, 2:-2], range(len(table))
    require(table.min() >= 0 and len(set(leaves)) == len(leaves), "a leaf is linked twice")
    require((earlier < np.maximum(places, 1)).all(), "a link hangs on a later one")
    ends = starts.copy()
    ends[places, table[:, -2]] = table[:, -1]
    cells, spans, (first, last, amounts) = cuts.cells[leaves], cuts.spans[leaves], _pieces(cuts)
    first, last = first[leaves], last[leaves]
    for rows, states in ((earlier, starts), (np.array(places), ends)):
        level = levels(cells.space, cells.lo[rows], cells.hi[rows], spans[rows], states)
        inside = _holds(cells[rows], states) & (first[rows] <= level) & (level <= last[rows])
        require(inside.all(), "a link is false: one of its states is not in its piece")
    steps = cells.space.distances(starts, ends).sum(axis=1)
    require((ends[0] == seed).all() and (steps <= 1).all(), "a link is false: it is no single step")
    # Each piece must itself be connected. That holds if it contains the lowest or highest level of its box, or if it is
    # two steps thick: then from any state a step up or a step down in level stays inside it, so a path can go on.
    step = -(np.abs(spans) // (cells.lo - cells.hi - 1)).min(axis=1)
    thick = (first == 0) | (last == np.abs(spans).sum(axis=1)) | (last - first >= 2 * step)
    require((thick & cuts.sure[leaves]).all(), "a linked piece may have holes, or fall apart")
    return int(sum(amounts[leaves]))


def _pieces(cuts: Cuts) -> tuple[Ints, Ints, Array]:
    """The first level, last level and size of each leaf's piece.

    The piece is the leaf's first marked slab, or the whole of a queried leaf that is all marked. Other leaves have
    none, and get an empty range of levels.
    """
    amounts, marked = cuts.counts[1].copy(), cuts.of_kind(1)
    full = cuts.queried & (amounts == cuts.cells.space.volumes(cuts.cells.lo, cuts.cells.hi))
    first, last = np.zeros(len(full), np.int64), full - 1
    rows, places = np.unique(cuts.rows[marked], return_index=True)
    first[rows], last[rows] = cuts.ends[marked[places]].T
    amounts[rows] = cuts.amounts[marked[places]]
    return first, last, amounts


def _touch(ours: SpaceCells, theirs: SpaceCells, world: World) -> bool:
    """Whether a state in one of `ours` is a neighbour of a state in one of `theirs`.

    To avoid comparing all pairs, a long list of boxes is first tested by the box around it, and then halved.
    """
    space, stack = world.space, [(ours, theirs)]
    while stack:
        world.tick()
        few, many = sorted(stack.pop(), key=len)
        if not len(few):
            continue
        small = len(few) * len(many) <= BATCH // 64 or len(few) == 1
        lo, hi = few.lo[:, None], few.hi[:, None]
        if not small:
            lo, hi = lo.min(axis=0, keepdims=True), hi.max(axis=0, keepdims=True)
        gaps = np.maximum(lo - many.hi, many.lo - hi).clip(0)
        way_round = space.sizes - (np.maximum(hi, many.hi) - np.minimum(lo, many.lo))
        gaps = np.where(space.cyclic, np.minimum(gaps, way_round), gaps)
        close = (np.where(space.categorical, gaps > 0, gaps).sum(axis=2) <= 1).any(axis=0)
        if small and close.any():
            return True
        if not small:
            few, many = sorted((few, many[close]), key=len)
            stack += [(few, many[: len(many) // 2]), (few, many[len(many) // 2 :])]
    return False
