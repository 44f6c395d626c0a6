"""`check --retrained`: what a certificate guarantees, proved afresh for another policy.

The file serves as a specification: its old proof is not checked, and is read only for the rows that a diff compared.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stache_verify.checker.adapter import own_world
from stache_verify.checker.core import (
    confirming,
    domain_of,
    read_certificate,
    require_spec,
    untrusted,
    with_stated_tolerance,
)
from stache_verify.checker.subject_text import about
from stache_verify.claims.document import Json
from stache_verify.claims.history import with_recorded_history
from stache_verify.claims.property import Property, load_properties, property_from_description
from stache_verify.claims.rows import Rows
from stache_verify.claims.subject import Subject, join
from stache_verify.domains.domain import Domain
from stache_verify.domains.encoder_choice import encoder_named
from stache_verify.engines.exhaustive.question import Question
from stache_verify.engines.goals.moves import forms_of
from stache_verify.engines.goals.radius import nearest_by_smt
from stache_verify.engines.goals.sufficiency import FULL, Surroundings, TooLong, Trial
from stache_verify.kernel.arrays import States
from stache_verify.kernel.factors import is_number
from stache_verify.kernel.kinds import deviation, difference, reasons
from stache_verify.kernel.kinds.explanation import Decision
from stache_verify.kernel.properties import described
from stache_verify.kernel.reading import Rejected, fields, require, require_same, whole_number
from stache_verify.policies.policy import Policy
from stache_verify.results.check import Check
from stache_verify.results.proof import Verdict, overall
from stache_verify.results.readable import percent_at_most
from stache_verify.results.sentences import finding, state_text, witness_lines
from stache_verify.results.status import Status
from stache_verify.runtime.budget import STOPS, Budget
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike
from stache_verify.space.actions import Answer
from stache_verify.space.cells import Frame
from stache_verify.space.numbers import exact
from stache_verify.tables.episodes import Episodes
from stache_verify.tables.logs import read_log
from stache_verify.tasks.diff import comparisons
from stache_verify.tasks.prove import prove_properties
from stache_verify.tasks.shares import with_share_beside


@dataclass(frozen=True)
class _Finding:
    status: Status
    reason: str | None = None
    scope: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    witness: Any = None
    vacuous: Mapping[str, bool | None] = field(default_factory=dict)  # of the properties that were examined, by name


def check_retrained(
    source: PathLike | Json, policies: Sequence[Policy], domain: Domain | None, spec: Any, budget: Budget
) -> Check:
    """Prove the certificate's guarantee for these policies. With `spec`, it must be about those properties."""
    claim = kind = None
    try:
        certificate = read_certificate(source)
        claim, kind = certificate["claim"], certificate["kind"]
        subject = _subject(certificate, policies, domain, budget)
        require_spec(claim, spec, subject)
        if kind == "diff" and claim.get("over") == "reals":
            found = _within_limits(subject, claim)
        elif kind == "diff":
            found = _same_actions(subject, claim, certificate["proof"])
        elif kind == "prove":
            found = _properties(subject, certificate)
        else:
            found = _decision(subject, claim) if kind == "explain" else _reasons(subject, claim)
        change = [subject.tolerance.sentence] if subject.tolerance else []
        with untrusted():
            found = replace(found, scope=[*about(subject, certificate), *change, *found.scope])
        if kind == "prove":
            verdicts = [verdict | {"vacuous": found.vacuous.get(verdict["name"])} for verdict in claim["properties"]]
            claim = claim | {"properties": verdicts}
    except Rejected as fault:
        found = _Finding(Status.REJECTED, str(fault))
    except STOPS as stop:
        found = _Finding(Status.UNKNOWN, budget.stopped_by(stop))
    scope, assumptions = tuple(found.scope), tuple(found.assumptions)
    proved = found.status == "accepted" and claim is not None and claim.get("status") in ("proved", "same")
    return Check(found.status, found.reason, claim, kind, scope, assumptions, proved, found.witness, retrained=True)


def _subject(certificate: Json, policies: Sequence[Policy], given: Domain | None, budget: Budget) -> Subject:
    domain, wanted = domain_of(certificate, given), 2 if certificate["kind"] == "diff" else 1
    if len(policies) != wanted:
        about = (
            "two policies. Give --policy once for each, in order" if wanted == 2 else "one policy. Give --policy once"
        )
        raise InputError(f"The certificate is about {about}.")
    with untrusted():
        recorded = certificate["policies"]
        encodings = [_encoding(domain, *pair) for pair in zip(recorded, policies, strict=True)]
        black_box = recorded[0]["black_box"] is True
    subject = join(domain, policies, budget, black_box, encodings)
    if subject.has_memory and certificate["kind"] in ("explain", "why") and "history" not in recorded[0]:
        raise InputError("The policy has memory, and the certificate records no history. Explain it with --history.")
    with untrusted():
        return with_stated_tolerance(
            with_recorded_history(subject, recorded[0]) if subject.has_memory else subject, certificate
        )


