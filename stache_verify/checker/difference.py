"""Confirms a `diff` certificate by working out the whole claim again from its proof and the two policies."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stache_verify.checker.closed_loop import Loop, fields
from stache_verify.checker.cover import Cover
from stache_verify.checker.rejection import Confirmed, grid_state, require, require_same, unpack_states
from stache_verify.claims.document import Json
from stache_verify.claims.rows import ROUNDED, Rows
from stache_verify.claims.subject import Subject
from stache_verify.runtime import limits
from stache_verify.space.arrays import Ints, Mask, States, distinct
from stache_verify.space.cells import Cells, Frame, volume
from stache_verify.space.expression import Expression
from stache_verify.space.listing import count_states
from stache_verify.space.noise import Noise
from stache_verify.tables.logs import read_log


@dataclass
class _Found:
    scope: str
    assumptions: list[str]
    states: int | None = None
    changes: Counter[tuple[int, int]] = field(default_factory=Counter)
    at_most: int | None = None  # None if `changes` are all there are
    witness: tuple[Json, int, int] | None = None


def confirm_difference(subject: Subject, claim: Json, proof: Json) -> Confirmed:
    require(len(subject.oracles) == 2, "a diff is about two policies")
    require(claim["over"] in _SCOPES, "claim.over is unknown")
    require(claim["when"] is None or isinstance(claim["when"], str), "claim.when is not an expression")
    space = subject.space
    when = Expression.always(space.factors) if claim["when"] is None else space.expression(claim["when"], "claim.when")
    found = _SCOPES[claim["over"]](subject, when, claim, proof)
    least = sum(found.changes.values())
    most = least if found.at_most is None else found.at_most
    require((found.witness is not None) == (least > 0), "a witness is given just when a change is counted")
    name, witness = subject.action_name, None
    if found.witness is not None:
        state, old, new = found.witness
        require(old != new, "the policies agree on the witness")
        witness = {"state": state, "old": name(old), "new": name(new)}
    expected = {
        "status": "changed" if least else "unknown" if most else "same",
        "over": claim["over"],
        "when": claim["when"],
        "states": found.states,
        "changed": least if least == most else None,
        "changed_at_least": least,
        "changed_at_most": most,
        "changes": [{"old": name(a), "new": name(b), "count": n} for (a, b), n in sorted(found.changes.items())],
        "witness": witness,
    }
    require_same(claim, expected, "claim")
    return Confirmed(_sentences(found.scope, expected), most == 0, found.assumptions)


def _over_valid(subject: Subject, when: Expression, claim: Json, proof: Json) -> _Found:
    space, scope = subject.space, subject.space.valid & when
    found = _Found("the valid states", subject.assumptions())
    if claim["states"] is not None:
        found.states = count_states(space, scope, tick=subject.budget.tick)
    if proof.get("identical") is True:
        fields(proof, "the proof", "identical")
        old, new = subject.identities()
        require(old["pinned"] and new["pinned"], "the policies' hashes do not cover all that decides an action")
        require(old["sha256"] == new["sha256"] and old["encoding"] == new["encoding"], "the policies are not identical")
        return found
    tree, packed = fields(proof, "the proof", "cover", "examples")
    found.changes, undecided = _covered(subject, scope, tree)
    found.at_most = sum(found.changes.values()) + undecided
    if found.states is not None:
        found.at_most = min(found.at_most, found.states)
    if len(examples := space.unrank(unpack_states(space, packed, "the set of examples"))):
        require(scope.holds(examples).all(), "an example is not in the scope")
        found.changes = _changes(_answers(subject, examples))
        require(sum(found.changes.values()) == len(examples), "the policies agree on an example")
    if claim["witness"] is not None:
        state = grid_state(space, claim["witness"]["state"], "claim.witness.state")
        require(scope.holds(state[None])[0], "the witness is not in the scope")
        found.witness = _replayed(subject, state)
    found.assumptions = subject.assumptions()  # asking an opaque policy may add one
    return found


def _covered(subject: Subject, scope: Expression, tree: Any) -> tuple[Counter[tuple[int, int]], int]:
    """The changes in the closed cells, and at most how many states of the scope the open ones hold."""
    changes: Counter[tuple[int, int]] = Counter()

    def accept(cells: Cells, possible: list[Mask]) -> None:
        require(all((mask.sum(axis=1) == 1).all() for mask in possible), "a bounded cell allows several actions")
        old, new = (mask.argmax(axis=1) for mask in possible)
        inside = scope.over(*cells.box).must
        require(inside[old != new].all(), "a bounded cell of changes is not wholly in the scope")
        for a, b in {(a, b) for a, b in zip(old.tolist(), new.tolist(), strict=True) if a != b}:
            changes[a, b] += volume(subject.space, *cells[(old == a) & (new == b)].box)

    cover = Cover(tree, Frame(subject.space), 0, scope, subject.oracles)
    cover.confirm(accept, lambda _, actions: changes.update(_changes(actions)), partial=True)
    left = cover.leaves["open"].cells
    return changes, volume(subject.space, *left[scope.over(*left.box).may].box)


def _over_reachable(subject: Subject, when: Expression, claim: Json, proof: Json) -> _Found:
    (listed,) = fields(proof, "the proof", "reachable")
    require(isinstance(listed, list) and len(listed) == 2, "the proof does not have a reachable set for each policy")
    space, dynamics = subject.space, subject.domain.require_dynamics("The certificate")
    loops = [
        Loop(Subject(subject.domain, (oracle,), subject.budget), dynamics, Noise.within(space, 0), reached)
        for oracle, reached in zip(subject.oracles, listed, strict=True)
    ]
    states = space.unrank(distinct(np.concatenate([loop.ranks[: loop.acting] for loop in loops])))
    states = states[when.holds(states)]
    actions = _answers(subject, states)
    scope = "the states in which either policy, on its own, acts"
    found = _Found(scope, [*subject.assumptions(), dynamics.origin], len(states), _changes(actions))
    if found.changes:
        found.witness = _replayed(subject, states[(actions[:, 0] != actions[:, 1]).argmax()])
    return found


def _over_rows(subject: Subject, when: Expression, claim: Json, proof: Json) -> _Found:
    (table,) = fields(proof, "the proof", "rows")
    columns = fields(table, "the table of rows", *subject.space.names)
    require(all(isinstance(column, list) for column in columns), "the table of rows has a column that is not a list")
    rows = Rows.of(subject, read_log(table, subject.space, with_actions=False))
    require(rows.describe() == table, "a row is outside the domain, or is not written as a certificate writes it")
    require(when.holds_between(rows.values).all(), "a row does not meet `when`")
    actions = np.column_stack([rows.actions(oracle) for oracle in subject.oracles])
    assumptions = subject.assumptions(grid=False) + [ROUNDED] * any(map(rows.rounded_for, subject.oracles))
    found = _Found("the rows that the certificate lists, wherever they came from", assumptions, len(rows))
    found.changes = _changes(actions)
    if found.changes:
        row = int((actions[:, 0] != actions[:, 1]).argmax())
        old, new = (rows.replay(oracle, row) for oracle in subject.oracles)
        found.witness = rows.state(row), old, new
    return found


_SCOPES = {"valid": _over_valid, "reachable": _over_reachable, "rows": _over_rows}


def _answers(subject: Subject, states: States) -> Ints:
    return np.column_stack([oracle.ask(states) for oracle in subject.oracles])


def _changes(actions: Ints) -> Counter[tuple[int, int]]:
    old, new = actions[actions[:, 0] != actions[:, 1]].T
    pairs, counts = np.unique(old * limits.ACTIONS + new, return_counts=True)
    return Counter({divmod(pair, limits.ACTIONS): n for pair, n in zip(pairs.tolist(), counts.tolist(), strict=True)})


def _replayed(subject: Subject, state: States) -> tuple[Json, int, int]:
    old, new = (int(oracle.replay(state[None])[0]) for oracle in subject.oracles)
    return subject.space.state(state), old, new


def _sentences(scope: str, claim: Json) -> list[str]:
    where = "" if claim["when"] is None else f", where {' '.join(claim['when'].split())}"
    size = "not counted" if claim["states"] is None else f"{claim['states']:,}"
    if claim["status"] == "same":
        finding = "The two policies take the same action in each."
    elif claim["changed"] is not None:
        finding = f"The action changes in {claim['changed']:,} of them."
    else:
        least, most = claim["changed_at_least"], claim["changed_at_most"]
        finding = f"The action changes in at least {least:,} and at most {most:,} of them: bounds only."
    return [f"Compared: {scope}{where} ({size}).", finding]
