"""Reachable states, logs, costs and series of policies."""

import json

import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, check, diff, explain
from stache_verify.runtime import limits
from tests.diff.support import corridor, linear, walker

DIAL = Domain([Factor.numerical("x", 0, 1, 0.5), Factor.categorical("mode", ["2", "1"])], actions=2)


def test_reachable_is_the_union_of_where_each_policy_acts():
    old, new = walker(x1=2), walker(x2=2, x3=1, y0=1)  # the old one stops at 1, the new one at 2
    result = diff(old, new, corridor(), over="reachable")
    assert (result.states, result.changed) == (3, 2)
    assert check(result, (old, new), corridor()).status == "accepted"
    assert diff(old, new, corridor(), over="reachable", when="x != 1").changed == 1
    assert diff(walker(), walker(x4=2, y1=2), corridor(), over="reachable").status == "same"


def test_an_unfinished_exploration_proves_nothing(tmp_path):
    result = diff(walker(), walker(y1=1), corridor(), over="reachable", max_queries=3, max_changed=0.5)
    assert (result.status, result.states, result.outcome) == ("unknown", None, "unknown")
    with pytest.raises(InputError, match="cut short"):
        result.save_certificate(tmp_path / "diff.json")


def test_costly_changes_are_told_from_ties():
    costs = diff(walker(y3=2), walker(x1=1, x3=2), corridor()).costs
    assert (costs.costly, costs.harmless, costs.better) == (1, 1, 1)
    assert (costs.worst[0].state, costs.worst[0].cost) == ({"x": 3, "lane": 0}, pytest.approx(0.99))


def test_where_the_old_policy_is_hopeless_a_repair_is_a_gain():
    costs = diff(np.full(10, 2), walker(), corridor(), when="x < 4").costs
    assert (costs.costly, costs.harmless, costs.better) == (0, 0, 8)


def test_rows_are_compared_unrounded_and_each_counts():
    old, new = linear([1.0, 0.0], -0.1), linear([1.0, 0.0], -0.2)
    assert diff(old, new, DIAL).status == "same"
    log = {"x": [0.5, 0.15, 0.15, 0.05, 7.0], "mode": ["1", "2", "2", "1", "1"]}
    result = diff(old, new, DIAL, states=log)
    assert (result.states, result.changed, result.outside) == (5, 2, 0)
    assert result.witness.state == {"x": 0.15, "mode": "2"}
    assert check(json.loads(json.dumps(result.certificate)), (old, new)).status == "accepted"
    assert diff(old, new, DIAL, states=log, when="x > 0.1").states == 4


def test_a_table_sees_the_nearest_state_and_cannot_be_asked_beyond_the_domain(caplog):
    table, log = np.array([0, 0, 1, 1, 1, 1]), {"x": [0.2, 0.3, 7.0], "mode": ["1"] * 3}
    result = diff(table, linear([1.0, 0.0], -0.1), DIAL, states=log)
    assert (result.states, result.changed, result.outside) == (2, 1, 1)
    assert "1 of 3 rows are outside" in caplog.text
    assert any("nearest" in text for text in result.assumptions)
    with pytest.raises(InputError, match="outside the domain"):
        diff(table, table, DIAL, states={"x": [7.0], "mode": ["1"]})


def test_an_invalid_row_is_never_shown_to_a_policy():
    def policy(seen):
        assert seen[0] < 0.8
        return 0

    domain = Domain([Factor.numerical("x", 0, 1, 0.5)], actions=2, valid="x < 0.8")
    result = diff(policy, policy, domain, states={"x": [0.1, 0.9, 1.0, 3.0]})
    assert (result.states, result.outside) == (1, 3)


def test_a_long_log_is_compared_but_refused_a_certificate(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CERTIFIED_READINGS", 3)
    result = diff(walker(), walker(x1=1), corridor(), states=[[1, 0], [2, 0]])
    assert result.changed == 1
    with pytest.raises(InputError, match="limit of 3"):
        result.save_certificate(tmp_path / "diff.json")


def test_a_series_shows_the_regions_over_training():
    series, state = [walker(x1=2, y1=2), walker(x3=1), walker()], {"x": 0, "lane": 0}
    result = diff(series, corridor(), state=state)
    assert result.changed == 2
    assert [(s.changed, s.regions, s.largest_region) for s in result.evolution] == [(None, 3, 6), (3, 2, 9), (1, 1, 10)]
    for stage, policy in zip(result.evolution, series, strict=True):
        alone = explain(policy, corridor(), state, attribution=False)
        assert (stage.action, stage.radius, stage.region_size) == (alone.action, alone.radius, alone.region.size)
    assert diff(*series, domain=corridor(), state=state).to_dict() == result.to_dict()


def test_a_grid_world_has_a_map_for_each_policy():
    result = diff(np.zeros(16, int), np.arange(16) % 2, "FrozenLake-v1")
    old, new = result.context.action_maps
    assert np.array_equal(old.states, new.states)
    assert (old.actions != new.actions).sum() == result.changed == 8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": "reach"}, "Did you mean 'reachable'"),
        ({"over": "reachable"}, "needs dynamics"),
        ({"over": "reachable", "states": [[0, 0]]}, "Keep one"),
        ({"when": "action == 1"}, "action"),
        ({"max_changed": 5}, "from 0 to 1"),
        ({"max_return_drop": float("nan")}, "finite"),
        ({"max_return_drop": 1}, "--env"),
        ({"env": "CartPole-v1", "episodes": 0}, "--episodes"),
        ({"env": "CartPole-v1"}, "observation"),
    ],
)
def test_bad_input_names_its_cause(options, words):
    with pytest.raises(InputError, match=words):
        diff(linear([1.0, 0.0], 0.0), linear([1.0, 0.0], 1.0), DIAL, **options)
