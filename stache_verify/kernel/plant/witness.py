"""A trace that breaks a property of a plant. It counts only if a run in real arithmetic does as it says.

Each step of the trace is first compared with the equations in float64. That only shows that the numbers which users
read are close to the truth. The verdict rests on the run that is then made in real arithmetic (`run.py`).
"""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..language.terms import CONDITIONS, FLOAT64_OR_NAN, Formulas
from ..network.rounding import UNDERFLOW
from ..reading import Rejected, fields, list_of, require, require_same, whole_number
from ..world import World
from .model import Limits, PlantModel, RunProperty
from .reals import Real
from .run import DIGITS, RealState, TrueRun, Unclear

ROUNDING = 2.0**-44  # the relative error allowed to each value in a step of the trace
OTHER_MACHINE = 2.0**-17  # how far a stated control may be from this machine's, relative to its largest value
_DRIFT = 2.0**-10  # how far the true run may be from the trace, relative to the factor's largest value
_ROOM = Fraction(1, 2**40)  # the relative widening of a box, for a run that converges to a loop without closing it
_STEPS = 1024  # compared at a time, since each term of the equations keeps a number for each
_KEYS = "state", "action", "seen"


class Trace(NamedTuple):
    """A witness as arrays, with a row for each step. The last step may lack a reading, an answer or a disturbance."""

    states: Floats
    seen: Floats
    answers: Floats  # as the policy gives them on this machine
    pushes: Floats  # the disturbances
    loop: int | None  # the step to which the last one leads back, if the run repeats for ever
    ended: bool


def confirm_run(world: World, prop: RunProperty, witness: object) -> str:
    """Returns a sentence on what was confirmed."""
    plant = prop.plant
    *last, trace, loop, ended = fields(witness, "the witness", *_KEYS, "trace", "loop", "terminated")
    require(isinstance(trace, list) and trace and type(ended) is bool, "the witness has no trace")
    steps = [fields(step, "a step of the trace", *_KEYS, "disturbance") for step in trace]
    require_same(last, steps[-1][:3], "the witness's state, action and misreading")
    require(not ended or (last[1:] == [None, None] and steps[1:]), "the trace acts after its end")
    states = np.array([_numbers(step[0], plant.names, "a state of the trace") for step in steps])
    _require_within(states[:1], plant.initial, "the trace does not start in the initial box")
    acting = steps[:-1] if ended else steps
    seen = _seen(plant, states, acting, prop.sensor_errors)
    ours, theirs = _answers(world, seen, acting)
    following = states[1:]
    if loop is not None:
        require(not ended and prop.eventually, "the witness has a loop that shows nothing")
        start = whole_number(loop, "the start of the loop", 0, len(states) - 1)
        following = np.vstack((following, states[start]))
    moves = len(following)
    pushes = _disturbances(plant, [step[3] for step in steps], moves)
    variables = np.hstack((states[:moves], theirs[:moves], pushes))
    for first in range(0, moves, _STEPS):
        world.tick()
        _require_steps(plant, variables[first:][:_STEPS], following[first:][:_STEPS], first)
    replay = _Replay(world, prop, Trace(states, seen, ours, pushes, loop, ended))
    for digits in DIGITS[:-1]:
        with suppress(Unclear):
            return replay.confirm(digits)
    return replay.confirm(DIGITS[-1])


