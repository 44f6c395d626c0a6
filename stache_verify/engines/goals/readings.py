"""Over the reals, turns a suspect (the codes of a state that seems bad) into exact readings that break a property.

A reading is replayed as a float64. A certificate may mean that float's binary value or its shortest decimal, which the
policy cannot tell apart, so both are tried. A value that neither gives, such as a third, is written as exact text.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import compress, islice

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.cover.thresholds import equated
from stache_verify.kernel.arrays import Floats, States
from stache_verify.kernel.space import State
from stache_verify.results.proof import Witness
from stache_verify.space.actions import Answer
from stache_verify.space.numbers import LARGEST_FLOAT32, exact_text, float32_from
from stache_verify.space.space import Space

Reading = tuple[Fraction, ...]  # exact, in the factors' own units

_ROUNDINGS = 6  # random float32 neighbours of a suspect that are tried, besides the nearest
_TRUE_STATES = 4  # the most true states that are tried for one reading
_OVERSHOOT = 4  # how many codes a suspect may lie out of tolerance: a limit and a tolerance each round out a step


@dataclass(frozen=True)
class Violation:
    state: State
    seen: State
    answer: Answer

    def as_witness(self, subject: Subject) -> Witness:
        return Witness(
            self.state, subject.answer_name(self.answer), seen=None if self.seen == self.state else self.seen
        )


class Readings:
    def __init__(self, rule: Rule, float32_only: bool = False) -> None:
        """With `float32_only`, a reading counts only if it is exactly what the network is given.

        A fixed factor is exempt, unless it is compared with an output: no other reading could take its place.
        """
        self.rule, self.space, self._float32_only = rule, rule.space, float32_only
        self._free = self.space.reals & (self.space.sizes > 1)
        self._in_float32 = self._free.copy()
        self._in_float32[[column for form in rule.bad.forms for column in form.offset.columns]] = True
        self._equated = equated(rule.bad) if rule.space.has_reals else {}
        self._random = np.random.default_rng(0)

    def in_float32(self, codes: States) -> Violation | None:
        """A violation at a reading near the suspect that float32 represents exactly, if one is found."""
        nearest = self.space.floats(codes[None])[0].clip(*self._float32_ends).astype(np.float32)
        ways = self._random.choice(np.array([-LARGEST_FLOAT32, LARGEST_FLOAT32], np.float32), (_ROUNDINGS, len(codes)))
        rows = np.vstack((nearest, self._inside(nearest), np.nextafter(nearest, ways).clip(*self._float32_ends)))
        rows = rows[self.rule.holds(np.where(self._free, self._codes(rows), codes))]
        values = self._values(codes) if len(rows) else ()
        return self._first(codes, (self._where(self._free, map(Fraction, row.tolist()), values) for row in rows))

    def _inside(self, reading: Floats) -> Floats:
        """A float32 reading, moved off the ends of the box around the scope. Those may lie a step past its limits."""
        room = _OVERSHOOT / 2 * self._axes[1] * self._free
        low, high = (
            (self._float32_ends + np.array([room, -room])).clip(-LARGEST_FLOAT32, LARGEST_FLOAT32).astype(np.float32)
        )
        low, high = np.nextafter(low, np.float32(LARGEST_FLOAT32)), np.nextafter(high, np.float32(-LARGEST_FLOAT32))
        return np.where(low < high, reading.clip(low, high), reading)

    @cached_property
    def _float32_ends(self) -> Floats:
        """(2, factors): the least and the greatest float32 in the box around the scope, for the factors that vary."""
        ends = np.outer([-LARGEST_FLOAT32, LARGEST_FLOAT32], np.ones(len(self.space)))
        for side, codes in enumerate(self.space.closure(*self.rule.noise.widen(*self.rule.hull))):
            for column in np.flatnonzero(self._free).tolist():
                end = self.space.factors[column].number(codes[column])
                ends[side, column] = -float32_from(-end) if side else float32_from(end)
        return ends

    @cached_property
    def _axes(self) -> Floats:
        return np.array([(float(factor.low), float(factor.step)) for factor in self.space.factors]).T

    def _codes(self, values: Floats) -> States:
        """About the code that each value has on its factor's real axis, or the nearer end if it is out of range."""
        with np.errstate(all="ignore"):
            steps = np.nan_to_num((values - self._axes[0]) / self._axes[1]).clip(0, self.space.sizes // 2).round(4)
        return (np.floor(steps) + np.ceil(steps)).astype(np.int64)

    def as_suspected(self, codes: States) -> Violation | None:
        """A violation at the suspect's own values or, since those may be just out of tolerance, slightly inward."""
        suspects = [codes]
        if self.rule.noise.total:
            first, last = self.rule.hull
            reach = np.array(self.rule.noise.reach)
            inward = codes.clip(first - reach + _OVERSHOOT, last + reach - _OVERSHOOT)
            suspects.append(np.where(self.space.reals & (reach > _OVERSHOOT), inward, codes))
        readings = dict.fromkeys(map(self._values, suspects))
        return self._first(codes, [reading for reading in readings if max(map(abs, reading)) <= LARGEST_FLOAT32])

    def at(self, true: States, seen: States) -> Violation | None:
        """The violation with exactly this true state and this reading of it, if it is one."""
        oracle, scores = self.rule.subject.oracle, bool(self.rule.bad.forms)
        if self.space.has_reals:
            answer = oracle.answer_between(np.array(self._values(seen), float), scores)
            return self._spelled(self._values(true), self._values(seen), answer)
        answer = oracle.answer(seen, scores)
        broken = self.rule.given(*answer).holds(true[None])[0]
        return Violation(self.space.state(true), self.space.state(seen), answer) if broken else None

    def _first(self, codes: States, readings: Iterable[Reading]) -> Violation | None:
        others = cache(lambda answer: list(map(self._values, self._true_states(answer, codes))))
        for seen in readings:
            if not self.space.valid.holds_between(np.array([seen], object))[0]:
                continue
            answer = self.rule.subject.oracle.answer_between(np.array(seen, float), bool(self.rule.bad.forms))
            if (found := self._spelled(seen, seen, answer)) is not None:
                return found
            for other in others(answer):
                if (found := self._spelled(self._where(self.rule.noise.reach, other, seen), seen, answer)) is not None:
                    return found
        return None

    def _true_states(self, answer: Answer, codes: States) -> Iterator[States]:
        """Candidate true states within reach of the suspect. If `when` is a box, the nearest in it comes first."""
        if (
            not self.rule.noise.total
            or not self.rule.given(*answer).may_hold(*self.rule.near(codes[None], codes[None]))[0]
        ):
            return
        first, last = self.rule.hull
        yield codes.clip(first, last)
        # The box's end may be the code of an interval that is only partly in the scope, so try one code further in.
        if (inset := self.space.reals & (last - first >= 2)).any():
            yield codes.clip(first + inset, last - inset)
        if (first < last)[np.array(self.rule.noise.reach) > 0].any():
            yield from islice(self.rule.true_states(answer, codes), _TRUE_STATES)

    def _spelled(self, true: Reading, seen: Reading, answer: Answer) -> Violation | None:
        """The violation, if it is one with the values taken as binary floats, as shortest decimals, or exactly."""
        exact = compress(seen, self._in_float32)
        if self._float32_only and any(Fraction(float(np.float32(float(value)))) != value for value in exact):
            return None
        tried = []
        for spell in (_binary,) if self._float32_only else (_binary, _decimal, _exact):
            shown = self._respelled(seen, spell)
            pair = shown if true is seen else self._respelled(true, spell), shown
            if pair not in tried and self.rule.broken_by(*pair, answer):
                return Violation(self._written(pair[0], spell), self._written(pair[1], spell), answer)
            tried.append(pair)
        return None

    def _respelled(self, reading: Reading, spell: Callable[[Fraction], Fraction]) -> Reading:
        return tuple(spell(value) if free else value for free, value in zip(self._free, reading, strict=True))

    def _written(self, reading: Reading, spell: Callable[[Fraction], Fraction]) -> State:
        state: State = {}
        for factor, real, value in zip(self.space.factors, self.space.reals, reading, strict=True):
            if not real:
                state[factor.name] = factor.value(factor.nearest(value))
            elif spell is _exact and not factor.fixed and value != _decimal(value):
                state[factor.name] = exact_text(value)
            else:
                state[factor.name] = float(value)
        return state

    def _values(self, codes: States) -> Reading:
        """Each code's value. An interval's code gives its middle, or a value in it that the rule tests with `==`."""
        columns = enumerate(zip(self.space.factors, codes.tolist(), strict=True))
        return tuple(self._equated.get((i, code), f.low if f.fixed else f.number(code)) for i, (f, code) in columns)

    @staticmethod
    def _where(chosen: Iterable[object], yes: Iterable[Fraction], no: Reading) -> Reading:
        return tuple(a if choice else b for choice, a, b in zip(chosen, yes, no, strict=True))


def values_of(space: Space, state: State) -> Reading:
    """The exact values of a state as a witness writes it."""
    return tuple(
        factor.low if factor.fixed else Fraction(state[factor.name]) if real else factor.reading(state[factor.name])
        for factor, real in zip(space.factors, space.reals, strict=True)
    )


def codes_of(space: Space, state: State) -> States:
    columns = zip(space.factors, space.reals, values_of(space, state), strict=True)
    return np.array([f.axis.code((value - f.low) / f.step) if real else f.nearest(value) for f, real, value in columns])


def _binary(value: Fraction) -> Fraction:
    return Fraction(float(value))


def _decimal(value: Fraction) -> Fraction:
    return Fraction(repr(float(value)))


def _exact(value: Fraction) -> Fraction:
    """The value itself; but if it is exactly a float, the decimal that JSON writes for that float."""
    return _decimal(value) if value == _binary(value) else value
