"""What `prove` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import Ranks
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.display import Certified, Tested
from stache_verify.results.explanation import CrossCheck
from stache_verify.results.status import Status
from stache_verify.runtime.files import PathLike


@dataclass(frozen=True)
class Step:
    state: State  # the true state, whatever the policy saw
    action: Action | None  # None at the end of a trace, where no action matters
    seen: State | None = None  # what the policy saw instead, if the state was misread

    def to_dict(self) -> Json:
        return {"state": self.state, "action": self.action, "seen": self.seen}


@dataclass(frozen=True)
class Witness:
    """Where a property fails. `trace` starts in an initial state; `state`, `action` and `seen` are its last step."""

    state: State
    action: Action | None
    trace: tuple[Step, ...] | None = None
    seen: State | None = None
    loop: int | None = None  # the last step can lead back to trace[loop], for ever
    terminated: bool = False  # the episode ended on entering `state`

    def to_dict(self) -> Json:
        return {
            "state": self.state,
            "action": self.action,
            "seen": self.seen,
            "trace": None if self.trace is None else [step.to_dict() for step in self.trace],
            "loop": self.loop,
            "terminated": self.terminated,
        }


@dataclass(frozen=True)
class Share:
    """Bounds on the share of a property's scope in which it fails: by count of states, or over the reals by volume."""

    at_least: float
    at_most: float
    holds_where: tuple[str, ...] = ()  # large boxes in which it holds, as conditions to add to `when`
    reason: str | None = None  # why `at_least` and `at_most` are further apart than the requested `gap`

    def claim(self) -> Json:
        return {"at_least": self.at_least, "at_most": self.at_most}


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status  # proved, violated or unknown
    vacuous: bool | None = None  # whether `when` is true nowhere in the scope; None if that is undecided
    violations: int | None = None  # how many states violate it; None if they were not counted
    probability: float | None = None  # for a property with `at_least`: its chance of holding, under the worst noise
    witness: Witness | None = None
    reason: str | None = None  # why it is unknown
    scope: str = ""  # a sentence that says which states the verdict covers
    cross_check: CrossCheck = "skipped"
    proved_share: float | None = None  # over the reals: the share of the scope's volume that is proved
    undecided: tuple[Json, ...] = ()  # over the reals: the boxes that are left undecided
    log_rows_in_scope: int | None = None  # if a log was given: how many of its rows are in the property's scope
    violating_share: Share | None = None  # only if `prove` was given a `gap`
    until_end: bool = False  # `always` is proved only until a run ends, and not for the steps that would follow
    ends_by: int | None = None  # with `until_end`: the step by which every run has ended, if that is shown
    # The ranks of the violating states: all of them, or only some if `violations` is None.
    # For `eventually`, they are the initial states from which the goal is missed.
    failing: Ranks | None = field(default=None, repr=False, compare=False, kw_only=True)

    def claim(self) -> Json:
        """The fields of this verdict that go into the certificate."""
        stated = {
            "name": self.name,
            "status": self.status.value,
            "vacuous": self.vacuous,
            "violations": self.violations,
            "probability": self.probability,
            "witness": self.witness and self.witness.to_dict(),
        }
        if self.violating_share is not None:
            stated["violating_share"] = self.violating_share.claim()
        return stated if self.proved_share is None else stated | {"proved_share": self.proved_share}

    def to_dict(self) -> Json:
        share = self.violating_share
        return self.claim() | {
            "violating_share": share and share.claim(),
            "holds_where": [] if share is None else list(share.holds_where),
            "share_reason": share and share.reason,
            "reason": self.reason,
            "scope": self.scope,
            "until_end": self.until_end,
            "ends_by": self.ends_by,
            "cross_check": self.cross_check,
            "proved_share": self.proved_share,
            "undecided": list(self.undecided),
            "log_rows_in_scope": self.log_rows_in_scope,
        }


@dataclass(frozen=True)
class ViolatingState:
    """A state to retrain on. For `eventually`, it is a start from which the goal is missed."""

    property: str
    state: State  # the true state, whatever the policy saw
    seen: State | None  # what the policy saw, if the property fails only under a misreading
    observation: Any  # what the policy is given, as nested lists, before any VecNormalize
    action: Action | None  # the policy's; None if the property fails here under every action
    allowed: tuple[Action, ...] | None  # actions that satisfy the property; None unless the action alone decides
    allowed_indices: tuple[int, ...] | None


@dataclass(frozen=True)
class ProofContext(Context):
    spec: tuple[Property, ...]  # one for each verdict


@dataclass(frozen=True)
class Proof(Certified, Tested):
    """The verdicts, in the order of the properties."""

    status: Status
    properties: tuple[Verdict, ...]
    assumptions: tuple[str, ...]
    queries: int
    certificate: Json = field(repr=False, compare=False)
    context: ProofContext = field(repr=False, compare=False)
    violating_states: tuple[ViolatingState, ...] | None = field(default=None, repr=False)  # if they were asked for

    def save_violations(self, path: PathLike) -> None:
        """Write `violating_states`: as CSV or JSON Lines if the name ends in .csv or .jsonl, and otherwise as JSON."""
        self.forms.save_violations(self, self._unless_input(path))


def overall(statuses: Iterable[str]) -> Status:
    """The status of several verdicts: violated if any is, else unknown if any is, else proved."""
    found = set(statuses)
    return next((status for status in (Status.VIOLATED, Status.UNKNOWN) if status in found), Status.PROVED)
