"""Misreadings that change the action, found by asking the policy."""

from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.attack.attack import AttackEffort, attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.kinds.misreadings import all_moves, moves_in
from stache_verify.kernel.sensors import Sensors
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.policies.policy import Output
from stache_verify.space.named_states import values_text

ONE_STEP = AttackEffort(draws=0, starts=1, gradient_steps=1, local_steps=0, first_step=1)  # for each row, before bounds
LAST_TRY = AttackEffort(draws=64, starts=2, gradient_steps=4, local_steps=0, first_step=1)  # for a row left undecided
_ATTACKED = 1 << 14  # misreadings at a time


class Flips:
    """For a batch of valid rows: their actions, and a witness for each that a misreading flips to another action."""

    def __init__(self, subject: Subject, sensors: Sensors, rows: Floats) -> None:
        self.subject, self.sensors, self.rows = subject, sensors, rows
        subject.budget.spend(len(rows))
        self._controls = subject.oracle.enclose_between(rows) if subject.tolerance else None
        self.actions: Any = np.zeros(len(rows), np.int64) if subject.tolerance else subject.oracle.between(rows)
        self.low, self.high = sensors.moves(rows)
        self.found = np.zeros(len(rows), bool)
        self.moves = np.zeros(self.low.shape)  # each sensor's error in the row's witness
        self.alone = np.zeros(self.low.shape, bool)  # which sensors flip the row with no other error

    def witnesses(self, rows: Ints) -> Floats:
        return self.sensors.misread(self.rows[rows], self.moves[rows])

    def attempt(self, rows: Ints, moves: Floats) -> Mask:
        """Which of these sensor errors flip their rows. The first that does becomes the row's witness."""
        readings, flips = self.sensors.misread(self.rows[rows], moves), np.zeros(len(rows), bool)
        valid = np.flatnonzero(self.subject.space.valid.holds_between(readings))
        if len(valid):
            self.subject.budget.tick()
            self.subject.budget.spend(len(valid))
            flips[valid] = self._changes(rows[valid], readings[valid])
        flipped, first = np.unique(rows[flips], return_index=True)
        self.found[flipped], self.moves[flipped] = True, moves[flips][first]
        return flips

    def try_each_sensor(self) -> None:
        """Try an error in one sensor at a time, at both ends of its tolerance."""
        for sensor in reversed(range(len(self.sensors.columns))):
            only = np.arange(len(self.sensors.columns)) == sensor
            for end in (self.low, self.high):
                rows = np.flatnonzero(~self.alone[:, sensor])
                self.alone[rows, sensor] = self.attempt(rows, end[rows] * only)

    def attack(self, open_rows: Mask, margin: Margin | None, effort: AttackEffort) -> None:
        """Each of these rows that is not known to flip is attacked, starting from its true reading."""
        for rows in batches(np.flatnonzero(open_rows & ~self.found), _ATTACKED // (1 + effort.draws)):
            (lo, hi), own = all_moves(self.sensors, self.rows[rows]), margin and margin.of_boxes(rows)
            for found in attack(own, lo, hi, effort, guesses=(lo + hi) // 2):
                states, owners, _ = found.bad
                low, high = moves_in(self.sensors, states, states)
                fresh = ~self.found[rows[owners]]
                self.attempt(rows[owners[fresh]], np.where(high > -low, high, low)[fresh])

    def simplify(self) -> None:
        """Drop each sensor's error from the witnesses in turn, wherever the row still flips without it."""
        for sensor in range(len(self.sensors.columns)):
            rows = np.flatnonzero((self.moves[:, sensor] != 0) & (np.count_nonzero(self.moves, axis=1) > 1))
            self.attempt(rows, self.moves[rows] * (np.arange(len(self.sensors.columns)) != sensor))
        self.alone |= (self.moves != 0) & (np.count_nonzero(self.moves, axis=1) == 1)[:, None]

    def replay(self, rows: Ints) -> tuple[Output, Output]:
        """Run these rows and their witnesses in the user's runtime, since earlier answers may be from the weights."""
        readings = self.rows[rows], self.witnesses(rows)
        true, misread = map(self.run, readings)
        if self._controls is None:  # controls always come from the runtime
            oracle = self.subject.oracle
            # A near tie may go another way in a batch. The answer for the row alone is the one that counts.
            for i in np.flatnonzero((true.actions != self.actions[rows]) | (misread.actions == true.actions)):
                true.actions[i], misread.actions[i] = (oracle.replay_between(each[i]) for each in readings)
                if not misread.actions[i] != true.actions[i] == self.actions[rows[i]]:
                    raise NotAsRead(f"at {values_text(self.subject.space, readings[1][i])} a flip does not replay")
        return true, misread

    def run(self, readings: Floats) -> Output:
        oracle, space = self.subject.oracle, self.subject.space
        observations = oracle.encoder.encode_between(readings)
        output = oracle.guard.evaluate(observations, lambda row: values_text(space, readings[row]))  # type: ignore[arg-type]
        return replace(output, actions=np.array(output.actions, np.int64))

    def _changes(self, rows: Ints, readings: Floats) -> Mask:
        oracle, tolerance = self.subject.oracle, self.subject.tolerance
        if tolerance is None or self._controls is None:
            return np.asarray(oracle.between(readings) != self.actions[rows])
        return tolerance.moves(self._controls[rows], oracle.enclose_between(readings)) != UNMOVED
