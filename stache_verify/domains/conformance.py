"""Conformance: seeded rollouts of the real environment, and a domain's dynamics compared with them.

Rollouts can show that the dynamics are wrong, never that they are right. So results still list them as an assumption.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.environment import Environment, View, closing, reset, step
from stache_verify.domains.moves import EnvActions
from stache_verify.kernel.arrays import Floats, States
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.actions import Actions, Controls, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

TOLERANCE = 1e-5  # the user's arithmetic may be float32 on one side and float64 on the other

_DYNAMICS_STEPS = 4000
_EPISODE_STEPS = (3, 12, 33, 200)  # lengths, used in turn: short episodes try many starts, and long ones get far
# In n trials, an event's count may differ from the expected one by this many times sqrt(n) / 2. By Hoeffding's
# inequality, correct probabilities fail one such test with a chance of at most 2 exp(-6.5^2 / 2), about 1e-9.
_DEVIATIONS = 6.5


@dataclass(frozen=True)
class _Moment:
    values: Floats  # the state, unrounded
    observation: Any  # the observation after the `view` given to `random_rollouts`; None without a view
    action: int | None  # the action that led here; None after a reset
    terminated: bool = False


def random_rollouts(real: Environment, returns: Actions, steps: int, view: View | None = None) -> Iterator[_Moment]:
    """Episodes of seeded random actions. An action is often repeated, so that an episode gets far from its start."""
    random = np.random.default_rng(0)

    def moment(observation: Any, *arrival: Any) -> _Moment:
        seen = None if view is None else copy.deepcopy(view(env, observation))
        return _Moment(real.values(env, observation), seen, *arrival)

    with closing(real.make()) as env:
        moves, episode = _moves(returns, env), 0
        count = 1 if moves is None else moves.count
        env.action_space.seed(0)
        while steps > 0:
            yield moment(reset(env, episode)[0], None)
            action = int(random.integers(count))
            for _ in range(min(_EPISODE_STEPS[episode % len(_EPISODE_STEPS)], steps)):
                action = action if random.random() < 0.4 else int(random.integers(count))
                move = env.action_space.sample() if moves is None else moves.of(action)
                observation, _, terminated, truncated, _ = step(env, move)
                steps -= 1
                yield moment(observation, action, bool(terminated))
                if terminated or truncated:
                    break
            episode += 1


def _moves(returns: Actions, env: Any) -> EnvActions | None:
    """The translation of our actions for `env.step`. None if actions are to be sampled from `env.action_space`.

    Sampling lets us test an encoding even if the user's own code converts the policy's actions for the environment.
    """
    if type(env.action_space).__name__ != "Discrete" and not isinstance(returns, Controls | Heads):
        return None
    moves = EnvActions(returns, env.action_space)
    return None if isinstance(returns, Controls) else moves


def check_dynamics(real: Environment, action: Factor, dynamics: Dynamics) -> None:
    """Refuse dynamics that rule out what the environment does, or whose probabilities its rollouts contradict."""
    with closing(real.make()) as env:
        EnvActions(action, env.action_space)  # refuses actions that the environment does not take
    space, moments = real.space, list(random_rollouts(real, action, _DYNAMICS_STEPS))
    states = _real_states(space, moments)
    starts = np.array([moment.action is None for moment in moments])

    initial, weights = dynamics.initial()
    known = set(space.rank(initial).tolist())
    for state in states[starts]:
        if space.rank(state) not in known:
            raise _mismatch(f"it starts at {space.text(state)}, which is not an initial state of the domain")
    seen = space.rank(states[starts])
    for top in np.argsort(-weights)[:20]:
        _compare_share(seen == space.rank(initial[top]), weights[top], f"it starts at {space.text(initial[top])}")

    after = np.flatnonzero(~starts)
    actions = np.array([moments[i].action for i in after])
    ended = np.array([moments[i].terminated for i in after])
    model = dynamics.step(states[after - 1], actions)
    happened = (model.successors == states[after][model.source]).all(axis=1) & (model.terminated == ended[model.source])

    def move(row: int) -> str:
        return f"from {space.text(states[after[row] - 1])} the action {action.value(actions[row])}"

    if (missed := np.bincount(model.source, happened, len(after)) == 0).any():
        row = int(missed.argmax())
        outcomes = [
            _outcome(space, model.successors[i], model.terminated[i]) for i in np.flatnonzero(model.source == row)
        ]
        raise _mismatch(
            f"{move(row)} led to {_outcome(space, states[after[row]], ended[row])}, but the dynamics give "
            f"{' or '.join(outcomes[:4])}{' and more' if len(outcomes) > 4 else ''}"
        )
    likeliest = np.lexsort((-model.probability, model.source))[np.searchsorted(model.source, np.arange(len(after)))]
    uncertain = likeliest[model.probability[likeliest] < 1 - TOLERANCE]
    _compare_share(happened[uncertain], model.probability[uncertain], "a random move has its likeliest outcome")
    _, pairs = np.unique(np.column_stack([states[after - 1], actions]), axis=0, return_inverse=True)
    for pair in np.argsort(-np.bincount(pairs))[:50]:
        rows = likeliest[pairs == pair]
        outcome = _outcome(space, model.successors[rows[0]], model.terminated[rows[0]])
        _compare_share(happened[rows], model.probability[rows], f"{move(model.source[rows[0]])} leads to {outcome}")


def _real_states(space: Space, moments: list[_Moment]) -> States:
    values = np.array([moment.values for moment in moments])
    states, on_grid = named_states.snap_states(space, values)
    if not on_grid.all():
        row, column = np.argwhere(~on_grid)[0]
        raise InputError(
            f"The real environment reached {named_states.values_text(space, values[row])}, where "
            f"{space.names[column]} is off the grid, so the domain's dynamics are not its own. Dynamics rounded "
            "to a grid prove nothing about it: in place of `dynamics`, write its equations as a [plant] "
            "(`plant=` in Python)."
        )
    lost = ~space.is_valid(states) & ~np.array([moment.terminated for moment in moments])
    if lost.any():
        raise _mismatch(f"it reached {space.text(states[lost.argmax()])}, which is not valid, and went on")
    return states


def _outcome(space: Space, state: Any, terminated: bool) -> str:
    return space.text(state) + (" (terminated)" if terminated else "")


def _compare_share(happened: Any, probability: Any, event: str) -> None:
    """Refuse the dynamics if the event happened much more or much less often than its probabilities allow."""
    count = len(happened)
    expected = np.broadcast_to(probability, count).sum()
    if abs(happened.sum() - expected) > _DEVIATIONS * np.sqrt(count) / 2:
        raise _mismatch(f"{event} in {happened.sum()} of {count} cases, where the domain expects {expected:.0f}")


def _mismatch(what: str) -> InputError:
    return InputError(
        f"The domain's dynamics differ from the real environment: {what}. Correct `dynamics`, `initial` or "
        "`read_state`. The factors must hold all that decides the next state, unrounded."
    )
