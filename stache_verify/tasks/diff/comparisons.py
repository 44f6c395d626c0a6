"""Two policies compared over each kind of scope, with the proof that the checker needs for it."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from stache_verify.checker.core import confirm_own, confirming
from stache_verify.claims.document import Json, make_certificate, pack_states
from stache_verify.claims.rows import ROUNDED, Rows, written_rows
from stache_verify.claims.subject import Subject
from stache_verify.engines.brackets.changes import tightened_difference
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.cover.method import is_large_comparison
from stache_verify.engines.goals.difference import Tally, scope_size
from stache_verify.engines.goals.extreme import bracket_extremes
from stache_verify.engines.goals.moves import Moves, MovesSeen, forms_of
from stache_verify.kernel.arrays import BATCH, Floats, Ints, States
from stache_verify.kernel.kinds.deviation import claim_of, on_both
from stache_verify.kernel.kinds.extreme import confirm_extremes
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.rounding import rounded_down
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.diff import ChangedState, Estimate
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from stache_verify.tables.logs import Log
from stache_verify.tasks.diff.estimate import estimate_changed

log = logging.getLogger("stache_verify")

_FIRST_LOOK = 64  # states in the first batch; later ones grow, so that an early stop wastes little
_GLANCE = 0.02  # of the default effort, for a deviation that no gate asks for
_OTHER_MACHINES = 2.0**-18  # a certificate lowers a found deviation by this share of the outputs, for their rounding


@dataclass(frozen=True)
class Comparison:
    over: str  # as a certificate has it: valid, reachable, rows or reals
    size: int | None
    tally: Tally
    at_most: int | None
    witness: ChangedState | None
    seed: States | None  # the witness on the grid
    reason: str | None  # why the count is not exact
    proof: Json | str  # or why there is no certificate
    assumptions: Sequence[str]
    members: States | Rows | None = None  # the scope, where it is listed
    outside: int = 0
    moves: Moves | None = None  # for controls, and for scores if their deviation was asked for
    estimate: Estimate | None = None
    numbered: Subject | None = None  # for policies with memory: the subject of `members`, whose rows have numbers

    @property
    def doubt(self) -> tuple[float, float]:
        """How much is left open, of the count and then of the deviation."""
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
    if when is None:
        return Condition.always(space.factors)
    if not isinstance(when, str):
        raise InputError(f'`when` is {str(when)[:80]}. Give an expression in quotes, such as "x < 3".')
    return space.expression(when, "--when")


def identical(subject: Subject) -> bool:
    old, new = subject.oracles
    pinned = old.policy.pinned and new.policy.pinned
    return pinned and old.policy.sha256 == new.policy.sha256 and old.encoder.name == new.encoder.name


def over_reals(
    subject: Subject, when: str | None, limits: Sequence[Fraction] | None, gate: Sequence[Fraction] | None = None
) -> Comparison:
    """Bracket the deviation. `limits` has the most that each may be, for the status "same".

    The search stops once they are decided or, if a `gate` has limits of its own, once those are.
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
        0 if stated[0].at_most == -math.inf else None,
        Tally(),
        None,
        moves.witness if claim["status"] == "changed" else None,
        None,
        extremes.reason,
        {"cover": extremes.cover, "witnesses": witnesses},
        replace(subject, tolerance=None).assumptions(grid=False),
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
    """`limit` is that of a gate on the deviation, here and in the other scopes."""
    space, scope, seen = subject.space, subject.space.valid & when, MovesSeen(subject, limit)
    size = scope_size(subject, scope)
    if identical(subject):
        same = Comparison("valid", size, Tally(), 0, None, None, None, {"identical": True}, subject.assumptions())
        return replace(same, moves=seen.moves(None))
    large = is_large_comparison(size)
    estimate = estimate_changed(subject, space, when) if large else None
    bounded = _bounded_moves(subject, when, limit) if large and seen.wanted else None
    found, cells = tightened_difference(subject, scope, seen)
    queried = all(entry[0] in ("split", "outside", "queried") for entry in found.cover)
    moves = seen.moves(None if queried else found.reason or "not every state was run")
    if moves is not None and bounded is not None:
        moves = moves if queried else bounded.joined(moves)
    witness = None if found.witness is None else _replayed(subject, found.witness)
    proof = {"cover": found.cover, "examples": pack_states(space.rank(found.examples))}
    proof = proof if cells is None else {"cells": cells}
    return Comparison(
        "valid",
        found.size,
        found.tally,
        found.at_most,
        witness,
        found.witness,
        found.reason,
        proof,
        subject.assumptions(),
        moves=moves,
        estimate=None if found.tally.total == found.at_most else estimate,
    )


