import base64
import io
import itertools
import json
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict
from importlib import resources

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TRPO, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from stache_verify.policies.formats.function import batched
from stache_verify.policies.formats.sb3.weights import ACTIVATIONS
from stache_verify.policies.load import load_policy
from stache_verify.policies.oracle.near_ties import NearTieGuard
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.factor import action_factor
from stache_verify.space.observation import ObservationSpec, count, take
from stache_verify.tables.torch_weights import SavedTensor
from tests.policies.support import GRID, VECTOR, Toy, WritesAFile, assert_reads, bound, box, exact_scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)


def make(algorithm=PPO, space=None, policy="MlpPolicy", env=None, settings=None, **kwargs):
    """With weights spread widely enough that the action varies."""
    settings = (settings or {}) | ({"buffer_size": 8} if issubclass(algorithm, OffPolicyAlgorithm) else {})
    kwargs |= {} if policy == "LinearPolicy" else {"net_arch": kwargs.get("net_arch", [8, 8])}
    kwargs |= {"ortho_init": False} if algorithm in (PPO, A2C, TRPO, MaskablePPO) else {}
    model = algorithm(policy, env or Toy(box(4) if space is None else space), policy_kwargs=kwargs, seed=1, **settings)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=2 / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else 0.1)
    return model


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


