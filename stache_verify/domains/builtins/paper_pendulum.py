"""Gymnasium's Pendulum with the 11 torques of the Counterfactual Shapley Values paper."""

from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.arguments import Arguments, number
from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor

_TORQUES = np.arange(-5, 6) * 0.4


def pendulum(arguments: Arguments) -> Domain:
    """Points off the unit circle count as valid, so that an attribution can vary cos and sin separately."""
    arguments.read("g", 10.0, number, "a number")
    arguments.time_limit()
    domain = Domain(
        [
            Factor.numerical("cos", -1, 1, "0.001"),
            Factor.numerical("sin", -1, 1, "0.001"),
            Factor.numerical("spin", -8, 8, "0.01"),
        ],
        actions=[f"torque{torque:+.1f}" for torque in _TORQUES],
        env=partial(_make, arguments.finish()),
        discount=0.99,
        assumptions="The actions are 11 torques, from -2 to 2 in steps of 0.4.",
    )
    domain.no_dynamics = (
        "its motion is continuous, and dynamics rounded to a grid would not be its own. Keep to claims over valid "
        "states, and to attributions on Q"
    )
    return domain


def _make(env_args: dict[str, Any]) -> Any:
    import gymnasium

    def torque(action: Any) -> Any:
        return np.array([_TORQUES[action]], np.float32)

    torques = gymnasium.spaces.Discrete(len(_TORQUES))
    return gymnasium.wrappers.TransformAction(environment.make("Pendulum-v1", env_args), torque, torques)
