"""Step 11: a `diff` claim is worked out again from its proof and the two policies, and must equal the stated one."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import extras
from ..arrays import Array, Floats, Ints, Mask, States, distinct
from ..cells import SpaceCells
from ..covers.claims import Listed, Obligations, contenders, leading
from ..covers.cover import Cover
from ..factors import Dimension
from ..heads import head_columns
from ..language.conditions import Condition
from ..language.outputs import Outputs
from ..listing import count_states
from ..network.graph import Unreadable
from ..network.wiring import Wiring
from ..queries import TrustedPolicy, action_name, control_names, outputs_of, read_state, read_value
from ..reading import Confirmed, Json, Rejected, fields, list_of, on_one_line, require, require_same, vector
from ..sets import StateSet
from ..tolerance import StatedTolerance
from ..world import MOST_ACTIONS, World


class ShownChanges:
    """The changes of action that have been confirmed so far. It is also a `CoverRule`, which counts every change.

    A state has two outcomes, which differ if its action changes. They are the old and the new action or, for
    controllers, 0 and the move from the old controls to the new (see `tolerance.py`).
    """

    def __init__(self, world: World, scope: Condition, claim: Json) -> None:
        self.world, self.scope = world, scope
        self.tolerance = StatedTolerance(world.controls, claim) if world.controls else None
        self.lists = 1 if world.controls else 2
        self.states: int | None = None  # how many states the scope has, if they were counted
        self.counts: Counter[tuple[int, int]] = Counter()  # by old and new action
        self.at_most: int | None = None  # an upper bound on the number of changes; None if `counts` is complete
        self.witness: Json | None = None

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        if self.tolerance is None:
            pairs = zip(graphs, listed, strict=True)
            return [leading(self.world.sizes, own, graph) for graph, own in pairs]
        each, moves = np.eye(graphs[0].network.width), self._only_outcome(listed[0])
        claims = self.tolerance.claims(moves, np.hstack((-each, each)), np.zeros(len(each)))
        try:
            # Proofs up to version 2 were found without `gaps` (see `twins.py`), and are checked the same way.
            both = graphs[0].beside(graphs[1], gaps=self.world.version > 2)
            return [Obligations.linear(both, claims)]
        except Unreadable as why:
            raise Rejected(f"a cell is marked bounded, but {why}") from None

    def _only_outcome(self, listed: Listed) -> Ints:
        """The one outcome that each cell allows. A cell that allows several is rejected."""
        fault, sizes = "a bounded cell allows several actions", self.world.sizes
        if self.tolerance is not None:
            require(all(len(moves) == 1 for moves in listed), fault)
            return np.array(listed, np.int64)[:, 0]
        heads = [contenders(sizes, listed)[0][:, head] for head in head_columns(sizes)]
        require(all((possible.sum(axis=1) == 1).all() for possible in heads), fault)
        return np.asarray(np.ravel_multi_index([head.argmax(axis=1) for head in heads], sizes))

    def pairs(self, listed: list[Listed]) -> tuple[Ints, Ints]:
        new = self._only_outcome(listed[-1])
        return self._only_outcome(listed[0]) if self.tolerance is None else 0 * new, new

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        old, new = self.pairs(listed)
        inside = self.scope.over(cells.lo, cells.hi).must
        require(inside[old != new].all(), "a bounded cell of changes is not wholly in the scope")
        for a, b in set(zip(old[old != new].tolist(), new[old != new].tolist(), strict=True)):
            self.counts[a, b] += cells[(old == a) & (new == b)].volume()

    def outcomes(self, states: States) -> Ints:
        if self.tolerance is None:
            return np.column_stack([policy.act(states) for policy in self.world.policies])
        return _from_zero(self.tolerance.moves(*(outputs_of(p, states) for p in self.world.policies)))

    def outcomes_on_rows(self, rows: Floats) -> Ints:
        if self.tolerance is None:
            return np.column_stack([p.act_on_rows(rows, False) for p in self.world.policies])
        return _from_zero(self.tolerance.moves(*(_on_rows(p, rows) for p in self.world.policies)))

    def queried(self, states: States | Floats, outcomes: Ints) -> None:
        old, new = outcomes[outcomes[:, 0] != outcomes[:, 1]].T
        pairs, counts = np.unique(old * MOST_ACTIONS + new, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self.counts[divmod(pair, MOST_ACTIONS)] += count

    def ask(self, states: States) -> States:
        """Ask both policies about these states, count the changes, and return the states whose action changes."""
        outcomes = self.outcomes(states)
        self.queried(states, outcomes)
        return states[outcomes[:, 0] != outcomes[:, 1]]

    def replay(self, state: States) -> None:
        alone = [
            (policy.outputs_alone if self.tolerance else policy.act_alone)(state[None])
            for policy in self.world.policies
        ]
        self.show(self.world.space.state(state), *alone)

    def show(self, state: Json, old: Array, new: Array) -> None:
        """Record the witness. `old` and `new` are each policy's action or controls there, as a batch of one."""
        name: Callable[[World, Any], Any] = action_name
        differs = old != new
        if self.tolerance is not None:
            differs, name = self.tolerance.moves(Outputs.exactly(old), Outputs.exactly(new)), control_names
        require(differs[0], "the policies agree on the witness")
        self.witness = {"state": state, "old": name(self.world, old[0]), "new": name(self.world, new[0])}

    def names(self, old: int, new: int) -> Json:
        both = self.tolerance.names(new) if self.tolerance else [action_name(self.world, own) for own in (old, new)]
        return dict(zip(("old", "new"), both, strict=True))