def _encoding(domain: Domain, recorded: Json, policy: Policy) -> str | None:
    """The old policy's encoding. None if the user names one, either policy is a table, or the new does not take it."""
    if domain.encoding is not None or policy.by_rank or "table" in recorded["kind"]:
        return None
    return recorded["encoding"] if policy.accepts(encoder_named(domain, recorded["encoding"]).spec) else None


def _nothing(why: str) -> _Finding:
    return _Finding(Status.UNKNOWN, f"the certificate guarantees nothing to prove afresh: {why}")


def _decision(subject: Subject, claim: Json) -> _Finding:
    """Re-prove an `explain` certificate: the same action (controls within tolerance), and a radius no smaller."""
    space = subject.space
    with untrusted():
        decision = Decision(own_world(subject), claim)
        require_same(claim["freeze"], [space.names[i] for i in decision.frozen], "claim.freeze")
        seed, before, target = decision.seed, _stated_answer(subject, decision, claim), decision.target
        frame = Frame(space, seed, tuple(decision.frozen))
        radius = _guaranteed_radius(claim, frame)
    question = Question.at(subject, frame, target)
    if subject.differ(before, question.answer):
        return _another_action(subject, question, before)

    change = "change of action" if target is None else f"state with the action {subject.action_name(target)}"
    if radius > 1:
        nearest = nearest_by_smt(question, within=radius - 1)
        if nearest.distance is not None:
            was = "there was none" if radius > frame.diameter else f"the radius was {radius}"
            reason = f"{was}, and now a {change} lies at distance {nearest.distance}:"
            return _broken_at(subject, question, nearest.states[0], reason)
        if nearest.reason is not None:
            known = f"There is no {change} nearer than {max(nearest.at_least, 1)}; the rest is undecided."
            return _Finding(Status.UNKNOWN, nearest.reason, [known], subject.assumptions())
        with confirming(subject):
            decision.counterfactuals(nearest.cover, radius - 1, radius - 1)
    scope = [_same_action(subject, question)]
    if frame.frozen:
        scope.append(f"Held fixed throughout: {', '.join(space.names[i] for i in frame.frozen)}.")
    scope.append(f"There is no {change} " + ("at all." if radius > frame.diameter else f"nearer than {radius}."))
    return _Finding(Status.ACCEPTED, None, scope, subject.assumptions())


def _stated_answer(subject: Subject, decision: Decision, claim: Json) -> Answer:
    if (controls := subject.domain.controls) is None:
        return Answer(decision.action)
    stated = fields(claim["action"], "claim.action", *controls.names)
    require(all(map(is_number, stated)), "claim.action is not a number for each control")
    return Answer(0, tuple(map(float, stated)))


def _same_action(subject: Subject, question: Question) -> str:
    state, taken = subject.space.text(question.seed), subject.answer_name(question.answer)
    return f"At {state} the action is {'now' if subject.tolerance else 'still'} {taken}."


def _another_action(subject: Subject, question: Question, before: Answer) -> _Finding:
    state, taken = subject.space.text(question.seed), subject.answer_name(question.answer)
    reason = f"at {state} the action is now {taken}, not {subject.answer_name(before)}"
    witness = {"state": subject.space.state(question.seed), "action": taken, "distance": 0}
    return _Finding(Status.REJECTED, reason, witness=witness)


def _broken_at(subject: Subject, question: Question, state: States, reason: str) -> _Finding:
    """Reject, with `state` as the witness. That state and its action are appended to the `reason`."""
    space, action = subject.space, subject.answer_name(subject.oracle.answer(state))
    witness = {"state": space.state(state), "action": action, "distance": int(space.distance(state, question.seed))}
    return _Finding(Status.REJECTED, f"{reason} {space.text(state)} gives {action}", witness=witness)


