"""`prove`: a verdict on each property, with a certificate for all of them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Unpack

from stache_verify.checker.core import confirming
from stache_verify.claims.document import Json, make_certificate
from stache_verify.claims.property import Property, assumptions_of, is_vnnlib, load_properties
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.closed_loop.finite.verdicts import decide
from stache_verify.kernel.kinds.proof import confirm_part
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.call import FOR_EACH_POLICY
from stache_verify.results.proof import Proof, ProofContext, Verdict, overall
from stache_verify.results.status import Status
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike
from stache_verify.runtime.turns import in_turns
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, parsing_properties, prepare, sources_in
from stache_verify.tasks.common.percentages import read_share
from stache_verify.tasks.common.vnnlib import from_vnnlib
from stache_verify.tasks.log_scope import rows_in_scope, with_log_rows

log = logging.getLogger("stache_verify")

Group = dict[int, Property]  # properties, keyed by their positions in the file

_VERDICTS_TIME = 0.75  # the verdicts' share of the budget when `gap` is given; the rest is for violating shares


@dataclass(frozen=True)
class Part:
    """Verdicts and proofs for properties that share one graph of reachable states, or for one that needs no graph."""

    group: Group
    verdicts: list[Verdict]
    proofs: list[Json | None]
    reachable: Json | None = None

    def describe(self) -> Json:
        return {"properties": list(self.group), "reachable": self.reachable, "proofs": self.proofs}


@recorded
def prove(
    policy: Any,
    domain: Any,
    spec: Any,
    *,
    cross_check: bool = True,
    states: Any = None,
    gap: float | str | None = None,
    violations: bool | PathLike = False,
    **inputs: Unpack[Inputs],
) -> Proof:
    """Prove or refute each property. `spec` is the path of a TOML file, or a list of dicts with the same keys.

    It may also be the path of a VNN-LIB file, and `domain` is then None. If that declares several networks, `policy`
    is a list of them. `states` is a log, whose rows in each property's scope are counted. With `gap`, each `always`
    property over valid states or the reals, and each of a plant's runs, gets its `violating_share`, bracketed to within
    that. With `violations=True` the result has `violating_states` to retrain on; given a path, they are written there.
    """
    width = read_share(gap, "--gap")
    sources = sources_in(policy)
    if is_vnnlib(spec):
        if inputs.get("lowest"):
            raise InputError("VNN-LIB speaks of the network's outputs, and of no action. Leave --lowest out.")
        sources, domain, spec = from_vnnlib(spec, sources, domain, inputs)
        inputs = {**inputs, **dict.fromkeys(FOR_EACH_POLICY)}  # type: ignore[typeddict-item]
    elif domain is None:
        raise InputError("Properties in TOML are about a domain. Give --domain; only a .vnnlib file needs none.")
    if len(sources) > 1:
        raise InputError("Only a VNN-LIB 2.0 file can be about several networks. Give one; `diff` compares two.")
    props = load_properties(spec)
    subject = prepare(sources, domain, inputs, on_grid=False)
    props = [prop.spelled_out(subject.space) for prop in props]
    with parsing_properties(subject.budget):
        for prop in props:
            prop.require_fit(subject)
    counted = None if states is None else rows_in_scope(subject, props, states)  # a bad log is refused before the work
    proof = prove_properties(subject, props, cross_check, width)
    if counted is not None:
        proof = with_log_rows(proof, *counted)
    if violations:
        from stache_verify.tasks.violating_states import violating_states

        proof = replace(proof, violating_states=tuple(violating_states(subject, proof)))
        if violations is not True:
            proof.save_violations(violations)
    return proof


def prove_properties(
    subject: Subject, props: Sequence[Property], cross_check: bool = True, gap: Fraction | None = None
) -> Proof:
    """`prove`, for tasks that have a subject already."""
    for prop in props:
        prop.require_provable(subject)
    queries = subject.oracle.queries
    with subject.budget.sharing(1 if gap is None else _VERDICTS_TIME):
        parts = list(_decided(subject, props, cross_check))
    if gap is not None:
        parts = _with_shares(subject, parts, float(gap))
    return certified(subject, props, parts, queries)


def certified(subject: Subject, props: Sequence[Property], parts: list[Part], queries: int) -> Proof:
    """Have the checker confirm the parts, and build the result. `queries` is the oracle's count before the search."""
    parts = list(_confirmed(subject, parts))
    found = {number: verdict for part in parts for number, verdict in zip(part.group, part.verdicts, strict=True)}
    verdicts = tuple(found[number] for number in range(len(props)))
    for verdict in verdicts:
        if verdict.vacuous:
            log.warning(f"The property {verdict.name!r} is vacuous: `when` holds nowhere in its scope.")
    status, assumptions = overall(verdict.status for verdict in verdicts), assumptions_of(subject, props)
    claim = {
        "status": status.value,
        "properties": [verdict.claim() for verdict in verdicts],
        "spec": [prop.describe() for prop in props],
    }
    certificate = make_certificate("prove", subject, claim, assumptions, {"parts": [part.describe() for part in parts]})
    spent = subject.oracle.queries - queries
    context = ProofContext.of(subject, spec=tuple(props))
    return Proof(status, verdicts, tuple(assumptions), spent, certificate, context)


