"""A property of a plant's runs in float64, for the search: whether it fails in a state, and how near it comes."""

from typing import Any, NamedTuple

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.kernel.language.formulas import FLOAT64, FLOAT64_OR_NAN, Formulas
from stache_verify.kernel.language.terms import COMPARISONS, CONDITIONS
from stache_verify.kernel.network.operations import Range
from stache_verify.kernel.plant.cases import margin_of
from stache_verify.kernel.plant.model import RunProperty
from stache_verify.kernel.sensors import Sensors

_DOUBT = 1e-10  # a condition that fails by less than this may fail only through rounding


class Judged(NamedTuple):
    fails: Mask
    margin: Floats  # positive where it holds, and the smaller the nearer it is to failing


class RunJudge(RunProperty):
    plant: Plant

    def __init__(self, plant: Plant, prop: Property, on_leaving: bool = False) -> None:
        super().__init__(plant, plant.space, prop.describe(), on_leaving)
        self.prop, self.for_all_time = prop, not self.eventually and prop.within is None
        self.sensors = Sensors.tolerating(plant.state_space, dict(sorted(prop.tolerance_in(plant.space).items())))

    def judge(self, states: Floats, answers: Floats, steps: Any = 0) -> Judged:
        """`steps` is the number of steps so far, for all runs or for each. Between decisions it is fractional."""
        variables = self.plant.variables(states, steps, answers)
        holds, margin = _measure(self.condition, variables)
        if self.premise is not None:
            applies, depth = _measure(self.premise, variables)
            # A `when` about the time alone should not guide the search, since no run can influence it.
            if self.premise.used == {self.plant.clock}:
                depth = np.where(applies, np.inf, -np.inf)
            holds, margin = holds | ~applies, np.maximum(margin, -depth)
        margin = np.where(np.isnan(margin), np.inf, margin)
        return Judged(~holds & ((margin == 0) | (margin < -_DOUBT)), margin)

    def distance(self, states: Floats, answers: Floats, steps: Any) -> Floats:
        """The margin as verdicts state it: in the units of the comparisons, and infinite where `when` is false."""
        variables = self.plant.variables(states, steps, answers)
        with np.errstate(all="ignore"):
            values = self.condition.interpret(FLOAT64, list(variables.T))
            margin = margin_of(self.condition, lambda a, b: Range(*[values[b] - values[a]] * 2))
        applies = np.ones(len(states), bool) if self.premise is None else self.premise.evaluate(variables)[:, 0] == 1
        return np.where(applies & ~np.isnan(margin), margin, np.inf)

    def applies(self, steps: Floats) -> Mask:
        """After each of these numbers of steps, whether `when` may hold as far as the time alone tells."""
        if self.premise is None or self.plant.clock not in self.premise.used:
            return np.ones(len(steps), bool)
        variables = self.plant.variables(np.full((len(steps), self.plant.clock), np.nan), steps)
        unknown = [np.nan] * len(self.plant.answer_names)
        with np.errstate(all="ignore"):
            values = self.premise.interpret(FLOAT64_OR_NAN, [*variables.T, *unknown])
        return np.asarray(values[self.premise.results[0]] != 0)

    def limits(self) -> list[tuple[int, float]]:
        """For pictures: the column of each variable that the condition compares with a number, and that number."""
        terms, found = self.condition.terms, set()
        for comparison in (term for term in terms if term.operation in COMPARISONS):
            for one, other in (comparison.operands, comparison.operands[::-1]):
                mirrored = terms[one].operation == "abs"
                factor = terms[terms[one].operands[0]] if mirrored else terms[one]
                if (factor.operation, terms[other].operation) == ("variable", "constant"):
                    signs = (1, -1) if mirrored else (1,)
                    found |= {(factor.value, sign * float(terms[other].value)) for sign in signs}
        return sorted(found)


def has_values(formulas: Formulas | None, variables: Floats) -> bool:
    """Whether the formulas are defined in every row. Plain float64 would silently take sqrt(-1) < 1 for false."""
    if formulas is None:
        return True
    with np.errstate(all="ignore"):
        values = formulas.interpret(FLOAT64_OR_NAN, list(variables.T))
    return not any(np.isnan(values[place]).any() for place in formulas.results)


def _measure(condition: Formulas, variables: Floats) -> tuple[Mask, Floats]:
    """Whether a condition holds in each row, and its margin.

    A comparison's margin is the gap between its sides, relative to the threshold if one side is a constant.
    """
    margins: dict[int, Floats] = {}
    with np.errstate(all="ignore"):
        values = condition.interpret(FLOAT64, list(variables.T))
        for place, (operation, operands, _) in enumerate(condition.terms):
            if operation in COMPARISONS:
                left, right = (values[operand] for operand in operands)
                size = max((abs(side) for side in (left, right) if np.ndim(side) == 0), default=0) or 1
                gap = (right - left) / size
                margins[place] = np.where(values[place], 1, -np.abs(gap)) if operation == "equal" else gap
            elif operation == "not":
                margins[place] = -margins[operands[0]]
            elif operation in CONDITIONS:
                margins[place] = (np.fmin if operation == "and" else np.maximum)(*(margins[o] for o in operands))
    result, blank = condition.results[0], np.zeros(len(variables))
    return values[result] | blank.astype(bool), margins[result] + blank
