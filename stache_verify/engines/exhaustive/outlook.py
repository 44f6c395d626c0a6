"""Estimates how many queries a search for the radius will need.

That depends on the radius, which is not known. So once a search proves long, a little time goes to guessing a near
counterfactual: along the axes and at random, and then by moving the best one towards the seed. The ball within its
distance is the estimate. The guess never steers a search, so proofs do not depend on the clock. A search that is cut
short may report it as its nearest counterfactual.
"""

import math
import time
from functools import cached_property

import numpy as np

from stache_verify.engines.attack.draws import in_ball
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import Ints, States
from stache_verify.runtime.budget import TRIAL_SECONDS
from stache_verify.runtime.pace import Pace
from stache_verify.space.listing import estimate_states

_GUESSING = 0.15  # the share of the search's time that goes to guessing
_SETTLED = 300  # the best guess is taken as the radius after this many more fail to come a tenth nearer
_BATCH_SECONDS = 0.05
_LARGEST_BATCH = 2_048


class Outlook:
    def __init__(self, question: Question, pace: Pace, within: float) -> None:
        """The search looks no farther than `within`."""
        self._question, self._frame, self._pace = question, question.frame, pace
        self._random, self._spent, self._in_vain = np.random.default_rng(0), 0.0, 0
        self.best: tuple[States, Ints] | None = None  # the nearest counterfactual guessed and its outcome, as one row
        self._distance = int(min(question.frame.diameter, within))

    def before_band(self, near: int, far: int) -> None:
        """Update the estimate. All valid states nearer than `near` were queried, and those up to `far` come next."""
        pace, budget = self._pace, self._question.oracle.budget
        if near == 0 or budget.max_queries is not None:
            return
        if pace.seconds >= TRIAL_SECONDS / 3:
            self._guess(near)
            far = max(far, self._distance) if self._in_vain >= _SETTLED else far
        elif far > near or len(self._frame.space) < 3 * near:  # only many factors make one distance huge
            return
        if self._frame.space.valid.trivial:
            pace.total = self._frame.ball(far)
        elif self._valid_states:
            pace.total = min(self._valid_states, self._frame.ball(far) * int(pace.done) // self._frame.ball(near - 1))

    @cached_property
    def _valid_states(self) -> int:
        return estimate_states(self._frame.space, self._frame.space.valid, self._question.oracle.budget.tick)

    def _guess(self, near: int) -> None:
        pace, space = self._pace, self._frame.space
        count = int(np.clip(_BATCH_SECONDS * pace.done / pace.seconds, 8, _LARGEST_BATCH))
        started, before, pace.total = time.monotonic() - self._spent, pace.per_query, math.inf
        pace.per_query = 0
        while self._spent < _GUESSING * pace.seconds and self._distance > near:
            self._question.oracle.budget.tick()
            states = in_ball(self._frame, self._distance, count, self._random, self.best and self.best[0][0])
            states = states[space.is_valid(states) & (self._frame.distance(states) < self._distance)]
            outcomes = self._question.ask(states)
            self._in_vain += len(states)
            if len(rows := np.flatnonzero(self._question.changes(outcomes))):
                row = rows[self._frame.distance(states[rows]).argmin()]
                distance = int(self._frame.distance(states[row]))
                self._in_vain = 0 if distance < 0.9 * self._distance else self._in_vain
                self.best, self._distance = (states[[row]], outcomes[[row]]), distance
            self._spent = time.monotonic() - started
        pace.per_query = before
