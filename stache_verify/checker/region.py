"""Confirms a robustness region: its states take the action, they are connected, and the boundary encloses them."""

from typing import Any

import numpy as np

from stache_verify.certificate.document import Json
from stache_verify.checker.rejection import Rejected, require, require_same, unpack_states, whole_number
from stache_verify.policies.oracle import Oracle
from stache_verify.space.arrays import BATCH, Ints, Ranks, distinct, locate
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
    region = unpack_states(space, proof["states"], "the region")
    boundary = unpack_states(space, proof["boundary"], "the boundary")
    require(locate(region, space.rank(frame.centre[None]))[1][0], "the region lacks the state itself")  # type: ignore[index]
    for ranks, inside in ((region, True), (boundary, False)):
        for start in range(0, len(ranks), BATCH):
            states = space.unrank(ranks[start : start + BATCH])
            require(space.is_valid(states).all(), "the region or its boundary holds an invalid state")
            if (wrong := (oracle.ask(states) == action) != inside).any():
                part = "region, but takes another" if inside else "boundary, but takes the same"
                raise Rejected(f"{space.text(states[wrong.argmax()])} is listed in the {part} action")

    # States that follow one another in the last factor are neighbours, so the graph needs only one node per run.
    first = np.ones(len(region), bool)
    for start in range(0, len(region), BATCH):
        ranks = region[start : start + BATCH + 1]
        first[start + 1 : start + len(ranks)] = (np.diff(ranks) != 1) | (ranks[1:] % space.factors[-1].size == 0)
    runs = np.cumsum(first, dtype=np.int32) - 1
    touched, links, count = np.zeros(len(boundary), bool), [np.zeros(0, np.int64)], int(runs[-1]) + 1
    for start in range(0, len(region), BATCH):
        oracle.budget.tick()
        for rows, neighbours in space.neighbours(region[start : start + BATCH], frame.frozen):
            position, inside = locate(region, neighbours)
            ours, theirs = runs[start + rows[inside]].astype(np.int64), runs[position[inside]]
            links.append(distinct((ours * count + theirs)[ours < theirs]))
            position, listed = locate(boundary, neighbours[~inside])
            touched[position[listed]] = True
            if complete:
                _require_invalid(frame, neighbours[~inside][~listed])
    require(touched.all(), "a state of the boundary is no neighbour of the region")
    require(_connected(count, np.concatenate(links)), "the region is not connected")
    (lo,), (hi,) = frame.whole.box
    for column in frame.frozen:
        codes = region // space.strides[column] % space.factors[column].size
        require(((lo[column] <= codes) & (codes <= hi[column])).all(), "the region moves a frozen factor")
    return {"size": len(region), "boundary": len(boundary), "complete": complete}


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
