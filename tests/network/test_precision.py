"""Quantised and float16 graphs, made by onnxruntime's and torch's own tools, against those runtimes."""

import io
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

import stache_verify as sv
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.operations import Half, Range
from stache_verify.network.readers import onnx_graph, onnx_quantised
from stache_verify.network.readers.onnx_graph import read_graph
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.softmax import probabilities
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import observed
from tests.network.support import ranges

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH = 8
IMAGE = "i = Reshape(x, planes) c = Conv<pads=[1, 0]>(i, kernel, shifts) "
BODIES = {
    "tanh": "a = Gemm(x, w, b) h = Tanh(a) y = Gemm<transB=1>(h, v, d)",
    "relu": "a = Gemm<transB=1>(x, w, b) h = Relu(a) y = Gemm(h, v)",
    "matmul": "m = MatMul(x, w) a = Add(m, b) h = LeakyRelu<alpha=0.2>(a) y = MatMul(h, v)",
    "residual": "a = Gemm(x, w, b) h = Sigmoid(a) r = Add(h, x) y = Gemm(r, v, d)",
    "gated": "a = Gemm(x, w, b) s = Sigmoid(a) h = Mul(a, s) y = Mul(h, d)",
    "joined": "a = Gemm(x, w, b) h = Clip(a, low, high) y = Concat<axis=1>(h, x)",
    "limited": "n = Sub(x, d) k = Clip(n, low, high) y = Gemm(k, w, b)",
    "clipped": "a = Gemm(x, w, b) y = Clip(a, low, high)",
    "max pool": IMAGE + "r = Relu(c) p = MaxPool<kernel_shape=[2]>(r) y = Flatten(p)",
    "average": IMAGE + "p = AveragePool<kernel_shape=[2], pads=[1, 0]>(c) y = Flatten(p)",
    "global": IMAGE + "e = Pad(c, pads) p = GlobalAveragePool(e) y = Flatten(p)",
    "normalised": "a = Gemm(x, w, b) n = LayerNormalization(a, d) y = Gelu(n)",
    "softmax": "a = Gemm(x, w, b) y = Softmax(a)",
    "ppo": "a = Gemm(x, w, b) l = ReduceLogSumExp(a, last) s = Sub(a, l) y = Softmax(s)",
}
SHAPES = {"w": (WIDTH, WIDTH), "v": (WIDTH, WIDTH), "b": WIDTH, "d": WIDTH, "kernel": (3, 2, 2), "shifts": 3}
SETTINGS = {"planes": [-1, 2, 4], "pads": [0, 0, 1, 0, 0, 0], "last": [1], "low": -0.5, "high": 1.25}
TYPES = [
    (QuantType.QInt8, QuantType.QInt8),
    (QuantType.QUInt8, QuantType.QInt8),
    (QuantType.QUInt8, QuantType.QUInt8),
    (QuantType.QInt16, QuantType.QInt16),
    (QuantType.QUInt16, QuantType.QUInt16),
]


def plain(body, seed=0, **constants):
    """A float32 model from `x` to `y`, with random weights."""
    header = f'<ir_version: 10, opset_import: ["": 21]> g (float[batch, {WIDTH}] x) => (float[batch, n] y)'
    model, random = parser.parse_model(f"{header} {{ {body} }}"), np.random.default_rng(seed)
    values = {name: 0.5 * random.normal(size=shape) for name, shape in SHAPES.items()} | SETTINGS | constants
    for place, node in enumerate(model.graph.node):
        node.name = f"step {place}"
    for name in sorted(values.keys() & {name for node in model.graph.node for name in node.input}):
        array = np.asarray(values[name])
        array = array.astype("f") if array.dtype == float else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


class Calibration:
    def __init__(self):
        self.batches = [{"x": np.random.default_rng(0).normal(size=(32, WIDTH)).astype("f")}]

    def get_next(self):
        return self.batches.pop() if self.batches else None


def quantised(model, **options):
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder, "plain.onnx"))
            quantize_static(Path(folder, "plain.onnx"), Path(folder, "small.onnx"), Calibration(), **options)
            return Path(folder, "small.onnx").read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def halved(model, keep_io_types=True):
    return convert_float_to_float16(model, keep_io_types=keep_io_types).SerializeToString()


