"""How far the outputs of two policies differ: in the states on which they are compared, or by bounds over a scope."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from stache_verify.claims.rows import Rows
from stache_verify.claims.subject import Subject
from stache_verify.engines.goals.extreme import Extremes
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.kinds.deviation import MOST_SCORES, move_forms
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.network.rounding import rounded_down
from stache_verify.kernel.space import State
from stache_verify.results.deviation import Deviation
from stache_verify.results.diff import ChangedState
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import NamedAction, heads_of
from stache_verify.space.space import Space


def forms_of(subject: Subject) -> Floats:
    """The kernel's `move_forms` for these policies. Raises InputError if they have no deviation."""
    heads, controls = subject.oracle.heads, subject.domain.controls
    if controls is None and not (max(heads) > 1 and sum(heads) <= MOST_SCORES):
        raise InputError(
            f"A deviation needs controls, or a score for each of 2 to {MOST_SCORES} actions that the domain lists. "
            "Give the domain its `actions`, or compare the actions alone, on the grid or on a log."
        )
    return move_forms(len(controls.names) if controls else 0, heads)


class Moves(NamedTuple):
    """A lower bound (`found`) and an upper bound (`proved`) on the deviation of each control, or of the scores."""

    found: Floats
    proved: Floats  # infinite where nothing is proved
    witness: ChangedState | None  # where the largest was found
    reason: str | None = None  # why the two bounds are not closer together

    @staticmethod
    def of(subject: Subject, space: Space, extremes: Extremes) -> "Moves":
        found, proved = np.maximum([(extreme.at_least, extreme.at_most) for extreme in extremes.found], 0).T
        state, outputs = extremes.found[found.argmax()].witness, extremes.outputs[found.argmax()]
        if state is None or outputs is None:
            return Moves(found, proved, None, extremes.reason)
        return Moves(found, proved, _named(subject, space.state(state), np.split(outputs, 2)), extremes.reason)

    def joined(self, other: "Moves") -> "Moves":
        """The tighter of these bounds and those from another search of the same scope."""
        witness = (other.witness if other.found.max() > self.found.max() else self.witness) or other.witness
        ends = np.maximum(self.found, other.found), np.minimum(self.proved, other.proved)
        return Moves(*ends, witness, self.reason or other.reason)

    def deviation(self, subject: Subject) -> Deviation:
        controls = subject.domain.controls
        return Deviation.among(self.found, self.proved, controls.names if controls else ())


class MovesSeen:
    """Compares the two policies as `Subject.compare` does, and keeps the largest deviation (output change) seen.

    Deviations are kept for controls always, and for scores only given a `limit`. A run in a batch gives only a range
    for each output. So states that might pass the limit are run again alone, for exact outputs, until one does pass it.
    """

    def __init__(self, subject: Subject, limit: Fraction | None = None) -> None:
        self.subject, self.wanted = subject, subject.tolerance is not None or limit is not None
        self._limit = np.inf if limit is None else rounded_down(limit)
        self._forms = forms_of(subject) if self.wanted else np.zeros((0, 0, 0))
        self._found, self._most = np.zeros((2, len(self._forms)))
        self._witness: ChangedState | None = None

    def in_states(self, states: States) -> Ints:
        subject = self.subject
        if not self.wanted or not len(states):
            return subject.compare(states)
        both = [oracle.enclose(states) for oracle in subject.oracles]
        moves = self._compare(both, lambda row: subject.space.state(states[row]))
        return subject.compare(states) if moves is None else moves

    def in_rows(self, rows: Rows) -> Ints:
        moves = self._compare(list(map(rows.outputs, self.subject.oracles)), rows.state) if self.wanted else None
        return rows.compare(self.subject) if moves is None else moves

    def moves(self, unseen: str | None) -> Moves | None:
        """`unseen` says why some states of the scope were not compared, if so. Then no upper end is known."""
        most = self._most if unseen is None else np.full(len(self._most), np.inf)
        return Moves(self._found, np.maximum(most, self._found), self._witness, unseen) if self.wanted else None

    def _compare(self, both: list[Outputs], state: Callable[[int], State]) -> Ints | None:
        """Record the deviations in these rows. Returns the action tolerance's outcomes, or None if there is none."""
        both, tolerance = list(map(_remembering, both)), self.subject.tolerance
        outcomes = None if tolerance is None else tolerance.outcomes(*both)
        highs = self._keep_largest(both, state)
        if self._found.max() <= self._limit and len(doubtful := np.flatnonzero(highs.max(axis=1) > self._limit)):
            for outputs in both:
                outputs.alone(doubtful)
            highs = self._keep_largest(both, state)
        self._most = np.maximum(self._most, highs.max(axis=0))
        return outcomes

    def _keep_largest(self, both: list[Outputs], state: Callable[[int], State]) -> Floats:
        """Run alone the rows that seem to hold a new largest deviation. Returns the most that each row's can be."""
        middles, highs = self._values(both)
        larger = (middles.max(axis=0) > self._found) | (self._witness is None)
        for row in np.unique(middles.argmax(axis=0)[larger]).tolist():
            exact = [outputs.alone(np.array([row])) for outputs in both]
            highs[row] = self._values(list(map(Outputs.exactly, exact)))[0][0]
            if self._witness is None or highs[row].max() > self._found.max():
                self._witness = _named(self.subject, state(row), [outputs[0] for outputs in exact])
            self._found = np.maximum(self._found, highs[row])
        return highs

    def _values(self, both: list[Outputs]) -> tuple[Floats, Floats]:
        """Two (rows, deviations) arrays: each deviation at the middles of the outputs' ranges, and its upper bound."""
        old, new = both
        signs = [oracle.policy.score_sign for oracle in self.subject.oracles]
        middle = (signs[1] * (new.low + new.high) - signs[0] * (old.low + old.high)) / 2
        half = (new.high - new.low + old.high - old.low) / 2
        values = self._forms @ middle.T
        return values.max(axis=1).T, (values + np.abs(self._forms) @ half.T).max(axis=1).T


def _remembering(outputs: Outputs) -> Outputs:
    """The same outputs, whose ranges shrink to the exact values of the rows that are run alone."""
    low, high = outputs.low.copy(), outputs.high.copy()

    def alone(rows: Ints) -> Floats:
        if len(unknown := rows[(low[rows] != high[rows]).any(axis=1)]):
            low[unknown] = high[unknown] = outputs.alone(unknown)
        return low[rows]

    return Outputs(low, high, alone)


def _named(subject: Subject, state: State, outputs: Sequence[Floats]) -> ChangedState:
    """A state with both policies' controls, or with their score for each action."""
    if (controls := subject.domain.controls) is not None:
        return ChangedState(state, *map(controls.named, outputs))  # type: ignore[arg-type]
    heads = heads_of(subject.action)
    names = [f"{f'{h.name} ' * (len(heads) > 1)}{h.value(code)}" for h in heads for code in range(h.size)]
    old, new = (NamedAction(zip(names, scores.tolist(), strict=True)) for scores in outputs)
    return ChangedState(state, old, new)
