"""Torch modules, torch exports and ONNX files: each against its own runtime."""

import json
import pickle
import random
import zipfile

import cloudpickle
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper
from stable_baselines3 import DQN, PPO
from torch import nn

from stache_verify.policies.load import load_policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import ObservationSpec
from tests.policies.support import GRID, VECTOR, WritesAFile, assert_reads, bound
from tests.policies.test_sb3 import INPUTS, make, own_scores

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.tensor(GRID)
INDEX = ObservationSpec("index", count=12)


class Net(nn.Module):
    """Two layers, joined by any code."""

    def __init__(self, code):
        super().__init__()
        torch.manual_seed(0)
        self.code, self.a, self.b, self.dropout = code, nn.Linear(4, 8), nn.Linear(8, 3), nn.Dropout()
        self.register_buffer("mean", torch.tensor([0.5, -1, 2, 0]))
        self.eval()

    def forward(self, x):
        return self.code(self, x)


def plain(s, x):
    return s.b(s.a(x).relu())


def scaled(s, x):
    x = ((x.view(x.size(0), -1).float() - s.mean) / (s.mean.abs() + 1).sqrt() * 2).clamp(-3, 3)
    with torch.no_grad():
        return s.dropout(s.a(x).relu_()).tanh() @ s.b.weight.T + s.b.bias


def aliased(s, x):
    hidden = s.a(x)
    hidden.view(-1).relu_()
    return s.b(hidden)


def counting(s, x):
    s.calls = getattr(s, "calls", 0) + 1
    return plain(s, x)


def scores_of(module, observations=X):
    with torch.no_grad():
        return module(torch.as_tensor(observations)).numpy()


def exported(module, folder, example=X[:1], **options):
    torch.export.save(torch.export.export(module, (example,), **options), folder / "policy.pt2")
    return folder / "policy.pt2"


def to_onnx(module, folder, example=X[:1], *, dynamic=False, dynamo=False, **options):
    options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}} if dynamic else {}
    torch.onnx.export(module, (example,), folder / "policy.onnx", dynamo=dynamo, verbose=False, **options)
    return folder / "policy.onnx"


def test_a_sequential_is_read_pinned_and_frozen():
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(), nn.Hardtanh(-2, 2), nn.Identity())
    module = nn.Sequential(nn.Flatten(), inner, nn.Linear(8, 3, bias=False), nn.Tanh(), nn.Softmax(1))
    policy, unbound = bound(module), load_policy(module)
    assert module.training and policy.pinned and policy.network.softmax
    expected = scores_of(module.eval()[:-1])
    nn.init.normal_(inner[0].weight)
    assert_reads(policy, GRID, expected)
    assert_reads(unbound, GRID, expected)
    assert policy.sha256 == unbound.sha256 != load_policy(module).sha256
    assert not policy.accepts(INDEX) and not policy.accepts(ObservationSpec("array", (5,)))


@pytest.mark.parametrize("way", ["live", "export", "dynamic export", "live export", "onnx", "dynamic onnx"])
def test_a_forward_of_its_own_is_read(way, tmp_path):
    module = Net(scaled)
    source = {
        "live": lambda: module,
        "export": lambda: exported(module, tmp_path, X[:3]),
        "dynamic export": lambda: exported(module, tmp_path, X[:2], dynamic_shapes=({0: torch.export.Dim("n")},)),
        "live export": lambda: torch.export.export(module, (X[:1],)),
        "onnx": lambda: to_onnx(module, tmp_path, X[:3]),
        "dynamic onnx": lambda: to_onnx(module, tmp_path, dynamic=True),
    }[way]()
    policy = cloudpickle.loads(cloudpickle.dumps(bound(source)))
    assert_reads(policy, GRID, scores_of(module))
    assert policy.rowwise == (way in ("export", "live export", "onnx"))
    assert policy.pinned == (way != "live")
    if way in ("live", "dynamic export", "live export"):
        assert all(np.array_equal(policy.evaluate(row[None]).scores, scores_of(module, row[None])) for row in GRID)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda s, x: plain(s, x) if x.sum() > 100 else -plain(s, x), "cannot be traced"),
        (lambda s, x: s.b(s.a(x).floor()), "the operator floor"),
        (lambda s, x: plain(s, x).softmax(-1) * s.mean[:3], "after a softmax"),
        (lambda s, x: plain(s, x).half().float(), "float16"),
        (lambda s, x: plain(s, x) * (1 if random.random() < 2 else -1), "random"),
        (lambda s, x: plain(s, x) * (-1 if torch.compiler.is_exporting() else 1), "does not act as the module"),
        (aliased, "in place"),
        (counting, "state"),
    ],
)
def test_what_is_not_understood_is_only_queried(code, reason, capfd):
    module = Net(code)
    policy = bound(module)
    assert policy.network is None and reason in policy.unreadable
    assert np.array_equal(policy.evaluate(GRID[:1]).scores, scores_of(module, X[:1]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: m[0].register_forward_hook(lambda module, inputs, output: -output), "hooks"),
        (lambda m: m.register_forward_pre_hook(lambda module, inputs: -inputs[0]), "hooks"),
        (lambda m: setattr(m[1], "forward", torch.abs), "replaced"),
        (lambda m: nn.utils.parametrizations.weight_norm(m[0]), "parametrised"),
        (lambda m: m.double(), "float64"),
        (lambda m: m.insert(1, nn.Softshrink()), "Softshrink"),
    ],
)
def test_an_altered_sequential_is_only_queried(change, reason):
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    change(module)
    policy = bound(module)
    assert policy.network is None and reason in policy.unreadable
    assert np.array_equal(policy.evaluate(GRID).scores, scores_of(module.eval(), X.to(module[0].bias.dtype)))


