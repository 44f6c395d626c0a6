"""P5: conditions. A set that a comparison leaves open is cut in two, and evaluated again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..reading import Tick, require
from .forms import Form, Forms, Number, exact
from .formulas import Formulas
from .zonotopes import Array, Zonotopes, cut

Truth = Any  # for each set, or for all: YES, NO, or the number of a comparison that leaves it open
YES, NO = -1, -2

_PARTS, _MORE_PARTS = 32, 1 << 12  # at a time: for each set, and in all


def opposite(a: Truth) -> Truth:
    return np.select([a == YES, a == NO], [NO, YES], a)


def all_of(a: Truth, b: Truth) -> Truth:
    return np.select([b == NO, a == YES], [NO, b], a)


def any_of(a: Truth, b: Truth) -> Truth:
    return np.select([b == YES, a == NO], [YES, b], a)


class Evaluation(Forms):
    """`assumed` has, for some comparisons, each set's answer, or 0 if it has none."""

    def __init__(self, sets: Zonotopes, assumed: dict[int, Array]) -> None:
        super().__init__(sets)
        self.assumed = assumed
        self.gaps: list[Form] = []  # each comparison asks whether its gap is at most 0
        self.tests: list[Truth] = []  # of each `if`

    def values(self, formulas: Formulas, places: Sequence[int], given: Sequence[Number]) -> Any:
        logic: dict[str, Any] = {"and": all_of, "or": any_of, "not": opposite, "if": self.choose}
        found: dict[int, Any] = {}
        for place in formulas.needed(places):
            operation, *operands = formulas.terms[place]
            if operation in ("variable", "constant"):
                found[place] = given[operands[0]] if operation == "variable" else operands[0]
            elif operation in logic:
                found[place] = logic[operation](*(found[i] for i in operands))
            else:
                found[place] = self.do(operation, *(found[i] for i in operands))
        return [found[place] for place in places]

    def choose(self, test: Truth, yes: Number, no: Number) -> Number:
        if not np.ndim(test):
            return yes if test == YES else no
        self.tests.append(test)
        a, b = self.form(yes), self.form(no)
        terms, radius = (
            np.where(test == YES, *pair) for pair in ((a.terms, b.terms), (a.radius, b.radius))
        )
        return Form(terms, radius, a.signed and b.signed)

    def at_most(self, a: Number, b: Number) -> Truth:
        if exact(a, b):
            return YES if a <= b else NO
        if (found := YES if a is b else self.by_origin(a, b)) is not None:
            # That holds only where the side has a value. Elsewhere it stands as a gap that is NaN.
            self.gaps.append(self.form(b if exact(a) else a))
            return np.where(np.isfinite(self.gaps[-1].size), found, len(self.gaps) - 1)
        self.gaps.append(self.linear([(1, a), (-1, b)]))
        (low, high), number = self.gaps[-1].range(), len(self.gaps) - 1
        known = self.assumed.get(number, np.zeros(self.rows, int))
        return np.select([known < 0, high <= 0, low > 0], [known, YES, NO], number)

    def by_origin(self, a: Number, b: Number) -> Truth:
        """A constant is compared with the operands of a max or a min, which loses nothing."""
        match getattr(a, "origin", exact(a)), getattr(b, "origin", exact(b)):
            case ("negate", x), True:
                return self.do("at_most", -b, x)
            case True, ("negate", x):
                return self.do("at_most", x, -a)
            case (kind, x, y), True:
                parts = self.do("at_most", x, b), self.do("at_most", y, b)
                return all_of(*parts) if kind == "max" else any_of(*parts)
            case True, (kind, x, y):
                parts = self.do("at_most", a, x), self.do("at_most", a, y)
                return any_of(*parts) if kind == "max" else all_of(*parts)
        return None


class Case(NamedTuple):
    """Parts of some sets, in each of which every condition has one answer."""

    rows: Array  # the set that each is a part of
    results: Zonotopes  # NaN if an expression may have no value there
    may_hold: Array  # (parts, conditions)
    may_fail: Array


Question = Callable[[Evaluation], tuple[list[Number], list[Truth]]]


def cases(sets: Zonotopes, question: Question, tick: Tick) -> Iterator[Case]:
    """Together they hold every point of the sets."""
    rows, assumed = np.arange(sets.rows), dict[int, Array]()
    most = _PARTS * sets.rows + _MORE_PARTS
    while len(rows):
        tick()
        require(len(rows) <= most, "its sets straddle too many comparisons")
        evaluation = Evaluation(sets, assumed)
        numbers, truths = question(evaluation)
        asked = np.array([np.broadcast_to(t, len(rows)) for t in evaluation.tests + truths]).T
        first = asked[np.arange(len(rows)), (asked >= 0).argmax(axis=1)]
        gaps, results = _gaps(evaluation, first), evaluation.sets(numbers)
        lost = ~np.isfinite(gaps.centre + gaps.reach)[:, 0]
        results.centre[lost] = np.nan
        done, answers = lost | (first < 0), asked[:, len(evaluation.tests) :]
        yield Case(rows[done], results.at(done), answers[done] != NO, answers[done] != YES)
        twice, way = np.tile(np.flatnonzero(~done), 2), np.repeat([1, -1], (~done).sum())[:, None]
        centre, slopes, radius = gaps.at(twice)
        sets, kept = cut(sets.at(twice), way * centre - radius, way[:, None] * slopes.mT)
        sets, source, answer = sets.at(kept), twice[kept], np.where(way[kept, 0] > 0, YES, NO)
        rows, assumed = rows[source], {number: said[source] for number, said in assumed.items()}
        for number in set(first[source].tolist()):
            assumed[number] = np.where(first[source] == number, answer, assumed.get(number, 0))


def _gaps(evaluation: Evaluation, numbers: Array) -> Zonotopes:
    """Of each set's own comparison, as its one variable; 0 where it has none."""
    terms, radius = np.zeros((len(numbers), evaluation.length, 1)), np.zeros((len(numbers), 1))
    for number in np.unique(numbers[numbers >= 0]):
        gap, own = evaluation.sets([evaluation.gaps[number]]), numbers == number
        terms[own, 0], terms[own, 1:], radius[own] = gap.at(own)
    return Zonotopes(terms[:, 0], terms[:, 1:], radius)
