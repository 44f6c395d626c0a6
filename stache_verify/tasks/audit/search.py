"""Where the domain is too large to enumerate: one search for each state, confirmed by the checker."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.exhaustive import bfs
from stache_verify.engines.exhaustive.atlas.atlas import Atlas, ListedAtlas
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import Floats, Ranks, States, distinct, locate
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.results.audit import NO_RADIUS, UNDECIDED
from stache_verify.runtime.budget import STOPS, Budget, Undecided
from stache_verify.runtime.pace import Pace
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import Team
from stache_verify.space.cells import Frame
from stache_verify.tasks.explain.task import explain_seed

_REGION_STATES = 200_000  # how many states may be asked about, in all, to tell the regions apart
_REGION_LAYERS = 5_000  # the most steps that a region is followed from its first state


class SearchFinding(NamedTuple):
    """The result of the search around one state, as plain data that a checkpoint can store."""

    seed: list[int]
    radius: int
    moved: list[int]  # the factors that some minimal counterfactual changes
    actions: list[int]  # the distinct actions of the minimal counterfactuals (for controls, codes of moves)
    examples: list[list[int]]  # one counterfactual for each entry of `actions`


def by_search(subject: Subject, ranks: Ranks, visits: Floats, frozen: tuple[int, ...] = ()) -> tuple[Atlas, str | None]:
    """Find each state's radius, and say why the search stopped if it did. The most visited states come first."""
    atlas, oracle, budget = ListedAtlas(subject.space, ranks, frozen), subject.oracle, subject.budget
    states, checkpoint = subject.space.unrank(ranks), oracle.checkpoint
    name = "audit" if subject.tolerance is None else f"audit of changes past {subject.tolerance.describe()}"
    about = (f"{name} with {frozen} frozen" if frozen else name).encode()
    try:
        with budget.following(Pace(len(ranks), "states", per_query=1)):
            atlas.actions[:] = oracle.ask(states) if subject.tolerance is None else UNMOVED
        if checkpoint is not None:
            for trusted, records in oracle.stored(checkpoint, about):
                _resume(subject, atlas, [SearchFinding(*json.loads(data)) for data in records], trusted)
        rows = np.argsort(-visits, kind="stable")
        rows = rows[atlas.radii[rows] == UNDECIDED]
        with budget.following(Pace(len(ranks), "states", done=len(ranks) - len(rows))) as pace:
            for finding in _findings(subject, states[rows], frozen):
                _record(atlas, finding)
                if checkpoint is not None:
                    checkpoint.append(oracle.checkpoint_key(about), json.dumps(finding).encode())
                pace.advance()
                budget.stage("searching around each state")
    except STOPS as stop:
        return atlas, budget.stopped_by(stop)
    if subject.tolerance is None:
        with budget.optional():
            _find_regions(subject, atlas, states)
    return atlas, "interrupted" if budget.interrupted else None


def _resume(subject: Subject, atlas: ListedAtlas, stored: list[SearchFinding], trusted: bool) -> None:
    """Record a checkpoint's findings. If they are not trusted, repeat their searches without charging the budget."""
    if trusted or not stored:
        for finding in stored:
            _record(atlas, finding)
        return
    seeds = np.array([finding.seed for finding in stored])
    audited = locate(atlas.ranks, atlas.space.rank(seeds))[1]
    with subject.budget.unmetered():
        for finding in _findings(subject, seeds[audited], atlas.frozen):
            _record(atlas, finding)


def _findings(subject: Subject, seeds: States, frozen: tuple[int, ...]) -> Iterator[SearchFinding]:
    """Search around each seed: in this process at first, then in any workers, unless queries are limited."""
    budget, domain, blank, tolerance = subject.budget, subject.domain, subject.oracle.blank, subject.tolerance

    def workers_subject() -> Subject:
        own = Budget()
        return Subject(domain, (blank(own),), own, tolerance)

    def metered(own: Subject, seed: States) -> tuple[SearchFinding, int, int]:
        """A worker's search, with the numbers of queries and near ties that it took."""
        queries, ties = own.budget.queries, own.oracle.guard.near_ties
        return _search(own, seed, frozen), own.budget.queries - queries, own.oracle.guard.near_ties - ties

    team, job = subject.oracle.team if budget.max_queries is None else Team(), Job(workers_subject, metered)
    for finding, queries, ties in team.map(job, list(seeds), lambda seed: (_search(subject, seed, frozen), 0, 0)):
        if queries:
            budget.spend(queries)
        subject.oracle.guard.near_ties += ties
        yield finding


def _search(subject: Subject, seed: States, frozen: tuple[int, ...]) -> SearchFinding:
    subject.budget.tick()
    result = explain_seed(subject, seed, frozen=frozen, region=False, cross_check=False)
    if result.reason is not None:
        raise Undecided(result.reason)
    states = np.array([found.codes for found in reversed(result.counterfactuals)], np.int64).reshape(-1, len(seed))
    with subject.budget.overtime():
        outcomes = Question.at(subject, Frame(subject.space, seed, frozen)).ask(states)
    examples = dict(zip(outcomes.tolist(), states.tolist(), strict=True))
    moved = (states != seed).any(axis=0)
    return SearchFinding(
        seed.tolist(), result.radius or NO_RADIUS, np.flatnonzero(moved).tolist(), [*examples], [*examples.values()]
    )


def _record(atlas: ListedAtlas, finding: SearchFinding) -> None:
    """Enter a finding in the atlas. Its row is looked up by state, since a checkpoint may come from another log."""
    (row,), (audited,) = locate(atlas.ranks, atlas.space.rank(np.array([finding.seed])))
    if audited and atlas.radii[row] == UNDECIDED:
        if finding.actions:
            atlas.keep(np.full(len(finding.actions), row), np.array(finding.actions), np.array(finding.examples))
        atlas.flipping[finding.moved] += 1
        atlas.radii[row] = finding.radius


def _find_regions(subject: Subject, atlas: Atlas, states: States) -> None:
    """Number each region small enough to map, and a larger one if it holds all unnumbered states with its action."""
    allowance, sizes = subject.space.affordable(_REGION_STATES), []
    for action in distinct(atlas.actions).tolist():
        rows = np.flatnonzero(atlas.actions == action)
        while len(rows) and not subject.budget.interrupted:
            inside, size = np.arange(len(rows)) == 0, None
            if allowance > 0:
                question = Question(subject.oracle, Frame(subject.space, states[rows[0]], atlas.frozen), action, None)
                extent = bfs.exact(question, allowance, _REGION_LAYERS)
                allowance -= len(extent.region) + len(extent.boundary)
                inside |= locate(extent.region, atlas.ranks[rows])[1]
                size = len(extent.region) if extent.reason is None else None
            if size is None and not inside.all():
                break
            sizes.append(size)
            atlas.region_sizes, atlas.regions[rows[inside]] = sizes, len(sizes)
            rows = rows[~inside]
