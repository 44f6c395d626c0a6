"""Step 3: a condition on boxes of codes, in exact interval arithmetic.

It `must` hold in a box if it is sure to hold in every state of it, and it `may` hold unless it is
ruled out for all of them. An end of an interval can be open, which only a real axis brings about.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .parser import COMPARISONS, Node
from .reading import Array


class Verdicts(NamedTuple):
    must: Array
    may: Array
    advice: Array  # (n, k): the higher, the more a split of that factor helps. It proves nothing.


class Range(NamedTuple):
    low: Any
    high: Any
    low_open: Any = False
    high_open: Any = False


class Boxes:
    """`dtype` must hold every value of the tree exactly. `signs` has a range for each form."""

    def __init__(self, lo: Array, hi: Array, dtype: type, signs: Any = None) -> None:
        self.lo, self.hi, self.dtype, self.signs = lo, hi, dtype, signs
        self.known: dict[Node, tuple[Array, Array]] = {}

    def verdicts(self, root: Node) -> Verdicts:
        must, may = (np.broadcast_to(mask, len(self.lo)) for mask in self.truth(root))
        advice = np.zeros(self.lo.shape)
        self.advise(root, must != may, True, advice)
        return Verdicts(must, may, advice)

    def truth(self, node: Node) -> tuple[Array, Array]:
        """(must, may)"""
        if node not in self.known:
            compares = node.operation in COMPARISONS
            self.known[node] = self.compare(node) if compares else self.connect(node)
        return self.known[node]

    def compare(self, node: Node) -> tuple[Array, Array]:
        a, b = map(self.range, node.operands)
        if node.operation == "less":
            return _below(a, b), a.low < b.high
        if node.operation == "at_most":
            return a.high <= b.low, ~_below(b, a)
        return (a.high <= b.low) & (b.high <= a.low), ~_below(a, b) & ~_below(b, a)

    def connect(self, node: Node) -> tuple[Array, Array]:
        if node.operation == "constant":
            return np.array([node.value]), np.array([node.value])
        musts, mays = zip(*map(self.truth, node.operands), strict=True)
        if node.operation == "not":
            return ~mays[0], ~musts[0]
        join = np.logical_and if node.operation == "and" else np.logical_or
        return reduce(join, musts), reduce(join, mays)

    def range(self, node: Node) -> Range:
        if not node.operands:
            return self.leaf(node)
        if node.operation == "if":
            must, may = self.truth(node.operands[0])
            yes, no = map(self.range, node.operands[1:])
            either = Range(np.minimum(yes.low, no.low), np.maximum(yes.high, no.high))
            return _where(must, yes, _where(may, either, no))
        parts = [self.range(operand) for operand in node.operands]
        if node.operation == "abs":
            return _absolute(parts[0])
        if node.operation == "product" and not node.operands[0].columns:
            return _scaled(parts[1], parts[0].low)
        if node.operation == "product" and not node.operands[1].columns:
            return _scaled(parts[0], parts[1].low)
        return reduce(_BINARY[node.operation], parts)

    def leaf(self, node: Node) -> Range:
        if node.operation == "constant":
            return Range(np.array([node.value], self.dtype), np.array([node.value], self.dtype))
        if node.operation == "form":
            return Range(*self.signs[node.value])
        lo, hi = self.lo[:, node.column], self.hi[:, node.column]
        if node.operation == "code":
            return Range(lo.astype(self.dtype), hi.astype(self.dtype))
        if node.operation == "real":
            low: Array = (lo // 2).astype(self.dtype)
            return Range(low, ((hi + 1) // 2).astype(self.dtype), lo % 2 == 1, hi % 2 == 1)
        table: Array = np.array(node.value, self.dtype)
        if (table[:-1] <= table[1:]).all():
            return Range(table[lo], table[hi])
        whole = Range(table.min(keepdims=True), table.max(keepdims=True))
        return _where(lo == hi, Range(table[lo], table[lo]), whole)

    def advise(self, node: Node, undecided: Array, wanted: bool, advice: Array) -> None:
        """The narrowest factor of the smallest open equation goes first; else the widest factor."""
        must, may = self.truth(node)
        undecided = undecided & (must != may)
        if not undecided.any():
            return
        if node.operation not in COMPARISONS:
            for operand in node.operands:
                self.advise(operand, undecided, wanted != (node.operation == "not"), advice)
            return
        place = np.ix_(np.flatnonzero(undecided), np.array(sorted(node.columns), np.int64))
        score = bits = np.log2(self.hi[place] - self.lo[place] + 1.0)
        if node.operation == "equal" and wanted:
            score = np.where(bits > 0, 4e6 - 100 * bits.sum(axis=1, keepdims=True) - bits, 0)
        advice[place] = np.maximum(advice[place], score)


def span(number: Node, lo: Array, hi: Array) -> Range:
    return Boxes(lo, hi, np.int64 if number.magnitude < 2**62 else object).range(number)


def _below(a: Range, b: Range) -> Array:
    return (a.high < b.low) | ((a.high == b.low) & (a.high_open | b.low_open))


def _where(condition: Array, yes: Range, no: Range) -> Range:
    return Range(*(np.where(condition, x, y) for x, y in zip(yes, no, strict=True)))


def _negative(a: Range) -> Range:
    return Range(-a.high, -a.low, a.high_open, a.low_open)


def _scaled(a: Range, multiple: Array) -> Range:
    """`multiple` has one entry, for all boxes."""
    if multiple[0] < 0:
        return _negative(_scaled(a, -multiple))
    low, high = a.low * multiple, a.high * multiple
    return Range(low, high, a.low_open, a.high_open) if multiple[0] else Range(low, high)


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, a.low_open | b.low_open, a.high_open | b.high_open)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _maximum(a: Range, b: Range) -> Range:
    low_open = ((a.low >= b.low) & a.low_open) | ((b.low >= a.low) & b.low_open)
    high_open = ((a.high < b.high) | a.high_open) & ((b.high < a.high) | b.high_open)
    return Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high), low_open, high_open)


def _minimum(a: Range, b: Range) -> Range:
    return _negative(_maximum(_negative(a), _negative(b)))


def _absolute(a: Range) -> Range:
    both = _maximum(a, _negative(a))
    return both._replace(low=np.maximum(both.low, 0), low_open=both.low_open & (both.low >= 0))


_BINARY = {"sum": _sum, "product": _product, "min": _minimum, "max": _maximum}
