"""Policy maps for a domain that is no grid world: each policy's actions over two factors, through one state."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import combinations

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.policies.oracle.near_ties import NotDeterministic
from stache_verify.results.policy_slice import NOT_VALID, PolicySlice
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Ints, States

# How many factors are paired, and the squares along a side. An opaque policy may be slow, so it is asked less.
_FULL, _BRIEF = (4, 40), (2, 16)
_PROBES = 8  # states along each factor, to choose the factors; fewer if together they would outnumber a slice
_GRACE_SECONDS = 1.0  # a diff of a large domain usually ends by the clock, and still deserves its maps


def policy_slices(series: Subject, seed: States) -> tuple[PolicySlice, ...]:
    """The most telling first. Raises Undecided if the budget ends, or a policy fails beyond the scope."""
    if series.domain.grid_map(seed) is not None:
        return ()
    quick, budget = all(oracle.policy.quick for oracle in series.oracles), series.budget
    try:
        with nullcontext() if budget.interrupted else budget.overtime(_GRACE_SECONDS):
            slices = _slices(series, seed, *(_FULL if quick else _BRIEF))
    except NotDeterministic:
        raise  # this puts the claims in doubt too
    except InputError as error:
        raise Undecided(f"they reach beyond the scope, and there: {str(error).rstrip('.')}") from None
    return tuple(sorted(slices, key=_interest, reverse=True))


def _interest(found: PolicySlice) -> tuple[float, int]:
    """The share that changed from the first policy to the last, and the length of the last one's boundaries."""
    first, last = found.actions[0], found.actions[-1]
    return float(np.mean(first != last)), sum(int(np.count_nonzero(np.diff(last, axis=i))) for i in range(last.ndim))


def _slices(series: Subject, seed: States, paired: int, side: int) -> list[PolicySlice]:
    columns = np.flatnonzero(series.space.sizes > 1).tolist()
    if len(columns) > paired:
        probes = int(np.clip(side**2 // len(columns), 2, _PROBES))
        columns = sorted(sorted(columns, key=lambda column: -_switches(series, seed, column, probes))[:paired])
    planes = combinations(columns, min(len(columns), 2)) if columns else ()
    return [_slice(series, seed, plane, side if len(plane) == 2 else 3 * side) for plane in planes]


def _switches(series: Subject, seed: States, column: int, probes: int) -> int:
    """How often the policies' actions change along one factor."""
    codes = np.linspace(0, series.space.sizes[column] - 1, probes).round().astype(np.int64)
    actions = _actions(series, seed, [column], [np.union1d(codes, seed[[column]])])
    return int(np.count_nonzero(np.diff(actions[:, actions[0] != NOT_VALID])))


def _slice(series: Subject, seed: States, columns: Sequence[int], side: int) -> PolicySlice:
    sizes = [series.space.factors[column].size for column in columns]
    strides = [math.ceil(size / side) for size in sizes]
    codes = [
        np.minimum(np.arange(0, size, stride) + seed[column] % stride, size - 1)  # the seed's own is among them
        for column, size, stride in zip(columns, sizes, strides, strict=True)
    ]
    return PolicySlice(seed, (*columns,), (*strides,), _actions(series, seed, columns, codes))


def _actions(series: Subject, seed: States, columns: Sequence[int], codes: Sequence[Ints]) -> Ints:
    """With one dimension for the policy, and then one for each column."""
    states = np.tile(seed, (*map(len, codes), 1))
    states[..., columns] = np.stack(np.meshgrid(*codes, indexing="ij"), axis=-1)
    valid = series.space.is_valid(states.reshape(-1, len(seed))).reshape(states.shape[:-1])
    actions = np.full((len(series.oracles), *valid.shape), NOT_VALID)
    actions[:, valid] = [oracle.ask(states[valid]) for oracle in series.oracles]
    return actions
