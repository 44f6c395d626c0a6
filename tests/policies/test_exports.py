"""Exports as other tools write them: only what the chosen output depends on is judged."""

import pickle
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from stache_verify import InputError, load_policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import ObservationSpec
from tests.policies.support import GRID, VECTOR, assert_reads, bound

pytestmark = pytest.mark.filterwarnings("ignore")

WEIGHT = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
SCORES = GRID @ WEIGHT


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)


def saved(folder, nodes, inputs, outputs):
    constants = {"w": WEIGHT, "one": np.float32(1), "big": np.float32(1e8), "rows": np.array([-1, 4]), "yes": True}
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), folder / "a.onnx")
    return folder / "a.onnx"


def unity(folder, batch="n"):
    nodes = [
        node("MatMul", "obs_0 w", "logits"),
        node("Mul", "logits action_masks", "kept"),
        node("Sub", "one action_masks", "barred"),
        node("Mul", "barred big", "penalty"),
        node("Sub", "kept penalty", "masked"),
        node("Multinomial", "masked", "sampled"),
        node("ArgMax", "masked", "best", axis=1),
        node("Identity", "one", "version"),
    ]
    return saved(folder, nodes, {"obs_0": (batch, 4), "action_masks": (batch, 3)}, ["version", "sampled", "best"])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("batch", ["n", 1])
def test_unitys_mask_is_ones_unless_one_is_given(tmp_path, live, batch):
    path = unity(tmp_path, batch)
    source = onnxruntime.InferenceSession(str(path)) if live else path
    policy = bound(source, output="best")
    assert_reads(policy, GRID, SCORES)
    assert_reads(pickle.loads(pickle.dumps(policy)), GRID, SCORES)
    assert "action_masks is all ones" in " ".join(policy.assumptions)

    masked = bound(source, output="best", mask=lambda observation: [observation[0] > 0, True, True])
    allowed = np.column_stack((GRID[:, 0] > 0, np.ones((len(GRID), 2), bool)))
    expected = np.where(allowed, SCORES, -np.inf).argmax(axis=1)
    assert (masked.evaluate(GRID).actions == expected).all() and (expected != SCORES.argmax(axis=1)).any()
    assert masked.network is None and "all ones" not in " ".join(masked.assumptions)

    parts = (("obs_0", VECTOR), ("action_masks", ObservationSpec("array", (3,))))
    observing = bound(source, ObservationSpec("dict", parts=parts), output="best")
    assert (observing.evaluate({"obs_0": GRID, "action_masks": allowed}).actions == expected).all()
    assert observing.network is None and "all ones" not in " ".join(observing.assumptions)


def test_a_sampled_output_is_refused_and_the_other_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"Multinomial.*--policy-output: \['best'\]"):
        load_policy(unity(tmp_path), output="sampled")
    with pytest.raises(PolicyError, match="no input on which its output 'version' depends"):
        load_policy(unity(tmp_path), output="version")


@pytest.mark.parametrize("sibling", ["Identity", "Unheard"])
def test_an_input_that_is_passed_through_is_left_out(tmp_path, sibling):
    nodes = [node("MatMul", "obs w", "output"), node(sibling, "state_ins", "state_outs")]
    path = saved(tmp_path, nodes, {"state_ins": ("n",), "obs": ("n", 4)}, ["output", "state_outs"])
    assert_reads(bound(path, output="output"), GRID, SCORES)
    if sibling == "Identity":
        assert_reads(bound(onnxruntime.InferenceSession(str(path)), output="output"), GRID, SCORES)


def test_what_a_subgraph_uses_counts(tmp_path):
    branch = helper.make_graph([node("Add", "z other", "r")], "branch", [], [onnx.ValueInfoProto(name="r")])
    start = [node("MatMul", "obs w", "z")]
    choice = node("If", "yes", "y", then_branch=branch, else_branch=branch)
    with pytest.raises(PolicyError, match="RandomNormalLike"):
        load_policy(saved(tmp_path, [*start, node("RandomNormalLike", "z", "other"), choice], {"obs": ("n", 4)}, "y"))
    nodes = [*start, node("Identity", "state_ins", "other"), choice]
    with pytest.raises(PolicyError, match="if one of those is its memory"):
        bound(saved(tmp_path, nodes, {"obs": ("n", 4), "state_ins": ("n", 3)}, "y"))


