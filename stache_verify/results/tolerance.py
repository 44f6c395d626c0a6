"""What `explain --tolerance` returns: how much sensor error the action at one unrounded state withstands."""

from dataclasses import dataclass, field

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.display import Certified
from stache_verify.results.status import Status


@dataclass(frozen=True)
class Tolerance(Certified):
    """How far all the sensors may be off at once, in multiples of each one's `scale`, before the action changes.

    The action holds wherever each sensor is off by at most `radius_at_least`. It differs at `flip`, which is
    `radius_at_most` away. The status is "unknown" if no box could be proved, or if the budget ended the search.
    """

    status: Status
    state: State  # the reading, unrounded
    action: Action
    scale: dict[str, float]
    radius_at_least: float
    radius_at_most: float | None
    box: dict[str, tuple[float, float]] | None  # where the action is proved to hold; may exceed the domain's ranges
    whole_range: bool  # whether `box` covers the whole range of every sensor in `scale`
    flip: Json | None  # the "state" and "action" of the nearest change found, confirmed by running the policy
    reason: str | None
    assumptions: tuple[str, ...]
    certificate: Json = field(repr=False, compare=False)
    context: Context = field(repr=False, compare=False)
    action_tolerance: dict[str, float] | None = None  # how far each control may move and still be the same action
