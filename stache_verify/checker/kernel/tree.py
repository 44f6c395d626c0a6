"""Step 5: the leaves of a split tree, which is listed in preorder.

An inner entry replaces a cell by parts that fill it without overlap, and their subtrees follow it.
So the leaves fill the root, whatever the entries say.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .cells import Cells
from .reading import Json, Rejected, list_of, require, whole_number
from .world import MOST_ACTIONS, World


class Part(NamedTuple):
    """The ends of a cell. The last column is the distance, which splits like any factor."""

    lo: list[int]
    hi: list[int]


class Leaf(NamedTuple):
    part: Part
    lists: list[list[int]]  # the outcomes in a queried cell, or what bounds show in a bounded one
    reach: int
    hints: Json


class Leaves(NamedTuple):
    """Those that are closed for one reason. A cell's owner is its place in `entries`."""

    cells: Cells
    entries: list[Leaf]


def _split(entry: list[Any], part: Part) -> list[Part]:
    require(len(entry) == 3, 'a split is not ["split", column, cut]')
    lo, hi = part
    column = whole_number(entry[1], "a split's column", 0, len(lo) - 1)
    cut = whole_number(entry[2], "a split's cut", lo[column], hi[column] - 1)
    below = part._replace(hi=[*hi[:column], cut, *hi[column + 1 :]])
    return [below, part._replace(lo=[*lo[:column], cut + 1, *lo[column + 1 :]])]


INNER: dict[str, Callable[[list[Any], Part], list[Part]]] = {"split": _split}
REASONS = ("outside", "queried", "bounded", "open")


def walk(tree: Any, whole: Cells) -> Iterator[tuple[list[Any], Part]]:
    """Each leaf's entry, with its cell."""
    require(list_of(tree, list), "the cover is not a list of steps")
    stack = [Part([*whole.lo[0].tolist(), 0], [*whole.hi[0].tolist(), int(whole.far[0])])]
    for entry in tree:
        require(stack, "the cover has more cells than its splits make")
        require(entry and isinstance(entry[0], str), "the cover has an unknown step")
        if entry[0] in INNER:
            stack += reversed(INNER[entry[0]](entry, stack.pop()))
        else:
            yield entry, stack.pop()
    require(not stack, "a cell is missing from the cover")


def read_tree(world: World, tree: Any, whole: Cells) -> dict[str, Leaves]:
    found: dict[str, list[Leaf]] = {reason: [] for reason in REASONS}
    for entry, part in walk(tree, whole):
        require(entry[0] in REASONS, "the cover has an unknown step")
        found[entry[0]].append(_leaf(world, entry, part, int(whole.far[0])))
    return {
        r: Leaves(cells_of(whole, [leaf.part for leaf in own]), own) for r, own in found.items()
    }


def _leaf(world: World, entry: list[Any], part: Part, diameter: int) -> Leaf:
    reason, *rest = entry
    reach, hints = 0, {}
    if reason == "bounded" and rest:
        reach = whole_number(rest.pop(0), "a cell's reach", 0, diameter)
    if reason in ("bounded", "outside") and world.version > 1 and rest and type(rest[-1]) is dict:
        hints = rest.pop()
    counts = {"queried": [len(world.policies)], "bounded": [1, 2]}.get(reason, [0])
    if len(rest) not in counts or not all(list_of(numbers, int) for numbers in rest):
        raise Rejected(f"a cell marked {reason} is malformed")
    for outcomes, policy in zip(rest, world.policies if reason == "queried" else (), strict=False):
        most = policy.action_count or MOST_ACTIONS
        known = outcomes and 0 <= min(outcomes) <= max(outcomes) < most
        require(known, "a cell lists no action, or an unknown one")
    return Leaf(part, rest, reach, hints)


def cells_of(whole: Cells, parts: Sequence[Part]) -> Cells:
    ends = np.array(parts, np.int64).reshape(-1, 2, whole.lo.shape[1] + 1)
    lo, hi, near, far = ends[:, 0, :-1], ends[:, 1, :-1], ends[:, 0, -1], ends[:, 1, -1]
    copies = whole[np.zeros(len(parts), np.int64)]
    return replace(copies, lo=lo, hi=hi, near=near, far=far, owners=np.arange(len(parts)))
