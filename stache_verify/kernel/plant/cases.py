"""P5: conditions over sets of states.

If a comparison holds in only part of a set, the set is cut in two along it. Each part is then evaluated again, with the
comparison assumed true in one and false in the other. Every state lies in the part that assumes its true answer.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Tick
from ..language.formulas import Formulas
from ..language.terms import COMPARISONS, CONDITIONS
from ..network.operations import Range
from ..network.rounding import own_rounding
from .forms import AffineForm, Number, SetArithmetic, is_exact
from .zonotopes import Zonotopes

# A condition's answer in each set, or one answer for all: TRUE, FALSE, or the index of a comparison that is undecided.
Truth = Ints | int
TRUE, FALSE = -1, -2

_MOST_PARTS = 32  # the most parts that one set may be cut into at a time
_BATCH = 1024  # sets that are evaluated together, limited because every term's value is kept in memory


def negation(a: Truth) -> Truth:
    return np.where(a < 0, TRUE + FALSE - a, a)


def both(a: Truth, b: Truth) -> Truth:
    return np.where((a == TRUE) | (b == FALSE), b, a)


def either(a: Truth, b: Truth) -> Truth:
    return np.where((a == FALSE) | (b == TRUE), b, a)


def margin_of(condition: Formulas, gap: Callable[[int, int], Range]) -> Floats:
    """A lower bound on a condition's margin, which is its distance from failing.

    `and` takes the lesser of two margins, and `or` the greater. `gap` takes the indices of a comparison's two sides
    among the terms, and gives the range of the right side minus the left.
    """
    spans: dict[int, Range] = {}
    for place, (operation, operands, _) in enumerate(condition.terms):
        if operation == "equal" and all(condition.terms[own].operation == "constant" for own in operands):
            # `true` and `false` are parsed as a comparison of two constants.
            holds = condition.terms[operands[0]] == condition.terms[operands[1]]
            spans[place] = Range(*np.full((2, 1), np.inf if holds else -np.inf))
        elif operation in COMPARISONS:
            low, high = span = gap(*operands)
            spans[place] = Range(-span.size, np.minimum(np.minimum(high, -low), 0)) if operation == "equal" else span
        elif operation == "not":
            spans[place] = Range(-spans[operands[0]].high, -spans[operands[0]].low)
        elif operation in CONDITIONS:
            a, b = (spans[operand] for operand in operands)
            spans[place] = Range(*map(np.minimum if operation == "and" else np.maximum, a, b))
    return spans[condition.results[0]].low


class Evaluation(SetArithmetic):
    """One evaluation of formulas over some sets.

    `assumed` maps the index of a comparison to each set's assumed answer: TRUE, FALSE, or 0 for none.
    """

    def __init__(self, sets: Zonotopes, assumed: dict[int, Ints]) -> None:
        super().__init__(sets)
        self.comparisons: list[AffineForm] = []  # each asks whether its form is at most 0
        self.choices: list[Truth] = []  # the condition of each `if`
        self._assumed = assumed

    def values(self, formulas: Formulas, variables: Sequence[Number]) -> list[Any]:
        """A Number or a Truth for each of the formulas' results."""
        found = self._every_term(formulas, variables)
        return [found[place] for place in formulas.results]

    def measured(self, condition: Formulas, variables: Sequence[Number]) -> tuple[Truth, Floats]:
        """Whether the condition holds, and a lower bound on its margin in the sets where it does."""
        found = self._every_term(condition, variables)
        margin = margin_of(condition, lambda a, b: self._gap(found[a], found[b]))
        return found[condition.results[0]], np.fmax(margin, 0)

    def _gap(self, a: Number, b: Number) -> Range:
        """The range of b - a."""
        low, high = self._form(self.apply("subtract", a, b)).span
        left, right = self.apply("span", a), self.apply("span", b)
        rounding = own_rounding(left.size + right.size, 0)
        return Range(np.fmax(-high, right.low - left.high - rounding), np.fmin(-low, right.high - left.low + rounding))

    def _span(self, number: Number) -> Range:
        """A number's range. That of a min or max is found from its operands, which is tighter than from its form."""
        if not (isinstance(number, AffineForm) and number.origin):
            return self._form(number).span
        kind, *parts = number.origin
        spans = [self.apply("span", part) for part in parts]
        if kind == "negate":
            return Range(-spans[0].high, -spans[0].low)
        return Range(*map(np.maximum if kind == "max" else np.minimum, *spans))

    def _every_term(self, formulas: Formulas, variables: Sequence[Number]) -> list[Any]:
        rules: dict[str, Callable[..., Any]] = {"and": both, "or": either, "not": negation, "if": self._choose}
        for term in formulas.terms:
            rules.setdefault(term.operation, partial(self.apply, term.operation))
        return formulas.interpret(rules, variables)

    def _choose(self, condition: Truth, yes: Number, no: Number) -> Number:
        if np.ndim(condition) == 0:
            return yes if condition == TRUE else no
        self.choices.append(condition)
        a, b, taken = self._form(yes), self._form(no), condition == TRUE
        nonnegative = a.nonnegative and b.nonnegative
        return AffineForm(np.where(taken, a.terms, b.terms), np.where(taken, a.radius, b.radius), nonnegative)

    def _less(self, a: Number, b: Number) -> Truth:
        return negation(self.apply("at_most", b, a))

    def _equal(self, a: Number, b: Number) -> Truth:
        return both(self.apply("at_most", a, b), self.apply("at_most", b, a))

    def _by_shape(self, a: Number, b: Number) -> Truth | None:
        """Compare a constant with the operands of a min or max, so that `clip(x, 0, 1) <= 1` is exactly true.

        Returns None if the two sides do not have that shape.
        """
        if a is b:
            return TRUE
        if isinstance(a, AffineForm) and a.origin and is_exact(b):
            kind, *parts = a.origin
            if kind == "negate":
                return self.apply("at_most", -b, *parts)
            return (both if kind == "max" else either)(*(self.apply("at_most", part, b) for part in parts))
        if isinstance(b, AffineForm) and b.origin and is_exact(a):
            kind, *parts = b.origin
            if kind == "negate":
                return self.apply("at_most", *parts, -a)
            return (either if kind == "max" else both)(*(self.apply("at_most", a, part) for part in parts))
        return None

    def _at_most(self, a: Number, b: Number) -> Truth:
        if is_exact(a) and is_exact(b):
            return TRUE if a <= b else FALSE
        for moving, fixed, below, above in ((a, b, TRUE, FALSE), (b, a, FALSE, TRUE)):
            inside = moving.inside if isinstance(moving, AffineForm) and is_exact(fixed) else None
            if inside and not inside[0] < fixed < inside[1]:
                return below if inside[1] <= fixed else above
        if (found := self._by_shape(a, b)) is not None:
            # `found` counts only where the side that is not constant has a value. Elsewhere the comparison stays
            # undecided, and the set's result becomes NaN.
            self.comparisons.append(self._form(b if is_exact(a) else a))
            return np.where(np.isfinite(self.comparisons[-1].size), found, len(self.comparisons) - 1)
        gap, number = self.apply("subtract", a, b), len(self.comparisons)
        self.comparisons.append(self._form(gap))
        low, high = self._form(gap).span
        found = np.where(high <= 0, TRUE, np.where(low > 0, FALSE, number))
        assumed = self._assumed.get(number, np.zeros(self._count, np.int64))
        return np.where(assumed < 0, assumed, found)


