"""The attack in a ball, which looks for a bad state as near to the centre as possible."""

import numpy as np
from numpy.random import default_rng

from stache_verify.engines.attack.draws import in_ball
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.geometry import inputs_in, minimiser
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.space.cells import Frame

_RUNGS = 24  # distances tried along each direction
_ROUNDS, _FRUITLESS_ROUNDS = 12, 3  # the most rounds in all, and after the first if no bad state is found
_DRAWS = 2048
_FOLLOWED = 4  # bad states of the first round, from each of which the search starts again


def near_change(margin: Margin, frame: Frame, limit: int, start: States | None) -> States | None:
    """A valid state within `limit` that seems to be bad, as near to the centre as the search can find.

    Each round follows some gradients to their best point in balls of many radii (Frank-Wolfe steps). Without a
    `start`, the first round also walks along each axis and samples the ball.
    """
    centre, best = np.asarray(frame.centre), None
    if start is None:
        guides, extra = centre[None], np.vstack((_axes(frame, limit), in_ball(frame, limit, _DRAWS, default_rng(0))))
    else:
        guides = extra = start[None]
    for round_ in range(_ROUNDS):
        closing_in = best is not None or start is not None
        states = np.vstack((extra, _steps(margin, frame, guides, _radii(limit, closing_in))))
        states = states[frame.space.is_valid(states) & (frame.distance(states) <= limit)]
        if not len(states):
            break
        lead, distance = margin.at(states), frame.distance(states)
        if not len(bad := np.flatnonzero(lead < 0)):
            if closing_in or round_ >= _FRUITLESS_ROUNDS:
                break
            guides, extra = states[np.argsort(lead)[[0, min(5, len(lead) - 1)]]], states[:0]
        elif start is None and round_ == 0:  # the nearest so far may be a local optimum
            starts = states[bad[np.argsort(distance[bad], kind="stable")[: _FOLLOWED**2 : _FOLLOWED]]]
            reached = [near_change(margin, frame, int(frame.distance(s[None])[0]), s) for s in starts]
            ends = np.array([starts[0], *(state for state in reached if state is not None)])
            return ends[frame.distance(ends).argmin()]
        else:
            nearest = bad[np.lexsort((lead[bad], distance[bad]))[0]]
            best, limit = states[nearest], int(distance[nearest]) - 1
            guides, extra = best[None], _towards(best[None], centre[None], np.geomspace(1e-3, 0.5, _RUNGS)[:, None])
        if limit < 1:
            break
    return best


def _steps(margin: Margin, frame: Frame, guides: States, radii: Ints) -> States:
    """For each guide state and radius: the ball's lowest point by the guide's gradient, and two points on the way."""
    gradients = np.repeat(margin.with_gradient(guides)[1], len(radii), axis=0)
    balls = frame.whole[np.zeros(len(gradients), np.int64)].between(0, np.tile(radii, len(guides)))
    aims = minimiser(inputs_in(frame, margin.wiring, frame.tighten(balls)[1]), np.arange(len(balls)), gradients)
    origins = np.repeat(guides, len(radii), axis=0)
    return np.vstack((aims, _towards(origins, aims, 0.5), _towards(origins, aims, 0.2)))


def _radii(limit: int, closing_in: bool) -> Ints:
    """Distances to try: most are small or, when closing in on a bad state, just under the limit."""
    rungs = np.geomspace(1, limit, _RUNGS)
    return np.unique(np.rint(limit + 1 - rungs if closing_in else rungs)).astype(np.int64)


def _towards(origins: States, aims: States, share: float | Floats) -> States:
    return origins + np.rint((aims - origins) * share).astype(np.int64)


def _axes(frame: Frame, limit: int) -> States:
    """States that differ from the centre in one factor."""
    (lo,), (hi,) = frame.whole.box
    steps = np.unique(np.rint(np.geomspace(1, limit, _RUNGS))).astype(np.int64)
    moves = np.concatenate((steps, -steps))[:, None, None] * np.eye(len(lo), dtype=np.int64)[: 2**12 // len(lo)]
    return np.unique(np.clip(np.asarray(frame.centre) + moves.reshape(-1, len(lo)), lo, hi), axis=0)
