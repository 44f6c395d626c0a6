"""How each property fared under a retraining. It got worse if any state violates it that did not before."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.checker.core import confirming
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.closed_loop.finite.verdicts import witness_among
from stache_verify.engines.closed_loop.plant.samples import SampledRuns
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.new_violations import find_new_violation
from stache_verify.engines.goals.true_states import TrueStates
from stache_verify.kernel.arrays import Floats, Ranks
from stache_verify.kernel.kinds.regression import confirm_no_new_violation
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.results.diff import PropertyChange, Trend
from stache_verify.results.proof import Proof, ProofContext, Verdict, Witness
from stache_verify.results.status import Status
from stache_verify.runtime.budget import STOPS
from stache_verify.tasks.diff.comparisons import identical
from stache_verify.tasks.prove import prove_properties

_PROBABILITY_DIGITS = 1e-8  # a verdict's probability is certified to within this
_WITNESS_SECONDS = 10.0  # the most overtime for building the witness of a state that is known to fail
_STARTS = 3  # the most initial states of a plant from which a proof for the old policy is tried


class _Finding(NamedTuple):
    trend: Trend
    newly_violating: int | None = None
    witness: Witness | None = None
    reason: str | None = None


# The old policy's decided proofs, by their properties' names, so that each later policy need not repeat them.
OldProofs = dict[tuple[str, ...], Proof]


def property_groups(props: Sequence[Property]) -> list[list[Property]]:
    """The properties in groups that are proved together.

    Those about runs form one group, since they share their search, and each other property stands alone. Those over
    the reals come last, since they may use up all their time.
    """
    of_runs = [prop for prop in props if prop.over == "reachable"]
    others = sorted((prop for prop in props if prop.over != "reachable"), key=lambda prop: prop.over == "reals")
    return [*([of_runs] if of_runs else []), *([prop] for prop in others)]


def property_changes(
    subject: Subject, props: Sequence[Property], known: OldProofs
) -> tuple[list[PropertyChange], list[str]]:
    """One group of properties proved for both policies, and what the verdicts assume."""
    budget, changes, names = subject.budget, [], tuple(prop.name for prop in props)
    old, new = (replace(subject, oracles=(oracle,)) for oracle in subject.oracles)
    proofs = [_proved(new, props)]  # first, since a proof for the new policy passes the gate by itself
    proofs.insert(0, known.get(names) or _proved(old, props))
    if all(verdict.status != "unknown" for verdict in proofs[0].properties):
        known[names] = proofs[0]
    for place, (prop, before, after) in enumerate(zip(props, *(proof.properties for proof in proofs), strict=True)):
        if after.status == "proved":
            found = _Finding({"proved": "kept", "violated": "fixed"}.get(before.status, "unknown"), 0)  # type: ignore[arg-type]
        elif after.status == "unknown":
            found = _Finding("unknown")
        elif before.status == "proved":
            found = _Finding("broke", after.violations, after.witness)
        elif identical(subject):
            found = _Finding("still violated", 0)
        else:
            budget.stage(f"comparing the violations of {prop.name!r}")
            try:
                with budget.optional() if budget.unlimited else budget.sharing(1 / (len(props) - place)):
                    found = _compared(old, new, prop, before, after)
            except STOPS as stop:
                found = _Finding("unknown", reason=budget.stopped_by(stop))
        changes.append(
            PropertyChange(prop.name, before.status, after.status, found.trend, before, after, prop, *found[1:])
        )
    return changes, [*proofs[0].assumptions, *proofs[1].assumptions]


def _proved(subject: Subject, props: Sequence[Property]) -> Proof:
    """Prove the properties. If they need bounds that the policy lacks, give "unknown" where `prove` would raise."""
    if props[0].over == "reals" and (space := props[0].space_of(subject.space)).has_reals:
        try:
            subject.oracle.wiring(space)
        except Unreadable as why:
            verdict = Verdict(props[0].name, Status.UNKNOWN, reason=f"the policy has no bounds, since {why}")
            return Proof(Status.UNKNOWN, (verdict,), (), 0, {}, ProofContext.of(subject, spec=tuple(props)))
    return prove_properties(subject, props)


def _compared(old: Subject, new: Subject, prop: Property, before: Verdict, after: Verdict) -> _Finding:
    """Whether a violation got worse, given that the new policy violates the property and the old is not proved."""
    if prop.at_least is not None:
        return _by_probability(before.probability, after.probability)
    if prop.is_about_plant(new) and after.witness is not None:
        return _by_starts(old, new, prop, after.witness)
    if before.violations is not None and before.failing is not None and after.failing is not None:
        newly, whole = np.setdiff1d(after.failing, before.failing), after.violations is not None
        if len(newly):
            return _Finding("worse", len(newly) if whole else None, _witness(new, prop, newly))
        if whole:
            return _Finding("still violated" if after.violations == before.violations else "better", 0)
    if prop.over == "reachable":
        return _Finding("unknown", reason="the budget ended before all reachable states were explored")
    found = find_new_violation(old, new, prop, after.witness)
    if isinstance(found, Witness):
        return _Finding("worse", witness=found)
    with confirming(new) as world:
        confirm_no_new_violation(own_world(old), world, prop.describe(), found)
    return _Finding("still violated", 0)


def _by_probability(old: float | None, new: float | None) -> _Finding:
    """The trend of a probability. A value of 0 is exact; any other is known only to `_PROBABILITY_DIGITS`."""
    if old is None or new is None:
        return _Finding("unknown", reason="the two probabilities are not known closely enough")
    if new >= old:
        return _Finding("better" if new > old + 2 * _PROBABILITY_DIGITS else "still violated")
    if new == 0 or new < old - 2 * _PROBABILITY_DIGITS:
        return _Finding("worse")
    return _Finding("unknown", reason=f"the probability seems to fall by {old - new:.1g}, which is within its rounding")


def _witness(new: Subject, prop: Property, newly: Ranks) -> Witness | None:
    """A witness for a newly failing state. If that takes too long, only the state, with no action or trace."""
    first = new.space.unrank(newly[:1])
    with suppress(*STOPS), new.budget.overtime(_WITNESS_SECONDS):
        if prop.over == "reachable":
            graph = explore(new, new.domain.require_dynamics("The property"), prop.noise_in(new.space))
            found = witness_among(new, graph, prop, newly)
        else:
            states = TrueStates(Rule.of(new, prop)[0])
            found = states.witness(first[0], states.failures(first, thorough=True)[1][0])
        if found is not None:
            return found
    return Witness(new.space.state(first[0]), None)


def _by_starts(old: Subject, new: Subject, prop: Property, witness: Witness) -> _Finding:
    """Look for a start of the plant from which the property is proved for the old policy and fails for the new."""
    before, after = SampledRuns(old, prop, witness), SampledRuns(new, prop, witness)
    starts = after.starts[after.broken() & ~before.broken()]
    for start in starts[:: len(starts) // _STARTS + 1]:
        if _from_start(old, prop, start).status == "proved" and (found := _from_start(new, prop, start).witness):
            return _Finding("worse", witness=found)
    return _Finding("unknown", reason="a plant's failing starts cannot be listed; narrow `initial` or mend the policy")


def _from_start(subject: Subject, prop: Property, start: Floats) -> Verdict:
    domain = copy.copy(subject.domain)
    domain.plant = plant = copy.copy(domain.plant)
    assert plant is not None
    plant.initial = tuple((Fraction(value), Fraction(value)) for value in start.tolist())
    plant.parameters = dict(zip(plant.parameters, plant.initial[len(plant.space) :], strict=True))
    named = replace(prop, name=f"{prop.name}, from {start.tolist()}")  # a checkpoint tells proofs apart by the name
    return prove_properties(replace(subject, domain=domain), [named]).properties[0]