def _reasons(subject: Subject, claim: Json) -> _Finding:
    """Re-prove a `why` certificate: the same action (controls within tolerance), and each set still sufficient."""
    with untrusted():
        checked = reasons.StatesWithinReach(own_world(subject), claim)
        before, best = _stated_answer(subject, checked, claim), claim["best_sufficient"]
        stated = claim["sufficient"] + ([] if best is None else [best])
        sets = [checked.read_set(names, "a sufficient set") for names in stated]
        require_same(stated, list(map(checked.named, sets)), "claim.sufficient")
    question = Question.at(subject, Frame(subject.space, checked.seed))
    if subject.differ(before, question.answer):
        return _another_action(subject, question, before)
    if not sets:
        return _nothing("it has no sufficient set")
    around, scope = Surroundings(question, claim["reach"]), [_same_action(subject, question)]
    if claim["reach"] is not None:
        scope.append(f"Only states with each factor within distance {claim['reach']} of it count.")
    undecided = None
    for held in sets:
        trial, named = Trial(question, around, held, FULL), f"{{{', '.join(checked.named(held))}}}"
        try:
            cover = trial.cover()
        except TooLong:
            undecided = around.too_large()
            continue
        if cover is None:
            return _broken_at(subject, question, trial.changed[0], f"the set {named} was sufficient, and now")
        with confirming(subject):
            checked.confirm_sufficient({held: cover})
        scope.append(f"The set {named} is still sufficient.")
    return _Finding(Status.ACCEPTED if undecided is None else Status.UNKNOWN, undecided, scope, subject.assumptions())


def _guaranteed_radius(claim: Json, frame: Frame) -> int:
    """The distance below which the claim rules out counterfactuals: the diameter + 1 if it rules out all of them."""
    if claim["counterfactual_count"] is None:
        return whole_number(claim["radius_at_least"], "claim.radius_at_least", 1, frame.diameter + 1)
    require_same(claim["radius_at_least"], claim["radius"], "claim.radius_at_least")
    if claim["radius"] is None:
        return frame.diameter + 1
    return whole_number(claim["radius"], "claim.radius", 1, frame.diameter)


def _properties(subject: Subject, certificate: Json) -> _Finding:
    """Re-prove a `prove` certificate: each property that was proved, and each upper bound on a violating share."""
    claim = certificate["claim"]
    with untrusted():
        props = load_properties([property_from_description(description) for description in claim["spec"]])
        pairs = list(zip(props, claim["properties"], strict=True))
        for prop, verdict in pairs:
            require(verdict["name"] == prop.name, "a verdict is not about its property")
            require(verdict["status"] in ("proved", "violated", "unknown"), "a verdict has an unknown status")
        require_same(claim["status"], overall(Status(v["status"]) for _, v in pairs).value, "the claim's status")
        held = [prop for prop, verdict in pairs if verdict["status"] == "proved"]
        others = [(prop, verdict.get("violating_share")) for prop, verdict in pairs if verdict["status"] != "proved"]
        limits = [(prop, share["at_most"]) for prop, share in others if share is not None]
        for prop, most in limits:
            require(is_number(most) and prop.over != "reachable", "a violating share is malformed")
        for prop in [*held, *(prop for prop, _ in limits)]:
            prop.require_fit(subject)
    if not held and not limits:
        return _nothing("none of its properties was proved")
    findings = [_still_proved(subject, held, certificate)] if held else []
    findings += [_share_within(subject, *limit, _is_certified(subject, certificate)) for limit in limits]
    scope = [line for found in findings for line in found.scope]
    skipped = (prop.describe() for prop, share in others if share is None)
    scope += [described(stated, "Not proved before, so not examined.") for stated in skipped]
    assumptions = list(dict.fromkeys(line for found in findings for line in found.assumptions))
    worst = min(findings, key=lambda found: ("rejected", "unknown", "accepted").index(found.status))
    vacuous = {name: shown for found in findings for name, shown in found.vacuous.items()}
    return replace(worst, scope=scope, assumptions=assumptions, vacuous=vacuous)


def _is_certified(subject: Subject, certificate: Json) -> bool:
    """Whether this is the very policy that the certificate was made for."""
    oracle, (recorded,) = subject.oracle, certificate["policies"]
    same = (recorded["sha256"], recorded["encoding"]) == (oracle.policy.sha256, oracle.encoder.name)
    return same and oracle.policy.pinned


def _examined(now: Sequence[tuple[Property, Verdict]], assumptions: Sequence[str]) -> _Finding:
    scope = [described(prop.describe(), f"{finding(prop, verdict)} {verdict.scope}".strip()) for prop, verdict in now]
    return _Finding(Status.ACCEPTED, None, scope, assumptions, vacuous={v.name: v.vacuous for _, v in now})


def _share_within(subject: Subject, prop: Property, most: float, unchanged: bool) -> _Finding:
    """Check a bound on the violating share. A changed policy passes only with no violations, as any might be new."""
    proof = prove_properties(subject, [prop])
    if (verdict := proof.properties[0]).status != "proved":
        verdict = with_share_beside(subject, prop, verdict, most)
    found = _examined([(prop, verdict)], proof.assumptions)
    if (share := verdict.violating_share) is None or share.at_most <= (most if unchanged else 0):
        return found
    before = f"the property {prop.name!r} failed in at most {percent_at_most(most)} of its scope"
    if share.at_most <= most:
        moved = "but perhaps in other states: `diff OLD NEW --spec` finds any state that newly fails"
        return replace(found, status=Status.UNKNOWN, reason=f"{before}, and fails in no more, {moved}")
    if share.at_least <= most:
        return replace(found, status=Status.UNKNOWN, reason=f"{before}, and whether it still does is undecided")
    return replace(found, status=Status.REJECTED, reason=f"{before}, and now fails in more")


