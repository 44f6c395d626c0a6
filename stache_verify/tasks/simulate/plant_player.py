"""One run of a plant: a random start in its initial box, a random disturbance at each step, and its own equations.

A plant has no rewards. Where there is an environment, it is put in each state of the run to give that step's reward.
"""

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.domains.environment import closing
from stache_verify.domains.plant.plant import INSTANTS, EnvSource, Plant, as_floats
from stache_verify.domains.plant.real import compare_with_env
from stache_verify.domains.real_environment import make_real
from stache_verify.engines.closed_loop.plant.question import has_values
from stache_verify.kernel.arrays import Floats
from stache_verify.policies.policy import Output
from stache_verify.runtime.errors import InputError
from stache_verify.space.observation import Observations
from stache_verify.tasks.common.player import Episode, Misreading, Player

_LARGEST = 1e15  # a run is given up once a state value is this large, before float32 overflows in the policy


@contextmanager
def playing_plant(subject: Subject, plant: Plant, env: str | None, arguments: Mapping[str, Any]) -> Iterator[Player]:
    """A player for the plant. Rewards come from the Gymnasium id `env`, or else from the plant's own environment."""
    plant.require_disturbances_used()
    subject.domain.require_plant_fits(subject.oracle.encoder)
    if env is None and plant.env is None and not arguments:
        yield PlantPlayer(subject, plant, None)
        return
    make = partial(make_real, subject.domain, env, arguments)
    with closing(make()) as real:
        if env is not None or arguments:
            _require_same_equations(subject, plant, EnvSource(make))
        yield PlantPlayer(subject, plant, real)


def _require_same_equations(subject: Subject, plant: Plant, source: EnvSource) -> None:
    """Refuse an --env or --env-arg whose dynamics differ from the plant's equations, which runs would still follow."""
    beside = copy.copy(plant)
    beside.env = source
    try:
        compare_with_env(beside, subject.oracle.encoder)
    except InputError as error:
        raise InputError(
            "`simulate` runs the domain's plant, which does not fit the environment of --env and --env-arg. Leave "
            f"those out, or give a domain without [plant] to run that environment alone. The misfit: {error}"
        ) from None


class PlantPlayer(Player):
    """Steps the plant's equations. An episode's observations are the states themselves, with the parameters."""

    def __init__(self, subject: Subject, plant: Plant, env: Any) -> None:
        super().__init__(subject, subject.oracle, env)
        self.plant = plant
        self._initial, self._disturbance = as_floats(plant.initial), as_floats(list(plant.disturbance.values()))
        self._random = np.random.default_rng(0)

    def assumptions(self, first_seed: int, finished: int, cut: int) -> list[str]:
        found = [
            f"The runs are a sample: {finished:,} episodes, drawn with the seeds from {first_seed}.",
            f"Each follows the plant's equations in float64, with no slack. The plant {self.plant.summary()}.",
            "Starts and disturbances are drawn uniformly from their ranges. The worst case may be far worse.",
        ]
        if self.plant.continuous:
            found.append(
                f"Each disturbance is held for a period, and `always` is tested at {INSTANTS} instants of each."
            )
        if self.env is not None:
            found.append(f"The rewards are those of {self.name_with_versions}, until it ends its episode.")
        return found

    def play(
        self, episode: Episode, misreading: Misreading | None = None, scores: bool = False, steps: int | None = None
    ) -> Episode:
        with warnings.catch_warnings(action="ignore"):  # about overflow, or states unusual for the environment
            super().play(episode, misreading, scores, steps)
        taken, answers = np.arange(len(episode.values)), self.plant.answers(episode.answers)
        variables = self.plant.variables(np.array(episode.values), taken, answers, np.array(episode.disturbances))
        following = self.plant.variables(np.array([*episode.values[1:], episode.last]), taken + 1)
        usable = np.isfinite(following).all(axis=1)
        if not (has_values(self.plant.next, variables[usable]) and has_values(self.plant.ends, following[usable])):
            raise InputError(
                f"In the run of seed {episode.seed}, a condition in [plant] compares a number that has no value, "
                "such as the root of a negative one. Correct the equations."
            )
        return episode

    def values(self, observation: Any) -> Floats:
        return np.asarray(observation)

    def _reset(self, seed: int) -> Floats:
        if self.env is not None:
            super()._reset(seed)
        self._random = np.random.default_rng(seed)
        return self._random.uniform(*self._initial)

    def _step(self, episode: Episode, output: Output) -> None:
        state = episode.values[-1]
        if self.env is not None and not episode.ended:
            self.env.unwrapped.state = state.copy()
            self._step_environment(episode, output)
        answers = self.plant.answers(output.actions if output.controls is None else output.controls)
        episode.disturbances.append(self._random.uniform(*self._disturbance))
        steps = len(episode.values)
        *between, following = self.plant.path(state[None], answers, episode.disturbances[-1][None], steps - 1)[0]
        episode.last = following
        episode.paths += [np.array(between)] if between else []
        if np.isfinite(following).all() and self.plant.ended(following[None], steps)[0]:
            episode.ended, episode.stop = True, "terminated"
        elif not (np.abs(following) < _LARGEST).all():
            episode.stop = "diverged"

    def _shown(self, observation: Any, values: Floats, read: Floats) -> Observations:
        seen: Any = self.oracle.encoder.encode_between(read[None])  # never None, by `require_plant_fits`
        return seen
