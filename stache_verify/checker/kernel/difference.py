"""Step 11: a `diff` claim is worked out again from its proof and the two policies, and compared."""

from collections import Counter
from typing import Any

import numpy as np

from .cells import Cells
from .closed_loop import Loop
from .conditions import Condition
from .cover import Cover
from .factors import Factor, is_number
from .listing import count_states
from .noise import Noise
from .reading import Array, Confirmed, Json, fields, list_of, on_one_line, require, require_same
from .sets import StateSet, distinct
from .world import MOST_ACTIONS, World


class Changes:
    """What has been shown so far. It is also the goal of a cover, which counts every change."""

    def __init__(self, world: World, scope: Condition) -> None:
        self.world, self.scope = world, scope
        self.states: int | None = None  # in the scope
        self.counts: Counter[tuple[int, int]] = Counter()  # by old and new action
        self.at_most: int | None = None  # None if `counts` has all there are
        self.witness: Json | None = None

    def bounded(self, cells: Cells, possible: list[Array]) -> None:
        single = all((mask.sum(axis=1) == 1).all() for mask in possible)
        require(single, "a bounded cell allows several actions")
        old, new = (mask.argmax(axis=1) for mask in possible)
        inside = self.scope.over(cells.lo, cells.hi).must
        require(inside[old != new].all(), "a bounded cell of changes is not wholly in the scope")
        for a, b in set(zip(old[old != new].tolist(), new[old != new].tolist(), strict=True)):
            self.counts[a, b] += cells[(old == a) & (new == b)].volume()

    def queried(self, states: Array, actions: Array) -> None:
        old, new = actions[actions[:, 0] != actions[:, 1]].T
        pairs, counts = np.unique(old * MOST_ACTIONS + new, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self.counts[divmod(pair, MOST_ACTIONS)] += count

    def ask(self, states: Array) -> Array:
        """Counts these states, and returns those that change."""
        actions = np.column_stack([policy.act(states) for policy in self.world.policies])
        self.queried(states, actions)
        return states[actions[:, 0] != actions[:, 1]]

    def replay(self, state: Array) -> None:
        old, new = (policy.act_alone(state[None])[0] for policy in self.world.policies)
        self.show(self.world.space.state(state), old, new)

    def show(self, state: Json, old: int, new: int) -> None:
        require(old != new, "the policies agree on the witness")
        name = self.world.action_name
        self.witness = {"state": state, "old": name(old), "new": name(new)}


def confirm_difference(world: World, claim: Json, proof: Json) -> Confirmed:
    require(claim["over"] in [*_SCOPES], "claim.over is unknown")
    confirm, scope = _SCOPES[claim["over"]]
    found, name = (
        confirm(world, world.space.condition(claim["when"]), claim, proof),
        world.action_name,
    )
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
        "changes": [{"old": name(a), "new": name(b), "count": n} for (a, b), n in changes],
        "witness": found.witness,
    }
    require_same(claim, due, "claim")
    return Confirmed(_sentences(scope, due), most == 0)


def _over_valid(world: World, when: Condition, claim: Json, proof: Json) -> Changes:
    space, found = world.space, Changes(world, world.space.valid & when)
    if claim["states"] is not None:
        found.states = count_states(space, found.scope, world.tick)
    if proof.keys() == {"identical"} and proof["identical"] is True:
        old, new = world.policies
        pinned = old.pinned and new.pinned
        require(pinned, "the policies' hashes do not cover all that decides an action")
        same = old.sha256 == new.sha256 and old.encoding == new.encoding
        require(same, "the policies are not identical")
        return found
    _confirm_cover(found, *fields(proof, "the proof", "cover", "examples"))
    if claim["witness"] is not None:
        state = space.read_state(claim["witness"]["state"], "claim.witness.state")
        require(found.scope.holds(state[None])[0], "the witness is not in the scope")
        found.replay(state)
    return found


