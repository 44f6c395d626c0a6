"""The checker says no to false reasons, and `--retrained` to a policy that no longer has them."""

import copy

import pytest
import torch

from stache_verify import Domain, Factor, check, why
from stache_verify.kernel.kinds import reasons
from tests.worlds import altered

FACTORS = [*(Factor.numerical(name, 0, 6) for name in "abcd"), Factor.cyclic("ring", range(8))]
DOMAIN = Domain(FACTORS, actions=["stay", "go"], valid="a != 6")
SEED = {"a": 3, "b": 3, "c": 3, "d": 3, "ring": 0}


def policy(observation):
    a, b, c, _, ring = observation
    return int(a > 4 or (b > 4 and c > 4) or ring == 4)


@pytest.fixture(scope="module")
def result():
    return why(policy, DOMAIN, SEED, reach=2, attribution=False)


@pytest.fixture
def certificate(result):
    return copy.deepcopy(result.certificate)


def rejected(certificate, fault, policy=policy, domain=DOMAIN):
    verdict = check(certificate, policy, domain)
    assert verdict.status == "rejected"
    assert fault in verdict.reason


def test_the_true_one_is_accepted(result):
    assert (result.sufficient, result.contrastive) == ((("a", "b"), ("a", "c")), (("a",), ("b", "c")))
    assert (result.necessary, result.irrelevant) == (("a",), ("d", "ring"))
    assert check(result, policy, DOMAIN).proved


def test_a_sufficient_set_that_is_not_minimal(certificate):
    certificate["claim"]["sufficient"].append(["a", "b", "d"])
    certificate["proof"]["covers"].append({"held": ["a", "b", "d"], "cover": [["queried", [0]]]})
    rejected(certificate, "['a', 'b', 'd'] is not shown to be minimal")


def test_a_contrastive_set_that_is_not_minimal(certificate):
    certificate["claim"]["contrastive"].insert(1, ["a", "d"])
    certificate["claim"]["witnesses"].insert(1, {"state": SEED | {"a": 5, "d": 4}, "action": "go"})
    rejected(certificate, "['a', 'd'] is not shown to be minimal")


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_false_cover_in_a_group(certificate, monkeypatch, place):
    monkeypatch.setattr(reasons, "_GROUPS", 1)
    assert check(certificate, policy, DOMAIN).proved
    covers = certificate["proof"]["covers"]
    covers.insert(place, {"held": ["b", "c"], "cover": [["queried", [0, 1]]]})
    rejected(certificate, "not sufficient")
    covers[place]["cover"] = []
    rejected(certificate, "a cell is missing")


def test_a_sufficient_set_left_out(certificate):
    del certificate["claim"]["sufficient"][1]
    certificate["claim"]["irrelevant"].insert(0, "c")
    rejected(certificate, "a minimal set is left out")


def test_a_contrastive_set_left_out(certificate):
    del certificate["claim"]["contrastive"][1]
    certificate["proof"]["witnesses"].append(certificate["claim"]["witnesses"].pop()["state"])
    rejected(certificate, "a minimal set is left out")
    certificate["claim"] |= {"status": "unknown", "complete": False, "irrelevant": []}
    verdict = check(certificate, policy, DOMAIN)
    assert (verdict.status, verdict.proved) == ("accepted", False)


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        (["proof", "covers", 0], {"held": ["a"], "cover": [["queried", [0, 1]]]}, "not sufficient"),
        (["proof", "covers", 0, "cover"], [["outside"]], "marked outside"),
        (["proof", "covers", 0, "cover"], [["open"]], "left open"),
        (["proof", "covers", 0, "held"], ["a", "b", "e"], "what a cover holds"),
        (["proof", "covers"], [], "has no cover"),
        (["claim", "best_sufficient"], ["a"], "has no cover"),
        (["claim", "reach"], None, "does not list"),
        (["claim", "reach"], 4, "does not list"),
        (["claim", "reach"], 1, "out of reach"),
        (["claim", "reach"], True, "no distance"),
        (["claim", "action"], "go", "claim.action"),
        (["claim", "witnesses", 0, "state", "a"], 4, "does not change the action"),
        (["claim", "witnesses", 0, "state", "a"], 6, "not a valid state"),
        (["claim", "contrastive", 0], ["d"], "claim.contrastive"),
        (["claim", "necessary"], ["a", "b"], "claim.necessary"),
        (["claim", "irrelevant"], ["c", "d", "ring"], "claim.irrelevant"),
        (["claim", "complete"], False, "claim.status"),
        (["claim", "target"], "go", "unknown or missing keys"),
    ],
)
def test_other_faults(certificate, path, value, fault):
    rejected(altered(certificate, path, value), fault)


def _linear(weights):
    """It goes where the weighted sum passes 100.5."""
    module = torch.nn.Linear(3, 2)
    module.load_state_dict({"weight": torch.tensor([[0, 0, 0], weights]), "bias": torch.tensor([100.5, 0])})
    return module


WIDE = Domain([Factor.numerical(name, -500, 500) for name in "xyz"], actions=["stay", "go"])


@pytest.fixture(scope="module")
def bounded():
    return why(_linear([1, 0.1, 0.05]), WIDE, [0, 0, 0], attribution=False)


def test_a_bound_does_not_serve_a_smaller_set(bounded):
    assert bounded.certificate["proof"]["covers"] == [{"held": ["x"], "cover": [["bounded", 0, [0]]]}]
    forged = altered(bounded.certificate, ["proof", "covers", 0, "held"], [])
    rejected(forged, "bounds do not rule out", _linear([1, 0.1, 0.05]), WIDE)


def test_retrained(bounded):
    kept = check(bounded, _linear([2, 0.05, 0.1]), retrained=True, domain=WIDE)
    assert kept.proved and "The set {x} is still sufficient." in kept.scope
    lost = check(bounded, _linear([1, 0.15, 0.06]), retrained=True, domain=WIDE)
    state = lost.witness["state"]
    assert (lost.status, state["x"], lost.witness["action"]) == ("rejected", 0, "go")
    assert 0.15 * state["y"] + 0.06 * state["z"] > 100.5
    assert "the action is now go" in check(bounded, lambda _: 1, WIDE, retrained=True).reason
    assert check(bounded, lambda _: 0, WIDE, retrained=True, max_queries=50).status == "unknown"
