"""What `audit` returns under a tolerance: which rows a sensor error can flip, by which sensors, and when."""

from dataclasses import dataclass, field

from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.kernel.space import State
from stache_verify.results.audit import LogMismatch, Over
from stache_verify.results.context import Context
from stache_verify.results.display import Displayed, Placed, Tabulated, Tested
from stache_verify.results.simulation import FaultKind, SensorFault
from stache_verify.results.status import Status
from stache_verify.tables.episodes import Place
from stache_verify.tables.logs import Log

VERDICTS = ("undecided", "stable", "flippable")
UNDECIDED, STABLE, FLIPPABLE = range(len(VERDICTS))


@dataclass(frozen=True)
class RowCounts:
    stable: int  # proved: no misreading changes the action
    flippable: int  # a misreading that changes the action was found and replayed
    undecided: int


@dataclass(frozen=True)
class SensorFlips:
    """How many rows one sensor's error flips. Only flips that were found are counted, so these are lower bounds."""

    sensor: str
    tolerance: float
    alone: int  # rows that its error flips while the other sensors read true
    with_others: int  # rows that no sensor was found to flip alone, and whose witness misreads this one
    fault: FaultKind | None = None  # given an environment: its costliest fault within the tolerance
    drop: float | None = None  # how far that fault lowers the mean return; tested, not proved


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
    """Successive, nearly equal flippable rows of one episode. The state and the flip are those of the costliest."""

    place: Place
    rows: int
    first_line: int
    last_line: int
    state: State  # as logged, unrounded
    action: Action
    seen: State  # the misreading
    flips_to: Action
    cost: float | None


@dataclass(frozen=True)
class RowTable:
    """An entry for each row of the log."""

    log: Log
    columns: list[int]  # the sensors' positions among the factors
    verdicts: Array  # UNDECIDED, STABLE or FLIPPABLE
    answered: Mask  # whether the policy was asked about the row
    answers: Array  # the action's code, or the controls
    flips: Array  # the action or controls under the misreading that flips the row
    seen: Floats  # (rows, sensors): that misreading
    alone: Mask  # (rows, sensors): whether that sensor's error alone flips the row
    costs: Floats  # NaN where not known
    mismatched: Ints  # the rows whose logged action is not the policy's
    uncompared: Ints  # the rows whose logged action was not compared with it


@dataclass(frozen=True)
class SensorAuditContext(Context):
    table: RowTable
    ranks: Ints  # for each row: the rank by cost of its `FlipRun`, from 1; 0 if the row is not flippable


@dataclass(frozen=True)
class SensorAudit(Displayed, Tabulated, Tested):
    """The status is "violated" if a logged action is not the policy's, else "unknown" if a row is undecided."""

    status: Status
    over: Over
    rows: int
    tolerance: RowCounts
    findings: tuple[FlipRun, ...]  # the first few, costliest first
    runs: int  # how many `FlipRun`s there are in all
    cost_from: str | None  # "controls", or the kind of the policy's scores
    sensors: tuple[SensorFlips, ...]  # the costliest first if that was measured, else the most flipping
    periods: tuple[Period, ...]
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
