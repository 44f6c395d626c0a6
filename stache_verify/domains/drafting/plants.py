"""The plants of Gymnasium's five classic-control tasks, with the constants of the environment at hand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.drafting.draft import Draft, join_angles
from stache_verify.domains.drafting.text import domain_of
from stache_verify.runtime.errors import InputError

Table = dict[str, Any]

_BY_HAND = "Leave --plant out, and write [plant] in the file yourself."
_RESETS = 20
_PI_ABOVE = 3.1415926536
_FLOAT64_SLACK = 1e-12
_ACROBOT_ANGLES = (("angle_1", "cos_1", "sin_1"), ("angle_2", "cos_2", "sin_2"))


def add_plant(draft: Draft) -> None:
    """Add the equations of the environment that the draft is named after, and test them against it."""
    unknown = InputError(
        f"There are no equations at hand for {draft.name}. --plant knows CartPole, MountainCar, MountainCarContinuous, "
        "Pendulum and Acrobot, as Gymnasium gives them; name a policy's with --env. For any other, leave the flag out "
        "and write [plant] in the file yourself."
    )
    if not (env_id := environment.registered(draft.name)):
        raise unknown
    with environment.closing(environment.make(env_id, draft.env_args)) as env:
        if (equations := _BY_CLASS.get(type(env.unwrapped).__name__)) is None:
            raise unknown
        table = equations(env.unwrapped)
        _require_starts(env_id, env, table["initial"])
    if {"cos_1", "sin_2"} <= {factor.name for factor in draft.factors}:
        join_angles(draft, _ACROBOT_ANGLES)
    if [factor.name for factor in draft.factors] != list(table["next"]) or draft.encoding != "vector":
        raise unknown
    draft.plant = {"env": env_id, **table}
    try:
        domain = domain_of(draft)
        domain.require_plant_fits(domain.encoders["vector"])
    except InputError as error:
        raise InputError(f"The equations at hand do not fit {env_id} as it is made here. {_BY_HAND} {error}") from None


def _require_starts(env_id: str, env: Any, initial: Table) -> None:
    for seed in range(_RESETS):
        env.reset(seed=seed)
        for (name, ends), value in zip(initial.items(), env.unwrapped.state, strict=True):
            if not np.min(ends) <= value <= np.max(ends):
                raise InputError(
                    f"{env_id} can start at {name} = {value:g}, which Gymnasium's own does not. {_BY_HAND}"
                )


def _cartpole(env: Any) -> Table:
    """CartPole without `ends`. If runs ended once the pole tips, a claim with a wider limit would hold trivially."""
    mass, moment = f"{env.total_mass:.15g}", f"{env.polemass_length:.15g}"
    tipping = f"({env.gravity} * sin(angle) - cos(angle) * push)"
    inertia = f"({env.length} * (4 / 3 - {env.masspole} * cos(angle) ** 2 / {mass}))"
    return {
        "initial": {name: [-0.05, 0.05] for name in ("x", "velocity", "angle", "spin")},
        "slack": _FLOAT64_SLACK,
        "let": {
            "force": f"{env.force_mag:g} * (2 * action - 1)",
            "push": f"(force + {moment} * spin ** 2 * sin(angle)) / {mass}",
            "turning": f"{tipping} / {inertia}",
            "acceleration": f"push - {moment} * turning * cos(angle) / {mass}",
        },
        "next": {
            "x": f"x + {env.tau} * velocity",
            "velocity": f"velocity + {env.tau} * acceleration",
            "angle": f"angle + {env.tau} * spin",
            "spin": f"spin + {env.tau} * turning",
        },
    }


def _car(env: Any, drive: str, slack: float) -> Table:
    return {
        "initial": {"position": [-0.6, -0.4], "velocity": 0},
        "ends": f"position >= {env.goal_position} and velocity >= {env.goal_velocity}",
        "slack": slack,
        "let": {
            "v": f"clip(velocity + {drive} - 0.0025 * cos(3 * position), -{env.max_speed}, {env.max_speed})",
            "p": f"clip(position + v, {env.min_position}, {env.max_position})",
        },
        "next": {"position": "p", "velocity": f"0 if p <= {env.min_position} and v < 0 else v"},
    }


def _mountain_car(env: Any) -> Table:
    return _car(env, f"{env.force} * (action - 1)", _FLOAT64_SLACK)


def _mountain_car_continuous(env: Any) -> Table:
    """The slack is larger because the environment rounds its state to float32 at each step."""
    return _car(env, f"{env.power} * clip(force, {env.min_action:g}, {env.max_action:g})", 1e-7)


def _pendulum(env: Any) -> Table:
    """The environment scales the torque in float32, hence the larger slack. It never wraps the angle."""
    gravity, drive = 3 * env.g / (2 * env.l), 3 / (env.m * env.l**2)
    torque = f"clip(torque, -{env.max_torque:g}, {env.max_torque:g})"
    turning = f"spin + {env.dt} * ({gravity:.15g} * sin(angle) + {drive:.15g} * {torque})"
    return {
        "initial": {"angle": [-_PI_ABOVE, _PI_ABOVE], "spin": [-1, 1]},
        "slack": 1e-7,
        "let": {"turning": f"clip({turning}, -{env.max_speed}, {env.max_speed})"},
        "next": {"angle": f"angle + {env.dt} * turning", "spin": "turning"},
    }


_ACROBOT = ("angle_1", "angle_2", "spin_1", "spin_2")
_WRAPS = 4  # the most whole turns that `_wrapped` takes off an angle; a link makes up to three in one step


def _acrobot(env: Any) -> Table:
    """One step of the fourth-order Runge-Kutta method, as the environment takes it."""
    let: dict[str, str] = {}
    point, slopes = list(_ACROBOT), []
    for stage, ahead in zip("abcd", (env.dt / 2, env.dt / 2, env.dt, None), strict=True):
        let |= _acrobot_accelerations(stage, *point)
        slopes.append((point[2], point[3], f"gain_1{stage}", f"gain_2{stage}"))
        if ahead is not None:
            point = [f"{name}{stage}" for name in _ACROBOT]
            let |= {
                new: f"{old} + {ahead} * {slope}" for new, old, slope in zip(point, _ACROBOT, slopes[-1], strict=True)
            }
    for name, (a, b, c, d) in zip(_ACROBOT, zip(*slopes, strict=True), strict=True):
        let[f"new_{name}"] = f"{name} + {env.dt} / 6 * ({a} + 2 * {b} + 2 * {c} + {d})"
    limits = (round(env.MAX_VEL_1 / math.pi), round(env.MAX_VEL_2 / math.pi))
    following = {f"angle_{i}": _wrapped(f"new_angle_{i}") for i in (1, 2)}
    following |= {f"spin_{i}": f"clip(new_spin_{i}, -{most} * pi, {most} * pi)" for i, most in enumerate(limits, 1)}
    return {
        "initial": {name: [-0.10000001, 0.10000001] for name in _ACROBOT},  # starts are rounded to float32
        "ends": "-cos(angle_1) - cos(angle_1 + angle_2) > 1",
        "slack": 1e-9,
        "let": let,
        "next": following,
    }


def _acrobot_accelerations(stage: str, angle_1: str, angle_2: str, spin_1: str, spin_2: str) -> dict[str, str]:
    """The equations of motion for links of mass, length and inertia 1, with the centre of mass in the middle."""
    own, shared, pull_1, pull_2 = (f"{name}{stage}" for name in ("inertia_", "coupling_", "pull_1", "pull_2"))
    whirl = f"0.5 * {spin_2} * ({spin_2} + 2 * {spin_1}) * sin({angle_2})"
    net = f"action - 1 + {shared} / {own} * {pull_1} - 0.5 * {spin_1} ** 2 * sin({angle_2}) - {pull_2}"
    return {
        own: f"3.5 + cos({angle_2})",
        shared: f"1.25 + 0.5 * cos({angle_2})",
        pull_2: f"4.9 * sin({angle_1} + {angle_2})",
        pull_1: f"14.7 * sin({angle_1}) + {pull_2} - {whirl}",
        f"gain_2{stage}": f"({net}) / (1.25 - {shared} ** 2 / {own})",
        f"gain_1{stage}": f"-({shared} * gain_2{stage} + {pull_1}) / {own}",
    }


def _wrapped(angle: str) -> str:
    """An expression for the angle, moved by whole turns into the range from -pi to pi."""
    cases = []
    for turns in range(_WRAPS, 0, -1):
        whole, edge = f"{2 * turns} * pi", "pi" if turns == 1 else f"{2 * turns - 1} * pi"
        cases += [f"{angle} - {whole} if {angle} > {edge}", f"{angle} + {whole} if {angle} < -{edge}"]
    return " else ".join([*cases, angle])


# By the name of the environment's class, so that every version of an id is covered.
_BY_CLASS: dict[str, Callable[[Any], Table]] = {
    "CartPoleEnv": _cartpole,
    "MountainCarEnv": _mountain_car,
    "Continuous_MountainCarEnv": _mountain_car_continuous,
    "PendulumEnv": _pendulum,
    "AcrobotEnv": _acrobot,
}
