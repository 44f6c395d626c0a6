"""The checker's door: is this a certificate, is it about these policies and this domain, and does its proof hold?"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stache_verify.checker.difference import confirm_difference
from stache_verify.checker.explanation import confirm_explanation
from stache_verify.checker.proof import confirm_proof
from stache_verify.checker.rejection import Confirmed, Rejected, require, require_same
from stache_verify.claims.document import FORMAT, VERSION, Json
from stache_verify.claims.subject import Subject, join
from stache_verify.domains.description import describes, needs_code, rebuild_domain
from stache_verify.domains.domain import Domain
from stache_verify.policies.policy import Policy
from stache_verify.results.check import Check
from stache_verify.results.status import Status
from stache_verify.runtime import files, limits
from stache_verify.runtime.budget import STOPS, Budget
from stache_verify.runtime.errors import InputError, InternalError, PolicyError

_KINDS: dict[str, Callable[[Subject, Json, Json], Confirmed]] = {
    "explain": confirm_explanation,
    "prove": confirm_proof,
    "diff": confirm_difference,
}
_SHOWN_FACTORS = 16
_KEYS = {"format", "version", "kind", "domain", "policies", "claim", "assumptions", "attachments", "proof"}


def read_certificate(source: files.PathLike | Json) -> Json:
    """Raises Rejected for anything but a certificate of a kind and version that we know."""
    certificate: Any = source
    if not isinstance(source, dict):
        text = files.decode(files.read_bytes(source, "certificate", limits.CERTIFICATE_BYTES))
        try:
            certificate = json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_not_a_number)
        except (ValueError, RecursionError) as error:
            raise Rejected(f"the file is not JSON, or is cut short ({str(error)[:100]})") from None
    require(isinstance(certificate, dict) and certificate.get("format") == FORMAT, "the file is not a certificate")
    version = certificate.get("version")
    require(
        type(version) is int and 1 <= version <= VERSION, "its format version is unknown; a later release may read it"
    )
    require(certificate.keys() == _KEYS, f"it has unknown or missing parts: {sorted(certificate.keys() ^ _KEYS)}")
    require(isinstance(certificate["kind"], str) and certificate["kind"] in _KINDS, "its kind is unknown")
    require(all(isinstance(certificate[key], dict) for key in ("claim", "proof", "attachments")), "it is malformed")
    require(certificate["attachments"].get("certified") is False, "its attachments are not marked as uncertified")
    return certificate


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """With a key given twice, a reader and the checker could see different claims."""
    table = dict(pairs)
    require(len(table) == len(pairs), "a key is given twice")
    return table


def _not_a_number(word: str) -> None:
    raise Rejected(f"it holds {word}, which is not JSON")


@contextmanager
def untrusted() -> Iterator[None]:
    """A fault in the shape of the file is a rejection. A fault of the policy is still the user's to hear about."""
    try:
        yield
    except PolicyError:
        raise
    except InputError as error:
        raise Rejected(f"it does not make sense: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Rejected(f"it is malformed ({type(error).__name__}: {str(error)[:100]})") from None


def domain_of(certificate: Json, given: Domain | None) -> Domain:
    """The user's domain, or the one that we rebuild. Either way the file's description of it must be right."""
    description = certificate["domain"]
    if given is None:
        with untrusted():
            rebuildable = not needs_code(description)
        if not rebuildable:
            raise InputError("The certificate's domain is Python code, which is never run from a file. Give --domain.")
    with untrusted():
        domain = given or rebuild_domain(description)
        difference = describes(domain, description)
    require(difference is None, f"it is about another domain: {difference}")
    return domain


def subject_of(certificate: Json, policies: Sequence[Policy], given: Domain | None, budget: Budget) -> Subject:
    domain, recorded = domain_of(certificate, given), certificate["policies"]
    with untrusted():
        hashes, encodings, opaque = ([entry[key] for entry in recorded] for key in ("sha256", "encoding", "black_box"))
        require(all(isinstance(name, str) and name for name in encodings), "it names no encoding")
    if len(policies) != len(recorded):
        require(len(recorded) in (1, 2), "it names no policy, or too many")
        raise InputError(f"The certificate is about {len(recorded)} policies. Give --policy once for each, in order.")
    require(domain.encoding in (None, *encodings), f"it is about the {encodings[0]} encoding")
    another = "it is about another policy: the hashes differ (to test a retrained policy, use --retrained)"
    try:
        subject = join(domain, policies, budget, opaque[0] is True, encodings)
    except InputError as error:
        require(hashes == [policy.sha256 for policy in policies], another)
        raise Rejected(f"its domain does not fit the policy: {error}") from None
    require(hashes == [oracle.policy.sha256 for oracle in subject.oracles], another)
    for entry, identity in zip(recorded, subject.identities(), strict=True):
        require_same(entry | {"kind": None}, identity | {"kind": None}, "the policy's identity")
    if given is not None and given.encoding is None:
        for policy, oracle in zip(policies, subject.oracles, strict=True):
            _require_declared_encoding(given, policy, oracle.encoder.name)
    return subject


def _require_declared_encoding(domain: Domain, policy: Policy, name: str) -> None:
    """A function takes any observation, so a file could otherwise show it ones that the user's domain never gives."""
    if not policy.by_rank and name not in domain.encoders:
        fits = any(policy.accepts(encoder.spec) for encoder in domain.encoders.values())
        require(not fits, f"it is about the {name} encoding, not the domain's own (if you mean it, --encoding {name})")


def check_certificate(
    source: files.PathLike | Json, policies: Sequence[Policy], domain: Domain | None, spec: Any, budget: Budget
) -> Check:
    """`spec`, if given, describes the properties that the certificate must be about."""
    claim = kind = None
    try:
        certificate = read_certificate(source)
        claim, kind = certificate["claim"], certificate["kind"]
        subject = subject_of(certificate, policies, domain, budget)
        if spec is not None:
            require("spec" in claim, "it is not about properties")
            require_same(claim["spec"], spec, "compared with --spec, claim.spec")
        with untrusted():
            found = _KINDS[kind](subject, claim, certificate["proof"])
    except Rejected as fault:
        return Check(Status.REJECTED, str(fault), claim, kind)
    except STOPS as stop:
        return Check(Status.UNKNOWN, budget.stopped_by(stop), claim, kind)
    return Check(
        Status.ACCEPTED, None, claim, kind, (*_about(subject), *found.scope), (*found.assumptions,), found.proved
    )


def _about(subject: Subject) -> Iterator[str]:
    for oracle in subject.oracles:
        yield f"Policy: {oracle.policy.kind}, SHA-256 {oracle.policy.sha256[:16]}."
    space, description = subject.space, subject.domain.describe()
    ranges = (
        f"{f.name} {f.value(0)}..{f.value(f.size - 1)} ({f.size:,} {f.kind})" for f in space.factors[:_SHOWN_FACTORS]
    )
    origin = (
        f"built-in {json.dumps(description['arguments'])}" if description["source"] == "builtin" else "user-defined"
    )
    more = ", ..." * (len(space) > _SHOWN_FACTORS)
    yield f"Domain: {subject.domain.name} ({origin.removesuffix(' {}')}): {', '.join(ranges)}{more}."
    if space.valid_text:
        yield f"Only states where {' '.join(space.valid_text.split())}."


@contextmanager
def confirming(subject: Subject) -> Iterator[None]:
    """For a task's check of its own work, on the answers already paid for. There a rejection is our fault."""
    subject.budget.stage("checking")
    try:
        with subject.budget.overtime():
            yield
    except Rejected as fault:
        raise InternalError(f"The checker rejects our own proof: {fault}. Please report this.") from None


def confirm_own(subject: Subject, certificate: Json) -> Confirmed:
    with confirming(subject):
        return _KINDS[certificate["kind"]](subject, certificate["claim"], certificate["proof"])