def rewritten(path, data=None, tensors=None, entries=None):
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    content["data"] = json.dumps(json.loads(content["data"]) | (data or {}))
    if tensors:
        torch.save(tensors(torch.load(io.BytesIO(content["policy.pth"]))), stream := io.BytesIO())
        content["policy.pth"] = stream.getvalue()
    with zipfile.ZipFile(path.with_name("edited.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in (content | (entries or {})).items():
            archive.writestr(name, value)
    return path.with_name("edited.zip")


def pickled(content):
    return {":serialized:": base64.b64encode(content if isinstance(content, bytes) else pickle.dumps(content)).decode()}


def own_scores(model, observation):
    policy = model.policy
    tensor = policy.obs_to_tensor(observation)[0]
    with torch.no_grad():
        if hasattr(policy, "q_net") or hasattr(policy, "quantile_net"):
            return (policy.q_net(tensor) if hasattr(policy, "q_net") else policy.quantile_net(tensor).mean(1)).numpy()
        if not hasattr(policy, "mlp_extractor"):
            return policy.action_net(policy.extract_features(tensor, policy.features_extractor)).numpy()
        features = policy.extract_features(tensor)
        actor_features = features[0] if isinstance(features, tuple) else features
        return policy.action_net(policy.mlp_extractor.forward_actor(actor_features)).numpy()


def quickly(policy, observations):
    """As the oracle asks: in NumPy, where that can stand in for torch."""
    return NearTieGuard(policy, None, False, Budget()).estimate(observations, str)


def assert_predicts(policy, model, observations, prepare=lambda observation: observation):
    """Bit for bit, one row at a time."""
    for row in range(count(observations)):
        ours, observation = policy.evaluate(take(observations, slice(row, row + 1))), prepare(take(observations, row))
        assert ours.actions.tolist() == [model.predict(observation, deterministic=True)[0]]
        assert ours.scores.tobytes() == own_scores(model, observation).tobytes()
        assert quickly(policy, take(observations, slice(row, row + 1))).actions == ours.actions
    np.testing.assert_allclose(quickly(policy, observations).scores, policy.evaluate(observations).scores, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "name", "kwargs"),
    [
        (DQN, "MlpPolicy", {}),
        (QRDQN, "MlpPolicy", {"n_quantiles": 5}),
        (PPO, "MlpPolicy", {"net_arch": {"pi": [6] * 7, "vf": [3]}}),
        (PPO, "MlpPolicy", {"net_arch": []}),
        (A2C, "MlpPolicy", {"activation_fn": torch.nn.ReLU}),
        (TRPO, "MlpPolicy", {}),
        (ARS, "MlpPolicy", {}),
        (ARS, "LinearPolicy", {}),
    ],
)
def test_each_algorithm_acts_as_predict(algorithm, name, kwargs, tmp_path):
    model = make(algorithm, policy=name, **kwargs)
    policy, live = bound(saved(model, tmp_path)), load_policy(model)
    assert_predicts(policy, model, GRID[::2])
    assert_reads(policy, GRID, own_scores(model, GRID))
    assert policy.network.softmax == (algorithm in (PPO, A2C, TRPO))
    assert (
        policy.identity()
        == live.identity()
        == {"kind": f"SB3 {algorithm.__name__}", "sha256": live.sha256, "pinned": True}
    )
    assert load_policy(model.policy).sha256 == live.sha256
    if policy.network.softmax:
        assert np.array_equal(policy.values(GRID), model.policy.predict_values(torch.tensor(GRID)).detach()[:, 0])
    else:
        assert policy.values(GRID) is None


def test_every_activation(tmp_path):
    hashes = set()
    for name in ACTIVATIONS:
        model = make(DQN, activation_fn=getattr(torch.nn, name))
        policy = bound(saved(model, tmp_path))
        assert_predicts(policy, model, GRID[::40])
        if name in ("RReLU", "LogSigmoid") or name.endswith("shrink"):
            assert policy.network is None and name in policy.unreadable
        else:
            assert_reads(policy, GRID, own_scores(model, GRID))
        assert load_policy(model).sha256 == policy.sha256
        hashes.add(policy.sha256)
    assert len(hashes) == len(ACTIVATIONS)


def images(*shape):
    return (
        spaces.Box(0, 255, shape, np.uint8),
        ObservationSpec("array", shape, "uint8"),
        RANDOM.integers(0, 256, (6, *shape), np.uint8),
    )


INPUTS = {
    "index": (spaces.Discrete(12), ObservationSpec("index", count=12), np.arange(12)),
    "indices": (
        spaces.MultiDiscrete([3, 4]),
        ObservationSpec("array", (2,), whole=((0, 2), (0, 3))),
        np.array(list(itertools.product(range(3), range(4))), np.float32),
    ),
    "bits": (
        spaces.MultiBinary(3),
        ObservationSpec("array", (3,)),
        np.array(list(itertools.product((0, 1), repeat=3))),
    ),
    "matrix": (box(2, 2), ObservationSpec("array", (2, 2)), GRID[::9].reshape(-1, 2, 2)),
    "image": images(5, 6, 3),
    "cube": images(3, 3, 3),
    "channels first": images(3, 5, 6),
}


@pytest.mark.parametrize("name", INPUTS)
def test_each_input(name, tmp_path):
    space, spec, observations = INPUTS[name]
    model = make(PPO, space)
    policy = bound(saved(model, tmp_path), spec)
    assert_predicts(policy, model, observations)
    assert_reads(policy, observations, own_scores(model, observations))
    assert any("channels" in sentence for sentence in policy.assumptions) == (name == "image")
    assert policy.sha256 == load_policy(model).sha256


def test_images_that_are_not_scaled(tmp_path):
    space, spec, observations = INPUTS["image"]
    model = make(DQN, space, normalize_images=False)
    policy = bound(saved(model, tmp_path), spec)
    assert_predicts(policy, model, observations)
    assert policy.sha256 == load_policy(model).sha256 != load_policy(make(DQN, space)).sha256


@pytest.mark.parametrize(("algorithm", "kwargs"), [(DQN, {}), (PPO, {}), (A2C, {"share_features_extractor": False})])
def test_convolutions(algorithm, kwargs, tmp_path):
    space, spec, observations = images(44, 52, 3)
    model = make(algorithm, space, "CnnPolicy", features_extractor_kwargs={"features_dim": 8}, **kwargs)
    policy = bound(saved(model, tmp_path), spec)
    assert_predicts(policy, model, observations)
    assert policy.sha256 == load_policy(model).sha256
    assert_reads(policy, observations, own_scores(model, observations))
    if algorithm is not DQN:
        theirs = model.policy.predict_values(model.policy.obs_to_tensor(observations)[0]).detach()[:, 0]
        np.testing.assert_allclose(policy.values(observations), theirs, atol=1e-4)


def test_a_dict_keeps_its_saved_order(tmp_path):
    parts = OrderedDict(z=INPUTS["index"], picture=images(36, 36, 1), a=INPUTS["indices"], m=INPUTS["matrix"])
    space = spaces.Dict([(key, part[0]) for key, part in parts.items()])
    model = make(PPO, space, "MultiInputPolicy", features_extractor_kwargs={"cnn_output_dim": 4})
    spec = ObservationSpec("dict", parts=tuple((key, parts[key][1]) for key in sorted(parts)))
    policy = bound(saved(model, tmp_path), spec)
    observations = {key: parts[key][2][:6] for key in sorted(parts)}
    assert_predicts(policy, model, observations)
    assert_reads(policy, observations, own_scores(model, observations))
    assert policy.sha256 == load_policy(model).sha256
    assert not policy.accepts(ObservationSpec("dict", parts=spec.parts[1:]))


def test_accepts_exactly_its_own_input():
    index, one_hot = ObservationSpec("index", count=12), ObservationSpec("array", (12,), whole=((0, 1),) * 12)
    discrete, vector, several = (
        load_policy(make(DQN, s)) for s in (spaces.Discrete(12), box(12), INPUTS["indices"][0])
    )
    assert [discrete.accepts(s) for s in (index, one_hot, ObservationSpec("index", count=11))] == [True, False, False]
    assert [vector.accepts(s) for s in (index, one_hot, VECTOR)] == [False, True, False]
    assert not several.accepts(ObservationSpec("array", (2,), whole=((0, 3), (0, 3))))
    assert several.bind(None, None, ObservationSpec("array", (2,))).network is None
    for observation in ([0.5, 1], [3, 1], [-1, 0]):
        with pytest.raises(PolicyError, match="whole numbers"):
            several.evaluate(np.array([observation]))
    with pytest.raises(PolicyError, match="3 actions, but the domain has 2"):
        discrete.bind(None, action_factor(2), index)
    with pytest.raises(PolicyError, match="input is an index below 12"):
        discrete.bind(None, None, one_hot)


def test_the_softmax_decides_a_near_tie():
    model = make(PPO, net_arch=[])
    logits = torch.tensor([0.01, np.nextafter(np.float32(0.01), np.float32(1)), -9])
    model.policy.action_net.load_state_dict({"weight": torch.zeros(3, 4), "bias": logits})
    output = load_policy(model).evaluate(GRID[:1])
    assert (output.scores.argmax(), output.actions[0], model.predict(GRID[0], deterministic=True)[0]) == (1, 0, 0)
    assert quickly(load_policy(model), GRID[:1]).actions[0] == 0


def allowed(observation):
    return np.array([observation[0] > 0, observation[1] > 0, observation[0] < 0])


class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.dropout = torch.nn.Dropout()

    def forward(self, observations):
        return self.dropout(2 * observations)


@pytest.mark.parametrize("custom", [False, True])
def test_maskable_ppo(custom, tmp_path):
    model = make(MaskablePPO, **({"features_extractor_class": Doubling} if custom else {}))
    source = model if custom else saved(model, tmp_path)
    with pytest.raises(PolicyError, match="--mask"):
        load_policy(source)
    policy = bound(source, mask=allowed)
    theirs = [model.predict(row, deterministic=True, action_masks=allowed(row))[0] for row in GRID[::3]]
    assert [policy.evaluate(row[None]).actions[0] for row in GRID[::3]] == theirs
    assert theirs != model.predict(GRID[::3], deterministic=True)[0].tolist()
    assert (policy.pinned, policy.network) == (False, None)
    with pytest.raises(PolicyError, match="allows no action"):
        bound(source, mask=batched(lambda batch: np.zeros((len(batch), 3)))).evaluate(GRID)


def trained_with_statistics(algorithm=A2C, space=None, policy="MlpPolicy", **options):
    env = VecNormalize(DummyVecEnv([lambda: Toy(space or box(4))]), clip_obs=1.3, **options)
    return make(algorithm, policy=policy, env=env).learn(20), env


def test_vecnormalize(tmp_path):
    model, env = trained_with_statistics()
    env.save(tmp_path / "stats.pkl")
    path = saved(model, tmp_path)
    with pytest.raises(PolicyError, match="--vecnormalize"):
        load_policy(path)
    policy, live = bound(path, vecnormalize=tmp_path / "stats.pkl"), bound(model)
    assert_predicts(policy, model, GRID[::3], env.normalize_obs)
    assert_reads(policy, GRID, own_scores(model, env.normalize_obs(GRID)))
    assert policy.network.nodes[2].operation.name == "clip"
    assert policy.sha256 == live.sha256 == load_policy(path, vecnormalize=env).sha256
    assert policy.sha256 != load_policy(path, vecnormalize="none").sha256
    model.learn(20)
    assert np.array_equal(live.evaluate(GRID).scores, policy.evaluate(GRID).scores)
    assert load_policy(model).sha256 != live.sha256


def test_vecnormalize_before_a_function_and_a_module():
    _, env = trained_with_statistics()
    seen = bound(lambda observation: observation[:3], vecnormalize=env).evaluate(GRID.astype(np.float64)).scores
    assert np.array_equal(seen, env.normalize_obs(GRID)[:, :3])
    module = torch.nn.Linear(4, 3)
    assert_reads(bound(module, vecnormalize=env), GRID, module(torch.tensor(env.normalize_obs(GRID))).detach().numpy())
    assert not load_policy(lambda _: 0, vecnormalize=env).accepts(ObservationSpec("array", (5,)))
    with pytest.raises(PolicyError, match=r"statistics are for an array of shape \(4,\)"):
        load_policy(make(PPO, box(5)), vecnormalize=env)


def test_vecnormalize_of_some_keys_or_of_rewards_only(tmp_path):
    space = spaces.Dict(a=box(4), b=box(4))
    model, env = trained_with_statistics(space=space, policy="MultiInputPolicy", norm_obs_keys=["b"])
    env.save(tmp_path / "stats.pkl")
    spec = ObservationSpec("dict", parts=(("a", VECTOR), ("b", VECTOR)))
    policy = bound(saved(model, tmp_path), spec, vecnormalize=tmp_path / "stats.pkl")
    observations = {"a": GRID[::20], "b": GRID[::-20]}
    assert_predicts(policy, model, observations, env.normalize_obs)
    assert_reads(policy, observations, own_scores(model, env.normalize_obs(observations)))
    model, env = trained_with_statistics(norm_obs=False)
    env.save(tmp_path / "stats.pkl")
    assert_predicts(bound(saved(model, tmp_path), vecnormalize=tmp_path / "stats.pkl"), model, GRID[::20])


def test_a_dqn_cannot_show_whether_it_was_normalised(tmp_path):
    assert "VecNormalize" in load_policy(saved(make(DQN), tmp_path)).assumptions[0]
    assert load_policy(saved(make(PPO), tmp_path)).assumptions == ()


@pytest.mark.parametrize("content", [b"", b"text", pickle.dumps({"a": 1}), b"\x80\x04\x8e" + b"\x7f" * 8])
def test_a_file_that_is_not_statistics(content, tmp_path):
    (tmp_path / "stats.pkl").write_bytes(content)
    with pytest.raises(PolicyError, match="VecNormalize.save"):
        load_policy(lambda _: 0, vecnormalize=tmp_path / "stats.pkl")


def test_a_custom_extractor_works_live_and_is_refused_by_name_in_a_zip(tmp_path):
    model = make(A2C, features_extractor_class=Doubling).learn(5)
    model.policy.train()
    policy = bound(model)
    assert model.policy.training
    assert_predicts(policy, model, GRID[::9])
    assert (policy.pinned, policy.network, policy.values(GRID).shape) == (False, None, (len(GRID),))
    with pytest.raises(PolicyError, match="Doubling.*live"):
        load_policy(saved(model, tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.register_forward_hook(lambda module, inputs, output: -output),
        lambda net: net.__setitem__(1, torch.nn.Tanh()),
        lambda net: net.append(torch.nn.Tanh()),
        lambda net: setattr(net[1], "forward", torch.abs),
    ],
)
def test_a_live_model_that_was_altered_is_not_rebuilt(change):
    model = make(DQN)
    change(model.policy.q_net.q_net)
    policy = bound(model)
    assert policy.network is None
    assert_predicts(policy, model, GRID[::30])


def test_old_layouts(tmp_path):
    model = make(PPO, net_arch={"pi": [8, 8], "vf": [8, 8]})

    def share_the_first_layer(tensors):
        moves = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0", "value_net.2": "value_net.0"}
        kept = {key: value for key, value in tensors.items() if "value_net.0" not in key}
        return {next((k.replace(a, b) for a, b in moves.items() if a in k), k): v for k, v in kept.items()}

    assert_predicts(bound(rewritten(saved(model, tmp_path), tensors=share_the_first_layer)), model, GRID[::30])
    model = make(ARS, policy="LinearPolicy")
    old = rewritten(saved(model, tmp_path), tensors=lambda t: {"action_net.weight": t["action_net.0.weight"]})
    assert load_policy(old).sha256 == load_policy(model).sha256


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_spaces_of_the_retired_gym(protocol, tmp_path):
    model = make(DQN)
    content = pickle.dumps(model.observation_space, protocol)
    content = content.replace(b"cgymnasium.", b"cgym.") if protocol < 4 else content
    assert (
        load_policy(rewritten(saved(model, tmp_path), {"observation_space": pickled(content)})).sha256
        == load_policy(model).sha256
    )


@pytest.fixture(scope="module")
def ppo_zip(tmp_path_factory):
    return saved(make(), tmp_path_factory.mktemp("ppo"))


@pytest.mark.parametrize(
    "field", ["policy_class", "policy_kwargs", "observation_space", "action_space", "policy.pth", "stats"]
)
def test_a_pickle_that_would_write_a_file_is_refused(field, ppo_zip, tmp_path):
    trap = WritesAFile(tmp_path / "written")
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(trap))
    path = rewritten(ppo_zip, {field: pickled(trap)}, (lambda t: t | {"x": trap}) if field == "policy.pth" else None)
    with pytest.raises(PolicyError):
        load_policy(path, vecnormalize=tmp_path / "stats.pkl" if field == "stats" else None)
    assert not trap.path.exists()


