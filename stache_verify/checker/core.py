"""The checker's entry point: read the file, compare it with the user's domain and flags, and call the kernel."""

import json
import math
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stache_verify.checker.adapter import LoadedDynamics, LoadedPolicy, own_world
from stache_verify.checker.subject_text import about
from stache_verify.claims.document import Json
from stache_verify.claims.history import with_recorded_history
from stache_verify.claims.numbered_rows import replay_assumption
from stache_verify.claims.property import Property, assumptions_of, load_properties, property_from_description
from stache_verify.claims.rows import ROUNDED, Rows
from stache_verify.claims.subject import Subject, join
from stache_verify.claims.tolerance import ActionTolerance
from stache_verify.domains.description import describes, needs_code, rebuild_domain
from stache_verify.domains.domain import Domain
from stache_verify.kernel import Rejected, RuntimeMismatch, World, confirm
from stache_verify.kernel.certificate import confirm_claim, needs_grid, require_known
from stache_verify.kernel.effort import TooCostly
from stache_verify.kernel.reading import require, require_same
from stache_verify.policies.formats.side_by_side import SideBySide
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.policies.policy import Policy
from stache_verify.policies.preprocessing.lowest import LOWEST
from stache_verify.policies.preprocessing.rescale import RESCALED
from stache_verify.results.check import Check
from stache_verify.results.status import Status
from stache_verify.runtime import files, limits, signals, threads
from stache_verify.runtime.budget import STOPS, Budget
from stache_verify.runtime.errors import InputError, InternalError, MissingLibrary, PolicyError, StacheError
from stache_verify.space.numbers import exact
from stache_verify.tables.logs import read_log

_DEEPEST = 32  # the deepest nesting of lists and objects that a claim may have


def read_certificate(source: files.PathLike | Json) -> Json:
    """Raises Rejected for anything but a certificate of a kind and version that we know."""
    certificate: Any = source
    if not isinstance(source, dict):
        data = files.read_bytes(source, "certificate", limits.CERTIFICATE_BYTES)
        try:
            certificate = json.loads(
                files.decode(data), object_pairs_hook=_without_repeats, parse_constant=_finite, parse_float=_finite
            )
        except (ValueError, RecursionError) as error:
            raise Rejected(f"the file is not JSON, or is cut short ({str(error)[:100]})") from None
    require_known(certificate)
    _require_shallow(certificate["claim"])
    return certificate


def _require_shallow(claim: Json) -> None:
    """Reject a deeply nested claim: the result includes it, and printing it would overflow the stack."""
    level: list[Any] = [claim]
    for _ in range(_DEEPEST):
        inside = (part.values() if isinstance(part, dict) else part for part in level)
        level = [value for values in inside for value in values if isinstance(value, dict | list)]
    require(not level, "its claim is nested too deeply")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """With a key given twice, a reader and the checker could see different claims."""
    table = dict(pairs)
    require(len(table) == len(pairs), "a key is given twice")
    return table


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise Rejected(f"it holds {word[:40]}, which is not JSON, or not a finite number")
    return number


@contextmanager
def untrusted() -> Iterator[None]:
    """Turn an error that a malformed certificate causes into a rejection. Errors of the user's policy pass through."""
    try:
        yield
    except NotAsRead as error:
        raise RuntimeMismatch(error.fault) from None
    except (PolicyError, MissingLibrary, ImportError):
        raise
    except InputError as error:
        raise Rejected(f"it does not make sense: {error}") from None
    except (Rejected, TooCostly, StacheError, MemoryError):
        raise
    except Exception as error:  # the kernel leaves a malformed value to fail where it is used
        raise Rejected(f"it is malformed ({type(error).__name__}: {str(error)[:100]})") from None


def domain_of(certificate: Json, given: Domain | None) -> Domain:
    """The user's domain, or else one rebuilt from the certificate. It must match the certificate's description."""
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
    hashes, encodings, opaque = ([entry[key] for entry in recorded] for key in ("sha256", "encoding", "black_box"))
    require(all(encodings), "it names no encoding")
    require(len(set(opaque)) == 1, "only one of its policies is a black box")
    if side_by_side := recorded[0]["kind"] == SideBySide.kind and not isinstance(policies[0], SideBySide):
        policies = [SideBySide([[policy] for policy in policies])]
    if len(policies) != len(recorded):
        raise InputError(f"The certificate is about {len(recorded)} policies. Give --policy once for each, in order.")
    # A policy that is a table is looked up by rank, so any encoding fits it.
    for policy, name in zip(policies, encodings, strict=True):
        require(policy.by_rank or domain.encoding in (None, name), f"it is about the {name} encoding")
    another = "it is about another policy: the hashes differ (to test a retrained policy, use --retrained)"
    if side_by_side:
        another = "it is about other networks (give each with --policy, in order, and the VNN-LIB file as --spec)"
    if any(LOWEST in e["kind"] and p.score_sign > 0 for e, p in zip(recorded, policies, strict=True)):
        another = "it is about a policy that takes its lowest score (give --lowest)"
    if any(RESCALED in e["kind"] and RESCALED not in p.kind for e, p in zip(recorded, policies, strict=True)):
        another = "it is about a policy whose controls are rescaled (give --rescale-actions)"
    try:
        subject = join(domain, policies, budget, opaque[0], encodings)
    except InputError as error:
        require(hashes == [policy.sha256 for policy in policies], another)
        raise Rejected(f"its domain does not fit the policy: {error}") from None
    require(hashes == [oracle.policy.sha256 for oracle in subject.oracles], another)
    if given is not None and given.encoding is None:
        for policy, oracle in zip(policies, subject.oracles, strict=True):
            _require_declared_encoding(given, policy, oracle.encoder.name)
    with untrusted():
        return with_recorded_history(subject, recorded[0])