def _confirm_cover(found: Changes, tree: Any, packed: Any) -> None:
    """The cover bounds the changes from above. Examples, if any, replace its lower bound."""
    space = found.world.space
    cover = Cover(found.world, tree, Cells.whole(space), found.scope)
    cover.confirm(found, partial=True)
    left = cover.leaves["open"].cells
    most = found.counts.total() + left[found.scope.over(left.lo, left.hi).may].volume()
    found.at_most = most if found.states is None else min(most, found.states)
    if len(examples := space.unrank(StateSet(space, packed, "the set of examples").ranks())):
        require(found.scope.holds(examples).all(), "an example is not in the scope")
        found.counts.clear()
        require(len(found.ask(examples)) == len(examples), "the policies agree on an example")


def _over_reachable(world: World, when: Condition, claim: Json, proof: Json) -> Changes:
    space, (listed,) = world.space, fields(proof, "the proof", "reachable")
    require(isinstance(listed, list) and len(listed) == 2, "each policy needs its reachable set")
    pairs = zip(world.policies, listed, strict=True)
    loops = [Loop(world, policy, Noise.within(space, 0), reached) for policy, reached in pairs]
    states = space.unrank(distinct(np.concatenate([loop.ranks[: loop.acting] for loop in loops])))
    states, found = states[when.holds(states)], Changes(world, when)
    found.states = len(states)
    if len(changed := found.ask(states)):
        found.replay(changed[0])
    return found


def _over_rows(world: World, when: Condition, claim: Json, proof: Json) -> Changes:
    space, (table,) = world.space, fields(proof, "the proof", "rows")
    columns = fields(table, "the table of rows", *space.names)
    even = list_of(columns, list) and columns[0] and len(set(map(len, columns))) == 1
    require(even, "the table of rows does not have columns of one length")
    rows = np.column_stack(list(map(_readings, space.factors, columns)))
    steps = list(map(_steps, space.factors, rows.T))
    require(when.holds_at(steps, np.float64).all(), "a row does not meet `when`")
    actions = np.column_stack([policy.act_on_rows(rows, False) for policy in world.policies])
    found = Changes(world, when)
    found.states = len(rows)
    found.queried(rows, actions)
    if found.counts:
        row = int((actions[:, 0] != actions[:, 1]).argmax())
        old, new = (policy.act_on_rows(rows[[row]], True)[0] for policy in world.policies)
        found.show({name: table[name][row] for name in space.names}, old, new)
    return found


def _readings(factor: Factor, column: list[Any]) -> Array:
    if factor.labels:
        return np.array([factor.code(value, "a row") for value in column], np.float64)
    require(all(map(is_number, column)), f"in a row, {factor.name} is no number")
    return np.array(column, np.float64)


def _steps(factor: Factor, readings: Array) -> Array:
    """A log holds floats. One within rounding of a grid point is on it, and a listed number stands
    for the readings nearest to it.
    """
    if factor.numbers:
        order = sorted(range(factor.size), key=factor.number)
        values, which = np.unique(readings, return_inverse=True)
        numbers = np.array([factor.numbers[code] for code in order], object)
        middles = (numbers[:-1] + numbers[1:]) / 2
        return np.array(order)[np.searchsorted(middles, values.astype(object), "right")][which]
    steps = (readings - float(factor.low)) / float(factor.step)
    return np.where(np.abs(steps - np.rint(steps)) < 1e-9, np.rint(steps), steps)


_SCOPES = {
    "valid": (_over_valid, "the valid states"),
    "reachable": (_over_reachable, "the states in which either policy, on its own, acts"),
    "rows": (_over_rows, "the rows that the certificate lists, wherever they came from"),
}


def _sentences(scope: str, claim: Json) -> list[str]:
    where = "" if claim["when"] is None else f", where {on_one_line(claim['when'])}"
    size = "not counted" if claim["states"] is None else f"{claim['states']:,}"
    if claim["status"] == "same":
        finding = "The two policies take the same action in each."
    elif claim["changed"] is not None:
        finding = f"The action changes in {claim['changed']:,} of them."
    else:
        bounds = f"at least {claim['changed_at_least']:,} and at most {claim['changed_at_most']:,}"
        finding = f"The action changes in {bounds} of them: bounds only."
    return [f"Compared: {scope}{where} ({size}).", finding]
