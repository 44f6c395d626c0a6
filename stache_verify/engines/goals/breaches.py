"""The ways in which an `always` property can be broken, as threats for bounds (see `bounds/threats.py`).

The bad case is written in disjunctive normal form, with one threat for each term. A term has guards, which are
conditions on the true state, an action for each head that the property names, and comparisons of the outputs. It is
live where its guards may hold. It is ruled out if one of its actions is beaten, or one of its comparisons is false.
"""

import itertools
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.cover.rule import Rule
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.covers.signs import SignClaims, divided
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.language import intervals
from stache_verify.kernel.language.integers import IntegerTerm, apply
from stache_verify.kernel.language.linear_forms import OUTPUTS, LinearForm
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.runtime import limits


class _Term(NamedTuple):
    guards: tuple[IntegerTerm, ...] = ()
    remedies: tuple[int, ...] = ()


class Breaches:
    """The threats of one rule. Raises Unreadable if the policy has no bounds, or the property has too many terms.

    The property's linear form i has the half-spaces 2i, in which it is negative, and 2i + 1, in which it is positive.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule, self.space, oracle = rule, rule.space, rule.subject.oracle
        self._signs = SignClaims(rule, oracle.wiring(rule.space), oracle.policy.score_sign)
        self._heads, self.wiring = oracle.heads, self._signs.wiring
        self._numbers = {form: number for number, form in enumerate(rule.bad.forms)}
        terms = [term for action in rule.bad.cases for term in self._terms_with(action)]
        guards = {guard: None for term in terms for guard in term.guards}
        self._guards, places = [replace(rule.bad, root=guard) for guard in guards], dict(zip(guards, itertools.count()))
        self._needs = [[places[guard] for guard in term.guards] for term in terms]
        weights, constants = self._half_spaces(*rule.frame.whole.box)
        self._threats = Threats.of(self._heads, [term.remedies for term in terms], weights[0], constants[0])

    def in_boxes(self, lo: Ints, hi: Ints) -> Threats:
        """The threats in each of these boxes of seen states."""
        near = self.rule.near(lo, hi)
        threats = replace(self._threats, live=self._live([guard.may_hold(*near) for guard in self._guards], len(lo)))
        if self._speaks_of_state:
            weights, constants = self._half_spaces(lo, hi)
            threats = replace(threats, weights=weights, constants=constants, loose=self._losses(lo, hi))
        return threats

    def advice(self, lo: Ints, hi: Ints) -> Floats:
        """(n, k): how much a split of each factor would help to decide the guards of the live terms."""
        found = [self.rule.within_reach(guard, lo, hi) for guard in self._guards]
        live, advice = self._live([may for may, _ in found], len(lo)), np.zeros(lo.shape)
        matters = np.zeros((len(found), len(lo)), bool)
        for needs, rows in zip(self._needs, live.T, strict=True):
            matters[needs] |= rows
        for (_, split), rows in zip(found, matters, strict=True):
            np.maximum(advice, split * rows[:, None], out=advice)
        return np.where(hi > lo, advice, 0)

    def _losses(self, lo: Ints, hi: Ints) -> Floats:
        """(n, k): roughly how much a linear form's bound loses by knowing only each factor's range, at worst."""
        losses, shares = np.zeros(lo.shape), (hi - lo) / self.space.sizes
        for form in self._numbers:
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

    def _live(self, may: list[Mask], boxes: int) -> Mask:
        table = np.array(may, bool).reshape(len(may), boxes)
        return np.array([table[needs].all(axis=0) for needs in self._needs], bool).reshape(-1, boxes).T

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
        if math.prod(map(len, parts)) > limits.LINEAR_CASES:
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

    def _half_spaces(self, lo: Ints, hi: Ints) -> tuple[Floats, Floats]:
        """For each box of seen states: claims that give a form its sign for every true state that could be bad."""
        weights = np.zeros((len(lo), 2 * len(self._numbers), self.wiring.network.width))
        constants, true = np.zeros(weights.shape[:2]), self._signs.true_boxes(lo, hi)
        for form, number in self._numbers.items():
            for half, sign in ((2 * number, -1), (2 * number + 1, 1)):
                weights[:, half], constants[:, half] = self._signs.claim(form, sign, (lo, hi), true)
        return weights, constants
