"""An agent that was trained under RescaleAction is refused until its rescaling is stated, and then proved with it."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, TD3

import stache_verify as sv
from stache_verify.tasks.init import init

FACTORS = [sv.Factor.numerical("angle", -3, 3, 0.5), sv.Factor.numerical("spin", -8, 8, 0.5)]
ITEMS = ["cos(angle)", "sin(angle)", "spin"]
PLANT = {
    "env": "Pendulum-v1",
    "initial": {"angle": [-1, 1], "spin": [-1, 1]},
    "slack": 1e-7,
    "let": {"turning": "clip(spin + 0.05 * (15 * sin(angle) + 3 * clip(torque, -2, 2)), -8, 8)"},
    "next": {"angle": "angle + 0.05 * turning", "spin": "turning"},
}


def pendulum(**declared):
    return sv.Domain(FACTORS, items=ITEMS, controls=["torque"], **declared)


def rescaled():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def trained_in(env):
    model = TD3("MlpPolicy", env, policy_kwargs={"net_arch": []}, buffer_size=1)
    model.actor.mu[0].load_state_dict({"weight": torch.tensor([[0, -3, -0.5]]), "bias": torch.zeros(1)})
    return model


@pytest.fixture(scope="module")
def agent():
    return trained_in(rescaled())


def at_most(limit):
    return [{"name": "p", "always": f"torque <= {limit}", "over": "reals"}]


@pytest.mark.parametrize("declared", [{"plant": PLANT}, {"env": "Pendulum-v1"}, {"name": "Pendulum-v1"}])
def test_a_domain_that_stands_for_the_environment_refuses_it(agent, declared):
    with pytest.raises(sv.InputError, match=r"range over -1\.\.1, but .* takes -2\.\.2.*--rescale-actions -2\.\.2"):
        sv.prove(agent, pendulum(**declared), at_most(1.5))


def test_rollouts_and_comparisons_refuse_it(agent):
    with pytest.raises(sv.InputError, match="RescaleAction"):
        sv.simulate(agent, pendulum(), env="Pendulum-v1")
    with pytest.raises(sv.InputError, match="RescaleAction"):
        sv.audit(agent, pendulum(), over="rollouts", env="Pendulum-v1", action_tolerance=0.1)
    with pytest.raises(sv.InputError, match="RescaleAction"):
        sv.diff(agent, trained_in("Pendulum-v1"), pendulum(), action_tolerance=0.1)


def test_the_stated_rescaling_is_proved_and_certified(agent):
    domain = pendulum(name="Pendulum-v1")
    assert sv.prove(agent, domain, at_most(1.5), rescale_actions="none").status == "proved"
    assert sv.prove(agent, domain, at_most(1.5), rescale_actions="-2..2").status == "violated"
    proof = sv.prove(agent, pendulum(), at_most(2), rescale_actions="-2..2")
    assert proof.status == "proved" and any("from -1..1 to -2..2" in text for text in proof.assumptions)
    assert sv.check(proof, agent, rescale_actions="-2..2").status == "accepted"
    for other in (None, "-3..3"):
        assert sv.check(proof, agent, rescale_actions=other).status == "rejected"


def test_the_controls_are_those_of_the_wrapper(agent):
    env = gymnasium.make("Pendulum-v1")
    env.action_space = gymnasium.spaces.Box(-0.3, 1.7)
    wrapper = gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    policy = sv.load_policy(agent, rescale_actions="-0.3..1.7")
    for row in np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32):
        assert policy.evaluate(row[None]).controls[0] == wrapper.action(agent.predict(row, deterministic=True)[0])


def test_an_environment_that_rescales_gives_the_same_return(agent):
    wrapped = sv.simulate(agent, pendulum(env=rescaled), episodes=1)
    stated = sv.simulate(agent, pendulum(), env="Pendulum-v1", episodes=1, rescale_actions="-2..2")
    assert wrapped.mean_return == stated.mean_return


@pytest.mark.parametrize("ranges", ["2", "2..-2", "0..inf", "a..b", "-2..2,0..1", "0..1e-44", "-1..1..2"])
def test_bad_ranges_are_refused(agent, ranges):
    with pytest.raises(sv.InputError, match="ange"):
        sv.load_policy(agent, rescale_actions=ranges)


def test_an_agent_with_rescaled_observations_is_refused_until_they_are_stated(tmp_path, monkeypatch):
    def wrapped():
        return gymnasium.wrappers.RescaleObservation(gymnasium.make("MountainCar-v0"), np.float32(-1), np.float32(1))

    PPO("MlpPolicy", wrapped(), policy_kwargs={"net_arch": []}, seed=0).save(agent := tmp_path / "agent.zip")
    text, domain = init("MountainCar-v0", plant=True), tmp_path / "car.toml"
    spec = [{"name": "left", "always": "position <= 0", "over": "reachable", "within": 2}]
    domain.write_text(text)
    init("MountainCar-v0", grid := tmp_path / "grid.toml")
    for refused in (
        lambda: sv.prove(agent, domain, spec),
        lambda: sv.explain(agent, grid, [0, 0]),
        lambda: sv.simulate(agent, grid, env="MountainCar-v0", episodes=1),
        lambda: init(agent, env="MountainCar-v0", plant=True),
    ):
        with pytest.raises(sv.InputError, match="RescaleObservation"):
            refused()

    items = 'items = ["(position + 0.3) / 0.9", "velocity / 0.07"]'
    domain.write_text(text.replace('env = "MountainCar-v0"', "").replace('encoding = "vector"', items))
    assert sv.prove(agent, domain, spec).status == "proved"
    monkeypatch.setitem(gymnasium.registry, "Wrapped-v0", gymnasium.envs.registration.EnvSpec("Wrapped-v0", wrapped))
    init(agent, grid, env="Wrapped-v0", force=True)
    assert sv.simulate(agent, grid, env="Wrapped-v0", episodes=1).mean_return == -200


def test_the_means_of_an_rllib_export_are_refused_until_their_rescaling_is_stated(tmp_path):
    layer, path = torch.nn.Linear(3, 2), tmp_path / "net.onnx"
    layer.load_state_dict({"weight": torch.zeros(2, 3), "bias": torch.tensor([0.75, -1])})
    torch.onnx.export(layer, (torch.zeros(1, 3),), path, output_names=["output"], dynamo=False)
    domain, spec = pendulum(name="Pendulum-v1"), [{"name": "gentle", "always": "torque <= 1"}]
    prove = partial(sv.prove, path, domain, spec, policy_output="output:means")
    for refused in (prove, partial(init, path, env="Pendulum-v1", policy_output="output:means")):
        with pytest.raises(sv.InputError, match=r"--rescale-actions -2\.\.2"):
            refused()
    assert prove(rescale_actions="-2..2").status == "violated"
    assert prove(rescale_actions="none").status == "proved"
