"""Bounds over the misreadings of many rows at once. A box that its bound leaves open is attacked, and then halved."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.misreadings.errors import SensorErrors
from stache_verify.engines.misreadings.flips import Flips
from stache_verify.network.enclosure import Claims, Enclosure, Least, Zonotopes
from stache_verify.network.graph import Unreadable
from stache_verify.space import named_states
from stache_verify.space.actions import head_actions, head_columns
from stache_verify.space.arrays import Array, Floats, Ints, Mask
from stache_verify.space.space import Space

PIECES = 1024  # boxes that are bounded for one row before it is left undecided
LEAF = -1  # in place of the sensor along which a box is halved

_SPARE = 2.0**-34  # of the outputs' scale: a claim must hold by this much, as the kernel rounds differently
_EFFECT = 0.1  # the weight of a sensor's own effect on a claim, beside its share of what the relaxation loses


class Cover(NamedTuple):
    """The rows whose bounds closed, and level by level, the sensor along which each of their boxes is halved."""

    rows: Ints
    splits: list[Ints]


class Pieces:
    """Raises Unreadable where the policy has no bounds."""

    def __init__(self, subject: Subject, errors: SensorErrors) -> None:
        self.subject, self.errors = subject, errors
        # On such an axis a real factor's code is its value.
        axes = (
            replace(factor, size=3, low=Fraction(0), step=Fraction(2), numbers=None, real=True)
            if factor.fractional
            else factor
            for factor in subject.space.factors
        )
        self.wiring = subject.oracle.wiring(Space(axes))
        linear = self.wiring.linear.tolist()
        if not set(errors.columns) <= set(linear):
            raise Unreadable("a sensor with a tolerance is one-hot, or is compared in the observation")
        per_move = np.where(errors.whole, 1, errors.units)[:, None]
        self._forms = per_move * self.wiring.matrix[[linear.index(column) for column in errors.columns]]
        widest = max(node.width for node in self.wiring.network.nodes)
        self._batch = int(np.clip(2**17 // (widest * len(errors)), 8, 512))

    def cover(self, flips: Flips) -> Cover:
        """Of the rows that are not known to flip. The flips that turn up are added to `flips`."""
        inputs, given_up = self._inputs(flips.rows)
        limits = self._control_limits(inputs) if self.subject.tolerance else None
        owners = np.flatnonzero(~flips.found & ~given_up)
        low, high, spent, levels = flips.low[owners], flips.high[owners], np.zeros(len(inputs), np.int64), []
        while len(owners):
            sensors, suspects = np.full(len(owners), LEAF), np.empty(low.shape)
            for start in range(0, len(owners), self._batch):
                self.subject.budget.tick()
                part = slice(start, start + self._batch)
                kept = flips.actions[owners[part]] if limits is None else limits[owners[part]]
                with np.errstate(all="ignore"):
                    sensors[part], suspects[part] = self._bound(inputs[owners[part]], low[part], high[part], kept)
            levels.append((owners, sensors))
            failed = np.flatnonzero(sensors != LEAF)
            flips.attempt(owners[failed], suspects[failed])
            spent += 2 * np.bincount(owners[failed], minlength=len(spent))
            given_up |= spent >= PIECES
            given_up[owners[failed[(low == high).all(axis=1)[failed]]]] = True
            failed = failed[~(flips.found | given_up)[owners[failed]]]
            low, high = self.errors.halves(low[failed], high[failed], sensors[failed])
            owners = np.tile(owners[failed], 2)
        closed = ~flips.found & ~given_up
        return Cover(np.flatnonzero(closed), [sensors[closed[owners]] for owners, sensors in levels])

    def _inputs(self, rows: Floats) -> tuple[Floats, Mask]:
        """The graph's input at each row, and the rows that have none: a looked-up or cast factor is off its grid."""
        space, wiring = self.subject.space, self.wiring
        inputs, missing = np.tile(wiring.offset, (len(rows), 1)), np.zeros(len(rows), bool)
        for feature, column in enumerate(wiring.linear):
            factor, values = space.factors[column], rows[:, column]
            codes = values if factor.fractional else (values - float(factor.low)) / float(factor.step)
            inputs += codes[:, None] * wiring.matrix[feature]
        for column, features in wiring.tabled:
            codes = named_states.nearest_codes(space.factors[column], rows[:, column])
            inputs += wiring.matrix[features][codes]
            missing |= space.factors[column].floats(codes) != rows[:, column]
        return inputs, missing | (rows[:, list(wiring.whole)] % 1).any(axis=1)

    def _control_limits(self, inputs: Floats) -> Floats:
        """(rows, 2 * controls): each control, and then its negative, must stay above these."""
        amounts = np.array([float(amount) for amount in self.subject.tolerance.amounts])  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            output = Enclosure(self.wiring.network, Zonotopes(inputs)).output
        return np.hstack((output.high - amounts, -output.low - amounts))

    def _bound(self, inputs: Floats, low: Floats, high: Floats, kept: Array) -> tuple[Ints, Floats]:
        """For each box: LEAF if it is closed, else the sensor to halve; and the move at which its bound is least."""
        middle, half = (low + high) / 2, (high - low) / 2
        boxes = Zonotopes(inputs + middle @ self._forms, half[:, :, None] * self._forms)
        enclosure = Enclosure(self.wiring.network, boxes)
        claims, output = self._claims(enclosure, kept), enclosure.output
        sensors, suspects = np.where(enclosure.finite, LEAF, half.argmax(axis=1)), middle.copy()
        if not len(claims.rows):
            return sensors, suspects
        found = enclosure.least(claims)
        ends = np.where(claims.weights > 0, output.low[claims.rows], output.high[claims.rows])
        bound = np.fmax(found.bound, (claims.weights * ends).sum(axis=1) + claims.constants)  # a clip has sharp ends
        bound -= _SPARE * (np.abs(claims.weights) * output.scale[claims.rows]).sum(axis=1)
        failed = np.flatnonzero(~(bound > 0))
        failed = failed[np.argsort(bound[failed], kind="stable")]
        rows, worst = np.unique(claims.rows[failed], return_index=True)
        suspects[rows] -= np.sign(np.nan_to_num(found.coefficients[failed[worst]])) * half[rows]
        blame = np.nan_to_num(_blame(enclosure, found, rows, failed[worst]))
        sensors[rows] = np.where(half[rows] > 0, blame + 1e-300 * half[rows], -1).argmax(axis=1)
        return sensors, suspects

    def _claims(self, enclosure: Enclosure, kept: Array) -> Claims:
        """That each box keeps its action, or its controls within their limits."""
        count, sizes = len(kept), self.subject.oracle.heads
        if self.subject.tolerance:
            picks = np.eye(enclosure.network.width)
            weights = np.tile(np.vstack((picks, -picks)), (count, 1))
            return Claims(np.repeat(np.arange(count), kept.shape[1]), weights, -kept.ravel())
        leaders = np.repeat(head_actions(kept, sizes) + [head.start for head in head_columns(sizes)], sizes, axis=1)
        rows, rivals = np.nonzero(leaders != np.arange(sum(sizes)))
        return enclosure.leads(rows, leaders[rows, rivals], rivals)


def _blame(enclosure: Enclosure, found: Least, rows: Ints, claims: Ints) -> Floats:
    """What each operation's lines lose is shared among the sensors, by how much of its operand's range each causes."""
    blame = _EFFECT * np.abs(found.coefficients[claims])
    for node, value in enclosure.values.items():
        if value.lines is not None:
            loss = np.abs(found.weights[node][claims]) * (value.lines.above - value.lines.below)[rows]
            for spread in (np.abs(enclosure.values[operand].forms[rows]) for operand in node.operands):
                blame += np.einsum("rsu,ru->rs", spread, loss / np.maximum(spread.sum(axis=1), 1e-300))
    return blame
