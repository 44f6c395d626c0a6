"""A gradient search for a near counterfactual, ahead of any splitting. It only suggests: the oracle decides."""

import numpy as np

from stache_verify.engines.bounds.geometry import Geometry
from stache_verify.engines.bounds.threats import Threats
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, States
from stache_verify.space.cells import Frame

_RUNGS = 24  # distances tried along each direction
_ROUNDS = 12
_STARTS = 256
_FOLLOWED = 4


def margins(wiring: Wiring, states: States, threats: Threats) -> tuple[Floats, Floats]:
    """In float64: by how much each state escapes its worst threat, and the gradient of that by feature."""
    network = wiring.network
    with np.errstate(all="ignore"):
        values = network.values(wiring.inputs(states))
        margin, weights = threats.margins(values[network.output])
        return margin, np.nan_to_num(network.gradient(values, weights) @ wiring.matrix.T)


def near_change(frame: Frame, wiring: Wiring, threats: Threats, limit: int, start: States | None) -> States | None:
    """A valid state, as near to the centre as we can find and within `limit`, where a threat seems to come true.

    Each round follows some gradients to their best point in balls of many radii (Frank-Wolfe steps). Without a
    `start`, the first round also walks along each axis and samples the ball.
    """
    centre = _centre(frame)
    best, guides = None, centre[None] if start is None else start[None]
    extra = np.concatenate((_axes(frame, limit), _scatter(frame, limit))) if start is None else start[None]
    for round_ in range(_ROUNDS):
        radii = _radii(limit, closing_in=best is not None or start is not None)
        gradients = np.repeat(margins(wiring, guides, threats)[1], len(radii), axis=0)
        balls = frame.whole[np.zeros(len(gradients), np.int64)].between(0, np.tile(radii, len(guides)))
        aims = Geometry(frame, wiring, frame.tighten(balls)[1]).minimiser(np.arange(len(balls)), gradients)
        origins = np.repeat(guides, len(radii), axis=0)
        states = np.concatenate([extra, aims, *(_towards(frame, origins, aims, share) for share in (0.5, 0.2))])
        states = states[frame.space.is_valid(states) & (frame.distance(states) <= limit)]
        if not len(states):
            break
        lead, distance = margins(wiring, states, threats)[0], frame.distance(states)
        if (lead < 0).any() and start is None and round_ == 0:  # the nearest may not lead to the best: follow several
            changed = np.flatnonzero(lead < 0)
            starts = states[changed[np.argsort(distance[changed], kind="stable")[: _FOLLOWED**2 : _FOLLOWED]]]
            reached = [near_change(frame, wiring, threats, int(frame.distance(s[None])[0]), s) for s in starts]
            ends = np.array([starts[0], *(state for state in reached if state is not None)])
            return ends[frame.distance(ends).argmin()]
        if (lead < 0).any():
            nearest = np.lexsort((lead, np.where(lead < 0, distance, np.inf)))[0]
            best, limit = states[nearest], int(distance[nearest]) - 1
            guides, extra = (
                best[None],
                _towards(frame, best[None], centre[None], np.geomspace(1e-3, 0.5, _RUNGS)[:, None]),
            )
        elif best is not None or start is not None or round_ >= 3:
            break
        else:
            guides, extra = states[np.argsort(lead)[[0, min(5, len(lead) - 1)]]], states[:0]
        if limit < 1:
            break
    return best


def _centre(frame: Frame) -> States:
    return np.asarray(frame.centre)


def _radii(limit: int, closing_in: bool) -> Ints:
    rungs = np.geomspace(1, limit, _RUNGS)
    return np.unique(np.rint(limit + 1 - rungs if closing_in else rungs)).astype(np.int64)


def _towards(frame: Frame, origins: States, aims: States, share: float | Floats) -> States:
    return origins + np.rint((aims - origins) * share).astype(np.int64)


def _axes(frame: Frame, limit: int) -> States:
    (lo,), (hi,) = frame.whole.box
    steps = np.unique(np.rint(np.geomspace(1, limit, _RUNGS))).astype(np.int64)
    moves = np.concatenate((steps, -steps))[:, None, None] * np.eye(len(lo), dtype=np.int64)[: 2**12 // len(lo)]
    return np.unique(np.clip(_centre(frame) + moves.reshape(-1, len(lo)), lo, hi), axis=0)


def _scatter(frame: Frame, limit: int) -> States:
    """Seeded states at all scales of distance, each of which spends its distance mostly on a few factors."""
    (lo,), (hi,) = frame.whole.box
    random, count = np.random.default_rng(0), 8 * _STARTS
    shares = random.dirichlet(np.full(len(lo), min(0.5, 3 / len(lo))), count) * random.choice([-1, 1], (count, len(lo)))
    distances = np.geomspace(max(1, limit / 100), limit, count)[:, None]
    return np.clip(_centre(frame) + np.trunc(shares * distances).astype(np.int64), lo, hi)
