"""The checker says no to every false certificate, and never with a traceback."""

import json
import subprocess
import sys
from importlib import resources

import numpy as np
import pytest

from stache_verify import Domain, Factor, check, explain, load_policy, prove
from stache_verify.claims.document import pack_states
from stache_verify.engines.branch.tree import leaves
from stache_verify.engines.cover import branching
from stache_verify.kernel import Rejected
from stache_verify.kernel.sets import StateSet
from stache_verify.space.cells import Frame
from tests.bounds.test_bounds import FINE, QUICK, pyramid
from tests.bounds.test_reals import PLANE, beyond, holds
from tests.worlds import altered, corner, eager_bounds, moat_domain

TAXI = resources.files("stache_verify") / "data/taxi-dqn.zip"
CUBE = Domain([Factor.numerical(name, 0, 12) for name in "xyz"], actions=2)


def bounded_radius():
    with eager_bounds():
        return explain(module := pyramid([1, 2, 3], 0.015), CUBE, [9, 9, 9], region=False, **QUICK), module


def bounded_property():
    spec = [{"name": "p", "when": "x + y > 2", "always": "action == 0", "noise": 1}]
    with eager_bounds():
        return prove(module := pyramid([1, 2, 3], 0.015), CUBE, spec), module


def over_reals(when):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(branching, "_MOST_REAL_CELLS", 12)
        patch.setattr(branching, "_TURN", 12)
        return prove(module := beyond(0.5), PLANE, holds(when)), module


