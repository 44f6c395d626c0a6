"""What the kernel bounded during a search is not bounded again in that run, and is never taken for anything else."""

import pickle
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from stache_verify import Domain, Factor, check, explain, prove
from stache_verify.kernel.network import bounds
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.functions.gaps import Added
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.operations import Offset
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.runtime.workers import cluster
from stache_verify.runtime.workers.team import Team
from tests.bounds.test_hints import Cube
from tests.worlds import network

FINE = Domain([Factor.numerical(f"x{i}", -1, 1, 0.002) for i in range(4)], actions=3)
MANY = Domain([Factor.numerical(f"x{i}", -1, 1, 0.02) for i in range(16)], actions=3)
QUICK = {"region": False, "cross_check": False, "attribution": False, "figures": False}
NEAR = [{"name": "p", "when": "abs(x0) <= 0.5", "always": "score(0) <= 50 + x1", "over": "reals"}]


@pytest.mark.parametrize(
    ("inputs", "run"),
    [
        (4, lambda module: explain(module, FINE, [0] * 4, **QUICK)),
        (16, lambda module: explain(module, MANY, [0] * 16, **QUICK)),
        (4, lambda module: prove(module, FINE, NEAR)),
    ],
    ids=["tuned slopes", "cases of ReLUs", "a claim about a score"],
)
def test_a_run_bounds_nothing_twice_and_check_bounds_everything(inputs, run):
    module = network(2, inputs)
    with patch.object(bounds, "hinted_bounds", side_effect=bounds.hinted_bounds) as afresh:
        result = run(module)
        assert result.status == "proved" and not afresh.called
        assert check(result, module).status == "accepted" and afresh.called


def recorded(cube):
    ledger = Ledger()
    ledger.record(Enclosure(cube.wiring.network, cube.sets), Claims(*cube.claim), [{}])
    return ledger


def is_known(ledger, sets, claims, hints):
    return not np.isnan(ledger.recall(sets, claims, [hints])[1][0])


def test_a_kept_bound_is_the_one_computed_afresh():
    cube = Cube(1, "ReLU")
    assert is_known(recorded(cube), cube.sets, Claims(*cube.claim), {})
    assert cube.slack({}, recorded(cube)) == cube.slack({})


def test_a_bound_is_not_recalled_for_another_graph_set_claim_or_hint():
    cube = Cube(1, "ReLU")
    ledger, claims = recorded(cube), Claims(*cube.claim)
    others = [
        (Cube(4, "ReLU").sets, claims, {}),
        (Cube(1, "Tanh").sets, claims, {}),
        (replace(cube.sets, wiring=replace(cube.wiring, offset=cube.wiring.offset + 1e-9)), claims, {}),
        (Box.between(cube.wiring, cube.sets.lo, cube.sets.hi + 1), claims, {}),
        (Cube(1, "ReLU", np.array([4, 4, 4]), 12).sets, claims, {}),
        (cube.sets, claims._replace(weights=-claims.weights), {}),
        (cube.sets, claims, {"ranges": "backward"}),
        (cube.sets, claims, {"cases": [[[]]]}),
    ]
    assert [is_known(ledger, *other) for other in others] == [False] * len(others)


def test_the_digest_covers_every_number_of_a_step_within_a_step():
    def digest(most):
        graph = Network(Node(2000).then(Added(Offset(most))))
        return Wiring(graph, np.zeros(2000), np.ones((1, 2000)), np.arange(1), ()).digest

    ones = np.ones(2000)
    assert digest(ones) == digest(ones.copy()) not in (digest(ones + 1e-12), digest(ones + (np.arange(2000) == 1000)))


def test_the_bounds_of_a_cluster_are_not_local_even_after_it_is_given_up():
    remote = SimpleNamespace(name="Ray worker", size=2, is_local=False)
    with closing(Team(2)) as team, patch.multiple(cluster, is_joined=lambda: True, Cluster=lambda *_: remote):
        team.worked(100)
        assert team.wanted() and not team.is_local
    assert not team.size and not team.is_local


def test_a_search_cannot_put_in_a_number_of_its_own():
    cube = Cube(1, "ReLU")
    enclosure, claims, ledger = Enclosure(cube.wiring.network, cube.sets), Claims(*cube.claim), Ledger()
    ledger.record(enclosure, claims._replace(constants=claims.constants + 1e6), [{}])
    assert cube.slack({}, ledger) <= 0
    with pytest.raises(ValueError, match="read-only"):
        enclosure.values[cube.wiring.network.nodes[2]].lines.above[:] = 0
    with pytest.raises(TypeError):
        ledger.record(Enclosure(Cube(4, "ReLU").wiring.network, cube.sets), claims, [{}])
    assert not is_known(pickle.loads(pickle.dumps(ledger)), cube.sets, claims, {})