class _Replay:
    """Makes the true run, with this machine's controls. It must break the property."""

    def __init__(self, world: World, prop: RunProperty, trace: Trace) -> None:
        self.world, self.prop, self.plant, self.trace = world, prop, prop.plant, trace
        sizes = np.abs(trace.states).max(axis=0)
        self.drift = _DRIFT * sizes + ROUNDING * sizes.max() + UNDERFLOW
        items = world.domain["observation"]["items"] or ()
        computed = any(isinstance(item, dict) and "expression" in item for item in items)
        plain = world.policies[0].encoding == "vector" and not computed
        self.shown_as = np.float32 if plain else np.float64

    def confirm(self, digits: int) -> str:
        run, steps = TrueRun(self.plant, digits, self.trace.states[0]), len(self.trace.states) - 1
        if self.trace.loop is not None:
            self.follow(run, range(self.trace.loop))
            self.require_loop(run, self.trace.loop)
        else:
            self.follow(run, range(steps))
            self.require_broken(run, steps)
        return f"a run in real arithmetic follows its trace of {steps:,} steps, and breaks it"

    def follow(self, run: TrueRun, steps: range) -> None:
        trace, ends = self.trace, self.plant.ends
        for step in steps:
            self.world.tick()
            answers, run.steps = self.answers(run, step), step
            if self.prop.eventually:
                reached = run.meets(self.prop.condition, answers, "the goal")
                require(not reached, "the witness reaches the goal")
            after = step + 1 if step + 1 < len(trace.states) else trace.loop
            run.advance(answers, trace.pushes[step], trace.states[after])
            ended = ends is not None and run.meets(ends, (), "`ends`")
            due = trace.ended and after == len(trace.states) - 1
            require(ended == due, f"the trace is wrong about whether step {step} ends the episode")
            if (np.abs(run.floats() - trace.states[after]) > self.drift).any():
                raise Unclear(f"rounding has taken the trace off the true run by step {step + 1:,}")

    def answers(self, run: TrueRun, step: int) -> Floats:
        """The policy's answer at this step of the true run. The run's intervals must leave no doubt what it sees."""
        stated, reading = self.trace.seen[step], run.toward(self.trace.seen[step], self.prop.sensor_errors)
        low, high = np.array(reading, float).T
        if (self.shown_as(low) != self.shown_as(high)).any():
            raise Unclear(f"at step {step:,}, what the policy sees is too close to call")
        if (self.shown_as(low) == self.shown_as(stated)).all():
            return np.asarray(self.trace.answers[step])
        answers = _answer(self.world, low)
        same = self.world.controls or (answers == self.trace.answers[step]).all()
        require(same, f"without rounding, the policy acts otherwise at step {step} of the trace")
        return answers

    def require_broken(self, run: TrueRun, steps: int) -> None:
        """A property that speaks of the policy skips the state in which a run ends."""
        ended = self.trace.ended
        skips = ended and self.prop.uses_action
        answers = () if ended else self.answers(run, steps)
        if self.prop.eventually:
            reached = not skips and run.meets(self.prop.condition, answers, "the goal")
            require(not reached, "the witness reaches the goal")
            require(ended or steps == self.prop.within, "the witness could still reach the goal")
        else:
            relevant = not skips and (self.prop.premise is None or run.meets(self.prop.premise, answers, "`when`"))
            fails = relevant and not run.meets(self.prop.condition, answers, "`always`")
            require(fails, "the witness meets the property")
            in_time = self.prop.within is None or steps <= self.prop.within
            require(in_time, "the witness comes after the steps in question")

    def require_loop(self, run: TrueRun, start: int) -> None:
        """Require that one round of the loop maps a box around the state into itself. Then every round does."""
        box = run.state
        with suppress(Unclear):  # the box is wider than any rounding, so more digits would not help
            for _ in range(len(box) + 2):  # widening one factor may widen another
                run.state = box
                self.follow(run, range(start, len(self.trace.states)))
                pairs = list(zip(box, run.state, strict=True))
                if all(_holds(*pair) for pair in pairs):
                    return
                box = _widened(run, pairs)
        raise Rejected("the run is not shown to stay in the trace's loop for ever")


def _holds(outer: Real, inner: Real) -> bool:
    return bool(outer.low <= inner.low and inner.high <= outer.high)


