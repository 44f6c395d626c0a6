"""A property of a plant's runs in float64, for the search: whether it fails in a state, and how near it comes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.domains.plant.plant import Plant
from stache_verify.space.arrays import Floats, Mask
from stache_verify.space.formulas import COMPARISONS, CONDITIONS, FLOAT64, Formulas

_DOUBT = 1e-10  # a condition that fails by less may owe that to rounding

# A condition is 1 or 0, or NaN if it turns on a number that has no value. An infinity is none.
_THREE_VALUED: dict[str, Callable[..., Any]] = {
    **{
        name: lambda *operands, own=own: np.nan_to_num(own(*operands), nan=np.nan, posinf=np.nan, neginf=np.nan)
        for name, own in FLOAT64.items()
    },
    **{
        name: lambda a, b, own=FLOAT64[name]: np.where(np.isnan(a) | np.isnan(b), np.nan, own(a, b))
        for name in COMPARISONS
    },
    "and": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "or": lambda a, b: np.where((a == 1) | (b == 1), 1, a + b),
    "not": lambda a: 1 - a,
    "if": lambda test, yes, no: np.where(test == 1, yes, np.where(test == 0, no, np.nan)),
}


class Judged(NamedTuple):
    fails: Mask
    margin: Floats  # positive where it holds, and the smaller the nearer it is to failing


class Question:
    """`condition` is what must hold: for `always` with its `when`, and for `eventually` the goal."""

    def __init__(self, plant: Plant, prop: Property) -> None:
        self.plant, self.prop = plant, prop
        self.eventually, self.within = prop.eventually is not None, prop.within
        self.for_all_time = not self.eventually and prop.within is None
        self.condition, self.premise = prop.on_plant(plant)
        given = [self.condition] if self.premise is None else [self.condition, self.premise]
        columns = [term.value for formulas in given for term in formulas.terms if term.operation == "variable"]
        self.uses_answers = max(columns, default=0) >= len(plant.space)
        self.tolerance = np.zeros(len(plant.space))
        for column, amount in prop.tolerance_in(plant.space).items():
            self.tolerance[column] = amount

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
    """In every row. Plain float64 would take sqrt(-1) < 1 for false, and go on."""
    if formulas is None:
        return True
    with np.errstate(all="ignore"):
        values = formulas.interpret(_THREE_VALUED, list(variables.T))
    return not any(np.isnan(values[place]).any() for place in formulas.results)


def _measure(condition: Formulas, variables: Floats) -> tuple[Mask, Floats]:
    """A comparison's margin is the gap between its sides, as a share of the limit where that is a number."""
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
