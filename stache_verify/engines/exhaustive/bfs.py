"""The STACHE paper's two breadth-first searches, CUTOFF and EXACT. They share no search code with the CEGAR loop.

CUTOFF departs from the paper in going by shells of distance, through invalid states too, since the nearest
counterfactual may lie beyond them.
"""

import math
from collections.abc import Iterator

import numpy as np

from stache_verify.engines.branch.tree import OUTSIDE
from stache_verify.engines.exhaustive.outlook import Outlook
from stache_verify.engines.exhaustive.question import Extent, Nearest, Question
from stache_verify.kernel.arrays import BATCH, Array, Ints, States, distinct, locate
from stache_verify.kernel.covers.splits import Entry
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.runtime.pace import Pace
from stache_verify.space.growing import Growing
from stache_verify.space.statemap import ABSENT, StateMap

_SHELL_BYTES = 1 << 31


def cutoff(question: Question, within: float = math.inf) -> Nearest:
    """The minimal counterfactuals. Stops after the first shell that has one, or after the distance `within`."""
    with question.oracle.budget.following(Pace(math.inf, "states", per_query=1)) as pace:
        return _cutoff(question, within, pace)


def _cutoff(question: Question, within: float, pace: Pace) -> Nearest:
    outlook = Outlook(question, pace, within)
    frame, oracle = question.frame, question.oracle
    shell = [(question.seed[None].astype(np.min_scalar_type(-int(frame.space.sizes.max()))), np.zeros(1, np.int16))]
    distance, taken, reason = 0, {question.action}, None
    found: list[tuple[States, Ints]] = []
    try:
        while not found and distance < frame.diameter:
            if distance >= within:
                raise Undecided(f"the search was held to distance {distance}")
            oracle.budget.stage(f"radius: at least {distance + 1}")
            if within == math.inf:
                outlook.before_band(distance + 1, distance + 1)
            following, size = [], 0
            for states, moved in _outward(question, shell):
                following.append((states, moved))
                if (size := size + states.nbytes) > _SHELL_BYTES:
                    raise Undecided("a shell of the ball is too large for BFS; use --engine smt")
                oracle.budget.tick()
                valid = states.astype(np.int64)
                valid = valid[frame.space.is_valid(valid)]
                actions = question.ask(valid)
                pace.advance(len(valid))
                taken.update(distinct(actions).tolist())
                if (changed := question.changes(actions)).any():
                    found.append((valid[changed], actions[changed]))
            shell, distance = following, distance + 1
    except STOPS as stop:
        reason = oracle.budget.stopped_by(stop)
    cover: list[Entry] = [["queried", sorted(taken)]]
    if distance < frame.diameter:
        cover = [["split", len(frame.space), distance], *cover, OUTSIDE]
    at_least = distance if found and reason is None else distance + 1
    return Nearest(at_least, at_least if found else None, *Nearest.in_rank_order(question, found), cover, reason)


def _outward(question: Question, shell: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """The next shell, in batches of (states, the factor moved last).

    A state is made by moving its factors away from the seed in their order, so each is made exactly once.
    """
    made: list[tuple[Array, Array]] = []
    size = 0
    for states, last in shell:
        for column in range(len(question.seed)):
            if column in question.frame.frozen:
                continue
            parents = states[last <= column]
            for rows, codes in _steps_away(question, column, parents[:, column].astype(np.int64)):
                children = parents[rows]
                children[:, column] = codes
                made.append((children, np.full(len(children), column, np.int16)))
                if (size := size + len(children)) >= BATCH:
                    yield np.concatenate([part for part, _ in made]), np.concatenate([part for _, part in made])
                    made, size = [], 0
    if size:
        yield np.concatenate([part for part, _ in made]), np.concatenate([part for _, part in made])


def _steps_away(question: Question, column: int, codes: Ints) -> Iterator[tuple[Array, Ints | int]]:
    factor, origin = question.frame.space.factors[column], int(question.seed[column])
    if factor.kind == "categorical":
        unmoved = np.flatnonzero(codes == origin)
        yield from ((unmoved, code) for code in range(factor.size) if code != origin)
        return
    least, most = -origin, factor.size - 1 - origin
    offsets = codes - origin
    if factor.kind == "cyclic":
        least, most = -((factor.size - 1) // 2), factor.size // 2
        offsets = (offsets - least) % factor.size + least
    for step, rows in ((-1, (least < offsets) & (offsets <= 0)), (1, (offsets >= 0) & (offsets < most))):
        yield rows, (codes[rows] + step) % factor.size


def exact(question: Question, most: int, most_layers: float = math.inf) -> Extent:
    """The robustness region, by EXACT. Stops once region and boundary together have `most` states."""
    space, oracle = question.frame.space, question.oracle
    seed = space.rank(question.seed[None])
    region, rim = Growing(seed), Growing(seed[:0])
    previous, layer, boundary = seed[:0], seed, StateMap(space)
    asked, layers, reason = 1, 0, None
    try:
        while len(layer):
            if (layers := layers + 1) > most_layers:
                raise Undecided(f"the region is more than {most_layers:,} steps across")
            oracle.budget.stage(f"region: {asked:,} states asked")
            first = len(region.values)
            for ranks in _next_layer(question, previous, layer):
                if asked >= most:
                    raise Undecided(f"the region and its boundary have more than {most:,} states")
                ranks = ranks[boundary.get(ranks) == ABSENT]
                states = space.unrank(ranks)
                if not space.valid.trivial:
                    valid = space.is_valid(states)
                    ranks, states = ranks[valid], states[valid]
                same = question.ask(states) == question.action
                region.extend(ranks[same])
                rim.extend(ranks[~same])
                boundary.add(ranks[~same], 0)
                asked += len(ranks)
            previous, layer = layer, region.values[first:].copy()
    except STOPS as stop:
        reason = oracle.budget.stopped_by(stop)
    return Extent(region.sorted(), rim.sorted(), reason)


def _next_layer(question: Question, previous: Array, layer: Array) -> Iterator[Array]:
    """The layer's neighbours, in rank order, less those in it or in `previous`. No older layer can hold one."""
    space, reached = question.frame.space, [layer[:0]]
    for start in range(0, len(layer), BATCH):
        question.oracle.budget.tick()
        steps = space.neighbours(layer[start : start + BATCH], question.frame.frozen)
        reached.append(distinct(np.concatenate([layer[:0], *(ranks for _, ranks in steps)])))
    ranks = distinct(np.concatenate(reached)) if len(reached) > 2 else reached[-1]
    ranks = ranks[~(locate(previous, ranks)[1] | locate(layer, ranks)[1])]
    return (ranks[start : start + BATCH] for start in range(0, len(ranks), BATCH))
