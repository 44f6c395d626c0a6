"""`explain --tolerance`: the largest proved box around a raw reading, by bisection.

Each box is a property over the reals: at exactly this reading, with that tolerance, the action is the same. So a box
may reach past the domain's ranges.
"""

import keyword
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.always import Search, decide_always, search
from stache_verify.engines.goals.readings import Violation
from stache_verify.results.context import Context
from stache_verify.results.status import Status
from stache_verify.results.tolerance import Tolerance
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Answer, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from stache_verify.space.tolerances import read_tolerance
from stache_verify.space.typed import TypedState, readings
from stache_verify.tasks.prove import Part, certified, prove_properties

_ATTEMPTS = 40
_FAR = 10**6
# Each round of bisection: (cells that one attempt may bound, attempts that may stay undecided, relative precision).
# With more than _FEW_SENSORS sensors, splitting a box gains little, so the cheaper _WIDE_ROUNDS are used.
_ROUNDS = ((1, 8, Fraction(1, 1000)), (500, 3, Fraction(1, 1000)), (20_000, 3, Fraction(1, 1000)))
_WIDE_ROUNDS = ((1, 8, Fraction(1, 100)), (200, 3, Fraction(8, 100)), (5_000, 3, Fraction(8, 100)))
_FEW_SENSORS = 10


@dataclass(frozen=True)
class _Reading:
    subject: Subject
    values: list[Fraction]
    scale: dict[int, Fraction]
    answer: Answer

    def box(self, radius: Fraction) -> dict[int, tuple[Fraction, Fraction]]:
        return {i: (self.values[i] - radius * unit, self.values[i] + radius * unit) for i, unit in self.scale.items()}

    @cached_property
    def whole_radius(self) -> Fraction:
        """The smallest radius at which the box holds each listed sensor's whole range."""
        factors = self.subject.space.factors
        return max(
            abs(factors[i].number(end) - self.values[i]) / unit
            for i, unit in self.scale.items()
            for end in (0, factors[i].size - 1)
        )

    def holds_within(self, radius: Fraction) -> Property:
        space = self.subject.space
        return Property(
            f"the action holds within {exact_text(radius)} of the scale",
            always=self._same_action(),
            when=" and ".join(map(_equation, space.factors, self.values)),
            over="reals",
            tolerance=dict(sorted((space.names[i], radius * unit) for i, unit in self.scale.items())),
            of_one_state=True,
        )

    def _same_action(self) -> str:
        tolerance, action = self.subject.tolerance, self.subject.domain.action
        if tolerance is not None:
            controls = zip(tolerance.controls.names, map(Fraction, self.answer.outputs), tolerance.amounts, strict=True)
            return " and ".join(_between(name, own - amount, own + amount) for name, own, amount in controls)
        if isinstance(action, Heads):
            return " and ".join(f"{head} == {own!r}" for head, own in action.named(self.answer.action).items())
        return f"action == {self.subject.action_name(self.answer.action)!r}"

    def distance(self, flip: Violation) -> Fraction:
        names = self.subject.space.names
        return max(abs(Fraction(flip.seen[names[i]]) - self.values[i]) / unit for i, unit in self.scale.items())

    def flipped(self, flip: Violation) -> Json:
        factors = self.subject.space.factors
        state = {f.name: float(Fraction(flip.seen[f.name])) if f.fractional else flip.seen[f.name] for f in factors}
        return {"state": state, "action": self.subject.answer_name(flip.answer)}


def _between(name: str, low: Fraction, high: Fraction) -> str:
    if "/" in exact_text(low) + exact_text(high):  # expressions cannot divide
        scale = math.lcm(low.denominator, high.denominator)
        return f"{low * scale} <= {scale} * {name} <= {high * scale}"
    return f"{exact_text(low)} <= {name} <= {exact_text(high)}"


def _equation(factor: Factor, value: Fraction) -> str:
    if factor.labels:
        return f"{factor.name} == {factor.labels[int(value)]!r}"
    if "/" in exact_text(value):  # it has no finite decimal form, and expressions cannot divide
        return f"{value.denominator} * {factor.name} == {value.numerator}"
    return f"{factor.name} == {exact_text(value)}"


