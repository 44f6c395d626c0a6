"""Closing one cell: by asking the policy about each of its states, or by bounds and splitting (branch and bound)."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import cycle

import numpy as np

from stache_verify.engines.attack.draws import in_boxes
from stache_verify.engines.bounds.bounder import Bounder, Bounds, halfway
from stache_verify.engines.bounds.folding import may_pay
from stache_verify.engines.bounds.parallel import ParallelBounder
from stache_verify.engines.branch.frontier import Frontier, Splits
from stache_verify.engines.branch.loop import Goal, branch, examine, split_again
from stache_verify.engines.branch.tree import OUTSIDE, SplitTree, bounded_entry
from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.engines.cover.meter import Meter
from stache_verify.engines.cover.method import Method
from stache_verify.engines.cover.thresholds import Thresholds
from stache_verify.kernel.arrays import Floats, Ints, Mask, distinct
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.space.cells import Cells
from stache_verify.space.listing import states_in

_TURN = 2_000  # over the reals: cells bounded in one part of the scope before the rest of that part is postponed
# Once `_CROWDED` rounds' worth of leaves wait, a wide network's cells are taken in batches that lie close together, as
# `bounds/folding.py` needs. One round in `_MIXED_EVERY` still takes the cells likeliest to hold a counterexample.
_CROWDED, _MIXED_EVERY = 8, 8
_MOST_REAL_CELLS = 100_000
_AFTER_BLUR = 5_000  # cells bounded in search of a counterexample, once a network's rounding has ruled out a proof
_BLUR_DRAWS = 64  # random states tried in each cell that such rounding keeps open
_TOUCHING = "some cells stay undecided; the decision boundary may touch the scope"
_BLURRED = (
    "in some cells the network's rounding to int8 or float16 is larger than the margin, and no split removes it; "
    "leave more room in the claim, or ask on the grid"
)


class Refiner(Goal):
    """The branch-and-bound goal that closes every cell under a leaf of the cover."""

    def __init__(self, goal: CoverGoal, tree: SplitTree, budget: Budget) -> None:
        super().__init__(tree, budget)
        self.goal, self.frame = goal, goal.frame
        self.real = self.frame.space.has_reals
        self.method = Method(goal, budget.tick)
        self.bounders = [Bounder(self.frame, wiring, goal.oracles[0].ledger) for wiring in self.method.wirings]
        self.cells_bounded, self.meter = 0, Meter(goal, budget)
        pairs = zip(self.bounders, goal.oracles, strict=False)  # controllers that are compared share one graph
        self._parallel = [ParallelBounder(bounder, oracle, goal.oracles) for bounder, oracle in pairs]
        self._postponed, self._until = Frontier(), math.inf
        self._stuck: str | None = None  # over the reals: why some cell will never be closed
        self._by_programs = all(bounder.splits_relus for bounder in self.bounders)
        self._folds = not self._by_programs and all(map(may_pay, self.method.wirings))
        self._turns = cycle(range(_MIXED_EVERY))
        # Splitting real factors need never end, so without a time limit the number of bounded cells is limited.
        self.most_postponed = _MOST_REAL_CELLS if budget.seconds_left == math.inf else math.inf

    @cached_property
    def _thresholds(self) -> Thresholds | None:
        return Thresholds(self.goal) if self.frame.centre is None else None

    def limit_inside(self, cell: Cells) -> tuple[int, int] | None:
        """The (column, cut) of a threshold inside the cell, such as the 3 of `x < 3` in the scope; None if none."""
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
        self._until = min(self.cells_bounded + _TURN, self.most_postponed) if self.real else math.inf
        examine(self, np.array([node]), cell)
        branch(self)
        self._postponed.extend(self.frontier)
        self.frontier = Frontier()

    def finish(self) -> None:
        self.frontier.extend(self._postponed)
        self._postponed, self._until = Frontier(), self.most_postponed
        branch(self)
        if self.frontier or self._stuck:
            raise Undecided(self._stuck or _TOUCHING)

    def choose(self) -> Splits | None:
        if not self.frontier or self.cells_bounded >= self._until:
            return None
        most = min(bounder.round for bounder in self._parallel) // 2
        if not self._folds or len(self.frontier) < _CROWDED * most:
            return self.frontier.take_mixed(most)
        if next(self._turns):
            return self.frontier.take_neighbours(most)
        return self.frontier.take_mixed(most // 2)

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        rows, tight = self.frame.tighten(cells.between(0, self.goal.limit))
        _, may, advice = self.goal.scope.over(*tight.box)
        for node in np.setdiff1d(nodes, nodes[rows[may]], assume_unique=True).tolist():
            self.tree.close(node, OUTSIDE)
        nodes, cells, found = nodes[rows], cells[rows], [Splits.none(cells)]
        large = may & self.method.bounds_cells(tight, self._by_programs)
        if (small := may & ~large).any():
            self._query(nodes[small], tight[small])
        for row, column, cut in self._around_counterexamples(tight, large) if self._by_programs else ():
            found.append(Splits(nodes[[row]], cells[np.array([row])], np.array([column]), np.array([cut]), np.zeros(1)))
            large[row] = False
        if large.any():
            found.append(self._bound(nodes[large], cells[large], tight[large], advice[large]))
        return Splits.join(found)

    def _around_counterexamples(self, tight: Cells, among: Mask) -> Iterator[tuple[int, int, int]]:
        """Yield a (row, column, cut) for each cell that holds a known counterexample: no ReLU split can close it."""
        known = self.goal.counterexamples()
        points = np.column_stack((known, self.frame.distance(known)))
        for row in np.flatnonzero(among).tolist() if len(known) else ():
            inside = known[((tight.lo[row] <= points) & (points <= tight.hi[row])).all(axis=1)]
            start = np.clip(self.frame.centre, *(ends[row] for ends in tight.box))  # type: ignore[arg-type]
            if len(inside) and (inside[0] != start).any():
                yield row, *halfway(start, inside[0])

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

    def _bound(self, nodes: Ints, cells: Cells, tight: Cells, advice: Floats) -> Splits:
        """Close the cells that bounds can prove, and say how to split the rest. `tight` is `cells` cut to the ball."""
        threats = self.goal.threats(tight)
        found = [bounder.bound(tight, threats) for bounder in self._parallel]
        self.cells_bounded += len(nodes)
        closed = np.logical_and.reduce([bounds.closed for bounds in found])
        closed[closed] = self.goal.accept(tight[closed], [bounds.leaders[closed] for bounds in found])
        rows = np.flatnonzero(closed)
        self.meter.bounded(tight[rows], len(nodes))
        each = (bounds.shown(rows, threats) for bounds in found)
        for row, (shown, hints), *others in zip(rows.tolist(), *each, strict=True):
            for lists, second in others:
                shown += lists
                hints |= {"second": second} if second else {}
            self.tree.close(int(nodes[row]), bounded_entry(int(tight.hi[row, -1]), shown, hints))
        if closed.all():
            return Splits.none(cells)
        for bounds in found:
            self.goal.probe(bounds.suspect[~closed])
        advice = np.maximum(advice, self.goal.advice(tight))
        blurred = np.logical_or.reduce([bounds.blurred & ~closed for bounds in found])
        columns, cuts = self._splits(tight, found, advice, blurred)
        wanted = ~closed & (cuts < tight.hi[np.arange(len(tight)), columns])
        if (blurred := blurred & (advice.max(axis=1) <= 0)).any():
            self._give_up(tight[blurred])
        if (last := ~closed & ~wanted).any():  # no factor is left to split
            if self.real:
                self._stuck = self._stuck or _TOUCHING
            else:
                self._query(nodes[last], tight[last])
        splits = Splits(nodes, cells, columns, cuts, np.max([bounds.suspicion for bounds in found], axis=0))
        twice = self.frame.centre is None and not self._by_programs and len(found) == 1
        second = np.where(twice & (columns == found[0].column) & (cuts == found[0].cut), found[0].second, -1)
        return split_again(self.tree, splits[wanted & ~blurred], second[wanted & ~blurred])

    def _give_up(self, blurred: Cells) -> None:
        """Rounding keeps these cells open for good. Seek a counterexample in them, and briefly in the others."""
        inside = blurred[np.arange(len(blurred)).repeat(_BLUR_DRAWS)]
        self.goal.probe(in_boxes(*inside.box, np.random.default_rng(self.cells_bounded)))
        self._stuck, self.most_postponed = _BLURRED, min(self.most_postponed, self.cells_bounded + _AFTER_BLUR)
        self._until = min(self._until, self.most_postponed)

    def _splits(self, tight: Cells, found: list[Bounds], advice: Floats, blurred: Mask) -> tuple[Ints, Ints]:
        """Each cell's (column, cut): as its bounds suggest or, where they cannot succeed, by the scope's `advice`."""
        rows = np.arange(len(tight))
        columns, cuts = found[-1].column, found[-1].cut
        for bounds in found[:-1]:
            columns, cuts = np.where(bounds.closed, columns, bounds.column), np.where(bounds.closed, cuts, bounds.cut)
        leaving = (self.goal.hopeless(found) | blurred) & (advice.max(axis=1) > 0)
        columns = np.where(leaving, advice.argmax(axis=1), columns)
        cuts = np.where(leaving, (tight.lo[rows, columns] + tight.hi[rows, columns]) // 2, cuts)
        if self._thresholds is not None:
            crossing, at = self._thresholds.inside(tight, advice)
            columns, cuts = np.where(crossing < 0, columns, crossing), np.where(crossing < 0, cuts, at)
        return columns, cuts
