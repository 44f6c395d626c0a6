"""Comparisons in a plant's run that float64 may have decided wrongly, as when ten steps of 0.1 miss `t >= 1`."""

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.kernel.language.formulas import FLOAT64, Formulas
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.kernel.plant.run import DIGITS, TrueRun, Unclear
from stache_verify.tasks.common.player import Episode

_CLOSE = 1e-9  # a comparison is close if its sides differ by at most this, absolutely or relatively


def rests_on_rounding(subject: Subject, plant: Plant, prop: Property, episode: Episode, last_step: int) -> bool:
    """Whether exact arithmetic may decide a close comparison, in the property or the plant's `ends`, unlike float64.

    The exact run takes the episode's own actions and disturbances.
    """
    answers = plant.answers(episode.answers)
    states = np.array([*episode.values, episode.last])
    padded = np.vstack((answers, np.full(answers.shape[1], np.nan)))  # there is no action in the last state
    variables = plant.variables(states, np.arange(len(states)), padded)
    judged = np.arange(len(states)) <= last_step
    entered = judged.copy()  # the states in which the plant's `ends` condition was evaluated
    entered[0], entered[-1] = False, judged[-1] or (episode.stop == "terminated" and judged[-2])
    stated = prop.on_plant(plant)
    given = (stated.condition, judged), (stated.premise, judged), (plant.ends, entered)
    ties = [(formulas, steps & _close_to_a_tie(formulas, variables)) for formulas, steps in given if formulas]
    try:
        for formulas, close in ties:
            run = TrueRun(plant, DIGITS[0], states[0])
            for step in np.flatnonzero(close):
                while run.steps < step:
                    subject.budget.tick()
                    run.advance(answers[run.steps], episode.disturbances[run.steps], states[run.steps + 1])
                in_floats = formulas.evaluate(variables[[step]])[0, 0] == 1
                if run.meets(formulas, np.nan_to_num(padded[step]), "a condition") != in_floats:
                    return True
    except Unclear:
        return True
    return False


def _close_to_a_tie(formulas: Formulas, variables: Floats) -> Mask:
    close = np.zeros(len(variables), bool)
    with np.errstate(all="ignore"):
        values = formulas.interpret(FLOAT64, list(variables.T))
        for term in formulas.terms:
            if term.operation in COMPARISONS:
                left, right = (values[operand] for operand in term.operands)
                close |= np.isclose(left, right, _CLOSE, _CLOSE)
    return close
