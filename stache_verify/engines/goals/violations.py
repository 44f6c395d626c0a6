"""The goal of an `always` property: find no violation, and count them where that is affordable."""

import math
from collections import defaultdict

import numpy as np

from stache_verify.engines.bounds.descent import margins, suspects_in
from stache_verify.engines.cover.goal import Goal, Refuted
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.readings import Readings, Violation
from stache_verify.network.wiring import Wiring
from stache_verify.runtime.budget import Undecided
from stache_verify.space.arrays import Floats, Ints, Mask, Ranks, States
from stache_verify.space.cells import Cells

_PROBED = 16  # suspects at a time
_PATIENCE = 8  # probes that may find only readings between two float32 numbers


class NoViolation(Goal):
    def __init__(self, rule: Rule, counting: bool, most_asked: float = math.inf) -> None:
        self.oracle = rule.subject.oracle
        super().__init__(rule.frame, [self.oracle], rule, rule.possible, rule.noise if rule.noise.total else None)
        self.rule, self.counting, self._most_asked = rule, counting, most_asked
        self.violation: Violation | None = None
        self.suspects: dict[int, list[Ranks]] = defaultdict(list)
        self._tick, self._asked, self._inexact = self.oracle.budget.tick, 0, 0
        self._readings = Readings(rule)
        wiring = self.oracle.wiring(rule.space)
        self._wiring = wiring if isinstance(wiring, Wiring) else None

    def forbidden(self, cells: Cells) -> tuple[Mask, Floats]:
        return self.rule.forbidden(*cells.box)

    def judge(self, states: States, actions: Ints) -> None:
        for action, seen in self.rule.suspects(states, actions[:, 0]):
            self.violation = self.violation or self._on_grid(action, seen)
            if self.counting:
                self.suspects[action].append(self.rule.space.rank(seen))
            elif self.violation is not None:
                raise Refuted
        if (asked := self._asked + len(states)) > self._most_asked:
            raise Undecided(f"more than {self._most_asked:,} states would have to be asked")
        self._asked = asked

    def scout(self, cell: Cells) -> None:
        if self._wiring is not None and not self.counting:
            self.probe(suspects_in(self._wiring, cell, self.rule.bad_actions), None)

    def probe(self, states: States, forbidden: Mask | None) -> None:
        if self._wiring is None or self.counting or not len(states := states[self.rule.holds(states)]):
            return
        lead = margins(self._wiring, states, self.rule.bad_actions(states))[0]
        states = states[np.argsort(lead, kind="stable")[: min(_PROBED, int((lead <= 0).sum()))]]
        if self.rule.space.has_reals:
            self._between_grid_points(states)
        else:
            self.judge(states, self.oracle.ask(states)[:, None])

    def _on_grid(self, action: int, seen: States) -> Violation | None:
        space = self.rule.space
        true = next(self.rule.true_states(action, seen[0]), None)
        if true is None and len(victims := self.rule.victims(action, space.rank(seen), self._tick)):
            true = space.unrank(victims[:1])[0]
        if true is None:
            return None
        near = seen[self.rule.noise.reaches(seen, true)]
        return Violation(space.state(true), space.state(near[space.distance(near, true).argmin()]), action)

    def _between_grid_points(self, states: States) -> None:
        """Replay float32 readings near the suspects. Only where none is in scope does another reading serve."""
        for codes in states:
            if (found := self._readings.in_float32(codes)) is not None:
                self.violation = found
                raise Refuted
            self.violation = self.violation or self._readings.as_suspected(codes)
        self._inexact += self.violation is not None
        if self._inexact > _PATIENCE:
            raise Refuted
