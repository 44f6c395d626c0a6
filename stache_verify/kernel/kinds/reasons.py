"""Step 14: a `why` claim is worked out again from its covers and witnesses, and must equal the stated one.

A set of factors is sufficient if holding them fixed keeps the action, which a cover shows. It is contrastive if
changing only them can change the action, which a witness shows. Every sufficient set shares a factor with every
contrastive one. So a factor cannot be dropped from a set of one kind if it is all that the set shares with some set of
the other kind.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Ints, Mask, States, Tick
from ..cells import SpaceCells
from ..covers.cover import Cover
from ..covers.splits import Entry
from ..distances import code_runs
from ..language.conditions import Condition
from ..language.integers import apply, constant, leaf
from ..queries import in_words, name_alone, read_state
from ..reading import Confirmed, Json, Rejected, fields, list_of, require, require_same
from ..space import FactorProduct
from ..world import World
from .explanation import Decision

Factors = frozenset[int]  # a set of factors, by their columns

_GROUPS = 32  # covers are checked in about this many groups, since each group costs a comparison with the runtime


def within_reach(space: FactorProduct, seed: States, reach: int | None) -> tuple[Ints, Ints, Condition]:
    """The valid states with each factor within `reach` of the seed's, as (low corner, high corner, condition)."""
    longest = int(space.sizes.max())
    reach = longest if reach is None else min(reach, longest)
    starts, ends = code_runs(SpaceCells.whole(space, seed), (0, slice(None)), 0, reach)
    lo, hi = np.where(starts <= ends, starts, seed).min(axis=0), np.where(starts <= ends, ends, seed).max(axis=0)
    scope = space.valid
    for ring in np.flatnonzero(space.cyclic & (hi - lo > 2 * reach)).tolist():  # the range wraps round, in two parts
        code = leaf("code", ring, space.factors[ring].size, ring)
        after = (apply("at_most", constant(start), code) for start in starts[:, ring].tolist())
        before = (apply("at_most", code, constant(end)) for end in ends[:, ring].tolist())
        in_a_run = apply("or", *(apply("and", *run) for run in zip(after, before, strict=True)))
        scope = replace(scope, root=apply("and", scope.root, in_a_run))
    return lo, hi, scope


