"""`--domain`: a built-in's id, a domain file, or `file.py:name`."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stache_verify.domains.builtins import registry
from stache_verify.domains.domain import Domain
from stache_verify.domains.domain_file import read_domain_file
from stache_verify.domains.encoder_choice import encoder_named
from stache_verify.runtime import files, user_code
from stache_verify.runtime.budget import users_code
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states


def load_domain(
    source: Domain | files.PathLike, *, env_args: Mapping[str, Any] | None = None, encoding: str | None = None
) -> Domain:
    """A built-in by its Gymnasium id in any letter case, a TOML file, `file.py:name`, or a Domain.

    `env_args` goes to `gymnasium.make`; its key `seed` pins a random layout. `encoding` names the observation that
    the policy takes, where the domain has several.
    """
    if not isinstance(source, Domain | str | os.PathLike):
        raise InputError(
            f"The domain is {str(source)[:80]}. Give a built-in's id, a TOML file, file.py:name or a Domain."
        )
    if isinstance(source, str) and registry.is_builtin(source):
        domain = registry.load_builtin(source, env_args)
    else:
        domain = source if isinstance(source, Domain) else _from_file(os.fspath(source))
        if env_args:
            raise InputError(f"--env-arg is for a built-in given by its id, and not for {domain.name}. Leave it out.")
    if encoding is not None:
        domain = copy.copy(domain)
        domain.encoding = encoder_named(domain, encoding).name
    return domain


def _from_file(text: str) -> Domain:
    if user_code.is_reference(text):
        return _from_python(text)
    if not os.path.exists(text) and not Path(text).suffix and os.sep not in text:
        raise registry.unknown(text)
    return read_domain_file(text)


def _from_python(reference: str) -> Domain:
    with users_code("domain's file"):
        found = user_code.load_object(reference, "domain")
    value = found.value
    if callable(value) and not isinstance(value, type):
        value = named_states.call(value, f"function {found.name}", lambda: "called without arguments")
    if not isinstance(value, Domain):
        raise InputError(f"{reference} is a {type(value).__name__}. Name a Domain, or a function that returns one.")
    domain = copy.copy(value)
    if domain.origin["source"] == "python":
        domain.origin = {"source": "python", "sha256": found.sha256}
    return domain