CASES = {
    "queried": lambda: (explain(corner, moat_domain(), "3,2"), corner),
    "frozen target": lambda: (explain(corner, moat_domain(), "3,2", freeze="y", target="go"), corner),
    "cut short": lambda: (explain(corner, moat_domain(), "0,0", max_queries=25), corner),
    "bounded": bounded_radius,
    "property": bounded_property,
    "vacuous": lambda: (
        prove(corner, moat_domain(), [{"name": "p", "when": "x < 4 and action == 'go'", "always": "y > 3"}]),
        corner,
    ),
    "reals proved": lambda: over_reals("x < 0.4"),
    "reals violated": lambda: over_reals("x < 0.7"),
    "reals partial": lambda: over_reals("x <= 0.5"),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    result, policy = CASES[request.param]()
    certificate, policy = json.loads(json.dumps(result.certificate)), load_policy(policy)
    assert check(certificate, policy).status == "accepted"
    return certificate, policy


def places(tree, path=()):
    yield path, tree
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def falsehoods(path, value):
    """Other values for a part of the claim. Another witness, or the only other action as target, is no lie."""
    if (
        "spec" in path
        or (path[-1] == "target" and value is None)
        or ("witness" in path and "state" in path and not isinstance(value, float))
    ):
        return []
    if isinstance(value, bool):
        return [None, 0] if path[-1] == "complete" and value else [not value]
    if isinstance(value, float):
        return [1.0 if path[-1] == "proved_share" else -3.0]
    if isinstance(value, int):
        return [value + 1, value - 1]
    if isinstance(value, str):
        return [word for word in ("proved", "violated", "unknown", "go", "stay", "hold") if word != value]
    if isinstance(value, list):
        return [value[:-1], value + value[-1:]] if value else [[0]]
    return [1] if value is None else [value | {"safe": True}]


def test_every_changed_claim_is_rejected(case):
    certificate, policy = case
    forgeries = [
        (path, lie) for path, value in places(certificate["claim"], ("claim",)) for lie in falsehoods(path, value)
    ]
    assert len(forgeries) > 15
    assert [
        forgery for forgery in forgeries if check(altered(certificate, *forgery), policy).status != "rejected"
    ] == []


def covers(certificate):
    return [(path, tree) for path, tree in places(certificate) if path[-1:] in (("cover",), ("vacuity",)) and tree]


def test_a_dropped_cell_or_swapped_reason_is_rejected(case):
    certificate, policy = case
    for path, tree in covers(certificate):
        for i in range(0, len(tree), 1 + len(tree) // 25):
            assert check(altered(certificate, path, tree[:i] + tree[i + 1 :]), policy).status == "rejected"
        # The cells that prove most: without them something is left uncovered.
        for reason in {entry[0] for entry in tree} & {"queried", "bounded"}:
            for other in (["outside"], ["open"], ["trusted"]):
                swapped = [other if entry[0] == reason else entry for entry in tree]
                assert check(altered(certificate, path, swapped), policy).status == "rejected"
        if any(entry[0] == "open" for entry in tree):
            for other in (["outside"], ["bounded", 0, [0]], ["queried", [0]]):
                swapped = [other if entry[0] == "open" else entry for entry in tree]
                assert check(altered(certificate, path, swapped), policy).status == "rejected"


def test_no_junk_anywhere_gives_a_traceback(case):
    certificate, policy = case
    paths = [
        path
        for path, _ in places(certificate)
        if path and all(key in (0, 1, 2) for key in path if isinstance(key, int))
    ]
    junk = [None, -1, 10**30, "x", [], {}, [[]], 0.5, True]
    found = {
        check(altered(certificate, path, junk[(i + shift) % len(junk)]), policy).status
        for i, path in enumerate(paths)
        for shift in (0, 4)
    }
    assert "rejected" in found and found <= {"accepted", "rejected"}


def test_a_cell_widened_over_a_counterfactual_is_rejected():
    result, module = bounded_radius()
    tree, whole = result.certificate["proof"]["cover"], Frame(CUBE.space, result.context.seed).whole
    point = np.append(result.counterfactuals[0].codes, result.radius)
    tried = 0
    for i, entry in enumerate(tree):
        for cut in range(whole.hi[0, entry[1]]) if entry[0] == "split" else ():
            moved = [*tree[:i], ["split", entry[1], cut], *tree[i + 1 :]]
            try:
                entries, cells = leaves(moved, whole)
            except Rejected:  # a cut now lies outside its cell
                continue
            if entries[((cells.lo <= point) & (point <= cells.hi)).all(axis=1).argmax()][0] != "queried":
                tried += 1
                assert check(altered(result.certificate, ("proof", "cover"), moved), module).status == "rejected"
    assert tried > 5


@pytest.mark.parametrize("reach", [0, 36])
def test_a_bound_cannot_hide_the_counterfactuals(reach):
    result, module = bounded_radius()
    forged = altered(result.certificate, ("proof", "cover"), [["bounded", min(reach, 27), [0]]])
    forged["claim"] |= {"radius": None, "radius_at_least": None, "radius_at_most": None, "ball": 13**3}
    forged["claim"] |= {"counterfactual_count": 0, "counterfactuals": []}
    assert "bound" in check(forged, module).reason


def test_the_checker_allows_for_float32():
    """In exact arithmetic action 0 leads everywhere; the cover that says so must still be refused."""
    module = pyramid([5, 6, 7], -1.2e-7)
    result = explain(module, FINE, [1000] * 3, region=False, **QUICK)
    assert result.context.cells["queried"] > 1
    tree = [
        ["bounded", 3000, [0]] if entry[0] == "queried" else entry for entry in result.certificate["proof"]["cover"]
    ]
    assert check(altered(result.certificate, ("proof", "cover"), tree), module).status == "rejected"


def stripes(seen):
    return int(seen[0] == 3)


@pytest.mark.parametrize(
    ("added", "removed", "rim", "says"),
    [
        ([4, 5], [], [], "not connected"),
        ([3], [], [3], "another action"),
        ([], [0], [], "not in it or its boundary"),
        ([], [], [3], "not in it or its boundary"),
        ([], [1], [], "lacks the state"),
    ],
)
def test_a_false_region_is_rejected_even_with_matching_counts(added, removed, rim, says):
    domain = Domain([Factor.numerical("x", 0, 5)], actions=2)
    certificate = explain(stripes, domain, [1]).certificate
    proof = certificate["proof"]["region"]
    states = sorted({*StateSet(domain.space, proof["states"], "").ranks().tolist(), *added} - {*removed})
    boundary = sorted({3} - {*rim})
    proof |= {"states": pack_states(np.array(states)), "boundary": pack_states(np.array(boundary))}
    certificate["claim"]["region"] |= {"size": len(states), "boundary": len(boundary)}
    assert says in check(certificate, stripes).reason


def test_a_built_in_is_rebuilt_and_not_read_from_the_file():
    certificate = explain(TAXI, "Taxi-v4", "0,1,2,1", region=False).certificate
    (path,) = (path for path, _ in places(certificate["domain"], ("domain",)) if path[-1] == "valid")
    assert "another domain" in check(altered(certificate, path, "row + col < 8"), TAXI).reason
    assert "another domain" in check(certificate, TAXI, "FrozenLake-v1").reason


def test_another_policy_or_spec_is_rejected():
    result, module = bounded_property()
    assert "another policy" in check(result, pyramid([1, 2, 3], 0.016)).reason
    assert "--spec" in check(result, module, spec=[{"name": "p", "always": "action == 0"}]).reason


@pytest.mark.parametrize(
    "damage",
    [
        lambda t: t[: len(t) // 2],
        lambda t: "",
        lambda t: "[" * 10**5,
        lambda t: t.replace('"radius"', '"radius": 9, "radius"'),
    ],
)
def test_a_damaged_file_is_rejected(tmp_path, damage):
    explain(corner, moat_domain(), "3,2").save_certificate(path := tmp_path / "c.json")
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert check(path, corner).status == "accepted"
    path.write_text(damage(text))
    assert check(path, corner).status == "rejected"


def test_the_checker_works_without_z3_or_any_engine(tmp_path):
    explain(TAXI, "Taxi-v4", "0,1,2,1").save_certificate(tmp_path / "c.json")
    program = (
        "import sys; sys.modules['z3'] = sys.modules['stache_verify.engines'] = None\n"
        "from stache_verify.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "check", tmp_path / "c.json", "--policy", TAXI]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[:1]) == (0, ["ACCEPTED"]), done.stderr
