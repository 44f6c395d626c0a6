"""Logs and rollouts: the policy on a row's own values."""

import gymnasium
import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, audit
from stache_verify.report.exports.junit import cases
from stache_verify.report.views.audit import grid_notice, log_text


def dial(**options):
    return Domain([Factor.numerical("x", 0, 1, 0.25)], actions=["off", "on"], **options)


def threshold(x):
    return int(x[0] > 0.3)


def test_rows_are_compared_unrounded():
    rows = {"x": [0.35, 0.35, 0.2, 0.5, 1.5, 1.5], "action": ["on", "off", "off", "", "on", "off"]}
    result = audit(threshold, dial(), states=rows)
    assert (result.status, result.rows, result.states) == ("violated", 6, 2)
    assert (result.log_mismatches, result.rounding_flips, result.outside, result.uncompared) == (2, 2, 2, 1)
    assert result.mismatches[0].to_dict() == {"line": 2, "episode": None, "step": None} | {
        "state": {"x": 0.35},
        "logged": "off",
        "action": "on",
    }
    assert result.brittle[0].visits == 3


def test_a_log_without_actions_has_no_mismatch_count():
    result = audit(threshold, dial(), states=[[0.35]])
    assert (result.status, result.log_mismatches, result.rounding_flips) == ("proved", None, 1)


