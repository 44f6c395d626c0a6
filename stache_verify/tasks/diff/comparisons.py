"""Two policies compared over each kind of scope, with the proof that the checker needs for it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.checker.core import confirm_own, confirming
from stache_verify.claims.document import Json, make_certificate, pack_states
from stache_verify.claims.numbered_rows import NumberedRows, replay_assumption
from stache_verify.claims.rows import ROUNDED, Rows, written_rows
from stache_verify.claims.subject import Subject
from stache_verify.engines.brackets.changes import tightened_difference
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.cover.method import is_large_comparison
from stache_verify.engines.goals.difference import Tally, scope_size
from stache_verify.engines.goals.extreme import bracket_extremes
from stache_verify.engines.goals.moves import Moves, MovesSeen, forms_of
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.kinds.deviation import claim_of, on_both
from stache_verify.kernel.kinds.extreme import confirm_extremes
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.rounding import rounded_down
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.diff import ChangedState, Estimate
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.batches import in_batches
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from stache_verify.tables.logs import Log
from stache_verify.tasks.audit.own_terms import unnumbered
from stache_verify.tasks.diff.estimate import estimate_changed

log = logging.getLogger("stache_verify")

_ROWS_SHARE = 0.4  # the share of the time left for comparing rows that the checker must run again, once or twice
_GLANCE = 0.02  # the share of the default effort spent on bounding a deviation that no gate asks for
# A certificate lowers a found deviation by this share of the outputs' size, since other machines round differently.
_OTHER_MACHINES = 2.0**-18


@dataclass(frozen=True)
class Comparison:
    over: str  # as a certificate has it: valid, reachable, rows or reals
    assumptions: Sequence[str]
    proof: Json | str  # the certificate's proof, or a text that says why there is no certificate
    size: int | None = None  # how many states or rows the scope has
    tally: Tally = field(default_factory=Tally)
    at_most: int | None = None  # the most states that may have changed
    witness: ChangedState | None = None
    seed: States | None = None  # the witness on the grid
    reason: str | None = None  # why the count is not exact
    members: States | Rows | None = None  # the scope, where it is listed
    outside: int = 0
    moves: Moves | None = None  # how far the outputs moved: for controls, and for scores if that was asked for
    estimate: Estimate | None = None
    numbered: Subject | None = None  # for policies with memory: the subject of `members`, whose rows have numbers

    @property
    def doubt(self) -> tuple[float, float]:
        """The width of the bracket on the changed count, then of that on the deviation. Less is a better result."""
        count = math.inf if self.at_most is None else self.at_most - self.tally.total
        return count, 0 if self.moves is None else self.moves.proved.max() - self.moves.found.max()

    @property
    def changed(self) -> int | None:
        return self.at_most if self.at_most == self.tally.total else None

    @property
    def status(self) -> Status:
        return Status.CHANGED if self.tally.total else Status.SAME if self.at_most == 0 else Status.UNKNOWN

    def claim(self, subject: Subject, when: str | None) -> Json:
        names, witness = subject.change_names, self.witness
        return {
            "status": self.status.value,
            "over": self.over,
            "when": when,
            "states": self.size,
            "changed": self.changed,
            "changed_at_least": self.tally.total,
            "changed_at_most": self.at_most,
            "changes": [
                {"old": names(*pair)[0], "new": names(*pair)[1], "count": count}
                for pair, count in sorted(self.tally.counts.items())
            ],
            "witness": witness and {"state": witness.state, "old": witness.old, "new": witness.new},
        } | subject.stated_tolerance()

    def certificate(self, subject: Subject, when: str | None) -> Json:
        """The certificate, after the checker has confirmed it; empty if there is none."""
        if isinstance(self.proof, str):
            return {}
        certificate = make_certificate("diff", subject, self.claim(subject, when), self.assumptions, self.proof)
        confirm_own(subject, certificate)
        return certificate


@dataclass(frozen=True)
class RealComparison(Comparison):
    """Over the reals nothing is counted. The claim is about the deviation."""

    stated: Json = field(default_factory=dict)

    @property
    def status(self) -> Status:
        return Status(self.stated["status"])

    @property
    def doubt(self) -> tuple[float, float]:
        return self.status == "unknown", super().doubt[1]

    def claim(self, subject: Subject, when: str | None) -> Json:
        return self.stated


def premise(space: Space, when: str | None) -> Condition:
    """The condition of --when."""
    if when is None:
        return Condition.always(space.factors)
    if not isinstance(when, str):
        raise InputError(f'`when` is {str(when)[:80]}. Give an expression in quotes, such as "x < 3".')
    return space.expression(when, "--when")


def identical(subject: Subject) -> bool:
    """Whether the hashes show that both policies act alike everywhere."""
    old, new = subject.oracles
    pinned = old.policy.pinned and new.policy.pinned
    return pinned and old.policy.sha256 == new.policy.sha256 and old.encoder.name == new.encoder.name


def over_reals(
    subject: Subject, when: str | None, limits: Sequence[Fraction] | None, gate: Sequence[Fraction] | None = None
) -> Comparison:
    """Bracket how far the two policies' outputs can differ. The status is "same" if each is within its `limits`.

    The search stops once it is known whether `gate` (the limits of --max-deviation), or else `limits`, are kept.
    """
    space = subject.space.over_reals()
    for oracle in subject.oracles if space.has_reals else ():
        if oracle.encoder.encode_between(space.floats(np.zeros((1, len(space)), np.int64))) is None:
            raise InputError(f"The {oracle.encoder.name} encoding has only grid states. Leave --over reals out.")
    scope, weights, controls = premise(space, when), _weights(subject), subject.domain.controls
    estimate = None if controls and subject.tolerance is None else estimate_changed(subject, space, scope)
    extremes = bracket_extremes(subject.oracles, space, scope, weights, gate or limits)
    moves, stated = Moves.of(subject, space, extremes), []
    for place, (extreme, outputs) in enumerate(zip(extremes.found, extremes.outputs, strict=True)):
        # `check` may run on a machine that rounds otherwise, so the lower end that is claimed is a little lower.
        # If the value that was found exceeds its limit, the claimed one still does.
        if outputs is not None:
            lowered = extreme.at_least - _OTHER_MACHINES * float((np.abs(weights[place]) @ (1 + np.abs(outputs))).max())
            past = math.inf if limits is None else math.nextafter(rounded_down(limits[place]), math.inf)
            extreme = extreme._replace(at_least=max(lowered, past if extreme.at_least >= past else 0.0))
        stated.append(extreme)
    texts = None if limits is None else list(map(exact_text, limits))
    claim = claim_of(controls.names if controls else (), stated, when, texts)
    witnesses = [None if extreme.witness is None else extreme.witness.tolist() for extreme in stated]
    return RealComparison(
        "reals",
        replace(subject, tolerance=None).assumptions(grid=False),
        {"cover": extremes.cover, "witnesses": witnesses},
        size=0 if stated[0].at_most == -math.inf else None,
        witness=moves.witness if claim["status"] == "changed" else None,
        reason=extremes.reason,
        moves=moves,
        estimate=None if controls and claim["status"] == "same" else estimate,
        stated=claim,
    )


def _weights(subject: Subject) -> Floats:
    return on_both(forms_of(subject), [oracle.policy.score_sign for oracle in subject.oracles])


def _bounded_moves(subject: Subject, when: Condition, limit: Fraction | None) -> Moves:
    """The deviation on a grid that is too large to list, after the kernel has confirmed it."""
    space, weights = subject.space, _weights(subject)
    limits, effort = (None, _GLANCE) if limit is None else ([limit] * len(weights), 1)
    with subject.budget.sharing(0.1 if limit is None else 0.75):
        extremes = bracket_extremes(subject.oracles, space, when, weights, limits, effort)
    with confirming(subject) as world:
        confirm_extremes(world, space, when, weights, extremes.found, extremes.cover)
    return Moves.of(subject, space, extremes)


def over_valid(subject: Subject, when: Condition, limit: Fraction | None = None) -> Comparison:
    """Compare on every valid state. Here and in the other scopes, `limit` is that of --max-deviation."""
    space, scope, seen = subject.space, subject.space.valid & when, MovesSeen(subject, limit)
    size = scope_size(subject, scope)
    if identical(subject):
        return Comparison("valid", subject.assumptions(), {"identical": True}, size, at_most=0, moves=seen.moves(None))
    large = is_large_comparison(size)
    estimate = estimate_changed(subject, space, when) if large else None
    bounded = _bounded_moves(subject, when, limit) if large and seen.wanted else None
    found, cells = tightened_difference(subject, scope, seen)
    queried = all(entry[0] in ("split", "outside", "queried") for entry in found.cover)
    moves = seen.moves(None if queried else found.reason or "not every state was run")
    if moves is not None and bounded is not None:
        moves = moves if queried else bounded.joined(moves)
    proof = {"cover": found.cover, "examples": pack_states(space.rank(found.examples))}
    return Comparison(
        "valid",
        subject.assumptions(),
        proof if cells is None else {"cells": cells},
        size=found.size,
        tally=found.tally,
        at_most=found.at_most,
        witness=None if found.witness is None else _replayed(subject, found.witness),
        seed=found.witness,
        reason=found.reason,
        moves=moves,
        estimate=None if found.tally.total == found.at_most else estimate,
    )


def over_reachable(subject: Subject, when: Condition, limit: Fraction | None = None) -> Comparison:
    space, dynamics = subject.space, subject.domain.require_dynamics("--over reachable")
    graphs = [explore(replace(subject, oracles=(o,)), dynamics, Sensors.within(space, 0)) for o in subject.oracles]
    states = np.concatenate([graph.states(np.flatnonzero(~graph.ended)) for graph in graphs])
    states = states[np.unique(space.key(states), return_index=True)[1]]
    states = states[when.holds(states)]
    found = Comparison("reachable", [*subject.assumptions(), dynamics.origin], {})
    found = _one_by_one(subject, states, found, graphs[0].stopped or graphs[1].stopped, limit)
    return found if found.reason else replace(found, proof={"reachable": [graph.describe() for graph in graphs]})


def over_log(subject: Subject, when: Condition, source: Log, limit: Fraction | None = None) -> Comparison:
    """Compare on the rows of a log. The checker must run off-grid rows again, so time is kept back for that."""
    on_grid = not subject.has_memory and (source.values == subject.space.floats(source.states)).all()
    with subject.budget.sharing(1 if on_grid or source.stopped else _ROWS_SHARE):
        return (_with_memory if subject.has_memory else _over_rows)(subject, when, source, limit)


def _over_rows(subject: Subject, when: Condition, source: Log, limit: Fraction | None) -> Comparison:
    rows = Rows.of(subject, source)
    if outside := len(source.values) - len(rows):
        problem = f"{source.label}: {outside:,} of {len(source.values):,} rows are outside the domain"
        if not len(rows) and not source.stopped:
            raise InputError(f"{problem}. Give the domain that they come from, or widen it.")
        log.warning(f"{problem}, and are not compared.")
    rows = rows[when.holds_between(rows.values)]
    rounded = [ROUNDED] if any(map(rows.rounded_for, subject.oracles)) else []
    found = Comparison("rows", subject.assumptions(grid=False) + rounded, {}, outside=outside)
    found = _one_by_one(subject, rows, found, source.stopped, limit)
    return found if found.reason else replace(found, proof=_listed(rows.space, rows.values))


def _with_memory(subject: Subject, when: Condition, source: Log, limit: Fraction | None) -> Comparison:
    """Compare policies with memory. The proof lists every row, since rows outside the scope change the memory too."""
    numbered = NumberedRows.of(subject, source)
    found = _over_rows(numbered.subject, when, numbered.log, limit)
    proof = found.proof if isinstance(found.proof, str) else _listed(subject.space, source.values)
    if not isinstance(proof, str) and isinstance(found.members, Rows):
        episodes = [rows.tolist() for rows in numbered.episodes]
        proof |= {"episodes": episodes, "compared": found.members.states[:, -1].tolist()}
    rounded, moves = [ROUNDED] if ROUNDED in found.assumptions else [], found.moves
    return replace(
        found,
        tally=replace(found.tally, parts=[(states[:, :-1], actions) for states, actions in found.tally.parts]),
        witness=found.witness and unnumbered(subject, found.witness),
        seed=None,
        proof=proof,
        assumptions=[*subject.assumptions(grid=False), *rounded, replay_assumption(len(numbered.episodes))],
        moves=moves and moves._replace(witness=moves.witness and unnumbered(subject, moves.witness)),
        numbered=numbered.subject,
    )


def _listed(space: Space, values: Floats) -> Json | str:
    """The proof that lists these rows, or why there is none."""
    if not len(values):
        return "no row is in the scope. Widen --when."
    if values.size > limits.CERTIFIED_READINGS:
        count, limit = values.size, limits.CERTIFIED_READINGS
        return f"it would list the rows, and their {count:,} values pass the limit of {limit:,}. Give fewer rows."
    return {"rows": written_rows(space, values)}


def _one_by_one(
    subject: Subject, members: Any, found: Comparison, stopped: str | None, limit: Fraction | None
) -> Comparison:
    """Ask both policies about as many states or `Rows` as the budget allows. `stopped` says why some are missing."""
    budget, seen, parts, reason = subject.budget, MovesSeen(subject, limit), [np.zeros((0, 2), np.int64)], None
    of_rows = isinstance(members, Rows)
    budget.stage("comparing")
    try:
        for part in in_batches(budget, Pace(len(members), "states", per_query=1 / 2)):
            batch = members[part]
            if isinstance(batch, Rows):
                budget.spend(2 * int((~batch.on_grid).sum()))  # the oracles count only grid states
            parts.append(seen.in_rows(batch) if isinstance(batch, Rows) else seen.in_states(batch))
    except STOPS as stop:
        reason = budget.stopped_by(stop)
    states, actions, tally = members.states if of_rows else members, np.concatenate(parts), Tally()
    tally.add(states[: len(actions)], actions)
    reason = stopped or reason
    found = replace(found, members=members, tally=tally, reason=reason, moves=seen.moves(reason))
    if reason:
        found = replace(found, proof=f"the comparison was cut short ({reason}). Give it a larger budget.")
    if not stopped:
        found = replace(found, size=len(states), at_most=tally.total + len(states) - len(actions))
    if not tally.total:
        return found
    first = int((actions[:, 0] != actions[:, 1]).argmax())
    if not of_rows:
        return replace(found, witness=_replayed(subject, states[first]), seed=states[first])
    witness = _replayed_row(subject, members, first, actions[first])
    return replace(found, witness=witness, seed=None if members.beyond[first] else states[first])


def _replayed_row(subject: Subject, rows: Rows, row: int, actions: Ints) -> ChangedState:
    old, new = (rows.answer(oracle, row) for oracle in subject.oracles)
    if not subject.differ(old, new) or not (subject.tolerance or [old.action, new.action] == actions.tolist()):
        raise not_deterministic(f"the row {rows.state(row)}")
    return ChangedState(rows.state(row), subject.answer_name(old), subject.answer_name(new))


def _replayed(subject: Subject, state: States) -> ChangedState:
    old, new = (subject.answer_name(oracle.answer(state)) for oracle in subject.oracles)
    return ChangedState(subject.space.state(state), old, new)
