"""Bounds over cells: whether linear claims about the outputs hold there, and if not, where to look and to split."""

from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.bounds.geometry import Geometry
from stache_verify.engines.bounds.threats import Threats
from stache_verify.network.enclosure import Claims, Enclosure, Least
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, Mask, States
from stache_verify.space.cells import Cells, Frame

_EFFECT = 0.1  # the weight of a factor's own effect on a claim, beside its share of the relaxation's loss
_SPARE = 2.0**-34  # of the outputs' scale: a claim must hold by this much, as the kernel rounds differently


class Bounds(NamedTuple):
    closed: Mask  # each live threat is ruled out in the whole cell
    hopeless: Mask  # a threat seems to come true in the cell, so no bound will do
    leaders: Ints  # these two are what `Threats.entry` needs
    proved: Mask  # (cells, remedies): one for each live threat
    suspect: States  # where the bound is least
    column: Ints  # the factor whose split promises most


class BoundedCells:
    """The network enclosed over some cells. Ask it about any claims."""

    def __init__(self, bounder: "Bounder", cells: Cells) -> None:
        self.cells, self.geometry = cells, Geometry(bounder.frame, bounder.wiring, cells)
        self.enclosure = Enclosure(bounder.wiring.network, self.geometry, "ranges" in bounder.hints)

    def typical_outputs(self) -> Floats:
        """In the middle of each cell or, in a ball, at its state nearest to the centre."""
        output = self.enclosure.output
        return np.nan_to_num(output.base if self.geometry.has_ball else (output.low + output.high) / 2)

    def least(self, claims: Claims) -> Least:
        """The kernel will confirm each claim whose bound is positive."""
        found = self.enclosure.least(claims)
        spare = _SPARE * (np.abs(claims.weights) * self.enclosure.output.scale[claims.rows]).sum(axis=1)
        return found._replace(bound=np.nan_to_num(found.bound - spare, nan=-np.inf, neginf=-np.inf))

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


class Bounder:
    def __init__(self, frame: Frame, wiring: Wiring) -> None:
        self.frame, self.wiring = frame, wiring
        widest = max(node.width for node in wiring.network.nodes[1:])
        self.batch = int(np.clip(2**19 // (widest * len(wiring.matrix)), 8, 512))
        self.hints: dict[str, Any] = {}  # what the kernel must know to compute the same bound

    def bound(self, cells: Cells, threats: Threats) -> Bounds:
        """Try to rule out the threats that are live in each cell."""
        with np.errstate(all="ignore"):
            bounded = BoundedCells(self, cells)
            outputs, enclosure = bounded.typical_outputs(), bounded.enclosure
            demand = threats.demand(outputs, enclosure.network.required_gap(enclosure.output.size.max(axis=1)))
            found = bounded.least(demand.claims)
            best = demand.groups[np.arange(len(demand.groups)), found.bound[demand.groups].argmax(axis=1)]
            holds = found.bound[best] > 0
            proved = np.zeros((len(cells), threats.remedy_count), bool)
            proved[demand.owners[holds], demand.remedies[best[holds]]] = True
            failed = best[~holds][np.argsort(found.bound[best[~holds]], kind="stable")]
            rows, worst = np.unique(demand.claims.rows[failed], return_index=True)
            closed = enclosure.finite.copy()
            closed[rows] = False
            suspect, column = np.clip(bounded.geometry.nearest, *cells.box), np.subtract(*cells.box).argmin(axis=1)
            if len(rows):
                suspect[rows], column[rows] = bounded.advice(demand.claims, found, failed[worst], threats.loose)
            return Bounds(closed, threats.margins(outputs)[0] < 0, demand.leaders, proved, suspect, column)
