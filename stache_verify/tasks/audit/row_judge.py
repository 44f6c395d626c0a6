"""Judging a log's rows under sensor error: attack every row, bound every row, then split boxes where that gains most.

A row is flippable if some misreading changes its action (a flip), and stable if none does. Its deviation is how far
misreadings move the outputs. Upper bounds and stable verdicts come from the kernel, the rest from running the policy.
"""

import math
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.claims.subject import Subject
from stache_verify.engines.misreadings.attacks import RowAttack, seek_flips
from stache_verify.engines.misreadings.flips import Flips
from stache_verify.engines.misreadings.pieces import KeepAction, NarrowLargest, NarrowRows, Pieces
from stache_verify.kernel import Rejected, RuntimeMismatch
from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.kinds.misreadings import MisreadRows
from stache_verify.kernel.network.enclosure import PLAIN, Choices
from stache_verify.kernel.network.operations import Activation, Affine, Clip, Elementwise
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.results.sensor_audit import FLIPPABLE, STABLE, UNDECIDED
from stache_verify.runtime.batches import in_batches
from stache_verify.runtime.budget import STOPS, Hopeless, Undecided
from stache_verify.runtime.pace import Pace
from stache_verify.tables.logs import Log
from stache_verify.tasks.common.unrounded import askable

_ROWS = 4096  # the most rows in a batch
_MOST_BOXES = 50_000  # the most boxes in one split tree that narrows the brackets on deviations
# The default effort of each kind of splitting: a fixed part, and a part for each row of the log. The unit is about
# a second, but it is estimated from the network's size, so that the result is the same on every machine.
_EFFORT: dict[type[Pieces], tuple[float, float]] = {
    KeepAction: (1.0, 0.002),
    NarrowLargest: (1.2, 0.002),
    NarrowRows: (0.4, 0.00001),
}
_TIGHTENING = 1.0  # in the same unit: the effort for tighter bounds on rows that affect no verdict or maximum


class _Plan(NamedTuple):
    """How to bound this policy."""

    first: Choices | None  # for the first bound on every row; None for the forward pass alone
    tight: Choices  # for the rows, and the parts of split boxes, that need a tighter bound
    box_seconds: float  # about how long a `tight` bound takes on one box; 0 for a policy without bounds


