import json
from fractions import Fraction

import gymnasium
import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, load_domain
from stache_verify.domains.description import describes, needs_code, rebuild_domain
from stache_verify.domains.plant.plant import as_floats
from stache_verify.domains.plant.real import compare_with_env
from stache_verify.tasks.init import init

CLASSICS = ["CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Acrobot-v1"]
DRIFT = {"initial": {"x": [-1, 1]}, "next": {"x": "x + u"}}


def drafted(tmp_path, env_id, old="", new="", **options):
    text = init(env_id, plant=True, **options)
    assert old in text
    (tmp_path / "plant.toml").write_text(text.replace(old, new))
    return load_domain(tmp_path / "plant.toml")


def compare(domain):
    compare_with_env(domain.plant, domain.encoders["vector"])


def line(**plant):
    return Domain([Factor.numerical("x", -1, 1, real=True)], controls=["u"], plant=DRIFT | plant)


@pytest.mark.parametrize("env_id", CLASSICS)
def test_a_drafted_plant_follows_its_environment_from_its_own_resets(tmp_path, env_id):
    domain, env = drafted(tmp_path, env_id), gymnasium.make(env_id)
    compare(domain)
    plant, (low, high) = domain.plant, as_floats(domain.plant.initial)
    env.action_space.seed(1)
    for seed in range(3):
        env.reset(seed=seed)
        assert (low <= env.unwrapped.state).all() and (env.unwrapped.state <= high).all()
        for _ in range(40):
            before, action = np.array([env.unwrapped.state], float), env.action_space.sample()
            ended = env.step(action)[2]
            ours = plant.step(before, plant.answers(np.array([action])))
            assert np.abs(ours - env.unwrapped.state).max() <= plant.slack
            assert plant.ended(ours) == (ended and env_id != "CartPole-v1")  # there, to end is to fail
            if ended:
                break
    description = json.loads(json.dumps(domain.describe(), sort_keys=True))
    assert describes(rebuild_domain(description), description) is None


def test_an_argument_of_the_environment_enters_the_equations(tmp_path):
    compare(drafted(tmp_path, "Pendulum-v1", env_args={"g": 9.81}))
    with pytest.raises(InputError, match="differ from Pendulum-v1"):
        compare(drafted(tmp_path, "Pendulum-v1", "g = 9.81", "g = 10", env_args={"g": 9.81}))


@pytest.mark.parametrize(
    ("env_id", "old", "new", "message"),
    [
        ("MountainCar-v0", "0.0025", "0.002", r"differ from MountainCar-v0 at position=-0\.\d+,velocity=0 with action"),
        ("MountainCar-v0", "0 if p <= -1.2 and v < 0 else v", "v", "velocity = -0.0.* and it gives 0"),
        ("MountainCar-v0", "position >= 0.5", "position >= 0.55", "`ends` .* whose episode ends"),
        ("MountainCar-v0", '"coast", ', "", "The environment's actions are Discrete"),
        ("MountainCarContinuous-v0", "slack = 1e-07", "", "raise `slack`"),
        ("Pendulum-v1", '"cos(angle)", "sin(angle)"', '"sin(angle)", "cos(angle)"', "observation differs"),
    ],
)
def test_what_differs_from_the_environment_is_refused(tmp_path, env_id, old, new, message):
    with pytest.raises(InputError, match=message):
        compare(drafted(tmp_path, env_id, old, new))


def test_only_classic_control_has_a_plant_to_draft():
    with pytest.raises(InputError, match="no equations at hand for FrozenLake"):
        init("FrozenLake-v1", plant=True)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ({"start": {}}, "unknown key 'start'"),
        ({"initial": {}}, "says nothing of x"),
        ({"initial": {"x": [1, 0]}}, "Swap them"),
        ({"initial": {"x": [0, 1, 2]}}, "has 3 ends"),
        ({"initial": {"x": 0, "y": 0}}, "no factor 'y'"),
        ({"initial": {"x": float("nan")}}, "not a finite number"),
        ({"next": {"x": "x + wind"}}, r"`x` of \[plant.next\]: 'wind'"),
        ({"next": {"x": "x", "slack": 0}}, "Move it up"),
        ({"next": {"x": lambda state: 0}}, "give its text"),
        ({"let": {"a": "b", "b": "x"}}, r"`a` of \[plant.let\]"),
        ({"let": {f"a{i}": "x" for i in range(1001)}}, "limit is 1,000"),
        ({"let": {"u": "1"}}, "taken already"),
        ({"disturbance": {"x": [0, 1]}}, "taken already"),
        ({"ends": "u > 0"}, "`ends`"),
        ({"slack": -1}, "negative"),
        ({"env": "os:system"}, "without a module"),
        ({"env": "Pendulum-v1", "env_args": {"render_mode": "human"}}, "not a finite number"),
    ],
)
def test_a_faulty_plant_is_refused(plant, message):
    with pytest.raises(InputError, match=message):
        line(**plant)


def test_a_plant_from_python_is_data_unless_it_makes_its_own_environment():
    domain = line(disturbance={"wind": (0, 0.1)}, let={"z": "2 * wind", "a": "z + u"}, next={"x": "x + a"})
    assert domain.plant.disturbance == {"wind": (0, Fraction(1, 10))}
    assert domain.plant.step(np.array([[1.0]]), np.array([[2.0]]), np.array([[4.0]])) == 11
    assert not needs_code(domain.describe())
    assert needs_code(line(env=lambda: gymnasium.make("Pendulum-v1")).describe())


def test_dynamics_that_leave_the_grid_are_pointed_to_a_plant():
    domain = Domain([Factor.numerical("x", 0, 3)], actions=2, dynamics=lambda s, a: {"x": s["x"] / 3}, initial={"x": 1})
    with pytest.raises(InputError, match=r"\[plant\]"):
        domain.require_dynamics("This").step(np.array([[1]]), np.array([0]))