@pytest.mark.parametrize("code", [lambda s, x: plain(s, x).argmax(), lambda s, x: plain(s, x).softmax(0)])
def test_a_module_written_for_one_observation(code):
    module = Net(code)
    assert_reads(bound(module), GRID, scores_of(Net(plain)))


def test_a_module_of_indices_images_or_dicts():
    table = nn.Embedding(12, 3)
    assert np.array_equal(bound(table, INDEX).evaluate(np.arange(12)).scores, table.weight.detach())
    assert not load_policy(table).accepts(ObservationSpec("index", count=13))
    _, spec, pictures = INPUTS["image"]
    convolution = nn.Sequential(nn.Conv2d(3, 3, (5, 6)), nn.Flatten())
    policy = bound(convolution, spec)
    np.testing.assert_allclose(
        policy.evaluate(pictures).scores, scores_of(convolution, np.float32(pictures.transpose(0, 3, 1, 2))), atol=1e-3
    )
    assert "channels" in policy.assumptions[0]


def test_dict_observations(tmp_path):
    module, spec = (
        Net(lambda s, x: plain(s, x["b"] - 2 * x["a"])),
        ObservationSpec("dict", parts=(("a", VECTOR), ("b", VECTOR))),
    )
    observations, example = {"a": GRID, "b": GRID[::-1]}, {"b": X[:1], "a": X[1:2]}
    expected = scores_of(Net(plain), GRID[::-1] - 2 * GRID)
    torch.onnx.export(module, (example, {}), tmp_path / "policy.onnx", dynamo=False, input_names=["b", "a"])
    for source in (module, exported(module, tmp_path, example), tmp_path / "policy.onnx"):
        np.testing.assert_allclose(bound(source, spec).evaluate(observations).scores, expected, atol=1e-5)
        assert_reads(bound(source, spec), observations, expected)
        assert not load_policy(source).accepts(VECTOR)


@pytest.mark.parametrize("way", [lambda module, folder: module, exported, to_onnx])
def test_choosing_an_output(way, tmp_path):
    source = way(Net(lambda s, x: (s.a(x)[:, :1], plain(s, x).argmax(1), plain(s, x))), tmp_path)
    with pytest.raises(PolicyError, match="3 outputs: 0: .*--policy-output"):
        bound(source)
    with pytest.raises(PolicyError, match="no output 'nine'"):
        bound(source, output="nine")
    with pytest.raises(PolicyError, match="single real number"):
        bound(source, output=0).evaluate(GRID)
    actions, scores = bound(source, output="1"), bound(source, output=2)
    for policy in (actions, scores):
        assert_reads(policy, GRID, scores_of(Net(plain)))
    assert actions.evaluate(GRID).scores is None and actions.sha256 != scores.sha256