def over_reachable(subject: Subject, when: Condition, limit: Fraction | None = None) -> Comparison:
    space, dynamics = subject.space, subject.domain.require_dynamics("--over reachable")
    graphs = [explore(replace(subject, oracles=(o,)), dynamics, Sensors.within(space, 0)) for o in subject.oracles]
    states = np.concatenate([graph.states(np.flatnonzero(~graph.ended)) for graph in graphs])
    states = states[np.unique(space.key(states), return_index=True)[1]]
    states = states[when.holds(states)]
    seen = MovesSeen(subject, limit)
    actions, reason = _answers(subject, len(states), lambda part: seen.in_states(states[part]))
    tally, row = _counted(states, actions)
    stopped = graphs[0].stopped or graphs[1].stopped
    reason = stopped or reason
    return Comparison(
        "reachable",
        None if stopped else len(states),
        tally,
        None if stopped else tally.total + len(states) - len(actions),
        None if row is None else _replayed(subject, states[row]),
        None if row is None else states[row],
        reason,
        _cut_short(reason) if reason else {"reachable": [graph.describe() for graph in graphs]},
        [*subject.assumptions(), dynamics.origin],
        states,
        moves=seen.moves(reason),
    )


def over_rows(
    subject: Subject, when: Condition, source: Log, stopped: str | None = None, limit: Fraction | None = None
) -> Comparison:
    """Compare on the rows of a log. If it or the rollouts that made it were cut short, `stopped` says why."""
    rows = Rows.of(subject, source)
    if outside := len(source.values) - len(rows):
        problem = f"{source.label}: {outside:,} of {len(source.values):,} rows are outside the domain"
        if not len(rows) and not stopped:
            raise InputError(f"{problem}. Give the domain that they come from, or widen it.")
        log.warning(f"{problem}, and are not compared.")
    rows, seen = rows[when.holds_between(rows.values)], MovesSeen(subject, limit)

    def ask(part: slice) -> Ints:
        subject.budget.spend(2 * int((~rows[part].on_grid).sum()))  # the oracles count only grid states
        return seen.in_rows(rows[part])

    actions, reason = _answers(subject, len(rows), ask)
    tally, row = _counted(rows.states, actions)
    witness, reason = None, stopped or reason
    if row is not None:
        old, new = (rows.answer(oracle, row) for oracle in subject.oracles)
        if not subject.differ(old, new) or not (subject.tolerance or [old.action, new.action] == actions[row].tolist()):
            raise not_deterministic(f"the row {rows.state(row)}")
        witness = ChangedState(rows.state(row), subject.answer_name(old), subject.answer_name(new))
    return Comparison(
        "rows",
        None if stopped else len(rows),
        tally,
        None if stopped else tally.total + len(rows) - len(actions),
        witness,
        None if row is None or rows.beyond[row] else rows.states[row],
        reason,
        _cut_short(reason) if reason else listed(rows.space, rows.values),
        subject.assumptions(grid=False) + ([ROUNDED] if any(map(rows.rounded_for, subject.oracles)) else []),
        rows,
        outside,
        seen.moves(reason),
    )


def listed(space: Space, values: Floats) -> Json | str:
    """The proof that lists these rows, or why there is none."""
    if not len(values):
        return "no row is in the scope. Widen --when."
    if values.size > limits.CERTIFIED_READINGS:
        count, limit = values.size, limits.CERTIFIED_READINGS
        return f"it would list the rows, and their {count:,} values pass the limit of {limit:,}. Give fewer rows."
    return {"rows": written_rows(space, values)}


def _cut_short(reason: str) -> str:
    return f"the comparison was cut short ({reason}). Give it a larger budget."


def _answers(subject: Subject, count: int, ask: Callable[[slice], Ints]) -> tuple[Ints, str | None]:
    """Both policies' outcomes for as many of the first states as the budget allows, and why that is not all."""
    budget, parts, done = subject.budget, [np.zeros((0, 2), np.int64)], 0

    def both(most: int) -> Ints:
        part = slice(done, done + int(max(1, min(most, budget.queries_left / 2))))
        return ask(part)

    budget.stage("comparing")
    try:
        with budget.following(Pace(count, "states", per_query=1 / 2)) as pace:
            while done < count:
                parts.append(both(min(BATCH, max(_FIRST_LOOK, 4 * done))))
                pace.advance(len(parts[-1]))
                done += len(parts[-1])
    except STOPS as stop:
        return np.concatenate(parts), budget.stopped_by(stop)
    return np.concatenate(parts), None


def _counted(states: States, actions: Ints) -> tuple[Tally, int | None]:
    """The tally of the states that were answered, and the first that changed."""
    tally = Tally()
    tally.add(states[: len(actions)], actions)
    return tally, int((actions[:, 0] != actions[:, 1]).argmax()) if tally.total else None


def _replayed(subject: Subject, state: States) -> ChangedState:
    old, new = (subject.answer_name(oracle.answer(state)) for oracle in subject.oracles)
    return ChangedState(subject.space.state(state), old, new)
