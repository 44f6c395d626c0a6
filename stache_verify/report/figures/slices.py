"""Slices of a region: a few factors vary, and the others keep their values in the seed, which is the explained state.

A factor with many values is grouped into bins. Every state in a bin is counted, and none is sampled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Ints, Mask, Ranks, States
from stache_verify.results.explanation import Explanation, Region
from stache_verify.space.space import Space

_MOST_MOVED = 4  # a figure varies at most four factors: two within a panel, and two between panels
_SHOWN_WHOLE = 16  # a factor with more values than this is drawn only over the part of its range near the region


@dataclass(frozen=True)
class BinnedAxis:
    """The factor at position `column`, in bins. Bin i holds its codes from `starts[i]` to `stops[i]`, inclusive."""

    column: int
    starts: Ints
    stops: Ints

    @staticmethod
    def binned(column: int, first: int, last: int, width: int) -> "BinnedAxis":
        """The codes from `first` to `last`, in bins of one width; the last bin may be narrower."""
        starts = np.arange(first, last + 1, width)
        return BinnedAxis(column, starts, np.minimum(starts + width - 1, last))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def widths(self) -> Ints:
        return self.stops - self.starts + 1

    def bins(self, codes: Ints) -> Ints:
        """The bin of each code, or -1 if it is in none."""
        found = np.searchsorted(self.starts, codes, side="right") - 1
        return np.where(codes <= self.stops[found], found, -1)


def bin_of(state: States, axes: Sequence[BinnedAxis]) -> Mask:
    """A mask with one dimension for each axis, which is true in the bin that holds the state."""
    mask = np.zeros([len(axis) for axis in axes], bool)
    mask[tuple(axis.bins(state[[axis.column]]) for axis in axes)] = True
    return mask


class Slice(NamedTuple):
    """What each bin of a slice holds, as masks with one dimension for each axis."""

    inside: Mask  # every state of the bin is in the region
    touched: Mask  # some state of the bin is in the region
    boundary: Mask
    counterfactual: Mask
    seed: Mask
    undecided: Mask  # for a region too large to list: the bin is not proved wholly inside or wholly outside
    invalid: Mask  # the bin's state is not valid; set only if every bin holds a single state


@dataclass(frozen=True)
class PanelLimits:
    """The most bins and panels that one figure of a region may have."""

    bins: int  # along each side of a panel
    across: int  # how many panels stand in a row
    down: int


def counterfactual_states(result: Explanation) -> States:
    codes = [counterfactual.codes for counterfactual in result.counterfactuals]
    return np.array(codes, np.int64).reshape(-1, len(result.context.seed))


class _Nearby:
    """The states in `ranks` that a slice can show: those that differ from the seed only in a few of `columns`."""

    def __init__(self, space: Space, seed: States, columns: Sequence[int], ranks: Ranks) -> None:
        codes: dict[int, Ints] = {}
        moved, seed_rank = np.zeros(len(ranks), np.int64), int(space.rank(seed[None])[0])
        # A rank is a mixed-radix number with a digit for each factor, and is decoded here from its last digit.
        # Adjacent factors that are not shown are read together as one digit, which saves time when there are many.
        # `moved` has a bit for each shown factor in which a state differs from the seed.
        for column, run in groupby(reversed(range(len(space))), lambda i: i if i in columns else -1):
            base = math.prod(space.factors[i].size for i in run)
            digits, (seed_rank, own) = ranks % base, divmod(seed_rank, base)
            if column >= 0:
                codes[column] = digits.astype(np.int32)
                moved |= (digits != own).astype(np.int64) << columns.index(column)
            kept = np.bitwise_count(moved) <= _MOST_MOVED if column >= 0 else digits == own
            ranks, moved, codes = ranks[kept] // base, moved[kept], {i: found[kept] for i, found in codes.items()}
        self.codes, self._moved, self._columns = codes, moved, columns

    def counts(self, axes: Sequence[BinnedAxis]) -> Ints:
        free = sum(1 << self._columns.index(axis.column) for axis in axes)
        rows, shape = np.flatnonzero(self._moved & ~free == 0), [len(axis) for axis in axes]
        bins = np.array([axis.bins(self.codes[axis.column][rows]) for axis in axes])
        flat = np.ravel_multi_index(tuple(bins[:, (bins >= 0).all(axis=0)]), shape)
        return np.bincount(flat, minlength=math.prod(shape)).reshape(shape)


class Slicer:
    """Cuts slices of a region through the seed, over any of the factors in `columns`."""

    def __init__(self, region: Region, seed: States, counterfactuals: States, columns: Sequence[int]) -> None:
        self.region, self.seed, self.space = region, seed, region.members.frame.space
        in_view = ~np.delete(counterfactuals != seed, np.array(columns, np.int64), axis=1).any(axis=1)
        sets = (region.members.ranks, region.members.boundary_ranks, self.space.rank(counterfactuals[in_view]))
        self._inside, self._boundary, self._counterfactuals = (_Nearby(self.space, seed, columns, s) for s in sets)
        self._extents = {column: self._extent(column) for column in columns}
        self._spans: dict[tuple[int, bytes, bytes], tuple[Ints, Ints]] = {}

    def _extent(self, column: int) -> tuple[int, int]:
        """The range of the factor's codes that holds the region, its boundary and the counterfactuals."""
        factor, own, ball = self.space.factors[column], int(self.seed[column]), self.region.members.ball or 0
        wraps = factor.kind == "categorical" or (factor.kind == "cyclic" and not ball <= own < factor.size - ball)
        ends = [0, factor.size - 1] if ball and wraps else [max(own - ball, 0), min(own + ball, factor.size - 1)]
        if (bracket := self.region.members.bracket) is not None:
            ends += [int(end[column]) for end in bracket.limits]
        for nearby in (self._inside, self._boundary, self._counterfactuals):
            if len(codes := nearby.codes[column]):
                ends += [int(codes.min()), int(codes.max())]
        return min(ends), max(ends)

    def axis(self, column: int, most: int) -> BinnedAxis:
        """At most `most` bins of equal width, over the region and a margin."""
        size, (first, last) = self.space.factors[column].size, self._extents[column]
        margin = size if size <= _SHOWN_WHOLE else 2
        first, last = max(first - margin, 0), min(last + margin, size - 1)
        return BinnedAxis.binned(column, first, last, math.ceil((last - first + 1) / most))

    def facets(self, column: int, most: int) -> BinnedAxis:
        """Up to `most` values of the factor, one for each panel. They span the region and include the seed's."""
        size, own = self.space.factors[column].size, self.seed[column]
        first, last = (0, size - 1) if size <= most else self._extents[column]
        inset = (last - first + 1) // (2 * most)  # a slice at the very edge of a region shows almost nothing
        codes = np.unique(np.linspace(first + inset, last - inset, most).round().astype(np.int64))
        codes[np.abs(codes - own).argmin()] = own
        return BinnedAxis(column, codes, codes)

    def cut(self, axes: Sequence[BinnedAxis]) -> Slice:
        """The slice over these axes. The other factors keep the seed's values."""
        if (ball := self.region.members.ball) is None:
            counts = self._inside.counts(axes)
            inside, touched = counts == math.prod(np.ix_(*(axis.widths for axis in axes))), counts > 0
        else:
            least, most = zip(*map(self._distances, axes), strict=True)
            inside, touched = np.asarray(sum(np.ix_(*most)) <= ball), np.asarray(sum(np.ix_(*least)) <= ball)
        boundary, undecided = self._boundary.counts(axes) > 0, np.zeros(inside.shape, bool)
        if (bracket := self.region.members.bracket) is not None:
            lo, hi = self.states(axes), self.states([BinnedAxis(axis.column, axis.stops, axis.stops) for axis in axes])
            boxes = lo.reshape(-1, len(self.seed)), hi.reshape(-1, len(self.seed))
            inside = touched = inside | bracket.inside.cover(*boxes).reshape(inside.shape)
            boundary, undecided = undecided, ~inside & ~bracket.outside.cover(*boxes).reshape(inside.shape)
        invalid = np.zeros(inside.shape, bool)
        if self.space.valid_text is not None and all(axis.widths[0] == 1 for axis in axes):
            invalid = ~self.space.is_valid(self.states(axes).reshape(-1, len(self.seed))).reshape(inside.shape)
        counterfactual = self._counterfactuals.counts(axes) > 0
        return Slice(inside, touched, boundary, counterfactual, bin_of(self.seed, axes), undecided, invalid)

    def _distances(self, axis: BinnedAxis) -> tuple[Ints, Ints]:
        """The least and the greatest distance from the seed in each bin."""
        key = (axis.column, axis.starts.tobytes(), axis.stops.tobytes())
        if key not in self._spans:
            factor, own = self.space.factors[axis.column], self.seed[axis.column]
            apart = (factor.distance(np.arange(a, b + 1), own) for a, b in zip(axis.starts, axis.stops, strict=True))
            least, most = np.array([(distances.min(), distances.max()) for distances in apart]).T
            self._spans[key] = least, most
        return self._spans[key]

    def states(self, axes: Sequence[BinnedAxis]) -> States:
        """The first state of each bin, with one dimension for each axis."""
        states = np.tile(self.seed, (*map(len, axes), 1))
        for axis, codes in zip(axes, np.ix_(*(axis.starts for axis in axes)), strict=True):
            states[..., axis.column] = codes
        return states
