"""How far two policies' outputs differ: over the reals, on the grid and on a log, against enumeration and sampling."""

import copy
import itertools
import json
import re
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, check, diff
from stache_verify.engines.cover import method
from stache_verify.runtime.budget import Budget, Undecided
from tests.diff.support import linear
from tests.worlds import altered, network

FACTORS = [Factor.numerical(name, -1, 1, 0.25) for name in "xyz"]
SCORED, STEERED = Domain(FACTORS, actions=3), Domain(FACTORS, controls=["a", "b", "c"])
GRID = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=3)))
BETWEEN = np.vstack((GRID, np.random.default_rng(0).uniform(-1, 1, (5000, 3))))
SCHEMA = json.loads((Path(__file__).resolve().parents[2] / "certificates/schema.json").read_text())


def pair(seed, activation="Tanh", nudge=0.02):
    new = copy.deepcopy(old := network(seed, 3, activation))
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in new.parameters():
            parameter += nudge * torch.randn_like(parameter)
    return old, new


def largest(old, new, points, domain):
    """By the definition: for each control, or for the difference of two scores."""
    with torch.no_grad():
        moves = (new(inputs := torch.tensor(points, dtype=torch.float32)).double() - old(inputs).double()).numpy()
    return np.abs(moves).max(axis=0) if domain is STEERED else np.ptp(moves, axis=1).max(keepdims=True)


def ends(result):
    brackets = list(result.deviation.by_control.values()) or [result.deviation]
    return np.array([(bracket.at_least, bracket.at_most) for bracket in brackets]).T


@settings(max_examples=8)
@given(st.integers(0, 9999), st.sampled_from(["ReLU", "Tanh"]), st.sampled_from([SCORED, STEERED]), st.booleans())
def test_over_the_reals_the_bracket_holds_the_sampled_extreme(seed, activation, domain, other_shape):
    old, new = (network(seed, 3, activation), network(seed + 1, 3)) if other_shape else pair(seed, activation)
    result = diff(old, new, domain, over="reals", when="x <= 0.5")
    sampled, (found, proved) = largest(old, new, BETWEEN[BETWEEN[:, 0] <= 0.5], domain), ends(result)
    assert (sampled <= proved).all() and (0.95 * sampled <= found).all() and (proved <= 1.1 * found + 1e-3).all()
    at = np.array([[*result.deviation_witness.state.values()]])
    assert at[0, 0] <= 0.5 and largest(old, new, at, domain).max() == pytest.approx(found.max(), abs=1e-5)
    assert result.status == "proved" and result.passed and check(result.certificate, (old, new)).proved
    jsonschema.validate(result.certificate["claim"], {"$defs": SCHEMA["$defs"], "$ref": "#/$defs/deviation_claim"})


@settings(max_examples=8)
@given(st.integers(0, 9999), st.sampled_from([SCORED, STEERED]), st.sampled_from(["grid", "bounded grid", "log"]))
def test_in_any_scope_the_gate_agrees_with_enumeration(seed, domain, scope):
    (old, new), points = pair(seed), BETWEEN[-200:] if scope == "log" else GRID
    true, log = largest(old, new, points, domain), dict(zip("xyz", points.T, strict=True)) if scope == "log" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(method, "QUERIED_COMPARISON", 10 if scope == "bounded grid" else 10**6)
        for share, outcome in ((1.01, "passed"), (0.99, "failed")):
            result = diff(old, new, domain, states=log, max_deviation=share * true.max(), figures=False)
            found, proved = ends(result)
            assert result.outcome == outcome and (found <= true + 1e-5).all() and (true <= proved + 1e-5).all()


def test_every_diff_of_controls_gives_the_largest_deviation():
    old, new = pair(1)
    result = diff(old, new, STEERED, action_tolerance=10, figures=False)
    assert result.status == "same" and ends(result)[0] == pytest.approx(largest(old, new, GRID, STEERED), abs=1e-5)
    assert "largest change found in a control" in str(result)
    assert diff(old, new, SCORED, figures=False).deviation is None


