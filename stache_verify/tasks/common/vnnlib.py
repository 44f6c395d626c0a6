"""A VNN-LIB file in place of a domain and its properties."""

import math
from collections.abc import Sequence
from typing import Any

from stache_verify.claims.property import Property
from stache_verify.claims.vnnlib import read_vnnlib
from stache_verify.domains.domain import Domain
from stache_verify.policies.formats.ports import Port
from stache_verify.policies.policy import Policy
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike


def from_vnnlib(path: PathLike, policy: Policy, domain: Any) -> tuple[Domain, list[Property]]:
    if domain is not None:
        raise InputError(f"{path} is VNN-LIB, which declares its own inputs and outputs. Leave --domain out.")
    query, shape = read_vnnlib(path), None
    ports: Sequence[Port] = getattr(policy, "ports", ())
    if len(ports) == 1 and None not in ports[0].shape[1:]:
        own = tuple(size for size in ports[0].shape if size is not None and size != 1)
        if len(query.inputs) not in (math.prod(own), math.prod(size or 1 for size in ports[0].shape[1:])):
            raise InputError(
                f"{path} declares {len(query.inputs):,} inputs, but the network takes {ports[0]}. "
                "Give the property file that belongs to it."
            )
        shape = own if len(own) > 1 and math.prod(own) == len(query.inputs) else None
    return query.domain(shape), [query.property]
