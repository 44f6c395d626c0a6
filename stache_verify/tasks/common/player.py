"""One episode of the real environment. The policy is run on one observation at a time, as it is when deployed."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from typing import Any, Literal

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.environment import HORIZON, Environment, closing, step_limit
from stache_verify.domains.moves import EnvActions, require_same_range
from stache_verify.domains.real_environment import make_real, require_unscaled
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Output
from stache_verify.policies.recurrent import first_memory, with_memory
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.observation import Observations, take
from stache_verify.tables.logs import read_log

Misreading = Callable[[Floats], Floats]  # from the true values to those that the sensors give, called once a step


@dataclass
class Episode:
    """The record of an episode. It is filled step by step, so it keeps its steps if the budget cuts it short."""

    seed: int
    values: list[Floats] = field(default_factory=list)  # the true state at each step, unrounded
    outputs: list[Output] = field(default_factory=list)  # what the policy gave there, as a batch of one
    scores: list[Floats] = field(default_factory=list)  # the action scores that properties refer to, if asked for
    disturbances: list[Floats] = field(default_factory=list)  # at each step, if it is a run of a plant
    paths: list[Floats] = field(default_factory=list)  # if that plant has rates: its states between the steps
    total: float = 0.0  # the return, undiscounted
    ended: bool = False  # whether the environment ended it, and not our own step limit `HORIZON`
    stop: Literal["terminated", "truncated", "diverged"] | None = None  # why it cannot be played on
    last: Any = None  # the observation after the last step

    @property
    def actions(self) -> Ints:
        return np.concatenate([output.actions for output in self.outputs]).astype(np.int64)

    @property
    def controls(self) -> Floats | None:
        rows = [output.controls for output in self.outputs if output.controls is not None]
        return np.concatenate(rows).astype(np.float64) if rows else None

    @property
    def answers(self) -> Floats | Ints:
        """The controls, or else the actions."""
        return self.actions if (controls := self.controls) is None else controls


@contextmanager
def playing(
    subject: Subject, oracle: Oracle, env: str | None, arguments: Mapping[str, Any] | None = None
) -> Iterator["Player"]:
    """A player in the domain's own environment, or in the Gymnasium id `env` made with these arguments."""
    with closing(make_real(subject.domain, env, arguments or {})) as real:
        yield Player(subject, oracle, real)


