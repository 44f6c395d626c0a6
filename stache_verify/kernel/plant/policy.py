"""P6: what the policy may answer in a set of states, whatever its sensors' errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..heads import head_columns
from ..network.enclosure import PLAIN, Choices, Claims, Enclosure
from ..network.generators import zonotope_inputs
from ..network.inputs import Zonotope
from ..network.rounding import own_rounding
from ..network.wiring import Wiring
from .zonotopes import Zonotopes

_CACHED_NUMBERS = 1 << 14  # the most numbers in one layer for one batch, so that they fit the processor's cache
_FAR = -1e100  # stands for minus infinity in a lower bound: the bound shows nothing


class Acted(NamedTuple):
    """Parts of some sets, and an action that the policy may take in them.

    A controller has no `action`: its controls are added to the sets as further variables. If the policy has a memory,
    the last variables of each set hold the memory for the next step.
    """

    rows: Ints  # the set that each came from
    sets: Zonotopes  # NaN where the policy has no bounds
    action: list[Fraction]  # the index of each head's action


@dataclass(frozen=True, eq=False)
class SetPolicy:
    wiring: Wiring  # its features are the factors' own values
    heads: tuple[int, ...]  # how many actions each head has; empty for a controller
    tolerance: Floats  # the most by which each factor's sensor may err
    bias: Floats | float = 0.0  # a known error of each sensor, in addition to `tolerance`
    choices: Choices = PLAIN

    def answers(self, sets: Zonotopes) -> Iterator[Acted]:
        """Parts of the sets with answers. Every pair of a state and an answer that it may get lies in one of them."""
        memory, width = len(self.wiring.first_memory), len(self.tolerance)
        for rows, parts, action in self._choices(sets) if self.heads else [Acted(np.arange(len(sets)), sets, [])]:
            if memory or not self.heads:
                # Cutting leaves a radius, but the network's bounds take only generators. `reduced` converts it.
                parts = self._with_outputs(parts.reduced(parts.generators.shape[1]) if self.heads else parts)
            if memory:
                parts = parts.variables([*range(width), *range(width + memory, parts.centre.shape[1])])
            yield Acted(rows, parts, action)

    def _with_outputs(self, sets: Zonotopes) -> Zonotopes:
        """Add each control and each entry of the next memory as a variable, midway between its two linear bounds."""
        picks, constants, slopes = np.eye(self.wiring.network.width)[sum(self.heads) :], [], []
        # A sensor's error moves all of the memory together, so it keeps a generator of its own.
        outputs, shared = len(picks), int(np.count_nonzero(self.tolerance)) if self.wiring.first_memory else 0
        for _, enclosure in self._enclosures(sets):
            count = len(enclosure.finite)
            weights = np.tile(np.vstack([picks, -picks]), (count, 1))
            claims = Claims(np.repeat(np.arange(count), 2 * outputs), weights, np.zeros(len(weights)))
            constant, slope = _lines(enclosure, claims, sets.generators.shape[1] + shared)
            constant[~enclosure.finite[claims.rows]] = _FAR
            constants.append(constant.reshape(count, 2, outputs))
            slopes.append(slope.reshape(count, 2, outputs, -1))
        (low, high), (below, above) = (np.concatenate(parts).swapaxes(0, 1) for parts in (constants, slopes))
        high, above = -high, -above
        size = np.abs(low) + np.abs(high) + (np.abs(below) + np.abs(above)).sum(axis=2)
        error = (high - low + np.abs(above - below).sum(axis=2)) / 2 + own_rounding(size, below.shape[2])
        error = np.where((low > _FAR) & (high < -_FAR), error, np.nan)
        sets = replace(sets, generators=np.pad(sets.generators, ((0, 0), (0, shared), (0, 0)))) if shared else sets
        return sets.extended((low + high) / 2, (below + above).swapaxes(1, 2) / 2, error)

    def _choices(self, sets: Zonotopes) -> Iterator[Acted]:
        """For each action, the parts of the sets in which the policy may take it."""
        found = [self._branches(sets[part], enclosure, part.start) for part, enclosure in self._enclosures(sets)]
        rows, actions = (np.concatenate([branches[i] for branches in found]) for i in (0, 1))
        parts = Zonotopes.joined([branches[2] for branches in found])
        codes = np.ravel_multi_index(actions.T, self.heads)
        for code, first in zip(*np.unique(codes, return_index=True), strict=True):
            yield Acted(rows[codes == code], parts[codes == code], list(map(Fraction, actions[first].tolist())))

    def _branches(self, sets: Zonotopes, enclosure: Enclosure, offset: int) -> tuple[Ints, Ints, Zonotopes]:
        """For each action that may be taken in a set: the set's row plus `offset`, the action, and the part of the set.

        An action is ruled out where another surely beats it. To save work, each is compared only with the one that
        seems to lead. Entry [set, a, b] of `constant` and `slope` is a linear function: where it is positive, b surely
        beats a.
        """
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

    def _enclosures(self, sets: Zonotopes) -> Iterator[tuple[slice, Enclosure]]:
        """Bounds on the policy's graph over all readings that the sensors may report, for a batch of sets at a time."""
        wiring, ours = self.wiring, np.eye(len(self.tolerance), sets.centre.shape[1])  # the variables that are sensed
        misread = (self.tolerance[:, None] * ours)[self.tolerance > 0]
        bias = np.broadcast_to(self.bias, len(ours)) @ ours
        batch = max(64, _CACHED_NUMBERS // max(node.width for node in wiring.network.nodes))
        for part in (slice(start, start + batch) for start in range(0, len(sets), batch)):
            some = sets[part]
            seen = np.concatenate([some.generators, np.broadcast_to(misread, (len(some), *misread.shape))], axis=1)
            inputs = zonotope_inputs(wiring, some.centre + bias, seen)
            yield part, Enclosure(wiring.network, inputs, self.choices)


def _lines(enclosure: Enclosure, claims: Claims, known: int) -> tuple[Floats, Floats]:
    """A linear lower bound on each claim's left side, as (constant, slopes in the first `known` generators).

    The other generators are the sensors' errors, which are taken at their worst.
    """
    bound, coefficients, _ = enclosure.least(claims)
    slopes = cast(Zonotope, enclosure.sets).on_generators(claims.rows, coefficients)
    fall = np.abs(slopes[:, :known]).sum(axis=1)
    usable, constants = np.abs(bound) + fall < -_FAR, bound + fall - own_rounding(np.abs(bound) + fall, known)
    return np.where(usable, constants, _FAR), np.where(usable[:, None], slopes[:, :known], 0)


def _may_hold(constants: Floats, slopes: Floats) -> Mask:
    """Whether each action may be taken in each set. It may, unless a rival clearly beats it throughout the set."""
    return (constants <= 1.001 * np.einsum("iabg->iab", np.abs(slopes)) + 1e-9).all(axis=2)
