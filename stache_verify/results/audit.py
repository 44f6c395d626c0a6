"""What `audit` returns."""

from dataclasses import dataclass, field
from typing import Literal

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import Array, Floats, Ints, Ranks, States
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.display import Displayed, Placed, Tabulated, Tested
from stache_verify.results.explanation import ActionMap, Counterfactual
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.results.status import Status
from stache_verify.tables.episodes import Place
from stache_verify.tables.logs import Log

Over = Literal["valid", "reachable", "rollouts", "log"]

NO_RADIUS, UNDECIDED = 0, -1  # in an array of radii: 0 if no valid state takes another action, -1 if not settled


@dataclass(frozen=True)
class BrittleState(Placed):
    state: State
    action: Action
    radius: int
    counterfactual: Counterfactual  # of the minimal counterfactuals, one whose action costs most
    visits: float
    cost: float | None  # what is lost by taking the counterfactual's action here once; None if that is not known
    risk: float  # visits * cost / radius^2, where an unknown cost counts as 1 and a negative one as 0
    place: Place | None = None  # the line, episode and step at which a log or a rollout is first in this state


@dataclass(frozen=True)
class BrittleRegion:
    """The states of one region that were ranked by risk. A state whose region is unknown gets an entry of its own."""

    region: int | None  # its number in the CSV file; None if it is unknown
    size: int | None  # of the whole region
    states: int  # how many of the ranked states lie in it
    visits: float  # the total of the visits to those states
    risk: float  # the sum of their risks
    worst: tuple[BrittleState, ...]  # the first few, riskiest first

    def to_dict(self) -> Json:
        """The riskiest state's own fields, then the region's."""
        totals = {"region_states": self.states, "region_visits": self.visits, "region_risk": self.risk}
        worst = [state.to_dict() for state in self.worst]
        return self.worst[0].to_dict() | {"region": self.region, "region_size": self.size, **totals, "worst": worst}


@dataclass(frozen=True)
class FlippingFactor:
    """In how many audited states some minimal counterfactual changes this factor."""

    factor: str
    states: int
    share: float | None  # of the states whose radius is settled; None if none is


@dataclass(frozen=True)
class LogMismatch(Placed):
    """A row of the log whose action is not the policy's."""

    place: Place
    state: State  # as logged, unrounded
    logged: Action
    action: Action

    @property
    def line(self) -> int:
        return self.place.line


@dataclass(frozen=True)
class Origins:
    """Where in a log the audited states come from."""

    log: Log
    first: Ints  # for each state, the first row that is at it
    mismatched: Ints  # the rows in the domain whose logged action is not the policy's
    mismatched_states: Ints  # for each of those, the row of the `AuditTable` that holds its state


@dataclass(frozen=True)
class AuditTable:
    """A row for each audited state, in the grid's order."""

    ranks: Ranks  # each state's position in the grid's order
    actions: Array  # UNDECIDED where the policy was not asked
    radii: Array  # each is a radius, NO_RADIUS or UNDECIDED
    regions: Array  # numbered from 1; 0 where not known
    visits: Floats
    ranked: Ints  # the rows that have a risk, riskiest first; `flips`, `costs` and `risks` are in this order
    flips: Ints  # for each ranked state, the costliest action that one of its minimal counterfactuals takes
    costs: Floats  # NaN where not known
    risks: Floats
    origins: Origins | None = None
    controls: Floats | None = None  # NaN if not known. If set, `flips` holds codes for "a control rises or falls"


@dataclass(frozen=True)
class AuditMap(ActionMap):
    """The action and radius on each square of a grid world. The other factors are as in `seed`, the riskiest state."""

    seed: States
    radii: Array  # each is a radius, NO_RADIUS, or UNDECIDED for a state that was not audited


@dataclass(frozen=True)
class AuditContext(Context):
    table: AuditTable
    action_map: AuditMap | None  # this and `slices` are left empty with `figures=False`
    slices: tuple[PolicySlice, ...]  # drawn in place of the map if the domain is no grid world


@dataclass(frozen=True)
class Audit(Displayed, Tabulated, Tested):
    """The status is "violated" if a logged action is not the policy's, else "unknown" if there is a `reason`."""

    status: Status
    over: Over
    states: int  # how many distinct states were audited
    regions: int | None  # how many regions those states lie in; None where they cannot be counted
    radius_histogram: dict[int | None, int]  # the count of states for each radius; None means no counterfactual
    undecided: int  # states that the histogram leaves out
    brittle: tuple[BrittleRegion, ...]  # the first few, riskiest first
    ranked: int  # how many states were ranked by risk
    visits_from: Literal["log", "rollouts", "dynamics", "uniform"]  # "dynamics": the expected number per episode
    cost_from: str | None  # "dynamics", or the kind of the policy's scores, such as "Q-values"
    factors: tuple[FlippingFactor, ...]  # sorted by the number of states that each flips, most first
    rows: int | None  # how many rows the log has, or how many steps the rollouts took
    log_mismatches: int | None  # how many logged actions are not the policy's; None without a log that has actions
    mismatches: tuple[LogMismatch, ...]  # the first few
    uncompared: int | None  # rows that have no logged action, or whose state the policy could not be asked about
    ignored_columns: tuple[str, ...]  # of the log
    freeze: tuple[str, ...]  # the factors that are held fixed when radii and regions are computed
    rounding_flips: int | None  # rows whose action differs at the nearest grid state; None without rows
    rounded_rows: int | None  # how many rows were tested for `rounding_flips`: all in the domain, if the budget lasted
    outside: int | None  # rows that lie outside the domain
    returns: tuple[float, ...] | None  # of each finished episode
    method: Literal["enumeration", "search"]
    queries: int
    near_ties: int
    reason: str | None  # why something is left undecided
    assumptions: tuple[str, ...]
    context: AuditContext = field(repr=False, compare=False)
    action_tolerance: dict[str, float] | None = None  # how far each control may move and still be the same action

    def to_dict(self) -> Json:
        histogram = {"null" if radius is None else str(radius): n for radius, n in self.radius_histogram.items()}
        return super().to_dict() | {"radius_histogram": histogram}
