"""Names for the observations and actions of well-known environments, which their spaces do not carry."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Known:
    env_id: str
    factors: tuple[str, ...]
    actions: tuple[str, ...]
    mark: tuple[int, float] | None = None  # an entry of the observation, and an upper bound that gives it away
    switches: tuple[str, ...] = ()  # entries of a Box that are only ever 0 or 1
    usual: tuple[tuple[float, float], ...] = ()  # placeholder ranges, for when it cannot be run

    @property
    def family(self) -> str:
        return self.env_id.partition("-")[0].casefold()

    def fits(self, observations: Any, action_count: int | None) -> bool:
        return observations.shape == (len(self.factors),) and action_count == (len(self.actions) or None)


_LEGS = ("left_leg", "right_leg")
_LANDER = ("x", "y", "vx", "vy", "angle", "spin", *_LEGS)
_FLIGHT = ((-1.0, 1.0), (-0.25, 1.75), (-2.0, 2.0), (-2.0, 2.0), (-2.0, 2.0), (-2.0, 2.0))
_ACROBOT = ("cos_1", "sin_1", "cos_2", "sin_2", "spin_1", "spin_2")

KNOWN = (
    Known("CartPole-v1", ("x", "velocity", "angle", "spin"), ("left", "right"), (2, 0.41887903)),
    Known("MountainCar-v0", ("position", "velocity"), ("left", "coast", "right"), (1, 0.07)),
    Known("MountainCarContinuous-v0", ("position", "velocity"), (), (1, 0.07)),
    Known("Pendulum-v1", ("cos", "sin", "spin"), (), (2, 8.0)),
    Known("Acrobot-v1", _ACROBOT, ("negative", "idle", "positive"), (5, 28.274334)),
    Known("LunarLander-v3", _LANDER, ("idle", "left", "main", "right"), (4, 6.2831855), _LEGS, _FLIGHT),
    Known("LunarLanderContinuous-v3", _LANDER, (), (4, 6.2831855), _LEGS, _FLIGHT),
)


def by_id(env_id: str, observations: Any, action_count: int | None) -> Known | None:
    family = env_id.rpartition("/")[2].partition("-")[0].casefold()
    return next((known for known in KNOWN if known.family == family and known.fits(observations, action_count)), None)


def by_looks(file_name: str, observations: Any, action_count: int | None) -> Known | None:
    """Of a saved policy, which does not name its environment. Its shape must fit, and a bound or its file's name."""
    letters = re.sub("[^a-z]", "", file_name.casefold())
    for known in KNOWN:
        if known.fits(observations, action_count) and hasattr(observations, "high"):
            marked = known.mark is not None and np.isclose(observations.high[known.mark[0]], known.mark[1])
            if marked or known.family in letters:
                return known
    return None