def repacked(path, change):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(path.with_name("edited.pt2"), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return path.with_name("edited.pt2")


def test_nothing_in_an_export_is_run(tmp_path):
    path, trap = exported(Net(plain), tmp_path), WritesAFile(tmp_path / "written")

    def with_code(name, data):
        if name.endswith("models/model.json"):
            return json.dumps(json.loads(data) | {"guards_code": [f"open({str(trap.path)!r}, 'w')"]})
        return pickle.dumps(trap) if "sample_inputs" in name else data

    assert load_policy(repacked(path, with_code)).sha256 == load_policy(path).sha256
    for old, new, words in (
        (b'"use_pickle": false', b'"use_pickle": true', "pickle"),
        (b"torch.ops.aten.relu.default", b"torch.ops.aten.from_file.default", "from_file"),
        (b"torch.ops.aten.relu.default", b"torch.save", "torch.save"),
        (b'"graph_module"', b'"other"', "damaged"),
    ):
        with pytest.raises(PolicyError, match=words):
            load_policy(repacked(path, lambda name, data, old=old, new=new: data.replace(old, new)))
    assert not trap.path.exists()


def test_random_or_stateful_exports_are_refused(tmp_path):
    for module, words in (
        (Net(lambda s, x: s.dropout(plain(s, x))).train(), "training mode"),
        (Net(lambda s, x: plain(s, x).softmax(1).multinomial(1)), "multinomial"),
        (Net(lambda s, x: plain(s, x - s.mean.add_(1))), "its own state"),
    ):
        with pytest.raises(PolicyError, match=words):
            bound(exported(module, tmp_path)).evaluate(GRID)


def test_torchscript_and_pickled_modules_are_refused_by_name(tmp_path):
    module = nn.Linear(4, 3)
    script = torch.jit.trace(module, X[:1])
    script.save(tmp_path / "script.pt")
    torch.save(module, tmp_path / "module.pt")
    torch.save(module.state_dict(), tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    for source, words in (
        (tmp_path / "script.pt", "TorchScript"),
        (tmp_path / "module.pt", "pickled module"),
        (tmp_path / "old.pth", "pickle"),
    ):
        with pytest.raises(PolicyError, match=words):
            load_policy(source)


class Recipe(nn.Module):
    """The wrapper that SB3's documentation exports."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


@pytest.mark.parametrize(
    ("algorithm", "name", "dynamo"),
    [
        (PPO, "matrix", False),
        (PPO, "index", False),
        (PPO, "image", False),
        (DQN, "matrix", False),
        (DQN, "index", False),
        (PPO, "index", True),
    ],
)
def test_the_sb3_export_recipe(algorithm, name, dynamo, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    space, spec, observations = INPUTS[name]
    model = make(algorithm, space)
    path = to_onnx(Recipe(model.policy), tmp_path, torch.zeros(1, *model.observation_space.shape), dynamo=dynamo)
    policy = bound(path, spec, output=0)
    assert policy.evaluate(observations).actions.tolist() == [
        model.predict(o, deterministic=True)[0] for o in observations
    ]
    assert_reads(policy, observations, own_scores(model, observations))
    assert policy.network.softmax == (algorithm is PPO)
    assert not any(map(policy.accepts, (VECTOR, ObservationSpec("index", count=13), ObservationSpec("array", (1,)))))


def test_an_onnx_export_of_several_indices(tmp_path):
    _, spec, observations = INPUTS["indices"]
    model = make(DQN, spaces.MultiDiscrete([3, 4]))
    policy = bound(to_onnx(Recipe(model.policy), tmp_path, torch.zeros(1, 2, dtype=torch.long)), spec)
    assert policy.evaluate(observations).actions.tolist() == model.predict(observations, deterministic=True)[0].tolist()
    with pytest.raises(PolicyError, match="cannot hold the observed value 0.5"):
        policy.evaluate(np.array([[0.5, 1]]))


WEIGHT = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def graph_file(path, nodes, shape=("n", 4), constants=None, functions=(), **saving):
    """From `x` and the weight `w` to `y`."""
    tensors = [numpy_helper.from_array(np.asarray(v), k) for k, v in ({"w": WEIGHT} | (constants or {})).items()]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    graph = helper.make_graph(nodes, "policy", inputs, [onnx.ValueInfoProto(name="y")], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9, functions=functions)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **saving)
    return path


def node(kind, inputs, output="y", **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)


PRODUCT = node("MatMul", "x w", "z")


def test_onnx_without_a_batch_axis_and_as_a_session(tmp_path):
    path = graph_file(tmp_path / "a.onnx", [PRODUCT, node("Sub", "b z")], (4,), {"b": WEIGHT[0]})
    session = onnxruntime.InferenceSession(path)
    for source in (path, session, onnxruntime.InferenceSession(path.read_bytes())):
        policy = bound(source)
        assert_reads(policy, GRID, np.array([session.run(None, {"x": row})[0] for row in GRID]))
        assert policy.sha256 == load_policy(path).sha256 and not policy.accepts(INDEX)
    graph_file(path, [PRODUCT, node("Add", "b z")], (4,), {"b": WEIGHT[0]})
    with pytest.raises(PolicyError, match="has changed"):
        load_policy(session)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([PRODUCT, node("ArgMax", "z", axis=1, select_last_index=1)], "ties"),
        ([PRODUCT, node("Softmax", "z", axis=0)], "axis"),
        ([PRODUCT, node("Floor", "z")], "Floor"),
        ([node("Cast", "x", "i", to=7), node("Cast", "i", "f", to=1), node("MatMul", "f w")], "whole"),
        ([PRODUCT, node("Cast", "z", to=7)], "casts"),
    ],
)
def test_onnx_graphs_that_are_only_queried(nodes, reason, tmp_path):
    policy = bound(graph_file(tmp_path / "a.onnx", nodes))
    assert policy.network is None and reason in policy.unreadable


def test_an_argmin_is_the_argmax_of_negated_scores_and_keeps_its_identity(tmp_path):
    scores = bound(graph_file(tmp_path / "a.onnx", [node("MatMul", "x w")])).evaluate(GRID).scores
    policy = bound(graph_file(tmp_path / "b.onnx", [PRODUCT, node("ArgMin", "z", axis=1)]))
    assert_reads(policy, GRID, -scores)
    assert policy.score_sign == -1 and "lowest" not in policy.identity() and "lowest" in policy.assumptions[0]


def test_onnx_weights_in_a_file_of_their_own(tmp_path):
    nodes, apart = [node("MatMul", "x w")], {"save_as_external_data": True, "location": "a.data", "size_threshold": 0}
    path = graph_file(tmp_path / "model" / "a.onnx", nodes, **apart)
    sidecar, policy = path.with_name("a.data"), bound(path)
    assert policy.sha256 == load_policy(graph_file(tmp_path / "whole.onnx", nodes)).sha256
    sidecar.write_bytes((-WEIGHT).tobytes())
    assert load_policy(path).sha256 != policy.sha256
    sidecar.write_bytes(b"cut")
    with pytest.raises(PolicyError, match="incomplete"):
        load_policy(path)
    sidecar.rename(tmp_path / "dat")
    with pytest.raises(PolicyError, match="'a.data', which is missing"):
        load_policy(path)
    path.write_bytes(path.read_bytes().replace(b"a.data", b"../dat"))
    with pytest.raises(PolicyError, match="outside its own folder"):
        load_policy(path)
    assert_reads(policy, GRID, GRID @ WEIGHT)


def test_random_onnx_graphs_are_refused(tmp_path):
    branch = helper.make_graph([node("RandomUniformLike", "x", "r")], "branch", [], [onnx.ValueInfoProto(name="r")])
    function = helper.make_function(
        "own", "Draw", ["x"], ["y"], [node("Bernoulli", "x")], [helper.make_opsetid("", 18)]
    )
    constants = {"yes": True, "no": False, "half": np.float32(0.5)}
    for nodes, functions, words in (
        ([node("Multinomial", "x")], (), "Multinomial"),
        ([node("If", "yes", then_branch=branch, else_branch=branch)], (), "RandomUniformLike"),
        ([node("Draw", "x", domain="own")], [function], "Bernoulli"),
        ([PRODUCT, node("Dropout", "z half yes")], (), "training mode"),
    ):
        with pytest.raises(PolicyError, match=words):
            load_policy(graph_file(tmp_path / "a.onnx", nodes, constants=constants, functions=functions))
    at_rest = graph_file(tmp_path / "a.onnx", [PRODUCT, node("Dropout", "z half no")], constants=constants)
    assert_reads(bound(at_rest), GRID, GRID @ WEIGHT)


def test_damaged_onnx_files(tmp_path):
    path = graph_file(tmp_path / "a.onnx", [node("Unheard", "x")])
    with pytest.raises(PolicyError, match="cannot run.*Unheard"):
        load_policy(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(PolicyError, match="damaged"):
        load_policy(path)
