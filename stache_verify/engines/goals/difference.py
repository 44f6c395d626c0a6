"""The valid states in which two policies differ, found and counted by the CEGAR loop.

Bounds prove that each network takes a single action in a cell. Where the two actions differ, the cell's states are
counted without being listed; what is too close to call is queried. Two controllers are bounded together, as one
network, and the bounds prove whether their difference passes the tolerance.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.attack.draws import in_scope
from stache_verify.engines.bounds.bounder import Bounds
from stache_verify.engines.bounds.threats import AnyOtherAction, AnyOtherMove, Threats
from stache_verify.engines.branch.tree import leaves
from stache_verify.engines.cover.goal import CoverGoal
from stache_verify.engines.cover.last_look import last_look
from stache_verify.engines.cover.loop import Cegar
from stache_verify.engines.cover.method import is_large_comparison
from stache_verify.engines.goals.moves import MovesSeen
from stache_verify.kernel.arrays import Ints, Mask, States
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.heads import head_columns, joint_code
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS, Hopeless, Undecided
from stache_verify.runtime.pace import Pace
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import (
    Patience,
    TooHard,
    at_most,
    count_states,
    estimate_states,
    states_in,
)

log = logging.getLogger("stache_verify")

Pair = tuple[int, int]  # the old outcome and the new, as `Subject.compare` gives them

ALWAYS_COUNTED = 30_000_000  # in a scope of up to this many states, changes are always counted to the end
# In a larger scope, without a budget from the user, counting stops after this much work once a change is known.
PATIENCE_STATES, PATIENCE_CELLS = 5_000_000, 200_000

_KEPT = 2_000_000  # the most changed states kept for summaries; fewer if they hold over `_KEPT_CODES` numbers
_KEPT_CODES = 16 * _KEPT
_EXAMPLES = 100_000
_SAMPLED_BATCHES = 5  # batches of random states that are queried before the cover: about 5,000 states
_COUNTING_EFFORT = 2_000


@dataclass
class Tally:
    """Counts of changed states by (old, new) outcome. The first `_KEPT` that were queried are also stored."""

    counts: Counter[Pair] = field(default_factory=Counter)
    cells: dict[Pair, Cells] = field(default_factory=dict)  # the cells in which bounds show that every state changed
    parts: list[tuple[States, Ints]] = field(default_factory=list)
    kept: int = 0

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def add(self, states: States, actions: Ints) -> None:
        """Count the states whose two actions, given as (n, 2), differ."""
        changed = actions[:, 0] != actions[:, 1]
        pairs, counts = np.unique(actions[changed] @ [limits.ACTIONS, 1], return_counts=True)
        self.counts.update({divmod(p, limits.ACTIONS): n for p, n in zip(pairs.tolist(), counts.tolist(), strict=True)})
        if changed.any() and self.kept < min(_KEPT, _KEPT_CODES // states.shape[1]):
            self.parts.append((states[changed], actions[changed]))
            self.kept += int(changed.sum())

    def listed(self, width: int) -> tuple[States, Ints]:
        states, actions = zip((np.zeros((0, width), np.int64), np.zeros((0, 2), np.int64)), *self.parts, strict=True)
        return np.concatenate(states), np.concatenate(actions)


@dataclass(frozen=True)
class Difference:
    size: int | None  # the number of states in the scope; None if they are too hard to count
    tally: Tally
    at_most: int
    witness: States | None
    cover: list[Entry]
    examples: States  # known changed states, in rank order, if they outnumber those that the cover counts
    reason: str | None  # why the cover is not closed


class SameAction(CoverGoal):
    """The goal of a diff: find what both policies do in every cell, and count the states in which they differ."""

    certified_in_part = True

    def __init__(self, subject: Subject, scope: Condition, seen: MovesSeen) -> None:
        super().__init__(Frame(subject.space), subject.oracles, scope, scope)
        self.subject, self.budget, self._seen = subject, subject.budget, seen
        self.judged = Tally()  # changes found by the cover's queries, in closed cells or not
        self.probed = Tally()  # changes found by sampling and where bounds fail; both stop once one is known
        self.impatient = False
        self.asked = self.cells = 0
        self.pace: Pace | None = None

    @property
    def changed(self) -> bool:
        return bool(self.judged.kept or self.probed.kept)

    def wirings(self) -> list[Wiring]:
        old, new = super().wirings()
        return [old, new] if self.subject.tolerance is None else [old.beside(new)]

    @cached_property
    def pinning(self) -> Threats:
        if (tolerance := self.subject.tolerance) is None:
            return AnyOtherAction.among(self.subject.oracle.heads)
        each = np.eye(len(tolerance.amounts))
        return AnyOtherMove.beyond(list(map(float, tolerance.amounts)), np.hstack((-each, each)), np.zeros(len(each)))

    def threats(self, cells: Cells) -> Threats:
        self.cells += len(cells)  # each is about to be bounded
        return self.pinning

    def ask(self, states: States) -> Ints:
        return self._seen.in_states(states)

    def judge(self, states: States, outcomes: Ints) -> None:
        self.asked += len(states)
        self.judged.add(states, outcomes)
        self._report()

    def probe(self, states: States) -> None:
        if not self.changed:
            states = states[self.scope.holds(states)]
            self.probed.add(states, self.ask(states))

    def sample(self) -> None:
        """Query random states, which find most changes long before an ordered walk would."""
        with suppress(TooHard):
            for states in islice(in_scope(self.frame, self.scope, Patience(self.budget.tick)), _SAMPLED_BATCHES):
                self.probe(states[: int(min(len(states), self.budget.queries_left / 4))])

    def accept(self, cells: Cells, leaders: Sequence[Ints]) -> Mask:
        """A changed cell is counted by its volume, so it must lie wholly in the scope."""
        changed, inside = self.differ(leaders), self.scope.over(*cells.box).must
        self.probe(cells.box[0][changed])
        self._report()
        return ~changed | inside

    def hopeless(self, found: Sequence[Bounds]) -> Mask:
        return self.differ([bounds.leaders for bounds in found])

    def pair(self, entry: Entry) -> Pair:
        """The (old, new) outcomes that a bounded cell's entry states."""
        if self.subject.tolerance is not None:
            return UNMOVED, entry[2][0]
        heads = self.subject.oracle.heads
        old, new = joint_code(np.array(entry[2:4]) - [part.start for part in head_columns(heads)], heads).tolist()
        return old, new

    def differ(self, leaders: Sequence[Ints]) -> Mask:
        old = leaders[0] if self.subject.tolerance is None else UNMOVED
        return np.asarray(np.not_equal(old, leaders[-1]).any(axis=1))

    def _report(self) -> None:
        self.budget.stage("counting the changes" if self.changed else "comparing: no change so far")
        if self.impatient and self.changed and self.pace is not None and self.pace.steady:
            self.pace.total = PATIENCE_STATES
        if self.impatient and self.changed and (self.asked > PATIENCE_STATES or self.cells > PATIENCE_CELLS):
            raise Undecided("the default effort for counting is spent; give --time to count on, or narrow with --when")


