"""Proofs about plants whose answers are known, and the kernel's refusal of each way to spoil one."""

import json
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from stache_verify import check
from stache_verify.engines.closed_loop.plant import batches, closure, proofs
from stache_verify.kernel import Rejected, RuntimeMismatch
from stache_verify.kernel.plant import proofs as kernel
from stache_verify.kernel.plant.key_runs import merged, packed, unpacked
from stache_verify.kernel.plant.pieces import InitialPieces, tree_of_levels
from tests.plants.loops import Problem, domain_of, linear
from tests.worlds import altered

EXAMPLES = Path(__file__).resolve().parents[2] / "certificates/examples"
WINDY = {"initial": {"x": [-0.1, 0.1]}, "disturbance": {"wind": [-0.1, 0.1]}, "next": {"x": "x + u + wind"}}
STILL = {"initial": {"x": 0}, "disturbance": {"wind": 0}}
# Slow below 0.5 and quick above it: from 0 it takes 6 steps to pass 0.5 and 3 more to pass 1.
CLIMB = {"initial": {"x": [0, 0.3]}, "ends": "x >= 1", "next": {"x": "x + (0.2 if action == 'quick' else 0.09)"}}


def windy(plant=None, **prop):
    """x keeps half of itself, so it stays within 0.2, and within 0.1 more for a sensor that is off by 0.1."""
    return Problem(linear([[-0.5]]), domain_of(WINDY | (plant or {}), controls=["u"]), **prop)


def climb(plant=None, **prop):
    domain = domain_of(CLIMB | (plant or {}), actions=["slow", "quick"])
    return Problem(linear([[0], [1]], [0.5, 0]), domain, **prop)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(proofs, "_MOST_WORK", 6_000)
    monkeypatch.setattr(proofs, "_HEAD_START", 2_000)


@pytest.mark.parametrize(
    ("make", "prop", "method", "steps"),
    [
        (windy, {"always": "abs(x) <= 0.21"}, "invariant", None),
        (windy, {"always": "abs(x) <= 0.31", "tolerance": {"x": 0.1}}, "invariant", None),
        (windy, {"always": "abs(x) <= 0.21", "tolerance": {"x": 0.1}, "freeze": ["x"]}, "invariant", None),
        (windy, {"always": "u < 0", "when": "x > 0.01"}, "invariant", None),
        (windy, {"always": "abs(x) <= 0.21", "within": 10**12}, "invariant", 10**12),
        (windy, {"always": "abs(x) <= 0.176", "within": 2}, "flow", 2),
        (windy, {"always": "abs(x) <= 0.1", "within": 0}, "flow", 0),
        (windy, {"always": "abs(x) <= 0.15", "plant": {"next": {"x": "clip(2 * x, -0.15, 0.15)"}}}, "invariant", None),
        (windy, {"always": "abs(x) <= 0.03", "plant": STILL | {"slack": 0.01}}, "invariant", None),
        (windy, {"always": "abs(x) <= 1e-9", "plant": STILL}, "invariant", None),
        (climb, {"eventually": "x >= 1"}, "flow", 9),
        (climb, {"eventually": "action == 'quick'", "within": 6}, "flow", 6),
        (climb, {"eventually": "x >= 0"}, "flow", 0),
        (climb, {"always": "x < 1.21"}, "flow", None),
        (climb, {"always": "x < 1.001 or action == 'slow'"}, "flow", None),  # it does not act once it has ended
    ],
)
def test_true_properties_are_proved_and_confirmed(make, prop, method, steps):
    attempt = (problem := make(**prop)).attempt()
    vacuous = None if "when" in prop else False  # it takes a run to show that `when` holds
    assert (attempt.method, attempt.steps, attempt.share, attempt.vacuous) == (method, steps, 1, vacuous)
    assert problem.confirm(attempt.proof)[1:3] == (steps, vacuous)


@pytest.mark.parametrize(
    ("make", "prop", "steps", "share", "why"),
    [
        (windy, {"always": "abs(x) <= 0.176", "within": 3}, 2, 0.08, "By step 3 the bounds had grown most in x"),
        (windy, {"always": "abs(x) <= 0.299", "tolerance": {"x": 0.1}}, None, 0, "finest lattice"),
        (
            windy,
            {"always": "abs(x) <= 0.199", "plant": {"slack": 0.1, "disturbance": {"wind": 0}}},
            None,
            0,
            "may fail",
        ),
        (windy, {"always": "x < 9", "within": 1, "plant": {"next": {"x": "sqrt(x)"}}}, 0, 0.5, "has no value"),
        (climb, {"eventually": "x >= 1", "within": 7}, 7, 0.53, "not all runs are shown to have arrived"),
        (
            climb,
            {"always": "x > -1", "plant": {"ends": "x < -1"}},
            20,
            0,
            "cells without closing, with x ",
        ),  # it drifts
        (climb, {"eventually": "x >= 1.3"}, 5, 0, "may fail"),  # the episode ends first
        (climb, {"eventually": "action == 'quick'", "within": 5}, 5, 0.83, "to have arrived"),
        (climb, {"always": "action == 'slow'", "within": 3}, 2, 0.77, "may fail"),
    ],
)
def test_false_properties_stay_unknown_and_say_how_far_they_hold(impatient, make, prop, steps, share, why):
    attempt = make(**prop).attempt()
    assert attempt.proof is None and why in " ".join(attempt.advice)
    assert steps is None or attempt.steps == steps
    assert attempt.share == pytest.approx(share, abs=0.01) and attempt.open is not None


