"""Where a policy goes: the states that it reaches under the dynamics, and its rollouts of the real environment."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Floats, States
from stache_verify.space.noise import Noise
from stache_verify.tables.logs import Log, read_log
from stache_verify.tasks.common.player import Episode, playing

EPISODES = 20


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
    values, actions, returns, cut, stopped = [], [], [], 0, None
    with playing(subject, oracle, env) as player:
        for number in range(episodes):
            episode = Episode(int(seed) + number)
            try:
                subject.budget.stage(f"episode {number + 1:,} of {episodes:,}")
                returns.append(player.play(episode).total)
                cut += not episode.ended
            except STOPS as stop:
                stopped = subject.budget.stopped_by(stop)
            values += episode.values[: len(episode.outputs)]  # Ctrl-C may come between the two
            actions += [int(output.actions[0]) for output in episode.outputs]
            if stopped is not None:
                break
        assumptions = player.assumptions(seed, len(returns), cut)
    return Rollouts(_as_log(subject, values, actions), np.array(returns), tuple(assumptions), stopped)


def _as_log(subject: Subject, values: list[Floats], actions: list[int]) -> Log:
    if not values:
        states = np.zeros((0, len(subject.space)), np.int64)
        return Log(states.astype(float), states, np.zeros(0, bool), states[:, 0], states[:, 0], "The rollouts")
    return replace(read_log(np.array(values), subject.space), actions=np.array(actions), label="The rollouts")
