"""Real expressions over sets of states: affine arithmetic, with cases.

A number is an exact Fraction, or a linear form in a set's generators with a radius. A comparison that holds in only
part of a set is never blurred: the set is cut in two, and each part is evaluated again with the answer assumed.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.sets import SPARE, Sets, rounding
from stache_verify.network import operations
from stache_verify.network.operations import Range
from stache_verify.space.arrays import Floats, Ints
from stache_verify.space.formulas import Formulas, Rules

Truth = Any  # for each set, or for all: TRUE, FALSE, or the number of a comparison that leaves it open
TRUE, FALSE = -1, -2

_EXACT_BITS = 256  # longer fractions become forms
_NESTED_CHOICES = 16  # of min and max, through which a comparison looks
_MOST_PARTS = 16  # of one set at once
_HUGE = 1e300  # a larger form counts as having no value, so that no sum of a few sizes overflows
_BATCH = 1024  # sets, since every term's value is held


@dataclass(frozen=True, eq=False)
class Form:
    """`terms[0] + e @ terms[1:]`, give or take `radius`. The last axis has an entry for each set, or one for all."""

    terms: Floats
    radius: Floats
    nonnegative: bool = False  # by its very shape, as a sum of squares is
    origin: tuple[Any, ...] = ()  # ("max", a, b), ("min", a, b) or ("negate", a), if it is exactly that
    depth: int = 0  # of origins

    @cached_property
    def reach(self) -> Floats:
        return np.abs(self.terms[1:]).sum(axis=0) + self.radius

    @cached_property
    def size(self) -> Floats:
        return np.abs(self.terms[0]) + self.reach

    @property
    def span(self) -> Range:
        reach = self.reach + rounding(self.size, len(self.terms))
        low = self.terms[0] - reach
        return Range(np.maximum(low, 0) if self.nonnegative else low, self.terms[0] + reach)


Number = Any  # a Form or a Fraction

_EXACTLY: Rules = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "at_most": lambda a, b: TRUE if a <= b else FALSE,
}
_CURVES = {"sin": operations.Sin(), "cos": operations.Cos(), "tanh": operations.Tanh(), "exp": operations.Exp()}


def negation(a: Truth) -> Truth:
    return np.where(a < 0, TRUE + FALSE - a, a)


def both(a: Truth, b: Truth) -> Truth:
    return np.where((a == TRUE) | (b == FALSE), b, a)


def either(a: Truth, b: Truth) -> Truth:
    return np.where((a == FALSE) | (b == TRUE), b, a)


class Arithmetic:
    """One evaluation over some sets. Equal terms are computed once, so two conditions share their comparisons."""

    def __init__(self, sets: Sets, assumed: dict[int, Ints]) -> None:
        stacked = np.concatenate([sets.centre[:, None], sets.generators], axis=1).transpose(2, 1, 0).copy()
        self.variables = [Form(terms, radius) for terms, radius in zip(stacked, sets.radius.T, strict=True)]
        self.comparisons: list[Form] = []  # each asks whether its form is at most 0
        self.choices: list[Truth] = []  # the condition of each `if`
        self._length, self._count, self._assumed = stacked.shape[1], len(sets), assumed
        self._known: dict[tuple[Any, ...], Any] = {}

    def values(self, formulas: Formulas, variables: Sequence[Number]) -> list[Any]:
        rules: dict[str, Callable[..., Any]] = {"and": both, "or": either, "not": negation, "if": self._choose}
        for term in formulas.terms:
            rules.setdefault(term.operation, lambda *operands, name=term.operation: self.apply(name, *operands))
        found = formulas.interpret(rules, variables)
        return [found[place] for place in formulas.results]

    def apply(self, name: str, *operands: Any) -> Any:
        key = (name, *operands)
        if key not in self._known:
            if name in _EXACTLY and all(map(_is_short, operands)):
                self._known[key] = _EXACTLY[name](*operands)
            elif name in _CURVES:
                self._known[key] = self._through(_CURVES[name], *operands, nonnegative=name == "exp")
            else:
                self._known[key] = getattr(self, f"_{name}")(*operands)
        return self._known[key]

    def widened(self, number: Number, by: float) -> Number:
        return self._sum([(1.0, number)], error=by) if by else number

    def between(self, number: Form, least: Fraction, most: Fraction) -> Number:
        """A number that is known to lie within these limits, so that a comparison with one of them is exact."""
        if least == most:
            return least
        return replace(number, origin=("min", replace(number, origin=("max", number, least)), most))

    def sets(self, numbers: Sequence[Number]) -> Sets:
        terms, radius = np.empty((len(numbers), self._length, self._count)), np.empty((len(numbers), self._count))
        for column, form in enumerate(map(self._form, numbers)):
            terms[column], radius[column] = form.terms, form.radius
        return Sets(terms[:, 0].T, terms[:, 1:].T, radius.T)

    def _form(self, number: Number) -> Form:
        if isinstance(number, Form):
            return number
        terms = np.zeros((self._length, 1))
        terms[0] = _rounded(number)
        return Form(terms, rounding(np.abs(terms[0]), 0), number >= 0)

    def _sum(self, parts: list[tuple[Any, Number]], offset: Any = 0.0, error: Any = 0.0, signed: bool = False) -> Form:
        """Of each slope times its number, and `offset`, give or take `error`."""
        terms, size = np.zeros((self._length, 1)), np.abs(offset) + error
        for slope, number in parts:
            form, steepness = self._form(number), abs(slope)
            terms = terms + slope * form.terms
            error, size = error + steepness * form.radius, size + steepness * form.size
        terms[0] += offset
        return Form(terms, np.where(size < _HUGE, error + rounding(size, self._length), np.nan), signed)

    def _through(self, step: operations.Elementwise, *numbers: Number, nonnegative: bool = False) -> Form:
        """Where the operation may have no value, the result is NaN."""
        spans = [self._form(number).span for number in numbers]
        slopes, below, above, _ = step.lines(*spans)
        error = np.where(np.isfinite(step.image(*spans).size), (above - below) / 2, np.nan)
        if isinstance(step, operations.Sin | operations.Cos):  # where a wave turns is known only as well as its operand
            error += rounding(spans[0].size, 0)
        return self._sum(list(zip(slopes, numbers, strict=True)), (above + below) / 2, error, nonnegative)

    def _constant(self, number: Fraction) -> Number:
        return number

    def _pi(self) -> Number:
        return self._form(Fraction(math.pi))

    def _add(self, a: Number, b: Number) -> Number:
        return self._sum([(1.0, a), (1.0, b)], signed=_nonnegative(a) and _nonnegative(b))

    def _subtract(self, a: Number, b: Number) -> Number:
        return self._sum([(1.0, a), (-1.0, b)])

    def _negate(self, a: Number) -> Number:
        return _marked(self._sum([(-1.0, a)]), "negate", a)

    def _multiply(self, a: Number, b: Number) -> Number:
        signed = _nonnegative(a) and _nonnegative(b)
        for factor, other in ((a, b), (b, a)):
            if _is_short(factor):
                return self._sum([(float(factor), other)], signed=signed)
        return self.apply("power", a, 2) if a is b else self._through(operations.Product(), a, b, nonnegative=signed)

    def _divide(self, a: Number, b: Number) -> Number:
        if _is_short(b) and b:
            return self.apply("multiply", a, 1 / b)
        return self.apply("multiply", a, self._through(operations.Reciprocal(), b, nonnegative=_nonnegative(b)))

    def _power(self, a: Number, exponent: int) -> Number:
        if _is_short(a):
            return a**exponent
        return self._through(operations.Power(exponent), a, nonnegative=exponent % 2 == 0)

    def _sqrt(self, a: Number) -> Number:
        return self._through(operations.Sqrt(), a, nonnegative=True)

    def _abs(self, a: Number) -> Number:
        return replace(self.apply("max", a, self.apply("negate", a)), nonnegative=True)

    def _max(self, a: Number, b: Number) -> Number:
        return _marked(self._extreme(a, b, 1.0, _nonnegative(a) or _nonnegative(b)), "max", a, b)

    def _min(self, a: Number, b: Number) -> Number:
        return _marked(self._extreme(a, b, -1.0, _nonnegative(a) and _nonnegative(b)), "min", a, b)

    def _extreme(self, a: Number, b: Number, sign: float, signed: bool) -> Form:
        """It is b + sign * relu(sign * (a - b))."""
        (slope,), _, above, _ = operations.Relu().lines(self._sum([(sign, a), (-sign, b)]).span)
        error = above / 2 + rounding(self._form(a).size + self._form(b).size, 0)
        return self._sum([(slope, a), (1 - slope, b)], sign * above / 2, error, signed)

    def _clip(self, value: Number, least: Number, most: Number) -> Number:
        return self.apply("min", self.apply("max", value, least), most)

    def _choose(self, condition: Truth, yes: Number, no: Number) -> Number:
        if np.ndim(condition) == 0:
            return yes if condition == TRUE else no
        self.choices.append(condition)
        a, b, taken = self._form(yes), self._form(no), condition == TRUE
        signed = a.nonnegative and b.nonnegative
        return Form(np.where(taken, a.terms, b.terms), np.where(taken, a.radius, b.radius), signed)

    def _less(self, a: Number, b: Number) -> Truth:
        return negation(self.apply("at_most", b, a))

    def _equal(self, a: Number, b: Number) -> Truth:
        return both(self.apply("at_most", a, b), self.apply("at_most", b, a))

    def _by_shape(self, a: Number, b: Number) -> Truth | None:
        """A constant is compared with the operands of a min or max, so `clip(x, 0, 1) <= 1` holds exactly."""
        if a is b:
            return TRUE
        if isinstance(a, Form) and a.origin and _is_short(b):
            kind, *parts = a.origin
            if kind == "negate":
                return self.apply("at_most", -b, *parts)
            return (both if kind == "max" else either)(*(self.apply("at_most", part, b) for part in parts))
        if isinstance(b, Form) and b.origin and _is_short(a):
            kind, *parts = b.origin
            if kind == "negate":
                return self.apply("at_most", *parts, -a)
            return (either if kind == "max" else both)(*(self.apply("at_most", a, part) for part in parts))
        return None

    def _at_most(self, a: Number, b: Number) -> Truth:
        if (found := self._by_shape(a, b)) is not None:  # but a side without a value leaves it open, on a gap of NaN
            self.comparisons.append(self._form(b if _is_short(a) else a))
            return np.where(np.isfinite(self.comparisons[-1].size), found, len(self.comparisons) - 1)
        gap, number = self._subtract(a, b), len(self.comparisons)
        self.comparisons.append(self._form(gap))
        (low, high), spare = self._form(gap).span, SPARE * (self._form(a).size + self._form(b).size)
        found = np.where(high < -spare, TRUE, np.where(low > spare, FALSE, number))
        assumed = self._assumed.get(number, np.zeros(self._count, np.int64))
        return np.where(assumed < 0, assumed, found)


def _is_short(number: Any) -> bool:
    if not isinstance(number, Fraction):
        return False
    return max(number.numerator.bit_length(), number.denominator.bit_length()) <= _EXACT_BITS


def _rounded(number: Fraction) -> float:
    return float(number) if abs(number) < 2**1000 else math.nan


def _nonnegative(number: Number) -> bool:
    return number.nonnegative if isinstance(number, Form) else number >= 0


def _marked(form: Form, kind: str, *parts: Number) -> Form:
    depth = 1 + max(part.depth if isinstance(part, Form) else 0 for part in parts)
    return replace(form, origin=(kind, *parts), depth=depth) if depth <= _NESTED_CHOICES else form


class Case(NamedTuple):
    """Parts of some sets, in each of which every question has one answer."""

    rows: Ints  # the set that each came from
    results: Sets  # NaN if an expression may have no value there
    answers: list[Truth]


Question = Callable[[Arithmetic], tuple[Sequence[Number], Sequence[Truth]]]


def cases(sets: Sets, question: Question, tick: Callable[[], None]) -> Iterator[Case]:
    """Together they hold all of the sets. One that falls into too many parts is given up, with a result of NaN."""
    for start in range(0, len(sets), _BATCH):
        rows = np.arange(start, min(start + _BATCH, len(sets)))
        yield from _cases(sets[rows], rows, question, tick)


def _cases(sets: Sets, rows: Ints, question: Question, tick: Callable[[], None]) -> Iterator[Case]:
    assumed: dict[int, Ints] = {}
    while True:
        tick()
        arithmetic = Arithmetic(sets, assumed)
        numbers, truths = question(arithmetic)
        results, answers = arithmetic.sets(numbers), [np.broadcast_to(truth, len(sets)) for truth in truths]
        asked = reduce(lambda a, b: np.where(a >= 0, a, b), [*arithmetic.choices, *answers])
        if (asked < 0).all():
            yield Case(rows, results, answers)
            return
        split = np.flatnonzero(asked >= 0)
        gaps = arithmetic.sets(arithmetic.comparisons)
        centre, slopes, radius = (a[split, ..., asked[split]] for a in (gaps.centre, gaps.generators, gaps.radius))
        few = 2 * np.bincount(rows[split])[rows[split]] <= _MOST_PARTS
        defined = np.isfinite(centre + radius + slopes.sum(axis=1)) & few
        results.centre[split[~defined]] = np.nan
        done = np.setdiff1d(np.arange(len(sets)), split[defined])
        yield Case(rows[done], results[done], [answer[done] for answer in answers])
        twice, sign = np.tile(np.flatnonzero(defined), 2), np.repeat([1, -1], defined.sum())
        constants = sign * centre[twice] - radius[twice]
        sets, possible = sets[split[twice]].cut(constants[:, None], (sign[:, None] * slopes[twice])[:, None])
        sets, source, answer = sets[possible], split[twice][possible], np.where(sign > 0, TRUE, FALSE)[possible]
        if not len(sets):
            return
        rows, assumed = rows[source], {number: known[source] for number, known in assumed.items()}
        for number in np.unique(asked[source]).tolist():
            assumed[number] = np.where(asked[source] == number, answer, assumed.get(number, 0))
