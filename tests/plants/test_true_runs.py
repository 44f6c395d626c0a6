"""A witness counts only if the plant has its run in real arithmetic."""

import copy
from fractions import Fraction

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, prove
from stache_verify.kernel.plant.reals import Real, Reals
from tests.plants.support import always, eventually, line, linear
from tests.plants.test_witnesses import IDLE, STEPS, column, violated

CLOCK = {"initial": {"x": 0}, "next": {"x": "x + 0.1"}}  # ten steps give 0.9999999999999999 in float64
NUMBERS = st.fractions(-50, 50, max_denominator=10**6)
ORACLES = {name: getattr(mpmath, name) for name in ("sin", "cos", "tanh", "exp")}
ORACLES |= {"sqrt": mpmath.sqrt, "abs": abs, "negate": lambda x: -x}


def precise(number):
    numerator, denominator = number.as_integer_ratio()
    return mpmath.mpf(numerator) / denominator


@pytest.mark.parametrize("digits", [40, 640])
@given(NUMBERS, st.sampled_from(list(ORACLES)))
def test_each_function_is_enclosed_narrowly(digits, number, name):
    reals, number = Reals(digits), abs(number) if name == "sqrt" else number
    found = reals.do(name, reals.do("multiply", Real.exactly(number), reals.do("pi")))
    with mpmath.workdps(1000):
        true = ORACLES[name](precise(number) * mpmath.pi)
        assert precise(found.low) <= true <= precise(found.high)
        assert precise(found.high) - precise(found.low) <= max(1, abs(true)) * mpmath.mpf(10) ** (7 - digits)


@given(st.lists(NUMBERS, min_size=3, max_size=3), st.lists(NUMBERS, min_size=3, max_size=3), st.integers(2, 7))
def test_an_operation_on_wide_numbers_holds_its_result_on_any_numbers_within_them(first, second, exponent):
    reals = Reals(5)
    (a, x), (b, y) = (
        (Real(reals.decimals(Real.exactly(low)).low, reals.decimals(Real.exactly(high)).high), inner)
        for low, inner, high in (sorted(first), sorted(second))
    )
    results = {"add": x + y, "subtract": x - y, "multiply": x * y, "min": min(x, y), "max": max(x, y)}
    for name, result in results.items():
        assert reals.do(name, a, b).low <= result <= reals.do(name, a, b).high
    power, quotient = reals.do("power", a, exponent), reals.do("divide", a, b)
    assert power.low <= x**exponent <= power.high
    assert quotient is None if b.low <= 0 <= b.high else quotient.low <= x / y <= quotient.high
    assert reals.do("at_most", a, b) in (None, x <= y)


def forged(domain, prop, policy=IDLE):
    """A check of the witness that the plant has with some slack, once that is taken away."""
    certificate = copy.deepcopy(violated(policy, domain(slack=1e-12), prop)[1])
    certificate["domain"]["plant"]["slack"] = "0"
    return check(certificate, policy)


def pair(following, **plant):
    table = {"initial": {"x": 0, "t": 0}, "next": {"x": following, "t": "t + 0.1"}} | plant
    return Domain([Factor.numerical(name, -1, 1, real=True) for name in "xt"], items=["x"], controls=["u"], plant=table)


ONLY_BY_ROUNDING = {
    "ends": (lambda **more: line(**CLOCK, ends="x >= 1", **more), always("x <= 1.05", within=11), "ends the episode"),
    "a branch": (
        lambda **more: pair("1 if 0.95 < t < 1 else 0", **more),
        always("x < 0.5", within=11),
        "off the true run",
    ),
    "a cancellation": (
        lambda **more: line(**CLOCK, **more),
        always("1e20 * (1 - x) < 1 or x < 0.95", within=10),
        "meets the property",
    ),
    "when": (
        lambda **more: line(**CLOCK, **more),
        always("x < 0.95", when="1e20 * (1 - x) > 1", within=10),
        "meets the property",
    ),
    "a goal": (lambda **more: line(**CLOCK, **more), eventually("1e20 * (1 - x) <= 1", within=10), "reaches the goal"),
}


