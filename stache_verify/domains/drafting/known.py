"""Names for the observations and actions of well-known environments, which their spaces do not carry."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.domains.drafting.mujoco import ROBOTS


@dataclass(frozen=True)
class Known:
    env_id: str
    factors: tuple[str, ...]
    actions: tuple[str, ...]
    mark: tuple[int, float] | None = None  # (entry's index, its upper bound), which identifies the observation space
    switches: tuple[str, ...] = ()  # entries of a Box that are only ever 0 or 1
    usual: tuple[tuple[float, float], ...] = ()  # placeholder ranges, for when the environment cannot be run
    controls: tuple[str, ...] = ()
    angles: tuple[tuple[str, str, str], ...] = ()  # an angle, and the entries that are its cosine and its sine

    @property
    def family(self) -> str:
        return self.env_id.partition("-")[0].casefold()

    def fits(self, observations: Any, actions: Any) -> bool:
        if observations.shape != (len(self.factors),):
            return False
        if self.controls:
            return type(actions).__name__ == "Box" and actions.shape == (len(self.controls),)
        return type(actions).__name__ == "Discrete" and actions.n == len(self.actions)


_LEGS = ("left_leg", "right_leg")
_LANDER = ("x", "y", "vx", "vy", "angle", "spin", *_LEGS)
_FLIGHT = ((-1.0, 1.0), (-0.25, 1.75), (-2.0, 2.0), (-2.0, 2.0), (-2.0, 2.0), (-2.0, 2.0))
_ACROBOT = ("cos_1", "sin_1", "cos_2", "sin_2", "spin_1", "spin_2")

KNOWN = (
    Known("CartPole-v1", ("x", "velocity", "angle", "spin"), ("left", "right"), (2, 0.41887903)),
    Known("MountainCar-v0", ("position", "velocity"), ("left", "coast", "right"), (1, 0.07)),
    Known("MountainCarContinuous-v0", ("position", "velocity"), (), (1, 0.07), controls=("force",)),
    Known("Pendulum-v1", ("cos", "sin", "spin"), (), (2, 8.0), controls=("torque",), angles=(("angle", "cos", "sin"),)),
    Known("Acrobot-v1", _ACROBOT, ("negative", "idle", "positive"), (5, 28.274334)),
    Known("LunarLander-v3", _LANDER, ("idle", "left", "main", "right"), (4, 6.2831855), _LEGS, _FLIGHT),
    Known("LunarLanderContinuous-v3", _LANDER, (), (4, 6.2831855), _LEGS, _FLIGHT, ("main", "lateral")),
    *(Known(env_id, sensors, (), controls=motors) for env_id, (sensors, motors) in ROBOTS.items()),
)


def by_id(env_id: str, observations: Any, actions: Any) -> Known | None:
    """The known environment with this id, or its continuous variant, which an argument may select (LunarLander)."""
    family = env_id.rpartition("/")[2].partition("-")[0].casefold()
    named = (known for known in KNOWN if known.family in (family, f"{family}continuous"))
    return next((known for known in named if known.fits(observations, actions)), None)


def by_looks(file_name: str, observations: Any, actions: Any) -> Known | None:
    """Guess a saved policy's environment. Its spaces must fit, and so must either its `mark` or the file's name."""
    letters = re.sub("[^a-z0-9]", "", file_name.casefold())
    for known in KNOWN:
        if known.fits(observations, actions) and hasattr(observations, "high"):
            marked = known.mark is not None and np.isclose(observations.high[known.mark[0]], known.mark[1])
            if marked or known.family.removesuffix("continuous") in letters:
                return known
    return None
