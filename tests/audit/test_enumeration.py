"""Each way of auditing against plain enumeration, and against `explain`."""

from collections import Counter
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, audit, batched, explain
from stache_verify.runtime import limits
from tests.audit.reference import rows_of, worlds

METHODS = {
    "dense": nullcontext,
    "sparse": lambda: patch.multiple("stache_verify.engines.exhaustive.atlas.enumeration", _SMALL_PRODUCT=0, _SPARSE=0),
    "search": lambda: patch.multiple("stache_verify.tasks.audit.task", _ENUMERATED=0, _ENUMERATED_EACH=0),
}


def assert_true_to(world, result, states):
    rows, regions = rows_of(result), world.regions()
    nearest = {state: world.nearest(state) for state in states}
    assert {state: radius or None for state, (radius, _) in rows.items()} == {s: r for s, (r, _) in nearest.items()}
    assert result.radius_histogram == Counter(radius for radius, _ in nearest.values())
    numbered = {(rows[state][1], regions[state]) for state in states}
    assert result.regions == len(numbered) == len({regions[s] for s in states}) == len({n for n, _ in numbered})
    for i in range(len(world.sizes)):
        moved = sum(any(other[i] != state[i] for other in others) for state, (_, others) in nearest.items())
        assert {factor.factor: factor.states for factor in result.factors}[f"f{i}"] == moved
    for region in result.brittle:
        for brittle in region.worst:
            state = tuple(brittle.state.values())
            assert tuple(brittle.counterfactual.state.values()) in nearest[state][1]
            assert (region.region, region.size) == (rows[state][1], len(regions[state]))
    assert (result.status, result.states, result.undecided) == ("proved", len(states), 0)


@pytest.mark.parametrize("method", ["dense", "sparse"])
@given(worlds())
def test_all_valid_states(method, world):
    with METHODS[method]():
        result = audit(world.policy, world.domain())
    assert_true_to(world, result, world.states)
    assert result.queries == len(world.states)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=20)
@given(worlds(), st.data())
def test_logged_states(method, world, data):
    rows = data.draw(st.lists(st.sampled_from(world.states), min_size=1, max_size=5))
    with METHODS[method]():
        result = audit(world.policy, world.domain(), states=np.array(rows))
    assert result.method == ("search" if method == "search" else "enumeration")
    assert_true_to(world, result, set(rows))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=10)
