"""The goal of an `always` property: find no violation, and count them where that is affordable."""

import math
from collections import defaultdict

import numpy as np

from stache_verify.engines.attack.attack import DEEP, QUICK, THOROUGH, AttackEffort, attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.cover.goal import CoverGoal, Refuted
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.breaches import Breaches
from stache_verify.engines.goals.readings import Readings, Violation
from stache_verify.kernel.arrays import Floats, Ints, Ranks, States, distinct
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InternalError
from stache_verify.space.actions import Answer
from stache_verify.space.cells import Cells

_PROBED = 16  # the most suspects (states at which a bound failed, or that an attack found) replayed at a time
_SCOUTED = 16  # the most boxes of a union that are attacked before any is bounded
_GUESSES = 64  # how many of the best suspects are kept as starting points for attacks
_FIRST_HUNT = 400  # the first such attack starts once suspects times input features, a measure of work, reach this
_SCOUTED_VALUES = 1 << 20  # limits the first attack's random states: their number times the network's neurons
_STARTS_EACH = 4  # the first attack's starting points for each factor, since more factors make more local optima
_PATIENCE = 8  # further tries for a witness that is exact in float32, once one that is not is known
_FLOAT32_PATIENCE = 64  # the same limit, where only a float32 witness will do


class NoViolation(CoverGoal):
    def __init__(self, rule: Rule, counting: bool, most_asked: float = math.inf, float32_only: bool = False) -> None:
        self.oracle = rule.subject.oracle
        super().__init__(rule.frame, [self.oracle], rule, rule.possible, rule.noise if rule.noise.total else None)
        self.rule, self.counting, self._most_asked = rule, counting, most_asked
        self.hull = rule.hull  # the rule has this box already
        self.violation: Violation | None = None
        # Seen states that may be part of a violation, by action.
        self._suspects: dict[int, list[Ranks]] = defaultdict(list)
        self._victims: list[Ranks] = []  # true states that break the rule, if it compares outputs
        self._tick, self._asked, self._inexact = self.oracle.budget.tick, 0, 0
        self._readings = Readings(rule)
        self._float32_readings = Readings(rule, float32_only=True) if float32_only else None
        self._breaches: Breaches | None = None
        self._margin: Margin | None = None
        self._random = np.random.default_rng(0)
        self._guesses, self._probed, self._next_hunt = np.zeros((0, len(rule.space)), np.int64), 0, _FIRST_HUNT
        self._effort = THOROUGH

    def wirings(self) -> list[Wiring]:
        self._breaches = Breaches(self.rule)
        self._margin = Margin(self._breaches.wiring, lambda states, _: self._threats_in(states, states))
        return [self._breaches.wiring]

    def true_boxes(self, cells: Cells) -> tuple[Ints, Ints]:
        return self.rule.near(*cells.box) if self.noise else cells.box

    def threats(self, cells: Cells) -> Threats:
        return self._threats_in(*cells.box)

    def advice(self, cells: Cells) -> Floats:
        return super().advice(cells) if self._breaches is None else self._breaches.advice(*cells.box)

    def ask(self, states: States) -> Ints:
        """The actions; all 0 for a controller, and for a rule that refers only to scores."""
        if not self.oracle.heads or (self.rule.bad.forms and not self.rule.bad.spoken_heads):
            return np.zeros((len(states), 1), np.int64)
        return super().ask(states)

    def judge(self, states: States, outcomes: Ints) -> None:
        (self._judge_outputs if self.rule.bad.forms else self._judge_actions)(states, outcomes[:, 0])
        if (asked := self._asked + len(states)) > self._most_asked:
            raise Undecided(f"more than {self._most_asked:,} states would have to be asked")
        self._asked = asked

    def victims(self) -> Ranks:
        """The ranks of all the true states that break the rule. The cover must be complete."""
        suspects = self._suspects.items()
        found = [*self._victims, *(self.rule.victims(a, np.concatenate(parts), self._tick) for a, parts in suspects)]
        return distinct(np.concatenate([np.zeros(0, self.rule.space.rank_type), *found]))

    def scout(self, cells: Cells) -> None:
        if self._margin is not None and not self.counting:
            lo, hi = self.frame.tighten(cells)[1].box
            some = self._random.permutation(len(lo))[:_SCOUTED]
            wiring = self._margin.wiring
            draws = min(1 + _SCOUTED_VALUES // sum(node.width for node in wiring.network.nodes), QUICK.draws)
            starts = max(min(_STARTS_EACH * len(wiring.linear), draws // 2), QUICK.starts)
            self._hunt(lo[some], hi[some], QUICK._replace(draws=draws, starts=starts).shared(len(some)))

    def probe(self, states: States) -> None:
        """Try the suspects and keep the best. Attack from those each time the number of suspects has tripled."""
        if self._margin is None or self.counting:
            return
        self._probed += len(states) * len(self._margin.wiring.matrix)
        self._guesses = self._try(np.concatenate((self._guesses, states)))[:_GUESSES]
        if self._probed >= self._next_hunt:
            self._next_hunt = 3 * self._probed
            self._hunt(self.seen_hull[0][None], self.seen_hull[1][None], self._effort)
            self._effort = DEEP

    def _hunt(self, lo: Ints, hi: Ints, effort: AttackEffort) -> None:
        for found in attack(self._margin, lo, hi, effort, self._guesses if len(lo) == 1 else None, random=self._random):
            self._tick()
            self._try(found.bad.states)

    def _try(self, states: States) -> States:
        """Replay the states of the scope that seem bad. Returns the scope's other states, the nearest to bad first."""
        if self._margin is None or not len(states) or not len(states := states[self.rule.holds(states)]):
            return states
        lead = self._margin.at(states)
        states, count = states[np.argsort(lead, kind="stable")], min(_PROBED, int((lead <= 0).sum()))
        if self.rule.space.has_reals:
            self._between_grid_points(states[:count])
        elif count:
            self.judge(states[:count], self.ask(states[:count]))
        return states[count:]

    def _threats_in(self, lo: Ints, hi: Ints) -> Threats:
        if self._breaches is None:
            raise InternalError("Bounds were asked for a property that has none. Please report this.")
        return self._breaches.in_boxes(lo, hi)

    def _judge_actions(self, states: States, actions: Ints) -> None:
        for action, seen in self.rule.suspects(states, actions):
            self.violation = self.violation or self._on_grid(action, seen)
            if self.counting:
                self._suspects[action].append(self.rule.space.rank(seen))
            elif self.violation is not None:
                raise Refuted

    def _judge_outputs(self, states: States, actions: Ints) -> None:
        for true, seen in self.rule.broken(states, actions, self.oracle.enclose(states), self._tick):
            nearest = self.rule.space.distance(true, seen).argmin()
            self.violation = self.violation or self._replayed(true[nearest], seen[nearest])
            if not self.counting:
                raise Refuted
            self._victims.append(distinct(self.rule.space.rank(true)))

    def _on_grid(self, action: int, seen: States) -> Violation | None:
        space = self.rule.space
        true = next(self.rule.true_states(Answer(action), seen[0]), None)
        if true is None and len(victims := self.rule.victims(action, space.rank(seen), self._tick)):
            true = space.unrank(victims[:1])[0]
        if true is None:
            return None
        near = seen[self.rule.noise.reaches(seen, true)]
        return self._replayed(true, near[space.distance(near, true).argmin()])

    def _replayed(self, true: States, seen: States) -> Violation:
        answer = self.oracle.answer(seen, bool(self.rule.bad.forms))
        return Violation(self.rule.space.state(true), self.rule.space.state(seen), answer)

    def _between_grid_points(self, states: States) -> None:
        """Replay float32 readings near the suspects. A violation at any other reading is kept only as a fallback."""
        if self._float32_readings is not None:
            return self._at_float32_numbers(self._float32_readings, states)
        for codes in states:
            if (found := self._readings.in_float32(codes)) is not None:
                self.violation = found
                raise Refuted
            self.violation = self.violation or self._readings.as_suspected(codes)
        self._inexact += self.violation is not None
        if self._inexact > _PATIENCE:
            raise Refuted

    def _at_float32_numbers(self, exact: Readings, states: States) -> None:
        for codes in states:
            if (found := exact.in_float32(codes)) is not None:
                self.violation = found
                raise Refuted
        self._inexact += any(map(self._readings.as_suspected, states))
        if self._inexact > _FLOAT32_PATIENCE:
            raise Undecided(
                "the bad case was found only at real inputs that no float32 equals, and a witness must be exactly "
                "what the network is given; write each fixed input and limit as a float32 number, or widen it"
            )