def test_findings_point_into_the_log(tmp_path):
    (log := tmp_path / "log.csv").write_text("episode,x,action\n7,0.9,on\n=A1,0.35,on\n\n=A1,0.34,off\n")
    result = audit(threshold, dial(), states=log)
    assert str(result.mismatches[0].place) == "line 5 (episode =A1, step 1)"
    assert result.to_dict()["brittle"][0]["line"] == 3
    assert "The grid misleads" in grid_notice(result)
    result.save_csv(tmp_path / "out.csv")
    rows = [line.split(",")[-4:] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert rows == [["line", "episode", "step", "mismatched_lines"], ["3", "'=A1", "0", "5"], ["2", "7", "0", ""]]


def test_actions_under_another_heading_are_named(caplog):
    result = audit(threshold, dial(), states={"x": [0.0], "Action taken": ["on"]})
    assert (result.log_mismatches, result.ignored_columns, grid_notice(result)) == (None, ("Action taken",), "")
    assert "No action was compared" in caplog.text and "Action taken" in caplog.text


def test_an_invalid_row_is_never_shown_to_the_policy():
    seen = []
    domain = dial(valid="x < 0.6")
    result = audit(lambda x: seen.append(x[0]) or 0, domain, states={"x": [0.9, 0.1], "action": [1, 0]})
    assert (result.outside, result.uncompared, result.log_mismatches) == (1, 1, 0)
    assert max(seen) < 0.6


def test_a_table_is_compared_only_on_the_grid(caplog):
    result = audit(np.array([0, 0, 1, 1, 1]), dial(), states={"x": [0.35, 0.5, 1.0], "action": [1, 1, 0]})
    assert (result.log_mismatches, result.uncompared) == (1, 1)
    assert "could not be compared" in caplog.text


def test_an_encoder_that_needs_whole_numbers_gets_only_those():
    factors = [Factor.numerical("x", 0, 1, 0.25), Factor.numerical("gear", 0, 3)]
    domain = Domain(factors, lambda state: np.array([state["x"], state["gear"]], np.float32), actions=2)
    result = audit(threshold, domain, states={"x": [0.35] * 3, "gear": [1, 1.5, 2], "action": [1, 1, 0]})
    assert (result.log_mismatches, result.uncompared) == (1, 1)


def test_a_policy_that_fails_outside_the_domain_is_still_audited():
    result = audit(lambda x: [0, 0, 1, 1, 1][int(4 * x[0])], dial(), states={"x": [7, 0], "action": [1, 0]})
    assert (result.status, result.outside, result.uncompared) == ("proved", 1, 1)


@pytest.mark.parametrize("tolerance", [None, "x=0.1"])
@pytest.mark.parametrize(
    ("rows", "message"), [([[3.0], [-1.0]], "all 2 rows are outside the domain.* x=3"), ({"x": []}, "has no rows")]
)
def test_an_audit_of_no_row_is_refused(rows, message, tolerance):
    with pytest.raises(InputError, match=message):
        audit(threshold, dial(), states=rows, tolerance=tolerance)


def test_rollouts_wholly_outside_are_refused():
    domain = Domain([Factor.numerical(name, 5, 6, 0.5) for name in ("x", "speed")], actions=3)
    with pytest.raises(InputError, match="all 200 rows are outside"):
        audit(lambda x: 1, domain, env="MountainCar-v0", episodes=1)


def test_actions_of_which_none_can_be_compared_do_not_pass(tmp_path):
    result = audit(np.array([0, 0, 1, 1, 1]), dial(), states={"x": [0.35, 0.6], "action": [1, 0]})
    assert (result.status, result.uncompared) == ("unknown", 2)
    assert [case.status for case in cases(result)] == ["unknown", "unknown"]
    assert log_text(result) == "No logged action was compared."


def test_a_spent_budget_gives_shares_of_the_rows_that_were_tried():
    result = audit(threshold, dial(), states={"x": [0.35] * 10_000, "action": [1] * 10_000}, max_queries=300)
    assert (result.status, result.rounding_flips, result.rounded_rows) == ("unknown", 299, 299)
    assert "100% of the 299 rows that were tried" in grid_notice(result)
    assert "of the 299 compared. 9,701 rows could not be compared" in log_text(result)


def test_an_enumeration_says_that_the_checker_does_not_confirm_it():
    result = audit(threshold, dial())
    assert result.method == "enumeration" and "The checker does not confirm them" in result.assumptions[-1]


def balance(x):
    return int(x[2] + 0.1 * x[3] + x[0] / 100 > 0)


def test_rollouts_act_on_the_real_observation(tmp_path):
    factor = '[[factor]]\nname = "{}"\ntype = "numerical"\nlow = -1\nhigh = 1\nstep = 0.25\n'
    items = '[observation]\nencoding = "vector"\nitems = [0.0, "velocity", "angle", "spin"]\n'
    path = tmp_path / "pole.toml"
    path.write_text(
        'actions = ["left", "right"]\n' + "".join(map(factor.format, ["spin", "angle", "velocity"])) + items
    )
    result = audit(balance, path, env="CartPole-v1", episodes=2, seed=5)
    env, returns, visited = gymnasium.make("CartPole-v1"), [], set()
    for seed in (5, 6):
        observation, done = env.reset(seed=seed)[0], False
        returns.append(0)
        while not done:
            if np.abs(observation[1:]).max() <= 1:
                visited.add(tuple(np.floor(observation[1:] * 4 + 0.5)))
            observation, reward, *ends, _ = env.step(balance(observation))
            returns[-1], done = returns[-1] + reward, any(ends)
    assert (result.over, result.returns, result.states) == ("rollouts", tuple(returns), len(visited))
    assert result.rows == sum(returns)
    assert result.rounding_flips > 0


def test_an_endless_episode_is_cut_off():
    result = audit(np.zeros(48, int), "CliffWalking-v1", over="rollouts", episodes=1)
    assert (result.returns, result.states) == ((-1000.0,), 4)
    assert any("cut off" in text for text in result.assumptions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "reachble"}, "Did you mean 'reachable'"),
        ({"over": "reachable"}, "needs dynamics"),
        ({"over": "rollouts"}, "--env"),
        ({"over": "reachable", "states": [[0.0]]}, "Several scopes"),
        ({"env": "CartPole-v1", "states": [[0.0]]}, "Several scopes"),
        ({"env": "CartPole-v1"}, "is not that of the domain"),
        ({"env": "MountainCar-v0"}, "actions are Discrete"),
        ({"env": "Nothing-v0"}, "cannot make"),
        ({"episodes": 0}, "--episodes is 0"),
        ({"seed": -1}, "--seed is -1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        audit(threshold, dial(), **options)
