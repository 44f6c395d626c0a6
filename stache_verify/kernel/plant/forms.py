"""P4: affine arithmetic. Over a set of states, a number is an exact Fraction or an affine form in its generators.

A number that may be undefined, or is huge, is NaN, and so is all that is computed from it.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Floats
from ..language.formulas import Rules, atan2_by
from ..network import operations
from ..network.operations import Range
from ..network.rounding import own_rounding
from .zonotopes import Zonotopes

_EXACT_BITS = 256  # a fraction with a longer numerator or denominator is rounded to an affine form
_NESTED_CHOICES = 16  # how many levels of min and max a comparison looks through
_HUGE = 1e300  # a larger form becomes NaN, so that adding up the sizes of a few forms cannot overflow


@dataclass(frozen=True, eq=False)
class AffineForm:
    """`terms[0] + e @ terms[1:]`, give or take `radius`, where e has a number from -1 to 1 for each generator.

    The last axis has an entry for each set, or a single one for all.
    """

    terms: Floats
    radius: Floats
    nonnegative: bool = False  # known from how it was made, as for a sum of squares
    origin: tuple[Any, ...] = ()  # ("max", a, b), ("min", a, b) or ("negate", a), if it is exactly that
    depth: int = 0  # how many levels of min, max and negate are nested in `origin`
    inside: tuple[Fraction, Fraction] | None = None  # it lies strictly between these, as the time within a period does

    @cached_property
    def reach(self) -> Floats:
        return np.abs(self.terms[1:]).sum(axis=0) + self.radius

    @cached_property
    def size(self) -> Floats:
        return np.abs(self.terms[0]) + self.reach

    @property
    def span(self) -> Range:
        reach = self.reach + own_rounding(self.size, len(self.terms))
        low = self.terms[0] - reach
        return Range(np.maximum(low, 0) if self.nonnegative else low, self.terms[0] + reach)


Number = Any  # an AffineForm or a Fraction

_EXACTLY: Rules = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
}
_CURVES: dict[str, operations.Activation]
_CURVES = {"sin": operations.Sin(), "cos": operations.Cos(), "tanh": operations.Tanh(), "exp": operations.Exp()}
_CURVES |= {"log": operations.Log(), "atan": operations.Atan()}


class SetArithmetic:
    """Arithmetic over some sets. Results are cached, so that equal terms are one object and are known to be equal."""

    def __init__(self, sets: Zonotopes) -> None:
        stacked = np.concatenate([sets.centre[:, None], sets.generators], axis=1).transpose(2, 1, 0).copy()
        self.variables = [AffineForm(terms, radius) for terms, radius in zip(stacked, sets.radius.T, strict=True)]
        self._length, self._count = stacked.shape[1], len(sets)
        self._known: dict[tuple[object, ...], Any] = {}

    def apply(self, name: str, *operands: Any) -> Any:
        key = (name, *operands)
        if key not in self._known:
            if name in _EXACTLY and all(map(is_exact, operands)):
                self._known[key] = _EXACTLY[name](*operands)
            elif name in _CURVES:
                self._known[key] = self._through(_CURVES[name], *operands, nonnegative=name == "exp")
            else:
                self._known[key] = getattr(self, f"_{name}")(*operands)
        return self._known[key]

    def widened(self, number: Number, by: float) -> Number:
        return self._sum([(1.0, number)], error=by) if by else number

    def between(self, number: AffineForm, least: Fraction, most: Fraction) -> Number:
        """The number, marked as lying within these limits, so that a comparison with one of them is exact."""
        if least == most:
            return least
        return replace(number, origin=("min", replace(number, origin=("max", number, least)), most))

    def sets(self, numbers: Sequence[Number]) -> Zonotopes:
        terms, radius = np.empty((len(numbers), self._length, self._count)), np.empty((len(numbers), self._count))
        for column, form in enumerate(map(self._form, numbers)):
            terms[column], radius[column] = form.terms, form.radius
        return Zonotopes(terms[:, 0].T, terms[:, 1:].T, radius.T)

    def _form(self, number: Number) -> AffineForm:
        if isinstance(number, AffineForm):
            return number
        terms = np.zeros((self._length, 1))
        terms[0] = _rounded(number)
        return AffineForm(terms, own_rounding(np.abs(terms[0]), 0), number >= 0)

    def _sum(
        self,
        parts: list[tuple[Any, Number]],
        offset: Floats | float = 0.0,
        error: Floats | float = 0.0,
        nonnegative: bool = False,
    ) -> AffineForm:
        """The sum of `offset` and of each slope times its number, give or take `error`."""
        terms, size = np.zeros((self._length, 1)), np.abs(offset) + error
        for slope, number in parts:
            form, steepness = self._form(number), abs(slope)
            terms = terms + slope * form.terms
            error, size = error + steepness * form.radius, size + steepness * form.size
        terms[0] += offset
        return AffineForm(terms, np.where(size < _HUGE, error + own_rounding(size, self._length), np.nan), nonnegative)

    def _through(self, step: operations.Elementwise, *numbers: Number, nonnegative: bool = False) -> AffineForm:
        """Apply a nonlinear operation, as the line midway between its lower and upper linear bounds, plus an error.

        The result is NaN where the operation may be undefined.
        """
        spans = [self._form(number).span for number in numbers]
        slopes, below, above, _ = step.lines(*spans)
        error = (above - below) / 2
        if math.isinf(step.steepest):  # only an operation with an unbounded slope can be undefined somewhere
            error = np.where(np.isfinite(step.image(*spans).size), error, np.nan)
        if isinstance(step, operations.Sin | operations.Cos):  # its peaks are found from a rounded angle
            error += own_rounding(spans[0].size, 0)
        return self._sum(list(zip(slopes, numbers, strict=True)), (above + below) / 2, error, nonnegative)

    def _constant(self, number: Fraction) -> Number:
        return number

    def _pi(self) -> Number:
        return self._form(Fraction(math.pi))

    def _add(self, a: Number, b: Number) -> Number:
        return self._sum([(1.0, a), (1.0, b)], nonnegative=_nonnegative(a) and _nonnegative(b))

    def _subtract(self, a: Number, b: Number) -> Number:
        return self._sum([(1.0, a), (-1.0, b)])

    def _negate(self, a: Number) -> Number:
        return _marked(self._sum([(-1.0, a)]), "negate", a)

    def _multiply(self, a: Number, b: Number) -> Number:
        nonnegative = _nonnegative(a) and _nonnegative(b)
        for factor, other in ((a, b), (b, a)):
            if is_exact(factor):
                return self._sum([(float(factor), other)], nonnegative=nonnegative)
        if a is b:
            return self.apply("power", a, 2)
        if _nonnegative(a) or _nonnegative(b):  # a range that is cut off at 0 may give a tighter product
            return self._through(operations.Product(), a, b, nonnegative=nonnegative)
        # The tangent plane at the centres p and q differs from the product by (a - p) * (b - q).
        a, b = self._form(a), self._form(b)
        (p, q), size = (a.terms[0], b.terms[0]), a.size * b.size
        terms = q * a.terms + p * b.terms
        terms[0] = p * q
        error = np.abs(q) * a.radius + np.abs(p) * b.radius + a.reach * b.reach
        return AffineForm(terms, np.where(size < _HUGE, error + own_rounding(size, self._length), np.nan))

    def _divide(self, a: Number, b: Number) -> Number:
        if is_exact(b) and b:
            return self.apply("multiply", a, 1 / b)
        return self.apply("multiply", a, self._through(operations.Reciprocal(), b, nonnegative=_nonnegative(b)))

    def _power(self, a: Number, exponent: int) -> Number:
        if is_exact(a):
            return a**exponent
        return self._through(operations.Power(exponent), a, nonnegative=exponent % 2 == 0)

    def _sqrt(self, a: Number) -> Number:
        return self._through(operations.Sqrt(), a, nonnegative=True)

    def _atan2(self, y: Number, x: Number) -> Number:
        return atan2_by(self.apply, y, x)

    def _abs(self, a: Number) -> Number:
        return replace(self.apply("max", a, self.apply("negate", a)), nonnegative=True)

    def _max(self, a: Number, b: Number) -> Number:
        return _marked(self._extreme(a, b, 1.0, _nonnegative(a) or _nonnegative(b)), "max", a, b)

    def _min(self, a: Number, b: Number) -> Number:
        return _marked(self._extreme(a, b, -1.0, _nonnegative(a) and _nonnegative(b)), "min", a, b)

    def _extreme(self, a: Number, b: Number, sign: float, nonnegative: bool) -> AffineForm:
        """The maximum for `sign` 1, or the minimum for -1, as b + sign * relu(sign * (a - b))."""
        (slope,), _, above, _ = operations.Relu().lines(self._sum([(sign, a), (-sign, b)]).span)
        error = above / 2 + own_rounding(self._form(a).size + self._form(b).size, 0)
        return self._sum([(slope, a), (1 - slope, b)], sign * above / 2, error, nonnegative)

    def _clip(self, value: Number, least: Number, most: Number) -> Number:
        return self.apply("min", self.apply("max", value, least), most)


def is_exact(number: object) -> bool:
    """Whether it is a fraction that is short enough to compute with exactly."""
    if not isinstance(number, Fraction):
        return False
    return max(number.numerator.bit_length(), number.denominator.bit_length()) <= _EXACT_BITS


def _rounded(number: Fraction) -> float:
    return float(number) if number.numerator.bit_length() < 1000 + number.denominator.bit_length() else math.nan


def _nonnegative(number: Number) -> bool:
    return number.nonnegative if isinstance(number, AffineForm) else number >= 0


def _marked(form: AffineForm, kind: str, *parts: Number) -> AffineForm:
    depth = 1 + max(part.depth if isinstance(part, AffineForm) else 0 for part in parts)
    return replace(form, origin=(kind, *parts), depth=depth) if depth <= _NESTED_CHOICES else form
