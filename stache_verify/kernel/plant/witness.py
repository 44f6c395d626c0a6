"""Confirms a trace that breaks a property of a plant. It counts only if a run in real arithmetic does the same.

Each step of the trace is first compared with the equations in float64. That only shows that the numbers which users
read are close to the truth. The verdict rests on the run that is then made in real arithmetic (`run.py`).
A plant with rates has no such run, and gets an enclosure in its place (`enclosed_run.py`).
"""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays import Floats
from ..language.formulas import FLOAT64_OR_NAN, Formulas
from ..language.terms import CONDITIONS
from ..network.rounding import UNDERFLOW
from ..reading import Rejected, require
from ..world import World
from .enclosed_run import confirm_enclosed
from .integration import Stepping
from .model import PlantModel, RunProperty
from .reals import Real
from .run import DIGITS, RealState, TrueRun, Unclear
from .trace import DRIFT, Actor, Trace, read_trace

ROUNDING = 2.0**-44  # the relative error allowed to each value in a step of the trace
_ROOM = Fraction(1, 2**40)  # the relative widening of a box, for a run that converges to a loop without closing it
_STEPS = 1024  # steps compared at a time, limited because each term of the equations keeps a number for each step


def confirm_run(world: World, prop: RunProperty, witness: Any) -> str:
    """Returns a sentence on what was confirmed."""
    plant, trace = prop.plant, read_trace(world, prop, witness)
    if plant.continuous:
        return confirm_enclosed(world, prop, trace, Stepping.read(witness["stepping"]))
    following = trace.states[1:] if trace.loop is None else np.vstack((trace.states[1:], trace.states[trace.loop]))
    moves = len(following)
    times = np.array([float(step * plant.period) for step in range(moves)])
    variables = np.column_stack((trace.states[:moves], times, trace.stated_answers[:moves], trace.pushes[:, 0]))
    for first in range(0, moves, _STEPS):
        world.tick()
        _require_steps(plant, variables[first:][:_STEPS], following[first:][:_STEPS], first)
    replay = _Replay(world, prop, trace)
    for digits in DIGITS[:-1]:
        with suppress(Unclear):
            return replay.confirm(digits)
    return replay.confirm(DIGITS[-1])


class _Replay:
    """Repeats the trace in real arithmetic, with the controls as this machine computes them. That run must fail too."""

    def __init__(self, world: World, prop: RunProperty, trace: Trace) -> None:
        self.world, self.prop, self.plant, self.trace = world, prop, prop.plant, trace
        sizes = np.abs(trace.states).max(axis=0)
        self.drift = DRIFT * sizes + ROUNDING * sizes.max() + UNDERFLOW
        items = world.domain["observation"]["items"] or ()
        computed = any(isinstance(item, dict) and "expression" in item for item in items)
        plain = world.policies[0].encoding == "vector" and not computed
        self.shown_as = np.float32 if plain else np.float64

    def confirm(self, digits: int) -> str:
        self.actor = Actor(self.world)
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
            run.advance(answers, trace.pushes[step, 0], trace.states[after])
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
        if (self.shown_as(low) == self.shown_as(stated)).all() and not self.actor.has_memory:
            return np.asarray(self.trace.answers[step])
        answers = self.actor.answer(low)
        same = self.world.controls or (answers == self.trace.answers[step]).all()
        require(same, f"without rounding, the policy acts otherwise at step {step} of the trace")
        return answers

    def require_broken(self, run: TrueRun, steps: int) -> None:
        """Require a violation at the last state. A property that mentions the policy skips a state that ends a run."""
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
