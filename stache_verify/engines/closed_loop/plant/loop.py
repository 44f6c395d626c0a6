"""One step of the closed loop over sets of states: the sensors, the policy, the equations, and the property."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stache_verify.engines.closed_loop.plant.forms import (
    FALSE,
    TRUE,
    Arithmetic,
    Case,
    Number,
    Truth,
    both,
    cases,
    negation,
)
from stache_verify.engines.closed_loop.plant.sets import Sets, rounding
from stache_verify.network.enclosure import Claims, Enclosure, Zonotopes
from stache_verify.network.wiring import Wiring
from stache_verify.space.actions import head_columns
from stache_verify.space.arrays import Floats, Ints, Mask
from stache_verify.space.formulas import Formulas

Limits = Sequence[tuple[Fraction, Fraction]]
Tick = Callable[[], None]

_CACHED_NUMBERS = 1 << 14  # in one layer of one batch, so that a bound stays in the processor's cache
_FAR = -1e100  # the constant of a constraint that cuts nothing


class Step(NamedTuple):
    """Where some sets lead. One may lead to several."""

    sets: Sets  # not finite where nothing could be bounded
    source: Ints
    bad: Mask  # the property may fail here
    goes_on: Mask  # neither the goal nor the episode's end was reached
    relevant: bool  # whether `when` may hold in any of them


@dataclass(frozen=True, eq=False)
class Loop:
    """A policy, a plant and a property. It holds only arrays and terms, so that it can be sent to a worker."""

    wiring: Wiring  # its features are the factors' own values
    heads: tuple[int, ...]  # how many actions each has; none for controls
    initial: Limits
    disturbance: Limits
    slack: float
    equations: Formulas
    ends: Formulas | None
    tolerance: Floats  # of each factor's sensor
    eventually: bool
    condition: Formulas
    premise: Formulas | None

    @property
    def width(self) -> int:
        return len(self.initial)

    @cached_property
    def uses_action(self) -> bool:
        """Then the property is asked of a state and its action. Otherwise it is asked of each state on arrival."""
        terms = [term for formulas in (self.condition, self.premise) if formulas for term in formulas.terms]
        return any(term.operation == "variable" and term.value >= self.width for term in terms)

    @property
    def disturbed(self) -> bool:
        return bool(self.disturbance or self.tolerance.any())

    @property
    def uncertain(self) -> int:
        """How many generators a step adds."""
        return len(self.disturbance) + (0 if self.heads else self.wiring.network.width)

    def start(self, sets: Sets, tick: Tick) -> Step:
        """Step 0, for pieces of the initial box."""
        if self.uses_action:
            return Step(sets, np.arange(len(sets)), np.zeros(len(sets), bool), np.ones(len(sets), bool), False)

        def question(arithmetic: Arithmetic) -> tuple[Sequence[Number], Sequence[Truth]]:
            pairs = zip(arithmetic.variables, self.initial, strict=True)
            state = [arithmetic.between(variable, *limits) for variable, limits in pairs]
            return arithmetic.variables, self._judge(arithmetic, state, FALSE)

        return _gathered(list(cases(sets, question, tick)))

    def step(self, sets: Sets, tick: Tick) -> Step:
        found: list[Case] = []
        for rows, acted, action in self._choices(sets) if self.heads else self._controls(sets):
            limits = np.array(self.disturbance, float).reshape(-1, 2)
            if len(limits):
                middle = np.broadcast_to(limits.mean(axis=1), (len(acted), len(limits)))
                half = np.diff(limits)[:, 0] / 2 + rounding(np.abs(limits).sum(axis=1), 0)
                acted = acted.extended(middle, np.zeros(1), half[None])
            question = partial(self._advance, action=action)
            found += [case._replace(rows=rows[case.rows]) for case in cases(acted, question, tick)]
        return _gathered(found)

    def _advance(self, arithmetic: Arithmetic, action: list[Fraction]) -> tuple[Sequence[Number], Sequence[Truth]]:
        given: list[Number] = [*arithmetic.variables[: self.width], *action, *arithmetic.variables[self.width :]]
        after = [arithmetic.widened(number, self.slack) for number in arithmetic.values(self.equations, given)]
        ended = FALSE if self.ends is None else arithmetic.values(self.ends, after)[0]
        return after, self._judge(arithmetic, given if self.uses_action else after, ended)

    def _judge(self, arithmetic: Arithmetic, variables: list[Number], ended: Truth) -> list[Truth]:
        """Whether the property fails, whether the run goes on, and whether `when` may hold."""
        unmet = negation(arithmetic.values(self.condition, variables)[0])
        if self.eventually:
            return [both(unmet, ended), unmet, TRUE]
        premise = TRUE if self.premise is None else arithmetic.values(self.premise, variables)[0]
        return [both(premise, unmet), negation(ended), np.where(premise == FALSE, FALSE, TRUE)]

    def _controls(self, sets: Sets) -> Iterator[tuple[Ints, Sets, list[Fraction]]]:
        """Each control becomes a variable: halfway between a line below it and a line above it."""
        outputs, constants, slopes = self.wiring.network.width, [], []
        for _, enclosure in self._enclosures(sets):
            count = len(enclosure.finite)
            weights = np.tile(np.vstack([np.eye(outputs), -np.eye(outputs)]), (count, 1))
            claims = Claims(np.repeat(np.arange(count), 2 * outputs), weights, np.zeros(len(weights)))
            constant, slope = _lines(enclosure, claims, sets.generators.shape[1])
            constants.append(constant.reshape(count, 2, outputs))
            slopes.append(slope.reshape(count, 2, outputs, -1))
        (low, high), (below, above) = (np.concatenate(parts).swapaxes(0, 1) for parts in (constants, slopes))
        high, above = -high, -above
        size = np.abs(low) + np.abs(high) + (np.abs(below) + np.abs(above)).sum(axis=2)
        error = (high - low + np.abs(above - below).sum(axis=2)) / 2 + rounding(size, below.shape[2])
        error = np.where(low > _FAR, error, np.nan)
        yield np.arange(len(sets)), sets.extended((low + high) / 2, (below + above).swapaxes(1, 2) / 2, error), []

    def _choices(self, sets: Sets) -> Iterator[tuple[Ints, Sets, list[Fraction]]]:
        """For each action, the parts of the sets in which the policy may take it."""
        found = [self._branches(sets[part], enclosure, part.start) for part, enclosure in self._enclosures(sets)]
        rows, actions = (np.concatenate([branches[i] for branches in found]) for i in (0, 1))
        parts, codes = Sets.joined([branches[2] for branches in found]), np.ravel_multi_index(actions.T, self.heads)
        for code, first in zip(*np.unique(codes, return_index=True), strict=True):
            yield rows[codes == code], parts[codes == code], list(map(Fraction, actions[first].tolist()))

    def _branches(self, sets: Sets, enclosure: Enclosure, offset: int) -> tuple[Ints, Ints, Sets]:
        """An action is not taken where another surely beats it. Each is compared with the one that seems to lead."""
        count, known = len(sets), sets.generators.shape[1]
        rows, actions = np.arange(count), np.zeros((count, 0), np.int64)
        constants, slopes = np.zeros((count, 0)), np.zeros((count, 0, known))
        for columns in head_columns(self.heads):
            size, leader = columns.stop - columns.start, enclosure.output.base[:, columns].argmax(axis=1)
            constant, slope = np.full((count, size, size), _FAR), np.zeros((count, size, size, known))
            row, rival = np.nonzero(np.arange(size) != leader[:, None])
            for winner, loser in ((leader[row], rival), (rival, leader[row])):
                open_ = np.flatnonzero(_may_hold(constant, slope)[row, rival])
                at = row[open_], loser[open_], winner[open_]
                claims = enclosure.leads(at[0], columns.start + at[2], columns.start + at[1])
                constant[at], slope[at] = _lines(enclosure, claims, known)
            branch, action = np.nonzero(_may_hold(constant, slope)[rows])
            rows, actions = rows[branch], np.column_stack([actions[branch], action])
            constants = np.hstack([constants[branch], constant[rows, action]])
            slopes = np.hstack([slopes[branch], slope[rows, action]])
        parts, possible = sets[rows].cut(constants, slopes)
        parts.centre[~enclosure.finite[rows]] = np.nan
        return offset + rows[possible], actions[possible], parts[possible]

    def _enclosures(self, sets: Sets) -> Iterator[tuple[slice, Enclosure]]:
        """The policy's graph over all that the sensors may report, a batch at a time."""
        wiring, misread = self.wiring, np.diag(self.tolerance)[self.tolerance > 0]
        batch = max(64, _CACHED_NUMBERS // max(node.width for node in wiring.network.nodes))
        for part in (slice(start, start + batch) for start in range(0, len(sets), batch)):
            some = sets[part]
            seen = np.concatenate([some.generators, np.broadcast_to(misread, (len(some), *misread.shape))], axis=1)
            inputs = Zonotopes(wiring.offset + some.centre @ wiring.matrix, seen @ wiring.matrix)
            yield part, Enclosure(wiring.network, inputs)


def _lines(enclosure: Enclosure, claims: Claims, known: int) -> tuple[Floats, Floats]:
    """Below each claim's left side, in the first `known` generators. The rest are the sensors', at their worst."""
    bound, slopes, _ = enclosure.least(claims)
    slopes = np.where(np.isfinite(bound)[:, None], slopes[:, :known], 0)
    fall = np.abs(slopes).sum(axis=1)
    return np.fmax(bound + fall - rounding(np.abs(bound) + fall, known), _FAR), slopes


def _may_hold(constants: Floats, slopes: Floats) -> Mask:
    """Whether no one of an action's constraints rules it out by a wide margin."""
    return (constants <= 1.001 * np.einsum("iabg->iab", np.abs(slopes)) + 1e-9).all(axis=2)


def _gathered(found: list[Case]) -> Step:
    bad, goes_on, relevant = (np.concatenate([case.answers[i] for case in found]) != FALSE for i in range(3))
    sets = Sets.joined([case.results for case in found])
    return Step(sets, np.concatenate([case.rows for case in found]), bad, goes_on, bool(relevant.any()))
