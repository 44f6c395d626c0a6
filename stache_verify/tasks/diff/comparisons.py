"""Two policies compared over each kind of scope, with the proof that the checker needs for it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.checker.core import confirm_own
from stache_verify.claims.document import Json, make_certificate, pack_states
from stache_verify.claims.rows import ROUNDED, Rows
from stache_verify.claims.subject import Subject
from stache_verify.engines.brackets.changes import tightened_difference
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.goals.difference import Tally, scope_size
from stache_verify.kernel.arrays import BATCH, Ints, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.diff import ChangedState
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.tables.logs import Log

log = logging.getLogger("stache_verify")

_FIRST_LOOK = 64  # states in the first batch; later ones grow, so that an early stop wastes little


@dataclass(frozen=True)
class Comparison:
    over: str  # as a certificate has it: valid, reachable or rows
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


def premise(subject: Subject, when: str | None) -> Condition:
    if when is None:
        return Condition.always(subject.space.factors)
    if not isinstance(when, str):
        raise InputError(f'`when` is {str(when)[:80]}. Give an expression in quotes, such as "x < 3".')
    return subject.space.expression(when, "--when")


def identical(subject: Subject) -> bool:
    old, new = subject.oracles
    pinned = old.policy.pinned and new.policy.pinned
    return pinned and old.policy.sha256 == new.policy.sha256 and old.encoder.name == new.encoder.name


def over_valid(subject: Subject, when: Condition) -> Comparison:
    space, scope = subject.space, subject.space.valid & when
    if identical(subject):
        size = scope_size(subject, scope)
        return Comparison("valid", size, Tally(), 0, None, None, None, {"identical": True}, subject.assumptions())
    found, cells = tightened_difference(subject, scope)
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
    )


def over_reachable(subject: Subject, when: Condition) -> Comparison:
    space, dynamics = subject.space, subject.domain.require_dynamics("--over reachable")
    graphs = [explore(replace(subject, oracles=(o,)), dynamics, Sensors.within(space, 0)) for o in subject.oracles]
    states = np.concatenate([graph.states(np.flatnonzero(~graph.ended)) for graph in graphs])
    states = states[np.unique(space.key(states), return_index=True)[1]]
    states = states[when.holds(states)]
    actions, reason = _answers(subject, len(states), lambda part: subject.compare(states[part]))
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
    )


def over_rows(subject: Subject, when: Condition, source: Log, stopped: str | None = None) -> Comparison:
    """Compare on the rows of a log. If it or the rollouts that made it were cut short, `stopped` says why."""
    rows = Rows.of(subject, source)
    if outside := len(source.values) - len(rows):
        problem = f"{source.label}: {outside:,} of {len(source.values):,} rows are outside the domain"
        if not len(rows) and not stopped:
            raise InputError(f"{problem}. Give the domain that they come from, or widen it.")
        log.warning(f"{problem}, and are not compared.")
    rows = rows[when.holds_between(rows.values)]

    def ask(part: slice) -> Ints:
        subject.budget.spend(2 * int((~rows[part].on_grid).sum()))  # the oracles count only grid states
        return rows[part].compare(subject)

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
        _cut_short(reason) if reason else _listed(rows),
        subject.assumptions(grid=False) + ([ROUNDED] if any(map(rows.rounded_for, subject.oracles)) else []),
        rows,
        outside,
    )


def _listed(rows: Rows) -> Json | str:
    if not len(rows):
        return "no row is in the scope. Widen --when."
    if rows.values.size > limits.CERTIFIED_READINGS:
        count, limit = rows.values.size, limits.CERTIFIED_READINGS
        return f"it would list the rows, and their {count:,} values pass the limit of {limit:,}. Give fewer rows."
    return {"rows": rows.describe()}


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
