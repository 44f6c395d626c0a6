"""Which of a domain's encodings a policy gets. A saved policy does not record it, so the choice is always logged."""

import logging
from collections.abc import Callable

from stache_verify.domains.domain import Domain
from stache_verify.domains.encoders.standard import STANDARD, spelling, standard_encoder
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.observation import Encoder, ObservationSpec

_log = logging.getLogger("stache_verify")


def encoder_named(domain: Domain, name: str) -> Encoder:
    """One of the domain's own encodings, or else a standard one."""
    if spelling(name) in domain.encoders:
        return domain.encoders[spelling(name)]
    if spelling(name) not in STANDARD:
        known = dict.fromkeys([*domain.encoders, *STANDARD])
        raise InputError(f"The {domain.called} has no encoding {str(name)[:80]!r}. {choices(str(name), known)}")
    return standard_encoder(domain.space, name)


def choose_encoder(domain: Domain, accepts: Callable[[ObservationSpec], bool], takes: str | None) -> Encoder:
    """The encoding that fits the policy. `takes` describes the policy's input; if None, the first fit is chosen."""
    offered = list(domain.encoders.values()) if domain.encoding is None else [encoder_named(domain, domain.encoding)]
    fitting = [encoder for encoder in offered if accepts(encoder.spec)]
    if not fitting:
        raise InputError(_misfit(domain, offered, accepts, takes))
    if takes is not None and len(fitting) > 1:
        raise InputError(
            f"The policy takes {takes}, and several encodings of {domain.name} fit that input: {_listed(fitting)}. "
            "Say with --encoding which one it was trained on."
        )
    chosen = fitting[0]
    if domain.encoding is not None:
        reason = "as asked"
    elif len(offered) == 1:
        reason = "as the domain declares"
    else:
        reason = "the default" if takes is None else "the only one that fits the policy's input"
        reason += "; --encoding overrides it"
    _log.info("Encoding: %s (%s), %s.", chosen.name, chosen.spec, reason)
    return chosen


def _listed(encoders: list[Encoder]) -> str:
    return "; ".join(f"{encoder.name} ({encoder.spec})" for encoder in encoders)


def _misfit(
    domain: Domain, offered: list[Encoder], accepts: Callable[[ObservationSpec], bool], takes: str | None
) -> str:
    others = []
    for name in dict.fromkeys([*domain.encoders, *STANDARD]):
        try:
            if accepts(encoder_named(domain, name).spec):
                others.append(f"--encoding {name}")
        except InputError:  # this space is too large for that encoding
            continue
    remedy = "Give the domain that the policy was trained on, or name its encoding with --encoding."
    if others:
        remedy = f"If it was trained that way, pass {' or '.join(others)}; otherwise give its own domain."
    return (
        f"The policy takes {takes or 'another input'}, which fits no observation of the {domain.called}: "
        f"{_listed(offered)}. {remedy}"
    )
