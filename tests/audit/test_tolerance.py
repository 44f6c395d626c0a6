"""`audit --tolerance` against dense sampling, and the kernel against false claims that rows are stable."""

import csv
import itertools
import json
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, audit
from stache_verify.checker.adapter import own_world
from stache_verify.engines.misreadings.pieces import Pieces
from stache_verify.kernel import Rejected, RuntimeMismatch
from stache_verify.kernel.kinds.misreadings import MisreadRows
from stache_verify.report.terminal import show
from stache_verify.results.sensor_audit import FLIPPABLE, STABLE
from stache_verify.space.tolerances import sensors_of_readings
from stache_verify.tasks.common.inputs import WhatChanges, prepare

FACTORS = [
    Factor.numerical("x", -1, 1, 0.5),
    Factor.numerical("y", -1, 1, real=True),
    Factor.numerical("gear", 1, 7, 2, real=False),
]
RETURNS = {"actions": {"actions": 4}, "heads": {"actions": {"a": 2, "b": 2}}, "controls": {"controls": list("abcd")}}
KEPT = 0.3  # how far a control may move


def linear(weight, bias):
    layer = torch.nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()})
    return layer


def changes(kind, true, seen):
    if kind == "controls":
        return (np.abs(seen - true) > KEPT).any(axis=-1)
    heads = (slice(2), slice(2, 4)) if kind == "heads" else (slice(4),)
    return np.any([seen[..., head].argmax(-1) != true[..., head].argmax(-1) for head in heads], axis=0)


@pytest.mark.parametrize("kind", RETURNS)
@settings(max_examples=6)
@given(st.integers(0, 2**20), st.sampled_from([0.05, 0.3]), st.booleans(), st.booleans())
def test_against_dense_sampling(kind, seed, error, geared, computed):
    random = np.random.default_rng(seed)
    first, last = (linear(random.normal(size=(m, n)), random.normal(size=m) / 3) for m, n in ((8, 3), (4, 8)))
    network = torch.nn.Sequential(first, (torch.nn.Tanh, torch.nn.ReLU)[seed % 2](), last).requires_grad_(False)
    domain = Domain(FACTORS, items=["sin(3 * x)", "y", "gear / 20"] if computed else None, **RETURNS[kind])
    rows = np.column_stack((random.uniform(-1.2, 1.2, (12, 2)), random.choice([1, 3, 5, 7], 12)))
    tolerance = {"x": error, "y": error / 2, "gear": 3 * geared}
    kept = KEPT if kind == "controls" else None
    result = audit(network, domain, states=rows, tolerance=tolerance, action_tolerance=kept)

    def outputs(values):
        x, y, gear = np.moveaxis(values, -1, 0)
        seen = np.stack((np.sin(3 * x), y, gear / 20), -1) if computed else values
        return network(torch.tensor(seen, dtype=torch.float32)).numpy()

    spread = np.linspace(-error, error, 21)
    dense = rows[:, None] + np.array([*itertools.product(spread, spread / 2, (-2, 0, 2) if geared else (0,))])
    dense[:, :, 2] = dense[:, :, 2].clip(1, 7)
    table, sampled = result.context.table, changes(kind, outputs(rows)[:, None], outputs(dense)).any(axis=1)
    assert not sampled[table.verdicts == STABLE].any()
    assert (table.verdicts[sampled] == FLIPPABLE).all()
    assert result.tolerance.undecided <= 1
    seen = rows.copy()
    seen[:, table.columns] = table.seen
    assert (changes(kind, outputs(rows), outputs(seen)) == (table.verdicts == FLIPPABLE)).all()
    assert (np.abs(seen - rows) <= [error, error / 2, 2]).all() and set(seen[:, 2]) <= {1, 3, 5, 7}