def with_stated_tolerance(subject: Subject, certificate: Json) -> Subject:
    """For a controller, add the certificate's action tolerance, which says how large a change counts."""
    if subject.domain.controls is None or not needs_grid(certificate["kind"], certificate["claim"]):
        return subject
    stated = certificate["claim"].get("action_tolerance")
    require(isinstance(stated, dict), "it is about controls, and states no action tolerance")
    return replace(subject, tolerance=ActionTolerance.read(stated, subject.domain.controls))


def _require_declared_encoding(domain: Domain, policy: Policy, name: str) -> None:
    """Reject an encoding that the domain does not declare, if the policy accepts one that it does.

    A Python function accepts anything, so a certificate could otherwise feed it observations that never occur.
    """
    if not policy.by_rank and name not in domain.encoders:
        fits = any(policy.accepts(encoder.spec) for encoder in domain.encoders.values())
        require(not fits, f"it is about the {name} encoding, not the domain's own (if you mean it, --encoding {name})")


def require_spec(claim: Json, spec: Sequence[Property] | None, subject: Subject) -> None:
    if spec is not None:
        require("spec" in claim, "it is not about properties")
        described = [prop.spelled_out(subject.space).describe() for prop in spec]
        require_same(claim["spec"], described, "compared with --spec, claim.spec")


def check_certificate(
    source: files.PathLike | Json, policies: Sequence[Policy], domain: Domain | None, spec: Any, budget: Budget
) -> Check:
    """`spec`, if given, lists the properties that the certificate must be about."""
    claim = kind = None
    try:
        certificate = read_certificate(source)
        claim, kind = certificate["claim"], certificate["kind"]
        subject = subject_of(certificate, policies, domain, budget)
        require_spec(claim, spec, subject)
        with untrusted():
            subject = with_stated_tolerance(subject, certificate)
            props = _within_limits(subject, kind, claim)
            loaded = [LoadedPolicy(subject, oracle) for oracle in subject.oracles]
            patient = not budget.unlimited
            found = confirm(certificate, loaded, LoadedDynamics(subject), budget.tick, threads.each, patient)
    except Rejected as fault:
        return Check(Status.REJECTED, str(fault), claim, kind)
    except TooCostly as work:
        return Check(Status.UNKNOWN, f"it asks the checker {work}; give --time to go on for so long", claim, kind)
    except STOPS as stop:
        return Check(Status.UNKNOWN, budget.stopped_by(stop), claim, kind)
    scope, assumptions = (*about(subject, certificate), *found.scope), tuple(_assumptions(subject, certificate, props))
    return Check(Status.ACCEPTED, None, found.claim, kind, scope, assumptions, found.proved)


def _within_limits(subject: Subject, kind: str, claim: Json) -> list[Property]:
    """Apply the limits on users' input to the claim, since the kernel has none. Returns its properties, if any."""
    if kind == "diff" and claim["when"] is not None:
        space = subject.space if needs_grid(kind, claim) else subject.space.over_reals()
        space.expression(claim["when"], "claim.when")
    if needs_grid(kind, claim):
        subject.space.require_grid("Its claim")
    for limit in claim.get("limits") or ():
        exact(limit, "A limit")
    if kind != "prove":
        return []
    try:
        props = load_properties([property_from_description(description) for description in claim["spec"]])
        for prop in props:
            prop.require_fit(subject)
    except InputError as error:
        raise Rejected(f"the claim's properties do not fit the domain: {error}") from None
    return props


def _assumptions(subject: Subject, certificate: Json, props: list[Property]) -> list[str]:
    """The assumptions of an accepted certificate, worked out afresh. The list in the file is not trusted."""
    over = certificate["claim"].get("over")
    if over == "rows":
        rows = Rows.of(subject, read_log(certificate["proof"]["rows"], subject.space, with_actions=False))
        rounded = [ROUNDED] if any(map(rows.rounded_for, subject.oracles)) else []
        replayed = [replay_assumption(len(certificate["proof"]["episodes"]))] if subject.has_memory else []
        return subject.assumptions(grid=False) + rounded + replayed
    if over == "reachable":
        return [*subject.assumptions(), subject.domain.require_dynamics("The certificate").origin]
    return assumptions_of(subject, props) if props else subject.assumptions(grid=over != "reals")


@contextmanager
def confirming(subject: Subject) -> Iterator[World]:
    """Gives the World in which a task checks its own proof. A rejection there is a bug, and raises InternalError."""
    subject.budget.stage("checking")
    try:
        with signals.handled(signal.SIGINT):
            with subject.budget.overtime():
                yield own_world(subject)
            if signals.asked_to_stop():  # a Ctrl-C during the check was deferred, and takes effect now
                subject.budget.stopped_by(KeyboardInterrupt())
        subject.budget.settle()
    except RuntimeMismatch as fault:
        raise NotAsRead(str(fault)) from None
    except Rejected as fault:
        raise InternalError(f"The checker rejects our own proof: {fault}. Please report this.") from None


def confirm_own(subject: Subject, certificate: Json) -> None:
    with confirming(subject) as world:
        confirm_claim(world, certificate)
