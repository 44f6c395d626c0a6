"""One episode of the real environment. The policy acts on each observation alone, as it would when deployed."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from numbers import Integral
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.builtins.registry import current_id
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.environment import Environment, make
from stache_verify.domains.moves import Moves
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Output
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.arrays import Floats, Ints
from stache_verify.space.observation import Observations, take
from stache_verify.tables.logs import read_log

HORIZON = 1000  # steps in an episode, where the environment sets no limit

Misreading = Callable[[Floats], Floats]  # from the true values to those that the sensors give, called once a step


@dataclass
class Episode:
    """It is filled as it is played, so that one which the budget cuts short keeps its steps."""

    seed: int
    values: list[Floats] = field(default_factory=list)  # the true state at each step, unrounded
    outputs: list[Output] = field(default_factory=list)  # what the policy gave there, as a batch of one
    scores: list[Floats] = field(default_factory=list)  # as properties speak of them, if they were asked for
    total: float = 0.0  # the return, undiscounted
    ended: bool = False  # by the environment itself, and not by `HORIZON`
    last: Any = None  # the observation after the last step

    @property
    def actions(self) -> Ints:
        return np.concatenate([output.actions for output in self.outputs]).astype(np.int64)

    @property
    def controls(self) -> Floats | None:
        rows = [output.controls for output in self.outputs if output.controls is not None]
        return np.concatenate(rows).astype(np.float64) if rows else None


def episode_limit(env: Any) -> int:
    own = getattr(getattr(env, "unwrapped", env), "max_steps", None)
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or own
    return int(limit) if isinstance(limit, Integral) else HORIZON


@contextmanager
def playing(
    subject: Subject, oracle: Oracle, env: str | None, arguments: Mapping[str, Any] | None = None
) -> Iterator["Player"]:
    """In the domain's own environment, or in the Gymnasium id `env`, made with these arguments."""
    with closing(_made(subject, env, arguments or {})) as real:
        yield Player(subject, oracle, real)


def _made(subject: Subject, env: str | None, arguments: Mapping[str, Any]) -> Any:
    domain = subject.domain
    if env is not None and not isinstance(env, str):
        raise InputError(f"--env is {str(env)[:80]}. Give a Gymnasium id, or give the Domain its own `env=`.")
    named = env is not None and current_id(env).casefold() != current_id(domain.name).casefold()
    if domain.has_env and not named and not arguments:
        return domain.make_env()
    if env is not None:
        return make(current_id(env), arguments)
    if domain.plant is not None and (own := domain.plant.env) is not None:
        if not isinstance(own.source, str):
            return Environment(domain.space, own.source, None, False).make()
        return make(own.source, {name: float(number) for name, number in own.arguments.items()} | dict(arguments))
    raise InputError(f"The {domain.called} names no environment to run. Give its Gymnasium id with --env.")


class Player:
    def __init__(self, subject: Subject, oracle: Oracle, env: Any) -> None:
        self.domain, self.space, self.oracle, self.env = subject.domain, subject.space, oracle, env
        self.horizon = episode_limit(env)
        self.moves = Moves(subject.returns, env.action_space)
        by_rank = type(env.observation_space).__name__ == "Discrete" and env.observation_space.n == self.space.size
        # For a domain that does not know its environment:
        self.plain = Environment(self.space, "", None, by_rank, self.domain.encoders.get("vector"))

    @property
    def name(self) -> str:
        spec = getattr(self.env, "spec", None)
        return str(spec.id) if spec else type(getattr(self.env, "unwrapped", self.env)).__name__

    def versions(self) -> dict[str, str]:
        """Of Gymnasium, of the package that holds the environment, and of the physics engine behind it."""
        home = type(getattr(self.env, "unwrapped", self.env)).__module__.split(".")
        packages = {"gymnasium": "gymnasium", home[0]: home[0]}
        packages |= {name: module for name, module in (("box2d", "Box2D"), ("mujoco", "mujoco")) if name in home}
        found = {name: getattr(sys.modules.get(module), "__version__", None) for name, module in packages.items()}
        return {name: str(version) for name, version in found.items() if version} | {
            "gymnasium": metadata.version("gymnasium")
        }

    def assumptions(self, first_seed: int, finished: int, cut: int) -> list[str]:
        """For a result that rests on `finished` episodes, of which the horizon `cut` some short."""
        versions = ", ".join(f"{name} {version}" for name, version in self.versions().items())
        found = [
            f"The rollouts are a sample: {finished:,} episodes, reset with the seeds from {first_seed}.",
            f"The environment is {self.name} ({versions}).",
        ]
        if cut:
            found.append(f"{cut:,} of the episodes were cut off after {self.horizon:,} steps.")
        return found

    def play(self, episode: Episode, misreading: Misreading | None = None, scores: bool = False) -> Episode:
        observation = self._run(self.env.reset, seed=episode.seed)[0]
        for _ in range(self.horizon):
            self.oracle.budget.tick()
            self.oracle.budget.spend(1)
            values = self.values(observation)
            read = values if misreading is None else misreading(values)
            naming = partial(self._naming, read)
            if scores:
                episode.scores.append(self.oracle.ranges.alone(self._shown(observation, values, read), 0, naming))
            output = self.oracle.guard.evaluate(self._shown(observation, values, read), naming)
            episode.values.append(values)
            episode.outputs.append(output)
            move = self.moves.of(output.actions[0], None if output.controls is None else output.controls[0])
            observation, reward, terminated, truncated, _ = self._run(self.env.step, move)
            episode.total, episode.last = episode.total + float(reward), observation
            if not np.isfinite(episode.total):
                raise InputError(f"The environment gave the reward {reward}. Have it give finite numbers.")
            if terminated or truncated:
                episode.ended = True
                break
        return episode

    def require_readable(self) -> None:
        self.values(self._run(self.env.reset, seed=0)[0])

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
        """Only what the misread factors decide is replaced. Where no observation stands for `read`, nothing is."""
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