def test_a_lattice_that_is_too_fine_is_not_blamed_on_the_enclosure(monkeypatch):
    monkeypatch.setattr(closure, "lattices", lambda *_: [closure.Lattice(np.zeros(1), np.array([[1e-9]]))])
    monkeypatch.setattr(closure, "_MOST_PIECES", 4)
    attempt = windy(always="abs(x) <= 0.21").attempt()
    assert attempt.proof is None and "more cells than can be listed" in attempt.advice[0]


@pytest.mark.parametrize("condition", ["clip(sqrt(x), 0, 1) <= 1", "0 <= max(1 / x, 0)", "sqrt(x) == sqrt(x)"])
def test_a_condition_is_not_proved_by_its_shape_where_it_has_no_value(impatient, condition):
    proof = windy({"initial": {"x": [0.1, 0.2]}}, always=condition, within=0).attempt().proof
    across_zero = windy(always=condition, within=0)
    assert proof is not None and across_zero.attempt().proof is None
    with pytest.raises(Rejected, match="no bounds"):
        across_zero.confirm(proof)


@pytest.mark.parametrize("choice", ["max({}, 0)", "-min({}, 0)"])
def test_a_range_whose_width_overflows_proves_nothing(impatient, choice):
    """Each end of the range is finite. The next x is 2 at one of them."""
    following = choice.format("x" + " * 1e50" * 6 + " * 1e8") + " / 1e50" * 6 + " / 1e8 + 1"
    problem = windy({"initial": {"x": [-1, 1]}, "next": {"x": following}}, always="x <= 1.1", within=1)
    with pytest.raises(Rejected, match="no bounds"):
        problem.confirm({"method": "flow", "units": [1], "kept": 0, "pieces": [["piece"]], "steps": 1})
    assert problem.attempt().proof is None


def test_a_slanted_disturbance_costs_little():
    """Both modes feel the wind, with opposite signs in x. So x stays within 0.1 / 0.3 - 0.1 / 0.5, about 0.133."""
    equations = {"x": "0.7 * x + 0.2 * y", "y": "y + u + wind"}
    plant = {"initial": {"x": 0, "y": 0}, "disturbance": {"wind": [-0.1, 0.1]}, "next": equations}
    problem = Problem(linear([[0, -0.5]]), domain_of(plant, controls=["u"]), {"time": 60}, always="abs(x) <= 0.15")
    assert problem.confirm(problem.attempt().proof).steps is None


def test_an_invariant_may_be_empty(monkeypatch):
    monkeypatch.setattr(proofs, "_HEAD_START", -1000)
    attempt = (problem := climb({"ends": "x >= 0"}, always="x < 5")).attempt()
    assert (attempt.method, attempt.size) == ("invariant", 0) and problem.confirm(attempt.proof).steps is None


def test_a_set_that_straddles_many_conditions_is_given_up_early():
    """Each of the 20 waves takes both signs in the set, and no cut can tell where."""
    waves = " + ".join(f"(sin({1000 + i} * x) > 0)" for i in range(20))
    problem, passes = windy({"next": {"x": waves}}, always="x < 30"), []
    loop = proofs.closed_loop(problem.subject, problem.prop)
    step = loop.step(InitialPieces.whole(1).sets(loop.plant.initial), lambda: passes.append(1))
    assert np.isnan(step.sets.centre).all() and len(step.sets) == 32 and len(passes) == 6


def test_a_premise_that_never_holds_is_vacuous():
    attempt = (problem := windy(always="false", when="x > 5")).attempt()
    assert attempt.vacuous and problem.confirm(attempt.proof).vacuous


@pytest.fixture(scope="module")
def swept():
    """With a poor sensor either action is possible at every step, so pieces branch again and again. Cells merge."""
    problem = climb(eventually="x >= 1", tolerance={"x": 2}, within=16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proofs, "_HEAD_START", 0)
        patch.setattr(batches, "_MOST_SETS", 0)
        patch.setattr(batches, "_LEAST_BRANCHES", 8)
        return problem, problem.attempt()


