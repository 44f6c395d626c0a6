"""A network enclosed over some cells: whether linear claims hold there, and if not, where to look and to split."""

import numpy as np

from stache_verify.engines.bounds.geometry import columns_of, minimiser, spread
from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.kernel.network.enclosure import Claims, Enclosure, Least
from stache_verify.kernel.network.inputs import Ball, Box

_EFFECT = 0.1  # the weight of a factor's own effect on a claim, beside its share of the relaxation's loss
_SPARE = (
    2.0**-34
)  # of the outputs' scale: a claim must hold by this much, since a check on another machine rounds otherwise


class BoundedCells:
    def __init__(self, sets: Box, backward: bool = False, hull: bool = False) -> None:
        self.sets, self.enclosure = sets, Enclosure(sets.wiring.network, sets, backward, hull)

    def typical_outputs(self) -> Floats:
        """In the middle of each cell or, in a ball, at its state nearest to the centre."""
        output = self.enclosure.output
        return np.nan_to_num(output.base if isinstance(self.sets, Ball) else (output.low + output.high) / 2)

    def least(self, claims: Claims) -> Least:
        """The kernel will confirm each claim whose bound is positive."""
        found = self.enclosure.least(claims)
        return found._replace(bound=np.nan_to_num(found.bound - self.spare(claims), nan=-np.inf, neginf=-np.inf))

    def spare(self, claims: Claims) -> Floats:
        return _SPARE * (np.abs(claims.weights) * self.enclosure.output.scale[claims.rows]).sum(axis=1)

    def advice(
        self, claims: Claims, found: Least, failed: Ints, spans: Array, loose: Floats | None = None
    ) -> tuple[States, Ints]:
        """For these of the claims: the state where the bound is least, and the factor whose split promises most.

        `spans` is, for each cell and factor, its last code less its first. A factor with none cannot be split.
        """
        rows, coefficients = claims.rows[failed], np.nan_to_num(found.coefficients[failed])
        columns = columns_of(self.sets.wiring)
        blame = _EFFECT * spread(self.sets, rows, coefficients[:, :, None])[:, :, 0]
        if loose is not None:
            blame += loose[rows][:, columns]
        for node, value in self.enclosure.values.items():
            if value.lines is None:
                continue
            # What its lines lose is blamed on the factors, in proportion to how much of its range each causes.
            loss = np.abs(found.weights[node][failed]) * (value.lines.above - value.lines.below)[rows]
            for operand in (self.enclosure.values[operand] for operand in node.operands):
                moved = spread(self.sets, rows, operand.forms[rows] if len(operand.forms) > 1 else operand.forms)
                extent = np.maximum(moved.sum(axis=1), 1e-300)
                blame += (moved @ (loss / extent)[:, :, None])[:, :, 0]
        spans = spans[rows][:, columns]
        scores = np.where(spans > 0, np.nan_to_num(blame) + 1e-300 * spans, -1)
        return minimiser(self.sets, rows, coefficients), columns[scores.argmax(axis=1)]
