"""Controls, scores and heads through the rest of the product: closed loops, checkpoints, logs, gates and refusals."""

import io
import itertools

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, batched, check, diff, explain, prove, tube
from stache_verify.runtime.errors import InputError, PolicyError
from tests.outputs.support import HEADS, PLANE, linear

LINE = [Factor.numerical("x", 0, 5)]
MOTOR = Domain(PLANE, controls=["u"])
DRAWS = itertools.count()
QUICK = {"attribution": False, "figures": False}


def verdict(policy, domain, black_box=False, lowest=False, **keys):
    result = prove(policy, domain, [{"name": "p", **keys}], black_box=black_box, lowest=lowest)
    assert check(result, policy, domain, lowest=lowest).status == "accepted"
    return result.properties[0]


def test_a_threshold_is_compared_with_the_float32_output_exactly():
    tenth = linear([[0, 0]], [0.1])
    assert verdict(tenth, MOTOR, always="u <= 0.1").violations == 17 * 17
    assert verdict(tenth, MOTOR, always="u == 0.100000001490116119384765625").status == "proved"


def test_states_deep_in_a_clip_need_not_be_run_alone():
    policy = torch.nn.Sequential(linear([[4.1, 0]]), torch.nn.Hardtanh(-2, 2))
    result = explain(policy, MOTOR, "1,0", action_tolerance=0, **QUICK)
    assert (result.radius, result.region.size, result.near_ties) == (5, 5 * 17, 0)


def test_a_row_is_judged_alone_where_a_batch_differs():
    wobbly = batched(lambda seen: seen[:, :1] + (1e-6 if len(seen) > 1 else 0))
    assert verdict(wobbly, MOTOR, always="u <= 0.5").violations == 4 * 17


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (lambda seen: next(DRAWS) * 1e-9, "not deterministic"),
        (batched(lambda seen: seen[:, :1] + len(seen)), "in a batch"),
        (lambda seen: float("nan"), "not finite"),
    ],
)
def test_a_controller_without_one_value_for_each_state_is_refused(policy, says):
    with pytest.raises(PolicyError, match=says):
        verdict(policy, MOTOR, always="u <= 9")


def as_onnx(module):
    import onnxruntime

    saved = io.BytesIO()
    torch.onnx.export(module, (torch.zeros(1, 1),), saved, dynamo=False)
    return onnxruntime.InferenceSession(saved.getvalue())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("black_box", [False, True])
@pytest.mark.parametrize("form", [lambda module: module, as_onnx])
def test_scores_are_those_before_a_final_softmax(form, black_box):
    policy = form(torch.nn.Sequential(linear([[1], [-1]]), torch.nn.Softmax(dim=1)).eval())
    assert verdict(policy, Domain(LINE, actions=2), black_box, always="score(0) - score(1) >= 4").violations == 2


def test_the_lowest_score_is_still_the_policys_own_number():
    found = verdict(
        linear([[1], [0]], [0, 2]), Domain(LINE, actions=2), lowest=True, always="(action == 0) == (score(0) <= 2)"
    )
    assert found.status == "proved"
    result = explain(policy := linear([[1], [0]], [0, 2]), Domain(LINE, actions=2), [0], lowest=True, **QUICK)
    assert result.radius == 3 and "The action is the first lowest score." in result.assumptions
    assert "--lowest" in check(result, policy).reason


def walk(**declared):
    def dynamics(state, action):
        step = (
            round(action["u"])
            if "controls" in declared
            else action["gear"] == "high"
            if declared["actions"] == HEADS
            else 1
        )
        return {"x": min(state["x"] + step, 5)}, 0.0, state["x"] + step >= 5

    return Domain(LINE, dynamics=dynamics, initial=[0], **declared)


def test_scores_in_a_closed_loop_are_those_of_the_worst_misreading():
    policy, domain = linear([[1], [0]], [9, 0]), walk(actions=2)
    assert verdict(policy, domain, always="score(0) <= x + 9", over="reachable").status == "proved"
    found = verdict(policy, domain, always="score(0) <= 12", over="reachable", noise=1)
    assert (found.violations, found.witness.state, found.witness.seen) == (2, {"x": 3}, {"x": 4})
    assert verdict(policy, domain, eventually="score(0) >= 13").status == "proved"
    assert verdict(policy, domain, eventually="score(0) >= 13", noise=1).witness.trace[-2].seen == {"x": 3}