@pytest.mark.parametrize("name", ONLY_BY_ROUNDING)
def test_a_trace_that_only_rounding_allows_is_neither_given_nor_accepted(name):
    domain, prop, fault = ONLY_BY_ROUNDING[name]
    (verdict,) = prove(IDLE, domain(), [prop], time=1).properties
    assert verdict.status == "proved" or (verdict.status == "unknown" and "in real arithmetic" in verdict.scope)
    result = forged(domain, prop)
    assert result.status == "rejected" and fault in result.reason


def test_rounding_that_an_unstable_loop_magnifies_is_no_violation():
    """0.1 is a fixed point, which float64 leaves at once."""
    prop, following = always("x < 1", within=40), {"x": "3 * x - 0.2"}
    assert prove(IDLE, line(initial={"x": 0.1}, next=following), [prop], time=1).status != "violated"
    certificate = copy.deepcopy(violated(IDLE, line(initial={"x": 0.1 + 1e-15}, next=following), prop)[1])
    certificate["domain"]["plant"]["initial"]["x"] = ["0.1", "0.1"]
    certificate["claim"]["properties"][0]["witness"]["trace"][0]["state"]["x"] = 0.1
    result = check(certificate, IDLE)
    assert result.status == "rejected" and "off the true run" in result.reason


def test_the_policy_chooses_in_the_true_state():
    """In float64, 0.1 + 0.2 - 0.3 is positive."""

    def domain(**more):
        return line(STEPS, initial={"x": 0.1}, next={"x": "x + 0.2 - 0.3"}, **more)

    prop, policy = always("action == 'down'", when="x < 0.05 and x > -0.05", within=1), linear([0.0], [1e20])
    assert prove(policy, domain(), [prop], time=1).status != "violated"
    result = forged(domain, prop, policy)
    assert result.status == "rejected" and "without rounding, the policy acts otherwise" in result.reason


@pytest.mark.parametrize(
    "plant",
    [
        {"initial": {"x": [0, 0.1]}, "next": {"x": "0"}},
        {"initial": {"x": 0}, "disturbance": {"wind": [0, 0.1]}, "next": {"x": "wind"}},
    ],
)
def test_a_limit_that_is_no_float_is_met_exactly(plant):
    """The float nearest to 0.1 is larger than it."""
    assert violated(IDLE, line(**plant), always("x < 0.1", within=1))[0].witness.state == {"x": 0.1}
    certificate = copy.deepcopy(violated(IDLE, line(**plant), always("x < 0.1", within=1))[1])
    certificate["claim"]["spec"][0]["always"] = "x <= 0.1"
    assert check(certificate, IDLE).status == "rejected"


@pytest.mark.parametrize(("tick", "steps"), [("0.1", 10), ("1 / 60", 60)])
def test_a_clock_ends_its_run_on_the_exact_step(tick, steps):
    domain = line(initial={"x": 0}, next={"x": f"x + {tick}"}, ends="x >= 1")
    witness = violated(IDLE, domain, eventually("x >= 2"))[0].witness
    assert witness.terminated and len(witness.trace) == steps + 1


def test_a_goal_that_only_a_late_clock_reaches_is_missed():
    assert violated(IDLE, line(**CLOCK, ends="x >= 1"), eventually("x >= 1.05"))[0].witness.state == {"x": 1}


def test_a_chaotic_plant_gets_the_trace_of_its_true_run():
    domain = pair("4 * x * (1 - x)", initial={"x": 0.3, "t": 0})
    trace = column(violated(IDLE, domain, always("t < 9.95 or x < 0.5", within=130))[0].witness)
    with mpmath.workdps(200):
        x = precise(Fraction("0.3"))
        for stated in trace:
            assert stated == pytest.approx(float(x), abs=1e-12)
            x = 4 * x * (1 - x)
    assert len(trace) > 100


def test_a_loop_that_a_run_only_tends_to_is_a_witness_unless_rounding_made_it():
    assert violated(IDLE, line(next={"x": "x / 2 + 0.1"}), eventually("x >= 1"))[0].witness.loop is not None
    creeping = line(initial={"x": 0.5}, next={"x": "x + 1e-20"})
    assert prove(IDLE, creeping, [eventually("x >= 1")], time=1).status == "unknown"