PLANE = Domain(FACTORS[:2], actions=["off", "on"])
# "on" just where x is within 0.001 of 0.5: no corner of a box shows it.
SPIKE = torch.nn.Sequential(
    linear([[1, 0], [-1, 0]], [-0.5, 0.5]), torch.nn.ReLU(), linear([[1, 1], [0, 0]], [0, 0.001])
).requires_grad_(False)
SLOPE = torch.nn.Sequential(linear([[0, 0], [1, 1]], [0, 0])).requires_grad_(False)


def test_a_narrow_flip_is_found_by_splitting_and_a_black_box_is_never_stable():
    rows, errors = [[0.47, 0], [0.2, 0], [0.4, 0]], "x=0.1"
    counts = audit(SPIKE, PLANE, states=rows, tolerance=errors).tolerance
    assert (counts.stable, counts.flippable, counts.undecided) == (1, 2, 0)
    opaque = audit(SPIKE, PLANE, states=rows, tolerance=errors, black_box=True)
    assert (opaque.status, opaque.tolerance.stable) == ("unknown", 0)
    assert opaque.tolerance.flippable >= 1 and "--black-box" in opaque.reason


def kernel(policy, rows, actions, domain=PLANE, amounts=()):
    subject = prepare([policy], domain, {}, on_grid=False, changes=WhatChanges(amounts[0] if amounts else None))
    sensors = sensors_of_readings(subject.space, {0: Fraction(1, 10)})
    return MisreadRows(own_world(subject), sensors, amounts, np.array(rows), np.array(actions))


def every_reading(readings):
    return np.ones(len(readings), bool)


def test_the_kernel_refuses_false_claims():
    rows, leaf, halve = [[0.2, 0], [0.47, 0], [0.2, 0], [0.3995, 0]], ["bounded"], ["split", 0, 2**52]
    stable = kernel(SPIKE, rows, [0, 0, 1, 0])
    assert stable.confirm([leaf] * 4, every_reading)[1].tolist() == [True, False, False, False]
    assert stable.confirm([halve, leaf, leaf] * 4, every_reading)[1].tolist() == [True, False, False, False]
    assert not stable.confirm([halve, leaf, ["open"]] * 4, every_reading)[1].any()
    for tree in ([], [leaf] * 3, [halve, leaf] * 4):  # a row or a half is left out
        with pytest.raises(Rejected):
            stable.confirm(tree, every_reading)
    controller = Domain(FACTORS[:2], controls=["a", "b"])
    for amount, holds in ((Fraction(101, 1000), True), (Fraction(99, 1000), False)):
        stable = kernel(SLOPE, rows, [0] * 4, controller, (amount,) * 2)
        assert stable.confirm([leaf] * 4, every_reading)[1].tolist() == [holds] * 4


def test_the_kernel_compares_the_runtime_with_the_graph():
    stable = kernel(SLOPE, [[0.3, 0]], [1])
    stable.graph = replace(stable.graph, offset=stable.graph.offset + 0.5)
    with pytest.raises(RuntimeMismatch, match="does not run as its weights say"):
        stable.confirm([["bounded"]], every_reading)


def test_a_search_that_closes_every_box_proves_nothing_false():
    with (
        patch.object(Pieces, "cover", lambda self: [["bounded"]] * len(self.rows)),
        patch.object(Pieces, "search", lambda self: None),
        patch("stache_verify.tasks.audit.row_judge.seek_flips", lambda *_: None),
    ):
        assert audit(SPIKE, PLANE, states=[[0.47, 0], [0.2, 0]], tolerance="x=0.1").tolerance.stable == 1


