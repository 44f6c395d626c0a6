"""Attribution to the task, not to a policy: the values that an agent would learn if it saw only some of the factors.

States that the agent cannot tell apart are merged, equally weighted. `resolve` solves the merged model by value
iteration; `retrain` learns it by tabular Q-learning, as the paper trains an agent for each coalition.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.attribution.background import BackgroundSurvey, too_large
from stache_verify.attribution.game import Game, Successor, successors_of
from stache_verify.attribution.model import TransitionModel, every_action, explore
from stache_verify.attribution.request import Request
from stache_verify.attribution.shapley import Worth
from stache_verify.attribution.sources import Valuation
from stache_verify.kernel.arrays import Array, Floats, Mask, States, Tick, locate
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.listing import count_states, valid_states

_DISCOUNT = 0.99  # where the domain gives none
_CONVERGED = 1e-12
_MOST_SWEEPS, _LEAST_SWEEPS, _SWEEP_WORK = 100_000, 5000, 1 << 32
# Quasi-random draws for Q-learning: each sweep adds these irrational numbers to the last draws, modulo 1. That spreads
# the draws for each state and action evenly, with far less noise than independent draws have.
_STRIDES = np.array([(5**0.5 - 1) / 2, 2**0.5 - 1])[:, None, None]


def resolve(model: TransitionModel, merged: Array, discount: float, tick: Tick) -> Floats:
    """The Q-values, (merged states, actions). `merged` gives each state of the model its merged state."""
    from scipy.sparse import csr_array

    sizes, actions = np.bincount(merged), model.reward.shape[1]
    count, source = len(sizes), merged[model.pair // actions]
    reward = np.stack([np.bincount(merged, column) for column in model.reward.T]) / sizes
    places = (model.pair % actions * count + source, merged[model.successor])
    onward = csr_array((discount * model.probability / sizes[source], places), shape=(actions * count, count))
    q = np.zeros((actions, count))
    sweeps = int(np.clip(_SWEEP_WORK // (onward.nnz + q.size), _LEAST_SWEEPS, _MOST_SWEEPS))
    for _ in range(sweeps):
        tick()
        q, previous = reward + (onward @ q.max(axis=0)).reshape(q.shape), q
        # For values above about a thousand, float64 cannot tell a change of 1e-12 from rounding.
        if np.abs(q - previous).max() < max(_CONVERGED, 1e-15 * np.abs(q).max()):
            return q.T
    raise InputError(
        f"Value iteration did not settle in {sweeps:,} sweeps at discount {discount:g}: an observer who sees only "
        "some factors may never end its episode. Give a lower --discount."
    )


def retrain(model: TransitionModel, merged: Array, discount: float, tick: Tick, sweeps: int, seed: int) -> Floats:
    """Q-learning. In each sweep, every merged state tries every action once, from one of its states drawn at random.

    Step sizes fall as 1/k, slowly enough for rewards to propagate over about 1 / (1 - discount) steps. The result is
    the mean over the second half of the sweeps. That running mean also picks the greedy action, since the maximum of
    noisy values would be too high.
    """
    actions = model.reward.shape[1]
    sizes, members = np.bincount(merged), np.argsort(merged, kind="stable")
    firsts, shape = np.cumsum(sizes) - sizes, (actions, len(sizes))
    starts = np.searchsorted(model.pair, np.arange(model.reward.size + 1))
    below = np.concatenate(([0], np.cumsum(model.probability)))
    successors, reward = np.append(merged[model.successor], 0), model.reward.ravel()
    patience = np.clip(2 / max(1 - discount, 1e-9), 10, max(10, sweeps / 25))
    q, total, offsets = np.zeros(shape), np.zeros(shape), np.random.default_rng(seed).random((2, *shape))
    for sweep in range(sweeps):
        tick()
        for_state, for_outcome = (offsets + sweep * _STRIDES) % 1
        state = members[firsts + (for_state * sizes).astype(np.int64)]
        pair = state * actions + np.arange(actions)[:, None]
        outcome = np.searchsorted(below, below[starts[pair]] + for_outcome, "right") - 1
        greedy = q[(total if sweep > sweeps // 2 else q).argmax(axis=0), np.arange(len(sizes))]
        onward = np.where(outcome < starts[pair + 1], greedy[successors[outcome]], 0)
        q += (reward[pair] + discount * onward - q) / (1 + sweep / patience)
        if sweep >= sweeps // 2:
            total += q
    return total.T / (sweeps - sweeps // 2)


@dataclass(frozen=True)
class _Solution:
    """The Q-values of the model in which only the factors `seen` tell states apart."""

    seen: Mask
    keys: Array  # of the merged states, sorted
    q: Floats


class TaskValuation(Valuation):
    discount: float

    def __init__(self, request: Request, survey: BackgroundSurvey) -> None:
        super().__init__(request, survey, survey.domain.action.size if survey.domain.action else None)
        self._dynamics = self.domain.require_dynamics(f"the source {request.source}")
        given = (request.discount, self.domain.discount, _DISCOUNT)
        self.discount = float(next(discount for discount in given if discount is not None))
        self.scores = f"{'solved' if request.source == 'resolve' else 'learnt'} values of the task"
        self.background = request.named_background or "reachable"

    def own_scores(self) -> Floats:
        return self._q_values(self._full, self.state)[0]

    def worth(self, game: Game) -> Worth:
        successors = successors_of(game, self._dynamics, self.state) if self.request.on == "v" else []

        def value(seen: Mask) -> float:
            solution = self._full if seen.all() else self._solved(seen)
            if self.request.on == "q":
                return float(self._q_values(solution, self.state)[0, game.actions] @ game.weights)
            return sum(successor.weight * self._state_value(solution, successor) for successor in successors)

        return lambda coalitions: np.array([value(seen) for seen in coalitions], np.float64)

    def notes(self) -> list[str]:
        learnt = f"Each coalition had {self.request.sweeps:,} sweeps of Q-learning, whose noise is in the values."
        return [learnt] if self.request.source == "retrain" else []

    @cached_property
    def _full(self) -> _Solution:
        return self._solved(np.ones(len(self.space), bool))

    def _solved(self, seen: Mask) -> _Solution:
        keys, merged = np.unique(self.space.key(self._model.states * seen), return_inverse=True)
        problem = self._model, merged.astype(np.int32), self.discount, self.survey.tick
        if self.request.source == "resolve":
            return _Solution(seen, keys, resolve(*problem))
        return _Solution(seen, keys, retrain(*problem, self.request.sweeps, self.survey.effort.seed))

    def _q_values(self, solution: _Solution, state: States) -> Floats:
        """The state's Q-values as one row; no rows if no non-terminal state of the model matches its seen factors."""
        position, found = locate(solution.keys, self.space.key(state[None] * solution.seen))
        return solution.q[position[found]]

    def _state_value(self, solution: _Solution, successor: Successor) -> float:
        if successor.terminated and solution.seen.all():
            return float(self.domain.terminal_value(successor.state[None])[0])
        if len(q := self._q_values(solution, successor.state)):
            return float(q.max())
        alike = (self._model.terminal == successor.state)[:, solution.seen].all(axis=1)
        return float(self.domain.terminal_value(self._model.terminal[alike]).mean())

    @cached_property
    def _model(self) -> TransitionModel:
        learning = self.request.source == "retrain"
        pairs = limits.RETRAIN_PAIRS if learning else limits.MODEL_PAIRS
        model = self._of_valid(pairs) if self.background == "valid" else self.survey.model(self._dynamics, pairs)
        if model is None and learning:
            raise InputError(
                f"The {self.domain.called} is too large to retrain on: the limit is {pairs:,} pairs of a state "
                "and an action. Use --source resolve or interventional."
            )
        if model is None:
            raise too_large(self.domain, "Use --source interventional.")
        if not (model.states == self.state).all(axis=1).any():
            raise InputError(
                f"No episode acts in {self.space.text(self.state)}: it is terminal or cannot be reached. "
                "Choose another state, or weigh all valid ones with --background valid."
            )
        self.background_states = len(model.states)
        return model

    def _of_valid(self, pairs: int) -> TransitionModel | None:
        space, tick, actions = self.space, self.survey.tick, self.count or 1
        if count_states(space, space.valid, pairs // actions, tick) > pairs // actions:
            return None
        states = np.concatenate([*valid_states(space, tick=tick)])
        return explore(space, self._dynamics, states, every_action(actions), pairs, tick)
