"""A condition on boxes of codes, in exact interval arithmetic.

A condition gives (must, may): it holds in every state of the box, and it is not ruled out for all of them. On a
single grid state the two agree. An end of an interval can be open, which only real factors bring about.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, grouped
from ..axis import Axis, GridAxis, RealAxis, Span
from .integers import IntegerTerm
from .outputs import Signs
from .sides import Alternatives, Sides, alternatives_of, sides_of
from .terms import COMPARISONS

# A split score from here up says that an equation must hold in the box, so that few of its states qualify.
EQUATION = 1e6

SignsOf = Callable[[Any], Signs]  # from a linear form to the range of its sign in each box

_FEW = 8  # the operands of an `or` with more than this many are tried only in the boxes that they can meet
_AXES: dict[str, type[Axis]] = {GridAxis.leaf: GridAxis, RealAxis.leaf: RealAxis}


class Verdicts(NamedTuple):
    must: Mask
    may: Mask
    # (n, k): how much a split of each factor would help to decide the box; 0 if it cannot. No proof relies on it.
    split: Floats


def evaluate(root: IntegerTerm, lo: Ints, hi: Ints, dtype: type) -> Verdicts:
    boxes = _Boxes(lo, hi, dtype)
    must, may = boxes.truth(root)
    split = np.zeros(lo.shape)
    boxes.advise(root, must != may, True, split)
    return Verdicts(must, may, split)


def possible(root: IntegerTerm, lo: Ints, hi: Ints, dtype: type) -> Mask:
    return _Boxes(lo, hi, dtype).truth(root)[1]


def truth(root: IntegerTerm, lo: Ints, hi: Ints, dtype: type, signs: SignsOf) -> tuple[Mask, Mask]:
    """(must, may), where the signs of the tree's forms lie in these ranges."""
    return _Boxes(lo, hi, dtype, signs).truth(root)


def span(number: IntegerTerm, lo: Ints, hi: Ints) -> Span:
    """The range of a numerical term in each box. If that is the same in all boxes, it may have just one entry."""
    return _Boxes(lo, hi, np.int64 if number.magnitude < 2**62 else object).range(number)