class Answered(NamedTuple):
    """Parts of some sets. Within each part, every condition that was asked about is either true or false."""

    rows: Ints  # the set that each came from
    results: Zonotopes  # NaN if an expression may have no value there
    answers: list[Ints]
    margin: Floats


# What a question returns: the numbers that it computed, the answers to its conditions, and the margin.
Findings = tuple[Sequence[Number], Sequence[Truth], Floats | float]
Asking = Callable[[Evaluation], Findings]


def cases(sets: Zonotopes, question: Asking, tick: Tick) -> Iterator[Answered]:
    """Cut the sets into parts in which the question has one answer. Together the parts cover the sets.

    A set that needs too many parts is given up, with a result of NaN.
    """
    for start in range(0, len(sets), _BATCH):
        rows = np.arange(start, min(start + _BATCH, len(sets)))
        yield from _cases(sets[rows], rows, question, tick)


def _cases(sets: Zonotopes, rows: Ints, question: Asking, tick: Tick) -> Iterator[Answered]:
    assumed: dict[int, Ints] = {}
    while True:
        tick()
        evaluation = Evaluation(sets, assumed)
        numbers, truths, least = question(evaluation)
        margin = np.broadcast_to(least, len(sets))
        results, answers = evaluation.sets(numbers), [np.broadcast_to(truth, len(sets)) for truth in truths]
        # For each set, the index of the first undecided comparison that matters; negative if there is none.
        asked = np.asarray(reduce(lambda a, b: np.where(a >= 0, a, b), [*evaluation.choices, *answers]))
        if (asked < 0).all():
            yield Answered(rows, results, answers, margin)
            return
        split = np.flatnonzero(asked >= 0)
        used, which = np.unique(asked[split], return_inverse=True)
        gaps = evaluation.sets([evaluation.comparisons[number] for number in used])
        centre, slopes, radius = (a[split, ..., which] for a in (gaps.centre, gaps.generators, gaps.radius))
        few = 2 * np.bincount(rows[split])[rows[split]] <= _MOST_PARTS
        defined = np.isfinite(centre + radius + slopes.sum(axis=1)) & few
        results.centre[split[~defined]] = np.nan
        done = np.setdiff1d(np.arange(len(sets)), split[defined])
        yield Answered(rows[done], results[done], [answer[done] for answer in answers], margin[done])
        twice, sign = np.tile(np.flatnonzero(defined), 2), np.repeat([1, -1], defined.sum())
        constants = sign * centre[twice] - radius[twice]
        sets, possible = sets[split[twice]].cut(constants[:, None], (sign[:, None] * slopes[twice])[:, None])
        sets, source, answer = sets[possible], split[twice][possible], np.where(sign > 0, TRUE, FALSE)[possible]
        if not len(sets):
            return
        rows, assumed = rows[source], {number: known[source] for number, known in assumed.items()}
        for number in np.unique(asked[source]).tolist():
            assumed[number] = np.where(asked[source] == number, answer, assumed.get(number, 0))
