"""The real environment that a domain stands for: making it, and holding a controller's range to it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from stache_verify.domains import environment
from stache_verify.domains.builtins.registry import current_id
from stache_verify.domains.domain import Domain
from stache_verify.domains.moves import require_same_range
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Floats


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
    if isinstance(own.source, str):
        return environment.make(own.source, _arguments_of(domain) | dict(arguments))
    if arguments:
        raise InputError("--env-arg goes with a Gymnasium id, and the plant's `env` is a function. Set it in there.")
    return environment.Environment(domain.space, own.source, None, False).make()


def _arguments_of(domain: Domain) -> dict[str, Any]:
    return dict(domain.env_args if domain.plant is None or domain.plant.env is None else domain.plant.env.keywords)


def check_control_range(domain: Domain, own: tuple[Floats, Floats] | None) -> None:
    """A domain that has no environment may still be named after one, as those from `init` are."""
    if own is None:
        return
    makers: dict[str, Callable[[], Any]] = {"the domain's environment": domain.make_env} if domain.has_env else {}
    if domain.plant is not None and domain.plant.env is not None:
        makers[domain.plant.env.name] = partial(make_for_plant, domain, {})
    if not makers and (env_id := environment.registered(domain.name)):
        makers[env_id] = partial(make_real, domain, env_id, {})
    for name, make in makers.items():
        space = None
        with suppress(InputError), environment.closing(make()) as env:  # its package may not be installed here
            space = env.action_space
        require_same_range(own, space, name)
