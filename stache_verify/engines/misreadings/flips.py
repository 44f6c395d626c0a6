"""What misreadings do to the rows of a log, found by running the policy. This gives each bracket's lower end.

A flip is a misreading that changes the action, or that moves a control by more than its action tolerance.
"""

from typing import Any, NamedTuple

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.kinds.misreadings import Gaps
from stache_verify.kernel.sensors import Sensors
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.results.sensor_audit import FLIPPABLE, UNDECIDED, RowTable
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.named_states import values_text
from stache_verify.tables.logs import Log

_RUN = 2048  # readings in one call of the policy
_NEARLY = 0.999  # a move of this share of its action tolerance might pass it when the row is run alone


class Tried(NamedTuple):
    """What some misreadings did, each to its own row."""

    changes: Floats  # the change of each score or control; 0 for a score that is missing or not finite
    deviations: Floats  # (n, controls): how far each moved; or (n, 1): the most that a difference of scores did
    flips: Mask
    costs: Floats  # the largest move of a control, or the old action's lead over the new in the true row
    answers: Ints | Floats


class Flips:
    """Tries misreadings on the policy, and keeps the worst of each row in `table`."""

    def __init__(self, subject: Subject, sensors: Sensors, log: Log) -> None:
        self.subject, self.sensors, self.rows = subject, sensors, log.values
        oracle, count, controls = subject.oracle, len(log.lines), subject.oracle.policy.control_count or 0
        self.gaps = Gaps(oracle.heads if all(oracle.heads) else (), controls)
        self.actions = np.zeros(count, np.int64)
        self.outputs = np.full((count, self.gaps.width), np.nan)  # the scores or controls at the true readings
        self.table = RowTable(
            log,
            sensors.columns,
            verdicts=np.full(count, UNDECIDED, np.int8),
            answered=np.zeros(count, bool),
            answers=self.outputs if controls else self.actions,
            flips=np.zeros((count, controls)) if controls else np.zeros(count, np.int64),
            seen=log.values[:, sensors.columns],
            alone=np.zeros((count, len(sensors.columns)), bool),
            needed=np.zeros((count, len(sensors.columns)), bool),
            costs=np.full(count, np.nan),
            found=np.zeros((count, controls or 1)),
            proved=np.full((count, controls or 1), np.inf),
        )
        self.largest = np.zeros(controls or 1)  # the largest move of each control, or of the scores, in any row
        self.witnesses: dict[int, tuple[int, Floats]] = {}  # by index in `largest`: the row, and its misreading
        # Bounds are about the scores before a final softmax. If the runtime cannot show those, no scores are used.
        self._policy, self._sees_scores = oracle.policy, True
        try:
            if oracle.policy.network is not None and oracle.policy.network.softmax:
                self._policy = oracle.policy.before_softmax()
        except PolicyError:
            self._sees_scores = False

    def answer(self, rows: Ints) -> None:
        """Run the policy on the true readings of these valid rows. That must come before any misreading of them."""
        oracle, readings = self.subject.oracle, self.rows[rows]
        self.subject.budget.spend(len(rows))
        actions, outputs = self.run(readings)
        if self.gaps.controls:
            oracle.enclose_between(readings)  # tests that the policy is deterministic, and runs as its weights say
        else:
            self.actions[rows] = self._confirmed(readings, actions)
        if outputs.shape[1] != self.gaps.width:  # only its scores show how many actions the policy has
            self.gaps, self.outputs = Gaps(outputs.shape[1:], 0), np.full((len(self.rows), outputs.shape[1]), np.nan)
        self.outputs[rows], self.table.answered[rows] = outputs, True

    def attempt(self, rows: Ints, moves: Floats) -> Tried:
        """Try these sensor errors, each on its row, and keep what is worse than the worst so far."""
        table, readings = self.table, self.sensors.misread(self.rows[rows], moves)
        tried, seen = self._try(rows, readings), readings[:, self.sensors.columns]
        np.maximum.at(table.found, rows, tried.deviations)
        for i in np.flatnonzero(tried.deviations.max(axis=0, initial=0) > self.largest).tolist():
            worst = int(tried.deviations[:, i].argmax())
            self.largest[i], self.witnesses[i] = tried.deviations[worst, i], (int(rows[worst]), readings[worst].copy())
        flipped, costs = table.verdicts[rows] == FLIPPABLE, np.nan_to_num(tried.costs)
        costlier = (tried.flips == flipped) & (costs > np.nan_to_num(table.costs[rows]))
        # Each row keeps one misreading: a flip before any other, and then the costliest.
        worse = np.flatnonzero(costlier | (tried.flips & ~flipped))
        worse = worse[np.lexsort((-costs[worse], ~tried.flips[worse]))]
        changed, first = np.unique(rows[worse], return_index=True)
        kept = worse[first]
        table.seen[changed], table.flips[changed] = seen[kept], tried.answers[kept]
        table.costs[changed], table.verdicts[rows[tried.flips]] = tried.costs[kept], FLIPPABLE
        new = kept[tried.flips[kept] & ~flipped[kept]]
        table.needed[rows[new]] = seen[new] != self.rows[rows[new]][:, self.sensors.columns]
        return tried

    def simplify(self, rows: Ints) -> None:
        """Drop each sensor's error from these rows' flips in turn, wherever the row still flips without it.

        A simpler flip must lead to the same action. For a controller this only finds which errors are needed: its
        misreading stays as it is, since dropping an error would lower its cost.
        """
        table, columns, true = self.table, self.sensors.columns, self.rows[rows]
        readings = true.copy()
        readings[:, columns] = table.seen[rows]
        for column in columns:
            wrong = readings != true
            some = np.flatnonzero(wrong[:, column] & (wrong.sum(axis=1) > 1))
            simpler = readings[some]
            simpler[:, column] = true[some, column]
            tried = self._try(rows[some], simpler)
            same = tried.flips if self.gaps.controls else tried.answers == table.flips[rows[some]]
            readings[some[same]] = simpler[same]
        table.needed[rows] = needed = (readings != true)[:, columns]
        table.alone[rows] |= needed & (needed.sum(axis=1) == 1)[:, None]
        if not self.gaps.controls:
            table.seen[rows] = readings[:, columns]

    def replayed(self) -> Floats:
        """`largest`, with each witness and its row run alone. A batch may round differently."""
        found = np.zeros(len(self.largest))
        for i, (row, seen) in self.witnesses.items():
            true, misread = (self.run(reading[None], in_runtime=True)[1] for reading in (self.rows[row], seen))
            found[i] = self._deviations(misread - true)[0, i]
        return found

    def run(self, readings: Floats, in_runtime: bool = False) -> tuple[Ints, Floats]:
        """The policy's actions, and its scores or controls. A score that is missing or not finite is NaN.

        Unless `in_runtime`, the oracle may have its own float32 pass stand in for a runtime that is slow to load.
        """
        oracle, space = self.subject.oracle, self.subject.space
        shown: Any = oracle.encoder.encode_between(readings), lambda row: values_text(space, readings[row])
        if in_runtime or self._policy is not oracle.policy:
            output = oracle.guard.run(shown[0], shown[1], self._policy)
        else:
            output = oracle.guard.evaluate(*shown)
        values, actions = output.scores if output.controls is None else output.controls, output.actions.astype(np.int64)
        if values is None or not self._sees_scores:
            return actions, np.full((len(readings), self.gaps.width), np.nan)
        return actions, np.where(np.isfinite(values), values, np.nan).astype(np.float64)

    def _try(self, rows: Ints, readings: Floats) -> Tried:
        """An invalid misreading is never shown to the policy. It counts as one that changes nothing."""
        budget, true = self.subject.budget, self.outputs[rows]
        actions, outputs = self.actions[rows], true.copy()
        for part in batches(np.flatnonzero(self.subject.space.valid.holds_between(readings)), _RUN):
            budget.tick()
            budget.spend(len(part))
            actions[part], outputs[part] = self.run(readings[part])
        changes, deviations = np.nan_to_num(outputs - true), self._deviations(outputs - true)
        if self.gaps.controls:
            flips = self._beyond_tolerance(rows, readings, deviations)
            return Tried(changes, deviations, flips, deviations.max(axis=1), outputs)
        if (other := actions != self.actions[rows]).any():
            actions[other] = self._confirmed(readings[other], actions[other])
        return Tried(changes, deviations, actions != self.actions[rows], self._score_gaps(rows, actions), actions)

    def _confirmed(self, readings: Floats, actions: Ints) -> Ints:
        """The action of each reading when run alone. `actions` are from a batch, where a near tie may differ."""
        oracle = self.subject.oracle
        settled: Ints = oracle.between(readings)  # type: ignore[assignment]
        for i in np.flatnonzero(settled != actions):
            if oracle.replay_between(readings[i]) != settled[i]:
                raise NotAsRead(f"at {values_text(self.subject.space, readings[i])} the action does not replay")
        return settled

    def _beyond_tolerance(self, rows: Ints, readings: Floats, moved: Floats) -> Mask:
        """Which misreadings move a control by more than its action tolerance, exactly."""
        oracle, tolerance, flips = self.subject.oracle, self.subject.tolerance, np.zeros(len(rows), bool)
        if tolerance is not None and (near := (moved > _NEARLY * np.array(tolerance.amounts, float)).any(axis=1)).any():
            distinct, which = np.unique(rows[near], return_inverse=True)
            true, misread = oracle.enclose_between(self.rows[distinct])[which], oracle.enclose_between(readings[near])
            flips[near] = tolerance.moves(true, misread) != UNMOVED
        return flips

    def _deviations(self, changes: Floats) -> Floats:
        if self.gaps.controls:
            return np.abs(changes)
        spread = np.zeros(len(changes))
        for head in head_columns(self.gaps.heads):
            spread = np.fmax(spread, np.fmax.reduce(changes[:, head], 1) - np.fmin.reduce(changes[:, head], 1))
        return spread[:, None]

    def _score_gaps(self, rows: Ints, actions: Ints) -> Floats:
        if not (heads := self.gaps.heads):
            return np.full(len(rows), np.nan)
        starts, scores = [head.start for head in head_columns(heads)], self.outputs[rows]
        own, other = (
            np.take_along_axis(scores, head_actions(a, heads) + starts, 1) for a in (self.actions[rows], actions)
        )
        return np.asarray(np.abs(own - other).sum(axis=1))
