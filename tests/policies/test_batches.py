"""A network whose rows would affect each other in a batch is run a row at a time."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper, parser
from torch import nn

import stache_verify as sv
from stache_verify.runtime.journal import Journal, key_of
from tests.policies.support import GRID, bound

pytestmark = pytest.mark.filterwarnings("ignore")

WEIGHT = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
ROWS = np.vstack((GRID, 1000 * GRID[:1]))  # the last row's scale would leave nothing of the others
CONSTANTS = {"w": WEIGHT, "whole": (40 * WEIGHT).astype(np.int8), "step": np.float32(0.025), "yes": np.array(True)}
QUANTISED = "q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z)"
FUNCTION = f'<domain: "local", opset_import: ["": 13]> Rounded (x) => (d) {{ {QUANTISED} }}'
BRANCHES = f"then_branch = a () => (d) {{ {QUANTISED} }}, else_branch = b () => (e) {{ e = Identity(x) }}"
BY_HAND = "a = Abs(x) m = ReduceMax<keepdims=0>(a) s = Mul(m, step)"


def saved(body, folder):
    header = '<ir_version: 9, opset_import: ["": 13, "com.microsoft": 1, "local": 1]>'
    model = parser.parse_model(
        f"{header} g (float[n, 4] x) => (int64[n, 1] y) {{ {body} y = ArgMax<axis=1>(t) }} {FUNCTION}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in CONSTANTS.items())
    onnx.save(model, folder / "policy.onnx")
    return folder / "policy.onnx"


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        f"{QUANTISED} t = MatMul(d, w)",
        "t = com.microsoft.DynamicQuantizeMatMul(x, whole, step)",
        "r = local.Rounded(x) t = MatMul(r, w)",
        f"r = If<{BRANCHES}>(yes) t = MatMul(r, w)",
        f"{BY_HAND} q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) t = MatMul(d, w)",
        f"{BY_HAND} q = Div(x, s) d = Round(q) t = MatMul(d, w)",
    ],
)
def test_a_dynamically_quantised_onnx_graph(body, live, tmp_path):
    session = onnxruntime.InferenceSession(path := saved(body, tmp_path))
    alone = [session.run(None, {"x": row[None]})[0].item() for row in ROWS]
    assert session.run(None, {"x": ROWS})[0].ravel().tolist() != alone
    policy = bound(session if live else path)
    assert policy.rowwise and policy.evaluate(ROWS).actions.tolist() == alone


def test_batched_answers_in_a_checkpoint_are_asked_again(tmp_path, caplog):
    path, work = saved(f"{QUANTISED} t = MatMul(d, w)", tmp_path), tmp_path / "work"
    domain = sv.Domain([sv.Factor.numerical(name, -2, 2) for name in "abcd"], actions=3)
    run = partial(sv.prove, path, domain, [{"name": "first", "always": "action == 0"}], checkpoint=work)
    violations = run().properties[0].violations
    assert run().queries == 0 and "asked again" not in caplog.text

    # As release 0.1.0 stored them. A single wrong answer escapes the sample that is compared on resuming.
    codes = np.indices([5] * 4).reshape(4, -1).T
    answers = bound(path).evaluate((codes - 2).astype(np.float32)).actions.copy()
    answers[1] = 0 if answers[1] else 1
    work.write_bytes(work.read_bytes().partition(b"\n")[0] + b"\n")
    key = key_of(b"pinned answers", sv.load_policy(path).sha256.encode())
    Journal(work, {}).append(key, np.column_stack((codes, answers)).astype("<i4").tobytes())
    assert run().properties[0].violations == violations and "asked again" in caplog.text


@pytest.mark.parametrize(
    ("start", "alone"),
    [
        ("d = Identity(x)", False),
        ("q = QuantizeLinear(x, step) d = DequantizeLinear(q, step)", True),
        ("q = Cast<to=10>(x) d = Cast<to=1>(q)", True),
    ],
)
def test_only_a_graph_in_float32_keeps_the_batch(start, alone, tmp_path):
    body = f"{start} m = ReduceMax<axes=[1]>(d) e = Sub(d, m) t = MatMul(e, w)"
    assert bound(saved(body, tmp_path)).rowwise == alone


class ByHand(nn.Module):
    def forward(self, x):
        return ((x / (x.abs().max() / 40 + 1e-6)).round() @ torch.from_numpy(WEIGHT)).argmax(1)


def quantised():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    return network, torch.ao.quantization.quantize_dynamic(network)


@pytest.mark.parametrize("exported", [False, True])
def test_a_torch_network_that_scales_by_its_batch(exported):
    source = module = ByHand()
    if exported:
        source = torch.export.export(module, (torch.ones(2, 4),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert bound(source).evaluate(ROWS).actions.tolist() == [module(row[None]).item() for row in torch.tensor(ROWS)]


class Scaled(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return (x / (1 + self.size(x)) @ torch.from_numpy(WEIGHT) + torch.tensor([0.3, 0, -0.2])).argmax(1)


SIZES = {
    "a norm": lambda x: x.norm(1),
    "an axis counted from the end": lambda x: x.abs().amax(-2, keepdim=True),
    "the batch as one row": lambda x: x.abs().reshape(1, -1).amax(1),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", ["module", "export", "onnx"])
def test_a_network_that_was_written_for_one_observation(size, form, tmp_path):
    source = module = Scaled(SIZES[size]).eval()
    grid = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 4)
    if form == "export":
        source = torch.export.export(module, (torch.ones(2, 4),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    elif form == "onnx":
        source = tmp_path / "m.onnx"
        torch.onnx.export(module, (grid,), source, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    domain = sv.Domain([sv.Factor.numerical(name, -2, 2) for name in "abcd"], actions=3)
    (verdict,) = sv.prove(source, domain, [{"name": "first", "always": "action == 0"}]).properties
    assert verdict.violations == sum(module(row[None]).item() != 0 for row in grid) > 0


def test_diff_counts_what_quantising_a_torch_module_changes():
    old, new = quantised()
    domain = sv.Domain([sv.Factor.numerical(name, -2, 2) for name in "abcd"], actions=3)
    grid = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 4)
    changed = sum(int(old(row[None]).argmax() != new(row[None]).argmax()) for row in grid)
    assert bound(new).rowwise and sv.diff(old, new, domain).to_dict()["changed"] == changed > 0
