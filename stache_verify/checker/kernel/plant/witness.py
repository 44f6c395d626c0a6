"""A run of a plant that breaks a property. Each step is computed again on its own, in float64.

So a step may be off the equations by rounding, as well as by the plant's slack. Another machine may
have rounded the controls otherwise. Then the run is made again, and it is ours that must fail.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..reading import Array, Json, fields, list_of, require, require_same, whole_number
from ..world import World
from .equations import Condition, Plant
from .formulas import CONDITIONS, Formulas
from .zonotopes import LEAST

Amounts = dict[int, Fraction]  # by column

ROUNDING = 2.0**-44  # of each value that a step computes with
OTHER_MACHINE = 2.0**-17  # of the largest control: how far the stated ones may be from ours
_KEYS = "state", "action", "seen"
_ARITHMETIC = "add", "subtract", "multiply", "divide", "power"
_FUNCTIONS = "sin", "cos", "tanh", "exp", "sqrt", "abs", "clip"

# A condition is 1 or 0, or NaN where it has no value.
_FLOAT64: dict[str, Callable[..., Any]] = {
    "pi": lambda: np.pi,
    "negate": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "if": lambda test, yes, no: np.where(test == 1, yes, np.where(test == 0, no, np.nan)),
    "at_most": lambda a, b: np.where(a <= b, 1, np.where(a > b, 0, np.nan)),
    "and": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "or": lambda a, b: np.where((a == 1) | (b == 1), 1, a + b),
    "not": lambda a: 1 - a,
    **{name: getattr(np, name) for name in (*_ARITHMETIC, *_FUNCTIONS)},
}


def confirm_run(world: World, plant: Plant, stated: Json, tolerance: Amounts, witness: Any) -> str:
    """Returns a sentence on what was confirmed."""
    *last, trace, loop, ended = fields(
        witness, "the witness", *_KEYS, "trace", "loop", "terminated"
    )
    require(isinstance(trace, list) and trace and type(ended) is bool, "the witness has no trace")
    steps = [fields(step, "a step of the trace", *_KEYS, "disturbance") for step in trace]
    require_same(last, steps[-1][:3], "the witness's state, action and misreading")
    require(not ended or (last[1:] == [None, None] and steps[1:]), "the trace acts after its end")
    states = np.array([_numbers(step[0], plant.names, "a state of the trace") for step in steps])
    _require_within(states[:1], plant.initial, "the trace does not start in the initial box")
    acting = steps[:-1] if ended else steps
    seen = _seen(plant, states, acting, tolerance)
    ours, theirs = _answers(world, seen, acting)
    following = states[1:]
    if loop is not None:
        require(not ended and stated["eventually"], "the witness has a loop that shows nothing")
        start = whole_number(loop, "the start of the loop", 0, len(states) - 1)
        following = np.vstack((following, states[start]))
    moves = len(following)
    pushes = _disturbances(plant, [step[3] for step in steps], moves)
    variables = np.hstack((states[:moves], theirs[:moves], pushes))
    _require_steps(plant, variables, following, ended)
    sentence = f"its trace of {len(states) - 1:,} steps replays, up to slack and float64 rounding"
    if (ours != theirs).any():
        again, ours = _run_again(world, plant, states, seen, variables, following)
        following = again[1:] if loop is None else np.vstack((again[1:], again[loop]))
        states, sentence = again, f"{sentence}, with this machine's controls"
        _require_steps(plant, np.hstack((states[:moves], ours[:moves], pushes)), following, ended)
    answers = np.vstack((ours, ours[-1]))[: len(states)]  # the policy is not asked where a run ends
    _require_broken(plant, stated, np.hstack((states, answers)), ended, loop is not None)
    return sentence


def _run_again(
    world: World, plant: Plant, states: Array, seen: Array, variables: Array, following: Array
) -> tuple[Array, Array]:
    """Our states and controls, under the trace's start, sensor errors, disturbances and slack."""
    width, slack = states.shape[1], float(plant.slack)
    off = (following - _computed(plant, variables)).clip(-slack, slack)
    again, controls = states.copy(), []
    for step, error in enumerate(seen - states[: len(seen)]):
        world.tick()
        controls.append(world.policies[0].outputs_between(again[step] + error))
        if step + 1 < len(again):
            pushes = variables[step, width + len(world.controls) :]
            own = np.hstack((again[step], controls[-1], pushes))
            again[step + 1] = _computed(plant, own[None])[0] + off[step]
            require(np.isfinite(again[step + 1]).all(), f"step {step} of the trace has no value")
    return again, np.array(controls)


def _computed(plant: Plant, variables: Array) -> Array:
    return np.column_stack(_values(plant.equations, plant.next, variables))


def _numbers(given: Any, names: Sequence[str], what: str) -> list[float]:
    values = fields(given, what, *names)
    require(list_of(values, int, float), f"{what} holds something other than a number")
    require(np.isfinite(np.array(values, float)).all(), f"{what} is not finite")
    return list(map(float, values))


def _require_within(values: Array, ranges: Sequence[Any], fault: str) -> None:
    low, high = np.array(ranges, float).reshape(-1, 2).T
    require(((low <= values) & (values <= high)).all(), fault)


