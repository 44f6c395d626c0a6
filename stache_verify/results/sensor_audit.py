"""What `audit --tolerance` returns: how far sensor error moves the outputs, and which rows of a log it flips.

A row "flips" if a misreading within the tolerance changes the policy's action there.
"""

from dataclasses import dataclass, field

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.kernel.space import State
from stache_verify.results.audit import LogMismatch, Over
from stache_verify.results.context import Context
from stache_verify.results.deviation import Deviation
from stache_verify.results.diff import Gate, Outcome
from stache_verify.results.display import Displayed, Placed, Tabulated, Tested
from stache_verify.results.simulation import FaultKind, JointBias, SensorFault
from stache_verify.results.status import Status
from stache_verify.tables.episodes import Place
from stache_verify.tables.logs import Log

SCORES = "scores"  # the key that is used in place of a control's name, for a policy that gives scores
VERDICTS = ("undecided", "stable", "flippable")
UNDECIDED, STABLE, FLIPPABLE = range(len(VERDICTS))


@dataclass(frozen=True)
class RowCounts:
    stable: int  # proved: no misreading changes the action
    flippable: int  # a misreading that changes the action was found and replayed
    undecided: int


@dataclass(frozen=True)
class SensorFlips:
    """What one sensor's error does. Only what was found is counted, so these are lower bounds."""

    sensor: str
    tolerance: float
    alone: int  # rows that its error flips while the other sensors read true
    with_others: int  # rows that no sensor was found to flip alone, and whose witness misreads this one
    moves: dict[str, float]  # by control (or "scores"): the largest change that its error alone was seen to cause
    fault: FaultKind | None = None  # given an environment: its costliest fault within the tolerance
    drop: float | None = None  # how far that fault lowers the mean return; tested, not proved


@dataclass(frozen=True)
class SensorGroup:
    """Sensors whose names start with the same word, and that have the same tolerance."""

    group: str  # such as "joint_*"
    sensors: tuple[str, ...]
    tolerance: float
    moves: dict[str, float]  # like `SensorFlips.moves`, with all the sensors of the group misread at once


@dataclass(frozen=True)
class Period:
    """A span of time: the steps `first` to `last` of every episode, or those lines of a log without episodes."""

    first: int
    last: int
    rows: int
    flippable: int
    alone: dict[str, int]  # by sensor: the rows that its error alone flips
    undecided: int  # rows that are neither proved stable nor found flippable


@dataclass(frozen=True)
class FlipRun(Placed):
    """Successive flippable rows of one episode with nearly equal states. The costliest row stands for them all.

    For controls without an action tolerance, every row whose controls can move counts as flippable here.
    """

    place: Place
    rows: int
    first_line: int
    last_line: int
    state: State  # as logged, unrounded
    action: Action
    seen: State  # the misreading
    flips_to: Action
    cost: float | None
    deviation: Deviation | None  # in the costliest row


@dataclass(frozen=True)
class RowTable:
    """An entry for each row of the log."""

    log: Log
    columns: list[int]  # the sensors' positions among the factors
    verdicts: Array  # UNDECIDED, STABLE or FLIPPABLE
    answered: Mask  # whether the policy was asked about the row
    answers: Array  # the action's code, or the controls
    flips: Array  # the action or controls under the misreading in `seen`
    seen: Floats  # (rows, sensors): the costliest misreading found, preferring one that flips; else the true reading
    alone: Mask  # (rows, sensors): whether that sensor's error alone flips the row
    needed: Mask  # (rows, sensors): which sensors the row's flip still misreads once its needless errors are removed
    costs: Floats  # NaN where not known
    found: Floats  # (rows, controls), or (rows, 1) for scores: the largest move that the policy was seen to make
    proved: Floats  # shaped like `found`: the kernel's upper bound on the move, or infinity

    @property
    def misread(self) -> Mask:
        """Which rows have a misreading in `seen`."""
        return np.asarray((self.seen != self.log.values[:, self.columns]).any(axis=1))


@dataclass(frozen=True)
class SensorAuditContext(Context):
    table: RowTable
    ranks: Ints  # for each row: the rank by cost of its `FlipRun`, from 1; 0 if the row is in none
    mismatched: Ints  # the rows whose logged action is not the policy's
    uncompared: Ints  # the rows with a logged action that could not be compared with the policy's


@dataclass(frozen=True)
class SensorAudit(Displayed, Tabulated, Tested):
    """The status is "violated" if a gate fails or `log_mismatches` is not 0, else "unknown" if a row is undecided.

    For controls without an action tolerance nothing flips, and a row is undecided if its deviation has no proved limit.
    """

    status: Status
    over: Over
    rows: int
    deviation: Deviation | None  # over all rows; None for a policy that gives only its action
    tolerance: RowCounts | None  # None for controls without an action tolerance
    findings: tuple[FlipRun, ...]  # the first few, costliest first
    runs: int  # how many `FlipRun`s there are in all
    cost_from: str | None  # "controls", or the kind of the policy's scores
    sensors: tuple[SensorFlips, ...]  # sorted by return lost if that was measured, else by `alone`, then by `moves`
    groups: tuple[SensorGroup, ...]  # empty if no two sensors belong together
    periods: tuple[Period, ...]
    gates: tuple[Gate, ...]
    periods_by: str  # "step", "line" or "row"
    freeze: tuple[str, ...]
    action_tolerance: dict[str, float] | None
    log_mismatches: int | None  # this and the next five fields are as in an `Audit`
    mismatches: tuple[LogMismatch, ...]
    uncompared: int | None
    ignored_columns: tuple[str, ...]
    outside: int
    returns: tuple[float, ...] | None
    queries: int
    reason: str | None  # why something is left undecided
    assumptions: tuple[str, ...]
    context: SensorAuditContext = field(repr=False, compare=False)
    faults: tuple[SensorFault, ...] = ()  # as in a `Simulation`; empty unless an environment was given
    joint_bias: JointBias | None = None  # given an environment: the constant sensor errors found to lose most return

    @property
    def outcome(self) -> Outcome:
        """Sets the exit code. A gate can pass with undecided rows, but a logged action that differs always fails."""
        found = {gate.status for gate in self.gates} or {"unknown" if self.status == "unknown" else "passed"}
        return "failed" if self.log_mismatches or "failed" in found else "unknown" if "unknown" in found else "passed"

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def to_dict(self) -> Json:
        return {"status": self.status.value, "outcome": self.outcome} | super().to_dict()
