"""What `prove` adds for a property of a plant's runs."""

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from stache_verify.claims.document import Json
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.results.proof import Share, Step, Verdict, Witness

Boxes = tuple[Floats, Floats]  # the lower and the upper corners, each of shape (boxes, variables)


@dataclass(frozen=True)
class PlantStep(Step):
    """A step of a plant's run. Its `state` holds the plant's parameters as well as the factors."""

    # The disturbance between this state and the next. If the plant is given as rates, it may be a list, with one
    # entry for each equal part of the time between two decisions.
    disturbance: dict[str, float] | list[dict[str, float]] | None = None
    time: float | None = None  # only for a plant given as rates, whose trace may end between two decisions

    def to_dict(self) -> Json:
        timed = {} if self.time is None else {"time": self.time}
        return super().to_dict() | {"disturbance": self.disturbance} | timed


@dataclass(frozen=True)
class PlantWitness(Witness):
    # Only for a plant given as rates: how finely the checker integrates the run. See the kernel's `Stepping`.
    stepping: tuple[int, int, int] | None = None

    def to_dict(self) -> Json:
        return super().to_dict() | ({} if self.stepping is None else {"stepping": list(self.stepping)})


@dataclass(frozen=True)
class Margin:
    """Bounds on how close any run comes to violating the property, in the units of the property's comparisons."""

    at_least: float | None  # a proved lower bound; None if the property is not proved, or constrains no state
    at_most: float | None  # the least margin seen in the simulated runs; None if `when` held in none of them


@dataclass(frozen=True)
class StartShare(Share):
    """The share of a plant's initial box from which runs fail, with the boxes of starts proved safe or failing."""

    safe: Boxes | None = field(default=None, repr=False, compare=False)
    failing: Boxes | None = field(default=None, repr=False, compare=False)


class DrawnRun(NamedTuple):
    steps: Floats  # the time of each state, counted in steps; fractional between two decisions
    states: Floats
    answers: Floats  # the policy's action or controls at each decision
    margins: Floats  # how far each state is from violating the property; infinite where the property does not apply


@dataclass(frozen=True, eq=False)
class Scene:
    """What a report draws of a plant's runs. It is not part of the certificate."""

    initial: Boxes
    named: list[int]  # the columns of the variables that the property's condition depends on
    limits: list[tuple[int, float]]  # a variable's column, and a number that the property compares it with
    applies: tuple[Floats, Mask]  # times, counted in steps, and for each of them whether `when` may hold
    runs: list[DrawnRun]  # some simulated runs
    witness: DrawnRun | None = None
    tube: Boxes | None = None  # bounds on all runs over time: a box for the start, then `slots` boxes for each step
    boxes: Boxes | None = None  # coarse boxes that together contain the states that the proof allows runs to reach
    slots: int = 1
    lasting: bool = False  # whether the last box of `tube` holds for all later time


@dataclass(frozen=True)
class PlantVerdict(Verdict):
    """A verdict on a plant's runs.

    `proved_share` is a share of the initial box. If the status is unknown, neither it nor `steps` is certified.
    """

    # If proved: the step by which every run meets `eventually`, or up to which `always` holds (None: for all time).
    # If unknown: the step that the proof reached.
    steps: int | None = None
    method: str | None = None  # of the proof, or of the attempt at one
    size: int | None = None  # how many pieces or cells the proof has
    sampled_steps: int | None = None  # for `eventually`: the most steps that a simulated run took to meet it
    replayed_in: str | None = None  # the real environment, if the witness is a run of it
    margin: Margin = Margin(None, None)
    advice: tuple[str, ...] = ()  # if unknown: what went wrong, whether more time would help, and what to try
    scene: Scene | None = field(default=None, repr=False, compare=False)

    def claim(self) -> Json:
        stated = {key: value for key, value in super().claim().items() if key != "proved_share"}
        if self.margin.at_least is not None:
            stated["margin"] = {"at_least": self.margin.at_least}
        return stated | {"steps": self.steps} if self.status == "proved" else stated

    def to_dict(self) -> Json:
        own = ("steps", "method", "size", "sampled_steps", "replayed_in")
        more = {"margin": asdict(self.margin), "advice": list(self.advice)}
        return super().to_dict() | {key: getattr(self, key) for key in own} | more
