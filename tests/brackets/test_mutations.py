"""No forged bracket is accepted: not a false link, an island counted in, or a slab that reaches too far."""

import json
from contextlib import nullcontext
from unittest import mock

import pytest

from stache_verify import Domain, Factor, check, diff, explain, load_policy, prove
from stache_verify.kernel.kinds import bracket
from tests.brackets.support import eager_brackets, layers, two_islands
from tests.checker.test_mutations import places
from tests.worlds import altered

PLAIN = {"attribution": False, "figures": False}
SQUARE = Domain([Factor.numerical(name, 0, 100) for name in "xy"], actions=2)
BRACKET = ("proof", "region", "bracket")


def moat(seen):
    return int(4 <= seen[0] <= 5)


def on_a_line(size, at_most, links, apart, valid=None, cyclic=False):
    """The states 0 to 9 in the leaves 0..1, 2..3, 4..5 and 6..9. From 0 the region ends at 3, unless it goes round."""
    factor = Factor.cyclic("x", range(10)) if cyclic else Factor.numerical("x", 0, 9)
    certificate = explain(moat, Domain([factor], "vector", actions=2, valid=valid), [0], **PLAIN).certificate
    cells = [entry for cut in (1, 3, 5) for entry in (["split", 0, cut], ["queried"])] + [["queried"]]
    part, bracket = {"size": 1, "boundary": 0, "complete": False}, {"cells": cells, "links": links, "apart": apart}
    certificate["proof"]["region"] = {"part": part, "proof": {"ball": 0}, "bracket": bracket}
    return check(altered(certificate, ("claim", "region"), part | {"size": size, "size_at_most": at_most}), moat)


START, NEXT = [0, 0, 0, 0, 0], [1, 0, 1, 0, 2]  # leaf, earlier link, the state there, column, code


def test_true_links_and_a_true_wall_are_accepted():
    assert on_a_line(4, 4, [START, NEXT], [3]).status == "accepted"
    assert on_a_line(2, 8, [START], []).status == "accepted"
    assert on_a_line(6, 8, [START, [3, 0, 0, 0, 9]], [], cyclic=True).status == "accepted"


@pytest.mark.parametrize(
    ("size", "links", "says"),
    [
        (8, [START, NEXT], "claim.region"),
        (8, [START, NEXT, [3, 1, 3, 0, 6]], "no single step"),
        (8, [START, NEXT, [3, 1, 5, 0, 6]], "not in its piece"),
        (8, [START, NEXT, [3, 1, 3, 0, 4]], "not in its piece"),
        (8, [START, NEXT, [2, 1, 3, 0, 4], [3, 2, 5, 0, 6]], "not in its piece"),
        (8, [START, NEXT, [3, 2, 6, 0, 7]], "hangs on a later one"),
        (6, [START, [3, 0, 0, 0, 9]], "no single step"),
        (4, [[3, 0, 6, 0, 6]], "no single step"),
        (6, [START, NEXT, NEXT], "linked twice"),
    ],
)
def test_an_island_cannot_be_counted_in(size, links, says):
    assert says in on_a_line(size, 8, links, []).reason


def test_a_link_cannot_cross_a_hole():
    assert "not in its piece" in on_a_line(3, 7, [START, NEXT], [], valid="x != 2").reason


@pytest.mark.parametrize(("apart", "cyclic"), [([1, 3], False), ([0, 1], False), ([3], True)])
def test_no_part_of_the_region_can_be_called_cut_off(apart, cyclic):
    assert "cut off" in on_a_line(2, 4, [START], apart, cyclic=cyclic).reason


