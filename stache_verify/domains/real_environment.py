"""Making a domain's real environment, and checking a policy's encoding and its ranges against it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.builtins.registry import current_id
from stache_verify.domains.conformance import TOLERANCE, random_rollouts
from stache_verify.domains.domain import Domain
from stache_verify.domains.moves import require_same_range
from stache_verify.kernel.arrays import Floats
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.observation import Encoder, take

# Rollout steps on which an encoder is compared with the environment. Built-ins need few: the test suite covers them.
_BUILTIN_STEPS, _USER_STEPS = 48, 400


def make_real(domain: Domain, env: str | None, arguments: Mapping[str, Any]) -> Any:
    """The Gymnasium id `env`, or else the domain's own environment, or its plant's."""
    if env is not None and not isinstance(env, str):
        raise InputError(f"--env is {str(env)[:80]}. Give a Gymnasium id, or give the Domain its own `env=`.")
    named = env is not None and current_id(env).casefold() != current_id(domain.name).casefold()
    if domain.has_env and not named and not arguments:
        return domain.make_env()
    own = None if domain.plant is None else domain.plant.env
    if env is not None:
        return environment.make(current_id(env), {**(domain.env_args if own is None else own.keywords), **arguments})
    if own is None:
        raise InputError(f"The {domain.called} names no environment to run. Give its Gymnasium id with --env.")
    if arguments and callable(own.source):
        raise InputError("--env-arg goes with a Gymnasium id, and the plant's `env` is a function. Set it in there.")
    return environment.make_from(own.source, own.keywords | dict(arguments))


def check_encoder(domain: Domain, encoder: Encoder) -> None:
    """Refuse an encoder whose observations differ from the environment's. Only the domain's own encoders are tested."""
    if not domain.has_env or encoder.name not in domain.encoders:
        return
    space, steps = domain.space, _BUILTIN_STEPS if domain.origin["source"] == "builtin" else _USER_STEPS
    played = random_rollouts(domain.environment, domain.returns, steps, partial(domain.observation_of, encoder))
    moments = [moment for moment in played if not moment.terminated]
    values = np.array([moment.values for moment in moments])
    states, on_grid = named_states.snap_states(space, values)
    valid, exact = space.is_valid(states), np.asarray(on_grid.all(axis=1))
    batch, rows = encoder.encode(states[valid & exact]), np.cumsum(valid & exact) - 1
    compared = 0
    for i in np.flatnonzero(valid):
        between = None if exact[i] else encoder.encode_between(values[i, None])
        if between is None and not exact[i]:
            continue
        compared += 1
        ours = take(batch, int(rows[i])) if between is None else take(between, 0)
        if difference := _difference(ours, moments[i].observation):
            raise InputError(
                f"The encoding {encoder.name} differs from the real environment at "
                f"{named_states.values_text(space, values[i])}: {difference}. Correct the encoder or `read_state`, or "
                "have `env` apply the wrappers that the policy was trained with."
            )
    if not compared:
        raise InputError(
            f"The environment's rollouts met no valid state of the domain; they start at "
            f"{named_states.values_text(space, values[0])}. Correct `read_state`, the factors or `valid`."
        )


def _difference(ours: Any, real: Any) -> str | None:
    """The first difference between two observations, in words. Whole numbers must be equal, and others close."""
    if isinstance(ours, Mapping) or isinstance(real, Mapping):
        keys = [sorted(side) if isinstance(side, Mapping) else "an array" for side in (ours, real)]
        if keys[0] != keys[1]:
            return f"the encoder gives {keys[0]} and the environment {keys[1]}"
        found = ((key, _difference(ours[key], real[key])) for key in ours)
        return next((f"in {key!r}, {difference}" for key, difference in found if difference), None)
    try:
        a, b = np.asarray(ours, np.float64), np.asarray(real, np.float64)
    except (TypeError, ValueError):
        return f"the environment gives {str(real)[:80]}, which is not an array of numbers"
    if a.shape != b.shape:
        return f"the encoder gives the shape {a.shape} and the environment {b.shape}"
    if np.array_equal(a, b):
        return None
    whole = (a == np.rint(a)) & (b == np.rint(b))
    wrong = np.where(whole, a != b, ~np.isclose(a, b, rtol=TOLERANCE, atol=TOLERANCE / 10))
    if not wrong.any():
        return None
    at = tuple(int(i) for i in np.argwhere(wrong)[0])
    return f"{f'at entry {list(at)} ' if at else ''}the encoder gives {a[at]:.7g} and the environment {b[at]:.7g}"


def require_unscaled(own: tuple[Floats, Floats] | None, space: Any, env: str) -> None:
    """Refuse a policy that expects observations in 0..1 or -1..1 (RescaleObservation), if the space has other bounds.

    Other differences are allowed, since environments change their bounds between versions.
    """
    if own is None or type(space).__name__ != "Box" or space.shape != own[0].shape or space.dtype.kind != "f":
        return
    if np.unique(own[0]).tolist() not in ([-1], [0]) or (own[1] != 1).any():
        return
    if space.is_bounded() and ((space.low != own[0]) | (space.high != own[1])).any():
        raise InputError(
            f"The policy's observations range over {own[0].min():g}..1, but {env} gives {space}. It seems to be "
            "trained under RescaleObservation, and would be shown the wrong numbers. Write the rescaling in the "
            "observation's `items`, and remove any `env` from [plant]. Or register the environment with its wrapper, "
            "and give that id to `init` and `simulate` as --env."
        )


def check_observation_range(domain: Domain, own: tuple[Floats, Floats] | None) -> None:
    """Refuse a policy that was trained on rescaled observations, if the domain would show it unscaled ones.

    `own` is the policy's observation range. A plant is taken to be in its environment's units. So is a domain named
    after an environment, unless its factors' ranges lie within `own` or its `items` compute the observation.
    """
    if own is None:
        return
    if domain.plant is not None and (real := domain.plant.env) is not None:
        make = partial(environment.make_from, real.source, real.keywords)
        require_unscaled(own, _space_of(make, "observation_space"), real.name)
    elif not domain.has_env and (vector := domain.encoders.get("vector")) is not None and vector.formulas is None:
        least, most = float(own[0].min()), float(own[1].max())
        fits = all(least <= factor.ends[0] and factor.ends[1] <= most for factor in domain.space.factors)
        if not fits and most == 1 and (env_id := environment.registered(domain.name)):
            require_unscaled(own, _space_of(partial(make_real, domain, env_id, {}), "observation_space"), env_id)


def check_control_range(domain: Domain, own: tuple[Floats, Floats] | None) -> None:
    """Compare the policy's control range with that of the domain's environment, or of the one it is named after."""
    if own is None:
        return
    makers: dict[str, Callable[[], Any]] = {"the domain's environment": domain.make_env} if domain.has_env else {}
    if domain.plant is not None and (real := domain.plant.env) is not None:
        makers[real.name] = partial(environment.make_from, real.source, real.keywords)
    if not makers and (env_id := environment.registered(domain.name)):
        makers[env_id] = partial(make_real, domain, env_id, {})
    for name, make in makers.items():
        require_same_range(own, _space_of(make, "action_space"), name)


def _space_of(make: Callable[[], Any], which: str) -> Any:
    """The environment's space named `which`. None if the environment cannot be made, as without its package."""
    with suppress(InputError), environment.closing(make()) as env:
        return getattr(env, which, None)
    return None
