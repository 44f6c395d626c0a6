"""SB3 agents with controls, heads and stacked frames, each against its own `predict`."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, TQC, TRPO, CrossQ, MaskablePPO
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common import distributions, policies
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from stable_baselines3.sac.policies import Actor

from stache_verify import load_policy
from stache_verify.kernel.heads import head_actions
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Controls, read_action
from stache_verify.space.observation import ObservationSpec
from tests.policies.support import GRID, VECTOR, Toy, bound, box, exact_scores
from tests.policies.test_live import replace
from tests.policies.test_sb3 import Doubling, assert_predicts, make, pickled, quickly, rewritten, saved

pytestmark = pytest.mark.filterwarnings("ignore")

CONTROLS = Controls(("a", "b", "c"))
UNEVEN = spaces.Box(np.float32([-0.3, 0, -0.3]), np.float32([0.7, 2.1, 0.7]))
SDE = {"settings": {"use_sde": True}}
ROWS = GRID[::7]


def controller(algorithm, actions=UNEVEN, **kwargs):
    return make(algorithm, env=Toy(box(4), actions), **kwargs)


def assert_controls(policy, model, rows=ROWS):
    """Bit for bit, one row at a time."""
    theirs = np.array([model.predict(row, deterministic=True)[0].ravel() for row in rows])
    ours = np.concatenate([policy.evaluate(row[None]).controls for row in rows])
    assert ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes()
    np.testing.assert_allclose(quickly(policy, rows).controls, theirs, atol=1e-5)
    return theirs


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        (SAC, {}),
        (SAC, SDE),
        (SAC, SDE | {"clip_mean": 0.3, "net_arch": []}),
        (SAC, SDE | {"clip_mean": 0}),
        (TQC, {"actions": spaces.Box(-0.1, 0.3, (3, 1), np.float64)}),
        (TQC, SDE),
        (TD3, {"activation_fn": torch.nn.Tanh}),
        (DDPG, {}),
        (PPO, {}),
        (PPO, SDE | {"squash_output": True}),
        (A2C, SDE | {"actions": box(3)}),
        (TRPO, {"actions": spaces.Box(-0.1, 0.3, (3,), np.float64)}),
        (ARS, {}),
        (ARS, {"squash_output": False, "actions": box(3)}),
        (ARS, {"policy": "LinearPolicy"}),
        (ARS, {"policy": "LinearPolicy", "squash_output": True}),
    ],
)
def test_each_controller_acts_as_predict(algorithm, kwargs, tmp_path):
    model = controller(algorithm, **kwargs)
    policy = bound(saved(model, tmp_path), action=CONTROLS)
    theirs = assert_controls(policy, model)
    assert len(np.unique(theirs)) > 6
    np.testing.assert_allclose(exact_scores(policy.network, ROWS), theirs, atol=1e-5)
    identity = {"kind": f"SB3 {algorithm.__name__}", "sha256": policy.sha256, "pinned": True}
    assert policy.identity() == load_policy(model).identity() == identity


def test_torchs_tanh_stays_within_one():
    """The graph of a squashed control rests on it. These are all float32 values from 6 to 12."""
    first, last = np.float32([6, 12]).view(np.int32)
    values = torch.from_numpy(np.arange(first, last, dtype=np.int32).view(np.float32))
    assert values.tanh().max() == 1 == -(-values).tanh().min()


def test_the_hash_covers_bounds_and_settings(tmp_path):
    path = saved(controller(SAC, **SDE), tmp_path)
    edits = [{}, {"action_space": pickled(box(3))}, {"policy_kwargs": {"clip_mean": 1}}]
    assert len({load_policy(rewritten(path, edit)).sha256 for edit in edits}) == 3
    variants = [{}, {"squash_output": False}, {"actions": box(3)}]
    assert len({load_policy(controller(ARS, **variant)).sha256 for variant in variants}) == 3
    custom = [controller(SAC, actions, features_extractor_class=Doubling) for actions in (UNEVEN, box(3))]
    assert load_policy(custom[0]).sha256 != load_policy(custom[1]).sha256


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [(SAC, SDE | {"features_extractor_class": Doubling}), (CrossQ, {})],
)
def test_a_trained_controller_with_code_of_its_own_works_live(algorithm, kwargs, tmp_path):
    settings = kwargs.get("settings", {}) | {"learning_starts": 2, "batch_size": 2}
    model = controller(algorithm, **kwargs | {"settings": settings}).learn(5)
    with pytest.raises(PolicyError, match="give it live"):
        load_policy(saved(model, tmp_path))
    policy = bound(model, action=CONTROLS)
    assert policy.network is None
    assert_controls(policy, model)


def test_a_controller_with_a_dict_of_observations(tmp_path):
    model = make(TD3, env=Toy(spaces.Dict(a=box(4), b=box(4)), UNEVEN), policy="MultiInputPolicy")
    policy = bound(saved(model, tmp_path), ObservationSpec("dict", parts=(("a", VECTOR), ("b", VECTOR))), CONTROLS)
    seen = {"a": GRID[3:4], "b": GRID[77:78]}
    assert np.array_equal(policy.evaluate(seen).controls, model.predict(seen, deterministic=True)[0])
    assert policy.sha256 == load_policy(model).sha256


def halved(value):
    return value / 2


@pytest.mark.parametrize(
    ("algorithm", "change"),
    [
        (SAC, lambda patch, policy: replace(patch, policy, "unscale_action", halved)),
        (SAC, lambda patch, policy: replace(patch, policies.BasePolicy, "unscale_action", halved)),
        (SAC, lambda patch, policy: patch.setattr(policies.BasePolicy, "squash_output", property(lambda _: False))),
        (SAC, lambda patch, policy: replace(patch, Actor, "get_action_dist_params", lambda p: (-p[0], *p[1:]))),
        (SAC, lambda patch, policy: replace(patch, policy.actor.action_dist, "actions_from_params", halved)),
        (SAC, lambda patch, policy: replace(patch, policy.actor.action_dist.bijector, "forward", halved)),
        (SAC, lambda patch, policy: patch.setattr(distributions.TanhBijector, "forward", staticmethod(torch.sin))),
        (SAC, lambda patch, policy: setattr(policy.actor.action_dist, "bijector", None)),
        (SAC, lambda patch, policy: setattr(policy.actor.mu[1], "max_val", 0.1)),
        (TD3, lambda patch, policy: policy.actor.mu.pop(-1)),
        (TD3, lambda patch, policy: setattr(policy, "_squash_output", False)),
        (PPO, lambda patch, policy: setattr(policy, "action_dist", distributions.SquashedDiagGaussianDistribution(3))),
    ],
)
def test_a_patched_controller_is_asked_through_its_own_predict(algorithm, change, monkeypatch):
    monkeypatch.setattr("stache_verify.policies.formats.sb3.live._SAMPLES", 0)  # its structure alone must tell
    model = controller(algorithm, **(SDE if algorithm is SAC else {}))
    before = model.predict(ROWS, deterministic=True)[0]
    assert load_policy(model).pinned
    change(monkeypatch, model.policy)
    policy = bound(model, action=CONTROLS)
    assert (policy.pinned, policy.network) == (False, None)
    assert not np.allclose(assert_controls(policy, model), before, atol=1e-3)


def test_a_replaced_function_shows_in_the_controls(monkeypatch):
    model = controller(TD3)
    replace(monkeypatch, policies, "preprocess_obs", halved)
    assert load_policy(model).network is None


HEADS = {"several": (spaces.MultiDiscrete([3, 2, 4]), (3, 2, 4)), "binary": (spaces.MultiBinary(3), (2, 2, 2))}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("algorithm", [PPO, TRPO, MaskablePPO])
@pytest.mark.parametrize("custom", [False, True])
def test_heads_act_as_predict(name, algorithm, custom, tmp_path):
    space, sizes = HEADS[name]
    model = controller(algorithm, space, **({"features_extractor_class": Doubling} if custom else {}))

    def mask(row):
        return np.concatenate([np.arange(size) != int(x) for x, size in zip(row, sizes, strict=False)])

    masked = algorithm is MaskablePPO
    options = {"mask": mask} if masked else {}
    heads = read_action(dict(zip("abc", sizes, strict=True)))
    policy = bound(model if custom else saved(model, tmp_path), action=heads, **options)
    theirs = [model.predict(r, deterministic=True, **({"action_masks": mask(r)} if masked else {}))[0] for r in ROWS]
    ours = np.concatenate([policy.evaluate(row[None]).actions for row in ROWS])
    assert np.array_equal(head_actions(ours, sizes), theirs) and len(set(ours)) > 2
    assert [quickly(policy, row[None]).actions[0] for row in ROWS] == ours.tolist()
    assert policy.evaluate(ROWS).scores.shape == (len(ROWS), sum(sizes))
    assert policy.sha256 == load_policy(model, **options).sha256
    if not custom and not masked:
        np.testing.assert_allclose(exact_scores(policy.network, ROWS), policy.evaluate(ROWS).scores, atol=1e-5)
        assert policy.network.softmax


def test_a_logit_that_the_sigmoid_rounds_to_a_half_is_off():
    model = controller(PPO, spaces.MultiBinary(3), net_arch=[])
    model.policy.action_net.load_state_dict({"weight": torch.zeros(3, 4), "bias": torch.tensor([0, 1e-9, 1e-3])})
    assert model.predict(GRID[0], deterministic=True)[0].tolist() == [0, 0, 1]
    assert load_policy(model).evaluate(GRID[:1]).actions.tolist() == [1]


def test_the_domain_must_name_what_the_policy_returns():
    with pytest.raises(PolicyError, match="3 controls, but the domain has 3 actions"):
        bound(controller(TD3))
    with pytest.raises(PolicyError, match="3 heads of 2, 2, 2 actions"):
        bound(controller(A2C, spaces.MultiBinary(3)))


def test_the_statistics_of_one_frame_apply_to_each(tmp_path):
    frame = spaces.Box(np.float32([-3, -1]), np.float32([1, 3]))
    normalised = VecNormalize(DummyVecEnv([lambda: Toy(frame)]))
    model = make(A2C, env=VecFrameStack(normalised, 2)).learn(20)
    normalised.save(tmp_path / "stats.pkl")
    policy = bound(saved(model, tmp_path), vecnormalize=tmp_path / "stats.pkl")
    assert_predicts(policy, model, ROWS, lambda row: normalised.normalize_obs(row.reshape(2, 2)).ravel())
    np.testing.assert_allclose(exact_scores(policy.network, ROWS), policy.evaluate(ROWS).scores, atol=1e-5)
    assert "each frame" in policy.assumptions[-1] and policy.sha256 == load_policy(model).sha256
    with pytest.raises(PolicyError, match=r"statistics are for an array of shape \(2,\)"):
        load_policy(make(PPO), vecnormalize=normalised)