class StatesWithinReach(Decision):
    """The valid states with each factor within `reach` of the seed, and the rule that none changes the action."""

    def __init__(self, world: World, claim: Json) -> None:
        super().__init__(world, claim | {"freeze": [], "target": None})
        reach = claim["reach"]
        require(reach is None or (type(reach) is int and reach >= 0), "claim.reach is no distance")
        self.reach = math.inf if reach is None else reach
        self.lo, self.hi, self.scope = within_reach(self.space, self.seed, reach)

    def read_set(self, names: Any, what: str) -> Factors:
        require(list_of(names, str), f"{what} is not a list of factors")
        return frozenset(column for column, name in enumerate(self.space.names) if name in names)

    def named(self, columns: Factors) -> list[str]:
        return [self.space.names[column] for column in sorted(columns)]

    def confirm_sufficient(self, covers: dict[Factors, list[Entry]]) -> None:
        """Check the cover of each sufficient set. A group of them is checked as one cover, with a root for each set."""
        sets, size = list(covers), max(1, len(covers) // _GROUPS)
        for group in (sets[start : start + size] for start in range(0, len(sets), size)):
            boxes, held = SpaceCells.whole(self.space)[np.zeros(len(group), np.int64)], _as_rows(group, len(self.seed))
            boxes.lo[:], boxes.hi[:] = np.where(held, self.seed, self.lo), np.where(held, self.seed, self.hi)
            Cover(self.world, [entry for own in group for entry in covers[own]], boxes, self.scope).confirm(self)

    def queried(self, states: States, outcomes: Ints) -> None:
        if len(changed := states[self.changes(outcomes[:, 0])]):
            state = self.space.text(changed[0])
            raise Rejected(f"a set is not sufficient: the action changes at {state}")

    def witnessed(self, stated: object) -> tuple[Factors, Json]:
        """The factors in which a witness differs, and the witness as it is replayed."""
        state = read_state(self.space, stated, "a witness")
        apart = self.space.distances(state, self.seed)
        require(apart.max() <= self.reach, "a witness is out of reach")
        return frozenset(np.flatnonzero(apart).tolist()), self.replayed(state[None])[0]


def confirm_reasons(world: World, claim: Json, proof: Json) -> Confirmed:
    around = StatesWithinReach(world, claim)
    covers, others = fields(proof, "the proof", "covers", "witnesses")
    action = name_alone(world, around.policy, around.seed)
    require_same(claim["action"], action, "claim.action")
    require(list_of(covers, dict) and list_of(others, dict), "the proof is malformed")
    covered: dict[Factors, list[Entry]] = {}
    for names, tree in (fields(entry, "a cover", "held", "cover") for entry in covers):
        held = around.read_set(names, "what a cover holds")
        require_same(names, around.named(held), "what a cover holds")
        require(held not in covered, "a set has two covers")
        require(list_of(tree, list), "the cover is not a list of steps")
        covered[held] = tree
    around.confirm_sufficient(covered)
    listed = dict(around.witnessed(witness["state"]) for witness in claim["witnesses"])
    witnessed = {*listed, *(around.witnessed(state)[0] for state in others)}

    sufficient = _in_order({around.read_set(s, "a sufficient set") for s in claim["sufficient"]})
    contrastive, best = _in_order({*listed}), claim["best_sufficient"]
    best = None if best is None else around.read_set(best, "claim.best_sufficient")
    require({*sufficient, best} <= {*covered, None}, "a sufficient set has no cover")
    _require_minimal(around, "sufficient", sufficient, witnessed)
    _require_minimal(around, "contrastive", contrastive, set(covered))
    if complete := claim["complete"] is True:
        whole = settle_every_set(sufficient, contrastive, world.tick)
        require(whole, "it is marked complete, but a minimal set is left out")
    unused = frozenset(range(len(around.seed))).difference(*sufficient)
    found = {
        "status": "proved" if complete else "unknown",
        "state": world.space.state(around.seed),
        "action": action,
        "reach": claim["reach"],
        "sufficient": list(map(around.named, sufficient)),
        "contrastive": list(map(around.named, contrastive)),
        "witnesses": [listed[moved] for moved in contrastive],
        "best_sufficient": None if best is None else around.named(best),
        "necessary": [around.named(moved)[0] for moved in contrastive if len(moved) == 1],
        "irrelevant": around.named(unused) if complete else [],
        "complete": complete,
    }
    return around.confirmed(claim, found, _sentences(world.space.text(around.seed), found), complete)


def _in_order(family: set[Factors]) -> list[Factors]:
    return sorted(family, key=lambda columns: (len(columns), sorted(columns)))


def _require_minimal(around: StatesWithinReach, kind: str, family: list[Factors], other: set[Factors]) -> None:
    for own, showing in zip(family, showing_minimal(family, list(other), len(around.seed)), strict=True):
        around.world.tick()
        require(showing is not None, f"the {kind} set {around.named(own)} is not shown to be minimal")


def showing_minimal(family: list[Factors], other: list[Factors], width: int) -> Iterator[list[Factors] | None]:
    """For each set of `family`: for each of its factors, the first set of `other` that meets it in just that factor.

    None if some factor has no such set. `width` is the number of factors.
    """
    with_factor = np.ascontiguousarray(_as_rows(other, width).T)
    for own in family:
        shared = with_factor[list(own)]
        only = shared & (shared.sum(axis=0) == 1)
        yield [other[row.argmax()] for row in only] if only.any(axis=1).all() else None


def _as_rows(sets: list[Factors], width: int) -> Mask:
    return np.array([[column in own for column in range(width)] for own in sets], bool).reshape(len(sets), width)


def settle_every_set(sufficient: list[Factors], contrastive: list[Factors], tick: Tick) -> bool:
    """Whether every set of factors includes a listed sufficient set or is disjoint from a listed contrastive one.

    If so, the lists hold every minimal set. It is checked by cases: a case has what remains of both lists once some
    factors are put in the set or left out. It is split on the commonest factor of its smallest set, after Fredman and
    Khachiyan.
    """
    cases = [(sufficient, contrastive)]
    while cases:
        tick()
        included, missed = cases.pop()
        if not all(included) or not all(missed):
            continue
        if not included or not missed:
            return False  # put all undecided factors in, or all out: that set is settled by neither list
        counts = Counter(column for columns in included + missed for column in columns)
        smallest = min(included + missed, key=len)
        column = max(smallest, key=counts.__getitem__)
        cases.append(([s - {column} for s in included], [c for c in missed if column not in c]))
        cases.append(([s for s in included if column not in s], [c - {column} for c in missed]))
    return True


def _sentences(state: str, claim: Json) -> list[str]:
    lines = [f"At {state} the action is {in_words(claim['action'])}."]
    if claim["reach"] is not None:
        lines.append(f"Only states with each factor within distance {claim['reach']} of it count.")
    for kind in ("sufficient", "contrastive"):
        sets = [f"{{{', '.join(names)}}}" for names in claim[kind]]
        which = f"All minimal {kind} sets" if claim["complete"] else f"Minimal {kind} sets so far"
        lines.append(f"{which}: {', '.join(sets) or 'none'}.")
    if (best := claim["best_sufficient"]) is not None:
        lines.append(f"Sufficient, and perhaps not minimal: {{{', '.join(best)}}}.")
    return lines
