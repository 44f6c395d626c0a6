"""Judging each later policy against the first: the comparison, the properties and the gates, under one budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.results.diff import Gate, NearTies, PropertyChange, Returns
from stache_verify.runtime.turns import in_turns
from stache_verify.tasks.common.scopes import Rollouts
from stache_verify.tasks.diff import gates
from stache_verify.tasks.diff.comparisons import Comparison
from stache_verify.tasks.diff.gates import Limits
from stache_verify.tasks.diff.properties import OldProofs, property_changes, property_groups


@dataclass
class Judgement:
    """What is known of one policy against the first. If a comparison or proof is retried, the better result stays."""

    pair: Subject
    found: Comparison | None = None
    changes: dict[str, PropertyChange] = field(default_factory=dict)  # by the property's name
    assumptions: list[str] = field(default_factory=list)
    returns: Returns | None = None
    stopped: str | None = None  # why the rollouts are unfinished

    def compare(self, compare: Callable[[Subject], Comparison]) -> None:
        found = compare(self.pair)
        self.found = min(found, self.found or found, key=lambda each: each.doubt)

    def prove(self, props: Sequence[Property], proofs: OldProofs) -> None:
        changes, assumptions = property_changes(self.pair, props, proofs)
        self.assumptions += assumptions
        for change in changes:
            if change.trend != "unknown" or change.name not in self.changes or change.new == "proved":
                self.changes[change.name] = change

    def played(self, env: str, old: Rollouts, new: Rollouts) -> None:
        self.returns, self.stopped = gates.returns_of(env, old, new), old.log.stopped or new.log.stopped

    def gates(self, props: Sequence[Property], limits: Limits, ties: NearTies | None = None) -> list[Gate]:
        decided, found = [gates.property_gate(self.changes[prop.name]) for prop in props], self.found
        if found is not None and limits.changed is not None:
            decided.append(gates.changed_gate(found, limits.changed, ties))
        if found is not None and limits.deviation is not None:
            decided.append(gates.deviation_gate(self.pair, found, limits.deviation))
        if limits.return_drop is not None:
            decided.append(gates.return_gate(self.returns, self.stopped, float(limits.return_drop)))
        return decided


def judge(
    series: Subject, props: Sequence[Property], compare: Callable[[Subject], Comparison] | None, comparison_first: bool
) -> list[Judgement]:
    """A judgement for each policy after the first. Without `compare`, only the properties are judged.

    The comparisons and proofs share the time limit in turns, so that one which cannot finish does not use it all. The
    last policy is judged first, since it decides the exit status.
    """
    first, *later = series.oracles
    judgements, jobs, proofs = [Judgement(replace(series, oracles=(first, each))) for each in later], [], OldProofs()
    for judgement in reversed(judgements):
        proving = [partial(judgement.prove, group, proofs) for group in property_groups(props)]
        comparing = [] if compare is None else [partial(judgement.compare, compare)]
        jobs += [*comparing, *proving] if comparison_first else [*proving, *comparing]
    in_turns(series.budget, jobs, lambda _: 0)
    return judgements