class Player:
    """Plays episodes. `env` is None only in a subclass that takes its own steps, whose episodes have no rewards."""

    def __init__(self, subject: Subject, oracle: Oracle, env: Any) -> None:
        self.domain, self.space, self.oracle, self.env = subject.domain, subject.space, oracle, env
        self.horizon, self.has_limit = step_limit(env) or HORIZON, step_limit(env) is not None
        if env is None:
            return
        self.moves = EnvActions(subject.returns, env.action_space)
        require_same_range(oracle.policy.control_range, env.action_space, self.name)
        if not self.domain.has_env:  # a domain with an environment of its own makes the observations itself
            require_unscaled(oracle.policy.observation_range, env.observation_space, self.name)
        by_rank = type(env.observation_space).__name__ == "Discrete" and env.observation_space.n == self.space.size
        # Reads states from observations, for a domain that has no environment of its own.
        self.plain = Environment(self.space, "", None, by_rank, self.domain.encoders.get("vector"))

    @property
    def name(self) -> str:
        spec = getattr(self.env, "spec", None)
        return str(spec.id) if spec else type(getattr(self.env, "unwrapped", self.env)).__name__

    @property
    def name_with_versions(self) -> str:
        return f"{self.name} ({', '.join(f'{name} {version}' for name, version in self.versions().items())})"

    def versions(self) -> dict[str, str]:
        """The versions of Gymnasium, of the environment's package, and of its physics engine."""
        home = type(getattr(self.env, "unwrapped", self.env)).__module__.split(".")
        packages = {"gymnasium": "gymnasium", home[0]: home[0]}
        packages |= {name: module for name, module in (("box2d", "Box2D"), ("mujoco", "mujoco")) if name in home}
        found = {name: getattr(sys.modules.get(module), "__version__", None) for name, module in packages.items()}
        return {name: str(version) for name, version in found.items() if version} | {
            "gymnasium": metadata.version("gymnasium")
        }

    def assumptions(self, first_seed: int, finished: int, cut: int) -> list[str]:
        """The assumptions of a result from `finished` episodes, of which `cut` were stopped at the horizon."""
        found = [
            f"The rollouts are a sample: {finished:,} episodes, reset with the seeds from {first_seed}.",
            f"The environment is {self.name_with_versions}.",
        ]
        if cut:
            found.append(f"{cut:,} of the episodes were cut off after {self.horizon:,} steps.")
        return found

    def play(
        self, episode: Episode, misreading: Misreading | None = None, scores: bool = False, steps: int | None = None
    ) -> Episode:
        """Play until the episode ends or, with `steps`, until it has that many steps, even past the time limit.

        Only the episode that was played last can be continued by another call.
        """
        if not episode.outputs:
            episode.last = self._reset(episode.seed)
        while episode.stop is None and len(episode.outputs) < (steps or self.horizon) and (steps or not episode.ended):
            self.oracle.budget.tick()
            self.oracle.budget.spend(1)
            observation = episode.last
            values = self.values(observation)
            read = values if misreading is None else misreading(values)
            naming = partial(self._naming, read)
            memory = episode.outputs[-1].memory if episode.outputs else first_memory(self.oracle.policy)
            if scores:
                shown = with_memory(self._shown(observation, values, read), memory)
                episode.scores.append(self.oracle.ranges.alone(shown, 0, naming))
            output = self.oracle.guard.evaluate(with_memory(self._shown(observation, values, read), memory), naming)
            episode.values.append(values)
            episode.outputs.append(output)
            self._step(episode, output)
        return episode

    def require_readable(self) -> None:
        self.values(self._reset(0))

    def values(self, observation: Any) -> Floats:
        """The state behind the environment's latest observation."""
        if self.domain.has_env:
            return self.domain.values_of(self.env, observation)
        try:
            return self.plain.values(self.env, observation)
        except InputError:
            raise InputError(
                f"The environment's observation {str(observation)[:120]} is not that of the {self.domain.called}. "
                "Give the --env that the domain describes, or a Python Domain with `env=` and `read_state=`."
            ) from None

    def _reset(self, seed: int) -> Any:
        return self._run(self.env.reset, seed=seed)[0]

    def _step(self, episode: Episode, output: Output) -> None:
        """Take a step. An episode can go on past Gymnasium's TimeLimit, but any other truncation stops it."""
        episode.last, terminated, truncated = self._step_environment(episode, output)
        time_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None) or math.inf
        if terminated:
            episode.stop = "terminated"
        elif truncated and len(episode.outputs) < time_limit:
            episode.stop = "truncated"

    def _step_environment(self, episode: Episode, output: Output) -> tuple[Any, bool, bool]:
        """Return (observation, terminated, truncated). Rewards are summed only until the episode first ends."""
        move = self.moves.of(output.actions[0], None if output.controls is None else output.controls[0])
        observation, reward, terminated, truncated, _ = self._run(self.env.step, move)
        if not episode.ended and len(episode.outputs) <= self.horizon:
            episode.total, episode.ended = episode.total + float(reward), bool(terminated or truncated)
        if not np.isfinite(episode.total):
            raise InputError(f"The environment gave the reward {reward}. Have it give finite numbers.")
        return observation, terminated, truncated

    def _run(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        return named_states.call(lambda: method(*arguments, **keywords), "environment", lambda: "in a rollout")

    def _naming(self, read: Floats, _row: int) -> str:
        return named_states.values_text(self.space, read)

    def _shown(self, observation: Any, values: Floats, read: Floats) -> Observations:
        seen = self._seen(observation, values)
        return seen if read is values or (read == values).all() else self._misread(seen, values, read)

    def _seen(self, observation: Any, values: Floats) -> Observations:
        encoder = self.oracle.encoder
        if self.domain.has_env and not self.oracle.policy.by_rank:
            return _as_batch(self.domain.observation_of(encoder, self.env, observation))
        if isinstance(encoder, VectorEncoder) and np.shape(observation) == encoder.spec.shape != ():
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

    def _misread(self, seen: Any, values: Floats, read: Floats) -> Observations:
        """The observation when the sensors give `read` in place of `values`. `seen` is the true observation.

        In a vector, only the misread entries are replaced. Other encodings keep `seen` if `read` is not a valid state.
        """
        encoder = self.oracle.encoder
        if (
            isinstance(encoder, VectorEncoder)
            and (both := encoder.encode_between(np.stack((values, read)))) is not None
        ):
            true, false = (encoder.spec.entries(take(both, row)) for row in (0, 1))
            return encoder.spec.fold(
                np.where(true == false, encoder.spec.entries(seen), false)[None].astype(np.float32)
            )
        state = named_states.snap_states(self.space, read[None])[0]
        if not self.space.is_valid(state)[0]:
            return seen
        between = encoder.encode_between(read[None])
        return encoder.encode(state) if between is None else between


def _as_batch(observation: Any) -> Observations:
    if isinstance(observation, Mapping):
        return {key: _as_batch(part) for key, part in observation.items()}
    return np.fromiter([observation], object) if isinstance(observation, tuple) else np.array(observation)[None]
