"""Decides an `always` property over the valid states or over the reals, with the CEGAR loop."""

import logging
import math
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.claims.vnnlib.query import DOMAIN_NAME
from stache_verify.engines.branch.tree import OPEN, leaves
from stache_verify.engines.cover.boxes import boxes_of
from stache_verify.engines.cover.goal import Refuted
from stache_verify.engines.cover.last_look import last_look
from stache_verify.engines.cover.loop import Cegar
from stache_verify.engines.cover.meter import Meter
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.exhaustive.pairs import compare_with_enumeration
from stache_verify.engines.goals.readings import Readings
from stache_verify.engines.goals.scope_text import describe_scope, largest_cells
from stache_verify.engines.goals.violations import NoViolation, Violation
from stache_verify.kernel.arrays import Ranks
from stache_verify.kernel.covers.splits import Entry
from stache_verify.results.proof import Verdict
from stache_verify.results.status import Status
from stache_verify.runtime.budget import STOPS, Hopeless
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space.listing import TooHard, count_states, estimate_states

log = logging.getLogger("stache_verify")

COUNTED_STATES = 2_000_000  # violations are counted if at most this many true states could be bad
_MEASURING = 0.02  # the share of the time for measuring how much of an undecided scope is proved
_VACUITY_CELLS = 10_000
_PROPOSED_STATES = 500  # the most states that Z3 is asked to count one by one
_TABLE, _BOUNDED_TABLE = 10_000_000, 200_000  # the most entries in a table of noisy readings, without and with bounds


@dataclass(frozen=True)
class Search:
    violation: Violation | None
    violations: int | None  # the number of violations, if the cover was completed
    cover: list[Entry]
    reason: str | None  # why the search stopped short
    only_queries: str | None  # why bounds could not be used
    failing: Ranks | None  # the true states that `violations` counts


def search(
    rule: Rule,
    size: int | None,
    counting: bool,
    most_asked: float = math.inf,
    cells: float | None = None,
    sparse: bool = False,
    float32_only: bool = False,
) -> Search:
    """Find a violation of the rule, or a cover that proves it.

    `size` is the number of true states that could be bad, or None if there are too many to count. With `counting`, the
    search goes on after a violation, to count them all. `cells` limits splitting over the reals.
    """
    budget = rule.subject.budget
    goal = NoViolation(rule, counting, most_asked, float32_only)
    loop = Cegar(goal, budget, sparse)
    method, failing, reason = loop.refiner.method, None, None
    if rule.space.has_reals and method.only_queries is not None:
        on_grid = "" if rule.subject.domain.name == DOMAIN_NAME else ', or stay on the grid (over = "valid")'
        raise InputError(
            f"A claim between the grid points needs a network that we can read, but {method.only_queries}. Queries "
            f"cannot cover every real number: give the network itself in a form that we can read{on_grid}."
        )
    if cells is not None:
        loop.refiner.most_postponed = cells
    goal.certified_in_part = rule.space.has_reals
    with suppress(Refuted):
        try:
            bounded = method.bounds_scope(size) and not sparse
            if rule.noise.total and not rule.space.has_reals:
                rule.add_groups(_BOUNDED_TABLE if bounded else _TABLE)
            with _progress(loop.refiner.meter, rule, size, bounded, most_asked):
                loop.close(0, rule.frame.whole, bounded)
            failing = goal.victims()
        except STOPS as stop:
            reason = budget.stopped_by(stop)
            if isinstance(stop, Hopeless) and not counting:
                last_look(rule.frame, rule, budget, lambda states: goal.judge(states, goal.ask(states)))
    groups = [["groups", [group.columns for group in rule.groups]]] if rule.groups else []
    violations = None if failing is None else len(failing)
    return Search(goal.violation, violations, [*groups, *loop.tree.entries()], reason, method.only_queries, failing)


def _progress(meter: Meter, rule: Rule, size: int | None, bounded: bool, most: float) -> AbstractContextManager[Pace]:
    """The progress meter. Under noise its total is too low, since more states are queried than can be bad."""
    if bounded:
        return meter.by_volume()
    if size is None:
        size = estimate_states(rule.space, rule.possible, rule.subject.budget.tick)
    return meter.by_states(min(size or math.inf, most))


