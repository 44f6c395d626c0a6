"""The limits that a conjunction puts on single factors, gathered into one box of codes.

A `when` that describes a box has dozens of comparisons. Gathered, they cost a few array operations, however many there
are. The verdicts are the same as interval arithmetic gives for the comparisons one by one.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask
from ..axis import RealAxis
from .integers import IntegerTerm
from .terms import COMPARISONS

_FAR = 2**63 - 1  # past every code
_REMEMBERED = 4096


class Side(NamedTuple):
    """The limits on one factor. They may hold on the codes `first` to `last`, and surely do on the `sure_` range.

    The two ranges differ where a limit lies between two points of a real factor.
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
    """A condition holds just if each of these columns is within its side, and all of `rest` hold."""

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


@lru_cache(_REMEMBERED)
def sides_of(node: IntegerTerm) -> Sides:
    if node.operation != "and":
        side = _side(node) if len(node.columns) == 1 else None
        return Sides({}, (node,)) if side is None else Sides({min(node.columns): side})
    parts, by_column = [sides_of(operand) for operand in node.operands], dict[int, Side]()
    for part in parts:
        for column, side in part.by_column.items():
            by_column[column] = side.meet(by_column[column]) if column in by_column else side
    return Sides(by_column, tuple(other for part in parts for other in part.rest))


class _Line(NamedTuple):
    """offset + slope * position"""

    offset: int
    slope: int = 0
    real: bool = False

    def times(self, multiple: int) -> "_Line":
        return _Line(self.offset * multiple, self.slope * multiple, self.real)

    def plus(self, other: "_Line") -> "_Line | None":
        """None if both mention the factor, since interval arithmetic would then give a weaker verdict than the sum."""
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
    """(m, x) for m * abs(x) with m positive."""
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
    limit = Fraction(-line.offset, abs(line.slope))
    if not line.real:
        last = sure = math.ceil(limit) - 1 if strict else math.floor(limit)
    elif limit.denominator == 1:
        last = sure = RealAxis.code(limit) - strict
    else:
        last, sure = RealAxis.code(limit), RealAxis.code(limit) - 1
    last, sure = (max(-_FAR, min(code, _FAR)) for code in (last, sure))
    return Side(sure_last=sure, last=last) if line.slope > 0 else Side(first=-last, sure_first=-sure)
