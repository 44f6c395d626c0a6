"""A reading of an ONNX file holds for what onnxruntime's optimiser makes of it, or there is none."""

import math

import numpy as np
import onnx
import pytest

import stache_verify as sv
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers import onnx_operators
from stache_verify.network.readers.onnx_session import optimised
from tests.network.support import WIDTH, assert_encloses, in_onnx, written

SQUARE = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) / 3
NORM = {"two": 2.0, "eps": 1e-3, "g": np.full(WIDTH, 1.5), "b": np.full(WIDTH, -0.5)}
GELU = {"r": math.sqrt(2), "one": 1.0, "half": 0.5}
TANH_GELU = {"three": 3.0, "c": 0.044715, "r": math.sqrt(2 / math.pi), "one": 1.0, "half": 0.5}
ERF = "d = Div(x, r) e = Erf(d) p = Add(e, one) h = Mul(x, half) y = Mul(p, h)"
HALVED_LAST = "d = Div(x, r) e = Erf(d) p = Add(e, one) h = Mul(x, p) y = Mul(h, half)"
BIASED = "m = MatMul(x, w) u = Tanh(m) a = Add(u, b) " + ERF.replace("(x", "(a")
BY_TANH = (
    "q = Pow(x, three) k = Mul(q, c) s = Add(x, k) i = Mul(s, r) t = Tanh(i) p = Add(t, one) h = Mul(x, half) "
    "z = Mul(h, p) y = Tanh(z)"
)
CONV = "i = Reshape(x, s) c = Conv(i, w) {} y = Flatten(a)"
IMAGE = {"s": [1, 2, 2, 3], "w": SQUARE[:2, :2].reshape(2, 2, 1, 1), "b": [0.1, 0.2]}


def layer_norm(difference="x, m", quotient="d, sd", last="y"):
    return (
        f"m = ReduceMean<axes=[-1]>(x) d = Sub({difference}) s = Pow(d, two) v = ReduceMean<axes=[-1]>(s) "
        f"ve = Add(v, eps) sd = Sqrt(ve) n = Div({quotient}) ng = Mul(n, g) {last} = Add(ng, b)"
    )


RESIDUAL = (
    "i = Reshape(x, s) t = Tanh(i) p = MatMul(t, w) a = Add(p, b) r = Add(a, i) "
    "n = LayerNormalization<epsilon=0.01>(r, g, b) y = Flatten(n)"
)
RMS = "s = Pow(x, two) v = ReduceMean<axes=[-1]>(s) ve = Add(v, eps) sd = Sqrt(ve) n = Div(x, sd) y = Mul(n, g)"


def operators(model):
    return {node.op_type for node in onnx.load_model_from_string(optimised(model)).graph.node}


@pytest.mark.parametrize(
    ("body", "constants", "fused"),
    [
        (layer_norm(), NORM, "LayerNormalization"),
        (RESIDUAL, NORM | {"s": [1, 1, WIDTH], "w": SQUARE}, "SkipLayerNormalization"),
        (RMS, NORM, "SimplifiedLayerNormalization"),
        (ERF, GELU, "Gelu"),
        (HALVED_LAST, GELU, "Gelu"),
        (BIASED, GELU | {"w": SQUARE, "b": NORM["b"]}, "BiasGelu"),
        (BY_TANH, TANH_GELU, "FastGelu"),
        ("s = Mul(x, k) g = Sigmoid(s) y = Mul(x, g)", {"k": 1.702}, "QuickGelu"),
        ("s = Div(x, k) m = MatMul(s, w) y = Mul(m, k)", {"k": 3.0, "w": SQUARE}, "FusedMatMul"),
        ("m = Gemm(x, w) y = LeakyRelu<alpha=0.3>(m)", {"w": SQUARE}, "FusedGemm"),
        ("m = Gemm(x, w) y = HardSigmoid<alpha=0.3, beta=0.1>(m)", {"w": SQUARE}, "FusedGemm"),
        ("m = Gemm(x, w) y = Selu<gamma=2.0>(m)", {"w": SQUARE}, "FusedGemm"),
        (CONV.format("a = Clip(c, low, high)"), IMAGE | {"low": -0.2, "high": 0.4}, "FusedConv"),
        (CONV.format("d = Conv(c, w, b) t = Add(d, i) a = Relu(t)"), IMAGE, "FusedConv"),
        ("r = Relu(x) y = Clip(r, low, high)", {"low": -1.0, "high": 0.4}, "Clip"),
        ("e = Exp(x) r = Div(one, e) y = Mul(r, x)", {"one": 1.0}, "Div"),
        ("a = Tanh(x) b = Tanh(x) s = Sin(a) y = Concat<axis=1>(s, b)", {}, "Concat"),
    ],
)
def test_a_faithful_fusion_is_read(body, constants, fused):
    model = written(body, opset=17 if body == RESIDUAL else 13, **constants)
    assert fused in operators(model)
    assert_encloses(*in_onnx(model), size=2)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        (layer_norm("m, x"), NORM),
        (layer_norm(quotient="sd, d"), NORM),
        (layer_norm(), NORM | {"two": 4.0}),
        (layer_norm(), NORM | {"eps": np.full(WIDTH, 1e-3)}),
        (layer_norm("m, x", last="z") + " t = Sub(z, far) y = Relu(t)", NORM | {"far": 4.0}),
        (RMS, NORM | {"two": 4.0}),
        (ERF, GELU | {"half": 0.500004}),
        (HALVED_LAST, GELU | {"half": 0.500004}),
        (BIASED, GELU | {"half": 0.500004, "w": SQUARE, "b": NORM["b"]}),
        (BY_TANH, TANH_GELU | {"half": 0.500004}),
    ],
)
def test_a_formula_that_is_nearly_a_fused_one_is_refused_or_bounded_as_it_runs(body, constants, opset):
    """Which of them are fused depends on the release of onnxruntime."""
    model = written(body, opset=opset, **constants)
    if operators(model) & {"LayerNormalization", *onnx_operators.FUSED}:
        with pytest.raises(Unreadable, match=r"onnxruntime's optimiser .* another function"):
            in_onnx(model)
    else:
        assert_encloses(*in_onnx(model), size=30, tolerance=0)


def test_a_fused_operator_without_a_reader_is_named(monkeypatch):
    monkeypatch.delitem(onnx_operators.FUSED, "FusedGemm")
    with pytest.raises(Unreadable, match="into a FusedGemm that we do not read"):
        in_onnx(written("m = Gemm(x, w) y = Relu(m)", w=SQUARE))


def test_a_claim_is_judged_on_the_function_that_runs(tmp_path):
    body = layer_norm("m, x", last="z") + " r = Relu(z) y = Gemm(r, w, c)"
    given = {"two": 2.0, "eps": 1.0, "g": [1.0, 1.0], "b": [-0.5, -0.5], "w": [[0.0, 1], [0, 0]], "c": [0.1, 0]}
    (path := tmp_path / "net.onnx").write_bytes(written(body, opset=13, width=2, **given))
    factors = [sv.Factor.numerical("a", 1, 2.2, 0.1), sv.Factor.numerical("b", 0, 1, 0.1)]
    domain, claim = sv.Domain(factors, actions=2), {"name": "p", "always": "action == 0"}
    assert sv.prove(path, domain, [claim]).status == "violated"
    with pytest.raises(sv.InputError, match="onnxruntime's optimiser"):
        sv.prove(path, domain, [claim | {"over": "reals"}])
