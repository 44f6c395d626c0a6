"""What `explain` returns."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.arrays import Ints, Mask, Ranks, States, locate
from stache_verify.kernel.space import State
from stache_verify.results.attribution import Attribution
from stache_verify.results.context import Context
from stache_verify.results.display import Certified
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.results.status import Status
from stache_verify.space.boxes import CodeBox
from stache_verify.space.cells import Frame
from stache_verify.space.slabs import Slabs

CrossCheck = Literal["agreed", "partial", "skipped"]


@dataclass(frozen=True)
class Counterfactual:
    state: State
    action: Action
    codes: States = field(repr=False, compare=False)

    def to_dict(self) -> Json:
        return {"state": self.state, "action": self.action}


@dataclass(frozen=True)
class Bracket:
    """Sets of states proved inside and outside a region that is too large to list. Any other state is undecided."""

    inside: Slabs
    outside: Slabs
    reached: tuple[States, States]  # (lows, highs): for each factor, the extreme codes of the proved members
    limits: tuple[States, States]  # (lows, highs): the codes of a box that is proved to hold the whole region
    cells: int  # how many cells were examined


@dataclass(frozen=True)
class Members:
    """The states that are known to lie in a region."""

    frame: Frame
    ranks: Ranks  # the members' positions in the grid's order, sorted
    boundary_ranks: Ranks
    # If this is set, `ranks` is not used: every state within this distance of the explained one is a member.
    ball: int | None
    boxes: tuple[CodeBox, ...]  # the largest few of the boxes that make up the region
    box_count: int
    bracket: Bracket | None = None  # with a bracket, `boxes` may overlap and need not cover the region

    def contains(self, states: States) -> Mask:
        found = self._lists(states)
        if self.bracket is not None:
            rows = np.all((self.frame.whole.box[0] <= states) & (states <= self.frame.whole.box[1]), axis=1)
            rows &= self.frame.space.is_valid(states)
            found[rows] |= self.bracket.inside.cover(states[rows], states[rows])
        return found

    def _lists(self, states: States) -> Mask:
        if self.ball is None:
            return locate(self.ranks, self.frame.space.rank(states))[1]
        lo, hi = self.frame.whole.box
        return (self.frame.distance(states) <= self.ball) & np.all((lo <= states) & (states <= hi), axis=1)


@dataclass(frozen=True)
class Region:
    """How many states a region and its boundary have.

    Unless `complete`, `size` and `boundary` are only proved lower bounds. `size_at_most` is a proved upper bound.
    """

    size: int
    boundary: int
    complete: bool
    members: Members = field(repr=False, compare=False)
    size_at_most: int


@dataclass(frozen=True)
class Flip:
    """The nearest change of action when one factor alone moves. Not certified."""

    factor: str
    distance: int | None  # None if there is none within `searched`
    counterfactual: Counterfactual | None
    searched: int  # how many steps of the factor were tried
    exhausted: bool  # `searched` covers all the factor's values


@dataclass(frozen=True)
class ActionMap:
    """The policy's action on each valid square of a grid world's map, with the other factors fixed. Not certified."""

    states: States
    actions: Ints


@dataclass(frozen=True)
class ExplanationContext(Context):
    seed: States  # the explained state, as codes
    cells: dict[str, int]  # the number of the proof's cells of each kind, such as "bounded"
    only_queries: str | None  # why the policy could only be queried state by state, and not bounded
    flips: tuple[Flip, ...]  # this and the next two are left empty with `figures=False`
    action_map: ActionMap | None
    slices: tuple[PolicySlice, ...]  # drawn for a policy with several heads or with real controls


@dataclass(frozen=True)
class Explanation(Certified):
    """What `explain` found. With status "unknown", `radius` is None unless it was settled before the budget ended."""

    status: Status
    state: State
    action: Action
    radius: int | None
    radius_at_least: int | None
    radius_at_most: int | None
    counterfactual_count: int | None
    counterfactuals: tuple[Counterfactual, ...]
    best_counterfactual: Counterfactual | None  # while the radius is unknown, the nearest one found
    region: Region | None
    ball: int
    queries: int
    near_ties: int
    cross_check: CrossCheck
    engine: str
    freeze: tuple[str, ...]
    target: Action | None
    reason: str | None  # why something is left undecided
    assumptions: tuple[str, ...]
    attribution: Attribution | None
    certificate: Json = field(repr=False, compare=False)
    context: ExplanationContext = field(repr=False, compare=False)
    action_tolerance: dict[str, float] | None = None  # how far each control may move and still be the same action
