"""The value of a coalition of factors for a given policy: the policy's mean score when only those factors are seen.

The mean is over a background, which is a weighted set of states that supply the unseen factors.
"""

from functools import cached_property

import numpy as np

from stache_verify.attribution.background import Background
from stache_verify.attribution.scores import Score
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, Tick
from stache_verify.kernel.reading import counted
from stache_verify.space.space import Space

_NUMBERS = 1 << 22  # how many factor values may be held in memory at once


class Interventional:
    """Fills the unseen factors from each background state in turn, and drops the mixed states that are not valid."""

    def __init__(self, space: Space, background: Background, score: Score, tick: Tick) -> None:
        self.space, self.background, self.score, self.tick = space, background, score, tick
        self._dropped = self._mixes = self._emptied = 0

    def means(self, state: States, own: float, seen: Mask) -> Floats:
        """The mean score for each coalition, given as a row of the mask `seen`. `own` is the score of `state`."""
        means, partial = np.full(len(seen), own), np.flatnonzero(~seen.all(axis=1))
        states, weights = self.background.states, self.background.weights
        step = max(1, _NUMBERS // states.size)
        for start in range(0, len(partial), step):
            self.tick()
            rows = partial[start : start + step]
            mixes = np.where(seen[rows, None, :], state, states).reshape(-1, len(state))
            valid, scores = self.space.is_valid(mixes), np.zeros(len(mixes))
            scores[valid] = self.score(mixes if valid.all() else mixes[valid])
            kept = valid.reshape(len(rows), -1) * weights
            totals, sums = kept.sum(axis=1), (kept * scores.reshape(kept.shape)).sum(axis=1)
            means[rows[totals > 0]] = sums[totals > 0] / totals[totals > 0]
            self._mixes += len(mixes)
            self._dropped += int((~valid).sum())
            self._emptied += int((totals == 0).sum())
        return means

    def notes(self) -> list[str]:
        found = []
        if self._dropped:
            found.append(f"{self._dropped:,} of {self._mixes:,} mixed states are not valid, and are left out.")
        if self._emptied:
            found.append(
                f"No mixed state is valid for {counted(self._emptied, 'coalition')}, so the state itself stands in."
            )
        return found


class Conditional:
    """Averages over the background states that match the state on the seen factors. If none does, asks `fallback`."""

    def __init__(self, background: Background, fallback: Interventional, bins: int) -> None:
        self.background, self.fallback, self.bins = background, fallback, bins
        space = fallback.space
        self._binned = np.array([factor.fractional and factor.size > bins for factor in space.factors])
        self._unmatched = 0

    @cached_property
    def _scores(self) -> Floats:
        return self.fallback.score(self.background.states)

    def _bins(self, states: States) -> Ints:
        return np.where(self._binned, states * self.bins // self.fallback.space.sizes, states)

    def means(self, state: States, own: float, seen: Mask) -> Floats:
        # Group the background states by the factors in which they differ from `state`. A group matches a coalition
        # exactly when the coalition sees none of those factors.
        differs, which = np.unique(
            np.packbits(self._bins(self.background.states) != self._bins(state), axis=1), axis=0, return_inverse=True
        )
        weights = np.bincount(which.ravel(), self.background.weights)
        sums = np.bincount(which.ravel(), self.background.weights * self._scores)
        means, unmatched = np.full(len(seen), own), np.zeros(len(seen), bool)
        for row in np.flatnonzero(~seen.all(axis=1)):
            self.fallback.tick()
            matching = ~(differs & np.packbits(seen[row])).any(axis=1)
            if matching.any():
                means[row] = sums[matching].sum() / weights[matching].sum()
            else:
                unmatched[row] = True
        means[unmatched] = self.fallback.means(state, own, seen[unmatched])
        self._unmatched += int(unmatched.sum())
        return means

    def notes(self) -> list[str]:
        found = [f"Real-valued factors match by {self.bins} equal bins."] if self._binned.any() else []
        if self._unmatched:
            thinned = self.fallback.background is not self.background
            found.append(
                f"No background state matches for {counted(self._unmatched, 'coalition')}, so the interventional "
                f"mean over {'a sample of ' if thinned else ''}the background stands in."
            )
        return found + self.fallback.notes()
