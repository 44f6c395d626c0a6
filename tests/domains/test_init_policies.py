"""What `init` writes fits the policy and the environment that it was given."""

import gzip

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from stache_verify import InputError, prove
from stache_verify.domains.drafting import ranges
from stache_verify.tasks.init import init
from tests.domains.test_init import drafted, ends, saved

ANYTHING = [{"name": "acts", "always": "action >= 0"}]


class Ladder(gymnasium.Env):
    """Action 1 climbs a rung, and the others fall to the ground."""

    action_space = spaces.Discrete(8)
    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, rung=1.0, label="", wet=False):
        self.rung = rung

    def reset(self, *, seed=None, options=None):
        self.height = 0.0
        return self.seen(), {}

    def step(self, action):
        self.height = self.height + self.rung if action == 1 else 0.0
        return self.seen(), 0.0, False, False, {}

    def seen(self):
        return np.array([self.height], np.float32)


class DictLadder(Ladder):
    observation_space = spaces.Dict(
        [("the height", Ladder.observation_space), ("gear", spaces.Discrete(3)), ("lamps", spaces.MultiBinary(2))]
    )

    def seen(self):
        return {"the height": super().seen(), "gear": 1, "lamps": np.array([0, 1], np.int8)}


@pytest.fixture(autouse=True)
def ladders(monkeypatch):
    monkeypatch.setattr(ranges, "ROLLOUT_STEPS", 210)
    for env in (Ladder, DictLadder):
        register(monkeypatch, f"{env.__name__}-v0", env)


def register(monkeypatch, name, make):
    monkeypatch.setitem(
        gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, make, max_episode_steps=200)
    )


def climber(path, env, kind="MlpPolicy"):
    model = PPO(
        kind,
        gymnasium.make(env) if isinstance(env, str) else env,
        policy_kwargs={"net_arch": []},
        n_steps=8,
        batch_size=8,
        n_epochs=1,
    )
    if isinstance(env, VecNormalize):
        model.learn(8)
    with torch.no_grad():
        model.policy.action_net.weight[:], model.policy.action_net.bias[:] = 0, torch.eye(8)[1]
    model.save(path)
    return path


@pytest.mark.parametrize(("env", "kind"), [("Ladder-v0", "MlpPolicy"), ("DictLadder-v0", "MultiInputPolicy")])
def test_the_policy_takes_the_file_and_its_own_runs_are_in_range(tmp_path, env, kind):
    policy = climber(tmp_path / "m.zip", env, kind)
    assert ends(drafted(tmp_path, env)[0].space.factors[0])[1] < 100
    for options in ({}, {"env": env}):
        domain, text = drafted(tmp_path, policy, force=True, **options)
        assert prove(policy, domain, ANYTHING).status == "proved"
    assert ends(domain.space.factors[0])[1] >= 200 and "rollouts with the policy" in text


@pytest.mark.parametrize(
    ("declared", "least", "most"),
    [(50, 200, 300), (10**6, 200, 300), (1000, 1000, 1000)],
    ids=["passed", "far too wide", "fitting"],
)
def test_finite_bounds_give_way_to_the_policys_runs_where_they_mislead(tmp_path, monkeypatch, declared, least, most):
    monkeypatch.setattr(Ladder, "observation_space", spaces.Box(0, declared, (1,)))
    assert ends(drafted(tmp_path, "Ladder-v0")[0].space.factors[0]) == (0, declared)
    domain, text = drafted(tmp_path, climber(tmp_path / "m.zip", "Ladder-v0"), env="Ladder-v0", force=True)
    low, high = ends(domain.space.factors[0])
    assert low == 0 and least <= high <= most and ("The declared bounds" in text) == (high != declared)


def test_a_normalised_policy_is_run_with_its_statistics(tmp_path, caplog):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Ladder-v0")]))
    policy = climber(tmp_path / "m.zip", env)
    env.save(tmp_path / "stats.pkl")
    assert "rollouts with random" in init(policy, env="Ladder-v0") and "--vecnormalize" in caplog.text
    domain, _ = drafted(tmp_path, policy, env="Ladder-v0", vecnormalize=tmp_path / "stats.pkl")
    assert ends(domain.space.factors[0])[1] >= 200


def test_an_exported_network_of_several_inputs_takes_its_file(tmp_path):
    class Two(torch.nn.Module):
        def forward(self, speed, place):
            return torch.cat((speed, place), 1)

    inputs, names = (torch.zeros(1, 1), torch.zeros(1, 2)), ["speed", "place"]
    torch.onnx.export(Two(), inputs, tmp_path / "m.onnx", input_names=names, dynamo=False)
    domain, _ = drafted(tmp_path, tmp_path / "m.onnx")
    assert prove(tmp_path / "m.onnx", domain, ANYTHING).status == "proved"
    (tmp_path / "m.onnx.gz").write_bytes(gzip.compress((tmp_path / "m.onnx").read_bytes()))
    assert "shape = {speed = [1], place = [2]}" in init(tmp_path / "m.onnx.gz", policy_output=0)


def test_an_agent_with_another_range_of_controls_needs_its_rescaling(tmp_path):
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}).save(policy := tmp_path / "m.zip")
    for options in ({}, {"env": "Pendulum-v1"}, {"rescale_actions": "-3..3"}):
        with pytest.raises(InputError, match=r"--rescale-actions -2\.\.2"):
            init(policy, **options)
    assert "-2 to 2" in init(policy, plant=True, rescale_actions="-2..2").replace("\n# ", " ")


def test_another_dict_than_the_policys_is_refused(tmp_path):
    path = saved(tmp_path / "m.zip", spaces.Dict({"depth": Ladder.observation_space}), Ladder.action_space)
    with pytest.raises(InputError, match="trained on"):
        init(path, env="DictLadder-v0")


@pytest.mark.parametrize(("dtype", "high", "real"), [(np.float32, 400, True), (np.int32, 400, False)])
def test_whole_values_are_declared(tmp_path, dtype, high, real):
    path = saved(tmp_path / "m.zip", spaces.Box(0, high, (1,), dtype), spaces.Discrete(2))
    (factor,) = drafted(tmp_path, path)[0].space.factors
    assert factor.denominator == 1 and (factor.measured, factor.discrete) == (real, not real)


def test_the_environments_arguments_stay_in_the_file(tmp_path):
    given = {"rung": 0.25, "label": 'a "b"', "wet": True}
    assert drafted(tmp_path, "Ladder-v0", env_args=given)[0].env_args == given
    assert drafted(tmp_path, "FrozenLake-v1", env_args={"map_name": "8x8"}, force=True)[0].env_args["map_name"] == "8x8"
    given = {"sutton_barto_reward": True, "max_episode_steps": 50}
    assert drafted(tmp_path, "CartPole-v1", env_args=given, plant=True, force=True)[0].plant.env.keywords == given
    with pytest.raises(InputError, match="cannot hold the environment's argument None"):
        init("Ladder-v0", env_args={"label": None})


def test_a_plant_whose_equations_do_not_fit_its_arguments_is_refused(monkeypatch):
    def make(integrator="euler"):
        env = CartPoleEnv()
        env.kinematics_integrator = integrator
        return env

    register(monkeypatch, "CartPole-v9", make)
    assert "[plant]" in init("CartPole-v9", plant=True)
    with pytest.raises(InputError, match="do not fit CartPole-v9"):
        init("CartPole-v9", env_args={"integrator": "semi-implicit"}, plant=True)
