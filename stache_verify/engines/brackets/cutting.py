"""Cuts cells into slabs along their own linear bounds (`kernel/covers/slabs.py` defines slab, level and span).

A bound that fails in a cell is still a linear function below its claim, so the claim holds wherever that function is
positive. The cell's levels are laid out along the bound that is most in doubt, with the marked states (see `census.py`)
at the top. Then a few points are tried. What is true at a point is stated as claims, and the levels at which their
bounds are all positive become a slab. The undecided band narrows with the square of the cell's width, while a band of
whole undecided boxes would narrow only in proportion to it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stache_verify.engines.bounds.bounded_cells import BoundedCells, second_split
from stache_verify.engines.bounds.folding import fold_around
from stache_verify.engines.bounds.geometry import columns_of, spread
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.brackets.census import MARKED, UNMARKED, Census
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States
from stache_verify.kernel.network.ball import knapsack
from stache_verify.kernel.network.enclosure import PLAIN, Choices, Claims, Least
from stache_verify.kernel.network.hints import written
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.reading import Json
from stache_verify.space.cells import Cells
from stache_verify.space.slabs import NO_SLAB, Slabs

SLABS = 4  # the most slabs in one cell: one for each point that is tried
_LEAST_LEVELS, _MOST_LEVELS = 64, 1024
_FINENESS = 3  # levels per factor across the undecided band, so that rounding to levels widens it little
_LEAST_PROMISE, _FAR_OFF = 0.05, 0.5  # the lowest `Cutter.promise`, and that below which a cell is split twice at once
_FOLDED = Choices(lean=16)  # for folded networks: slightly tighter ReLU lines. Their cells need a hint anyway
_SLENDER = 8  # see `_not_slender`
_SPARE = 2.0**-10  # a margin, in levels, since a check on another machine may round differently


class _View(NamedTuple):
    """Bounds over what the policy may see in some cells: each state shifted by between `shifts[0]` and `shifts[1]`."""

    networks: list[BoundedCells]
    sides: list[Threats]
    shifts: Ints  # (2, cells or 1, k)


class _Bound(NamedTuple):
    """One network's claims for a `_Statement`, and their bounds."""

    bounded: BoundedCells
    claims: Claims
    found: Least
    values: Floats  # the claims' values at the points that were tried


class _Statement(NamedTuple):
    """What is true at one point of each of some cells, as claims about the cells, and the kind that they prove."""

    rows: Ints
    kinds: Ints
    bounds: list[_Bound]
    threats: Threats
    shown: list[tuple[Ints, Mask]]  # for each network: leaders and remedies, as `Threats.entry` takes them


