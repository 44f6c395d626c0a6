"""How many changed states were near ties for the old policy. This is an estimate, and decides no gate.

Here a near tie is not about rounding: the old policy scores the new action below its best by at most `NEAR_TIE`
times the median lead of its best score over the second best.
"""

import numpy as np

from stache_verify.claims.rows import Rows
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.language.conditions import Condition
from stache_verify.results.diff import NEAR_TIE, NearTies
from stache_verify.runtime.batches import in_batches
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.pace import Pace
from stache_verify.tasks.diff.comparisons import Comparison

_SAMPLED, _SAMPLED_OPAQUE = 20_000, 2_000  # the most states sampled; fewer for a policy that may be slow
_BATCH = 256
_GRACE_SECONDS = 2.0  # allowed after the search, since a diff of a large domain usually uses all its time


def near_ties(subject: Subject, found: Comparison, when: Condition) -> NearTies | None:
    """Count the near ties. None if nothing changed, if the old policy has no scores, or if the budget ends."""
    if not found.tally.total or subject.tolerance is not None or subject.budget.interrupted:
        return None
    most = _SAMPLED if all(oracle.policy.quick for oracle in subject.oracles) else _SAMPLED_OPAQUE
    scope: Rows | States
    changed: Rows | States
    try:
        with subject.budget.overtime(_GRACE_SECONDS):
            if isinstance(found.members, Rows):
                scope, changed, new = _sampled_rows(subject, found.members, most)
            else:
                scope, changed, new = _sampled_states(subject, found, when, most)
            if not len(new) or (usual := _scores(subject, scope)) is None or (at := _scores(subject, changed)) is None:
                return None
    except STOPS:
        return None
    heads = subject.oracle.policy.head_sizes or (usual.shape[1],)
    typical, gaps = float(np.median(_leads(usual, heads))), _gaps(at, heads, new)
    within = NEAR_TIE * typical if np.isfinite(typical) else 0.0
    return NearTies(int((gaps <= within).sum()), len(gaps), len(gaps) < found.tally.total, within)


def _sample(count: int, most: int) -> Ints:
    return np.arange(count) if count <= most else np.random.default_rng(0).choice(count, most, replace=False)


def _sampled_rows(subject: Subject, rows: Rows, most: int) -> tuple[Rows, Rows, Ints]:
    """Returns a sample of the rows, a sample of those that changed, and the new policy's actions in the latter."""
    scope = rows[_sample(len(rows), 5 * most)]
    parts = in_batches(subject.budget, Pace(len(scope), "rows"))
    old, new = np.concatenate([scope[part].compare(subject) for part in parts]).T
    return scope[_sample(len(scope), most)], scope[old != new], new[old != new]


def _sampled_states(subject: Subject, found: Comparison, when: Condition, most: int) -> tuple[States, States, Ints]:
    """As `_sampled_rows`, for states. A cell in which every state changed is sampled in proportion to its size."""
    space, tally, random = subject.space, found.tally, np.random.default_rng(0)
    listed, actions = tally.listed(len(space))
    boxes = [(*cells.box, new) for (_, new), cells in tally.cells.items()]
    sizes = [np.prod(hi - lo + 1.0, axis=1) for lo, hi, _ in boxes]
    in_cells = sum(float(size.sum()) for size in sizes)
    rate = min(1.0, most / tally.total)
    rows = _sample(len(listed), round(rate * (tally.total - in_cells)))
    states, new = [listed[rows]], [actions[rows, 1]]
    for (lo, hi, action), size in zip(boxes, sizes, strict=True):
        cells = random.choice(len(size), round(rate * size.sum()), p=size / size.sum())
        states.append(random.integers(lo[cells], hi[cells], endpoint=True))
        new.append(np.full(len(cells), action))
    changed = np.concatenate(states)
    if isinstance(found.members, np.ndarray):
        return found.members[_sample(len(found.members), most)], changed, np.concatenate(new)
    drawn = random.integers(space.sizes, size=(most, len(space)))
    scope = drawn[(space.valid & when).holds(drawn)]
    return scope if len(scope) else changed, changed, np.concatenate(new)


def _scores(subject: Subject, scope: Rows | States) -> Floats | None:
    """The old policy's scores, with minus infinity for an action that its mask bars. None if it gives only actions."""
    old, parts = subject.oracle, []
    for rows in in_batches(subject.budget, Pace(len(scope), "states"), _BATCH):
        part = scope[rows]
        if isinstance(part, Rows) and (seen := old.encoder.encode_between(part.values)) is not None:
            outputs = [old.guard.evaluate(seen, lambda _: "a row of the scope")]
        else:
            outputs = list(old.outputs(part.states if isinstance(part, Rows) else part))
        for output in outputs:
            if output.scores is None:
                return None
            parts.append(np.where(True if output.allowed is None else output.allowed, output.scores, -np.inf))
    return np.concatenate(parts).astype(np.float64)


def _leads(scores: Floats, sizes: tuple[int, ...]) -> Floats:
    """For each state, the lead of the best score over the second best; the smallest among heads of these sizes."""
    heads = [np.sort(scores[:, part]) for part in head_columns(sizes) if part.stop - part.start > 1]
    return np.min([ordered[:, -1] - ordered[:, -2] for ordered in heads], axis=0)


def _gaps(scores: Floats, sizes: tuple[int, ...], new: Ints) -> Floats:
    """For each state, the lead of the best score over the new action's; the largest among the heads."""
    heads, rows = zip(head_columns(sizes), head_actions(new, sizes).T, strict=True), np.arange(len(new))
    return np.max([scores[:, part].max(axis=1) - scores[rows, part.start + own] for part, own in heads], axis=0)
