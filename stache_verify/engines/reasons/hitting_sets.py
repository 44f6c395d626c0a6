"""Z3's part in `why`: it proposes the smallest set of factors that is not yet settled.

A set is settled if it includes a sufficient set, or is disjoint from a contrastive one. UNSAT means that every set is.
"""

from collections.abc import Iterable

import numpy as np

from stache_verify.engines.smt import smtlib
from stache_verify.engines.smt.solver import Solver
from stache_verify.runtime.budget import Budget
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

Factors = frozenset[int]  # columns


class HittingSets:
    def __init__(self, count: int, budget: Budget) -> None:
        switches = Space(Factor.numerical(f"x{column}", 0, 1) for column in range(count))
        self._held = smtlib.variables(switches, "held")
        commands = [f"(declare-const {held} Bool)" for held in self._held]
        for name, held in zip(switches.names, self._held, strict=True):
            commands += [f"(declare-const {name} Int)", f"(assert (= {name} (ite {held} 1 0)))"]
        self._solver = Solver(switches, switches.names, commands, budget)
        self._size = 0  # a lower bound on the size of any unsettled set

    def must_hit(self, contrastive: Factors) -> None:
        self._solver.add(smtlib.any_of(self._held[column] for column in sorted(contrastive)))

    def must_not_include(self, sufficient: Factors) -> None:
        self._solver.add(self._without(sufficient))

    def reopen(self, postponed: Factors) -> None:
        """Allow again the sets that include this postponed one."""
        self._size = min(self._size, len(postponed))

    def least(self, postponed: Iterable[Factors]) -> Factors | None:
        """A smallest unsettled set that includes no postponed set; None if there is none."""
        aside = smtlib.all_of([self._without(held) for held in postponed])
        while True:
            found = self._solver.propose(f"(and {aside} ((_ at-most {self._size}) {' '.join(self._held)}))")
            if found is not None:
                return frozenset(np.flatnonzero(found).tolist())
            if self._solver.propose(aside) is None:
                return None
            self._size += 1

    def _without(self, held: Factors) -> str:
        return f"(not {smtlib.all_of([self._held[column] for column in sorted(held)])})"