def test_a_limit_decides_the_status_and_is_proved_afresh_for_other_policies(tmp_path):
    (old, new), further = pair(2), pair(2, nudge=0.3)[1]
    true = largest(old, new, BETWEEN, STEERED).max()
    within, past = (diff(old, new, STEERED, over="reals", max_deviation=share * true) for share in (1.5, 0.9))
    assert (within.status, within.outcome, past.status, past.outcome) == ("same", "passed", "changed", "failed")
    assert check(past.certificate, (old, new)).outcome[0] == "changed"
    assert check(within.certificate, (new, old), retrained=True).proved
    assert check(within.certificate, (old, further), retrained=True).status == "rejected"
    assert diff(old, new, STEERED, over="reals", action_tolerance="a=9,b=0.001,c=9").status == "changed"
    past.save_report(tmp_path / "report.html")
    past.save_junit(tmp_path / "gates.xml")
    assert 'name="max-deviation"' in (junit := (tmp_path / "gates.xml").read_text()) and 'failures="1"' in junit


def test_rounding_is_named_where_it_keeps_a_limit_from_being_proved():
    old = network(0, 3, "Tanh")
    result = diff(old, old, SCORED, over="reals", max_deviation=1e-9)
    assert result.outcome == "unknown" and "rounding" in result.gates[0].detail
    assert result.deviation.at_least == 0 < result.deviation.at_most < 1e-3


def test_a_policy_that_takes_its_lowest_score_is_compared_by_the_negated_scores():
    old, new = pair(0)
    plain = diff(old, new, SCORED, over="reals")
    with torch.no_grad():
        new[-1].weight.neg_(), new[-1].bias.neg_()
    negated = diff(old, new, SCORED, over="reals", lowest=[False, True])
    assert ends(negated) == pytest.approx(ends(plain), rel=0.06)


def test_a_policy_without_bounds_is_only_sampled():
    old, new = pair(3)
    result = diff(old, new, STEERED, over="reals", black_box=True, max_deviation=10)
    assert result.outcome == "unknown" and result.deviation.at_most is None and result.deviation.at_least > 0
    assert check(result.certificate, (old, new)).outcome[0] == "unknown"


def test_a_search_that_is_cut_short_keeps_a_bracket_and_its_certificate():
    old, new = pair(5, "ReLU")
    for queries in (1, 60, 1500):
        result = diff(old, new, STEERED, over="reals", max_queries=queries)
        assert (largest(old, new, BETWEEN, STEERED) <= ends(result)[1]).all() and result.reason
        assert check(result.certificate, (old, new)).status == "accepted"


def test_a_forged_deviation_is_rejected():
    old, new = pair(4)
    honest = diff(old, new, STEERED, over="reals", when="x <= 0", action_tolerance=10).certificate
    narrow = diff(old, new, STEERED, over="reals", when="x <= 0").certificate
    a, cover, witnesses = narrow["claim"]["deviation"]["by_control"]["a"], *narrow["proof"].values()
    own, leaf = ("claim", "deviation", "by_control", "a"), next(i for i, e in enumerate(cover) if e[0] == "bounded")
    for certificate, path, value, fault in [
        (narrow, own, {"at_least": 0, "at_most": 0.99 * a["at_least"]}, "do not rule out"),
        (narrow, (*own, "at_least"), a["at_most"], "does not get so high"),
        (narrow, (*own, "at_most"), -1, "no bracket"),
        (narrow, ("claim", "deviation", "at_most"), 1e-3, "deviation.at_most"),
        (narrow, ("claim", "deviation", "at_least"), 9, "deviation.at_least"),
        (narrow, ("claim", "when"), None, "marked outside|do not rule out"),
        (narrow, ("claim", "when"), "x < -2", "not in its scope"),
        (narrow, ("claim", "status"), "same", "claim.status"),
        (narrow, ("proof", "witnesses"), [None, *witnesses[1:]], "has no witness"),
        (narrow, ("proof", "witnesses"), witnesses[1:], "needs a witness"),
        (narrow, ("proof", "cover", leaf), ["open"], "left open"),
        (narrow, ("proof", "cover", leaf), ["outside"], "marked outside"),
        (narrow, ("proof", "cover"), [["bounded", 0, []]], "do not rule out"),
        (narrow, ("version",), 2, "this version"),
        (honest, ("claim", "limits"), ["10", "0.001", "10"], "claim.status"),
        (honest, ("claim", "limits"), ["10"], "claim.limits"),
    ]:
        checked = check(altered(certificate, path, value), (old, new))
        assert checked.status == "rejected" and re.search(fault, checked.reason), (path, checked.reason)
    assert check(narrow, (old, pair(4, nudge=0.021)[1])).status == "rejected"


