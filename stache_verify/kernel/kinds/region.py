"""Step 8: a region's states all take the seed's action, are connected, and are enclosed by its boundary."""

from collections.abc import Callable

import numpy as np

from ..arrays import Ints, Mask, Ranks, States, distinct
from ..cells import SpaceCells
from ..distances import adjacent, ball_size
from ..listing import states_in
from ..reading import Json, Rejected, fields, require, require_same, whole_number
from ..sets import StateSet
from ..space import FactorProduct
from ..world import World

Keeps = Callable[[States], Mask]  # whether each state keeps the action


def confirm_region(world: World, whole: SpaceCells, keeps: Keeps, unchanged: int, claim: object, proof: object) -> None:
    """Check the claimed region. Valid states within the distance `unchanged` are already known to keep the action."""
    complete = fields(claim, "claim.region", "size", "boundary", "complete")[2] is True
    if isinstance(proof, dict) and proof.keys() == {"ball"}:
        radius = whole_number(proof["ball"], "the region's ball", 0, unchanged)
        complete &= radius == int(whole.far[0])
        require_same(claim, _ball(world, whole, radius) | {"complete": complete}, "claim.region")
    else:
        inner, outer = fields(proof, "the region's proof", "states", "boundary")
        region = StateSet(world.space, inner, "the region")
        boundary = StateSet(world.space, outer, "the boundary")
        found = {"size": region.size, "boundary": boundary.size, "complete": complete}
        require_same(claim, found, "claim.region")  # first, so that no more states are listed than the claim states
        seed = world.space.rank(np.asarray(whole.centres))
        require(region.find(seed)[0][0], "the region lacks the state itself")
        _confirm_actions(world, whole, region, keeps, True)
        _confirm_actions(world, whole, boundary, keeps, False)
        _confirm_shape(world, whole, region, boundary, complete)


def _ball(world: World, whole: SpaceCells, radius: int) -> Json:
    """The claim for a region that is a ball. Without invalid states it is connected, by steps towards its centre."""
    holes = states_in(whole.within(radius), ~world.space.valid, world.tick, world.patient)
    require(next(holes, None) is None, "the region's ball holds an invalid state")
    return {"size": ball_size(whole, radius), "boundary": 0}


def _confirm_actions(world: World, whole: SpaceCells, listed: StateSet, keeps: Keeps, same: bool) -> None:
    space, frozen = world.space, whole.lo[0] == whole.hi[0]
    for _, ranks in listed.batches():
        states = space.unrank(ranks)
        require(space.valid.holds(states).all(), "the region or its boundary has an invalid state")
        require((states[:, frozen] == whole.lo[:, frozen]).all(), "the region moves a frozen factor")
        if (wrong := keeps(states) != same).any():
            part = "region, but takes another" if same else "boundary, but takes the same"
            raise Rejected(f"{space.text(states[wrong.argmax()])} is listed in the {part} action")


def _confirm_shape(world: World, whole: SpaceCells, region: StateSet, boundary: StateSet, complete: bool) -> None:
    """Check that the region is connected and touches all its boundary; if `complete`, that it has no other neighbour.

    Consecutive states along the last factor are neighbours, so each run of them is one node in the test of connection.
    """
    space, free = world.space, np.flatnonzero(whole.lo[0] < whole.hi[0]).tolist()
    starts = np.concatenate([numbers[_run_starts(space, r)] for numbers, r in region.batches()])
    touched, links = np.zeros(boundary.size, bool), [np.zeros(0, np.int64)]
    for numbers, ranks in region.batches():
        world.tick()
        runs = np.searchsorted(starts, numbers, "right") - 1
        for rows, neighbours in adjacent(space, ranks, free):
            inside, others = region.find(neighbours)
            ours, theirs = runs[rows[inside]], np.searchsorted(starts, others, "right") - 1
            links.append(distinct((ours * len(starts) + theirs)[ours != theirs]))
            on_rim, others = boundary.find(neighbours[~inside])
            touched[others] = True
            if complete:
                _require_invalid(space, space.unrank(neighbours[~inside][~on_rim]))
    require(touched.all(), "a state of the boundary is no neighbour of the region")
    require(_connected(len(starts), np.concatenate(links)), "the region is not connected")


def _run_starts(space: FactorProduct, ranks: Ranks) -> Mask:
    return np.append(True, (np.diff(ranks) != 1) | (ranks[1:] % space.factors[-1].size == 0))


def _require_invalid(space: FactorProduct, states: States) -> None:
    if (valid := space.valid.holds(states)).any():
        state = space.text(states[valid.argmax()])
        raise Rejected(f"the region's neighbour {state} is not in it or its boundary")


def _connected(count: int, links: Ints) -> bool:
    """Union-find over all links at once: hook each larger root under a smaller, then flatten."""
    root, (a, b) = np.arange(count), np.divmod(links, count)
    while len(a):
        np.minimum.at(root, np.maximum(a, b), np.minimum(a, b))
        while (root != (higher := root[root])).any():
            root = higher
        a, b = root[a], root[b]
        a, b = a[a != b], b[a != b]
    return not root.any()
