"""Misreadings that change the action, found by asking the policy."""

from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import UNMOVED
from stache_verify.engines.misreadings.errors import SensorErrors
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.policies.policy import Output
from stache_verify.space.arrays import Floats, Ints, Mask
from stache_verify.space.named_states import values_text

_CORNERS, _DRAWS = 32, 32  # misreadings that are tried in a row that no bound settles


class Flips:
    """For a batch of valid rows: their actions, and a witness for each that is known to flip."""

    def __init__(self, subject: Subject, errors: SensorErrors, rows: Floats) -> None:
        self.subject, self.errors, self.rows = subject, errors, rows
        subject.budget.spend(len(rows))
        self._controls = subject.oracle.enclose_between(rows) if subject.tolerance else None
        self.actions: Any = np.zeros(len(rows), np.int64) if subject.tolerance else subject.oracle.between(rows)
        self.low, self.high = errors.box(rows)
        self.found = np.zeros(len(rows), bool)
        self.moves = np.zeros(self.low.shape)  # of the witness
        self.alone = np.zeros(self.low.shape, bool)  # which sensors flip the row with no other error

    def witnesses(self, rows: Ints) -> Floats:
        return self.errors.readings(self.rows[rows], self.moves[rows])

    def attempt(self, rows: Ints, moves: Floats) -> Mask:
        """Which of these moves flip their rows. Each that does becomes the row's witness."""
        readings, flips = self.errors.readings(self.rows[rows], moves), np.zeros(len(rows), bool)
        valid = np.flatnonzero(self.subject.space.valid.holds_between(readings))
        if len(valid):
            self.subject.budget.tick()
            self.subject.budget.spend(len(valid))
            flips[valid] = self._changes(rows[valid], readings[valid])
        flipped, first = np.unique(rows[flips], return_index=True)
        self.found[flipped], self.moves[flipped] = True, moves[flips][first]
        return flips

    def try_each_sensor(self) -> None:
        """Alone, at both ends of its tolerance."""
        for sensor in reversed(range(len(self.errors))):
            only = np.arange(len(self.errors)) == sensor
            for end in (self.low, self.high):
                rows = np.flatnonzero(~self.alone[:, sensor])
                self.alone[rows, sensor] = self.attempt(rows, end[rows] * only)

    def try_samples(self, open_rows: Mask) -> None:
        """Corners, all of them for up to five sensors, and then seeded moves of any size."""
        random, count = np.random.default_rng(0), len(self.errors)
        corners = np.arange(min(_CORNERS, 2**count))[:, None] >> np.arange(min(count, 5)) & 1
        corners = np.hstack((corners, random.integers(2, size=(len(corners), count - corners.shape[1]))))
        for shares in np.vstack((corners, random.random((_DRAWS, count)))):
            rows = np.flatnonzero(open_rows & ~self.found)
            self.attempt(rows, self.low[rows] + shares * (self.high - self.low)[rows])

    def simplify(self) -> None:
        """Each sensor in turn reads true again, wherever the flip does not need its error."""
        for sensor in range(len(self.errors)):
            rows = np.flatnonzero((self.moves[:, sensor] != 0) & (np.count_nonzero(self.moves, axis=1) > 1))
            self.attempt(rows, self.moves[rows] * (np.arange(len(self.errors)) != sensor))
        self.alone |= (self.moves != 0) & (np.count_nonzero(self.moves, axis=1) == 1)[:, None]

    def replay(self, rows: Ints) -> tuple[Output, Output]:
        """The user's own runtime on these rows and on their witnesses. Answers so far may be from the weights."""
        readings = self.rows[rows], self.witnesses(rows)
        true, misread = map(self.run, readings)
        if self._controls is None:  # controls always come from the runtime
            oracle = self.subject.oracle
            # A batch may settle a near tie otherwise than the row alone, which is what counts.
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
