"""The goal of an `always` property: find no violation, and count them where that is affordable."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np

from stache_verify.claims.rule import Rule
from stache_verify.engines.bounds.descent import margins, suspects_in
from stache_verify.engines.cover.goal import Goal, Refuted
from stache_verify.engines.cover.thresholds import equated
from stache_verify.network.wiring import Wiring
from stache_verify.runtime.budget import Undecided
from stache_verify.space.arrays import Floats, Ints, Mask, Ranks, States
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import TooHard, at_most, states_in
from stache_verify.space.space import State

_PROBED = 16  # suspects at a time
_ROUNDINGS = 6  # of a real suspect to float32, beside the nearest
_PATIENCE = 8  # probes that may find only readings between two float32 numbers


@dataclass(frozen=True)
class Violation:
    state: State
    seen: State
    action: int


class NoViolation(Goal):
    def __init__(self, rule: Rule, counting: bool, most_asked: float = math.inf) -> None:
        self.oracle = rule.subject.oracle
        super().__init__(rule.frame, [self.oracle], rule, rule.possible, rule.noise if rule.noise.total else None)
        self.rule, self.counting, self._most_asked = rule, counting, most_asked
        self.violation: Violation | None = None
        self.suspects: dict[int, list[Ranks]] = defaultdict(list)
        self._tick, self._asked, self._inexact = self.oracle.budget.tick, 0, 0
        self._equated = equated(rule.bad) if rule.space.has_reals else {}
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
            self.probe(suspects_in(self._wiring, cell, lambda states: self.rule.forbidden(states, states)[0]), None)

    def probe(self, states: States, forbidden: Mask | None) -> None:
        if self._wiring is None or self.counting or not len(states := states[self.rule.holds(states)]):
            return
        lead = margins(self._wiring, states, self.rule.forbidden(states, states)[0])[0]
        states = states[np.argsort(lead, kind="stable")[: min(_PROBED, int((lead <= 0).sum()))]]
        if self.rule.space.has_reals:
            self._between_grid_points(states)
        else:
            self.judge(states, self.oracle.ask(states)[:, None])

    def _on_grid(self, action: int, seen: States) -> Violation | None:
        space = self.rule.space
        true = next(self._true_states(action, seen[0]), None)
        if true is None and len(victims := self.rule.victims(action, space.rank(seen), self._tick)):
            true = space.unrank(victims[:1])[0]
        if true is None:
            return None
        near = seen[self.rule.noise.reaches(seen, true)]
        return Violation(space.state(true), space.state(near[space.distance(near, true).argmin()]), action)

    def _true_states(self, action: int, seen: States) -> Iterator[States]:
        """Some states within reach that seem bad with this action, found with little effort."""
        rule = self.rule
        if rule.given(action).holds(seen[None])[0]:
            yield seen
        frame = Frame(rule.space, seen)
        lo, hi = rule.noise.widen(seen[None], seen[None])
        cell = Cells(np.append(lo, 0)[None], np.append(hi, rule.noise.total)[None])
        with suppress(TooHard):
            for _, states in states_in(frame, cell, rule.given(action), at_most(100, self._tick)):
                states = states[rule.noise.reaches(states, seen)]
                yield from states[:: max(1, len(states) // 2)]

    def _between_grid_points(self, states: States) -> None:
        """Replay float32 readings near the suspects. Only where none is in scope does another reading serve."""
        space, random = self.rule.space, np.random.default_rng(0)
        for codes, exact in zip(states, space.floats(states), strict=True):
            nearest = exact.astype(np.float32)
            ways = random.choice(np.array([-np.inf, np.inf], np.float32), (_ROUNDINGS, len(exact)))
            for reading in (nearest, *np.nextafter(nearest, ways)):
                if (found := self._replayed(codes, self._with_reals(codes, reading.tolist()))) is not None:
                    self.violation = found
                    raise Refuted
            decimals = [str(float(self._equated.get((i, code), exact[i]))) for i, code in enumerate(codes.tolist())]
            self.violation = self.violation or self._replayed(codes, self._with_reals(codes, decimals))
        self._inexact += self.violation is not None
        if self._inexact > _PATIENCE:
            raise Refuted

    def _replayed(self, codes: States, seen: list[Fraction]) -> Violation | None:
        space = self.rule.space
        if not space.valid.holds_between(np.array([seen], object))[0]:
            return None
        action = self.oracle.replay_between(np.array(seen, float))
        if self.rule.broken_by(seen, seen, action):
            return Violation(self._written(seen), self._written(seen), action)
        for _, other in zip(range(4), self._true_states(action, codes) if self.noise else (), strict=False):
            true = self._with_reals(other, np.where(self.rule.noise.reach, space.floats(other[None])[0], seen))
            if all(float(value) == value for value in compress(seen, space.reals)) and (
                self.rule.broken_by(true, seen, action)
            ):
                return Violation(self._written(true), self._written(seen), action)
        return None

    def _with_reals(self, codes: States, readings: Iterable[Any]) -> list[Fraction]:
        """The exact values of a state, with these readings for its real factors."""
        space = self.rule.space
        columns = zip(space.factors, space.reals, codes, readings, strict=True)
        return [Fraction(reading) if real else factor.number(code) for factor, real, code, reading in columns]

    def _written(self, readings: list[Fraction]) -> State:
        space = self.rule.space
        columns = zip(space.factors, space.reals, readings, strict=True)
        return {f.name: float(value) if real else f.value(f.nearest(value)) for f, real, value in columns}
