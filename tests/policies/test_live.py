"""Live objects that do something other than their weights say, and scores that come with a mask."""

import functools

import cloudpickle
import numpy as np
import onnxruntime
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import distributions, policies
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from stache_verify import batched, load_policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import ObservationSpec
from tests.policies.support import GRID, Toy, bound, box
from tests.policies.test_networks import WEIGHT, graph_file, node
from tests.policies.test_sb3 import make

pytestmark = pytest.mark.filterwarnings("ignore")


def replace(monkeypatch, owner, name, change):
    """As a careful user does it, so that the new function has the old one's name and module."""
    old = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(old)(lambda *args, **kwargs: change(old(*args, **kwargs))))


def shifted(action):
    return (action + 1) % 3


def plain_bias(patch, model):
    del model.policy.action_net.bias
    model.policy.action_net.bias = torch.tensor([9.0, 0, 0])


@pytest.mark.parametrize(
    "change",
    [
        lambda patch, model: replace(patch, model.policy.action_dist, "mode", shifted),
        lambda patch, model: replace(patch, distributions.CategoricalDistribution, "mode", shifted),
        lambda patch, model: replace(patch, model.policy, "_predict", shifted),
        lambda patch, model: replace(patch, policies.BasePolicy, "predict", lambda pair: (shifted(pair[0]), None)),
        lambda patch, model: replace(patch, policies, "preprocess_obs", torch.neg),
        lambda patch, model: patch.setattr(torch.nn.Tanh, "forward", torch.nn.Sigmoid.forward),
        plain_bias,
    ],
)
def test_a_patched_sb3_policy_is_asked_through_its_own_predict(change, monkeypatch):
    model = make(PPO)
    before = model.predict(GRID, deterministic=True)[0]
    assert bound(model).pinned
    change(monkeypatch, model)
    policy, after = bound(model), model.predict(GRID, deterministic=True)[0]
    assert (policy.pinned, policy.network) == (False, None)
    assert policy.evaluate(GRID).actions.tolist() == after.tolist() != before.tolist()


class Smoothing(FlattenExtractor):
    last = 0

    def forward(self, observations):
        self.last = 0.9 * observations + 0.1 * self.last
        return self.last


def test_an_sb3_policy_with_a_memory_is_refused():
    with pytest.raises(PolicyError, match="remembers earlier"):
        load_policy(make(PPO, features_extractor_class=Smoothing))


@pytest.mark.parametrize("owner", [lambda model: model, type])
def test_a_model_whose_predict_was_replaced_is_refused(owner, monkeypatch):
    model = make(DQN)
    replace(monkeypatch, owner(model), "predict", tuple)
    with pytest.raises(PolicyError, match="`predict` of its own"):
        load_policy(model)


@pytest.mark.parametrize("owner", [lambda wrapper: wrapper, type])
@pytest.mark.parametrize("name", ["normalize_obs", "_normalize_obs"])
def test_a_vecnormalize_whose_normalisation_was_replaced_is_refused(owner, name, monkeypatch):
    wrapper = VecNormalize(DummyVecEnv([lambda: Toy(box(4))]))
    replace(monkeypatch, owner(wrapper), name, np.negative)
    with pytest.raises(PolicyError, match="does not normalise as"):
        load_policy(np.sum, vecnormalize=wrapper)


def test_a_session_with_overridden_weights_is_asked_itself(tmp_path):
    path, options = graph_file(tmp_path / "a.onnx", [node("MatMul", "x w")]), onnxruntime.SessionOptions()
    other = onnxruntime.OrtValue.ortvalue_from_numpy(weight := -WEIGHT)
    options.add_initializer("w", other)
    for source in (path, path.read_bytes()):
        policy = bound(onnxruntime.InferenceSession(source, options))
        assert (policy.pinned, policy.network, policy.sha256) == (False, None, load_policy(path).sha256)
        np.testing.assert_allclose(policy.evaluate(GRID).scores, GRID @ weight, atol=1e-5)
        with pytest.raises(Exception, match="cannot be sent to a worker"):
            cloudpickle.dumps(policy)


def test_a_session_keeps_its_bounds_under_options_that_leave_its_model_alone(tmp_path):
    path, options = graph_file(tmp_path / "a.onnx", [node("MatMul", "x w")]), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for source in (path, path.read_bytes()):
        session = onnxruntime.InferenceSession(source, options)
        (tmp_path / "optimised.onnx").unlink()
        for policy in (bound(session), bound(session)):
            assert policy.network is not None and not policy.pinned
        assert session.get_session_options().optimized_model_filepath and not (tmp_path / "optimised.onnx").exists()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    assert bound(onnxruntime.InferenceSession(path, options)).network is None


def test_a_session_is_pinned_only_if_it_holds_its_model(tmp_path, monkeypatch):
    path = graph_file(tmp_path / "a.onnx", [node("MatMul", "x w")])
    session, from_path = (onnxruntime.InferenceSession(source) for source in (path.read_bytes(), path))
    assert cloudpickle.loads(cloudpickle.dumps(bound(session))).evaluate(GRID).scores.shape == (len(GRID), 3)
    assert bound(session).pinned and not bound(from_path).pinned
    assert "unchanged" in bound(from_path).assumptions[0]
    replace(monkeypatch, session, "run", np.negative)
    assert (bound(session).pinned, bound(session).network) == (False, None)
    np.testing.assert_allclose(bound(session).evaluate(GRID).scores, GRID @ -WEIGHT, atol=1e-5)


SCORES = np.ma.array([[1, 5, 2], [9, np.nan, -np.inf], [0, 3, 1]], mask=[[0, 1, 0], [1, 1, 0], [0, 0, 0]])
ROWS, RANK = np.arange(3), ObservationSpec("index", count=3)


@pytest.mark.parametrize(
    "source",
    [
        lambda row: SCORES[row],
        lambda row: SCORES[row] if row < 2 else SCORES.data[row],
        lambda row: list(SCORES[row]),
        lambda row: dict(enumerate(SCORES[row])),
        lambda row: (SCORES[row], None),
        batched(lambda rows: SCORES[rows]),
        batched(lambda rows: list(SCORES[rows])),
        SCORES,
        list(SCORES),
    ],
)
def test_a_masked_score_is_never_taken(source):
    output = load_policy(source).evaluate(ROWS)
    assert output.actions.tolist() == [2, 2, 1] and not np.isnan(output.scores).any()
    assert type(output.scores) is np.ndarray and (output.allowed == ~SCORES.mask).all()


def test_masks_join_and_must_leave_an_action():
    assert load_policy(SCORES).sha256 != load_policy(SCORES.data).sha256
    flags = np.ma.array([True] * 3, mask=[0, 0, 1])
    assert load_policy(SCORES, mask=lambda _: flags).evaluate(ROWS[::2]).actions.tolist() == [0, 1]
    with pytest.raises(PolicyError, match="allows no action"):
        load_policy(SCORES, mask=lambda _: flags).evaluate(ROWS)
    with pytest.raises(PolicyError, match="All the policy's scores"):
        load_policy(lambda _: np.ma.masked_all(3)).evaluate(ROWS)
    for source in (lambda _: np.ma.masked, batched(lambda rows: np.ma.masked_equal(rows, 1))):
        with pytest.raises(PolicyError, match="masked value"):
            load_policy(source).evaluate(ROWS)


def test_a_table_is_refused_if_float64_would_change_its_action():
    with pytest.raises(PolicyError, match="cannot tell apart"):
        bound(np.tile([2**60, 2**60 + 1, 0], (6, 1)), RANK)
