"""All the valid states where they are few, else a seeded uniform sample, in bounded work however sparse they are.

The domain's `valid` is divided into conditions that share no factor, and each is sampled separately. For each, boxes
are split until rejection sampling inside them is affordable, or they are small enough to list; both are exactly
uniform. If the work runs out first, a random walk from a known valid state is used, and the result says so.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, States, Tick
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.listing import independent_parts
from stache_verify.space.space import Space

_PILOT = 256  # draws that estimate the share of valid states in the boxes
_CALL_ROWS = 1000  # the fixed cost of one NumPy call is about that of processing this many states
_INTERVAL_COST = 8  # evaluating the condition on one box, by intervals, costs as much as on this many states
_NUMBERS = 1 << 23  # how many factor values may be held in memory at once
_WALK_STEPS = 64  # the length of a random walk, for each factor


@dataclass(frozen=True)
class Sample:
    states: States  # with repeats, unless `complete`
    count: float  # of all valid states: exact if `complete`, else an estimate; infinite if unknown
    complete: bool
    uniform: bool = True


def sample_valid(space: Space, known: States, most: int, size: int, work: int, seed: int, tick: Tick) -> Sample:
    """Every valid state if there are at most `most`, else `size` draws.

    `known` is any valid state. `work` limits the number of states tested times the nodes of the `valid` expression.
    """
    random, parts = np.random.default_rng(seed), independent_parts(space.valid.root)
    found: list[tuple[list[int], Sample]] = []
    nodes = sum(part.count for part in parts)
    for part in (part for part in parts if part.columns):
        share = work * part.count // nodes
        sampler = _Sampler(space, replace(space.valid, root=part), known, random, share, tick)
        found.append((sampler.columns, sampler.sample(most, size)))
    for column in sorted(set(range(len(space))) - space.valid.root.columns):
        values = space.factors[column].size
        codes = np.arange(values) if values <= most else random.integers(values, size=size)
        found.append(([column], Sample(codes[:, None], values, values <= most)))

    count = math.prod(float(sample.count) for _, sample in found)
    complete = count <= most and all(sample.complete for _, sample in found)
    states, stride = np.empty((int(count) if complete else size, len(space)), np.int64), 1
    for columns, sample in found:
        if complete:
            rows = np.arange(len(states)) // stride % len(sample.states)
            stride *= len(sample.states)
        else:
            rows = random.integers(len(sample.states), size=size) if sample.complete else np.arange(size)
        states[:, columns] = sample.states[rows]
    return Sample(states, count, complete, all(sample.uniform for _, sample in found))


class _Sampler:
    """Samples the states that meet one condition. The samples hold only the factors that the condition reads."""

    def __init__(
        self, space: Space, condition: Condition, known: States, random: np.random.Generator, work: int, tick: Tick
    ) -> None:
        self.condition, self.known, self.random, self.tick = condition, known, random, tick
        self.columns = sorted(condition.root.columns)
        self.sizes = space.sizes[self.columns]
        # The work limit, as a number of states on which the condition may be evaluated.
        self.rows = max(work // (condition.root.count + len(self.columns)), 16 * _CALL_ROWS)
        self.batch = _NUMBERS // len(space)

    def sample(self, most: int, size: int) -> Sample:
        """Split boxes until they are small enough to list, or so full of valid states that random draws hit them."""
        lo, hi, spent = np.zeros((1, len(self.columns)), np.int64), self.sizes[None] - 1, 0
        while spent < self.rows and len(lo) <= self.batch // 2:
            self.tick()
            bits = np.log2(hi - lo + 1.0).sum(axis=1)
            shares = np.exp2(bits - bits.max())
            volume = float(np.exp2(min(bits.max(), 900)) * shares.sum())
            if volume <= min(self.batch, self.rows, 16 * max(most, len(lo))):
                return self._listed(lo, hi)
            shares /= shares.sum()
            hits = len(self._accepted(lo, hi, shares, _PILOT))
            if hits >= 8 and hits / _PILOT * volume > 4 * most:
                return self._drawn(lo, hi, shares, size, hits / _PILOT, volume)
            spent += _INTERVAL_COST * (len(lo) + _CALL_ROWS)
            lo, hi, changed = self._split(lo, hi)
            if not changed:
                return self._listed(lo, hi) if volume <= self.batch else self._drawn(lo, hi, shares, size, 1, volume)
        return self._walk(size)

    def _widened(self, codes: Ints) -> States:
        """Whole states, with zeros in the columns that the condition does not read."""
        states = np.zeros((len(self.known), len(codes)), np.int64).T  # column-major, as a condition reads it
        states[:, self.columns] = codes
        return states

    def _listed(self, lo: Ints, hi: Ints) -> Sample:
        widths = hi - lo + 1
        volumes = widths.prod(axis=1)
        box = np.repeat(np.arange(len(lo)), volumes)
        rank, codes = np.arange(len(box)) - (np.cumsum(volumes) - volumes)[box], lo[box]
        for column in range(len(self.columns)):
            rank, offset = np.divmod(rank, widths[box, column])
            codes[:, column] += offset
        codes = codes[self.condition.holds(self._widened(codes))]
        return Sample(codes, len(codes), True)

    def _accepted(self, lo: Ints, hi: Ints, shares: Floats, draws: int) -> Ints:
        box = self.random.choice(len(lo), draws, p=shares)
        codes = self.random.integers(lo[box], hi[box] + 1)
        return codes[self.condition.holds(self._widened(codes))]

    def _drawn(self, lo: Ints, hi: Ints, shares: Floats, size: int, rate: float, volume: float) -> Sample:
        kept: list[Ints] = []
        while (missing := size - sum(map(len, kept))) > 0:
            self.tick()
            kept.append(self._accepted(lo, hi, shares, min(self.batch, int(missing / rate) + _PILOT)))
        return Sample(np.concatenate(kept)[:size], rate * volume, False)

    def _split(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints, bool]:
        """Drop the boxes that hold no valid state, and halve the undecided ones."""
        must, may, advice = self.condition.over(self._widened(lo), self._widened(hi))
        rows = np.flatnonzero(may & ~must)
        advice = np.where(lo < hi, advice[:, self.columns], -1)[rows]
        column, each = advice.argmax(axis=1), np.arange(len(rows))
        middle = (lo[rows, column] + hi[rows, column]) // 2
        upper_lo, lower_hi = lo[rows], hi[rows]
        upper_lo[each, column], lower_hi[each, column] = middle + 1, middle
        halves = np.concatenate((lo[must], lo[rows], upper_lo)), np.concatenate((hi[must], lower_hi, hi[rows]))
        return *halves, not must.all()

    def _walk(self, size: int) -> Sample:
        """A random walk from the known state. Moves are symmetric, so it tends to uniform on the states it reaches."""
        walkers = min(size, _CALL_ROWS)
        codes, each = np.tile(self.known[self.columns], (walkers, 1)), np.arange(walkers)
        steps = min(_WALK_STEPS * len(self.columns), self.rows // (walkers + _CALL_ROWS))
        for step in range(steps):
            self.tick()
            moved = codes.copy()
            first, second = self.random.integers(len(self.columns), size=(2, walkers))
            reach = np.exp2(self.random.random(walkers) * np.log2(self.sizes.max())).astype(np.int64)
            change = reach * self.random.choice((-1, 1), walkers)
            moved[each, first] += change
            moved[each, second] += change * (step % 3 - 1)  # moving two factors together can keep an equation true
            kept = np.flatnonzero(((moved >= 0) & (moved < self.sizes)).all(axis=1))
            kept = kept[self.condition.holds(self._widened(moved[kept]))]
            codes[kept] = moved[kept]
        return Sample(codes[np.arange(size) % walkers], math.inf, False, uniform=False)
