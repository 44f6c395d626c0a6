"""Sampled backgrounds, and the attribution that `explain` attaches."""

import itertools
import json
from collections import Counter
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.attribution.sampling import sample_valid
from stache_verify.domains.domain import Domain
from stache_verify.kernel.arrays import no_limit
from stache_verify.runtime.budget import Undecided
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from stache_verify.tasks.attribute import attribute
from stache_verify.tasks.common.attached_attribution import attached_attribution
from stache_verify.tasks.common.inputs import prepare, seed_state
from tests.attribution.support import vector

RULES = ["a + b == c", "a < b and c != 1", "a * b <= c or a == 3", "a == b and b == c", "b <= 1", "True"]


def factors(names, high):
    return [Factor.numerical(name, 0, high) for name in names]


def many(count, high=9):
    return factors((f"x{i}" for i in range(count)), high)


def sample(space, most, size, work=1 << 28):
    return sample_valid(space, np.zeros(len(space), np.int64), most, size, work, 0, no_limit)


def attached(policy, domain, state, **inputs):
    subject = prepare([policy], domain, inputs)
    seed = seed_state(subject, state)
    return attached_attribution(subject, seed, subject.oracle.replay(seed[None])[0])


def total(observation):
    return [observation.sum(), 0]


@given(st.sampled_from(RULES), st.integers(1, 12), st.integers(1, 300))
def test_few_valid_states_are_all_listed_and_many_are_sampled(rule, high, most):
    space = Space(factors("abc", high), rule)
    product = np.array(list(itertools.product(range(high + 1), repeat=3)))
    valid = product[space.is_valid(product)].tolist()
    found = sample(space, most, 20)
    assert found.complete == (len(valid) <= most)
    if found.complete:
        assert sorted(found.states.tolist()) == valid
    else:
        assert len(found.states) == 20
        assert space.is_valid(found.states).all()


@pytest.mark.parametrize("most", [10, 10_000])
def test_a_sparse_set_in_a_huge_product_is_sampled_uniformly(most):
    space = Space(factors("abcdefghij", 99), "a + b == c and d == a and e == 2 * f and g == h and i + j <= 3")
    found = sample(space, most, 20_000)
    assert found.uniform
    assert space.is_valid(found.states).all()
    counts = Counter(found.states[:, 0] // 10)
    for tenth in range(10):  # a leaves 100 - a choices of b
        wanted = 20_000 * sum(100 - a for a in range(10 * tenth, 10 * tenth + 10)) / 5050
        assert abs(counts[tenth] - wanted) < 4 * wanted**0.5


def test_when_the_work_runs_out_a_walk_stands_in_and_says_so():
    domain = Domain(many(30), valid=" + ".join(f"x{i}" for i in range(30)) + " <= 9")
    found = sample(domain.space, 100, 100, work=1 << 23)
    assert not found.uniform
    assert domain.space.is_valid(found.states).all()
    assert len(np.unique(found.states, axis=0)) > 90
    assert "random walk" in attached(total, domain, [0] * 30).notes[0]


def test_the_background_is_sampled_only_above_ten_thousand_states():
    def run(high, **options):
        return attribute(
            np.arange(2.0 * 100 * (high + 1)).reshape(-1, 2),
            Domain([*many(1, 99), *factors("y", high)]),
            [0, 0],
            measure="vanilla",
            **options,
        )

    whole, sampled = run(99), run(199)
    assert (whole.background_states, whole.background_sampled) == (10_000, False)
    assert sampled.background_sampled
    assert sampled.empty_value == pytest.approx(20_000, rel=0.03)
    assert sampled == run(199) != run(199, seed=1)


@pytest.mark.parametrize("players", [12, 13])
def test_orders_are_sampled_above_twelve_players(players):
    result = attribute(total, Domain(many(players, 1)), [1] * players, background=np.zeros((1, players)))
    assert result.orders == (None if players == 12 else 128)
    assert vector(result) == pytest.approx(np.ones(players))


def test_on_taxi_the_attached_attribution_is_the_default_one():
    policy = str(files("stache_verify") / "data" / "taxi-dqn.zip")
    result = attached(policy, "Taxi-v4", "0,1,2,1")
    assert result.to_dict() == attribute(policy, "Taxi-v4", "0,1,2,1").to_dict()
    assert (result.measure, result.background, result.background_states) == ("acd", "reachable", 400)
    assert json.loads(json.dumps(result.to_dict()))["certified"] is False


@pytest.mark.parametrize(
    ("count", "high", "rule"), [(512, 9, None), (10, 99, "x0 + x1 == x2 and x3 == x4"), (6, 1000, "x0 <= x1")]
)
def test_the_attached_attribution_is_bounded_repeatable_and_asks_only_about_valid_states(count, high, rule):
    domain, asked = Domain(many(count, high), valid=rule), []

    def policy(observation):
        asked.append(observation.astype(int))
        return total(observation)

    result = attached(policy, domain, [0] * count)
    assert len(asked) < 1100
    assert domain.space.is_valid(np.array(asked)).all()
    assert result.background_sampled
    assert "quick estimate" in result.notes[-1]
    assert result == attached(policy, domain, [0] * count)


def test_vast_dynamics_are_not_explored_for_explain():
    def never(state, action):
        raise AssertionError

    result = attached(total, Domain(many(10, 99), actions=2, dynamics=never, initial="x0 >= 0"), [0] * 10)
    assert result.background == "valid"
    assert "too many" in result.notes[0]


@pytest.mark.parametrize(
    "policy",
    [lambda o: 0, lambda o: [0, -np.inf], lambda o: [1, np.nan if o[0] else 0], lambda o: [1, 0 // int(o[0] - 1)]],
)
def test_nothing_is_attached_without_finite_scores(policy):
    assert attached(policy, Domain(many(2)), [0, 0]) is None


def test_the_attached_attribution_keeps_to_the_budget():
    asked = set()

    def policy(observation):
        asked.add(tuple(observation))
        return total(observation)

    assert attached(policy, Domain(many(4)), [0] * 4, max_queries=5) is None
    assert attached(policy, Domain(many(4)), [0] * 4, max_queries=50).values
    assert len(asked) <= 50
    with pytest.raises(Undecided):
        attached(total, Domain(many(4)), [0] * 4, time=1e-9)


def test_a_spent_budget_gives_a_reason_and_no_values():
    result = attribute(total, Domain(many(3)), [0] * 3, max_queries=20)
    assert (result.values, result.full_value) == ({}, None)
    assert "20 queries" in result.reason
