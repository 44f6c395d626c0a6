"""Step 1: is this a certificate that we know, is it about these policies, and does it hold?"""

from collections.abc import Sequence
from typing import Any

from . import extras
from .arrays import Each, Tick, no_limit
from .factors import require_grid
from .reading import Confirmed, Json, fields, list_of, require
from .world import World

FORMAT = "stache-verify certificate"
VERSIONS = (1, 2, 3)
KINDS = {"explain": 1, "why": 1, "prove": 1, "diff": 2}  # how many policies each kind of claim is about
_PARTS = {"format", "version", "kind", "domain", "policies", "claim", "proof"}
_UNCHECKED = {"assumptions", "attachments"}  # information for people, on which no proof relies
_IDENTITY = {"kind": str, "sha256": str, "pinned": bool, "encoding": str, "black_box": bool}


def confirm(
    certificate: Any,
    policies: Sequence["extras.queries.TrustedPolicy"],
    dynamics: "extras.queries.TrustedDynamics | None" = None,
    tick: Tick = no_limit,
    each: Each = map,
    patient: bool = True,
) -> Confirmed:
    """Returns only if the whole claim is true of these policies on the certificate's domain.

    A fault raises Rejected. A file of the wrong shape may raise any other exception instead. Unless `patient`,
    TooCostly is raised if listing the states of some cell would take very long.
    """
    require_known(certificate)
    version, recorded = certificate["version"], certificate["policies"]
    require(len(policies) == len(recorded), f"it is about {len(recorded)} policies")
    for entry, policy in zip(recorded, policies, strict=True):
        require(entry["sha256"] == policy.sha256, "it is about another policy: the hashes differ")
        require(entry["encoding"] == policy.encoding, f"it is about the {entry['encoding']} encoding")
        require(entry.get("history") == policy.history, "it is about the policy after another history")
        follows_episodes = certificate["kind"] == "prove" or certificate["claim"].get("over") == "rows"
        require(policy.first_memory is None or follows_episodes, "the policy has memory, and it records no history")
        # A policy is pinned if its hash covers all that decides an action. Version 1 files may wrongly say that it is.
        # That is harmless: a proof that needs a pinned policy asks the loaded policy, and not the file.
        lenient = version == 1 and entry["pinned"]
        require(lenient or entry["pinned"] == policy.pinned, "it is wrong about `pinned`")
    world = World(certificate["domain"], version, policies, dynamics, tick, each, patient)
    if needs_grid(certificate["kind"], certificate["claim"]):
        require_grid(world.space.factors)
    return confirm_claim(world, certificate)


def needs_grid(kind: str, claim: Json) -> bool:
    """Whether the claim needs every factor to have a grid. All do, except properties and a diff over the reals."""
    return kind != "prove" and not (kind == "diff" and claim.get("over") == "reals")


def confirm_claim(world: World, certificate: Json) -> Confirmed:
    given = world, certificate["claim"], certificate["proof"]
    match certificate["kind"]:
        case "explain":
            return extras.explanation.confirm_explanation(*given)
        case "why":
            return extras.reasons.confirm_reasons(*given)
        case "diff":
            return extras.difference.confirm_difference(*given)
    return extras.proof.confirm_proof(*given)


def require_known(certificate: Any) -> None:
    """Check the certificate's format, version, kind and top-level keys. This needs no policy."""
    named = isinstance(certificate, dict) and certificate.get("format") == FORMAT
    require(named, "the file is not a certificate")
    known = type(certificate.get("version")) is int and certificate["version"] in VERSIONS
    require(known, "its format version is unknown; a later release may read it")
    odd = sorted(certificate.keys() ^ (_PARTS | _UNCHECKED))
    require(not odd, f"it has unknown or missing parts: {odd}")
    require(certificate["kind"] in [*KINDS], "its kind is unknown")
    objects = all(isinstance(certificate[key], dict) for key in ("claim", "proof", "attachments"))
    require(objects and list_of(certificate["assumptions"], str), "it is malformed")
    marked = certificate["attachments"].get("certified") is False
    require(marked, "its attachments are not marked as uncertified")
    recorded, count = certificate["policies"], KINDS[certificate["kind"]]
    fits = isinstance(recorded, list) and len(recorded) == count
    require(fits, "it names too few policies for its kind, or too many")
    require(list_of(recorded, dict), "a policy's identity is malformed")
    for entry in recorded:
        has_history = "history" in entry and count == 1 and certificate["version"] > 2
        due = _IDENTITY | {"history": dict} if has_history else _IDENTITY
        types = list(map(type, fields(entry, "a policy's identity", *due)))
        require(types == [*due.values()], "a policy's identity is malformed")