def decide_always(
    subject: Subject, prop: Property, cross_check: bool, found: Search | None = None
) -> tuple[Verdict, Json]:
    """The verdict and its proof. If the search for this property was made already, `found` is its result."""
    rule, premise = Rule.of(subject, prop)
    subject.budget.stage(f"proving {prop.name!r}")
    measuring = _MEASURING * max(subject.budget.seconds_left, 0)
    size, sparse = _size(rule)
    scope = describe_scope(premise)
    float32_only = subject.domain.name == DOMAIN_NAME  # a VNN-LIB witness must be the exact input tensor
    found = found or search(rule, size, counting=size is not None, sparse=sparse, float32_only=float32_only)
    if found.only_queries and size is None:
        log.info(f"No bounds were used for {prop.name!r}, only queries: {found.only_queries}.")
    if size == 0 and prop.when is None:
        log.warning(f"The property {prop.name!r} holds in every valid state, whatever the policy does.")
    proof: Json = {"cover": found.cover if found.violations is not None else None, "example": None, "vacuity": None}
    if found.violation is None and found.violations is None:
        if not rule.space.has_reals:
            return Verdict(prop.name, Status.UNKNOWN, reason=found.reason, scope=scope), proof
        entries, cells = leaves(found.cover, rule.frame.whole)
        left = np.array([entry[0] == "open" for entry in entries])
        partial = {
            "proved_share": premise.share(cells[~left], cells[left], measuring),
            "undecided": largest_cells(premise, rule.noise, cells[left]),
        }
        verdict = Verdict(prop.name, Status.UNKNOWN, reason=found.reason, scope=scope, **partial)  # type: ignore[arg-type]
        return verdict, proof | {"cover": found.cover if verdict.proved_share else [OPEN]}

    vacuous: bool | None = False
    if found.violation is None:
        vacuous, proof = _vacuity(premise, proof)
    agreement = (
        compare_with_enumeration(rule, premise, found.violations)
        if cross_check and not rule.space.has_reals
        else "skipped"
    )
    status = Status.PROVED if found.violation is None else Status.VIOLATED
    witness = found.violation.as_witness(subject) if found.violation else None
    verdict = Verdict(prop.name, status, vacuous, found.violations, None, witness, None, scope, agreement)
    return replace(verdict, failing=found.failing), proof


def _size(rule: Rule) -> tuple[int | None, bool]:
    """The number of true states that could be bad (None if too many), and whether it took Z3 to find them."""
    if rule.space.has_reals:
        return None, False
    budget = rule.subject.budget
    try:
        size = count_states(rule.space, rule.possible, COUNTED_STATES, budget.tick, patient=False)
    except TooHard:
        from stache_verify.engines.smt.solver import count_few

        few = count_few(rule.space, rule.possible.root, _PROPOSED_STATES, budget)
        return few, few is not None
    return size if size <= COUNTED_STATES else None, False


def _example(premise: Rule) -> Violation | None:
    """Over the reals, evidence against vacuity: the middle of a box of the scope, if `when` holds there."""
    if not premise.space.has_reals:
        return None
    lo, hi = boxes_of(premise.possible, premise.hull) or (end[None] for end in premise.hull)
    return Readings(premise).in_float32((lo[0] + hi[0]) // 2) if len(lo) else None


def _vacuity(premise: Rule, proof: Json) -> tuple[bool | None, Json]:
    """Whether the property is vacuous (None if a short search cannot tell), and the proof with the evidence added."""
    if premise.prop.when is None and premise.space.valid.trivial:  # never vacuous, so no example is needed
        return False, proof
    if (example := _example(premise)) is not None:
        return False, proof | {"example": example.as_witness(premise.subject).to_dict()}
    # On a grid, if `when` does not refer to the action, the first query settles it.
    size = None if premise.bad.uses_action or premise.space.has_reals else 0
    found = search(premise, size, counting=False, most_asked=2 * COUNTED_STATES, cells=_VACUITY_CELLS, sparse=size == 0)
    if found.violation is not None:
        return False, proof | {"example": found.violation.as_witness(premise.subject).to_dict()}
    return (None, proof) if found.violations is None else (True, proof | {"vacuity": found.cover})