def test_a_wide_bracket_comes_with_an_estimate():
    """The policies differ where x is from 0 to 0.1: in a twentieth of the domain, and a tenth of the scope."""
    fine = Domain([Factor.numerical(name, -1, 1, 0.001) for name in "xyz"], actions=2)
    old, new = linear([1.0, 0, 0], 0), linear([1.0, 0, 0], -0.1)
    for options in ({"black_box": True, "max_queries": 40_000}, {"over": "reals"}):
        result = diff(old, new, fine, when="x >= 0", figures=False, **options)
        assert result.changed is None and result.estimate.low < 0.1 < result.estimate.high < result.estimate.low + 0.02
        assert "95% interval" in str(result)


def test_a_property_that_cannot_be_decided_loses_no_other_gate():
    old, new = pair(1)
    spec = [
        {"name": "hopeless", "over": "reals", "when": "x * y * z == 0.123456789", "always": "a > 100"},
        {"name": "easy", "always": "a < 100"},
    ]
    log = dict(zip("xyz", GRID.T, strict=True))
    for options in ({"time": 2}, {"black_box": True}):
        result = diff(old, new, STEERED, spec=spec, states=log, max_changed=0, max_deviation=9, **options)
        assert [gate.status for gate in result.gates] == ["unknown", "passed", "passed", "passed"]


def test_each_checkpoint_gets_its_verdicts():
    first, near = pair(2)
    series, spec = [first, pair(2, nudge=3)[1], near], [{"name": "calm", "always": "abs(a) + abs(b) + abs(c) < 8"}]
    result = diff(series, STEERED, over="reals", spec=spec, max_deviation=1)
    assert [stage.properties["calm"] for stage in result.evolution] == ["proved", "violated", "proved"]
    statuses = [[gate.status for gate in stage.gates] for stage in result.evolution]
    assert statuses == [[], ["failed", "failed"], ["passed", "passed"]] and result.passed
    assert re.search(r"policy 2 +FAILED +VIOLATED +FAILED", str(result))
    assert "For policy 3, every gate is passed. Not passed by 1 earlier policy" in " ".join(str(result).split())
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_wider_gate_does_not_replace_the_action_tolerance():
    old, new = pair(2)
    true = largest(old, new, BETWEEN, STEERED).max()
    result = diff(old, new, STEERED, over="reals", max_deviation=2 * true, action_tolerance=true / 2)
    assert (result.status, result.outcome) == ("changed", "passed") and result.estimate.share > 0
    assert check(result.certificate, (old, new)).outcome[0] == "changed"


def test_a_pass_says_if_no_state_of_the_scope_was_found():
    for when, empty in (("x + y > 0.1 and x + y < 0.1", True), ("x + y > 0.1", False)):
        result = diff(*pair(2), STEERED, over="reals", when=when, max_deviation=10)
        assert result.passed and ("may be empty" in " ".join(str(result).split())) == empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_changed": 0.1}, "--max-changed needs states that can be counted"),
        ({"max_deviation": -1}, "as a number from 0"),
        ({"when": "x > 2"}, "No state or row is in the scope"),
    ],
)
def test_bad_input_over_the_reals(options, message):
    with pytest.raises(InputError, match=message):
        diff(*pair(0), STEERED, over="reals", **options)


def test_a_bound_that_the_time_limit_stops_midway_leaves_a_true_bracket(monkeypatch):
    def tick(budget, needed=0):
        if sys._getframe(1).f_code.co_filename.endswith("enclosure.py") and next(calls) == 20:
            raise Undecided("the time limit was reached")

    calls, (old, new) = itertools.count(), pair(0)
    monkeypatch.setattr(Budget, "tick", tick)
    result = diff(old, new, STEERED, over="reals", time=60)
    assert next(calls) == 21 and "time limit" in result.reason
    assert (largest(old, new, BETWEEN, STEERED) <= ends(result)[1]).all()
    assert check(result, [old, new]).status == "accepted"
