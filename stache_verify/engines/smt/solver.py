"""Z3, behind the few questions that the engines ask. The chief one: is there a state that no lemma covers?"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from stache_verify.engines.smt import smtlib
from stache_verify.kernel.arrays import States
from stache_verify.kernel.language.integers import IntegerTerm
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.runtime.errors import needing
from stache_verify.space.space import Space

with needing("This search", "Z3", "z3-solver"):
    import z3

_LONGEST_CALL_SECONDS = 600
_CONSTANTS = {"Int": z3.Int, "Real": z3.Real}


class Session:
    """A Z3 solver that starts from some SMT-LIB commands. A question that it cannot answer raises Undecided."""

    def __init__(self, commands: Iterable[str], budget: Budget) -> None:
        self._budget = budget
        self._context = z3.Context()  # not shared, so that the same run gets the same models in any thread
        self._solver = z3.Solver(ctx=self._context)
        self._solver.push()  # selects Z3's incremental solver, whose choices do not depend on the clock
        self._solver.from_string("\n".join(commands))
        self._unknowns: dict[str, Any] = {}
        self._switches: set[str] = set()
        self._boolean = cache(partial(z3.Bool, ctx=self._context))

    def add(self, fact: str) -> None:
        self._solver.from_string(f"(assert {fact})")

    def add_under(self, switch: str, fact: str) -> None:
        """Add a fact that holds only while this Boolean constant is true. Its first use declares it."""
        if switch not in self._switches:
            self._switches.add(switch)
            self._solver.from_string(f"(declare-const {switch} Bool)")
        self.add(f"(=> {switch} {fact})")

    def truths(self, names: Sequence[str], switches: Sequence[str]) -> list[bool] | None:
        """Values for these Boolean constants that meet the facts while the switches are true, if there are any."""
        if not self._is_satisfiable(*map(self._boolean, switches)):
            return None
        model = self._solver.model()
        return [z3.is_true(model.eval(self._boolean(name))) for name in names]

    def core(self, condition: str, switches: Sequence[str]) -> list[str] | None:
        """Some of these Boolean constants that cannot all be true with `condition`. None if all of them can."""
        with self._assuming(condition):
            if self._is_satisfiable(*map(self._boolean, switches)):
                return None
            needed = set(map(str, self._solver.unsat_core()))
        return [name for name in switches if name in needed]

    def solve(self, names: Sequence[str], facts: Sequence[str]) -> list[Fraction] | None:
        """Real numbers for these names that meet the facts, if there are any."""
        for name in (name for name in names if name not in self._unknowns):
            self._solver.from_string(f"(declare-const {name} Real)")
            self._unknowns[name] = z3.Real(name, self._context)
        return self._values([self._unknowns[name] for name in names], smtlib.all_of(facts))

    def _values(self, variables: Sequence[Any], condition: str) -> list[Fraction] | None:
        with self._assuming(condition):
            if not self._is_satisfiable():
                return None
            model = self._solver.model()
            return [_position(model.eval(variable, model_completion=True)) for variable in variables]

    @contextmanager
    def _assuming(self, condition: str) -> Iterator[None]:
        self._solver.push()
        self.add(condition)
        yield
        self._solver.pop()

    def _is_satisfiable(self, *switches: Any) -> bool:
        self._budget.tick()
        self._solver.set("timeout", max(1, int(1000 * min(self._budget.seconds_left, _LONGEST_CALL_SECONDS))))
        answer = self._solver.check(*switches)
        if answer not in (z3.sat, z3.unsat):
            reason = str(self._solver.reason_unknown())
            if "interrupted from keyboard" in reason:
                raise KeyboardInterrupt
            self._budget.tick()
            raise Undecided(f"Z3 answered unknown ({reason or 'no reason given'})")
        return bool(answer == z3.sat)


class Solver(Session):
    def __init__(self, space: Space, names: Sequence[str], commands: Iterable[str], budget: Budget) -> None:
        """`commands` declare and constrain the state with these `names`, which is the one that `propose` returns."""
        super().__init__(commands, budget)
        self._axes = [factor.axis for factor in space.factors]
        pairs = zip(self._axes, names, strict=True)
        self._variables = [_CONSTANTS[axis.sort](name, self._context) for axis, name in pairs]

    def propose(self, condition: str) -> States | None:
        """A state that also meets `condition`, or None if Z3 proves that there is none."""
        if (positions := self._values(self._variables, condition)) is None:
            return None
        return np.array([axis.code(position) for axis, position in zip(self._axes, positions, strict=True)])


def count_few(space: Space, condition: IntegerTerm, most: int, budget: Budget) -> int | None:
    """Count the grid states that meet the condition, one Z3 call each. None if there are more than `most`."""
    names = smtlib.variables(space, "x")
    solver = Solver(space, names, [*smtlib.declare(space, names), f"(assert {smtlib.term(condition, names)})"], budget)
    for count in range(most + 1):
        if (state := solver.propose("true")) is None:
            return count
        solver.add(f"(not {smtlib.in_box(space, state, state, names)})")
    return None


def _position(value: Any) -> Fraction:
    """A Z3 number as a Fraction. An irrational one becomes the midpoint between the integers around it."""
    if z3.is_int_value(value):
        return Fraction(value.as_long())
    if z3.is_algebraic_value(value):
        return Fraction(1, 2) + math.floor(Fraction(value.approx(40).as_fraction()))
    return Fraction(value.as_fraction())
