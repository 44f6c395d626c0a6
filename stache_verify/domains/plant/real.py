"""Comparing a plant with its real environment, whose state is `env.unwrapped.state`.

Real steps can show that the equations are wrong, never that they are right. So results list them as an assumption.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.moves import EnvActions
from stache_verify.domains.plant.plant import EnvSource, Plant, as_floats
from stache_verify.kernel.arrays import Array, Floats, Mask
from stache_verify.kernel.heads import joint_code
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Controls, head_sizes
from stache_verify.space.named_states import values_text
from stache_verify.space.observation import Encoder

ROUNDING = 2.0**-46  # how far two float64 computations of a step may differ, relative to its largest value
_EPISODES, _EPISODE_STEPS = 6, 100
_SCATTERED = 800  # how many single steps are compared, from random states all over the factors' ranges
_SMALL = 1e-5  # a difference below this could be float32 rounding


class RealPlant:
    """Steps the environment and keeps a record, to be compared with the plant and the encoder."""

    def __init__(self, plant: Plant, encoder: Encoder, env: Any, name: str) -> None:
        self.plant, self.encoder, self.env, self.name = plant, encoder, env, name
        self._moves = EnvActions(plant.returns, env.action_space)
        self._steps: list[tuple[Floats, Floats, Floats, bool, Any]] = []
        self.terminated = False

    def start(self, state: Floats) -> None:
        environment.reset(self.env, None if self._steps else 0)
        self._state()
        self.env.unwrapped.state = state.copy()

    def step(self, answers: Floats) -> Floats:
        """Step the environment from its current state, without a disturbance."""
        before = self._state()
        given = environment.step(self.env, self._action(answers), lambda: f"at {self._text(before)}")
        after, self.terminated = self._state(), bool(given[2])
        self._steps.append((before, answers.copy(), after, self.terminated, copy.copy(given[0])))
        return after

    def require_same(self) -> None:
        """Raise if any recorded step differs from the domain's equations, `ends` or observation."""
        if self._steps:
            before, answers, after, terminated, observations = map(np.array, zip(*self._steps, strict=True))
            self._require_same_steps(before, answers, after)
            self._require_same_ends(after, terminated)
            self._require_same_observations(after, observations)

    def random_answers(self) -> Floats:
        if isinstance(self.plant.returns, Controls):
            return np.asarray(self.env.action_space.sample(), np.float64).ravel()
        return self.plant.answers(self.env.action_space.np_random.integers(self._moves.count, size=1))[0]

    def _state(self) -> Floats:
        state = np.ravel(getattr(getattr(self.env, "unwrapped", None), "state", ()))
        if len(state) != len(self.plant.space) or state.dtype.kind not in "iuf":
            raise InputError(
                f"The plant cannot be compared with {self.name}: `env.unwrapped.state` is not one number for each of "
                f"the {len(self.plant.space)} factors. List the factors as it does, or remove `env` from [plant]."
            )
        return state.astype(np.float64)

    def _action(self, answers: Floats) -> Any:
        returns = self.plant.returns
        if isinstance(returns, Controls):
            return self._moves.of(0, answers.astype(self.env.action_space.dtype))
        return self._moves.of(joint_code(answers.astype(np.int64)[None], head_sizes(returns) or [returns.size])[0])

    def _require_same_steps(self, before: Floats, answers: Floats, after: Floats) -> None:
        ours = self.plant.step(before, answers)
        apart, sizes = np.abs(ours - after), np.abs(np.hstack((before, after))).max(axis=1, keepdims=True)
        if not (wrong := ~(apart <= float(self.plant.slack) + ROUNDING * sizes)).any():
            return
        remedy = f"They are up to {apart[wrong].max():.2g} apart. If that is its rounding, raise `slack`."
        if not apart[wrong].max() < _SMALL:
            wrong, remedy = wrong & ~(apart < _SMALL), "Correct the equations, or remove `env` from [plant]."
        row, column = np.argwhere(wrong)[0]
        acted = ",".join(f"{n}={value:.9g}" for n, value in zip(self.plant.answer_names, answers[row], strict=True))
        raise InputError(
            f"The plant's equations differ from {self.name} at {self._text(before[row])} with {acted}: they give "
            f"{self.plant.space.names[column]} = {ours[row, column]:.12g}, and it gives {after[row, column]:.12g}. "
            + remedy
        )

    def _require_same_ends(self, states: Floats, terminated: Mask) -> None:
        """Compare the plant's `ends` with `terminated`. A state within rounding of the boundary may have either."""
        if self.plant.ends is None:
            return
        for row in np.flatnonzero(self.plant.ended(states) != terminated):
            nudges = np.diag(float(self.plant.slack) + ROUNDING * np.abs(states[row]))
            if terminated[row] not in self.plant.ended(states[row] + np.vstack((nudges, -nudges))):
                raise InputError(
                    f"`ends` of [plant] differs from {self.name}, whose episode "
                    f"{'ends' if terminated[row] else 'goes on'} at {self._text(states[row])}. "
                    "Correct it, or remove `env` from [plant]."
                )

    def _require_same_observations(self, states: Floats, observations: Array) -> None:
        """Compare the observations, unless their sizes differ: then the policy had a wrapper that `env` lacks."""
        ours = self.encoder.encode_between(states)
        if not isinstance(ours, np.ndarray) or observations.dtype.kind != "f" or ours.size != observations.size:
            return
        ours, real = ours.reshape(len(states), -1), observations.reshape(len(states), -1)
        if (wrong := ~(np.abs(ours - real) <= _SMALL * (1 + np.abs(real)))).any():
            row, entry = np.argwhere(wrong)[0]
            raise InputError(
                f"The domain's observation differs from that of {self.name} at {self._text(states[row])}: entry "
                f"{entry} is {ours[row, entry]:.7g}, and it gives {real[row, entry]:.7g}. "
                "Correct `items`, or remove `env` from [plant]."
            )

    def _text(self, state: Floats) -> str:
        return values_text(self.plant.space, state)


@contextmanager
def real_plant(plant: Plant, source: EnvSource, encoder: Encoder) -> Iterator[RealPlant]:
    """A RealPlant whose steps are compared on exit. Warnings are silenced, since it may step past an episode's end."""
    env = environment.make_from(source.source, source.keywords)
    with environment.closing(env), warnings.catch_warnings(action="ignore"):
        yield (real := RealPlant(plant, encoder, env, source.name))
    real.require_same()


def compare_with_env(plant: Plant, encoder: Encoder) -> None:
    """Seeded episodes of random actions from the initial box, then single steps from all over the factors' ranges."""
    if plant.env is None:
        return
    random, width = np.random.default_rng(0), len(plant.space)
    ranges = [factor.ends for factor in plant.space.factors]
    starts = random.uniform(*as_floats(plant.initial), (_EPISODES, width))
    scattered = random.uniform(*as_floats(ranges), (_SCATTERED, width))
    with real_plant(plant, plant.env, encoder) as real:
        real.env.action_space.seed(0)
        for start in starts:
            real.start(start)
            answers = real.random_answers()
            for _ in range(_EPISODE_STEPS):
                answers = answers if random.random() < 0.8 else real.random_answers()  # repeat actions, to move far
                real.step(answers)
                if real.terminated:
                    break
        for state in scattered[~plant.ended(scattered)]:
            real.start(state)
            real.step(real.random_answers())
