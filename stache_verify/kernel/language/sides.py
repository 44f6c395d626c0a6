"""The limits that a conjunction puts on single factors, gathered into one box of codes; and unions of such boxes.

A `when` that describes a box has dozens of comparisons, and a union may have thousands of boxes. Gathered into tables,
all those comparisons take only a few array operations. The verdicts are the same as interval arithmetic gives for the
comparisons one by one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask
from ..axis import RealAxis
from .integers import IntegerTerm
from .terms import COMPARISONS

_FAR = 2**63 - 1  # greater than every code
_REMEMBERED = 1 << 14
_DENSE = 1 << 16  # the most pairs of limits that are compared in one step


class Side(NamedTuple):
    """The limits on one factor. They may hold on codes `first` to `last`, and must on `sure_first` to `sure_last`.

    The two ranges differ where a limit falls inside an open interval of a real axis, which has a single code.
    """

    first: int = -1
    sure_first: int = -1
    sure_last: int = _FAR
    last: int = _FAR
    equated: bool = False  # whether a limit comes from an equation

    def meet(self, other: "Side") -> "Side":
        (first, sure_first), (sure_last, last) = map(max, self[:2], other[:2]), map(min, self[2:4], other[2:4])
        return Side(first, sure_first, sure_last, last, self.equated or other.equated)


@dataclass(frozen=True)
class Sides:
    """A condition in two parts, which must both hold: a `Side` for some factors, and the other conjuncts in `rest`."""

    by_column: dict[int, Side]
    rest: tuple[IntegerTerm, ...] = ()

    @cached_property
    def columns(self) -> Ints:
        return np.array(list(self.by_column), np.int64)

    @cached_property
    def _table(self) -> Ints:
        return np.array(list(self.by_column.values()), np.int64).reshape(-1, len(Side._fields)).T

    @property
    def equated(self) -> Mask:
        return np.asarray(self._table[-1] > 0)

    def truth(self, lo: Ints, hi: Ints) -> tuple[Mask, Mask]:
        """(must, may) for each box and each of the columns."""
        first, sure_first, sure_last, last, _ = self._table
        lo, hi = lo[:, self.columns], hi[:, self.columns]
        return (sure_first <= lo) & (hi <= sure_last), (first <= hi) & (lo <= last)


class Alternatives:
    """Some conditions, such as the operands of an `or`, with a table of the limits that each puts on `columns`."""

    def __init__(self, conditions: Sequence[IntegerTerm]) -> None:
        each = list(map(sides_of, conditions))
        columns, free = sorted({column for sides in each for column in sides.by_column}), Side()
        table = np.array([[sides.by_column.get(column, free) for column in columns] for sides in each], np.int64)
        table = table.reshape(len(each), len(columns), len(free)).transpose(2, 0, 1)
        self.first, self.sure_first, self.sure_last, self.last, self.equated = table  # each is (conditions, columns)
        self.columns: Ints = np.array(columns, np.int64)
        self.is_box: Mask = np.array([not sides.rest for sides in each], bool)  # which conditions are only those limits

    def meeting(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Every pair of (a box, a condition) such that the condition's limits may hold in the box.

        The boxes are divided into ever smaller groups of neighbours, and each group keeps only the conditions that
        overlap it. So not every box is compared with every condition.
        """
        lo, hi, found = lo[:, self.columns], hi[:, self.columns], [np.zeros((2, 0), np.int64)]
        groups = [(np.arange(len(lo)), np.arange(len(self.first)))] if len(lo) else []
        while groups:
            rows, own = groups.pop()
            own = own[((self.first[own] <= hi[rows].max(axis=0)) & (lo[rows].min(axis=0) <= self.last[own])).all(1)]
            if len(rows) > 1 and len(rows) * len(own) * len(self.columns) > _DENSE:
                rows = rows[np.argsort(lo[rows, np.ptp(lo[rows], axis=0).argmax()])]
                groups += [(half, own) for half in np.array_split(rows, 2)]
                continue
            a, b = np.nonzero(((self.first[own] <= hi[rows, None]) & (lo[rows, None] <= self.last[own])).all(axis=2))
            found.append(np.stack((rows[a], own[b])))
        rows, own = np.hstack(found)
        return rows, own

    def holds(self, lo: Ints, hi: Ints, rows: Ints, own: Ints) -> Mask:
        """For each pair from `meeting` and each of the `columns`, whether the limits surely hold throughout the box."""
        place = np.ix_(rows, self.columns)
        return (self.sure_first[own] <= lo[place]) & (hi[place] <= self.sure_last[own])