def _seen(plant: Plant, states: Array, steps: list[list[Any]], tolerance: Amounts) -> Array:
    seen = states[: len(steps)].copy()
    for row, (_, _, shown, _) in enumerate(steps):
        if shown is not None:
            seen[row] = _numbers(shown, plant.names, "a misreading in the trace")
            for column, pair in enumerate(
                zip(seen[row].tolist(), states[row].tolist(), strict=True)
            ):
                error = abs(Fraction(pair[0]) - Fraction(pair[1]))
                require(error <= tolerance.get(column, 0), "a misreading exceeds the tolerance")
    return seen


def _answers(world: World, seen: Array, steps: list[list[Any]]) -> tuple[Array, Array]:
    """As the policy gives them here, one state at a time, and as the trace states them."""
    policy = world.policies[0]
    rows: list[Any] = []
    for reading in seen:
        world.tick()
        if world.controls:
            rows.append(policy.outputs_between(reading))
        else:
            rows.append(np.unravel_index(policy.run_between(reading[None])[0][0], world.sizes))
    ours = np.array(rows, float)
    if world.controls:
        theirs = np.array([_numbers(step[1], world.controls, "an action") for step in steps])
        wrong = (np.abs(theirs - ours) > OTHER_MACHINE * np.abs(ours).max(axis=0)).any(axis=1)
    else:
        codes = [world.action_index(step[1], "the trace") for step in steps]
        theirs = np.column_stack(np.unravel_index(codes, world.sizes)).astype(float)
        wrong = (theirs != ours).any(axis=1)
    require(not wrong.any(), f"the policy acts otherwise at step {wrong.argmax()} of the trace")
    return ours, theirs


def _disturbances(plant: Plant, given: list[Any], moves: int) -> Array:
    names = list(plant.disturbance)
    idle = given[moves:] if names else given
    require(all(entry is None for entry in idle), "the trace has a disturbance that moves nothing")
    rows = [_numbers(entry or {}, names, "a disturbance") for entry in given[:moves]]
    values = np.array(rows).reshape(moves, len(names))
    _require_within(values, [*plant.disturbance.values()], "a disturbance is out of its range")
    return values


def _require_steps(plant: Plant, variables: Array, following: Array, ended: bool) -> None:
    if not len(following):
        return
    computed = _computed(plant, variables)
    sizes = np.abs(np.hstack((variables[:, : len(plant.names)], following)))
    own = _leeway(plant, variables) + ROUNDING * np.abs(following) + LEAST
    allowed = float(plant.slack) + np.fmin(own, ROUNDING * sizes.max(axis=1, keepdims=True))
    right = (np.abs(computed - following) <= allowed).all(axis=1)
    require(right.all(), f"the equations do not allow step {right.argmin()} of the trace")
    due = np.zeros(len(following))
    due[-1] = ended
    right = (_truth(plant.ends, following) if plant.ends else 0 * due) == due
    require(right.all(), f"the trace is wrong about whether step {right.argmin()} ends the episode")


def _leeway(plant: Plant, variables: Array) -> Array:
    """How far each next value moves if every term of its equation is off by ROUNDING."""
    values, moves = _terms(plant.equations, plant.next, variables), dict[int, Any]()
    with np.errstate(all="ignore"):
        for place, value in values.items():
            operation, *operands = plant.equations.terms[place]
            fixed = operation in ("constant", *CONDITIONS)
            moves[place] = 0 if fixed else ROUNDING * np.abs(value)
            for i, operand in enumerate(() if fixed or operation == "variable" else operands):
                given = [values[other] for other in operands]
                down, up = (
                    _FLOAT64[operation](*given[:i], given[i] + move, *given[i + 1 :]) - value
                    for move in (-moves[operand], moves[operand])
                )
                moves[place] = moves[place] + np.fmax(np.abs(down), np.abs(up))
    return np.column_stack([moves[place] + np.zeros(len(variables)) for place in plant.next])


def _require_broken(plant: Plant, stated: Json, variables: Array, ended: bool, loops: bool) -> None:
    """A property that speaks of the policy skips the state in which a run ends."""
    goal, within, steps = stated["eventually"], stated["within"], len(variables) - 1
    condition = plant.condition(goal or stated["always"])
    premise = plant.condition(stated["when"] or "true")
    skips = ended and (condition.uses_action or premise.uses_action)
    fails = _truth(condition, variables) == 0
    if goal:
        require((fails[:-1] if skips else fails).all(), "the witness reaches the goal")
        require(ended or loops or steps == within, "the witness could still reach the goal")
    else:
        relevant = not skips and _truth(premise, variables)[-1] == 1
        require(relevant and fails[-1], "the witness meets the property")
        require(within is None or steps <= within, "the witness comes after the steps in question")


def _truth(condition: Condition, variables: Array) -> Array:
    return _values(condition.formulas, [condition.place], variables)[0]


def _values(formulas: Formulas, places: Sequence[int], variables: Array) -> list[Array]:
    values = _terms(formulas, places, variables)
    return [values[place] + np.zeros(len(variables)) for place in places]


def _terms(formulas: Formulas, places: Sequence[int], variables: Array) -> dict[int, Any]:
    """All that these need, for each row. An infinity is no value: it would vanish in 1 / x."""
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for place in formulas.needed(places):
            operation, *operands = formulas.terms[place]
            if operation == "variable":
                values[place] = np.ascontiguousarray(variables[:, operands[0]])
            elif operation == "constant":
                values[place] = np.float64(float(operands[0]))
            else:
                value = _FLOAT64[operation](*(values[operand] for operand in operands))
                values[place] = np.where(np.isfinite(value), value, np.nan)
    return values
