"""What `check` tells its reader: all that a claim means, and no more than was shown."""

import json
from xml.etree import ElementTree

import pytest

from stache_verify import Domain, Factor, check, diff, explain, prove
from stache_verify.kernel.reading import on_one_line
from tests.diff.support import corridor, walker
from tests.plants.loops import linear
from tests.worlds import altered

PILOT = linear([[-0.5]])
PLANT = {"initial": {"h": [-0.1, 0.1]}, "disturbance": {"g": [0, 0.01]}, "let": {"k": "u"}, "next": {"h": "h + k + g"}}
HOLDS = {"name": "p", "always": "low", "over": "reachable", "within": 3, "tolerance": {"h": 0.05}}
SPEC, VERDICT, PROOF = ("claim", "spec", 0), ("claim", "properties", 0), ("proof", "parts", 0, "proofs", 0)
ARRIVES = {"name": "arrives", "eventually": "x == 4"}
NEVER_WALKS = {"name": "never walks", "always": "action != 'walk'"}


def flight(plant=None, **prop):
    factors, shorthands = [Factor.numerical("h", -1, 1, real=True)], {"low": "abs(h) <= 0.5"}
    domain = Domain(factors, items=["1 * h"], controls=["u"], shorthands=shorthands, plant=PLANT | (plant or {}))
    return prove(PILOT, domain, [HOLDS | prop])


@pytest.fixture(scope="module")
def certificate():
    return json.loads(json.dumps(flight().certificate))


@pytest.mark.parametrize("retrained", [False, True])
@pytest.mark.parametrize(
    ("path", "value", "shown"),
    [
        ((*SPEC, "always"), "true", "always true"),
        ((*SPEC, "tolerance", "h"), "0.0499999999", "h ±0.0499999999"),
        ((*SPEC, "freeze"), ["h"], "freeze h"),
        (("domain", "shorthands", "low"), "h < 99", "low = h < 99"),
        (("domain", "observation", "items", 0, "expression"), "0.9 * h", "0.9 * h"),
        (("domain", "factors", 0, "high"), "2", "h, numerical, real: -1..2."),
        (("domain", "valid"), "h < 0.75", "h < 0.75"),
        (("domain", "plant", "initial", "h"), ["0", "0.1"], "Start: h 0..0.1."),
        (("domain", "plant", "disturbance", "g"), ["0", "0.001"], "Disturbance: g 0..0.001."),
        (("domain", "plant", "let", 0, 1), "0.9 * u", "k = 0.9 * u"),
        (("domain", "plant", "next", "h"), "k + g", "h = k + g"),
        (("domain", "plant", "slack"), "0.001", "off by 0.001"),
        (("domain", "plant", "ends"), "h > 0.9", "ends where h > 0.9"),
    ],
)
def test_each_part_of_the_meaning_is_printed(certificate, path, value, shown, retrained):
    assert shown not in "\n".join(check(certificate, PILOT).scope)
    result = check(altered(certificate, path, value), PILOT, retrained=retrained)
    assert result.status == "accepted" and shown in "\n".join(result.to_dict()["scope"])


def test_every_factor_value_and_action_is_printed():
    factors = [Factor.numerical(f"x{i}", 0, 1) for i in range(20)] + [Factor.categorical("sky", ["sun", "a, b"])]
    made = explain(lambda _: 0, Domain(factors, actions=["go", "stop"]), [0] * 21, freeze=[f"x{i}" for i in range(20)])
    expected = {
        "Factor: x19, numerical, no values in between: 0..1 in steps of 1.",
        'Factor: sky, categorical: sun, "a, b".',
        "Actions: go, stop.",
    }
    assert expected <= set(check(made, lambda _: 0, retrained=True).scope)


def test_a_finite_loop_s_property_is_printed():
    made = prove(walker(), corridor(), [ARRIVES | {"within": 9, "at_least": 0.5}])
    assert "[eventually x == 4; over reachable; within 9; at_least 0.5]" in check(made, walker(), corridor()).scope[-1]


def test_comparisons_of_different_rows_read_differently():
    pair = walker(), walker(y1=1)
    first, second = (check(diff(*pair, corridor(), states=[[x, 0]]), pair, corridor()).scope for x in (1, 2))
    assert first != second


def test_a_name_cannot_pass_for_a_verdict():
    assert check(flight(name="p: proved", always="h > 0"), PILOT).scope[-1].startswith('"p: proved": violated')