class _SlabOutcomes(ShownChanges):
    """The rule for slabs. It only records their old and new outcomes, since `_confirm_cuts` does the counting."""

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        self.found = self.pairs(listed)


def _from_zero(moves: Ints) -> Ints:
    return np.column_stack((0 * moves, moves))


def _on_rows(policy: TrustedPolicy, rows: Floats) -> Outputs:
    low, high = policy.outputs_on_rows(rows, False)
    return Outputs(low, high, lambda some: policy.outputs_on_rows(rows[some], True)[0])


def confirm_difference(world: World, claim: Json, proof: Json) -> Confirmed:
    if claim["over"] == "reals":
        return extras.deviation.confirm_deviation(world, claim, proof)
    require(claim["over"] in [*_SCOPES], "claim.over is unknown")
    confirm, _ = _SCOPES[claim["over"]]
    found = confirm(world, world.space.condition(claim["when"], "claim.when"), claim, proof)
    least = found.counts.total()
    most = least if found.at_most is None else found.at_most
    require((found.witness is not None) == (least > 0), "a witness and a change go together")
    changes = sorted(found.counts.items())
    due = {
        "status": "changed" if least else "unknown" if most else "same",
        "over": claim["over"],
        "when": claim["when"],
        "states": found.states,
        "changed": least if least == most else None,
        "changed_at_least": least,
        "changed_at_most": most,
        "changes": [found.names(*pair) | {"count": count} for pair, count in changes],
        "witness": found.witness,
    }
    lines = sentences(due)
    if found.tolerance is not None:
        due |= found.tolerance.stated
        lines.insert(1, found.tolerance.sentence)
    require_same(claim, due, "claim")
    return Confirmed(lines, most == 0, claim)


def _over_valid(world: World, when: Condition, claim: Json, proof: Json) -> ShownChanges:
    space, found = world.space, ShownChanges(world, world.space.valid & when, claim)
    if claim["states"] is not None:
        found.states = count_states(space, found.scope, world.tick, world.patient)
    if proof.keys() == {"identical"} and proof["identical"] is True:
        old, new = world.policies
        pinned = old.pinned and new.pinned
        require(pinned, "the policies' hashes do not cover all that decides an action")
        same = old.sha256 == new.sha256 and old.encoding == new.encoding
        require(same, "the policies are not identical")
        return found
    if proof.keys() == {"cells"}:
        _confirm_cuts(found, proof["cells"])
    else:
        _confirm_cover(found, *fields(proof, "the proof", "cover", "examples"))
    if claim["witness"] is not None:
        state = read_state(space, claim["witness"]["state"], "claim.witness.state")
        require(found.scope.holds(state[None])[0], "the witness is not in the scope")
        found.replay(state)
    return found


def _confirm_cover(found: ShownChanges, tree: object, packed: object) -> None:
    """The cover bounds the number of changes from both sides. Listed examples, if any, replace its lower bound."""
    space = found.world.space
    cover = Cover(found.world, tree, SpaceCells.whole(space), found.scope)
    cover.confirm(found, partial=True)
    left = cover.leaves["open"].cells
    most = found.counts.total() + left[found.scope.over(left.lo, left.hi).may].volume()
    found.at_most = most if found.states is None else min(most, found.states)
    listed = StateSet(space, packed, "the set of examples")
    if listed.size:
        found.counts.clear()
    for examples in (space.unrank(ranks) for _, ranks in listed.batches()):
        require(found.scope.holds(examples).all(), "an example is not in the scope")
        require(len(found.ask(examples)) == len(examples), "the policies agree on an example")