def network_of(model):
    (port,) = (graph := onnx.load_model_from_string(model).graph).input
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).name
    (start,) = observed([ObservationPart(None, (WIDTH,), dtype)])
    result = read_graph(model, {port.name: start}, graph.output[0].name)
    return (probabilities(result) if result.softmax else result).network()


def runtimes(model):
    """onnxruntime at each level of optimisation."""
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_ALL"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = 1
        session = start_session(model, options)
        dtype = np.float16 if "16" in session.get_inputs()[0].type else np.float32
        yield lambda rows, session=session, dtype=dtype: session.run(None, {"x": rows.astype(dtype)})[0]


def widths_at_points(network, runs, seed=0):
    """Requires the bounds to hold each run, inside and far outside the calibrated range."""
    random, widths = np.random.default_rng(seed), []
    for size, half in ((1, 0), (1, 0), (1, 0), (4, 0), (1e-5, 0), (1, 1e-3), (1, 0.02), (1, 0.3), (3, 1)):
        middle = (size * random.normal(size=WIDTH)).astype("f").astype(float)
        rows = middle + half * np.vstack([random.choice([-1, 1], (8, WIDTH)), random.uniform(-1, 1, (8, WIDTH))])
        outputs = np.vstack([run(batch) for run in runs for batch in (rows, rows[:1])]).astype(float)
        for least, most in ranges(network, middle - half, middle + half):
            assert ((least <= outputs) & (outputs <= most)).all()
        widths += [] if half else [(most - least).max()]
    return widths


@pytest.mark.parametrize("body", BODIES)
@settings(max_examples=3, deadline=None)
@given(st.integers(0, 999), st.sampled_from(TYPES), st.lists(st.booleans(), min_size=6, max_size=6))
def test_bounds_hold_a_quantised_graph(body, seed, types, flags):
    operators, per_channel, reduce_range, symmetric, float_bias, pairs = flags
    wide = "16" in types[0].name
    model = quantised(
        plain(BODIES[body], seed),
        quant_format=QuantFormat.QOperator if operators and not wide else QuantFormat.QDQ,
        activation_type=types[0],
        weight_type=types[1],
        per_channel=per_channel,
        reduce_range=reduce_range,
        extra_options={"ActivationSymmetric": symmetric, "QuantizeBias": not float_bias, "AddQDQPairToWeight": pairs},
    )
    try:
        network = network_of(model)
    except Unreadable as reason:
        assert onnx_quantised.sums_saturate() and "Conv's integer sums can saturate" in str(reason)
        return
    assert min(widths_at_points(network, list(runtimes(model)), seed)) < 0.02


@pytest.mark.parametrize("body", BODIES)
@settings(max_examples=2, deadline=None)
@given(st.integers(0, 999), st.booleans())
def test_bounds_hold_a_float16_graph(body, seed, keep_io_types):
    model = halved(plain(BODIES[body], seed), keep_io_types)
    assert min(widths_at_points(network_of(model), list(runtimes(model)), seed)) < 0.05


@pytest.mark.parametrize("activation", [torch.nn.Tanh, torch.nn.ReLU, torch.nn.SiLU, torch.nn.ELU])
def test_bounds_hold_a_half_module_of_torch(activation):
    torch.manual_seed(0)
    module, saved = torch.nn.Sequential(torch.nn.Linear(WIDTH, 24), activation(), torch.nn.Linear(24, 3)), io.BytesIO()
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module.half(), (torch.zeros(1, WIDTH).half(),), saved, dynamo=False, **names)
    runs = [*runtimes(saved.getvalue()), lambda rows: module(torch.tensor(rows).half()).detach().numpy()]
    assert min(widths_at_points(network_of(saved.getvalue()), runs)) < 0.01


@given(st.floats(0, 2**17, width=32) | st.floats(0, 2**-12, width=32), st.floats(-1, 1) | st.just(1))
def test_the_error_of_rounding_to_float16(size, share):
    value, error = np.float32(size * share), Half().error(Range(np.zeros(1), np.array([size]))).item()
    assert abs(float(np.float16(value)) - float(value)) <= error
    assert error <= max(size / 2**11, 2**-25) or size >= 65520