def test_sensors_periods_and_runs(tmp_path, capsys):
    parked = [[0.03 + i / 1e5, 0] for i in range(40)]
    log = {"obs": [[0.9, 0], [0.13, 0], *parked, [0.08, 0]], "episode": ["=a"] * 42 + ["b"], "action": [1] * 42 + [0]}
    result = audit(SLOPE, PLANE, states=log, tolerance={"x": 0.1, "y": 0.05})
    assert (result.status, result.log_mismatches, result.tolerance.stable) == ("violated", 1, 1)
    assert [(s.sensor, s.alone, s.with_others) for s in result.sensors] == [("x", 41, 1), ("y", 40, 1)]
    assert [(p.first, p.last, p.rows, p.flippable) for p in result.periods[:2]] == [(0, 4, 6, 5), (5, 9, 5, 5)]
    assert [(run.first_line, run.last_line, run.place.line) for run in result.findings] == [(2, 42, 2), (43, 43, 43)]
    assert json.loads(json.dumps(result.to_dict()))["findings"][1]["episode"] == "b"
    result.save_csv(tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert [row["verdict"] for row in rows] == ["stable"] + ["flippable"] * 42
    assert (rows[2]["episode"], rows[2]["flips_alone"], rows[42]["mismatch"]) == ("'=a", "x y", "yes")
    result.save_junit(tmp_path / "audit.xml")
    assert 'tests="2" failures="1" errors="0"' in (tmp_path / "audit.xml").read_text()
    show(result)
    assert "row 43 (episode b, step 0)" in capsys.readouterr().out
    assert "row 43 (episode b, step 0)" in result._repr_html_()
    frozen = audit(SLOPE, PLANE, states=log, tolerance="x=0.1,y=0.05", freeze="x")
    assert (frozen.tolerance.stable, frozen.freeze) == (3, ("x",))


def test_invalid_readings_are_never_shown():
    def policy(o):
        assert o[0] <= 0.5
        return int(o[0] > 0.3)

    domain = Domain(FACTORS[:2], actions=2, valid="x <= 0.5")
    result = audit(policy, domain, states=[[0.45, 0], [0.7, 0]], tolerance="x=0.2")
    assert (result.tolerance.flippable, result.tolerance.undecided) == (1, 1) and "row 2" in result.reason


def test_logged_controls_are_compared():
    log = {"obs": [[0.5, 0.25]] * 3, "action": [[0, 0.75], [0, 0.9], None]}
    result = audit(
        SLOPE, Domain(FACTORS[:2], controls=["a", "b"]), states=log, tolerance="x=0.01", action_tolerance=0.1
    )
    assert (result.log_mismatches, result.uncompared, result.tolerance.stable) == (1, 1, 3)
    assert result.mismatches[0].action == {"a": 0, "b": 0.75}


def test_a_spent_budget_leaves_rows_undecided():
    result = audit(SLOPE, PLANE, states=[[0.5, 0]] * 200, tolerance="x=0.1", max_queries=100)
    assert result.status == "unknown" and 0 < result.tolerance.stable == 200 - result.tolerance.undecided < 200


def test_no_share_counts_an_undecided_row_as_stable(tmp_path, capsys):
    log = {"obs": [[0.03, 0]] * 400, "action": [1] * 400}
    result = audit(SLOPE, PLANE, states=log, tolerance="x=0.1", max_queries=480)
    assert (result.tolerance.flippable, result.tolerance.undecided) == (16, 384)
    assert [period["undecided"] for period in result.to_dict()["periods"]] == [24] + [40] * 9
    result.save_junit(tmp_path / "audit.xml")
    show(result)
    printed = " ".join(capsys.readouterr().out.split())
    for text in (printed, result._repr_html_()):
        assert "at least 16 of 400 rows (4% to 100%, with 384 undecided)" in text and "40% to 100%" in text
        assert "(4%)" not in text and "(0%)" not in text and " 0%" not in text
    assert "384 undecided" in (tmp_path / "audit.xml").read_text()
    audit(SLOPE, PLANE, states=log, tolerance="x=0.1", max_queries=300).save_csv(tmp_path / "rows.csv")
    rows = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    assert [row["mismatch"] for row in rows] == [""] * 300 + ["unknown"] * 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": None}, "Give --states LOG"),
        ({"freeze": "x"}, "holds every sensor"),
        ({"tolerance": "gear=1"}, "less than a step"),
        ({"tolerance": "z=1"}, "no factor"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        audit(lambda o: 0, Domain(FACTORS), **{"states": [[0, 0, 1]], "tolerance": "x=0.1"} | options)