@given(worlds(), st.data())
def test_frozen_factors(method, world, data):
    world.frozen = data.draw(st.sets(st.sampled_from(range(len(world.sizes))), min_size=1, max_size=2))
    rows = world.states[:: 1 + len(world.states) // 3] if method == "search" else world.states
    with METHODS[method]():
        result = audit(world.policy, world.domain(), states=np.array(rows), freeze=[f"f{i}" for i in world.frozen])
    assert_true_to(world, result, rows)


@settings(max_examples=12)
@given(worlds(most=24))
def test_audit_equals_explain_on_each_state(world):
    domain = world.domain()
    rows = rows_of(audit(world.policy, domain))
    sizes = Counter(region for _, region in rows.values())
    for state, (radius, region) in rows.items():
        alone = explain(world.policy, domain, state, region=True, cross_check=False, attribution=False)
        assert (alone.radius, alone.region.size) == (radius or None, sizes[region])


@pytest.mark.parametrize("method", ["dense", "sparse"])
@settings(max_examples=30)
@given(worlds(), st.integers(1, 40))
def test_a_spent_budget_leaves_only_true_radii(method, world, queries):
    with METHODS[method]():
        result = audit(world.policy, world.domain(), max_queries=queries)
    known = {state: radius or None for state, (radius, _) in rows_of(result).items() if radius >= 0}
    assert known == {state: world.nearest(state)[0] for state in known}
    assert result.undecided == len(world.states) - len(known)
    assert (result.status == "unknown") == (result.regions is None) == (queries < len(world.states))


def test_a_thin_line_through_a_product_past_64_bits():
    factors = [Factor.numerical(f"x{i}", 0, 999) for i in range(8)]
    domain = Domain(factors, actions=2, valid=" and ".join(f"x{i} == x{i + 1}" for i in range(7)))
    result = audit(batched(lambda x: (x[:, 0] >= 500).astype(int)), domain)
    assert (result.states, result.regions) == (1000, 1000)
    assert result.radius_histogram == {8 * steps: 2 for steps in range(1, 501)}
    assert result.brittle[0].worst[0].radius == 8


def test_tied_factors_give_the_same_sparse_and_dense_answers():
    factors = [Factor.numerical(name, 0, 9) for name in "abcde"]
    domain = Domain(factors, actions=3, valid="a + b == 9 and c == min(a, 4) and d + e == a")
    policy = batched(lambda x: ((x[:, 0] + 2 * x[:, 3]) // 7).astype(int) % 3)
    with METHODS["sparse"]():
        sparse = audit(policy, domain)
    dense = audit(policy, domain)
    assert (rows_of(sparse), sparse.factors) == (rows_of(dense), dense.factors)


def test_radii_past_16_bits():
    result = audit(batched(lambda x: (x[:, 0] > 0).astype(int)), Domain([Factor.numerical("x", 0, 40_000)], actions=2))
    assert (result.regions, max(result.radius_histogram), result.radius_histogram[1]) == (2, 40_000, 2)


def fine_grid():
    return Domain([Factor.numerical(name, 0, 9_999) for name in "xyz"], actions=["low", "high"])


@batched
def plane(x):
    return (x.sum(axis=1) > 15_000).astype(int)


def test_a_fine_grid_is_searched_and_its_large_regions_are_not_counted():
    with patch("stache_verify.tasks.audit.search._REGION_STATES", 500):
        result = audit(plane, fine_grid(), states=[[5000, 5000, 4998], [7000, 3000, 4999], [5000, 5000, 5001]])
    assert (result.status, result.method, result.regions) == ("proved", "search", None)
    assert result.radius_histogram == {1: 1, 2: 1, 3: 1}


def test_a_search_cut_short_settles_the_most_visited_states_first():
    result = audit(plane, fine_grid(), states=[[0, 0, 0], *[[5000, 5000, 4999]] * 2], max_queries=2000)
    assert (result.status, result.radius_histogram, result.undecided) == ("unknown", {2: 1}, 1)


def test_ctrl_c_reports_what_is_known():
    def policy(x):
        if x[0] > 900:
            raise KeyboardInterrupt
        return int(x[0] > 10)

    result = audit(policy, Domain([Factor.numerical("x", 0, 999)], actions=2))
    assert (result.status, result.reason, result.states, result.radius_histogram[1]) == (
        "unknown",
        "interrupted",
        1000,
        2,
    )


def test_a_checkpoint_holds_finished_searches(tmp_path):
    pinned = torch.nn.Linear(3, 2)  # acts as `plane` does; a function's findings would be searched again
    pinned.load_state_dict({"weight": torch.tensor([[0.0] * 3, [1.0] * 3]), "bias": torch.tensor([15_000.5, 0])})
    options = {"states": [[5000, 5000, 4990], [5000, 5000, 5009]], "checkpoint": tmp_path / "work"}
    with patch("stache_verify.tasks.audit.search._REGION_STATES", 0):
        first = audit(pinned, fine_grid(), **options)
        with patch("stache_verify.tasks.audit.search.explain_seed", side_effect=AssertionError):
            second = audit(pinned, fine_grid(), **options)
    assert first.radius_histogram == second.radius_histogram == {9: 1, 11: 1}
    assert (second.queries, second.brittle, second.factors) == (0, first.brittle, first.factors)


def test_too_many_states_are_refused_with_the_remedy():
    with pytest.raises(InputError, match=f"limit is {limits.AUDITED_PRODUCT:,}.*--states LOG"):
        audit(plane, fine_grid())
