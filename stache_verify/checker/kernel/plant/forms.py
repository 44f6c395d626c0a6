"""P4: affine arithmetic. A number is an exact Fraction, or a linear form in a set's generators.

A number that may have no value, or is huge, is NaN, and so is all that is computed from it.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..operations import RULES, relu
from .zonotopes import Array, Zonotopes, rounding

Number = Any  # a Form or a Fraction

_BITS = 256  # of the longest fraction that is kept exact
_HUGE = 2**1000  # below it, a sum of a few sizes cannot overflow
_DEPTH = 16  # of the origins that a form remembers


@dataclass(frozen=True, eq=False)
class Form:
    """terms[0] + e @ terms[1:], give or take radius. The last axis is of the sets, or has one."""

    terms: Array
    radius: Array
    signed: bool = False  # whether its shape alone shows that it is not negative
    origin: tuple[Any, ...] = ()  # ("max", a, b), ("min", a, b) or ("negate", a), if it is that
    depth: int = 0

    @cached_property
    def reach(self) -> Array:
        return self.radius + np.abs(self.terms[1:]).sum(axis=0)

    @cached_property
    def size(self) -> Array:
        return self.reach + np.abs(self.terms[0])

    def range(self) -> tuple[Array, Array]:
        half = self.reach + rounding(self.size, len(self.terms))
        return np.maximum(self.terms[0] - half, 0 if self.signed else -np.inf), self.terms[0] + half


def exact(*numbers: Number) -> bool:
    return all(
        isinstance(n, Fraction) and max(map(int.bit_length, n.as_integer_ratio())) <= _BITS
        for n in numbers
    )


def signed(number: Number) -> bool:
    return number.signed if isinstance(number, Form) else number >= 0


def known_as(form: Form, *origin: Any) -> Form:
    depth = 1 + max(part.depth for part in (form, *origin) if isinstance(part, Form))
    return form if depth > _DEPTH else replace(form, origin=origin, depth=depth)


class Forms:
    """The operations on numbers, over some sets. Equal operations give one and the same result."""

    def __init__(self, sets: Zonotopes) -> None:
        stacked = np.hstack((sets.centre[:, None], sets.generators)).T.copy()
        self.variables: list[Number] = list(map(Form, stacked, sets.radius.T))
        self.length, self.rows = stacked.shape[1:]
        self.results: dict[tuple[Any, ...], Any] = {}

    def do(self, operation: str, *operands: Number) -> Any:
        if (key := (operation, *operands)) not in self.results:
            if operation in ("sin", "cos", "tanh", "exp", "sqrt"):
                self.results[key] = self.curve(operation, operands, operation in ("exp", "sqrt"))
            else:
                self.results[key] = getattr(self, operation)(*operands)
        return self.results[key]

    def form(self, number: Number) -> Form:
        if isinstance(number, Form):
            return number
        value = float(number) if abs(number) < _HUGE else math.nan
        terms = np.append(value, np.zeros(self.length - 1))[:, None]
        return Form(terms, rounding(np.abs(terms[0]), 0), number >= 0)

    def sets(self, numbers: list[Number]) -> Zonotopes:
        forms = [self.form(number) for number in numbers]
        terms = np.array([np.broadcast_to(x.terms, (self.length, self.rows)) for x in forms]).T
        radius = np.array([np.broadcast_to(x.radius, self.rows) for x in forms]).T
        return Zonotopes(terms[:, 0], terms[:, 1:], radius)

    def linear(self, pairs: Any, offset: Array = 0, error: Array = 0, sign: bool = False) -> Form:
        """Each slope times its number, plus the offset, give or take the error."""
        parts = [(slope, self.form(number)) for slope, number in pairs]
        terms: Array = sum(slope * x.terms for slope, x in parts)
        terms[0] += offset
        size = sum((abs(slope) * x.size for slope, x in parts), abs(offset) + error)
        radius = sum((abs(slope) * x.radius for slope, x in parts), error)
        own = np.where(size < float(_HUGE), rounding(size, self.length), np.nan)
        return Form(terms, radius + own, sign)

    def curve(self, name: str, operands: Any, sign: bool, **node: Any) -> Form:
        """The middle of the strip that operations.py puts around it."""
        strip = RULES[name].strip(node, *(self.form(x).range() for x in operands))
        defined = np.isfinite(strip.image[0]) & np.isfinite(strip.image[1])
        half = np.where(defined, (strip.above - strip.below) / 2, np.nan)
        if name in ("sin", "cos"):  # where a wave turns is known only as well as its operand
            half += rounding(self.form(operands[0]).size, 0)
        pairs = zip(strip.slopes, operands, strict=True)
        return self.linear(pairs, (strip.above + strip.below) / 2, half, sign)

    def pi(self) -> Number:
        return self.form(Fraction(math.pi))

    def add(self, a: Number, b: Number) -> Number:
        return a + b if exact(a, b) else self.linear([(1, a), (1, b)], sign=signed(a) and signed(b))

    def subtract(self, a: Number, b: Number) -> Number:
        return a - b if exact(a, b) else self.linear([(1, a), (-1, b)])

    def negate(self, a: Number) -> Number:
        return -a if exact(a) else known_as(self.linear([(-1, a)]), "negate", a)

    def multiply(self, a: Number, b: Number) -> Number:
        sign = signed(a) and signed(b)
        if exact(a):
            return a * b if exact(b) else self.linear([(float(a), b)], sign=sign)
        if exact(b):
            return self.multiply(b, a)
        return self.do("power", a, Fraction(2)) if a is b else self.curve("product", (a, b), sign)

    def divide(self, a: Number, b: Number) -> Number:
        inverse = 1 / b if exact(b) and b else self.curve("reciprocal", [b], signed(b))
        return self.do("multiply", a, inverse)

    def power(self, a: Number, n: Fraction) -> Number:
        return a**n if exact(a) else self.curve("power", [a], n % 2 == 0, exponent=int(n))

    def abs(self, a: Number) -> Number:
        if exact(a):
            return abs(a)
        return replace(self.do("max", a, self.do("negate", a)), signed=True)

    def max(self, a: Number, b: Number) -> Number:
        if exact(a, b):
            return max(a, b)
        return known_as(self.farther(a, b, 1, signed(a) or signed(b)), "max", a, b)

    def min(self, a: Number, b: Number) -> Number:
        if exact(a, b):
            return min(a, b)
        return known_as(self.farther(a, b, -1, signed(a) and signed(b)), "min", a, b)

    def farther(self, a: Number, b: Number, way: int, sign: bool) -> Form:
        """It is b + way * relu(way * (a - b))."""
        strip = relu({}, self.linear([(way, a), (-way, b)]).range())
        (slope,), half = strip.slopes, strip.above / 2
        error = half + rounding(self.form(a).size + self.form(b).size, 0)
        return self.linear([(slope, a), (1 - slope, b)], way * half, error, sign)

    def clip(self, x: Number, least: Number, most: Number) -> Number:
        return self.do("min", self.do("max", x, least), most)