def test_a_sweep_merges_branches(swept):
    problem, attempt = swept
    assert attempt.method == "sweep" and 12 <= attempt.steps <= 16  # 12 slow steps pass 1
    assert problem.confirm(attempt.proof).steps == attempt.steps
    with pytest.raises(Rejected, match="may not have met the goal"):
        problem.confirm(attempt.proof | {"steps": attempt.steps - 1})


def test_a_resumed_search_repeats_no_batch(tmp_path, monkeypatch):
    def proof():
        return windy(always="abs(x) <= 0.21", inputs={"checkpoint": tmp_path / "kept"}).attempt().proof

    first = proof()
    monkeypatch.delattr(batches, "_Watcher")
    assert first is not None and proof() == first


def test_workers_find_the_same_proof(monkeypatch):
    """A stand-in for the team, which sends the job and its items through a pickle."""

    def spread(job, batches, here, store):
        sent.append(len(batches))
        job = cloudpickle.loads(cloudpickle.dumps(job))
        return [job.run(job.make(), cloudpickle.loads(cloudpickle.dumps(batch))) for batch in batches]

    monkeypatch.setattr(closure, "_BATCH", 1)
    problem, sent = windy(always="abs(x) <= 0.25"), []
    alone = problem.attempt().proof
    monkeypatch.setattr(problem.subject.oracle.team, "map", spread)
    assert problem.attempt().proof == alone is not None and sent


@pytest.mark.parametrize(
    ("make", "prop"),
    [(windy, {"always": "abs(x) <= 0.21"}), (climb, {"eventually": "x >= 1"}), (climb, {"always": "x < 2"})],
)
def test_what_the_kernel_followed_in_the_search_is_not_followed_again(make, prop, monkeypatch):
    proof = (problem := make(**prop)).attempt().proof
    afresh = make(**prop).confirm(proof)
    monkeypatch.delattr(kernel, "Flow")
    assert problem.confirm(proof) == afresh
    with pytest.raises(NameError):  # the records are of no use to another property, or to other hints
        problem.confirm(proof, **{key: f"({value}) and x < 9" for key, value in prop.items()})
    with pytest.raises(NameError):
        problem.confirm(proof | {"kept": proof["kept"] + 1})


def test_a_piece_that_failed_in_the_search_is_not_taken_for_proved(impatient):
    problem = climb(always="action == 'slow'", within=3)
    assert 0 < problem.attempt().share < 1
    folding = proofs.survey(proofs.closed_loop(problem.subject, problem.prop), 4, problem.subject.budget).units.tolist()
    forged = {
        "method": "flow",
        "units": folding,
        "kept": 0,
        "pieces": closure.even_tree(np.array([128.0]), 128),
        "steps": 4,
    }
    with pytest.raises(Rejected, match="may fail"):
        problem.confirm(forged)


def test_a_version_2_tree_is_read_level_by_level():
    split, piece = ["split", 0], ["piece"]
    assert tree_of_levels([0, 1, -1, -1, 0, -1, -1], 2) == [split, ["split", 1], piece, split, piece, piece, piece]
    for splits in ([], [0, -1], [-1, -1], [-1, 0, -1], [2, -1, -1], None):
        with pytest.raises(Rejected, match="splits"):
            tree_of_levels(splits, 2)


def test_without_bounds_nothing_is_proved():
    attempt = windy(always="abs(x) <= 0.21", inputs={"black_box": True}).attempt()
    assert attempt.proof is None and "--black-box" in attempt.reason


@pytest.fixture(scope="module")
def flow():
    problem = climb(eventually="x >= 1", within=9)
    return problem, problem.attempt().proof


@pytest.mark.parametrize(
    ("spoil", "changes", "says"),
    [
        (lambda p: {"steps": p["steps"] - 1}, {}, "may not have met the goal after 8"),
        (lambda p: {"pieces": p["pieces"][:-1]}, {}, "a cell is missing"),
        (lambda p: {"pieces": [*p["pieces"], ["piece"]]}, {}, "more cells than"),
        (lambda p: {"pieces": [["split", 1], ["piece"], ["piece"]]}, {}, "a split's column"),
        (lambda p: {"pieces": [*p["pieces"][:-1], ["open"]]}, {}, "unknown step"),
        (lambda p: {"units": [0]}, {}, "not positive"),
        (lambda p: {"method": "guess"}, {}, "method is unknown"),
        (lambda p: {"more": 1}, {}, "does not have just"),
        (lambda p: {}, {"within": 8}, "too late"),
        (lambda p: {}, {"eventually": "x >= 1.15"}, "may fail"),
        (lambda p: {}, {"tolerance": {"x": "0.3"}}, "may not have met"),  # the slow branch counts too
        (lambda p: {}, {"plant": {"next": {"x": "x + (0.2 if action == 'quick' else 0.07)"}}}, "may not have met"),
        (lambda p: {}, {"plant": {"initial": {"x": ["-0.2", "0.3"]}}}, "may not have met"),
        (lambda p: {}, {"plant": {"slack": "0.03"}}, "may not have met"),
        (lambda p: {}, {"plant": {"ends": "x >= 0.9"}}, "may fail"),
        (lambda p: {}, {"plant": {"next": {"x": "1 / x"}}}, "no bounds"),
        (lambda p: {"steps": 3}, {"eventually": None, "always": "x < 5", "within": 4}, "only 3 steps"),
        (lambda p: {"steps": 3}, {"eventually": None, "always": "x < 5", "within": None}, "only 3 steps"),
        (lambda p: {"steps": 2}, {"eventually": None, "always": "action >= 0", "within": 2}, "only 1 steps"),
    ],
)
def test_a_spoiled_flow_is_rejected(flow, spoil, changes, says):
    problem, proof = flow
    with pytest.raises(Rejected, match=says):
        problem.confirm(proof | spoil(proof), **changes)


