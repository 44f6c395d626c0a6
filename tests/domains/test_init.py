import base64
import json
import pickle
import zipfile
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
import typer
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from stache_verify.cli.commands import init as init_command
from stache_verify.domains.drafting.ranges import round_grid
from stache_verify.domains.load import load_domain
from stache_verify.runtime.errors import InputError
from stache_verify.tasks.init import init
from tests.policies.test_networks import graph_file, node


def drafted(folder, source, **options):
    text = init(source, folder / "d.toml", **options)
    assert (folder / "d.toml").read_text(encoding="utf-8") == text
    return load_domain(folder / "d.toml"), text


def ends(factor):
    return factor.value(0), factor.value(factor.size - 1)


def saved(path, observations, actions):
    """The part of an SB3 zip that holds its spaces."""
    given = {"observation_space": observations, "action_space": actions}
    data = {key: {":serialized:": base64.b64encode(pickle.dumps(space)).decode()} for key, space in given.items()}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(data))
    return path


@given(st.integers(-9999, 9999), st.integers(1, 9999), st.integers(-8, 6))
def test_a_real_range_gets_about_forty_round_steps_through_zero(start, length, power):
    low, high = (Fraction(bound) * Fraction(10) ** power for bound in (start, start + length))
    first, last, step = round_grid(float(low), float(high))
    assert low - step < first <= low and high <= last < high + step
    assert (first / step).denominator == (last / step).denominator == 1
    assert 20 <= (last - first) / step <= 80


def test_infinite_bounds_come_from_rollouts_and_the_file_says_so(tmp_path, caplog):
    domain, text = drafted(tmp_path, "cartpole-v1")
    assert domain.space.names == ("x", "velocity", "angle", "spin")
    assert domain.action.labels == ("left", "right")
    assert ends(domain.space.factors[0]) == (-4.8, 4.8)
    assert all(2 < ends(domain.space.factors[i])[1] < 10 for i in (1, 3))
    assert all(factor.fractional and 25 <= factor.size <= 60 for factor in domain.space.factors)
    assert text.count("rollouts with random actions") == 2
    assert "velocity, spin" in caplog.text


@pytest.mark.parametrize("env_id", ["Taxi-v3", "FrozenLake-v1", "Blackjack-v1", "MiniGrid-DoorKey-5x5-v0"])
def test_a_builtin_is_written_with_its_own_space(tmp_path, env_id):
    assert drafted(tmp_path, env_id)[0].space.describe() == load_domain(env_id).space.describe()


def test_a_builtins_real_factors_get_about_forty_steps_too(tmp_path):
    path = saved(tmp_path / "m.zip", spaces.Box(-8, 8, (3,)), spaces.Discrete(11))
    factors = drafted(tmp_path, path, env="Pendulum-v1")[0].space.factors
    assert [ends(factor) for factor in factors] == [(-1, 1), (-1, 1), (-8, 8)]
    assert all(25 <= factor.size <= 60 for factor in factors)


def test_the_pendulum_has_an_angle_and_a_torque(tmp_path):
    env = gymnasium.make("Pendulum-v1")
    path = saved(tmp_path / "m.zip", env.observation_space, env.action_space)
    for source, options in (("pendulum-v1", {}), (path, {}), (path, {"env": "Pendulum-v1"})):
        domain, text = drafted(tmp_path, source, force=True, **options)
        assert (domain.space.names, domain.controls.names) == (("angle", "spin"), ("torque",))
        angle, spin = domain.space.floats(state := np.array([[3, 5]]))[0]
        np.testing.assert_allclose(domain.encoders["vector"].encode(state), [[np.cos(angle), np.sin(angle), spin]])
        assert "torque -2 to 2" in text.replace("\n#", "")


def test_each_kind_of_action_is_named(tmp_path):
    def returns(actions, observations=spaces.Box(0, 1, (2, 3))):  # noqa: B008
        return drafted(tmp_path, saved(tmp_path / "m.zip", observations, actions), force=True)[0]

    assert returns(spaces.MultiDiscrete([3, 2])).action.sizes == (3, 2)
    assert returns(spaces.MultiBinary(3)).action.sizes == (2, 2, 2)
    domain = returns(spaces.Box(-1, 1, (2,)))
    assert (domain.controls.names, domain.encoders["vector"].spec.shape) == (("control_0", "control_1"), (2, 3))
    assert returns(spaces.Box(-1, 1), spaces.Dict(control=spaces.Discrete(2))).controls.names == ("control_",)
    with pytest.raises(InputError, match="combinations"):
        returns(spaces.MultiBinary(30))