def test_pickles_that_are_not_needed_are_not_read(ppo_zip, tmp_path):
    trap = WritesAFile(tmp_path / "written")
    fields = {"lr_schedule": pickled(b"garbage"), "clip_range": {":serialized:": "!"}, "ep_info_buffer": pickled(trap)}
    path = rewritten(ppo_zip, fields, entries={"pytorch_variables.pth": pickle.dumps(trap)})
    assert load_policy(path).sha256 == load_policy(ppo_zip).sha256 == load_policy(ppo_zip.with_suffix("")).sha256
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"tensors": lambda t: t | {"extra.weight": torch.ones(1)}}, "extra.weight"),
        ({"tensors": lambda t: t | {"features_extractor.scale": torch.ones(1)}}, "features_extractor.scale"),
        ({"tensors": lambda t: t | {"action_net.weight": torch.ones(3, 5)}}, "do not fit"),
        ({"tensors": lambda t: t | {"action_net.bias": torch.ones(4)}}, "do not fit"),
        ({"tensors": lambda t: t | {"action_net.bias": torch.ones(3)._neg_view()}}, "plain set of weights"),
        ({"tensors": lambda t: t | {"action_net.bias": torch.ones(3).long()}}, "plain set of weights"),
        ({"tensors": lambda t: t | {"action_net.bias": torch.ones(1).expand(2**40)}}, "limit"),
        ({"tensors": lambda t: {}}, "lacks"),
        ({"data": {"action_space": pickled(box(1))}}, "do not fit"),
        ({"data": {"action_space": pickled(spaces.MultiDiscrete([2, 2]))}}, "do not fit"),
        ({"data": {"action_space": pickled(spaces.MultiBinary(40))}}, "combinations"),
        ({"data": {"policy_kwargs": {"squash_output": True}}}, "without gSDE"),
        ({"data": {"policy_class": pickled(b"csbx.sac.policies\nSACPolicy\n.")}}, "SBX.*file.py:act"),
        ({"data": {"action_space": pickled(spaces.Discrete(3, start=-1))}}, "start=-1"),
        ({"data": {"observation_space": pickled(spaces.Discrete(4, start=1))}}, "start=1"),
        ({"data": {"observation_space": pickled(spaces.Tuple([box(4)]))}}, "Tuple"),
        ({"data": {"observation_space": pickled(b"\x80\x04garbage")}}, "damaged"),
        ({"data": {"policy_class": pickled(Toy)}}, "Toy"),
        ({"data": {"policy_kwargs": pickled(cloudpickle.dumps({"activation_fn": lambda: 0}))}}, "activation"),
        ({"entries": {"parameter_list": "[]"}}, "Stable Baselines 2"),
        ({"entries": {"data": "{"}}, "damaged"),
    ],
)
def test_refusals(edit, words, ppo_zip):
    with pytest.raises(PolicyError, match=words):
        load_policy(rewritten(ppo_zip, **edit))