@pytest.mark.parametrize(("name", "function"), [("Tanh", np.tanh), ("Sigmoid", lambda z: 1 / (1 + np.exp(-z)))])
def test_rounding_the_operand_of_a_saturating_function(name, function):
    offset = next(
        n.operation for n in network_of(halved(plain(f"y = {name}(x)"))).nodes[1:] if n.operation.name == "offset"
    )
    z = np.linspace(-20, 20, 400_001)
    assert 0.9 < np.abs(function(z) - function(z.astype(np.float16).astype(float))).max() / offset.most[0] <= 1


def test_nothing_is_bounded_where_float16_may_overflow():
    network = network_of(halved(plain("a = Mul(x, b) y = Sin(a)", b=np.full(WIDTH, 1000.0))))
    for reach, bounded in ((65, True), (66, False)):
        (least, _), _ = ranges(network, np.zeros(WIDTH), np.full(WIDTH, reach))
        assert np.isfinite(least).all() == bounded


def test_a_runtime_that_sums_in_float16(monkeypatch):
    """Each small term is lost when it is added to the first."""
    weight = np.vstack([np.ones(WIDTH), np.full((WIDTH - 1, WIDTH), 2.0**-11)])
    model, ones = halved(plain("y = MatMul(x, w)", w=weight)), np.ones(WIDTH)
    summed = np.cumsum(weight[:, 0].astype(np.float16))[-1]
    assert ranges(network_of(model), ones, ones)[0][0][0] > summed
    monkeypatch.setattr(onnx_graph, "_optimised_graphs", lambda model: [onnx.load_model_from_string(model).graph])
    assert 0.99 < ranges(network := network_of(model), ones, ones)[0][0][0] <= summed
    assert "may sum in float16" in network.arithmetic[0]
    with pytest.raises(Unreadable, match="runs its Tanh in float16"):
        network_of(halved(plain(BODIES["tanh"])))


@pytest.mark.parametrize("layout", QuantFormat)
def test_a_processor_whose_integer_sums_saturate(layout, monkeypatch):
    weight = np.random.default_rng(0).choice([-1, -0.8, 0.3, 0.9, 1], (WIDTH, WIDTH))
    model = quantised(plain("y = MatMul(x, w)", w=weight), quant_format=layout, activation_type=QuantType.QUInt8)
    held = {t.name: numpy_helper.to_array(t) for t in onnx.load_model_from_string(model).graph.initializer}
    codes, zero = held["w_quantized"].astype(int), int(held["x_zero_point"])

    def saturating(rows):
        seen = np.clip(np.rint(rows.astype("f") / held["x_scale"]) + zero, 0, 255)
        pairs = (seen[:, :, None] * codes).reshape(len(rows), -1, 2, WIDTH).sum(axis=2).clip(-(2**15), 2**15 - 1)
        real = (pairs.sum(axis=1) - zero * codes.sum(axis=0)) * held["x_scale"] * held["w_scale"]
        offset = int(held["y_zero_point"])
        return np.clip(np.rint(real / held["y_scale"]), -offset, 255 - offset) * held["y_scale"]

    monkeypatch.setattr(onnx_quantised, "sums_saturate", lambda: False)
    with pytest.raises(AssertionError):
        widths_at_points(network_of(model), [saturating])
    monkeypatch.setattr(onnx_quantised, "sums_saturate", lambda: True)
    widths_at_points(network_of(model), [saturating, *runtimes(model)])
    with pytest.raises(Unreadable, match="reduce_range"):
        network_of(quantised(plain(BODIES["average"]), quant_format=layout))
    network_of(quantised(plain(BODIES["average"]), quant_format=layout, reduce_range=True))