@lru_cache(64)
def alternatives_of(node: IntegerTerm) -> Alternatives:
    """The table of limits for the operands of an `or`."""
    return Alternatives(node.operands)


@lru_cache(_REMEMBERED)
def sides_of(node: IntegerTerm) -> Sides:
    if node.operation == "not" and node.operands[0].operation == "not":
        return sides_of(node.operands[0].operands[0])
    if _truth(node):
        return Sides({})
    if node.operation != "and":
        side = _side(node) if len(node.columns) == 1 else None
        return Sides({}, (node,)) if side is None else Sides({min(node.columns): side})
    parts, by_column = [sides_of(operand) for operand in node.operands], dict[int, Side]()
    for part in parts:
        for column, side in part.by_column.items():
            by_column[column] = side.meet(by_column[column]) if column in by_column else side
    return Sides(by_column, tuple(other for part in parts for other in part.rest))


def _truth(node: IntegerTerm) -> bool | None:
    """The truth value of a condition made of truth values alone. None for any other."""
    if node.operation == "constant":
        return bool(node.value)
    if node.columns or node.operation in COMPARISONS or None in (parts := list(map(_truth, node.operands))):
        return None
    return not parts[0] if node.operation == "not" else all(parts) if node.operation == "and" else any(parts)


class _Line(NamedTuple):
    """offset + slope * position"""

    offset: int
    slope: int = 0
    real: bool = False

    def times(self, multiple: int) -> "_Line":
        return _Line(self.offset * multiple, self.slope * multiple, self.real)

    def plus(self, other: "_Line") -> "_Line | None":
        """The sum, or None if both mention the factor: an exact sum would then decide more than intervals do."""
        if self.slope and other.slope:
            return None
        return _Line(self.offset + other.offset, self.slope + other.slope, self.real or other.real)


def _side(node: IntegerTerm) -> Side | None:
    negated = node.operation == "not"
    node = node.operands[0] if negated else node
    if node.operation not in COMPARISONS or (negated and node.operation == "equal"):
        return None
    left, right = node.operands[::-1] if negated else node.operands
    strict, equated = (node.operation == "less") != negated, node.operation == "equal"
    multiple, inner = _inside_abs(left)
    low, high = _line(inner or left), _line(right)
    if low is None or high is None:
        return None
    if inner and (equated or high.slope or high.offset <= 0):
        return None
    pairs = [(low.times(multiple), high), (low.times(-multiple), high)] if inner else [(low, high)]
    side = Side(equated=equated)
    for below, above in [*pairs, (high, low)] if equated else pairs:
        gap = below.plus(above.times(-1))
        if gap is None or not gap.slope:
            return None
        side = side.meet(_not_positive(gap, strict))
    return side


def _inside_abs(node: IntegerTerm) -> tuple[int, IntegerTerm | None]:
    """(m, x) if the term is m * abs(x) with a positive constant m. For any other term, x is None."""
    if node.operation == "product" and node.operands[0].operation == "constant" and node.operands[0].value > 0:
        multiple, inner = _inside_abs(node.operands[1])
        return multiple * node.operands[0].value, inner
    return 1, node.operands[0] if node.operation == "abs" else None


def _line(node: IntegerTerm) -> _Line | None:
    if node.operation == "constant":
        return _Line(node.value)
    if node.operation in ("code", "real"):
        return _Line(0, 1, node.operation == "real")
    lines = [line for operand in node.operands if (line := _line(operand)) is not None]
    if node.operation not in ("sum", "product") or len(lines) < len(node.operands):
        return None
    if sum(line.slope != 0 for line in lines) > 1:
        return None
    *fixed, moving = sorted(lines, key=lambda line: line.slope != 0)
    if node.operation == "sum":
        return moving._replace(offset=sum(line.offset for line in lines))
    return moving.times(math.prod(line.offset for line in fixed))


def _not_positive(line: _Line, strict: bool) -> Side:
    """The codes at which the line is at most 0 or, if `strict`, below 0. A falling line is solved by mirroring it."""
    whole, rest = divmod(-line.offset, abs(line.slope))  # the limit's position, rounded down
    if not line.real:
        last = sure = whole - (strict and not rest)
    elif not rest:
        last = sure = RealAxis.codes_per_step * whole - strict
    else:
        sure = RealAxis.codes_per_step * whole
        last = sure + 1
    last, sure = (max(-_FAR, min(code, _FAR)) for code in (last, sure))
    return Side(sure_last=sure, last=last) if line.slope > 0 else Side(first=-last, sure_first=-sure)
