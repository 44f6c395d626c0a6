"""P7: one step of the closed loop over sets of states: the sensors, the policy, the equations, and the property."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask, Tick
from ..network.rounding import own_rounding
from ..network.wiring import Wiring
from ..reading import require
from .cases import FALSE, TRUE, Answered, Evaluation, Truth, both, cases, negation
from .forms import Number
from .model import RunProperty
from .policy import SetPolicy
from .zonotopes import Zonotopes


class Successors(NamedTuple):
    """The sets that some sets lead to in one step. One set may lead to several."""

    sets: Zonotopes  # not finite where nothing could be bounded
    source: Ints  # the set that each came from
    bad: Mask  # the property may fail here
    goes_on: Mask  # neither the goal nor the episode's end was reached
    relevant: Mask  # `when` may hold here


class ClosedLoop:
    """A policy, a plant and a property. The wiring's features must be the factors' own values."""

    def __init__(self, prop: RunProperty, wiring: Wiring) -> None:
        self.prop, self.plant, self.wiring, self.width = prop, prop.plant, wiring, len(prop.plant.names)
        fits = wiring.network.width == (sum(self.plant.heads) or len(self.plant.answer_names))
        require(fits and not wiring.tabled and not wiring.whole, "the policy does not fit the plant")
        self._policy = SetPolicy(wiring, self.plant.heads, prop.tolerance)
        limits = np.array([*self.plant.disturbance.values()], float).reshape(-1, 2)
        self._mean_push = limits.mean(axis=1)
        self._push_reach = np.diff(limits)[:, 0] / 2 + own_rounding(np.abs(limits).sum(axis=1), 0)

    @cached_property
    def digest(self) -> bytes:
        """Two loops with the same digest take the same steps."""
        plant, prop = self.plant, self.prop
        formulas = [f and (f.terms, f.results) for f in (plant.next, plant.ends, prop.condition, prop.premise)]
        numbers = (plant.heads, plant.initial, plant.disturbance, plant.slack, prop.eventually, prop.sensor_errors)
        return hashlib.sha256(self.wiring.digest + repr((formulas, numbers)).encode()).digest()

    def start(self, sets: Zonotopes, tick: Tick) -> Successors:
        """Step 0, for pieces of the initial box."""
        if self.prop.uses_action:
            nowhere = np.zeros(len(sets), bool)
            return Successors(sets, np.arange(len(sets)), nowhere, ~nowhere, nowhere)

        def question(evaluation: Evaluation) -> tuple[Sequence[Number], Sequence[Truth]]:
            pairs = zip(evaluation.variables, self.plant.initial, strict=True)
            state = [evaluation.between(variable, *limits) for variable, limits in pairs]
            return evaluation.variables, self._judge(evaluation, state, FALSE)

        return _gathered(list(cases(sets, question, tick)))

    def step(self, sets: Zonotopes, tick: Tick) -> Successors:
        found: list[Answered] = []
        for rows, acted, action in self._policy.answers(sets):
            if self.plant.disturbance:
                middle = np.tile(self._mean_push, (len(acted), 1))
                acted = acted.extended(middle, np.zeros(1), self._push_reach[None])
            question = partial(self._advance, action=action)
            unbounded = ~np.isfinite(acted.centre + acted.generators.sum(axis=1)).all(axis=1)
            for case in cases(acted, question, tick):
                case.results.centre[unbounded[case.rows]] = np.nan  # even if the equations use no variable that is NaN
                found.append(case._replace(rows=rows[case.rows]))
        return _gathered(found)

    def _advance(self, evaluation: Evaluation, action: list[Fraction]) -> tuple[Sequence[Number], Sequence[Truth]]:
        plant, variables = self.plant, evaluation.variables
        given: list[Number] = [*variables[: self.width], *action, *variables[self.width :]]
        after = [evaluation.widened(number, float(plant.slack)) for number in evaluation.values(plant.next, given)]
        ended = FALSE if plant.ends is None else evaluation.values(plant.ends, after)[0]
        return after, self._judge(evaluation, given if self.prop.uses_action else after, ended)

    def _judge(self, evaluation: Evaluation, variables: list[Number], ended: Truth) -> list[Truth]:
        """Whether the property fails, whether the run goes on, and whether `when` may hold."""
        prop = self.prop
        unmet = negation(evaluation.values(prop.condition, variables)[0])
        if prop.eventually:
            return [both(unmet, ended), unmet, TRUE]
        premise = TRUE if prop.premise is None else evaluation.values(prop.premise, variables)[0]
        return [both(premise, unmet), negation(ended), np.where(premise == FALSE, FALSE, TRUE)]


def _gathered(found: list[Answered]) -> Successors:
    bad, goes_on, relevant = (np.concatenate([case.answers[i] for case in found]) != FALSE for i in range(3))
    sets = Zonotopes.joined([case.results for case in found])
    return Successors(sets, np.concatenate([case.rows for case in found]), bad, goes_on, relevant)
