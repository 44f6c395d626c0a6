"""What `diff` returns. Only the scope, the counts, the witness and a deviation over the reals are certified."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import States
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.deviation import Deviation
from stache_verify.results.display import Certified, Tested, json_fields
from stache_verify.results.explanation import ActionMap
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.results.proof import Verdict, Witness
from stache_verify.results.status import Status
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike
from stache_verify.space.boxes import CodeBox

Outcome = Literal["passed", "failed", "unknown"]
Trend = Literal["kept", "broke", "fixed", "worse", "better", "still violated", "unknown"]

# In a diff, two scores are nearly tied if they differ by at most this share of the median gap between the old
# policy's two best scores.
NEAR_TIE = 0.1


@dataclass(frozen=True)
class Gate:
    """A pass/fail condition that the user set, such as --max-changed, and whether it was met."""

    name: str  # "max-changed", "max-deviation", "max-return-drop" or "property: NAME"
    status: Outcome
    detail: str  # a sentence that compares what was found with what the gate allows


def outcome_of(gates: Iterable[Gate]) -> Outcome:
    found = {gate.status for gate in gates}
    return "failed" if "failed" in found else "unknown" if "unknown" in found else "passed"


@dataclass(frozen=True)
class ChangedState:
    state: State  # for a row of a log, the values as logged, not rounded to the grid
    old: Action
    new: Action
    cost: float | None = None  # the return that the change loses; negative if it gains


@dataclass(frozen=True)
class Change:
    """The states whose action changed from `old` to `new`. For a control these read "torque" and "higher torque"."""

    old: Action
    new: Action
    count: int
    boxes: tuple[str, ...]  # the largest few boxes of these states, in words. A log's rows are rounded to the grid
    box_count: int | None  # how many boxes cover all of them; None if the states were too many to keep
    code_boxes: tuple[CodeBox, ...] = field(repr=False, compare=False)

    def to_dict(self) -> Json:
        boxes = [{"where": text, "size": box.size} for text, box in zip(self.boxes, self.code_boxes, strict=True)]
        return json_fields(self, boxes=boxes)


@dataclass(frozen=True)
class PropertyChange:
    name: str
    old: Status
    new: Status
    trend: Trend
    old_verdict: Verdict = field(repr=False)
    new_verdict: Verdict = field(repr=False)
    prop: Property = field(repr=False, compare=False)
    newly_violating: int | None = None  # states that violate it under the new policy only; None if not counted
    witness: Witness | None = None  # shows the violation in one of the newly violating states
    reason: str | None = None  # why the violations could not be compared

    def to_dict(self) -> Json:
        verdicts = {"old_verdict": self.old_verdict.to_dict(), "new_verdict": self.new_verdict.to_dict()}
        return json_fields(self) | verdicts


@dataclass(frozen=True)
class NearTies:
    """The changed states in which the old policy scored the new action nearly as high as its own."""

    count: int
    looked_at: int
    sampled: bool  # whether `looked_at` counts only a sample of the changed states
    within: float  # the largest gap in the old policy's scores that counts as a near tie


@dataclass(frozen=True)
class Estimate:
    """The share of the scope that changed, in a uniform random sample. Over the reals it is a share of the volume."""

    share: float
    low: float  # the ends of its 95% confidence interval
    high: float
    samples: int


@dataclass(frozen=True)
class Shrunk:
    state: State
    old: int | None  # the radius under the old policy; None if it takes this action everywhere
    new: int


@dataclass(frozen=True)
class Radii:
    """The radius before and after, in the states of the scope that kept their action."""

    compared: int
    shrank: int
    grew: int
    worst: tuple[Shrunk, ...]  # the largest drops first
    boxes: tuple[str, ...]  # the largest few boxes of states in which the radius shrank, in words


@dataclass(frozen=True)
class Costs:
    """The changed states, by what the new action does to the return under the domain's dynamics."""

    costly: int
    harmless: int  # the return stays the same
    better: int
    worst: tuple[ChangedState, ...]  # the costliest first
    basis: str  # a sentence that says how the cost of a change is computed


