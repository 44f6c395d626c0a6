"""The robustness region, by the CEGAR loop.

The lemma is a window, a box in which the region's every valid neighbour is known to be region or boundary. Z3 sees
the region only as its hull, and proposes a valid neighbour of the hull outside the window. The window then doubles
in that direction and the region floods into the new part; a spurious proposal costs no query. UNSAT proves that no
valid neighbour of the region is outside region and boundary.
"""

from collections.abc import Iterator

import numpy as np

from stache_verify.budget import STOPS, Undecided
from stache_verify.engines import smtlib
from stache_verify.engines.findings import Extent, Question
from stache_verify.engines.solver import Solver
from stache_verify.errors import InternalError
from stache_verify.space.arrays import BATCH, Ranks, States, distinct
from stache_verify.space.statemap import ABSENT, StateMap

_LEAST_GROWTH = 4  # codes
_THIN = 32  # a front of so few states, in a window of _RAY codes, runs ahead along rays
_RAY = 512


def region_by_smt(question: Question, most: int) -> Extent:
    """Stops once region and boundary together have `most` states."""
    space, budget = question.frame.space, question.oracle.budget
    inner, outer = smtlib.variables(space, "x"), smtlib.variables(space, "y")
    flood = _Flood(question, most)
    try:
        facts = [smtlib.term(space.valid.root, names) for names in (inner, outer)]
        facts.append(smtlib.neighbours(space, inner, outer))
        facts.append(smtlib.in_box(space, *(ends[0] for ends in question.frame.whole.box), outer))
        commands = [*smtlib.declare(space, inner), *smtlib.declare(space, outer), *(f"(assert {f})" for f in facts)]
        solver = Solver(space, outer, commands, budget)
        while True:
            solver.add(f"(not {smtlib.in_box(space, *flood.window, outer)})")
            state = solver.propose(smtlib.in_box(space, *flood.hull, inner))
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
        self.found: list[tuple[Ranks, Ranks]] = [(seed, seed[:0])]  # (region, boundary); each prefix is connected
        self.size, self.asked = 1, 1

    def extent(self, reason: str | None) -> Extent:
        del self.seen
        region, boundary = (np.concatenate(parts) for parts in zip(*self.found, strict=True))
        self.found.clear()
        region.sort(), boundary.sort()  # type: ignore[func-returns-value]
        return Extent(region, boundary, reason)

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
        if len(self.found) > 64:
            self.found = [*self._gathered()]
        factor = self.space.factors[column]
        for region, _ in list(self.found):
            codes = region // self.space.strides[column] % factor.size
            yield region if factor.kind == "categorical" else region[(codes == first) | (codes == last)]

    def _gathered(self) -> Iterator[tuple[Ranks, Ranks]]:
        """The same states in parts of about a batch."""
        start, size = 0, 0
        for end, (region, _) in enumerate(self.found, 1):
            size += len(region)
            if size >= BATCH or end == len(self.found):
                parts = self.found[start:end]
                yield parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))  # type: ignore[misc]
                start, size = end, 0

    def _spread(self, front: Ranks) -> None:
        closed = np.flatnonzero(self.window[0] == self.window[1]).tolist()
        while len(front):
            if len(front) <= _THIN:
                front = np.concatenate([front, *self._rays(front[0]), *self._rays(front[-1])])
            front = self._step(front, closed)

    def _step(self, front: Ranks, fixed: list[int]) -> Ranks:
        """Ask about the new neighbours in the window. Returns those that join the region."""
        joined, rows = [front[:0]], max(1, 8 * BATCH // len(self.space))
        for start in range(0, len(front), rows):
            ranks = [ranks for _, ranks in self.space.neighbours(front[start : start + rows], fixed)]
            candidates = distinct(np.concatenate([front[:0], *ranks]))
            if self.space.rank_type is np.int64:  # most are old; this spares decoding them
                candidates = candidates[self.seen.get(candidates) == ABSENT]
            for first in range(0, len(candidates), BATCH):
                states = self.space.unrank(candidates[first : first + BATCH])
                joined.append(self._admit(states[self._is_new(states)]))
        return np.concatenate(joined)

    def _rays(self, rank: int) -> Iterator[Ranks]:
        """Straight runs of the region from one state, so that a long thin region does not cost a batch per step."""
        for column in np.flatnonzero(self.window[1] - self.window[0] >= _RAY).tolist():
            if self.space.factors[column].kind == "categorical":
                continue
            origin = self.space.unrank(np.array([rank], self.space.rank_type))
            for direction in (-1, 1):
                room = abs(int(self.window[int(direction > 0), column] - origin[0, column]))
                states = np.repeat(origin, min(room, _RAY), axis=0)
                states[:, column] += direction * np.arange(1, len(states) + 1)
                states = states[np.logical_and.accumulate(self._is_new(states))]
                same = self.question.oracle.ask(states) == self.question.action
                yield self._admit(states[np.logical_and.accumulate(same)])

    def _is_new(self, states: States) -> np.ndarray:
        inside = ((self.window[0] <= states) & (states <= self.window[1])).all(axis=1)
        return inside & self.space.is_valid(states) & (self.seen.get(self.space.key(states)) == ABSENT)

    def _admit(self, states: States) -> Ranks:
        """File valid, new neighbours of the region as region or boundary."""
        if not len(states):
            return self.space.rank(states)
        if self.asked >= self.most:
            raise Undecided(f"the region and its boundary have more than {self.most:,} states")
        self.question.oracle.budget.stage(f"region: {self.size:,} states so far")
        same, ranks = self.question.oracle.ask(states) == self.question.action, self.space.rank(states)
        self.seen.add(self.space.key(states), 0)
        self.found.append((ranks[same], ranks[~same]))
        self.size, self.asked = self.size + int(same.sum()), self.asked + len(states)
        if same.any():
            members = states[same]
            self.hull = np.array([np.minimum(self.hull[0], members.min(0)), np.maximum(self.hull[1], members.max(0))])
        return self.found[-1][0]
