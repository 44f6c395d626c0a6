"""The atlas of a controller: for each state, how far it is to one whose controls differ by more than the tolerance.

A change is relative to each state's own controls, so there are no regions and no distance field for each action.
Instead an array (a field) holds, for every state, the state within distance r whose control is highest (or lowest). One
step along each factor takes it from r to r + 1. A state's radius is the first r at which that extreme is past the
tolerance.
"""

from collections.abc import Iterator

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import ActionTolerance
from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.atlas import transform
from stache_verify.engines.exhaustive.atlas.atlas import Atlas
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import BATCH, Array, Ints, Mask, Ranks, States, Tick
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.results.audit import NO_RADIUS
from stache_verify.runtime.errors import InternalError
from stache_verify.space.cells import Frame
from stache_verify.space.factor import Factor


class MoveAtlas(Atlas):
    """Every action is 0. `flips` gives a row's lowest-numbered move (a control's fall or rise) in a counterfactual."""

    def __init__(
        self, subject: Subject, tolerance: ActionTolerance, ranks: Ranks, valid: Ranks, frozen: tuple[int, ...]
    ) -> None:
        super().__init__(subject.space, ranks, frozen)
        self.subject, self.tolerance, self._valid = subject, tolerance, valid
        self._own = np.searchsorted(valid, ranks)  # each row's place among the valid states
        self._moves = np.zeros(len(ranks), np.int64)
        self.actions[:] = 0

    def chart(self, tick: Tick) -> None:
        """Find the radii. If output ranges leave a comparison open, run its states alone for exact values; repeat."""
        while True:
            outputs = self._outputs()
            radii, moved, doubtful = self._sweep(outputs, tick)
            if not doubtful.any():
                self.flipping, self.radii = moved.sum(axis=0), radii
                return
            outputs.alone(np.flatnonzero(doubtful))

    def flips(self, rows: Ints) -> tuple[Ints, Ints]:
        return np.arange(len(rows)), self._moves[rows]

    def counterfactual(self, row: int, action: int) -> States:
        """Finds the counterfactual by BFS, which also cross-checks the radius."""
        question = Question.at(
            self.subject, Frame(self.space, self.space.unrank(self.ranks[row : row + 1])[0], self.frozen)
        )
        with self.subject.budget.unmetered():
            nearest = bfs.cutoff(question, int(self.radii[row]))
        if nearest.distance is None and self.subject.budget.interrupted:
            raise KeyboardInterrupt
        if action not in nearest.actions:
            raise InternalError(
                f"The engines disagree on the radius of {self.space.text(question.seed)}. Please report this."
            )
        return np.asarray(nearest.states[nearest.actions == action][0])

    def _outputs(self) -> Outputs:
        oracle, unrank = self.subject.oracle, self.space.unrank
        parts = [oracle.enclose(unrank(self._valid[i : i + BATCH])) for i in range(0, len(self._valid), BATCH)]
        low, high = np.concatenate([part.low for part in parts]), np.concatenate([part.high for part in parts])
        return Outputs(low, high, lambda rows: oracle.enclose(unrank(self._valid[rows])).alone(np.arange(len(rows))))

    def _sweep(self, outputs: Outputs, tick: Tick) -> tuple[Ints, Mask, Mask]:
        """Each row's radius, the factors that its minimal counterfactuals change, and the states to run alone."""
        ways = [_Way(outputs, self.tolerance, move) for move in range(1, 2 * len(self.tolerance.amounts) + 1)]
        fields = [way.field(self._valid, self.space.size) for way in ways]
        radii, moved = np.full(len(self.ranks), NO_RADIUS), np.zeros((len(self.ranks), len(self.space)), bool)
        last = np.full(len(self.ranks), len(self._valid) - 1)
        rows = np.flatnonzero(np.any([way.beyond(self._own, last) for way in ways], axis=0))
        for radius in range(1, transform.beyond(self.space)):
            if not len(rows):
                break
            tick()
            for way, field in reversed(list(zip(ways, fields, strict=True))):
                for column, nearby in self._steps(field):
                    found = rows[way.beyond(self._own[rows], nearby[self.ranks[rows]])]
                    radii[found], moved[found, column], self._moves[found] = radius, True, way.move
            rows = rows[radii[rows] == NO_RADIUS]
        return radii, moved, np.any([way.doubtful() for way in ways], axis=0)

    def _steps(self, field: Array) -> Iterator[tuple[int, Array]]:
        """For each factor, the field's maximum over the neighbours along it. `field` is raised to those in place."""
        before = field.copy()
        for column, factor, shape in transform.axes(self.space, self.frozen):
            nearby = _neighbours_most(before.reshape(shape), factor).ravel()
            np.maximum(field, nearby, out=field)
            yield column, nearby


class _Way:
    """One move: a control's fall or rise. A valid state's place is its index when sorted by that control.

    The order is ascending for a rise and descending for a fall.
    """

    def __init__(self, outputs: Outputs, tolerance: ActionTolerance, move: int) -> None:
        control, rises = divmod(move - 1, 2)
        low, high = outputs.low[:, control], outputs.high[:, control]
        self.low, self.high = (low, high) if rises else (-high, -low)
        self.move, self.amount, self.order = move, tolerance.amounts[control], np.argsort(self.high, kind="stable")
        self._open = [np.zeros((0, 2), np.int64)]  # pairs of valid states whose ranges left a comparison open

    def field(self, valid: Ranks, size: int) -> Array:
        """The field at distance 0: each state's own place, or -1 if it is not valid."""
        field = np.full(size, -1, np.int32)
        field[valid[self.order]] = np.arange(len(valid))
        return field

    def beyond(self, own: Ints, places: Array) -> Mask:
        """Whether the control of the state at each place is surely past the tolerance from that of `own`."""
        others, found = self.order[places], np.zeros(len(own), bool)
        rows = np.flatnonzero((places >= 0) & (self.high[others] - self.low[own] > float(self.amount) * (1 - 2**-40)))
        pairs = np.column_stack((own[rows], others[rows]))
        whole, offset = self.amount.denominator, -self.amount.numerator
        least, most = Outputs(self.low[pairs], self.high[pairs], np.empty).signs(
            {0: -whole, 1: whole}, (offset, offset)
        )
        self._open.append(pairs[(least <= 0) & (most > 0)])
        found[rows] = least > 0
        return found

    def doubtful(self) -> Mask:
        """The states to run alone: those in open comparisons, and any whose range holds a value that may decide one.

        Such a value is the tolerance plus the control of an open comparison's first state, where that is exact.
        """
        pairs = np.concatenate(self._open)
        settled = pairs[self.low[pairs[:, 0]] == self.high[pairs[:, 0]], 0]
        limits = np.unique(self.low[settled]) + float(self.amount)
        found = np.searchsorted(limits, self.low) < np.searchsorted(limits, self.high)
        found[pairs] = True
        return found


def _neighbours_most(lines: Array, factor: Factor) -> Array:
    """The maximum over each state's neighbours along the middle axis. A categorical value is its own neighbour too."""
    if factor.kind == "categorical":
        return np.broadcast_to(lines.max(axis=1, keepdims=True), lines.shape)
    if factor.kind == "cyclic":
        return np.asarray(np.maximum(np.roll(lines, 1, axis=1), np.roll(lines, -1, axis=1)))
    most = np.full_like(lines, -1)
    most[:, 1:] = lines[:, :-1]
    np.maximum(most[:, :-1], lines[:, 1:], out=most[:, :-1])
    return most
