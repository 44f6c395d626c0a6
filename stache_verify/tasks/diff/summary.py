"""What a diff shows beyond its claim: boxes, costs, radii, maps and regions over training. None of it is certified."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from stache_verify.claims.rows import Rows
from stache_verify.claims.subject import Subject
from stache_verify.engines.exhaustive.atlas.atlas import Atlas
from stache_verify.engines.exhaustive.atlas.enumeration import by_enumeration
from stache_verify.engines.goals.difference import Pair, scope_size
from stache_verify.kernel.arrays import Floats, Ints, Ranks, States, distinct
from stache_verify.kernel.language.conditions import Condition
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.results.audit import NO_RADIUS
from stache_verify.results.diff import Change, ChangedState, Costs, Radii, Shrunk, Stage
from stache_verify.results.explanation import ActionMap
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.boxes import CodeBox, largest_boxes
from stache_verify.space.cells import Cells
from stache_verify.space.listing import valid_states
from stache_verify.tasks.audit.flip_costs import DISCOUNT, lost_return
from stache_verify.tasks.common.near_state import action_map
from stache_verify.tasks.common.policy_slices import Visited, policy_slices
from stache_verify.tasks.diff.comparisons import Comparison, identical
from stache_verify.tasks.explain.task import explain_seed

T = TypeVar("T")

_BOXES, _WORST = 6, 10  # the most boxes, and the most states, in one list
_DESCRIBED_PAIRS = 50  # the most pairs of an old and a new action whose boxes are worked out
_PRICED = 200_000  # the most changed states that get a cost
_SAMPLED = 10_000  # the most changed states among which a typical one is sought
_CHARTED, _CHARTED_SPARSE = 2_000_000, 20_000  # the most valid states that get radii: usually, and in a huge grid
# The most queries for radii, beyond those of the comparison: by default, and for a policy that may be slow.
_EXTRA_QUERIES, _EXTRA_OPAQUE_QUERIES = 1_000_000, 20_000


class Summary:
    """The optional parts of a diff. One that the budget cannot afford is left out with a note, and raises nothing."""

    def __init__(self, series: Subject, found: Comparison, when: Condition, state: States | None) -> None:
        self.series, self.space, self.found, self.when = series, series.space, found, when
        self.old, self.new = series.oracles[0], series.oracles[-1]
        self.seed, self._followed = found.seed if state is None else state, state is not None  # if --state was given
        self.notes: list[str] = []
        self._states, self._actions = found.tally.listed(len(self.space))
        self._atlases: dict[Oracle, Atlas | None] = {}

    def changes(self) -> tuple[Change, ...]:
        ordered = sorted(self.found.tally.counts.items(), key=lambda item: (-item[1], item[0]))
        changes = []
        for place, (pair, count) in enumerate(ordered):
            boxes, total = self._boxes(pair, count) if place < _DESCRIBED_PAIRS else ([], None)
            old, new = self.series.change_names(*pair)
            changes.append(Change(old, new, count, tuple(box.text(self.space) for box in boxes), total, (*boxes,)))
        return tuple(changes)

    def _boxes(self, pair: Pair, count: int) -> tuple[list[CodeBox], int | None]:
        states = self._states[(self._actions == pair).all(axis=1)]
        boxes, total = largest_boxes(self.space, distinct(self.space.rank(states)), _BOXES) if len(states) else ([], 0)
        shown = len(states)
        if (cells := self.found.tally.cells.get(pair)) is not None:
            boxes = sorted([*boxes, *self._largest(cells)], key=lambda box: -box.size)[:_BOXES]
            total, shown = total + len(cells), shown + self.space.volume(*cells.box)
        return boxes, total if shown == count else None

    def _largest(self, cells: Cells) -> list[CodeBox]:
        lo, hi = cells.box
        rows = np.argsort(-np.log(hi - lo + 1.0).sum(axis=1), kind="stable")[:_BOXES]
        spans = (tuple((span,) for span in zip(lo[i].tolist(), hi[i].tolist(), strict=True)) for i in rows)
        return [CodeBox(runs, self.space.volume(lo[[i]], hi[[i]])) for i, runs in zip(rows, spans, strict=True)]

    def maps(self) -> tuple[ActionMap, ...]:
        if (seed := self.seed) is None or self.series.domain.grid_map(seed) is None:
            return ()
        maps = self._affordable("The maps", lambda: [action_map(self._alone(own), seed) for own in self.series.oracles])
        return tuple(each for each in maps or () if each is not None)

    def slices(self) -> tuple[PolicySlice, ...]:
        if self.series.has_memory or (seed := self.seed if self._followed else self._typical_change()) is None:
            return ()
        try:
            return policy_slices(self.series, seed, self._visited())
        except STOPS as stop:
            self._leave_out("The maps", stop)
            return ()

    def _visited(self) -> Visited | None:
        if not isinstance(rows := self.found.members, Rows):
            return None
        states = rows.states[~rows.beyond]
        return states, np.ones(len(states))

    def _typical_change(self) -> States | None:
        """The changed state nearest to the middle of them all. The witness tends to lie in a corner of the domain."""
        states = self._states[:: len(self._states) // _SAMPLED + 1]
        if not len(states := states[self.space.is_valid(states)]):
            return self.seed
        return states[(np.abs(states - np.median(states, axis=0)) / self.space.sizes).sum(axis=1).argmin()]

    def costs(self) -> Costs | None:
        if self.series.domain.dynamics is None or self.series.tolerance or not self.found.tally.total:
            return None
        if self.series.has_memory:
            self.notes.append("The costs are left out: they need a policy without memory.")
            return None
        members = self.found.members
        if not len(self._states) == self.found.tally.total <= _PRICED:
            self.notes.append("The costs are left out: there are too many changed states.")
            return None
        if isinstance(members, Rows) and not members.on_grid.all():
            self.notes.append("The costs are left out: the dynamics know only grid states, and some rows are not.")
            return None
        states, (old, new), name = self._states, self._actions.T, self.series.action_name
        if (lost := self._lost_return()) is None:
            self.notes.append("The costs are left out: the dynamics could not be followed far enough.")
            return None
        first = np.unique(self.space.key(states), return_index=True)[1]  # a log may repeat a state
        rows = [row for row in first[np.argsort(-lost[first], kind="stable")][:_WORST].tolist() if lost[row] > 0]
        worst = (ChangedState(self.space.state(states[i]), name(old[i]), name(new[i]), float(lost[i])) for i in rows)
        discount = DISCOUNT if self.series.domain.discount is None else self.series.domain.discount
        basis = (
            f"A cost is the return, at discount {discount:g}, that the old policy loses by taking the new action once; "
            "if that is 0, what the new policy gains by taking the old one."
        )
        return Costs(int((lost > 0).sum()), int((lost == 0).sum()), int((lost < 0).sum()), (*worst,), basis)

    def _lost_return(self) -> Floats | None:
        """The return lost by each change of action, by the old policy's values; where that is 0, by the new one's."""
        states, (old, new) = self._states, self._actions.T
        lost = lost_return(self._alone(self.old), states, np.arange(len(states)), new)
        if lost is None or not len(ties := np.flatnonzero(lost == 0)):
            return lost
        if (undone := lost_return(self._alone(self.new), states[ties], np.arange(len(ties)), old[ties])) is None:
            return None
        lost[ties] = -undone
        return lost

    def radii(self) -> Radii | None:
        unmoved = self.found.status == "same" and self.found.over == "valid" and self.when.trivial
        if unmoved or identical(replace(self.series, oracles=(self.old, self.new))):
            return None
        if (old := self._atlas(self.old)) is None or (new := self._atlas(self.new)) is None:
            return None
        kept = old.actions == new.actions
        before, after = (np.where(a.radii == NO_RADIUS, np.inf, a.radii.astype(float))[kept] for a in (old, new))
        rows, ranks = np.flatnonzero(after < before), old.ranks[kept]
        worst = rows[np.lexsort((after[rows], after[rows] - before[rows]))][:_WORST]
        shrunk = (
            Shrunk(self.space.state(state), None if np.isinf(was) else int(was), int(now))
            for state, was, now in zip(self.space.unrank(ranks[worst]), before[worst], after[worst], strict=True)
        )
        boxes = largest_boxes(self.space, ranks[rows], _BOXES)[0] if len(rows) else []
        texts = tuple(box.text(self.space) for box in boxes)
        return Radii(int(kept.sum()), len(rows), int((after > before).sum()), (*shrunk,), texts)

    def evolution(self, names: Sequence[str], changed: Callable[[Subject], int | None]) -> tuple[Stage, ...]:
        """A stage for each policy of the series. `changed` counts the changes between a subject's two policies."""
        oracles = self.series.oracles

        def since(number: int) -> int | None:
            if len(oracles) == 2:
                return self.found.changed
            pair = replace(self.series, oracles=oracles[number - 1 : number + 1])
            return self._affordable("Some changes between policies", lambda: changed(pair))

        return tuple(self._stage(names[i], oracle, since(i) if i else None) for i, oracle in enumerate(oracles))

    def _stage(self, name: str, oracle: Oracle, changed: int | None) -> Stage:
        stage, atlas = Stage(name, changed, None, None, None), self._atlas(oracle)
        if atlas is not None:
            radii: Ints = atlas.radii[atlas.radii != NO_RADIUS]
            mean = float(radii.mean()) if len(radii) else None
            stage = Stage(name, changed, len(atlas.region_sizes), int(np.max(np.asarray(atlas.region_sizes))), mean)
        if (seed := self.seed) is None or (atlas is None and not self._followed):
            return stage
        found = self._affordable("Some regions", lambda: explain_seed(self._alone(oracle), seed, cross_check=False))
        if found is None:
            return stage
        stage = replace(stage, action=found.action, radius=found.radius)
        if found.reason is not None:
            self.notes.append(f"The radius or region of {name} is unfinished: {found.reason}.")
        if found.region is None:
            return stage
        return replace(stage, region_size=found.region.size, region_complete=found.region.complete)

    def _atlas(self, oracle: Oracle) -> Atlas | None:
        def charted() -> Atlas | None:
            allowed = min(_CHARTED, oracle.queries + (_EXTRA_QUERIES if oracle.policy.quick else _EXTRA_OPAQUE_QUERIES))
            if self.space.size > limits.AUDITED_PRODUCT:  # listing its valid states again may be slow
                allowed = min(allowed, _CHARTED_SPARSE)
            if self.series.has_memory:
                raise Undecided("`audit` gives them for a policy with memory")
            if self.series.tolerance is not None:
                raise Undecided("`audit` gives them for a controller")
            if self._valid_count is None or self._valid_count > allowed:
                raise Undecided("they need every valid state, and there are too many; `audit` gives them for a log")
            if not len(self._ranks):
                return None
            atlas, reason = by_enumeration(self._alone(oracle), self._valid_count, self._ranks)
            if reason is not None:
                raise Undecided(reason)
            return atlas

        if oracle not in self._atlases:
            self._atlases[oracle] = self._affordable("The scope's radii", charted)
        return self._atlases[oracle]

    @cached_property
    def _valid_count(self) -> int | None:
        return scope_size(self.series, self.space.valid)

    @cached_property
    def _ranks(self) -> Ranks:
        """The ranks of the scope's states; for a log's rows, of the nearest grid states."""
        members = self.found.members
        if members is None:
            parts = [self._states[:0], *valid_states(self.space, self.when, self.series.budget.tick)]
        else:
            parts = [members.states[~members.beyond] if isinstance(members, Rows) else members]
        return distinct(np.concatenate([self.space.rank(states) for states in parts]))

    def _alone(self, oracle: Oracle) -> Subject:
        return replace(self.series, oracles=(oracle,))

    def _affordable(self, what: str, work: Callable[[], T]) -> T | None:
        try:
            self.series.budget.tick()
            return work()
        except STOPS as stop:
            self._leave_out(what, stop)
            return None

    def _leave_out(self, what: str, stop: BaseException) -> None:
        self.notes.append(f"{what} are left out: {self.series.budget.stopped_by(stop)}.")
