"""Bounds over cells: whether linear claims about the outputs hold there, and if not, where to look and to split."""

from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.bounds.geometry import Geometry
from stache_verify.network.enclosure import Claims, Enclosure, Least
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, Mask, States
from stache_verify.space.cells import Cells, Frame

_EFFECT = 0.1  # the weight of a factor's own effect on a claim, beside its share of the relaxation's loss
_SPARE = 2.0**-34  # of the outputs' scale: a claim must hold by this much, as the kernel rounds differently


class Bounds(NamedTuple):
    leader: Ints
    closed: Mask  # the leader beats each rival in the whole cell
    favoured: Ints  # the action that the network seems to take in the cell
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

    def advice(self, claims: Claims, found: Least, failed: Ints) -> tuple[States, Ints]:
        """For these of the claims: the state where the bound is least, and the factor whose split promises most."""
        rows, coefficients = claims.rows[failed], np.nan_to_num(found.coefficients[failed])
        blame = _EFFECT * self.geometry.spread(rows, coefficients[:, :, None])[:, :, 0]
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

    def bound(self, cells: Cells, forbidden: Mask | None) -> Bounds:
        """Try to rule out the `forbidden` actions of each cell; given None, all but the one that leads."""
        with np.errstate(all="ignore"):
            bounded = BoundedCells(self, cells)
            scores = bounded.typical_outputs()
            favoured = scores.argmax(axis=1)
            leader = favoured if forbidden is None else np.where(forbidden, -np.inf, scores).argmax(axis=1)
            rows, rival = np.nonzero(np.arange(scores.shape[1]) != leader[:, None] if forbidden is None else forbidden)
            claims = bounded.enclosure.leads(rows, leader[rows], rival)
            found = bounded.least(claims)
            leads, which = np.full(scores.shape, np.inf), np.zeros(scores.shape, np.int64)
            leads[rows, rival] = np.where(rival == leader[rows], -np.inf, found.bound)
            which[rows, rival] = np.arange(len(rows))
            closed = leads.min(axis=1) > 0
            suspect, column = np.clip(bounded.geometry.nearest, *cells.box), np.zeros(len(cells), np.int64)
            if len(failed := np.flatnonzero(~closed)):
                worst = which[failed, leads[failed].argmin(axis=1)]
                suspect[failed], column[failed] = bounded.advice(claims, found, worst)
        return Bounds(leader, closed, favoured, suspect, column)
