"""Certificates of `prove`. The proof comes in parts; the properties of a part share one reachable set, or need none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stache_verify.checker.always import confirm_always
from stache_verify.checker.closed_loop import Avoidance, Loop, fields, vector
from stache_verify.checker.closed_loop_probability import confirm_probability
from stache_verify.checker.closed_loop_trace import confirm_witness
from stache_verify.checker.rejection import Confirmed, Rejected, require, require_same
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property, assumptions_of, load_properties, property_from_description
from stache_verify.claims.subject import Subject
from stache_verify.runtime.errors import InputError

_BLANK = {"status": "unknown", "vacuous": None, "violations": None, "probability": None, "witness": None}


def confirm_proof(subject: Subject, claim: Any, proof: Any) -> Confirmed:
    status, verdicts, spec = fields(claim, "the claim", "status", "properties", "spec")
    require(isinstance(spec, list) and isinstance(verdicts, list), "the claim lists no properties")
    require(len(spec) == len(verdicts), "the claim does not have one verdict for each property")
    props = _properties(subject, spec)
    (parts,) = fields(proof, "the proof", "parts")
    require(isinstance(parts, list), "the proof has no parts")
    members = [fields(part, "a part of the proof", "properties", "reachable", "proofs")[0] for part in parts]
    require(all(isinstance(m, list) and set(map(type, m)) == {int} for m in members), "a part lists no properties")
    covered = sorted(number for numbers in members for number in numbers)
    require(covered == list(range(len(props))), "the parts of the proof do not cover each property once")
    scope: dict[int, str] = {}
    for numbers, part in zip(members, parts, strict=True):
        confirmed = confirm_part(subject, [props[i] for i in numbers], [verdicts[i] for i in numbers], part)
        scope.update(zip(numbers, confirmed, strict=True))
    found = {verdict["status"] for verdict in verdicts}
    require_same(status, next((s for s in ("violated", "unknown") if s in found), "proved"), "the claim's status")
    return Confirmed([scope[i] for i in covered], status == "proved", assumptions_of(subject, props))


def _properties(subject: Subject, spec: list[Any]) -> list[Property]:
    try:
        props = load_properties([property_from_description(description) for description in spec])
        for prop in props:
            prop.require_fit(subject)
    except InputError as error:
        raise Rejected(f"the claim's properties do not fit the domain: {error}") from None
    return props


def confirm_part(subject: Subject, props: Sequence[Property], verdicts: Sequence[Any], part: Json) -> list[str]:
    """A sentence for each property on what was confirmed."""
    proofs, loop, sentences = part["proofs"], None, []
    require(isinstance(proofs, list) and len(proofs) == len(props), "a part does not have one proof for each property")
    if part["reachable"] is not None:
        require(all(prop.over == "reachable" for prop in props), "a reachable set is given for another scope")
        noise, *others = (prop.noise_in(subject.space) for prop in props)
        require(all(other == noise for other in others), "one reachable set is given for different noise")
        loop = Loop(subject, subject.domain.require_dynamics("The certificate"), noise, part["reachable"])
    for prop, verdict, proof in zip(props, verdicts, proofs, strict=True):
        try:
            sentences.append(f"{prop.name}: {_confirm_property(subject, prop, verdict, proof, loop)}")
        except Rejected as fault:
            raise Rejected(f"in the property {prop.name[:200]!r}, {fault}") from None
    return sentences


def _confirm_property(subject: Subject, prop: Property, verdict: Any, proof: Any, loop: Loop | None) -> str:
    require(isinstance(verdict, dict) and verdict.get("name") == prop.name, "the verdict is not about it")
    require(verdict.keys() >= _BLANK.keys(), "the verdict is incomplete")
    if proof is None and verdict == _BLANK | {"name": prop.name}:
        return "unknown; nothing is claimed."
    if prop.over != "reachable":
        return confirm_always(subject, prop, verdict, proof)
    steps = None
    if (witness := verdict["witness"]) is not None:
        require(prop.at_least is None, "no trace can show a probability")
        steps = confirm_witness(subject, subject.domain.require_dynamics("The certificate"), prop, witness)
    if proof is None or loop is None:
        require(steps is not None and proof is None, "there is no proof")
        found, sentence = {"status": "violated"}, "its trace replays; other states were not examined"
    elif prop.eventually is None:
        found, sentence = _always(subject, prop, loop, proof, steps)
    else:
        game = Avoidance(loop, prop.condition(subject.space, subject.action))
        if prop.at_least is None:
            found, sentence = _eventually(game, prop.within, proof, steps)
        else:
            stated = verdict["probability"]
            status, bracket = confirm_probability(game, prop.at_least, prop.within, stated, proof)
            found, sentence = {"status": status, "probability": stated}, f"the probability is {bracket}"
    require_same(verdict, _BLANK | {"name": prop.name, "vacuous": False, "witness": witness} | found, "the verdict")
    return f"{found['status']}; {sentence}."


def _always(subject: Subject, prop: Property, loop: Loop, proof: Any, steps: int | None) -> tuple[Json, str]:
    require(proof == {}, "the proof holds more than the reachable set")
    premise, condition = prop.premise(subject.space, subject.action), prop.condition(subject.space, subject.action)
    scope = loop.action >= 0 if premise.uses_action or condition.uses_action else np.ones(len(loop.action), bool)
    relevant = scope & loop.holds(premise)
    failing = loop.owner[relevant & ~loop.holds(condition)]
    shortest = int(loop.depth[failing].min()) if len(failing) else None
    require(steps == shortest, f"a trace of {shortest} steps breaks it, and the witness is missing or longer")
    found = _counted(loop.count(failing)) | {"vacuous": not relevant.any()}
    sentence = f"it fails in {found['violations']:,} of {loop.count(loop.owner[scope]):,} reachable states"
    return found, sentence + ", vacuously: `when` holds in none" * found["vacuous"]


def _eventually(game: Avoidance, within: int | None, proof: Any, steps: int | None) -> tuple[Json, str]:
    listed, distance = fields(proof, "the proof", "steps", "distance")
    late = game.late(game.ranking(listed, "steps", game.goal, np.maximum, np.maximum), within)
    require(late.any() == (steps is not None) == (distance is not None), "it fails, but lacks its witness or distances")
    if steps is not None:
        distance = vector(distance, "the distances", game.loop.size, 0, game.never)
        sound = not distance[game.loop.initial].any() and (distance[game.target] <= distance[game.source] + 1).all()
        require(sound, "the distances are not lower bounds")
        shortest = distance[game.open[game.open >= game.loop.acting]].min(
            initial=game.never if within is None else within
        )
        require(
            steps <= shortest, "the witness is not shown to be as short as any trace that ends or runs out of steps"
        )
    return _counted(int(late.sum())), f"it fails from {late.sum():,} of {len(late):,} initial states"


def _counted(violations: int) -> Json:
    return {"status": "violated" if violations else "proved", "violations": violations}