def scope_size(subject: Subject, scope: Condition) -> int | None:
    try:
        return count_states(subject.space, scope, tick=at_most(_COUNTING_EFFORT, subject.budget.tick), patient=False)
    except (TooHard, *STOPS) as stop:
        subject.budget.stopped_by(stop)
        return None


def difference(
    subject: Subject, scope: Condition, seen: MovesSeen, in_bulk: Callable[[SameAction], None] | None = None
) -> Difference:
    """Compare the subject's two policies on every state that meets `scope`, as far as the budget allows.

    `in_bulk` is called before the cover if a change is known and bounds apply, but an exact count may be out of reach.
    """
    budget, size, reason = subject.budget, scope_size(subject, scope), None
    goal = SameAction(subject, scope, seen)
    goal.impatient = budget.unlimited and (size is None or size > ALWAYS_COUNTED)
    loop = Cegar(goal, budget)
    method, meter, large = loop.refiner.method, loop.refiner.meter, is_large_comparison(size)
    if large and method.only_queries is not None:
        log.info(f"Each state is queried, because one of the policies has no bounds: {method.only_queries}.")
    bounded = method.bounds_comparison(size)
    try:
        if large:
            goal.sample()
        if in_bulk is not None and bounded and goal.changed and (size is None or size > ALWAYS_COUNTED):
            in_bulk(goal)
        total = estimate_states(subject.space, scope, budget.tick) if size is None and not bounded else size
        with meter.by_volume() if bounded else meter.by_states(total or math.inf) as goal.pace:
            loop.close(0, goal.frame.whole, bounded)
    except STOPS as stop:
        reason = budget.stopped_by(stop)
        if isinstance(stop, Hopeless):
            last_look(goal.frame, scope, budget, goal.probe, lambda: goal.changed)
    with budget.overtime():
        if size is None and reason is None and not bounded:  # every state was listed, so counting is affordable
            with suppress(TooHard):  # it may still be too hard, if Z3 ruled out most of the product
                size = count_states(subject.space, scope, tick=budget.tick, patient=False)
        return _read_off(goal, loop.tree.entries(), size, reason)


