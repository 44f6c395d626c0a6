"""The sources that describe the task: the values that an agent would learn if it saw only a coalition of factors.

States that it cannot tell apart are merged, equally weighted. `resolve` solves the merged model by value iteration;
`retrain` learns it by tabular Q-learning, as the paper trains an agent for each coalition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.attribution.game import Game, Successor
from stache_verify.attribution.model import TransitionModel
from stache_verify.domains.domain import Domain
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States, Tick, locate
from stache_verify.runtime.errors import InputError

DISCOUNT = 0.99  # where the domain gives none
SWEEPS = 5000  # of Q-learning

_CONVERGED = 1e-12
_MOST_SWEEPS, _LEAST_SWEEPS, _SWEEP_WORK = 100_000, 5000, 1 << 32
# Quasi-random draws: irrational strides spread each pair's draws evenly, with far less noise than independent ones.
_STRIDES = np.array([(5**0.5 - 1) / 2, 2**0.5 - 1])[:, None, None]

Solver = Callable[[Ints], Floats]  # given each state's merged state, returns Q-values: (merged states, actions)


def resolve(model: TransitionModel, merged: Ints, discount: float, tick: Tick) -> Floats:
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


def retrain(model: TransitionModel, merged: Ints, discount: float, tick: Tick, sweeps: int, seed: int) -> Floats:
    """In each sweep, every merged state tries every action once, from one of its states drawn at random.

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
class _View:
    """The solved model of one coalition."""

    seen: Mask
    keys: Array  # of the merged states, sorted
    q: Floats


class Observers:
    """For any coalition, the values of the model in which only its factors are seen."""

    def __init__(self, domain: Domain, model: TransitionModel, solve: Solver) -> None:
        self.domain, self.space, self.model, self._solve = domain, domain.space, model, solve

    @cached_property
    def _full(self) -> _View:
        return self._solved(np.ones(len(self.space), bool))

    def _solved(self, seen: Mask) -> _View:
        keys, merged = np.unique(self.space.key(self.model.states * seen), return_inverse=True)
        return _View(seen, keys, self._solve(merged.astype(np.int32)))

    def _view(self, seen: Mask) -> _View:
        return self._full if seen.all() else self._solved(seen)

    def _row(self, view: _View, state: States) -> Floats | None:
        position, found = locate(view.keys, self.space.key(state[None] * view.seen))
        return view.q[position[0]] if found[0] else None

    def q_values(self, state: States, seen: Mask | None = None) -> Floats:
        """The Q-values of a state of the model, when only the factors `seen` (by default all) are seen."""
        view = self._full if seen is None else self._view(seen)
        return view.q[locate(view.keys, self.space.key(state[None] * view.seen))[0][0]]

    def on_q(self, game: Game, state: States, seen: Mask) -> float:
        return float(self.q_values(state, seen)[game.actions] @ game.weights)

    def on_v(self, successors: Sequence[Successor], seen: Mask) -> float:
        view = self._view(seen)
        return sum(successor.weight * self._value(view, successor) for successor in successors)

    def _value(self, view: _View, successor: Successor) -> float:
        if successor.terminated and view.seen.all():
            return float(self.domain.terminal_value(successor.state[None])[0])
        if (q := self._row(view, successor.state)) is not None:
            return float(q.max())
        alike = (self.model.terminal == successor.state)[:, view.seen].all(axis=1)
        return float(self.domain.terminal_value(self.model.terminal[alike]).mean())
