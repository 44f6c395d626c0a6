"""Rows of readings as the scope of a claim: each policy sees a row as it was logged, not its nearest grid state."""

from dataclasses import dataclass

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States
from stache_verify.kernel.factors import Value
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.space import State
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.actions import Answer
from stache_verify.space.factor import Factor
from stache_verify.space.named_states import snap_states
from stache_verify.space.space import Space
from stache_verify.tables.logs import Log

ROUNDED = "A policy whose encoding has only grid states sees each row at its nearest one."

# A row's kind says where it lies: on a grid point; off the grid only in real factors; off it in an integer factor too;
# past a real factor's range; or where it cannot be used. An encoder takes either all unrounded rows of a kind, or none.
_ON_GRID, _BETWEEN, _BETWEEN_WHOLE_NUMBERS, _BEYOND, _UNUSABLE = range(5)


@dataclass(frozen=True)
class Rows:
    space: Space
    values: Floats
    states: States  # the nearest grid states; meaningless for a row that is `beyond` the domain's range
    kinds: Ints

    @staticmethod
    def of(subject: Subject, log: Log) -> "Rows":
        """The rows that every policy can be asked about. A real value may be out of range, if all encoders take it."""
        space = subject.space
        whole = np.array([not factor.fractional for factor in space.factors])
        on_grid = snap_states(space, log.values)[1]
        kinds = np.where(on_grid[:, whole].all(axis=1), _BETWEEN, _BETWEEN_WHOLE_NUMBERS)
        beyond = np.flatnonzero(log.outside & (kinds == _BETWEEN) & ~on_grid.all(axis=1))
        beyond = beyond[space.valid.holds_between(log.values[beyond])]
        kinds[(log.values == space.floats(log.states)).all(axis=1)] = _ON_GRID
        kinds[log.outside] = _UNUSABLE
        if all(oracle.encoder.encode_between(log.values[beyond[:1]]) is not None for oracle in subject.oracles):
            kinds[beyond] = _BEYOND
        return Rows(space, log.values, log.states, kinds)[kinds != _UNUSABLE]

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, chosen: slice | Array) -> "Rows":
        return Rows(self.space, self.values[chosen], self.states[chosen], self.kinds[chosen])

    @property
    def beyond(self) -> Mask:
        return self.kinds == _BEYOND

    @property
    def on_grid(self) -> Mask:
        return self.kinds == _ON_GRID

    def rounded_for(self, oracle: Oracle) -> bool:
        """Whether this policy sees some row at its nearest grid state, because its encoding cannot take it as it is."""
        kinds = set(self.kinds.tolist()) - {_ON_GRID}
        return not all(self._as_logged(oracle, int((self.kinds == kind).argmax())) for kind in kinds)

    def actions(self, oracle: Oracle) -> Ints:
        actions = np.empty(len(self), np.int64)
        for kind in np.unique(self.kinds):
            rows = np.flatnonzero(self.kinds == kind)
            oracle.budget.tick()
            as_logged = None if kind == _ON_GRID else oracle.between(self.values[rows])
            actions[rows] = oracle.ask(self.states[rows]) if as_logged is None else as_logged
        return actions

    def outputs(self, oracle: Oracle) -> Outputs:
        """Bounds on the controls or the scores for each row."""
        low, high = np.empty((2, len(self), oracle.policy.control_count or sum(oracle.heads)))
        for kind in np.unique(self.kinds):
            rows = np.flatnonzero(self.kinds == kind)
            oracle.budget.tick()
            as_logged = self._as_logged(oracle, rows[0])
            found = oracle.enclose_between(self.values[rows]) if as_logged else oracle.enclose(self.states[rows])
            low[rows], high[rows] = found.low, found.high
        return Outputs(low, high, lambda rows: np.array([self.answer(oracle, row, True).outputs for row in rows]))

    def compare(self, subject: Subject) -> Ints:
        """Like `Subject.compare`, for these rows."""
        if subject.tolerance is None:
            return np.column_stack([self.actions(oracle) for oracle in subject.oracles])
        return subject.tolerance.outcomes(*map(self.outputs, subject.oracles))

    def answer(self, oracle: Oracle, row: int, scores: bool = False) -> Answer:
        """Run one row by itself, not in a batch, through the user's runtime."""
        if self._as_logged(oracle, row):
            return oracle.answer_between(self.values[row], scores)
        return oracle.answer(self.states[row], scores)

    def state(self, row: int) -> State:
        return {name: column[0] for name, column in self[row : row + 1].describe().items()}

    def describe(self) -> Json:
        return written_rows(self.space, self.values)

    def _as_logged(self, oracle: Oracle, row: int) -> bool:
        return self.kinds[row] != _ON_GRID and oracle.encoder.encode_between(self.values[row][None]) is not None


def written_rows(space: Space, values: Floats) -> Json:
    """The rows as JSON, with a list of values for each factor. `read_log` reads them back exactly."""
    return {factor.name: _written(factor, column) for factor, column in zip(space.factors, values.T, strict=True)}


def _written(factor: Factor, column: Floats) -> list[Value]:
    if factor.labels is not None:
        return [factor.labels[int(position)] for position in column.tolist()]
    whole = not factor.fractional and (column == np.rint(column)).all() and np.abs(column).max(initial=0) < 2**53
    return (column.astype(np.int64) if whole else column).tolist()