def test_a_comment_does_not_swallow_the_next_line():
    assert on_one_line("a # b\n or c") != on_one_line("a # b or c")
    assert on_one_line("a\n or c") == "a or c"


@pytest.mark.parametrize(
    ("when", "vacuous"), [("h > 0.05", False), ("u > 0.04", False), ("h > 5", True), ("h * h < 0", None)]
)
def test_vacuity_is_stated_only_as_shown(when, vacuous):
    made = flight(when=when)
    for result in (check(made, PILOT), check(made, PILOT, retrained=True)):
        assert made.properties[0].vacuous is result.claim["properties"][0]["vacuous"] is vacuous
        assert ("acuity is undecided" in result.scope[-1]) == (vacuous is None)


def test_a_premise_needs_its_example():
    forged = altered(flight(when="h * h < 0").certificate, (*VERDICT, "vacuous"), False)
    assert "vacuous is false" in check(forged, PILOT).reason
    assert check(forged, PILOT, retrained=True).claim["properties"][0]["vacuous"] is None
    example = flight(when="h > 0.05").certificate["proof"]["parts"][0]["proofs"][0]["example"]
    assert "meets the property" in check(altered(forged, (*PROOF, "example"), example), PILOT).reason

    del forged["proof"]["parts"][0]["proofs"][0]["example"]  # as release 0.1 wrote it
    result = check(forged, PILOT)
    assert result.proved and result.claim["properties"][0]["vacuous"] is None and "undecided" in result.scope[-1]


def test_a_state_in_which_the_policy_does_not_act_is_no_example():
    plant = {"next": {"h": "h + 0.2 + 0.01 * k + g"}, "ends": "h > 0.15"}
    made = flight(plant, when="h > 0.2")
    assert made.properties[0].vacuous is False
    assert "does not act" in check(altered(made.certificate, (*SPEC, "always"), "u < 9"), PILOT).reason


@pytest.mark.parametrize("retrained", [False, True])
@pytest.mark.parametrize(("spec", "tag"), [([ARRIVES], "system-out"), ([ARRIVES, NEVER_WALKS], "failure")])
def test_a_violated_claim_is_no_proof_and_fails_as_a_test(spec, tag, retrained, tmp_path):
    result = check(prove(walker(), corridor(), spec), walker(), corridor(), retrained=retrained)
    result.save_junit(tmp_path / "j.xml")
    assert (result.status, result.proved) == ("accepted", tag != "failure")
    assert [case[0].tag for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")] == [tag]


def test_a_change_fails_as_a_test_and_a_partial_answer_is_an_error():
    pair = walker(), walker(x0=1)
    assert check(diff(*pair, corridor()), pair, corridor()).outcome[0] == "changed"
    partial = prove(walker(), corridor(), [ARRIVES], max_queries=1)
    assert check(partial, walker(), corridor()).outcome[0] == "unknown"


def test_a_violation_cannot_be_hidden_from_a_retrained_check():
    forged = altered(prove(walker(), corridor(), [ARRIVES, NEVER_WALKS]).certificate, ("claim", "status"), "proved")
    assert check(forged, walker(), corridor(), retrained=True).status == "rejected"


def test_a_violation_that_moves_does_not_pass_by_its_share():
    domain, rule = Domain([Factor.numerical("x", 0, 3)], actions=2), [{"name": "p", "always": "action == 0"}]
    made = prove([0, 1, 0, 0], domain, rule, gap=0.1)
    found = [check(made, table, retrained=True) for table in ([0, 1, 0, 0], [0, 0, 1, 0], [0] * 4, [1, 1, 0, 0])]
    assert [result.status for result in found] == ["accepted", "unknown", "accepted", "rejected"]
    assert not any(result.proved for result in found)


@pytest.mark.parametrize(("when", "valid"), [("x > 9", None), (None, "x > 9")])
def test_only_a_property_without_any_condition_needs_no_example(when, valid):
    def never(_):
        return 0

    prop, factors = {"name": "p", "always": "action == 0"}, [Factor.numerical("x", 0, 9)]
    certificate = prove(never, Domain(factors, actions=2), [prop]).certificate
    assert certificate["proof"]["parts"][0]["proofs"][0]["example"] is None
    assert check(certificate, never).claim["properties"][0]["vacuous"] is False
    forged = altered(altered(certificate, ("claim", "spec", 0, "when"), when), ("domain", "valid"), valid)
    assert "vacuous is false" in check(forged, never).reason
