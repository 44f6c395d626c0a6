"""The goal that a set of factors is sufficient: held at the seed's values, no state within reach changes the action."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from stache_verify.engines.attack.attack import AttackEffort, Candidates, attack
from stache_verify.engines.attack.draws import in_scope
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.branch.loop import examine
from stache_verify.engines.branch.tree import OPEN, SplitTree
from stache_verify.engines.cover.branching import Refiner
from stache_verify.engines.cover.goal import CoverGoal, Refuted
from stache_verify.engines.cover.method import Method
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import Ints, States
from stache_verify.kernel.covers.splits import Entry, walk
from stache_verify.kernel.kinds.reasons import within_reach
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.runtime import limits
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import TooHard, at_most, decided_boxes

_GUESSES = 5  # the most batches of random states that are tried before a cover by queries
_PROBED = 16  # the most suspected counterexamples that are queried at a time
_COUNTING_EFFORT = 100
_BRIEF = AttackEffort(draws=32, starts=12, gradient_steps=3, local_steps=0, first_step=1.0)
_MOST_SHARING = 4  # a brief attack's effort is divided among at most this many boxes; more boxes add effort


class CoverEffort(NamedTuple):
    """The most cells that one cover may bound, and the most states that it may query."""

    cells: float
    states: int


SHORT = CoverEffort(cells=4_000, states=200_000)
FULL = CoverEffort(cells=math.inf, states=limits.QUERIED_FOR_A_SET)


class TooLong(Exception):
    """A cover would take more cells or queries than its `CoverEffort` allows."""


class Surroundings:
    """The states that a claim of sufficiency covers: the valid ones with each factor within `reach` of the seed's."""

    def __init__(self, question: Question, reach: int | None) -> None:
        self.space, self.seed = question.frame.space, question.seed
        self._lo, self._hi, self.scope = within_reach(self.space, self.seed, reach)
        self.wiring: Wiring | None = None
        self.only_queries: str | None = None  # why there are no bounds
        try:
            self.wiring = question.oracle.wiring()
        except Unreadable as reason:
            self.only_queries = str(reason)
        self.threats = question.threats()
        self.margin = None if self.wiring is None else Margin.against(self.wiring, self.threats)

    def box(self, held: Collection[int]) -> tuple[Ints, Ints]:
        """The smallest box around those states that agree with the seed on the `held` factors."""
        lo, hi, columns = self._lo.copy(), self._hi.copy(), list(held)
        lo[columns] = hi[columns] = self.seed[columns]
        return lo, hi

    def size(self, held: Collection[int]) -> int:
        """The number of states, valid or not, in `box(held)`."""
        lo, hi = self.box(held)
        return math.prod((hi - lo + 1).tolist())

    def suspects(self, sets: Sequence[Collection[int]], start: States) -> States:
        """States that seem to change the action though one of the sets is held, the likeliest first.

        They come from one brief attack on the network, in all the sets' boxes at once. A black box has none.
        """
        if self.margin is None:
            return self.seed[None][:0]
        lo, hi = np.stack([self.box(held) for held in sets], axis=1)
        *_, found = attack(
            self.margin, lo, hi, _BRIEF.shared(min(len(sets), _MOST_SHARING)), guesses=start.clip(lo, hi)
        )
        return found.bad.states[np.argsort(found.bad.margins, kind="stable")[:_PROBED]]

    def too_large(self) -> str:
        """Why sets stay undecided after the full effort, and what helps."""
        cause = "bounds leave too much open" if self.only_queries is None else self.only_queries
        return f"a set needs more than {FULL.states:,} queries, since {cause}; a smaller --reach leaves fewer states"


