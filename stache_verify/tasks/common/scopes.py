"""Where a policy goes: the states that it reaches under the dynamics, and its rollouts of the real environment."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.builtins.registry import current_id
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.environment import Environment, make
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.arrays import Floats, States
from stache_verify.space.noise import Noise
from stache_verify.space.observation import Observations
from stache_verify.tables.logs import Log, read_log

EPISODES = 20
HORIZON = 1000  # steps in an episode, where the environment sets no limit


@dataclass(frozen=True)
class Reached:
    states: States  # in which the policy acts; distinct, in rank order
    stopped: str | None  # why there may be more


def reachable(subject: Subject, oracle: Oracle, purpose: str = "--over reachable") -> Reached:
    """From any initial state, by this policy's own actions. If the budget ends, the layers that were finished."""
    dynamics = subject.domain.require_dynamics(purpose)
    graph = explore(replace(subject, oracles=(oracle,)), dynamics, Noise.within(subject.space, 0))
    return Reached(graph.states(graph.order[: int((~graph.ended).sum())]), graph.stopped)


@dataclass(frozen=True)
class Rollouts:
    log: Log  # a row for each step: the unrounded values, their grid states, and the action taken
    returns: Floats  # of each finished episode, undiscounted; episode i is reset with `seed + i`
    assumptions: tuple[str, ...]
    stopped: str | None  # why there are fewer episodes than were asked for


def check_rollout_options(episodes: Any, seed: Any) -> None:
    for flag, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise InputError(f"--{flag} is {value!r}. Give a whole number from {least}.")
    if episodes > limits.EPISODES:
        raise InputError(f"--episodes is {episodes:,}; the limit is {limits.EPISODES:,}. Give fewer.")


def rollouts(
    subject: Subject, oracle: Oracle, env: str | None = None, episodes: int = EPISODES, seed: int = 0
) -> Rollouts:
    """Episodes of the domain's own environment, or of the Gymnasium id `env`.

    The policy acts on each real observation alone, as it would when deployed, inside the domain or not.
    """
    check_rollout_options(episodes, seed)
    steps: list[tuple[Floats, int]] = []
    returns, cut, stopped = [], 0, None
    with closing(_made(subject, env)) as real:
        player = _Player(subject, oracle, real)
        try:
            for episode in range(episodes):
                subject.budget.stage(f"episode {episode + 1:,} of {episodes:,}")
                total, ended = player.play(int(seed) + episode, steps)
                returns.append(total)
                cut += not ended
        except STOPS as stop:
            stopped = subject.budget.stopped_by(stop)
    notes = [f"The rollouts are a sample: {len(returns):,} episodes, reset with the seeds from {seed}."]
    if cut:
        notes.append(f"{cut:,} of the episodes were cut off after {player.horizon:,} steps.")
    return Rollouts(_as_log(subject, steps), np.array(returns), tuple(notes), stopped)


def episode_limit(env: Any) -> int:
    own = getattr(getattr(env, "unwrapped", env), "max_steps", None)
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or own
    return int(limit) if isinstance(limit, Integral) else HORIZON


def _made(subject: Subject, env: str | None) -> Any:
    domain = subject.domain
    if env is not None and not isinstance(env, str):
        raise InputError(f"--env is {str(env)[:80]}. Give a Gymnasium id, or give the Domain its own `env=`.")
    if env is None and not domain.has_env:
        raise InputError(f"The domain {domain.name} names no environment to run. Give its Gymnasium id with --env.")
    if env is None or (domain.has_env and current_id(env).casefold() == current_id(domain.name).casefold()):
        return domain.make_env()
    return make(current_id(env))


def _as_log(subject: Subject, steps: list[tuple[Floats, int]]) -> Log:
    if not steps:
        states = np.zeros((0, len(subject.space)), np.int64)
        return Log(states.astype(float), states, np.zeros(0, bool), states[:, 0], states[:, 0], "The rollouts")
    log = read_log(np.array([values for values, _ in steps]), subject.space)
    return replace(log, actions=np.array([action for _, action in steps]), label="The rollouts")


class _Player:
    def __init__(self, subject: Subject, oracle: Oracle, env: Any) -> None:
        self.domain, self.space, self.oracle, self.env = subject.domain, subject.space, oracle, env
        self.horizon = episode_limit(env)
        moves = env.action_space
        if type(moves).__name__ != "Discrete" or moves.start or oracle.action_count not in (None, moves.n):
            count = "" if oracle.action_count is None else f" {oracle.action_count}"
            raise InputError(
                f"The environment's actions are {moves}, but the policy has{count} discrete actions that count from 0. "
                "Give the environment that it was trained on."
            )
        by_rank = type(env.observation_space).__name__ == "Discrete" and env.observation_space.n == self.space.size
        # For a domain that does not know its environment:
        self.plain = Environment(self.space, "", None, by_rank, self.domain.encoders.get("vector"))

    def play(self, seed: int, steps: list[tuple[Floats, int]]) -> tuple[float, bool]:
        """The return, and whether the environment itself ended the episode."""
        observation, total = self._run(self.env.reset, seed=seed)[0], 0.0
        for _ in range(self.horizon):
            self.oracle.budget.tick()
            self.oracle.budget.spend(1)
            values = self._values(observation)
            steps.append((values, action := self._action(observation, values)))
            observation, reward, terminated, truncated, _ = self._run(self.env.step, action)
            total += float(reward)
            if not np.isfinite(total):
                raise InputError(f"The environment gave the reward {reward}. Have it give finite numbers.")
            if terminated or truncated:
                return total, True
        return total, False

    def _run(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        return named_states.call(lambda: method(*arguments, **keywords), "environment", lambda: "in a rollout")

    def _values(self, observation: Any) -> Floats:
        if self.domain.has_env:
            return self.domain.values_of(self.env, observation)
        try:
            return self.plain.values(self.env, observation)
        except InputError:
            raise InputError(
                f"The environment's observation {str(observation)[:120]} is not that of the domain {self.domain.name}. "
                "Give the --env that the domain describes, or a Python Domain with `env=` and `read_state=`."
            ) from None

    def _action(self, observation: Any, values: Floats) -> int:
        seen = self._seen(observation, values)
        return int(self.oracle.guard.evaluate(seen, lambda _: named_states.values_text(self.space, values)).actions[0])

    def _seen(self, observation: Any, values: Floats) -> Observations:
        encoder = self.oracle.encoder
        if self.domain.has_env and not self.oracle.policy.by_rank:
            return _as_batch(self.domain.observation_of(encoder, self.env, observation))
        if isinstance(encoder, VectorEncoder) and np.shape(observation) == encoder.spec.shape:
            return np.array(observation, np.float32)[None]  # with the entries that the domain holds constant
        if (between := encoder.encode_between(values[None])) is not None:
            return between
        row = read_log(values[None], self.space)
        if row.outside[0]:
            raise InputError(
                f"The environment reached {named_states.values_text(self.space, values)}, which is outside the domain, "
                f"so the {encoder.name} encoding has no observation for it. Widen the domain."
            )
        return encoder.encode(row.states)


def _as_batch(observation: Any) -> Observations:
    if isinstance(observation, Mapping):
        return {key: _as_batch(part) for key, part in observation.items()}
    return np.fromiter([observation], object) if isinstance(observation, tuple) else np.array(observation)[None]