@dataclass(frozen=True)
class Returns:
    """Mean returns on the real environment, with the same seeds for both policies."""

    env: str
    episodes: int
    old: float  # the old policy's mean return
    new: float
    drop: float
    standard_error: float | None  # of the drop, from the paired episodes


@dataclass(frozen=True)
class Stage:
    """One of the policies that a diff was given. A field is None if the budget did not allow computing it."""

    policy: str
    changed: int | None  # how many states of the scope changed action since the previous policy
    regions: int | None  # how many regions the scope's states lie in
    largest_region: int | None
    mean_radius: float | None
    action: Action | None = None  # in `Diff.state`. `radius` and `region_size` are also measured at that state
    radius: int | None = None
    region_size: int | None = None
    region_complete: bool = False  # if not, `region_size` is a lower bound
    properties: dict[str, Status] = field(default_factory=dict)  # this policy's verdict on each property, by name
    gates: tuple[Gate, ...] = ()  # the pass/fail conditions, applied to this policy compared with the first
    deviation: Deviation | None = None  # from the first policy, if a gate or the scope asks for it


@dataclass(frozen=True)
class DiffContext(Context):
    """The context of a diff. `policies` lists all that were given, not only the first and last, which are compared."""

    uncertified: str | None  # why there is no certificate
    seed: States | None  # `Diff.state` as codes
    action_maps: tuple[ActionMap, ...]  # one for each policy, all over the same states; empty if no map is drawn
    slices: tuple[PolicySlice, ...]  # drawn in place of the maps if the domain is no grid world


@dataclass(frozen=True)
class Diff(Certified, Tested):
    """The first policy compared with the last. `passed` is decided by the gates, or by `status` if there are none."""

    status: Status  # same, changed or unknown; or proved, if a deviation over the reals is bounded and no limit is set
    policies: tuple[str, ...]  # their names, oldest first
    over: str  # valid, reachable, rollouts, log or reals
    when: str | None
    scope: str  # a sentence that says which states were compared
    states: int | None  # None if the budget ended before the scope was known, and over the reals
    changed: int | None  # how many states changed action; None unless the exact count is known
    changed_at_least: int
    changed_at_most: int | None
    witness: ChangedState | None
    changes: tuple[Change, ...]  # the most frequent first; they add up to `changed_at_least`
    properties: tuple[PropertyChange, ...]
    gates: tuple[Gate, ...]
    radii: Radii | None
    costs: Costs | None
    returns: Returns | None
    evolution: tuple[Stage, ...]  # a stage for each policy, if there are more than two or a `state` was given
    state: State | None  # the state that `evolution` and the maps of a grid world describe
    outside: int  # rows of a log that could not be compared
    queries: int
    reason: str | None  # why the count is not exact
    notes: tuple[str, ...]  # what was left out, and why
    assumptions: tuple[str, ...]
    certificate: Json = field(repr=False, compare=False)  # empty if the diff cannot be certified
    context: DiffContext = field(repr=False, compare=False)
    action_tolerance: dict[str, float] | None = None  # how far each control may move and still be the same action
    near_ties: NearTies | None = None  # set only if `max_changed` was given and the old policy has scores
    deviation: Deviation | None = None  # set for controls, and for scores if `over` is "reals" or with `max_deviation`
    deviation_witness: ChangedState | None = None  # the state of the largest deviation, with both policies' outputs
    estimate: Estimate | None = None  # if the changes in a large scope are not counted exactly

    @property
    def outcome(self) -> Outcome:
        """The gates' decision: failed if any failed, else unknown if any is. Without gates, any change fails."""
        if not self.gates:
            return "failed" if self.status == "changed" else "unknown" if self.status == "unknown" else "passed"
        return outcome_of(self.gates)

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificate, for `check`."""
        if self.context.uncertified is not None:
            raise InputError(f"There is no certificate to write: {self.context.uncertified}")
        super().save_certificate(path)

    def to_dict(self) -> Json:
        return {"status": self.status.value, "outcome": self.outcome} | super().to_dict()