class Trial(CoverGoal):
    """One test of whether the `held` factors are sufficient. It covers a box, with no centre and no distances."""

    certified_in_part = True  # a search that is cut short still has the covers so far checked

    def __init__(self, question: Question, around: Surroundings, held: Collection[int], effort: CoverEffort) -> None:
        frame = Frame.of_box(around.space, *around.box(held))
        super().__init__(frame, [question.oracle], around.scope, around.scope)
        self.question, self.around, self.effort = question, around, effort
        self.changed = question.seed[None][:0]  # the counterexamples that were found, the simplest first
        self.cells_bounded = self._asked = 0
        self._searches: Iterator[Candidates] = iter(())  # the stages of the attack that have not run yet

    def cover(self) -> list[Entry] | None:
        """The cover, or None if a counterexample is found (see `changed`). May raise TooLong or Undecided."""
        tree = SplitTree(self.frame.whole)
        refiner, size = Refiner(self, tree, self.question.oracle.budget), self._size_at_most()
        bounded = refiner.method.bounds_scope(size)
        try:
            if not bounded:
                self._guess(size)
            refiner.refine(0, self.frame.whole, bounded)
            refiner.finish()
        except Refuted:
            return None
        return tree.entries()

    def suits_bounds(self, held: Collection[int]) -> bool:
        """Whether to bound rather than query the states that `held` leaves. It must include this trial's factors."""
        return Method(self, self.question.oracle.budget.tick).bounds_scope(self.around.size(held))

    def cover_unsplit(self, sets: Sequence[Collection[int]]) -> list[list[Entry] | None]:
        """Bound many supersets of this trial's factors in one batch. Returns each one's cover; None if left open."""
        boxes = Cells(*np.pad(np.stack([self.around.box(held) for held in sets], axis=1), ((0, 0), (0, 0), (0, 1))))
        tree = SplitTree(boxes)
        with suppress(Refuted, TooLong):
            examine(Refiner(self, tree, self.question.oracle.budget), np.arange(len(sets)), boxes)
        closed = {part.root: [entry] for entry, part in walk(tree.entries(), boxes.lo, boxes.hi) if entry != OPEN}
        return [closed.get(root) for root in range(len(sets))]

    def wirings(self) -> list[Wiring]:
        if self.around.wiring is None:
            raise Unreadable(self.around.only_queries)
        return [self.around.wiring]

    def threats(self, cells: Cells) -> Threats:
        if self.cells_bounded > self.effort.cells:
            raise TooLong
        self.cells_bounded += len(cells)
        return self.around.threats

    def ask(self, states: States) -> Ints:
        if self._asked > self.effort.states:
            raise TooLong
        self._asked += len(states)
        return self.question.ask(states)[:, None]

    def judge(self, states: States, outcomes: Ints) -> None:
        changed, seed = states[self.question.changes(outcomes[:, 0])], self.question.seed
        if len(changed):
            self.changed = changed[
                np.lexsort((self.frame.space.distance(changed, seed), (changed != seed).sum(axis=1)))
            ]
            raise Refuted

    def scout(self, cell: Cells) -> None:
        """Run only the attack's first and cheapest stage, since a single bound proves most sufficient sets."""
        self._searches = attack(self.around.margin, *cell.box, guesses=self.question.seed[None])
        self._try(next(self._searches).bad.states)

    def probe(self, states: States) -> None:
        self._try(states)
        for found in self._searches:
            self._try(found.bad.states)

    def _try(self, states: States) -> None:
        if self.around.margin and len(states := states[self.scope.holds(states)]):
            lead = self.around.margin.at(states)
            likeliest = states[np.argsort(lead, kind="stable")[: min(_PROBED, int((lead <= 0).sum()))]]
            self.judge(likeliest, self.ask(likeliest))

    def _guess(self, size: int | None) -> None:
        """Query random states. Most sets that fail do so in many states, so this finds one sooner than a listing."""
        for states in islice(in_scope(self.frame, self.scope, self.question.oracle.budget.tick), _GUESSES):
            if size is not None and size <= 4 * len(states):
                break
            self.judge(states, self.ask(states))
        if size is not None and size > self.effort.states:
            raise TooLong

    def _size_at_most(self) -> int | None:
        """A close upper bound on the number of states to cover; None if they are hard to count."""
        tick = at_most(_COUNTING_EFFORT, self.question.oracle.budget.tick)
        try:
            parts = decided_boxes(self.frame, self.frame.whole, self.scope, tick)
            return sum(self.frame.space.volume(*boxes.box) for _, boxes, _ in parts)
        except TooHard:
            return None