@pytest.mark.parametrize("shape", [(1, 1, 1, 4), ("n", 1, 4), ("n", 4, 1, 1), (4, 1), ("n", "steps", 4), (1, 4, 1)])
def test_axes_of_length_one(tmp_path, shape):
    path = saved(tmp_path, [node("Reshape", "x rows", "flat"), node("MatMul", "flat w", "y")], {"x": shape}, "y")
    assert_reads(policy := bound(path), GRID, SCORES)
    assert not any(policy.accepts(ObservationSpec("array", other)) for other in ((2, 2), (3,), (5,)))


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.tensor(WEIGHT))


class Parts(Weighted):
    def forward(self, obs):
        first, second = obs.values()
        return torch.cat((first, second), 1) @ self.weight


def exported_parts(folder, way, cut):
    """Its observation, with the keys in another order than at export."""
    parts = {"Lidar-1": GRID[:, :cut], "goal": GRID[:, cut:]}
    example = {key: torch.tensor(part[:1]) for key, part in parts.items()}
    torch.onnx.export(Parts().eval(), (example, {}), folder / "a.onnx", dynamo=way == "dynamo")
    spec = tuple((key, ObservationSpec("array", part.shape[1:])) for key, part in reversed(parts.items()))
    return folder / "a.onnx", ObservationSpec("dict", parts=spec), parts


@pytest.mark.parametrize(("way", "cut"), [("dynamo", 2), ("legacy", 3)])
def test_dict_inputs_under_torchs_default_names(tmp_path, way, cut):
    path, spec, parts = exported_parts(tmp_path, way, cut)
    policy = bound(path, spec)
    assert np.allclose(policy.evaluate(parts).scores, SCORES, atol=1e-5)
    assert "gets the observation's Lidar-1 as" in " ".join(policy.assumptions)


def test_parts_that_neither_name_nor_shape_tells_apart_are_not_guessed(tmp_path):
    with pytest.raises(PolicyError, match="could be any of.*input_names"):
        bound(*exported_parts(tmp_path, "legacy", 2)[:2])


class Sampling(Weighted):
    def forward(self, obs, state):
        scores = obs @ self.weight
        return {"sampled": scores.softmax(1).multinomial(1), "scores": scores, "state": state + 1}


def test_a_torch_export_with_a_sampled_sibling_and_a_spare_input():
    program = torch.export.export(Sampling(), (torch.zeros(1, 4), torch.zeros(1)))
    assert_reads(bound(program, output="scores"), GRID, SCORES)
    with pytest.raises(PolicyError, match="multinomial"):
        load_policy(program, output="sampled")


AGENT = """
from torch import nn

class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor = nn.Linear(4, 1), nn.Sequential(nn.Linear(4, 3))

agent = Agent()
"""


def test_an_agent_without_forward_is_refused_with_advice_that_works(tmp_path):
    (path := tmp_path / "ppo.py").write_text(AGENT)
    with pytest.raises(PolicyError, match="Agent has no `forward`.*critic, actor.*file.py:agent.actor"):
        load_policy(f"{path}:agent")
    assert bound(f"{path}:agent.actor").network.width == 3
    with pytest.raises(InputError, match="Agent has no 'acter'.*actor"):
        load_policy(f"{path}:agent.acter")


def test_without_onnxruntime_the_message_says_what_to_install(tmp_path, monkeypatch):
    path = saved(tmp_path, [node("MatMul", "x w", "y")], {"x": ["n", 4]}, ["y"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r'pip install "stache-verify\[onnx\]"'):
        load_policy(path)