class _Boxes:
    def __init__(self, lo: Ints, hi: Ints, dtype: type, signs: SignsOf = {}.__getitem__) -> None:
        self.lo, self.hi, self.dtype, self.signs = lo, hi, dtype, signs
        self.known: dict[IntegerTerm, tuple[Mask, Mask]] = {}
        self.rows: Ints | slice = slice(None)  # the rows of `signs` that belong to these boxes

    def others(self, node: IntegerTerm, rows: Ints, own: Ints) -> Iterator[tuple[IntegerTerm, Ints, "_Boxes"]]:
        """Of pairs (a box, an operand of an `or`), each operand that is more than a box, with its rows and boxes."""
        rest = ~alternatives_of(node).is_box[own]
        rows = rows[rest]
        for operand, places in grouped(own[rest]):
            chosen = rows[places]
            boxes = _Boxes(self.lo[chosen], self.hi[chosen], self.dtype, self.signs)
            boxes.rows = chosen if isinstance(self.rows, slice) else self.rows[chosen]
            yield node.operands[operand], chosen, boxes

    def truth(self, node: IntegerTerm) -> tuple[Mask, Mask]:
        if node not in self.known:
            must, may = self.decide(node)
            if np.shape(must) != (len(self.lo),):  # it is the same in every box
                must, may = np.full(len(self.lo), must), np.full(len(self.lo), may)
            self.known[node] = must, may
        return self.known[node]

    def decide(self, node: IntegerTerm) -> tuple[Any, Any]:
        if node.operation == "constant":
            return node.value, node.value
        if node.operation in COMPARISONS:
            a, b = map(self.range, node.operands)
            if node.operation == "less":
                return _below(a, b), ~(b.high <= a.low)
            if node.operation == "at_most":
                return a.high <= b.low, ~_below(b, a)
            return (a.high <= b.low) & (b.high <= a.low), ~(_below(a, b) | _below(b, a))
        if node.operation == "and":
            sides = sides_of(node)
            must, may = (each.all(axis=1) for each in sides.truth(self.lo, self.hi))
            for other_must, other_may in map(self.truth, sides.rest):
                must, may = must & other_must, may & other_may
            return must, may
        if (union := _union(node)) is not None:
            (rows, own), (must, may) = union.meeting(self.lo, self.hi), np.zeros((2, len(self.lo)), bool)
            may[rows[union.is_box[own]]] = True
            must[rows[union.is_box[own] & union.holds(self.lo, self.hi, rows, own).all(axis=1)]] = True
            for operand, chosen, boxes in self.others(node, rows, own):
                must[chosen] |= boxes.truth(operand)[0]
                may[chosen] |= boxes.truth(operand)[1]
            return must, may
        musts, mays = zip(*map(self.truth, node.operands), strict=True)
        if node.operation == "not":
            return ~mays[0], ~musts[0]
        return reduce(np.logical_or, musts), reduce(np.logical_or, mays)

    def range(self, node: IntegerTerm) -> Span:
        if node.operation == "constant":
            value: Any = np.array([node.value], self.dtype)
            return Span(value, value)
        if node.operation in _AXES:
            lo: Any = self.lo[:, node.value].astype(self.dtype)
            hi: Any = self.hi[:, node.value].astype(self.dtype)
            return _AXES[node.operation].span(lo, hi)
        if node.operation == "form":
            return Span(*(end[self.rows] for end in self.signs(node.value)))
        if node.operation == "table":
            return self.table(*node.value)
        if node.operation == "if":
            (must, may), yes, no = self.truth(node.operands[0]), *map(self.range, node.operands[1:])
            either = Span(np.minimum(yes.low, no.low), np.maximum(yes.high, no.high))
            return _select(must, yes, _select(may, either, no))
        parts = [self.range(operand) for operand in node.operands]
        for fixed, other in ((0, 1), (1, 0)) if node.operation == "product" else ():
            if not node.operands[fixed].columns:
                return _scaled(parts[other], parts[fixed].low[:1])
        return _absolute(parts[0]) if node.operation == "abs" else reduce(_BINARY[node.operation], parts)

    def table(self, column: int, entries: tuple[int, ...]) -> Span:
        table: Any = np.array(entries, self.dtype)
        lo, hi = self.lo[:, column], self.hi[:, column]
        if (table[:-1] <= table[1:]).all():
            return Span(table[lo], table[hi])
        whole = Span(np.array([min(entries)], self.dtype), np.array([max(entries)], self.dtype))
        return _select(lo == hi, Span(table[lo], table[lo]), whole)

    def advise(self, node: IntegerTerm, undecided: Mask, wanted: bool, split: Floats) -> None:
        """Add to `split` a score for each factor of the comparisons that leave a box undecided.

        Equations come first. Of those, the one with the fewest candidate states wins, and of its factors the narrowest:
        fixing its factors one by one lists its solutions without a search of all states. For other comparisons the
        widest factor wins.
        """
        must, may = self.truth(node)
        undecided = undecided & (must != may)
        if not undecided.any():
            return
        if (union := _union(node)) is not None:
            return self.advise_union(node, union, undecided, wanted, split)
        if node.operation == "and":
            self.advise_sides(sides_of(node), undecided, wanted, split)
        if node.operation not in COMPARISONS:
            for operand in sides_of(node).rest if node.operation == "and" else node.operands:
                self.advise(operand, undecided, wanted != (node.operation == "not"), split)
            return
        place = np.ix_(np.flatnonzero(undecided), np.array(sorted(node.columns), np.int64))
        bits = np.log2(self.hi[place] - self.lo[place] + 1.0)
        score = bits
        if node.operation == "equal" and wanted:
            score = np.where(bits > 0, 4 * EQUATION - 100 * bits.sum(axis=1, keepdims=True) - bits, 0)
        split[place] = np.maximum(split[place], score)

    def advise_sides(self, sides: Sides, undecided: Mask, wanted: bool, split: Floats) -> None:
        """The same scores as `advise` gives, for the comparisons that are gathered in `sides`."""
        bits = np.log2((self.hi - self.lo)[:, sides.columns] + 1.0)
        crossed = undecided[:, None] & ~sides.truth(self.lo, self.hi)[0]
        split[:, sides.columns] = np.maximum(split[:, sides.columns], _score(bits, sides.equated & wanted) * crossed)

    def advise_union(self, node: IntegerTerm, union: Alternatives, open_: Mask, wanted: bool, split: Floats) -> None:
        """The same scores again, for an `or` of many operands."""
        rows, own = union.meeting(self.lo, self.hi)
        rows, own = rows[open_[rows]], own[open_[rows]]
        crossed, place = ~union.holds(self.lo, self.hi, rows, own), np.ix_(rows, union.columns)
        score = _score(np.log2(self.hi[place] - self.lo[place] + 1.0), (union.equated[own] > 0) & wanted)
        np.maximum.at(split, place, score * (crossed & union.is_box[own, None]))
        for operand, chosen, boxes in self.others(node, rows, own):
            boxes.advise(operand, open_[chosen], wanted, part := split[chosen])
            split[chosen] = part