def _confirm_cuts(found: ShownChanges, tree: object) -> None:
    """Step 15: count the changes from cells that are cut into slabs. A state is marked if its action changes."""

    def changed(states: States) -> Mask:
        found.queried(states, outcomes := found.outcomes(states))
        return np.asarray(outcomes[:, 0] != outcomes[:, 1])

    cuts = extras.cuts.Cuts(found.world, tree, SpaceCells.whole(found.world.space), found.scope)
    cuts.ask(changed)
    rule = _SlabOutcomes(found.world, found.scope, found.tolerance.stated if found.tolerance else {})
    cuts.confirm(np.arange(len(cuts.rows)), rule)
    if len(cuts.rows):
        old, new = rule.found
        require(((old != new) == cuts.kinds).all(), "a slab is of the wrong kind")
        for slab in np.flatnonzero((old != new) & cuts.sure[cuts.rows] & (cuts.amounts > 0)):
            found.counts[int(old[slab]), int(new[slab])] += cuts.amounts[slab]
    most = cuts.bracket(1)[1]
    found.at_most = most if found.states is None else min(most, found.states)


def _over_reachable(world: World, when: Condition, claim: Json, proof: Json) -> ShownChanges:
    space, (listed,) = world.space, fields(proof, "the proof", "reachable")
    require(isinstance(listed, list) and len(listed) == 2, "each policy needs its reachable set")
    pairs, exact = zip(world.policies, listed, strict=True), extras.sensors.Sensors.within(space, 0)
    loops = [extras.closed_loop.Loop(world, policy, exact, reached) for policy, reached in pairs]
    states = space.unrank(distinct(np.concatenate([loop.ranks[: loop.acting] for loop in loops])))
    states, found = states[when.holds(states)], ShownChanges(world, when, claim)
    found.states = len(states)
    if len(changed := found.ask(states)):
        found.replay(changed[0])
    return found


def _over_rows(world: World, when: Condition, claim: Json, proof: Json) -> ShownChanges:
    space, remembers = world.space, any(policy.first_memory is not None for policy in world.policies)
    table, *order = fields(proof, "the proof", "rows", *["episodes", "compared"] * remembers)
    columns = fields(table, "the table of rows", *space.names)
    even = list_of(columns, list) and columns[0] and len(set(map(len, columns))) == 1
    require(even, "the table of rows does not have columns of one length")
    rows = np.column_stack(list(map(_readings, space.factors, columns)))
    compared: Any = np.arange(len(rows))
    if remembers:
        world = _replayed(world, rows, order[0])
        compared = vector(order[1], "`compared`", len(order[1]), 0, len(rows) - 1)
        require(len(compared) and (np.diff(compared) > 0).all(), "`compared` is empty, or not in rising order")
        rows = np.column_stack((rows[compared], compared + 1))
    require(when.holds_between(rows).all(), "a row does not meet `when`")
    found = ShownChanges(world, when, claim)
    actions = found.outcomes_on_rows(rows)
    found.states = len(rows)
    found.queried(rows, actions)
    if found.counts:
        row = int((actions[:, 0] != actions[:, 1]).argmax())
        old, new = (
            p.outputs_on_rows(rows[[row]], True)[0] if world.controls else p.act_on_rows(rows[[row]], True)
            for p in world.policies
        )
        found.show({name: table[name][compared[row]] for name in space.names}, old, new)
    return found


def _replayed(world: World, rows: Floats, episodes: Any) -> World:
    """A copy of the world whose policies answer each row with the memory left by the earlier rows of its episode."""
    listed = [row for episode in episodes for row in episode]
    once = all(episodes) and list_of(listed, int) and sorted(listed) == [*range(len(rows))]
    require(once, "`episodes` does not list each row once")
    replayed = copy.copy(world)
    replayed.policies = [policy.along(rows, episodes) for policy in world.policies]
    return replayed


def _readings(factor: Dimension, column: list[object]) -> Floats:
    if factor.labels:
        return np.array([read_value(factor, value, "a row") for value in column], np.float64)
    fault = f"in a row, {factor.name} is no number"
    require(set(map(type, column)) <= {int, float}, fault)
    require(np.isfinite(values := np.array(column, np.float64)).all(), fault)
    return values


_SCOPES = {
    "valid": (_over_valid, "the valid states"),
    "reachable": (_over_reachable, "the states in which either policy, on its own, acts"),
    "rows": (_over_rows, "the rows that the certificate lists, wherever they came from"),
}
_IF_EMPTY = {0: ", vacuously: there is none.", None: "; that there is any was not shown."}


def sentences(claim: Json) -> list[str]:
    _, scope = _SCOPES[claim["over"]]
    where = "" if claim["when"] is None else f", where {on_one_line(claim['when'])}"
    size = "not counted" if claim["states"] is None else f"{claim['states']:,}"
    if claim["status"] == "same":
        finding = "The two policies take the same action in each" + _IF_EMPTY.get(claim["states"], ".")
    elif claim["changed"] is not None:
        finding = f"The action changes in {claim['changed']:,} of them."
    else:
        bounds = f"at least {claim['changed_at_least']:,} and at most {claim['changed_at_most']:,}"
        finding = f"The action changes in {bounds} of them: bounds only."
    return [f"Compared: {scope}{where} ({size}).", finding]