class Cutter:
    """Cuts a batch of cells into `slabs`, with the kind of each in `kinds`. `columns` are the factors to split next."""

    def __init__(self, census: Census, cells: Cells) -> None:
        self.census, self.cells, self.space = census, cells, census.space
        lo, hi = cells.box
        self.slabs = Slabs(self.space, lo, hi, np.zeros_like(lo), np.tile(NO_SLAB, (len(lo), SLABS, 1)))
        self.kinds = np.full((len(lo), SLABS), -1)
        self.lists = np.full((len(lo), SLABS), None, object)  # each slab's proved claims, as a certificate lists them
        self.columns = ((hi - lo) / self.space.sizes).argmax(axis=1)
        self.promise = np.ones(len(lo))  # low where the bounds lose so much that one split will decide little
        self.second = np.full(len(lo), -1)  # if `promise` is low: a factor in which to halve both halves, else -1
        self.hints: Json = {}  # the certificate's hints, the same for every cell of the batch
        if census.wirings and len(cells):
            with np.errstate(all="ignore"):
                seen = self.space.closure(*((lo, hi) if census.noise is None else census.noise.widen(lo, hi)))
                folds = [fold_around(Box.between(wiring, *seen), census.ledger) for wiring in census.wirings]
                self._wirings = [wiring for wiring, _ in folds]
                self._choices = [_FOLDED if fold else PLAIN for _, fold in folds]
                first, *second = (fold | written(own) for (_, fold), own in zip(folds, self._choices, strict=True))
                self.hints = first | ({"second": second[0]} if any(second) else {})
                self._cut()

    def _cut(self) -> None:
        (lo, hi), rows, noise = self.cells.box, np.arange(len(self.cells)), self.census.noise
        plain = self._view(lo, hi, np.zeros((2, 1, len(self.space)), np.int64))
        statements = list(self._statements(plain, rows, (lo + hi) // 2))
        for statement in statements:
            self._lay_out(statement)
        if noise is not None:
            return self._cut_misread()
        self._add(0, plain, statements)
        for place in range(1, SLABS if len(plain.sides) == 1 else SLABS - 1):
            rows, points = self._untried(place)
            self._add(place, plain, list(self._statements(plain, rows, points)))

    def _cut_misread(self) -> None:
        """Under noise, cut two slabs: one unmarked under every misreading, and one marked under a single misreading.

        That misreading shifts each factor as far as it can towards the top level.
        """
        (lo, hi), rows, space = self.cells.box, np.arange(len(self.cells)), self.space
        if (noise := self.census.noise) is None:
            return
        numerical = np.array([factor.kind == "numerical" for factor in space.factors])
        reach, spans = np.array(noise.reach) * numerical, self.slabs.spans
        spans[:, ~numerical & (np.array(noise.reach) > 0)] = 0
        wide = self._view(*noise.widen(lo, hi), np.array([-reach, reach])[:, None])
        self._add(0, wide, list(self._statements(wide, rows, np.where(spans > 0, lo, hi), UNMARKED)))
        # Real tolerances were rounded up, so use a step less.
        sure = np.maximum(reach - 2 * space.reals, 0) * (noise.total == sum(noise.reach))
        below, above = (room - room % 2 * space.reals for room in (lo, space.sizes - 1 - hi))
        shift = np.clip(np.sign(spans) * sure, -below, above)
        shift *= space.valid.over(lo + shift, hi + shift).must[:, None]
        moved = self._view(lo + shift, hi + shift, np.array([shift, shift]))
        self._add(1, moved, list(self._statements(moved, rows, np.where(spans > 0, hi, lo) + shift, MARKED)))

    def _view(self, lo: Ints, hi: Ints, shifts: Ints) -> _View:
        cells = Cells(*(np.pad(end, ((0, 0), (0, 1))) for end in (lo, hi)))
        boxes = [Box.between(wiring, *self.space.closure(lo, hi)) for wiring in self._wirings]
        networks = list(map(BoundedCells, boxes, self._choices))
        return _View(networks, self.census.sides(cells), shifts)

    def _untried(self, place: int) -> tuple[Ints, States]:
        """The cells whose next level to try is in no slab yet, and a point at that level in each.

        For `place` 1 that is the top level, for 2 the bottom one, and for 3 the middle of the widest gap between slabs.
        """
        top, (first, last) = self.slabs.top, self.slabs.ends.transpose(2, 0, 1)
        level = top * (place == 1)
        if place > 2:
            starts = np.sort(np.where(first <= last, first, top[:, None]), axis=1)[:, 1:]
            stops = np.sort(np.where(first <= last, last, top[:, None]), axis=1)[:, :-1]
            level = ((starts + stops) // 2)[np.arange(len(top)), (starts - stops).argmax(axis=1)]
        rows = np.flatnonzero((top > 0) & ~((first <= level[:, None]) & (level[:, None] <= last)).any(axis=1))
        slabs, share = self.slabs[rows], (level[rows] / top[rows])[:, None]
        share = np.where(slabs.spans > 0, share, np.where(slabs.spans < 0, 1 - share, 0.5))
        return rows, slabs.lo + np.rint(share * (slabs.hi - slabs.lo)).astype(np.int64)

    def _statements(self, view: _View, rows: Ints, points: States, only: int | None = None) -> Iterator[_Statement]:
        """What is true at a point in each of these cells, as claims about the whole cell."""
        if not len(rows):
            return
        outputs = [np.nan_to_num(w.network.values(w.inputs(points))[w.network.output]) for w in self._wirings]
        sides = np.full(len(rows), only or 0)
        if only is None and len(view.sides) > 1:
            sides = np.argmax([threats[rows].margins(outputs[0])[0] for threats in view.sides], axis=0)
        for side in np.unique(sides).tolist():
            own, threats = rows[sides == side], view.sides[side][rows[sides == side]]
            parts = [_bound(n, threats, own, o[sides == side]) for n, o in zip(view.networks, outputs, strict=True)]
            kinds = self.census.kinds(side, [leaders for _, (leaders, _) in parts])
            yield _Statement(own, kinds, [bound for bound, _ in parts], threats, [shown for _, shown in parts])

    def _lay_out(self, statement: _Statement) -> None:
        """Choose each cell's spans and next split, from the claim that fails in the largest part of it."""
        least = np.full(len(self.cells), np.inf)
        way, loose = np.zeros(len(self.cells)), None
        way[statement.rows] = np.where(statement.kinds == MARKED, 1, -1)
        if statement.threats.loose is not None:
            loose = np.zeros(self.slabs.lo.shape)
            loose[statement.rows] = statement.threats.loose
        for bounded, claims, found, values in statement.bounds:
            rises = _rises(bounded, claims, found)
            extent = np.abs(rises).sum(axis=1) + 1e-300
            doubt = np.clip(np.nan_to_num(found.bound / extent), -1e30, 1e30)
            order = np.argsort(doubt, kind="stable")
            worst = order[np.unique(claims.rows[order], return_index=True)[1]]
            if not len(worst := worst[doubt[worst] < least[claims.rows[worst]]]):
                continue
            rows, rises, extent = claims.rows[worst], rises[worst], extent[worst]
            lost = np.maximum(values[worst] - found.bound[worst] - extent / 2, 1e-300)
            self.promise[rows] = np.nan_to_num((np.abs(values[worst]) / 2 + extent / 8) / lost).clip(_LEAST_PROMISE, 1)
            levels = np.nan_to_num(_FINENESS * np.count_nonzero(rises, axis=1) * extent / lost)
            levels = levels.clip(_LEAST_LEVELS, _MOST_LEVELS) * way[rows]
            # Levels are spread over a factor's whole width, which on a grid is one step more than from end to end.
            rises = rises * self.slabs.frame()[1][rows] / np.maximum(bounded.sets.hi - bounded.sets.lo, 1)[rows]
            self.slabs.spans[rows], least[rows] = np.rint(rises / extent[:, None] * levels[:, None]), doubt[worst]
            blame = bounded.blame(claims, found, worst, self.slabs.hi - self.slabs.lo, loose)
            self.columns[rows] = _not_slender(bounded, rows, blame.argmax(axis=1))
            self.second[rows] = np.where(self.promise[rows] < _FAR_OFF, second_split(blame, self.columns[rows]), -1)
        if self.census.noise is None:
            self.slabs.spans[statement.rows[least[statement.rows] > 0]] = 0

    def _add(self, place: int, view: _View, statements: list[_Statement]) -> None:
        for statement in statements:
            rows, (first, last) = statement.rows, self._levels_shown(view, statement)
            for earlier in range(place):  # where an earlier slab overlaps this one, keep the longer remainder
                start, stop = self.slabs.ends[rows, earlier].T
                overlaps, lower = (start <= stop) & (first <= stop) & (start <= last), start - first > last - stop
                first, last = np.where(overlaps & ~lower, stop + 1, first), np.where(overlaps & lower, start - 1, last)
            kept = first <= last
            self.lists[rows[kept], place] = _lists(statement, kept)
            self.slabs.ends[rows[kept], place] = np.column_stack((first, last))[kept]
            self.kinds[rows[kept], place] = statement.kinds[kept]

    def _levels_shown(self, view: _View, statement: _Statement) -> tuple[Ints, Ints]:
        """The first and last level at which all the statement's claims hold. Each claim trims one end."""
        (origin, widths), spans = self.slabs.frame(), self.slabs.spans
        rates, first, last = spans / widths, np.zeros(len(spans)), self.slabs.top.astype(float)
        shifted = rates * view.shifts
        spare = _SPARE * (1 + np.abs(shifted).sum(axis=(0, 2)))
        down, up = shifted.min(axis=0).sum(axis=1) - spare, shifted.max(axis=0).sum(axis=1) + spare
        for bounded, claims, found, _ in statement.bounds:
            last[~bounded.enclosure.finite] = -1
            fails = ~(found.bound > 0)
            rows, rises, sets = claims.rows[fails], _rises(bounded, claims, found)[fails], bounded.sets
            lo, hi = sets.lo[rows], sets.hi[rows]
            worst = (rates[rows] * (np.where(rises > 0, lo, hi) - origin[rows])).sum(axis=1)
            # How much the level rises as each factor moves away from the corner where the bound is least.
            climbs = rates[rows] * (hi - lo) * np.where(rises > 0, 1, -1)
            above = (climbs * np.abs(rises)).sum(axis=1) > 0
            gains = np.maximum(np.where(above[:, None], climbs, -climbs), 0)
            reach = knapsack(gains, np.abs(rises), np.minimum(-found.bound[fails], 1e300))
            rounded = np.count_nonzero(spans[rows], axis=1)
            np.maximum.at(first, rows[above], np.ceil(worst + reach - down[rows])[above])
            np.minimum.at(last, rows[~above], np.floor(worst - reach - up[rows] - rounded)[~above])
            last[rows[(rounded == 0) | (gains.sum(axis=1) <= reach + _SPARE)]] = -1
        return first[statement.rows].astype(np.int64), last[statement.rows].astype(np.int64)


def _bound(bounded: BoundedCells, threats: Threats, rows: Ints, outputs: Floats) -> tuple[_Bound, tuple[Ints, Mask]]:
    """For each live threat, bound the remedy with the largest margin at these outputs."""
    enclosure = bounded.enclosure
    demand = threats.demand(outputs, enclosure.required_lead[rows])
    owners, weights, constants = demand.claims
    values = (weights * outputs[owners]).sum(axis=1) + constants
    chosen = np.unique(demand.groups[np.arange(len(demand.groups)), values[demand.groups].argmax(axis=1)])
    proved = np.zeros((len(rows), threats.remedy_count), bool)
    proved[owners[chosen], demand.remedies[chosen]] = True
    claims = Claims(rows[owners[chosen]], weights[chosen], constants[chosen])
    return _Bound(bounded, claims, bounded.least(claims), values[chosen]), (demand.leaders, proved)


def _lists(statement: _Statement, kept: Mask) -> Array:
    """The statement's claims as a certificate lists them, for each `kept` cell. Equal lists are one object."""
    table = np.hstack([part[kept] for shown in statement.shown for part in shown])
    keys = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    lists = np.empty(len(firsts), object)
    for place, row in enumerate(np.flatnonzero(kept)[firsts].tolist()):
        parts = (statement.threats.entry(leaders[row], proved[row]) for leaders, proved in statement.shown)
        lists[place] = [numbers for part in parts for numbers in part]
    return lists[places]


def _not_slender(bounded: BoundedCells, rows: Ints, columns: Ints) -> Ints:
    """Replace a chosen split by a factor that moves the first layer `_SLENDER` times as much, if there is one.

    A factor whose slopes cancel, as in |x|, seems to have no effect on the bound, and would otherwise never be split.
    """
    values, sets = bounded.enclosure.values, bounded.sets
    first = next((node for node, value in values.items() if value.lines is not None), None)
    if first is None:
        return columns
    forms, swings = values[first.operands[0]].forms, np.zeros((len(rows), sets.lo.shape[1]))
    swings[:, columns_of(sets.wiring)] = spread(sets, rows, forms[rows] if len(forms) > 1 else forms).sum(axis=2)
    return np.where(
        swings[np.arange(len(rows)), columns] * _SLENDER < swings.max(axis=1), swings.argmax(axis=1), columns
    )


def _rises(bounded: BoundedCells, claims: Claims, found: Least) -> Floats:
    """(claims, k): what each bound gains from the low end of each factor to the high end. Tabled factors get 0."""
    sets = bounded.sets
    linear, rises = sets.wiring.linear, np.zeros((len(claims.rows), sets.lo.shape[1]))
    rises[:, linear] = found.coefficients[:, : len(linear)] * (sets.hi - sets.lo)[claims.rows][:, linear]
    return np.where(np.abs(rises) < 1e100, rises, 0)
