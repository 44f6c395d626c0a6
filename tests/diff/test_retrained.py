"""`check --retrained`, and folders of certificates."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, diff, explain, prove
from tests.diff.support import actions, command, corridor, linear, tables, walker, worlds, write_line

LINE = Domain([Factor.numerical("x", 0, 9_999), Factor.numerical("y", 0, 9_999)], actions=2)
QUICK = {"region": False, "attribution": False, "cross_check": False}
ARRIVES = {"name": "arrives", "eventually": "x == 4"}
NEVER_WALKS = {"name": "never walks", "always": "action != 'walk'"}


@settings(max_examples=settings().max_examples // 3)
@given(worlds(), st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.3]), st.sampled_from([None, 0, 1]), st.data())
def test_a_decision_holds_just_when_enumeration_says_so(world, seed, share, target, data):
    old, new = tables(world, seed, share)
    before, after, state = actions(world, old), actions(world, new), data.draw(st.sampled_from(world.states))
    assume(before[state] != target)
    frozen = data.draw(st.sampled_from([(), (0,), (1,)]))
    made = explain(old, world.domain, state, freeze=[world.names[i] for i in frozen], target=target, **QUICK)
    result, radius = check(made, new, retrained=True), world.radius(before, state, frozen, target)
    holds = before[state] == after[state] and world.radius(after, state, frozen, target) >= radius
    assert (result.status, result.proved) == ("accepted" if holds else "rejected", holds)
    if not holds:
        witness = world.codes(result.witness["state"])
        assert after[witness] == result.witness["action"] != before[state]
        assert world.distance(state, witness) == result.witness["distance"] < radius


def test_the_search_goes_no_further_than_the_old_radius():
    made, asked = explain(linear([1.0, 0.0], -3.5), LINE, (0, 0), **QUICK), []

    def constant(seen):
        asked.append(seen.sum())
        return 0

    assert check(made, constant, retrained=True).status == "accepted"
    assert max(asked) == 3
    assert check(made, constant, retrained=True, max_queries=4).status == "unknown"


def test_a_wide_radius_is_proved_afresh_by_bounds():
    made = explain(linear([1.0, 0.5], -1000.25), LINE, (0, 0), **QUICK)
    assert check(made, linear([1.0, 0.25], -1000.25), retrained=True, max_queries=10**5).status == "accepted"
    assert check(made, linear([1.0, 0.25], -999.9), retrained=True).witness["state"] == {"x": 1000, "y": 0}


def test_only_the_properties_that_were_proved_must_hold():
    made = prove(walker(), corridor(), [NEVER_WALKS, ARRIVES])
    assert check(made, walker(x1=1), corridor()).status == "rejected"
    assert check(made, walker(x1=1), corridor(), retrained=True).status == "accepted"
    broken = check(made, walker(x2=2), corridor(), retrained=True)
    assert (broken.status, broken.witness["property"], broken.witness["state"]["x"]) == ("rejected", "arrives", 2)
    assert check(made, walker(), corridor(), retrained=True, max_queries=1).status == "unknown"
    assert check(made, walker(), corridor(), retrained=True, spec=[ARRIVES]).status == "rejected"


def test_a_proved_box_around_a_reading_must_hold():
    domain = Domain([Factor.numerical("x", 0, 1, 0.25)], actions=2)
    made = explain(linear([1.0], -0.6), domain, [0.1], tolerance={"x": 0.1})
    assert check(made, linear([1.0], -0.7), retrained=True).status == "accepted"
    assert 0.5 <= check(made, linear([1.0], -0.5), retrained=True).witness["state"]["x"] <= 0.6


def test_a_certificate_that_guarantees_nothing_does_not_pass():
    for made, policy in (
        (prove(walker(), corridor(), [NEVER_WALKS]), walker()),
        (diff(walker(), walker(x0=1), corridor()), (walker(), walker())),
    ):
        result = check(made, policy, corridor(), retrained=True)
        assert (result.status, result.proved) == ("unknown", False)
        assert "guarantees nothing" in result.reason


@pytest.mark.parametrize("scope", [{"when": "lane == 0"}, {"over": "reachable"}, {"states": [[1, 0]]}])
def test_sameness_is_proved_afresh_for_a_pair(scope):
    made = diff(walker(), walker(y1=1), corridor(), **scope)
    assert check(made, (walker(x1=1), walker(x1=1, y2=1)), corridor(), retrained=True).status == "accepted"
    assert check(made, (walker(), walker(x1=1)), corridor(), retrained=True).witness["state"] == {"x": 1, "lane": 0}


def test_the_recorded_encoding_is_kept():
    domain = Domain([Factor.numerical("x", 0, 3)], ["vector", "one_hot"], actions=2)
    made = explain(lambda seen: int(seen[3]), domain, [0], encoding="one_hot", **QUICK)
    assert check(made, lambda seen: int(seen[3] > 0), retrained=True).status == "accepted"


@pytest.mark.parametrize("fault", [{"radius": None}, {"radius": 1}, {"state": 3}, {"freeze": ["z"]}, {"action": 9}])
def test_a_malformed_claim_is_rejected(fault):
    policy = linear([1.0, 0.0], -3.5)
    certificate = explain(policy, LINE, (0, 0), **QUICK).certificate
    assert check(certificate | {"claim": certificate["claim"] | fault}, policy, retrained=True).status == "rejected"


def test_a_folder_passes_only_if_every_certificate_does(tmp_path, monkeypatch, capfd):
    write_line(tmp_path, old=5, good=6, bad=4)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "certs/deep").mkdir(parents=True)

    def folder(*options):
        status, found = command(capfd, "check", "certs", "--json", "--junit", "j.xml", *options)
        return status, {entry["file"]: entry["status"] for entry in found["certificates"]}

    (tmp_path / "certs/notes.json").write_text('{"owner": "us"}')
    assert "holds no certificate" in command(capfd, "check", "certs", "--policy", "old.npy")[1]
    explain("old.npy", "line.toml", "0", **QUICK).save_certificate("certs/a.json")
    prove("old.npy", "line.toml", "rule.toml").save_certificate("certs/deep/b.json")
    assert folder("--policy", "old.npy") == (0, {"a.json": "accepted", "deep/b.json": "accepted"})
    assert folder("--policy", "good.npy")[0] == 1
    assert folder("--policy", "good.npy", "--retrained")[0] == 0
    assert folder("--policy", "bad.npy", "--retrained") == (1, {"a.json": "rejected", "deep/b.json": "accepted"})
    assert [case[0].tag for case in ElementTree.parse("j.xml").iter("testcase")] == ["failure", "system-out"]
    assert "1 accepted, 1 rejected" in command(capfd, "check", "certs", "--policy", "bad.npy", "--retrained")[1]

    diff("good.npy", "old.npy", "line.toml").save_certificate("certs/c.json")
    assert folder("--policy", "old.npy")[0] == 3
    assert folder("--policy", "good.npy", "--policy", "old.npy")[0] == 0
    (tmp_path / "certs/c.json").write_text(json.dumps(json.loads((tmp_path / "certs/a.json").read_text()))[:-9])
    assert folder("--policy", "old.npy")[1]["c.json"] == "rejected"
