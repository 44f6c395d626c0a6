"""Z3's proof that no state of a box meets a condition, in a form that the checker confirms in whole numbers.

Z3 first says whether any state of the box meets it and, if none does, which conjuncts exclude them (an unsat core).
Those are then split into cases along their own linear sums. A case ends where the condition is false, or where Z3 finds
Farkas multipliers that add its limits up to a contradiction. If the limits have real solutions and the condition holds
there, only integrality can exclude the case, and it is split again around Z3's solution.
"""

import math
from typing import Any

from stache_verify.engines.smt import smtlib
from stache_verify.engines.smt.cases import Point, SplitAdvice, holds_at
from stache_verify.engines.smt.lattice import split_around
from stache_verify.engines.smt.solver import Session
from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.covers.sums import MOST_STEPS, Sum, SumCase, SumLimit, box_ends, sides_of_split
from stache_verify.kernel.language.integers import IntegerTerm, apply, conjuncts
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InternalError
from stache_verify.space.space import Space

Step = list[Any]  # one step of the proof, as the certificate lists it


class Excluder:
    def __init__(self, space: Space, condition: IntegerTerm, budget: Budget) -> None:
        self._space, self._budget, self._names = space, budget, smtlib.variables(space, "x")
        self._parts = {f"part{i}": part for i, part in enumerate(conjuncts(condition))}
        commands = smtlib.declare(space, self._names)
        for name, part in self._parts.items():
            commands.append(f"(declare-const {name} Bool) (assert (=> {name} {smtlib.term(part, self._names)}))")
        self._states, self._reals = Session(commands, budget), Session([], budget)

    def proof(self, lo: Ints, hi: Ints) -> list[Step] | None:
        """The proof's steps. None if a state of the box meets the condition, or no short proof by cases is found."""
        core = self._states.core(smtlib.in_box(self._space, lo, hi, self._names), list(self._parts))
        if core is None:
            return None
        condition, reals = apply("and", *(self._parts[name] for name in core)), self._space.reals
        ends = box_ends(reals.tolist(), lo.tolist(), hi.tolist())
        box = [SumLimit(Sum(dict(way), -int(top), -int(top)), not reached) for way, (top, reached) in ends.items()]
        steps: list[Step] = []
        waiting: list[tuple[list[SumLimit], Point | None]] = [([], None)]  # each with a solution, if one is known
        while waiting and len(steps) < MOST_STEPS:
            self._budget.tick()
            limits, point = waiting.pop()
            case = SumCase(ends, limits)
            if (point := point or self._solution([*limits, *box])) is None:
                steps.append(["farkas", self._multipliers([*limits, *box])[: len(limits)]])
            elif case.truth(condition) is False:
                steps.append(["false"])
            elif split := SplitAdvice(case, reals).for_condition(condition) or split_around(
                case, reals, [*limits, *box], point
            ):
                steps.append(["split", [split.weights.get(column, 0) for column in range(len(lo))], split.cut])
                below, above = sides_of_split(steps[-1][1], split.cut, reals)
                waiting += [([*limits, side], point if holds_at(side, point) else None) for side in (above, below)]
            else:
                return None
        return None if waiting else steps

    def _solution(self, limits: list[SumLimit]) -> Point | None:
        """A solution of the limits in real numbers, if there is one."""
        facts = []
        for excess, strict in limits:
            total = _weighted([(weight, self._names[column]) for column, weight in excess.weights.items()])
            facts.append(f"({'<' if strict else '<='} {total} {smtlib.integer(-excess.low)})")
        return self._reals.solve(self._names, facts)

    def _multipliers(self, limits: list[SumLimit]) -> list[int]:
        """Farkas multipliers for limits that have no solution: the weighted limits add up to 0 <= -1, or to 0 < 0."""
        names = [f"m{i}" for i in range(len(limits))]
        by_column: list[list[tuple[int, str]]] = [[] for _ in self._names]
        for limit, name in zip(limits, names, strict=True):
            for column, weight in limit.excess.weights.items():
                by_column[column].append((weight, name))
        total = _weighted([(-limit.excess.low, name) for limit, name in zip(limits, names, strict=True)])
        strict = _weighted([(1, name) for limit, name in zip(limits, names, strict=True) if limit.strict])
        facts = [f"(<= 0 {name})" for name in names] + [f"(= {_weighted(terms)} 0)" for terms in by_column]
        found = self._reals.solve(names, [*facts, f"(<= {total} 0)", f"(= (- {strict} {total}) 1)"])
        if found is None:
            raise InternalError("Z3 found limits to have neither a solution nor multipliers. Please report this.")
        denominator = math.lcm(*(multiplier.denominator for multiplier in found))
        return [int(multiplier * denominator) for multiplier in found]


def _weighted(terms: list[tuple[int, str]]) -> str:
    return smtlib.joined("+", [f"(* {smtlib.integer(weight)} {name})" for weight, name in terms], "0")
