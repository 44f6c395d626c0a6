"""The atlas of a few valid states in a huge product: one k-d tree for each action, over the states that take another.

The tree's L1 distance is the distance between states, except that it merges some values of a categorical factor that
has many. So it never overstates a distance, and each candidate that it gives is measured again.
"""

from typing import Any

import numpy as np

from stache_verify.engines.exhaustive.atlas.atlas import ListedAtlas
from stache_verify.engines.exhaustive.atlas.components import sparse_components
from stache_verify.engines.exhaustive.atlas.transform import beyond
from stache_verify.kernel.arrays import Array, Floats, Ints, Ranks, States, Tick, distinct
from stache_verify.results.audit import NO_RADIUS, UNDECIDED
from stache_verify.runtime import limits
from stache_verify.space.space import Space

_CORNERS = 8  # the most dimensions for one categorical factor
_LEAF = 48  # points in a leaf of the tree: L1 balls touch many leaves, so large ones are quicker
_NUMBERS = 1 << 21  # the most numbers in the candidates of one batch


class SparseAtlas(ListedAtlas):
    def __init__(
        self, space: Space, ranks: Ranks, states: States, answers: Array, frozen: tuple[int, ...] = ()
    ) -> None:
        """`states` are all the valid ones in rank order, and `answers` has an action or UNDECIDED for each."""
        super().__init__(space, ranks, frozen)
        self._states, self._answers = states, answers
        self._audited = np.searchsorted(space.key(states), space.key(space.unrank(ranks)))
        self.actions = answers[self._audited]

    def chart(self, tick: Tick) -> None:
        from scipy.spatial import KDTree

        points, periods = _embedded(self.space, self._states)
        slices = np.zeros(len(points), np.int64)  # a label shared by states that agree on the frozen factors
        if self.frozen:  # a further dimension puts the slices farther apart than any two states
            slices = np.unique(self._states[:, self.frozen], axis=0, return_inverse=True)[1].ravel()
            points, periods = np.column_stack((points, slices * float(beyond(self.space)))), np.append(periods, 0)
        for action in distinct(self.actions[self.actions != UNDECIDED]).tolist():
            rows, others = np.flatnonzero(self.actions == action), np.flatnonzero(self._answers != action)
            lonely = ~np.isin(slices[self._audited[rows]], slices[others])
            self.radii[rows[lonely]] = NO_RADIUS
            if not len(rows := rows[~lonely]):
                continue
            tree, batch = KDTree(points[others], _LEAF, boxsize=periods if periods.any() else None), 16
            while len(rows):
                tick()
                pairs = self._settle(rows[:batch], points[self._audited[rows[:batch]]], tree, others)
                rows, batch = rows[batch:], int(np.clip(batch * _NUMBERS // (pairs * len(self.space)), 1, 2 * batch))
                batch = min(batch, 512)
        if len(self._answers) and UNDECIDED not in self._answers:
            labels, sizes = sparse_components(self.space, self._states, self._answers, self.frozen, tick)
            self.number_regions(labels[self._audited], sizes)

    def _settle(self, rows: Ints, points: Floats, tree: Any, others: Ints) -> int:
        """Find all the minimal counterfactuals of these rows. Returns how many candidates that took."""
        seeds = self._states[self._audited[rows]]
        at_most = self.space.distance(seeds, self._states[others[tree.query(points, p=1)[1]]])
        balls = tree.query_ball_point(points, at_most + 0.25, p=1, return_sorted=True)
        lengths = np.array([len(ball) for ball in balls])
        owners, found = np.repeat(np.arange(len(rows)), lengths), others[np.concatenate(balls)]
        apart = self.space.distance(seeds[owners], self._states[found])
        radii = np.minimum.reduceat(apart, np.cumsum(lengths) - lengths)
        minimal = (apart == radii[owners]) & (self._answers[found] != UNDECIDED)
        owners, found = owners[minimal], found[minimal]
        radii[np.bincount(owners, minlength=len(rows)) == 0] = UNDECIDED  # the nearest states were not asked
        moved = np.zeros(seeds.shape, bool)
        np.logical_or.at(moved, owners, self._states[found] != seeds[owners])
        first = np.unique(owners * limits.ACTIONS + self._answers[found], return_index=True)[1]
        self.keep(rows[owners[first]], self._answers[found[first]], self._states[found[first]])
        self.flipping += moved.sum(axis=0)
        self.radii[rows] = radii
        return int(lengths.sum())


def _embedded(space: Space, states: States) -> tuple[Floats, Floats]:
    """The states as points whose L1 distance is at most theirs, and each dimension's period (0 if not cyclic)."""
    ordered: list[Ints] = []
    columns: list[Array] = [np.zeros(len(states))]
    periods = [0]
    for codes, factor in zip(states.T, space.factors, strict=True):
        if len(values := distinct(codes)) < 2:
            continue
        if factor.kind == "numerical":
            _add_ordered(ordered, codes)
            continue
        if factor.kind == "cyclic":
            parts: list[Array] = [codes]
        elif len(values) == 2:
            parts = [codes == values[0]]
        else:
            corners = np.searchsorted(values, codes) % _CORNERS
            parts = [(corners == corner) / 2 for corner in range(min(len(values), _CORNERS))]
        columns += parts
        periods += [factor.size * (factor.kind == "cyclic")] * len(parts)
    return np.column_stack(columns + ordered), np.array(periods + [0] * len(ordered), float)


def _add_ordered(dimensions: list[Ints], codes: Ints) -> None:
    """Sum a numerical factor into a dimension that rises or falls with it, if any, or else give it its own.

    The sum keeps L1 distances, since |a| + |b| = |a + b| for like signs. Such factors are common where `valid` ties
    them together, and a tree prunes poorly along a diagonal.
    """
    for i, dimension in enumerate(dimensions):
        for signed in (codes, -codes):
            if all(_rise_together(dimension[::step], signed[::step]) for step in (len(codes) // 64 + 1, 1)):
                dimensions[i] = dimension + signed
                return
    dimensions.append(codes)


def _rise_together(a: Ints, b: Ints) -> bool:
    return bool((np.diff(b[np.lexsort((b, a))]) >= 0).all())
