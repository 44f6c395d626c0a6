"""Policy maps for a domain that is no grid world: each policy's actions over two factors, through one state.

Each head or control has maps of its own.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.heads import head_actions
from stache_verify.policies.oracle.near_ties import NotDeterministic
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.results.policy_slice import NOT_VALID, PolicySlice
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import head_sizes

# (how many factors are mapped in pairs, squares along a map's side). A policy that may be slow gets _BRIEF.
_FULL, _BRIEF = (4, 40), (2, 16)
_MOST_SLICES = 24
_PROBES = 8  # the most states tried along each factor, to find the factors along which the action changes most
_GRACE_SECONDS = 1.0  # for the maps after the search, since a diff of a large domain usually uses all its time

Visited = tuple[States, Floats]  # states, and how often each was met


def policy_slices(series: Subject, seed: States, visited: Visited | None = None) -> tuple[PolicySlice, ...]:
    """Maps through `seed`, ordered by `_interest`. Raises Undecided if the budget ends or a policy fails on a map."""
    if series.domain.grid_map(seed) is not None:
        return ()
    quick, budget = all(oracle.policy.quick for oracle in series.oracles), series.budget
    try:
        with nullcontext() if budget.interrupted else budget.overtime(_GRACE_SECONDS):
            slices = _slices(series, seed, *(_FULL if quick else _BRIEF))
    except NotDeterministic:
        raise  # a policy that is not deterministic puts the proved claims in doubt too
    except InputError as error:
        raise Undecided(f"they reach beyond the scope, and there: {str(error).rstrip('.')}") from None
    slices = sorted(slices, key=_interest, reverse=True)[:_MOST_SLICES]
    return tuple(found if visited is None else _with_visits(found, *visited) for found in slices)


def _with_visits(found: PolicySlice, states: States, counts: Floats) -> PolicySlice:
    visits = np.zeros(found.actions.shape[1:])
    np.add.at(visits, tuple((states[:, found.columns] // found.strides).T), counts)
    return replace(found, visits=visits)


def _interest(found: PolicySlice) -> tuple[float, int]:
    """A sort key: the share that changed from the first policy to the last, then the last one's boundary length."""
    last = (found.actions if found.values is None else found.values)[-1]
    boundaries = sum(int(np.count_nonzero(abs(np.diff(last, axis=i)) > found.tolerance)) for i in range(last.ndim))
    return float(np.mean(found.differs(0, -1))), boundaries


def _slices(series: Subject, seed: States, paired: int, side: int) -> list[PolicySlice]:
    columns = np.flatnonzero(series.space.sizes > 1).tolist()
    if len(columns) > paired:
        probes = int(np.clip(side**2 // len(columns), 2, _PROBES))
        columns = sorted(sorted(columns, key=lambda column: -_switches(series, seed, column, probes))[:paired])
    planes = combinations(columns, min(len(columns), 2)) if columns else ()
    return [found for plane in planes for found in _over(series, seed, plane, side if len(plane) == 2 else 3 * side)]


def _switches(series: Subject, seed: States, column: int, probes: int) -> int:
    """How often the policies' actions change along one factor."""
    codes = np.linspace(0, series.space.sizes[column] - 1, probes).round().astype(np.int64)
    answers = _answers(series, seed, [column], [np.union1d(codes, seed[[column]])])
    steps = np.diff(answers[:, ~np.isnan(answers[0, :, 0])], axis=1)
    return int(np.count_nonzero(abs(steps) > _tolerances(series)))


def _tolerances(series: Subject) -> list[float]:
    """How far each head or control (or the one action) may differ without counting as a change."""
    if series.tolerance is not None:
        return list(series.tolerance.shown().values())
    return [0.0] * max(len(head_sizes(series.domain.action)), 1)


def _over(series: Subject, seed: States, columns: Sequence[int], side: int) -> Iterator[PolicySlice]:
    sizes = [series.space.factors[column].size for column in columns]
    strides = [math.ceil(size / side) for size in sizes]
    codes = [
        np.minimum(np.arange(0, size, stride) + seed[column] % stride, size - 1)  # shifted to include the seed
        for column, size, stride in zip(columns, sizes, strides, strict=True)
    ]
    answers = np.moveaxis(_answers(series, seed, columns, codes), -1, 0)
    for part, (own, tolerance) in enumerate(zip(answers, _tolerances(series), strict=True)):
        values = None if series.tolerance is None else own
        actions = np.where(np.isnan(own), NOT_VALID, own if values is None else 0).astype(np.int64)
        yield PolicySlice(seed, (*columns,), (*strides,), actions, part, values, tolerance)


def _answers(series: Subject, seed: States, columns: Sequence[int], codes: Sequence[Ints]) -> Floats:
    """The answers on a plane through `seed`, of shape (policies, *codes, heads or controls). NaN in invalid states."""
    states = np.tile(seed, (*map(len, codes), 1))
    states[..., columns] = np.stack(np.meshgrid(*codes, indexing="ij"), axis=-1)
    valid = series.space.is_valid(states.reshape(-1, len(seed))).reshape(states.shape[:-1])
    answers = np.full((len(series.oracles), *valid.shape, len(_tolerances(series))), np.nan)
    answers[:, valid] = [_asked(series, oracle, states[valid]) for oracle in series.oracles]
    return answers


def _asked(series: Subject, oracle: Oracle, states: States) -> Floats:
    if series.tolerance is not None:
        ranges = oracle.enclose(states)
        return (ranges.low + ranges.high) / 2
    sizes, actions = head_sizes(series.domain.action), oracle.ask(states)
    return (head_actions(actions, sizes) if sizes else actions[:, None]).astype(np.float64)