def saved_by_torch(tensors, **options):
    torch.save(tensors, stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_weights_are_read_as_torch_saved_them(as_zip, dtype, tmp_path):
    model = make()
    tensors = {name: tensor.to(dtype) for name, tensor in model.policy.state_dict().items()}
    model.policy.load_state_dict(tensors)
    tensors["action_net.weight"] = torch.nn.Parameter(tensors["action_net.weight"].T.contiguous().T)
    tensors["action_net.bias"] = tensors["action_net.bias"].repeat_interleave(2)[1::2]
    content = saved_by_torch(tensors, _use_new_zipfile_serialization=as_zip)
    path = rewritten(saved(model, tmp_path), entries={"policy.pth": content})
    assert load_policy(path).sha256 == load_policy(model).sha256
    with pytest.raises(PolicyError, match="damaged"):
        load_policy(rewritten(path, entries={"policy.pth": content[:-4]}))


def test_a_tensor_may_not_reach_outside_its_storage():
    assert SavedTensor("0", "f4", 1, (2,), (2,)).values(bytes(16), "<").tolist() == [0, 0]
    for offset, shape, strides in [(2, (2,), (2,)), (0, (2,), (-1,)), (-1, (1,), (1,)), (0, (5,), (2**60,))]:
        with pytest.raises(ValueError, match="outside"):
            SavedTensor("0", "f4", offset, shape, strides).values(bytes(16), "<")


def test_cut_off_and_oversized_zips(ppo_zip, tmp_path, monkeypatch):
    content = ppo_zip.read_bytes()
    for length in range(5, len(content), len(content) // 40):
        (tmp_path / "cut.zip").write_bytes(content[:length])
        with pytest.raises(PolicyError, match="damaged or incomplete"):
            load_policy(tmp_path / "cut.zip")
    monkeypatch.setattr(limits, "POLICY_BYTES", limits.MEBIBYTE)
    with pytest.raises(PolicyError, match="unpacks to more than the limit"):
        load_policy(rewritten(ppo_zip, entries={"padding": bytes(limits.MEBIBYTE)}))
    monkeypatch.setattr(limits, "POLICY_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load_policy(ppo_zip)


DEMO = resources.files("stache_verify") / "data" / "taxi-dqn.zip"


def test_the_demo_network_delivers_from_every_start():
    taxi, actions = gym.make("Taxi-v4").unwrapped, load_policy(DEMO).evaluate(np.arange(500)).actions
    for state in np.flatnonzero(taxi.initial_state_distrib):
        done, steps = False, 0
        while not done and steps < 50:
            (_, state, _, done), steps = taxi.P[state][actions[state]][0], steps + 1
        assert done


def test_a_zip_loads_without_sb3_and_travels_without_its_file(tmp_path):
    (tmp_path / "rule.py").write_text("FLAGS = [1, 1, 1, 1, 0, 0]\ndef mask(index): return FLAGS")
    policy = load_policy(DEMO, mask=f"{tmp_path}/rule.py:mask")
    script = (
        "import pickle, sys, numpy; from stache_verify.policies.load import load_policy; load_policy(sys.argv[1]);"
        "print(pickle.load(sys.stdin.buffer).evaluate(numpy.arange(500)).actions.sum(),"
        "'stable_baselines3' in sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, str(DEMO)], input=cloudpickle.dumps(policy), capture_output=True
    )
    assert run.stdout.decode().split() == [str(policy.evaluate(np.arange(500)).actions.sum()), "False"], run.stderr


def test_published_zips(shared):
    for path in sorted((shared / "policies").glob("*.zip")):
        if "custom" in path.name:
            with pytest.raises(PolicyError, match="CustomCombinedExtractor"):
                load_policy(path)
            continue
        statistics = path.with_name(f"{path.stem}-stats.pkl")
        policy = load_policy(path, vecnormalize=statistics if statistics.exists() else None)
        shape = (3, 7, 7) if "image" in path.name else (policy.network.input_width,)
        observations = (RANDOM.normal(size=(20, *shape)) / 10).astype(np.float32)
        output = policy.evaluate(observations)
        if output.controls is None:
            assert_reads(policy, observations, output.scores)
        else:
            np.testing.assert_allclose(exact_scores(policy.network, observations), output.controls, atol=1e-4)
