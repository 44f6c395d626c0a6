"""Step 9: the meaning of `always` over valid states or the reals.

A cover is of the states that the policy sees. One is in T if it is valid and, for some answer, a
true state within reach of it would be bad. A Rule is both that scope and the cover's goal.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .bounds import Claims
from .cells import Cells
from .claims import Listed, contenders, joined, leading, spans
from .conditions import Condition
from .factors import Factor
from .intervals import Verdicts
from .noise import Noise
from .parser import Node
from .reading import Array, Json, require
from .sets import distinct
from .sight import Group
from .signs import ListedSigns
from .space import batches
from .world import World, outputs_of


def _range_codes(factor: Factor) -> list[int]:
    """The codes that hold the least and the greatest true value."""
    if not factor.real:
        return [0, factor.size - 1]
    positions = ((limit - factor.low) / factor.step for limit in factor.limits)
    return [math.floor(position) + math.ceil(position) for position in positions]


class Rule:
    """No true state is `bad` with an answer that the policy gives within reach of it."""

    def __init__(self, world: World, bad: Condition, noise: Noise) -> None:
        self.world, self.noise, self.space = world, noise, noise.space
        true = self.space.true_states()
        self._ranges = np.array([_range_codes(factor) for factor in self.space.factors]).T
        self.bad, self.lists = true & bad, 2 if bad.forms else 1
        self._given = [true & bad.given(case) for case in bad.cases()]
        self.possible = true & bad.for_some_answer()
        self.groups: list[Group] = []  # that the cover names
        self._suspects: dict[int, list[Array]] = defaultdict(list)  # seen states, by their case
        self._victims: list[Array] = []  # true states, where the rule compares outputs

    def given(self, action: int, outputs: Sequence[float]) -> Condition:
        """The true states in which this answer is bad."""
        return self._given[self.bad.cases_of(np.array([action]))[0]].given_outputs(outputs)

    def _near(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Boxes that hold every true state within reach of these. None is past the ranges."""
        lo, hi = self.noise.widened(lo, hi)
        return lo.clip(*self._ranges), hi.clip(*self._ranges)

    def narrowed(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        return (self.space.valid if self.noise.total else self.possible).narrowed(lo, hi)

    def necessary(self, lo: Array, hi: Array) -> tuple[Node, Array, Array]:
        return self.possible.root, *(self._near(lo, hi) if self.noise.total else (lo, hi))

    def holds(self, states: Array) -> Array:
        if not self.noise.total:
            return self.possible.holds(states)
        kept = self._may_be_seen(states) if self.groups else np.ones(len(states), bool)
        kept[kept] = self.over(states[kept], states[kept]).may
        return kept

    def _may_be_seen(self, states: Array) -> Array:
        """A factor in no group is misread by its distance from the hull at least."""
        used = sum(group.distances(states) for group in self.groups)
        if self.noise.round:
            alone = ~np.any([group.own for group in self.groups], axis=0)
            used += self._gaps(states, states)[0][:, alone].sum(axis=1)
        return np.asarray(used <= self.noise.total)

    def over(self, lo: Array, hi: Array) -> Verdicts:
        if not self.noise.total:
            return self.possible.over(lo, hi)
        valid, near = self.space.valid.over(lo, hi), self.possible.over(*self._near(lo, hi))
        may, advice = valid.may & near.may, np.maximum(valid.advice, near.advice)
        if self.noise.round:
            least, most = self._gaps(lo, hi)
            may &= least.sum(axis=1) <= self.noise.total
            straddles = most.sum(axis=1, keepdims=True) > self.noise.total
            advice = np.maximum(advice, np.log2(most - least + 1.0) * straddles)
        return Verdicts(valid.must & near.must, may, np.where(hi > lo, advice, 0))

    def _gaps(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """(n, k): how near each box comes to the hull, and for advice, how far it strays."""
        space, (first, last) = self.space, self._hull
        least = np.maximum(first - hi, lo - last).clip(0)
        way_round = space.sizes - (np.maximum(hi, last) - np.minimum(lo, first))
        least = np.where(space.cyclic, np.minimum(least, way_round), least)
        least = np.where(space.categorical, np.minimum(least, 1), least)
        width = np.where(space.categorical, np.minimum(hi - lo, 1), hi - lo)
        return least, np.minimum(np.maximum(first - lo, hi - last).clip(0), least + width)

    @cached_property
    def _hull(self) -> tuple[Array, Array]:
        """A box around the true states that could be bad: each end passes slabs that have none."""
        top, own = self.space.sizes - 1, np.eye(len(self.space.factors), dtype=bool)
        lo, hi = 0 * own, np.broadcast_to(top, own.shape)  # row i is for factor i
        first, last = 0 * top, top
        for bit in reversed(range(int(top.max()).bit_length())):
            later, sooner = np.minimum(first + 2**bit, top), np.maximum(last - 2**bit, 0)
            starts = np.vstack((lo, np.where(own, np.minimum(sooner + 1, top), lo)))
            ends = np.vstack((np.where(own, np.maximum(later - 1, 0), hi), hi))
            below, above = np.split(self.possible.with_signs(starts, ends, {})[1], 2)
            first, last = np.where(below, first, later), np.where(above, last, sooner)
        return first, np.maximum(first, last)

    def claims(
        self, cells: Cells, listed: list[Listed], graphs: list[Json]
    ) -> list[tuple[Json, Claims]]:
        if not self.bad.forms:
            return [(graphs[0], leading(self.world.sizes, listed[0], graphs[0]["width"]))]
        graph, signs = self._signs(cells, listed[1]).claims(graphs[0])
        claims = joined(leading(self.world.sizes, listed[0], graph["width"]), signs)
        # A cell that rests on a clip alone gets the claim 1 > 0, to show that nothing overflows.
        rows = np.setdiff1d(np.arange(len(cells)), claims.rows)
        idle = Claims(rows, np.zeros((len(rows), graph["width"])), np.ones(len(rows)), rows < 0)
        return [(graph, joined(claims, idle))]

    def _signs(self, cells: Cells, listed: Listed) -> ListedSigns:
        lo, hi = self._near(cells.lo, cells.hi)
        if self.noise.total:
            lo, hi = lo.clip(*self._hull), hi.clip(*self._hull)
        return ListedSigns(self.bad.forms, listed, cells, (lo, hi), self.noise)

    def bounded(self, cells: Cells, listed: list[Listed], graphs: list[Json]) -> None:
        lo, hi = self._near(cells.lo, cells.hi)
        possible = contenders(self.world.sizes, listed[0])[0]
        starts = [spans(self.world.sizes)[head].start for head in self.bad.spoken]
        signs = self._signs(cells, listed[1]).ranges(graphs[0]) if self.bad.forms else {}
        for case, bad in zip(self.bad.cases(), self._given, strict=True):
            rows = possible[:, np.add(starts, case).astype(np.int64)].all(axis=1)
            own = {form: (least[rows], most[rows]) for form, (least, most) in signs.items()}
            allowed = rows.any() and bad.with_signs(lo[rows], hi[rows], own)[1].any()
            require(not allowed, "a bounded cell allows a bad action")

    def outcomes(self, states: Array) -> Array:
        """The action, or 0 for a controller or a rule that speaks only of scores."""
        if self.world.controls or (self.bad.forms and not self.bad.spoken):
            return np.zeros((len(states), 1), np.int64)
        return self.world.policies[0].act(states)[:, None]

    def queried(self, states: Array, outcomes: Array) -> None:
        """Keeps the seen states whose action may make some true state bad."""
        if self.bad.forms:
            return self._find_victims(states, outcomes[:, 0])
        cases = self.bad.cases_of(outcomes[:, 0])
        for case in distinct(cases).tolist():
            seen, bad = states[cases == case], self._given[case]
            near = bad.over(*self._near(seen, seen)).may if self.noise.total else bad.holds(seen)
            self._suspects[case].append(self.space.rank(seen[near]))

    def _find_victims(self, seen: Array, actions: Array) -> None:
        outputs = outputs_of(self.world.policies[0], seen)
        rows = np.flatnonzero(self.bad.answered(*self._near(seen, seen), actions, outputs)[1])
        for places, true in self.noise.around(seen[rows], self.world.tick) if len(rows) else ():
            bad = self.bad.holds(true, actions[rows[places]], outputs.rows(rows[places]))
            self._victims.append(distinct(self.space.rank(true[bad])))

    def violations(self) -> int:
        """The true states that are bad because of what the policy does in the queried cells."""
        found: list[Array] = [np.zeros(0, self.space.rank_type), *self._victims]
        for case, parts in self._suspects.items():
            for ranks in batches(self.noise.spread(np.concatenate(parts), self.world.tick)):
                found.append(ranks[self._given[case].holds(self.space.unrank(ranks))])
        return len(distinct(np.concatenate(found)))