def _widened(run: TrueRun, pairs: list[tuple[Real, Real]]) -> RealState:
    """The next box to try: each factor's range is widened, with some room, if the round took it outside."""
    box = []
    for before, after in pairs:
        low, high = Fraction(min(before.low, after.low)), Fraction(max(before.high, after.high))
        room = _ROOM * max(-low, high) + Fraction(UNDERFLOW)
        below, above = (run.reals.decimals(Real.exactly(end)) for end in (low - room, high + room))
        box.append(before if _holds(before, after) else Real(below.low, above.high))
    return box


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
    for row, (_, _, shown, _) in enumerate(steps):
        if shown is not None:
            seen[row] = _numbers(shown, plant.names, "a misreading in the trace")
            for column, pair in enumerate(zip(seen[row].tolist(), states[row].tolist(), strict=True)):
                error = abs(Fraction(pair[0]) - Fraction(pair[1]))
                require(error <= tolerance[column], "a misreading exceeds the tolerance")
    return seen


def _answer(world: World, reading: Floats) -> Floats:
    world.tick()
    policy = world.policies[0]
    if world.controls:
        return np.array(policy.outputs_between(reading), float)
    return np.array(np.unravel_index(policy.run_between(reading[None])[0][0], world.sizes), float)


def _answers(world: World, seen: Floats, steps: list[list[Any]]) -> tuple[Floats, Floats]:
    """The policy's answers as this machine gives them, one state at a time, and as the trace states them."""
    ours = np.array([_answer(world, reading) for reading in seen])
    if world.controls:
        theirs = np.array([_numbers(step[1], world.controls, "an action") for step in steps])
        wrong = (np.abs(theirs - ours) > OTHER_MACHINE * np.abs(ours).max(axis=0)).any(axis=1)
    else:
        codes = [world.action_index(step[1], "the trace") for step in steps]
        theirs = np.column_stack(np.unravel_index(codes, world.sizes)).astype(float)
        wrong = (theirs != ours).any(axis=1)
    require(not wrong.any(), f"the policy acts otherwise at step {wrong.argmax()} of the trace")
    return ours, theirs


def _disturbances(plant: PlantModel, given: list[Any], moves: int) -> Floats:
    names = list(plant.disturbance)
    idle = given[moves:] if names else given
    require(all(entry is None for entry in idle), "the trace has a disturbance that moves nothing")
    rows = [_numbers(entry or {}, names, "a disturbance") for entry in given[:moves]]
    values = np.array(rows).reshape(moves, len(names))
    _require_within(values, [*plant.disturbance.values()], "a disturbance is out of its range")
    return values


def _require_steps(plant: PlantModel, variables: Floats, following: Floats, first: int) -> None:
    with np.errstate(all="ignore"):
        values = plant.next.interpret(FLOAT64_OR_NAN, list(np.ascontiguousarray(variables.T)))
    computed = np.column_stack([values[place] + np.zeros(len(variables)) for place in plant.next.results])
    sizes = np.abs(np.hstack((variables[:, : len(plant.names)], following)))
    own = _leeway(plant.next, values, len(variables)) + ROUNDING * np.abs(following) + UNDERFLOW
    allowed = float(plant.slack) + np.fmin(own, ROUNDING * sizes.max(axis=1, keepdims=True))
    right = (np.abs(computed - following) <= allowed).all(axis=1)
    require(right.all(), f"the equations do not allow step {first + right.argmin()} of the trace")


def _leeway(equations: Formulas, values: list[Floats], rows: int) -> Floats:
    """How far each next value moves if every term of its equation is off by ROUNDING."""
    moves: list[Any] = []
    with np.errstate(all="ignore"):
        for (operation, operands, setting), value in zip(equations.terms, values, strict=True):
            fixed = operation in ("constant", *CONDITIONS)
            moves.append(0 if fixed else ROUNDING * np.abs(value))
            given = [values[operand] for operand in operands] + ([] if setting is None else [setting])
            for i, operand in enumerate(() if fixed else operands):
                down, up = (
                    FLOAT64_OR_NAN[operation](*given[:i], given[i] + move, *given[i + 1 :]) - value
                    for move in (-moves[operand], moves[operand])
                )
                moves[-1] = moves[-1] + np.fmax(np.abs(down), np.abs(up))
    return np.column_stack([moves[place] + np.zeros(rows) for place in equations.results])