@pytest.fixture(scope="module")
def invariant():
    plant = {"initial": {"x": [0.9, 1], "y": 0}, "next": {"x": "0.8 * x + 0.3 * y", "y": "0.8 * y + u"}}
    problem = Problem(linear([[-0.3, 0]]), domain_of(plant, controls=["u"]), always="x > -0.5")
    proof = problem.attempt().proof
    assert problem.confirm(proof).steps is None
    return problem, proof


def test_no_cell_of_an_invariant_can_be_dropped(invariant):
    problem, proof = invariant
    runs = unpacked(proof["cells"], 2**48)
    keys = np.concatenate([np.arange(*run) for run in runs])
    for dropped in keys[:: 1 + len(keys) // 8]:
        rest = keys[keys != dropped]
        with pytest.raises(Rejected, match="a cell that is not listed"):
            problem.confirm(proof | {"cells": packed(merged(np.column_stack([rest, rest + 1])))})


@pytest.mark.parametrize(
    ("spoil", "changes", "says"),
    [
        (lambda edges: [edges[0], edges[0]], {}, "singular"),
        (lambda edges: [edges[0], [edges[0][0], edges[0][1] + 1e-14]], {}, "singular"),
        (lambda edges: [edges[0], [0, 0]], {}, "singular"),
        (lambda edges: [edges[0], [float("nan"), 1]], {}, "finite"),
        (lambda edges: edges[:1], {}, "finite"),
        (lambda edges: [edges[0], [entry / 2 for entry in edges[1]]], {}, "not listed"),
        (list, {"plant": {"next": {"x": "0.95 * x + 0.3 * y", "y": "0.95 * y + u"}}}, "not listed|may fail"),
        (list, {"plant": {"initial": {"x": ["0.9", "3"], "y": ["0", "0"]}}}, "not listed|may fail"),
        (list, {"always": "x > -0.2"}, "may fail"),
        (list, {"always": None, "eventually": "x > 7"}, "does not show that a goal is met"),
    ],
)
def test_a_spoiled_invariant_is_rejected(invariant, spoil, changes, says):
    problem, proof = invariant
    lattice = proof["lattice"] | {"edges": spoil(proof["lattice"]["edges"])}
    with pytest.raises(Rejected, match=says):
        problem.confirm(proof | {"lattice": lattice}, **changes)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("domain", "plant", "next", "level"), "level + 0.2 * inflow - (0.02 if action == 'open' else 0)"),
        (("proof", "parts", 0, "proofs", 0, "cells"), "not base64"),
        (("proof", "parts", 0, "proofs", 0, "lattice", "stride"), 0),
        (("proof", "parts", 0, "proofs", 0, "lattice", "stride"), 10**9),
        (("proof", "parts", 1, "proofs", 0, "steps"), 6),
        (("claim", "properties", 1, "steps"), 6),
        (("claim", "properties", 0, "vacuous"), True),
    ],
)
def test_check_rejects_an_altered_certificate(path, value):
    certificate = json.loads((EXAMPLES / "version-2-prove-plant.json").read_text())
    assert check(altered(certificate, path, value), f"{EXAMPLES / 'policies.py'}:valve").status == "rejected"


def test_the_runtime_is_compared_with_the_graph_in_the_proved_set(invariant, monkeypatch):
    problem, proof = invariant
    guard, evaluate = problem.subject.oracle.guard, problem.subject.oracle.guard.estimate
    # Only far from the start does this runtime leave its weights.
    monkeypatch.setattr(guard, "estimate", lambda seen, naming: evaluate(seen + 0.01 * (seen[:, :1] < 0), naming))
    with pytest.raises(RuntimeMismatch):
        problem.confirm(proof)
