"""The counterexample-guided (CEGAR) loop, which covers a goal's set of states T with closed cells.

Z3 holds the factors, the scope, the distance and the lemmas so far, and knows nothing else of the policy. It proposes a
state of T that no lemma covers. A cell around that state is closed, by queries or by bounds, and becomes a lemma; a
counterexample on the way may lower the limit on the distance. At UNSAT the cells that are left hold no state of T.
Where intervals cannot show that to the checker, Z3 is used to write a proof by cases.

Over the reals, a T that is made of boxes needs no proposals, and Z3 is not started.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stache_verify.engines.branch.loop import examine
from stache_verify.engines.branch.tree import OUTSIDE, SplitTree
from stache_verify.engines.cover.boxes import boxes_of, carve, cut_to
from stache_verify.engines.cover.branching import Refiner
from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.engines.smt import smtlib
from stache_verify.kernel.arrays import Ints, States, batches
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InternalError
from stache_verify.space.cells import Cells
from stache_verify.space.listing import TooHard, at_most, states_in

if TYPE_CHECKING:
    from stache_verify.engines.smt.exclusion import Excluder
    from stache_verify.engines.smt.solver import Solver

_BOXES = 256  # the most boxes of a union that are bounded together
_FIRST_CELL = 64  # a queried cell is halved past this many states, plus `_GROWTH` times those closed so far
_GROWTH = 4
_HALVINGS = 2  # the most halvings around one proposed state, since each leaves another open leaf for Z3 to visit
_CARVED_CELLS = 32  # the first so many cells are cut at the thresholds of the scope's condition, as at `x < 3`
_SPARSE_CELL = 20_000  # the most states, valid or not, in a cell of a `sparse` cover
_QUICK_EFFORT, _EMPTINESS_EFFORT = 16, 300  # batches spent on listing a cell, before and after trying a proof by cases


class Cegar:
    def __init__(self, goal: CoverGoal, budget: Budget, sparse: bool = False) -> None:
        """`sparse` says that T has very few states, so only a small cell around each of Z3's states is queried."""
        self.goal, self.frame, self.budget, self._sparse = goal, goal.frame, budget, sparse
        self.tree = SplitTree(self.frame.whole)
        self.refiner = Refiner(goal, self.tree, budget)
        self._names = smtlib.variables(self.frame.space, "x")
        self._closed_size = 0.0
        self._lemmas = 0

    def close(self, node: int, cell: Cells, bounded: bool) -> None:
        """Cover an open leaf, or raise Undecided. It must be the only open leaf up to its greatest distance."""
        if bounded and (boxes := self._boxes()) is not None:
            return self._close_boxes(node, cell, *boxes)
        far = int(cell.hi[0, -1])
        pending = self._cut_to_hull(node, cell) if self.frame.centre is None else {node: cell}
        while (state := self._solver.propose(self._within(far))) is not None:
            node, cell = self._cell_around(pending, state, bounded)
            self.refiner.refine(node, cell, bounded)
            self._solver.add(f"(not {smtlib.in_cell(self.frame.space, cell, self._names)})")
            self._closed_size += float(self.frame.size_at_most(cell)[0])
            self._lemmas += 1
        for node, cell in pending.items():
            self._close_outside(node, cell, bounded)
        self.refiner.finish()
        self._solver.add(f"(not {self._within(far)})")  # proved; Z3 can then ignore the lemmas within this distance

    def _boxes(self) -> tuple[Ints, Ints] | None:
        """The (lo, hi) boxes whose union holds T. None unless the space has real factors and T is made of boxes."""
        goal, space = self.goal, self.frame.space
        if not space.has_reals or self.frame.centre is not None or (goal.noise and not space.valid.trivial):
            return None
        boxes = boxes_of(goal.condition, goal.hull)
        return goal.noise.widen(*boxes) if goal.noise and boxes else boxes

    def _close_boxes(self, node: int, cell: Cells, lo: Ints, hi: Ints) -> None:
        if leaves := carve(self.tree, node, cell, lo, hi, self.budget.tick):
            nodes, cells = np.array(list(leaves)), Cells.join(list(leaves.values()))
            self.goal.scout(cells)
            for rows in batches(np.arange(len(nodes)), _BOXES):
                examine(self.refiner, nodes[rows], cells[rows])
        self.refiner.finish()

    def _cut_to_hull(self, node: int, cell: Cells) -> dict[int, Cells]:
        """Cut off everything outside the box around the scope. Returns the leaves that stay open."""
        goal = self.goal
        node, cell, slabs = cut_to(self.tree, node, cell, *goal.seen_hull)
        may = list(goal.scope.over(*Cells.join(list(slabs.values())).box).may) if slabs else []
        for slab in [slab for slab, kept in zip(slabs, may, strict=True) if not kept]:
            self.tree.close(slab, OUTSIDE)
            del slabs[slab]
        return {node: cell, **slabs}

    def _within(self, far: int) -> str:
        return f"(<= {smtlib.DISTANCE} {min(far, self.goal.limit)})"

    def _cell_around(self, pending: dict[int, Cells], state: States, bounded: bool) -> tuple[int, Cells]:
        """Take the leaf that holds the solver's state from `pending`, and split off a cell around that state."""
        point = np.append(state, self.frame.distance(state[None]))
        node = next((n for n, cell in pending.items() if ((cell.lo <= point) & (point <= cell.hi)).all()), None)
        if node is None:
            raise InternalError("The solver proposed a state that a lemma already covers. Please report this.")
        cell, halvings = pending.pop(node), 0
        if self._sparse:
            reach = int((_SPARSE_CELL ** (1 / len(state)) - 1) / 2)
            node, cell, slabs = cut_to(self.tree, node, cell, state - reach, state + reach)
            pending |= slabs
            return node, cell
        while True:
            cut = self.refiner.limit_inside(cell) if self._lemmas < _CARVED_CELLS else None
            if cut is None and not bounded and halvings < _HALVINGS:
                cut, halvings = self._halving(cell), halvings + 1
            if cut is None:
                return node, cell
            lower, upper = self.tree.split_one(node, cell, *cut)
            (node, cell), (sibling, rest) = (lower, upper) if point[cut[0]] <= cut[1] else (upper, lower)
            pending[sibling] = rest

    def _halving(self, cell: Cells) -> tuple[int, int] | None:
        tight = self.frame.tighten(cell)[1]
        if self.frame.size_at_most(tight)[0] <= _FIRST_CELL + _GROWTH * self._closed_size:
            return None
        (lo,), (hi,) = tight.box
        column = int((hi - lo).argmax())
        return column, int(lo[column] + hi[column]) // 2

    def _close_outside(self, node: int, cell: Cells, bounded: bool) -> None:
        """Close a cell in which Z3 found no state of T, in a way that the checker can verify: intervals or cases."""
        if self._lists_nothing(cell, 1 if self._sparse else _QUICK_EFFORT):
            return self.tree.close(node, OUTSIDE)
        if self.frame.centre is None:
            (lo,), (hi,) = self.goal.true_boxes(cell)
            if (steps := self._excluder.proof(lo, hi)) is not None:
                return self.tree.close(node, [*OUTSIDE, {"cases": steps}])
        if self._lists_nothing(cell, _EMPTINESS_EFFORT):
            return self.tree.close(node, OUTSIDE)
        return self.refiner.refine(node, cell, bounded)

    @cached_property
    def _solver(self) -> "Solver":
        from stache_verify.engines.smt.solver import Solver

        return Solver(self.frame.space, self._names, _commands(self.goal, self._names), self.budget)

    @cached_property
    def _excluder(self) -> "Excluder":
        from stache_verify.engines.smt.exclusion import Excluder

        return Excluder(self.frame.space, self.goal.condition.root, self.budget)

    def _lists_nothing(self, cell: Cells, effort: int) -> bool:
        goal, tick = self.goal, at_most(effort, self.budget.tick)
        try:
            found = next(states_in(self.frame, cell.between(0, goal.limit), goal.scope, tick), None)
        except TooHard:
            return False
        # Under noise and over the reals the listing overestimates T, so a listed state does not contradict Z3.
        if found is not None and goal.noise is None and not self.frame.space.has_reals:
            state = self.frame.space.text(found[1][0])
            raise InternalError(f"The solver answered unsat, but no lemma covers {state}. Please report this.")
        return found is None


def _commands(goal: CoverGoal, names: list[str]) -> list[str]:
    frame, space = goal.frame, goal.frame.space
    facts = [smtlib.in_cell(space, frame.whole, names)]
    lines = [*smtlib.declare(space, names), *smtlib.declare_distance(frame, names)]
    if goal.noise is None:
        facts.append(smtlib.term(goal.condition.root, names))
    else:
        true = smtlib.variables(space, "s")
        lines += smtlib.declare(space, true)
        facts += [smtlib.term(space.valid.root, names), smtlib.term(goal.condition.root, true)]
        for factor, seen, actual, reach in zip(space.factors, names, true, goal.noise.reach, strict=True):
            facts.append(f"(<= {smtlib.apart(factor, seen, actual)} {reach // factor.axis.codes_per_step})")
    return [*lines, *(f"(assert {fact})" for fact in facts)]
