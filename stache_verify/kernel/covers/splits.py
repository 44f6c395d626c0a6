"""Step 5: a split tree, which is how every proof divides a box of codes. It is listed in preorder.

The entry `["split", column, cut]` replaces a box by two: its codes up to the cut in that column, and those past the
cut. Without a cut, it halves the box. The two subtrees follow in that order. Any other entry is a leaf. So the leaves
fill the root, whatever the entries say.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..arrays import Ints
from ..reading import list_of, require, whole_number

Entry = list[Any]  # a keyword such as "split" or "bounded", then its arguments


class LeafBox(NamedTuple):
    """The first and last codes of a box, and the index of the root box that it was split from."""

    lo: list[int]
    hi: list[int]
    root: int


def walk(tree: object, lo: Ints, hi: Ints) -> Iterator[tuple[Entry, LeafBox]]:
    """Each leaf's entry, with its box. Each row of `lo` and `hi` is a root, and their trees follow in turn."""
    require(list_of(tree, list), "the cover is not a list of steps")
    roots = (LeafBox(lo[root].tolist(), hi[root].tolist(), root) for root in range(len(lo)))
    stack = [*islice(roots, 1)]
    for entry in tree if isinstance(tree, list) else ():
        require(stack, "the cover has more cells than its splits make")
        require(entry and isinstance(entry[0], str), "the cover has an unknown step")
        if entry[0] == "split":
            stack += _halves(entry, stack.pop())
        else:
            yield entry, stack.pop()
            stack = stack or [*islice(roots, 1)]
    require(not stack, "a cell is missing from the cover")


def _halves(entry: Entry, part: LeafBox) -> tuple[LeafBox, LeafBox]:
    """The two boxes that a split makes. The upper one comes first, so that the lower is popped first from a stack."""
    require(len(entry) in (2, 3), 'a split is not ["split", column, cut]')
    lo, hi, root = part
    column = whole_number(entry[1], "a split's column", 0, len(lo) - 1)
    cut = entry[2] if len(entry) == 3 else (lo[column] + hi[column]) // 2
    cut = whole_number(cut, "a split's cut", lo[column], hi[column] - 1)
    upper = LeafBox([*lo[:column], cut + 1, *lo[column + 1 :]], hi, root)
    lower = LeafBox(lo, [*hi[:column], cut, *hi[column + 1 :]], root)
    return upper, lower
