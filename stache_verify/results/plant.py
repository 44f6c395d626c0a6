"""What `prove` adds for a property of a plant's runs."""

from dataclasses import dataclass, field

from stache_verify.claims.document import Json
from stache_verify.kernel.arrays import Floats
from stache_verify.results.proof import Step, Verdict

Boxes = tuple[Floats, Floats]  # the lows and the highs, each (n, k)


@dataclass(frozen=True)
class PlantStep(Step):
    disturbance: dict[str, float] | None = None  # what acts between this state and the next

    def to_dict(self) -> Json:
        return super().to_dict() | {"disturbance": self.disturbance}


@dataclass(frozen=True, eq=False)
class Scene:
    """What a report draws of a plant's runs. It is not part of the certificate."""

    initial: Boxes
    limits: list[tuple[int, float]]  # a factor's column, and a number that the property compares it with
    runs: list[Floats]  # the states of some simulated runs
    tube: Boxes | None = None  # bounds on all runs: a box for each step, or one box for all time
    boxes: Boxes | None = None  # a coarse cover of the proved set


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
    scene: Scene | None = field(default=None, repr=False, compare=False)

    def claim(self) -> Json:
        stated = {key: value for key, value in super().claim().items() if key != "proved_share"}
        return stated | {"steps": self.steps} if self.status == "proved" else stated

    def to_dict(self) -> Json:
        own = ("steps", "method", "size", "sampled_steps", "replayed_in")
        return super().to_dict() | {key: getattr(self, key) for key in own}
