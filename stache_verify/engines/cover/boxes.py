"""A scope that is a box, or a union of boxes, needs no solver: the tree is cut straight along their sides."""

import numpy as np

from stache_verify.engines.branch.tree import OUTSIDE, SplitTree
from stache_verify.kernel.arrays import Ints, Tick
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.language.sides import alternatives_of, sides_of
from stache_verify.space.cells import Cells

_MOST_CUT = 0.25  # the largest share of a cell's boxes that one split may cut in two


def boxes_of(condition: Condition, hull: tuple[Ints, Ints]) -> tuple[Ints, Ints] | None:
    """Distinct boxes within the box `hull` that hold all the condition's states. None if it is no union of boxes."""
    rest = sides_of(condition.root).rest
    if not all(part.operation == "or" and alternatives_of(part).is_box.all() for part in rest):
        return None
    if not rest:
        return hull[0][None], hull[1][None]
    union = alternatives_of(max(rest, key=lambda part: len(part.operands)))
    ends = np.tile(hull, (len(union.first), 1, 1))
    ends[:, 0, union.columns] = np.maximum(union.first, hull[0][union.columns])
    ends[:, 1, union.columns] = np.minimum(union.last, hull[1][union.columns])
    ends = np.unique(ends[(ends[:, 0] <= ends[:, 1]).all(axis=1)], axis=0)
    return ends[:, 0], ends[:, 1]


def cut_to(tree: SplitTree, node: int, cell: Cells, lo: Ints, hi: Ints) -> tuple[int, Cells, dict[int, Cells]]:
    """Split a leaf at the sides of a box. Returns the inner node, its cell, and the leaves cut off, by node."""
    slabs: dict[int, Cells] = {}
    for column in np.flatnonzero((cell.lo[0, :-1] < lo) | (hi < cell.hi[0, :-1])).tolist():
        first, last = int(lo[column]), int(hi[column])
        if cell.lo[0, column] < first <= cell.hi[0, column]:
            (below, slabs[below]), (node, cell) = tree.split_one(node, cell, column, first - 1)
        if cell.lo[0, column] <= last < cell.hi[0, column]:
            (node, cell), (above, slabs[above]) = tree.split_one(node, cell, column, last)
    return node, cell, slabs


def carve(tree: SplitTree, node: int, cell: Cells, lo: Ints, hi: Ints, tick: Tick) -> dict[int, Cells]:
    """Split a leaf until each box has a leaf of its own, and close the rest as outside. Returns the open leaves.

    Boxes that overlap too much to be parted share a leaf.
    """
    found, pending = {}, [(node, cell, lo, hi)]
    while pending:
        tick()
        node, cell, lo, hi = pending.pop()
        if not len(lo):
            tree.close(node, OUTSIDE)
            continue
        node, cell, slabs = cut_to(tree, node, cell, lo.min(axis=0), hi.max(axis=0))
        for slab in slabs:
            tree.close(slab, OUTSIDE)
        if (split := _parting(lo, hi)) is None:
            found[node] = cell
            continue
        (column, cut), halves = split, tree.split_one(node, cell, *split)
        for (half, part), own in zip(halves[::-1], (hi[:, column] > cut, lo[:, column] <= cut), strict=True):
            pending.append((half, part, np.maximum(lo[own], part.box[0]), np.minimum(hi[own], part.box[1])))
    return found


def _parting(lo: Ints, hi: Ints) -> tuple[int, int] | None:
    """The (column, cut) that divides the boxes most evenly and cuts few of them, if there is one."""
    count, best, least = len(lo), None, len(lo)
    for column in np.flatnonzero(hi.min(axis=0) < lo.max(axis=0)).tolist():
        cuts = np.sort(hi[:, column])
        below = np.searchsorted(np.sort(lo[:, column]), cuts, "right")
        above = count - np.searchsorted(cuts, cuts, "right")
        larger = np.where(below + above <= (1 + _MOST_CUT) * count, np.maximum(below, above), count)
        if larger.min() < least:
            best, least = (column, int(cuts[larger.argmin()])), larger.min()
    return best
