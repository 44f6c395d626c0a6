"""Each format of a policy with memory runs as its own library does, and its graph encloses that run."""

import warnings

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import helper, numpy_helper
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from stache_verify import Domain, Factor, load_policy
from stache_verify.kernel.network.enclosure import Enclosure
from stache_verify.kernel.network.inputs import Zonotope
from stache_verify.network.evaluation import graph_inputs
from stache_verify.network.remembered import freed
from stache_verify.policies.recurrent import first_memory, with_memory
from stache_verify.runtime.errors import InputError, PolicyError
from tests.memory.support import CHOICE, CONTROL, FACTORS, LAYERS, Buffered, Passed, subject_of, to_onnx
from tests.policies.support import Toy, box

ROWS = np.random.default_rng(0).uniform(-2, 2, (6, 2)).astype(np.float32)


def steps(policy, rows):
    """Each step's observation with its memory, and the policy's output."""
    memory = first_memory(policy)
    for row in rows:
        shown = with_memory(row[None], memory)
        output = policy.evaluate(shown)
        yield shown, output
        memory = output.memory


def values(output):
    return output.scores if output.controls is None else output.controls


def along(policy, rows=ROWS):
    return np.concatenate([values(output) for _, output in steps(policy, rows)])


def assert_encloses(policy):
    """Along random histories, the graph's bounds hold the runtime's outputs and next memory, and are tight."""
    assert policy.network is not None, policy.unreadable
    network = freed(policy.networks(with_next=True), *policy.sizes)

    @settings(max_examples=10)
    @given(arrays(np.float32, st.tuples(st.integers(1, 8), st.just(2)), elements=st.floats(-30, 30, width=32)))
    def test(rows):
        shown, outputs = zip(*steps(policy, rows), strict=True)
        inputs = np.concatenate([graph_inputs(network, each) for each in shown]).astype(np.float64)
        bounds = Enclosure(network, Zonotope.points(inputs)).output
        found = np.concatenate([np.hstack((values(output), output.memory)) for output in outputs])
        assert ((bounds.low <= found) & (found <= bounds.high)).all()
        assert (bounds.high - bounds.low < 1e-2 * (1 + np.abs(found))).all()

    test()


def assert_acts_as(source, module, **options):
    policy = subject_of(source, **options).oracle.policy
    np.testing.assert_allclose(along(policy), module.along(ROWS), atol=1e-5)
    shown, outputs = zip(*steps(policy, ROWS), strict=True)
    batch = policy.evaluate({key: np.concatenate([each[key] for each in shown]) for key in shown[0]})
    np.testing.assert_allclose(batch.memory, np.concatenate([output.memory for output in outputs]), atol=1e-5)
    assert_encloses(policy)


@pytest.mark.parametrize("layer", LAYERS)
def test_onnx(tmp_path, layer):
    assert_acts_as(to_onnx(Passed(layer), tmp_path / "p.onnx", batched=layer != "gru"), Passed(layer))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("layer", LAYERS)
def test_a_torch_export(layer):
    module = Passed(layer).train(layer == "gru")
    assert_acts_as(torch.export.export(module, (torch.zeros(1, 2), *module.zeros())), module)


class Packed(Passed):
    def forward(self, obs, state=None):
        latent, state = self.layer(obs[None], state)
        return self.head(latent[0]), state


class OfCells(nn.Module):
    def __init__(self, passed):
        super().__init__()
        self.cell, self.head = getattr(nn, f"{type(passed.layer).__name__}Cell")(2, 4), passed.head
        self.cell.load_state_dict({name[:-3]: weight for name, weight in passed.layer.state_dict().items()})

    def forward(self, obs, memory):
        memory = self.cell(obs, memory)
        return {"scores": self.head(memory[0] if isinstance(memory, tuple) else memory), "memory": memory}


class ByHand(nn.Module):
    """A plain cell of linear layers, which keeps its state in an attribute that is no buffer."""

    def __init__(self, passed):
        super().__init__()
        self.weights, self.head, self.h = nn.ParameterList(passed.layer.parameters()), passed.head, torch.zeros(1, 4)

    def forward(self, obs):
        new, old, *biases = self.weights
        self.h = torch.tanh(obs @ new.T + self.h @ old.T + biases[0] + biases[1])
        return self.head(self.h)


