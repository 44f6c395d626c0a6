"""The checker says no to false certificates about controls, scores and heads."""

import json
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import torch

from stache_verify import Domain, Factor, check, diff, explain, load_policy, prove
from stache_verify.engines.cover import method
from tests.checker.test_mutations import covers, places
from tests.outputs.support import HEADS, PLANE, linear
from tests.worlds import altered, eager_bounds

GRID = [Factor.numerical(name, 0, 11) for name in "xy"]
QUICK = {"region": False, "attribution": False, "figures": False}
SCHEMA = json.loads((Path(__file__).parents[2] / "certificates/schema.json").read_text())


def controller(slope=0.25):
    return torch.nn.Sequential(linear([[slope, 0.125]], [-1]), torch.nn.Hardtanh(-2, 2))


def two_heads():
    return linear([[0, 0], [1, 0], [0, -1], [0, 0], [0, 1]], [0, -9.5, 1.5, 0, -10.5])


def proved(policy, domain, **keys):
    result = prove(policy, domain, [{"name": "p", **keys}])
    assert result.status == "proved"
    return result, policy


def difference():
    pair = controller(), controller(0.5)
    with mock.patch.object(method, "QUERIED_COMPARISON", 0):
        return diff(*pair, Domain(GRID, controls=["u"]), action_tolerance=0.6, figures=False), pair


# Each with a part of the claim, and another value for it under which the claim is false.
ALWAYS = ("claim", "spec", 0, "always")
TOLERANCE = ("claim", "action_tolerance", "u")
CASES = {
    "controls": (
        lambda: (
            explain(policy := controller(), Domain(GRID, controls=["u"]), [2, 2], action_tolerance=1.3, **QUICK),
            policy,
        ),
        [(TOLERANCE, "0.6"), (TOLERANCE, "1.6"), (("claim", "action", "u"), -0.251)],
    ),
    "heads": (
        lambda: (explain(policy := two_heads(), Domain(GRID, actions=HEADS), [4, 6], **QUICK), policy),
        [(("claim", "action", "gear"), "high"), (("claim", "counterfactuals", 0, "action", "steer"), "straight")],
    ),
    "diff": (difference, [(TOLERANCE, "0.3"), (TOLERANCE, "1.1"), (("claim", "changes", 0, "new"), "lower u")]),
    "scores": (
        lambda: proved(
            two_heads(), Domain(GRID, actions=HEADS), always="score('high') < x - 8 or gear == 'high'", noise=1
        ),
        [(ALWAYS, "score('high') < x - 9 or gear == 'high'"), (("claim", "spec", 0, "noise"), 2)],
    ),
    "lowest": (
        lambda: proved(
            load_policy(linear([[1, 0], [0, 1]]), lowest=True), Domain(GRID, actions=2), always="score(0) > -0.5"
        ),
        [(ALWAYS, "score(0) < 0.5"), (ALWAYS, "score(0) > 0")],
    ),
    "reals": (
        lambda: proved(controller(), Domain(PLANE, controls=["u"]), always="u - 0.25 * x <= -0.87", over="reals"),
        [(ALWAYS, "u - 0.25 * x <= -0.876"), (ALWAYS, "u - 0.24 * x <= -0.87"), (ALWAYS, "u - 0.25 * x >= -0.87")],
    ),
    "clip": (
        lambda: proved(controller(8), Domain(PLANE, controls=["u"]), always="abs(u) <= 2", over="reals"),
        [(ALWAYS, "abs(u) < 2"), (ALWAYS, "abs(u) <= 1.9999999")],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    make, lies = CASES[request.param]
    with eager_bounds():
        result, policy = make()
    policies = tuple(map(load_policy, policy if isinstance(policy, tuple) else [policy]))
    certificate = json.loads(json.dumps(result.certificate))
    jsonschema.validate(certificate, SCHEMA)
    assert check(certificate, policies).status == "accepted"
    assert any(entry[0] == "bounded" for _, tree in covers(certificate) for entry in tree)
    return certificate, policies, lies


def test_a_false_claim_with_the_same_proof_is_rejected(case):
    certificate, policies, lies = case
    assert [lie for lie in lies if check(altered(certificate, *lie), policies).status != "rejected"] == []


def test_a_cell_that_lists_something_else_is_rejected(case):
    certificate, policies, _ = case
    ((path, tree),) = covers(certificate)
    row = next(row for row, entry in enumerate(tree) if entry[0] == "bounded")
    lists = [(place, numbers) for place, numbers in enumerate(tree[row]) if isinstance(numbers, list)]
    for place, numbers in lists:
        turned = [[-number for number in numbers]] if any(numbers) else []
        for other in (*turned, [99], [-99], [10**30], None):
            assert check(altered(certificate, (*path, row, place), other), policies).status == "rejected"
    for entry in (tree[row][:2], [*tree[row][:2], [0], [0], [0]], ["outside"]):
        assert check(altered(certificate, (*path, row), entry), policies).status == "rejected"


def test_a_cell_that_shows_nothing_is_rejected_unless_a_clip_is_enough(case):
    certificate, policies, _ = case
    ((path, tree),) = covers(certificate)
    emptied = [[[] if isinstance(part, list) else part for part in e] if e[0] == "bounded" else e for e in tree]
    assert (check(altered(certificate, path, emptied), policies).status == "accepted") == (emptied == tree)


def test_junk_in_the_new_parts_is_rejected(case):
    certificate, policies, _ = case
    paths = [path for path, _ in places(certificate) if {"controls", "head", "action_tolerance"} & {*path}]
    for number, path in enumerate(paths):
        assert check(altered(certificate, path, [None, -1, [], "-1"][number % 4]), policies).status == "rejected"


def test_a_witness_must_state_its_controls_and_break_the_property():
    policy, domain = load_policy(controller()), Domain(GRID, controls=["u"])
    certificate = prove(policy, domain, [{"name": "p", "always": "u < 2", "when": "y == 2"}]).certificate
    witness = ("claim", "properties", 0, "witness")
    assert certificate["claim"]["properties"][0]["witness"]["state"] == {"x": 11, "y": 2}
    assert check(altered(certificate, (*witness, "action", "u"), 2.00001), policy).status == "accepted"
    assert check(altered(certificate, (*witness, "action", "u"), 2.01), policy).status == "rejected"
    tame = altered(altered(certificate, (*witness, "state", "x"), 10), (*witness, "action", "u"), 1.75)
    assert "not what it claims" in check(tame, policy).reason
