"""The robustness region, by the CEGAR loop.

The lemma is a window: a box in which every valid neighbour of the region is known to be region or boundary. Z3 sees the
region only as its hull (bounding box), and proposes a valid neighbour of the hull outside the window. The window then
grows along that factor and the region is flood-filled into the new part; a spurious proposal costs no query. UNSAT
proves that no valid neighbour of the region is outside region and boundary.
"""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.exhaustive.question import Extent, Question
from stache_verify.engines.smt import smtlib
from stache_verify.engines.smt.solver import Solver
from stache_verify.kernel.arrays import BATCH, Mask, Ranks, States, distinct
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.runtime.errors import InternalError
from stache_verify.space.growing import Growing
from stache_verify.space.statemap import ABSENT, StateMap

_LEAST_GROWTH = 4  # the fewest codes by which the window grows on each side
_THIN = 32  # while the flood fill's front has at most this many states, it also runs ahead along straight lines
_RAY = 512  # the most states on such a line. A factor gets lines only once the window is this wide in it


def region_by_smt(question: Question, most: int) -> Extent:
    """Stops once region and boundary together have `most` states."""
    space, budget = question.frame.space, question.oracle.budget
    inner, outer = smtlib.variables(space, "x"), smtlib.variables(space, "y")
    flood = _Flood(question, most)
    try:
        facts = [smtlib.term(space.valid.root, names) for names in (inner, outer)]
        facts.append(smtlib.neighbours(space, inner, outer))
        facts.append(smtlib.in_box(space, question.frame.whole.lo[0, :-1], question.frame.whole.hi[0, :-1], outer))
        commands = [*smtlib.declare(space, inner), *smtlib.declare(space, outer), *(f"(assert {f})" for f in facts)]
        solver = Solver(space, outer, commands, budget)
        while True:
            solver.add(f"(not {smtlib.in_box(space, flood.window[0], flood.window[1], outer)})")
            state = solver.propose(smtlib.in_box(space, flood.hull[0], flood.hull[1], inner))
            if state is None:
                return flood.extent(None)
            flood.widen_to(state)
    except STOPS as stop:
        return flood.extent(budget.stopped_by(stop))


class _Flood:
    def __init__(self, question: Question, most: int) -> None:
        self.question, self.space, self.most = question, question.frame.space, most
        self.window, self.hull = np.array([question.seed] * 2), np.array([question.seed] * 2)
        seed = self.space.rank(question.seed[None])
        self.seen = StateMap(self.space)
        self.seen.add(self.space.key(question.seed[None]), 0)
        self.region, self.boundary = Growing(seed), Growing(seed[:0])  # the region is connected at every moment
        self.asked = 1

    def extent(self, reason: str | None) -> Extent:
        return Extent(self.region.sorted(), self.boundary.sorted(), reason)

    def widen_to(self, state: States) -> None:
        beyond = np.flatnonzero((state < self.window[0]) | (state > self.window[1]))
        if not len(beyond):
            raise InternalError("The solver proposed a state that a lemma already covers. Please report this.")
        column = int(beyond[0])
        factor, (first, last) = self.space.factors[column], self.window[:, column].tolist()
        growth = max(_LEAST_GROWTH, last - first + 1)
        if factor.kind == "categorical" or not first - 1 <= state[column] <= last + 1:
            self.window[:, column] = 0, factor.size - 1
        else:
            self.window[:, column] = max(first - growth, 0), min(last + growth, factor.size - 1)
        others = [i for i in range(len(self.space)) if i != column]
        front = [self._step(face, others) for face in self._faces(column, first, last)]
        self._spread(np.concatenate(front))

    def _faces(self, column: int, first: int, last: int) -> Iterator[Ranks]:
        """The region's states at the old ends of the window: all that can have a neighbour in the new part."""
        factor, known = self.space.factors[column], self.region.values
        for start in range(0, len(known), 4 * BATCH):
            region = known[start : start + 4 * BATCH]
            codes = region // self.space.strides[column] % factor.size
            yield region if factor.kind == "categorical" else region[(codes == first) | (codes == last)]

    def _spread(self, front: Ranks) -> None:
        closed = np.flatnonzero(self.window[0] == self.window[1]).tolist()
        while len(front):
            if len(front) <= _THIN:
                front = np.concatenate([front, *self._rays(front[0]), *self._rays(front[-1])])
            front = self._step(front, closed)

    def _step(self, front: Ranks, fixed: list[int]) -> Ranks:
        """Ask about the new neighbours in the window. Returns those that join the region."""
        joined, rows = [front[:0]], max(1, 2 * BATCH // len(self.space))
        for start in range(0, len(front), rows):
            ranks = [ranks for _, ranks in self.space.neighbours(front[start : start + rows], fixed)]
            candidates = distinct(np.concatenate([front[:0], *ranks]))
            if self.space.rank_type is np.int64:  # most were seen before, so drop them before unranking
                candidates = candidates[self.seen.get(candidates) == ABSENT]
            for first in range(0, len(candidates), BATCH):
                states = self.space.unrank(candidates[first : first + BATCH])
                joined.append(self._admit(states[self._is_new(states)]))
        return np.concatenate(joined)

    def _rays(self, rank: int) -> Iterator[Ranks]:
        """Extend the region in straight lines from one state, so that a thin one does not cost a batch per step."""
        for column in np.flatnonzero(self.window[1] - self.window[0] >= _RAY).tolist():
            if self.space.factors[column].kind == "categorical":
                continue
            origin = self.space.unrank(np.array([rank], self.space.rank_type))
            for direction in (-1, 1):
                room = abs(int(self.window[int(direction > 0), column] - origin[0, column]))
                states = np.repeat(origin, min(room, _RAY), axis=0)
                states[:, column] += direction * np.arange(1, len(states) + 1)
                states = states[np.logical_and.accumulate(self._is_new(states))]
                same = self.question.ask(states) == self.question.action
                yield self._admit(states[np.logical_and.accumulate(same)])

    def _is_new(self, states: States) -> Mask:
        inside = ((self.window[0] <= states) & (states <= self.window[1])).all(axis=1)
        return inside & self.space.is_valid(states) & (self.seen.get(self.space.key(states)) == ABSENT)

    def _admit(self, states: States) -> Ranks:
        """Query these valid, new neighbours and add each to the region or the boundary. Returns the region's ranks."""
        if not len(states):
            return self.space.rank(states)
        if self.asked >= self.most:
            raise Undecided(f"the region and its boundary have more than {self.most:,} states")
        self.question.oracle.budget.stage(f"region: {len(self.region.values):,} states so far")
        same, ranks = self.question.ask(states) == self.question.action, self.space.rank(states)
        self.seen.add(self.space.key(states), 0)
        self.region.extend(ranks[same])
        self.boundary.extend(ranks[~same])
        self.asked += len(states)
        if same.any():
            members = states[same]
            self.hull = np.array([np.minimum(self.hull[0], members.min(0)), np.maximum(self.hull[1], members.max(0))])
        return ranks[same]
