"""Z3's part in `why`: it proposes the smallest set of factors that is not yet settled.

A set is settled if it includes a sufficient set, or is disjoint from a contrastive one. UNSAT means that every set is.
"""

from collections.abc import Iterable

from stache_verify.engines.smt import smtlib
from stache_verify.engines.smt.solver import Session
from stache_verify.runtime.budget import Budget

Factors = frozenset[int]  # columns


class HittingSets:
    """Proposes the sets. Temporary facts are guarded by Boolean switches, so Z3 keeps what it learns between calls."""

    def __init__(self, count: int, budget: Budget) -> None:
        self._held = [f"held{column}" for column in range(count)]
        self._solver = Session([f"(declare-const {held} Bool)" for held in self._held], budget)
        self._size = 0  # a lower bound on the size of any unsettled set
        self._limits: list[str] = []  # for each size, the switch that allows no larger set
        self._period = 0  # counts the calls of `reopen`; each starts a new switch for the sets that are put aside

    def must_hit(self, contrastive: Factors) -> None:
        self._solver.add(smtlib.any_of(self._held[column] for column in sorted(contrastive)))

    def must_not_include(self, sufficient: Factors) -> None:
        self._solver.add(self._without(sufficient))

    def put_aside(self, undecided: Factors) -> None:
        """Propose no set that includes this one, until `reopen`."""
        self._solver.add_under(f"aside{self._period}", self._without(undecided))

    def reopen(self, refuted: Iterable[Factors], undecided: Iterable[Factors]) -> None:
        """Allow again the sets that were put aside, except the `undecided`. The `refuted` proved not sufficient."""
        self._size = min([self._size, *map(len, refuted)])
        self._solver.add_under(f"aside{self._period}", "false")
        self._period += 1
        for held in undecided:
            self.put_aside(held)

    def least(self) -> Factors | None:
        """A smallest unsettled set that includes none that is put aside; None if there is none."""
        aside = f"aside{self._period}"
        while True:
            if self._size == len(self._limits):
                self._limits.append(f"size{self._size}")
                self._solver.add_under(self._limits[-1], f"((_ at-most {self._size}) {' '.join(self._held)})")
            if (found := self._solver.truths(self._held, [aside, self._limits[self._size]])) is not None:
                return frozenset(column for column, held in enumerate(found) if held)
            if self._solver.truths([], [aside]) is None:
                return None
            self._size += 1

    def _without(self, held: Factors) -> str:
        return f"(not {smtlib.all_of([self._held[column] for column in sorted(held)])})"
