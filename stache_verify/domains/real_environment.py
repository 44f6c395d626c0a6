"""Making a domain's real environment, and checking a policy's observation and control ranges against it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.builtins.registry import current_id
from stache_verify.domains.domain import Domain
from stache_verify.domains.moves import require_same_range
from stache_verify.kernel.arrays import Floats
from stache_verify.runtime.errors import InputError


def make_real(domain: Domain, env: str | None, arguments: Mapping[str, Any]) -> Any:
    """The Gymnasium id `env`, or else the domain's own environment, or its plant's."""
    if env is not None and not isinstance(env, str):
        raise InputError(f"--env is {str(env)[:80]}. Give a Gymnasium id, or give the Domain its own `env=`.")
    named = env is not None and current_id(env).casefold() != current_id(domain.name).casefold()
    if domain.has_env and not named and not arguments:
        return domain.make_env()
    if env is not None:
        return environment.make(current_id(env), _arguments_of(domain) | dict(arguments))
    return make_for_plant(domain, arguments)


def make_for_plant(domain: Domain, arguments: Mapping[str, Any]) -> Any:
    if domain.plant is None or (own := domain.plant.env) is None:
        raise InputError(f"The {domain.called} names no environment to run. Give its Gymnasium id with --env.")
    if arguments and callable(own.source):
        raise InputError("--env-arg goes with a Gymnasium id, and the plant's `env` is a function. Set it in there.")
    return environment.make_from(own.source, own.keywords | dict(arguments))


def _arguments_of(domain: Domain) -> dict[str, Any]:
    return dict(domain.env_args if domain.plant is None or domain.plant.env is None else domain.plant.env.keywords)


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

    A plant uses its environment's units. So does a grid that is named after an environment, unless it lies within the
    policy's range or its `items` compute the observation.
    """
    if own is None:
        return
    if domain.plant is not None and domain.plant.env is not None:
        space = _space_of(partial(make_for_plant, domain, {}), "observation_space")
        require_unscaled(own, space, domain.plant.env.name)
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
    if domain.plant is not None and domain.plant.env is not None:
        makers[domain.plant.env.name] = partial(make_for_plant, domain, {})
    if not makers and (env_id := environment.registered(domain.name)):
        makers[env_id] = partial(make_real, domain, env_id, {})
    for name, make in makers.items():
        require_same_range(own, _space_of(make, "action_space"), name)


def _space_of(make: Callable[[], Any], which: str) -> Any:
    """The environment's space named `which`. None if it cannot be made, as when its package is not installed."""
    with suppress(InputError), environment.closing(make()) as env:
        return getattr(env, which, None)
    return None
