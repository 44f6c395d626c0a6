"""Confirms a robustness region: its states take the action, they are connected, and the boundary encloses them."""

from typing import Any

import numpy as np

from stache_verify.checker.rejection import Rejected, StateSet, require, require_same, whole_number
from stache_verify.claims.document import Json
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.arrays import Ints, Ranks, distinct
from stache_verify.space.cells import Frame
from stache_verify.space.listing import states_in


def confirm_region(oracle: Oracle, frame: Frame, action: int, unchanged: int, claim: Any, proof: Any) -> None:
    """`unchanged` is a distance within which every valid state is already known to take the action."""
    require(isinstance(claim, dict) and isinstance(proof, dict), "the region has no proof")
    if "ball" in proof:
        found = _ball(oracle, frame, whole_number(proof["ball"], "the region's ball", 0, unchanged))
        found["complete"] &= claim.get("complete") is True
    else:
        found = _listed(oracle, frame, action, proof, claim.get("complete") is True)
    require_same(claim, found, "claim.region")


def _ball(oracle: Oracle, frame: Frame, radius: int) -> Json:
    """A ball without holes is connected: each of its states has a neighbour nearer to the centre."""
    holes = states_in(frame, frame.whole.between(0, radius), ~frame.space.valid, oracle.budget.tick)
    require(next(holes, None) is None, "the region's ball holds an invalid state")
    return {"size": frame.ball(radius), "boundary": 0, "complete": radius == frame.diameter}


def _listed(oracle: Oracle, frame: Frame, action: int, proof: Json, complete: bool) -> Json:
    space = frame.space
    region, boundary = (
        StateSet(space, proof["states"], "the region"),
        StateSet(space, proof["boundary"], "the boundary"),
    )
    require(region.find(space.rank(np.array([frame.centre])))[0][0], "the region lacks the state itself")
    (lo,), (hi,) = frame.whole.box
    for listed, same in ((region, True), (boundary, False)):
        for _, ranks in listed.batches():
            states = space.unrank(ranks)
            require(space.is_valid(states).all(), "the region or its boundary holds an invalid state")
            require(not frame.frozen or ((lo <= states) & (states <= hi)).all(), "the region moves a frozen factor")
            if (wrong := (oracle.ask(states) == action) != same).any():
                part = "region, but takes another" if same else "boundary, but takes the same"
                raise Rejected(f"{space.text(states[wrong.argmax()])} is listed in the {part} action")

    # States that follow one another in the last factor are neighbours, so the graph needs only one node per run.
    starts = np.concatenate([positions[space.starts_of_runs(ranks)] for positions, ranks in region.batches()])
    count = len(starts)
    touched, links = np.zeros(boundary.size, bool), [np.zeros(0, np.int64)]
    for positions, ranks in region.batches():
        oracle.budget.tick()
        runs = np.searchsorted(starts, positions, "right") - 1
        for rows, neighbours in space.neighbours(ranks, frame.frozen):
            inside, others = region.find(neighbours)
            ours, theirs = runs[rows[inside]], np.searchsorted(starts, others, "right") - 1
            links.append(distinct((ours * count + theirs)[ours < theirs]))
            on_rim, others = boundary.find(neighbours[~inside])
            touched[others] = True
            if complete:
                _require_invalid(frame, neighbours[~inside][~on_rim])
    require(touched.all(), "a state of the boundary is no neighbour of the region")
    require(_connected(count, np.concatenate(links)), "the region is not connected")
    return {"size": region.size, "boundary": boundary.size, "complete": complete}


def _require_invalid(frame: Frame, ranks: Ranks) -> None:
    states = frame.space.unrank(ranks)
    if (valid := frame.space.is_valid(states)).any():
        raise Rejected(
            f"the region's neighbour {frame.space.text(states[valid.argmax()])} is not in it or its boundary"
        )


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
