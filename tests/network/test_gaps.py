"""The bound on the gap between two networks, against torch and onnxruntime."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor
from stache_verify.kernel.network import operations as ops
from stache_verify.kernel.network.enclosure import PLAIN, Choices, Claims, Enclosure
from stache_verify.kernel.network.functions.gaps import Added, Gap
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Zonotope
from stache_verify.kernel.network.twins import beside
from stache_verify.tasks.common.inputs import prepare
from tests.network.support import in_onnx, written
from tests.network.test_operations import CASES, clip, each_case, holds, runs, sample, strip_of
from tests.network.test_precision import BODIES, halved, plain, quantised
from tests.worlds import network

pytestmark = pytest.mark.filterwarnings("ignore")

CUBE = Domain([Factor.numerical(name, -1, 1, 0.5) for name in "xyz"], actions=3)


def spanning(points):
    return ops.Range(points.min(axis=0, keepdims=True).astype(float), points.max(axis=0, keepdims=True).astype(float))


def gap_holds(old, new, seed):
    """Whether the old step in each runtime, and the new one in the next, keep to the strip of their gap."""
    random, (_, a) = np.random.default_rng(seed), sample(old, seed)
    shares = 10 ** random.uniform(-6, 0.5, a[0].shape[1])
    b = [(x + shares * np.abs(x).max(axis=0) * random.uniform(-1, 1, x.shape)).astype(np.float32) for x in a]
    points = [*(y.astype(float) - x for x, y in zip(a, b, strict=True)), *a, *b]
    ranges, after = list(map(spanning, points)), list(runs(new, b))
    strip = strip_of(Gap(old.operation, new.operation), ranges)
    pairs = zip(runs(old, a), after[1:] + after[:1], strict=True)
    return all(holds(strip, ranges, points, y.astype(float) - x) for x, y in pairs)


@each_case
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_the_gap_of_each_operation_and_what_it_adds_hold_both_runtimes(case, seed):
    assert gap_holds(case, case, seed)
    ranges, points = sample(case, seed)
    strip = strip_of(Added(case.operation), ranges)
    assert all(holds(strip, ranges, points, results.astype(float) - points[0]) for results in runs(case, points))


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_the_gap_holds_between_steps_that_differ(seed):
    relu, _, leaky, other_leaks, *_ = CASES
    elus = [case for case in CASES if case.operation.name == "elu"]
    for old, new in ((relu, clip(0, 6)), (clip(-0.3, 0.7), clip(-0.31, 0.71)), (leaky, other_leaks), elus[:2]):
        assert gap_holds(old, new, seed) and gap_holds(new, old, seed)


def gap_range(old, new, middle, half, choices=PLAIN, gaps=True):
    """The bounds on new - old, where both take the same input from a box."""
    both, each = beside(old, new, gaps), np.eye(old.width)
    forms, weights = np.tile(half * np.eye(len(middle)), 2), np.block([[-each, each], [each, -each]])
    box = Zonotope(np.tile(middle, 2)[None], forms[None], np.tile(np.abs(middle) + half, 2)[None], 0)
    claims = Claims(np.zeros(len(weights), int), weights, np.zeros(len(weights)))
    low, negated = np.split(Enclosure(both, box, choices).least(claims).bound, 2)
    return low, -negated


def assert_encloses_the_gap(old, new, run_old, run_new, seed):
    """Returns the width of the bounds in the largest box, as a share of their width without the gaps."""
    random = np.random.default_rng(seed)
    for half, choices in ((0, PLAIN), (0.01, PLAIN), (0.3, Choices(backward=1)), (1, PLAIN)):
        middle = random.normal(size=old.input_width)
        moves = np.vstack((random.choice([-1, 1], (8, len(middle))), random.uniform(-1, 1, (8, len(middle)))))
        inputs = (middle + half * moves).astype(np.float32)
        found = np.array([np.ravel(run_new(row)).astype(float) - np.ravel(run_old(row)) for row in inputs])
        low, high = gap_range(old, new, middle, half, choices)
        assert ((low <= found) & (found <= high)).all()
    return (high - low).max() / np.ptp(gap_range(old, new, middle, half, gaps=False), axis=0).max()


def in_torch(module):
    return prepare([module], CUBE, {}).oracle.policy.network, lambda row: module(torch.tensor(row)).detach().numpy()


@settings(max_examples=20)
@given(
    st.integers(0, 9999),
    st.sampled_from(["ReLU", "Tanh", "SiLU", "ELU", "ReLU6"]),
    st.sampled_from(["plain", "huge", "cancelling"]),
    st.sampled_from([0, 1e-4, 0.1]),
)
def test_it_encloses_a_nudged_copy(seed, activation, style, nudge):
    new = copy.deepcopy(old := network(seed, 3, activation, style))
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in new.parameters():
            parameter *= 1 + nudge * torch.randn_like(parameter)
    (old, run_old), (new, run_new) = in_torch(old), in_torch(new)
    assert_encloses_the_gap(old, new, run_old, run_new, seed)


def exports(seed):
    """One function, spelt in several ways."""
    random = np.random.default_rng(seed)
    first, second, last = (random.normal(size=shape) for shape in ((4, 8), (8, 8), (8, 2)))
    mean, spread, bias = random.normal(size=4), random.uniform(0.5, 2, 4), random.normal(size=8)
    folded = {"A": first / spread[:, None], "a": bias - (mean / spread) @ first, "B": second, "C": last}
    yield written("p = Gemm(x, A, a) h = Tanh(p) q = MatMul(h, B) g = Relu(q) y = MatMul(g, C)", width=4, **folded)
    apart = """d = Sub(x, m) n = Div(d, s) c = Clip(n, low, high) p = Gemm(c, A, a) h = Tanh(p) r = MatMul(h, B)
        q = Mul(r, two) f = Relu(q) o = MatMul(f, C) y = Div(o, two)"""
    limits = {"low": -50.0, "high": 50.0, "two": 2.0}
    spelt = {"m": mean, "s": spread, "A": first, "a": bias, "B": second / 2, "C": 2 * last}
    yield written(apart, width=4, **spelt, **limits)


@settings(max_examples=4)
@given(st.integers(0, 9999))
def test_steps_that_only_one_network_has_leave_the_two_lined_up(seed):
    one, other = map(in_onnx, exports(seed))
    for (old, run_old), (new, run_new) in ((one, other), (other, one)):
        assert assert_encloses_the_gap(old, new, run_old, run_new, seed) < 1e-3


@pytest.mark.parametrize("body", ["tanh", "relu", "matmul", "normalised"])
@pytest.mark.parametrize("shrunk", [quantised, halved])
def test_an_int8_or_float16_copy_is_lined_up(body, shrunk):
    model = plain(BODIES[body])
    (old, run_old), (new, run_new) = in_onnx(model.SerializeToString()), in_onnx(shrunk(model))
    assert_encloses_the_gap(old, new, run_old, run_new, 0)
    inside = (np.zeros(old.input_width), 0.7 if body != "normalised" else 0.001)  # where no quantiser saturates
    close, apart = (np.ptp(gap_range(old, new, *inside, gaps=gaps), axis=0).max() for gaps in (True, False))
    assert close < (0.5 if body != "normalised" else 1.001) * apart


def test_each_run_has_its_own_rounding():
    """Two runs of one network may add in different orders, so its gap to itself is not bounded by 0."""
    start, terms = Node(3), np.float32([1e8, 1, -1e8])
    old = Network(start.then(ops.Relu()).then(ops.Affine(np.array([[1.0, 1, -1]]), np.zeros(1))).then(ops.Relu()))
    assert (terms[0] + terms[2]) + terms[1] - ((terms[0] + terms[1]) + terms[2]) == 1
    low, high = gap_range(old, old, np.abs(terms).astype(float), 0)
    assert low <= -1 and high >= 1


def test_networks_that_are_far_apart_or_of_other_shapes_go_side_by_side():
    old, far, deeper = (in_torch(network(seed, 3))[0] for seed in (0, 3, 1))
    assert len(beside(old, old).nodes) > len(beside(old, old, gaps=False).nodes)
    assert all(len(beside(old, new).nodes) == len(beside(old, new, gaps=False).nodes) for new in (far, deeper))


def test_a_graph_with_gaps_goes_beside_a_third_network():
    """As for a VNN-LIB query about two near copies, and a network with as many outputs as both."""
    old = in_torch(network(0, 3, "Tanh"))[0]
    both, inputs = beside(old, old), np.random.default_rng(0).normal(size=(4, 3))
    three = beside(both, beside(old, old, gaps=False))
    outputs = three.values(np.tile(inputs, 4))[three.output]
    assert outputs == pytest.approx(np.tile(old.values(inputs)[old.output], 4))
