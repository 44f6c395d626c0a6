"""Step 15: a region's size, between the pieces that are joined to the state and all not cut off."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import BATCH, Array
from ..cells import SpaceCells
from ..covers.cover import CoverRule
from ..covers.cuts import Cuts
from ..covers.slabs import levels
from ..reading import fields, list_of, require
from ..world import World


def confirm_bracket(
    world: World, whole: SpaceCells, keeps: Callable[[Array], Array], goals: list[CoverRule], proof: Any
) -> tuple[int, int]:
    """Marked states keep the action. `goals` are for unmarked slabs, and for marked ones."""
    tree, links, apart = fields(proof, "the region's bracket", "cells", "links", "apart")
    cuts = Cuts(world, tree, whole, world.space.valid)
    cuts.ask(keeps)
    for kind, goal in enumerate(goals):
        cuts.confirm(cuts.of_kind(kind), goal)
    seed, cells = np.asarray(whole.centres), cuts.cells
    require(list_of(apart, int) and min(apart, default=0) >= 0, "`apart` is not a list of cells")
    near = cuts.volumes > cuts.counts[0]
    near[apart] = False
    require(_holds(cells[near], seed).any(), "the state itself is said to be cut off")
    require(not _touch(cells[near], cells[apart], world), "a cell is not cut off from the region")
    return _joined(cuts, seed, links), cuts.bracket(1, near)[1]


def _holds(cells: SpaceCells, states: Array) -> Array:
    return np.asarray(((cells.lo <= states) & (states <= cells.hi)).all(axis=1))


def _joined(cuts: Cuts, seed: Array, links: Any) -> int:
    """A link is a leaf, the place of an earlier link, a state of that one's piece, and the column
    and code of its neighbour in this leaf's piece. The first starts and ends at the state itself.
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
        level = levels(cells[rows], spans[rows], states)
        inside = _holds(cells[rows], states) & (first[rows] <= level) & (level <= last[rows])
        require(inside.all(), "a link is false: one of its states is not in its piece")
    steps = cells.space.distances(starts, ends).sum(axis=1)
    require((ends[0] == seed).all() and (steps <= 1).all(), "a link is false: it is no single step")
    # Of a step up and a step down the levels, one stays in a slab that is as thick as both.
    step = -(np.abs(spans) // (cells.lo - cells.hi - 1)).min(axis=1)
    thick = (first == 0) | (last == np.abs(spans).sum(axis=1)) | (last - first >= 2 * step)
    require((thick & cuts.sure[leaves]).all(), "a linked piece may have holes, or fall apart")
    return int(sum(amounts[leaves]))


def _pieces(cuts: Cuts) -> tuple[Array, Array, Array]:
    """Each leaf's first and last level and size: of its first marked slab, or of all of it."""
    amounts, marked = cuts.counts[1].copy(), cuts.of_kind(1)
    full = cuts.queried & (amounts == cuts.cells.lengths().astype(object).prod(axis=1))
    first, last = np.zeros(len(full), np.int64), full - 1
    rows, places = np.unique(cuts.rows[marked], return_index=True)
    first[rows], last[rows] = cuts.ends[marked[places]].T
    amounts[rows] = cuts.amounts[marked[places]]
    return first, last, amounts


def _touch(ours: SpaceCells, theirs: SpaceCells, world: World) -> bool:
    """Whether two boxes, one of each, hold neighbours. Runs of boxes go first, by their hulls."""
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
