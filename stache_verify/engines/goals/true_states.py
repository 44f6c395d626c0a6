"""An `always` property, tried on chosen true states by asking the policy. The cover works on seen states instead."""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.attack.draws import in_boxes
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.readings import Readings, codes_of
from stache_verify.kernel.arrays import Mask, States
from stache_verify.results.proof import Witness

_DRAWS, _ROUNDS = 2_048, 16
_MISREADINGS = 16  # drawn for each true state


class TrueStates:
    """Tests a rule at true states, given as codes. A real factor's codes must be even: points, not intervals."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.space, self.subject = rule, rule.space, rule.subject
        self._readings, self._random = Readings(rule), np.random.default_rng(0)

    def draws(self, witness: Witness | None) -> Iterator[States]:
        """Batches of states that could be bad: first from all over the scope, then near the witness, at many scales."""
        lo, hi = self.rule.hull
        for _ in range(_ROUNDS):
            yield self.candidates(in_boxes(np.tile(lo, (_DRAWS, 1)), np.tile(hi, (_DRAWS, 1)), self._random))
        for _ in range(_ROUNDS) if witness else ():
            scales = 10 ** self._random.uniform(-5, 0, (_DRAWS, 1)) * (hi - lo + 1)
            steps = np.rint(self._random.normal(size=scales.shape) * scales).astype(np.int64)
            yield self.candidates(np.clip(codes_of(self.space, witness.state) + steps, lo, hi))  # type: ignore[union-attr]

    def candidates(self, states: States) -> States:
        """The distinct states in which some answer would be bad. A code of an interval becomes its lower end point."""
        states = states - states % 2 * self.space.reals
        states = states[np.sort(np.unique(states, axis=0, return_index=True)[1])]
        return states[self.rule.possible.holds(states)]

    def failures(self, true: States, thorough: bool = False) -> tuple[Mask, States]:
        """Which states are found to be bad, and for those, what the policy saw.

        Under noise only some misreadings are tried, unless `thorough`, which needs a grid.
        """
        failed, seen = np.zeros(len(true), bool), true.copy()
        for rows, shown in self._misreadings(true, failed, thorough):
            self.subject.budget.tick()
            rows, shown = rows[~failed[rows]], shown[~failed[rows]]
            if len(rows):
                bad = self._is_bad(true[rows], shown)
                failed[rows[bad]], seen[rows[bad]] = True, shown[bad]
            if failed.all():
                break
        return failed, seen

    def witness(self, true: States, seen: States) -> Witness | None:
        """The witness, if an exact replay of this true state and this reading shows a violation."""
        found = self._readings.at(true, seen)
        return None if found is None else found.as_witness(self.subject)

    def _misreadings(self, true: States, failed: Mask, thorough: bool) -> Iterator[tuple[States, States]]:
        """Batches of (rows of `true`, a reading of each). Rows that the caller marks `failed` may be skipped."""
        noise, rows = self.rule.noise, np.arange(len(true))
        yield rows, true
        for _ in range(_MISREADINGS) if noise.total else ():
            seen = self._misread(true)
            kept = self.space.is_valid(seen)
            yield rows[kept], seen[kept]
        if thorough and noise.total:
            rows = rows[~failed]
            yield from ((rows[places], seen) for places, seen in noise.around(true[rows]))

    def _misread(self, true: States) -> States:
        """A random, mostly extreme, misreading of each state. Real tolerances were rounded up, so use a step less."""
        noise, sizes = self.rule.noise, self.space.sizes
        reach = np.maximum(noise.reach - 2 * self.space.reals, 0)
        errors = reach * self._random.choice([-1, -1, 0, 1, 1], true.shape)
        order = self._random.permutation(len(reach))  # the order in which the factors use up the total noise
        used = np.minimum(np.abs(errors[:, order]).cumsum(axis=1), noise.total)
        errors[:, order] = np.sign(errors[:, order]) * np.diff(used, axis=1, prepend=0)
        numerical = [factor.kind == "numerical" for factor in self.space.factors]
        return np.where(numerical, np.clip(true + errors, 0, sizes - 1), (true + errors) % sizes)

    def _is_bad(self, true: States, seen: States) -> Mask:
        """Whether each pair breaks the rule. Exact on a grid; over the reals it is float64, for `witness` to test."""
        bad, oracle = self.rule.bad, self.subject.oracle
        if not self.space.has_reals:
            return self.subject.meets(bad, true, seen)
        shown = self.space.floats(seen)
        actions = oracle.between(shown) if bad.spoken_heads else None
        outputs = oracle.enclose_between(shown).low if bad.forms else None
        return bad.holds_between(self.space.floats(true), actions, outputs)
