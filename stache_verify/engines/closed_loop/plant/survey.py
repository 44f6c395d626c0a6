"""Simulated runs, from which the proofs take their units, coordinates and horizons. Nothing proved rests on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.heads import head_columns
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.runtime.budget import Budget

_RUNS = 256
_LINGERING = 0.95  # how likely a disturbance or a misreading is to stay at the same extreme for another step


@dataclass(frozen=True, eq=False)
class RunSurvey:
    before: Floats  # each state in which the policy acted
    after: Floats  # the state that followed each of those
    last_step: int | None  # the step by which every run had ended or met its goal; None if some had not

    @cached_property
    def states(self) -> Floats:
        return np.vstack([self.before, self.after])

    @cached_property
    def units(self) -> Floats:
        """A typical size of each factor's moves."""
        return np.maximum(np.ptp(self.states, axis=0), 1e-4 * np.abs(self.states).max(axis=0) + 1e-6)


def survey(loop: ClosedLoop, steps: int, budget: Budget) -> RunSurvey:
    random = np.random.default_rng(0)
    low, high = np.array(loop.plant.initial, float).T
    places = random.random((_RUNS, loop.width))
    places[::2] = places[::2].round()
    states = first = low + places * (high - low)
    extremes = np.array([*((-t, t) for t in loop.prop.tolerance), *loop.plant.disturbance.values()], float)
    upper = random.random((_RUNS, len(extremes))) < 0.5
    before, after = [first], [first]
    for step in range(1, steps + 1):
        budget.tick()
        upper = upper ^ (random.random(upper.shape) > _LINGERING)
        misread, pushed = np.split(np.where(upper, extremes[:, 1], extremes[:, 0]), [loop.width], axis=1)
        given = np.hstack([states, _answers(loop, states + misread), pushed])
        moved = loop.plant.next.evaluate(given) + float(loop.plant.slack) * np.where(upper[:, : loop.width], 1, -1)
        going = (np.abs(moved) < 1e30).all(axis=1)
        before.append(states[going])
        after.append(moved[going])
        if loop.plant.ends is not None:
            going &= loop.plant.ends.evaluate(moved)[:, 0] == 0
        if loop.prop.eventually:
            going &= loop.prop.condition.evaluate(given if loop.prop.uses_action else moved)[:, 0] == 0
        states, upper = moved[going], upper[going]
        if not len(states):
            return RunSurvey(np.vstack(before), np.vstack(after), step)
    return RunSurvey(np.vstack(before), np.vstack(after), None)


def _answers(loop: ClosedLoop, seen: Floats) -> Floats:
    network = loop.wiring.network
    outputs = network.values(loop.wiring.offset + seen @ loop.wiring.matrix)[network.output]
    if not loop.plant.heads:
        return outputs
    return np.column_stack([outputs[:, columns].argmax(axis=1) for columns in head_columns(loop.plant.heads)])
