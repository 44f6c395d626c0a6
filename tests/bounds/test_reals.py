from fractions import Fraction
from importlib import import_module

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from stache_verify import Domain, Factor, InputError, check, explain, prove
from stache_verify.engines.cover import branching
from tests.worlds import network

PLANE = Domain([Factor.numerical(name, -1, 1, 0.1) for name in "xy"], actions=["hold", "fire"])


@pytest.fixture(autouse=True, scope="module")
def little_patience():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(branching, "_MOST_REAL_CELLS", 600)
        patch.setattr(branching, "_TURN", 300)
        yield


def module_of(hidden, hidden_bias, fire, hold_bias):
    module = torch.nn.Sequential(torch.nn.Linear(2, len(fire)), torch.nn.ReLU(), torch.nn.Linear(len(fire), 2))
    values = hidden, hidden_bias, [[0.0] * len(fire), fire], [hold_bias, 0.0]
    module.load_state_dict(
        {key: torch.tensor(v, dtype=torch.float32) for key, v in zip(module.state_dict(), values, strict=True)}
    )
    return module


def spike(at, width):
    return module_of([[1, 0]] * 3, [width - at, -at, -at - width], [1, -2, 1], width / 2)


def beyond(edge):
    """Fires where x > edge."""
    return module_of([[1, 0]], [2], [1], 2 + edge)


def holds(when=None, **more):
    return [{"name": "holds", "when": when, "always": "action == 'hold'", "over": "reals", **more}]


def acts(module, state):
    return int(module(torch.tensor([[state["x"], state["y"]]])).argmax())


def greatest_lead_of_fire(module, lo, hi):
    """By a big-M MILP over (inputs, hidden values, switches)."""
    w, b, v, c = (p.detach().numpy().astype(float) for p in module.parameters())
    n, big = len(b), 100
    eye, zero = np.eye(n), np.zeros((n, n))
    rows = np.block([[-w, eye, zero], [-w, eye, big * eye], [0 * w, eye, -big * eye]])
    limits = optimize.LinearConstraint(rows, np.r_[b, [-np.inf] * 2 * n], np.r_[[np.inf] * n, b + big, [0] * n])
    bounds = optimize.Bounds(np.r_[lo, [0] * 2 * n], np.r_[hi, [big] * n, [1] * n])
    best = optimize.milp(
        np.r_[0, 0, v[0] - v[1], [0] * n], constraints=limits, bounds=bounds, integrality=np.r_[0, 0, [0] * n, [1] * n]
    )
    return c[1] - c[0] - best.fun


