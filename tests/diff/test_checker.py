"""The checker rejects every false `diff` certificate."""

import numpy as np
import pytest

from stache_verify import Domain, Factor, check, diff
from stache_verify.engines.cover import method
from tests.diff.support import corridor, linear, walker
from tests.worlds import altered

GRID = Domain([Factor.numerical("x", 0, 15), Factor.numerical("y", 0, 7)], actions=2, valid="x != 7 or y != 3")
PAIR = linear([1.0, 0.0], -3.5), linear([1.0, 0.25], -12.1)
CASES = {
    "queried": (PAIR, GRID, {"when": "y < 6", "black_box": True}),
    "bounded": (PAIR, GRID, {"when": "y < 6"}),
    "same": (PAIR, GRID, {"when": "x < 4"}),
    "partial": (PAIR, GRID, {"max_queries": 60, "black_box": True}),
    "identical": ((PAIR[0], PAIR[0]), GRID, {"when": "y < 6"}),
    "reachable": ((walker(), walker(x1=1, y1=2)), corridor(), {"over": "reachable", "when": "x > 0"}),
    "rows": (PAIR, GRID, {"states": [[1, 1], [5.5, 2], [6, 2], [15, 0]], "when": "x > 1"}),
}


@pytest.fixture
def made(request, monkeypatch):
    monkeypatch.setattr(method, "QUERIED_COMPARISON", 0)
    monkeypatch.setattr(method, "QUERIED_CELL", 2)
    policies, domain, options = CASES[request.param]
    certificate = diff(*policies, domain, **options).certificate
    assert check(certificate, policies, domain).status == "accepted"
    return certificate, lambda changed, others=policies: check(changed, others, domain).status


def cases(*names):
    return pytest.mark.parametrize("made", names or CASES, indirect=True)


def values(tree, path):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from values(tree[key], (*path, key))
    else:
        yield path, tree


@cases()
def test_no_part_of_the_claim_can_be_changed(made):
    certificate, verdict = made
    words = {"status": ["same", "changed", "unknown"], "over": ["valid", "reachable", "rows"], "when": ["y > 0", 3]}
    for path, value in values(certificate["claim"], ("claim",)):
        if "state" in path:
            others = [0] * (path[-1] == "x")  # the policies agree where x = 0
        else:
            others = words.get(path[-1]) or ([value - 1, value + 1, True] if type(value) is int else [0, "wait"])
        for other in others:
            if other != value or type(other) is not type(value):
                assert verdict(altered(certificate, path, other)) == "rejected", (path, other)
    assert verdict(altered(certificate, ("claim", "safe"), True)) == "rejected"


@cases("queried", "bounded", "partial", "reachable", "rows")
def test_a_change_cannot_be_hidden(made):
    certificate, verdict = made
    calm = {"status": "same", "changed": 0, "changed_at_least": 0, "changed_at_most": 0, "changes": [], "witness": None}
    hidden = altered(certificate, ("claim",), certificate["claim"] | calm)
    covers = [
        [["outside"]],
        [["open"]],
        [["queried", [0], [0]]],
        [["bounded", 0, [0], [0]]],
        [["bounded", 0, [0, 1], [0, 1]]],
    ]
    for proof in (hidden["proof"], {"identical": True}, {}, *({"cover": cover, "examples": []} for cover in covers)):
        assert verdict(altered(hidden, ("proof",), proof)) == "rejected", proof


@cases("queried", "bounded", "same")
def test_no_cell_can_be_dropped_or_relabelled(made):
    certificate, verdict = made
    cover = certificate["proof"]["cover"]
    closed = [i for i, entry in enumerate(cover) if entry[0] in ("queried", "bounded")]
    assert ("bounded" in {entry[0] for entry in cover}) != certificate["policies"][0]["black_box"]
    for i in closed[:: max(1, len(closed) // 8)]:
        wrong = [*cover[i][:-1], [1 - cover[i][-1][0]]]
        for replacement in ([], [["outside"]], [["open"]], [wrong]):
            changed = altered(certificate, ("proof", "cover"), cover[:i] + replacement + cover[i + 1 :])
            assert verdict(changed) == "rejected", (i, replacement)


@cases("bounded")
def test_a_bounded_cell_cannot_count_states_outside_the_scope(made):
    certificate, verdict = made
    changes = [{"old": 1, "new": 0, "count": 32}]  # x in 5..8 holds 32 states of the product, one of them a hole
    claim = {"when": "5 <= x <= 8", "states": None, "changed": 32, "changed_at_least": 32, "changed_at_most": 32}
    claim |= {"changes": changes, "witness": {"state": {"x": 5, "y": 0}, "old": 1, "new": 0}}
    cover = [["split", 0, 4], ["outside"], ["split", 0, 8], ["bounded", 0, [1], [0]], ["outside"]]
    forged = certificate | {"claim": certificate["claim"] | claim, "proof": {"cover": cover, "examples": []}}
    assert "wholly in the scope" in check(forged, PAIR).reason
    assert verdict(forged) == "rejected"


@cases("partial")
def test_examples_must_be_changes(made):
    certificate, verdict = made
    count = sum(certificate["proof"]["examples"][1::2])
    assert count == certificate["claim"]["changed_at_least"] > 1
    assert verdict(altered(certificate, ("proof", "examples"), [0, count])) == "rejected"


@cases("reachable")
def test_a_reachable_set_must_be_whole(made):
    certificate, verdict = made
    for side in (0, 1):
        for path, value in values(certificate["proof"]["reachable"][side], ("proof", "reachable", side)):
            assert verdict(altered(certificate, path, value + 1)) == "rejected", path


@cases("rows")
def test_rows_must_be_the_claim_s(made, tmp_path):
    certificate, verdict = made
    (tmp_path / "log.csv").write_text("x,y\n5.5,2\n6,2\n15,0\n")
    for rows in (
        {"x": [5.5, 6.0], "y": [2, 2]},
        {"x": [5.5, 6.0, 9.0], "y": [2, 2, 0]},
        {"x": [5.5, 6.0, 0.0], "y": [2, 2, 0]},
        {"x": [5.5, 6.0, 15.0, 99.0], "y": [2, 2, 0, 0]},
        {"x": [5.5, 6.0, 15.0], "y": [2]},
        str(tmp_path / "log.csv"),
    ):
        assert verdict(altered(certificate, ("proof", "rows"), rows)) == "rejected", rows


@cases("bounded", "identical")
def test_it_is_about_these_policies_in_this_order(made):
    certificate, verdict = made
    assert verdict(certificate, PAIR[::-1]) == "rejected"
    assert verdict(altered(certificate, ("policies",), certificate["policies"][:1]), PAIR[:1]) == "rejected"


def test_functions_are_never_identical_by_their_hash():
    def policy(seen):
        return np.zeros(2)

    certificate = diff(policy, policy, GRID).certificate
    assert "hashes do not cover" in check(certificate | {"proof": {"identical": True}}, (policy, policy)).reason
