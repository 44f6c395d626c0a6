"""Steps 9 and 10: a `prove` claim. Its proof has parts, and the properties of a part may share one reachable set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import extras
from ..properties import StatedProperty, described
from ..reading import Confirmed, Json, Rejected, fields, list_of, require, require_same
from ..world import World
from .always import UNKNOWN, confirm_always

_EDGE = "Misreadings past the domain's edge are left out."
_VACUITY = {
    True: "It holds only vacuously: `when` is true nowhere in its scope.",
    None: "Vacuity is undecided: `when` was not shown to be true anywhere in its scope.",
}


def confirm_proof(world: World, claim: Json, proof: object) -> Confirmed:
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


def confirm_part(world: World, spec: Sequence[Json], verdicts: Sequence[Json], part: Json) -> list[tuple[Json, str]]:
    """For each property, the verdict that was confirmed, and the same in words."""
    proofs, loop = part["proofs"], None
    one_each = isinstance(proofs, list) and len(proofs) == len(spec)
    require(one_each, "a part does not have one proof for each property")
    if "plant" in world.domain and any(stated.get("over") == "reachable" for stated in spec):
        require(len(spec) == 1 and part["reachable"] is None, "a plant's property shares its part")
        with _naming(spec[0]["name"]):
            return [extras.runs.confirm_runs(world, spec[0], verdicts[0], proofs[0])]
    props = [StatedProperty(world, stated) for stated in spec]
    if part["reachable"] is not None:
        shared = all(prop.over == "reachable" and prop.noise == props[0].noise for prop in props)
        require(shared, "one reachable set is given for another scope, or for different noise")
        loop = extras.closed_loop.Loop(world, world.policies[0], props[0].noise, part["reachable"])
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
    world: World, prop: StatedProperty, verdict: Json, proof: Any, loop: "extras.closed_loop.Loop | None"
) -> str:
    blank = UNKNOWN | {"name": prop.name, "witness": None}
    require(verdict.keys() >= blank.keys(), "the verdict is incomplete")
    if proof is None and verdict == blank:
        return "unknown; nothing is claimed."
    if prop.over != "reachable" and "violating_share" in verdict:
        rest = {key: verdict[key] for key in verdict.keys() - {"violating_share"}}
        shown = {key: proof[key] for key in proof.keys() - {"share"}}
        sentence = confirm_always(world, prop, rest, shown)
        return f"{sentence} {extras.shares.confirm_share(world, prop, verdict, proof['share'])}"
    if prop.over != "reachable":
        return confirm_always(world, prop, verdict, proof)
    return extras.reachable.confirm_reachable(world, prop, verdict, proof, loop)
