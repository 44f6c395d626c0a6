"""Conformance: a domain's encoder and dynamics against seeded rollouts of the real environment.

A rollout can only refute. What passes stays an assumption, and results say so.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.environment import closing, reset, step
from stache_verify.domains.moves import EnvActions
from stache_verify.kernel.arrays import Floats
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.actions import Actions, Controls, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Encoder, take
from stache_verify.space.space import Space

_BUILTIN_STEPS, _USER_STEPS, _DYNAMICS_STEPS = 48, 400, 4000  # the test suite covers the built-ins in full
_EPISODE_STEPS = (3, 12, 33, 200)  # lengths, used in turn: short episodes try many starts, and long ones get far
_TOLERANCE = 1e-5  # the user's arithmetic may be float32 on one side and float64 on the other
_DEVIATIONS = 6.5  # Hoeffding: correct probabilities fail one test with a chance of 2 exp(-6.5^2 / 2), about 1e-9


class Modelled(Protocol):
    """What is needed of a Domain here. A Domain checks its own dynamics, so this module cannot import it."""

    space: Space
    action: Factor | None
    encoders: dict[str, Encoder]
    origin: dict[str, Any]

    @property
    def dynamics(self) -> Dynamics | None: ...
    @property
    def returns(self) -> Actions: ...
    @property
    def has_env(self) -> bool: ...
    def make_env(self) -> Any: ...
    def values_of(self, env: Any, observation: Any) -> Floats: ...
    def observation_of(self, encoder: Encoder, env: Any, observation: Any) -> Any: ...


@dataclass(frozen=True)
class _Moment:
    values: Floats  # the state, unrounded
    observation: Any  # under the encoder that was asked for
    action: int | None  # the action that led here; None after a reset
    reward: float = 0.0
    terminated: bool = False


def _rollouts(domain: Modelled, steps: int, encoder: Encoder | None = None) -> Iterator[_Moment]:
    """Episodes of seeded random actions. An action is often repeated, so that an episode gets far from its start."""
    random = np.random.default_rng(0)

    def moment(observation: Any, *arrival: Any) -> _Moment:
        seen = encoder and copy.deepcopy(domain.observation_of(encoder, env, observation))
        return _Moment(domain.values_of(env, observation), seen, *arrival)

    with closing(domain.make_env()) as env:
        moves, episode = _moves(domain, env), 0
        count = 1 if moves is None else moves.count
        env.action_space.seed(0)
        while steps > 0:
            yield moment(reset(env, episode)[0], None)
            action = int(random.integers(count))
            for _ in range(min(_EPISODE_STEPS[episode % len(_EPISODE_STEPS)], steps)):
                action = action if random.random() < 0.4 else int(random.integers(count))
                move = env.action_space.sample() if moves is None else moves.of(action)
                observation, reward, terminated, truncated, _ = step(env, move)
                steps -= 1
                yield moment(observation, action, float(reward), bool(terminated))
                if terminated or truncated:
                    break
            episode += 1


def _moves(domain: Modelled, env: Any) -> EnvActions | None:
    """The translation of our actions for `env.step`. None if actions are to be sampled from its action space.

    Sampling lets us test an encoding even if the user's own code converts the policy's actions for the environment.
    """
    if type(env.action_space).__name__ != "Discrete" and not isinstance(domain.returns, Controls | Heads):
        return None
    moves = EnvActions(domain.returns, env.action_space)
    return None if isinstance(domain.returns, Controls) else moves


def check_encoder(domain: Modelled, encoder: Encoder) -> None:
    """Refuse an encoder whose observations differ from the environment's. Only the domain's own encoders are tested."""
    if not domain.has_env or encoder.name not in domain.encoders:
        return
    space, steps = domain.space, _BUILTIN_STEPS if domain.origin["source"] == "builtin" else _USER_STEPS
    moments = [moment for moment in _rollouts(domain, steps, encoder) if not moment.terminated]
    values = np.array([moment.values for moment in moments])
    states, on_grid = named_states.snap_states(space, values)
    valid, exact = space.is_valid(states), np.asarray(on_grid.all(axis=1))
    batch, rows = encoder.encode(states[valid & exact]), np.cumsum(valid & exact) - 1
    compared = 0
    for i in np.flatnonzero(valid):
        between = None if exact[i] else encoder.encode_between(values[i, None])
        if between is None and not exact[i]:
            continue
        compared += 1
        ours = take(batch, int(rows[i])) if between is None else take(between, 0)
        if difference := _difference(ours, moments[i].observation):
            raise InputError(
                f"The encoding {encoder.name} differs from the real environment at "
                f"{named_states.values_text(space, values[i])}: {difference}. Correct the encoder or `read_state`, or "
                "have `env` apply the wrappers that the policy was trained with."
            )
    if not compared:
        raise InputError(
            f"The environment's rollouts met no valid state of the domain; they start at "
            f"{named_states.values_text(space, values[0])}. Correct `read_state`, the factors or `valid`."
        )


def _difference(ours: Any, real: Any) -> str | None:
    if isinstance(ours, Mapping) or isinstance(real, Mapping):
        keys = [sorted(side) if isinstance(side, Mapping) else "an array" for side in (ours, real)]
        if keys[0] != keys[1]:
            return f"the encoder gives {keys[0]} and the environment {keys[1]}"
        found = ((key, _difference(ours[key], real[key])) for key in ours)
        return next((f"in {key!r}, {difference}" for key, difference in found if difference), None)
    try:
        a, b = np.asarray(ours, np.float64), np.asarray(real, np.float64)
    except (TypeError, ValueError):
        return f"the environment gives {str(real)[:80]}, which is not an array of numbers"
    if a.shape != b.shape:
        return f"the encoder gives the shape {a.shape} and the environment {b.shape}"
    if np.array_equal(a, b):
        return None
    whole = (a == np.rint(a)) & (b == np.rint(b))
    wrong = np.where(whole, a != b, ~np.isclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE / 10))
    if not wrong.any():
        return None
    at = tuple(int(i) for i in np.argwhere(wrong)[0])
    return f"{f'at entry {list(at)} ' if at else ''}the encoder gives {a[at]:.7g} and the environment {b[at]:.7g}"


def check_dynamics(domain: Modelled) -> None:
    """Refuse dynamics that rule out what the environment does, or whose probabilities its rollouts contradict."""
    space, dynamics, action = domain.space, domain.dynamics, domain.action
    if dynamics is None or action is None or not domain.has_env:
        return
    with closing(domain.make_env()) as env:
        EnvActions(action, env.action_space)
    moments = list(_rollouts(domain, _DYNAMICS_STEPS))
    states = _real_states(domain, moments)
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
            _outcome(domain, model.successors[i], model.terminated[i]) for i in np.flatnonzero(model.source == row)
        ]
        raise _mismatch(
            f"{move(row)} led to {_outcome(domain, states[after[row]], ended[row])}, but the dynamics give "
            f"{' or '.join(outcomes[:4])}{' and more' if len(outcomes) > 4 else ''}"
        )
    likeliest = np.lexsort((-model.probability, model.source))[np.searchsorted(model.source, np.arange(len(after)))]
    uncertain = likeliest[model.probability[likeliest] < 1 - _TOLERANCE]
    _compare_share(happened[uncertain], model.probability[uncertain], "a random move has its likeliest outcome")
    _, pairs = np.unique(np.column_stack([states[after - 1], actions]), axis=0, return_inverse=True)
    for pair in np.argsort(-np.bincount(pairs))[:50]:
        rows = likeliest[pairs == pair]
        outcome = _outcome(domain, model.successors[rows[0]], model.terminated[rows[0]])
        _compare_share(happened[rows], model.probability[rows], f"{move(model.source[rows[0]])} leads to {outcome}")


def _real_states(domain: Modelled, moments: list[_Moment]) -> Any:
    values = np.array([moment.values for moment in moments])
    states, on_grid = named_states.snap_states(domain.space, values)
    if not on_grid.all():
        row, column = np.argwhere(~on_grid)[0]
        raise InputError(
            f"The real environment reached {named_states.values_text(domain.space, values[row])}, where "
            f"{domain.space.names[column]} is off the grid, so the domain's dynamics are not its own. Dynamics rounded "
            "to a grid prove nothing about it: in place of `dynamics`, write its equations as a [plant] "
            "(`plant=` in Python)."
        )
    lost = ~domain.space.is_valid(states) & ~np.array([moment.terminated for moment in moments])
    if lost.any():
        raise _mismatch(f"it reached {domain.space.text(states[lost.argmax()])}, which is not valid, and went on")
    return states


def _outcome(domain: Modelled, state: Any, terminated: bool) -> str:
    return domain.space.text(state) + (" (terminated)" if terminated else "")


def _compare_share(happened: Any, probability: Any, event: str) -> None:
    count = len(happened)
    expected = np.broadcast_to(probability, count).sum()
    if abs(happened.sum() - expected) > _DEVIATIONS * np.sqrt(count) / 2:
        raise _mismatch(f"{event} in {happened.sum()} of {count} cases, where the domain expects {expected:.0f}")


def _mismatch(what: str) -> InputError:
    return InputError(
        f"The domain's dynamics differ from the real environment: {what}. Correct `dynamics`, `initial` or "
        "`read_state`. The factors must hold all that decides the next state, unrounded."
    )