def _decided(subject: Subject, props: Sequence[Property], cross_check: bool) -> Iterator[Part]:
    """Decide every property. Those over the reals or a plant come last, since they may use up the whole budget."""
    groups: dict[Sensors, Group] = {}
    for number, prop in enumerate(props):
        if prop.over == "reachable" and not prop.is_about_plant(subject):
            groups.setdefault(prop.noise_in(subject.space), {})[number] = prop
    jobs = [
        partial(_in_closed_loop, subject, noise, groups[noise])
        for noise in sorted(groups, key=lambda noise: noise.total)
    ]
    for number, prop in sorted(enumerate(props), key=lambda pair: pair[1].over == "reals"):
        if prop.over != "reachable":
            jobs.append(partial(_in_open_loop, subject, number, prop, cross_check))
    last = None
    of_plant = {number: prop for number, prop in enumerate(props) if prop.is_about_plant(subject)}
    if of_plant and subject.domain.plant is not None:
        last = partial(_on_plant, subject, subject.domain.plant, of_plant)
    for parts in in_turns(subject.budget, jobs, lambda parts: _worth(parts[0].verdicts), last):
        yield from parts


def _worth(verdicts: Sequence[Verdict]) -> float:
    """Ranks attempts at the same properties: 1 for each decided verdict, and its proved share for each unknown one."""
    return sum((v.proved_share or 0) if v.status is Status.UNKNOWN else 1 for v in verdicts)


def _on_plant(subject: Subject, plant: Plant, group: Group) -> list[Part]:
    from stache_verify.engines.closed_loop.plant.verdicts import decide_runs

    decided = zip(group.items(), decide_runs(subject, plant, [*group.values()]), strict=True)
    return [Part({number: prop}, [verdict], [proof]) for (number, prop), (verdict, proof) in decided]


def _in_open_loop(subject: Subject, number: int, prop: Property, cross_check: bool) -> list[Part]:
    from stache_verify.engines.goals.always import decide_always

    try:
        verdict, proof = decide_always(subject, prop, cross_check)
    except STOPS as stop:
        return [_unknown({number: prop}, subject.budget.stopped_by(stop))]
    return [Part({number: prop}, [verdict], [proof])]


def _in_closed_loop(subject: Subject, noise: Sensors, group: Group) -> list[Part]:
    try:
        graph = explore(subject, subject.domain.require_dynamics("A property over reachable states"), noise)
    except STOPS as stop:
        return [_unknown(group, subject.budget.stopped_by(stop))]

    def decided(prop: Property) -> tuple[Verdict, Json | None]:
        subject.budget.stage(f"deciding {prop.name!r}")
        try:
            return decide(subject, graph, prop)
        except STOPS as stop:
            return Verdict(prop.name, Status.UNKNOWN, reason=subject.budget.stopped_by(stop)), None

    found = in_turns(subject.budget, [partial(decided, prop) for prop in group.values()], lambda pair: _worth(pair[:1]))
    verdicts, proofs = [verdict for verdict, _ in found], [proof for _, proof in found]
    return [Part(group, verdicts, proofs, graph.describe() if any(proof is not None for proof in proofs) else None)]


def _with_shares(subject: Subject, parts: list[Part], gap: float) -> list[Part]:
    from stache_verify.tasks.shares import with_share

    found = list(parts)
    of_plant = subject.domain.plant is not None
    places = [i for i, part in enumerate(parts) if of_plant or all(p.over != "reachable" for p in part.group.values())]
    if not places:
        log.warning("--gap is for properties over valid states, the reals or a plant's runs, and there is none.")
    for done, place in enumerate(places):
        (prop,), (verdict,), (proof,) = parts[place].group.values(), parts[place].verdicts, parts[place].proofs
        if proof is not None or prop.is_about_plant(subject):
            with subject.budget.sharing(1 / (len(places) - done)):
                verdict, proof = with_share(subject, prop, verdict, proof, gap)
            found[place] = Part(parts[place].group, [verdict], [proof])
    return found


def _confirmed(subject: Subject, parts: list[Part]) -> Iterator[Part]:
    """Have the checker confirm each part. If Ctrl-C stops it, the unconfirmed parts become unknown."""
    stopped = None
    for part in parts:
        if stopped is None:
            try:
                with confirming(subject) as world:
                    claims = [verdict.claim() for verdict in part.verdicts]
                    confirm_part(world, [prop.describe() for prop in part.group.values()], claims, part.describe())
            except STOPS as stop:
                stopped = f"{subject.budget.stopped_by(stop)} before the checker had confirmed the answer"
        yield part if stopped is None else _unknown(part.group, stopped)


def _unknown(group: Group, reason: str) -> Part:
    verdicts = [Verdict(prop.name, Status.UNKNOWN, reason=reason) for prop in group.values()]
    return Part(group, verdicts, [None] * len(group))
