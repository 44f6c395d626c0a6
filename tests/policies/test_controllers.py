"""Outputs that are numbers and no choice: means beside log deviations, matrices and probabilities."""

import gzip

import numpy as np
import pytest
import torch
from torch import nn

import stache_verify as sv
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Controls
from stache_verify.tasks.common.saved_spaces import saved_spaces
from tests.network.support import assert_encloses, written
from tests.policies.support import GRID, bound, exact_scores

pytestmark = pytest.mark.filterwarnings("ignore")

WEIGHT = np.random.default_rng(0).normal(size=(4, 6))


def controls(count):
    return Controls(tuple(f"u{i}" for i in range(count)))


def saved(folder, body, opset=17, **constants):
    (path := folder / "policy.onnx").write_bytes(written(body, opset, width=4, w=WEIGHT, **constants))
    return path


@pytest.fixture(params=["onnx", "module", "export"])
def gaussian(request, tmp_path):
    if request.param == "onnx":
        return saved(tmp_path, "y = MatMul(x, w)"), "y:means"
    module = nn.Sequential(nn.Linear(4, 6, bias=False))
    module[0].weight.data = torch.tensor(WEIGHT.T, dtype=torch.float32)
    return module if request.param == "module" else torch.export.export(module, (torch.zeros(1, 4),)), "0:means"


def test_the_refusal_of_means_and_log_deviations_names_an_option_that_works(gaussian):
    source, option = gaussian
    with pytest.raises(PolicyError, match=f"--policy-output {option}\\."):
        bound(source, action=controls(3))
    policy = bound(source, action=controls(3), output=option)
    for means in (policy.evaluate(GRID).controls, exact_scores(policy.network, GRID)):
        np.testing.assert_allclose(means, GRID @ WEIGHT[:, :3], atol=1e-5)
    assert policy.sha256 != sv.load_policy(source).sha256 and "means" in policy.assumptions[0]


def test_means_of_a_network_that_is_only_queried(tmp_path):
    path = saved(tmp_path, "r = Round(x) y = MatMul(r, w)")
    with pytest.raises(PolicyError, match="--policy-output y:means"):
        bound(path, action=controls(3)).evaluate(GRID)
    found = bound(path, action=controls(3), output="y:means").evaluate(GRID).controls
    np.testing.assert_allclose(found, GRID.round() @ WEIGHT[:, :3], atol=1e-5)


def test_an_odd_output_has_no_means(tmp_path):
    with pytest.raises(PolicyError, match="Leave :means out"):
        bound(saved(tmp_path, "y = ReduceMax<axes=[1]>(x)"), action=controls(1), output="y:means")


MATRIX = "z = MatMul(x, w) m = Reshape(z, s)"


@pytest.mark.parametrize("size", [0.1, 3, 60])
@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (f"{MATRIX} y = Transpose<perm=[0, 2, 1]>(m)", 17),
        ("z = MatMul(x, w) y = Softmax(z)", 17),
        ("z = MatMul(x, w) y = LogSoftmax(z)", 17),
        ("z = MatMul(x, w) l = LogSoftmax(z) y = Softmax(l)", 17),
        (f"{MATRIX} y = Softmax(m)", 17),
        (f"{MATRIX} y = Softmax<axis=1>(m)", 17),
        (f"{MATRIX} y = Softmax<axis=1>(m)", 11),
    ],
)
def test_matrices_and_probabilities_are_bounded_as_they_run(body, opset, size, tmp_path):
    path = saved(tmp_path, body, opset, s=[1, 2, 3])
    policy, session = bound(path, action=controls(6)), start_session(path.read_bytes())

    def run(row):
        return session.run(None, {"x": row[None]})[0]

    assert (policy.evaluate(GRID[:3]).controls == [run(row).ravel() for row in GRID[:3]]).all()
    assert_encloses(policy.network, run, size=size, tolerance=1e-2)


def vnnlib(folder, bad, low, high):
    text = "".join(f"(declare-const {v}_{i} Real)\n" for v, count in (("X", 2), ("Y", 3)) for i in range(count))
    text += "".join(f"(assert (>= X_{i} {low}))\n(assert (<= X_{i} {high}))\n" for i in range(2))
    (folder / "query.vnnlib").write_text(f"{text}(assert {bad})\n")
    return folder / "query.vnnlib"


@pytest.mark.parametrize(
    ("bad", "low", "high", "status"),
    [
        ("(or (>= Y_1 Y_0) (>= Y_2 Y_0))", 0.01, 200, "proved"),
        ("(>= Y_2 Y_1)", 0.01, 5, "proved"),
        ("(>= Y_2 Y_1)", 100, 200, "violated"),  # in float32 both are 0
        ("(>= Y_0 0.9)", 0, 1, "proved"),  # the most is 0.867
        ("(>= Y_0 0.85)", 0, 1, "violated"),
    ],
)
def test_a_query_about_probabilities_of_a_gzipped_network(bad, low, high, status, tmp_path):
    model = written("z = MatMul(x, w) y = Softmax(z)", width=2, w=[[1.0, 0, -1]] * 2)
    (path := tmp_path / "net.onnx.gz").write_bytes(gzip.compress(model))
    assert sv.prove(path, None, vnnlib(tmp_path, bad, low, high), time=20).status == status


def test_init_takes_the_means_of_a_gzipped_network_for_controls(tmp_path):
    (path := tmp_path / "net.onnx.gz").write_bytes(gzip.compress(saved(tmp_path, "y = MatMul(x, w)").read_bytes()))
    assert saved_spaces(path, "y:means").actions.shape == (3,)