def scripted(module):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(module)


MODULES = {
    "state arguments": ("gru", lambda passed: passed),
    "an optional tuple": ("lstm", lambda _: Packed("lstm")),
    "LSTM cells": ("lstm", OfCells),
    "GRU cells": ("gru", OfCells),
    "an attribute": ("rnn", ByHand),
    "buffers": ("lstm", Buffered),
    "TorchScript": ("lstm", lambda passed: scripted(Buffered(passed))),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_live_module(name):
    layer, make = MODULES[name]
    assert_acts_as(make(Passed(layer)), Passed(layer))


def test_torchscript_without_memory_is_an_ordinary_policy():
    module = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3))
    policy = subject_of(scripted(module)).oracle.policy
    assert policy.first_memory is None and policy.network is not None
    module[1] = nn.LeakyReLU(0.3)
    other = load_policy(scripted(module)).sha256
    module[1] = nn.LeakyReLU(0.4)
    assert load_policy(scripted(module)).sha256 != other


def test_the_advice_for_a_torchscript_file_works(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        scripted(Buffered(Passed("lstm"))).save(tmp_path / "p.pt")
        with pytest.raises(PolicyError, match="two lines") as refusal:
            load_policy(tmp_path / "p.pt")
        (tmp_path / "policy.py").write_text("\n".join(str(refusal.value).splitlines()[-2:]))
        policy = subject_of(f"{tmp_path}/policy.py:policy").oracle.policy
    np.testing.assert_allclose(along(policy), Passed("lstm").along(ROWS), atol=1e-6)


def test_the_hash_and_the_run_cover_the_first_memory():
    module, other = ByHand(Passed("rnn")), ByHand(Passed("rnn"))
    other.h += 0.5
    ours, theirs = (subject_of(each).oracle.policy for each in (module, other))
    assert ours.sha256 != theirs.sha256
    found = along(theirs)
    assert (other.h == 0.5).all()  # the user's module is left as it was
    np.testing.assert_allclose(found, [other(torch.from_numpy(row[None]))[0].tolist() for row in ROWS], atol=1e-6)


def test_memory_that_is_the_last_observation():
    class Differences(nn.Linear):
        def forward(self, obs):
            change, self.last = obs - self.last, obs
            return super().forward(change)

    module = Differences(2, 3)
    module.register_buffer("last", torch.zeros(1, 2))
    assert_encloses(subject_of(module).oracle.policy)


def test_a_count_of_calls_is_no_memory_unless_it_is_used():
    class Counting(nn.Linear):
        def forward(self, obs):
            self.calls += 1
            return super().forward(obs) * (-1 if self.used and self.calls > 1000 else 1)

    for used in (False, True):
        module = Counting(2, 3)
        module.used = used
        module.register_buffer("calls", torch.tensor(0))
        assert subject_of(module).has_memory == used


def with_forward(forward):
    """A GRU cell and a head. `forward` can call `self.step`."""

    class Custom(nn.Module):
        def step(self, obs, h):
            h = self.cell(obs, h)
            return self.head(h), h

    torch.manual_seed(0)
    Custom.forward = forward
    module = Custom()
    module.cell, module.head = nn.GRUCell(2, 4), nn.Linear(4, 3)
    module.register_buffer("calls", torch.zeros(1))
    return module


@pytest.mark.parametrize(
    ("forward", "output"),
    [
        (lambda self, obs, state=None: (*self.step(obs, state), obs.sum(1)), 0),
        (lambda self, obs, state=None: self.step(obs, state)[::-1], 1),
        (lambda self, obs, state=None, best=True, mask=None: self.step(obs, state), 0),
        (lambda self, obs, state=None: self.step(obs + 0 * self.calls.add_(1), state), 0),
    ],
)
def test_an_optional_state_is_carried_wherever_it_is_returned(forward, output):
    module, state, expected = with_forward(forward), None, []
    for row in ROWS:
        scores, state = module.step(torch.from_numpy(row[None]), state)
        expected.append(scores[0].tolist())
    np.testing.assert_allclose(along(subject_of(module, output=output).oracle.policy, ROWS), expected, atol=1e-6)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, obs, *, state=None: self.step(obs, state),
        lambda self, obs, best=True, state=None: self.step(obs, state),
        lambda self, obs, mask=None, state=None: self.step(obs, state),
        lambda self, obs, state=None: ((found := self.step(obs, state and state["h"]))[0], {"h": found[1]}),
        lambda self, obs, past=None: self.step(obs, torch.ones(len(obs), 4) if past is None else past),
        lambda self, obs, h=None, c=None: (*self.step(obs + (1 if c is None else c), h), obs),
    ],
)
def test_a_state_that_cannot_be_passed_back_is_never_left_out(forward):
    with pytest.raises(PolicyError, match="cannot be carried"):
        subject_of(with_forward(forward), output=0)


