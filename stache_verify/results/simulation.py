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
    steps: int  # including any that were run after the episode's end to judge a property


@dataclass(frozen=True)
class SimulatedProperty:
    name: str
    status: Literal["passed", "failed", "unknown"]  # unknown: the episodes show neither a pass nor a failure
    episodes: int
    episodes_in_scope: int  # how many episodes had a step at which `when` held
    failures: int  # how many episodes failed
    failure_rate_at_most: float  # the one-sided 95% Clopper-Pearson bound, with the undecided episodes as failures
    seed: int | None  # of the first failure
    step: int | None  # at which that episode broke `always`, or was out of steps for `eventually`
    state: State | None  # the true state at that step
    action: Action | None
    steps: int  # the last step at which any episode was judged
    undecided: int  # episodes that gave no answer, for example because they stopped before the property's horizon
    why_undecided: str | None  # the reason for the first undecided episode
    ended: int  # episodes that satisfied `always` but terminated before its horizon
    ended_within: int | None  # the length in steps of the longest of those episodes


@dataclass(frozen=True)
class SensorFault:
    sensor: str
    fault: FaultKind
    tolerance: float
    episodes: int
    mean_return: float
    drop: float  # how far the mean return fell, against the same seeds without the fault
    drop_interval: Interval | None  # 95% confidence interval, paired by seed; None with only one episode
    seed: int  # of the episode that lost most

    @property
    def costly(self) -> bool:
        """Whether the drop is more than chance would explain."""
        return self.drop_interval is not None and self.drop_interval[0] > 0


@dataclass(frozen=True)
class JointBias:
    """Constant errors of all the sensors at once. The fields after `bias` are as in a `SensorFault`."""

    bias: dict[str, float]  # by sensor: what is added to its reading
    episodes: int
    mean_return: float
    drop: float
    drop_interval: Interval | None
    seed: int

    @property
    def costly(self) -> bool:
        return self.drop_interval is not None and self.drop_interval[0] > 0


@dataclass(frozen=True)
class SimulationContext(Context):
    spec: tuple[Property, ...]  # one for each of `Simulation.properties`
    episodes_wanted: int


@dataclass(frozen=True)
class Simulation(Displayed, Tested):
    status: Status  # violated if a property failed; unknown if one is undecided or the budget ran out; else tested
    env: str | None  # the environment's id; None for a plant without one, or if time ran out before it was created
    plant: bool  # whether the episodes are runs of the domain's plant
    episodes: int  # how many episodes were finished
    mean_return: float | None
    return_interval: Interval | None  # the 95% confidence interval of the mean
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
        # "faults" is placed before the other lists, since `to_frame` by default takes the first list that has rows.
        first: Json = {"status": self.status.value, "evidence": LABEL, "faults": []}
        return first | json_fields(self, played=played)
