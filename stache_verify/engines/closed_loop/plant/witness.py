"""From a plan that broke a property in a batch to a witness: one run, with the policy asked one state at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stache_verify.domains.plant.plant import Plant
from stache_verify.domains.plant.real import real_plant
from stache_verify.engines.closed_loop.plant.question import Question, has_values
from stache_verify.engines.closed_loop.plant.runs import Manner, Moment, Runs
from stache_verify.results.plant import PlantStep
from stache_verify.results.proof import Witness
from stache_verify.space.actions import Controls, Heads, NamedAction
from stache_verify.space.arrays import Floats
from stache_verify.space.formulas import CONDITIONS, FLOAT64, Formulas

_ROUNDING = 2.0**-45  # of each term of an equation: half of what the checker allows


class Replayed(NamedTuple):
    witness: Witness
    in_env: bool  # it is a run of the real environment
    disturbed: bool


def replay(runs: Runs, plan: Floats, manner: Manner) -> Replayed | None:
    """The plainest witness that the plan gives; None if, alone, it breaks nothing."""
    plant = runs.plant
    for plainer in _plainest_first(runs, manner):
        calm = not (plainer.disturbed and plant.disturbance)
        if plant.env is not None and calm:
            with real_plant(plant, plant.env, runs.oracle.encoder) as real:
                real.start(runs.adversary.starts(plan[None])[0])
                moments = _broken_run(runs, plan, plainer, lambda _, answers, __: real.step(answers[0])[None])
            if moments is not None and _is_only_rounded(plant, moments):
                return Replayed(_witness(plant, moments), in_env=True, disturbed=False)
        if (moments := _broken_run(runs, plan, plainer)) is not None:
            return Replayed(_witness(plant, moments), in_env=False, disturbed=not calm)
    return None


def _plainest_first(runs: Runs, manner: Manner) -> Iterator[Manner]:
    calm = runs.adversary.disturbances > 0 and runs.adversary.may_be_calm
    if runs.question.tolerance.any():
        yield replace(manner, disturbed=not calm, misread=False, greedy=manner.greedy and not calm)
    if calm:
        yield replace(manner, disturbed=False)
    yield manner


def _broken_run(
    runs: Runs, plan: Floats, manner: Manner, advance: Callable[[Floats, Floats, Floats], Floats] | None = None
) -> list[Moment] | None:
    moments = list(runs.follow(plan[None], manner, advance))
    return moments if moments[-1].broken[0] and _is_defined(runs.question, moments) else None


def _is_defined(question: Question, moments: list[Moment]) -> bool:
    """Whether each expression on which the witness rests has a value."""
    plant, last = question.plant, moments[-1]
    given = _variables(moments)
    judged = given[:-1] if last.ended[0] and question.uses_answers else given
    return (
        has_values(plant.next, given if last.loop[0] >= 0 else given[:-1])
        and has_values(plant.ends, given[1:])
        and has_values(question.condition, judged if question.eventually else judged[-1:])
        and has_values(question.premise, judged[-1:])
    )


def _variables(moments: list[Moment]) -> Floats:
    return np.vstack([np.hstack((now.states, now.answers, now.disturbances)) for now in moments])


def _is_only_rounded(plant: Plant, moments: list[Moment]) -> bool:
    """Whether each factor follows its own equation, up to the slack and the rounding of that equation's terms."""
    given = _variables(moments)
    before, after = given[:-1], given[1:, : len(plant.space)]
    allowed = float(plant.slack) + _leeway(plant.next, before) + _ROUNDING * np.abs(after)
    return not (np.abs(plant.next.evaluate(before) - after) > allowed).any()


def _leeway(formulas: Formulas, variables: Floats) -> Floats:
    moves: list[Any] = []
    with np.errstate(all="ignore"):
        values = formulas.interpret(FLOAT64, list(variables.T))
        for (operation, operands, setting), value in zip(formulas.terms, values, strict=True):
            fixed = operation in ("constant", *CONDITIONS)
            move = 0.0 if fixed else _ROUNDING * np.abs(value)
            given = [values[place] for place in operands] + ([] if setting is None else [setting])
            for i, place in enumerate(() if fixed else operands):
                ends = (given[i] - moves[place], given[i] + moves[place])
                down, up = (FLOAT64[operation](*given[:i], end, *given[i + 1 :]) - value for end in ends)
                move = move + np.fmax(np.abs(down), np.abs(up))
            moves.append(move)
    return np.column_stack([moves[place] + np.zeros(len(variables)) for place in formulas.results])


def _witness(plant: Plant, moments: list[Moment]) -> Witness:
    last = moments[-1]
    loop = None if last.loop[0] < 0 else int(last.loop[0])
    steps = [_step(plant, moment, moves=moment is not last or loop is not None) for moment in moments]
    return Witness(steps[-1].state, steps[-1].action, tuple(steps), steps[-1].seen, loop, bool(last.ended[0]))


def _step(plant: Plant, moment: Moment, moves: bool) -> PlantStep:
    def named(values: Floats) -> Any:
        return dict(zip(plant.space.names, values[0].tolist(), strict=True))

    if moment.ended[0]:
        return PlantStep(named(moment.states), None)
    seen = None if np.array_equal(moment.seen, moment.states) else named(moment.seen)
    pushed = dict(zip(plant.disturbance, moment.disturbances[0].tolist(), strict=True))
    return PlantStep(
        named(moment.states), _action(plant, moment.answers[0]), seen, pushed if moves and pushed else None
    )


def _action(plant: Plant, answers: Floats) -> Any:
    returns = plant.returns
    if isinstance(returns, Controls):
        return returns.named(answers)
    if isinstance(returns, Heads):
        return NamedAction({head.name: head.value(int(own)) for head, own in zip(returns.heads, answers, strict=True)})
    return returns.value(int(answers[0]))