def test_memory_that_cannot_be_carried_is_refused():
    class LearntStart(Packed):
        def forward(self, obs, state=None):
            return super().forward(obs, torch.ones(1, 1, 4) if state is None else state)

    class Seldom(ByHand):
        def forward(self, obs):
            if obs.max() == 1.25:
                self.alarm = self.alarm + 1
            return super().forward(obs) + self.alarm

    class Unset(Passed):
        state = None

        def forward(self, obs):
            latent, self.state = self.layer(obs[None], self.state)
            return self.head(latent[0])

    with pytest.raises(PolicyError, match="register_buffer"):
        subject_of(Unset())
    with pytest.raises(PolicyError, match="cannot be carried"):
        subject_of(LearntStart())
    module = Seldom(Passed("rnn"))
    module.alarm = torch.zeros(1)
    with pytest.raises(PolicyError, match="changes alarm only at some steps"):
        along(subject_of(module).oracle.policy, np.float32([[1.25, 0]]))


@pytest.mark.parametrize("layer", ["lstm", "gru", "rnn"])
def test_the_fused_kernels_keep_to_the_errors_of_their_functions(tmp_path, layer):
    """With tiny weights but one, the bounds leave little room besides that for tanh and sigmoid."""
    module, sweep = Passed(layer), np.linspace(-25, 25, 2001, dtype=np.float32)
    with torch.no_grad():
        for weight in module.layer.parameters():
            weight *= 1e-3
        module.layer.weight_ih_l0[:, 0] = torch.linspace(1, 0.3, len(module.layer.weight_ih_l0))
    for source in (to_onnx(module, tmp_path / "p.onnx", batched=True), module):
        policy = subject_of(source).oracle.policy
        network = freed(policy.inner.memory_networks(), *policy.sizes)
        shown = with_memory(np.column_stack((sweep, sweep)), first_memory(policy, len(sweep)) + 0.5)
        bounds, found = (
            Enclosure(network, Zonotope.points(graph_inputs(network, shown).astype(float))).output,
            policy.evaluate(shown),
        )
        assert (np.abs(2 * found.memory - bounds.low - bounds.high) < (bounds.high - bounds.low) / 2).all()


def saved_graph(path, nodes, inputs, outputs, constants):
    ports = [[helper.make_tensor_value_info(n, 1, shape) for n, shape in side.items()] for side in (inputs, outputs)]
    weights = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "policy", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=9), path)
    return path


@pytest.mark.parametrize("settings", [{}, {"clip": 0.5}])
def test_a_gru_that_resets_first(tmp_path, settings):
    random = np.random.default_rng(0)
    shapes = {"W": (1, 9, 2), "R": (1, 9, 3), "B": (1, 18)}
    nodes = [
        helper.make_node("GRU", ["obs", "W", "R", "B", "", "h0"], ["", "hn"], hidden_size=3, **settings),
        helper.make_node("Flatten", ["hn"], ["u"]),
    ]
    inputs, outputs = {"obs": (1, 1, 2), "h0": (1, 1, 3)}, {"u": (1, 3), "hn": (1, 1, 3)}
    path = saved_graph(
        tmp_path / "p.onnx", nodes, inputs, outputs, {k: random.normal(size=s) for k, s in shapes.items()}
    )
    policy = subject_of(path).oracle.policy
    if settings:
        assert policy.network is None and "clip" in policy.unreadable
    else:
        assert_encloses(policy)


