"""Step 3: scores and controls are those of the user's runtime on one row alone.

A batch gives only a range for each. A row is run alone if its range leaves a comparison open.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .bounds import OWN
from .reading import Array

Signs = tuple[Array, Array]  # the least and the greatest that a sign can be: -1, 0 or 1


class Outputs(NamedTuple):
    low: Array  # (n, outputs)
    high: Array
    alone: Callable[[Array], Array]  # the outputs themselves, for these rows

    def rows(self, kept: Array) -> "Outputs":
        return Outputs(self.low[kept], self.high[kept], lambda rows: self.alone(kept[rows]))

    def beside(self, other: "Outputs") -> "Outputs":
        low, high = np.hstack((self.low, other.low)), np.hstack((self.high, other.high))
        return Outputs(low, high, lambda rows: np.hstack((self.alone(rows), other.alone(rows))))

    def settle(self, test: Callable[[Array, "Outputs"], tuple[Array, Array]]) -> Array:
        """`test` says, for some rows and their outputs, what must hold and what may."""
        must, may = test(np.arange(len(self.low)), self)
        found, undecided = must.copy(), np.unique(np.nonzero(must != may)[0])
        if len(undecided):
            found[undecided] = test(undecided, exactly(self.alone(undecided)))[0]
        return found

    def signs(self, weights: Mapping[int, int], least: Any, most: Any) -> Signs:
        """Of weights · outputs, plus a whole number from `least` to `most`."""
        smallest = [(w, (self.low if w > 0 else self.high)[:, i]) for i, w in weights.items()]
        largest = [(w, (self.high if w > 0 else self.low)[:, i]) for i, w in weights.items()]
        return _sign(smallest, least), _sign(largest, most)


def exactly(values: Array) -> Outputs:
    return Outputs(values, values, values.__getitem__)


def _sign(products: list[tuple[int, Array]], offset: Any) -> Array:
    """A float64 sum decides unless it is within its rounding of zero. Then fractions do."""
    offset = np.broadcast_to(offset, len(products[0][1]))
    try:
        with np.errstate(all="ignore"):
            terms = np.array([offset.astype(float), *(float(w) * y for w, y in products)])
            total = terms.sum(axis=0)
            clear = np.abs(total) > OWN * len(terms) * np.abs(terms).sum(axis=0)
    except OverflowError:
        total, clear = np.zeros(len(offset)), np.zeros(len(offset), bool)
    signs = np.where(total > 0, 1, -1)
    for row in np.flatnonzero(~clear).tolist():
        exact = int(offset[row]) + sum(w * Fraction(float(y[row])) for w, y in products)
        signs[row] = (exact > 0) - (exact < 0)
    return signs
