"""Whether a sensor error can change the action in each row of a log. The kernel proves "no"; a "yes" is replayed."""

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.claims.subject import Subject
from stache_verify.engines.misreadings.flips import LAST_TRY, ONE_STEP, Flips
from stache_verify.engines.misreadings.pieces import PIECES, Pieces, margin_of
from stache_verify.kernel import Rejected, RuntimeMismatch
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.kinds.misreadings import StableRows
from stache_verify.kernel.sensors import Sensors
from stache_verify.policies.oracle.near_ties import NotAsRead
from stache_verify.policies.policy import Output
from stache_verify.results.sensor_audit import FLIPPABLE, STABLE, UNDECIDED, RowTable
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.pace import Pace
from stache_verify.tables.logs import Log
from stache_verify.tasks.audit.rows import LogComparison
from stache_verify.tasks.common.unrounded import askable

_ROWS = 4096  # the most rows in a batch; the first batches are smaller, so that an early stop loses little


class RowJudge:
    def __init__(self, subject: Subject, sensors: Sensors, log: Log, compared: LogComparison) -> None:
        self.subject, self.sensors, self.log = subject, sensors, log
        count, controls = len(log.lines), subject.domain.controls
        answers = np.zeros(count, np.int32) if controls is None else np.zeros((count, len(controls.names)))
        self.table = RowTable(
            log,
            sensors.columns,
            verdicts=np.full(count, UNDECIDED, np.int8),
            answered=np.zeros(count, bool),
            answers=answers,
            flips=answers.copy(),
            seen=log.values[:, sensors.columns],
            alone=np.zeros((count, len(sensors.columns)), bool),
            costs=np.full(count, np.nan),
            mismatched=compared.mismatched,
            uncompared=compared.unasked,
        )
        self._unbounded: str | None = None  # why the policy has no bounds

    def judge(self) -> str | None:
        """Fills in the table. Returns why some rows are undecided, if any is."""
        budget, count, done = self.subject.budget, len(self.log.lines), 0
        budget.stage("trying sensor errors")
        try:
            with budget.following(Pace(count, "rows")) as pace:
                while done < count:
                    budget.tick()
                    rows = np.arange(done, min(count, done + min(_ROWS, 16 + 2 * done)))
                    if (asked := askable(self.subject, self.log.values[rows])).any():
                        self._settle(rows[asked])
                    pace.done = done = done + len(rows)
        except STOPS as stop:
            return budget.stopped_by(stop)
        return self._why_undecided()

    def _settle(self, rows: Ints) -> None:
        flips, stable = Flips(self.subject, self.sensors, self.log.values[rows]), np.zeros(len(rows), bool)
        flips.try_each_sensor()
        margin = None
        if (claims := self._claims(flips)) is not None:
            flips.attack(~stable, margin := margin_of(claims), ONE_STEP)
            tree = Pieces(claims, flips).cover()
            try:
                stable = claims.confirm(tree, self.subject.space.valid.holds_between)
            except RuntimeMismatch as fault:
                raise NotAsRead(str(fault)) from None
        flips.attack(~stable, margin, LAST_TRY)
        flips.simplify()
        table, found = self.table, np.flatnonzero(flips.found)
        answers = flips.actions if self.subject.tolerance is None else flips.run(flips.rows).controls
        if len(found):
            true, misread = flips.replay(found)
            table.flips[rows[found]] = misread.actions if misread.controls is None else misread.controls
            table.costs[rows[found]] = _costs(true, misread, self.subject.oracle.policy.head_sizes)
            table.seen[rows[found]] = flips.witnesses(found)[:, self.sensors.columns]
        table.answers[rows], table.alone[rows], table.answered[rows] = answers, flips.alone, True
        table.verdicts[rows] = np.where(flips.found, FLIPPABLE, np.where(stable, STABLE, UNDECIDED))

    def _claims(self, flips: Flips) -> StableRows | None:
        """The claims that no sensor error changes these rows' actions. None if the policy cannot be bounded."""
        if self._unbounded is not None:
            return None
        amounts = self.subject.tolerance.amounts if self.subject.tolerance else ()
        try:
            return StableRows(own_world(self.subject), self.sensors, amounts, flips.rows, flips.actions)
        except Rejected as why:
            self._unbounded = str(why.__cause__ or why)
            return None

    def _why_undecided(self) -> str | None:
        table, reasons = self.table, []
        if not table.answered.all():
            first = self.log.place(int(table.answered.argmin()))
            reasons.append(f"the policy is not shown rows that are invalid or have no observation, such as {first}")
        if (table.answered & (table.verdicts == UNDECIDED)).any():
            if self._unbounded is not None:
                reasons.append(f"no flip was found in some rows, and only bounds can prove none: {self._unbounded}")
            else:
                reasons.append(f"in some rows no flip was found, and {PIECES:,} pieces gave no proof")
        return "; ".join(reasons) or None


def _costs(true: Output, misread: Output, heads: tuple[int, ...]) -> Floats:
    """Each flip's cost: the largest change of a control, or the gap between both actions' scores in the true state."""
    if true.controls is not None and misread.controls is not None:
        return np.asarray(np.abs(true.controls - misread.controls).max(axis=1))
    if true.scores is None:
        return np.full(len(true.actions), np.nan)
    sizes = heads or true.scores.shape[1:]
    starts = [head.start for head in head_columns(sizes)]
    own, other = (np.take_along_axis(true.scores, head_actions(o.actions, sizes) + starts, 1) for o in (true, misread))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(own.astype(np.float64) - other).sum(axis=1)
    return np.where(np.isfinite(gaps), gaps, np.nan)