def test_what_is_only_queried(tmp_path):
    onnx.save(plain(BODIES["matmul"]), tmp_path / "plain.onnx")
    quantize_dynamic(tmp_path / "plain.onnx", tmp_path / "dynamic.onnx")
    twice = "q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z) p = QuantizeLinear(r, t, z) "
    twice += "e = DequantizeLinear(p, t, z) y = Tanh(e)"
    biased = onnx.load_model_from_string(quantised(plain("y = Gemm(x, w, b)")))
    (bias,) = (tensor for tensor in biased.graph.initializer if tensor.name == "b_quantized")
    bias.CopyFrom(numpy_helper.from_array(np.full(WIDTH, 2**31 - 9, np.int32), bias.name))
    for model, reason in (
        ((tmp_path / "dynamic.onnx").read_bytes(), "quantised dynamically, so it is only queried, one state at a time"),
        (plain(twice, s=0.03, t=0.02, z=np.uint8(9)).SerializeToString(), "another function than the file states"),
        (biased.SerializeToString(), "may overflow 32 bits"),
    ):
        with pytest.raises(Unreadable, match=reason):
            network_of(model)


# Claims

AXIS = np.linspace(-2, 2, 161)
POLICY = "a = Gemm(x, w, b) h = Tanh(a) s = Gemm(h, v)"


def saved(folder, kind, seed, ending="Identity"):
    """A policy with three actions, and a domain in which two of its inputs vary."""
    model = plain(f"{POLICY} y = {ending}(s)", seed, v=np.random.default_rng(seed).normal(size=(WIDTH, 3)))
    made = {"plain": model.SerializeToString, "int8": lambda: quantised(model), "float16": lambda: halved(model, False)}
    (folder / f"{kind}.onnx").write_bytes(made[kind]())
    factors = (f'[[factor]]\nname = "{name}"\ntype = "numerical"\nlow = -2\nhigh = 2\nstep = 0.025\n' for name in "pq")
    items = '[observation]\nitems = ["p", "q", "p", "q", "q", "p", "p", "q"]'
    (folder / "domain.toml").write_text("actions = 3\n" + "".join(factors) + items)
    return folder / f"{kind}.onnx", folder / "domain.toml"


@pytest.mark.parametrize(
    ("kind", "ending"), [("int8", "Identity"), ("int8", "Softmax"), ("float16", "Identity"), ("float16", "Softmax")]
)
def test_claims_on_a_grid_equal_enumeration(kind, ending, tmp_path):
    policy, domain = saved(tmp_path, kind, 3, ending)
    session, grid = start_session(policy.read_bytes()), np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), -1)
    rows = grid.reshape(-1, 1, 2)[..., [0, 1, 0, 1, 1, 0, 0, 1]].astype("f").astype(kind.replace("int8", "f"))
    scores = np.vstack([session.run(None, {"x": row})[0] for row in rows])
    assert ((scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1).any()
    actions = scores.argmax(axis=1)
    spec = [{"name": "rule", "always": f"action == {actions[0]}"}]
    proof = sv.prove(policy, domain, spec, cross_check=False)
    assert proof.properties[0].violations == (actions != actions[0]).sum()
    assert '"bounded"' in json.dumps(proof.certificate)
    assert any("as onnxruntime does on this processor" in sentence for sentence in proof.certificate["assumptions"])
    assert sv.check(proof.certificate, policy).status == "accepted"


def test_a_claim_within_the_rounding_is_unknown_and_cannot_be_forged(tmp_path):
    """The claim holds in float32, and is true of the float16 copy unless a rounding that may happen does."""
    model = plain("s = Mul(x, b) y = Slice(s, first, second, last)", b=np.ones(WIDTH) * 3, first=[0], second=[2])
    _, domain = saved(tmp_path, "plain", 0)
    domain.write_text(domain.read_text().replace("actions = 3", 'controls = ["u", "v"]'))
    (tmp_path / "plain.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "half.onnx").write_bytes(halved(model))
    spec = [{"name": "rule", "over": "reals", "always": "u <= 6.0001"}]
    proof, blurred = (sv.prove(tmp_path / name, domain, spec) for name in ("plain.onnx", "half.onnx"))
    assert proof.properties[0].status == "proved"
    assert "rounding to int8 or float16 is larger than the margin" in blurred.properties[0].reason
    hashes = (sv.load_policy(tmp_path / name).sha256 for name in ("plain.onnx", "half.onnx"))
    checked = sv.check(json.loads(json.dumps(proof.certificate).replace(*hashes)), tmp_path / "half.onnx")
    assert checked.status == "rejected" and "bound" in checked.reason
