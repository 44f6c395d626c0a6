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


class Solver:
    def __init__(self, space: Space, names: Sequence[str], commands: Iterable[str], budget: Budget) -> None:
        """`commands` declare and constrain the state with these `names`, which is the one that `propose` returns."""
        self._space, self._budget = space, budget
        context = z3.Context()  # its own, so that the same run gets the same models, in any thread
        self._solver = z3.Solver(ctx=context)
        self._solver.push()  # selects the incremental core, which consults no clock
        self._solver.from_string("\n".join(commands))
        sorts = (z3.Real if factor.real else z3.Int for factor in space.factors)
        self._variables = [sort(name, context) for sort, name in zip(sorts, names, strict=True)]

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
            state = np.array([_code(model.eval(variable, model_completion=True)) for variable in self._variables])
        elif answer != z3.unsat:
            reason = str(self._solver.reason_unknown())
            if "interrupted from keyboard" in reason:
                raise KeyboardInterrupt
            self._budget.tick()
            raise Undecided(f"Z3 answered unknown ({reason or 'no reason given'})")
        self._solver.pop()
        return state if answer == z3.sat else None


def _code(value: Any) -> int:
    if z3.is_int_value(value):
        return int(value.as_long())
    if z3.is_algebraic_value(value):
        return 2 * math.floor(value.approx(40).as_fraction()) + 1
    steps: Fraction = value.as_fraction()
    return 2 * math.floor(steps) + (steps.denominator > 1)
