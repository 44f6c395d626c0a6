"""Random states at which to try a policy. They are all that an attack has against a black box."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from stache_verify.kernel.arrays import Ints, States, Tick
from stache_verify.kernel.listing import Scope
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import decided_boxes

_BOX_BATCHES = 8
_FIRST_BATCH, _LARGEST_BATCH = 16, 1 << 13


def in_boxes(lo: Ints, hi: Ints, random: np.random.Generator) -> States:
    """One state of each box: inside, on a face or at a corner. A policy is often most extreme where its inputs are."""
    at_an_end = random.random(lo.shape) < random.choice([0, 0, 0.4, 1], (len(lo), 1))
    towards_lo = np.where(random.random((len(lo), 1)) < 0.75, 0.5, random.random((len(lo), 1)))
    ends = np.where(random.random(lo.shape) < towards_lo, lo, hi)
    return np.where(at_an_end, ends, random.integers(lo, hi, endpoint=True))


def in_scope(frame: Frame, scope: Scope, tick: Tick, seed: int = 0) -> Iterator[States]:
    """Endless, ever larger batches of random states of a scope. There are none if no box is found that may hold one."""
    random, count = np.random.default_rng(seed), _FIRST_BATCH
    parts = [boxes for _, boxes, _ in islice(decided_boxes(frame, frame.whole, scope, tick), _BOX_BATCHES)]
    while parts:
        tick()
        boxes = Cells.join(parts)
        states = in_boxes(*boxes[random.integers(len(boxes), size=count)].box, random)
        yield states[scope.holds(states)]
        count = min(4 * count, _LARGEST_BATCH)


def in_ball(frame: Frame, limit: int, count: int, random: np.random.Generator, best: States | None = None) -> States:
    """Random states at all scales of distance up to `limit`. Each differs from the centre mostly in a few factors.

    Given the `best` state so far, half of them start from there, and undo some of its moves.
    """
    ((lo,), (hi,)), centre = frame.whole.box, np.asarray(frame.centre)
    shares = random.dirichlet(np.full(len(lo), min(0.5, 3 / len(lo))), count) * random.choice([-1, 1], (count, len(lo)))
    moves = shares * np.geomspace(max(1, limit / 100), limit + 1, count)[:, None]
    if best is not None:
        some, part, noise = random.random((3, len(moves[::2]), 1))
        undone = (random.random(moves[::2].shape) < some) * np.minimum(2 * part**2, 1)
        moves[::2] = np.rint((best - centre) * (1 - undone)) + moves[::2] * np.maximum(2 * noise - 1, 0) ** 2
    return np.clip(centre + np.trunc(moves).astype(np.int64), lo, hi)
