"""`simulate` runs the plant that it is given, and passes no horizon that it did not run."""

import gymnasium
import numpy as np
import pytest

import stache_verify as sv
from stache_verify.cli.main import run
from stache_verify.runtime import limits
from stache_verify.tasks.common import player

H = [sv.Factor.numerical("h", -1, 1, real=True)]


def tried(domain, policy=lambda o: [0.0], episodes=2, options=None, **prop):
    spec = [{"name": "p", "over": "reachable", **prop}]
    return sv.simulate(policy, domain, episodes=episodes, spec=spec, **(options or {}))


def plant(following, start=0, **more):
    return sv.Domain(H, controls=["u"], plant={"initial": {"h": start}, "next": {"h": following}, **more})


class Counter(gymnasium.Env):
    """h counts the steps, a hair above each whole number."""

    observation_space, action_space = gymnasium.spaces.Box(0, 99), gymnasium.spaces.Box(-1, 1)

    def __init__(self, truncates=None, terminates=None, reward=1):
        self.truncates, self.terminates, self.reward = truncates, terminates, reward

    def reset(self, seed=None, options=None):
        self.state = np.array([1e-10])
        return np.float32(self.state), {}

    def step(self, action):
        self.state = self.state + 1
        steps = round(self.state[0])
        return np.float32(self.state), self.reward, steps == self.terminates, steps == self.truncates, {}


@pytest.fixture
def counted(monkeypatch):
    """Tries a property on a Counter with a time limit of 5 steps."""
    spec = gymnasium.envs.registration.EnvSpec("Counter-v0", Counter, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, "Counter-v0", spec)

    def simulate(arguments=None, declared=None, **prop):
        domain = sv.Domain(H, controls=["u"], **(declared or {}))
        return tried(domain, options={"env": "Counter-v0", "env_args": arguments}, **prop)

    return simulate


@pytest.mark.parametrize(
    ("arguments", "prop", "status"),
    [
        ({}, {"always": "h < 9"}, "tested"),
        ({}, {"always": "h < 9", "within": 8}, "tested"),
        ({}, {"always": "h < 9", "within": 9}, "violated"),
        ({}, {"always": "h < 9 or u > 1", "within": 9}, "violated"),
        ({}, {"eventually": "h > 9"}, "violated"),
        ({}, {"eventually": "h > 9", "within": 20}, "tested"),
        ({"truncates": 3}, {"always": "h < 9", "within": 9}, "unknown"),
        ({"truncates": 3}, {"eventually": "h > 9", "within": 20}, "unknown"),
        ({"terminates": 7}, {"eventually": "h > 9", "within": 20}, "violated"),
    ],
)
def test_a_horizon_is_run_past_the_time_limit_or_left_unknown(counted, arguments, prop, status):
    result = counted(arguments, **prop)
    assert (result.status, result.mean_return) == (status, arguments.get("truncates", 5))


def test_episodes_that_terminate_are_reported(counted):
    result = counted({"terminates": 3}, always="h < 9", within=50)
    assert (result.status, result.properties[0].ended, result.properties[0].ended_within) == ("tested", 2, 3)
    assert "2 episodes terminated within 3 steps" in result._repr_html_()


def test_the_state_is_judged_and_not_its_float32_observation(counted):
    assert counted(always="h <= 5").properties[0].state == {"h": pytest.approx(5 + 1e-10, abs=1e-13)}


def test_the_arguments_of_the_domain_reach_the_environment(counted):
    declared = {"env_args": {"reward": 3}}
    assert counted(declared=declared, always="true").mean_return == 15
    assert counted({"reward": 2}, declared, always="true").mean_return == 10


def test_a_plant_has_its_own_starts_and_disturbances():
    assert tried(plant("h", [0.5, 0.6]), always="0.5 <= h <= 0.6", within=3).status == "tested"
    gusty = plant("gust", disturbance={"gust": [-0.5, 0.5]})
    assert tried(gusty, always="abs(h) <= 0.5", within=50).status == "tested"
    first = tried(gusty, options={"seed": 4}, always="abs(h) <= 0.45", within=200).properties[0]
    again = tried(gusty, episodes=1, options={"seed": 4}, always="abs(h) <= 0.45", within=200).properties[0]
    assert (first.failures, first.step, first.state) == (2, again.step, again.state)


def test_an_environment_gives_the_rewards_of_the_plants_own_run(counted):
    equations = {"plant": {"initial": {"h": -2}, "next": {"h": "h + 1"}}}
    result = counted({"terminates": 1}, equations, always="h < 3")
    assert (result.plant, result.mean_return, result.properties[0].step) == (True, 3, 5)
    equations["plant"]["next"] = {"h": "h"}
    with pytest.raises(sv.InputError, match="does not fit the environment of --env"):
        counted({}, equations, always="h < 3")


def test_a_plants_angle_is_not_wrapped(tmp_path):
    run(["init", "Pendulum-v1", "--plant", "-o", str(tmp_path / "d.toml")])
    test = tried(tmp_path / "d.toml", lambda o: [2 * np.sign(o[2])], 1, always="abs(angle) <= 7").properties[0]
    assert abs(test.state["angle"]) > 7


@pytest.mark.parametrize(
    ("following", "prop", "why"),
    [
        ("1 / h", {"always": "h <= 1", "within": 5}, "no usable state at step 1"),
        ("h - 1", {"always": "not sqrt(h) > 1", "within": 5}, "has no value"),
        ("h", {"always": "h <= 1", "within": 10**9}, "given up"),
        ("h", {"eventually": "h > 1"}, "given up"),
    ],
)
def test_a_run_that_decides_nothing_is_unknown(following, prop, why, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "WITNESS_STEPS", 20)
    monkeypatch.setattr(player, "HORIZON", 10)
    result = tried(plant(following), **prop)
    assert (result.status, result.properties[0].undecided, result.mean_return) == ("unknown", 2, None)
    result.save_junit(tmp_path / "j.xml")
    assert why in (tmp_path / "j.xml").read_text() and why in result._repr_html_()


def test_a_plant_without_rewards_prices_no_fault():
    with pytest.raises(sv.InputError, match="gives no rewards"):
        sv.simulate(lambda o: [0.0], plant("h"), tolerance="h=0.1")


@pytest.mark.parametrize(
    ("following", "ends", "always", "status"),
    [
        ("h + 0.1", "h >= 1", "h <= 1.05", "unknown"),  # in float64 it misses the end, and breaks the property
        ("h + 0.1", "h >= 0.95", "h < 1", "unknown"),  # in float64 it stays a hair below 1
        ("h + 0.1", "h >= 0.95", "h <= 1.05", "tested"),
        ("h + 0.125", "h >= 1", "h <= 1 and u == 0", "tested"),
        ("h + 0.125", "h >= 1", "h < 1", "violated"),
    ],
)
def test_rounding_decides_no_property(following, ends, always, status):
    assert tried(plant(following, ends=ends), always=always, within=20).status == status
