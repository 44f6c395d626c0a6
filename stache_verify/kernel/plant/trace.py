"""A witness about a plant, read as arrays. Its start, its inputs and its actions must be ones that a run can have."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..factors import is_number
from ..queries import action_index
from ..reading import fields, list_of, require, require_same, whole_number
from ..world import World
from .loop import Scenario
from .model import Limits, PlantModel, RunProperty

OTHER_MACHINE = 2.0**-17  # how far a stated control may be from this machine's, relative to its largest value
DRIFT = 2.0**-10  # how far the true run may be from the trace, relative to the factor's largest value
_KEYS = "state", "action", "seen"


class Trace(NamedTuple):
    """A witness's run, as arrays with a row for each step. The last may lack a reading, an answer or a disturbance."""

    states: Floats
    seen: Floats
    answers: Floats  # as the policy gives them on this machine
    stated_answers: Floats
    memories: Floats  # the policy's memory before each answer; no columns for a policy without memory
    pushes: Floats  # the disturbances: (steps, parts of a period, disturbances)
    loop: int | None  # the step to which the last one leads back, if the run repeats for ever
    ended: bool
    between: bool  # the last state lies between two decisions

    def scenario(self, plant: PlantModel, earliest: int = 0) -> Scenario:
        """The trace's disturbances and sensor errors. If it takes no step, each disturbance is at its lowest value."""
        lows = [low for low, _ in plant.disturbance.values()]
        pushes = self.pushes if len(self.pushes) else np.array([[lows]], float)
        return Scenario(pushes, self.seen - self.states[: len(self.seen)], earliest)


def read_trace(world: World, prop: RunProperty, witness: object) -> Trace:
    plant, actor = prop.plant, Actor(world)
    keys = (*_KEYS, "trace", "loop", "terminated", *["stepping"] * plant.continuous)
    *last, trace, loop, ended = fields(witness, "the witness", *keys)[:6]
    require(isinstance(trace, list) and trace and type(ended) is bool, "the witness has no trace")
    keys = (*_KEYS, "disturbance", *["time"] * plant.continuous)
    steps = [fields(step, "a step of the trace", *keys) for step in trace]
    require_same(last, steps[-1][:3], "the witness's state, action and misreading")
    require(not ended or (last[1:] == [None, None] and steps[1:]), "the trace acts after its end")
    states = np.array([_numbers(step[0], plant.names, "a state of the trace") for step in steps])
    _require_within(states[:1], plant.initial, "the trace does not start in the initial box")
    if between := plant.continuous and _ends_between(plant, [step[4] for step in steps]):
        require(last[1:] == [steps[-2][1], None], "the trace acts between two decisions")
    acting = steps[:-1] if ended or between else steps
    seen = _seen(plant, states, acting, prop.sensor_errors)
    if loop is not None:
        repeats = not ended and prop.eventually and not plant.continuous and prop.timeless_from is not None
        require(repeats and not actor.has_memory, "the witness has a loop that shows nothing")
        whole_number(loop, "the start of the loop", prop.timeless_from or 0, len(states) - 1)
    pushes = _disturbances(plant, [step[3] for step in steps], len(states) - (loop is None))
    answers = _answers(actor, seen, acting)
    return Trace(states, seen, *answers, np.array(actor.memories[:-1]), pushes, loop, ended, between)


def _ends_between(plant: PlantModel, times: list[Any]) -> bool:
    """Whether the trace's last time lies between two decisions. Every other time must be that of a decision."""
    due = [float(step * plant.period) for step in range(len(times))]
    between = len(times) > 1 and is_number(times[-1]) and due[-2] < times[-1] < due[-1]
    require_same(times, [*due[:-1], times[-1]] if between else due, "the trace's times")
    return bool(between)


def _numbers(given: object, names: Sequence[str], what: str) -> list[float]:
    values = fields(given, what, *names)
    require(list_of(values, int, float), f"{what} holds something other than a number")
    require(np.isfinite(np.array(values, float)).all(), f"{what} is not finite")
    return list(map(float, values))


def _require_within(values: Floats, ranges: Sequence[Limits], fault: str) -> None:
    low, high = np.array(ranges, float).reshape(-1, 2).T
    require(((low <= values) & (values <= high)).all(), fault)


def _seen(plant: PlantModel, states: Floats, steps: list[list[Any]], tolerance: Sequence[Fraction]) -> Floats:
    seen = states[: len(steps)].copy()
    for row, (_, _, shown, *_) in enumerate(steps):
        if shown is not None:
            seen[row] = _numbers(shown, plant.names, "a misreading in the trace")
            for column, pair in enumerate(zip(seen[row].tolist(), states[row].tolist(), strict=True)):
                error = abs(Fraction(pair[0]) - Fraction(pair[1]))
                require(error <= tolerance[column], "a misreading exceeds the tolerance")
    return seen


class Actor:
    """The policy along one run, from its start. It is asked one reading at a time."""

    def __init__(self, world: World) -> None:
        self.world, self.policy = world, world.policies[0]
        self.has_memory = self.policy.first_memory is not None
        self.memories = [np.zeros(0) if self.policy.first_memory is None else self.policy.first_memory]  # at each step

    def answer(self, reading: Floats) -> Floats:
        world, policy, memory = self.world, self.policy, self.memories[-1]
        world.tick()
        if self.has_memory:
            (action,), outputs, (memory,) = policy.run_with_memory(reading[None], memory[None])
        elif world.controls:
            action, outputs = 0, policy.outputs_between(reading)
        else:
            (action,), outputs = policy.run_between(reading[None])
        self.memories.append(memory)
        return np.array(outputs if world.controls else np.unravel_index(action, world.sizes), float).ravel()


def _answers(actor: Actor, seen: Floats, steps: list[list[Any]]) -> tuple[Floats, Floats]:
    """The policy's answers as this machine gives them, one state at a time, and as the trace states them."""
    world, ours = actor.world, np.array([actor.answer(reading) for reading in seen])
    if world.controls:
        theirs = np.array([_numbers(step[1], world.controls, "an action") for step in steps])
        wrong = (np.abs(theirs - ours) > OTHER_MACHINE * np.abs(ours).max(axis=0)).any(axis=1)
    else:
        codes = [action_index(world, step[1], "the trace") for step in steps]
        theirs = np.column_stack(np.unravel_index(codes, world.sizes)).astype(float)
        wrong = (theirs != ours).any(axis=1)
    require(not wrong.any(), f"the policy acts otherwise at step {wrong.argmax()} of the trace")
    return ours, theirs


def _disturbances(plant: PlantModel, given: list[Any], moves: int) -> Floats:
    """The disturbances as (steps, parts, disturbances). With rates, a step may split its period into equal parts."""
    names = list(plant.disturbance)
    idle = given[moves:] if names else given
    require(all(entry is None for entry in idle), "the trace has a disturbance that moves nothing")
    steps = [entry if plant.continuous and isinstance(entry, list) else [entry or {}] for entry in given[:moves]]
    parts = {len(step) for step in steps} or {1}
    require(len(parts) == 1 and min(parts), "the trace does not divide all periods alike")
    values = np.array([_numbers(entry, names, "a disturbance") for step in steps for entry in step])
    values = values.reshape(moves, min(parts), len(names))
    _require_within(values, [*plant.disturbance.values()], "a disturbance is out of its range")
    return values
