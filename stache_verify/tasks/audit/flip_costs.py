"""How often a state is visited, and what a flip (a change of action) costs there. For ranking only; not certified."""

import logging
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from stache_verify.attribution.model import TransitionModel, explore
from stache_verify.claims.subject import Subject
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.environment import HORIZON, closing, step_limit
from stache_verify.kernel.arrays import Array, Floats, Ints, Ranks, States, locate
from stache_verify.runtime.batches import in_batches
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.runtime.pace import Pace
from stache_verify.space.space import Space

log = logging.getLogger("stache_verify")

T = TypeVar("T")

DISCOUNT = 0.99  # used if the domain has no discount of its own
_MODEL_STATES = 500_000  # the most states that the dynamics are followed through
_STEPS = 3_000  # the most steps that are followed: 0.99 to this power is 1e-13
_SETTLED = 1e-12  # iteration stops once a step changes the visits or returns by less than this share
_TIE = 1e-9  # a cost below this share of the largest state value is rounding error, and counts as 0
_SCORED = 4096  # the most states that are scored at a time


def expected_visits(subject: Subject, ranks: Ranks) -> Floats | None:
    """Each state's expected visits in one episode (`ranks` is sorted). None if dynamics are missing or too large."""
    return _by_dynamics(subject, lambda dynamics: _visits(subject, dynamics, ranks))


def lost_return(subject: Subject, states: States, rows: Ints, flips: Ints) -> Floats | None:
    """The discounted return that is lost by taking `flips[i]` once in `states[rows[i]]`, then following the policy."""
    return _by_dynamics(subject, lambda dynamics: _lost_return(subject, dynamics, states, rows, flips))


def score_gaps(subject: Subject, states: States, actions: Array, rows: Ints, flips: Ints) -> Floats | None:
    """By how much the policy scores its own action above `flips[i]` in `states[rows[i]]`; NaN if that is not finite."""
    gaps, done = np.empty(len(rows)), 0
    try:
        for batch in in_batches(subject.budget, Pace(len(states), "states"), _SCORED):
            for output in subject.oracle.outputs(states[batch]):
                if output.scores is None:
                    return None
                pairs = np.flatnonzero((done <= rows) & (rows < done + len(output.scores)))
                scores, at = output.scores.astype(np.float64), rows[pairs] - done
                with np.errstate(invalid="ignore"):
                    gaps[pairs] = scores[at, actions[rows[pairs]]] - scores[at, flips[pairs]]
                done += len(scores)
    except STOPS as stop:
        subject.budget.stopped_by(stop)
        return None
    return np.where(np.isfinite(gaps), gaps, np.nan)


def _by_dynamics(subject: Subject, work: Callable[[Dynamics], T | None]) -> T | None:
    """Run `work` on the dynamics. None if they are missing, faulty or too slow, so that the audit is not lost."""
    if subject.domain.dynamics is None or subject.domain.controls is not None:
        return None
    try:
        return work(subject.domain.require_dynamics("the ranking"))
    except STOPS as stop:
        subject.budget.stopped_by(stop)
    except PolicyError:
        raise
    except InputError as error:
        log.warning(f"The ranking does without the dynamics. {error}")
    return None


def _follow(subject: Subject, dynamics: Dynamics, start: States) -> TransitionModel | None:
    def choose(states: States) -> Ints:
        return subject.oracle.ask(states)[:, None]

    return explore(subject.space, dynamics, start, choose, _MODEL_STATES, subject.budget.tick)


def _rows_in(space: Space, model: TransitionModel, states: States) -> Ints:
    keys = space.key(model.states)
    order = np.argsort(keys)
    return order[np.searchsorted(keys[order], space.key(states))]


def _visits(subject: Subject, dynamics: Dynamics, ranks: Ranks) -> Floats | None:
    start, weights = dynamics.initial()
    if (model := _follow(subject, dynamics, start)) is None:
        return None
    horizon = HORIZON
    if subject.domain.has_env:
        with closing(subject.domain.make_env()) as env:
            horizon = step_limit(env) or HORIZON
    now, total = np.zeros((2, len(model.states)))
    now[_rows_in(subject.space, model, start)] = weights
    onward = model.transitions().T.tocsr()
    for _ in range(min(horizon, _STEPS)):
        subject.budget.tick()
        total += now
        if (now := onward @ now).sum() < _SETTLED:
            break
    visits = np.zeros(len(ranks))
    position, audited = locate(ranks, subject.space.rank(model.states))
    visits[position[audited]] = total[audited]
    return visits


def _lost_return(subject: Subject, dynamics: Dynamics, states: States, rows: Ints, flips: Ints) -> Floats | None:
    space, discount = subject.space, DISCOUNT if subject.domain.discount is None else subject.domain.discount
    moves = dynamics.step(states[rows], flips)
    onward = moves.successors[~moves.terminated]
    start = np.concatenate((states, onward))
    if (model := _follow(subject, dynamics, start[np.unique(space.key(start), return_index=True)[1]])) is None:
        return None
    values, transitions = np.zeros(len(model.states)), model.transitions()
    for _ in range(_STEPS):
        subject.budget.tick()
        before, values = values, model.reward[:, 0] + discount * (transitions @ values)
        if np.abs(values - before).max() <= _SETTLED * np.abs(values).max():
            break
    else:
        return None  # the returns have not settled, as when a run without discount goes on for ever
    after = np.zeros(len(moves.source))
    after[~moves.terminated] = values[_rows_in(space, model, onward)]
    flipped = np.bincount(moves.source, moves.probability * (moves.reward + discount * after), len(rows))
    lost = values[_rows_in(space, model, states)][rows] - flipped
    return np.where(np.abs(lost) <= _TIE * np.abs(values).max(), 0.0, lost)
