"""What a factor's codes stand for: points alone, or points and the intervals between them.

A value's position is its number of steps from the factor's first value. Expressions and Z3 work on positions, while
states and cells hold codes. All arithmetic here is exact, on whole numbers or on arrays of them.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Literal, NamedTuple


class Span(NamedTuple):
    """An interval of whole numbers, or an array of such intervals. An open end is not included."""

    low: Any
    high: Any
    low_open: Any = False
    high_open: Any = False


@dataclass(frozen=True)
class GridAxis:
    """Code i is the point at position i, and nothing lies between two points."""

    size: int

    codes_per_step: ClassVar[int] = 1
    sort: ClassVar[str] = "Int"  # the SMT-LIB sort of a position
    leaf: ClassVar[Literal["code"]] = "code"  # the `IntegerTerm.operation` that stands for a position on this axis

    @property
    def steps(self) -> int:
        return self.size - 1

    @staticmethod
    def span(lo: Any, hi: Any) -> Span:
        """The positions that the codes lo..hi stand for."""
        return Span(lo, hi)

    @staticmethod
    def code(position: Fraction) -> int:
        return int(position)

    @staticmethod
    def reach(steps: Fraction) -> int:
        """The greatest difference between the codes of two values that are at most `steps` apart."""
        return math.floor(steps)


@dataclass(frozen=True)
class RealAxis:
    """Code 2i is the point at position i, and code 2i + 1 the open interval up to the next point."""

    size: int

    codes_per_step: ClassVar[int] = 2
    sort: ClassVar[str] = "Real"
    leaf: ClassVar[Literal["real"]] = "real"

    @property
    def steps(self) -> int:
        return self.size // 2

    @staticmethod
    def span(lo: Any, hi: Any) -> Span:
        return Span(lo // 2, (hi + 1) // 2, lo % 2 > 0, hi % 2 > 0)

    @staticmethod
    def closure(lo: Any, hi: Any) -> tuple[Any, Any]:
        """The codes of the nearest points that enclose the codes lo..hi."""
        return lo - lo % 2, hi + hi % 2

    @staticmethod
    def code(position: Fraction) -> int:
        return math.floor(position) + math.ceil(position)

    @staticmethod
    def reach(steps: Fraction) -> int:
        return 2 * math.ceil(steps)


Axis = GridAxis | RealAxis
