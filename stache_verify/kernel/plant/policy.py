"""P6: what the policy may answer in a set of states, whatever its sensors' errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..heads import head_columns
from ..network.enclosure import Claims, Enclosure
from ..network.inputs import Zonotope
from ..network.rounding import own_rounding
from ..network.wiring import Wiring
from .zonotopes import Zonotopes

_CACHED_NUMBERS = 1 << 14  # in one layer of one batch, so that a bound stays in the processor's cache
_FAR = -1e100  # the constant of a lower bound that is so low that it shows nothing


class Acted(NamedTuple):
    """Parts of some sets, and an action that the policy may take in them.

    A controller has no `action`: its controls are added to the sets as further variables.
    """

    rows: Ints  # the set that each came from
    sets: Zonotopes  # NaN where the policy has no bounds
    action: list[Fraction]  # of each head


@dataclass(frozen=True, eq=False)
class SetPolicy:
    wiring: Wiring  # its features are the factors' own values
    heads: tuple[int, ...]  # how many actions each has; none for controls
    tolerance: Floats  # of each factor's sensor
    bias: Floats | float = 0.0  # a known error of each sensor, on top of that

    def answers(self, sets: Zonotopes) -> Iterator[Acted]:
        """Parts of the sets with answers. Every pair of a state and an answer that it may get lies in one of them."""
        return self._choices(sets) if self.heads else self._controls(sets)

    def _controls(self, sets: Zonotopes) -> Iterator[Acted]:
        """Each control becomes a variable: halfway between a line below it and a line above it."""
        outputs, constants, slopes = self.wiring.network.width, [], []
        for _, enclosure in self._enclosures(sets):
            count = len(enclosure.finite)
            weights = np.tile(np.vstack([np.eye(outputs), -np.eye(outputs)]), (count, 1))
            claims = Claims(np.repeat(np.arange(count), 2 * outputs), weights, np.zeros(len(weights)))
            constant, slope = _lines(enclosure, claims, sets.generators.shape[1])
            constant[~enclosure.finite[claims.rows]] = _FAR
            constants.append(constant.reshape(count, 2, outputs))
            slopes.append(slope.reshape(count, 2, outputs, -1))
        (low, high), (below, above) = (np.concatenate(parts).swapaxes(0, 1) for parts in (constants, slopes))
        high, above = -high, -above
        size = np.abs(low) + np.abs(high) + (np.abs(below) + np.abs(above)).sum(axis=2)
        error = (high - low + np.abs(above - below).sum(axis=2)) / 2 + own_rounding(size, below.shape[2])
        error = np.where((low > _FAR) & (high < -_FAR), error, np.nan)
        yield Acted(
            np.arange(len(sets)), sets.extended((low + high) / 2, (below + above).swapaxes(1, 2) / 2, error), []
        )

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
        wiring, misread = self.wiring, np.diag(self.tolerance)[self.tolerance > 0]
        batch = max(64, _CACHED_NUMBERS // max(node.width for node in wiring.network.nodes))
        for part in (slice(start, start + batch) for start in range(0, len(sets), batch)):
            some = sets[part]
            seen = np.concatenate([some.generators, np.broadcast_to(misread, (len(some), *misread.shape))], axis=1)
            inputs = Zonotope.spanned(wiring, some.centre + self.bias, seen)
            yield part, Enclosure(wiring.network, inputs)


def _lines(enclosure: Enclosure, claims: Claims, known: int) -> tuple[Floats, Floats]:
    """The constant and the slopes of a line below each claim's left side, in the first `known` generators.

    The other generators are the sensors' errors, which are taken at their worst.
    """
    bound, slopes, _ = enclosure.least(claims)
    fall = np.abs(slopes[:, :known]).sum(axis=1)
    usable, constants = np.abs(bound) + fall < -_FAR, bound + fall - own_rounding(np.abs(bound) + fall, known)
    return np.where(usable, constants, _FAR), np.where(usable[:, None], slopes[:, :known], 0)


def _may_hold(constants: Floats, slopes: Floats) -> Mask:
    """Whether each action may be taken in each set: it may unless one of its lines is clearly positive throughout."""
    return (constants <= 1.001 * np.einsum("iabg->iab", np.abs(slopes)) + 1e-9).all(axis=2)
