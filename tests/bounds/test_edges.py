"""Over the reals: misreadings past the domain's edge, and numbers with many decimals."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, explain, prove
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space
from tests.bounds.test_reals import PLANE, acts, beyond, holds, little_patience, module_of  # noqa: F401

LONG = "0.1234567890123456789012345"


def decimals(low, high):
    """With up to 40 places."""
    return st.sampled_from([3, 17, 19, 40]).flatmap(
        lambda places: st.integers(int(low * 10**places), int(high * 10**places)).map(lambda n: Fraction(n, 10**places))
    )


def plane(*values):
    x = Factor("x", "numerical", len(values), numbers=tuple(map(Fraction, values)))
    return Domain([x, PLANE.space.factors[1]], actions=["hold", "fire"])


def outside(edge):
    """Fires where abs(x) > edge."""
    return module_of([[1, 0], [-1, 0]], [0, 0], [1, 1], edge)


@given(decimals(-30, 30), decimals(0, 50), decimals(0, 5), st.integers(-20, 20))
def test_a_real_axis_is_the_finest_that_holds_every_misreading_in_ten_billion_steps(first, width, tolerance, power):
    grid = Factor("x", "numerical", 2, numbers=(first, first + width * Fraction(10) ** power))
    real, (first, last) = grid.continuum(tolerance), grid.numbers
    length, top = last - first + 2 * tolerance, real.number(real.size - 1)
    assert length == 0 or 10**9 < length / real.step <= 10**10
    assert 0 <= first - tolerance - real.low < real.step and 0 <= top - last - tolerance < real.step
    assert ((first - real.low) / real.step).denominator == 1


@settings(max_examples=5)
@given(decimals(-24, -1), decimals(0, 0.5), decimals(1, 24), decimals(0.01, 3), st.booleans())
def test_a_flip_just_past_the_edge_counts_if_a_misreading_reaches_it(first, middle, last, tolerance, reached):
    domain, farthest = plane(first, middle + Fraction(1, 1000), last), float(max(-first, last) + tolerance)
    module = outside(farthest + (-0.003 if reached else 0.003))
    result = prove(module, domain, holds(tolerance={"x": exact_text(tolerance)}))
    assert result.status == ("violated" if reached else "proved") and check(result, module).status == "accepted"
    if reached:
        witness = result.properties[0].witness
        true, seen = Fraction(witness.state["x"]), Fraction(witness.seen["x"])
        assert acts(module, witness.seen) == 1 and not first <= seen <= last
        assert abs(true - seen) <= tolerance + 1e-14 and first - 1e-14 <= true <= last + 1e-14


@settings(max_examples=4)
@given(decimals(-0.9, 0.9), st.sampled_from([-1e-3, 1e-3]))
def test_long_limits_are_decided(limit, offset):
    module = beyond(float(limit) + offset)
    result = prove(module, plane(-24, "0.07142857142857143", 24), holds(f"x <= {exact_text(limit)}"))
    assert result.status == ("proved" if offset > 0 else "violated") and check(result, module).status == "accepted"


@pytest.mark.parametrize(("when", "value"), [(f"x == {LONG}", LONG), ("3 * x == 1", "1/3"), ("x == 0.1", 0.1)])
@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_a_witness_holds_a_value_that_no_float_does(when, value, tolerance):
    module = beyond(float(Fraction(value)) + tolerance - 0.01)
    result = prove(module, PLANE, holds(when, tolerance={"x": tolerance}))
    assert result.properties[0].witness.state["x"] == value and check(result, module).status == "accepted"


def test_a_retrained_policy_is_held_to_misreadings_past_the_edge():
    before = prove(beyond(2), PLANE, holds(tolerance={"x": 0.1})).certificate
    for version in (1, 2):
        result = check(before | {"version": version}, beyond(1.05), retrained=True)
        assert result.status == "rejected" and result.witness["seen"]["x"] > 1
        assert any("version 1" in line for line in result.scope) == (version == 1)


def test_a_proof_that_stops_at_the_edge_is_rejected():
    certificate = prove(beyond(1.05), PLANE, holds(tolerance={"x": 0.01})).certificate
    certificate["claim"]["spec"][0]["tolerance"]["x"] = "0.1"
    assert check(certificate, beyond(1.05)).status == "rejected"


def test_no_true_state_lies_past_the_edge():
    result = prove(beyond(0), PLANE, holds("x > 1", tolerance={"x": 0.5}))
    assert result.status == "proved" and result.properties[0].vacuous
    assert "past the ends of those ranges are included" in result.properties[0].scope


def test_a_misreading_past_the_edge_must_be_valid():
    clamped = Domain(PLANE.space.factors, actions=["hold", "fire"], valid="x <= 1")
    assert prove(beyond(1.05), clamped, holds(tolerance={"x": 0.1})).status == "proved"


@pytest.mark.parametrize(("tolerance", "status"), [("1e-50", "proved"), ("1e25", "violated"), ("1e50", "violated")])
def test_a_tolerance_may_have_any_size(tolerance, status):
    assert prove(beyond(2), PLANE, holds(tolerance={"x": tolerance})).status == status


def test_on_a_grid_the_result_says_that_they_are_left_out():
    for spec, said in ((holds(over="valid", tolerance={"x": 0.1}), True), (holds(tolerance={"x": 0.01}), False)):
        result = prove(beyond(1.05), PLANE, spec)
        assert result.status == "proved" and any("edge are left out" in line for line in result.assumptions) == said


def test_the_box_around_a_long_reading_ends_at_a_flip_past_the_edge():
    x, y, scale = Fraction("0.9123456789012345678901"), Fraction(LONG), Fraction(LONG) / 10
    module = beyond(1.01)
    result = explain(module, PLANE, [exact_text(x), exact_text(y)], tolerance={"x": exact_text(scale)})
    radius = (1.01 - x) / scale
    assert 0.997 * radius < result.radius_at_least < radius < result.radius_at_most * 1.0001 < 1.003 * radius
    assert result.box["x"][1] > 1 and acts(module, result.flip["state"]) == 1 and check(result, module).proved


def test_float_rows_are_compared_exactly_with_long_numbers():
    space = Space([Factor.numerical("x", 0, "0.71428571428571430", "0.07142857142857143")])
    rows = space.floats(np.arange(11)[:, None])
    for code in range(11):
        limit = exact_text(space.factors[0].number(code))
        condition = space.expression(f"x < {limit} + 0.000000000000000000001", "it")
        assert condition.holds_between(rows).tolist() == [row <= code for row in range(11)]
        assert space.expression(f"x < {limit}", "it").holds_between(rows).sum() == code
