"""Step 3: the truth of a condition in boxes of codes, given the signs of its linear forms there.

The result is two masks (must, may): it holds in every state of the box, and it is not ruled out for all of them. On a
single grid state the two agree. The ranges of factors and of arithmetic terms come from `intervals.py`.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .. import extras
from ..arrays import Array, Ints, Mask
from ..axis import Span
from .integers import IntegerTerm
from .linear_forms import OUTPUTS, LinearForm
from .terms import COMPARISONS

Signs = tuple[Ints, Ints]  # for each row, the least and the greatest that a number's sign can be: -1, 0 or 1
SignsOf = Callable[[LinearForm], Signs]


class BoxLogic:
    """Evaluates terms in the boxes from `lo` to `hi`, with whole numbers of the type `dtype`."""

    def __init__(self, lo: Ints, hi: Ints, dtype: type, signs: SignsOf | None = None) -> None:
        self.lo, self.hi, self.dtype, self.signs = lo, hi, dtype, signs
        self.rows: Ints | slice = slice(None)  # the rows of `signs` that belong to these boxes
        self._known: dict[IntegerTerm, tuple[Mask, Mask]] = {}

    def truth(self, node: IntegerTerm) -> tuple[Mask, Mask]:
        if node not in self._known:
            must, may = self._decide(node)
            if np.shape(must) != (len(self.lo),):  # one result stands for every box
                must, may = np.full(len(self.lo), must), np.full(len(self.lo), may)
            self._known[node] = must, may
        return self._known[node]

    def range(self, node: IntegerTerm) -> Span:
        if node.operation == "constant":
            value: Array = np.array([node.value], self.dtype)
            return Span(value, value)
        if node.operation == "form" and self.signs:
            return Span(*(end[self.rows] for end in self.signs(node.value)))
        return extras.intervals.range_of(self, node)

    def _decide(self, node: IntegerTerm) -> tuple[Any, Any]:
        if node.operation == "constant":
            return node.value, node.value
        if node.operation in COMPARISONS:
            a, b = map(self.range, node.operands)
            if node.operation == "less":
                return _below(a, b), ~(b.high <= a.low)
            if node.operation == "at_most":
                return a.high <= b.low, ~_below(b, a)
            return (a.high <= b.low) & (b.high <= a.low), ~(_below(a, b) | _below(b, a))
        if not node.columns <= {OUTPUTS} and (found := extras.intervals.gathered_truth(self, node)):
            return found
        musts, mays = zip(*map(self.truth, node.operands), strict=True)
        if node.operation == "not":
            return ~mays[0], ~musts[0]
        join = np.logical_and if node.operation == "and" else np.logical_or
        return reduce(join, musts), reduce(join, mays)


def _below(a: Span, b: Span) -> Mask:
    return (a.high < b.low) | ((a.high == b.low) & (a.high_open | b.low_open))
