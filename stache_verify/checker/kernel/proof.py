"""Steps 9 and 10: a `prove` claim. The properties of a part share one reachable set, or none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .always import UNKNOWN, confirm_always
from .closed_loop import Avoidance, Loop
from .plant.verdicts import confirm_runs, is_about_runs
from .probability import confirm_probability
from .properties import Property, described
from .reading import Confirmed, Json, Rejected, fields, list_of, require, require_same, vector
from .shares import confirm_share
from .traces import confirm_trace
from .world import World

_EDGE = "Misreadings past the domain's edge are left out."
_VACUITY = {
    True: "It holds only vacuously: `when` is true nowhere in its scope.",
    None: "Vacuity is undecided: `when` was not shown to be true anywhere in its scope.",
}


def confirm_proof(world: World, claim: Any, proof: Any) -> Confirmed:
    status, verdicts, spec = fields(claim, "the claim", "status", "properties", "spec")
    require(list_of(spec, dict) and spec, "the claim lists no properties")
    one_each = list_of(verdicts, dict) and len(verdicts) == len(spec)
    require(one_each, "the claim does not have one verdict for each property")
    (parts,) = fields(proof, "the proof", "parts")
    require(isinstance(parts, list), "the proof has no parts")
    members = [fields(part, "a part", "properties", "reachable", "proofs")[0] for part in parts]
    require(all(list_of(numbers, int) and numbers for numbers in members), "a part is empty")
    covered = sorted(number for numbers in members for number in numbers)
    require(covered == list(range(len(spec))), "the parts do not cover each property once")
    confirmed: dict[int, tuple[Json, str]] = {}
    for numbers, part in zip(members, parts, strict=True):
        stated, claimed = [spec[i] for i in numbers], [verdicts[i] for i in numbers]
        confirmed.update(zip(numbers, confirm_part(world, stated, claimed, part), strict=True))
    verdicts, sentences = zip(*(confirmed[number] for number in covered), strict=True)
    found = {verdict["status"] for verdict in verdicts}
    worst = next(word for word in ("violated", "unknown", "proved") if word in found)
    require_same(status, worst, "the claim's status")
    scope = list(map(_line, spec, verdicts, sentences))
    return Confirmed(scope, worst == "proved", claim | {"properties": list(verdicts)})


def _line(stated: Json, verdict: Json, sentence: str) -> str:
    if verdict["status"] == "proved" and verdict["vacuous"] is not False:
        sentence += f" {_VACUITY[verdict['vacuous']]}"
    return described(stated, sentence)


def confirm_part(
    world: World, spec: Sequence[Json], verdicts: Sequence[Json], part: Json
) -> list[tuple[Json, str]]:
    """For each property, the verdict that was confirmed, and the same in words."""
    proofs, loop = part["proofs"], None
    one_each = isinstance(proofs, list) and len(proofs) == len(spec)
    require(one_each, "a part does not have one proof for each property")
    if any(is_about_runs(world, stated) for stated in spec):
        require(len(spec) == 1 and part["reachable"] is None, "a plant's property shares its part")
        with _naming(spec[0]["name"]):
            return [confirm_runs(world, spec[0], verdicts[0], proofs[0])]
    props = [Property(world, stated) for stated in spec]
    if part["reachable"] is not None:
        shared = all(prop.over == "reachable" and prop.noise == props[0].noise for prop in props)
        require(shared, "one reachable set is given for another scope, or for different noise")
        loop = Loop(world, world.policies[0], props[0].noise, part["reachable"])
    confirmed = []
    for prop, verdict, proof in zip(props, verdicts, proofs, strict=True):
        with _naming(prop.name):
            sentence = _confirm_property(world, prop, verdict, proof, loop)
        sentence += f" {_EDGE}" if prop.stops_at_edge(world.version) else ""
        confirmed.append((verdict, sentence))
    return confirmed


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Rejected as fault:
        raise type(fault)(f"in the property {name[:200]!r}, {fault}") from None


def _confirm_property(
    world: World, prop: Property, verdict: Json, proof: Any, loop: Loop | None
) -> str:
    blank = UNKNOWN | {"name": prop.name, "witness": None}
    require(verdict.keys() >= blank.keys(), "the verdict is incomplete")
    if proof is None and verdict == blank:
        return "unknown; nothing is claimed."
    if prop.over != "reachable" and "violating_share" in verdict:
        rest = {key: verdict[key] for key in verdict.keys() - {"violating_share"}}
        shown = {key: proof[key] for key in proof.keys() - {"share"}}
        sentence = confirm_always(world, prop, rest, shown)
        return f"{sentence} {confirm_share(world, prop, verdict, proof['share'])}"
    if prop.over != "reachable":
        return confirm_always(world, prop, verdict, proof)
    witness, stated, steps = verdict["witness"], verdict["probability"], None
    if witness is not None:
        require(prop.at_least is None, "no trace can show a probability")
        steps = confirm_trace(world, prop, witness)
    if proof is None or loop is None:
        require(steps is not None and proof is None, "there is no proof")
        found: Json = {"status": "violated"}
        sentence = "its trace replays; other states were not examined"
    elif not prop.eventually:
        found, sentence = _always(prop, loop, proof, steps)
    elif prop.at_least is None:
        found, sentence = _eventually(Avoidance(loop, prop.condition), prop.within, proof, steps)
    else:
        game = Avoidance(loop, prop.condition)
        status, bracket = confirm_probability(game, prop.at_least, prop.within, stated, proof)
        found, sentence = {"status": status, "probability": stated}, f"the probability is {bracket}"
    require_same(verdict, blank | {"vacuous": False, "witness": witness} | found, "the verdict")
    return f"{found['status']}; {sentence}."


def _always(prop: Property, loop: Loop, proof: Any, steps: int | None) -> tuple[Json, str]:
    require(proof == {}, "the proof holds more than the reachable set")
    scope = (loop.action >= 0) | (not (prop.premise & prop.condition).uses_action)
    relevant = scope & loop.holds(prop.premise)
    failing = loop.owner[loop.holds(prop.premise & ~prop.condition)]
    shortest = int(loop.depth[failing].min()) if len(failing) else None
    fault = f"a trace of {shortest} steps breaks it, and the witness is missing or longer"
    require(steps == shortest, fault)
    count, vacuous = loop.count(failing), not relevant.any()
    sentence = f"it fails in {count:,} of {loop.count(loop.owner[scope]):,} reachable states"
    if loop.acting < loop.size:
        sentence += "; runs can end, and nothing is claimed after that"
    return _counted(count) | {"vacuous": vacuous}, sentence


def _eventually(
    game: Avoidance, within: int | None, proof: Any, steps: int | None
) -> tuple[Json, str]:
    listed, distance = fields(proof, "the proof", "steps", "distance")
    late, loop = game.late(game.steps(listed), within), game.loop
    complete = late.any() == (steps is not None) == (distance is not None)
    require(complete, "it fails, but lacks its witness or distances")
    if steps is not None:
        distance = vector(distance, "the distances", loop.size, 0, game.never)
        slow = (distance[game.target] <= distance[game.source] + 1).all()
        require(slow and not distance[loop.initial].any(), "the distances are not lower bounds")
        ends = distance[game.open[game.open >= loop.acting]]
        shortest = ends.min(initial=game.never if within is None else within)
        require(steps <= shortest, "the witness is not shown to be as short as any that ends")
    count = int(late.sum())
    return _counted(count), f"it fails from {count:,} of {len(late):,} initial states"


def _counted(violations: int) -> Json:
    return {"status": "violated" if violations else "proved", "violations": violations}