def _union(node: IntegerTerm) -> Alternatives | None:
    """For an `or` of many operands that limit single factors, the table of those limits."""
    many = node.operation == "or" and len(node.operands) > _FEW
    return alternatives_of(node) if many and len(alternatives_of(node).columns) else None


def _score(bits: Floats, equated: Mask) -> Floats:
    """The score of a limit on one factor, whose range in a box has this many bits."""
    return np.where(equated & (bits > 0), 4 * EQUATION - 100 * bits - bits, bits)


def _below(a: Span, b: Span) -> Mask:
    return (a.high < b.low) | ((a.high == b.low) & (a.high_open | b.low_open))


def _select(condition: Mask, yes: Span, no: Span) -> Span:
    return Span(*(np.where(condition, x, y) for x, y in zip(yes, no, strict=True)))


def _negative(a: Span) -> Span:
    return Span(-a.high, -a.low, a.high_open, a.low_open)


def _sum(a: Span, b: Span) -> Span:
    return Span(a.low + b.low, a.high + b.high, a.low_open | b.low_open, a.high_open | b.high_open)


def _scaled(a: Span, multiple: Array) -> Span:
    """The product with a constant, which keeps open ends open. `multiple` is an array of that one number."""
    if (multiple < 0).any():
        return _negative(_scaled(a, -multiple))
    low, high = a.low * multiple, a.high * multiple
    return Span(low, high, a.low_open, a.high_open) if multiple.any() else Span(low, high)


def _product(a: Span, b: Span) -> Span:
    corners = [x * y for x in a[:2] for y in b[:2]]
    return Span(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _maximum(a: Span, b: Span) -> Span:
    low_open = ((a.low >= b.low) & a.low_open) | ((b.low >= a.low) & b.low_open)
    high_open = ((a.high < b.high) | a.high_open) & ((b.high < a.high) | b.high_open)
    return Span(np.maximum(a.low, b.low), np.maximum(a.high, b.high), low_open, high_open)


def _minimum(a: Span, b: Span) -> Span:
    return _negative(_maximum(_negative(a), _negative(b)))


def _absolute(a: Span) -> Span:
    both = _maximum(a, _negative(a))
    return both._replace(low=np.maximum(both.low, 0), low_open=both.low_open & (both.low >= 0))


_BINARY = {"sum": _sum, "product": _product, "min": _minimum, "max": _maximum}
