"""Simulated runs, from which the proofs take their units, coordinates and horizons. Nothing proved rests on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.heads import head_columns
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.runtime.budget import Budget

_RUNS = 256
_LINGERING = 0.95  # how likely a disturbance or a misreading is to stay at the same extreme for another step


@dataclass(frozen=True, eq=False)
class RunSurvey:
    before: Floats  # each state in which the policy acted
    answers: Floats  # the policy's answer in each of those states
    after: Floats  # the state that followed each of those
    steps: Ints  # the number of each of those steps
    last_step: int | None  # the step by which every run had ended or met its goal; None if some had not
    units: Floats  # the range that each factor covered in the runs, kept above 0

    @cached_property
    def states(self) -> Floats:
        return np.vstack([self.before, self.after])

    @property
    def settling(self) -> int:
        """The last step at which some run was still far outside the box that holds the last fifth of the steps."""
        final = self.after[self.steps > 0.8 * self.steps.max() - 1]
        room = np.ptp(final, axis=0) / 2 + 0.02 * self.units
        outside = (self.after < final.min(axis=0) - room) | (self.after > final.max(axis=0) + room)
        return int(self.steps[outside.any(axis=1)].max(initial=0))


def survey(loop: ClosedLoop, steps: int, budget: Budget, box: Floats | None = None, first: int = 0) -> RunSurvey:
    """Simulate runs from the initial box or, if they begin at step `first`, from `box` (its low and high corner)."""
    random, plant = np.random.default_rng(0), cast(Plant, loop.plant)
    low, high = np.array(plant.initial, float).T if box is None else box
    places = random.random((_RUNS, loop.width))
    places[::2] = places[::2].round()
    states = low + places * (high - low)
    extremes = np.array([*((-t, t) for t in loop.prop.tolerance), *plant.disturbance.values()], float)
    upper = random.random((_RUNS, len(extremes))) < 0.5
    slack = float(plant.slack) * (np.arange(loop.width) < len(plant.space))
    memory = np.tile(loop.wiring.first_memory, (_RUNS, 1))
    moves, visited = [(states, _answers(loop, states, memory)[0], states, np.zeros(_RUNS, int))], [states]
    for step in range(first + 1, first + steps + 1):
        budget.tick()
        upper = upper ^ (random.random(upper.shape) > _LINGERING)
        misread, pushed = np.split(np.where(upper, extremes[:, 1], extremes[:, 0]), [loop.width], axis=1)
        answers, memory = _answers(loop, states + misread, memory)
        path = plant.path(states, answers, pushed, step - 1)
        moved = path[:, -1] + slack * np.where(upper[:, : loop.width], 1, -1)
        going = (np.abs(moved) < 1e30).all(axis=1)
        moves.append((states[going], answers[going], moved[going], np.full(going.sum(), step)))
        visited += [moved[going], path[going, 1:-1:4].reshape(-1, loop.width)]
        going &= ~plant.ended(moved, step)
        if loop.prop.eventually:
            judged = (states, step - 1, answers) if loop.prop.uses_action else (moved, step)
            going &= loop.prop.condition.evaluate(plant.variables(*judged))[:, 0] == 0
        states, upper, memory = moved[going], upper[going], memory[going]
        if not len(states):
            break
    every = np.vstack(visited)
    units = np.maximum(np.ptp(every, axis=0), 1e-4 * np.abs(every).max(axis=0) + 1e-6)
    before, answered, after, numbers = map(np.concatenate, zip(*moves, strict=True))
    return RunSurvey(before, answered, after, numbers, None if len(states) else step, units)


def _answers(loop: ClosedLoop, seen: Floats, memory: Floats) -> tuple[Floats, Floats]:
    """The answers and the next memory."""
    network = loop.wiring.network
    outputs = network.values(loop.wiring.offset + np.hstack((seen, memory)) @ loop.wiring.matrix)[network.output]
    outputs, memory = np.split(outputs, [network.width - loop.memory], axis=1)
    if not loop.plant.heads:
        return outputs, memory
    return np.column_stack([outputs[:, columns].argmax(axis=1) for columns in head_columns(loop.plant.heads)]), memory