def explain_reading(subject: Subject, state: TypedState, tolerance: str | Mapping[str, Any]) -> Tolerance:
    reading, space = _reading(subject, state, tolerance), subject.space
    proved, proving, flip, reason = _bisect(reading)
    if proved is None:
        reason = reason or "no box could be proved; the reading may be within float32 rounding of a change of action"
        proof = prove_properties(subject, [reading.holds_within(Fraction(0))], cross_check=False)
    else:
        prop, queries = reading.holds_within(proved), subject.oracle.queries
        with subject.budget.overtime():
            verdict, shown = decide_always(subject, prop, cross_check=False, found=proving)
        proof = certified(subject, [prop], [Part({0: prop}, [verdict], [shown])], queries)
    if proved is not None and proof.status != "proved":
        proved, reason = None, proof.properties[0].reason
    flipped = reading.flipped(flip) if flip else None
    proof.certificate["attachments"]["nearest_flip"] = flipped
    box = None if proved is None else reading.box(proved)
    return Tolerance(
        status=Status.PROVED if reason is None else Status.UNKNOWN,
        state={f.name: _shown(f, value) for f, value in zip(space.factors, reading.values, strict=True)},
        action=subject.answer_name(reading.answer),
        scale={space.names[i]: float(unit) for i, unit in reading.scale.items()},
        radius_at_least=float(proved or 0),
        radius_at_most=float(reading.distance(flip)) if flip else None,
        box={space.names[i]: (float(low), float(high)) for i, (low, high) in box.items()} if box else None,
        whole_range=proved is not None and proved >= reading.whole_radius,
        flip=flipped,
        reason=reason,
        assumptions=proof.assumptions,
        certificate=proof.certificate,
        context=Context.of(subject),
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
    )


def _bisect(reading: _Reading) -> tuple[Fraction | None, Search | None, Violation | None, str | None]:
    """The largest proved radius, the search that proved it, the nearest change of action, and why it stopped early."""
    budget, low, proving, flip = reading.subject.budget, Fraction(0), None, None
    for cells, patience, precision in _ROUNDS if len(reading.scale) <= _FEW_SENSORS else _WIDE_ROUNDS:
        high = reading.distance(flip) if flip else None  # radii that an earlier round left undecided are tried again
        for _ in range(_ATTEMPTS):
            if high is None and low and low >= reading.whole_radius:
                return low, proving, flip, None
            if not patience or (high is not None and high - low <= precision * high):
                break
            radius = _next_radius(reading, low, high)
            budget.stage(f"proved within {float(low):g} of the scale")
            found = search(Rule.of(reading.subject, reading.holds_within(radius))[0], None, False, cells=cells)
            if found.violation is not None:
                flip, high = found.violation, min(radius, reading.distance(found.violation))
            elif found.violations is not None:
                low, proving = radius, found
            elif budget.interrupted or budget.seconds_left <= 0:
                return low or None, proving, flip, found.reason
            else:
                high, patience = radius, patience - 1
    return low or None, proving, flip, None


def _next_radius(reading: _Reading, low: Fraction, high: Fraction | None) -> Fraction:
    if high is None:
        return _short(4 * low) if low else _first_radius(reading.whole_radius)
    return _short((low + high) / 2 if low else high / 4)


def _first_radius(whole: Fraction) -> Fraction:
    """The first radius to try: 1, unless the ranges are so much larger or smaller that the attempts would run out."""
    if not whole or Fraction(1, _FAR) <= whole <= _FAR:
        return Fraction(1)
    return _short(whole / 100)


def _short(number: Fraction) -> Fraction:
    """Round to five digits, so that the limits in the certificate are easy to read."""
    unit = Fraction(10) ** (math.floor(math.log10(number)) - 4)
    return round(number / unit) * unit


def _reading(subject: Subject, state: TypedState, tolerance: str | Mapping[str, Any]) -> _Reading:
    space = subject.space
    for name in space.names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"--tolerance states its box as an expression, where {name!r} is no name. Rename it.")
    values = readings(space, state)
    values = [v if f.fractional else f.number(f.nearest(v)) for f, v in zip(space.factors, values, strict=True)]
    row = np.array([values], object)
    if not space.over_reals().valid.holds_between(row)[0]:
        raise InputError(f"The reading is not valid. Give one in which this holds: {space.valid_text}")
    scale = _scale(space, tolerance)
    if subject.oracle.encoder.encode_between(row.astype(float)) is None:
        name = subject.oracle.encoder.name
        raise InputError(f"The {name} encoding has no meaning between the grid points. Leave --tolerance out.")
    return _Reading(subject, values, scale, subject.oracle.answer_between(row[0].astype(float)))


def _scale(space: Space, tolerance: str | Mapping[str, Any]) -> dict[int, Fraction]:
    scale = read_tolerance(space, tolerance)
    for column in scale:
        if not space.factors[column].fractional:
            raise InputError(
                f"{space.names[column]} is not real-valued: that takes a numerical factor whose values are not all "
                "whole, or that has `real = true`. Leave it out of --tolerance, or give it that."
            )
    return scale


def _shown(factor: Factor, value: Fraction) -> Any:
    return float(value) if factor.fractional else factor.value(factor.nearest(value))
