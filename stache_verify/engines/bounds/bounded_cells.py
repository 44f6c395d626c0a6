"""A network enclosed over some cells: whether linear claims hold there, and if not, where to look and to split."""

import numpy as np

from stache_verify.engines.bounds.geometry import Geometry
from stache_verify.network.enclosure import Claims, Enclosure, Least
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, States
from stache_verify.space.cells import Cells, Frame

_EFFECT = 0.1  # the weight of a factor's own effect on a claim, beside its share of the relaxation's loss
_SPARE = 2.0**-34  # of the outputs' scale: a claim must hold by this much, as the kernel rounds differently


class BoundedCells:
    def __init__(self, frame: Frame, wiring: Wiring, cells: Cells, backward: bool, hull: bool = False) -> None:
        self.cells, self.geometry = cells, Geometry(frame, wiring, cells)
        self.enclosure = Enclosure(wiring.network, self.geometry, backward, self.geometry.ball() if hull else None)
        self.hints = ({"ranges": "backward"} if backward else {}) | ({"hull": True} if self.enclosure.hull else {})

    def typical_outputs(self) -> Floats:
        """In the middle of each cell or, in a ball, at its state nearest to the centre."""
        output = self.enclosure.output
        return np.nan_to_num(output.base if self.geometry.has_ball else (output.low + output.high) / 2)

    def least(self, claims: Claims) -> Least:
        """The kernel will confirm each claim whose bound is positive."""
        found = self.enclosure.least(claims)
        return found._replace(bound=np.nan_to_num(found.bound - self.spare(claims), nan=-np.inf, neginf=-np.inf))

    def spare(self, claims: Claims) -> Floats:
        return _SPARE * (np.abs(claims.weights) * self.enclosure.output.scale[claims.rows]).sum(axis=1)

    def advice(self, claims: Claims, found: Least, failed: Ints, loose: Floats | None = None) -> tuple[States, Ints]:
        """For these of the claims: the state where the bound is least, and the factor whose split promises most."""
        rows, coefficients = claims.rows[failed], np.nan_to_num(found.coefficients[failed])
        blame = _EFFECT * self.geometry.spread(rows, coefficients[:, :, None])[:, :, 0]
        if loose is not None:
            blame += loose[rows][:, self.geometry.columns]
        for node, value in self.enclosure.values.items():
            if value.lines is None:
                continue
            # What its lines lose is blamed on the factors, in proportion to how much of its range each causes.
            loss = np.abs(found.weights[node][failed]) * (value.lines.above - value.lines.below)[rows]
            for operand in (self.enclosure.values[operand] for operand in node.operands):
                spread = self.geometry.spread(rows, operand.forms[rows] if len(operand.forms) > 1 else operand.forms)
                extent = np.maximum(spread.sum(axis=1), 1e-300)
                blame += (spread @ (loss / extent)[:, :, None])[:, :, 0]
        spans = (self.cells.hi - self.cells.lo)[rows][:, self.geometry.columns]
        scores = np.where(spans > 0, np.nan_to_num(blame) + 1e-300 * spans, -1)
        suspects = np.clip(self.geometry.minimiser(rows, coefficients), *self.cells[rows].box)
        return suspects, self.geometry.columns[scores.argmax(axis=1)]
