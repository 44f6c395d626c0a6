"""Random graphs with branches, from the file to the certificate."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from stache_verify import Domain, Factor, check, explain
from stache_verify.kernel.network import operations
from stache_verify.network.readers import activations
from tests.network.support import assert_encloses, in_onnx, written
from tests.worlds import eager_bounds

pytestmark = pytest.mark.filterwarnings("ignore")
DOMAIN = Domain([Factor.numerical(name, -1, 1, 0.1) for name in "abc"], actions=3)
QUICK = {"cross_check": False, "attribution": False, "region": False}

# Each makes `{y}` from two earlier values of shape (1, 4). `{w}` is a matrix and `{v}` a vector, both its own.
STEPS = [
    *(f"{{y}} = {name}({{a}})" for name in "Relu LeakyRelu Elu Gelu Sigmoid Softplus Tanh Neg Abs Sin Cos".split()),  # noqa: SIM905
    *(f"{{y}} = {name}({{a}}, {{b}})" for name in ("Add", "Sub", "Mul", "Max", "Min")),
    "{y} = Gemm<alpha=0.5>({a}, {w}, {b})",
    "{y} = Max({a}, {v})",
    "{y}s = Sigmoid({a}) {y} = Mul({a}, {y}s)",
    "{y}e = Softplus({b}) {y}p = Add({y}e, one) {y} = Div({a}, {y}p)",
    "{y} = LayerNormalization<epsilon=0.01>({a}, {v})",
    "{y}v = Abs({v}) {y} = BatchNormalization({a}, {v}, {v}, {v}, {y}v)",
    "{y}m = ReduceMean({b}, last) {y} = Sub({a}, {y}m)",
    "{y}c = Concat<axis=1>({a}, {b}) {y} = Gather<axis=1>({y}c, picks)",
    "{y}i = Reshape({a}, plane) {y}p = MaxPool<kernel_shape=[2], pads=[1, 0]>({y}i) {y} = Flatten({y}p)",
    "{y}i = Reshape({a}, plane) {y}k = Reshape({v}, plane) {y}c = Conv<pads=[1, 2]>({y}i, {y}k) {y} = Flatten({y}c)",
]


@st.composite
def graphs(draw):
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    constants = {"first": random.normal(size=(3, 4)), "final": random.normal(size=(8, 3)), "bias": random.random(4)}
    constants |= {"one": 1.0, "last": [1], "picks": [7, 0, 0, 5], "plane": [1, 1, 4]}
    lines = ["h0 = Gemm(x, first, bias)"]
    for i, step in enumerate(draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6))):
        constants |= {f"w{i}": random.normal(size=(4, 4)), f"v{i}": random.normal(size=4)}
        lines.append(step.format(y=f"h{i + 1}", a=f"h{i}", b=f"h{random.integers(i + 1)}", w=f"w{i}", v=f"v{i}"))
    lines.append(f"both = Concat<axis=1>(h{len(lines) - 1}, h0) y = MatMul(both, final)")
    return written(" ".join(lines), opset=20, width=3, **constants)


@settings(max_examples=12)
@given(graphs())
def test_the_bounds_of_a_random_graph_hold_its_runtime(model):
    assert_encloses(*in_onnx(model), boxes=(0, 0.01, 1), tolerance=0.1)


@settings(max_examples=4)
@given(model=graphs(), state=st.tuples(*[st.integers(-10, 10)] * 3))
def test_a_random_graph_has_the_same_answer_bounded_and_as_a_black_box(model, state, tmp_path_factory):
    path, state = tmp_path_factory.mktemp("graph") / "policy.onnx", [code / 10 for code in state]
    path.write_bytes(model)
    with eager_bounds():
        bounded = explain(path, DOMAIN, state, **QUICK)
    opaque = explain(path, DOMAIN, state, black_box=True, **QUICK)
    assert bounded.status == "proved" and bounded.certificate["claim"] == opaque.certificate["claim"]
    assert "float32" in " ".join(bounded.assumptions)
    assert check(bounded, path).status == check(opaque, path).status == "accepted"


def leaky():
    """The second action is taken only where a < -0.55, and only thanks to the leak."""
    module = nn.Sequential(nn.Linear(3, 1, bias=False), nn.LeakyReLU(0.5), nn.Linear(1, 3))
    weights = {"0.weight": [[1.0, 0, 0]], "2.weight": [[1.0], [0], [0]], "2.bias": [0.275, 0, -9]}
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return module


def test_the_comparison_with_the_runtime_catches_a_wrong_rule():
    def lines(self, span):
        zero = np.zeros(span.low.shape)
        return operations.Lines((zero,), zero, zero, (zero,))

    with eager_bounds():
        assert explain(leaky(), DOMAIN, [0.5, 0, 0], **QUICK).radius == 11
        with (
            mock.patch.object(operations.LeakyRelu, "lines", lines),
            pytest.raises(Exception, match="Nothing is proved"),
        ):
            explain(leaky(), DOMAIN, [0.5, 0, 0], **QUICK)


def test_the_kernel_rejects_a_graph_with_a_wrong_setting():
    with eager_bounds():
        result = explain(leaky(), DOMAIN, [0.5, 0, 0], **QUICK)
    assert check(result, leaky()).status == "accepted"
    with mock.patch.object(activations, "LeakyRelu", lambda leak: operations.LeakyRelu(0.99 * leak)):
        verdict = check(result, leaky())
    assert verdict.status == "rejected" and "does not run as its weights say" in verdict.reason


@pytest.mark.parametrize(("between", "by_weights"), [(nn.SiLU(), True), (nn.LayerNorm(4), False), (nn.GELU(), False)])
def test_the_runtime_answers_queries_where_our_own_run_would_be_slow(between, by_weights):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 4), between, nn.Linear(4, 3))
    assumed = " ".join(explain(module, DOMAIN, [0, 0, 0], **QUICK).assumptions)
    assert "IEEE float32" in assumed and ("in a batch" in assumed) != by_weights
