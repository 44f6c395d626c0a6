"""The share of an `always` property's scope in which it fails, and large boxes in which it holds."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.brackets.boxes import grown_boxes
from stache_verify.engines.brackets.census import MARKED, UNMARKED, Census
from stache_verify.engines.brackets.survey import CellSurvey
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.cover.thresholds import Thresholds
from stache_verify.engines.goals.always import COUNTED_STATES
from stache_verify.engines.goals.breaches import Breaches
from stache_verify.engines.goals.violations import NoViolation
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, distinct
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.proof import Share
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.boxes import CodeBox, largest_boxes
from stache_verify.space.cells import Cells
from stache_verify.space.listing import count_states, states_in, valid_states
from stache_verify.space.slabs import Slabs

_DIGITS = 10**9  # a share is rounded outward to nine decimal places
_BOXES = 3
_PATIENCE = 20_000  # under noise, past this many cells, give up unless each quadrupling narrows the bracket by a tenth


class _Failing(Census):
    """Marked states break the rule."""

    def __init__(self, subject: Subject, prop: Property) -> None:
        self.rule, premise = Rule.of(subject, prop)
        space, noise = self.rule.space, self.rule.noise
        kept = premise.bad & prop.condition(space, subject.returns)
        if premise.bad.uses_action:
            kept = ~(prop.premise(space, subject.returns) & ~prop.condition(space, subject.returns))
        self._breaches: list[Breaches] = []
        with suppress(Unreadable):
            self._breaches = [Breaches(self.rule), Breaches(Rule(subject, prop, kept, noise))]
        wirings = [breaches.wiring for breaches in self._breaches[:1]]
        super().__init__(space, self.rule.frame.whole, premise.possible, wirings, subject.oracle)
        self.noise = noise if noise.total else None
        either = Rule(subject, prop, premise.bad & (self.rule.bad | kept), Sensors.within(space, 0))
        self.thresholds = Thresholds(NoViolation(either, counting=False))

    def sides(self, cells: Cells) -> list[Threats]:
        return [breaches.in_boxes(*cells.box) for breaches in self._breaches]

    def advice(self, cells: Cells) -> Floats:
        return self._breaches[0].advice(*cells.box) if self._breaches else super().advice(cells)

    def marks(self, states: States) -> Mask:
        return self.rule.subject.meets(self.rule.bad, states, states)


class ShareSurvey:
    """Brackets the violating share. `violations` is the exact count, if the verdict has one."""

    def __init__(self, subject: Subject, prop: Property, violations: int | None) -> None:
        self.census, self.violations = _Failing(subject, prop), violations
        self.survey: CellSurvey | None = None
        self._reason: str | None = None
        self._size = 1  # the number of states in the scope, where the share is exact
        if violations:
            self._size = count_states(self.census.space, self.census.scope, COUNTED_STATES, subject.budget.tick)
        if violations is None or (violations and self._size > COUNTED_STATES):
            self.survey = CellSurvey(self.census)

    def refine(self, gap: float) -> bool:
        """Narrow the bracket to `gap`, and say whether it did."""
        if (survey := self.survey) is None:
            return True
        self._reason = None
        try:
            if not self.census.wirings and self.census.noise is not None:
                raise Undecided("under misreadings, a share of so many states needs a network that we can read")
            survey.grow(self._rounds(survey, gap))
        except STOPS as stop:
            self._reason = self.census.budget.stopped_by(stop)
        return self._reason is None and bool(np.subtract(*self.bracket()[::-1]) <= gap)

    def _rounds(self, survey: CellSurvey, gap: float) -> Iterator[Ints]:
        checked, before = _PATIENCE / 4, math.inf
        while True:
            (good, bad), (good_at_most, bad_at_most) = survey.leaves.least.sum(0), survey.leaves.most.sum(0)
            width = (bad_at_most / (bad_at_most + good) if good else 1) - (bad and bad / (bad + good_at_most))
            if width <= gap and np.subtract(*self.bracket()[::-1]) <= gap:
                return
            if self.census.noise is not None and survey.examined > checked:
                if width > 0.9 * before:
                    raise Undecided("the misreadings are too wide for bounds to narrow it further")
                checked, before = 4 * survey.examined, width
            self.census.budget.stage(f"violating share: to within {width:.2%}")
            yield survey.worst((survey.leaves.most - survey.leaves.least).sum(axis=1))

    def bracket(self) -> tuple[float, float]:
        if self.survey is None:
            return ((self.violations or 0) / self._size,) * 2
        (good, good_at_most), (bad, bad_at_most) = map(self.survey.leaves.bracket, (UNMARKED, MARKED))
        least = Fraction(bad, bad + good_at_most or 1)
        most = Fraction(bad_at_most, bad_at_most + good) if good else Fraction(1)
        if least == most:
            return float(least), float(most)
        return math.floor(least * _DIGITS) / _DIGITS, math.ceil(most * _DIGITS) / _DIGITS

    def result(self) -> tuple[Share, list[Entry] | None]:
        """The share, and the tree of cells that proves its bracket; None for an exact share."""
        boxes: list[CodeBox] = []
        with self.census.budget.overtime(), suppress(Undecided):  # a limit on queries may leave no boxes
            if self.survey is not None:
                boxes = self._grown_boxes(self.survey)
            elif self.violations:
                boxes = self._listed_boxes()
        holds = tuple(box.condition(self.census.space) for box in boxes)
        return Share(*self.bracket(), holds, self._reason), None if self.survey is None else self.survey.entries()[0]

    def _grown_boxes(self, survey: CellSurvey) -> list[CodeBox]:
        good, leaves = survey.slabs(UNMARKED), survey.leaves
        amounts = leaves.amounts * (leaves.kinds == UNMARKED) * leaves.sure[:, None]
        order = np.argsort(-amounts, axis=1, kind="stable")[:, :, None]
        good = Slabs(good.space, good.lo, good.hi, good.spans, np.take_along_axis(good.ends, order, axis=1))
        if not len(lo := good.lo[scope := leaves.volumes > 0]):
            return []
        return grown_boxes(good, amounts.max(axis=1), (lo.min(axis=0)[None], good.hi[scope].max(axis=0)[None]))

    def _listed_boxes(self) -> list[CodeBox]:
        """The largest boxes in which the property holds, from the answers that counting has cached."""
        rule, space, tick = self.census.rule, self.census.space, self.census.budget.tick
        goal = NoViolation(rule, counting=True)
        for _, states in states_in(rule.frame, rule.frame.whole, rule, tick):
            goal.judge(states, goal.ask(states))
        scope = distinct(np.concatenate([space.rank(part) for part in valid_states(space, self.census.scope, tick)]))
        good = np.setdiff1d(scope, goal.victims(), assume_unique=True)
        return largest_boxes(space, good, _BOXES)[0] if len(good) else []
