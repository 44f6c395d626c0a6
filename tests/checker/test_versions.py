"""What each version may hold and what it means, and fields that nothing would check."""

import pytest
import torch

from stache_verify import Domain, Factor, check, diff, explain, prove
from tests.worlds import altered

LINE = Domain([Factor.numerical("x", 0, 9)], actions=2)
STAYS = {"name": "p", "always": "action == 0"}
PROOF = ("proof", "parts", 0, "proofs", 0)


def never(seen):
    return 0


def past_5(seen):
    return int(seen[0] > 5)


def past(limit):
    module = torch.nn.Linear(1, 2)
    module.load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([limit, 0.0])})
    return module


def claiming(module, factor, prop, cover, version):
    """That the property is proved by this cover."""
    certificate = prove(module, Domain([factor], actions=2), [STAYS | {"always": "True"}]).certificate
    certificate["claim"]["spec"][0] |= STAYS | {"over": "reals"} | prop
    certificate["claim"]["properties"][0]["vacuous"] = None
    return altered(certificate, PROOF, {"cover": cover, "example": None, "vacuity": None}) | {"version": version}


UNIT = Factor.numerical("x", 0, 1, 0.1)


def test_only_version_1_leaves_out_misreadings_past_the_edge_and_says_so():
    old = claiming(module := past(1.05), UNIT, {"tolerance": {"x": "0.1"}}, [["bounded", 0, [0]]], 1)
    assert "past the domain's edge are left out" in check(old, module).scope[-1]
    assert "do not rule out" in check(old | {"version": 2}, module).reason
    new = check(claiming(module, UNIT, {"tolerance": {"x": "0.04"}}, [["bounded", 0, [0]]], 2), module)
    assert new.proved and "edge" not in new.scope[-1]
    assert "edge are left out" in check(prove(never, LINE, [STAYS | {"noise": 1}]), never).scope[-1]


@pytest.mark.parametrize(("limit", "status"), [(0.0, "rejected"), (30.0, "accepted")])
def test_a_version_1_axis_near_the_end_of_int64(limit, status):
    domain = {"name": "x", "type": "numerical", "numbers": ["-23", "0.07142857142857143", "23"]}
    prop = {"when": "x >= 20.7", "tolerance": {"x": "3"}}
    for cover, due in ([["outside"]], "rejected"), ([["bounded", 0, [0]]], status):
        certificate = altered(claiming(module := past(limit), UNIT, prop, cover, 1), ("domain", "factors", 0), domain)
        assert check(certificate, module).status == due


@pytest.mark.parametrize(
    ("version", "hints", "status"),
    [
        (2, [{}], "accepted"),
        (2, [{"ranges": "backward"}], "accepted"),
        (2, [{"trust": "me"}], "rejected"),
        (2, [{}, {}], "rejected"),
        (1, [{}], "rejected"),
        (3, [{}], "accepted"),
        (4, [], "rejected"),
    ],
)
def test_hints(version, hints, status):
    assert (
        check(claiming(module := past(2.0), UNIT, {}, [["bounded", 0, [0], *hints]], version), module).status == status
    )


def test_a_second_policy_is_rejected_where_one_is_used():
    for result in prove(never, LINE, [STAYS]), explain(never, LINE, [0]):
        forged = result.certificate | {"policies": diff(never, past_5, LINE).certificate["policies"]}
        assert "too many" in check(forged, (never, past_5)).reason


def test_an_encoding_binds_every_policy():
    same = diff(never, past_5, LINE, encoding="one_hot").certificate
    forged = altered(same, ("policies", 0, "encoding"), "vector")
    assert "one_hot encoding" in check(forged, (never, past_5), LINE, encoding="vector").reason


def objects(tree, path=()):
    if isinstance(tree, dict):
        yield path, tree
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        if key != "attachments":
            yield from objects(child, (*path, key))


def test_no_object_takes_another_field():
    cases = [
        (explain(past_5, LINE, [0]), past_5),
        (prove(past_5, LINE, [STAYS, STAYS | {"name": "q", "when": "x < 3"}]), past_5),
        (diff(never, past_5, LINE), (never, past_5)),
    ]
    for result, policies in cases:
        for path, table in objects(result.certificate):
            more = table | {"more": None}
            assert check(altered(result.certificate, path, more) if path else more, policies).status == "rejected", path


def test_a_proof_that_no_claim_uses_is_rejected():
    no_region = explain(past_5, LINE, [0], region=False).certificate
    assert check(altered(no_region, ("proof", "region"), {"ball": 1}), past_5).status == "rejected"
    for policy in never, past_5:
        certificate = prove(policy, LINE, [STAYS]).certificate
        assert check(altered(certificate, (*PROOF, "vacuity"), [["outside"]]), policy).status == "rejected"


def test_a_version_1_file_may_call_a_policy_pinned_but_gains_nothing_by_it():
    certificate = diff(never, never, LINE).certificate | {"version": 1}
    certificate["policies"] = [entry | {"pinned": True} for entry in certificate["policies"]]
    assert check(certificate, (never, never)).status == "accepted"
    assert check(certificate | {"version": 2}, (never, never)).status == "rejected"
    assert "hashes do not cover" in check(certificate | {"proof": {"identical": True}}, (never, never)).reason
