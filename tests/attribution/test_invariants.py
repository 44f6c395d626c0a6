"""What Shapley values promise, for every source."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.attribution.shapley import exact_shares, sampled_shares
from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor
from stache_verify.tasks.attribute import attribute
from tests.attribution.support import tasks, vector

few = settings(max_examples=20)
ways = st.fixed_dictionaries(
    {"source": st.sampled_from(["interventional", "conditional", "resolve", "retrain"]), "on": st.sampled_from("qv")}
)
efforts = st.sampled_from([{}, {"exact_up_to": 0, "orders": 5}])
seeds = st.integers(0, 999)


def close(values):
    return pytest.approx(values, abs=1e-9)


def run(task, **options):
    return attribute(task.policy, task.domain(), task.state, sweeps=20, **options)


def table_game(table):
    return lambda coalitions: table[coalitions @ (1 << np.arange(coalitions.shape[1]))]


@given(tasks(), ways, efforts)
@few
def test_efficiency(task, way, effort):
    result = run(task, **way, **effort)
    assert vector(result).sum() == close(result.full_value - result.empty_value)
    assert (result.standard_errors is None) == (not effort)
    gap = task.q[task.state][task.best(task.state)] - task.q[task.state][0]
    assert vector(run(task, measure="cd", against=0, baseline="zero", **effort)).sum() == close(gap)


@given(tasks(holes=False), efforts, st.data())
@few
def test_dummy(task, effort, data):
    ignored = data.draw(st.integers(0, len(task.sizes) - 1))
    task.q = {s: task.q[(*s[:ignored], 0, *s[ignored + 1 :])] for s in task.states}
    assert vector(run(task, **effort))[ignored] == close(0)


@given(st.integers(0, 2), st.integers(0, 2), st.sampled_from("qv"), st.sampled_from(["vanilla", "cd", "acd"]))
@few
def test_the_row_is_a_dummy_in_grid_world_1(row, col, on, measure):
    assert attribute(None, "GridWorld-1", [row, col], source="resolve", on=on, measure=measure).values["row"] == close(
        0
    )


@given(st.permutations(range(3)), seeds, st.sampled_from(["mean", "zero"]))
@few
def test_symmetry(order, seed, baseline):
    table = np.random.default_rng(seed).normal(size=(3, 3, 3, 2))
    table += table.swapaxes(0, 1)

    def values(order):
        domain = Domain([Factor.numerical("abc"[i], 0, 2) for i in order], actions=2)
        state = {"a": 1, "b": 1, "c": 2}
        return attribute(
            lambda o: table[tuple(o.astype(int)[np.argsort(order)])], domain, state, baseline=baseline
        ).values

    plain, reordered = values([0, 1, 2]), values(order)
    assert plain["a"] == close(plain["b"])
    assert list(reordered) == ["abc"[i] for i in order]
    assert reordered == close(plain)


@pytest.mark.parametrize("on", "qv")
def test_the_mirror_cells_of_grid_world_2_have_equal_acd(on):
    top, bottom = (attribute(None, "GridWorld-2", [row, 2], source="resolve", on=on) for row in (0, 2))
    assert top.values == close(bottom.values)
    assert vector(top).any()


@given(st.integers(1, 6), seeds, st.floats(-3, 3), st.floats(-3, 3))
@few
def test_linearity_of_the_sum(players, seed, alpha, beta):
    v, u = np.random.default_rng(seed).normal(size=(2, 1 << players))
    for shares in (exact_shares, lambda worth, players: sampled_shares(worth, players, 4, seed)):
        of_v, of_u, of_both = (shares(table_game(table), players).values for table in (v, u, alpha * v + beta * u))
        assert of_both == close(alpha * of_v + beta * of_u)


@given(tasks(), ways, efforts)
@few
def test_linearity_of_the_games(task, way, effort):
    def values(measure, action, against=None):
        return vector(run(task, measure=measure, action=action, against=against, **way, **effort))

    assert values("cd", 0, 1) == close(values("vanilla", 0) - values("vanilla", 1))
    assert values("cd", 0, 1) == close(-values("cd", 1, 0))
    assert not values("cd", 1, 1).any()


@given(tasks(), ways, efforts)
@few
def test_acd_is_the_mean_of_the_cds(task, way, effort):
    rivals = [action for action in range(task.actions) if action != task.best(task.state)]
    cds = [vector(run(task, measure="cd", against=rival, **way, **effort)) for rival in rivals]
    assert vector(run(task, **way, **effort)) == close(np.mean(cds, axis=0))


@given(tasks(), ways)
@few
def test_baseline_shift(task, way):
    mean, zero = (run(task, baseline=baseline, **way) for baseline in ("mean", "zero"))
    assert zero.empty_value == 0
    assert vector(zero) == close(vector(mean) + mean.empty_value / len(task.sizes))


@given(st.integers(2, 6), st.integers(0, 40))
@few
def test_sampled_estimates_lie_within_four_standard_errors(players, seed):
    worth = table_game(np.random.default_rng(seed).normal(size=1 << players))
    sampled = sampled_shares(worth, players, 400, 0)
    assert (abs(sampled.values - exact_shares(worth, players).values) <= 4 * sampled.standard_errors).all()


def test_the_standard_error_is_the_sample_deviation_over_the_root_of_the_orders():
    sampled = sampled_shares(table_game(np.array([0.0, 0, 0, 1])), 2, 50, 0)  # whoever comes last gets 1
    share = sampled.values[0]
    assert 0 < share < 1
    assert sampled.standard_errors == close([np.sqrt(share * (1 - share) / 49)] * 2)
