"""Short certificates that ask for much time or memory get their answer at once."""

import base64
import json
import tracemalloc
import zlib

import numpy as np
import pytest

from stache_verify import Domain, Factor, check, prove
from stache_verify.engines.closed_loop.plant import closure
from stache_verify.engines.closed_loop.plant import proofs as search
from stache_verify.kernel import Rejected, effort
from stache_verify.kernel.plant import proofs as kernel
from stache_verify.kernel.plant.key_runs import MOST_CELLS, packed
from tests.plants.loops import Problem, domain_of, linear
from tests.worlds import altered

FLOW = {"method": "flow", "units": [1, 1], "kept": 0, "pieces": [["piece"]], "steps": 3}
LATTICE = {"centre": [0, 0], "edges": [[1e-6, 0], [0, 1e-6]], "stride": 1}
INVARIANT = {"method": "invariant", "units": [1, 1], "kept": 0, "pieces": [["piece"]], "lattice": LATTICE}
COVER = "proof", "parts", 0, "proofs", 0, "cover"


def loop(following="x / 2", **prop):
    plant = {"initial": {"x": [-0.1, 0.1], "y": [-0.1, 0.1]}, "next": {"x": following, "y": "y / 2"}}
    return Problem(linear([[0, 0], [0, 0]]), domain_of(plant, actions=2), always="x < 99", **prop)


@pytest.mark.parametrize(
    ("proof", "prop", "says"),
    [
        (FLOW | {"steps": 10**12}, {}, "`steps`"),
        (FLOW | {"steps": 10**12}, {"within": 10**12}, "`steps`"),
        (FLOW | {"steps": 4}, {"within": 3}, "past `within`"),
        (FLOW | {"kept": 1000}, {"within": 3}, "`kept`"),
        (FLOW | {"steps": 99}, {"within": 99}, "branch too often"),  # either action is possible at every step
        (FLOW, {"within": 3, "following": "+".join(f"(sin({999 + i} * x) > 0)" for i in range(60))}, "straddle"),
        (FLOW | {"method": "sweep", "lattice": LATTICE}, {"within": 3}, "a sweep has over"),
        (FLOW | {"method": "sweep", "lattice": LATTICE | {"stride": 100}}, {"within": 3}, "`stride`"),
        (INVARIANT | {"cells": packed(np.array([[1, 2**47]]))}, {}, "an invariant has over"),
    ],
)
def test_a_plant_s_proof_cannot_ask_for_endless_work(proof, prop, says, monkeypatch):
    monkeypatch.setattr("stache_verify.kernel.plant.flow._MOST_SETS", 4096)
    with pytest.raises(Rejected, match=says):
        loop(**prop).confirm(proof)


def test_cells_that_unpack_large_are_not_unpacked():
    cells = base64.b64encode(zlib.compress(bytes(1 << 27))).decode()
    with pytest.raises(Rejected, match="too many"):
        loop().confirm(INVARIANT | {"cells": cells})


def test_the_kernel_allows_all_that_the_search_may_write():
    assert max(search._LONGEST_FLOW, 2 * search._SURVEYED_FOR_GOAL + 100) < kernel.MOST_STEPS
    assert search._STRIDE <= kernel.MOST_STRIDE
    assert closure._MOST_CELLS < MOST_CELLS


@pytest.fixture(scope="module")
def wide():
    """A proof over 10^18 states, which is true because no state meets `when`."""
    domain, policy = Domain([Factor.numerical(name, 0, 999) for name in "abcdef"], actions=2), linear([[0] * 6] * 2)
    when = "a + b + c + d + e + f < 3000 and a + b + c + d + e + f > 3000"
    return prove(policy, domain, [{"name": "p", "when": when, "always": "action == 1"}]).certificate, policy


def test_a_long_listing_waits_for_a_budget(wide, monkeypatch):
    monkeypatch.setattr(effort, "_FRUITLESS_BATCHES", 8)
    certificate, policy = wide
    assert check(certificate, policy).proved
    unargued = altered(certificate, COVER, [["outside"]])
    queried = altered(altered(certificate, COVER, [["queried", [0]]]), ("claim", "spec", 0, "when"), None)
    queried = altered(queried, ("claim", "spec", 0, "always"), "action == 0")
    for forged, says in ((unargued, "to split millions of boxes"), (queried, "to query the policy in more than")):
        result = check(forged, policy)
        assert result.status == "unknown" and says in result.reason, result.reason
        assert "time limit" in check(forged, policy, time=0.4).reason


def peak_mebibytes(forged, policy):
    tracemalloc.start()
    try:
        assert check(forged, policy).status == "rejected"
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def test_deep_cases_take_little_memory(wide):
    certificate, policy = wide
    steps = [["split", [1, 0, 0, 0, 0, 0], 5]] * 10_000
    assert peak_mebibytes(altered(certificate, COVER, [["outside", {"cases": steps}]]), policy) < 50


def test_a_reachable_set_is_not_written_out_before_its_depths_match(wide):
    certificate, policy = wide
    forged = altered(certificate, ("claim", "spec", 0, "over"), "reachable")
    reachable = {"acting": [0, 10**8], "ended": [], "depth": [0]}
    assert peak_mebibytes(altered(forged, ("proof", "parts", 0, "reachable"), reachable), policy) < 50


def test_a_deeply_nested_claim_is_not_repeated(wide):
    certificate, policy = wide
    result = check(altered(certificate, ("claim", "status"), json.loads("[" * 200 + "]" * 200)), policy)
    assert (result.status, result.claim) == ("rejected", None)
