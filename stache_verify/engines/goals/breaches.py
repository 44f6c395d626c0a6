"""The ways in which an `always` property can be broken, as threats for bounds (see `bounds/threats.py`).

The bad case is written in disjunctive normal form, with one threat for each term. A term has guards, which are
conditions on the true state, an action for each head that the property names, and comparisons of the outputs. It is
live where its guards may hold. It is ruled out if one of its actions is beaten, or one of its comparisons is false.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.cover.rule import Rule
from stache_verify.kernel.arrays import Floats, Ints, Mask, distinct, grouped, locate
from stache_verify.kernel.covers.signs import SignClaims, divided
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.language import intervals
from stache_verify.kernel.language.integers import IntegerTerm, apply
from stache_verify.kernel.language.linear_forms import OUTPUTS, LinearForm
from stache_verify.kernel.language.sides import Alternatives
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.runtime import limits


class _Term(NamedTuple):
    guards: tuple[IntegerTerm, ...] = ()
    remedies: tuple[int, ...] = ()


class Breaches:
    """The threats of one rule. Raises Unreadable if the policy has no bounds, or the property has too many terms.

    The property's comparisons of outputs are each written as a linear form against 0. Form i has the half-spaces 2i, in
    which it is negative, and 2i + 1, in which it is positive.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule, self.space, oracle = rule, rule.space, rule.subject.oracle
        self._signs = SignClaims(rule, oracle.wiring(rule.space), oracle.policy.score_sign)
        self._heads, self.wiring = oracle.heads, self._signs.wiring
        self._numbers = {form: number for number, form in enumerate(rule.bad.forms)}
        terms = [term for action in rule.bad.cases for term in self._terms_with(action)]
        guards = list(dict.fromkeys(guard for term in terms for guard in term.guards))
        self._guards, self._limits = [replace(rule.bad, root=guard) for guard in guards], Alternatives(guards)
        places = dict(zip(guards, itertools.count()))
        self._needs = _padded([[places[guard] for guard in term.guards] for term in terms], len(guards))
        self._remedies = _padded([term.remedies for term in terms], sum(self._heads) + 2 * len(self._numbers))
        self._halves = np.union1d(self._halves_of(self._remedies), self._halves_of(self._remedies[:0]))
        self._weights, self._constants = self._half_spaces(*rule.frame.whole.box, self._halves)

    def in_boxes(self, lo: Ints, hi: Ints) -> Threats:
        """The threats in each of these boxes of seen states. One that is live in none of them is left out."""
        if not self._guards and not self._speaks_of_state:
            return self._everywhere
        return self._in_boxes(lo, hi)

    @cached_property
    def _everywhere(self) -> Threats:
        return self._in_boxes(*self.rule.frame.whole.box)

    def _in_boxes(self, lo: Ints, hi: Ints) -> Threats:
        (terms, live), scores = self._live(lo, hi), sum(self._heads)
        remedies = self._remedies[terms]
        halves = self._halves_of(remedies)
        remedies = np.where(remedies < scores, remedies, scores + np.searchsorted(halves, remedies - scores))
        if self._speaks_of_state:
            weights, constants = self._half_spaces(lo, hi, halves)
            return Threats(self._heads, remedies, live, weights, constants, self._losses(lo, hi, halves), halves)
        own = np.searchsorted(self._halves, halves)
        return Threats(self._heads, remedies, live, self._weights[:, own], self._constants[:, own], numbers=halves)

    def advice(self, lo: Ints, hi: Ints) -> Floats:
        """(n, k): how much a split of each factor would help to decide the guards of the live terms."""
        (terms, live), advice = self._live(lo, hi), np.zeros(lo.shape)
        needs = self._needs[terms]
        for guard, places in grouped(needs.ravel()):
            rows = np.flatnonzero(live[:, places // needs.shape[1]].any(axis=1))
            if guard < len(self._guards) and len(rows):
                split = self.rule.advice_within_reach(self._guards[guard], lo[rows], hi[rows])
                advice[rows] = np.maximum(advice[rows], split)
        return np.where(hi > lo, advice, 0)

    def _losses(self, lo: Ints, hi: Ints, halves: Ints) -> Floats:
        """(n, k): roughly how much a linear form's bound loses by knowing only each factor's range, at worst."""
        losses, shares = np.zeros(lo.shape), (hi - lo) / self.space.sizes
        for form in (self.rule.bad.forms[number] for number in distinct(halves // 2).tolist()):
            scale, rest, own = self._signs.scale(form), intervals.span(form.rest, lo, hi), np.zeros(lo.shape)
            columns = sorted(form.rest.columns)
            lost = divided((rest.high - rest.low).astype(object), scale)[:, None]
            own[:, columns] = lost * shares[:, columns] / (shares[:, columns].sum(axis=1, keepdims=True) + 1e-300)
            for column, slope in form.slopes.items():
                if column not in self._signs.divisors or self.rule.noise.reach[column]:
                    own[:, column] += divided(abs(slope) * (hi - lo)[:, column].astype(object), scale) / 4
            np.maximum(losses, own, out=losses)
        return losses

    @cached_property
    def _speaks_of_state(self) -> bool:
        return any(form.offset.columns for form in self._numbers)

    def _live(self, lo: Ints, hi: Ints) -> tuple[Ints, Mask]:
        """The terms that may be live in some of the boxes, and for each box which of those are."""
        near = self.rule.near(lo, hi)
        rows, guards = self._limits.meeting(*near)
        met = distinct(np.append(guards, len(self._guards)))  # the extra index is padding: it always holds
        may = np.zeros((len(met), len(lo)), bool)
        may[np.searchsorted(met, guards), rows] = may[-1] = True
        for place in np.flatnonzero(~self._limits.is_box[met[:-1]]).tolist():
            may[place] = self._guards[met[place]].may_hold(*near)
        places, found = locate(met, self._needs)
        terms = np.flatnonzero(found.all(axis=1))
        return terms, np.asarray(may[places[terms]].all(axis=1)).T

    def _halves_of(self, remedies: Ints) -> Ints:
        """The numbers of the half-spaces among these remedies. With none, half-space 0 (if it exists) is a filler."""
        halves, count = distinct(remedies) - sum(self._heads), 2 * len(self._numbers)
        halves = halves[(halves >= 0) & (halves < count)]
        return halves if len(halves) else np.arange(min(count, 1))

    def _terms_with(self, action: int) -> list[_Term]:
        bad, starts = self.rule.bad, [part.start for part in head_columns(self._heads)]
        own = head_actions(np.array(action), bad.heads).tolist() if bad.spoken_heads else []
        beaten = tuple(starts[head] + own[head] for head in bad.spoken_heads)
        return [_Term(guards, beaten + remedies) for guards, remedies in self._terms(bad.given(action).root, True)]

    def _terms(self, node: IntegerTerm, wanted: bool) -> list[_Term]:
        """The ways for a condition to have the truth value `wanted`."""
        if OUTPUTS not in node.columns:
            return [_Term((node if wanted else apply("not", node),))]
        if node.operation in COMPARISONS:
            return self._comparison(node, wanted)
        if node.operation == "not":
            return self._terms(node.operands[0], not wanted)
        of_state = [operand for operand in node.operands if OUTPUTS not in operand.columns]
        operands = [operand for operand in node.operands if OUTPUTS in operand.columns]
        if of_state:
            operands.append(apply(node.operation, *of_state))
        parts = [self._terms(operand, wanted) for operand in operands]
        if (node.operation == "or") == wanted:
            return [term for part in parts for term in part]
        if math.prod(map(len, parts)) > max(limits.LINEAR_CASES, sum(map(len, parts))):
            raise Unreadable(f"the property can be broken in more than {limits.LINEAR_CASES:,} ways")
        return [
            _Term(sum((term.guards for term in terms), ()), sum((term.remedies for term in terms), ()))
            for terms in itertools.product(*parts)
        ]

    def _comparison(self, node: IntegerTerm, wanted: bool) -> list[_Term]:
        on_the_left = node.operands[0].operation == "form"
        form: LinearForm = node.operands[0 if on_the_left else 1].value
        bad_sign, strict = -1 if on_the_left == wanted else 1, (node.operation == "less") == wanted
        if strict and self._never(form, bad_sign):
            return []
        return [_Term((), (sum(self._heads) + 2 * self._numbers[form] + (bad_sign < 0),))]

    def _never(self, form: LinearForm, sign: int) -> bool:
        """Whether the network's final clip keeps the form from having this sign. A strict bound cannot show that."""
        least, most = self._signs.by_clip(form, self.rule.frame.whole.box)
        return not form.offset.columns and bool(most[0] <= 0 if sign > 0 else least[0] >= 0)

    def _half_spaces(self, lo: Ints, hi: Ints, halves: Ints) -> tuple[Floats, Floats]:
        """For each box of seen states: claims that give a form its sign for every true state that could be bad."""
        weights = np.zeros((len(lo), len(halves), self.wiring.network.width))
        constants, true = np.zeros(weights.shape[:2]), self.rule.true_boxes(lo, hi)
        for place, half in enumerate(halves.tolist()):
            form, sign = self.rule.bad.forms[half // 2], 1 if half % 2 else -1
            weights[:, place], constants[:, place] = self._signs.claim(form, sign, (lo, hi), true)
        return weights, constants


def _padded(rows: Sequence[Sequence[int]], padding: int) -> Ints:
    width = max([1, *map(len, rows)])
    return np.array([[*row, *[padding] * (width - len(row))] for row in rows], np.int64).reshape(len(rows), width)
