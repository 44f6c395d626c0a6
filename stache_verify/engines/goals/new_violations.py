"""Whether a new policy breaks an `always` property in a state where an old one keeps it, in a scope too large to list.

Random states find most such regressions. To rule them out, the new policy's cover may skip a cell in which bounds show
that the old policy breaks the property throughout. On a grid, what is left is queried and compared state by state.
"""

from contextlib import suppress

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.tree import SplitTree, bounded_entry
from stache_verify.engines.cover.branching import Refiner
from stache_verify.engines.cover.goal import Refuted
from stache_verify.engines.cover.loop import Cegar
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.always import search
from stache_verify.engines.goals.breaches import Breaches
from stache_verify.engines.goals.true_states import TrueStates
from stache_verify.engines.goals.violations import NoViolation
from stache_verify.kernel.arrays import Floats, Ints, States, batches
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.kinds.regression import BROKEN_BEFORE
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.results.proof import Witness
from stache_verify.runtime.budget import Undecided
from stache_verify.space.cells import Cells

_TRIED = 2  # the most candidate regressions that are replayed from one batch
_PROOFS, _PROOF_CELLS = 40, 500  # the most attempts, and cells in each, to prove the old policy safe in one true state


def find_new_violation(old: Subject, new: Subject, prop: Property, known: Witness | None) -> Witness | list[Entry]:
    """A state in which only the new policy fails, or a tree that shows there is none. Raises Undecided otherwise.

    `known` is a witness against the new policy, near which random states are tried.
    """
    goal = _NoNewViolation(Rule.of(new, prop)[0], Rule.of(old, prop)[0])
    loop = Cegar(goal, new.budget)
    loop.refiner = _SkippingRefiner(goal, loop.tree)
    with suppress(Refuted):
        for states in goal.new.draws(known):
            goal.probe(states)
        loop.close(0, goal.frame.whole, loop.refiner.method.bounds_scope(None))
        for victims in batches(goal.victims()):
            goal.require_failed_before(goal.rule.space.unrank(victims))
        return loop.tree.entries()
    if goal.regression is None:
        raise Undecided("a state seems to violate it newly, but that does not replay")
    return goal.regression


class _NoNewViolation(NoViolation):
    def __init__(self, new: Rule, old: Rule) -> None:
        super().__init__(new, counting=True)
        self.new, self.old = TrueStates(new), TrueStates(old)
        self.regression: Witness | None = None
        self._proofs = 0

    def probe(self, states: States) -> None:
        true = self.new.candidates(states)
        failed, seen = self.new.failures(true)
        true, seen = true[failed], seen[failed]
        for row in np.flatnonzero(~self.old.failures(true)[0])[:_TRIED]:
            if (found := self.new.witness(true[row], seen[row])) is not None and self._kept_before(true[row]):
                self.regression = found
                raise Refuted

    def require_failed_before(self, victims: States) -> None:
        """Raise Refuted unless the old policy also fails in each of these true states, where the new one does."""
        if len(kept := victims[~self.old.failures(victims, thorough=True)[0]]):
            self.regression = self.new.witness(kept[0], self.new.failures(kept[:1], thorough=True)[1][0])
            raise Refuted

    def _kept_before(self, true: States) -> bool:
        """Whether the old policy is shown to keep the rule in this true state, under every misreading."""
        rule = self.old.rule
        if not rule.noise.total:
            return self.old.witness(true, true) is None
        if (tried := self._proofs) >= _PROOFS:
            return False
        self._proofs, bad = tried + 1, rule.bad
        for column, (factor, code) in enumerate(zip(rule.space.factors, true.tolist(), strict=True)):
            value = factor.low + factor.step * (code // factor.axis.codes_per_step)
            leeway = factor.step * bool(rule.space.reals[column])  # a witness writes the value as a float
            bad &= Condition.between(rule.space.factors, column, value - leeway, value + leeway)
        there = Rule(rule.subject, rule.prop, bad, rule.noise)
        return search(there, None, counting=False, cells=_PROOF_CELLS).violations == 0


class _SkippingRefiner(Refiner):
    """Also closes each cell in which bounds show that the old policy breaks the property throughout."""

    def __init__(self, goal: _NoNewViolation, tree: SplitTree) -> None:
        old = goal.old.rule
        super().__init__(goal, tree, old.subject.budget)
        premise, condition = (part(old.space, old.subject.returns) for part in (old.prop.premise, old.prop.condition))
        self._old: tuple[Breaches, Bounder] | None = None
        with suppress(Unreadable):
            keeping = Breaches(Rule(old.subject, old.prop, old.possible & ~(premise & ~condition), old.noise))
            self._old = keeping, Bounder(self.frame, keeping.wiring, old.subject.oracle.ledger)

    def _bound(self, nodes: Ints, cells: Cells, tight: Cells, advice: Floats) -> Splits:
        left = np.ones(len(nodes), bool)
        if self._old is not None:
            keeping, bounder = self._old
            found = bounder.bound(tight, threats := keeping.in_boxes(*tight.box), self.budget)
            left, rows = ~found.closed, np.flatnonzero(found.closed)
            for row, (shown, hints) in zip(rows.tolist(), found.shown(rows, threats), strict=True):
                self.tree.close(int(nodes[row]), [BROKEN_BEFORE, *bounded_entry(int(tight.hi[row, -1]), shown, hints)])
        return super()._bound(nodes[left], cells[left], tight[left], advice[left]) if left.any() else Splits.none(cells)
