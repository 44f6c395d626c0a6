"""Choosing a proof's integration steps for a continuous-time plant: the longest that keep the bounds tight enough."""

import math
from collections.abc import Iterator

import numpy as np

from stache_verify.domains.plant.plant import Plant, as_floats
from stache_verify.domains.plant.solver import jacobians
from stache_verify.engines.closed_loop.plant.batches import scales
from stache_verify.engines.closed_loop.plant.survey import RunSurvey
from stache_verify.kernel.arrays import Floats, Tick
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.plant.integration import FINEST, Stepping
from stache_verify.kernel.plant.loop import ClosedLoop, Leg
from stache_verify.kernel.plant.model import ASKS_NOTHING, RunProperty
from stache_verify.kernel.plant.zonotopes import Zonotopes

_SLICES = 8  # the most time slices in one substep
_MOST_SUBSTEPS = 64
_SAMPLES = 24  # how many simulated states are used to try out a choice of steps
# The number of slices is doubled only while that changes one of two half widths by more than these amounts:
_DRIFT = 0.002  # that of the set after a period, times the number of steps, as a share of each factor's range
_SWEEP = 0.005  # that of the box around all states during a period, as a share of each factor's range
_WORTHWHILE = 0.04  # the change must also pass this share of the set's own width, which a disturbance may make large


def stiffness(plant: Plant, states: Floats, answers: Floats) -> float:
    """The fastest rate at which any factor decays by itself, times the period. It is the median over these states."""
    pushes = np.tile(np.mean(as_floats([*plant.disturbance.values()]), axis=0), (len(states), 1))
    with np.errstate(all="ignore"):
        slopes = jacobians(plant.field(np.hstack((answers, pushes))), np.arange(len(states)), states.T, 0.0)[1]
    return float(np.median(np.nan_to_num(-slopes.diagonal(axis1=1, axis2=2)).max(axis=1))) * float(plant.period)


def graded(stepping: Stepping, fastest: float) -> Stepping:
    """`stepping`, with its first slice halved until it is short enough for a decay whose `stiffness` is `fastest`."""
    decay = fastest / (stepping.substeps * stepping.slices)
    return stepping._replace(halvings=min(math.ceil(math.log2(decay)) + 2, FINEST.halvings) if decay > 2 else 0)


def finer(stepping: Stepping) -> Iterator[Stepping]:
    """Ever finer steppings, each with twice as many slices in a period as the one before."""
    while stepping.substeps < _MOST_SUBSTEPS:
        substeps, slices, halvings = stepping
        stepping = Stepping(*(2 * substeps, slices) if slices >= _SLICES else (substeps, 2 * slices), halvings)
        yield stepping


def first_stepping(plant: Plant, prop: RunProperty, wiring: Wiring, runs: RunSurvey, tick: Tick) -> Stepping:
    """Follow some surveyed states for a period, with more and more slices, until more gain little."""
    width = len(runs.units)
    rows = np.random.default_rng(0).integers(len(runs.before), size=_SAMPLES)
    points = Zonotopes(runs.before[rows], np.zeros((_SAMPLES, width, width)), np.zeros((_SAMPLES, width)))
    asks_nothing = RunProperty(plant, plant.space, prop.stated | ASKS_NOTHING)
    fastest, steps = stiffness(plant, runs.before[rows], runs.answers[rows]), min(prop.within or 100, 100)
    enough = scales(runs.units) * np.array([_DRIFT / steps, math.inf if prop.eventually else _SWEEP])[:, None]

    def widths(stepping: Stepping) -> Floats:
        """(samples, 2, factors): the half widths of each set after the period, and of the box around its path there."""
        loop = ClosedLoop(asks_nothing, wiring, stepping)
        found = loop.step(loop.with_first_memory(points), tick, Leg(largest=16 * width))
        way = found.passed[:, :, width:].max(axis=1) - found.passed[:, :, :width].min(axis=1)
        return np.stack([found.sets.reach[:, :width], way / 2], axis=1)[np.unique(found.source, return_index=True)[1]]

    with np.errstate(all="ignore"):
        before = widths(best := graded(Stepping(), fastest))
        for stepping in finer(best):
            after = widths(stepping := graded(stepping, fastest))
            settled = (np.abs(before - after) <= np.maximum(enough, _WORTHWHILE * after[:, :1])).all(axis=(1, 2))
            if settled.mean() >= 0.9 * np.isfinite(after).all(axis=(1, 2)).mean() > 0:
                break
            best, before = stepping, after
    return best
