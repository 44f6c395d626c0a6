"""What `tube` returns."""

from dataclasses import dataclass, field
from typing import Literal

from stache_verify.claims.document import Json
from stache_verify.results.context import Context
from stache_verify.results.display import Displayed, json_fields
from stache_verify.results.explanation import Explanation
from stache_verify.results.status import Status

Ending = Literal["terminated", "repeat", "outside", "steps", "budget"]


@dataclass(frozen=True)
class Tube(Displayed):
    """A trajectory, with the explanation of each step. It ends before a terminal state or a repeated state."""

    status: Status  # proved, or unknown if the budget ended first
    steps: tuple[Explanation, ...]
    radius: int | None  # the least over the steps; None if that is unknown, or if no step has a counterfactual
    weakest: int | None  # the step with the least known radius; of several, the first with the smallest region
    ending: Ending
    seed: int | None  # the random seed; None if the trajectory is deterministic
    reason: str | None  # why something is left undecided
    assumptions: tuple[str, ...]
    queries: int
    context: Context = field(repr=False, compare=False)
    action_tolerance: dict[str, float] | None = None  # how far each control may move and still be the same action

    def to_dict(self) -> Json:
        return json_fields(self, steps=[_step(step) for step in self.steps])


def _step(step: Explanation) -> Json:
    return {
        "state": step.state,
        "action": step.action,
        "radius": step.radius,
        "radius_at_least": step.radius_at_least,
        "region_size": step.region and step.region.size,
        "region_complete": step.region and step.region.complete,
        "counterfactual": step.counterfactuals[0].to_dict() if step.counterfactuals else None,
    }
