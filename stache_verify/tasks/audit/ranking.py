"""The brittle states, grouped by region and ranked by risk: visits times the cost of the nearest change of action.

The product is divided by the square of the radius. Score gaps grow about in step with the distance from the decision
boundary, so without that the safest states would lead the list.
"""

from contextlib import nullcontext

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.exhaustive.atlas.atlas import Atlas
from stache_verify.kernel.arrays import Array, Floats, Ints, States, batches
from stache_verify.results.audit import UNDECIDED, AuditTable, BrittleRegion, BrittleState, Origins
from stache_verify.runtime.batches import while_in_time
from stache_verify.runtime.errors import InternalError
from stache_verify.tasks.audit import flip_costs
from stache_verify.tasks.common import near_state

RANKED_STATES = 100_000
LISTED_REGIONS, LISTED_STATES = 20, 5
_RESCORED = 2_000  # a slow policy is asked again for the scores of this many states, or of 5% if that is more


def rank(subject: Subject, atlas: Atlas, visits: Floats, origins: Origins | None) -> tuple[AuditTable, str | None]:
    """The atlas (each state's action, radius and region) as a ranked table, and the name of the costs' source."""
    rows, flips, costs, cost_from = _costed(subject, atlas, visits)
    danger = np.maximum(np.nan_to_num(costs, nan=1.0), 0) / atlas.radii[rows].astype(float) ** 2
    risks = visits[rows] * danger
    order = np.lexsort((rows, atlas.radii[rows], -danger, -risks))
    ranked = rows[order], flips[order], costs[order], risks[order]
    table = AuditTable(
        atlas.ranks, atlas.actions, atlas.radii, atlas.regions, visits, *ranked, origins, _controls(subject, atlas)
    )
    return table, cost_from


def _controls(subject: Subject, atlas: Atlas) -> Floats | None:
    """A controller's outputs where the radius is decided, and NaN elsewhere. A slow policy is not run again."""
    if subject.domain.controls is None:
        return None
    oracle, controls = subject.oracle, np.full((len(atlas.ranks), len(subject.domain.controls.names)), np.nan)
    for rows in batches(np.flatnonzero(atlas.radii != UNDECIDED)):
        states = subject.space.unrank(atlas.ranks[rows])
        if oracle.policy.quick:
            controls[rows] = np.concatenate([np.asarray(output.controls) for output in oracle.outputs(states)])
        else:
            with subject.budget.unmetered():
                known = oracle.enclose(states)
            controls[rows] = (known.low + known.high) / 2
    return controls


def _costed(subject: Subject, atlas: Atlas, visits: Floats) -> tuple[Ints, Ints, Floats, str | None]:
    """The atlas rows to rank, the costliest nearest change of action in each, its cost, and the costs' source."""
    space, policy = subject.space, subject.oracle.policy
    rows = _candidates(atlas.radii, visits, RANKED_STATES)
    if not len(rows):
        return rows, rows, np.zeros(0), None
    subject.budget.stage("ranking")
    owners, flips = atlas.flips(rows)
    if subject.tolerance is not None:
        return rows, flips[np.unique(owners, return_index=True)[1]], np.full(len(rows), np.nan), None
    costs = flip_costs.lost_return(subject, space.unrank(atlas.ranks[rows]), owners, flips)
    source: str | None = "dynamics"
    if costs is None:
        most = max(_RESCORED, len(atlas.ranks) // 20)
        if len(rows) > most and _scores_are_slow(subject, space.unrank(atlas.ranks[:1])):
            rows = _candidates(atlas.radii, visits, most)
            owners, flips = atlas.flips(rows)
        # Scores that are quick to get are worth a moment past the time limit.
        with subject.budget.overtime() if policy.quick else nullcontext():
            costs = flip_costs.score_gaps(subject, space.unrank(atlas.ranks[rows]), atlas.actions[rows], owners, flips)
        source = policy.score_kind
    if costs is None:
        costs, source = np.full(len(owners), np.nan), None
    order = np.lexsort((flips, -costs, owners))
    worst = order[np.searchsorted(owners[order], np.arange(len(rows)))]
    return rows, flips[worst], costs[worst], source


def _scores_are_slow(subject: Subject, state: States) -> bool:
    return not subject.oracle.policy.quick and next(subject.oracle.outputs(state)).scores is not None


def _candidates(radii: Array, visits: Floats, most: int) -> Ints:
    """The rows that have a radius. Of more than `most`, keep those with the largest visits / radius², sampling ties."""
    if np.count_nonzero(radii > 0) <= most:
        return np.flatnonzero(radii > 0)
    promise = np.add(visits, 1e-18, dtype=np.float32)  # states that are never visited go by their radius
    for _ in range(2):
        np.divide(promise, radii, out=promise, where=radii > 0)
    promise[radii <= 0] = -1
    least = np.partition(promise, -most)[-most]
    sure, tied = np.flatnonzero(promise > least), np.flatnonzero(promise == least)
    wanted = most - len(sure)
    return np.sort(np.append(sure, tied[np.arange(wanted) * len(tied) // wanted]))


def brittle_regions(subject: Subject, atlas: Atlas, table: AuditTable) -> tuple[BrittleRegion, ...]:
    """The regions with the largest total risk. A state whose region is not known counts as a region of its own."""
    regions = table.regions[table.ranked].astype(np.int64)
    alone = -1 - np.arange(len(regions))
    _, first, groups = np.unique(np.where(regions > 0, regions, alone), return_index=True, return_inverse=True)
    risks, found = np.bincount(groups, table.risks, len(first)), []
    for group in while_in_time(subject.budget, np.lexsort((first, -risks))[:LISTED_REGIONS]):
        places, region = np.flatnonzero(groups == group), int(regions[first[group]])
        size = atlas.region_sizes[region - 1] if region else None
        worst = tuple(_brittle_state(subject, atlas, table, place) for place in places[:LISTED_STATES])
        visits = float(table.visits[table.ranked[places]].sum())
        found.append(
            BrittleRegion(
                region or None, None if size is None else int(size), len(places), visits, float(risks[group]), worst
            )
        )
    return tuple(found)


def _brittle_state(subject: Subject, atlas: Atlas, table: AuditTable, place: int) -> BrittleState:
    space, row, flip = subject.space, int(table.ranked[place]), int(table.flips[place])
    action, radius, cost = int(table.actions[row]), int(table.radii[row]), float(table.costs[place])
    state, other = space.unrank(table.ranks[row : row + 1])[0], atlas.counterfactual(row, flip)
    own, changed = subject.oracle.answer(state), subject.oracle.answer(other)
    replays = subject.differ(own, changed) if subject.tolerance else (own.action, changed.action) == (action, flip)
    if not replays or space.distance(state, other) != radius:
        raise InternalError(f"The counterfactual of {space.text(state)} does not replay. Please report this.")
    return BrittleState(
        state=space.state(state),
        action=subject.answer_name(own),
        radius=radius,
        counterfactual=near_state.counterfactual(subject, other, flip),
        visits=float(table.visits[row]),
        cost=None if np.isnan(cost) else cost,
        risk=float(table.risks[place]),
        place=None if table.origins is None else table.origins.log.place(table.origins.first[row]),
    )
