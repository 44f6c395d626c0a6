"""The atlas of a product that fits in memory: one distance transform for each action, and one component labelling."""

import numpy as np

from stache_verify.engines.exhaustive.atlas import transform
from stache_verify.engines.exhaustive.atlas.atlas import Atlas
from stache_verify.engines.exhaustive.atlas.components import dense_components
from stache_verify.kernel.arrays import Array, Ints, Ranks, States, Tick, no_limit
from stache_verify.results.audit import NO_RADIUS, UNDECIDED
from stache_verify.space.space import Space

HOLE = -2  # in place of the action of an invalid state

_KEPT_BYTES = 1 << 28  # the most memory for cached distance fields; others are recomputed when needed


class DenseAtlas(Atlas):
    def __init__(self, space: Space, ranks: Ranks, answers: Array, frozen: tuple[int, ...] = ()) -> None:
        """`answers` has an action, HOLE or UNDECIDED for each state of the product."""
        super().__init__(space, ranks, frozen)
        self._answers = answers
        self._audited: Ranks | slice = slice(None) if len(ranks) == space.size else ranks
        self.actions = answers[self._audited]
        present = np.zeros(int(answers.max(initial=0)) + 1, bool)
        present[answers[answers >= 0]] = True
        self.taken, self._complete = np.flatnonzero(present).tolist(), UNDECIDED not in answers
        self._fields: dict[int, Array] = {}

    def chart(self, tick: Tick) -> None:
        radii = self._radii(tick)
        self.flipping, self.radii = self._flipping(radii, tick), radii[self._audited]
        if self._complete:
            labels, sizes = dense_components(self.space, self._answers, self.frozen, tick)
            self.number_regions(labels[self._audited], sizes)

    def flips(self, rows: Ints) -> tuple[Ints, Ints]:
        found = [np.flatnonzero(self._field(action)[self.ranks[rows]] == self.radii[rows]) for action in self.taken]
        return np.concatenate(found), np.repeat(self.taken, [len(positions) for positions in found])

    def counterfactual(self, row: int, action: int) -> States:
        return transform.nearest_source(self.space, self._field(action), int(self.ranks[row]), self.frozen)

    def _radii(self, tick: Tick) -> Array:
        far = transform.beyond(self.space)
        radii: Array = np.full(self.space.size, far, transform.field_type(self.space))
        for action in self.taken:
            tick()
            np.minimum(radii, self._field(action, tick), out=radii, where=self._answers != action)
        if not self._complete:  # a state that was not asked might be a nearer counterfactual
            radii[self._field(UNDECIDED, tick) < radii] = UNDECIDED
        radii[radii == far] = NO_RADIUS
        return radii

    def _flipping(self, radii: Array, tick: Tick) -> Ints:
        axes = list(transform.axes(self.space, self.frozen))
        moved = np.zeros(self.space.size, np.min_scalar_type(2 ** len(axes)))  # a bit for each factor that varies
        for action in self.taken:
            tick()
            field = self._field(action, tick)
            minimal = field == radii
            for bit, (_, factor, shape) in enumerate(axes):
                moved |= (minimal & transform.descends(field, factor, shape)) * moved.dtype.type(1 << bit)
        counts, moved = np.zeros(len(self.space), np.int64), moved[self._audited]
        for bit, (column, _, _) in enumerate(axes):
            counts[column] = np.count_nonzero(moved & (1 << bit))
        return counts

    def _field(self, action: int, tick: Tick = no_limit) -> Array:
        """The distance from each state to the nearest one with this action."""
        if action in self._fields:
            return self._fields[action]
        field = transform.distance_field(self.space, self._answers == action, self.frozen, tick)
        if (len(self._fields) + 1) * field.nbytes <= _KEPT_BYTES:
            self._fields[action] = field
        return field