def test_dynamics_are_given_each_head_or_control_by_name():
    assert verdict(lambda _: ("high", "left"), walk(actions=HEADS), eventually="x == 5").status == "proved"
    result = tube(lambda seen: 1 + seen[0] / 2, walk(controls=["u"]), [0], action_tolerance=0.5)
    assert [(step.state["x"], step.action, step.radius) for step in result.steps] == [
        (0, {"u": 1}, 2), (1, {"u": 1.5}, 2), (3, {"u": 2.5}, 2),
    ]  # fmt: skip
    with pytest.raises(InputError, match="plant"):
        verdict(lambda _: 1.0, walk(controls=["u"]), eventually="x == 5")


def test_a_checkpoint_keeps_the_controls_for_any_tolerance(tmp_path):
    policy, options = linear([[1, 0.5]]), {"checkpoint": tmp_path / "work", "region": True, **QUICK}
    first = explain(policy, MOTOR, "0,0", action_tolerance=0.5, **options)
    second = explain(policy, MOTOR, "0,0", action_tolerance="u=0.25", **options)
    assert first.queries > 100 and (second.queries, second.radius) == (0, 3)


def test_the_box_around_a_reading_ends_where_a_control_passes_its_tolerance():
    result = explain(policy := linear([[2, 0.5]]), MOTOR, "0.03,0.01", tolerance="x=1", action_tolerance=0.6)
    assert 0.299 < result.radius_at_least <= 0.3 <= result.radius_at_most < 0.301
    assert check(result, policy).proved


def test_a_retrained_controller_must_keep_its_value_and_its_radius():
    result = explain(linear([[1, 0]]), MOTOR, "0,0", action_tolerance=0.3, **QUICK)
    status = [
        check(result, linear([[slope, 0]], [bias]), retrained=True) for slope, bias in ((0.9, 0.2), (1, 0.4), (2, 0))
    ]
    assert [found.status for found in status] == ["accepted", "rejected", "rejected"]
    assert [found.witness["distance"] for found in status[1:]] == [0, 2]


def test_a_diff_of_controllers_on_unrounded_rows_with_a_gate():
    pair, rows = (linear([[1, 0]]), linear([[2, 0]])), np.array([[0.24, 0], [0.25, 0], [0.26, 0], [-0.3, 0.01]])
    result = diff(*pair, MOTOR, states=rows, action_tolerance=0.25, max_changed="50%", figures=False)
    assert sorted((change.new, change.count) for change in result.changes) == [("higher u", 1), ("lower u", 1)]
    assert result.passed and result.witness.state["x"] == 0.26 and check(result, pair).status == "accepted"


@pytest.mark.parametrize(
    ("domain", "options", "says"),
    [
        (MOTOR, {}, "--action-tolerance u=0.1"),
        (MOTOR, {"action_tolerance": "v=1"}, "no control"),
        (MOTOR, {"action_tolerance": -1}, "negative"),
        (MOTOR, {"action_tolerance": 1, "target": 0}, "Leave --target out"),
        (Domain(PLANE, controls=["u", "v"]), {"action_tolerance": "u=1"}, "no amount for v"),
        (Domain(PLANE, actions=2), {"action_tolerance": 1}, "has none"),
        (Domain(PLANE, actions=HEADS), {"target": "gear=low"}, "every head"),
    ],
)
def test_a_change_must_have_one_meaning(domain, options, says):
    with pytest.raises(InputError, match=says):
        explain(lambda _: 0, domain, "0,0", **options)


@pytest.mark.parametrize(
    ("declared", "always", "says"),
    [
        ({"controls": ["u"]}, "u * x < 1", "linearly"),
        ({"controls": ["u"]}, "action == 0", "by name: u"),
        ({"controls": ["u"]}, "score(0) > 0", "no meaning"),
        ({"controls": ["u"]}, " + ".join(f"abs(u - {i})" for i in range(40)) + " > 0", "linear cases"),
        ({"actions": 2}, "score(2) > 0", "not the score of one action"),
        ({"actions": 2}, "score(0) > action", "on its own"),
        ({"actions": 2}, "score(0) > 0", "only its action"),
        ({"actions": {"a": ["on", "off"], "b": ["on", "off"]}}, "score('on') > 0", r"score\(a, 'on'\)"),
    ],
)
def test_a_property_that_outputs_cannot_settle_is_refused(declared, always, says):
    with pytest.raises(InputError, match=says):
        verdict(lambda _: 0, Domain(PLANE, **declared), always=always)


@pytest.mark.parametrize("lowest", [1, np.True_])
def test_any_true_value_serves_as_lowest(lowest):
    line = Domain([Factor.numerical("x", 0, 3)], actions=["stay", "go"])
    result = explain(lambda seen: [seen[0], 1.5], line, [0], lowest=lowest, attribution=False)
    assert (result.action, result.radius) == ("stay", 2)
    assert ("--lowest",) in result.context.call.options
