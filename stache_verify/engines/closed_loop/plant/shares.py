"""The share of the initial box from which a property fails, for `--gap`: pieces are halved until few are undecided."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import branch_once, examine
from stache_verify.engines.closed_loop.plant.batches import Batch, Follower
from stache_verify.engines.closed_loop.plant.pictures import corners
from stache_verify.engines.closed_loop.plant.proofs import closed_loop, flow_steps, prepared
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.kernel.arrays import Ints, Mask
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.network.rounding import rounded_down
from stache_verify.kernel.plant.flow import Course, FlowFault
from stache_verify.kernel.plant.integration import Stepping
from stache_verify.kernel.plant.pieces import CODES, FAILING, OPEN, PIECE, InitialPieces
from stache_verify.kernel.plant.proofs import MOST_STEPS
from stache_verify.kernel.plant.trace import read_trace
from stache_verify.kernel.plant.zonotopes import Folding
from stache_verify.results.plant import StartShare
from stache_verify.results.proof import Witness
from stache_verify.runtime.budget import STOPS

_LISTED = 10  # how many of the largest safe boxes the result lists
_STEPS_FOR_ALL_TIME = 250  # if the property has no last step, look for failures for at least this many steps
_MOST_WORK = 5_000_000  # without a time limit. A unit is about the cost of moving one set of states one step
_FRUITLESS = 8  # the search stops when the work has grown by this factor and the gap has hardly narrowed


class StartSurvey(Splitting):
    """Sorts pieces of the initial box into safe, failing and undecided.

    A piece is safe if following all its states through the closed loop proves the property. It is failing if every
    run from it breaks the property, under the witness's disturbances and sensor errors.
    """

    def __init__(self, subject: Subject, prop: Property, witness: Witness | None) -> None:
        """Begins with the bracket from 0 to 1 and placeholder hints. All the work is left to `refine`."""
        loop = closed_loop(subject, prop)
        super().__init__(Follower(loop, Folding(np.ones(loop.width), 0), subject.budget), 0)
        self._subject, self._asked, self._witness = subject, prop, witness
        # Shows that pieces fail, by following them under the witness's disturbances and sensor errors.
        self._refuter: Follower | None = None
        self._failing, self._gap, self._provable = 0.0, 1.0, True
        self.reason: str | None = None

    def _prepare(self) -> None:
        (follower, runs), witness = prepared(self._subject, self._asked), self._witness
        loop = follower.loop
        self._provable = (steps := flow_steps(loop, runs)) is not None
        if witness is not None:
            scenario = read_trace(own_world(self._subject), loop.prop, witness.to_dict()).scenario(loop.plant)
            # The time between decisions is integrated in slices. A failure is seen only where one ends, so use several.
            substeps, slices, halvings = loop.stepping
            stepping = Stepping(max(substeps, scenario.pushes.shape[1]), max(slices, 4), halvings)
            follower = follower.with_loop(stepping) if loop.plant.continuous else follower
            self._refuter = follower.with_loop(follower.loop.stepping, scenario)
        longest = max(_STEPS_FOR_ALL_TIME, 2 * len(witness.trace or ()) if witness else 0)
        self.steps = min(longest, self.prop.within or longest, MOST_STEPS) if steps is None else steps
        self.follower = follower
        self._start()

    def bracket(self) -> tuple[float, float]:
        return self._failing, 1 - self._share

    def refine(self, gap: float) -> bool:
        """Narrow the bracket to this gap. If that fails, `reason` says why."""
        self._gap, self.reason, marks = gap, None, [(math.inf, 0)]
        try:
            if not self.examined:
                self._prepare()
                examine(self, np.array([0]), self.tree.whole)
            while branch_once(self):
                if self._open < 0.95 * marks[-1][0]:
                    marks.append((self._open, max(self.work, _MOST_WORK // 100)))
                spent = math.isinf(self.budget.seconds_left) and self.work > _MOST_WORK
                if spent or (self._open < 1 and self.work > _FRUITLESS * marks[-1][1]):
                    break
        except STOPS as stop:
            self.reason = self.budget.stopped_by(stop)
        if self._open > gap and not self._provable:
            self.reason = "a start is shown to be safe only for a number of steps; give `within`"
        elif self._open > gap and self.reason is None:
            tried = ", and only the witness's disturbances and sensor errors are tried" if self.prop.disturbed else ""
            self.reason = f"halving the undecided starts decides few more of them{tried}"
        return self._open <= gap

    def result(self) -> tuple[StartShare, Json]:
        safe, failing, _ = InitialPieces.sorted(entries := self.entries(), len(self.ranges), PIECE, FAILING, OPEN)
        boxes = [corners(pieces.sets(self.plant.initial).boxes) for pieces in (safe, failing)]
        joined = InitialPieces.sorted(_joined(entries), len(self.ranges), PIECE, FAILING, OPEN)[0]
        largest = joined[np.argsort(-joined.half.prod(axis=1), kind="stable")[:_LISTED]]
        # The lower end rounded down and the upper end up.
        ends = rounded_down(failing.share), abs(rounded_down(safe.share - 1))
        share = StartShare(*ends, tuple(map(self._condition, largest.lo, largest.hi)), self.reason, *boxes)
        return share, self.follower.describe(entries) | {"steps": self.steps}

    @property
    def _open(self) -> float:
        return 1 - self._share - self._failing

    def choose(self) -> Splits | None:
        return None if self._open <= self._gap else super().choose()

    def _close(self, nodes: Ints, pieces: InitialPieces, failed: Mask) -> Mask:
        rows, self._hopeless = np.flatnonzero(super()._close(nodes, pieces, failed)), False
        if self._refuter is None or not len(rows):
            return failed
        too_late = self.prop.eventually and self.steps - self.prop.uses_action == self.prop.within
        (found,) = self._refuter.results([Batch(pieces[rows], Course(self.steps), must_end=not too_late)])
        doomed, self.work = rows[found.fault == FlowFault.NONE], self.work + int(found.work)
        for node in nodes[doomed].tolist():
            self.tree.close(node, FAILING)
        self._failing += float(pieces[doomed].share)
        return failed & ~np.isin(np.arange(len(nodes)), doomed)

    def _condition(self, lo: Ints, hi: Ints) -> str:
        """A piece as a condition on the start. Its ends are rounded inward."""
        parts, names = [], self.plant.names
        for name, (a, b), first, last in zip(names, self.plant.initial, lo.tolist(), hi.tolist(), strict=True):
            low, high = (a + (b - a) * Fraction(code, CODES) for code in (first, last + 1))
            down, up = Context(12, ROUND_FLOOR), Context(12, ROUND_CEILING)
            ends = up.divide(*low.as_integer_ratio()), down.divide(*high.as_integer_ratio())
            parts += [f"{ends[0]:f} <= {name} <= {ends[1]:f}"] if a < b else []
        return " and ".join(parts) or "true"


def _joined(entries: list[Entry]) -> list[Entry]:
    """The same tree, with any two safe halves merged back into one piece."""
    found: list[Entry] = []
    for entry in entries:
        found.append(entry)
        while found[-2:] == [PIECE, PIECE] and found[-3][0] == "split":
            found[-3:] = [PIECE]
    return found
