"""What `why` returns."""

from dataclasses import dataclass, field

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import States
from stache_verify.kernel.space import State
from stache_verify.results.attribution import Attribution
from stache_verify.results.context import Context
from stache_verify.results.display import Certified
from stache_verify.results.explanation import Counterfactual
from stache_verify.results.status import Status

Names = tuple[str, ...]  # a set of factors, in the domain's order


@dataclass(frozen=True)
class ReasonsContext(Context):
    seed: States  # the explained state, as codes
    cells_bounded: int
    only_queries: str | None  # why the policy could only be queried state by state, and not bounded


@dataclass(frozen=True)
class Reasons(Certified):
    """What `why` found. Each listed set is proved minimal. Unless the result is `complete`, there may be more."""

    status: Status
    state: State
    action: Action
    reach: int | None  # if given, only states with each factor within this many steps are considered
    sufficient: tuple[Names, ...]  # sets that keep the action whatever the other factors are, smallest first
    contrastive: tuple[Names, ...]  # sets that can change the action while the other factors stay fixed
    witnesses: tuple[Counterfactual, ...]  # one for each contrastive set
    best_sufficient: Names | None  # the smallest set proved sufficient, if none is yet known to be minimal
    necessary: Names  # the factors that are in every sufficient set
    irrelevant: Names  # the factors that are in no minimal set
    complete: bool
    sets_tried: int
    queries: int
    near_ties: int
    action_tolerance: dict[str, float] | None  # how far each control may move and still be the same action
    reason: str | None  # why it is not complete
    assumptions: tuple[str, ...]
    attribution: Attribution | None
    certificate: Json = field(repr=False, compare=False)
    context: ReasonsContext = field(repr=False, compare=False)
