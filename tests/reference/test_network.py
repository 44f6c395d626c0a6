"""Each operation against mpmath, and the bounds of whole networks against their outputs in fractions."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import mpf

from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.bounds import margins, output_ranges
from stache_verify.kernel.network.enclosure import Claims
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Affine, Range
from stache_verify.kernel.network.rounding import LARGEST
from stache_verify.kernel.network.wiring import Wiring
from tests.network.test_operations import CASES, WIDTH, holds, runs, sample, unrounded_strip
from tests.reference.networks import HIDDEN, SmallNetwork, fractions

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDS = st.integers(0, 2**32)

# Each takes the operands, and then the operation's settings in the order of SETTINGS.
DEFINITIONS = {
    "relu": lambda z: max(z, 0),
    "abs": abs,
    "leaky_relu": lambda z, leak: z if z > 0 else leak * z,
    "clip": lambda z, least, most: min(max(z, least), most),
    "maximum": max,
    "tanh": mpmath.tanh,
    "sigmoid": mpmath.sigmoid,
    "erf": mpmath.erf,
    "exp": mpmath.exp,
    "log": lambda z: mpmath.log(z) if z > 0 else mpmath.nan,
    "atan": mpmath.atan,
    "elu": lambda z, alpha: z if z > 0 else alpha * mpmath.expm1(z),
    "softplus": lambda z, beta: max(z, 0) + mpmath.log1p(mpmath.exp(-abs(beta * z))) / beta,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
    "silu": lambda z: z * mpmath.sigmoid(z),
    "gelu": lambda z: z * (1 + mpmath.erf(z / mpmath.sqrt(2))) / 2,
    "gelu_tanh": lambda z: z * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (z + mpf("0.044715") * z**3))) / 2,
    "product": lambda a, b: a * b,
    "power": lambda z, exponent: z**exponent,
    "reciprocal": lambda z: 1 / z if z else mpmath.nan,
    "sqrt": lambda z: mpmath.sqrt(z) if z >= 0 else mpmath.nan,
    "cast": lambda z: z,
    "stray": lambda a, _: a,
}
SETTINGS = ("leak", "least", "most", "alpha", "beta", "exponent")


def by_definition(operation, points):
    """Rounded once, to float64."""
    own = [getattr(operation, name) for name in SETTINGS if hasattr(operation, name)]
    at = np.vectorize(lambda *numbers: float(DEFINITIONS[operation.name](*map(mpf, numbers))), [float])
    with mpmath.workdps(40):
        return at(*(np.asarray(numbers, float) for numbers in (*points, *own)))


def compare_operation(case, seed):
    ranges, points = sample(case, seed)
    points = [numbers[::21] for numbers in points]  # corners, inner points, and points near 0
    exact = by_definition(case.operation, points)
    assert holds(unrounded_strip(case.operation, ranges), ranges, points, exact)
    error = case.operation.error(*(Range(x.astype(float), x.astype(float)) for x in points))
    claimed = np.abs(exact) < LARGEST
    assert claimed.sum() > WIDTH
    for results in runs(case, points):
        assert (np.abs(results - exact) <= error + 2.0**-52 * np.abs(exact))[claimed].all()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operation.name)
@settings(max_examples=max(2, settings.default.max_examples // 30))
@given(seed=SEEDS)
def test_the_lines_image_and_rounding_of_an_operation(case, seed):
    compare_operation(case, seed)


def compare_bounds(seed):
    """Over a point, a box and a ball, without hints and with random ones."""
    dice = np.random.default_rng(seed)
    network, weights = SmallNetwork(dice, 3, 2, step=0.5), dice.normal(size=(4, 2))
    claims, centre = Claims(np.zeros(4, np.int64), weights, np.zeros(4)), dice.integers(-3, 4, 3)
    states = centre + np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    distances, (lo, hi) = np.abs(states - centre).sum(axis=1), (centre[None] - 1, centre[None] + 1)
    sides = np.array([outputs @ fractions(weights.T) for outputs in network.runs(fractions(states) / 2)])
    slopes = {"cases": [[[part for unit in range(HIDDEN) for part in (unit, dice.uniform(-1, 1))]] for _ in weights]}
    ball = Ball.around(network.wiring, lo, hi, centre, np.array([1]), lambda a, b: np.abs(a - b))
    for sets, radius, switches in (
        (Box.between(network.wiring, centre[None], centre[None]), 0, {}),
        (Box.between(network.wiring, lo, hi), 3, {}),
        (ball, 1, {}),
        (ball, 1, {"hull": True}),
    ):
        least = sides[:, distances <= radius].min(axis=(0, 1))
        for hints in (switches, switches | slopes):
            bounds = margins(sets, claims, np.zeros(4, bool), [hints])
            assert (fractions(bounds) <= least).all()
            assert radius or (least - bounds < 1e-3).all()


@settings(max_examples=settings.default.max_examples // 2)
@given(SEEDS)
def test_a_bound_is_below_the_exact_outputs_and_those_of_torch(seed):
    compare_bounds(seed)


def compare_float64_step(seed):
    """Nothing is rounded to float32 here, so only the allowance for the kernel's own rounding keeps it sound."""
    dice = np.random.default_rng(seed)
    weight, bias, offset, matrix = (dice.normal(size=shape) for shape in ((2, 3), 2, 3, (3, 3)))
    wiring = Wiring(Network(Node(3).then(Affine(weight, bias, exact=True))), offset, matrix, np.arange(3), ())
    states = dice.integers(-9, 10, (8, 3))
    exact = (fractions(offset) + states @ fractions(matrix)) @ fractions(weight.T) + fractions(bias)
    low, high = map(fractions, output_ranges(wiring, states))
    assert ((low <= exact) & (exact <= high) & (high - low < Fraction(1, 10**9))).all()


@settings(max_examples=settings.default.max_examples // 6)
@given(SEEDS)
def test_a_bound_allows_for_its_own_rounding(seed):
    compare_float64_step(seed)
