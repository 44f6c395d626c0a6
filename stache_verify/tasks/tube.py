"""`tube`: the radius and the region at each step of a trajectory."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import GivenTolerance
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.plant.plant import Plant, as_floats
from stache_verify.kernel.arrays import Floats, States
from stache_verify.kernel.plant.model import Limits
from stache_verify.results.context import Context
from stache_verify.results.explanation import Explanation, Members
from stache_verify.results.status import Status
from stache_verify.results.tube import Ending, Tube
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError, require_whole
from stache_verify.space.named_states import snap_states
from stache_verify.space.typed import TypedState
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, WhatChanges, prepare, seed_state
from stache_verify.tasks.explain.task import explain_seed

_REMEMBERED_STEPS = 32  # how many of the latest steps' regions are reused, if one holds the next state


@recorded
def tube(
    policy: Any,
    domain: Any,
    state: TypedState,
    *,
    steps: int | None = None,
    seed: int = 0,
    region: bool | None = None,
    cross_check: bool = True,
    action_tolerance: GivenTolerance = None,
    **inputs: Unpack[Inputs],
) -> Tube:
    """Follow the policy from `state` and explain each step, up to a terminal state, a repeat or `steps` steps.

    Where the dynamics are random, `seed` picks the trajectory. The other options are as for `explain`.
    """
    require_whole("steps", 1 if steps is None else steps, 1)
    require_whole("seed", seed, 0)
    subject = prepare([policy], domain, inputs, changes=WhatChanges(action_tolerance))
    subject.refuse_memory("A tube", "Audit its rollouts or a log, or explain one decision with --history.")
    walk: _Trajectory | _PlantRun
    if (plant := subject.domain.plant) is None:
        walk = _Trajectory(subject, subject.domain.require_dynamics("A tube"), int(seed))
    else:
        walk = _PlantRun(subject, plant, int(seed))
    explained: list[Explanation] = []
    reason = None
    try:
        for codes in walk.states(seed_state(subject, state), steps):
            known = None if subject.tolerance else _known_region(codes, explained[-_REMEMBERED_STEPS:])
            explained.append(explain_seed(subject, codes, region=region, cross_check=cross_check, known=known))
            if (reason := explained[-1].reason) is not None:
                break
    except STOPS as stop:
        reason = subject.budget.stopped_by(stop)
    weakest = _weakest(explained)
    return Tube(
        status=Status.PROVED if reason is None else Status.UNKNOWN,
        steps=tuple(explained),
        radius=None if weakest is None or reason is not None else explained[weakest].radius,
        weakest=weakest,
        ending=walk.ending,
        seed=int(seed) if walk.by_chance else None,
        reason=reason,
        assumptions=(*subject.assumptions(), walk.origin),
        queries=subject.oracle.queries,
        context=Context.of(subject),
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
    )


class _Trajectory:
    def __init__(self, subject: Subject, dynamics: Dynamics, seed: int) -> None:
        self.subject, self.dynamics, self.random = subject, dynamics, np.random.default_rng(seed)
        self.ending: Ending = "budget"  # stays so until the trajectory ends for another reason
        self.by_chance, self.origin = False, dynamics.origin

    def states(self, state: States, most: int | None) -> Iterator[States]:
        visited = set()
        while self.ending == "budget":
            visited.add(state.tobytes())
            yield state
            answer = self.subject.oracle.answer(state)
            outcomes = self.dynamics.step(state[None], np.array([answer.outputs or answer.action]))
            self.by_chance |= len(outcomes.source) > 1
            drawn = self.random.choice(len(outcomes.source), p=outcomes.probability / outcomes.probability.sum())
            state = outcomes.successors[drawn]
            if outcomes.terminated[drawn]:
                self.ending = "terminated"
            elif state.tobytes() in visited:
                self.ending = "repeat"
            elif len(visited) == most:
                self.ending = "steps"
            else:
                self.subject.budget.tick()


class _PlantRun:
    """A simulated run of a plant, as the grid states nearest to it. Its parameters and disturbances are random."""

    origin = "The run follows the plant's equations in float64. Each step is explained at the grid state nearest to it."

    def __init__(self, subject: Subject, plant: Plant, seed: int) -> None:
        self.subject, self.plant, self.random = subject, plant, np.random.default_rng(seed)
        self.ending: Ending = "budget"
        self.by_chance = bool(plant.parameters or plant.disturbance)

    def states(self, state: States, most: int | None) -> Iterator[States]:
        plant, space, oracle = self.plant, self.subject.space, self.subject.oracle
        if most is None:
            raise InputError("A plant's run need never repeat a state, so a tube along it has no end. Give --steps.")
        self.subject.domain.require_plant_fits(oracle.encoder)
        low, high = as_floats([factor.ends for factor in space.factors])
        values = np.append(space.floats(state[None]), self._drawn(plant.parameters))[None]
        for step in range(1, most + 1):
            yield state
            seen: Any = oracle.encoder.encode_between(values)
            output = oracle.guard.evaluate(seen, partial(_named, plant, values))
            answers = plant.answers(output.actions if output.controls is None else output.controls)
            values = plant.step(values, answers, self._drawn(plant.disturbance)[None], step - 1)
            factors, ended = values[:, : len(space)], plant.ended(values, step)[0]
            inside = ((low <= factors) & (factors <= high)).all()
            if ended or not inside or not space.is_valid(snap_states(space, factors)[0])[0]:
                self.ending = "terminated" if ended else "outside"
                return
            state = snap_states(space, factors)[0][0]
        self.ending = "steps"

    def _drawn(self, ranges: Mapping[str, Limits]) -> Floats:
        return self.random.uniform(*as_floats([*ranges.values()]))


def _named(plant: Plant, states: Floats, row: int) -> str:
    return plant.text(states[row])


def _known_region(state: States, steps: list[Explanation]) -> Members | None:
    """The listed region of one of these steps that holds the state. Not for controls, whose regions overlap."""
    for step in reversed(steps):
        if step.region and step.region.complete and step.cross_check != "partial":
            members = step.region.members
            if members.ball is None and members.contains(state[None])[0]:
                return members
    return None


def _weakest(steps: list[Explanation]) -> int | None:
    ranked = [
        (step.radius, step.region.size if step.region and step.region.complete else math.inf, number)
        for number, step in enumerate(steps)
        if step.radius is not None
    ]
    return min(ranked)[2] if ranked else None
