"""Z3, behind the one question that the CEGAR loops ask: is there a state that no lemma covers?"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.space.arrays import States
from stache_verify.space.space import Space

_LONGEST_CALL_SECONDS = 600
_CONSTANTS = {"Int": z3.Int, "Real": z3.Real}


class Solver:
    def __init__(self, space: Space, names: Sequence[str], commands: Iterable[str], budget: Budget) -> None:
        """`commands` declare and constrain the state with these `names`, which is the one that `propose` returns."""
        self._budget = budget
        context = z3.Context()  # its own, so that the same run gets the same models, in any thread
        self._solver = z3.Solver(ctx=context)
        self._solver.push()  # selects the incremental core, which consults no clock
        self._solver.from_string("\n".join(commands))
        self._axes = [factor.axis for factor in space.factors]
        self._variables = [_CONSTANTS[axis.sort](name, context) for axis, name in zip(self._axes, names, strict=True)]

    def add(self, fact: str) -> None:
        self._solver.from_string(f"(assert {fact})")

    def propose(self, condition: str) -> States | None:
        """A state that also meets `condition`, or None if Z3 proves that there is none. Else raises Undecided."""
        self._budget.tick()
        self._solver.set("timeout", max(1, int(1000 * min(self._budget.seconds_left, _LONGEST_CALL_SECONDS))))
        self._solver.push()
        self.add(condition)
        answer = self._solver.check()
        if answer == z3.sat:
            model = self._solver.model()
            positions = (_position(model.eval(variable, model_completion=True)) for variable in self._variables)
            state = np.array([axis.code(position) for axis, position in zip(self._axes, positions, strict=True)])
        elif answer != z3.unsat:
            reason = str(self._solver.reason_unknown())
            if "interrupted from keyboard" in reason:
                raise KeyboardInterrupt
            self._budget.tick()
            raise Undecided(f"Z3 answered unknown ({reason or 'no reason given'})")
        self._solver.pop()
        return state if answer == z3.sat else None


def _position(value: Any) -> Fraction:
    """Exact, but an irrational one becomes the middle of the step that it lies in."""
    if z3.is_int_value(value):
        return Fraction(value.as_long())
    if z3.is_algebraic_value(value):
        return Fraction(1, 2) + math.floor(Fraction(value.approx(40).as_fraction()))
    return Fraction(value.as_fraction())
