"""What a search for a proof about a plant has achieved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stache_verify.kernel.arrays import Floats

Boxes = tuple[Floats, Floats]  # the low corners and the high ones, (n, factors) each


@dataclass(frozen=True, eq=False)
class ProofAttempt:
    """The outcome of the search. If it is unknown, `steps` and `share` are the search's word, in no certificate."""

    method: str  # "flow", "sweep" or "invariant"
    proof: dict[str, Any] | None = None  # None if it is unknown
    reason: str | None = None  # why it is unknown
    # If proved: the steps within which the goal is met, or for which `always` holds, with None for all time.
    # If unknown: the step up to which no run breaks the property, or None if not even step 0 is shown.
    steps: int | None = None
    share: float = 0.0  # of the initial box, from which the property is proved
    size: int = 0  # pieces of a flow, or cells
    vacuous: bool | None = None  # whether `when` holds nowhere; None if that is undecided
    tube: Boxes | None = None  # for the start and each slot of a step, a box around the proved runs
    boxes: Boxes | None = None  # a coarse cover of what is proved, to draw
    open: Boxes | None = None  # the starts from which nothing is proved
    slots: int = 1  # of each step in `tube`. An invariant's last box holds for all later time
    margin: float | None = None  # if proved: the least distance from failing is at least this
    advice: Sequence[str] = ()  # if unknown: what went wrong, whether more time would help, and what to try