@settings(max_examples=settings().max_examples // 2)
@given(
    st.integers(0, 9999),
    st.sampled_from(["ReLU", "Tanh"]),
    st.lists(st.integers(-100, 100), min_size=4, max_size=4, unique=True),
)
def test_no_proof_is_refuted_by_sampling_or_a_milp(seed, activation, ends):
    module, (lo, hi) = network(seed, 2, activation, outputs=2), np.sort(np.reshape(ends, (2, 2)), axis=0) / 100
    result = prove(module, PLANE, holds(f"{lo[0]} <= x <= {hi[0]} and {lo[1]} < y < {hi[1]}"))
    verdict = result.properties[0]
    assert verdict.status != "unknown" and check(result, module).status == "accepted"
    if verdict.status == "violated":
        state = verdict.witness.state
        assert acts(module, state) == 1 and (lo <= list(state.values())).all() and (list(state.values()) <= hi).all()
        return
    samples = np.random.default_rng(seed).uniform(lo, hi, (20_000, 2))
    assert not module(torch.tensor(samples, dtype=torch.float32)).argmax(dim=1).any()
    if activation == "ReLU" and len(module) == 3:
        assert greatest_lead_of_fire(module, lo, hi) < 1e-4


@settings(max_examples=10)
@given(st.integers(-9, 8), st.floats(0.02, 0.08), st.sampled_from([1e-2, 1e-3, 2e-5]))
def test_a_spike_between_two_grid_points_is_found(cell, offset, width):
    at = cell / 10 + offset
    on_grid, between = prove(
        spike(at, width), PLANE, [holds()[0] | {"name": "grid", "over": "valid"}, *holds()]
    ).properties
    assert on_grid.status == "proved" and 'over = "reals"' in on_grid.scope
    x = between.witness.state["x"]
    assert abs(x - at) < width and float(np.float32(x)) == x


@pytest.mark.parametrize(
    ("when", "always", "status"),
    [
        ("x < 0.3", "x < 0.3", "proved"),
        ("x <= 0.3", "x < 0.3", "violated"),
        ("x <= 0.5", "x < 0.5", "violated"),
        ("abs(x) < 0.25", "-0.25 < x < 0.25 and action == 'hold'", "proved"),
        ("x + y < 0.2 and y > 0", "action == 'hold'", "proved"),
        ("x > 0.7 or x < -0.7", "action == ('fire' if x > 0 else 'hold')", "proved"),
        ("x * x + y * y < 0.3", "action == 'hold'", "proved"),
        ("x == 0.7 and y == 0.1", "action == 'hold'", "violated"),
    ],
)
def test_limits_are_exact(when, always, status):
    result = prove(beyond(0.6), PLANE, holds(when, always=always))
    assert result.status == status and check(result, beyond(0.6)).status == "accepted"


def test_an_empty_scope_is_vacuous():
    assert prove(beyond(-2), PLANE, holds("x < 0.3 and x >= 0.3")).properties[0].vacuous is True


def test_tolerance_widens_what_the_policy_may_see():
    safe, broken = (prove(beyond(0.6), PLANE, holds("x <= 0.5", tolerance={"x": t})) for t in (0.09, 0.11))
    witness = broken.properties[0].witness
    assert (
        safe.status == "proved" and witness.state["x"] <= 0.5 and 0.6 <= witness.seen["x"] <= witness.state["x"] + 0.11
    )
    assert check(safe, beyond(0.6)).status == check(broken, beyond(0.6)).status == "accepted"


def test_a_boundary_that_touches_the_scope_is_unknown_with_its_share():
    result = prove(beyond(0.5), PLANE, holds("x <= 0.5"))
    verdict = result.properties[0]
    assert verdict.status == "unknown" and 0.99 < verdict.proved_share < 1
    assert verdict.undecided and all(0.49 < box["x"][0] <= box["x"][1] < 0.51 for box in verdict.undecided)
    assert check(result, beyond(0.5)).status == "accepted"


def test_a_black_box_is_refused_with_the_reason():
    with pytest.raises(InputError, match="network that we can read"):
        prove(lambda _: 0, PLANE, holds())
    with pytest.raises(InputError, match="--black-box"):
        explain(beyond(0.5), PLANE, [0, 0], tolerance="x=1", black_box=True)


def test_the_largest_box_around_a_raw_reading():
    module = beyond(0.5)
    result = explain(module, PLANE, "0.123,0.456", tolerance="x=0.1,y=0.01")
    assert result.status == "proved" and result.state == {"x": 0.123, "y": 0.456}
    assert 3.75 < result.radius_at_least < 3.77 <= result.radius_at_most < 3.79
    assert acts(module, result.flip["state"]) == 1 and Fraction(result.box["x"][1]) < Fraction(1, 2)
    assert check(result, module).proved
    assert explain(module, PLANE, "0.123,0.456", tolerance={"y": 0.01}).whole_range


def test_the_largest_box_is_not_searched_again_for_its_certificate(monkeypatch):
    """A second search would run outside the time limit."""
    import_module("stache_verify.tasks.explain.tolerance")  # the bisection keeps the real search
    monkeypatch.setattr("stache_verify.engines.goals.always.search", lambda *_, **__: pytest.fail("searched again"))
    assert explain(beyond(0.5), PLANE, "0.123,0.456", tolerance="x=0.1,y=0.01").status == "proved"


@pytest.mark.parametrize("tolerance", ["x", "x=-1", "x=0", "z=1", "x=1,X=2", "x=much"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(InputError):
        explain(beyond(0.5), PLANE, [0, 0], tolerance=tolerance)
