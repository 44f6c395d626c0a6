"""Real expressions, and their meaning in float64. `Formulas.interpret` evaluates them in any other arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Floats
from .terms import COMPARISONS, Term

_HELD_NUMBERS = 1 << 22  # the most intermediate values that are kept in memory at once

Rules = Mapping[str, Callable[..., Any]]  # for each operation, a function of the operands and any `Term.value`

FLOAT64: Rules = {
    "constant": lambda number: np.float64(float(number)),
    "pi": lambda: np.float64(np.pi),
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "power": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "clip": np.clip,
    "if": np.where,
    "less": np.less,
    "at_most": np.less_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}

# Rules in which an undefined value is never lost. In plain float64, sqrt(-1) < 1 is false and 1 / infinity is 0. Here
# an undefined or infinite number is NaN. A condition is 1 or 0, or NaN if its result depends on such a number.
FLOAT64_OR_NAN: Rules = {
    **{
        name: lambda *operands, own=own: np.where(np.isfinite(value := own(*operands)), value, np.nan)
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


def atan2_by(apply: Callable[..., Any], y: Any, x: Any) -> Any:
    """atan2 by the half-angle formula, in any arithmetic. It has no value where atan2 jumps: at y = 0 with x <= 0."""
    length = apply("sqrt", apply("add", apply("power", x, 2), apply("power", y, 2)))
    half = apply("atan", apply("divide", y, apply("add", length, x)))
    return apply("add", half, half)


@dataclass(frozen=True, eq=False)
class Formulas:
    """Real expressions in `width` variables. `results` indexes each one's root in `terms`, which has no unused term."""

    terms: tuple[Term, ...]
    results: tuple[int, ...]
    width: int

    def interpret(self, rules: Rules, variables: Sequence[Any]) -> list[Any]:
        """The value of every term, in the arithmetic that the rules give."""
        values: list[Any] = []
        for operation, operands, value in self.terms:
            arguments = [values[place] for place in operands] + ([] if value is None else [value])
            values.append(variables[value] if operation == "variable" else rules[operation](*arguments))
        return values

    def evaluate(self, variables: Floats) -> Floats:
        """Evaluate (n, width) variables to (n, results), in float64 and with no reordering. A condition gives 0 or 1.

        An undefined term, such as sqrt(-1), is not finite. A later step can hide that: see `FLOAT64_OR_NAN`.
        """
        results, batch = np.empty((len(variables), len(self.results))), 1 + _HELD_NUMBERS // len(self.terms)
        for rows in (slice(start, start + batch) for start in range(0, len(variables), batch)):
            with np.errstate(all="ignore"):
                values = self.interpret(FLOAT64, list(np.ascontiguousarray(variables[rows].T, np.float64)))
            for column, place in enumerate(self.results):
                results[rows, column] = values[place]
        return results

    def columns(self) -> list[frozenset[int]]:
        """For every term, the variables that it depends on."""
        found: list[frozenset[int]] = []
        for operation, operands, value in self.terms:
            own = frozenset([value] if operation == "variable" else [])
            found.append(own.union(*(found[place] for place in operands)))
        return found

    @cached_property
    def used(self) -> frozenset[int]:
        """The variables that the results depend on."""
        return frozenset(term.value for term in self.terms if term.operation == "variable")

    def given(self, places: Sequence[int]) -> "Formulas":
        """The same expressions, with the terms at these indices replaced by new variables."""
        terms = list(self.terms)
        for column, place in enumerate(places, self.width):
            terms[place] = Term("variable", value=column)
        return Formulas(tuple(terms), (), self.width + len(places)).select(self.results)

    def select(self, results: Sequence[int]) -> "Formulas":
        """The expressions at these places of `terms`, with only the terms that they need, and each of those once."""
        needed = set(results)
        for place in reversed(range(len(self.terms))):
            if place in needed:
                needed.update(self.terms[place].operands)
        kept: dict[Term, int] = {}
        moved: dict[int, int] = {}
        for place in sorted(needed):
            term = self.terms[place]._replace(operands=tuple(moved[operand] for operand in self.terms[place].operands))
            moved[place] = kept.setdefault(term, len(kept))
        return Formulas(tuple(kept), tuple(moved[place] for place in results), self.width)