def nudges(certificate, root, most=60):
    """The certificate with one whole number of its proof moved."""
    found = [(path, value) for path, value in places(certificate) if path[: len(root)] == root and type(value) is int]
    for number, (path, value) in enumerate(found[:: 1 + len(found) // most]):
        yield altered(certificate, path, value + (1, -1, 9, -9)[number % 4])


def plain(result):
    return json.loads(json.dumps(result.certificate))


def test_no_changed_number_makes_the_kernel_miss_the_true_size():
    with eager_brackets():
        certificate = plain(explain(policy := load_policy(two_islands()), SQUARE, (25, 50), gap=0, **PLAIN))
    found, confirm = [], bracket.confirm_bracket
    with mock.patch.object(bracket, "confirm_bracket", lambda *given: found.append(confirm(*given)) or found[-1]):
        verdicts = [check(forged, policy).status for forged in nudges(certificate, BRACKET, 150)]
    assert verdicts.count("rejected") > 50 and found
    assert all(least <= 481 <= most for least, most in found)


def slope(level):
    """The second action where x + y passes the level."""
    return load_policy(layers(([[0, 0], [1, 1]], [level, 0])))


def region():
    return explain(policy := slope(120.5), SQUARE, (0, 0), gap=0.2, **PLAIN), policy


def share():
    return prove(policy := slope(120.5), SQUARE, [{"name": "p", "always": "action == 0"}], gap=0.2), policy


def changes():
    return diff(*(policies := (slope(120.5), slope(90.5))), SQUARE), policies


@pytest.mark.parametrize("task", [region, share, changes])
def test_a_slab_cannot_be_widened_over_the_boundary_or_change_its_kind(task):
    with eager_brackets(8):
        result, policy = task()
    certificate = plain(result)
    cut = [(path, entry) for path, entry in places(certificate) if isinstance(entry, list) and entry[:1] == ["cut"]]
    path, (_, spans, first, *_) = next(
        (path, entry) for path, entry in cut if {slab[2] for slab in entry[2:]} == {0, 1}
    )
    assert check(certificate, policy).status == "accepted"
    widened = ["cut", spans, [0, sum(map(abs, spans)), *first[2:]]]
    assert "bounds do not hold" in check(altered(certificate, path, widened), policy).reason
    assert check(altered(certificate, (*path, 2, 2), 1 - first[2]), policy).status == "rejected"
    assert "overlap" in check(altered(certificate, path, ["cut", spans, first, first]), policy).reason
    assert "marked outside" in check(altered(certificate, path, ["outside"]), policy).reason


def test_a_malformed_cut_cell_is_rejected():
    with eager_brackets(8):
        result, policy = region()
    certificate = plain(result)
    path, (_, spans, slab, *_) = next(
        (p, e) for p, e in places(certificate) if isinstance(e, list) and e[:1] == ["cut"]
    )
    for entry, fault in [
        (["cut", spans], "malformed"),
        (["cut", spans[1:], slab], "malformed"),
        (["cut", [0.0] * len(spans), slab], "malformed"),
        (["cut", spans, slab[:3]], "malformed"),
        (["cut", spans, [*slab[:2], 2, *slab[3:]]], "malformed"),
        (["cut", spans, [*slab[:3], [True]]], "malformed"),
        (["cut", [-(2**63), *spans[1:]], slab], "too many levels"),
        (["cut", spans, [-1, *slab[1:]]], "pass its end"),
        (["cut", spans, [slab[0], 2**70, *slab[2:]]], "pass its end"),
    ]:
        assert fault in check(altered(certificate, path, entry), policy).reason


@pytest.mark.parametrize(("end", "change"), [("at_least", 1e-6), ("at_most", -1e-6)])
def test_a_share_cannot_be_narrowed(end, change):
    with eager_brackets():
        result, policy = share()
    place = ("claim", "properties", 0, "violating_share", end)
    forged = altered(plain(result), place, getattr(result.properties[0].violating_share, end) + change)
    assert "is shown to fail in" in check(forged, policy).reason


@pytest.mark.parametrize(
    ("level", "status"), [(120.5, "accepted"), (130.5, "unknown"), (300, "accepted"), (100.5, "rejected")]
)
@pytest.mark.parametrize("bracketed", [eager_brackets, nullcontext])
def test_a_retrained_policy_may_not_fail_in_a_larger_share(bracketed, level, status):
    with bracketed():
        assert check(plain(share()[0]), slope(level), retrained=True).status == status
