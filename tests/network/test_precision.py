"""Quantised and float16 graphs, made by onnxruntime's and torch's own tools, against those runtimes."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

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
@settings(max_examples=4, deadline=None)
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
    widths = widths_at_points(network_of(model), list(runtimes(model)), seed)
    assert min(widths) < 0.01


@pytest.mark.parametrize("body", BODIES)
@settings(max_examples=2, deadline=None)
@given(st.integers(0, 999), st.booleans())
def test_bounds_hold_a_float16_graph(body, seed, keep_io_types):
    model = halved(plain(BODIES[body], seed), keep_io_types)
    assert min(widths_at_points(network_of(model), list(runtimes(model)), seed)) < 0.05
