"""A property of a plant's runs in float64, for the search: whether it fails in a state, and how near it comes."""

from typing import NamedTuple

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.kernel.language.terms import COMPARISONS, CONDITIONS, FLOAT64, FLOAT64_OR_NAN, Formulas
from stache_verify.kernel.plant.model import RunProperty
from stache_verify.kernel.sensors import Sensors

_DOUBT = 1e-10  # a condition that fails by less than this may fail only through rounding


class Judged(NamedTuple):
    fails: Mask
    margin: Floats  # positive where it holds, and the smaller the nearer it is to failing


class RunJudge(RunProperty):
    plant: Plant

    def __init__(self, plant: Plant, prop: Property) -> None:
        super().__init__(plant, plant.space, prop.describe())
        self.prop, self.for_all_time = prop, not self.eventually and prop.within is None
        self.sensors = Sensors.tolerating(
            plant.space.unrounded(every=True), dict(sorted(prop.tolerance_in(plant.space).items()))
        )

    def judge(self, states: Floats, answers: Floats) -> Judged:
        variables = np.hstack((states, answers))
        holds, margin = _measure(self.condition, variables)
        if self.premise is not None:
            applies, depth = _measure(self.premise, variables)
            holds, margin = holds | ~applies, np.maximum(margin, -depth)
        return Judged(~holds & ((margin == 0) | (margin < -_DOUBT)), np.nan_to_num(margin, nan=np.inf))

    def limits(self) -> list[tuple[int, float]]:
        """For pictures: each factor that the condition compares with a number, and that number."""
        terms, found = self.condition.terms, set()
        for comparison in (term for term in terms if term.operation in COMPARISONS):
            for one, other in (comparison.operands, comparison.operands[::-1]):
                mirrored = terms[one].operation == "abs"
                factor = terms[terms[one].operands[0]] if mirrored else terms[one]
                if (factor.operation, terms[other].operation) == ("variable", "constant"):
                    signs = (1, -1) if mirrored else (1,)
                    found |= {(factor.value, sign * float(terms[other].value)) for sign in signs}
        return sorted(limit for limit in found if limit[0] < len(self.plant.space))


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
