"""A policy's rollouts of the real environment, as a log of its steps."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError, require_whole
from stache_verify.runtime.pace import Pace
from stache_verify.tables.episodes import Episodes
from stache_verify.tables.logs import Log, read_log
from stache_verify.tasks.common.player import Episode, playing

EPISODES = 20


@dataclass(frozen=True)
class Rollouts:
    """If there are fewer episodes than were asked for, `log.stopped` says why."""

    log: Log  # a row for each step: the unrounded values, their grid states, and the action taken
    returns: Floats  # of each finished episode, undiscounted; episode i is reset with `seed + i`
    assumptions: tuple[str, ...]


def check_rollout_options(episodes: Any, seed: Any) -> None:
    require_whole("episodes", episodes, 1)
    require_whole("seed", seed, 0)
    if episodes > limits.EPISODES:
        raise InputError(f"--episodes is {episodes:,}; the limit is {limits.EPISODES:,}. Give fewer.")


def rollouts(subject: Subject, oracle: Oracle, env: str | None, episodes: int, seed: int) -> Rollouts:
    """Episodes of the domain's own environment, or of the Gymnasium id `env`.

    The policy is run on one real observation at a time, as it is when deployed, even outside the domain.
    """
    steps, returns, cut, stopped = [], [], 0, None
    subject.budget.stage("rollouts")
    with playing(subject, oracle, env) as player, subject.budget.following(Pace(episodes, "episodes")) as pace:
        for number in range(episodes):
            episode = Episode(int(seed) + number)
            try:
                returns.append(player.play(episode).total)
                cut += not episode.ended
                pace.advance()
            except STOPS as stop:
                stopped = subject.budget.stopped_by(stop)
            if count := len(episode.outputs):
                steps.append(_Steps(episode.seed, np.array(episode.values[:count]), episode.actions, episode.controls))
            if stopped is not None:
                break
        assumptions = player.assumptions(seed, len(returns), cut)
    return Rollouts(replace(_as_log(subject, steps), stopped=stopped), np.array(returns), tuple(assumptions))


class _Steps(NamedTuple):
    """What is kept of an episode."""

    seed: int
    values: Floats
    actions: Ints
    controls: Floats | None


def _as_log(subject: Subject, played: list[_Steps]) -> Log:
    """The episodes as one log, in which each is named by its seed."""
    if not played:
        states = np.zeros((0, len(subject.space)), np.int64)
        return Log(states.astype(float), states, np.zeros(0, bool), states[:, 0], states[:, 0], "The rollouts")
    seeds, values, actions, controls = zip(*played, strict=True)
    lengths = list(map(len, values))
    numbers, steps = np.repeat(np.arange(len(played)), lengths), np.concatenate(list(map(np.arange, lengths)))
    log = read_log(np.concatenate(values), subject.space)
    log = replace(log, label="The rollouts", episodes=Episodes(numbers, seeds, steps), unit="row")
    if subject.domain.controls is None:
        return replace(log, actions=np.concatenate(actions))
    return replace(log, controls=np.concatenate(controls))
