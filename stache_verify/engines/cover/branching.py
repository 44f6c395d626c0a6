"""Closing one cell: by asking the policy about each of its states, or by bounds and splitting (branch and bound)."""

import io
import math

import numpy as np

from stache_verify.engines.bounds.bounder import Bounder, Bounds, halfway
from stache_verify.engines.bounds.parallel import BATCHES, ParallelBounder
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.cover.goal import Goal
from stache_verify.engines.cover.meter import Meter
from stache_verify.engines.cover.method import Method
from stache_verify.engines.cover.queue import Queue
from stache_verify.engines.cover.thresholds import Thresholds
from stache_verify.engines.cover.tree import OUTSIDE, SplitTree
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.runtime.journal import key_of
from stache_verify.space.arrays import Floats, Ints, Mask, distinct
from stache_verify.space.cells import Cells
from stache_verify.space.listing import states_in

_TURN = 2_000  # cells that one part of a real scope gets before the others have theirs
_MOST_REAL_CELLS = 100_000
_MOST_CELLS = 5_000_000  # what memory and a certificate can hold


class Refiner:
    def __init__(self, goal: Goal, tree: SplitTree, budget: Budget) -> None:
        self.goal, self.frame, self.tree, self.budget = goal, goal.frame, tree, budget
        self.real = self.frame.space.has_reals
        self.method = Method(goal, budget.tick)
        self.bounders = [Bounder(self.frame, wiring) for wiring in self.method.wirings]
        self.cells_bounded, self.meter = 0, Meter(goal, budget)
        self._team = parallel.team if (parallel := goal.oracles[0].parallel) else None
        self._parallel = [ParallelBounder(bounder, self._team) for bounder in self.bounders]
        self._thresholds = Thresholds(goal) if self.frame.centre is None else None
        self._postponed = Queue()
        self._stuck = False
        # Splitting real factors need never end, so without a time limit something else must end it.
        self.most_postponed = _MOST_REAL_CELLS if budget.seconds_left == math.inf else math.inf

    def limit_inside(self, cell: Cells) -> tuple[int, int] | None:
        """A (column, cut) at which one of the scope's own limits crosses the cell."""
        if self._thresholds is None:
            return None
        advice = np.maximum(self.goal.scope.over(*cell.box).split, self.goal.advice(cell))
        (column,), (cut,) = self._thresholds.inside(cell, advice)
        return None if column < 0 else (int(column), int(cut))

    def refine(self, node: int, cell: Cells, bounded: bool) -> None:
        """Close the cell. Over the reals a part of it may be left for `finish`."""
        if not bounded:
            return self._query(np.array([node]), cell.between(0, self.goal.limit))
        self.goal.scout(cell)
        work = Queue()
        work.add(np.array([node]), cell)
        self._branch(work, min(self.cells_bounded + _TURN, self.most_postponed) if self.real else math.inf)
        self._postponed.extend(work)

    def finish(self) -> None:
        self._branch(self._postponed, self.most_postponed)
        if self._postponed or self._stuck:
            raise Undecided("some cells stay undecided; the decision boundary may touch the scope")

    def _branch(self, work: Queue, until: float) -> None:
        by_programs = all(bounder.splits_relus for bounder in self.bounders)
        while work and self.cells_bounded < until:
            self.budget.tick()
            if self.cells_bounded > _MOST_CELLS:
                raise Undecided(f"the limit of {_MOST_CELLS:,} cells was reached")
            nodes, cells = work.take(min(bounder.batch for bounder in self.bounders) * self._teams())
            rows, tight = self.frame.tighten(cells.between(0, self.goal.limit))
            _, may, advice = self.goal.scope.over(*tight.box)
            for node in np.setdiff1d(nodes, nodes[rows[may]], assume_unique=True).tolist():
                self.tree.close(node, OUTSIDE)
            large = may & self.method.bounds_cells(tight, by_programs)
            if (small := may & ~large).any():
                self._query(nodes[rows[small]], tight[small])
            if by_programs:
                large &= ~self._split_off_counterexamples(work, nodes[rows], cells[rows], tight, large)
            if large.any():
                self._bound(work, nodes[rows[large]], cells[rows[large]], tight[large], advice[large])

    def _split_off_counterexamples(self, work: Queue, nodes: Ints, cells: Cells, tight: Cells, among: Mask) -> Mask:
        """Cases of ReLUs are too dear to try on a cell that is known to hold a counterexample. Returns those cells."""
        known, held = self.goal.counterexamples(), np.zeros(len(nodes), bool)
        points = np.column_stack((known, self.frame.distance(known)))
        for row in np.flatnonzero(among).tolist() if len(known) else ():
            inside = known[((tight.lo[row] <= points) & (points <= tight.hi[row])).all(axis=1)]
            start = np.clip(self.frame.centre, *(ends[row] for ends in tight.box))  # type: ignore[arg-type]
            if len(inside) and (inside[0] != start).any():
                column, cut = np.array([halfway(start, inside[0])]).T
                work.add(*self.tree.split(nodes[[row]], cells[np.array([row])], column, cut))
                held[row] = True
        return held

    def _teams(self) -> int:
        return BATCHES * self._team.size if self._team and self._team.size else 1

    def _query(self, nodes: Ints, cells: Cells) -> None:
        seen: list[list[set[int]]] = [[set() for _ in self.goal.oracles] for _ in nodes]
        for rows, states in states_in(self.frame, cells, self.goal.scope, self.budget.tick):
            outcomes = self.goal.ask(states)
            for policy, taken in enumerate(outcomes.T):
                for pair in distinct(rows * limits.ACTIONS + taken).tolist():
                    seen[pair // limits.ACTIONS][policy].add(pair % limits.ACTIONS)
            self.goal.judge(states, outcomes)
            self.meter.asked(len(states))
        self.meter.queried(cells)
        for node, sets in zip(nodes.tolist(), seen, strict=True):
            self.tree.close(node, ["queried", *map(sorted, sets)] if sets[0] else OUTSIDE)

    def _bound(self, work: Queue, nodes: Ints, cells: Cells, tight: Cells, advice: Floats) -> None:
        """Close what bounds can, and queue the halves of the rest. `tight` is `cells` cut to the ball."""
        threats = self.goal.threats(tight)
        found = [self._bounds(number, tight, threats) for number in range(len(self.bounders))]
        self.cells_bounded += len(nodes)
        closed = np.logical_and.reduce([bounds.closed for bounds in found])
        closed[closed] = self.goal.accept(tight[closed], [bounds.leaders[closed] for bounds in found])
        rows = np.flatnonzero(closed)
        self.meter.bounded(tight[rows], len(nodes))
        for row, hints, *second in zip(rows.tolist(), *(bounds.hints(rows) for bounds in found), strict=True):
            hints |= {"second": second[0]} if any(second) else {}
            shown = (part for bounds in found for part in threats.entry(bounds.leaders[row], bounds.proved[row]))
            self.tree.close(int(nodes[row]), ["bounded", int(tight.hi[row, -1]), *shown, *([hints] if hints else [])])
        if closed.all():
            return
        for bounds in found:
            self.goal.probe(bounds.suspect[~closed])
        columns, cuts = self._splits(tight, found, np.maximum(advice, self.goal.advice(tight)))
        possible = cuts < tight.hi[np.arange(len(tight)), columns]
        if (last := ~closed & ~possible).any():  # no factor that the network sees is left to split
            self._stuck |= self.real
            if not self.real:
                self._query(nodes[last], tight[last])
        if (rest := ~closed & possible).any():
            suspicion = np.max([bounds.suspicion for bounds in found], axis=0)[rest]
            work.add(*self.tree.split(nodes[rest], cells[rest], columns[rest], cuts[rest]), np.repeat(suspicion, 2))

    def _splits(self, tight: Cells, found: list[Bounds], advice: Floats) -> tuple[Ints, Ints]:
        rows = np.arange(len(tight))
        columns, cuts = found[-1].column, found[-1].cut
        for bounds in found[:-1]:
            columns, cuts = np.where(bounds.closed, columns, bounds.column), np.where(bounds.closed, cuts, bounds.cut)
        leaving = self.goal.hopeless(found) & (advice.max(axis=1) > 0)
        columns = np.where(leaving, advice.argmax(axis=1), columns)
        cuts = np.where(leaving, (tight.lo[rows, columns] + tight.hi[rows, columns]) // 2, cuts)
        if self._thresholds is not None:
            crossing, at = self._thresholds.inside(tight, advice)
            columns, cuts = np.where(crossing < 0, columns, crossing), np.where(crossing < 0, cuts, at)
        return columns, cuts

    def _bounds(self, number: int, cells: Cells, threats: Threats) -> Bounds:
        """From the checkpoint, if an earlier run got this far. The checker recomputes them in any case."""
        oracle, bound = self.goal.oracles[number], self._parallel[number].bound
        if oracle.checkpoint is None:
            return bound(cells, threats, self.budget.tick)
        centre = self.frame.centre
        arrays = (cells.lo, cells.hi, self.frame.space.sizes, *(() if centre is None else (centre,)))
        hashes = (each.policy.sha256.encode() for each in (oracle, *self.goal.oracles))
        key = key_of(b"hinted", *hashes, *(array.tobytes() for array in arrays), *threats.fingerprint())
        if not all(
            each.pinned for each in self.goal.oracles
        ):  # the network may have changed, so all that is kept is that this work was paid for
            key = key_of(b"unpinned", key)
            if oracle.checkpoint.read(key):
                with oracle.budget.unmetered():
                    return bound(cells, threats, self.budget.tick)
            bounds = bound(cells, threats, self.budget.tick)
            oracle.checkpoint.append(key, b"")
            return bounds
        for data in oracle.checkpoint.read(key):
            stored = io.BytesIO(data)
            return Bounds(*(np.load(stored, allow_pickle=False) for _ in Bounds._fields))
        bounds, stored = bound(cells, threats, self.budget.tick), io.BytesIO()
        for array in bounds:
            np.save(stored, array, allow_pickle=False)
        oracle.checkpoint.append(key, stored.getvalue())
        return bounds