def _still_proved(subject: Subject, held: list[Property], certificate: Json) -> _Finding:
    proof = prove_properties(subject, held)
    found = _examined(list(zip(held, proof.properties, strict=True)), proof.assumptions)
    scope = list(found.scope)
    if certificate["version"] == 1 and any(_passes_the_edge(prop, subject) for prop in held):
        scope.append(
            "This proof includes misreadings past the domain's edge, which a version 1 certificate leaves out."
        )
    found = replace(found, scope=scope)
    if proof.status == "proved":
        return found
    first = next(verdict for verdict in proof.properties if verdict.status == proof.status)
    if proof.status == "unknown":
        return replace(found, status=Status.UNKNOWN, reason=f"the property {first.name!r} is undecided: {first.reason}")
    shown = {"probability": first.probability} if first.witness is None else first.witness.to_dict()
    if "nearest_flip" in certificate["attachments"] and shown.get("seen"):  # from `explain --tolerance`
        shown |= {"state": shown["seen"], "seen": None}
    scope += witness_lines(first.witness) if first.witness else ()
    reason = f"the property {first.name!r} was proved, and is now violated"
    return replace(found, status=Status.REJECTED, reason=reason, scope=scope, witness={"property": first.name} | shown)


def _passes_the_edge(prop: Property, subject: Subject) -> bool:
    reals = prop.space_of(subject.space).reals
    return any(amount and reals[column] for column, amount in prop.tolerance_in(subject.space).items())


def _within_limits(subject: Subject, claim: Json) -> _Finding:
    """Re-prove a `diff` certificate over the reals: each deviation is within its limit."""
    if claim.get("status") != "same":
        return _nothing("it does not say that its policies stay within a limit")
    count = len(forms_of(subject))
    with untrusted():
        limits = [exact(limit, "A limit") for limit in claim["limits"]]
        require(len(limits) == count, "claim.limits does not have a limit for each deviation")
        comparisons.premise(subject.space.over_reals(), claim["when"])
    found = comparisons.over_reals(subject, claim["when"], limits)
    found.certificate(subject, claim["when"])
    scope = deviation.sentences(found.claim(subject, claim["when"]))
    if found.status == "same":
        return _Finding(Status.ACCEPTED, None, scope, found.assumptions)
    if (witness := found.witness) is None:
        return _Finding(Status.UNKNOWN, found.reason, scope)
    reason = f"the policies now differ by more than the limit, most of all at {state_text(witness.state)}"
    return _Finding(Status.REJECTED, reason, scope, witness=vars(witness))


def _same_actions(subject: Subject, claim: Json, proof: Json) -> _Finding:
    """Re-prove a `diff` certificate: the two policies agree on its scope."""
    with untrusted():
        require(claim["status"] in ("same", "changed", "unknown"), "claim.status is unknown")
        require(claim["over"] in ("valid", "reachable", "rows"), "claim.over is unknown")
        when, rows = comparisons.premise(subject.space, claim["when"]), None
        if claim["over"] == "rows":
            require(isinstance(proof["rows"], dict), "it lists no rows")
            rows = read_log(proof["rows"], subject.space, with_actions=False)
        if subject.has_memory:
            require("episodes" in proof, "a policy has memory, and the certificate has no episodes to replay")
            rows = rows and replace(rows, episodes=Episodes.listed(proof["episodes"]))
    if claim["status"] != "same":
        return _nothing("it does not say that its policies are the same")
    if rows is not None and len(Rows.of(subject, rows)) < len(rows.values):
        return _Finding(Status.UNKNOWN, "some of its rows lie beyond the domain, where these policies cannot be asked")
    if rows is not None:
        found = comparisons.over_log(subject, when, rows)
    else:
        found = (comparisons.over_valid if claim["over"] == "valid" else comparisons.over_reachable)(subject, when)
    found.certificate(subject, claim["when"])
    if (witness := found.witness) is not None:
        reason = f"at {state_text(witness.state)} the policies now differ: {witness.old} and {witness.new}"
        return _Finding(Status.REJECTED, reason, witness=found.claim(subject, claim["when"])["witness"])
    if found.status == "unknown":
        return _Finding(Status.UNKNOWN, found.reason)
    return _Finding(Status.ACCEPTED, None, difference.sentences(found.claim(subject, claim["when"])), found.assumptions)
