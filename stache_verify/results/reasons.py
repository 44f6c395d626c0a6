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
    seed: States
    cells_bounded: int
    only_queries: str | None  # why no bounds could be used


@dataclass(frozen=True)
class Reasons(Certified):
    """What `why` found. Each listed set is proved minimal. Unless the result is `complete`, there may be more."""

    status: Status
    state: State
    action: Action
    reach: int | None
    sufficient: tuple[Names, ...]  # smallest first
    contrastive: tuple[Names, ...]
    witnesses: tuple[Counterfactual, ...]  # one for each contrastive set
    best_sufficient: Names | None  # while no sufficient set is known to be minimal, the smallest that is proved
    necessary: Names  # in every sufficient set
    irrelevant: Names  # in no minimal one
    complete: bool
    sets_tried: int
    queries: int
    near_ties: int
    action_tolerance: dict[str, float] | None  # for controls: how far each may move without a change
    reason: str | None  # why it is not complete
    assumptions: tuple[str, ...]
    attribution: Attribution | None
    certificate: Json = field(repr=False, compare=False)
    context: ReasonsContext = field(repr=False, compare=False)
