"""The cross-check of an explanation: the other engine answers the same question, as far as it can afford to."""

import math

import numpy as np

from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.question import Extent, Nearest, Question
from stache_verify.kernel.arrays import locate
from stache_verify.results.explanation import Bracket, CrossCheck
from stache_verify.runtime.errors import InternalError

BFS_STATES = 2_000_000  # the most states that the cross-check visits, valid or not
_BRACKET_STATES = 10_000
_BFS_LAYERS = 20_000  # the most BFS layers; each has a fixed cost of some hundreds of states


def cross_check(question: Question, engine: str, nearest: Nearest, extent: Extent | None, in_part: bool) -> CrossCheck:
    """Raise if the other engine disagrees. `extent` is the listed region; `in_part` says that it is incomplete."""
    other: Nearest | None
    if engine == "smt":
        other = bfs.cutoff(question, _affordable_distance(question, nearest))
    else:
        from stache_verify.engines.goals.radius import nearest_by_smt

        other = nearest_by_smt(question) if nearest.reason is None else None
    if other is not None:
        _compare_nearest(question, engine, nearest, other)
    whole = nearest.reason is None and other is not None and other.reason is None
    if extent is not None and extent.reason is None:
        if engine == "smt":
            second = bfs.exact(question, BFS_STATES, _BFS_LAYERS)
        else:
            from stache_verify.engines.goals.region import region_by_smt

            second = region_by_smt(question, BFS_STATES)
        _compare_extents(engine, extent, second)
        whole &= second.reason is None
    if whole and not in_part:
        return "agreed"
    return "partial" if other is not None and (other.at_least > 1 or other.reason is None) else "skipped"


def check_bracket(question: Question, bracket: Bracket, least: int, most: int) -> None:
    """Raise if BFS contradicts the bracket. It maps the whole region if it can, and else the part around the seed."""
    second = bfs.exact(question, BFS_STATES if most <= BFS_STATES // 2 else _BRACKET_STATES, _BFS_LAYERS)
    members, rim = (
        question.frame.space.unrank(ranks[:: len(ranks) // _BRACKET_STATES + 1])
        for ranks in (second.region, second.boundary)
    )
    fits = len(second.region) <= most and (second.reason is not None or len(second.region) >= least)
    if not fits or bracket.outside.cover(members, members).any() or bracket.inside.cover(rim, rim).any():
        raise _disagreement("smt", f"a region of {least:,} to {most:,}", f"{len(second.region):,} states, or others")


def _affordable_distance(question: Question, nearest: Nearest) -> float:
    frame = question.frame
    claimed = min(nearest.at_least - (nearest.reason is not None), frame.diameter)
    balls = np.cumsum(frame.counts(frame.whole.between(0, min(claimed, _BFS_LAYERS))))
    affordable = int((balls <= BFS_STATES).sum()) - 1
    return math.inf if affordable == claimed and nearest.reason is None and nearest.distance is None else affordable


def _compare_nearest(question: Question, engine: str, first: Nearest, second: Nearest) -> None:
    crossed = any(a.distance is not None and a.distance < b.at_least for a, b in ((first, second), (second, first)))
    both = first.reason is None and second.reason is None
    if crossed or (
        both and not all(map(np.array_equal, (first.states, first.actions), (second.states, second.actions)))
    ):
        raise _disagreement(engine, *(_nearest_text(question, answer) for answer in (first, second)))


def _compare_extents(engine: str, first: Extent, second: Extent) -> None:
    for ours, theirs in ((first.region, second.region), (first.boundary, second.boundary)):
        if not locate(ours, theirs)[1].all() or (second.reason is None and len(ours) != len(theirs)):
            sizes = (f"a region of {len(e.region):,} with a boundary of {len(e.boundary):,}" for e in (first, second))
            raise _disagreement(engine, *sizes)


def _nearest_text(question: Question, nearest: Nearest) -> str:
    if nearest.distance is None:
        return f"no counterfactual within distance {nearest.at_least - 1}"
    shown = "; ".join(question.frame.space.text(state) for state in nearest.states[:10])
    return f"radius {nearest.distance} with {len(nearest.states):,} counterfactuals ({shown})"


def _disagreement(engine: str, first: str, second: str) -> InternalError:
    other = "bfs" if engine == "smt" else "smt"
    return InternalError(
        f"The engines disagree, so nothing is certified.\n  {engine}: {first}\n  {other}: {second}\nPlease report this."
    )
