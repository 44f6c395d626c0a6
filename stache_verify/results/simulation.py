"""What `simulate` returns. All of it is measured on a sample of episodes; none of it is proved."""

from dataclasses import dataclass, field
from typing import Literal

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Action
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.display import Displayed, Tested, json_fields
from stache_verify.results.status import Status

LABEL = "tested, not proved"

FaultKind = Literal["high", "low", "noisy", "stuck"]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Played:
    """An episode without sensor faults."""

    seed: int
    total: float | None  # its return, undiscounted; None on a plant without an environment
    steps: int  # including any past the episode's end that a property needed


@dataclass(frozen=True)
class SimulatedProperty:
    name: str
    status: Literal["passed", "failed", "unknown"]  # unknown: the episodes leave it open
    episodes: int
    episodes_in_scope: int  # in which `when` held at some step
    failures: int  # how many episodes failed
    failure_rate_at_most: float  # the one-sided 95% Clopper-Pearson bound, with the undecided episodes as failures
    seed: int | None  # of the first failure
    step: int | None  # at which that episode broke `always`, or was out of steps for `eventually`
    state: State | None  # the true one at that step
    action: Action | None
    steps: int  # the last step at which any episode was judged
    undecided: int  # episodes that neither kept nor broke it, as when they stopped short of its horizon
    why_undecided: str | None  # the reason for the first undecided episode
    ended: int  # episodes that kept `always` until they terminated, short of its horizon
    ended_within: int | None  # the steps of the longest of those


@dataclass(frozen=True)
class SensorFault:
    sensor: str
    fault: FaultKind
    tolerance: float
    episodes: int
    mean_return: float
    drop: float  # how far the mean return fell, against the same seeds without the fault
    drop_interval: Interval | None  # paired, 95%; None after one episode
    seed: int  # of the episode that lost most

    @property
    def costly(self) -> bool:
        """Whether the drop is more than chance would explain."""
        return self.drop_interval is not None and self.drop_interval[0] > 0


@dataclass(frozen=True)
class SimulationContext(Context):
    spec: tuple[Property, ...]  # one for each test
    episodes_wanted: int


@dataclass(frozen=True)
class Simulation(Displayed, Tested):
    status: Status  # violated if a property failed; else unknown if one is, or the budget ended first; else tested
    env: str | None  # None for a plant without one, or if it could not be made in time
    plant: bool  # whether the episodes are runs of the domain's plant
    episodes: int  # that were finished
    mean_return: float | None
    return_interval: Interval | None  # 95%
    properties: tuple[SimulatedProperty, ...]
    faults: tuple[SensorFault, ...]  # the worst first
    played: tuple[Played, ...]
    seed: int  # of the first episode
    reason: str | None  # why some episodes were not played
    versions: dict[str, str]  # of the environment's packages
    assumptions: tuple[str, ...]
    context: SimulationContext = field(repr=False, compare=False)

    @property
    def worst(self) -> Played:
        """The episode with the least return."""
        return min(self.played, key=lambda each: each.total or 0)

    def to_dict(self) -> Json:
        played = [{"seed": each.seed, "return": each.total, "steps": each.steps} for each in self.played]
        first: Json = {"status": self.status.value, "evidence": LABEL, "faults": []}  # `to_frame` picks the first list
        return first | json_fields(self, played=played)
