"""Looking for bad states in boxes, many boxes at once: random states, then gradient steps, then local search."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stache_verify.engines.attack.draws import in_boxes
from stache_verify.engines.attack.margin import Margin
from stache_verify.kernel.arrays import Floats, Ints, States

_MOST_DILATED = 64  # `_dilate` is skipped past this many factors, since it keeps a square matrix for each start
_NEIGHBOURS = 8  # random neighbours that each step of the local search tries


class AttackEffort(NamedTuple):
    """How much work an attack spends on each box."""

    draws: int
    starts: int  # how many of the best draws and guesses are improved by the steps
    gradient_steps: int
    local_steps: int
    first_step: float = 0.5  # as a share of the box's width
    dilation_steps: int = 0

    def shared(self, boxes: int) -> "AttackEffort":
        """The effort for each box, if this effort is divided among so many boxes."""
        return self._replace(draws=-(-self.draws // boxes), starts=-(-self.starts // boxes))


# With many factors the worst states lie near corners, which a first step across the whole box reaches.
QUICK = AttackEffort(draws=256, starts=8, gradient_steps=5, local_steps=0, first_step=1)
THOROUGH = AttackEffort(draws=1024, starts=32, gradient_steps=10, local_steps=16)
DEEP = THOROUGH._replace(dilation_steps=100)


class Candidates(NamedTuple):
    states: States
    owners: Ints  # the index of the box that each state is in
    margins: Floats

    def where(self, rows: Ints) -> "Candidates":
        return Candidates(self.states[rows], self.owners[rows], self.margins[rows])

    def improved(self, other: "Candidates") -> "Candidates":
        """Row by row, the candidate with the lower margin: this one or the other."""
        better = other.margins < self.margins
        states = np.where(better[:, None], other.states, self.states)
        return Candidates(states, self.owners, np.minimum(self.margins, other.margins))

    @property
    def bad(self) -> "Candidates":
        return self.where(np.flatnonzero(self.margins <= 0))


def attack(
    margin: Margin | None,
    lo: Ints,
    hi: Ints,
    effort: AttackEffort = THOROUGH,
    guesses: States | None = None,
    random: np.random.Generator | None = None,
) -> Iterator[Candidates]:
    """Batches of states of the (n, k) boxes with their margins: all draws, then the best after each kind of step.

    Without a `margin` the states cannot be ranked, so there are only the draws. `guesses` are tried too: any number for
    a single box, or else one for each box.
    """
    random = random or np.random.default_rng(0)
    owners = np.repeat(np.arange(len(lo)), effort.draws)
    states = in_boxes(lo[owners], hi[owners], random)
    if guesses is not None:
        states, owners = np.vstack((guesses, states)), np.append(np.arange(len(guesses)) % len(lo), owners)
    if margin is None:
        yield Candidates(states, owners, np.zeros(len(states)))
        return
    found = Candidates(states, owners, margin.at(states, owners))
    yield found
    order = np.lexsort((found.margins, owners))
    place_in_box = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    found = found.where(order[place_in_box < effort.starts])
    steps = (_descend, _wander, _dilate) if effort.dilation_steps else (_descend, _wander)
    for improve in steps if np.isfinite(found.margins).any() else ():
        found = improve(margin, found, lo[found.owners], hi[found.owners], effort, random)
        yield found


def _descend(
    margin: Margin, best: Candidates, lo: Ints, hi: Ints, effort: AttackEffort, random: np.random.Generator
) -> Candidates:
    """Projected gradient descent: ever shorter steps against the gradient's sign. Keeps each path's best state."""
    states, linear = best.states, margin.wiring.linear
    for share in effort.first_step * np.geomspace(1, 0.01, THOROUGH.gradient_steps)[: effort.gradient_steps]:
        margins, gradient = margin.with_gradient(states, best.owners)
        best, steps = best.improved(Candidates(states, best.owners, margins)), np.zeros(states.shape, np.int64)
        steps[:, linear] = np.ceil(share * (hi - lo))[:, linear] * np.sign(gradient[:, : len(linear)])
        states = np.clip(states - steps, lo, hi)
    return best.improved(Candidates(states, best.owners, margin.at(states, best.owners)))


def _wander(
    margin: Margin, best: Candidates, lo: Ints, hi: Ints, effort: AttackEffort, random: np.random.Generator
) -> Candidates:
    """Local search among random neighbours at many scales. It can follow a narrow valley, where gradients zigzag."""
    rows, (lo, hi) = np.arange(len(lo)), (lo[:, None], hi[:, None])
    shape, owners = (len(rows), _NEIGHBOURS, lo.shape[2]), np.repeat(best.owners, _NEIGHBOURS)
    for largest in np.geomspace(0.3, 0.01, effort.local_steps):
        scales = largest * 10 ** random.uniform(-2, 0, (*shape[:2], 1)) * (hi - lo + 1)
        near = np.clip(best.states[:, None] + np.rint(random.normal(size=shape) * scales).astype(np.int64), lo, hi)
        found = margin.at(near.reshape(-1, shape[2]), owners).reshape(shape[:2])
        best = best.improved(Candidates(near[rows, found.argmin(axis=1)], best.owners, found.min(axis=1)))
    return best


def _dilate(
    margin: Margin, best: Candidates, lo: Ints, hi: Ints, effort: AttackEffort, random: np.random.Generator
) -> Candidates:
    """Shor's r-algorithm. It suits states that are bad only if several conditions hold: the margin has a sharp valley.

    After a step that crosses the valley, later steps are shortened across it. After any other, all are lengthened.
    """
    linear, states = margin.wiring.linear, best.states.copy()
    first, widths = lo[:, linear], (hi - lo)[:, linear]
    shares = (states[:, linear] - first) / np.maximum(widths, 1)  # where each start is, from 0 to 1
    if not 0 < len(linear) <= _MOST_DILATED:
        return best
    reach, (before, step) = np.tile(0.15 * np.eye(len(linear)), (len(lo), 1, 1)), np.zeros((2, *shares.shape, 1))

    def unit(gradient: Floats) -> Floats:
        seen = reach.transpose(0, 2, 1) @ gradient
        return seen / (np.linalg.norm(seen, axis=1, keepdims=True) + 1e-300)

    for _ in range(effort.dilation_steps):
        states[:, linear] = np.clip(first + np.rint(shares * widths).astype(np.int64), first, first + widths)
        margins, slopes = margin.with_gradient(states, best.owners)
        best, slopes = best.improved(Candidates(states, best.owners, margins)), slopes[:, : len(linear)]
        blocked = np.where(slopes > 0, shares <= 0, shares >= 1)
        with np.errstate(all="ignore"):
            gradient = np.where(blocked, 0, slopes * widths)[:, :, None]
            crossed, across = (gradient * step).sum(axis=1, keepdims=True) < 0, unit(gradient - before)
            reach = np.where(crossed, reach - 0.6 * reach @ across * across.transpose(0, 2, 1), 1.15 * reach)
            before, step = gradient, np.nan_to_num(reach @ unit(gradient))
        shares = np.clip(shares - step[:, :, 0], 0, 1)
    return best
