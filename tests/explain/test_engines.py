import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, batched, check, explain
from tests.worlds import ACTIONS, black_box, by_definition, corner, moat_domain, stated, tables, worlds


@pytest.mark.parametrize("engine", ["smt", "bfs"])
@settings(max_examples=2 * settings().max_examples)
@given(worlds(), st.data())
def test_an_engine_agrees_with_enumeration(engine, world, data):
    table, seed = data.draw(tables(world)), data.draw(st.sampled_from(world.states))
    frozen = data.draw(st.sets(st.integers(0, len(seed) - 1), max_size=2))
    target = data.draw(st.sampled_from([None, *(a for a in range(3) if a != table[seed])]))
    policy = black_box(world, table)
    result = explain(
        policy,
        world.domain,
        seed,
        engine=engine,
        freeze=[world.names[i] for i in frozen],
        target=None if target is None else ACTIONS[target],
    )
    expected = by_definition(world, table, seed, frozen, target)
    assert stated(result, expected) == expected
    assert result.cross_check == "agreed"
    assert check(result, policy).status == "accepted"


@pytest.mark.parametrize("engine", ["smt", "bfs"])
@given(worlds(), st.integers(1, 40), st.data())
def test_a_run_cut_short_states_only_true_bounds(engine, world, most, data):
    table, seed = data.draw(tables(world)), data.draw(st.sampled_from(world.states))
    policy, truth = black_box(world, table), by_definition(world, table, seed)
    result = explain(policy, world.domain, seed, engine=engine, max_queries=most, region=True)
    assert result.queries <= most
    if result.status == "proved":
        assert stated(result, truth) == truth
    else:
        assert result.region.size <= truth["region"]["size"] and not result.region.complete
        assert truth["radius"] is None or result.radius_at_least <= truth["radius"] <= (result.radius_at_most or 99)
    assert check(result, policy).status == "accepted"


def test_the_nearest_counterfactual_may_lie_across_a_hole():
    result = explain(corner, moat_domain(), "3,2")
    assert (result.radius, result.counterfactuals[0].state) == (3, {"x": 6, "y": 2})
    assert (result.region.size, result.region.boundary) == (79, 6)


def test_a_status_has_no_truth_value():
    with pytest.raises(TypeError, match="no truth value"):
        bool(explain(corner, moat_domain(), "3,2", max_queries=2).status)


@pytest.mark.parametrize("edge", [40, 700, 30_000])
def test_a_black_box_is_asked_about_at_most_twice_the_ball(edge):
    policy = batched(lambda seen: (seen[:, 0] >= edge).astype(int))
    result = explain(policy, Domain([Factor.numerical("x", 0, 10**6)], actions=2), [0], region=False, cross_check=False)
    assert result.radius == edge
    assert result.ball <= result.queries <= 2 * result.ball + 200


def test_a_long_thin_region():
    policy = batched(lambda seen: (np.abs(seen[:, 0] - 40_000) > 30_000).astype(int))
    domain = Domain(
        [Factor.numerical("x", 0, 10**5), Factor.numerical("y", 0, 1)], actions=2, valid="x != 20000 or y == 1"
    )
    result = explain(policy, domain, [10_000, 0], cross_check=False)
    assert result.to_dict()["region"] == {"size": 120_001, "size_at_most": 120_001, "boundary": 4, "complete": True}


def test_a_sparse_valid_set_costs_its_states_and_not_the_product():
    valid = " and ".join(f"f{i} == f11" for i in range(10))
    domain = Domain([Factor.numerical(f"f{i}", 0, 99) for i in range(12)], actions=2, valid=valid)
    policy = batched(lambda seen: (seen[:, 0] > 60).astype(int))
    result = explain(policy, domain, [50] * 12, cross_check=False)
    assert (result.radius, result.counterfactual_count, result.region.size) == (121, 1, 100)
    assert result.ball > 2**63 and result.queries < 4_000
    assert check(result, policy).status == "accepted"


def test_more_counterfactuals_than_are_listed():
    policy = batched(lambda seen: seen[:, 0] > 0)
    domain = Domain([Factor.categorical("part", range(10_050))], actions=2)
    result = explain(policy, domain, [0], region=False, cross_check=False)
    assert (result.counterfactual_count, len(result.counterfactuals)) == (10_049, 10_000)


def test_a_ball_too_large_for_bfs_is_cross_checked_in_part(monkeypatch):
    monkeypatch.setattr("stache_verify.tasks.explain.second_engine.BFS_STATES", 10)
    assert explain(corner, moat_domain(), "0,0", region=False).cross_check == "partial"


def test_the_same_run_gives_the_same_bytes(tmp_path):
    for name in "ab":
        explain(corner, moat_domain(), "3,2").save_certificate(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("engine", ["smt", "bfs"])
def test_a_region_across_a_large_categorical_factor(engine):
    policy = batched(lambda seen: (seen[:, 0] % 1000 == 7) | (seen[:, 1] > 1))
    domain = Domain([Factor.categorical("part", range(20_000)), Factor.numerical("x", 0, 3)], actions=2)
    result = explain(policy, domain, [0, 0], engine=engine)
    sizes = {"size": 2 * 19_980, "size_at_most": 2 * 19_980}
    assert result.to_dict()["region"] == sizes | {"boundary": 19_980 + 2 * 20, "complete": True}