def test_pairs_by_name_by_order_and_by_flag(tmp_path):
    module, hashes = Passed("lstm"), set()
    crossed = to_onnx(module, tmp_path / "crossed.onnx", outputs=("scores", "c_out", "h_out"))
    plain = to_onnx(module, tmp_path / "plain.onnx", outputs=("scores", "first", "second"))
    for path, memory, right in ((plain, None, True), (crossed, None, False), (crossed, "h_in=c_out, c_in=h_out", True)):
        policy = subject_of(path, memory=memory).oracle.policy
        assert np.allclose(along(policy), module.along(ROWS), atol=1e-5) == right
        hashes.add(policy.sha256)
    assert len(hashes) == 3
    for memory, words in (("h_in", "h_in=h_out"), ("h=first", "lacks"), ("h_in=scores", "of shape")):
        with pytest.raises(PolicyError, match=words):
            load_policy(plain, memory=memory)


def test_a_part_of_the_observation_is_not_taken_for_memory(tmp_path):
    nodes = [helper.make_node("Add", ["x", "y"], ["sum"]), helper.make_node("Mul", ["x", "y"], ["product"])]
    row = (1, 2)
    path = saved_graph(tmp_path / "p.onnx", nodes, {"x": row, "y": row}, {"sum": row, "product": row}, {})
    domain = Domain([Factor.numerical(name, 0, 1) for name in "abcd"], shape={"x": [2], "y": [2]}, actions=2)
    policy = subject_of(path, domain, output="sum").oracle.policy
    assert policy.first_memory is None and policy.sha256 == load_policy(path, output="sum").sha256
    with pytest.raises(InputError, match="taken for its memory"):
        subject_of(path, domain)


class Custom(nn.Tanh):
    pass


@pytest.mark.parametrize(
    ("controls", "normalised", "options"),
    [
        (False, False, {"n_lstm_layers": 2}),
        (True, True, {"enable_critic_lstm": False, "lstm_kwargs": {"bias": False}}),
        (False, False, {"activation_fn": Custom}),
    ],
)
def test_recurrent_ppo_acts_as_its_own_predict(tmp_path, controls, normalised, options):
    env = DummyVecEnv([lambda: Toy(box(2), gym.spaces.Box(-1, 1, (3,)) if controls else None)])
    if normalised:
        env = VecNormalize(env)
        env.obs_rms.update(ROWS * 3 + 1)
        env.save(tmp_path / "stats.pkl")
    options = options | {"lstm_hidden_size": 4, "net_arch": [4]}
    model = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=options, n_steps=8, batch_size=8, seed=0)
    for weight in model.policy.parameters():
        nn.init.normal_(weight, std=0.8)
    sources = [(model, None)]
    if standard := "activation_fn" not in options:
        model.save(tmp_path / "model.zip")
        sources.append((tmp_path / "model.zip", tmp_path / "stats.pkl" if normalised else None))
    for source, statistics in sources:
        policy, state = subject_of(source, CONTROL if controls else CHOICE, vecnormalize=statistics).oracle.policy, None
        for row, (_, output) in zip(ROWS, steps(policy, ROWS), strict=True):
            action, state = model.predict(env.normalize_obs(row) if normalised else row, state, deterministic=True)
            assert np.array_equal(action, output.controls[0] if controls else output.actions[0])
            assert np.array_equal(np.ravel(state), output.memory[0])
        assert (policy.network is not None) == standard
    if standard:
        assert_encloses(policy)


def test_a_state_alone_gets_no_answer(tmp_path):
    oracle = subject_of(to_onnx(Passed(), tmp_path / "p.onnx"), Domain(FACTORS, actions=3)).oracle
    with pytest.raises(PolicyError, match="has memory"):
        oracle.ask(np.zeros((1, 2), np.int64))


def test_recurrent_ppo_on_an_index():
    options = {"lstm_hidden_size": 4, "net_arch": []}
    model = RecurrentPPO("MlpLstmPolicy", Toy(gym.spaces.Discrete(5)), policy_kwargs=options, n_steps=8, batch_size=8)
    policy = subject_of(model, Domain([Factor.numerical("cell", 0, 4)], "index", actions=3)).oracle.policy
    for shown, output in steps(policy, np.array([3, 0, 4])):
        scores = policy.network.values(graph_inputs(policy.network, shown))[policy.network.output]
        np.testing.assert_allclose(scores, output.scores, atol=1e-6)
