"""`simulate` on environments so small that every figure can be worked out by hand."""

import json
import sys
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from scipy import stats

import stache_verify as sv
from stache_verify.cli.main import run
from stache_verify.tasks.simulate.statistics import interval, rate_at_least, rate_at_most


class Ramp(gymnasium.Env):
    """x starts at the seed's last digit and rises by 1 for three steps. The reward is the action."""

    observation_space = gymnasium.spaces.Box(-99, 99, (2,))

    def __init__(self, actions=None, length=3):
        self.action_space, self.length = actions or gymnasium.spaces.Discrete(2), length

    def reset(self, seed=None, options=None):
        self.x, self.steps = seed % 10, 0
        return np.float32([self.x, 7]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.steps = self.x + 1, self.steps + 1
        return np.float32([self.x, 7]), float(np.sum(action)), self.steps == self.length, False, {}


def ramp(space=None, **declared):
    factors = [sv.Factor.numerical("x", 0, 12, 0.5), sv.Factor.numerical("y", 0, 9, real=False)]
    return sv.Domain(factors, env=lambda: Ramp(space), **(declared or {"actions": ["rest", "push"]}))


def from_five(observation):
    return int(observation[0] >= 5)


def tried(**prop):
    return sv.simulate(from_five, ramp(), episodes=10, spec=[{"name": "p", **prop}]).properties[0]


@pytest.mark.parametrize(
    ("prop", "failures", "seed", "step"),
    [
        ({"always": "x <= 12"}, 0, None, None),
        ({"always": "x <= 10"}, 2, 8, 3),  # the state in which the episode ends counts
        ({"always": "x <= 10 or action == 'rest'"}, 1, 9, 2),  # but no action is taken in it
        ({"always": "action == 'rest'", "when": "x == 6"}, 3, 4, 2),
        ({"eventually": "x >= 5"}, 2, 0, 3),
        ({"eventually": "x >= 5", "within": 1}, 4, 0, 1),
        ({"eventually": "action == 'push'"}, 3, 0, 2),
    ],
)
def test_failures_are_counted_by_episode(prop, failures, seed, step):
    test = tried(**prop)
    assert (test.failures, test.seed, test.step) == (failures, seed, step)
    assert test.status == ("failed" if failures else "passed")


def test_a_probability_is_decided_only_when_the_sample_decides_it():
    assert tried(eventually="x >= 5", at_least=0.4).status == "passed"
    assert tried(eventually="x >= 5", at_least=0.9).status == "unknown"  # 2 of 10 may be chance at 10%
    assert tried(eventually="x >= 5", at_least=0.99).status == "failed"


def test_a_scope_that_is_never_entered_is_no_pass():
    test = tried(always="false", when="x > 20")
    assert (test.episodes_in_scope, test.status) == (0, "unknown")


@pytest.mark.parametrize("noise", [{"tolerance": {"x": 3}}, {"noise": 8, "freeze": ["y"]}])
def test_a_property_with_noise_gets_misread_episodes_that_its_seed_replays(noise):
    spec = [{"name": "p", "when": "x >= 5", "always": "action == 'push'"}]
    assert sv.simulate(from_five, ramp(), episodes=10, spec=spec).status == "tested"
    first = sv.simulate(from_five, ramp(), episodes=20, spec=[spec[0] | noise]).properties[0]
    again = sv.simulate(from_five, ramp(), episodes=1, seed=first.seed, spec=[spec[0] | noise]).properties[0]
    assert first.failures and (again.step, again.state, again.action) == (first.step, first.state, "rest")


def test_each_fault_is_priced_on_the_same_seeds():
    result = sv.simulate(from_five, ramp(), episodes=10, tolerance="x=1,y=2")
    faults = {(fault.sensor, fault.fault): fault for fault in result.faults}
    assert result.mean_return == 1.8
    assert [faults["x", kind].mean_return for kind in ("high", "low", "stuck")] == [2.1, 1.5, 1.5]
    assert faults["x", "low"].drop_interval == pytest.approx(interval([0, 0, 0, 1, 1, 1, 0, 0, 0, 0]))
    assert all(faults["y", kind].drop_interval == (0, 0) for kind in ("high", "low", "noisy", "stuck"))
    assert [fault.drop for fault in result.faults] == sorted((fault.drop for fault in result.faults), reverse=True)


def test_a_fault_touches_one_sensor_and_whole_steps_stay_in_range():
    seen = set()
    sv.simulate(lambda o: seen.add((o[0] % 1, o[1])) or 0, ramp(), episodes=9, tolerance="y=3")
    assert {y for _, y in seen} == {4, 5, 6, 7, 8, 9} and {x for x, _ in seen} == {0}
    with pytest.raises(sv.InputError, match="y moves in whole steps"):
        sv.simulate(from_five, ramp(), tolerance="y=0.5")


@pytest.mark.parametrize("scale", ["", "1e30 * "])
def test_controls_are_played_and_judged_beside_the_state(scale):
    domain = ramp(gymnasium.spaces.Box(-9, 9, (1,), float), controls=["push"])
    spec = [{"name": "p", "always": f"{scale}(push - 0.25 * x) <= {scale}2"}]
    result = sv.simulate(lambda o: [o[0] / 2], domain, episodes=10, spec=spec, tolerance="x=1")
    test = result.properties[0]
    assert (result.mean_return, test.failures, test.seed, test.action) == (8.25, 3, 7, {"push": 4.5})
    assert {fault.fault: fault.drop for fault in result.faults}["low"] == 1.5


def test_heads_and_scores_are_judged():
    domain = ramp(gymnasium.spaces.MultiDiscrete([2, 3]), actions={"gear": 2, "pedal": ["off", "half", "full"]})
    spec = [{"name": "p", "always": "pedal != 'full'"}]
    result = sv.simulate(lambda o: [1, 2 * from_five(o)], domain, episodes=10, spec=spec)
    assert (result.mean_return, result.properties[0].action) == (6.6, {"gear": 1, "pedal": "full"})
    spec = [{"name": "p", "always": "score('push') - score('rest') <= 3"}]
    for lowest in (False, True):
        result = sv.simulate(lambda o: np.array([5, o[0]]), ramp(), episodes=10, spec=spec, lowest=lowest)
        assert result.properties[0].failures == 3


def test_a_plant_gives_its_environment_and_real_expressions(tmp_path):
    run(["init", "Pendulum-v1", "--plant", "-o", str(tmp_path / "d.toml")])
    rules = {"never": "cos(angle) > 1", "at once": "sin(angle) ** 2 <= 1 and torque == 0.5"}
    spec = [{"name": name, "eventually": text} for name, text in rules.items()]
    result = sv.simulate(lambda o: [0.5], tmp_path / "d.toml", episodes=1, spec=spec, env_args={"max_episode_steps": 5})
    assert (result.env, [test.failures for test in result.properties]) == ("Pendulum-v1", [1, 0])


def test_an_audit_with_an_environment_ranks_sensors_by_cost_and_not_by_flips(tmp_path):
    def policy(observation):
        return int(observation[0] >= 5 or observation[1] >= 9)

    options = {"states": [[0, 8], [1, 8], [4.5, 0]], "tolerance": "x=1,y=1"}
    assert [each.sensor for each in sv.audit(policy, ramp(), **options).sensors] == ["y", "x"]
    result = sv.audit(policy, ramp(), episodes=10, **options)
    assert [(each.sensor, each.drop) for each in result.sensors] == [("x", 0.3), ("y", 0)]
    assert (result.rows, result.to_dict()["sensors"][0]["fault"]) == (3, "low")
    assert "What a faulty sensor costs" in result._repr_html_()


def test_a_table_is_misread_on_its_grid():
    table = np.eye(4)[[2, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]]
    result = sv.simulate(table, "FrozenLake-v1", env_args={"is_slippery": False}, episodes=2, tolerance="row=1")
    assert result.mean_return == 1 and {f.fault: f.mean_return for f in result.faults}["stuck"] == 0


def test_the_bounds_are_those_of_the_textbook():
    for failures, episodes in ((0, 30), (1, 200), (7, 9), (9, 9)):
        test = stats.binomtest(failures, episodes, alternative="less")
        assert rate_at_most(failures, episodes) == pytest.approx(test.proportion_ci().high)
        test = stats.binomtest(failures, episodes, alternative="greater")
        assert rate_at_least(failures, episodes) == pytest.approx(test.proportion_ci().low)
    assert interval([1, 2, 6]) == pytest.approx(tuple(stats.ttest_1samp([1, 2, 6], 0).confidence_interval()))
    assert interval([1]) is None


@pytest.mark.parametrize(("queries", "episodes"), [(2, 0), (20, 2)])
def test_a_budget_leaves_the_finished_episodes(queries, episodes, tmp_path):
    spec = [{"name": "p", "always": "x < 99"}]
    result = sv.simulate(from_five, ramp(), spec=spec, tolerance="x=1", max_queries=queries)
    assert (result.status, result.episodes, result.properties[0].episodes) == ("unknown", episodes, episodes)
    assert {fault.episodes for fault in result.faults} <= {1}
    result.save_report(tmp_path / "r.html")
    assert f"Stopped after {episodes} of 20" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("module", ["local_ramp", "local_ramp.py"])
def test_the_command_runs_an_environment_from_this_folder(module, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.delitem(sys.modules, "local_ramp", raising=False)
    monkeypatch.setitem(sys.modules, "the_ramp", sys.modules[__name__])
    monkeypatch.setitem(gymnasium.registry, "Ramp-v0", None)
    del gymnasium.registry["Ramp-v0"]
    (tmp_path / "local_ramp.py").write_text("import gymnasium, the_ramp\ngymnasium.register('Ramp-v0', the_ramp.Ramp)")
    (tmp_path / "p.py").write_text("def act(observation):\n    return 1\n")
    factor = '[[factor]]\nname = "{}"\ntype = "numerical"\nlow = 0\nhigh = 9\nreal = true\n'
    (tmp_path / "d.toml").write_text(f"actions = 2\n{factor.format('x')}{factor.format('y')}")
    (tmp_path / "s.toml").write_text('[[property]]\nname = "<low>"\nalways = "x < 7"\n')
    line = f"simulate p.py:act --domain d.toml --env {module}:Ramp-v0 --env-arg length=5 --spec s.toml --episodes 4"
    assert run(f"{line} --tolerance x=1 --junit j.xml --report r.html --figure f.svg".split()) == 1
    shown = capsys.readouterr().out
    assert "tested, not proved" in shown and "--seed 2 --episodes 1" in shown
    assert [case.get("name") for case in ElementTree.parse("j.xml").findall(".//failure/..")] == ["<low>"]
    assert "<low>" not in (tmp_path / "r.html").read_text()
    assert run(f"{line} --json".split()) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["mean_return"], found["properties"][0]["failures"]) == (5, 2)