class RowJudge:
    def __init__(self, subject: Subject, sensors: Sensors, log: Log, groups: Mask) -> None:
        self.subject, self.sensors, self.log, self.budget = subject, sensors, log, subject.budget
        self.flips = Flips(subject, sensors, log)
        self.attack, self.table = RowAttack(self.flips, groups), self.flips.table
        self.has_verdicts = subject.domain.controls is None or subject.tolerance is not None
        self.cut_short: str | None = None  # why the work ended early, if it did
        self._unbounded: str | None = None  # why the policy has no bounds
        self._plan = _Plan(PLAIN, PLAIN, 0.0)

    def judge(self, needs_more: Callable[[], bool]) -> str | None:
        """Fills in the table. Returns why some rows are undecided, if any is.

        If `needs_more()` after the default effort, the undecided rows also get the rest of a time limit.
        """
        try:
            self._attack_and_bound()
            if self._plan.tight != self._plan.first:
                self._tighten()
            self._decide(needs_more)
            for goal in (NarrowLargest, NarrowRows) if self._plan.box_seconds else ():
                self._narrow(goal)
        except STOPS as stop:
            self.cut_short = self.budget.stopped_by(stop)
        except RuntimeMismatch as fault:
            raise NotAsRead(str(fault)) from None
        if (wrong := self.table.found > self.table.proved).any():
            raise NotAsRead(f"at {self.log.place(int(wrong.any(axis=1).argmax()))} the policy passes its bounds")
        return self._why_undecided()

    def _attack_and_bound(self) -> None:
        """Attack all rows, then bound them. If attacks take half of the time left, bound the rows so far and repeat."""
        done, count = 0, len(self.log.lines)
        while done < count:
            start = done
            try:
                with self.budget.sharing(0.5):
                    for rows in self._in_batches(np.arange(count), self.attack.batch, "trying sensor errors", done):
                        self._attack(rows)
                        done += len(rows)
            except Hopeless:
                raise
            except Undecided:
                if done == start:  # no row fitted in that half, so do one. `tick` raises if no time is left
                    self.budget.tick()
                    self._attack(np.array([done]))
                    done += 1
            self._bound(start + np.flatnonzero(self.table.answered[start:done]), self._plan.first, "bounding each row")

    def _attack(self, rows: Ints) -> None:
        if len(rows := rows[askable(self.subject, self.log.values[rows])]):
            self.flips.answer(rows)
            self.attack.attack(rows, self._model(rows))

    def _bound(self, rows: Ints, choices: Choices | None, stage: str) -> None:
        """Bound each row's misreadings as one box."""
        for part in self._in_batches(rows, self._batch, stage) if self._plan.box_seconds else ():
            if (model := self._model(part)) is not None:
                self._record(part, *model.confirm_unsplit(self.subject.space.valid.holds_between, choices))

    def _tighten(self) -> None:
        """Bound more closely the rows that may hold the largest deviation or have no verdict, then a few more."""
        more = self._widest(NarrowRows)[: int(_TIGHTENING / self._plan.box_seconds)]
        rows = np.concatenate((self._widest(NarrowLargest), np.flatnonzero(self._undecided()), more))
        self._bound(rows[np.sort(np.unique(rows, return_index=True)[1])], self._plan.tight, "tightening the bounds")

    def _decide(self, needs_more: Callable[[], bool]) -> None:
        """Attack and split the undecided rows, and find which sensors each flip needs."""
        for rows in self._in_batches(np.flatnonzero(self._undecided()), self._batch, "looking for flips"):
            seek_flips(self.flips, rows, self._model(rows) if self.has_verdicts else None)
        if self._plan.box_seconds and self.has_verdicts:
            self._split_undecided(self._allowance(KeepAction))
            if self.budget.seconds_left < math.inf and needs_more():
                self._split_undecided(math.inf, needs_more)
        flippable = np.flatnonzero(self.table.verdicts == FLIPPABLE)
        for rows in self._in_batches(flippable, _ROWS, "simplifying the flips"):
            self.flips.simplify(rows)

    def _split_undecided(self, allowance: float, wanted: Callable[[], bool] = lambda: True) -> None:
        undecided = np.flatnonzero(self._undecided())
        left = len(undecided)
        self.budget.stage("splitting the undecided rows")
        with self.budget.following(Pace(left, "rows", steady=False)) as pace:
            for rows in takewhile(lambda _: wanted(), batches(undecided, 256 if allowance < math.inf else 4)):
                allowance -= self._split(KeepAction, rows, allowance * len(rows) / left)
                left -= len(rows)
                pace.advance(len(rows))

    def _narrow(self, goal: type[NarrowRows]) -> None:
        allowance = min(self._allowance(goal), _MOST_BOXES)
        self.budget.stage("narrowing the widest brackets")
        with self.budget.following(Pace(allowance, "pieces", steady=False, per_query=1)):
            self._split(goal, self._widest(goal)[: min(_ROWS, int(allowance / 6) + 1)], allowance)

    def _split(self, kind: type[Pieces], rows: Ints, allowance: float) -> int:
        """Split these rows' boxes in one tree, leaving time for the kernel to confirm it. Returns the boxes tried."""
        if not len(rows) or (model := self._model(rows)) is None:
            return 0
        goal = kind(self.flips, rows, model, self._plan.tight, allowance)
        try:
            with self.budget.sharing(0.6):
                goal.search()
        except Undecided as stop:
            self.cut_short = self.budget.stopped_by(stop)
        self._record(rows, *model.confirm(goal.cover(), self.subject.space.valid.holds_between, self._plan.tight))
        return goal.examined

    def _record(self, rows: Ints, proved: Floats, stable: Mask) -> None:
        self.table.proved[rows] = np.minimum(self.table.proved[rows], proved)
        self.table.verdicts[rows[stable & (self.table.verdicts[rows] != FLIPPABLE)]] = STABLE

    def _model(self, rows: Ints) -> MisreadRows | None:
        """These rows as the kernel bounds them. None if the policy cannot be bounded."""
        if self._unbounded is not None:
            return None
        amounts, world = self.subject.tolerance.amounts if self.subject.tolerance else (), own_world(self.subject)
        try:
            model = MisreadRows(world, self.sensors, amounts, self.log.values[rows], self.flips.actions[rows])
        except Rejected as why:
            self._unbounded = str(why.__cause__ or why)
            return None
        if not self._plan.box_seconds:
            self._plan = _plan(model)
        return model

    @property
    def _batch(self) -> int:
        return int(np.clip(2 / self._plan.box_seconds, 16, _ROWS)) if self._plan.box_seconds else _ROWS

    def _allowance(self, kind: type[Pieces]) -> float:
        fixed, each = _EFFORT[kind]
        return (fixed + each * len(self.log.lines)) / self._plan.box_seconds

    def _in_batches(self, rows: Ints, most: int, stage: str, done: int = 0) -> Iterator[Ints]:
        self.budget.stage(stage)
        return (rows[part] for part in in_batches(self.budget, Pace(len(rows), "rows", done=done), most))

    def _undecided(self) -> Mask:
        table = self.table
        return table.answered & (table.verdicts == UNDECIDED if self.has_verdicts else np.isinf(table.proved).any(1))

    def _widest(self, goal: type[NarrowRows]) -> Ints:
        """The rows whose brackets the goal would narrow, the widest first."""
        rows = np.flatnonzero(self.table.answered & ~np.isnan(self.flips.outputs).all(axis=1))
        excess = (self.table.proved[rows] - goal.enough(self.flips, rows)).max(axis=1)
        return rows[np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)]]

    def _why_undecided(self) -> str | None:
        table, reasons, undecided = self.table, [], self._undecided().any()
        if self.cut_short and (undecided or not table.answered.all() or self.budget.interrupted):
            return self.cut_short
        if not table.answered.all():
            first = self.log.place(int(table.answered.argmin()))
            reasons.append(f"the policy is not shown rows that are invalid or have no observation, such as {first}")
        if undecided and not self.has_verdicts:
            reasons.append(f"only bounds can limit the deviation: {self._unbounded or 'some rows have none'}")
        elif undecided and self._unbounded is not None:
            reasons.append(f"no flip was found in some rows, and only bounds can prove none: {self._unbounded}")
        elif undecided:
            reasons.append("in some rows no flip was found, and splitting the sensors' ranges gave no proof")
        return "; ".join(reasons) or None


def _plan(model: MisreadRows) -> _Plan:
    """Choose the bounds for this network, and estimate their cost.

    Hidden ranges get a backward pass only if there are more than two activations, not counting an initial clip. In a
    shallower network, splitting gains more in the same time. If its activations are smooth, their upper and lower lines
    are parallel, so the forward pass alone is nearly as tight as a backward one, and is enough for most rows' scores.
    """
    nodes = model.graph.network.nodes
    steps = [node.operation for node in nodes if isinstance(node.operation, Elementwise)]
    first = next((i for i, step in enumerate(steps) if isinstance(step, Activation) and not isinstance(step, Clip)), 0)
    smooth = not any(step.hinged for step in steps)
    tight = Choices(backward=first + 1 + smooth) if steps[first + 2 :] else PLAIN
    weights = sum(n.width * each.width for n in nodes if isinstance(n.operation, Affine) for each in n.operands)
    forms = len(model.graph.matrix) + len(model.gaps) + (tight != PLAIN) * max(node.width for node in nodes) / 2
    seconds = 2e-5 + 1e-7 * sum(node.width for node in nodes) + 1.4e-10 * weights * forms
    return _Plan(None if smooth and tight == PLAIN and not model.gaps.controls else PLAIN, tight, seconds)
