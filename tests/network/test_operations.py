"""Every elementwise operation against torch and onnxruntime."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import parser
from torch.nn import functional

from stache_verify.kernel.network import operations as ops
from stache_verify.kernel.network.functions import gaps
from stache_verify.kernel.network.rounding import LARGEST, OWN_ROUNDING

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WIDTH = 24
LEAKS = np.linspace(-2, 3, WIDTH, dtype=np.float32)


class Case(NamedTuple):
    operation: Any
    in_torch: Any
    in_onnx: str  # the body of a graph from `a` and `b` to `y`
    operands: int = 1


def constant(name, *values):
    return f"{name} = Constant<value_floats=[{', '.join(repr(float(value)) for value in values)}]>()\n"


def clip(least, most):
    limits = "".join(f"{name} = Constant<value_float={value:e}>()\n" for name, value in (("l", least), ("m", most)))
    least, most = (math.copysign(math.inf, limit) if abs(limit) > 1e38 else limit for limit in (least, most))
    return Case(ops.Clip(least, most), lambda z: z.clamp(least, most), limits + "y = Clip(a, l, m)")


def softplus(beta, threshold):
    steps = "s = Mul(a, k) p = Softplus(s) q = Div(p, k) over = Greater(s, t) y = Where(over, a, q)"
    in_torch = partial(functional.softplus, beta=beta, threshold=threshold)
    return Case(ops.Softplus(beta, threshold), in_torch, constant("k", beta) + constant("t", threshold) + steps)


CASES = [
    Case(ops.Relu(), torch.relu, "y = Relu(a)"),
    Case(ops.Abs(), torch.abs, "y = Abs(a)"),
    Case(ops.LeakyRelu(0.01), functional.leaky_relu, "y = LeakyRelu(a)"),
    Case(
        ops.LeakyRelu(LEAKS.astype(float)),
        lambda z: functional.prelu(z, torch.tensor(LEAKS, dtype=z.dtype)),
        constant("k", *LEAKS) + "y = PRelu(a, k)",
    ),
    *(clip(*limits) for limits in ((-0.3, 0.7), (0, 6), (0.1, 3e38), (-3e38, -2.5), (-1e9, 1))),
    Case(
        ops.Clip(LEAKS.astype(float), 4.0),
        lambda z: z.clamp(min=torch.tensor(LEAKS, dtype=z.dtype)).clamp(max=4),
        constant("l", *LEAKS) + constant("m", 4) + "r = Max(a, l) y = Min(r, m)",
    ),
    Case(ops.Maximum(), torch.maximum, "y = Max(a, b)", 2),
    Case(ops.Tanh(), torch.tanh, "y = Tanh(a)"),
    Case(ops.Sigmoid(), torch.sigmoid, "y = Sigmoid(a)"),
    Case(ops.Erf(), torch.erf, "y = Erf(a)"),
    Case(ops.Exp(), torch.exp, "y = Exp(a)"),
    Case(ops.Log(), torch.log, "y = Log(a)"),
    Case(ops.Atan(), torch.atan, "y = Atan(a)"),
    *(Case(ops.Elu(a), partial(functional.elu, alpha=a), f"y = Elu<alpha={a}>(a)") for a in (1.0, 0.2, 3.0)),
    *(softplus(*pair) for pair in ((1.0, 20.0), (0.1, 80.0), (5.0, 2.0))),
    Case(ops.Sin(), torch.sin, "y = Sin(a)"),
    Case(ops.Cos(), torch.cos, "y = Cos(a)"),
    Case(ops.Silu(), functional.silu, "s = Sigmoid(a) y = Mul(a, s)"),
    Case(ops.Gelu(), functional.gelu, "y = Gelu(a)"),
    Case(ops.GeluTanh(), partial(functional.gelu, approximate="tanh"), 'y = Gelu<approximate="tanh">(a)'),
    Case(ops.Product(), torch.mul, "y = Mul(a, b)", 2),
    *(Case(ops.Power(n), lambda z, n=n: z**n, constant("n", n) + "y = Pow(a, n)") for n in (2, 3, 4, 7)),
    Case(ops.Reciprocal(), torch.reciprocal, "y = Reciprocal(a)"),
    Case(ops.Sqrt(), torch.sqrt, "y = Sqrt(a)"),
    Case(ops.Cast(), torch.clone, "y = Identity(a)"),
    Case(ops.Stray(1e-5), lambda a, b: a.clone(), "y = Identity(a)", 2),
]


@cache
def session(body):
    header = '<ir_version: 9, opset_import: ["": 20]> g (float[n, w] a, float[n, w] b) => (float[n, w] y)'
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(parser.parse_model(f"{header} {{ {body} }}").SerializeToString(), options)


def random_range(rng):
    """Of float32 numbers: ordinary, a single point, across 0, and from subnormal to nearly overflowing."""
    extreme = rng.random((2, WIDTH)) < 0.25
    sizes = 10 ** np.where(extreme, rng.uniform(-44, 29, (2, WIDTH)), rng.uniform([[-1], [-4]], 2, (2, WIDTH)))
    middle, half = sizes * rng.choice([-1, 0, 1], (2, WIDTH), p=[0.45, 0.1, 0.45])
    return ops.Range(*np.float32([middle - abs(half), middle + abs(half)]).astype(float)[:, None])


def points_in(span, rng):
    shares = np.vstack([rng.integers(0, 2, (8, WIDTH)), rng.random((100, WIDTH))])
    near_zero = rng.normal(size=(40, WIDTH)) * 10 ** rng.uniform(-1, 1.3, (40, 1))
    points = np.vstack([span.low + shares * (span.high - span.low), near_zero, np.zeros((1, WIDTH))])
    return np.clip(points, *span).astype(np.float32)


class Strip(NamedTuple):
    slopes: Any
    below: Any
    above: Any
    floors: Any
    image: Any
    error: Any


def strip_of(operation, ranges):
    strip = Strip(*operation.lines(*ranges), operation.image(*ranges), operation.error(*ranges))
    leaning = [np.clip(16 * (slope - 0.5) + 0.5, 0, 1) for slope in strip.slopes]
    return strip._replace(floors=leaning) if operation.hinged else strip


def unrounded_strip(operation, ranges):
    """For the exact function, with next to no room for rounding. A softplus keeps room for its jump."""
    strip = strip_of(operation, ranges)
    jump = np.logaddexp(0, -operation.threshold) / operation.beta if isinstance(operation, ops.Softplus) else 0
    return strip._replace(error=strip.error * 2.0**-20 + jump)


def holds(strip, ranges, points, results):
    """With the allowance that a bound makes for its own float64 arithmetic."""
    sizes = sum(span.size * abs(slope) for span, slope in zip(ranges, strip.slopes, strict=True))
    error = strip.error + 16 * OWN_ROUNDING * (sizes + abs(strip.below) + abs(strip.above))
    line, floor = (sum(x * s for x, s in zip(points, slopes, strict=True)) for slopes in (strip.slopes, strip.floors))
    low = np.maximum(np.maximum(line, floor) + strip.below, strip.image[0]) - error
    high = np.minimum(line + strip.above, strip.image[1]) + error
    claimed = np.maximum(-strip.image[0], strip.image[1]) + error < LARGEST
    return ((low <= results) & (results <= high) | ~claimed).all()


def runs(case, points):
    yield case.in_torch(*map(torch.from_numpy, points)).numpy()
    yield session(case.in_onnx).run(None, {"a": points[0], "b": points[-1]})[0]
    yield case.operation.evaluate(*points)


def sample(case, seed):
    rng = np.random.default_rng(seed)
    ranges = [random_range(rng) for _ in range(case.operands)]
    return ranges, [points_in(span, rng) for span in ranges]


each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.operation.name)


def test_every_operation_has_a_case():
    def named(kind):
        return {name for sub in kind.__subclasses__() for name in named(sub)} | {vars(kind).get("name")}

    derived = {gaps.Gap.name, gaps.Added.name, gaps.Narrower.name}  # no runtime runs these: see test_gaps.py
    rounding = {ops.Quantise.name, ops.Half.name, ops.Offset.name}  # held to the runtimes in test_precision.py
    assert named(ops.Elementwise) - {None} - derived - rounding == {case.operation.name for case in CASES}


@each_case
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_every_run_lies_in_the_strip(case, seed):
    ranges, points = sample(case, seed)
    exact = case.in_torch(*(torch.from_numpy(x).double() for x in points)).numpy()
    assert holds(unrounded_strip(case.operation, ranges), ranges, points, exact)
    for results in runs(case, points):
        assert results.dtype == np.float32
        assert holds(strip_of(case.operation, ranges), ranges, points, results)


@each_case
def test_strips_close_in_quadratically(case):
    middle = np.linspace(0.8, 2.4, WIDTH)[None]
    ranges = [ops.Range(middle - 1e-4 + 5 * i, middle + 1e-4 + 5 * i) for i in range(case.operands)]
    ours = strip_of(case.operation, ranges)
    assert (ours.above - ours.below).max() < 2e-5
    slopes = case.operation.derivatives(*(span.low + 1e-4 for span in ranges))
    np.testing.assert_allclose(slopes, ours.slopes, rtol=1e-4, atol=1e-4)


@each_case
def test_the_constants_of_the_cheap_pass_cover_the_strip(case):
    ranges, points = sample(case, 0)
    step = case.operation
    if math.isfinite(step.steepest):
        assert np.all(step.error(*ranges) <= 1.001 * (step.absolute_error + step.relative_error * ranges[0].size))
    assert not (np.abs(step.derivatives(*(x.astype(float) for x in points))) > step.steepest).any()


@pytest.mark.parametrize(
    ("operation", "low", "high"),
    [(ops.Reciprocal(), -1, 1), (ops.Reciprocal(), 0, 1), (ops.Reciprocal(), -1, 0), (ops.Sqrt(), -1e-30, 1)],
)
def test_a_range_on_which_it_may_be_undefined_has_no_image(operation, low, high):
    assert not np.isfinite(operation.image(ops.Range(np.array([[low]], float), np.array([[high]], float)))).all()


@pytest.mark.parametrize("case", [c for c in CASES if c.operands == 1], ids=lambda case: case.operation.name)
def test_runtimes_keep_to_half_of_the_assumed_error(case):
    z = np.linspace(-30, 30, WIDTH * 4000, dtype=np.float32).reshape(-1, WIDTH)
    exact = case.in_torch(torch.from_numpy(z).double()).numpy()
    error = case.operation.error(ops.Range(z.astype(float), z.astype(float)))
    share = 1 if isinstance(case.operation, ops.Clip | ops.Softplus) else 0.5  # a limit or a jump may take all of it
    assert not any((np.abs(results - exact) > share * error).any() for results in runs(case, [z]))


@pytest.mark.parametrize("operation", [ops.Silu(), ops.Gelu(), ops.GeluTanh()], ids=lambda operation: operation.name)
def test_the_constants_of_a_sampled_curve(operation):
    z, step = np.linspace(-60, 60, 24_001, retstep=True)
    assert np.abs(np.diff(operation.evaluate(z), 2)).max() / step**2 <= operation.curvature
    assert np.abs(operation.evaluate(z) - np.maximum(z, 0))[np.abs(z) >= operation.core].max() < 1e-9


def is_caught(case, rule):
    samples = (sample(case, seed) for seed in range(5))
    return not all(holds(rule(ranges), ranges, points, next(runs(case, points))) for ranges, points in samples)


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.operation.name not in ("cast", "stray")], ids=lambda case: case.operation.name
)
def test_a_rule_that_claims_too_much_is_caught(case):
    def narrowed(ranges):
        strip = strip_of(case.operation, ranges)
        cut = (strip.above - strip.below) / 10
        return strip._replace(below=strip.below + cut, above=strip.above - cut)

    assert is_caught(case, narrowed)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("leaky_relu", ops.LeakyRelu(0.0101)),
        ("clip", ops.Clip(-0.3, 0.7001)),
        ("elu", ops.Elu(1.0001)),
        ("softplus", ops.Softplus(1.01)),
        ("gelu", ops.GeluTanh()),
        ("sin", ops.Cos()),
        ("power", ops.Power(4)),
        ("tanh", type("TanhWithoutError", (ops.Tanh,), {"error": lambda *_: 0.0})()),
        ("product", type("ProductWithoutError", (ops.Product,), {"error": lambda *_: 0.0})()),
    ],
)
def test_a_wrong_setting_is_caught(name, wrong):
    case = next(case for case in CASES if case.operation.name == name)
    assert is_caught(case, partial(strip_of, wrong))


@pytest.mark.parametrize(
    "case", [c for c in CASES if isinstance(c.operation, ops.Activation)], ids=lambda case: case.operation.name
)
def test_lines_of_any_slope_hold(case):
    """A certificate may name the slopes."""
    (span,), points = sample(case, 1)
    slope, results = np.linspace(0, 1, WIDTH)[None], next(runs(case, points))
    below, above = case.operation.offsets(span, slope)
    strip = strip_of(case.operation, [span])._replace(slopes=[slope], floors=[slope], below=below, above=above)
    assert holds(strip, [span], points, results)
