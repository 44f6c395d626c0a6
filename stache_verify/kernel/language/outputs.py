"""What is known of a policy's real outputs, its scores or controls, and how they are compared with a threshold.

The true outputs are those that the user's runtime gives for a row run alone. A batch is quicker but may round
differently, so it gives only a range for each. Most comparisons come out the same throughout the range. The rows for
which one does not are run alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..arrays import Array, Floats, Ints, Mask
from ..network.rounding import OWN_ROUNDING
from .logic import Signs

_FLOAT_SIZED = 2**900  # a larger whole number is not turned into a float


@dataclass(frozen=True)
class Outputs:
    low: Floats  # (n, outputs), in float64
    high: Floats
    alone: Callable[[Ints], Floats]  # runs these rows alone, and returns their true outputs

    @staticmethod
    def exactly(values: Floats) -> "Outputs":
        return Outputs(values, values, values.__getitem__)

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Ints) -> "Outputs":
        return Outputs(self.low[rows], self.high[rows], lambda chosen: self.alone(rows[chosen]))

    def beside(self, other: "Outputs") -> "Outputs":
        """For the same rows, the columns of these outputs followed by those of `other`."""
        low, high = np.hstack((self.low, other.low)), np.hstack((self.high, other.high))
        return Outputs(low, high, lambda rows: np.hstack((self.alone(rows), other.alone(rows))))

    def settled(self, test: Callable[[Ints, "Outputs"], tuple[Mask, Mask]]) -> Mask:
        """The result of `test` for the true outputs. Only the rows that their ranges leave undecided are run alone.

        `test` takes some rows and their outputs, and returns (must, may).
        """
        must, may = test(np.arange(len(self)), self)
        found, doubtful = np.array(must), np.unique(np.nonzero(must != may)[0])
        if len(doubtful):
            found[doubtful] = test(doubtful, Outputs.exactly(self.alone(doubtful)))[0]
        return found

    def signs(self, weights: Mapping[int, int], offsets: tuple[Array | int, Array | int]) -> Signs:
        """The least and greatest sign of `weights · outputs + offset`, exactly, for an offset between the `offsets`.

        The weights and the offsets are whole numbers of any size.
        """
        columns, multiples = list(weights), np.array(list(weights.values()), object)
        low, high, rising = self.low[:, columns], self.high[:, columns], (multiples > 0).astype(bool)
        ends = np.where(rising, low, high), np.where(rising, high, low)
        pairs = zip(ends, offsets, strict=True)
        least, most = (_signs(values, multiples, np.broadcast_to(offset, len(self))) for values, offset in pairs)
        return least, most


def _signs(values: Floats, weights: Array, offsets: Array) -> Ints:
    """The sign of `values @ weights + offsets`: in float64 where that leaves no doubt, and else in fractions."""
    signs, doubtful = np.zeros(len(values), np.int64), np.ones(len(values), bool)
    if max(np.abs(weights).max(), int(np.abs(offsets).max(initial=0))) < _FLOAT_SIZED:
        with np.errstate(all="ignore"):
            terms = np.column_stack((values * weights.astype(float), offsets.astype(float)))
            total = terms.sum(axis=1)
            doubtful = ~(np.abs(total) > OWN_ROUNDING * terms.shape[1] * np.abs(terms).sum(axis=1))
            signs = np.where(total > 0, 1, -1)
    for row in np.flatnonzero(doubtful).tolist():
        exact = int(offsets[row]) + sum(w * Fraction(y) for w, y in zip(weights, values[row].tolist(), strict=True))
        signs[row] = (exact > 0) - (exact < 0)
    return signs
