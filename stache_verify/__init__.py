"""A solver-backed verifier of reinforcement-learning policies. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stache_verify.report import forms as _forms
from stache_verify.results.display import Result as _Result

if TYPE_CHECKING:
    from stache_verify.domains.domain import Domain as Domain
    from stache_verify.domains.load import load_domain as load_domain
    from stache_verify.policies.formats.function import batched as batched
    from stache_verify.policies.load import load_policy as load_policy
    from stache_verify.runtime.errors import InputError as InputError
    from stache_verify.runtime.errors import InternalError as InternalError
    from stache_verify.runtime.errors import StacheError as StacheError
    from stache_verify.space.factor import Factor as Factor
    from stache_verify.tasks.attribute import attribute as attribute
    from stache_verify.tasks.audit.task import audit as audit
    from stache_verify.tasks.check.task import check as check
    from stache_verify.tasks.diff.task import diff as diff
    from stache_verify.tasks.explain.task import explain as explain
    from stache_verify.tasks.prove import prove as prove
    from stache_verify.tasks.simulate.task import simulate as simulate
    from stache_verify.tasks.tube import tube as tube
    from stache_verify.tasks.why import why as why

_Result.forms = _forms

# The module of each public name. It is imported on first use, so that --help and the pytest plugin start quickly.
_HOMES = {
    "Domain": "domains.domain",
    "Factor": "space.factor",
    "InputError": "runtime.errors",
    "InternalError": "runtime.errors",
    "StacheError": "runtime.errors",
    "attribute": "tasks.attribute",
    "audit": "tasks.audit.task",
    "batched": "policies.formats.function",
    "check": "tasks.check.task",
    "diff": "tasks.diff.task",
    "explain": "tasks.explain.task",
    "load_domain": "domains.load",
    "load_policy": "policies.load",
    "prove": "tasks.prove",
    "simulate": "tasks.simulate.task",
    "tube": "tasks.tube",
    "why": "tasks.why",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
