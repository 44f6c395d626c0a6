"""How much of a region `explain` maps: its states within a budget, a ball that lies in it, or a bracket on its size."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from stache_verify.claims.document import Json, pack_states
from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.question import Extent, Nearest, Question
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.sets import MOST_LISTED_STATES
from stache_verify.results.explanation import Members, Region
from stache_verify.runtime.budget import STOPS
from stache_verify.space.boxes import largest_boxes
from stache_verify.space.cells import Frame
from stache_verify.space.listing import TooHard, at_most, states_in

if TYPE_CHECKING:
    from stache_verify.engines.brackets.region import Bracketed, RegionSurvey

_REGION_STATES = 2_000_000  # the most states of region and boundary that are listed by default
# In a space of more than _LARGE_SPACE states a listing seldom finishes, so it stops at _REGION_STATES_THERE.
_LARGE_SPACE, _REGION_STATES_THERE = 20_000_000, 200_000
_FIRST_LOOK = 5_000  # states: a region this small is listed before any cell is bounded
_DEFAULT_GAP = 0.01


@dataclass(frozen=True)
class Mapped:
    """What is known of a region: a ball inside it, or else the listed states (`extent`), and perhaps a bracket."""

    frame: Frame
    extent: Extent | None
    ball: int | None
    complete: bool = False
    bracketed: "Bracketed | None" = None
    reason: str | None = None  # why the bracket is not narrower
    known: Members | None = None  # the region as already listed, when another of its states was explained

    @staticmethod
    def as_known(frame: Frame, members: Members) -> "Mapped":
        """For a state in a region that is listed in full already."""
        return Mapped(frame, Extent(members.ranks, members.boundary_ranks), None, True, known=members)

    @property
    def listed(self) -> Json:
        if self.ball is None and self.extent is not None:
            return {"size": len(self.extent.region), "boundary": len(self.extent.boundary), "complete": self.complete}
        return {"size": self.frame.ball(self.ball or 0), "boundary": 0, "complete": self.complete}

    @property
    def sizes(self) -> tuple[int, int]:
        size = self.listed["size"]
        if self.bracketed is not None:
            return max(size, self.bracketed.size), self.bracketed.at_most
        return size, size if self.complete else self.frame.ball(self.frame.diameter) - self.listed["boundary"]

    def within(self, gap: float) -> bool:
        return 1 - self.sizes[0] / self.sizes[1] <= gap and (gap > 0 or self.sizes[0] == self.sizes[1])

    def shortfall(self, in_full: bool) -> str:
        if self.reason is not None and not in_full:
            return self.reason
        return (self.extent and self.extent.reason) or "the region is too large to list"

    def claim_and_proof(self) -> tuple[Json, Json]:
        proof: Json = {"ball": self.ball}
        if self.ball is None and self.extent is not None:
            proof = {"states": pack_states(self.extent.region), "boundary": pack_states(self.extent.boundary)}
        if self.bracketed is None:
            return self.listed, proof
        claim = self.listed | dict(zip(("size", "size_at_most"), self.sizes, strict=True))
        return claim, {"part": self.listed, "proof": proof, "bracket": self.bracketed.proof}

    def result(self) -> Region:
        frame, extent, bracketed = self.frame, self.extent, self.bracketed
        nothing = frame.space.rank(frame.whole.box[0][:0])
        ranks, rim = (nothing, nothing) if extent is None or self.ball is not None else (extent.region, extent.boundary)
        if self.known is not None:
            members = replace(self.known, frame=frame)
        elif bracketed is not None:
            members = Members(
                frame, ranks, rim, self.ball, (*bracketed.boxes,), len(bracketed.boxes), bracketed.bracket
            )
        else:
            boxes, count = largest_boxes(frame.space, ranks) if len(ranks) else ([], 0)
            members = Members(frame, ranks, rim, self.ball, tuple(boxes), count)
        return Region(self.sizes[0], self.listed["boundary"], self.complete, members, self.sizes[1])


def map_region(question: Question, engine: str, nearest: Nearest, in_full: bool, gap: float | None) -> Mapped:
    """List the region if it may be small enough. A bracket on its size comes first, as it may show that it is not."""
    frame, budget = question.frame, question.oracle.budget
    ball = _solid_ball(question, nearest.at_least - 1 if question.target is None else 0)
    mapped = Mapped(frame, None, ball, nearest.reason is None and ball == frame.diameter)
    if mapped.complete or (nearest.reason is not None and gap is None):
        return mapped
    states, bounded = frame.ball(frame.diameter), _has_bounds(question) and (engine == "smt" or gap is not None)
    most = frame.space.affordable(_REGION_STATES if states <= _LARGE_SPACE else _REGION_STATES_THERE)
    if in_full or (gap is not None and not bounded):
        most = MOST_LISTED_STATES // 2

    def listed(known: Mapped, limit: int) -> Mapped:
        with nullcontext() if in_full or gap is not None else budget.optional():
            return _listed(question, engine, known, limit)

    if not bounded or states <= most:
        return listed(mapped, most)
    # Under a query limit, try the whole listing first: the bracket might use up the queries that the listing needs.
    mapped = listed(mapped, _FIRST_LOOK if budget.max_queries is None else most)
    if mapped.complete:
        return mapped
    from stache_verify.engines.brackets.region import RegionSurvey

    try:
        budget.tick()
        survey = RegionSurvey(question)
    except STOPS as stop:
        return replace(mapped, reason=budget.stopped_by(stop))
    with budget.sharing(0.5):
        reason = _refined(survey, _DEFAULT_GAP if gap is None else gap, survey.survey.default_cells)
    if survey.size < most and budget.max_queries is None:
        mapped = listed(replace(mapped, ball=ball), most)
    if gap is not None and not mapped.complete:
        reason = _refined(survey, gap, float("inf"))
    if mapped.complete or (survey.size <= mapped.sizes[0] and survey.at_most >= mapped.sizes[1]):
        return replace(mapped, reason=reason)
    return replace(mapped, bracketed=survey.result(), reason=reason)


def _has_bounds(question: Question) -> bool:
    with suppress(Unreadable):
        question.oracle.wiring(question.frame.space)
        return True
    return False


def _refined(survey: "RegionSurvey", gap: float, cells: float) -> str | None:
    try:
        survey.refine(gap, cells)
    except STOPS as stop:
        return survey.survey.census.budget.stopped_by(stop)
    return None


def _listed(question: Question, engine: str, mapped: Mapped, most: int) -> Mapped:
    """List up to `most` states of the region. If that is cut short with fewer than the ball has, keep the ball."""
    if (size := mapped.listed["size"]) > most:
        return mapped
    if engine == "bfs":
        extent = bfs.exact(question, most)
    else:
        from stache_verify.engines.goals.region import region_by_smt

        extent = region_by_smt(question, most)
    keeps_ball = extent.reason is not None and size > len(extent.region)
    return Mapped(mapped.frame, extent, mapped.ball if keeps_ball else None, extent.reason is None)


def _solid_ball(question: Question, unchanged: int) -> int:
    """The largest radius, up to `unchanged`, whose ball is known to hold only valid states, and so to be connected."""
    frame = question.frame
    solid, beyond, radius = 0, unchanged + 1, unchanged
    while solid < radius:
        try:
            holes = next(states_in(frame, frame.whole.between(0, radius), ~frame.space.valid, at_most(200)), None)
            solid, beyond = (radius, beyond) if holes is None else (solid, int(frame.distance(holes[1]).min()))
        except TooHard:
            beyond = radius
        radius = (solid + beyond) // 2
    return solid
