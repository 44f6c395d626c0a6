"""Step 4: the states of a cell by their distance from its centre, and the neighbours of a state."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .arrays import BATCH, Array, Ints, Ranks, States, batches
from .cells import SpaceCells
from .space import FactorProduct


def added_distances(cells: SpaceCells) -> tuple[Ints, Ints]:
    """(n, k): the least and the most that each factor adds to the distance from the centre, within each box.

    Each extreme lies at an end of the box, at the centre or, for a cyclic factor, opposite the centre.
    """
    if cells.centres is None:
        return 0 * cells.lo, 0 * cells.lo
    sizes, codes = cells.space.sizes, [cells.lo, cells.hi, cells.centres.clip(cells.lo, cells.hi)]
    if cells.space.cyclic.any():
        codes.append(((cells.centres + sizes // 2) % sizes).clip(cells.lo, cells.hi))
    distances = cells.space.distances(np.stack(codes), cells.centres)
    return distances.min(axis=0), distances.max(axis=0)


def code_runs(cells: SpaceCells, place: Any, near: int | Ints, far: int | Ints) -> tuple[Ints, Ints]:
    """The codes of a factor that lie in a cell's box and add from `near` to `far` to the distance.

    `place` picks the cells and the factors, as a NumPy index (rows, columns) into `cells.lo`. The result is the first
    and last codes of some runs of consecutive codes, along a new first axis: the run below the centre, the run from the
    centre up and, if a factor is cyclic, the parts of those two that wrap round. In an empty run, the first code is
    greater than the last.
    """
    if cells.centres is None:
        return cells.lo[place][None], cells.hi[place][None]
    centre, size = cells.centres[place], cells.space.sizes[place[1]]
    cyclic, categorical = cells.space.cyclic[place[1]], cells.space.categorical[place[1]]
    near = np.where(categorical & (near > 1), size, np.maximum(near, 0))
    far = np.where(categorical & (far > 0), size, far)
    down = np.minimum(far, np.where(cyclic, (size - 1) // 2, size))
    up = np.minimum(far, np.where(cyclic, size // 2, size))
    starts, ends = [centre - down, centre + near], [centre - np.maximum(near, 1), centre + up]
    if cyclic.any():
        turn = np.where(cyclic, size, 3 * size)  # if the factor is not cyclic, this makes the run empty
        starts += [starts[0] + turn, starts[1] - turn]
        ends += [ends[0] + turn, ends[1] - turn]
    return np.maximum(starts, cells.lo[place]), np.minimum(ends, cells.hi[place])


def within_distance(cells: SpaceCells) -> SpaceCells:
    """For cells with centres: shrink each box to the codes within distance `far`, and drop cells out of range."""
    least, most = added_distances(cells)
    slack = cells.far - least.sum(axis=1)
    starts, ends = code_runs(cells, (slice(None), slice(None)), 0, least + slack[:, None])
    lo = np.where(starts <= ends, starts, cells.hi).min(axis=0)
    hi = np.where(starts <= ends, ends, cells.lo).max(axis=0)
    return replace(cells, lo=lo, hi=hi)[(slack >= 0) & (cells.near <= most.sum(axis=1))]


def cell_sizes(cells: SpaceCells, dtype: type) -> Array:
    """The number of states in each cell, counted without listing them. The cells must be tightened.

    It is dynamic programming over the factors: `counts[:, d]` is the number of ways to choose the factors so far
    such that their distance is d above the least possible.
    """
    if cells.centres is None:
        return (cells.hi - cells.lo + 1).astype(dtype).prod(axis=1)
    least = added_distances(cells)[0]
    near, far = cells.near - least.sum(axis=1), cells.far - least.sum(axis=1)
    extra, rows = np.arange(far.max() + 1), np.arange(len(cells))[:, None]
    counts: Array = np.zeros((len(cells), len(extra)), dtype)
    counts[:, 0] = 1
    runs = _runs_by_distance(cells, least)
    for column in np.flatnonzero((cells.lo < cells.hi).any(axis=0)):
        fewer = np.hstack((0 * counts[:, :1], counts.cumsum(axis=1)))  # [:, d] is the sum of counts[:, :d]
        counts = 0 * counts
        for a, b, each in runs[..., column, None]:
            window = fewer[rows, (extra - a + 1).clip(0)] - fewer[rows, (extra - b).clip(0)]
            counts += each * window
    return (counts * ((near[:, None] <= extra) & (extra <= far[:, None]))).sum(axis=1)


def _runs_by_distance(cells: SpaceCells, least: Ints) -> Ints:
    """The runs of `code_runs` as triples (a, b, count), in an array of shape (runs, 3, cells, factors).

    A run has `count` codes at each distance from the centre between `least + a` and `least + b`.
    """
    whole = slice(None), slice(None)
    (start, end), (starts, ends) = code_runs(cells, whole, 0, 0), code_runs(cells, whole, 1, cells.far[:, None])
    starts, ends = np.vstack((start[1:2], starts)), np.vstack((end[1:2], ends))  # centre first
    added = cells.space.distances(np.stack((starts, ends)), np.asarray(cells.centres)) - least
    a, b = added.min(axis=0).clip(0), added.max(axis=0).clip(0)
    return np.stack((a, b, np.maximum(ends - starts + 1, 0) // (b - a + 1)), axis=1)


def ball_size(cells: SpaceCells, radius: int) -> int:
    """For a cell made by `SpaceCells.whole`: the number of states within `radius` of the centre, valid or not."""
    if radius >= cells.far[0]:
        return cells.volume()
    cell = cells.within(radius).tightened()
    return int(cell_sizes(cell, np.int64 if cell.volume() < 2**62 else object)[0])


def pulled_in(cells: SpaceCells, states: States, random: np.random.Generator) -> States:
    """Move each state towards its cell's centre until it is within the cell's distance, or else drop it.

    Starting from the box's state nearest to the centre, the factors take their values in random order until the
    distance is used up.
    """
    centres = np.asarray(cells.centres)
    start, rows = centres.clip(cells.lo, cells.hi), np.arange(len(states))[:, None]
    slack = cells.far - cells.space.distances(start, centres).sum(axis=1)
    order = random.random(states.shape).argsort(axis=1)
    wanted, moves = np.abs(states - start)[rows, order], np.empty_like(states)
    moves[rows, order] = (slack[:, None] - (wanted.cumsum(axis=1) - wanted)).clip(0, wanted)
    pulled = start + np.sign(states - start) * moves
    return pulled[cells.space.distances(pulled, centres).sum(axis=1) <= cells.far]


def adjacent(space: FactorProduct, ranks: Ranks, columns: Iterable[int]) -> Iterator[tuple[Ints, Ranks]]:
    """Batches of (an index into `ranks`, the rank of a state at distance 1 from that one, valid or not).

    States that differ only in one categorical factor are all neighbours of each other. So, to save work, the
    neighbours along such a factor may be given only for the first of those states.
    """
    states = space.unrank(ranks)
    for column in columns:
        size, codes, stride = space.factors[column].size, states[:, column], space.strides[column]
        if space.numerical[column]:
            for move, end in ((-1, 0), (1, size - 1)):
                rows = np.flatnonzero(codes != end)
                yield rows, ranks[rows] + move * stride
            continue
        lines = ranks - codes.astype(space.rank_type) * stride
        rows, moves = np.arange(len(ranks)), np.unique([1, size - 1])
        if space.categorical[column] and size > 3:
            rows, moves = np.unique(lines, return_index=True)[1], np.arange(1, size)
        for part in batches(moves, max(1, BATCH // max(1, len(rows)))):
            moved: Ranks = ((codes[rows] + part[:, None]) % size).astype(space.rank_type)
            yield np.tile(rows, len(part)), (lines[rows] + moved * stride).ravel()
