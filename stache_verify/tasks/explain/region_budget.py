"""How much of a region `explain` maps: its states within a budget, or a ball that is known to lie in it."""

from contextlib import nullcontext

from stache_verify.checker.kernel.sets import MOST_LISTED_STATES
from stache_verify.claims.document import Json
from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.question import Extent, Nearest, Question
from stache_verify.results.explanation import Members, Region
from stache_verify.space.boxes import largest_boxes
from stache_verify.space.cells import Frame
from stache_verify.space.listing import TooHard, at_most, states_in

# The default budget for region and boundary, in states. In a large space it seldom closes, so we stop sooner.
_REGION_STATES, _LARGE_SPACE, _REGION_STATES_THERE = 2_000_000, 20_000_000, 200_000


def map_region(question: Question, engine: str, nearest: Nearest, in_full: bool) -> tuple[Extent | None, int | None]:
    """The region's states, or else the radius of a ball that lies in it, whichever shows more."""
    frame = question.frame
    ball = _solid_ball(question, nearest.at_least - 1 if question.target is None else 0)
    most = _REGION_STATES if frame.ball(frame.diameter) <= _LARGE_SPACE else _REGION_STATES_THERE
    most = MOST_LISTED_STATES // 2 if in_full else frame.space.affordable(most)
    if nearest.reason is not None or ball == frame.diameter or frame.ball(ball) > most:
        return None, ball
    with nullcontext() if in_full else question.oracle.budget.optional():
        if engine == "bfs":
            extent = bfs.exact(question, most)
        else:
            from stache_verify.engines.goals.region import region_by_smt

            extent = region_by_smt(question, most)
    return extent, ball if extent.reason is not None and frame.ball(ball) > len(extent.region) else None


def _solid_ball(question: Question, unchanged: int) -> int:
    """The largest radius, up to `unchanged`, whose ball is known to have no hole. Such a ball is connected."""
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


def region_result(frame: Frame, claim: Json, extent: Extent | None, ball: int | None) -> Region:
    nothing = frame.space.rank(frame.whole.box[0][:0])
    ranks, boundary = (nothing, nothing) if extent is None or ball is not None else (extent.region, extent.boundary)
    boxes, count = largest_boxes(frame.space, ranks) if len(ranks) else ([], 0)
    members = Members(frame, ranks, boundary, ball, tuple(boxes), count)
    return Region(claim["size"], claim["boundary"], claim["complete"], members)