def test_an_onnx_file_gives_its_sizes_and_an_environment_the_rest(tmp_path):
    scores = graph_file(tmp_path / "scores.onnx", [node("MatMul", "x w")])
    domain, text = drafted(tmp_path, scores)
    assert (len(domain.space), domain.action.size, text.count("PLACEHOLDER")) == (4, 3, 4)
    squashed = graph_file(tmp_path / "squashed.onnx", [node("MatMul", "x w", "h"), node("Tanh", "h")])
    assert len(drafted(tmp_path, squashed, force=True)[0].controls.names) == 3
    with pytest.raises(InputError, match="output of size 3.*trained on"):
        init(scores, env="CartPole-v1")


def test_a_zip_is_recognised_by_its_spaces(tmp_path):
    env = gymnasium.make("MountainCar-v0")
    domain, text = drafted(tmp_path, saved(tmp_path / "model.zip", env.observation_space, env.action_space))
    assert [(factor.name, *ends(factor)) for factor in domain.space.factors] == [
        ("position", -1.2, 0.6),
        ("velocity", -0.07, 0.07),
    ]
    assert "looks like MountainCar-v0" in text
    taxi, _ = drafted(tmp_path, saved(tmp_path / "model.zip", spaces.Box(0, 1, (500,)), spaces.Discrete(6)), force=True)
    assert (taxi.space.size, list(taxi.encoders)) == (500, ["one_hot_index"])


def test_an_unknown_zip_gets_marked_placeholders_or_rollouts_of_a_named_environment(tmp_path):
    path = saved(tmp_path / 'odd "name".zip', spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))
    domain, text = drafted(tmp_path, path)
    assert (domain.name, text.count("PLACEHOLDER")) == ('odd "name"', 4)
    domain, text = drafted(tmp_path, path, env="CartPole-v1", force=True)
    assert "PLACEHOLDER" not in text and ends(domain.space.factors[2])[1] < 1
    with pytest.raises(InputError, match="trained on"):
        init(path, env="MountainCar-v0")


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        (spaces.Discrete(7), [("state", "categorical", 0, 6)]),
        (spaces.MultiDiscrete([5, 2]), [("obs_0", "numerical", 0, 4), ("obs_1", "categorical", 0, 1)]),
        (spaces.MultiBinary(1), [("obs_0", "categorical", 0, 1)]),
        (spaces.Box(-3, 200, (1,), np.int32), [("obs_0", "numerical", -3, 200)]),
        (spaces.Box(5, np.inf, (1, 1)), [("obs_0", "numerical", 5, 7)]),
        (
            spaces.Dict([("top speed", spaces.Box(0, 2, (1,))), ("action", spaces.Discrete(3))]),
            [("top_speed", "numerical", 0, 2), ("action_", "categorical", 0, 2)],
        ),
    ],
    ids=str,
)
def test_each_kind_of_space_becomes_factors(tmp_path, observations, expected):
    domain, _ = drafted(tmp_path, saved(tmp_path / "m.zip", observations, spaces.Discrete(3)))
    assert [(factor.name, factor.kind, *ends(factor)) for factor in domain.space.factors] == expected
    assert domain.action.size == 3


def test_what_a_file_cannot_describe_is_refused_with_the_way_round(tmp_path):
    image = saved(tmp_path / "m.zip", spaces.Box(0, 255, (3, 7, 7), np.uint8), spaces.Discrete(7))
    (tmp_path / "cut.zip").write_bytes(image.read_bytes()[:100])
    for source, says in (
        (image, "Python Domain"),
        ("MiniGrid-Fetch-5x5-N2-v0", "Python Domain"),
        (tmp_path / "cut.zip", "damaged"),
        ("Cartpol-v1", "CartPole"),
    ):
        with pytest.raises(InputError, match=says):
            init(source)


def test_the_command_prints_or_writes_and_overwrites_only_by_force(tmp_path):
    app, target = typer.Typer(), tmp_path / "d.toml"
    app.command()(init_command)
    printed = CliRunner().invoke(app, ["FrozenLake-v1", "--env-arg", "map_name=8x8"]).stdout
    assert "high = 7" in printed
    target.write_text("mine")
    refused = CliRunner().invoke(app, ["FrozenLake-v1", "-o", str(target)])
    assert "--force" in str(refused.exception) and target.read_text() == "mine"
    assert (
        CliRunner().invoke(app, ["FrozenLake-v1", "--env-arg", "map_name=8x8", "-o", str(target), "--force"]).exit_code
        == 0
    )
    assert target.read_text() == printed


@pytest.mark.parametrize("name", ["cartpole-ppo", "lunarlander-dqn", "mountaincar-ppo", "taxi-dqn-100"])
def test_published_zips_get_real_names(tmp_path, shared, name):
    domain, _ = drafted(tmp_path, shared / "policies" / f"{name}.zip")
    assert domain.name.lower().startswith(name.partition("-")[0])
    assert domain.action.labels
