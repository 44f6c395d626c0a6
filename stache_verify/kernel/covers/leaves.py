"""Step 5: the leaves of a cover. Its tree has a column for each factor, and a last one for the distance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cells import SpaceCells
from ..reading import Json, Rejected, list_of, require, whole_number
from ..world import MOST_ACTIONS, World
from .splits import Entry, LeafBox, walk


class Leaf(NamedTuple):
    part: LeafBox
    lists: list[list[int]]  # if queried, each policy's outcomes. If bounded, what bounds show, such as actions
    reach: int  # of a bounded cell: the distance from the centre up to which its bounds are claimed
    hints: Json


class Leaves(NamedTuple):
    """All the leaves with one of the `REASONS`. `cells.owners` gives each cell's index in `entries`."""

    cells: SpaceCells
    entries: list[Leaf]


REASONS = ("outside", "queried", "bounded", "open")


def leaves_of(tree: object, whole: SpaceCells) -> Iterator[tuple[Entry, LeafBox]]:
    return walk(tree, np.column_stack((whole.lo, 0 * whole.far)), np.column_stack((whole.hi, whole.far)))


def read_tree(world: World, tree: object, whole: SpaceCells) -> dict[str, Leaves]:
    found: dict[str, list[Leaf]] = {reason: [] for reason in REASONS}
    for entry, part in leaves_of(tree, whole):
        require(entry[0] in REASONS, "the cover has an unknown step")
        found[entry[0]].append(_leaf(world, entry, part, int(whole.far[0])))
    return {r: Leaves(cells_of(whole, [leaf.part for leaf in own]), own) for r, own in found.items()}


def _leaf(world: World, entry: Entry, part: LeafBox, diameter: int) -> Leaf:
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


def cells_of(whole: SpaceCells, parts: Sequence[LeafBox]) -> SpaceCells:
    ends = np.array([part[:2] for part in parts], np.int64).reshape(-1, 2, whole.lo.shape[1] + 1)
    lo, hi, near, far = ends[:, 0, :-1], ends[:, 1, :-1], ends[:, 0, -1], ends[:, 1, -1]
    copies = whole[np.zeros(len(parts), np.int64)]
    return replace(copies, lo=lo, hi=hi, near=near, far=far, owners=np.arange(len(parts)))
