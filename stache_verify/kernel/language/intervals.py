"""Step 3: the terms of a condition that mention factors, in exact interval arithmetic on boxes of codes.

An end of an interval can be open only if a factor is real. This file also scores which factor is best to split.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, grouped
from ..axis import Axis, GridAxis, RealAxis, Span
from .integers import IntegerTerm
from .logic import BoxLogic
from .sides import Alternatives, Sides, alternatives_of, sides_of
from .terms import COMPARISONS

# A score in `Verdicts.split` of at least this marks a factor of an equation, which few states of the box can meet.
EQUATION = 1e6


_FEW = 8  # in an `or` of more operands than this, each operand is tried only in the boxes that it can overlap
_AXES: dict[str, type[Axis]] = {GridAxis.leaf: GridAxis, RealAxis.leaf: RealAxis}


class Verdicts(NamedTuple):
    must: Mask
    may: Mask
    # (n, k): how much a split of each factor would help to decide the box; 0 if it cannot. No proof relies on it.
    split: Floats


def evaluate(root: IntegerTerm, lo: Ints, hi: Ints, dtype: type) -> Verdicts:
    boxes = BoxLogic(lo, hi, dtype)
    must, may = boxes.truth(root)
    split = np.zeros(lo.shape)
    _advise(boxes, root, must != may, True, split)
    return Verdicts(must, may, split)


def span(number: IntegerTerm, lo: Ints, hi: Ints) -> Span:
    """The range of a numerical term in each box. If that is the same in all boxes, it may have just one entry."""
    return BoxLogic(lo, hi, np.int64 if number.magnitude < 2**62 else object).range(number)


def range_of(boxes: BoxLogic, node: IntegerTerm) -> Span:
    """`BoxLogic.range`, for a term that is neither a constant nor a form."""
    if node.operation in _AXES:
        return _AXES[node.operation].span(*(ends[:, node.value].astype(boxes.dtype) for ends in (boxes.lo, boxes.hi)))
    if node.operation == "table":
        return _table(boxes, *node.value)
    if node.operation == "if":
        (must, may), yes, no = boxes.truth(node.operands[0]), *map(boxes.range, node.operands[1:])
        either = Span(np.minimum(yes.low, no.low), np.maximum(yes.high, no.high))
        return _select(must, yes, _select(may, either, no))
    parts = [boxes.range(operand) for operand in node.operands]
    for fixed, other in ((0, 1), (1, 0)) if node.operation == "product" else ():
        if not node.operands[fixed].columns:
            return _scaled(parts[other], parts[fixed].low[:1])
    return _absolute(parts[0]) if node.operation == "abs" else reduce(_BINARY[node.operation], parts)


def _table(boxes: BoxLogic, column: int, entries: tuple[int, ...]) -> Span:
    table: Any = np.array(entries, boxes.dtype)
    lo, hi = boxes.lo[:, column], boxes.hi[:, column]
    if (table[:-1] <= table[1:]).all():
        return Span(table[lo], table[hi])
    whole = Span(np.array([min(entries)], boxes.dtype), np.array([max(entries)], boxes.dtype))
    return _select(lo == hi, Span(table[lo], table[lo]), whole)


def gathered_truth(boxes: BoxLogic, node: IntegerTerm) -> tuple[Mask, Mask] | None:
    """`BoxLogic.truth` of an `and`, or of a long `or`, by the quicker tables of `sides.py`. None for any other."""
    if node.operation == "and":
        sides = sides_of(node)
        must, may = (np.asarray(each.all(axis=1)) for each in sides.truth(boxes.lo, boxes.hi))
        for other_must, other_may in map(boxes.truth, sides.rest):
            must, may = must & other_must, may & other_may
        return must, may
    if (union := _union(node)) is None:
        return None
    (rows, own), (must, may) = union.meeting(boxes.lo, boxes.hi), np.zeros((2, len(boxes.lo)), bool)
    may[rows[union.is_box[own]]] = True
    must[rows[union.is_box[own] & union.holds(boxes.lo, boxes.hi, rows, own).all(axis=1)]] = True
    for operand, chosen, inner in _others(boxes, node, rows, own):
        must[chosen] |= inner.truth(operand)[0]
        may[chosen] |= inner.truth(operand)[1]
    return must, may


def _others(boxes: BoxLogic, node: IntegerTerm, rows: Ints, own: Ints) -> Iterator[tuple[IntegerTerm, Ints, BoxLogic]]:
    """For each operand of the `or` that is not just a box: (the operand, the rows to try it in, those rows' boxes).

    Box `rows[i]` is to be tried with operand `own[i]`.
    """
    rest = ~alternatives_of(node).is_box[own]
    rows = rows[rest]
    for operand, places in grouped(own[rest]):
        chosen = rows[places]
        inner = BoxLogic(boxes.lo[chosen], boxes.hi[chosen], boxes.dtype, boxes.signs)
        inner.rows = chosen if isinstance(boxes.rows, slice) else boxes.rows[chosen]
        yield node.operands[operand], chosen, inner


def _advise(boxes: BoxLogic, node: IntegerTerm, undecided: Mask, wanted: bool, split: Floats) -> None:
    """Add to `split` a score for each factor of the comparisons that leave a box undecided.

    Equations come first. Of those, the one with the fewest candidate states wins, and of its factors the narrowest:
    fixing its factors one by one lists its solutions without a search of all states. For other comparisons the
    widest factor wins.
    """
    must, may = boxes.truth(node)
    undecided = undecided & (must != may)
    if not undecided.any():
        return
    if (union := _union(node)) is not None:
        return _advise_union(boxes, node, union, undecided, wanted, split)
    if node.operation == "and":
        _advise_sides(boxes, sides_of(node), undecided, wanted, split)
    if node.operation not in COMPARISONS:
        for operand in sides_of(node).rest if node.operation == "and" else node.operands:
            _advise(boxes, operand, undecided, wanted != (node.operation == "not"), split)
        return
    place = np.ix_(np.flatnonzero(undecided), np.array(sorted(node.columns), np.int64))
    bits = np.log2(boxes.hi[place] - boxes.lo[place] + 1.0)
    score = bits
    if node.operation == "equal" and wanted:
        score = np.where(bits > 0, 4 * EQUATION - 100 * bits.sum(axis=1, keepdims=True) - bits, 0)
    split[place] = np.maximum(split[place], score)


def _advise_sides(boxes: BoxLogic, sides: Sides, undecided: Mask, wanted: bool, split: Floats) -> None:
    """The same scores as `_advise` gives, for the comparisons that are gathered in `sides`."""
    bits = np.log2((boxes.hi - boxes.lo)[:, sides.columns] + 1.0)
    crossed = undecided[:, None] & ~sides.truth(boxes.lo, boxes.hi)[0]
    split[:, sides.columns] = np.maximum(split[:, sides.columns], _score(bits, sides.equated & wanted) * crossed)


def _advise_union(
    boxes: BoxLogic, node: IntegerTerm, union: Alternatives, open_: Mask, wanted: bool, split: Floats
) -> None:
    """The same scores as `_advise` gives, for an `or` of many operands."""
    rows, own = union.meeting(boxes.lo, boxes.hi)
    rows, own = rows[open_[rows]], own[open_[rows]]
    crossed, place = ~union.holds(boxes.lo, boxes.hi, rows, own), np.ix_(rows, union.columns)
    score = _score(np.log2(boxes.hi[place] - boxes.lo[place] + 1.0), (union.equated[own] > 0) & wanted)
    np.maximum.at(split, place, score * (crossed & union.is_box[own, None]))
    for operand, chosen, inner in _others(boxes, node, rows, own):
        _advise(inner, operand, open_[chosen], wanted, part := split[chosen])
        split[chosen] = part


def _union(node: IntegerTerm) -> Alternatives | None:
    """For an `or` of many operands that limit single factors, the table of those limits."""
    many = node.operation == "or" and len(node.operands) > _FEW
    return alternatives_of(node) if many and len(alternatives_of(node).columns) else None


def _score(bits: Floats, equated: Mask) -> Floats:
    """The split score for a comparison about one factor. `bits` is log2 of its number of codes in the box."""
    return np.where(equated & (bits > 0), 4 * EQUATION - 100 * bits - bits, bits)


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