def _read_off(goal: SameAction, cover: list[Entry], size: int | None, reason: str | None) -> Difference:
    """Count from the closed cells alone, so that a run cut short at any moment counts no state twice."""
    space = goal.frame.space
    entries, cells = leaves(cover, goal.frame.whole)
    tally = goal.judged if reason is None else _queried(goal, entries, cells)
    _add_bounded(tally, goal, entries, cells)
    left = cells[np.array([entry[0] == "open" for entry in entries])]
    left = left[goal.scope.over(*left.box).may]
    most = tally.total + space.volume(*left.box)
    most = most if size is None else min(most, size)

    examples = cells.box[0][:0]
    if reason is not None and (seen := _examples(goal)).total > tally.total:
        tally, examples = seen, seen.listed(len(space))[0]
    found = np.concatenate([tally.listed(len(space))[0], *(part.box[0] for part in tally.cells.values())])
    witness = found[np.argsort(space.key(found))[0]] if len(found) else None
    return Difference(size, tally, most, witness, cover, examples, None if tally.total == most else reason)


def _queried(goal: SameAction, entries: list[Entry], cells: Cells) -> Tally:
    """The changes in the cells that queries have closed, recounted from the cached answers."""
    tally = Tally()
    mixed = np.array([entry[0] == "queried" and len({*entry[1], *entry[2]}) > 1 for entry in entries])
    for _, states in states_in(goal.frame, cells[mixed], goal.scope, goal.budget.tick):
        tally.add(states, goal.ask(states))
    return tally


def _add_bounded(tally: Tally, goal: SameAction, entries: list[Entry], cells: Cells) -> None:
    changed: dict[Pair, list[int]] = {}
    for row, entry in enumerate(entries):
        if entry[0] == "bounded" and len(set(pair := goal.pair(entry))) > 1:
            changed.setdefault(pair, []).append(row)
    for pair, rows in changed.items():
        tally.cells[pair] = cells[np.array(rows)]
        tally.counts[pair] += goal.frame.space.volume(*tally.cells[pair].box)


def _examples(goal: SameAction) -> Tally:
    """Some of the changed states that were seen anywhere, each once and in rank order."""
    space, tally = goal.frame.space, Tally()
    states, actions = Tally(parts=goal.probed.parts + goal.judged.parts).listed(len(space))
    first = np.unique(space.key(states[:_EXAMPLES]), return_index=True)[1]
    tally.add(states[first], actions[first])
    return tally
